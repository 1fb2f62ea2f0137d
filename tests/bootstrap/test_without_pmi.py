"""Jobs whose launcher has no PMI: srun --mpi=none, Cray PALS and an ssh loop."""

import contextlib
import json
import os
import shutil
import socket
import struct
import subprocess
import threading

import pytest

from harness import (
    EACH_HOST,
    MODEX,
    ROOT,
    WITHOUT_PMI,
    build_with_mpi,
    environment,
    eventually,
    in_cluster,
    lines,
    need,
    ok,
    our_lines,
    program,
    run,
    under,
)

API, FAULT, PROCESS, ROUNDS = map(program, ["api", "fault", "process", "rounds"])
SUBSETS = program("subsets")
BACKENDS = {"srun": "slurm", "torchrun": "torchrun", "ssh": "rendezvous"}
SECRET = "0123456789abcdef"
REFUSED = 3  # the status of ROUNDS after a failed call


def backend_of(launcher):
    return BACKENDS[launcher.partition("-")[0]]


def script(hosts, text, **options):
    return in_cluster(hosts, "bash", "-ec", text, slurm="srun" in text, **options)


@contextlib.contextmanager
def task(env, *command):
    """One task of a job on this host, in the background."""
    words = [str(word) for word in command or (ROUNDS, 1, 1)]
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(words, env=environment(env), **output) as process:
        try:
            yield process
        finally:
            process.kill()


def outcome(process):
    output = process.communicate(timeout=30)[0]
    return process.returncode, output


def told(place, rank, size, **more):
    ranked = {"MODEX_RANK": rank, "MODEX_SIZE": size}
    return {"MODEX_RENDEZVOUS": place, "MODEX_SECRET": SECRET} | ranked | more


@pytest.mark.parametrize("wrapper", [[], [MODEX, "exec"]], ids=["bare", "exec"])
@pytest.mark.parametrize("launcher", WITHOUT_PMI)
def test_every_call(launcher, wrapper, tmp_path):
    calls = f"{API} tour 0 1 1025 {1 << 20}"
    calls += "".join(f" && {SUBSETS} {each}" for each in ("halves", "on-demand", "name-bytes"))
    done = under(launcher, *wrapper, "sh", "-c", calls, env={"HOME": tmp_path})
    tour = f"{'native' if wrapper else backend_of(launcher)} 0 0 1 1\nok 4\n"
    assert (ok(done), our_lines(done)) == (tour + "ok 4\n" * 3, [])
    assert not list(tmp_path.glob(".modex*"))


@pytest.mark.parametrize("launcher", ["srun-none", "ssh-folder", "ssh-port"])
def test_a_cyclic_layout_and_init_after_finalize(launcher):
    both = f"{API} layout && {PROCESS} cycles 20 && {PROCESS} forks"
    done = under(launcher, "sh", "-c", both, hosts=(0, 1, 2, 0, 1, 0))
    assert ok(done) == f"{backend_of(launcher)} 0 1 2 0 1 0\n" + "ok 6\n" * 3


@pytest.mark.parametrize("launcher", ["srun-none", "ssh-port"])
@pytest.mark.parametrize("shim", ["pmi1_client", "pmi2_client"])
def test_the_shims(launcher, shim):
    assert ok(under(launcher, program(shim), "exchange")) == "done: 4 ranks\n"


@pytest.mark.parametrize("launcher", ["ssh-folder", "ssh-port"])
@pytest.mark.parametrize("mpi", ["mpich5", "ompi4"])
def test_an_unmodified_mpi_in_an_ssh_loop(mpi, launcher):
    allreduce = build_with_mpi(mpi, ROOT / "tests/mpi/allreduce.c")
    assert ok(under(launcher, MODEX, "exec", allreduce)) == "4 6 2\n"


