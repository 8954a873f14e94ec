"""Functions that read or write the elements that indices or masks choose."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpukern.algorithms.compaction import nonzero as _nonzero
from gpukern.algorithms.gather import gather, scatter
from gpukern.arrays import DeviceArray
from gpukern.fusion import fuse
from gpukern.numpy.creation import arange, empty
from gpukern.numpy.operands import ArrayLike, array_of, arrays_of, into, operands, require_array
from gpukern.numpy.views import flattened, unstack

__all__ = ["gather", "scatter"]  # for `DeviceArray`, which reaches them through this namespace


def take(
    x: ArrayLike,
    indices: ArrayLike,
    /,
    axis: int | None = None,
    out: DeviceArray | None = None,
    mode: str = "raise",
) -> DeviceArray:
    """The elements at indices along an axis, or by default of the flattened array.

    `mode` may be "wrap" or "clip", which bring every index within the axis.
    """
    array, places = arrays_of(x, indices)
    array, axis = flattened(array, axis)
    if places.dtype.kind == "b" or not places.size:  # not a mask, as it would be in an index
        places = places.astype(np.int64)
    if mode != "raise" and places.dtype.kind in "iu":
        places = _brought_within(places.astype(np.int64, copy=False), array.shape[axis], mode)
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


def ravel_multi_index(
    multi_index: Sequence[ArrayLike], dims: Sequence[int], /, mode: str = "raise"
) -> DeviceArray:
    """For an index along each axis of a shape, the index into the flattened array.

    >>> import gpukern.numpy as xp
    >>> print(xp.ravel_multi_index(([0, 1], [2, 5]), (2, 3), mode="wrap"))
    [2 5]
    """
    is_array = isinstance(multi_index, DeviceArray)
    parts = unstack(multi_index) if is_array else arrays_of(*multi_index)
    if not parts or len(parts) != len(dims):
        raise ValueError(f"the shape {dims} needs an index for each axis, and has {len(parts)}")
    if math.prod(map(int, dims)) >= 2**63:
        raise ValueError(f"an array of shape {dims} has too many elements for an int64 index")
    flat: Any = 0
    is_outside: Any = False
    for part, extent in zip(parts, map(operator.index, dims), strict=True):
        if part.dtype.kind not in "biu":
            raise TypeError(f"indices must be integers, not {part.dtype}")
        index = part.astype(np.int64, copy=False)
        if mode != "raise":
            index = _brought_within(index, extent, mode)
        if mode == "raise" or extent <= 0:
            is_outside = is_outside | (index < 0) | (index >= extent)
        flat = flat * extent + index
    if np.any(is_outside):
        raise ValueError(f"an index is out of bounds for an array of shape {dims}")
    return array_of(flat)


def _brought_within(indices: DeviceArray, extent: int, mode: str) -> Any:
    if mode not in ("wrap", "clip"):
        raise ValueError(f"mode must be 'raise', 'wrap' or 'clip', not {mode!r}")
    return indices % max(extent, 1) if mode == "wrap" else indices.clip(0, max(extent - 1, 0))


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
