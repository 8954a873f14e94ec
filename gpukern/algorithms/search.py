"""Finds where numbers belong among others: `searchsorted`, `unique` and `bincount`."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from gpukern.algorithms import compaction, moves, operands, scan, sort
from gpukern.algorithms.operands import INDEX, allocate
from gpukern.algorithms.order import Array, Order, order_of, signed_bits
from gpukern.arrays import DeviceArray, zeros
from gpukern.jit import foreign, transfer
from gpukern.jit.geometry import launch_within_limit
from gpukern.jit.kernel import kernel
from gpukern.jit.versions import has_float64
from gpukern.language import (
    Const,
    atomic,
    blockDim,
    blockIdx,
    func,
    grid,
    gridsize,
    shared,
    syncthreads,
    threadIdx,
)
from gpukern.runtime import recording
from gpukern.runtime.device import Device
from gpukern.types import DType

_RUN = 1 << 15
_MOST_RUNS = 16
_SHARED_BINS = 4096
_MOST_BLOCKS = 1024
_MOST_COUNTED = 2**31
"""What a GPU counts in one launch, since its atomics may have only 32 bits."""

_kernel = kernel(checks=False, wraparound=False)


def searchsorted(a: DeviceArray, v: Any, side: str = "left", sorter: Any = None) -> DeviceArray:
    """As `np.searchsorted`. `v` and `sorter` may be on the host."""
    if side not in ("left", "right"):
        raise ValueError(f"side must be 'left' or 'right', not {side!r}")
    if a.ndim != 1:
        raise ValueError(f"searchsorted needs an array with one axis, not {a.ndim}")
    order_of(a.dtype)  # refuses records
    if sorter is not None:
        sorter = _on(a.device, sorter)
        if sorter.dtype.kind not in "iu":
            raise TypeError("sorter must only contain integers")
        if sorter.shape != a.shape:
            raise ValueError("sorter.size must equal a.size")
    v = _on(a.device, _narrowed(v, a.dtype, side))
    dtype = np.promote_types(a.dtype, v.dtype)
    result = allocate(a.device, (v.size,), INDEX)
    if v.size:
        a, wanted = (signed_bits(each.astype(dtype, copy=False)) for each in (a, _flat(v)))
        _search.forall(v.size)(a, wanted, sorter, order_of(dtype), side == "right", result)
    return result if v.ndim == 1 else result.reshape(v.shape)


def _narrowed(v: Any, dtype: DType, side: str) -> Any:
    """Host numbers in the type of the array, where that gives the same places.

    The array then needs no wider copy, and its device no float64.
    """
    view = foreign.view_or_array(v)
    if view.device is not None:
        return v
    v = view.as_numpy()
    if v.dtype.kind not in "iuf" or dtype.kind not in "iuf" or np.can_cast(v.dtype, dtype):
        return v
    with np.errstate(all="ignore"):
        narrow = v.astype(dtype)
        if dtype.kind != "f":
            return narrow if v.dtype.kind != "f" and (narrow == v).all() else v
        if side == "left":
            return np.where(narrow < v, np.nextafter(narrow, dtype.type(np.inf)), narrow)
        return np.where(narrow > v, np.nextafter(narrow, dtype.type(-np.inf)), narrow)


@_kernel
def _search(
    a: Array, wanted: Array, sorter: Array | None, order: Order, is_right: Const, result: Array
) -> None:
    """Every thread takes the same number of steps, so that none waits for another."""
    keys = order.keys(wanted, grid(1))
    start, size = 0, len(a)
    while size:
        half = size // 2
        place = start + half
        if sorter is not None:
            place = int(sorter[place])
            if not 0 <= place < len(a):
                raise ValueError("Sorter index out of range.")
        other = order.keys(a, place)
        start += (size - half) * int(other <= keys if is_right else other < keys)
        size = half
    result[grid(1)] = start


def unique(
    a: DeviceArray,
    index: bool = False,
    inverse: bool = False,
    counts: bool = False,
    equal_nan: bool = True,
) -> tuple[DeviceArray, ...]:
    """The distinct elements in order, and then those results of `np.unique` that are asked for."""
    device, size, positions = a.device, a.size, None
    if index or inverse:
        ordered, positions = sort.sort_with_positions(_flat(a))
    else:
        ordered = sort.sort(_flat(a))
    is_first = allocate(device, (size,), np.dtype(bool))
    if size:
        _mark_firsts.forall(size)(
            signed_bits(ordered), order_of(a.dtype), bool(equal_nan), is_first
        )
    selection = compaction.Selection(is_first)
    results = [selection.take(ordered._view)]
    del ordered  # so that its memory serves the other results
    if index and positions is not None:
        results.append(selection.take(positions._view).astype(INDEX, copy=False))
    if inverse and positions is not None:
        results.append(allocate(device, a.shape, INDEX))
        if size:
            ranks = scan.accumulate(np.add, is_first, 0, positions.dtype)
            _number.forall(size)(positions, ranks, _flat(results[-1]))
    if counts:
        results.append(allocate(device, (selection.count,), INDEX))
        if size:
            _measure_runs.forall(selection.count)(selection.indices()[0], size, results[-1])
    return tuple(results)


@_kernel
def _mark_firsts(bits: Array, order: Order, equal_nan: Const, is_first: Array) -> None:
    i = grid(1)
    if i == 0:
        is_first[0] = True
    if i + 1 < is_first.size:
        differs = order.keys(bits, i) != order.keys(bits, i + 1)
        is_nan = order.has_nan(bits, i)  # and so is the next
        is_first[i + 1] = differs & (not is_nan) if equal_nan else differs | is_nan


@_kernel
def _number(positions: Array, ranks: Array, numbers: Array) -> None:
    numbers[positions[grid(1)]] = ranks[grid(1)] - 1


@_kernel
def _measure_runs(starts: Array, size: int, counts: Array) -> None:
    run = grid(1)
    counts[run] = (starts[run + 1] if run + 1 < starts.size else size) - starts[run]


def bincount(a: DeviceArray, weights: Any = None, minlength: int = 0) -> DeviceArray:
    """As `np.bincount`. Sums of weights are the same in every run.

    They are float64, or float32 on a device that lacks that.
    """
    device, minlength = a.device, operator.index(minlength)
    if a.dtype.kind not in "biu":
        raise TypeError(f"bincount counts integers, not {a.dtype}")
    if a.ndim != 1:
        raise ValueError(f"bincount needs an array with one axis, not {a.ndim}")
    if minlength < 0:
        raise ValueError("'minlength' must not be negative")
    if weights is not None:
        weights = _read_weights(weights, a)
    if not a.size:
        return zeros(minlength, INDEX, device)  # with weights too, as in NumPy
    recording.leave(
        "bincount, whose length depends on the values,",
        "For a fixed length, write counts = xp.zeros(n, int) and xp.add.at(counts, x, 1).",
    )
    if a.dtype.kind == "b":
        a = a.view(np.uint8)
    # As unsigned, a negative number is greater than any other, so one reduction finds both.
    greatest = int(a.view(f"u{a.itemsize}").max())
    if greatest > np.iinfo(a.dtype).max:
        raise ValueError("'list' argument must have no negative elements")
    bins = max(greatest + 1, minlength)
    if not operands.works_in_teams(device):
        return _add_in_runs(a, weights, bins)
    if weights is not None:
        return _add_in_order(a, weights, bins)
    result = _count_in_blocks(a[:_MOST_COUNTED], bins).astype(INDEX)
    for start in range(_MOST_COUNTED, a.size, _MOST_COUNTED):
        result += _count_in_blocks(a[start : start + _MOST_COUNTED], bins)
    return result


def _read_weights(weights: Any, a: DeviceArray) -> DeviceArray:
    view = foreign.view_or_array(weights)
    if view.dtype.kind == "c" or view.dtype.names:
        raise TypeError(f"weights must be real numbers, not {view.dtype}")
    if view.shape != a.shape:
        raise ValueError("The weights and list don't have the same length.")
    if view.device is not a.device:
        view = transfer.copy(view, a.device, _sum_type(a.device))
    return DeviceArray(view)


def _sum_type(device: Device) -> DType:
    return np.dtype(np.float64 if has_float64(device.target, device.arch) else np.float32)


def _add_in_runs(a: DeviceArray, weights: DeviceArray | None, bins: int) -> DeviceArray:
    """On a processor, each run of the array has sums of its own."""
    runs = max(min(a.size // max(_RUN, 4 * bins), _MOST_RUNS), 1)
    sums = allocate(a.device, (runs, bins), INDEX if weights is None else _sum_type(a.device))
    _add_run[runs, 1](a, weights, sums)
    result: DeviceArray = sums[0] if runs == 1 else sums.sum(axis=0)
    return result


@_kernel
def _add_run(a: Array, weights: Array | None, sums: Array) -> None:
    own = sums[blockIdx.x]
    own[:] = 0
    syncthreads()  # which keeps the compiler from running blocks as the lanes of a vector
    for i in range(blockIdx.x * a.size // len(sums), (blockIdx.x + 1) * a.size // len(sums)):
        own[a[i]] += 1 if weights is None else own.dtype.type(weights[i])


def _count_in_blocks(a: DeviceArray, bins: int) -> DeviceArray:
    counts = zeros(bins, np.uint32, a.device)
    blocks = min(-(-a.size // _SHARED_BINS), _MOST_BLOCKS)
    launch_within_limit(lambda threads: _count[blocks, threads](a, counts), 256)
    return counts


@_kernel
def _count(a: Array, counts: Array) -> None:
    """A block counts the first bins in shared memory, where threads contend less."""
    own = shared.array(_SHARED_BINS, np.uint32)
    for i in range(threadIdx.x, min(counts.size, _SHARED_BINS), blockDim.x):
        own[i] = 0
    syncthreads()
    for i in range(grid(1), a.size, gridsize(1)):
        if a[i] < _SHARED_BINS:
            atomic.add(own, a[i], 1)
        else:
            atomic.add(counts, a[i], 1)
    syncthreads()
    for i in range(threadIdx.x, min(counts.size, _SHARED_BINS), blockDim.x):
        if own[i]:
            atomic.add(counts, i, own[i])


def _add_in_order(a: DeviceArray, weights: DeviceArray, bins: int) -> DeviceArray:
    """Sorts and scans, since atomic additions would round differently from run to run."""
    ordered, positions = sort.sort_with_positions(a)
    dtype = _sum_type(a.device)
    terms = allocate(a.device, a.shape, dtype)
    moves.read(weights.astype(dtype, copy=False)._view, [positions._view], (0,), terms._view)
    _, totals = scan.scan(_add_in_last_bin, (ordered, terms), (0, 0), 0, False)
    result = zeros(bins, dtype, a.device)
    _store_totals.forall(a.size)(ordered, totals, result)
    return result


@func
def _add_in_last_bin(left: Any, right: Any) -> Any:
    """Each is a bin and a sum. Gives the later bin, and the sum of what is in it."""
    last = max(left[0], right[0])
    return last, (left[1] if left[0] == last else 0) + (right[1] if right[0] == last else 0)


@_kernel
def _store_totals(ordered: Array, totals: Array, result: Array) -> None:
    i = grid(1)
    if i + 1 == ordered.size or ordered[i] != ordered[i + 1]:
        result[ordered[i]] = totals[i]


def _on(device: Device, x: Any) -> DeviceArray:
    return DeviceArray(operands.reachable(foreign.view_or_array(x), device))


def _flat(a: DeviceArray) -> DeviceArray:
    return a if a.ndim == 1 else a.reshape(a.size)
