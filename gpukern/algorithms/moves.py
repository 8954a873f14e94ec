"""Moves elements from and to the places that index arrays give.

The index arrays apply to the leading axes of an array, and broadcast to the leading axes of the
values. All are on one device. Each index must have been checked, unless a function says otherwise.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpukern import config
from gpukern.algorithms import operands
from gpukern.algorithms.operands import allocate, as_bits, laid_out
from gpukern.algorithms.runs import WORD_BITS, own_run, visit_bits
from gpukern.arrays import DeviceArray
from gpukern.jit import ordering, transfer
from gpukern.jit.kernel import kernel
from gpukern.jit.ordering import Shape
from gpukern.language import (
    Const,
    atomic,
    blockIdx,
    func,
    grid,
    mulhi,
    static,
    threadIdx,
    warp,
    warpsize,
)
from gpukern.runtime.views import View

_RUN = 2**12
"""The indices that a thread of a processor reads through."""
_LONG_ROW = 32
"""From so many elements for each index, a processor moves them as vectors."""
_CACHED_BYTES = 2**20
"""A target that is no larger stays in one core's cache, and a second would only add work."""
_SHARED_STORES = 2**16
"""Fewer stores than this are left to one thread of a processor."""
_OWNERS = 8
"""The most threads that share a scatter on a processor. Each reads all the indices."""
_CLAIMS = 2**26
"""The most indices that a GPU takes at once. It bounds the table, whose entries have 32 bits."""
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)

_kernel = kernel(checks=False, wraparound=False)


@func
def _position(rank: int) -> Any:
    return (grid(1),) if rank == 1 else grid(rank)


@func
def _wrapped(index: Any, extent: int) -> int:
    """An index counted from the start. A large uint64 is a negative one, as in NumPy."""
    signed = int(np.int64(index))
    return signed + extent if signed < 0 else signed


@func
def _checked(index: Any, extent: int, axis: int) -> int:
    wrapped = _wrapped(index, extent)
    if np.uint64(wrapped) >= np.uint64(extent):
        signed = np.int64(index)
        raise IndexError(f"index {signed} is out of bounds for axis {axis} with size {extent}")
    return wrapped


@func
def _move(target: Any, to: Any, source: Any, at: Any) -> None:
    """`target[to] = source[at]`, for arrays that do not overlap."""
    if source.ndim == len(at):
        target[to] = source[at]
    else:
        for rest in np.ndindex(source.shape[len(at) :]):
            target[to + rest] = source[at + rest]


@func
def _place(array: Any, indices: Any, axes: Any, at: Any) -> Any:
    return tuple(_checked(indices[k][at], array.shape[k], axes[k]) for k in range(len(indices)))


def _merged(shape: Shape, views: Sequence[View]) -> tuple[Shape, list[DeviceArray]]:
    """Views of one shape with as few axes as they allow, and the first one's densest last."""
    if len(shape) == 1:
        return shape, list(map(DeviceArray, views))
    shape, strides = ordering.merged_axes(shape, views)
    return shape, [laid_out(view, shape, steps) for view, steps in zip(views, strides, strict=True)]


def check(index: View, extent: int, axis: int) -> None:
    """Launches a kernel that fails if an index is out of bounds."""
    shape, [merged] = _merged(index.shape, [index])
    _check.forall(shape)(merged, extent, axis)


@_kernel
def _check(index: Any, extent: int, axis: int) -> None:
    _checked(index[grid(index.ndim)], extent, axis)