@pytest.mark.parametrize("wrapper", [[], [MODEX, "exec"]], ids=["bare", "exec"])
@pytest.mark.parametrize("launcher", ["srun-none", "ssh-port"])
@pytest.mark.parametrize(("absent", "named"), [(3, "rank 3 "), (0, "rank 0 has not come")])
def test_a_task_that_never_comes_is_named(launcher, wrapper, absent, named, tmp_path):
    skip = f'[ ${{SLURM_PROCID-$MODEX_RANK}} = {absent} ] || exec "$@"'
    env = {"MODEX_TIMEOUT": 1.5, "HOME": tmp_path}
    done = under(launcher, "sh", "-c", skip, "sh", *wrapper, ROUNDS, 1, 1, env=env, timeout=20)
    speakers = 2 if wrapper else 3  # modex exec says it once for each hub
    assert done.returncode in (1, REFUSED) and done.stderr.count(named) == speakers, done.stderr
    assert not list(tmp_path.glob(".modex*"))


@pytest.mark.parametrize("wrapper", [[], [MODEX, "exec"]], ids=["bare", "exec"])
@pytest.mark.parametrize("fault", ["kill", "abort"])
def test_a_fault_ends_every_task_although_no_launcher_does(fault, wrapper):
    done = under("ssh-folder", *wrapper, FAULT, fault, 3, timeout=20)
    assert done.returncode not in (0, 124) and "rank 3" in done.stdout + done.stderr


@pytest.mark.parametrize("launcher", ["srun-none", "ssh-port"])
def test_every_task_refuses_to_do_without_links(launcher):
    done = under(launcher, ROUNDS, 1, 1, env={"MODEX_TRANSPORT": "launcher"}, timeout=20)
    assert done.returncode == REFUSED and done.stderr.count("the hosts need TCP") == 4


def test_one_host_of_slurm_needs_no_file():
    done = under("srun-none", API, "tour", hosts=(0, 0, 0), env={"HOME": "/nonexistent"})
    assert ok(done) == "slurm 0 0 0\nok 3\n"


def test_another_folder_in_place_of_the_home(tmp_path):
    env = {"HOME": "/nonexistent"}
    done = under("srun-none", ROUNDS, 1, 1, env=env, timeout=20)
    assert done.returncode == REFUSED and done.stderr.count("MODEX_RENDEZVOUS") == 4
    assert ok(under("srun-none", MODEX, "exec", "echo", "runs", env=env)) == "runs\n" * 4
    assert ok(under("srun-none", API, "tour", env=env | {"MODEX_RENDEZVOUS": tmp_path}))


def test_the_notice_names_the_cure_for_homes_that_are_not_shared():
    """Rank 1 is on rank 0's host."""
    env = {"HOME": "/dev/shm", "MODEX_STALL_NOTICE": 0.5, "MODEX_TIMEOUT": 3}
    done = under("srun-none", MODEX, "exec", "true", env=env, timeout=20)
    (notice,) = (line for line in our_lines(done) if "sees no sign of rank 0" in line)
    assert "share no home, set MODEX_RENDEZVOUS" in notice and "MODEX_BACKEND=none" in notice


def test_steps_at_once_and_a_heterogeneous_one():
    steps = f"""
        for n in 2 3 4 5; do srun --overlap -N2 -n$n {API} sizes 100 & done
        for n in 2 3 4 5; do srun --overlap -N1 -n$n {API} sizes 100 & done
        wait
        srun -N1 -n2 {API} sizes 1 : -N1 -n4 {API} sizes 1"""
    done = in_cluster(2, "salloc", "-N2", "-n12", "bash", "-c", steps, slurm=True)
    assert lines(done) == sorted([f"ok {n}" for n in (2, 3, 4, 5)] * 2 + ["ok 6"])


