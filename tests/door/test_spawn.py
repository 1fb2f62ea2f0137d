"""Spawn, group barriers and the ring, as a rank asks for them in PMI's own words."""

import signal
import subprocess
import sys
import uuid

import pytest

from harness import (
    MODEX,
    SANITIZED,
    environment,
    eventually,
    lines,
    marked_processes,
    modex_run,
    ok,
    our_lines,
    program,
    python_rank,
    run,
    under,
)

SPAWN = r"""
        def spawn(*programs, keys=None):
            "Each program is its size, its words and its info."
            text = []
            for number, (size, words, info) in enumerate(programs, 1):
                text += ["mcmd=spawn", f"nprocs={size}", f"execname={words[0]}"]
                text += [f"totspawns={len(programs)}", f"spawnssofar={number}"]
                text += [f"arg{i}={word}" for i, word in enumerate(words[1:], 1)]
                for i, (key, value) in enumerate((keys or {}).items()):
                    text += [f"preput_key_{i}={key}", f"preput_val_{i}={value}"]
                for i, (key, value) in enumerate(info.items()):
                    text += [f"info_key_{i}={key}", f"info_val_{i}={value}"]
                text.append("endcmd")
            return pmi1("\n".join(text))["rc"]
        def shell(size, line, **info):
            return size, ["sh", "-c", line], info
"""


def parent(script):
    return python_rank(SPAWN + script)


def under_run(*command, **options):
    return modex_run(2, *command, **options)


def under_exec(*command, ranks=2, **options):
    """Each rank is a host."""
    return under("hydra4", MODEX, "exec", *command, hosts=range(ranks), **options)


EITHER = pytest.mark.parametrize("start", [under_run, under_exec])


def as_file(tmp_path, script):
    """A rank in Python that one line can name."""
    file = tmp_path / "child"
    file.write_text(f"#!{sys.executable} -SB\n{python_rank(script)[-1]}")
    file.chmod(0o755)
    return file


def test_children_have_their_own_job_and_their_parents_keys(tmp_path):
    child = """
        init1(); put(f"k{RANK}", RANK); barrier()
        say(RANK, SIZE, pmi1("cmd=get_appnum")["appnum"], os.environ["PMI_SPAWNED"], get("port"),
            get(f"k{(RANK + 1) % SIZE}"), get("mine"), get("PMI_process_mapping"),
            pmi1("cmd=get_my_kvsname")["kvsname"] != sys.argv[1])
        finalize()
    """
    file = str(as_file(tmp_path, child))
    script = f"""
        init1(); put("mine", 1); barrier()
        words = [{file!r}, pmi1("cmd=get_my_kvsname")["kvsname"]]
        assert RANK or spawn((2, words, {{}}), (1, words, {{}}), keys={{"port": "p=1"}}) == "0"
        finalize()
    """
    assert lines(under_exec(*parent(script))) == [
        f"{rank} 3 {rank // 2} 1 p=1 {(rank + 1) % 3} None (vector,(0,2,1),(0,1,1)) True"
        for rank in range(3)
    ]


def test_pmi2_spawn(tmp_path):
    child = """
        me = init2()
        say(me["rank"], me["size"], me["appnum"], me["spawner-jobid"] == sys.argv[1],
            pmi2("cmd=kvs-get;key=port;")["value"], os.getcwd())
        pmi2("cmd=finalize;")
    """
    script = f"""
        init2()
        one = "subcmd={as_file(tmp_path, child)};maxprocs=1;argc=1;argv0=%s;"
        one %= pmi2("cmd=job-getid;")["jobid"]
        reply = pmi2("cmd=spawn;thrid=9;ncmds=2;preputcount=1;ppkey0=port;ppval0=a b;" + one +
                     "infokeycount=1;infokey0=wdir;infoval0=/usr;" + one)
        say(reply["cmd"], reply["rc"], reply["thrid"], len(reply["jobid"]))
        say(pmi2("cmd=spawn;ncmds=1;subcmd=echo;maxprocs=1;argc=1;argv0=cut;here;")["rc"])
        pmi2("cmd=finalize;")
    """
    done = modex_run(1, *python_rank(script), cwd=tmp_path)
    assert lines(done) == [
        "0 2 0 True a b /usr",
        "1",
        f"1 2 1 True a b {tmp_path}",
        "spawn-response 0 9 16",
    ]
    assert 'cannot spawn: the request has a stray "here"' in done.stderr


