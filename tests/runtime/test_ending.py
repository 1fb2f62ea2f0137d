"""Which ends of a rank end the job, who is blamed, and how long the others have."""

import socket

import pytest

from harness import (
    MODEX,
    ROOT,
    build_with_mpi,
    lines,
    modex_run,
    ok,
    our_lines,
    program,
    python_rank,
    run,
    under,
    under_mock,
)

HOST = socket.gethostname()
API = program("api")
EXEC = [MODEX, "exec"]
BY_RUN_AND_EXEC = pytest.mark.parametrize("how", ["run", "exec"])


def job(how, ranks, *command, **options):
    """On one host. The mock launcher, like srun, kills nobody for a task's status."""
    if how == "run":
        return modex_run(ranks, *command, **options)
    return under_mock(ranks, "", *EXEC, *command, **options)


def test_a_late_host_is_waited_for():
    late = ["sh", "-c", '[ $SLURM_PROCID -lt 2 ] && sleep 3; exec "$@"', "sh"]
    script = 'echo $MODEX_RANK of $MODEX_SIZE; exec "$1" sizes 1'
    task = ["env", "MODEX_STALL_NOTICE=1", *late, *EXEC, "sh", "-c", script, "sh", API]
    done = under("srun-none", *task)
    assert lines(done) == [*(f"{rank} of 4" for rank in range(4)), "ok 4"]
    assert any("if the hosts share no home, set MODEX_RENDEZVOUS" in x for x in our_lines(done))


def test_a_task_that_cannot_reach_its_launcher_is_given_no_rank():
    script = "echo $MODEX_RANK$MODEX_SIZE$PMI_RANK$OMPI_COMM_WORLD_RANK"
    assert ok(run(*EXEC, "sh", "-c", script, env={"ALPS_APP_PE": 3})) == "\n"


@BY_RUN_AND_EXEC
def test_a_rank_that_is_killed_is_blamed_and_not_its_victim(how, tmp_path):
    script = f"""
        import signal
        init1(); RANK or os.mkfifo("{tmp_path}/pipe"); barrier()
        pipe = open("{tmp_path}/pipe", "w" if RANK else "r"); barrier()
        os.kill(os.getpid(), signal.SIGTERM) if RANK else pipe.read()
        time.sleep(0.02); os._exit(5)"""
    (line,) = our_lines(job(how, 2, *python_rank(script)))
    assert line.startswith(f"rank 1 on {HOST} was killed by signal 15")


@BY_RUN_AND_EXEC
def test_a_rank_has_time_to_save_after_anothers_fault(how):
    script = """
        import signal
        def save(*_): time.sleep(1.2); say("saved"); os._exit(0)
        signal.signal(signal.SIGTERM, save)
        init1(); barrier()
        os._exit(3) if RANK else time.sleep(100)"""
    done = (
        job(how, 2, *python_rank(script))
        if how == "run"
        else under("srun-pmi2", *EXEC, *python_rank(script), hosts=(0, 1))
    )
    assert (done.returncode, done.stdout) == (3, "saved\n")


def test_grace_holds_the_culprit_back_from_a_launcher_that_would_kill_at_once():
    script = """
        import signal
        def save(*_): time.sleep(5); say("saved"); os._exit(0)
        signal.signal(signal.SIGTERM, save)
        init1(); barrier()
        time.sleep(100) if RANK else os._exit(3)"""
    done = under("hydra4", *EXEC, "--grace", 20, *python_rank(script), hosts=(0, 1))
    assert (done.returncode, done.stdout) == (3, "saved\n")


def test_without_grace_a_rank_that_will_not_end_is_left_to_the_launcher():
    script = """
        import signal
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        init1(); barrier()
        time.sleep(100) if RANK else os.kill(os.getpid(), signal.SIGSEGV)"""
    done = under("hydra4", *EXEC, *python_rank(script), hosts=(0, 1), timeout=25)
    assert done.returncode in (11, 139, 255)
    assert our_lines(done) == ["rank 0 on n1 was killed by signal 11 (SIGSEGV) without finalizing"]


def test_a_rank_that_fails_after_finalize_ends_no_other():
    script = 'init1(); barrier(); finalize(); RANK and os._exit(2); time.sleep(1); say("results")'
    done = modex_run(3, *python_rank(script))
    assert (done.returncode, done.stdout) == (2, "results\n")
    (line,) = our_lines(done)
    assert line.endswith(f" on {HOST} exited with status 2 after finalizing")


@pytest.mark.parametrize("skew", [0, 100])
def test_skipping_finalize_fails_under_run_as_under_mpiexec(skew):
    done = modex_run(2, *python_rank(f"init1(); barrier(); time.sleep({skew} * RANK)"))
    (line,) = our_lines(done)
    assert done.returncode == 1
    assert line.endswith(f" on {HOST} exited with status 0 without finalizing")


def test_skipping_finalize_is_left_to_an_outer_launcher():
    script = "init1(); barrier(); time.sleep(3 * RANK); say(RANK)"
    task = ["env", "MODEX_STALL_NOTICE=1.5", *EXEC, *python_rank(script)]
    done = under("srun-pmi2", *task, hosts=(0, 0))
    assert lines(done) == ["0", "1"]
    assert our_lines(done)[-1].startswith("rank 0 on n1 exited with status 0 without finalizing, ")


def test_a_time_out_ends_ranks_that_may_wait_for_one_that_skipped_finalize():
    task = [*EXEC, "--timeout", 3, *python_rank("init1(); barrier(); time.sleep(100 * RANK)")]
    done = under("srun-pmi2", *task, hosts=(0, 0))
    assert done.returncode == 1
    assert our_lines(done) == ["rank 0 on n1 exited with status 0 without finalizing"]


@BY_RUN_AND_EXEC
def test_a_rank_that_ends_before_mpich_5_meets_in_shared_memory(how):
    mpi = build_with_mpi("mpich5", ROOT / "tests/mpi/allreduce.c")
    done = job(how, 3, "sh", "-c", '[ $MODEX_RANK = 0 ] || exec "$1"', "sh", mpi, timeout=30)
    assert done.returncode == 1
    assert our_lines(done) == [f"rank 0 on {HOST} exited with status 0 before joining the exchange"]


def test_a_host_whose_ranks_have_finalized_still_serves_names():
    script = """
        init1(); barrier()
        if RANK == 1:
            time.sleep(1)
            assert pmi1("cmd=publish_name service=late port=here")["rc"] == "0"
            say(pmi1("cmd=lookup_name service=late")["port"])
        finalize()"""
    done = under("srun-pmi2", *EXEC, *python_rank(script), hosts=(0, 1))
    assert (ok(done), our_lines(done)) == ("here\n", [])


def test_the_time_limit():
    done = modex_run(2, "--time-limit", 0.3, "sleep", 100)
    assert done.returncode == 1
    assert our_lines(done) == ["the job has reached its time limit of 0.3 s"]
