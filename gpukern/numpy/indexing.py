"""Functions that read or write the elements that indices or masks choose."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpukern.algorithms.compaction import nonzero as _nonzero
from gpukern.algorithms.gather import gather, scatter
from gpukern.arrays import DeviceArray
from gpukern.fusion import fuse
from gpukern.numpy.creation import arange, empty
from gpukern.numpy.operands import ArrayLike, array_of, arrays_of, into, operands, require_array
from gpukern.numpy.views import flattened

__all__ = ["gather", "scatter"]  # for `DeviceArray`, which reaches them through this namespace


def take(
    x: ArrayLike, indices: ArrayLike, /, axis: int | None = None, out: DeviceArray | None = None
) -> DeviceArray:
    """The elements at indices along an axis, or by default of the flattened array."""
    array, places = arrays_of(x, indices)
    array, axis = flattened(array, axis)
    if places.dtype.kind == "b" or not places.size:  # not a mask, as it would be in an index
        places = places.astype(np.int64)
    return into(out, gather(array, (*[slice(None)] * axis, places)))


def take_along_axis(x: ArrayLike, indices: ArrayLike, /, axis: int | None = -1) -> DeviceArray:
    """From each line along an axis, the elements that the same line of `indices` names."""
    array, places = arrays_of(x, indices)
    array, axis = flattened(array, axis)
    return gather(array, _along_axis(array, places, axis))


def put_along_axis(x: DeviceArray, indices: ArrayLike, values: ArrayLike, /, axis: int) -> None:
    """Overwrites the elements that `take_along_axis` would read."""
    require_array("x", x)
    array, places = arrays_of(x, indices)
    axis = np.lib.array_utils.normalize_axis_index(axis, array.ndim)
    scatter(array, _along_axis(array, places, axis), values)


def copyto(target: DeviceArray, source: ArrayLike, /, *, where: ArrayLike = True) -> None:
    """Overwrites an array with another, or only where a mask is true."""
    require_array("target", target)
    target, source, mask = operands(target, source, where)
    if not np.can_cast(given := np.result_type(target, source), target.dtype, "same_kind"):
        raise TypeError(f"cannot cast {given} to {target.dtype} according to the rule 'same_kind'")
    if mask is True:
        target[...] = source
    else:
        _assign_where(target, source, mask)


def nonzero(x: ArrayLike, /) -> tuple[DeviceArray, ...]:
    """The indices of the elements that are not zero, an array for each axis."""
    return _nonzero(array_of(x))


def flatnonzero(x: ArrayLike, /) -> DeviceArray:
    """The indices of the elements that are not zero, in the flattened array."""
    return _nonzero(array_of(x).ravel())[0]


def argwhere(x: ArrayLike, /) -> DeviceArray:
    """A row of indices for each element that is not zero."""
    indices = nonzero(x)
    rows = empty((indices[0].size, len(indices)), np.int64, device=indices[0].device)
    for axis, column in enumerate(indices):
        rows[:, axis] = column
    return rows


def where(condition: ArrayLike, x1: ArrayLike = None, x2: ArrayLike = None, /) -> Any:
    """`x1` where the condition holds, and `x2` elsewhere. With neither, it is `nonzero`.

    >>> import gpukern.numpy as xp
    >>> x = xp.arange(4)
    >>> print(xp.where(x > 1, x, -1))
    [-1 -1  2  3]
    """
    if x1 is None and x2 is None:
        return nonzero(condition)
    if x1 is None or x2 is None:
        raise ValueError("either both or neither of x1 and x2 should be given")
    return np.where(*operands(condition, x1, x2))


def unravel_index(indices: ArrayLike, /, shape: tuple[int, ...]) -> tuple[DeviceArray, ...]:
    """For indices into a flattened array of a shape, the index along each axis."""
    rest = array_of(indices)
    if rest.dtype.kind not in "iu":
        raise TypeError(f"indices must be integers, not {rest.dtype}")
    rest, found = rest.astype(np.int64, copy=False), []
    for extent in reversed(shape):
        rest, index = divmod(rest, extent)
        found.append(index)
    if rest.any() or (rest.size and 0 in shape):
        raise ValueError(f"an index is out of bounds for an array of shape {shape}")
    return tuple(reversed(found))


def _along_axis(x: DeviceArray, indices: DeviceArray, axis: int) -> tuple[DeviceArray, ...]:
    if indices.dtype.kind not in "iu":
        raise IndexError(f"indices must be integers, not {indices.dtype}")
    if indices.ndim != x.ndim:
        raise ValueError(f"indices must have the array's {x.ndim} axes, and have {indices.ndim}")
    return tuple(
        indices
        if other == axis
        else arange(extent, device=x.device).reshape(extent, *[1] * (x.ndim - other - 1))
        for other, extent in enumerate(x.shape)
    )


@fuse
def _assign_where(target: Any, source: Any, mask: Any) -> None:
    is_array = isinstance(source, DeviceArray)
    new = source.astype(target.dtype, copy=False) if is_array else target.dtype.type(source)
    target[...] = np.where(mask, new, target)
