"""Functions that reduce axes, by default all. A result of one number is a 0-d array.

`where` is a mask of the elements that count, and `initial` is one more that always does.
"""

from __future__ import annotations

import math
from typing import Any, cast

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import DTypeLike

from gpukern.algorithms.extremes import index_of_extreme
from gpukern.arrays import DeviceArray
from gpukern.fusion import fuse
from gpukern.numpy.creation import full
from gpukern.numpy.operands import ArrayLike, Axes, array_of, arrays_of, into, operand, operands
from gpukern.numpy.views import flattened, moveaxis

Out = DeviceArray | None
_COMBINERS: dict[Any, np.ufunc] = {
    np.sum: np.add,
    np.prod: np.multiply,
    np.max: np.maximum,
    np.min: np.minimum,
    np.all: np.logical_and,
    np.any: np.logical_or,
}


def sum(
    x: ArrayLike,
    /,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: Out = None,
    keepdims: bool = False,
    *,
    initial: ArrayLike = None,
    where: ArrayLike = True,
) -> DeviceArray:
    """The sum. Integers and bools are summed in 64 bits.

    >>> import gpukern.numpy as xp
    >>> print(xp.sum(xp.ones((2, 3)), axis=1))
    [3. 3.]
    """
    return _reduce(np.sum, x, out, initial, where, axis=axis, dtype=dtype, keepdims=keepdims)


def prod(
    x: ArrayLike,
    /,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: Out = None,
    keepdims: bool = False,
    *,
    initial: ArrayLike = None,
    where: ArrayLike = True,
) -> DeviceArray:
    """The product. Integers and bools are multiplied in 64 bits."""
    return _reduce(np.prod, x, out, initial, where, axis=axis, dtype=dtype, keepdims=keepdims)


def mean(
    x: ArrayLike,
    /,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: Out = None,
    keepdims: bool = False,
    *,
    where: ArrayLike = True,
) -> DeviceArray:
    """The arithmetic mean."""
    return _reduce(np.mean, x, out, None, where, axis=axis, dtype=dtype, keepdims=keepdims)


def var(
    x: ArrayLike,
    /,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: Out = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    correction: float = 0.0,
) -> DeviceArray:
    """The variance. Its divisor is the count less `correction`, which NumPy calls `ddof`."""
    return _spread(np.var, x, out, ddof, correction, axis=axis, dtype=dtype, keepdims=keepdims)


def std(
    x: ArrayLike,
    /,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: Out = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    correction: float = 0.0,
) -> DeviceArray:
    """The standard deviation, which is the root of `var`."""
    return _spread(np.std, x, out, ddof, correction, axis=axis, dtype=dtype, keepdims=keepdims)


def max(
    x: ArrayLike,
    /,
    axis: Axes = None,
    out: Out = None,
    keepdims: bool = False,
    *,
    initial: ArrayLike = None,
    where: ArrayLike = True,
) -> DeviceArray:
    """The greatest element, or NaN if there is one."""
    return _reduce(np.max, x, out, initial, where, axis=axis, keepdims=keepdims)


def min(
    x: ArrayLike,
    /,
    axis: Axes = None,
    out: Out = None,
    keepdims: bool = False,
    *,
    initial: ArrayLike = None,
    where: ArrayLike = True,
) -> DeviceArray:
    """The least element, or NaN if there is one."""
    return _reduce(np.min, x, out, initial, where, axis=axis, keepdims=keepdims)


def all(
    x: ArrayLike,
    /,
    axis: Axes = None,
    out: Out = None,
    keepdims: bool = False,
    *,
    where: ArrayLike = True,
) -> DeviceArray:
    """Whether every element is true."""
    return _reduce(np.all, x, out, None, where, axis=axis, keepdims=keepdims)


def any(
    x: ArrayLike,
    /,
    axis: Axes = None,
    out: Out = None,
    keepdims: bool = False,
    *,
    where: ArrayLike = True,
) -> DeviceArray:
    """Whether some element is true."""
    return _reduce(np.any, x, out, None, where, axis=axis, keepdims=keepdims)


def argmax(
    x: ArrayLike, /, axis: int | None = None, out: Out = None, *, keepdims: bool = False
) -> DeviceArray:
    """The index of the first NaN, or else of the first greatest element.

    >>> import gpukern.numpy as xp
    >>> print(xp.argmax(xp.asarray([[3, 7, 7], [9, 1, 2]]), axis=1))
    [1 0]
    """
    return into(out, _index_of("argmax", array_of(x), axis, keepdims))


