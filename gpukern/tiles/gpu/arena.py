"""Lays the buffers of a kernel's tiles in one shared array, where they reuse each other's room."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import field

from gpukern.analysis.alignment import WIDEST_ACCESS
from gpukern.ir import Loop, Op, Region, Value, regions_of
from gpukern.structs import dataclass
from gpukern.tiles.gpu.barriers import Mark
from gpukern.types import INT64, Scalar

_AMPLE_BYTES = 16 * 1024
"""Up to this total no buffer reuses memory, since that may take a barrier."""


@dataclass(frozen=True, eq=False)
class Buffer:
    element: Scalar
    length: int
    start: Value = field(default_factory=lambda: Value(INT64, "start"))
    """The index of its first element in the arena. It is defined once all buffers are known."""

    @property
    def nbytes(self) -> int:
        return -(-self.length * self.element.itemsize // WIDEST_ACCESS) * WIDEST_ACCESS


@dataclass(frozen=True)
class Arena:
    places: Mapping[Buffer, range]
    """In bytes."""

    @property
    def nbytes(self) -> int:
        return max((place.stop for place in self.places.values()), default=0)

    def overlap(self, first: Hashable, second: Hashable) -> bool:
        if isinstance(first, Buffer) and isinstance(second, Buffer):
            return _meet(self.places[first], self.places[second])
        return first == second


def lay_out(body: Region, marks: Mapping[Op, Mark], room: int) -> Arena:
    """Gives each buffer the lowest place that is free while it lives, the largest first."""
    lives = _lifetimes(body, marks)
    is_ample = sum(buffer.nbytes for buffer in lives) <= min(room, _AMPLE_BYTES)
    places: dict[Buffer, range] = {}
    for buffer in sorted(lives, key=lambda each: (-each.nbytes, lives[each].start)):
        taken = (places[x] for x in places if is_ample or _meet(lives[x], lives[buffer]))
        place = range(buffer.nbytes)
        for other in sorted(taken, key=lambda each: each.start):
            if _meet(place, other):
                place = range(other.stop, other.stop + buffer.nbytes)
        places[buffer] = place
    return Arena(places)


def _meet(first: range, second: range) -> bool:
    return first.start < second.stop and second.start < first.stop


def _lifetimes(body: Region, marks: Mapping[Op, Mark]) -> dict[Buffer, range]:
    """Time is counted in marks. A buffer that was filled before a loop lives through all of it."""
    lives: dict[Buffer, range] = {}
    now = 0

    def visit(region: Region) -> None:
        nonlocal now
        for statement in region.statements:
            if isinstance(statement, Op) and statement in marks:
                buffers = (each.memory for each in marks[statement].touches)
                for buffer in buffers:
                    if isinstance(buffer, Buffer):
                        first = lives[buffer].start if buffer in lives else now
                        lives[buffer] = range(first, now + 1)
                now += 1
            entered = now
            for inner in regions_of(statement):
                visit(inner)
            if isinstance(statement, Loop):
                older = (x for x, life in lives.items() if life.start < entered < life.stop)
                lives.update({each: range(lives[each].start, now) for each in older})

    visit(body)
    return lives
