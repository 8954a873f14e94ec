"""Makes arrays. Each function takes a `device`, by default its model's or else the current one."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gpukern import arrays
from gpukern.arrays import DeviceArray
from gpukern.fusion import fuse
from gpukern.jit import devices
from gpukern.jit.kernel import kernel
from gpukern.language import grid
from gpukern.numpy.inspection import default_float
from gpukern.numpy.operands import (
    ArrayLike,
    DeviceLike,
    Shape,
    array_of,
    arrays_of,
    is_number,
    operand,
    require_array,
)
from gpukern.runtime.device import Device
from gpukern.runtime.recording import Recorded
from gpukern.types import DType, as_dtype


def empty(
    shape: Shape, dtype: DTypeLike | None = None, *, device: DeviceLike = None
) -> DeviceArray:
    """An array whose elements are not set."""
    place = devices.device(device)
    return arrays.empty(shape, default_float(place) if dtype is None else dtype, place)


def zeros(
    shape: Shape, dtype: DTypeLike | None = None, *, device: DeviceLike = None
) -> DeviceArray:
    """An array of zeros."""
    place = devices.device(device)
    return arrays.zeros(shape, default_float(place) if dtype is None else dtype, place)


def ones(shape: Shape, dtype: DTypeLike | None = None, *, device: DeviceLike = None) -> DeviceArray:
    """An array of ones."""
    return _filled(empty(shape, dtype, device=device), 1)


def full(
    shape: Shape,
    fill_value: ArrayLike,
    dtype: DTypeLike | None = None,
    *,
    device: DeviceLike = None,
) -> DeviceArray:
    """An array of one value, by default of that value's dtype."""
    place = devices.device(device or _device_of(fill_value))
    element = natural_dtype(fill_value, place) if dtype is None else dtype
    return _filled(arrays.empty(shape, element, place), fill_value)


def empty_like(
    x: ArrayLike, /, dtype: DTypeLike | None = None, *, device: DeviceLike = None
) -> DeviceArray:
    """An array with the shape and memory order of another, whose elements are not set."""
    return arrays.empty_like(x, dtype, device)


def zeros_like(
    x: ArrayLike, /, dtype: DTypeLike | None = None, *, device: DeviceLike = None
) -> DeviceArray:
    """Zeros, with the shape and memory order of another array."""
    return arrays.zeros_like(x, dtype, device)


def ones_like(
    x: ArrayLike, /, dtype: DTypeLike | None = None, *, device: DeviceLike = None
) -> DeviceArray:
    """Ones, with the shape and memory order of another array."""
    return _filled(arrays.empty_like(x, dtype, device), 1)


def full_like(
    x: ArrayLike,
    /,
    fill_value: ArrayLike,
    dtype: DTypeLike | None = None,
    *,
    device: DeviceLike = None,
) -> DeviceArray:
    """One value, with the shape, memory order and dtype of another array."""
    return _filled(arrays.empty_like(x, dtype, device), fill_value)