@pytest.mark.parametrize("cancel", ["1", "-s KILL 1.0"])
def test_a_cancelled_step_leaves_no_file(cancel):
    text = f"""
        srun -N2 -n2 sh -c '[ $SLURM_PROCID = 0 ] && exec {ROUNDS} 1 1; sleep 30' &
        until ls ~/.modex-*; do sleep 0.05; done 2>/dev/null
        stat -c %a ~/.modex-*
        sleep 0.2
        scancel {cancel}
        wait
        while ls ~/.modex-*; do sleep 0.05; done >/dev/null 2>&1"""
    assert ok(script(2, text, timeout=20)).endswith("\n600\n")


def published(folder):
    """The contact files that have been renamed into place."""
    return list(folder.glob(".modex-contact-" + "?" * 16))


def test_a_killed_rank_0_leaves_no_file(tmp_path):
    with task(told(tmp_path, 0, 2, MODEX_STALL_NOTICE=0.2)) as root:
        assert "did not join" in root.stdout.readline() and published(tmp_path)
    assert eventually(lambda: not os.listdir(tmp_path))


def test_a_requeued_job_passes_by_the_file_of_its_last_run(tmp_path):
    def step(rank, restarts):
        names = ["JOB_ID", "STEP_ID", "STEP_NUM_NODES", "STEP_NUM_TASKS", "PROCID", "RESTART_COUNT"]
        values = [7, 0, 2, 2, rank, restarts]
        return {f"SLURM_{n}": v for n, v in zip(names, values, strict=True)} | {"HOME": tmp_path}

    with task(step(0, 0)) as old:
        assert eventually(lambda: os.listdir(tmp_path))
        with task(step(1, 1)) as second, task(step(0, 1)) as first:
            assert (outcome(first)[0], outcome(second)[0]) == (0, 0)
        assert old.poll() is None


@pytest.mark.parametrize("old_size", [2, 3])
def test_a_job_after_a_crash_that_left_its_file(old_size):
    """Rank 1 reads the old file a second before the new rank 0 replaces it."""
    text = f"""
        export MODEX_RENDEZVOUS=$HOME MODEX_SIZE=2 MODEX_SECRET={SECRET}
        $CLUSTER_RSH n1 MODEX_RANK=0 MODEX_SIZE={old_size} exec {API} layout &
        until file=$(ls ~/.modex-contact-{"?" * 16} 2>/dev/null); do sleep 0.02; done
        cp $file ~/left; sleep 0.2; kill -9 $!; wait $! || true
        sleep 0.2; mv ~/left $file
        $CLUSTER_RSH n2 MODEX_RANK=1 {API} layout &
        sleep 1
        $CLUSTER_RSH n1 MODEX_RANK=0 {API} layout
        wait $!
        [ ! -e $file ]"""
    assert ok(script(2, text, timeout=20)) == "rendezvous 0 1\nok 2\n"


def test_a_file_server_in_trouble_fails_no_job(tmp_path):
    """Rank 0's first renames fail, and so do rank 1's first looks at the folder."""
    need(shutil.which("strace"), "strace")
    faults = {
        0: "-e inject=/^rename:error=EIO:when=1..3",
        1: "-P ~ -e inject=/^open:error=EIO:when=1..3",
    }
    text = f"export MODEX_RENDEZVOUS=$HOME MODEX_SIZE=2 MODEX_SECRET={SECRET}\n"
    for rank, fault in faults.items():
        traced = f"strace -o {tmp_path}/{rank} {fault} {API} layout"
        text += f"$CLUSTER_RSH n{rank + 1} MODEX_RANK={rank} {traced} &\n"
    done = script(2, text + "wait", env={"ASAN_OPTIONS": "detect_leaks=0"})
    assert ok(done) == "rendezvous 0 1\nok 2\n"
    assert [(tmp_path / str(rank)).read_text().count("INJECTED") for rank in faults] == [3, 3]


def test_a_host_that_waits_for_rank_0_backs_off(tmp_path):
    traced = ["strace", "-f", "-e", "trace=/^open", ROUNDS, 1, 1]
    env = told(tmp_path, 1, 2, MODEX_TIMEOUT=2, ASAN_OPTIONS="detect_leaks=0")
    assert 1 < run(*traced, env=env).stderr.count(".modex-contact-") <= 20


