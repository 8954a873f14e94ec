"""Functions that give the same elements in another arrangement, as a view wherever NumPy does."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from gpukern.arrays import DeviceArray
from gpukern.numpy.operands import ArrayLike, Axes, Shape, array_of, arrays_of, operand, viewed


def broadcast_to(x: ArrayLike, /, shape: Shape) -> DeviceArray:
    """A read-only view with a larger shape."""
    return viewed(np.broadcast_to, x, shape)


def broadcast_arrays(*arrays: ArrayLike) -> list[DeviceArray]:
    """The arrays with one shape. Those that had another become read-only views."""
    found = arrays_of(*arrays)
    common = np.broadcast_shapes(*(each.shape for each in found))
    return [each if each.shape == common else broadcast_to(each, common) for each in found]


def expand_dims(x: ArrayLike, /, axis: int | tuple[int, ...] = 0) -> DeviceArray:
    """A view with a new axis of extent 1."""
    return viewed(np.expand_dims, x, axis)


def squeeze(x: ArrayLike, /, axis: Axes = None) -> DeviceArray:
    """A view without some axes of extent 1, by default all."""
    return viewed(np.squeeze, x, axis)


def flip(x: ArrayLike, /, axis: Axes = None) -> DeviceArray:
    """A view that runs backwards along some axes, by default all."""
    array = operand(x)
    if not array.ndim and axis in (None, ()):  # NumPy would read the element.
        return array
    return viewed(np.flip, array, axis)


def fliplr(x: ArrayLike, /) -> DeviceArray:
    """A view with the columns reversed."""
    return flip(x, 1)


def flipud(x: ArrayLike, /) -> DeviceArray:
    """A view with the rows reversed."""
    return flip(x, 0)


def moveaxis(
    x: ArrayLike, source: int | Sequence[int], destination: int | Sequence[int]
) -> DeviceArray:
    """A view with some axes in new places, and the others in their old order."""
    return viewed(np.moveaxis, x, source, destination)


def permute_dims(x: ArrayLike, /, axes: Sequence[int] | None = None) -> DeviceArray:
    """A view with the axes in a given order, by default reversed."""
    return viewed(np.transpose, x, axes)


def swapaxes(x: ArrayLike, /, axis1: int, axis2: int) -> DeviceArray:
    """A view in which two axes have changed places."""
    return viewed(np.swapaxes, x, axis1, axis2)


def matrix_transpose(x: ArrayLike, /) -> DeviceArray:
    """A view in which the last two axes have changed places."""
    return operand(x).mT


def diagonal(x: ArrayLike, /, offset: int = 0, axis1: int = 0, axis2: int = 1) -> DeviceArray:
    """A read-only view, whose last axis runs along a diagonal of two others."""
    return viewed(np.diagonal, array_of(x), offset, axis1, axis2)


def reshape(
    x: ArrayLike, /, shape: Shape, order: str = "C", *, copy: bool | None = None
) -> DeviceArray:
    """The elements in another shape: a view if there is one, unless `copy` says which."""
    array = operand(x)
    if copy is False:
        return array_of(array)._viewed(lambda a: a.reshape(shape, order=order, copy=False))  # type: ignore[call-overload]
    if copy:
        array = array.copy(order)
    return array.reshape(shape) if order == "C" else array.reshape(shape, order=order)


def ravel(x: ArrayLike, /, order: str = "C") -> DeviceArray:
    """The elements along one axis: a view if they lie densely, or else a copy."""
    return operand(x).ravel() if order == "C" else array_of(x).ravel(order)


def atleast_1d(x: ArrayLike, /) -> DeviceArray:
    """The array, or a view with one axis if it has none."""
    array = operand(x)
    return array if array.ndim else array[None]


def atleast_2d(x: ArrayLike, /) -> DeviceArray:
    """The array, or a view of it as one row."""
    array = atleast_1d(x)
    return array if array.ndim > 1 else array[None]


def unstack(x: ArrayLike, /, *, axis: int = 0) -> tuple[DeviceArray, ...]:
    """A view for each index along an axis."""
    array = moveaxis(x, axis, 0)
    return tuple(array[index, ...] for index in range(len(array)))


def array_split(x: ArrayLike, sections: int | Sequence[int], /, axis: int = 0) -> list[DeviceArray]:
    """Views of a number of nearly equal parts of an axis, or of the parts between given indices."""
    array = operand(x)
    axis = normalize_axis_index(axis, array.ndim)
    if np.ndim(sections):
        cuts: list[int | None] = [0, *np.asarray(sections).tolist(), None]
    else:
        if (count := operator.index(sections)) < 1:  # type: ignore[arg-type]
            raise ValueError(f"the number of sections must be positive, and is {count}")
        each, longer = divmod(array.shape[axis], count)
        cuts = [part * each + min(part, longer) for part in range(count + 1)]
    return [part_of(array, axis, start, stop) for start, stop in itertools.pairwise(cuts)]


def split(x: ArrayLike, sections: int | Sequence[int], /, axis: int = 0) -> list[DeviceArray]:
    """As `array_split`, but a number of sections must divide the axis."""
    parts = array_split(x, sections, axis)
    if not np.ndim(sections) and parts[0].shape != parts[-1].shape:
        raise ValueError("array split does not result in an equal division")
    return parts


def part_of(x: DeviceArray, axis: int, start: int | None, stop: int | None) -> DeviceArray:
    """A slice along an axis, which must not be negative."""
    part: DeviceArray = x[(*[slice(None)] * axis, slice(start, stop))]
    return part


def flattened(x: DeviceArray, axis: Any) -> tuple[DeviceArray, int]:
    """An array and its axis counted from the front. `None` means all elements, as a vector."""
    if axis is None:
        return (x if x.ndim == 1 else x.reshape(x.size)), 0
    return x, normalize_axis_index(axis, x.ndim)
