"""Time for which a job is stopped counts towards no limit, wherever the stop finds it."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import MODEX, ON_BOTH_TRANSPORTS, modex_run, program, under

# One rank is late in each round, so that the other has to wait.
JOB = [program("rounds"), 2, 100, 10000]


def stop_at_each_reading(name, start, stride=1):
    """Stops the program `name` at each reading of its clock in turn, until runs have no more."""
    preload = {"LD_PRELOAD": program("libjumping_clock.so"), "INJECT_IN": name, "MODEX_TIMEOUT": 20}
    numbers = itertools.count(1, stride)

    def attempt(number):
        done = start(env=preload | {"INJECT_AT": number})
        said = done.stderr.replace("injected\n", "")
        assert (done.returncode, said) == (0, ""), f"reading {number}\n{said}"
        return "injected" in done.stderr

    with ThreadPoolExecutor(3) as pool:
        assert attempt(next(numbers))
        while sum(pool.map(attempt, itertools.islice(numbers, 6))):
            pass


@pytest.mark.parametrize("name", ["modex", "rounds"])
def test_any_moment_under_run(name):
    stop_at_each_reading(name, lambda env: modex_run(2, "--doors=native", *JOB, env=env))


@pytest.mark.parametrize("name", ["modex", "rounds"])
@ON_BOTH_TRANSPORTS
def test_any_moment_under_a_launcher(name):
    job = [MODEX, "exec", *JOB] if name == "modex" else JOB
    stop_at_each_reading(name, lambda env: under("hydra4", *job, hosts=(0, 1), env=env))


# Most of a folder's readings repeat one loop.
@pytest.mark.parametrize(("launcher", "stride"), [("ssh-port", 1), ("ssh-folder", 11)])
def test_any_moment_without_pmi(launcher, stride):
    stop_at_each_reading("rounds", lambda env: under(launcher, *JOB, hosts=(0, 1), env=env), stride)