def read(source: View, indices: Sequence[View], axes: Shape, result: View) -> None:
    """`result[...] = source[*indices]`. The kernel checks each index, and names its axis."""
    source, result = as_bits(source), as_bits(result)
    assert source.device is not None
    count, shape = len(indices), result.shape
    rest = source.shape[count:]
    if math.prod(rest) < _LONG_ROW and not operands.works_in_teams(source.device):
        leading = shape[: len(shape) - len(rest)]
        *arrays, rows = flat = [operands.flattened(each, leading) for each in (*indices, result)]
        if all(each is not None for each in flat):
            runs = -(-math.prod(leading) // _RUN)
            _read_by_runs[runs, 1](DeviceArray(source), tuple(arrays), axes, rows)
            return
    spread = [_spread(each, shape, len(rest)) for each in indices]
    walk = source._replace(strides=(0,) * (len(shape) - len(rest)) + source.strides[count:])
    shape, [output, *merged, walked] = _merged(shape, [result, *spread, walk])
    steps = walked.strides if rest else ()
    layout = source.shape[:count] + shape[: len(steps)], source.strides[:count] + steps
    _read.forall(shape)(laid_out(source, *layout), tuple(merged), axes, output)


def _spread(index: View, shape: Shape, rest: int) -> View:
    """An array broadcast to a shape, of which it lacks the last `rest` axes."""
    if index.shape == shape and not rest:
        return index
    padded = index._replace(shape=index.shape + (1,) * rest, strides=index.strides + (0,) * rest)
    return ordering.broadcast(padded, shape)


@_kernel
def _read(source: Any, indices: Any, axes: Any, result: Any) -> None:
    at = _position(result.ndim)
    result[at] = source[_place(source, indices, axes, at) + at[: source.ndim - len(indices)]]


@_kernel
def _read_by_runs(source: Any, indices: Any, axes: Any, result: Any) -> None:
    """A processor has more loads in flight from this short loop than from a vector's gather."""
    start = own_run() * _RUN
    for position in range(start, min(start + _RUN, len(result))):
        _move(result, (position,), source, _place(source, indices, axes, position))


def write_where(target: View, mask: View, values: View | np.generic) -> None:
    """Stores a number's bits, or values of the target's shape, where a leading mask holds."""
    spread = _spread(mask, target.shape, len(target.shape) - len(mask.shape))
    views = [as_bits(target), spread]
    if isinstance(values, View):
        shape, arrays = _merged(target.shape, [*views, as_bits(values)])
        _write_where.forall(shape)(*arrays, False)
    else:
        shape, arrays = _merged(target.shape, views)
        _write_where.forall(shape)(*arrays, values, True)


@_kernel
def _write_where(target: Any, mask: Any, values: Any, is_number: Const) -> None:
    at = grid(target.ndim)
    if mask[at]:
        target[at] = values if is_number else values[at]


def write(
    target: View, indices: Sequence[View], axes: Shape, values: View, are_distinct: bool
) -> None:
    """`target[*indices] = values`, for indices with one axis. Of equal ones, the last wins."""
    device, count = target.device, values.shape[0]
    assert device is not None
    arrays = DeviceArray(as_bits(target)), tuple(map(DeviceArray, indices)), axes
    given = DeviceArray(as_bits(values))
    is_large = values.size >= _SHARED_STORES and target.size * target.dtype.itemsize > _CACHED_BYTES
    if ordering.may_overlap_itself(target):
        _write_in_order[1, 1](*arrays, given)
    elif operands.works_in_teams(device):
        if are_distinct:
            _write_winners(*arrays, given, None)
            return
        for start in range(0, count, _CLAIMS):
            part = slice(start, start + _CLAIMS)
            _write_by_claims(arrays[0], tuple(each[part] for each in arrays[1]), axes, given[part])
    elif is_large and device.is_host:
        owners = min(config.thread_count(), _OWNERS)
        _write_by_owners[owners, warpsize](*arrays, given, -(-target.shape[0] // owners))
    else:
        _write_in_order[1, 1](*arrays, given)


@_kernel
def _write_in_order(target: Any, indices: Any, axes: Any, values: Any) -> None:
    for position in range(len(values)):
        _move(target, _place(target, indices, axes, position), values, (position,))


@_kernel
def _write_by_owners(target: Any, indices: Any, axes: Any, values: Any, share: int) -> None:
    """A block of one warp owns a `share` of the first axis, and makes the stores to it in order."""
    lane, least = threadIdx.x, blockIdx.x * share
    for start in range(0, len(values), WORD_BITS):
        word = np.uint64(0)
        for half in static((0, warpsize)):
            position, is_own = start + half + lane, False
            if position < len(values):
                row = _wrapped(indices[0][position], len(target))
                is_own = bool(np.uint64(row - least) < np.uint64(share))
            word |= np.uint64(warp.ballot(is_own)) << half
        if values.ndim > 1 or lane == 0:
            visit_bits(word, _store_by_warp, (target, indices, axes, values), start, 0)


@func
def _store_by_warp(arguments: Any, position: int, rank: int) -> None:
    """A lane always has the same elements of a row, so it alone orders the stores to them."""
    target, indices, axes, values = arguments
    place = _place(target, indices, axes, position)
    if values.ndim == 1:
        target[place] = values[position]
        return
    for rest in np.ndindex(values.shape[1:-1]):
        row, given = target[place + rest], values[position][rest]
        for start in range(0, len(row), warpsize):
            if (column := start + threadIdx.x) < len(row):
                row[column] = given[column]


def _write_by_claims(
    target: DeviceArray, indices: tuple[DeviceArray, ...], axes: Shape, values: DeviceArray
) -> None:
    """Finds the last position of each distinct index, and stores only its value."""
    places, count = math.prod(target.shape[: len(indices)]), len(values)
    is_hashed = places > 2 * count
    winners = allocate(target.device, (2 * count if is_hashed else places,), np.dtype(np.uint32))
    transfer.clear(winners._view)
    _claim.forall(count)(target, indices, axes, winners, is_hashed)
    _write_winners(target, indices, axes, values, winners)


@_kernel
def _claim(target: Any, indices: Any, axes: Any, winners: Any, is_hashed: bool) -> None:
    """An entry of `winners` becomes one more than the last position that indexes some place.

    It has an entry for each place, or else is a hash table with linear probing.
    """
    position = grid(1)
    place, entry = _place(target, indices, axes, position), 0
    for index, extent in zip(place, target.shape):  # noqa: B905
        entry = entry * extent + index
    if is_hashed:
        entry = int(mulhi(np.uint64(entry) * _GOLDEN_RATIO, np.uint64(len(winners))))
        while True:
            rival = int(atomic.cas(winners, entry, 0, position + 1))
            if rival == 0:
                return
            if _place(target, indices, axes, rival - 1) == place:
                break
            entry = entry + 1 if entry + 1 < len(winners) else 0
    atomic.max(winners, entry, position + 1)


def _write_winners(
    target: DeviceArray, indices: Any, axes: Shape, values: DeviceArray, winners: DeviceArray | None
) -> None:
    """With no `winners`, every position is one."""
    entries, rest = len(values if winners is None else winners), values.shape[1:]
    is_across = abs(target.strides[len(indices) - 1]) < abs(target.strides[-1])
    shape = (*rest, entries) if is_across else (entries, *rest)
    _store_winners.forall(shape)(target, indices, axes, values, winners, is_across)


@_kernel
def _store_winners(
    target: Any, indices: Any, axes: Any, values: Any, winners: Any, is_across: Const
) -> None:
    """Neighbouring threads take neighbouring entries if `is_across`, and else share one's row."""
    at = _position(values.ndim)
    entry, rest = (at[-1], at[:-1]) if is_across else (at[0], at[1:])
    position = entry if winners is None else int(winners[entry]) - 1
    if position >= 0:
        target[_place(target, indices, axes, position) + rest] = values[position, *rest]