def test_under_srun_pty_nobody_waits_for_tasks_that_cannot_come():
    def on_terminal(command, **options):
        words = ["script", "-qec", f"srun -N1 -n2 --pty {command}", "/dev/null"]
        return in_cluster(1, *words, slurm=True, timeout=20, **options)

    typed = on_terminal("bash --norc", input=f"{ROUNDS} 1 1; exit\n")
    assert typed.returncode == REFUSED and "only task 0 runs" in typed.stdout
    assert "ok 2" in ok(on_terminal(f"{API} layout"))


def test_crays_variables_reach_the_program():
    cray = {"PMI_CONTROL_PORT": "4000,4001", "PMI_SHARED_SECRET": 99}
    show = "echo $PMI_RANK $PMI_SIZE $PALS_RANKID $PMI_CONTROL_PORT $PMI_SHARED_SECRET"
    done = under("srun-cray_shasta", MODEX, "exec", "sh", "-c", show, env=cray)
    assert lines(done) == [f"{rank} 4 {rank} 4000,4001 99" for rank in range(4)]


def test_pals_by_the_apinfo_that_slurm_writes():
    as_pals = 'unset ${!SLURM_@}; exec "$@"'
    done = under("srun-cray_shasta", "bash", "-c", as_pals, "sh", API, "tour", hosts=(0, 0, 1))
    assert ok(done) == "pals 0 0 1\nok 3\n"


@pytest.mark.parametrize("source", ["apinfo", "PMI_SIZE"])
def test_pals_by_its_variables(source, tmp_path):
    header = struct.pack("20Q", 5, 268, 0, 160, 0, 0, 160, 0, 12, 160, 3, 68, 196, 1, *[0] * 6)
    (tmp_path / "apinfo").write_bytes(header.ljust(268, b"\0"))
    size = f"PALS_APINFO={tmp_path}/apinfo" if source == "apinfo" else "PMI_SIZE=3"
    pals = ["env", "PALS_APID=6e0c-11", "PALS_RANKID={}", size]
    assert ok(in_cluster(1, EACH_HOST, "n1,n1,n1", *pals, API, "tour")) == "pals 0 0 0\nok 3\n"


@pytest.mark.parametrize(
    "sign",
    [
        "PALS_RANKID=3",
        "PALS_RANKID=0",
        "PALS_RANKID=0 PALS_APID=1 PALS_APINFO=/dev/null",
        "ALPS_APP_PE=3",
        "MV2_COMM_WORLD_SIZE=4",
        "PMI_RANK=3",
        "PMI_ID=3",
        "OMPI_COMM_WORLD_RANK=3",
        "MODEX_RANK=3",
        "SLURM_PROCID=3",
        "SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=2",
        "WORLD_SIZE=4 RANK=0",
        "WORLD_SIZE=4 RANK=0 SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1",
        "WORLD_SIZE=4 RANK=0 TORCHELASTIC_RUN_ID=none",
    ],
)
def test_no_sign_of_several_tasks_gives_a_job_of_one(sign):
    env = dict(word.split("=") for word in sign.split())
    done = run(ROUNDS, 1, 1, env=env)
    assert done.returncode == REFUSED and "MODEX_NO_LAUNCHER" in done.stderr
    assert sign.split()[0] in done.stderr and "MODEX_RENDEZVOUS" in done.stderr
    doctor = run(MODEX, "doctor", env=env)
    assert doctor.returncode == 1 and sign.split()[0] in doctor.stdout
    assert run(MODEX, "exec", ROUNDS, 1, 1, env=env).returncode != 0
    assert ok(run(API, "layout", env=env | {"MODEX_BACKEND": "none"})) == "none 0\nok 1\n"
    assert ok(run(MODEX, "run", "-n", 2, API, "layout", env=env)) == "native 0 0\nok 2\n"