def arange(
    start: Any,
    /,
    stop: Any = None,
    step: Any = 1,
    dtype: DTypeLike | None = None,
    *,
    device: DeviceLike = None,
) -> DeviceArray:
    """The numbers from `start`, `step` apart, that come before `stop`.

    >>> import gpukern.numpy as xp
    >>> print(xp.arange(1, 2, 0.25))
    [1.   1.25 1.5  1.75]
    """
    if stop is None:
        start, stop = 0, start
    start, stop, step = (n.item() if hasattr(n, "item") else n for n in (start, stop, step))
    place = devices.device(device)
    is_whole = all(isinstance(n, int) for n in (start, stop, step))
    length = -((start - stop) // step) if is_whole else math.ceil((stop - start) / step)
    if dtype is None:
        dtype = np.int64 if is_whole else default_float(place)
    result = arrays.empty(max(length, 0), dtype, place)
    if result.size:
        # As in NumPy, the step is the difference between the first two elements.
        pair = np.array([start, start + step][:length], result.dtype)
        first, second = pair.astype(_counting_dtype(result.dtype))[[0, -1]]
        with np.errstate(over="ignore"):
            _count.forall(length)(result, first, second - first)
    return result


def linspace(
    start: ArrayLike,
    stop: ArrayLike,
    /,
    num: int = 50,
    endpoint: bool = True,
    *,
    dtype: DTypeLike | None = None,
    device: DeviceLike = None,
) -> DeviceArray:
    """`num` evenly spaced numbers from `start` to `stop`. Either may be an array."""
    if (num := operator.index(num)) < 0:
        raise ValueError(f"the number of samples must not be negative, and is {num}")
    with devices.device(device or _device_of(start) or _device_of(stop)) as place:
        start, stop = (end if is_number(end) else array_of(end) for end in (start, stop))
    kind = np.result_type(start, stop, 1.0)
    real = default_float(place)
    working = np.result_type(real, 1j) if kind.kind == "c" else real
    if dtype is None:
        is_weak = not (hasattr(start, "dtype") or hasattr(stop, "dtype"))
        dtype = working if is_weak else kind
    start, stop = (e.astype(working) if hasattr(e, "dtype") else e for e in (start, stop))
    rank = max(np.ndim(start), np.ndim(stop))
    steps = arange(num, dtype=real, device=place).reshape(num, *[1] * rank)
    result: DeviceArray = _spaced(steps, start, stop, max(num - bool(endpoint), 1))
    if endpoint and num > 1:
        result[-1] = stop
    if as_dtype(dtype).kind in "iu":
        result = np.floor(result)  # type: ignore[assignment]
    return result.astype(dtype, copy=False)


def eye(
    n_rows: int,
    n_cols: int | None = None,
    /,
    k: int = 0,
    dtype: DTypeLike | None = None,
    *,
    device: DeviceLike = None,
) -> DeviceArray:
    """A matrix with ones on the `k`th diagonal, and zeros elsewhere."""
    result = zeros((n_rows, n_rows if n_cols is None else n_cols), dtype, device=device)
    fill_diagonal(result[max(-k, 0) :, max(k, 0) :], 1)
    return result


def identity(n: int, dtype: DTypeLike | None = None, *, device: DeviceLike = None) -> DeviceArray:
    """The identity matrix."""
    return eye(n, dtype=dtype, device=device)


def diag(x: ArrayLike, /, k: int = 0) -> DeviceArray:
    """A matrix's `k`th diagonal, as a read-only view; or the matrix that has a vector there."""
    array = array_of(x)
    if array.ndim == 2:
        return array._viewed(lambda layout: layout.diagonal(k))
    if array.ndim != 1:
        raise ValueError(f"diag takes a vector or a matrix, not shape {array.shape}")
    result = zeros((array.size + abs(k),) * 2, array.dtype, device=array.device)
    fill_diagonal(result[max(-k, 0) :, max(k, 0) :], array)
    return result


def fill_diagonal(x: DeviceArray, value: ArrayLike, /) -> None:
    """Overwrites the main diagonal of a matrix with a number or a vector."""
    require_array("x", x)
    if x.ndim != 2:
        raise ValueError(f"fill_diagonal takes a matrix, not shape {x.shape}")
    view = x._view
    DeviceArray(view._replace(shape=(min(view.shape),), strides=(sum(view.strides),)))[...] = value


def tril(x: ArrayLike, /, k: int = 0) -> DeviceArray:
    """Matrices with zeros above the `k`th diagonal."""
    return _triangle(np.greater_equal, operand(x), k)


def triu(x: ArrayLike, /, k: int = 0) -> DeviceArray:
    """Matrices with zeros below the `k`th diagonal."""
    return _triangle(np.less_equal, operand(x), k)


def meshgrid(*arrays: ArrayLike, indexing: str = "xy", sparse: bool = False) -> list[DeviceArray]:
    """Coordinate arrays from vectors. With "xy" the first two axes change places."""
    if indexing not in ("xy", "ij"):
        raise ValueError(f"indexing must be 'xy' or 'ij', not {indexing!r}")
    axes = [*range(len(arrays))]
    if indexing == "xy":
        axes[:2] = reversed(axes[:2])
    lines = [
        vector.reshape([vector.size if other == axis else 1 for other in range(len(axes))])
        for vector, axis in zip(arrays_of(*arrays), axes, strict=True)
    ]
    shape = np.broadcast_shapes(*(line.shape for line in lines))
    return [full(line.shape if sparse else shape, line) for line in lines]


def natural_dtype(value: ArrayLike, device: Device) -> DType:
    """The dtype of an array, or the one that Python's numbers get on a device."""
    if isinstance(value, Recorded):
        value = value.value
    if hasattr(value, "dtype"):
        return as_dtype(value.dtype)
    dtype = np.asarray(value).dtype
    if dtype.kind in "fc" and default_float(device) == np.float32:
        return np.dtype(np.float32 if dtype.kind == "f" else np.complex64)
    return dtype


def _device_of(value: object) -> Device | None:
    return value.device if isinstance(value, DeviceArray) else None


def _filled(array: DeviceArray, value: ArrayLike) -> DeviceArray:
    array[...] = value
    return array


def _counting_dtype(dtype: DType) -> DType:
    if dtype.kind in "biu":
        return np.dtype(np.int64)
    return dtype if dtype.itemsize >= 4 else np.dtype(np.float32)


@kernel(checks=False, fastmath="strict")
def _count(result: NDArray[Any], first: Any, step: Any) -> None:
    i = grid(1)
    result[i] = first + i * step


@fuse
def _spaced(steps: Any, start: Any, stop: Any, count: int) -> Any:
    return steps * ((stop - start) / count) + start


def _triangle(compare: np.ufunc, x: DeviceArray, k: int) -> DeviceArray:
    if not x.ndim:
        raise ValueError("a triangle needs an array with an axis or more")
    height, width = x.shape[-2:] if x.ndim > 1 else x.shape * 2
    k = min(max(operator.index(k), -height), width)
    rows = arange(k, height + k, device=x.device)[:, None]
    result: DeviceArray = _kept(compare, rows, arange(width, device=x.device), x)
    return result


@fuse
def _kept(compare: np.ufunc, rows: Any, columns: Any, x: Any) -> Any:
    return np.where(compare(rows, columns), x, x.dtype.type(0))
