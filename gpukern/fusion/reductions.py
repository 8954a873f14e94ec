"""NumPy's reductions as nodes."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from gpukern.fusion.elementwise import BOOL, apply_ufunc, cast, part
from gpukern.fusion.graph import Kind, Node
from gpukern.fusion.trace import Trace, UnfusableError
from gpukern.ir import WARP_SIZE
from gpukern.jit.ordering import Shape
from gpukern.types import DType, as_dtype

PARAMETERS = {
    **dict.fromkeys(("sum", "prod", "mean"), ("axis", "dtype", "out", "keepdims")),
    **dict.fromkeys(("min", "max", "any", "all"), ("axis", "out", "keepdims")),
    **dict.fromkeys(("var", "std"), ("axis", "dtype", "out", "ddof", "keepdims")),
}
_COMBINE: dict[str, np.ufunc]
_COMBINE = {"sum": np.add, "prod": np.multiply, "min": np.minimum, "max": np.maximum}
_COMBINE |= {"any": np.maximum, "all": np.minimum}

# Too few rows to fill a device are cut into chunks, if they are long. Only the shape decides, so
# the order of a sum is the same at every run. Fewer rows than this, longer than this, chunk length:
_ALONG_LAST_AXIS = 8, 2**16, 2**14
_ALONG_OTHER_AXES = 2**13, 2**11, 2**8
_MOST_CHUNKS = 2048


def reduce(trace: Trace, name: str, a: Node, /, **options: Any) -> Node:
    axis, dtype = options.pop("axis", None), options.pop("dtype", None)
    keepdims, ddof = options.pop("keepdims", False), options.pop("ddof", 0)
    if options.pop("out", None) is not None or options or not isinstance(keepdims, int):
        raise UnfusableError
    try:
        every = tuple(range(len(a.shape)))
        axes = every if axis is None else normalize_axis_tuple(_plain(axis), len(a.shape))
        result_type = _result_type(name, a.dtype, None if dtype is None else as_dtype(dtype))
    except (TypeError, ValueError):
        raise UnfusableError from None
    walked = tuple(sorted(axis for axis in axes if a.shape[axis] != 1))

    if name in ("any", "all"):
        result = fold(trace, _COMBINE[name], cast(trace, a, BOOL), walked)
    elif name in ("min", "max"):
        if a.dtype.kind == "c":
            raise UnfusableError
        result = fold(trace, _COMBINE[name], cast(trace, a, _accumulator(a.dtype)), walked)
    elif name in ("sum", "prod"):
        if result_type == BOOL:
            raise UnfusableError
        terms = cast(trace, cast(trace, a, result_type), _accumulator(result_type))
        result = fold(trace, _COMBINE[name], terms, walked)
    else:
        if result_type.kind in "biu" or (dtype is not None and a.dtype.kind == "c"):
            raise UnfusableError
        terms = cast(trace, a, _accumulator(a.dtype if a.dtype.kind == "c" else result_type))
        result = _moment(trace, name, terms, walked, ddof)
    result = cast(trace, result, result_type)
    return result if keepdims else without(trace, result, axes)


def _plain(axis: Any) -> Any:
    """NumPy's reductions refuse the lists and bools that its other functions take as axes."""
    if any(isinstance(each, list | bool) for each in (axis if type(axis) is tuple else (axis,))):
        raise TypeError
    return axis


@functools.lru_cache(maxsize=1024)
def _result_type(name: str, operand: DType, dtype: DType | None) -> DType:
    options = {} if dtype is None else {"dtype": dtype}
    result: DType = getattr(np, name)(np.ones(1, operand), keepdims=True, **options).dtype
    return result


def _accumulator(dtype: DType) -> DType:
    if dtype.itemsize >= 4 or dtype == BOOL:
        return dtype
    return np.dtype(np.int32 if dtype.kind in "iu" else np.float32)


def _moment(trace: Trace, name: str, terms: Node, axes: Shape, ddof: Any) -> Node:
    def apply(ufunc: np.ufunc, *operands: Any) -> Node:
        return apply_ufunc(trace, ufunc, operands)[0]

    count = math.prod(terms.shape[axis] for axis in axes)
    mean = apply(np.divide, fold(trace, np.add, terms, axes), count)
    if name == "mean":
        return mean
    if not isinstance(ddof, int | float) or not ddof < count:
        raise UnfusableError
    deviation = apply(np.subtract, terms, mean)
    if terms.dtype.kind == "c":
        parts = (apply(np.square, part(trace, each, deviation)) for each in ("real", "imag"))
        squares = apply(np.add, *parts)
    else:
        squares = apply(np.square, deviation)
    variance = apply(np.divide, fold(trace, np.add, squares, axes), float(count - ddof))
    return variance if name == "var" else apply(np.sqrt, variance)


def fold(trace: Trace, combine: np.ufunc, terms: Node, axes: Shape) -> Node:
    """Reduces axes, which stay with extent 1. Long ones go by chunks, whose totals are reduced."""
    if not axes:
        return terms
    kept = tuple(1 if axis in axes else extent for axis, extent in enumerate(terms.shape))
    if (chunks := _count_chunks(terms.shape, axes)) == 1:
        return trace.node(Kind.REDUCE, (combine, axes), terms.dtype, kept, terms)
    partial = trace.node(Kind.PARTIAL, (combine, axes), terms.dtype, (chunks, *kept), terms)
    return without(trace, fold(trace, combine, partial, (0,)), (0,))


def _count_chunks(shape: Shape, axes: Shape) -> int:
    length = math.prod(shape[axis] for axis in axes)
    is_last = math.prod(shape[axes[-1] + 1 :]) == 1 and length >= WARP_SIZE
    few, long, chunk = _ALONG_LAST_AXIS if is_last else _ALONG_OTHER_AXES
    if math.prod(shape) // length >= few or length <= long:
        return 1
    return min(length // chunk, _MOST_CHUNKS)


def without(trace: Trace, node: Node, axes: Shape) -> Node:
    left = [axis for axis in range(len(node.shape)) if axis not in axes]
    places = tuple(left.index(axis) if axis in left else None for axis in range(len(node.shape)))
    return trace.node(Kind.AXES, places, node.dtype, tuple(node.shape[a] for a in left), node)
