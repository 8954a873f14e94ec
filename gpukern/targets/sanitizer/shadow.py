"""Remembers who last touched each part of a memory, to find races and uninitialised reads."""

from __future__ import annotations

import enum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpukern.structs import dataclass
from gpukern.targets.sanitizer.ordering import Ordering, Times
from gpukern.targets.sanitizer.threads import Threads


class AccessKind(enum.Enum):
    LOAD = "reads it"
    STORE = "writes it"
    ATOMIC_LOAD = "reads it atomically"
    ATOMIC = "changes it atomically"

    @property
    def is_atomic(self) -> bool:
        return self in (AccessKind.ATOMIC_LOAD, AccessKind.ATOMIC)


_CONFLICTS = {
    AccessKind.LOAD: (AccessKind.STORE, AccessKind.ATOMIC),
    AccessKind.STORE: tuple(AccessKind),
    AccessKind.ATOMIC_LOAD: (AccessKind.STORE,),
    AccessKind.ATOMIC: (AccessKind.STORE, AccessKind.LOAD),
}
_MOST_DEFERRED = 64


@dataclass(frozen=True)
class Race:
    """The access in `position` of a vector races with one by thread number `other`."""

    position: int
    other: int
    kind: AccessKind
    time: int


@dataclass(frozen=True)
class _LastAccesses:
    """For each cell, a thread that has touched it, by its number in the launch, and when."""

    threads: Threads
    times: Times


class Shadow:
    """The history of a memory, in cells as wide as its narrowest access.

    Of the unordered accesses of one kind to a cell it keeps two: the lowest thread's and the
    highest's. If any two are by different threads, warps or blocks, then so are these, and the
    next access races with one of them if it races with any.
    """

    def __init__(self, nbytes: int, ordering: Ordering) -> None:
        self.nbytes = nbytes
        self.ordering = ordering
        self.width = 8
        self.history: dict[AccessKind, tuple[_LastAccesses, _LastAccesses]] = {}
        self.signals: Times | None = None

    def access(
        self,
        kind: AccessKind,
        threads: Threads,
        offsets: NDArray[np.int64],
        before: NDArray[Any],
        stored: NDArray[Any] | None,
        now: int,
    ) -> Race | None:
        """Records an access to the bits `before`, and gives the first race that it is part of."""
        multiples = before.itemsize | int(np.bitwise_or.reduce(offsets))
        if (alignment := multiples & -multiples) < self.width:
            self._narrow(self.width // alignment)
        cells, count = offsets // self.width, before.itemsize // self.width
        if count > 1:
            cells, threads = (cells[:, None] + np.arange(count)).ravel(), threads.repeat(count)
        if kind.is_atomic and self.ordering.has_fences:
            self._signal(kind, threads, cells, now)
        for earlier in _CONFLICTS[kind]:
            for accesses in self.history.get(earlier, ()):
                others, times = accesses.threads[cells], accesses.times[cells]
                races = self.ordering.unordered(others, times, threads, earlier.is_atomic, now)
                if earlier is AccessKind.STORE and stored is not None:
                    races &= self._split(before) != self._split(stored)
                if races.any():
                    at = int(races.argmax())
                    return Race(at // count, int(others[at]), earlier, int(times[at]))
        if kind is AccessKind.STORE and self.ordering.is_of_tile(now):
            self._forget_all_but_stores(cells)
        self._record(kind, threads, cells, now)
        if stored is not None and (pair := _disagreement(cells, self._split(stored))):
            other = self.ordering.batch.first + int(threads[pair[0]])
            return Race(pair[1] // count, other, kind, now)
        return None

    def _forget_all_but_stores(self, cells: Times) -> None:
        """What came before a tile's store also comes before whatever follows that store."""
        for kind in self.history.keys() - {AccessKind.STORE}:
            for accesses in self.history[kind]:
                accesses.times[cells] = 0

    def _split(self, bits: NDArray[Any]) -> NDArray[Any]:
        return np.ascontiguousarray(bits).view(f"u{self.width}")

    def _blank(self) -> Times:
        return np.zeros(-(-self.nbytes // self.width), np.int64)

    def _narrow(self, factor: int) -> None:
        self.width //= factor
        for kind, pair in self.history.items():
            low, high = (
                _LastAccesses(w.threads.repeat(factor), w.times.repeat(factor)) for w in pair
            )
            self.history[kind] = low, high
        if self.signals is not None:
            self.signals = self.signals.repeat(factor)

    def _signal(self, kind: AccessKind, threads: Threads, cells: Times, now: int) -> None:
        if self.signals is None:
            self.signals = self._blank()
        if kind is AccessKind.ATOMIC:
            self.ordering.release(threads, self.signals, cells, now)
        self.ordering.acquire(threads, self.signals[cells])

    def _record(self, kind: AccessKind, threads: Threads, cells: Times, now: int) -> None:
        if kind not in self.history:
            low, high = (_LastAccesses(self._blank(), self._blank()) for _ in range(2))
            self.history[kind] = low, high
        numbers = self.ordering.batch.first + threads
        # Of several assignments to one cell the last stays, so the lowest thread needs the reverse.
        for accesses, beats, step in zip(
            self.history[kind], (np.less, np.greater), (-1, 1), strict=True
        ):
            others, times = accesses.threads[cells], accesses.times[cells]
            unordered = self.ordering.unordered(others, times, threads, kind.is_atomic, now)
            chosen = np.flatnonzero(~unordered | beats(numbers, others))[::step]
            accesses.threads[cells[chosen]] = numbers[chosen]
            accesses.times[cells[chosen]] = now


class SharedShadow(Shadow):
    """Shared memory, whose history ends at each barrier.

    Most of its loads see no store before the next one, so they are recorded only if one comes.
    """

    def __init__(self, nbytes: int, ordering: Ordering) -> None:
        super().__init__(nbytes, ordering)
        self.latest = 0
        self.loads: list[tuple[Threads, Times, int]] = []

    def access(
        self,
        kind: AccessKind,
        threads: Threads,
        offsets: NDArray[np.int64],
        before: NDArray[Any],
        stored: NDArray[Any] | None,
        now: int,
    ) -> Race | None:
        if self.latest < self.ordering.last_barrier.min():
            self.history.clear()
            self.loads.clear()
        self.latest = now
        if kind is not AccessKind.LOAD or len(self.loads) == _MOST_DEFERRED:
            self._catch_up()
        return super().access(kind, threads, offsets, before, stored, now)

    def _narrow(self, factor: int) -> None:
        self._catch_up()
        super()._narrow(factor)

    def _record(self, kind: AccessKind, threads: Threads, cells: Times, now: int) -> None:
        # Recording depends on the ordering, which fences and `syncwarp` change between barriers.
        if kind is AccessKind.LOAD and not (self.ordering.has_fences or self.ordering.has_syncwarp):
            self.loads.append((threads, cells, now))
        else:
            super()._record(kind, threads, cells, now)

    def _catch_up(self) -> None:
        for load in self.loads:
            super()._record(AccessKind.LOAD, *load)
        self.loads.clear()


def _disagreement(cells: Times, values: NDArray[Any]) -> tuple[int, int] | None:
    """Two positions of one store that put different values in the same cell."""
    order = np.argsort(cells, kind="stable")
    cells, values = cells[order], values[order]
    clashes = np.flatnonzero((cells[1:] == cells[:-1]) & (values[1:] != values[:-1]))
    return (int(order[clashes[0]]), int(order[clashes[0] + 1])) if len(clashes) else None