def test_small_spawns_spread_over_the_hosts_and_the_job_waits_for_them():
    script = """
        init1()
        for _ in range(3 * (RANK == 0)):
            spawn(shell(1, "sleep 0.3; echo ${MODEX_MARK#*.}"))
        finalize()
    """
    assert lines(under_exec(*parent(script), ranks=3)) == ["0", "1", "2"]


def test_children_get_the_folder_variables_and_labels_of_modex_run(tmp_path):
    script = """
        init1(); spawn(shell(2, "echo $PWD $COLOUR; cat")); finalize()
    """
    options = ["--tag-output", "-wdir", tmp_path, "-x", "COLOUR=red"]
    assert lines(modex_run(1, *options, *parent(script))) == [
        f"[2,{rank}]<stdout>: {tmp_path} red" for rank in range(2)
    ]


@EITHER
@pytest.mark.parametrize(
    ("programs", "cause"),
    [
        ('shell(2, "echo no"), (1, ["absent"], {})', 'there is no program "absent"'),
        ('(1, ["/etc/passwd"], {})', 'there is no program "/etc/passwd" that can be run'),
        ('(1, [os.environ["SCRIPT"]], {})', 'needs the interpreter "/absent/python"'),
        ('shell(1, "x" * (3 << 20))', "an argument or variable has at most"),
        ('shell(1, "", wdir="/absent")', 'there is no folder "/absent"'),
        ('shell(1, "", host="elsewhere")', '"elsewhere" is no host of this job'),
        ('shell(1, "", hostfile="f")', 'modex does not take the key "hostfile"'),
        ('shell(0, "")', "the request is for no process"),
        ('shell(1 << 20, "")', "a host takes at most 65535 ranks of a job"),
        (r'shell(1, "echo a\necho b")', "no argument can hold a newline"),
    ],
)
def test_a_refused_spawn_starts_nothing_and_the_next_one_works(start, programs, cause, tmp_path):
    (tmp_path / "script").write_text("#! /absent/python -u\n")
    (tmp_path / "script").chmod(0o755)
    script = f"""
        init1()
        if RANK == 1:
            say(spawn({programs}), spawn(shell(1, "echo child")))
        barrier(); finalize()
    """
    done = start(*parent(script), env={"SCRIPT": tmp_path / "script"})
    assert lines(done) == ["1 0", "child"]
    (line,) = our_lines(done)
    assert line.startswith("rank 1 on ")
    assert cause in line.partition(" cannot spawn: ")[2]


@EITHER
def test_a_failed_child_ends_the_job_and_its_siblings(start):
    mark = uuid.uuid4().hex
    script = """
        init1()
        if RANK == 0:
            spawn(shell(2, "trap '' TERM; sleep 60"), shell(1, "sleep 0.2; exit 3"))
        finalize()
    """
    done = start(*parent(script), env={"TEST_MARK": mark}, timeout=20)
    assert done.returncode == 3
    (line,) = our_lines(done)
    assert line.startswith("rank 2 of spawned job 1 on ")
    assert line.endswith("exited with status 3 before joining the exchange")
    assert eventually(lambda: not marked_processes(mark))


def test_a_stalled_child_is_named(tmp_path):
    child = as_file(tmp_path, "init1(); time.sleep(60 * RANK); barrier()")
    script = f"""
        init1(); RANK or spawn((2, ["{child}"], {{}})); finalize()
    """
    (line,) = our_lines(under_exec("--timeout", 2, *parent(script), timeout=20))
    assert line.startswith("rank 1 of spawned job 1 on ")
    assert "did not reach a PMI barrier" in line


