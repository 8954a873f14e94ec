"""Products of vectors, matrices and tensors."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, cast

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import DTypeLike, NDArray

from gpukern.arrays import DeviceArray, memory, zeros
from gpukern.fusion import fuse
from gpukern.jit.kernel import kernel
from gpukern.jit.ordering import may_overlap_itself
from gpukern.language import Const, blockIdx, func, gridDim, tile
from gpukern.numpy import libraries
from gpukern.numpy.joining import stack
from gpukern.numpy.operands import ArrayLike, Axes, arrays_of, into
from gpukern.numpy.reductions import sum
from gpukern.numpy.views import broadcast_to, diagonal, flattened, moveaxis, unstack
from gpukern.runtime import recording
from gpukern.types import DType

_NARROW = 8
"""A result with no more rows or columns than this would leave most of a tile's threads idle."""
_SMALL_TILE, _TILE, _DEPTH = 32, 64, 32
_BLOCK = 16, 16
"""Its rows lie along those of a tile, so that OpenCL on a processor can vectorise them."""
_MOST_BLOCKS = 65535


def matmul(x1: ArrayLike, x2: ArrayLike, /, out: DeviceArray | None = None) -> DeviceArray:
    """`x1 @ x2`: by the device's BLAS if it has one for the dtype, and else by a kernel.

    >>> import gpukern.numpy as xp
    >>> print(xp.matmul(xp.asarray([[1, 2], [3, 4]]), xp.asarray([1, -1])))
    [-1 -1]
    """
    a, b = arrays_of(x1, x2)
    shape, dtype = _product_type(a.shape, b.shape, a.dtype, b.dtype)
    if 0 in a.shape or 0 in b.shape:
        return into(out, zeros(shape, dtype, a.device))
    if not shape:
        return into(out, a @ b)  # Fusion has a rule for two vectors.
    if dtype.char in "fd" and (tracker := recording.tracking()):
        views = (each._view for each in _as_stacks(a, b, dtype))
        return into(out, DeviceArray(tracker.multiply(*views)).reshape(shape))
    if libraries.has_blas(a.device, dtype):
        result = memory.allocate(a.device, shape, dtype, None)
        libraries.multiply(a, b, result)
        return into(out, result)
    a, b = a if a.ndim > 1 else a[None], b if b.ndim > 1 else b[:, None]
    if min(a.shape[-2], b.shape[-1]) <= _NARROW:
        result = sum_of_products(dtype, -2, a[..., None], b[..., None, :, :])
        return into(out, result.astype(dtype, "C", copy=False).reshape(shape))
    result = memory.allocate(a.device, shape, dtype, None)
    factor = np.int8 if dtype.kind == "b" else dtype  # Bools are counted.
    a, b = (_stack_of(each.astype(factor, copy=False), shape[:-2]) for each in (a, b))
    _multiply_stacks(a, b, result.reshape(-1, *shape[-2:]))
    return into(out, result)


