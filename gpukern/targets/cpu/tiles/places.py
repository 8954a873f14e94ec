"""Where a tile's elements lie: in a buffer of scratch memory, or still in the array they are of."""

from __future__ import annotations

from collections.abc import Container
from typing import NamedTuple

from gpukern.ir import ZERO, Allocation, Builder, Constant, Value
from gpukern.structs import dataclass
from gpukern.targets.cpu.costs import CACHE_LINE
from gpukern.types import INT64, Array, Scalar, Space, Tile

ROW, COLUMN = 0, 1
"""The axes of a loop nest. SIMD lanes run along the columns."""

Axes = tuple[int | None, ...]
"""For each axis of a tile, the nest's axis that walks it, or `None` if it has one element."""

_PADDED_FROM = 4 * CACHE_LINE


def number(value: int) -> Constant:
    return Constant(INT64, value)


def last_axis(type: Tile) -> int:
    """The last axis that has several elements, if any has."""
    return int(type.ndim == 2 and type.shape[1] > 1)


def is_matrix(type: Tile) -> bool:
    return type.ndim == 2 and min(type.shape) > 1


def axes_of(type: Tile, along: int) -> Axes:
    """Those of a nest over the whole tile, with its lanes along one axis."""
    return tuple(
        None if length == 1 else COLUMN if axis == along else ROW
        for axis, length in enumerate(type.shape)
    )


def padded_length(type: Tile, along: int) -> int:
    """A buffer's long rows are an odd number of lines, so that a column meets every cache set."""
    length, itemsize = type.shape[along], type.element.itemsize
    is_padded = is_matrix(type) and length * itemsize >= _PADDED_FROM
    return length + CACHE_LINE // itemsize if is_padded else length


def _room(type: Tile, along: int) -> int:
    """The bytes that a tile takes in a buffer."""
    return type.nbytes // type.shape[along] * padded_length(type, along)


class Memory(NamedTuple):
    """An address and the bytes from row to row, which are known only when the kernel runs."""

    address: Value
    pitch: Value


@dataclass(frozen=True)
class Place:
    type: Tile
    along: int
    """The axis along which elements are adjacent."""
    buffer: Allocation
    window: Memory | None = None
    """If set, the tile is here instead: in an array or, when it meets an edge, in `buffer`."""

    @property
    def axes(self) -> Axes:
        return axes_of(self.type, self.along)

    @property
    def fits(self) -> bool:
        is_long_enough = self.buffer.nbytes >= _room(self.type, self.along)
        return is_long_enough and self.buffer.element is self.type.element

    @property
    def pitch(self) -> Value:
        if self.window:
            return self.window.pitch
        return number(padded_length(self.type, self.along) * self.type.element.itemsize)

    def strides(self, axes: Axes) -> dict[int, Value]:
        """The bytes from element to element, for each axis of the nest that walks the tile."""
        step = number(self.type.element.itemsize)
        return {
            walked: step if axis == self.along else self.pitch
            for axis, walked in enumerate(axes)
            if walked is not None
        }

    def address(self, builder: Builder) -> Value:
        return self.window.address if self.window else address_of(builder, self.buffer)


def array_of(builder: Builder, buffer: Allocation) -> Value:
    return builder.op("allocate", type=Array(buffer.element, 1, Space.SHARED), attribute=buffer)


def address_of(builder: Builder, buffer: Allocation) -> Value:
    return builder.op("address", array_of(builder, buffer), ZERO)


def new_buffer(element: Scalar, length: int, name: str) -> Allocation:
    return Allocation(Space.SHARED, element, (length,), name)


class Pool:
    """A kernel's buffers. Each serves one tile after another."""

    def __init__(self) -> None:
        self.buffers: list[Allocation] = []

    def place(self, type: Tile, along: int, busy: Container[Allocation]) -> Place:
        """In the smallest buffer that is free and not far too large, or else in a new one."""
        nbytes = _room(type, along)
        places = (Place(type, along, each) for each in self.buffers if each not in busy)
        fitting = [each for each in places if each.fits and each.buffer.nbytes <= 4 * nbytes]
        if fitting:
            return min(fitting, key=lambda each: each.buffer.nbytes)
        self.buffers.append(new_buffer(type.element, nbytes // type.element.itemsize, "buffer"))
        return Place(type, along, self.buffers[-1])
