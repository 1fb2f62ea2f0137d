"""Faults at seeded random points, and who is blamed. MODEX_CHAOS_JOBS=1000 runs the long form."""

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

from harness import (
    APART,
    CLUSTER,
    MODEX,
    environment,
    have_cluster,
    have_namespaces,
    marked_processes,
    mock_command,
    need,
    need_peers,
    ok,
    program,
    run,
)

JOBS = int(os.environ.get("MODEX_CHAOS_JOBS", "48"))
ENDLESS = [program("rounds"), 10**9, 1500, 20_000]
# Ranks 0 and 1 are one host, and every other rank is a host of its own.
HOST_OF = [0, 0, 1, 2]
APART_FROM_2 = ["sh", "-c", f'[ $PMI_RANK -lt 2 ] || set -- {" ".join(APART)} "$@"; exec "$@"', "-"]
HYDRA = [CLUSTER, 3, "mpiexec.mpich", "-hosts", "n1:2,n2:1,n3:1", "-n", 4]
MOCK = ["mock", 4, "none", *APART_FROM_2]
# Rank 0 spawns the rest of its command line four times, and all the first ranks end. Each joins,
# since one that never does is blamed if rank 0 is slow to spawn.
SPAWN = r"""ask() { printf "$@" >&$PMI_FD; read -r _ <&$PMI_FD; }
ask 'cmd=init pmi_version=1 pmi_subversion=1\n'
[ $PMI_RANK = 0 ] && ask 'mcmd=spawn\nnprocs=4\ntotspawns=1\nspawnssofar=1\n%b\nendcmd\n' \
    "execname=$1\narg1=$2\narg2=$3\narg3=$4"
ask 'cmd=finalize\n'
"""
# What follows the ranks that a message holds responsible.
PLACE = r"(?: of spawned job 1)?(?: on \S+)?(?: \(\D*?\))?"
BLAME = PLACE + r"(?: and| ended| was killed| exited| closed| did not|\) is down)"


def eventually(condition, seconds):
    """Looks ever more rarely, since each look reads all of /proc."""
    deadline, pause = time.monotonic() + seconds, 0.05
    while not (result := condition()) and time.monotonic() < deadline:
        time.sleep(pause)
        pause = min(pause * 2, 0.5)
    return result


def read(path):
    with contextlib.suppress(OSError):
        return Path(path).read_bytes()
    return b""


def send(process, number):
    with contextlib.suppress(ProcessLookupError):
        os.kill(process, number)


def name_of(process):
    return read(f"/proc/{process}/comm").strip()


def variables_of(process):
    pairs = (each.partition(b"=") for each in read(f"/proc/{process}/environ").split(b"\0"))
    return {name.decode(): value.decode() for name, _, value in pairs}


def rank_of(process):
    """Of a rank or its wrapper; None for a daemon."""
    variables = variables_of(process)
    return int(variables["PMI_RANK"]) if "PMI_RANK" in variables else None


def is_daemon(process):
    hydra = name_of(process) in (b"hydra_pmi_proxy", b"mpiexec.mpich")
    return hydra or (
        name_of(process) == b"python3" and b"flawed_" in read(f"/proc/{process}/cmdline")
    )


def is_player(process):
    """Not the epilog or the PMIx server, which no rank of this test needs."""
    if name_of(process) not in (b"modex", b"modex-server"):
        return name_of(process) == b"rounds" or is_daemon(process)
    parent = int((re.findall(rb"PPid:\s*(\d+)", read(f"/proc/{process}/status")) or [0])[0])
    if name_of(process) == b"modex-server":
        return name_of(parent) == b"modex"
    return parent == os.getpid() or is_daemon(parent)


def blamed_in(text):
    named = set()
    for ranks in re.findall(rf"ranks? ([\d,-]+){BLAME}", text):
        for first, last in re.findall(r"(\d+)-?(\d*)", ranks):
            named |= set(range(int(first), int(last or first) + 1))
    return named


class Job:
    def __init__(self, words, transport, output):
        self.mark, self.output, self.folders = uuid.uuid4(), output, set()
        limits = {"MODEX_TIMEOUT": 2, "MODEX_LINK_TIMEOUT": 2, "MODEX_TRANSPORT": transport}
        self.process = subprocess.Popen(
            [str(word) for word in words],
            env=environment({"TEST_MARK": self.mark} | limits),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )

    def processes(self):
        return marked_processes(self.mark)

    def ranks(self):
        return [each for each in self.processes() if name_of(each) == b"rounds"]

    def is_under_way(self):
        """A rank that has mapped a fence's table is past init."""
        maps = [read(f"/proc/{each}/maps") for each in self.ranks()]
        return len(maps) == 4 and all(each.count(b"memfd:") > 1 for each in maps)

    def record_folders(self):
        name = "OMPI_MCA_btl_sm_backing_directory"
        self.folders = {variables_of(each).get(name) for each in self.ranks()} - {None}

    def said(self):
        self.output.seek(0)
        return self.output.read().decode(errors="replace")


def kill_a_rank(job):
    """For a job that has lived through a blow. Returns who may be blamed."""
    running = job.ranks()
    rank = rank_of(running[0]) if len(running) == 4 and not job.said() else None
    for process in running[:1]:
        send(process, signal.SIGKILL)
    return None if rank is None else {rank}


