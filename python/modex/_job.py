"""A process's membership of a job."""

from __future__ import annotations

import contextlib
import os
import sys
from array import array
from collections.abc import Callable, Iterable
from types import TracebackType
from typing import TYPE_CHECKING, NoReturn

from modex import _core
from modex._errors import BadStateError, Error, InvalidError, PeerLostError, UnsupportedError
from modex._rounds import Cards, Round
from modex._workers import refuse_a_worker

if TYPE_CHECKING:
    from typing_extensions import Buffer

Key = str | bytes
_REASON_MAX = 400


def _key(key: Key) -> bytes:
    """UTF-8 whatever the locale, since hosts may differ in that."""
    encoded = key.encode() if isinstance(key, str) else key
    if not isinstance(encoded, bytes):
        raise TypeError(f"a key is a str or bytes, not {type(key).__name__}")
    if b"\0" in encoded:
        raise InvalidError("a key cannot hold NUL")
    return encoded


def _printable(text: str | None) -> str | None:
    return text and text.encode(errors="backslashreplace").decode().replace("\0", "\\x00")


def _summary(error: BaseException) -> str:
    text = ""
    with contextlib.suppress(Exception):
        text = str(error)
    cut = text[:_REASON_MAX] + "..." * (len(text) > _REASON_MAX)
    return f"{type(error).__name__}: {cut}" if cut else type(error).__name__


class Job:
    """A handle on the job, or on a subset of its ranks, with keys of its own. See `init`.

    Fence, allgather, broadcast, all-to-all and finalize are rounds: every rank makes the same ones
    in the same order. Data is any buffer, and a key is a str or bytes of 1 to `KEY_MAX` bytes.
    One thread at a time may use a handle. Every wait releases the GIL.

    The end of a `with` block finalizes. After an exception it leaves instead, so that the other
    ranks fail at once with an error that names this rank and the exception.
    """

    rank: int
    """This process's number, from 0."""
    size: int
    """How many ranks there are."""
    local_rank: int
    """This rank's place in `local_ranks`."""
    local_size: int
    """How many ranks this host has."""
    local_ranks: tuple[int, ...]
    """The ranks of this host, ascending."""
    host_count: int
    """How many hosts there are. They are numbered in the order of their lowest ranks."""
    appnum: int
    """Which program of the launcher's command line this rank runs."""
    id: str
    """16 hex digits: the same on every rank, random for each job, and no secret."""
    backend: str
    """How the job was found, such as "pmix" or "torchrun"."""
    transport: str
    """How hosts reach each other: "tcp", "launcher", or "none" on one host."""
    survives: bool
    """Whether the job goes on without a rank that is lost."""

    def __init__(self, handle: _core.Handle, *, is_subset: bool = False) -> None:
        self._handle = handle
        self._is_subset = is_subset
        self._pid = os.getpid()
        (
            self.rank,
            self.size,
            self.local_rank,
            self.local_size,
            self.host_count,
            self.appnum,
            self.id,
            self.backend,
            self.transport,
            self.survives,
        ) = handle.describe()
        self.local_ranks = tuple(array("i", handle.local_ranks()))

    def __repr__(self) -> str:
        return f"<modex.Job {self.id}: rank {self.rank} of {self.size}>"

    def __enter__(self) -> Job:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if os.getpid() != self._pid:  # a forked child has no place to give up
            return
        is_clean_exit = isinstance(error, SystemExit) and error.code in (None, 0)
        if error is None or is_clean_exit or self._is_spent_team(error):
            self.finalize()
        else:
            self.leave(_summary(error))

    def _is_spent_team(self, error: BaseException) -> bool:
        """Whether the error is that of a further loss in a subset, which every survivor gets.

        To leave the job for that would have them all lost, though they can shrink again.
        """
        if not (self._is_subset and self.survives and isinstance(error, PeerLostError)):
            return False
        try:
            return bool(self.lost())
        except Error:  # the job itself has failed, or the subset is closed
            return False

    def finalize(self) -> None:
        """Leave the job in a last round. Cards stay readable. A second call does nothing."""
        self._handle.finalize()

    def leave(self, reason: str | None = None) -> None:
        """Leave at once, which makes the job fail with an error that names this rank and `reason`.

        A job that `survives` goes on without this rank instead.
        It also ends another thread's wait on this handle.
        """
        if os.getpid() != self._pid:
            raise BadStateError("a forked child cannot use modex; only its parent is a rank")
        self._handle.leave(_printable(reason))

    def abort(self, status: int = 1, message: str | None = None) -> NoReturn:
        """End the whole job with that exit status. No `finally` block or exit handler runs."""
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):
                stream.flush()
        self._handle.abort(status, _printable(message))

    def set_timeout(self, seconds: float | None) -> None:
        """Limit each later wait. None or 0 means no limit."""
        self._handle.set_timeout(0 if seconds is None else seconds)

    def host_of(self, rank: int) -> int:
        """The number of the host that `rank` is on."""
        return self._handle.locate(rank)[0]

    def local_rank_of(self, rank: int) -> int:
        """The place of `rank` among the ranks of its host."""
        return self._handle.locate(rank)[1]

    def job_rank(self, rank: int) -> int:
        """The rank in the whole job of a subset's `rank`."""
        return self._handle.locate(rank)[2]

    def host_name(self, host: int) -> str:
        """The name of the host with that number."""
        return self._handle.host_name(host)

    def allgather(self, data: Buffer) -> Cards:
        """A round in which every rank gives one card, of any size, and receives all."""
        return Cards(self._handle.allgather(data))

    def broadcast(self, data: Buffer | None = None, root: int = 0) -> memoryview:
        """A round that gives every rank the card of `root`. The others' `data` is ignored."""
        if root == self.rank and data is None:
            raise TypeError("the root of a broadcast must give data")
        return self._handle.broadcast(root, b"" if data is None or root != self.rank else data)[
            root
        ]

    def alltoall(self, pieces: Iterable[Buffer]) -> Cards:
        """A round that sends piece r to rank r. Card r is what rank r sent to this one."""
        return Cards(self._handle.alltoall(tuple(pieces)))

    def put(self, key: Key, data: Buffer, *, local: bool = False) -> None:
        """Publish a copy of `data` at the next fence; with `local`, to this host only."""
        (self._handle.put_local if local else self._handle.put)(_key(key), data)

    def fence(self) -> None:
        """A round that makes every rank's puts readable. With nothing put, it is a barrier."""
        self._handle.fence()

    def get(self, rank: int, key: Key) -> memoryview:
        """The card that `rank` put before the last fence, with no copy. Never waits.

        Raises NotFoundError, or NotHereError for a card that was put for another host only.
        """
        return self._handle.get(rank, _key(key))

    def fence_begin(self) -> Round[None]:
        """Begin a fence without waiting."""
        self._handle.fence_begin()
        return Round(self._handle)

    def allgather_begin(self, data: Buffer) -> Round[Cards]:
        """Begin an allgather of a copy of `data` without waiting."""
        self._handle.allgather_begin(data)
        return Round(self._handle)

    def subset(self, ranks: Iterable[int], name: Key | None = None) -> Job:
        """A handle over `ranks`, which all make this call with the same list and name.

        In it, `ranks[i]` is rank i. Finalize it before this one.
        """
        packed = array("i", list(ranks)).tobytes()
        handle = self._handle.subset(packed, None if name is None else _key(name))
        return Job(handle, is_subset=True)

    def lost(self) -> tuple[int, ...]:
        """The lost ranks, in the order of their loss, which is the same on every rank."""
        return tuple(array("i", self._handle.lost()))

    def shrink(self) -> Job:
        """A subset of the ranks that are not lost. They all make this call, and get the same one.

        It follows a round's PeerLostError in a job that `survives`. Finalize it before this one.
        """
        return Job(self._handle.shrink(), is_subset=True)

    def fileno(self) -> int:
        """For select or asyncio: readable from a loss until the next `lost` or `shrink`.

        It is also that of a begun round. Raises UnsupportedError unless the job `survives`.
        """
        if not self.survives:
            raise UnsupportedError("this job does not survive a lost rank; see init(survive=True)")
        return self._handle.poll_fd()

    def publish(self, key: Key, data: Buffer) -> None:
        """Let `fetch` read a copy of `data` at once, with no fence. Once for each key."""
        self._handle.publish(_key(key), data)

    def fetch(self, rank: int, key: Key, *, wait: bool = False) -> memoryview:
        """The card that `rank` published. With `wait`, NotFoundError means that it never will."""
        return self._handle.fetch(rank, _key(key), wait)

    def note_post(self, key: Key, data: Buffer) -> None:
        """Show a copy of `data` to this host's ranks at once. The last post wins."""
        self._handle.note_post(_key(key), data)

    def note_read(self, key: Key, *, wait: bool = False) -> bytes:
        """A note of this host. With `wait`, NotFoundError means that none can come."""
        return self._handle.note_read(_key(key), wait)

    def name_publish(self, name: Key, data: Buffer) -> None:
        """Enter a name in the job's name service, which all handles share."""
        self._handle.name_publish(_key(name), data)

    def name_lookup(self, name: Key, *, wait: bool = False) -> bytes:
        """The value of a published name, or NotFoundError."""
        return self._handle.name_lookup(_key(name), wait)

    def name_unpublish(self, name: Key) -> None:
        """Remove a name from the name service."""
        self._handle.name_unpublish(_key(name))


