"""Jobs of MPIs, PMIx and PMI clients that go on without a lost rank, beside their own launchers."""

import re
import signal
import socket
import subprocess

import pytest

from harness import (
    MODEX,
    PEERS,
    ROOT,
    build_with_mpi,
    environment,
    in_cluster,
    lines,
    modex_run,
    need,
    our_lines,
    program,
    python_rank,
    under,
)

EXEC = [MODEX, "exec"]
SURVIVE = [*EXEC, "--survive"]
MPIRUN = [PEERS / "ompi5/bin/mpirun", "--with-ft", "ulfm", "--bind-to", "none", "-H", "n1:2,n2:2"]
HYDRA = [PEERS / "mpich5/bin/mpiexec.hydra", "-disable-auto-cleanup", "-n", 4]
GENTLY = {"OMPI_MCA_mpi_yield_when_idle": 1}
BY_SIGNAL, WITHOUT_FINALIZE, TIME_OUT = -402, -200, -24


def mpi_program(mpi, name="survive"):
    return build_with_mpi(mpi, ROOT / f"tests/mpi/{name}.c")


def pmix_survivor(peer=None):
    """The program and its variables, over the system's libpmix or a peer's."""
    need(program("pmix_survivor").exists(), "PMIx's headers")
    if not peer:
        return [program("pmix_survivor")], {}
    library = PEERS / peer / "lib/libpmix.so.2"
    need(library.exists(), peer)
    return ["env", f"LD_PRELOAD={library}", program("pmix_survivor")], {"MODEX_LIBPMIX": library}


def outcome(done):
    return done.returncode, sorted(re.findall(r"^(?:\d|rank |old|new).*", done.stdout, re.M))


def named(done):
    """The ranks that our lines name, which must be one each."""
    return sorted(int(re.match(r"rank (\d+) ", line)[1]) for line in our_lines(done))


def has_signalled_too_late(done):
    """Hydra 5 fails if it signals a proxy that has just ended."""
    return done.returncode == 128 + signal.SIGPIPE or "unable to send" in done.stderr


def shrunk(size, victims):
    missed = sum(1 << rank for rank in victims)
    facts = [f"misses {missed}", f"goes on with {size - len(victims)}"]
    return sorted(f"rank {r} {fact}" for r in range(size) if r not in victims for fact in facts)


def went_on(size, victims, code, status, *more):
    steps = ["survivors", "group", "job", "listed", "whole", "absent", *more]
    facts = [f"{step}: 0" for step in steps]
    facts += [f"hears {code} from {rank} of {rank}, with {status}" for rank in victims]
    return sorted(f"{r} {fact}" for r in range(size) if r not in victims for fact in facts)


def test_ulfm_goes_on_as_under_mpirun_alone():
    job = [mpi_program("ompi5"), "kill", 0]
    alone, ours = (in_cluster(2, *MPIRUN, *front, *job, env=GENTLY) for front in ([], EXEC))
    assert outcome(ours) == outcome(alone) == (0, shrunk(4, [0]))
    assert named(ours) == [0]


def test_ulfm_under_srun():
    done = under("srun-none", *SURVIVE, mpi_program("ompi5", "shrink"), env=GENTLY)
    assert lines(done) == [f"rank {rank} goes on with 3" for rank in (0, 1, 3)]
    assert named(done) == [2]


def test_ulfm_replaces_the_only_ranks_of_two_hosts():
    job = [mpi_program("ompi5"), "replace", 0, 3]
    done = under("hydra4", *SURVIVE, *job, hosts=(0, 1, 1, 2), env=GENTLY)
    assert lines(done) == ["new: 4 again"] * 2 + ["old: 4 again"] * 2 + shrunk(4, [0, 3])
    assert named(done) == [0, 3]


@pytest.mark.parametrize(("how", "status"), [("kill", 0), (3, 3), ("abort", 7)])
def test_ulfm_under_modex_run(how, status):
    job = ["--with-ft", "ulfm", "-n", 3, mpi_program("ompi5"), how, 1]
    done = in_cluster(1, MODEX, "run", *job, env=GENTLY)
    assert outcome(done) == (status, [] if how == "abort" else shrunk(3, [1]))
    assert named(done) == [1]


@pytest.mark.parametrize("how", ["kill", 3])
def test_mpich_goes_on_as_under_hydra_alone(how):
    # Hydra 5 kills the other ranks of a host on which one dies of a signal.
    job = [mpi_program("mpich5"), how, 3]
    alone, ours = (
        in_cluster(2, *HYDRA, "-hosts", "n1:3,n2:1", *front, *job) for front in ([], EXEC)
    )
    expected = (9 if how == "kill" else 3, [f"rank {rank} misses 8" for rank in range(3)])
    assert outcome(ours) == expected
    assert outcome(alone)[1] == expected[1]
    assert alone.returncode == expected[0] or has_signalled_too_late(alone)