@pytest.mark.parametrize(
    "env",
    [
        {"SLURM_JOB_ID": 1, "SLURM_PROCID": 0, "SLURM_NTASKS": 8},
        {"SLURM_JOB_ID": 1, "SLURM_STEP_ID": 0, "SLURM_PROCID": 0, "SLURM_STEP_NUM_TASKS": 1},
        {"WORLD_SIZE": 8},
        {"WORLD_SIZE": 1, "RANK": 0},
        {"RANK": 3},
    ],
    ids=str,
)
def test_a_batch_script_or_a_single_task_runs_alone(env):
    assert ok(run(API, "layout", env=env)) == "none 0\nok 1\n"


HIDEPID = (
    "mount -t proc -o hidepid=2 proc /proc && "
    "exec setpriv --reuid=65534 --regid=65534 --clear-groups "
    # The build folder may be private.
    "--inh-caps=+dac_read_search --ambient-caps=+dac_read_search"
)


@pytest.mark.parametrize("start", ["exec", HIDEPID], ids=["plain", "hidepid"])
def test_a_batch_script_that_a_task_has_submitted_runs_alone(start, tmp_path):
    """It inherits the variables of that task's step, whose other tasks would never come. A step of
    its own is a job all the same."""
    output, batch, rank = (tmp_path / name for name in ("output", "batch", "rank"))
    rank.write_text(f"#!/bin/sh\nexec unshare -m sh -c '{start} {API} layout'\n")
    rank.chmod(0o755)
    batch.write_text(f'#!/bin/sh\n[ -n "$INNER" ] && exec srun -N1 -n2 {rank}\nexec {rank}\n')
    submit = f"sbatch -Q -N1 -n2 -o {output} --open-mode=append {batch}"
    text = f"""
        srun --mpi=none -N2 -n2 sh -c '[ $SLURM_PROCID = 1 ] || {submit}'
        until [ -s {output} ]; do sleep 0.05; done
        INNER=1 {submit}
        until [ $(wc -l <{output}) -gt 2 ]; do sleep 0.05; done"""
    ok(in_cluster(2, "bash", "-c", text, slurm=True, env={"MODEX_TIMEOUT": 5}))
    assert output.read_text() == "none 0\nok 1\nslurm 0 0\nok 2\n"


def test_the_rank_and_size_of_another_launcher_do_for_a_rendezvous(tmp_path):
    pod = ["env", "RANK={}", "WORLD_SIZE=2", f"MODEX_RENDEZVOUS={tmp_path}"]
    pod += [f"MODEX_SECRET={SECRET}"]
    assert ok(in_cluster(2, EACH_HOST, "n1,n2", *pod, API, "layout")) == "rendezvous 0 1\nok 2\n"


