"""Faults at seeded random points. MODEX_CHAOS_JOBS=1000 runs the long form."""

import contextlib
import os
import random
import re
import signal
import subprocess
import tempfile
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import (
    APART,
    MODEX,
    environment,
    eventually,
    have_namespaces,
    marked_processes,
    mock_command,
    need,
    program,
    run,
)

JOBS = int(os.environ.get("MODEX_CHAOS_JOBS", "64"))
ROUNDS = program("rounds")
ENDLESS = [ROUNDS, 10**9, 1500]
# Ranks 0 and 1 are one host, and every other rank is a host of its own.
HOSTS = ["sh", "-c", f'[ $PMI_RANK -lt 2 ] || set -- {" ".join(APART)} "$@"; exec "$@"', "sh"]


def command_for(home):
    return {
        "run": [MODEX, "run", "-n", 4, *ENDLESS],
        "library": mock_command(4, "none", *HOSTS, *ENDLESS),
        "exec": mock_command(4, "none", *HOSTS, MODEX, "exec", *ENDLESS),
    }[home]


def read(path):
    with contextlib.suppress(OSError):
        return Path(path).read_bytes()
    return b""


def send(process, number):
    with contextlib.suppress(ProcessLookupError):
        os.kill(process, number)


def ranks_of(mark):
    return [each for each in marked_processes(mark) if read(f"/proc/{each}/comm") == b"rounds\n"]


def is_helper(process):
    """The janitor and the PMIx server each lead a session, and no rank of this test needs them."""
    with contextlib.suppress(OSError):
        return os.getsid(process) != os.getsid(0)
    return True


def folders_of(mark):
    prefix = b"OMPI_MCA_btl_sm_backing_directory="
    variables = [v for each in ranks_of(mark) for v in read(f"/proc/{each}/environ").split(b"\0")]
    return {Path(v.removeprefix(prefix).decode()) for v in variables if v.startswith(prefix)}


def strike(dice, mark, job):
    """Kills or stops one process of the job, and waits for the job to end."""
    under_way = dice.random() < 0.7 and eventually(lambda: len(ranks_of(mark)) == 4)
    time.sleep(dice.random() * 0.15)
    folders = folders_of(mark)
    victim = dice.choice([each for each in marked_processes(mark) if not is_helper(each)] or [job])
    blow = dice.choice([signal.SIGKILL, signal.SIGSTOP])
    story = f"{blow.name} to {read(f'/proc/{victim}/cmdline')[:80]}"
    send(victim, blow)
    if blow == signal.SIGSTOP:
        time.sleep(4)  # past every time-out
        assert eventually(lambda: set(ranks_of(mark)) <= {victim}, 20), f"ranks hang: {story}"
        # A stop before anyone waits only delays the job, which would then run for ever.
        send(victim, signal.SIGCONT if under_way else signal.SIGKILL)
    return story, folders


def one_job(seed):
    dice, mark = random.Random(seed), uuid.uuid4()
    home = dice.choice(["run", "library", "exec"])
    env = environment({"TEST_MARK": mark, "MODEX_TIMEOUT": 1})
    words = [str(word) for word in command_for(home)]
    with tempfile.TemporaryFile() as output:
        job = subprocess.Popen(
            words, env=env, stdin=subprocess.DEVNULL, stdout=output, stderr=output
        )
        try:
            story, folders = strike(dice, mark, job.pid)
            eventually(lambda: not marked_processes(mark), 20)
            left = [read(f"/proc/{each}/cmdline")[:60] for each in marked_processes(mark)]
        finally:
            for process in marked_processes(mark):
                send(process, signal.SIGKILL)
            job.wait()
        output.seek(0)
        said = output.read().decode(errors="replace")
    context = f"seed {seed}, {home}, {story}:\n{said}"
    assert not left, f"{left} hang: {context}"
    assert "WRONG" not in said, context
    assert "SIGSEGV" not in said, context
    assert job.returncode != 0, context
    assert not any(folder.exists() for folder in folders), f"files left: {context}"


def test_a_random_process_is_killed_or_stopped():
    need(have_namespaces(), "user and network namespaces")
    with ThreadPoolExecutor(8) as pool:
        outcomes = [pool.submit(one_job, seed) for seed in range(JOBS)]
    failures = [str(each.exception()) for each in outcomes if each.exception()]
    assert not failures, "\n".join(failures)


SHORTAGE = "memory|cannot start a thread"


def fail_each_allocation(name, command, env=None):
    """Fails allocation 1, 2, ... of the program `name` until a run needs no more."""
    preload = {"LD_PRELOAD": program("libfailing_malloc.so"), "FAIL_IN": name, "MODEX_TIMEOUT": 2}

    def attempt(number):
        return number, run(*command, env=preload | {"FAIL_AT": number} | (env or {}), timeout=30)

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
    status = ["sh", "-c", '"$@"; s=$?; [ $s -lt 128 ] || echo signal $s >&2; exit $s', "sh"]
    fail_each_allocation("rounds", mock_command(2, "none", *APART, *status, ROUNDS, 3, 1500))


def test_every_allocation_of_modex_run_may_fail():
    fail_each_allocation("modex", [MODEX, "run", "-n", 2, "--doors=native,pmi1", ROUNDS, 3, 1500])
