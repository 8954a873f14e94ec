"""Running totals along an axis."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import DTypeLike

from gpukern.algorithms.combiner import Combiner, combiner_of
from gpukern.algorithms.folding import call_on_numbers, call_on_tuples
from gpukern.algorithms.operands import allocate, as_lines, laid_out, transposed
from gpukern.arrays import DeviceArray
from gpukern.jit import ordering, transfer
from gpukern.library.lines import Element
from gpukern.runtime.views import View, view_of_numpy
from gpukern.signature import Options
from gpukern.types import DType, as_dtype, identity_as

_OPTIONS = Options(checks=False, fastmath="strict")
_ON_BOOLS: dict[np.ufunc, np.ufunc] = {np.add: np.logical_or, np.multiply: np.logical_and}


def scan(
    f: Any, arrays: tuple[DeviceArray, ...], identity: Element, axis: int, exclusive: bool
) -> tuple[DeviceArray, ...]:
    """The running totals of arrays of one shape. `f` takes two tuples, and gives one."""
    seed = tuple(identity_as(value, a.dtype) for a, value in zip(arrays, identity, strict=True))
    combiner, axis = combiner_of(f, call_on_tuples), normalize_axis_index(axis, arrays[0].ndim)
    views = scan_with(combiner, [a._view for a in arrays], seed, axis, exclusive)
    return tuple(map(DeviceArray, views))


def scan_with(
    combiner: Combiner, views: list[View], seed: Element, axis: int, exclusive: bool
) -> list[View]:
    dtypes, extent = [view.dtype for view in views], views[0].shape[axis]
    return _scan(combiner, views, dtypes, axis, extent, seed, True, int(exclusive))


def accumulate(
    ufunc: np.ufunc,
    a: DeviceArray,
    axis: int | None,
    dtype: DTypeLike | None,
    include_initial: bool = False,
) -> DeviceArray:
    """`ufunc.accumulate`, with NumPy's default dtype. With no axis, the array is flattened."""
    if axis is None or not a.ndim:
        a, axis = a.ravel(), axis or 0
    axis = normalize_axis_index(axis, a.ndim)
    result, seed = types_of_totals(ufunc, a.dtype, dtype)
    if include_initial and ufunc.identity is None:
        raise ValueError(f"{ufunc.__name__} has no identity to start with")
    ufunc = for_dtype(ufunc, result)
    shift = int(include_initial)
    extent = a.shape[axis] + shift
    [totals] = _scan(_combiner(ufunc), [a._view], [result], axis, extent, seed, False, shift)
    return DeviceArray(totals)


def for_dtype(ufunc: np.ufunc, dtype: DType) -> np.ufunc:
    """The same function, under a name for which kernels give no warning about bools."""
    return _ON_BOOLS.get(ufunc, ufunc) if dtype.kind == "b" else ufunc


def types_of_totals(
    ufunc: np.ufunc, operand: DType, dtype: DTypeLike | None
) -> tuple[DType, Element]:
    """The dtype of the result, and the identity in the type that the totals are kept in."""
    return _types(ufunc, operand, None if dtype is None else as_dtype(dtype))


@functools.cache
def _combiner(ufunc: np.ufunc) -> Combiner:
    return Combiner(ufunc, call_on_numbers, _OPTIONS)


@functools.lru_cache(maxsize=256)
def _types(ufunc: np.ufunc, operand: DType, dtype: DType | None) -> tuple[DType, Element]:
    result = ufunc.accumulate(np.empty(0, operand if dtype is None else dtype), dtype=dtype).dtype
    kept = result
    if result.itemsize < 4 and result.kind != "b":
        kept = np.dtype(np.int32 if result.kind in "iu" else np.float32)
    return result, (np.asarray(ufunc.identity or 0).astype(kept)[()],)


def _scan(
    combiner: Combiner,
    sources: list[View],
    dtypes: list[DType],
    axis: int,
    extent: int,
    seed: Element,
    is_seeded: bool,
    shift: int,
) -> list[View]:
    """The results have `extent` elements along the axis, and the first source's order in memory."""
    first = sources[0]
    assert first.device is not None
    shape = *first.shape[:axis], extent, *first.shape[axis + 1 :]
    order = ordering.order_of_operands(first.shape, (first.shape, first.strides))
    results = [allocate(first.device, shape, dtype, order)._view for dtype in dtypes]
    if extent <= shift or 0 in shape:
        for result, value in zip(results, seed, strict=True):
            transfer.assign(result, view_of_numpy(np.asarray(value)))
        return results

    place = order.index(axis) if order else axis
    inputs, outputs = [], []
    for pair in zip(sources, results, strict=True):
        source, result = [transposed(each, order) for each in pair] if order else pair
        lines = as_lines(source, place)
        if lines is None or not np.can_cast(source.dtype, result.dtype):
            # It is copied to the result and scanned there, which takes no more memory.
            taken = *result.shape[:place], extent - shift, *result.shape[place + 1 :]
            copy = laid_out(result, taken, result.strides, shift * result.strides[place])._view
            transfer.assign(copy, source._replace(shape=taken))
            lines = as_lines(copy, place)
        inputs.append(lines)
        outputs.append(as_lines(result, place))
    combiner.scan(tuple(inputs), tuple(outputs), seed, is_seeded, shift)
    return results
