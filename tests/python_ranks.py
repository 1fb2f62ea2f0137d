"""Ranks for test_python.py, which see only the installed package: python_ranks.py SCENARIO...

Rank 0 prints "ok SIZE" after each scenario.
"""

import array
import asyncio
import contextlib
import ctypes
import gc
import multiprocessing
import os
import pickle
import select
import signal
import sys
import threading
import time
from collections.abc import Sequence
from pathlib import Path

import modex


@contextlib.contextmanager
def raises(kind, words=""):
    try:
        yield
    except kind as error:
        assert words in str(error), error
    else:
        raise AssertionError(f"no {kind.__name__}")


def card(rank, size=5):
    return bytes([rank]) * size


def address(view):
    import numpy

    return numpy.frombuffer(view, "u1").ctypes.data


def mapping_at(place):
    for line in Path("/proc/self/maps").read_text().splitlines():
        start, end = (int(number, 16) for number in line.split()[0].split("-"))
        if start <= place < end:
            return line
    return ""


def layout(job):
    hosts = [bytes(each).decode() for each in job.allgather(os.uname().nodename.encode())]
    here = tuple(rank for rank in range(job.size) if hosts[rank] == hosts[job.rank])
    assert (job.local_ranks, job.local_size) == (here, len(here))
    assert job.local_rank == here.index(job.rank) == job.local_rank_of(job.rank)
    assert [job.host_name(job.host_of(rank)) for rank in range(job.size)] == hosts
    assert job.host_count == len(set(hosts)) and job.appnum == 0
    assert job.transport == ("tcp" if job.host_count > 1 else "none")
    assert {bytes(each) for each in job.allgather(job.id.encode())} == {job.id.encode()}
    assert repr(job) == f"<modex.Job {job.id}: rank {job.rank} of {job.size}>"


def rounds(job):
    ranks = range(job.size)
    cards = job.allgather(card(job.rank, job.rank * 1000))
    assert isinstance(cards, Sequence) and len(cards) == job.size
    assert list(cards) == [card(rank, rank * 1000) for rank in ranks]
    assert cards[-1] == cards[job.size - 1] and cards[::-1] == list(reversed(cards))
    for outside in (job.size, -job.size - 1):
        with raises(IndexError):
            cards[outside]
    last = job.size - 1
    assert job.broadcast(b"from the last" if job.rank == last else None, last) == b"from the last"
    pieces = job.alltoall(bytes([job.rank, to]) for to in ranks)
    assert list(pieces) == [bytes([sender, job.rank]) for sender in ranks]

    job.put("clé", card(job.rank))
    job.put(b"\xff", b"near", local=True)
    job.fence()
    for rank in ranks:
        assert job.get(rank, "clé".encode()) == card(rank)
        if rank in job.local_ranks:
            assert job.get(rank, b"\xff") == b"near"
        else:
            with raises(modex.NotHereError):
                job.get(rank, b"\xff")


def halves(job):
    begun = job.allgather_begin(card(job.rank))
    assert select.select([begun], [], [], 20)[0] == [begun]
    assert begun.test() and begun.test()
    assert list(begun.wait()) == list(begun.wait()) == [card(rank) for rank in range(job.size)]

    async def fence():
        begun, over = job.fence_begin(), asyncio.Event()
        asyncio.get_running_loop().add_reader(begun, over.set)
        await over.wait()
        asyncio.get_running_loop().remove_reader(begun)
        return begun.wait()

    assert asyncio.run(fence()) is None


def outside_rounds(job):
    following = (job.rank + 1) % job.size
    job.publish("mine", card(job.rank))
    assert job.fetch(following, "mine", wait=True) == card(following)
    with raises(modex.ExistsError):
        job.publish("mine", b"")
    with raises(modex.NotFoundError):
        job.fetch(following, "absent")
    if job.local_rank == 0:
        job.note_post("note", b"a\0b")
    assert job.note_read("note", wait=True) == b"a\0b"
    job.name_publish(f"name{job.rank}", b"\0" + card(job.rank))
    assert job.name_lookup(f"name{following}", wait=True) == b"\0" + card(following)
    job.fence()
    job.name_unpublish(f"name{job.rank}")
    with raises(LookupError):
        job.name_lookup(f"name{job.rank}")


def subsets(job):
    ranks = range(job.rank % 2, job.size, 2)[::-1]
    with job.subset(ranks, "parity") as half:
        assert (half.size, half.job_rank(half.rank)) == (len(ranks), job.rank)
        assert list(half.allgather(card(job.rank))) == [card(rank) for rank in ranks]


def buffers(job):
    import numpy

    grid = numpy.arange(12, dtype="f8").reshape(3, 4)
    dates = numpy.array(["2020-01-01"], "M8[D]")
    given = [b"", bytearray(b"abc"), array.array("d", [1.5]), memoryview(b"abcdef")[::-2]]
    for data in (*given, ctypes.c_int(7), (ctypes.c_short * 3)(1, 2, 3), grid, grid.T, grid[:, 1]):
        assert job.allgather(data)[job.rank] == memoryview(data).tobytes()
    assert job.allgather(dates)[job.rank] == dates.tobytes()
    view = job.allgather(grid)[0]
    assert view.readonly and not numpy.frombuffer(view).flags.writeable
    assert (numpy.frombuffer(view).reshape(3, 4) == grid).all()
    with raises(TypeError):
        view[0] = 1
    with raises(TypeError):
        (ctypes.c_char * 8).from_buffer(view.obj)


