"""The ranks of bench/tcpstore, inside a cluster: tcpstore_ranks.py HOST,HOST... RUNS

They are forked from one process that has imported PyTorch, and each then enters its host. A fresh
set is made for each run, so that every init is a process's first.
"""

import ctypes
import gc
import json
import multiprocessing
import os
import sys
import time
from collections.abc import Callable, Sequence
from multiprocessing.queues import SimpleQueue
from multiprocessing.synchronize import Barrier
from pathlib import Path

import torch.distributed as dist

import modex

SIZE, ROUNDS = 128, 200
Allgather = Callable[[bytes], Sequence[bytes | memoryview]]


def with_modex() -> Allgather:
    job = modex.init()
    return lambda card: list(job.allgather(card))


def with_tcpstore(rank: int, size: int, port: int) -> Allgather:
    store = dist.TCPStore("n1", port)
    numbers = iter(range(sys.maxsize))

    def allgather(card: bytes) -> Sequence[bytes]:
        number = next(numbers)
        store.set(f"{number}/{rank}", card)
        cards: list[bytes] = store.multi_get([f"{number}/{each}" for each in range(size)])
        return cards

    return allgather


def enter(host: str) -> None:
    pid = Path(os.environ["CLUSTER_DIR"], "ns", host).read_text().strip()
    for space in ("net", "uts"):
        with open(f"/proc/{pid}/ns/{space}") as file:
            if ctypes.CDLL(None).setns(file.fileno(), 0) != 0:
                sys.exit(f"cannot enter {host}")


def be_rank(
    method: str,
    hosts: list[str],
    rank: int,
    port: int,
    barrier: Barrier,
    times: "SimpleQueue[list[float]]",
) -> None:
    enter(hosts[rank])
    expected = [bytes([each]) * SIZE for each in range(len(hosts))]
    # As under torchrun, the store is up before its clients start, which spares them a retry.
    server = (
        dist.TCPStore("n1", port, is_master=True) if (method, rank) == ("TCPStore", 0) else None
    )
    # A launcher sets these before a process starts.
    task = {"MODEX_RANK": str(rank), "MODEX_SIZE": str(len(hosts))}
    os.environ.update(task, MODEX_RENDEZVOUS=f"n1:{port}", MODEX_SECRET="0123456789abcdef")
    barrier.wait()
    marks = [time.monotonic()]
    allgather = with_modex() if method == "modex" else with_tcpstore(rank, len(hosts), port)
    first = allgather(expected[rank])
    marks.append(time.monotonic())
    barrier.wait()
    marks.append(time.monotonic())
    for _ in range(ROUNDS):
        last = allgather(expected[rank])
    marks.append(time.monotonic())
    barrier.wait()
    del server
    times.put(marks if first == last == expected else [])


def measure(method: str, hosts: list[str], port: int) -> dict[str, str | float]:
    forking = multiprocessing.get_context("fork")
    barrier, times = forking.Barrier(len(hosts)), forking.SimpleQueue()
    ranks = [
        forking.Process(target=be_rank, args=(method, hosts, rank, port, barrier, times))
        for rank in range(len(hosts))
    ]
    for rank in ranks:
        rank.start()
    start, ready, again, end = zip(*(times.get() for _ in ranks), strict=True)
    for rank in ranks:
        rank.join()
    return {
        "method": method,
        "init_and_first_ms": (max(ready) - min(start)) * 1000,
        "allgather_ms": (max(end) - min(again)) * 1000 / ROUNDS,
    }


if __name__ == "__main__":
    gc.freeze()  # or each rank's collector would copy PyTorch's heap
    for run in range(2 * int(sys.argv[2])):
        figures = measure(("TCPStore", "modex")[run % 2], sys.argv[1].split(","), 7000 + run)
        print(json.dumps(figures), flush=True)