@pytest.mark.parametrize(
    ("env", "words"),
    [
        ({"MODEX_RENDEZVOUS": "/tmp"}, "MODEX_SIZE must be"),
        (told("/tmp", 2, 2), "MODEX_RANK must be a rank from 0 to 1"),
        (told("/tmp", "one", 2), "MODEX_RANK must be a rank from 0 to 1"),
        (told("/tmp", 0, 1 << 25), "at most"),
        (told("/nonexistent", 0, 2), "No such file"),
        (told("/nonexistent", 1, 2), "No such file"),
        (told("/dev/null", 0, 2), "Not a directory"),
        (told("/" + "a" * 5000, 0, 2), "too long"),
        (told("127.0.0.1:99999", 0, 2), "a folder or HOST:PORT"),
        (told("127.0.0.1:7000", 0, 2, MODEX_SECRET=""), "needs the same MODEX_SECRET"),
        (told("/tmp", 0, 2, MODEX_SECRET=""), "nothing tells this job from another"),
        (told("/tmp", 1, 2, MODEX_SECRET=""), "needs the same MODEX_SECRET, a new one"),
        (told("127.0.0.1:7000", 1, 2, MODEX_SECRET="short"), "at least 16"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_settings(env, words):
    done = run(ROUNDS, 1, 1, env=env, timeout=10)
    assert done.returncode == REFUSED and words in done.stderr


@pytest.mark.parametrize(
    ("place", "stranger", "words"),
    [
        ("n1:7000", "MODEX_RANK=1 MODEX_SECRET=that-of-another-job", "another job's"),
        ("n1:7000", "MODEX_RANK=1 MODEX_SIZE=3", "rank 0 is in a job of 2 ranks"),
        ("$HOME", "MODEX_RANK=1 MODEX_TIMEOUT=1 MODEX_SECRET=that-of-another-job", "same MODEX_SE"),
        ("$HOME", "MODEX_RANK=1 MODEX_TIMEOUT=1 MODEX_SIZE=3", "rank 0 is in a job of 2 ranks"),
    ],
)
def test_a_task_of_another_job_is_told_so_and_does_no_harm(place, stranger, words):
    text = f"""
        export MODEX_RENDEZVOUS={place} MODEX_SIZE=2 MODEX_SECRET={SECRET}
        $CLUSTER_RSH n1 MODEX_RANK=0 {API} layout &
        [[ {place} = n1:* ]] || until ls ~/.modex-*; do sleep 0.02; done >/dev/null 2>&1
        $CLUSTER_RSH n2 {stranger} {ROUNDS} 1 1 || echo refused $?
        $CLUSTER_RSH n2 MODEX_RANK=1 {API} layout
        wait $!"""
    done = script(2, text, timeout=20)
    assert ok(done) == f"refused {REFUSED}\nrendezvous 0 1\nok 2\n" and words in done.stderr


OLD_AGENT = "TORCHELASTIC_USE_AGENT_STORE=True NCCL_ASYNC_ERROR_HANDLING=1"
WORKER = "TORCHELASTIC_RUN_ID=none MASTER_PORT=29500 WORLD_SIZE=2 RANK=$rank MASTER_ADDR=$master"


@pytest.mark.parametrize(
    "variables",
    [
        f"MODEX_RANK=$rank MODEX_SIZE=2 MODEX_SECRET={SECRET}$master",
        f"{WORKER} {OLD_AGENT}",
        f"{WORKER} TORCHELASTIC_USE_AGENT_STORE=False",
    ],
    ids=["secrets", "old-torchrun", "torchrun-without-store"],
)
def test_two_jobs_in_one_folder_never_mix(variables):
    """Job A is on n1 and n2, and B on n3 and n4. Their tasks come as A0, B1, B0, A1."""
    text = f"""
        export MODEX_RENDEZVOUS=$HOME
        for task in "n1 n1 0" "n4 n3 1" "n3 n3 0" "n2 n1 1"; do
            read -r host master rank <<<"$task"
            $CLUSTER_RSH $host {variables} {MODEX} doctor --json >~/$host & sleep 0.3
        done
        wait; cat ~/n1; echo @; cat ~/n3"""
    reports = [json.loads(each) for each in ok(script(4, text)).split("\n@\n")]
    assert [report["job"]["hosts"] for report in reports] == [["n1", "n2"], ["n3", "n4"]]


@pytest.mark.parametrize("agent", ["MASTER_ADDR=n1", f"MASTER_ADDR=localhost {OLD_AGENT}"])
def test_torchrun_workers_that_nothing_names_are_refused_a_folder(agent, tmp_path):
    env = {"TORCHELASTIC_RUN_ID": "none", "MASTER_PORT": 29500, "WORLD_SIZE": 2, "RANK": 1}
    env |= dict(word.split("=") for word in agent.split()) | {"MODEX_RENDEZVOUS": tmp_path}
    done = run(ROUNDS, 1, 1, env=env, timeout=10)
    assert done.returncode == REFUSED and "needs the same MODEX_SECRET" in done.stderr


@pytest.mark.parametrize("hosts", ["n1,n2,n3", "n1,n2,n2"])
def test_a_rank_that_comes_twice_is_told_so(hosts, tmp_path):
    twice = f"MODEX_RANK=$(({{}} > 0)) exec {ROUNDS} 1 1"
    env = told(tmp_path, 0, 3, MODEX_TIMEOUT=2)
    done = in_cluster(3, EACH_HOST, hosts, "sh", "-c", twice, env=env, timeout=20)
    assert done.returncode == REFUSED and "two jobs have met" in done.stderr


@contextlib.contextmanager
def server(answer):
    """Gives the port of a server of ours that sends each visitor `answer`, and hangs up."""

    def serve():
        with contextlib.suppress(OSError):
            while True:
                with listener.accept()[0] as visitor:
                    visitor.sendall(answer)
                    visitor.shutdown(socket.SHUT_WR)
                    while visitor.recv(4096):
                        pass

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield listener.getsockname()[1]
        listener.shutdown(socket.SHUT_RDWR)


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (b"SSH-2.0\r\n", "no contact info"),
        (bytes(1 << 16), "no contact info"),
        (b"", "has not come"),
    ],
    ids=["banner", "flood", "nothing"],
)
def test_another_program_at_the_port(answer, words):
    with server(answer) as port:
        env = told(f"127.0.0.1:{port}", 1, 2, MODEX_SECRET=SECRET, MODEX_TIMEOUT=0.5)
        assert words in run(ROUNDS, 1, 1, env=env).stderr
        assert "the port is taken" in run(ROUNDS, 1, 1, env=env | {"MODEX_RANK": 0}).stderr


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (b"HTTP/1.1 400 Bad Request\r\n", "MODEX_CORRUPT"),
        (b"\0" + struct.pack("q", 1 << 40), "MODEX_CORRUPT"),
        (bytes(5), "MODEX_LAUNCHER_FAILED"),
        (b"", "PyTorch before 2.2, unset TORCH_NCCL_ASYNC_ERROR_HANDLING"),
    ],
    ids=["http", "huge", "cut", "old"],
)
def test_a_store_that_answers_wrongly(answer, words, tmp_path):
    """The store also wins over a folder in which nothing would tell jobs apart."""
    worker = {"TORCHELASTIC_RUN_ID": "none", "TORCHELASTIC_USE_AGENT_STORE": True, "RANK": 1}
    with server(answer) as port:
        store = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "WORLD_SIZE": 2}
        done = run(ROUNDS, 1, 1, env=worker | store | {"MODEX_RENDEZVOUS": tmp_path}, timeout=10)
    assert words in done.stderr and "torchrun's store" in done.stderr


