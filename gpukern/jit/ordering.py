"""The order of an array's axes in memory, as NumPy chooses it for a copy or a ufunc's result."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpukern.jit import transfer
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


def allocate(device: Device, shape: Shape, dtype: np.dtype[Any], order: Order) -> View:
    view = transfer.allocate(device, shape, dtype)
    return view._replace(strides=dense_strides(shape, order, dtype.itemsize)) if order else view


def copy(source: View, device: Device, dtype: np.dtype[Any], letter: str = "K") -> View:
    result = allocate(device, source.shape, dtype, order_of_copy(source, letter))
    transfer.assign(result, source)
    return result


def order_of_copy(view: View, letter: str) -> Order:
    """What NumPy's `order=` means for a new array that is modelled on this one."""
    axes = range(len(view.shape))
    match letter.upper() if isinstance(letter, str) else letter:
        case "C":
            return None
        case "F":
            return normalised(view.shape, axes[::-1])
        case "A":
            return order_of_copy(view, "F" if is_only_fortran(view) else "C")
        case "K":
            return normalised(view.shape, sorted(axes, key=lambda axis: -abs(view.strides[axis])))
    raise ValueError(f"order must be one of 'C', 'F', 'A' or 'K', not {letter!r}")


def is_only_fortran(view: View) -> bool:
    return transfer.is_fortran(view) and view.span()[0] == view.address


def order_of_operands(shape: Shape, strides: Sequence[Shape]) -> Order:
    """As NumPy's iterator sorts: two axes leave C order if all operands that have both agree.

    An operand's stride is zero along an axis that it lacks, or along which it has one element.
    """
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


def may_overlap_itself(shape: Shape, strides: Shape, itemsize: int) -> bool:
    """Whether two indices might reach one byte, as in a sliding window."""
    reach = itemsize
    for stride, extent in sorted(zip(map(abs, strides), shape, strict=True)):
        if extent > 1 and stride < reach:
            return 0 not in shape
        reach += stride * (extent - 1)
    return False