def test_tasks_that_end_together_do_not_trip_hydra():
    """Unless they hang up first, about 4 in 10 of these jobs kill mpiexec."""
    job = [*HYDRA, "-hosts", "n1:2,n2:2", *EXEC, *python_rank("init1(); barrier(); finalize()")]
    failures = [done for done in (in_cluster(2, *job) for _ in range(12)) if done.returncode]
    assert len(failures) <= 1 and all(map(has_signalled_too_late, failures))


def test_mpich_cannot_start_without_a_rank():
    done = in_cluster(1, MODEX, "run", "--survive", "-n", 2, mpi_program("mpich5"), "early", 1)
    assert done.returncode == 3
    assert "MPICH cannot start without rank 1" in our_lines(done)[-1]


@pytest.mark.parametrize("how", ["kill", 0])
def test_the_events_are_prrtes(how):
    job, env = pmix_survivor("ompi5")
    alone, ours = (
        in_cluster(2, *MPIRUN, *front, *job, how, 2, env=env | {"BRIEF": 1}) for front in ([], EXEC)
    )
    # On a busy machine, PRRTE alone may hang in a fence that follows the events.
    assert outcome(ours) == outcome(alone) or alone.returncode == 124
    assert set(outcome(alone)[1]) <= set(outcome(ours)[1]) and "hears" in alone.stdout
    assert (ours.returncode, ours.stdout.count("hears")) == (0, 3)


@pytest.mark.parametrize("peer", [None, "ompi5", "pmix6"])
@pytest.mark.parametrize("how", ["kill", "inside", "early"])
def test_pmix_collectives_go_on(how, peer):
    job, env = pmix_survivor(peer)
    done = under("hydra4", *SURVIVE, *job, how, 0, 1, 4, hosts=(0, 0, 0, 1, 2), env=env, timeout=20)
    event = (WITHOUT_FINALIZE, 3) if how == "early" else (BY_SIGNAL, 137)
    steps = ["inside"] if how == "inside" else []
    assert outcome(done) == (3 if how == "early" else 0, went_on(5, [0, 1, 4], *event, *steps))
    assert named(done) == [0, 1, 4]


def test_a_fence_times_out_after_the_first_hosts_ranks_are_lost():
    job, _ = pmix_survivor()
    done = under("hydra4", *SURVIVE, *job, "time-out", 0, hosts=(0, 1, 2), timeout=20)
    assert lines(done) == sorted([f"1 time-out: {TIME_OUT}", *went_on(3, [0], BY_SIGNAL, 137)])


def test_the_task_that_started_the_host_server_is_killed():
    # Rank 1 starts only once rank 0's task has a host server.
    script = """
        [ $SLURM_PROCID = 0 ] && echo $$ >$TMPDIR/task
        until [ $SLURM_PROCID != 1 ] || pgrep -P "$(cat $TMPDIR/task)" modex-server; do
            sleep 0.05
        done >/dev/null 2>&1
        exec "$@"
    """
    job, _ = pmix_survivor()
    done = under("srun-none", "sh", "-c", script, "sh", *SURVIVE, *job, "task", 0, timeout=20)
    assert outcome(done) == (137, went_on(4, [0], WITHOUT_FINALIZE, -1))
    assert named(done) == [0]


def test_a_killed_task_that_is_its_hosts_only_one():
    job, _ = pmix_survivor()
    done = under("srun-none", *SURVIVE, *job, "task", 2, hosts=(0, 0, 1), timeout=20)
    assert outcome(done) == (137, went_on(3, [2], WITHOUT_FINALIZE, -1))
    assert len(our_lines(done)) == 1


def test_a_rank_is_lost_while_its_script_runs_on(tmp_path):
    job, _ = pmix_survivor()
    script = f'"$@" && touch {tmp_path}/done; until [ -e {tmp_path}/done ]; do sleep 0.05; done'
    done = modex_run(2, "--survive", "sh", "-c", script, "sh", *job, "kill", 1, timeout=20)
    assert lines(done) == went_on(2, [1], WITHOUT_FINALIZE, -1)


def test_a_job_whose_ranks_are_all_killed_fails():
    job, _ = pmix_survivor()
    assert modex_run(2, "--survive", *job, "kill", 0, 1).returncode == 137
    assert under("srun-none", *SURVIVE, *job, "kill", 0, 1, hosts=(0, 1)).returncode == 137


def test_a_kill_after_finalize_is_overlooked_as_by_mpirun():
    job, env = pmix_survivor("ompi5")
    assert in_cluster(2, *MPIRUN, *job, "late", 1, env=env).returncode == 0
    done = modex_run(2, "--with-ft", "ulfm", *job, "late", 1, env=env)
    assert (done.returncode, named(done)) == (0, [1])
    assert under("hydra4", *SURVIVE, *job, "late", 1, env=env).returncode == 0
    assert modex_run(2, *job, "late", 1, env=env).returncode == 137


