"""The reverse kernel's accesses to whole tiles of shadow memory.

A *place* is a view of a shadow and an offset for each axis. It is the block's *own* if no other
block reaches its elements, and no two of them are the same bytes.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from gpukern.autodiff import rules
from gpukern.autodiff.activity import element_of
from gpukern.autodiff.tile_rules import is_in_range
from gpukern.ir import ONE, TRUE, ZERO, Allocation, Builder, Constant, Counter, Value, tiles
from gpukern.passes.positions import rank_in_block
from gpukern.types import INT64, Array, Scalar, Space, Tile

_MOST_TAKEN = 1024
"""The elements of a shared tile that pass through shared memory at a time."""

_Place = Sequence[Value]


def load(builder: Builder, place: _Place, shape: tiles.Shape) -> Value:
    type = Tile(_element(place), shape)
    return builder.op("tile_load", *place, Constant(type.element, 0.0), type=type)


def add(builder: Builder, place: _Place, adjoint: Value, is_own: bool) -> None:
    if is_own:
        old = builder.cast(load(builder, place, adjoint.tile.shape), adjoint.scalar)
        adjoint = rules.plus(builder, old, adjoint) or adjoint
    name = "tile_store" if is_own else "tile_atomic_add"
    builder.effect(name, *place, builder.cast(adjoint, _element(place)))


def take_own(builder: Builder, place: _Place, shape: tiles.Shape) -> Value:
    """The adjoints at a place, which become zero."""
    adjoint = load(builder, place, shape)
    builder.effect("tile_store", *place, rules.zeros(builder, adjoint))
    return adjoint


class Taker:
    """As `take_own` where blocks may have stored the same bits, so only one must get the adjoint.

    No op exchanges a tile. So threads exchange its elements, and hand them on in shared memory.
    """

    def __init__(self, threads: int) -> None:
        self._threads = Constant(INT64, threads)
        self._buffers = functools.cache(functools.partial(Allocation, Space.SHARED))

    def take(self, builder: Builder, place: _Place, shape: tiles.Shape) -> Value:
        columns = min(shape[-1], _MOST_TAKEN)
        part = (*(min(rows, _MOST_TAKEN // columns) for rows in shape[:-1]), columns)
        element = _element(place)
        type = Array(element, len(part), Space.SHARED)
        buffer = builder.op("allocate", type=type, attribute=self._buffers(element, part, "taken"))
        counts = [whole // length for whole, length in zip(shape, part, strict=True)]
        number = Value(INT64, "part")

        def add_part(carried: Sequence[Value]) -> list[Value]:
            pairs = zip(_digits(builder, number, counts), part, strict=True)
            corner = [builder.op("mul", digit, Constant(INT64, n)) for digit, n in pairs]
            self._fill(builder, buffer, part, [place[0], *_sums(builder, place[1:], corner)])
            taken = load(builder, [buffer, *(builder.op("neg", x) for x in corner)], shape)
            return [rules.plus(builder, carried[0], taken) or taken]

        builder.effect("barrier")
        nothing = tiles.broadcast(builder, Constant(element, 0.0), shape)
        counter = Counter(number, ZERO, Constant(INT64, math.prod(counts)), ONE)
        [adjoint] = builder.loop([nothing], lambda _: TRUE, add_part, counter)
        builder.effect("barrier")
        return adjoint

    def _fill(self, builder: Builder, buffer: Value, part: tiles.Shape, place: _Place) -> None:
        number, (shadow, *offsets) = Value(INT64), place

        def move(_: object) -> list[Value]:
            position = _digits(builder, number, part)
            indices = _sums(builder, offsets, position)
            tests = (is_in_range(builder, shadow, *pair) for pair in enumerate(indices))
            [adjoint] = builder.branch(
                functools.reduce(functools.partial(builder.op, "and"), tests),
                lambda: [builder.op("take", shadow, *indices)],
                lambda: [Constant(_element(place), 0.0)],
            )
            builder.effect("store", buffer, *position, adjoint)
            return []

        size = Constant(INT64, math.prod(part))
        counter = Counter(number, rank_in_block(builder), size, self._threads)
        builder.loop([], lambda _: TRUE, move, counter)


def _digits(builder: Builder, number: Value, radices: Sequence[int]) -> list[Value]:
    """The index of an element that has this number in C order, for one axis or two."""
    if len(radices) == 1:
        return [number]
    return [builder.op(name, number, Constant(INT64, radices[1])) for name in ("floordiv", "mod")]


def _sums(builder: Builder, left: Sequence[Value], right: Sequence[Value]) -> list[Value]:
    return [builder.op("add", *pair) for pair in zip(left, right, strict=True)]


def _element(place: _Place) -> Scalar:
    element = element_of(place[0])
    assert isinstance(element, Scalar)
    return element
