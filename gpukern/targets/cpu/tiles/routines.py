"""Builds *routines*: functions of vector loops, which one gang runs once for the whole block.

A routine is flat IR in which `thread_index[0]` is the lane. So the vectoriser and the maths library
serve it as they serve a kernel, while the kernel's passes see only a call that takes numbers.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from gpukern.ir import (
    TRUE,
    ZERO,
    Allocation,
    Attribute,
    Builder,
    Constant,
    Counter,
    Function,
    Statement,
    Value,
    format_function,
    uses_of,
    walk,
)
from gpukern.ir.nodes import Region
from gpukern.ir.ops import PURE
from gpukern.targets.cpu.tiles.places import COLUMN, Axes, Place, address_of, number
from gpukern.types import INT32, INT64, Pointer, Scalar, Space

Indices = Mapping[int, Value]
"""A point of a nest, by axis. That of the columns is the first lane's."""


class Grid(NamedTuple):
    """Elements in memory, as a routine sees them."""

    element: Scalar
    address: Value
    strides: Mapping[int, Value]
    """In bytes, by the nest's axis. One that is missing is zero."""
    limits: Mapping[int, Value] = {}
    beyond: Grid | None = None
    """Where the elements are instead, whose index has reached one of the limits."""


class Routine(Builder):
    def __init__(self, caller: Builder, name: str, lanes: int) -> None:
        super().__init__(caller.span)
        self.caller, self.name, self.lanes = caller, name, lanes
        self._parameters: dict[Value, Value] = {}
        self._available: dict[Hashable, Value] = {}
        self._shifted: dict[Value, tuple[Value, int]] = {}
        self._buffers: dict[Allocation, Value] = {}
        self._entry = Builder(caller.span)
        self.lane = self._entry.op("thread_index", attribute=0) if lanes > 1 else ZERO

    def define(
        self, name: str, operands: tuple[Value, ...], result: Value, attribute: Attribute
    ) -> Value:
        key = name, operands, result.type, attribute
        if name in PURE and (earlier := self._available.setdefault(key, result)) is not result:
            return earlier
        return super().define(name, operands, result, attribute)

    @contextmanager
    def nested(self) -> Iterator[list[Statement]]:
        outer, self._available = self._available, dict(self._available)
        with super().nested() as statements:
            yield statements
        self._available = outer

    # What the caller passes

    def take(self, value: Value) -> Value:
        """A number of the caller's."""
        if isinstance(value, Constant):
            return value
        return self._parameters.setdefault(value, Value(value.type, value.name))

    def pointer(self, address: Value) -> Value:
        """To an address that the routine has taken or computed."""
        return self.op("pointer", address, type=Pointer(Space.GLOBAL))

    def buffer(self, buffer: Allocation) -> Value:
        """Its address."""
        if buffer not in self._buffers:
            self._buffers[buffer] = self.take(address_of(self.caller, buffer))
        return self._buffers[buffer]

    def grid(self, place: Place, axes: Axes | None = None) -> Grid:
        axes, element = axes or place.axes, place.type.element
        strides = {axis: number(stride) for axis, stride in place.strides(axes).items()}
        in_buffer = Grid(element, self.buffer(place.buffer), strides)
        if not place.direct:
            return in_buffer

        def taken(rows: Value, columns: Value) -> dict[int, Value]:
            return place.by_nest_axis(axes, self.take(rows), self.take(columns))

        (address, pitch), limits = place.direct
        steps = taken(pitch, number(element.itemsize))
        in_array = Grid(element, self.take(address), steps)
        return in_array._replace(limits=taken(*limits), beyond=in_buffer) if limits else in_array

    # Indices and accesses

    def shift(self, index: Value, distance: int) -> Value:
        """`index + distance`, of which an access makes a constant displacement."""
        base, earlier = self._shifted.get(index, (index, 0))
        moved = self.op("add", base, number(earlier + distance))
        self._shifted[moved] = base, earlier + distance
        return moved

    def spread(self, axis: int, first: Value) -> Value:
        """The index of each lane, given that of the first."""
        return self.op("add", first, self.lane) if axis == COLUMN else first

    def locate(self, grid: Grid, indices: Indices) -> tuple[Value, Value]:
        """A pointer, and each lane's offset from it in bytes."""
        op, address = self.op, grid.address
        moving: Value = ZERO
        fixed = 0
        for axis, stride in sorted(grid.strides.items()):
            index = indices[axis]
            if isinstance(stride, Constant):
                base, distance = self._shifted.get(index, (index, 0))
                moving = op("add", moving, op("mul", self.spread(axis, base), stride))
                fixed += distance * stride.value
            elif axis == COLUMN:
                moving = op("add", moving, op("mul", self.spread(axis, index), stride))
            else:  # As an offset, LLVM would add it again at each step along the row.
                address = op("add", address, op("mul", index, stride))
        near = self.pointer(address), op("add", moving, number(fixed))
        if not grid.beyond:
            return near
        tests = (self.op("lt", indices[axis], limit) for axis, limit in grid.limits.items())
        is_near = functools.reduce(functools.partial(self.op, "and"), tests)
        pairs = zip(near, self.locate(grid.beyond, indices), strict=True)
        pointer, offset = (self.op("select", is_near, *pair) for pair in pairs)
        return pointer, offset

    def load(self, grid: Grid, indices: Indices) -> Value:
        return self.op("load", *self.locate(grid, indices), type=grid.element, attribute=1)

    def store(self, grid: Grid, indices: Indices, value: Value) -> None:
        self.effect("store", *self.locate(grid, indices), value, attribute=1)

    def repeat(
        self,
        indices: range,
        body: Callable[..., Sequence[Value] | None],
        initial: Sequence[Value] = (),
        start: Value | None = None,
        stop: Value | None = None,
    ) -> Sequence[Value]:
        """A loop, whose `body(index, *carried)` gives what it carries on.

        It leaves out the indices before `start`, which is one of them, and those from `stop` on.
        """
        if len(indices) == 1 and not start and not stop:
            return body(number(indices[0]), *initial) or ()
        index, step, end = Value(INT64), number(indices.step), number(indices.stop)
        last = self.op("minimum", stop, end) if stop else end
        counter = Counter(index, start or number(indices.start), last, step, direction=1)
        return self.loop(
            initial, lambda _: TRUE, lambda x: body(index, *x) or (), counter, len(indices)
        )

    def finish(self, known: dict[Hashable, Function]) -> None:
        """Adds the call to the caller. Equal routines share one function of those `known`."""
        body = Region((*self._entry.statements, *self.statements))
        function = Function(self.name, tuple(self._parameters.values()), body, self.span)
        constants = (x for each in walk(body) for x in uses_of(each) if isinstance(x, Constant))
        key = self.lanes, format_function(function), *constants
        named = dataclasses.replace(function, name=f"{self.name}{len(known)}")
        lanes = Constant(INT32, self.lanes)
        self.caller.effect(
            "routine", lanes, *self._parameters, attribute=known.setdefault(key, named)
        )
