"""modex exec --per-host: one task of the launcher starts all ranks of its host."""

import re

import pytest

from harness import (
    APART,
    BUILD,
    MODEX,
    ON_BOTH_TRANSPORTS,
    ROOT,
    build_with_mpi,
    lines,
    modex_run,
    ok,
    our_lines,
    program,
    run,
    under,
    under_mock,
)

HELLO = BUILD / "examples/hello"
PLACE = ["sh", "-c", "echo $MODEX_RANK $MODEX_SIZE $MODEX_LOCAL_RANK $(hostname)"]


def per_host(count, *command):
    return [MODEX, "exec", "--per-host", count, *command]


@pytest.mark.parametrize("launcher", ["hydra5", "prterun", "srun-none", "ssh-port"])
def test_ranks_follow_the_order_of_the_tasks(launcher):
    done = under(launcher, *per_host(2, *PLACE), hosts=(1, 0))
    assert lines(done) == ["0 4 0 n2", "1 4 1 n2", "2 4 0 n1", "3 4 1 n1"]


@ON_BOTH_TRANSPORTS
@pytest.mark.parametrize(("launcher", "mpi"), [("prterun", "mpich5"), ("hydra5", "ompi5")])
def test_an_mpi_under_anothers_launcher(launcher, mpi):
    job = per_host(2, build_with_mpi(mpi, ROOT / "tests/mpi/allreduce.c"))
    assert ok(under(launcher, *job, hosts=(0, 1))) == "4 6 2\n"


@ON_BOTH_TRANSPORTS
def test_a_failure_ends_every_host_with_one_line():
    done = under("hydra5", *per_host(2, program("fault"), "exit3", 3), hosts=(0, 1))
    assert done.returncode == 3
    (said,) = our_lines(done)
    assert said.startswith("rank 3 on n2 exited with status 3")


def test_hosts_that_cannot_link_go_through_the_launcher():
    assert len(lines(under_mock(3, "", *APART, *per_host(2, HELLO)))) == 6


def test_two_tasks_on_one_host_are_refused():
    done = under_mock(2, "", *per_host(2, "echo", "ran"))
    assert (done.returncode, done.stdout) == (1, "")
    assert re.search("two tasks on .* one task on each host", done.stderr)


def test_with_no_launcher_it_is_the_only_task():
    assert len(lines(run(*per_host(3, HELLO)))) == 3
    assert lines(run(*per_host(2, "--bind-to", "hwthread", "nproc"))) == ["1", "1"]


@pytest.mark.parametrize(
    ("words", "complaint"),
    [(["--per-host", "0"], "1 to"), (["--bind-to", "core"], "needs --per-host")],
)
def test_mistakes(words, complaint):
    done = run(MODEX, "exec", *words, "true")
    assert (done.returncode, complaint in done.stderr) == (2, True)


def test_a_rank_cannot_become_a_host():
    done = modex_run(1, *per_host(2, "true"))
    assert (done.returncode, "takes no --per-host" in done.stderr) == (1, True)