def test_a_death_before_init_counts():
    done = modex_run(2, "--survive", "sh", "-c", "[ $MODEX_RANK = 0 ] && kill -9 $$; echo 1")
    assert (outcome(done), named(done)) == ((137, ["1"]), [0])


PMI_SURVIVOR = """
    import signal
    signals = []
    if RANK != 1:
        signal.signal(signal.SIGUSR1, lambda *_: signals.append(1))
    init1()
    assert get("PMI_dead_processes") == ""
    barrier()
    for victim in (3, 2):
        if RANK == victim:
            os._exit(victim)
        put(f"{RANK}-after-{victim}", "yes")
        barrier()
    assert get(f"{1 - RANK}-after-2") == "yes"
    say(RANK, get("PMI_dead_processes"), bool(signals))
    finalize()
"""


@pytest.mark.parametrize("launcher", [None, "hydra4", "hydra5", "hydra-intel"])
def test_pmi_clients_get_the_list_and_if_they_catch_it_the_signal(launcher):
    job = ["sh", "-c", '"$@"; exit', "sh", *python_rank(PMI_SURVIVOR)]
    if launcher:
        done = under(launcher, "-disable-auto-cleanup", *EXEC, *job, hosts=(0, 1, 0, 1))
    else:
        done = modex_run(4, "-disable-auto-cleanup", *job)
    assert outcome(done)[1] == ["0 3,2 True", "1 3,2 False"]
    assert done.returncode in (2, 3)
    assert named(done) == [2, 3]


def test_hydras_option_is_seen_through_slurm():
    # As in a batch script: mpiexec runs on the first host, and starts its proxies with srun.
    script = '"$CLUSTER_RSH" n1 "$@"'
    probe = [*EXEC, "printenv", "OMPI_MCA_mpi_ft_enable"]
    mpiexec = [*HYDRA, "-launcher", "slurm", "-launcher-exec", "/usr/bin/srun", "-ppn", 2]
    done = in_cluster(2, "salloc", "-N2", "sh", "-c", script, "sh", *mpiexec, *probe, slurm=True)
    assert lines(done) == ["1"] * 4


def test_hydras_option_does_not_refuse_a_job_without_links():
    rank = python_rank("init1(); barrier(); say(RANK); barrier(); finalize()")
    ignoring = ["env", "--ignore-signal=USR1"]  # which Hydra sends whenever a task ends
    job = ["-disable-auto-cleanup", *ignoring, *EXEC, *rank]
    done = under("hydra4", *job, env={"MODEX_TRANSPORT": "launcher"})
    assert outcome(done)[1] == ["0", "1", "2", "3"]
    assert our_lines(done) == []


def test_a_long_list_of_lost_ranks_has_ranges():
    rank = python_rank('init1(); barrier(); say(get("PMI_dead_processes")); finalize()')
    script = 'case $PMI_RANK in 1 | 9) exec "$@" ;; esac; exit 1'
    done = modex_run(300, "--survive", "sh", "-c", script, "sh", *rank)
    assert outcome(done) == (1, ["0,2-8,10-299"] * 2)


def test_a_stand_in_for_a_lost_rank_ends_with_the_server_that_started_it():
    """A shell plays the server's process, and a silent socket its port."""
    pmix_survivor()
    with socket.create_server(("127.0.0.1", 0)) as port:
        uri = f"server.0;tcp4://127.0.0.1:{port.getsockname()[1]}"
        env = {f"PMIX_SERVER_URI{version}": uri for version in (3, 4, 41)}
        env = environment(env | {"PMIX_NAMESPACE": "job", "PMIX_RANK": 0})
        script = ["sh", "-c", '"$0" pmix-server stand-in & read -r line', MODEX]
        port.settimeout(30)
        with subprocess.Popen(script, stdin=subprocess.PIPE, env=env):
            connection, _ = port.accept()
            assert b"job" in connection.recv(4096)
        with connection:
            connection.settimeout(3)  # libpmix gives its handshake 4 s
            assert connection.recv(4096) == b""


def test_slurms_ring_fails_with_a_lost_rank():
    rank = python_rank("""
        init2()
        if RANK == 1:
            os._exit(0)
        reply = pmi2("cmd=ring;thrid=7;ring-count=1;ring-left=a;ring-right=b;")
        say(reply["rc"], reply["thrid"], "rank 1" in reply["errmsg"])
        pmi2("cmd=finalize;")
    """)
    assert lines(modex_run(2, "--survive", *rank)) == ["1 7 True"]


@pytest.mark.parametrize("launcher", ["srun-pmi2", "srun-pmix", "mpirun4", "prterun", "hydra5"])
def test_no_launcher_needs_an_option_of_its_own(launcher):
    job, _ = pmix_survivor()
    done = under(launcher, *SURVIVE, *job, 3, 1, env={"SLURM_KILL_BAD_EXIT": 1}, timeout=20)
    assert outcome(done)[1] == went_on(4, [1], WITHOUT_FINALIZE, 3)
    assert done.returncode != 0
