"""What rounds give: their cards, and a round that has begun."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Generic, TypeVar, cast, overload

from modex import _core

Result = TypeVar("Result")


class Cards(Sequence[memoryview]):
    """One card for each rank, as read-only views of the host's table.

    Nothing is copied. The table lives while this object or any view of it does, also past the end
    of the job. `bytes(cards[rank])` makes a copy.
    """

    __slots__ = ("_table",)

    def __init__(self, table: _core.Table) -> None:
        self._table = table

    def __len__(self) -> int:
        return len(self._table)

    @overload
    def __getitem__(self, rank: int) -> memoryview: ...
    @overload
    def __getitem__(self, rank: slice) -> list[memoryview]: ...
    def __getitem__(self, rank: int | slice) -> memoryview | list[memoryview]:
        if isinstance(rank, slice):
            return [self._table[each] for each in range(len(self))[rank]]
        return self._table[rank]

    def __iter__(self) -> Iterator[memoryview]:
        return iter(self._table)

    def __repr__(self) -> str:
        return f"<modex.Cards of {len(self)} ranks>"


class Round(Generic[Result]):
    """A round that has begun, and advances by itself. End it before the job's next round."""

    def __init__(self, handle: _core.Handle) -> None:
        self._handle = handle
        self._done = False
        self._table: _core.Table | None = None

    def test(self) -> bool:
        """Whether the round is over; if so, this ends it. Never waits."""
        if not self._done and (outcome := self._handle.test()) is not False:
            self._table, self._done = outcome, True
        return self._done

    def wait(self) -> Result:
        """End the round, and give an allgather's cards. After Ctrl-C it can be called again."""
        if not self._done:
            self._table, self._done = self._handle.wait(), True
        return cast(Result, None if self._table is None else Cards(self._table))

    def fileno(self) -> int:
        """For select or asyncio: readable while the round is over and not yet ended."""
        return self._handle.poll_fd()
