"""Where a tile's elements lie: in a buffer of scratch memory, or still in the array they are of."""

from __future__ import annotations

from collections.abc import Container
from typing import NamedTuple, TypeVar

from gpukern.ir import ZERO, Allocation, Builder, Constant, Value
from gpukern.structs import dataclass
from gpukern.targets.cpu.costs import CACHE_LINE
from gpukern.types import INT64, Array, Scalar, Space, Tile

ROW, COLUMN, DEPTH = range(3)
"""The axes of a loop nest. SIMD lanes run along the columns, and only a product has depth."""

Axes = tuple[int | None, ...]
"""For each axis of a tile, the nest's axis that walks it, or `None` if it has one element."""

_PADDED_FROM = 4 * CACHE_LINE
_Item = TypeVar("_Item")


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
    """Rows of adjacent elements: their address, and the bytes from one to the next."""

    address: Value
    pitch: Value


class Direct(NamedTuple):
    """The part of a tile that routines read or write in the array itself."""

    memory: Memory
    limits: tuple[Value, Value] | None
    """Its rows and columns. Each is the tile's extent or a multiple of `WARP_SIZE`, so that no gang
    lies across it. Without limits, `memory` has the whole tile, and may be the buffer's."""


@dataclass(frozen=True)
class Place:
    type: Tile
    along: int
    """The axis along which elements are adjacent."""
    buffer: Allocation
    direct: Direct | None = None
    """If set, the buffer has only the rest of the tile."""

    @property
    def axes(self) -> Axes:
        return axes_of(self.type, self.along)

    @property
    def fits(self) -> bool:
        is_long_enough = self.buffer.nbytes >= _room(self.type, self.along)
        return is_long_enough and self.buffer.element is self.type.element

    @property
    def pitch(self) -> int:
        return padded_length(self.type, self.along) * self.type.element.itemsize

    def by_nest_axis(self, axes: Axes, rows: _Item, columns: _Item) -> dict[int, _Item]:
        """Something of the place's rows and of its columns, each for the axis that walks them."""
        items = (columns if axis == self.along else rows for axis in range(len(axes)))
        return {axis: item for axis, item in zip(axes, items, strict=True) if axis is not None}

    def strides(self, axes: Axes) -> dict[int, int]:
        """Those of the buffer, in bytes."""
        return self.by_nest_axis(axes, self.pitch, self.type.element.itemsize)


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
