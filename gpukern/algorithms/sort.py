"""Stable sorts along an axis, all by one radix sort of the rows of a dense array."""

from __future__ import annotations

from typing import Any

from numpy.lib.array_utils import normalize_axis_index

from gpukern.algorithms import moves, operands, radix_cpu, radix_gpu
from gpukern.algorithms.operands import INDEX, allocate
from gpukern.algorithms.order import (
    Array,
    Items,
    Order,
    index_type,
    order_of,
    signed_bits,
    signed_type,
)
from gpukern.arrays import DeviceArray
from gpukern.jit import transfer
from gpukern.jit.kernel import kernel
from gpukern.language import grid
from gpukern.runtime import recording
from gpukern.runtime.device import Device
from gpukern.runtime.views import View
from gpukern.types import DType

SHORT_ROW = 64
"""Up to this length, it is quicker to compare each key with all the others of its row."""

_kernel = kernel(checks=False, wraparound=False)


def sort(a: DeviceArray, axis: int = -1, descending: bool = False) -> DeviceArray:
    """Descending order is the reverse of ascending, so NaNs come first, but it is stable too."""
    rows = _dense_rows(a, axis)
    values, _ = _sort(rows, descending, wants_values=True, wants_positions=False)
    return _with_last_axis_at(values, axis)


def argsort(a: DeviceArray, axis: int = -1, descending: bool = False) -> DeviceArray:
    """The int64 indices that `sort` would take along the axis."""
    rows = _dense_rows(a, axis)
    _, positions = _sort(rows, descending, wants_values=False, wants_positions=True)
    return _with_last_axis_at(positions, axis)


def sort_with_positions(a: DeviceArray) -> tuple[DeviceArray, DeviceArray]:
    """`sort` and `argsort` along the last axis. The indices are int32 if that holds them."""
    return _sort(_dense_rows(a, -1), False, wants_values=True, wants_positions=True)


def sort_by_key(keys: Any, *values: Any) -> tuple[Any, ...]:
    """Sorts `keys`, which has one axis, and puts the first axis of each value in the same order.

    It gives the sorted keys and then the values, as new arrays. Equal keys keep their order, and
    NaNs come last. If no argument is on a device, the results are NumPy arrays.

    >>> import numpy as np, gpukern as gk
    >>> cells, points = gk.sort_by_key(np.array([7, 2, 7]), np.array([[0, 1], [2, 3], [4, 5]]))
    >>> cells.tolist(), points.tolist()
    ([2, 7, 7], [[2, 3], [0, 1], [4, 5]])
    """
    views, home = operands.on_one_device((keys, *values))
    if len(views[0].shape) != 1:
        raise ValueError(f"the keys must have one axis, not the shape {views[0].shape}")
    for view in views[1:]:
        if view.shape[:1] != views[0].shape:
            raise ValueError(
                f"values of shape {view.shape} do not have one row for each of {views[0].size} keys"
            )
    ordered, positions = _sort(_dense_rows(DeviceArray(views[0]), 0), False, True, bool(values))
    results = [ordered]
    for view in views[1:]:
        results.append(allocate(ordered.device, view.shape, view.dtype))
        if view.size:
            moves.read(view, [positions._view], (0,), results[-1]._view)
    if home is ordered.device:
        return tuple(results)
    return tuple([operands.delivered(each._view, home) for each in results])


def _sort(
    a: DeviceArray, descending: bool, wants_values: bool, wants_positions: bool
) -> tuple[Any, Any]:
    """The sorted rows of an array in C order, and their indices: int64 if only they are wanted."""
    if recording.has_derivative(a._view):
        return _sort_by_gathering(a, descending, wants_values)
    return _sort_bits(a, descending, wants_values, wants_positions)


