"""Every allocation fails in turn."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import APART, CLUSTER, MODEX, have_cluster, mock_command, need, program, run

ROUNDS = program("rounds")
TELL_SIGNAL = ["sh", "-c", '"$@"; s=$?; [ $s -lt 128 ] || echo signal $s >&2; exit $s', "sh"]
SHORTAGE = "memory|cannot start a thread"


def fail_each_allocation(name, command, env=None):
    """Fails allocation 1, 2, ... of the program `name` until a run needs no more."""
    preload = {"LD_PRELOAD": program("libfailing_malloc.so"), "INJECT_IN": name, "MODEX_TIMEOUT": 9}

    def attempt(number):
        return number, run(*command, env=preload | {"INJECT_AT": number} | (env or {}), timeout=30)

    with ThreadPoolExecutor(8) as pool:
        for first in range(1, 2000, 16):
            attempts = list(pool.map(attempt, range(first, first + 16)))
            for number, done in attempts:
                context = f"allocation {number}: status {done.returncode}\n{done.stderr}"
                assert done.returncode in (0, 1, 3, 126), context
                assert done.returncode == 0 or re.search(SHORTAGE, done.stderr), context
                assert "signal" not in done.stderr, context
            if not any("injected" in done.stderr for _, done in attempts):
                assert first > 1
                return
    pytest.fail("the allocations never end")


def test_every_allocation_of_a_lone_rank_may_fail():
    fail_each_allocation("rounds", [ROUNDS, 3, 1500])


def test_every_allocation_of_a_rank_with_a_hub_may_fail():
    job = mock_command(2, "none", *APART, *TELL_SIGNAL, ROUNDS, 3, 1500)
    fail_each_allocation("rounds", job, {"MODEX_TRANSPORT": "launcher"})


def test_every_allocation_of_a_rank_with_a_link_may_fail():
    need(have_cluster(), "test hosts")
    job = mock_command(2, "two-hosts", *TELL_SIGNAL, ROUNDS, 3, 1500)
    fail_each_allocation("rounds", [CLUSTER, 2, *job])


def test_every_allocation_of_modex_run_may_fail():
    fail_each_allocation("modex", [MODEX, "run", "-n", 2, "--doors=native,pmi1", ROUNDS, 3, 1500])
