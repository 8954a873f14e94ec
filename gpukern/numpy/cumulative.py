"""Running totals, and the differences that undo them."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import DTypeLike

from gpukern.algorithms.scan import accumulate
from gpukern.arrays import DeviceArray
from gpukern.numpy.joining import concat
from gpukern.numpy.operands import ArrayLike, array_of, arrays_of, into, operand
from gpukern.numpy.views import broadcast_to, part_of


def cumsum(
    x: ArrayLike,
    /,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    out: DeviceArray | None = None,
) -> DeviceArray:
    """The running sums along an axis, or by default of the flattened array."""
    return into(out, accumulate(np.add, array_of(x), axis, dtype))


def cumprod(
    x: ArrayLike,
    /,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    out: DeviceArray | None = None,
) -> DeviceArray:
    """The running products along an axis, or by default of the flattened array."""
    return into(out, accumulate(np.multiply, array_of(x), axis, dtype))


def cumulative_sum(
    x: ArrayLike,
    /,
    *,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    out: DeviceArray | None = None,
    include_initial: bool = False,
) -> DeviceArray:
    """The running sums along an axis, which may start with the zero before the first.

    >>> import gpukern.numpy as xp
    >>> print(xp.cumulative_sum(xp.asarray([3, 0, 2]), include_initial=True))
    [0 3 3 5]
    """
    return into(out, accumulate(np.add, _with_axis(x, axis), axis, dtype, include_initial))


def cumulative_prod(
    x: ArrayLike,
    /,
    *,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    out: DeviceArray | None = None,
    include_initial: bool = False,
) -> DeviceArray:
    """The running products along an axis, which may start with the one before the first."""
    return into(out, accumulate(np.multiply, _with_axis(x, axis), axis, dtype, include_initial))


def diff(
    x: ArrayLike,
    /,
    n: int = 1,
    axis: int = -1,
    prepend: ArrayLike = None,
    append: ArrayLike = None,
) -> DeviceArray:
    """Each element less the one before it, `n` times over, after any others have been joined on."""
    if n < 0:
        raise ValueError(f"the order must not be negative, and is {n}")
    array = operand(x)
    axis = normalize_axis_index(axis, array.ndim)
    if n and (prepend is not None or append is not None):
        end = *array.shape[:axis], 1, *array.shape[axis + 1 :]
        parts = arrays_of(*(part for part in (prepend, array, append) if part is not None))
        array = concat([part if part.ndim else broadcast_to(part, end) for part in parts], axis)
    difference: Any = np.not_equal if array.dtype.kind == "b" else np.subtract
    for _ in range(n):
        array = difference(part_of(array, axis, 1, None), part_of(array, axis, None, -1))
    return array


def _with_axis(x: ArrayLike, axis: int | None) -> DeviceArray:
    if (array := array_of(x)).ndim > 1 and axis is None:
        raise ValueError(f"an array of shape {array.shape} needs an axis to accumulate along")
    return array
