"""The part of an array that a tile's access covers, and copies between that and a buffer."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

from gpukern.ir import TRUE, WARP_SIZE, ZERO, Builder, Op, Value
from gpukern.signature import ArrayArgument, Leaf
from gpukern.targets.cpu.tiles.places import COLUMN, ROW, Direct, Memory, Place, address_of, number
from gpukern.targets.cpu.tiles.routines import Grid, Indices, Routine
from gpukern.types import INT32, Array, Tile


class Reach(NamedTuple):
    """Along one axis of a tile: where it starts in the array, and its indices that lie inside."""

    start: Value
    low: Value
    high: Value
    stride: Value


def reach(builder: Builder, array: Value, axis: int, offset: Value, length: int) -> Reach:
    """The offset is first clamped to just beyond either edge, so that nothing overflows."""
    op = builder.op
    extent, stride = (op(name, array, attribute=axis) for name in ("extent", "stride"))
    offset = op("maximum", offset, number(-length))
    start, low = op("minimum", offset, extent), op("maximum", op("neg", offset), ZERO)
    return Reach(start, low, op("minimum", op("sub", extent, start), number(length)), stride)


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
        self.reaches = [
            reach(builder, self.array, axis, access.operands[1 + axis], length)
            for axis, length in enumerate(type.shape)
        ]
        self.columns = self.reaches[along]
        self.rows = (
            self.reaches[1 - along] if type.ndim == 2 else Reach(ZERO, ZERO, number(1), ZERO)
        )
        name = "address" if access.name == "tile_load" else "written_address"
        address = op(name, self.array, *[ZERO] * type.ndim)
        for each in self.reaches:
            address = op("add", address, op("mul", each.start, each.stride))
        self.memory = Memory(address, self.rows.stride)
        self.is_dense = op("eq", self.columns.stride, number(type.element.itemsize))

    def direct_part(self) -> Direct:
        """None is direct unless the array is dense, and has the tile's first element."""
        op, width = self.builder.op, self.type.shape[self.along]
        rows, columns = (
            op("and", each.high, number(-min(length, WARP_SIZE)))
            for each, length in ((self.rows, self.type.size // width), (self.columns, width))
        )
        tests = self.is_dense, op("lt", ZERO, rows), *(op("eq", x.low, ZERO) for x in self.reaches)
        is_usable = functools.reduce(functools.partial(op, "and"), tests)
        return Direct(self.memory, (rows, op("select", is_usable, columns, ZERO)))

    def has_rest(self, direct: Direct) -> Value:
        """Whether some of the tile is not in its direct part."""
        assert direct.limits
        op = self.builder.op
        return op("lt", op("mul", *direct.limits), number(self.type.size))

    def whole(self, copy: Place, is_copied: Value) -> Direct:
        in_buffer = address_of(self.builder, copy.buffer), number(copy.pitch)
        pairs = zip(in_buffer, self.memory, strict=True)
        return Direct(Memory(*(self.builder.op("select", is_copied, *x) for x in pairs)), None)


def build_load(routine: Routine, window: Window, place: Place, fill: Value) -> None:
    """Copies to the place's buffer what is not direct."""
    array, buffer = _grid(routine, window), routine.grid(replace(place, direct=None))

    def move(indices: Indices, is_inside: Value) -> None:
        def read() -> list[Value]:
            return [routine.load(array, indices)]

        [value] = routine.branch(is_inside, read, lambda: [routine.take(fill)])
        routine.store(buffer, indices, value)

    _clipped(routine, window, place.direct, move)


def build_store(routine: Routine, window: Window, place: Place) -> None:
    """Copies from the place's buffer what is not direct."""
    array, buffer = _grid(routine, window), routine.grid(replace(place, direct=None))

    def move(indices: Indices, is_inside: Value) -> None:
        value = routine.load(buffer, indices)
        routine.branch(is_inside, functools.partial(routine.store, array, indices, value))

    _clipped(routine, window, place.direct, move)


def _grid(routine: Routine, window: Window) -> Grid:
    """A routine with several lanes is for a dense array, and one with a single lane for any."""
    element = window.type.element
    step = number(element.itemsize) if routine.lanes > 1 else routine.take(window.columns.stride)
    address = routine.take(window.memory.address)
    return Grid(element, address, {ROW: routine.take(window.memory.pitch), COLUMN: step})


def _clipped(
    routine: Routine, window: Window, direct: Direct | None, move: Callable[[Indices, Value], None]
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
            indices = {ROW: row, COLUMN: first}

            def some() -> None:
                narrow = (
                    routine.cast(x, INT32) for x in (left, routine.spread(COLUMN, first), end)
                )
                move(indices, between(*narrow))

            if routine.lanes == 1:
                some()
                return
            is_whole = between(left, first, op("sub", end, number(routine.lanes - 1)))
            routine.branch(is_whole, lambda: move(indices, TRUE), some, is_likely=True)

        start = None
        if direct and direct.limits:
            height, width = map(routine.take, direct.limits)
            start = op("select", op("lt", row, height), width, ZERO)
        routine.repeat(range(0, columns, routine.lanes), gang, start=start)

    routine.repeat(range(window.type.size // columns), line)