def stop_daemon(job, daemon, transport):
    """With links the job does not notice, and needs another fault to end."""
    send(daemon, signal.SIGSTOP)
    time.sleep(3)
    assert transport != "tcp" or len(job.ranks()) == 4, "a stopped daemon has ended the job"
    send(daemon, signal.SIGCONT)
    if transport != "tcp" and eventually(lambda: not job.ranks(), 5):
        return None
    return kill_a_rank(job)


def strike(dice, job, words, transport, story):
    """Hits one process or host. Returns the ranks that may be blamed, or None for any."""
    under_way = dice.random() < 0.7 and eventually(job.is_under_way, 30)
    time.sleep(dice.random() * 0.15)
    job.record_folders()
    # What Hydra does when it loses a daemon is Hydra's affair.
    hydra = CLUSTER in words
    spared = is_daemon if hydra and not under_way else lambda _: False
    players = eventually(lambda: [p for p in job.processes() if is_player(p) and not spared(p)], 30)
    assert players, "nothing runs"
    victim = dice.choice(players)
    rank = rank_of(victim)
    may_cut = under_way and rank is not None and hydra
    may_kill = not hydra or rank is not None
    blow = dice.choice(["stop", *["kill"] * may_kill, *["cut"] * may_cut])
    story += [blow, "under way" if under_way else "early", f"rank {rank}", name_of(victim).decode()]
    host = {other for other in range(4) if rank is not None and HOST_OF[other] == HOST_OF[rank]}
    if blow == "kill":
        lost = host if name_of(victim) == b"modex-server" else {rank}
        send(victim, signal.SIGKILL)
        return None if rank is None else lost
    if blow == "cut":
        ok(run("nsenter", "-t", victim, "-n", "ip", "link", "set", "eth0", "down"))
        return host if rank > 1 else None
    if rank is None and under_way and "run" not in words:
        return stop_daemon(job, victim, transport)
    send(victim, signal.SIGSTOP)
    time.sleep(4)  # past every time-out
    if under_way and transport == "tcp" and name_of(victim) == b"modex" and not job.said():
        send(victim, signal.SIGCONT)  # a wrapper has no part in rounds
        return kill_a_rank(job)
    if under_way and rank is not None:
        assert eventually(lambda: set(job.ranks()) <= {victim}, 20), "ranks hang"
    # A stop before anyone waits only delays the job, which would then run for ever.
    send(victim, signal.SIGCONT if under_way else signal.SIGKILL)
    return host if under_way and rank is not None else None


def strike_spawned(dice, job, story):
    assert eventually(job.is_under_way, 30), "nothing was spawned"
    job.record_folders()
    victim, blow = dice.choice(job.ranks()), dice.choice(["kill", "stop"])
    rank = rank_of(victim)
    story += [blow, "under way", f"rank {rank}", "rounds"]
    send(victim, signal.SIGKILL if blow == "kill" else signal.SIGSTOP)
    assert eventually(lambda: f"rank {rank} of spawned job 1" in job.said(), 20), "not named"
    return {rank}


def one_job(seed, transport):
    dice = random.Random(seed)
    launcher = HYDRA if transport == "tcp" else dice.choice([MOCK, MOCK, None])
    home = dice.choice(["library", "exec"]) if launcher else "run"
    spawns = home != "library" and launcher is not MOCK and dice.random() < 0.3
    task = [*[MODEX, "exec"] * (home == "exec"), *["bash", "-c", SPAWN, "-"] * spawns, *ENDLESS]
    if launcher is MOCK:
        words = mock_command(*MOCK[1:], *task)
    else:
        words = [*(launcher or [MODEX, "run", "-n", 4]), *task]
    story = [f"seed {seed}", f"{home} with a spawn" if spawns else home]
    with tempfile.TemporaryFile() as output:
        job = Job(words, transport, output)
        try:
            may_blame = (
                strike_spawned(dice, job, story)
                if spawns
                else strike(dice, job, words, transport, story)
            )
            eventually(lambda: job.process.poll() is not None and not job.processes(), 25)
            left = [name_of(each) for each in job.processes()]
            assert not left, f"processes hang: {left}"
            check(job, story, may_blame)
        except AssertionError as error:
            return f"{', '.join(story)}: {error}\n{job.said()}"
        finally:
            for process in job.processes():
                send(process, signal.SIGKILL)
            job.process.wait()
    return None


def check(job, story, may_blame):
    said = job.said()
    blamed = blamed_in(said)
    assert job.process.wait() != 0
    assert not any(Path(folder).exists() for folder in job.folders), "files are left"
    assert not re.search("WRONG|SIGSEGV|CORRUPT|damaged", said)
    assert may_blame is None or blamed <= may_blame, f"blames {blamed}, not {may_blame}"
    if story[1] != "library" and story[3:4] == ["under way"] and story[5] == "rounds":
        assert blamed, "blames nobody"


def one_job_that_starts(seed, transport):
    """On a busy machine a job may meet its short time-out before the blow, and is run again."""
    for _ in range(3):
        failure = one_job(seed, transport)
        if not re.search("nothing (runs|was spawned).*timed out", failure or "", re.DOTALL):
            break
    return failure


def test_a_random_process_is_killed_or_stopped_or_its_host_cut_off(transport):
    need(have_cluster() if transport == "tcp" else have_namespaces(), "test hosts or namespaces")
    need_peers(HYDRA if transport == "tcp" else [])
    with ThreadPoolExecutor(12) as pool:
        failures = list(
            filter(None, pool.map(one_job_that_starts, range(JOBS), [transport] * JOBS))
        )
    assert not failures, "\n".join(failures)