@pytest.mark.parametrize("command", ["run -n 1", "exec"])
def test_a_signal_reaches_children_whose_parent_has_ended(command):
    script = """
        init1()
        spawn(shell(1, "trap 'sleep 0.5; echo saved; exit' TERM; echo $PPID; sleep 60 & wait"))
        finalize()
    """
    words = [MODEX, *command.split(), *parent(script)]
    with subprocess.Popen(
        list(map(str, words)),
        env=environment(),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as job:
        run("kill", f"-{signal.SIGTERM.value}", int(job.stdout.readline()))
        assert job.communicate(timeout=20) == ("saved\n", "")


@pytest.mark.skipif(SANITIZED, reason="sanitizers keep freed memory")
@pytest.mark.parametrize("command", ["run -n 1", "exec"])
def test_repeated_spawns_leak_nothing(command):
    script = """
        import glob
        def holdings(process):
            memory = open(f"/proc/{process}/status").read().split("VmData:")[1].split()[0]
            return len(os.listdir(f"/proc/{process}/fd")), int(memory)
        def after_spawns(count):
            for _ in range(count):
                assert spawn((2, ["true", "x" * 100000], {})) == "0"
                time.sleep(0.01)
            time.sleep(2.5)
            return *holdings(os.getppid()), len(glob.glob(os.environ["PMIX_SERVER_TMPDIR"] + "/*"))
        init1()
        first = after_spawns(60); after_spawns(60); last = after_spawns(60)
        say(last[0] - first[0], last[1] - first[1] < 12000, last[2] - first[2])
        finalize()
    """
    done = run(MODEX, *command.split(), *parent(script))
    assert ok(done) == "0 True 0\n"


@EITHER
def test_libmodex_works_in_a_spawned_job(start):
    script = f"""
        init1(); RANK or spawn((3, ["{program("api")}", "last-put-wins"], {{}})); finalize()
    """
    assert ok(start(*parent(script))) == "ok 3\n"


@EITHER
@pytest.mark.parametrize("client", ["pmi1_client", "pmi2_client"])
def test_the_shims_spawn(start, client):
    assert ok(start(program(client), "spawn")) == "done: 2 ranks\n" * 2


@EITHER
def test_the_universe_size(start):
    script = """
        init1(); say(pmi1("cmd=get_universe_size")["size"]); finalize()
    """
    assert ok(start("--universe-size", 9, *python_rank(script))) == "9\n9\n"
    assert ok(start(*python_rank(script))) == "2\n2\n"
    assert "--universe-size takes a number" in start("--universe-size", 0, "true").stderr


GROUPS = """
    say(pmi1("cmd=init pmi_version=1 pmi_subversion=2")["pmi_subversion"])
    put(f"k{RANK}", RANK)
    for group, members in [("2,0:5", (0, 2)), ("0,1:6", (0, 1))]:
        if RANK in members:
            reply = pmi1(f"cmd=barrier_in group={group}")
            say(RANK, reply["rc"], reply.get("tag"), get(f"k{sum(members) - RANK}"))
    assert [pmi1(f"cmd=barrier_in group={all}:7")["tag"] for all in ("NODE", "WORLD")] == ["7"] * 2
    assert [get(f"k{rank}") for rank in range(3)] == ["0", "1", "2"]
    finalize()
"""


def test_group_barriers():
    assert lines(under_exec(*python_rank(GROUPS), ranks=3)) == [
        *("0 0 5 2", "0 0 6 1", "1 0 6 0"),
        *("2", "2", "2", "2 0 5 0"),
    ]


def test_the_launcher_transport_offers_no_group_barriers():
    done = under_exec(*python_rank(GROUPS), ranks=3, env={"MODEX_TRANSPORT": "launcher"})
    assert lines(done) == [
        *("0 1 None None", "0 1 None None", "1", "1", "1"),
        *("1 1 None None", "2 1 None None"),
    ]
    assert ["needs TCP links" in line for line in our_lines(done)] == [True] * 3


@pytest.mark.usefixtures("transport")
def test_slurms_ring():
    script = """
        init2()
        reply = pmi2(f"cmd=ring;ring-count=1;ring-left=l{RANK};ring-right=r{RANK};")
        say(reply["ring-count"], reply["ring-left"], reply["ring-right"], pmi2("cmd=ring;")["rc"])
        pmi2("cmd=finalize;")
    """
    done = under_exec(*python_rank(script), ranks=3)
    assert lines(done) == ["0 r2 l1 1", "1 r0 l2 1", "2 r1 l0 1"]