def init(
    *,
    timeout: float | None = None,
    backend: str | None = None,
    sole_client: bool = False,
    survive: bool = False,
    allgather: Callable[[bytes], Iterable[Buffer]] | None = None,
    rank: int | None = None,
    size: int | None = None,
) -> Job:
    """Join the job, under whatever started this process; with no launcher, as rank 0 of 1.

    Every rank must call it, and it may wait for the others.

    timeout: limits this wait and later ones, in seconds; 0 for none. MODEX_TIMEOUT by default.
    backend: uses this backend alone; "none" makes a job of one. MODEX_BACKEND wins over it.
    sole_client: promises that no MPI in this process talks to the launcher.
    survive: has the job go on without a lost rank, as MODEX_SURVIVE=1 does. See `Job.shrink`.
    allgather, rank, size: exchange through the caller's own allgather, such as that of an mpi4py
        communicator, and leave the launcher alone. It takes bytes, and returns every rank's.
    """
    if not (allgather is None) == (rank is None) == (size is None):
        raise TypeError("allgather, rank and size go together")
    if allgather is None:
        refuse_a_worker(backend)
    return Job(_core.init(timeout, backend, sole_client, survive, allgather, rank or 0, size or 0))


def release_launcher() -> None:
    """Say goodbye to the launcher, which would take `os._exit` or `os.exec*` for a crash.

    Finalize every job first. A normal exit needs no such call.
    """
    _core.release_launcher()