def argmin(
    x: ArrayLike, /, axis: int | None = None, out: Out = None, *, keepdims: bool = False
) -> DeviceArray:
    """The index of the first NaN, or else of the first least element."""
    return into(out, _index_of("argmin", array_of(x), axis, keepdims))


def count_nonzero(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> DeviceArray:
    """The number of elements that are not zero."""
    return cast("DeviceArray", _count_true(operand(x), axis, keepdims))


def ptp(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> DeviceArray:
    """The greatest element less the least."""
    return cast("DeviceArray", _range(operand(x), axis, keepdims))


def average(
    x: ArrayLike, /, axis: Axes = None, weights: ArrayLike = None, *, keepdims: bool = False
) -> DeviceArray:
    """The mean, with weights of the array's shape or as long as one axis."""
    if weights is None:
        return mean(x, axis, keepdims=keepdims)
    array, given = arrays_of(x, weights)
    if given.shape != array.shape:
        if not isinstance(axis, int) or given.shape != (array.shape[axis],):
            raise ValueError(f"weights of shape {given.shape} fit neither the array nor the axis")
        given = moveaxis(given.reshape(given.size, *[1] * (array.ndim - 1)), 0, axis)
    dtype = np.result_type(array, given, np.float64 if array.dtype.kind in "biu" else array)
    return cast("DeviceArray", _weighted_mean(array, given, dtype, axis, keepdims))


def nansum(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> DeviceArray:
    """The sum of the elements that are not NaN."""
    return cast("DeviceArray", _sum_of_numbers(operand(x), axis, keepdims))


def nanmean(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> DeviceArray:
    """The mean of the elements that are not NaN."""
    if (array := operand(x)).dtype.kind in "biu":
        return mean(array, axis, keepdims=keepdims)
    return cast("DeviceArray", _mean_of_numbers(array, axis, keepdims))


def nanmax(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> DeviceArray:
    """The greatest element that is not NaN, if there is one."""
    return cast("DeviceArray", _extreme_number(np.max, -np.inf, operand(x), axis, keepdims))


def nanmin(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> DeviceArray:
    """The least element that is not NaN, if there is one."""
    return cast("DeviceArray", _extreme_number(np.min, np.inf, operand(x), axis, keepdims))


def nanvar(
    x: ArrayLike, /, axis: Axes = None, *, ddof: float = 0, keepdims: bool = False
) -> DeviceArray:
    """The variance of the elements that are not NaN."""
    if (array := operand(x)).dtype.kind in "biu":
        return var(array, axis, ddof=ddof, keepdims=keepdims)
    return cast("DeviceArray", _variance_of_numbers(array, axis, ddof, keepdims))


def nanstd(
    x: ArrayLike, /, axis: Axes = None, *, ddof: float = 0, keepdims: bool = False
) -> DeviceArray:
    """The root of `nanvar`."""
    return cast("DeviceArray", np.sqrt(nanvar(x, axis, ddof=ddof, keepdims=keepdims)))


def _reduce(
    function: Any, x: ArrayLike, out: Out, initial: ArrayLike, where: ArrayLike, **options: Any
) -> DeviceArray:
    if where is True and initial is None:
        return into(out, function(operand(x), **options))
    array, mask = operands(operand(x), where)
    if (kind := np.result_type(mask)).kind != "b":
        raise TypeError(f"where must be a mask of bools, not {kind}")
    if np.broadcast_shapes(np.shape(mask), array.shape) != array.shape:
        raise ValueError(f"where has shape {np.shape(mask)}, and the array {array.shape}")
    if function is np.mean:
        return into(out, _mean_where(array, mask, **options))
    # An array of nothing has NumPy choose the result's dtype.
    ufunc = _COMBINERS[function]
    dtype = ufunc.reduce(np.empty(0, array.dtype), dtype=options.get("dtype"), initial=0).dtype
    if initial is None and ufunc.identity is None:
        raise ValueError(f"{function.__name__} has no identity, so `where` needs an `initial`")
    if np.ndim(initial):
        raise ValueError(f"initial must be one number, and has shape {np.shape(initial)}")
    first = full((), ufunc.identity if initial is None else initial, dtype, device=array.device)
    if not array.size:
        shape = np.any(np.empty(array.shape), options["axis"], keepdims=options["keepdims"]).shape
        return into(out, full(shape, first, dtype))
    return into(out, _reduce_where(ufunc, array, mask, first, options["axis"], options["keepdims"]))


def _spread(
    function: Any, x: ArrayLike, out: Out, ddof: float, correction: float, **options: Any
) -> DeviceArray:
    if ddof and correction:
        raise ValueError("ddof and correction mean the same, so give only one")
    array, axis, lost = operand(x), options["axis"], float(ddof or correction)
    axes = range(array.ndim) if axis is None else normalize_axis_tuple(axis, array.ndim)
    if lost >= math.prod(array.shape[each] for each in axes):
        return into(out, function(array, **options) * np.nan)
    return into(out, function(array, ddof=lost, **options))


def _index_of(name: str, x: DeviceArray, axis: int | None, keepdims: bool) -> DeviceArray:
    if x.dtype.kind == "c":
        raise TypeError("complex numbers have no order; take their abs or their real parts")
    lines, along = flattened(x, axis)
    if not lines.shape[along]:
        raise ValueError(f"attempt to get {name} of an empty sequence")
    found = index_of_extreme(lines, along, is_least=name == "argmin")
    if not keepdims:
        return found
    return found.reshape([1 if axis is None or at == along else n for at, n in enumerate(x.shape)])


@fuse
def _reduce_where(ufunc: Any, x: Any, mask: Any, first: Any, axis: Axes, keepdims: bool) -> Any:
    neutral = first if ufunc.identity is None else first.dtype.type(ufunc.identity)
    terms = np.where(mask, x.astype(first.dtype), neutral)
    total = ufunc.reduce(terms, axis, keepdims=keepdims)
    return ufunc(first, total.astype(first.dtype))  # Narrow integers have been summed in 64 bits.


@fuse
def _mean_where(x: Any, mask: Any, axis: Axes, dtype: DTypeLike | None, keepdims: bool) -> Any:
    result = np.result_type(x.dtype, 1.0) if dtype is None else np.dtype(dtype)
    wide = result if result.kind in "biu" else np.promote_types(result, np.float32)
    total = np.where(mask, x.astype(wide), wide.type(0)).sum(axis, keepdims=keepdims)
    count = (mask | np.zeros_like(x, bool)).sum(axis, keepdims=keepdims)
    return (total / count.astype(wide)).astype(result)


@fuse
def _count_true(x: Any, axis: Axes, keepdims: bool) -> Any:
    return np.sum(x != 0, axis, keepdims=keepdims)


@fuse
def _range(x: Any, axis: Axes, keepdims: bool) -> Any:
    return x.max(axis, keepdims=keepdims) - x.min(axis, keepdims=keepdims)


@fuse
def _weighted_mean(x: Any, weights: Any, dtype: Any, axis: Axes, keepdims: bool) -> Any:
    weights = weights.astype(dtype)
    return np.sum(x * weights, axis, keepdims=keepdims) / weights.sum(axis, keepdims=keepdims)


@fuse
def _sum_of_numbers(x: Any, axis: Axes, keepdims: bool) -> Any:
    return np.where(x == x, x, 0).sum(axis, keepdims=keepdims)


@fuse
def _mean_of_numbers(x: Any, axis: Axes, keepdims: bool) -> Any:
    wide = x.astype(np.promote_types(x.dtype, np.float32))
    count = np.sum(x == x, axis, keepdims=keepdims).astype(wide.dtype)
    return (_sum_of_numbers(wide, axis, keepdims) / count).astype(x.dtype)


@fuse
def _variance_of_numbers(x: Any, axis: Axes, ddof: float, keepdims: bool) -> Any:
    wide = x.astype(np.promote_types(x.dtype, np.float32))
    distances = np.where(x == x, abs(wide - _mean_of_numbers(wide, axis, True)), 0)
    count = np.sum(x == x, axis, keepdims=keepdims).astype(distances.dtype) - float(ddof)
    variance = np.sum(distances * distances, axis, keepdims=keepdims) / count
    return np.where(count > 0, variance, np.nan).astype(x.real.dtype)


@fuse
def _extreme_number(extreme: Any, worst: float, x: Any, axis: Axes, keepdims: bool) -> Any:
    if x.dtype.kind in "biu":
        return extreme(x, axis, keepdims=keepdims)
    best = extreme(np.where(x == x, x, worst), axis, keepdims=keepdims)
    return np.where(np.any(x == x, axis, keepdims=keepdims), best, np.nan)
