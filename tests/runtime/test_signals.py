"""Requests to end that come from outside: modex passes them on, blames nobody and kills nobody."""

import signal
import tempfile

import pytest

from harness import (
    MODEX,
    ON_BOTH_TRANSPORTS,
    ROOT,
    build_with_mpi,
    in_cluster,
    launch_command,
    our_lines,
    program,
    run,
    under,
)

EXEC = [MODEX, "exec"]
# Runs the job, and the first argument once four ranks have said that they run.
ONCE_RUNNING = """action=$1; shift; log=$CLUSTER_DIR/job
"$@" >$log & job=$!
until [ $(grep -so running $log | wc -l) = 4 ]; do sleep 0.05; done
eval "$action"; wait $job; status=$?; grep -o saved $log; exit $status"""
# The task of a rank of tests/mpi/checkpoint.c.
TASK = """$(for p in $(pgrep '^checkpoint'); do
    grep -qzx MODEX_RANK={} /proc/$p/environ && ps -o ppid= $p; done)"""


def checkpoint(mpi="mpich4"):
    return build_with_mpi(mpi, ROOT / "tests/mpi/checkpoint.c")


def disturbed(launcher, action, *command):
    with tempfile.TemporaryDirectory() as folder:
        job = [*launch_command(launcher, (0, 0, 1, 1), folder), *command] if launcher else command
        slurm = launcher.startswith("srun")
        script = ["bash", "-c", ONCE_RUNNING, "bash", action]
        done = in_cluster(2, *script, *job, slurm=slurm, timeout=30)
    assert done.returncode != 124, "it hangs"
    return done


@pytest.mark.parametrize(
    ("launcher", "mpi", "transport"),
    [
        ("srun-pmi2", "ompi5", "tcp"),
        ("srun-pmix", "mpich4", "launcher"),
    ],
)
def test_a_checkpoint_is_written_after_scancel(launcher, mpi, transport):
    job = ["env", f"MODEX_TRANSPORT={transport}", *EXEC, checkpoint(mpi)]
    done = disturbed(launcher, "scancel -s TERM 1", *job)
    assert (done.stdout, our_lines(done)) == ("saved\n", [])


def test_a_checkpoint_is_written_under_modex_run():
    done = disturbed("", "kill $job", MODEX, "run", "--grace", 20, "-n", 4, checkpoint())
    assert (done.returncode, done.stdout, our_lines(done)) == (143, "saved\n", [])


def test_grace_limits_the_saving():
    done = disturbed("srun-pmi2", "scancel -s TERM 1", *EXEC, "--grace", 0.2, checkpoint())
    assert (done.stdout, our_lines(done)) == ("", [])


@pytest.mark.parametrize("launcher", ["hydra5", "mpirun4"])
def test_a_launcher_that_is_told_to_end_the_job_does(launcher):
    done = disturbed(launcher, "kill $job", *EXEC, checkpoint())
    assert (done.stdout, our_lines(done)) == ("", [])


@ON_BOTH_TRANSPORTS
def test_a_signal_to_one_task_ends_the_job():
    done = disturbed("srun-pmi2", f"kill {TASK.format(3)}", *EXEC, checkpoint())
    assert done.returncode != 0
    assert our_lines(done) == ["a signal from outside has ended rank 3 on n2"]


@pytest.mark.parametrize("rank", [2, 3])
def test_the_task_that_was_killed_is_named_and_not_those_that_mpirun_then_ends(rank):
    done = disturbed("mpirun4", f"kill -9 {TASK.format(rank)}", *EXEC, checkpoint())
    assert done.returncode != 0
    assert our_lines(done)[0].startswith(f"rank {rank} on n2 ended")
    assert all(f"rank {rank} " in line for line in our_lines(done))


def test_a_crash_after_a_signal_that_was_survived_is_still_a_fault():
    script = 'trap : TERM; kill $PPID; sleep 0.2; [ $MODEX_RANK = 3 ] && kill -SEGV $$; exec "$@"'
    done = under("srun-pmi2", *EXEC, "sh", "-c", script, "sh", program("api"), "layout", timeout=20)
    assert done.returncode == 128 + signal.SIGSEGV
    (line,) = our_lines(done)
    assert line.startswith("rank 3 on n2 was killed by signal 11")


def test_exec_kills_no_rank_that_it_has_passed_a_signal_to():
    done = run(*EXEC, "sh", "-c", "trap 'echo got' TERM; kill $PPID; sleep 1 & wait; wait; echo on")
    assert (done.returncode, done.stdout, done.stderr) == (0, "got\non\n", "")


def test_every_signal_that_a_rank_handles_reaches_it_and_spares_its_wrapper():
    names = ["ABRT", "VTALRM", "PROF", "IO", "PWR", "RTMIN", "RTMAX"]
    script = """for name in "${@:2}"; do
        got=; trap "got=1; echo $name" $name; kill -s $name $(($1))
        until [ $got ]; do :; done  # a child would get the signal too, and die of it
    done"""
    for wrapper, target in ([], "BASHPID"), (EXEC, "PPID"):
        done = run(*wrapper, "bash", "-c", script, "bash", target, *names, timeout=20)
        assert (done.returncode, done.stdout.split(), done.stderr) == (0, names, "")
