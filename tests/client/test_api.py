"""The library, alone and under modex run."""

import resource

import pytest

from harness import MODEX, SANITIZED, lines, modex_run, need, ok, program, run

API, PROCESS, FAULT = program("api"), program("process"), program("fault")


def test_with_no_launcher_a_program_is_rank_0_of_1():
    assert ok(run(API, "tour", 0, 1, 5000)) == "none 0\nok 1\n"


@pytest.mark.skipif(SANITIZED, reason="sanitizers run threads of their own")
def test_one_rank_needs_no_thread():
    assert ok(run(PROCESS, "threadless")) == "ok 1\n"


@pytest.mark.parametrize("ranks", [1, 2, 4, 7])
def test_every_call(ranks):
    assert ok(modex_run(ranks, API, "tour")) == f"native{' 0' * ranks}\nok {ranks}\n"


def test_sizes_around_the_classic_limit_and_far_past_it():
    assert ok(modex_run(4, API, "sizes", 0, 1, 893, 1023, 1024, 1025, 16 << 20)) == "ok 4\n"


@pytest.mark.skipif(SANITIZED, reason="too slow")
def test_the_largest_card():
    assert ok(modex_run(2, API, "sizes", 64 << 20)) == "ok 2\n"


@pytest.mark.skipif(SANITIZED, reason="too large")
def test_a_thousand_ranks():
    need(resource.getrlimit(resource.RLIMIT_NOFILE)[1] > 4200, "ulimit -Hn above 4200")
    assert ok(modex_run(1000, API, "sizes", 36)) == "ok 1000\n"


def test_the_last_put_wins():
    assert ok(modex_run(2, API, "last-put-wins", 101)) == "ok 2\n"


def test_names():
    assert ok(run(API, "names")) == "names\nok 1\n"
    assert ok(modex_run(3, API, "names")) == "names\nok 3\n"


def test_rounds_leave_nothing_behind():
    output = ok(modex_run(2, PROCESS, "leave-nothing", 2000 if SANITIZED else 100_000))
    kib, descriptors, kib_after, descriptors_after = map(int, output.split()[:4])
    assert descriptors_after == descriptors
    assert SANITIZED or kib_after <= kib + 128


def test_many_fences_with_a_put_in_each():
    assert ok(modex_run(2, PROCESS, "many-fences", 500 if SANITIZED else 10_000)) == "ok 2\n"


def test_a_table_is_shared_and_tight():
    assert ok(modex_run(32, PROCESS, "private-memory")) == "ok 32\n"


@pytest.mark.parametrize("scenario", [["cycles", 50], ["forks"], ["manners"], ["readers"]], ids=str)
def test_as_a_guest_in_a_process(scenario):
    assert ok(run(PROCESS, *scenario)) == "ok 1\n"
    assert ok(modex_run(4, PROCESS, *scenario)) == "ok 4\n"


@pytest.mark.parametrize("ranks", [1, 2, 4])
def test_a_note_that_nobody_can_post_is_no_hang(ranks):
    assert ok(modex_run(ranks, PROCESS, "await-absent-note")) == f"ok {ranks}\n"
    assert ok(run(PROCESS, "await-absent-note")) == "ok 1\n"


def test_a_handle_outlives_a_note_that_comes_late():
    assert ok(modex_run(2, PROCESS, "late-notes")) == "ok 2\n"


def test_of_two_ranks_that_await_each_other_the_less_patient_gives_up():
    assert ok(modex_run(2, PROCESS, "crossed-notes")) == "ok 2\n"


def test_a_ranks_child_cannot_take_its_place():
    done = modex_run(2, PROCESS, "start-child", program("rounds"), 1, 1)
    assert ok(done) == "ok 2\n"
    assert done.stderr.startswith("MODEX_BAD_STATE: another process is rank 1 already")


def test_programs_may_follow_each_other_in_a_rank():
    assert ok(modex_run(3, "sh", "-c", '"$0" sizes 1 && "$0" sizes 2', API)) == "ok 3\n" * 2


def test_bad_arguments_harm_nothing():
    assert ok(modex_run(2, PROCESS, "refusals", env={"MODEX_ROUND_MAX": "1M"})) == "ok 2\n"


def test_a_round_past_its_limit_fails_on_every_rank():
    done = modex_run(4, program("rounds"), 1, 400_000, env={"MODEX_ROUND_MAX": "1M"})
    assert done.returncode == 3
    assert "MODEX_TOO_BIG: the round has at least 12" in done.stderr
    assert "exited with status 3 after an error: the round has at least 12" in done.stderr


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("MODEX_TIMEOUT", "soon"),
        ("MODEX_TIMEOUT", "-1"),
        ("MODEX_STALL_NOTICE", "nan"),
        ("MODEX_ROUND_MAX", "99G"),
        ("MODEX_ROUND_MAX", "0"),
        ("MODEX_BACKEND", "pmi3"),
    ],
)
def test_a_bad_variable_is_named(name, value):
    done = run(program("rounds"), 1, 1, env={name: value})
    assert done.stderr.startswith(f"MODEX_INVALID: {name} must be")
    assert value in done.stderr


@pytest.mark.parametrize(
    ("what", "kind"), [("allgather", "an allgather"), ("finalize", "finalize")]
)
def test_ranks_in_different_rounds_are_told_so(what, kind):
    said = lines(modex_run(3, FAULT, what, 1))
    assert [line.split(":")[0] for line in said] == [
        f"{rank} MODEX_MISMATCH MODEX_MISMATCH" for rank in range(3)
    ]
    assert all(kind in line and "a fence" in line for line in said)


def test_a_time_out_gives_early_and_late_ranks_one_error():
    said = lines(modex_run(5, "env", "MODEX_TIMEOUT=0.5", FAULT, "sleep1500", 1, 3))
    assert len(said) == 5
    (error,) = {line[2:] for line in said}
    assert error.startswith("MODEX_TIMED_OUT MODEX_TIMED_OUT: ranks 1,3 on ")
    assert "(connected) did not reach a fence" in error


def test_a_wrapper_that_closes_descriptors_does_no_harm():
    wrapper = "import subprocess, sys; sys.exit(subprocess.call(sys.argv[1:]))"
    assert ok(modex_run(2, "python3", "-c", wrapper, API, "sizes", 9)) == "ok 2\n"


@pytest.mark.skipif(SANITIZED, reason="sanitizers need the address space")
def test_too_little_memory_for_the_table_is_an_error():
    done = modex_run(8, "prlimit", f"--as={160 << 20}", program("rounds"), 1, 24 << 20)
    assert done.returncode == 3
    assert "MODEX_NO_MEMORY: cannot map this host's table" in done.stderr


@pytest.mark.skipif(SANITIZED, reason="sanitizers need the address space")
def test_too_little_memory_in_the_hub_is_an_error():
    capped = ["prlimit", f"--as={120 << 20}:unlimited", MODEX, "run", "-n", 8, "--doors=native"]
    done = run(*capped, "prlimit", "--as=unlimited", program("rounds"), 1, 24 << 20)
    assert done.returncode == 3
    assert "MODEX_NO_MEMORY: " in done.stderr


def test_a_file_size_limit_is_an_error_and_no_signal():
    done = run("prlimit", "--fsize=100000", program("rounds"), 1, 200_000)
    assert (done.returncode, "ulimit -f" in done.stderr) == (3, True)
