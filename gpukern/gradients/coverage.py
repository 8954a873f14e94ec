"""Which bytes of an allocation are floats that have derivatives.

A view may be a field of a record, whose neighbours are integers, or may show floats as another
type. The first has a derivative or none, and the second must be refused.
"""

from __future__ import annotations

import enum
import functools
import math
from typing import NamedTuple

from gpukern.jit.ordering import Shape
from gpukern.runtime.views import View
from gpukern.types import BFLOAT16, DType


class Relation(enum.Enum):
    """What a view shows of the covered floats."""

    NOTHING = enum.auto()
    FLOATS = enum.auto()
    BITS = enum.auto()


class _Lane(NamedTuple):
    """Scalars that start at each `phase + n * period`."""

    period: int
    phase: int
    size: int
    type: str | None
    """`None` for what is not a float."""

    def relation(self, other: _Lane) -> Relation:
        period = math.gcd(self.period, other.period)
        gap = (other.phase - self.phase) % period
        if self.size <= gap <= period - other.size:
            return Relation.NOTHING
        is_same = self.type == other.type and not gap and period >= self.size
        return Relation.FLOATS if is_same else Relation.BITS


class _Layout(NamedTuple):
    below: int
    above: int
    """With `below`, the ends of the span, from the first element."""
    lanes: tuple[_Lane, ...]
    """Their phases count from the first element. One element has the period 0."""
    type: str | None
    """That of all its scalars, if they are floats of one type at multiples of their size."""


class Coverage(NamedTuple):
    """The floats of some lanes, between two offsets. It may include more than it needs to."""

    start: int
    end: int
    lanes: frozenset[_Lane]
    type: str | None
    """As in `_Layout`."""

    def relation(self, view: View, offset: int) -> Relation:
        below, above, lanes, kind = layout_of(*view[2:5])
        if offset + above <= self.start or self.end <= offset + below or below == above:
            return Relation.NOTHING
        if kind and kind == self.type and not offset % lanes[0].size:
            return Relation.FLOATS
        placed = [lane._replace(phase=lane.phase + offset) for lane in lanes]
        found = {own.relation(lane) for own in self.lanes for lane in placed}
        return max(found, key=lambda relation: relation.value)

    def joined(self, other: Coverage) -> Coverage:
        if self == other:
            return self
        lanes = self.lanes if other.lanes <= self.lanes else self.lanes | other.lanes
        kind = self.type if self.type == other.type else None
        return Coverage(min(self.start, other.start), max(self.end, other.end), lanes, kind)

    def moved(self, start: int, end: int, shift: int) -> Coverage:
        """Its part between two offsets, once that is copied `shift` bytes on."""
        lanes = (each._replace(phase=(each.phase + shift) % each.period) for each in self.lanes)
        ends = max(self.start, start) + shift, min(self.end, end) + shift
        return Coverage(*ends, frozenset(lanes), self.type)


@functools.lru_cache(maxsize=256)
def has_floats(dtype: DType) -> bool:
    return any(lane.type for lane in _lanes(dtype, 0, 0))


@functools.lru_cache(maxsize=1024)
def layout_of(shape: Shape, strides: Shape, dtype: DType) -> _Layout:
    below, above = View(None, 0, shape, strides, dtype, False, None).span()
    period = math.gcd(*(step for extent, step in zip(shape, strides, strict=True) if extent > 1))
    lanes = _lanes(dtype, period, 0)
    is_plain = dtype.names is None and not period % lanes[0].size
    return _Layout(below, above, tuple(lanes), lanes[0].type if is_plain else None)


@functools.lru_cache(maxsize=1024)
def coverage_of(shape: Shape, strides: Shape, dtype: DType, offset: int) -> Coverage:
    """The floats of a view whose first element is `offset` bytes into its allocation."""
    layout = layout_of(shape, strides, dtype)
    period = layout.lanes[0].period or dtype.itemsize
    floats = (lane for lane in layout.lanes if lane.type)
    lanes = (lane._replace(period=period, phase=(lane.phase + offset) % period) for lane in floats)
    kind = None if offset % layout.lanes[0].size else layout.type
    return Coverage(offset + layout.below, offset + layout.above, frozenset(lanes), kind)


def _lanes(dtype: DType, period: int, phase: int) -> list[_Lane]:
    """One for each scalar of an element."""
    if dtype.fields:
        fields = (dtype.fields[name] for name in dtype.names or ())
        return [lane for each in fields for lane in _lanes(each[0], period, phase + each[1])]
    if dtype.subdtype:
        starts = range(phase, phase + dtype.itemsize, dtype.base.itemsize)
        return [lane for start in starts for lane in _lanes(dtype.base, period, start)]
    if dtype.kind == "c":
        size = dtype.itemsize // 2
        return [_Lane(period, phase + at, size, f"float{8 * size}") for at in (0, size)]
    is_float = dtype.kind == "f" or dtype.name == BFLOAT16.name
    return [_Lane(period, phase, dtype.itemsize, dtype.name if is_float else None)]
