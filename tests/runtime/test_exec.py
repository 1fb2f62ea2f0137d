"""modex exec: invisible to a program, and a whole launcher to its PMI or PMIx client."""

import re
import shutil

import pytest

from harness import (
    LAUNCHERS,
    MODEX,
    ON_BOTH_TRANSPORTS,
    PEERS,
    ROOT,
    in_cluster,
    lines,
    modex_run,
    need,
    ok,
    our_lines,
    program,
    python_rank,
    run,
    under,
)

API = program("api")
EXEC = [MODEX, "exec"]


def pmix_client():
    need(program("pmix_client").exists(), "libpmix's headers")
    return program("pmix_client")


@pytest.mark.parametrize("launcher", LAUNCHERS)
@ON_BOTH_TRANSPORTS
def test_every_call(launcher):
    done = under(launcher, *EXEC, API, "tour", 1025, 200_000, hosts=(0, 1, 2, 0, 1))
    assert (ok(done), our_lines(done)) == ("native 0 1 2 0 1\nok 5\n", [])


@pytest.mark.parametrize("launcher", [*LAUNCHERS, "srun-none"])
def test_a_program_that_never_connects_just_runs(launcher):
    done = under(launcher, *EXEC, "hostname")
    assert (lines(done), our_lines(done)) == (["n1", "n1", "n2", "n2"], [])


def test_a_launcher_out_of_reach_fails_only_a_program_that_connects():
    unreachable = {"ALPS_APP_PE": 3}
    assert ok(run(*EXEC, "echo", "runs", env=unreachable)) == "runs\n"
    assert run(*EXEC, "--torch", "echo", "runs", env=unreachable).stdout == ""
    done = run(*EXEC, API, "layout", env=unreachable)
    assert (done.returncode, done.stdout) == (1, "")
    assert all("MODEX_RENDEZVOUS" in line for line in our_lines(done))
    assert our_lines(done)


@pytest.mark.parametrize("launcher", ["hydra4", "srun-pmi2", "prterun"])
def test_the_program_finds_its_surroundings_unchanged(launcher, tmp_path):
    look = """echo $(hostname) $(pwd) $LD_LIBRARY_PATH $(ulimit -n) $(umask) $(head -c 4) \\
              $(grep -E '^(Sig(Blk|Ign)|Cpus_allowed):' /proc/self/status)"""
    views = [
        lines(under(launcher, *wrapper, "sh", "-c", look, hosts=(0,), cwd=tmp_path, input="word"))
        for wrapper in (["taskset", 1], ["taskset", 1, *EXEC])
    ]
    assert views[0] == views[1]
    assert f"{tmp_path} " in views[0][0]
    assert " word " in views[0][0]


@pytest.mark.parametrize(("ending", "status"), [("exit 5", 5), ("kill -TERM $$", -15)])
def test_statuses_pass_through(ending, status):
    assert run(*EXEC, "sh", "-c", ending).returncode == status


@ON_BOTH_TRANSPORTS
def test_statuses_pass_through_a_launcher_and_end_no_other_task():
    script = "[ $MODEX_RANK = 1 ] && exit 5; sleep 1.5; echo done"
    done = under("srun-pmi2", *EXEC, "sh", "-c", script)
    assert (done.returncode, done.stdout, our_lines(done)) == (5, "done\n" * 3, [])


def test_signals_reach_the_program_once():
    script = "trap 'echo got' USR1; kill -USR1 $PPID; sleep 0.3 & wait; wait"
    assert ok(run(*EXEC, "sh", "-c", script)) == "got\n"


def test_under_modex_run_it_steps_aside():
    assert ok(modex_run(2, *EXEC, API, "layout")) == "native 0 0\nok 2\n"


MAPPING = "init1(); RANK or say(get('PMI_process_mapping')); finalize()"


@pytest.mark.parametrize(
    ("hosts", "mapping"),
    [
        ((0,), "(vector,(0,1,1))"),
        ((0, 0, 1, 1), "(vector,(0,2,2))"),
        ((0, 1, 0, 1, 0), "(vector,(0,2,1),(0,2,1),(0,1,1))"),
        ((0, 0, 1, 1, 2, 2, 3, 3) * 2, "(vector,(0,4,2),(0,4,2))"),
    ],
    ids=["alone", "block", "cyclic", "plane"],
)
def test_the_mapping(hosts, mapping):
    assert ok(under("mpirun4", *EXEC, *python_rank(MAPPING), hosts=hosts)) == f"{mapping}\n"


