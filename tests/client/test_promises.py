"""What modex.h promises, where no other test would notice a breach."""

import os
import re
import subprocess

import pytest

from harness import (
    ON_BOTH_TRANSPORTS,
    ROOT,
    SANITIZED,
    WITH_LIBMODEX,
    build_with_mpi,
    environment,
    lines,
    modex_run,
    ok,
    program,
    run,
    under,
    under_mock,
)

PROMISES, PROCESS = program("promises"), program("process")


@pytest.mark.skipif(SANITIZED, reason="sanitizers run threads of their own")
@pytest.mark.parametrize("launcher", ["hydra4", "prterun"])
def test_threads_block_every_signal(launcher):
    assert ok(under(launcher, PROMISES, "threads")) == "ok 4\n"


@pytest.mark.parametrize("launcher", ["hydra4", "prterun", "srun-pmix"])
def test_no_handler_and_no_inheritable_descriptor_under_a_launcher(launcher):
    assert ok(under(launcher, PROCESS, "manners")) == "ok 4\n"


@pytest.mark.skipif(SANITIZED, reason="sanitizers make system calls")
def test_a_get_makes_no_system_call_and_no_copy():
    assert ok(modex_run(2, PROMISES, "get")) == "ok 2\n"


@pytest.mark.parametrize("scenario", ["halves", "aligned"])
def test_small_print(scenario):
    assert ok(run(PROMISES, scenario)) == "ok 1\n"
    assert ok(modex_run(3, PROMISES, scenario)) == "ok 3\n"


def test_the_first_limit_ends_every_handle_and_spares_their_cards():
    assert modex_run(3, PROMISES, "fail").stdout == "failed well\n" * 3


@ON_BOTH_TRANSPORTS
def test_the_first_limit_counts_across_hosts():
    assert under("srun-pmi2", PROMISES, "fail", hosts=(0, 0, 1)).stdout == "failed well\n" * 3


def test_the_first_init_chooses_the_backend_and_an_allgather_stands_apart():
    assert lines(modex_run(2, PROMISES, "options")) == ["native callback 1"] * 2 + ["ok 2"]


def test_the_variable_wins_over_the_programs_backend():
    asking = [PROMISES, "backend", "none"]
    assert lines(under_mock(2, "none", *asking)) == ["none"] * 2
    assert lines(under_mock(2, "none", *asking, env={"MODEX_BACKEND": "pmi1"})) == ["pmi1"] * 2


def test_each_job_has_its_own_id_and_the_version_is_the_headers():
    first, second = (ok(modex_run(1, PROMISES, "describe")).split() for _ in range(2))
    assert re.fullmatch("[0-9a-f]{16}", first[0]) and first[0] != second[0]
    assert first[1] == first[2]


def test_a_trace_that_nobody_reads_raises_no_sigpipe():
    reader, writer = os.pipe()
    os.close(reader)
    env = environment({"MODEX_LOG": 1})
    words = [PROMISES, "halves"]
    done = subprocess.run(words, env=env, stderr=writer, stdout=subprocess.PIPE, check=False)
    os.close(writer)
    assert (done.returncode, done.stdout) == (0, b"ok 1\n")


@ON_BOTH_TRANSPORTS
def test_exiting_with_a_handle_open_waits_for_the_others():
    then = ["sh", "-c", '"$@"; [ $PMI_RANK != 0 ] || echo gone', "sh", PROMISES, "exit-open"]
    assert ok(under("hydra4", *then, 0, 500, hosts=(0, 1, 0))).count("late") == 2
    assert ok(under_mock(2, "none", *then, 0, 500)) == "late\ngone\n"


def test_a_failing_exit_waits_only_briefly():
    job = ["sh", "-c", '"$@"; echo "status $?"', "sh", PROMISES, "exit-open", 5, 5000]
    assert under_mock(2, "none", *job).stdout.startswith("status 5\n")


def test_a_sole_client_is_not_refused_for_an_mpi_that_has_yet_to_start():
    flags = ["-D_GNU_SOURCE", *WITH_LIBMODEX, "-Wl,--no-as-needed"]
    job = [build_with_mpi("mpich4", ROOT / "tests/programs/promises.c", *flags), "backend", "pmi2"]
    assert "MPI_Init would hang" in under("srun-pmi2", *job).stderr
    assert lines(under("srun-pmi2", *job, env={"SOLE": 1})) == ["pmi2"] * 4