def test_a_long_wait_for_rank_0_is_announced(tmp_path):
    done = run(ROUNDS, 1, 1, env=told(tmp_path, 1, 2, MODEX_STALL_NOTICE=0.1, MODEX_TIMEOUT=0.5))
    (notice,) = our_lines(done)
    assert f"rank 0 in the folder {tmp_path}" in notice and "MODEX_TIMEOUT" in notice
    assert "set MODEX_RENDEZVOUS to a folder that they share" in notice


@pytest.mark.parametrize("launcher", ["srun-none", "ssh-folder"])
def test_a_ranks_child_never_takes_its_place(launcher):
    assert ok(under(launcher, program("children"), timeout=20)) == "ok 4\n"


def test_a_rank_that_dies_while_the_job_gathers_is_named_with_its_host(tmp_path):
    script = """log=$1; shift
        case $MODEX_RANK in
        0) MODEX_STALL_NOTICE=1 exec "$@" 2>"$log" ;;
        1) "$@" & until grep -qs 'rank 2 did not join' "$log"; do sleep 0.1; done; kill -9 $! ;;
        esac"""
    log = tmp_path / "log"
    under("ssh-port", "sh", "-c", script, "sh", log, ROUNDS, 1, 1, hosts=(0, 1, 2), timeout=30)
    assert "rank 1 on n2 ended while joining the job" in log.read_text()
