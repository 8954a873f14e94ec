"""Arithmetic on shapes and strides: NumPy's memory orders, broadcasting and overlap."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from gpukern.runtime.device import Device
from gpukern.runtime.views import View

Shape = tuple[int, ...]
Order = tuple[int, ...] | None
"""The axes from the sparsest in memory to the densest; `None` for C order."""


def dense_strides(shape: Shape, order: Order, itemsize: int) -> Shape:
    strides, size = [0] * len(shape), itemsize
    for axis in reversed(order or range(len(shape))):
        strides[axis] = size
        size *= shape[axis]
    return tuple(strides)


def order_of_copy(view: View, letter: str) -> Order:
    """What NumPy's `order=` means for a new array that is modelled on this one."""
    axes = range(len(view.shape))
    match letter.upper() if isinstance(letter, str) else letter:
        case "C":
            return None
        case "F":
            return tuple(reversed(axes))
        case "A":
            return order_of_copy(view, "F" if is_fortran(view) else "C")
        case "K":
            return _order_in_memory(view.shape, view.strides)
    raise ValueError(f"order must be one of 'C', 'F', 'A' or 'K', not {letter!r}")


@functools.lru_cache(maxsize=1024)
def _order_in_memory(shape: Shape, strides: Shape) -> Order:
    return normalised(shape, sorted(range(len(shape)), key=lambda axis: -abs(strides[axis])))


def is_fortran(view: View) -> bool:
    """Whether it is contiguous in Fortran order, and not in C order too."""
    strides = [step for extent, step in zip(view.shape, view.strides, strict=True) if extent > 1]
    return len(strides) > 1 and view.is_dense() and strides == sorted(map(abs, strides))


def broadcast_strides(shape: Shape, strides: Shape, rank: int) -> Shape:
    """The strides of an array that is broadcast to a rank: 0 along what it lacks or stretches."""
    own = (0 if extent == 1 else step for extent, step in zip(shape, strides, strict=True))
    return *[0] * (rank - len(shape)), *own


def broadcast(view: View, shape: Shape) -> View:
    """As `np.broadcast_to`, for a shape that is known to fit."""
    strides = broadcast_strides(view.shape, view.strides, len(shape))
    return view._replace(shape=shape, strides=strides)


def merged_axes(shape: Shape, views: Sequence[View], leader: int = 0) -> tuple[Shape, list[Shape]]:
    """As few axes as cover the shape, with the leader's densest last, and each view's strides."""
    axes = [(size, [view.strides[axis] for view in views]) for axis, size in enumerate(shape)]
    merged: list[tuple[int, list[int]]] = []
    for size, strides in sorted(axes, key=lambda axis: -abs(axis[1][leader])):
        if merged and size != 1 and merged[-1][1] == [size * stride for stride in strides]:
            merged[-1] = merged[-1][0] * size, strides
        elif size != 1:
            merged.append((size, strides))
    sizes, columns = zip(*(merged or [(1, [0] * len(views))]), strict=True)
    return sizes, list(zip(*columns, strict=True))


@functools.lru_cache(maxsize=1024)
def order_of_operands(shape: Shape, *operands: tuple[Shape, Shape]) -> Order:
    """As NumPy's iterator sorts: two axes leave C order if all operands that have both agree.

    Each operand is its shape, which broadcasts, and its strides.
    """
    strides = [broadcast_strides(*operand, len(shape)) for operand in operands]
    densest_first: list[int] = []
    for axis in reversed(range(len(shape))):
        place = len(densest_first)
        for at, other in reversed([*enumerate(densest_first)]):
            votes = [abs(s[axis]) < abs(s[other]) for s in strides if s[axis] and s[other]]
            if not all(votes):
                break
            place = at if votes else place
        densest_first.insert(place, axis)
    return normalised(shape, densest_first[::-1])


def normalised(shape: Shape, axes: Sequence[int]) -> Order:
    """One spelling for each order, whatever becomes of the axes of extent 1."""
    long = [axis for axis in axes if shape[axis] != 1]
    if long == sorted(long):
        return None
    return (*long, *(axis for axis, extent in enumerate(shape) if extent == 1))


def may_overlap_itself(array: Any) -> bool:
    """Whether two indices of an array or a view might reach one byte, as in a sliding window.

    Threads would race to write such an array, and NumPy writes it in order.
    """
    reach = array.dtype.itemsize
    for stride, extent in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if extent > 1 and stride < reach:
            return 0 not in array.shape
        reach += stride * (extent - 1)
    return False


def identity_of(view: View) -> tuple[object, ...]:
    """Equal for two arrays if they are the same elements in the same arrangement."""
    return view[:5]


class Extent(NamedTuple):
    """The bytes from the lowest of an array to its highest. `device` is `None` for host memory."""

    device: Device | None
    start: int
    end: int

    @classmethod
    def of(cls, view: View) -> Extent:
        return cls(view.device if view.device and not view.device.is_host else None, *view.span())

    def meets(self, other: Extent) -> bool:
        return self.device is other.device and self.start < other.end and other.start < self.end