def test_a_mapping_that_is_too_long_is_absent_and_our_own_calls_still_answer():
    ask = """printf 'cmd=get key=PMI_process_mapping\\n' >&$PMI_FD; read -r reply <&$PMI_FD
             [[ $MODEX_RANK = 0 ]] && echo "$reply"; exec "$1" layout"""
    done = under("srun-pmi2", *EXEC, "bash", "-c", ask, "bash", API, hosts=(0, 1) * 128)
    assert ok(done) == f"cmd=get_result rc=1 msg=key_not_found\nnative{' 0 1' * 128}\nok 256\n"


@pytest.mark.parametrize("launcher", ["hydra4", "srun-pmi2", "prterun", "srun-pmix"])
def test_names(launcher, transport):
    offered = "no names" if (launcher, transport) == ("srun-pmix", "launcher") else "names"
    assert ok(under(launcher, *EXEC, API, "names")) == f"{offered}\nok 4\n"


def test_slurms_libpmi2_as_a_client():
    need(shutil.which("srun"), "Slurm")
    client = program("pmi2_client.door")
    source = ROOT / "tests/shim/pmi2_client.c"
    ok(run("cc", "-I/usr/include/slurm", "-o", client, source, "-lpmi2"))
    done = under("prterun", *EXEC, client, "node-attribute", "exchange", "mapping")
    assert lines(done) == [
        "(vector,(0,2,2))",
        "done: 4 ranks",
        *(f"rank {rank}: x=n{rank // 2 + 1} with 2 ranks" for rank in range(4)),
    ]


@pytest.mark.parametrize("server", ["", "ompi5", "pmix6"])
def test_pmix_clients_of_two_versions_on_each_server(server):
    need((PEERS / "pmix6").exists(), "libpmix 5 and 6")
    library = PEERS / server / "lib/libpmix.so.2" if server else ""
    mixed = f'[ $MODEX_RANK = 1 ] && export LD_LIBRARY_PATH={PEERS}/ompi5/lib; exec "$1"'
    job = ["env", f"MODEX_LIBPMIX={library}", *EXEC, "sh", "-c", mixed, "sh", pmix_client()]
    done = under("hydra4", *job, hosts=(0, 1, 0), env={"PMIX_SECURITY_MODE": "munge"})
    assert lines(done) == ["0 3 0,2", "1 3 1", "2 3 0,2"]


def test_pmix_subset_fences():
    assert lines(under("hydra4", *EXEC, pmix_client(), "subsets")) == [
        "0 done done done",
        "1 done done done",
        "2 done - done",
        "3 done - done",
    ]


def test_pmix_names():
    assert lines(modex_run(2, pmix_client(), "names")) == ["port-17 absent"] * 2
    assert lines(under("hydra4", *EXEC, pmix_client(), "names")) == ["port-17 absent"] * 4


def test_pmix_spawn():
    assert ok(modex_run(1, pmix_client(), "spawn")) == "done\n"


def test_a_file_that_a_killed_pmix_client_registered_is_removed(tmp_path):
    file = tmp_path / "segment"
    file.touch()
    assert modex_run(1, pmix_client(), "litter", file).returncode == 137
    assert not file.exists()


def test_a_pmix_client_needs_the_secret_name():
    done = modex_run(1, "env", "PMIX_NAMESPACE=modex-guess", pmix_client())
    assert (done.returncode, done.stdout) == (1, "")
    assert "PMIx says" in done.stderr


def test_a_pmix_client_in_a_rootless_container():
    done = in_cluster(1, MODEX, "run", "-n", 2, "unshare", "-r", pmix_client())
    assert lines(done) == ["0 1 0,1", "1 1 0,1"]


def test_a_stopped_pmix_server_meets_the_deadline():
    pmix_client()
    script = """server=$(pgrep -P $PPID -f '^modex pmix-server'); kill -STOP $server
                MODEX_BACKEND=pmix MODEX_TIMEOUT=0.5 "$1" 1 1; kill -CONT $server"""
    done = modex_run(1, "sh", "-c", script, "sh", program("rounds"))
    assert "MODEX_TIMED_OUT: " in done.stderr
    assert "and the server has version " in done.stderr