def _multiply_stacks(a: DeviceArray, b: DeviceArray, out: DeviceArray) -> None:
    count, rows, columns = out.shape
    side = _SMALL_TILE if min(rows, columns) <= _SMALL_TILE else _TILE
    across, down = -(-columns // side), -(-rows // side)
    _multiply_tiles[(across * down, min(count, _MOST_BLOCKS)), _BLOCK](a, b, out, across, side)


@kernel(checks=False)
def _multiply_tiles(
    a: NDArray[Any], b: NDArray[Any], out: NDArray[Any], across: int, side: Const
) -> None:
    corner = blockIdx.x // across * side, blockIdx.x % across * side
    for n in range(blockIdx.y, len(out), gridDim.y):
        if out.dtype.kind == "c":
            x, y = (a[n].real, a[n].imag), (b[n].real, b[n].imag)
            real = _tile_of(x[0], y[0], corner, side) - _tile_of(x[1], y[1], corner, side)
            tile.store(out[n].real, corner, real)
            imag = _tile_of(x[0], y[1], corner, side) + _tile_of(x[1], y[0], corner, side)
            tile.store(out[n].imag, corner, imag)
        else:
            tile.store(out[n], corner, _tile_of(a[n], b[n], corner, side))


@func
def _tile_of(a: NDArray[Any], b: NDArray[Any], corner: tuple[int, int], side: int) -> Any:
    """A square of the product of two real matrices, in the dtype in which tiles sum their terms."""
    square = tile.zeros((side, side), a.dtype)
    total = np.zeros_like(square @ square)
    for k in range(0, a.shape[1], _DEPTH):
        left = tile.load(a, (corner[0], k), (side, _DEPTH))
        total += left @ tile.load(b, (k, corner[1]), (_DEPTH, side))
    return total


def _as_stacks(a: DeviceArray, b: DeviceArray, dtype: DType) -> list[DeviceArray]:
    """Factors of one dtype and one number of matrices, in which no element appears twice."""
    a, b = a if a.ndim > 1 else a[None], b if b.ndim > 1 else b[:, None]
    if b.ndim == 2:
        a = a.reshape(-1, a.shape[-1])
    leading = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    stacks = (broadcast_to(x.astype(dtype, copy=False), leading + x.shape[-2:]) for x in (a, b))
    return [each.copy() if may_overlap_itself(each) else each for each in stacks]


def dot(x1: ArrayLike, x2: ArrayLike, /, out: DeviceArray | None = None) -> DeviceArray:
    """The sums of products along the last axis of `x1` and the last but one of `x2`."""
    a, b = arrays_of(x1, x2)
    if not (a.shape and b.shape):
        return into(out, a * b)
    return matmul(a, b, out) if b.ndim <= 2 else into(out, tensordot(a, b, ([-1], [-2])))


def vdot(x1: ArrayLike, x2: ArrayLike, /) -> DeviceArray:
    """The dot product of two flattened arrays, of which the first is conjugated."""
    a, b = arrays_of(x1, x2)
    return vecdot(flattened(a, None)[0], flattened(b, None)[0])


def vecdot(x1: ArrayLike, x2: ArrayLike, /, *, axis: int = -1) -> DeviceArray:
    """The dot products of the vectors along an axis, of which the first are conjugated."""
    a, b = arrays_of(x1, x2)
    if axis != -1 or not (a.shape and b.shape):
        a, b = moveaxis(a, axis, -1), moveaxis(b, axis, -1)
    if a.shape[-1] != b.shape[-1]:
        raise ValueError(f"vectors of {a.shape[-1]} and {b.shape[-1]} elements have no dot product")
    if a.ndim == b.ndim == 1 and a.dtype.kind != "c":  # A solver's inner loop, so it is not traced.
        return matmul(a, b)
    return cast("DeviceArray", _conjugate_dot(a, b))


def inner(x1: ArrayLike, x2: ArrayLike, /) -> DeviceArray:
    """The sums of products along the last axis of each array."""
    a, b = arrays_of(x1, x2)
    return tensordot(a, b, ([-1], [-1])) if a.ndim and b.ndim else a * b


def outer(x1: ArrayLike, x2: ArrayLike, /, out: DeviceArray | None = None) -> DeviceArray:
    """The matrix of the products of every pair of elements."""
    a, b = arrays_of(x1, x2)
    return into(out, a.reshape(a.size, 1) * b.reshape(b.size))


def tensordot(
    x1: ArrayLike, x2: ArrayLike, /, axes: int | tuple[Sequence[int], Sequence[int]] = 2
) -> DeviceArray:
    """The sums of products over pairs of axes: the last so many with the first, or those listed."""
    a, b = arrays_of(x1, x2)
    mine, theirs = (range(-axes, 0), range(axes)) if isinstance(axes, int | np.integer) else axes
    mine, theirs = normalize_axis_tuple(mine, a.ndim), normalize_axis_tuple(theirs, b.ndim)
    if (summed := [a.shape[at] for at in mine]) != [b.shape[at] for at in theirs]:
        raise ValueError(f"axes {mine} of shape {a.shape} do not match axes {theirs} of {b.shape}")
    a, b = moveaxis(a, mine, range(-len(mine), 0)), moveaxis(b, theirs, range(len(theirs)))
    rows, columns = a.shape[: a.ndim - len(mine)], b.shape[len(theirs) :]
    depth = math.prod(summed)
    product = matmul(a.reshape(math.prod(rows), depth), b.reshape(depth, math.prod(columns)))
    return product.reshape((*rows, *columns))


def cross(x1: ArrayLike, x2: ArrayLike, /, *, axis: int = -1) -> DeviceArray:
    """The cross products of the vectors of three elements that lie along an axis."""
    a, b = (unstack(each, axis=axis) for each in arrays_of(x1, x2))
    if len(a) != 3 or len(b) != 3:
        raise ValueError(f"a cross product takes vectors of 3 elements, not {len(a)} and {len(b)}")
    return stack(_cross(a, b), axis)


def trace(
    x: ArrayLike, /, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: DTypeLike | None = None
) -> DeviceArray:
    """The sum along a diagonal."""
    return sum(diagonal(x, offset, axis1, axis2), -1, dtype)


@fuse
def sum_of_products(dtype: DType, axes: Axes, *factors: Any) -> Any:
    """One kernel that multiplies arrays, with broadcasting, and sums the result over axes."""
    wide = _accumulator(dtype)
    terms = functools.reduce(np.multiply, (x.astype(dtype).astype(wide) for x in factors))
    return (np.any(terms, axes) if dtype.kind == "b" else np.sum(terms, axes, wide)).astype(dtype)


@fuse
def _conjugate_dot(a: Any, b: Any) -> Any:
    return sum_of_products(np.result_type(a, b), -1, a.conj(), b)


@fuse
def _cross(a: Any, b: Any) -> Any:
    return [a[i] * b[j] - a[j] * b[i] for i, j in ((1, 2), (2, 0), (0, 1))]


def _stack_of(x: DeviceArray, batch: tuple[int, ...]) -> DeviceArray:
    """Matrices, broadcast to a batch's shape, along one axis."""
    return broadcast_to(x, (*batch, *x.shape[-2:])).reshape(-1, *x.shape[-2:])


def _accumulator(dtype: DType) -> DType:
    """Narrow integers wrap in the end just as they would have on the way, and bools count."""
    if dtype.itemsize >= 4:
        return dtype
    return np.dtype(np.int32 if dtype.kind in "biu" else np.float32)


@functools.lru_cache(maxsize=256)
def _product_type(
    a: tuple[int, ...], b: tuple[int, ...], a_dtype: DType, b_dtype: DType
) -> tuple[tuple[int, ...], DType]:
    if not (a and b) or a[-1] != b[-min(len(b), 2)]:
        raise ValueError(f"matmul: shapes {a} and {b} do not have a core dimension in common")
    shape = *np.broadcast_shapes(a[:-2], b[:-2]), *a[-2:-1], *(b[-1:] if len(b) > 1 else ())
    return shape, np.matmul.resolve_dtypes((a_dtype, b_dtype, None))[-1]