def refusals(job):
    for data in ("text", 5, None, [1]):
        with raises(TypeError):
            job.allgather(data)
    for key in ("", "a\0b"):
        with raises(modex.InvalidError):
            job.put(key, b"")
    with raises(modex.TooBigError):
        job.put("k" * (modex.KEY_MAX + 1), b"")
    with raises(modex.TooBigError):
        job.allgather(bytes(modex.CARD_MAX + 1))
    with raises(modex.TooBigError):
        job.allgather(memoryview(bytes(2 * modex.CARD_MAX + 2))[::2])
    for call, *arguments in [
        (job.get, job.size, "key"),
        (job.host_of, -1),
        (job.host_name, job.host_count),
        (job.broadcast, b"", job.size),
        (job.alltoall, [b""] * (job.size + 1)),
        (job.set_timeout, float("nan")),
        (job.subset, [job.rank, job.rank]),
        (job.subset, []),
    ]:
        with raises(modex.InvalidError):
            call(*arguments)
    with raises(TypeError):
        job.alltoall([b""] * (job.size - 1) + ["text"])
    with raises(OverflowError):
        job.get(1 << 32, "key")
    try:
        job.get(0, "absent")
    except modex.Error as error:
        copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), copy.status) == (modex.NotFoundError, 1) and "absent" in str(copy)
    job.fence()


def lifetimes(job):
    with modex.init() as second:
        second.put("key", card(job.rank, 9000))
        second.publish("key", card(job.rank + 1, 9000))
        second.fence()
        views = [second.allgather(card(job.rank, 9000))[0], second.get(0, "key")]
        fetched = second.fetch(0, "key")
    second.finalize()
    with raises(modex.BadStateError, "finalized"):
        second.fence()
    del second
    gc.collect()
    assert views == [card(0, 9000)] * 2 and fetched == card(1, 9000)
    places = [address(view) for view in views]
    assert all("memfd" in mapping_at(place) for place in places)
    del views, fetched
    assert not any("memfd" in mapping_at(place) for place in places)


def threads(job):
    """Rank 0's other thread must run while the first waits, or rank 1 never comes."""

    def release():
        time.sleep(0.2)
        with raises(modex.BadStateError, "another thread"):
            job.put("key", b"")
        os.kill(pids[1], signal.SIGUSR1)

    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
    pids = [int(bytes(each)) for each in job.allgather(b"%d" % os.getpid())]
    if job.rank == 0:
        threading.Thread(target=release).start()
    elif job.rank == 1:
        assert signal.sigtimedwait([signal.SIGUSR1], 20)
    job.fence()


def interrupted(call, *arguments, **options):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's "&" ignores it
    start = time.monotonic()
    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
    with raises(KeyboardInterrupt):
        call(*arguments, **options)
    assert time.monotonic() - start < 1.2


def interruptions(job):
    """These waits can be taken up again."""
    with job.subset(range(job.size)) as other:
        if job.rank == 0:
            interrupted(job.note_read, "absent", wait=True)
            interrupted(job.fetch, 1, "absent", wait=True)
            interrupted(job.name_lookup, "absent", wait=True)
            begun = job.allgather_begin(b"0")
            assert not begun.test()
            interrupted(begun.wait)
            other.fence()
            assert begun.wait()[1] == b"1"
        else:
            other.fence()
            job.allgather(b"1")


def handlers(job):
    """One that does not raise leaves the wait alone, and cannot call modex."""
    seen = []

    def handler(*_):
        with raises(modex.BadStateError, "signal handler"):
            job.fence()
        seen.append(True)

    signal.signal(signal.SIGALRM, handler)
    signal.setitimer(signal.ITIMER_REAL, 0.1) if job.rank == 0 else time.sleep(0.6)
    job.fence()
    assert seen == [True] * (job.rank == 0)


def worker():
    with raises(modex.BadStateError, "child"):
        modex.init()


def try_workers():
    for method in ("fork", "spawn", "forkserver"):
        child = multiprocessing.get_context(method).Process(target=worker)
        child.start()
        child.join()
        assert child.exitcode == 0, method


def workers(job):
    kept = job.allgather(card(job.rank))
    try_workers()
    if os.fork() == 0:
        sys.exit(0 if kept[0] == card(0) else 1)  # through the end of the with block
    assert os.wait()[1] == 0
    job.fence()


def mpi4py(job):
    from mpi4py import MPI

    world = MPI.COMM_WORLD
    assert [bytes(each) for each in job.allgather(card(job.rank))] == world.allgather(
        card(world.rank)
    )
    with modex.init(rank=world.rank, size=world.size, allgather=world.allgather) as inside:
        assert inside.backend == "callback"
        rounds(inside)


def torch_distributed(job):
    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo")
    rounds(job)
    total = torch.tensor(1)
    dist.all_reduce(total)
    assert (dist.get_rank(), total.item()) == (job.rank, job.size)
    loader = torch.utils.data.DataLoader([0], num_workers=1, worker_init_fn=lambda _: worker())
    assert len(list(loader)) == 1
    job.fence()
    dist.destroy_process_group()


if __name__ == "__main__":
    if "workers" in sys.argv:
        try_workers()
    with modex.init() as job:
        for name in sys.argv[1:]:
            globals()[name](job)
            job.fence()
            if job.rank == 0:
                print("ok", job.size, flush=True)