def _sort_bits(
    a: DeviceArray, descending: bool, wants_values: bool, wants_positions: bool
) -> tuple[Any, Any]:
    device, shape, dtype, size = a.device, a.shape, a.dtype, a.size
    order, length = order_of(dtype, bool(descending)), shape[-1]
    if size and dtype.kind == "c":
        return _sort_complex(a, order, wants_values)
    bits, index = signed_type(dtype), index_type(length)
    values = allocate(device, shape, dtype) if wants_values else None
    positions = None
    if wants_positions:
        positions = allocate(device, shape, index if wants_values else INDEX)
    if not size:
        return values, positions
    source = _flat(a, bits)
    result = Items(
        None if values is None else _flat(values, bits),
        None if positions is None else _flat(positions, positions.dtype),
    )
    if length <= SHORT_ROW:
        _sort_by_counting.forall((size // length, length))(source, result, length, order)
        return values, positions

    # Indices move as int32s. Until they are widened, their int64 result serves as scratch memory.
    is_widened = positions is not None and positions.dtype != index
    scratch = _Scratch(device, size, positions if is_widened else None)
    spare = Items(scratch.take(bits), scratch.take(index) if wants_positions else None)
    home = Items(
        scratch.take(bits) if values is None else result.bits,
        allocate(device, (size,), index) if is_widened else result.positions,
    )
    _passes_for(device).sort_rows(source, home, spare, length, order)
    if is_widened:
        _widen.forall(size)(home.positions, result.positions)
    return values, positions


def _sort_by_gathering(a: DeviceArray, descending: bool, wants_values: bool) -> tuple[Any, Any]:
    """Keeps the derivative, which the radix sort would lose with its moves of bits."""
    _, positions = _sort_bits(DeviceArray(transfer.detached(a._view)), descending, False, True)
    if not wants_values:
        return None, positions
    values = allocate(a.device, a.shape, a.dtype)
    shape = a.size // a.shape[-1], a.shape[-1]
    _gather_rows.forall(shape)(*(each.reshape(shape) for each in (a, positions, values)))
    return values, positions


def _passes_for(device: Device) -> Any:
    has_blocks = device.max_threads_per_block >= radix_gpu.THREADS
    return radix_gpu if operands.works_in_teams(device) and has_blocks else radix_cpu


class _Scratch:
    """Hands out flat arrays of one size, from the memory of `lender` while that lasts."""

    def __init__(self, device: Device, size: int, lender: DeviceArray | None) -> None:
        self._device, self._size = device, size
        self._lender, self._lent = lender, 0

    def take(self, dtype: DType) -> DeviceArray:
        start = self._lent + -self._lent % dtype.itemsize
        end = start + self._size * dtype.itemsize
        if self._lender is None or end > self._lender.nbytes:
            return allocate(self._device, (self._size,), dtype)
        self._lent = end
        return _flat(self._lender, dtype, start)


def _sort_complex(a: DeviceArray, order: Order, wants_values: bool) -> tuple[Any, DeviceArray]:
    """Sorts by the second key of each number, and then by the first."""
    length = a.shape[-1]
    shape = a.size // length, length
    parts = signed_bits(a.reshape(shape))
    keys = allocate(a.device, shape, parts.dtype)
    _complex_keys.forall(shape)(parts, order, None, keys)
    by_second = argsort(keys)
    _complex_keys.forall(shape)(parts, order, by_second, keys)
    positions = argsort(keys)
    values = allocate(a.device, shape, a.dtype) if wants_values else None
    _compose.forall(shape)(
        by_second, positions, parts, None if values is None else signed_bits(values)
    )
    return None if values is None else values.reshape(a.shape), positions.reshape(a.shape)


def _dense_rows(a: DeviceArray, axis: int) -> DeviceArray:
    """The array in C order, after an exchange of `axis` with its last."""
    a = _with_last_axis_at(a, axis)
    view = a._view
    if view.strides == (view.dtype.itemsize,) or view.as_numpy().flags.c_contiguous:
        return a
    return a.copy()


def _with_last_axis_at(a: DeviceArray, axis: int) -> DeviceArray:
    return a if normalize_axis_index(axis, a.ndim) == a.ndim - 1 else a.swapaxes(axis, -1)


def _flat(a: DeviceArray, dtype: DType, offset: int = 0) -> DeviceArray:
    """As many elements of another type as a dense array has, from `offset` bytes into it."""
    view = a._view
    if view.dtype == dtype and view.strides == (dtype.itemsize,) and not offset:
        return a
    place = view.device, view.address + offset, (view.size,), (dtype.itemsize,)
    return DeviceArray(View(*place, dtype, view.writable, view.owner, view.buffer, view.producer))


@_kernel
def _sort_by_counting(source: Array, result: Items, length: int, order: Order) -> None:
    row, i = grid(2)
    bits = source[row * length + i]
    key = order.key(bits)
    rank = key.dtype.type(i)
    for other in range(min(max(length, 0), SHORT_ROW)):  # a loop so bounded needs no poll
        # An element moves up for each later one that is less, and down for each earlier one that is
        # greater. Inverting both keys turns the second test into the first.
        earlier = key.dtype.type(other - i) >> (8 * key.itemsize - 1)
        rival = order.key(source[row * length + other])
        rank += (earlier | 1) if rival ^ earlier < key ^ earlier else 0
    if result.bits is not None:
        result.bits[row * length + int(rank)] = bits
    if result.positions is not None:
        result.positions[row * length + int(rank)] = i


@_kernel
def _gather_rows(source: Array, positions: Array, values: Array) -> None:
    row, i = grid(2)
    values[row, i] = source[row, positions[row, i]]


@_kernel
def _widen(narrow: Array, wide: Array) -> None:
    wide[grid(1)] = narrow[grid(1)]


@_kernel
def _complex_keys(parts: Array, order: Order, by_second: Array | None, keys: Array) -> None:
    """The second keys; or, given the indices that sort those, the first keys in that order."""
    row, i = grid(2)
    j = i if by_second is None else by_second[row, i]
    first, second = order.keys(parts[row], j)
    keys[row, i] = second if by_second is None else first


@_kernel
def _compose(by_second: Array, positions: Array, parts: Array, values: Array | None) -> None:
    row, i = grid(2)
    positions[row, i] = j = by_second[row, positions[row, i]]
    if values is not None:
        values[row, i] = parts[row, j, 0], parts[row, j, 1]