@ON_BOTH_TRANSPORTS
def test_all_hosts_read_the_highest_ranks_value_of_a_key_that_several_put():
    script = 'init1(); put("key", RANK); barrier(); say(get("key")); finalize()'
    done = under("hydra4", MODEX, "exec", *python_rank(script), hosts=(1, 0, 2, 1))
    assert lines(done) == ["3"] * 4


# Each rank but the first ends once the pipe behind the one before it has closed.
IN_TURN = """cd $CLUSTER_DIR
    { "$@" sh -c '[ $TURN = 0 ] || until [ -e closed.$((TURN - 1)) ]; do sleep 0.05; done
        echo $TURN' 2>&1; } | cat
    touch closed.$TURN"""


@pytest.mark.parametrize("wrapper", [[], [*EXEC, "--doors", "pmi1,pmix"]], ids=["bare", "exec"])
@pytest.mark.parametrize("order", ["PMI_RANK", "2 - PMI_RANK"])
def test_a_pipe_inside_a_task_closes_when_its_rank_ends(wrapper, order):
    """One of the two orders ends the task that has started the server before another."""
    task = ["sh", "-c", f"export TURN=$(({order})); {IN_TURN}", "sh", *wrapper]
    assert lines(under("hydra4", *task, hosts=(0, 0, 0), timeout=20)) == ["0", "1", "2"]


def test_the_server_speaks_through_a_task_that_still_runs():
    """Rank 0 starts the server, and its output has closed when rank 1 fails."""
    rank = python_rank("""
        while RANK and not os.path.exists("closed"): time.sleep(0.05)
        if RANK: init1(); os._exit(3)""")
    script = """cd $CLUSTER_DIR; [ $PMI_RANK = 0 ] || { sleep 1; exec "$@"; }
        "$@" 2>&1 | cat >/dev/null; touch closed"""
    done = under("srun-pmi2", "sh", "-c", script, "sh", *EXEC, *rank, hosts=(0, 0), timeout=20)
    assert done.returncode == 3
    assert our_lines(done) == ["rank 1 on n1 exited with status 3 without finalizing"]


def test_a_start_without_pmi_that_cannot_end_soon_says_why_and_what_to_do():
    """Both jobs run without modex. With it, each waits until its notice has come."""
    script = """wait_for() {
            "${@:3}" 2>$CLUSTER_DIR/$1 & job=$!
            until grep -qs "$2" $CLUSTER_DIR/$1; do sleep 0.2; done
            kill $job
        }
        step="srun --overlap --mpi=none -N2 -n2"
        $step true || exit
        wait_for homes "no sign" $step env HOME=/dev/shm "$@" true &
        wait_for interface "did not join" $step sh -c '
            [ $SLURM_PROCID = 0 ] || export MODEX_INTERFACE=ib9; exec "$@" true' sh "$@" &
        wait; cat $CLUSTER_DIR/{homes,interface} >&2"""
    job = ["salloc", "-N2", "-n4", "bash", "-c", script, "bash", *EXEC]
    done = in_cluster(2, *job, slurm=True, timeout=50)
    ok(done)
    said = "\n".join(our_lines(done))
    assert re.search("no sign of rank 0.*set MODEX_RENDEZVOUS.*MODEX_BACKEND=none", said)
    assert "no interface that MODEX_INTERFACE=ib9 names" in said
    assert re.search("rank 1 did not join.*its own output", said)


@pytest.mark.parametrize("front", [[], EXEC], ids=["libmodex", "exec"])
def test_without_pmi_each_host_names_an_interface_that_it_lacks(front):
    job = [*front, program("links"), "transport"]
    done = under("srun-none", *job, env={"MODEX_INTERFACE": "ib9"}, timeout=12)
    hosts = re.findall(r"on (n\d), no interface that MODEX_INTERFACE=ib9 names", done.stderr)
    assert (done.returncode, set(hosts)) == (1, {"n1", "n2"})


def test_a_root_that_waits_in_vain_for_other_hosts_says_why():
    env = {"MODEX_INTERFACE": "ib9", "MODEX_STALL_NOTICE": 0.2, "MODEX_TIMEOUT": 3}
    done = under("ssh-folder", *EXEC, "true", hosts=(0, 1), env=env)
    assert re.search("rank 1 did not join.*No other host can join: on n1, .*=ib9", done.stderr)
