"""The part of an array that a tile's access covers, and copies between that and a buffer."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import NamedTuple

from gpukern.ir import TRUE, ZERO, Builder, Op, Value
from gpukern.signature import ArrayArgument, Leaf
from gpukern.targets.cpu.tiles.places import COLUMN, ROW, Memory, Place, number
from gpukern.targets.cpu.tiles.routines import Grid, Routine
from gpukern.types import INT32, Array, Tile


class Reach(NamedTuple):
    """Along one axis of a tile: where it starts in the array, and its indices that lie inside."""

    start: Value
    low: Value
    high: Value
    stride: Value


def likely_unit_axis(
    array: Value, ops: Mapping[Value, Op], arguments: Mapping[Value, Leaf]
) -> int | None:
    """A guess at the axis whose elements are adjacent. The kernel still tests the stride."""
    if (op := ops.get(array)) is None:
        argument = arguments[array].argument if array in arguments else None
        return argument.unit_axis if isinstance(argument, ArrayArgument) else None
    if op.name == "allocate" and isinstance(array.type, Array):
        return array.type.ndim - 1
    if op.name not in ("subarray", "slice", "permute"):
        return None
    axis = likely_unit_axis(op.operands[0], ops, arguments)
    if axis is None or op.name == "slice":
        return axis
    if op.name == "subarray":
        return None if axis == op.axis else axis - (axis > op.axis)
    order = op.attribute_as(tuple)
    return order.index(axis) if axis in order else None


class Window:
    """Builds, in the kernel, what the routines must know of one access."""

    def __init__(self, builder: Builder, access: Op, type: Tile, along: int) -> None:
        self.builder, self.type, self.along = builder, type, along
        self.array, op = access.operands[0], builder.op
        self.reaches = [self._reach(n, x) for n, x in enumerate(access.operands[1:-1])]
        self.columns = self.reaches[along]
        self.rows = (
            self.reaches[1 - along] if type.ndim == 2 else Reach(ZERO, ZERO, number(1), ZERO)
        )
        name = "address" if access.name == "tile_load" else "written_address"
        address = op(name, self.array, *[ZERO] * type.ndim)
        for reach in self.reaches:
            address = op("add", address, op("mul", reach.start, reach.stride))
        self.memory = Memory(address, self.rows.stride)
        self.is_dense = op("eq", self.columns.stride, number(type.element.itemsize))

    def _reach(self, axis: int, offset: Value) -> Reach:
        """The offset is first clamped to just beyond either edge, so that nothing overflows."""
        op, length = self.builder.op, self.type.shape[axis]
        extent, stride = (op(name, self.array, attribute=axis) for name in ("extent", "stride"))
        offset = op("maximum", offset, number(-length))
        start, low = op("minimum", offset, extent), op("maximum", op("neg", offset), ZERO)
        return Reach(start, low, op("minimum", op("sub", extent, start), number(length)), stride)

    @functools.cached_property
    def is_plain(self) -> Value:
        """Whether routines can use the array in place: it is dense, and the tile meets no edge."""
        op, tests = self.builder.op, [self.is_dense]
        for reach, length in zip(self.reaches, self.type.shape, strict=True):
            tests += op("le", reach.low, ZERO), op("le", number(length), reach.high)
        return functools.reduce(functools.partial(op, "and"), tests)

    def in_place_of(self, copy: Place) -> Place:
        """The array itself where that is plain, and else the place of a copy."""
        pairs = zip(self.memory, (copy.address(self.builder), copy.pitch), strict=True)
        memory = Memory(*(self.builder.op("select", self.is_plain, *pair) for pair in pairs))
        return Place(copy.type, copy.along, copy.buffer, memory)


def build_load(routine: Routine, window: Window, place: Place, fill: Value) -> None:
    array, buffer = _grid(routine, window), routine.grid(place)

    def move(indices: Mapping[int, Value], inside: Value) -> None:
        def read() -> list[Value]:
            return [routine.load(array, indices)]

        [value] = routine.branch(inside, read, lambda: [routine.take(fill)])
        routine.store(buffer, indices, value)

    _clipped(routine, window, move)


def build_store(routine: Routine, window: Window, place: Place) -> None:
    array, buffer = _grid(routine, window), routine.grid(place)

    def move(indices: Mapping[int, Value], inside: Value) -> None:
        value = routine.load(buffer, indices)
        write = functools.partial(routine.store, array, indices, value)
        routine.branch(inside, write)

    _clipped(routine, window, move)


def _grid(routine: Routine, window: Window) -> Grid:
    """A routine with several lanes is for a dense array, and one with a single lane for any."""
    element = window.type.element
    step = number(element.itemsize) if routine.lanes > 1 else routine.take(window.columns.stride)
    pointer = routine.pointer(routine.take(window.memory.address))
    return Grid(element, pointer, {ROW: routine.take(window.memory.pitch), COLUMN: step})


def _clipped(
    routine: Routine, window: Window, move: Callable[[Mapping[int, Value], Value], None]
) -> None:
    """Calls `move` with the lanes' indices, and whether each is inside the array."""
    op, columns = routine.op, window.type.shape[window.along]
    top, bottom, left, right = (
        routine.take(end) for each in (window.rows, window.columns) for end in (each.low, each.high)
    )

    def between(low: Value, index: Value, high: Value) -> Value:
        return op("and", op("le", low, index), op("lt", index, high))

    def line(row: Value) -> None:
        end = op("select", between(top, row, bottom), right, ZERO)

        def gang(first: Value) -> None:
            indices = {ROW: row, COLUMN: routine.spread(COLUMN, first)}

            def some() -> None:
                narrow = (routine.cast(x, INT32) for x in (left, indices[COLUMN], end))
                move(indices, between(*narrow))

            if routine.lanes == 1:
                some()
                return
            is_whole = between(left, first, op("sub", end, number(routine.lanes - 1)))
            routine.branch(is_whole, lambda: move(indices, TRUE), some, is_likely=True)

        routine.repeat(range(0, columns, routine.lanes), gang)

    routine.repeat(range(window.type.size // columns), line)
