"""What a ufunc does for groups of elements: those with one index, or those between two."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import DTypeLike, NDArray

from gpukern.algorithms import scan
from gpukern.algorithms.gather import locate
from gpukern.arrays import DeviceArray
from gpukern.jit.kernel import kernel
from gpukern.language import Const, atomic, func, grid
from gpukern.numpy.creation import arange, empty, full, zeros
from gpukern.numpy.indexing import take
from gpukern.numpy.operands import ArrayLike, array_of, arrays_of, operands, require_array
from gpukern.numpy.views import broadcast_to


def update_at(ufunc: np.ufunc, x: DeviceArray, key: Any, values: ArrayLike) -> None:
    """`ufunc.at`, for a function whose updates may come in any order."""
    require_array("x", x)
    name, is_sum = f"{ufunc.__name__}.at", ufunc in (np.add, np.subtract)
    if x.dtype.kind not in "iuf" or x.itemsize < 4:
        raise TypeError(f"{name} takes real numbers of 32 or 64 bits, not {x.dtype}")
    if not np.can_cast(given := np.result_type(x, operands(x, values)[1]), x.dtype, "same_kind"):
        raise TypeError(f"{name} cannot apply {given} to an array of {x.dtype}")
    array = array_of(x)
    if (places := locate(array, key)) is None:
        parts = key if isinstance(key, tuple) else (key,)
        every = arange(x.size, device=x.device).reshape(x.shape)
        places = every[parts if any(part is ... for part in parts) else (*parts, ...)]
    # An integer that does not fit wraps alike before and after a sum, but not a comparison.
    dtype = given if given.kind in "iu" and not is_sum else x.dtype
    terms = full(places.shape, values, dtype, device=x.device)
    dense = array.astype(x.dtype, "C", copy=False)
    launch = (_sum_at if is_sum else _swap_at).forall(math.prod(places.shape))
    launch(ufunc, dense.ravel(), places.ravel(), terms.ravel())
    if dense._view.address != x._view.address:
        x[...] = dense


# These keep their checks, since a graph on a GPU goes on after it has met a bad index.
@kernel
def _sum_at(f: Const, totals: NDArray[Any], places: NDArray[Any], terms: NDArray[Any]) -> None:
    i = grid(1)
    atomic.add(totals, places[i], terms[i] if f is np.add else -terms[i])


@kernel
def _swap_at(f: Const, totals: NDArray[Any], places: NDArray[Any], terms: NDArray[Any]) -> None:
    """Compares and swaps, since there is no atomic product, and `atomic.max` passes over a NaN."""
    place, term = places[grid(1)], terms[grid(1)]
    old = atomic.load(totals, place)
    while _bits(new := totals.dtype.type(f(old, term))) != _bits(old):
        expected, old = old, atomic.cas(totals, place, old, new)
        if _bits(old) == _bits(expected):
            break


@func
def _bits(x: Any) -> Any:
    return x.view(np.uint32 if x.itemsize == 4 else np.uint64)


def reduce_at(
    ufunc: np.ufunc, x: ArrayLike, indices: ArrayLike, axis: int, dtype: DTypeLike | None
) -> DeviceArray:
    """`ufunc.reduceat`, as a segmented scan, so that uneven groups take no longer than even."""
    array, starts = arrays_of(x, indices)
    axis = normalize_axis_index(axis, array.ndim)
    if starts.size and starts.dtype.kind not in "iu":
        raise TypeError(f"the indices of reduceat must be integers, not {starts.dtype}")
    if starts.ndim != 1:
        raise ValueError(f"the indices of reduceat must have one axis, not {starts.ndim}")
    length, device = array.shape[axis], array.device
    is_start = zeros(length, bool, device=device)
    lasts = empty(starts.shape, np.int64, device=device)
    _mark_groups.forall(starts.size)(starts.astype(np.int64, copy=False), is_start, lasts)
    flags = broadcast_to(is_start.reshape(length, *[1] * (array.ndim - axis - 1)), array.shape)
    result, (seed,) = scan.types_of_totals(ufunc, array.dtype, dtype)
    terms = array.astype(result, copy=False).astype(seed.dtype, copy=False)
    combine = _restarting(scan.for_dtype(ufunc, result))
    totals, _ = scan.scan(combine, (terms, flags), (seed, False), axis, exclusive=False)
    return take(totals, lasts, axis).astype(result, copy=False)


@kernel
def _mark_groups(starts: NDArray[Any], is_start: NDArray[Any], lasts: NDArray[Any]) -> None:
    """An empty group has its first element, as in NumPy."""
    i = grid(1)
    start, end = starts[i], starts[i + 1] if i + 1 < starts.size else is_start.size
    if not 0 <= start < is_start.size:
        raise IndexError("an index of reduceat is out of bounds")
    if end < start:
        raise ValueError("the indices of reduceat must not decrease; sort them")
    lasts[i] = max(start, end - 1)
    if start < end:
        is_start[start] = True


@functools.cache
def _restarting(ufunc: np.ufunc) -> Any:
    @func
    def combine(left: Any, right: Any) -> Any:
        """Each is a total, and whether a group has started within it."""
        return right[0] if right[1] else ufunc(left[0], right[0]), left[1] | right[1]

    return combine
