"""Moves elements from and to the places that index arrays give.

The index arrays apply to the leading axes of an array, and broadcast to the leading axes of the
values. All are on one device. Each index must have been checked, unless a function says otherwise.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpukern.algorithms import operands
from gpukern.algorithms.operands import allocate, as_bits, laid_out
from gpukern.arrays import DeviceArray
from gpukern.jit import ordering, transfer
from gpukern.jit.kernel import kernel
from gpukern.jit.ordering import Shape
from gpukern.language import Const, atomic, blockIdx, func, grid, local, mulhi
from gpukern.runtime.views import View

_BATCH = 256
"""How many indices an owner looks at before it stores anything."""
_SHARED_STORES = 2**16
"""Fewer than this are left to one thread of a processor."""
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
def _checked(index: Any, extent: int, axis: int) -> int:
    """An index counted from the start. A uint64 wraps to a negative one, as in NumPy."""
    signed = int(np.int64(index))
    wrapped = signed + extent if signed < 0 else signed
    if np.uint64(wrapped) >= np.uint64(extent):
        raise IndexError(f"index {signed} is out of bounds for axis {axis} with size {extent}")
    return wrapped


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
    count, shape = len(indices), result.shape
    rest = len(source.shape) - count
    spread = [each if each.shape == shape else _spread(each, shape, rest) for each in indices]
    walk = source._replace(strides=(0,) * (len(shape) - rest) + source.strides[count:])
    shape, [output, *arrays, walked] = _merged(shape, [as_bits(result), *spread, walk])
    steps = walked.strides if rest else ()
    source_array = laid_out(
        as_bits(source), source.shape[:count] + shape[: len(steps)], source.strides[:count] + steps
    )
    _read.forall(shape)(source_array, tuple(arrays), axes, output)


def _spread(index: View, shape: Shape, rest: int) -> View:
    """An array broadcast to a shape, of which it lacks the last `rest` axes."""
    padded = index._replace(shape=index.shape + (1,) * rest, strides=index.strides + (0,) * rest)
    return ordering.broadcast(padded, shape)


@_kernel
def _read(source: Any, indices: Any, axes: Any, result: Any) -> None:
    at = _position(result.ndim)
    result[at] = source[_place(source, indices, axes, at) + at[: source.ndim - len(indices)]]


def write_where(target: View, mask: View, values: View | np.generic) -> None:
    """Stores a number, or values of the target's shape, where a mask of its leading axes holds."""
    spread = _spread(mask, target.shape, len(target.shape) - len(mask.shape))
    views = [as_bits(target), spread]
    if isinstance(values, View):
        shape, arrays = _merged(target.shape, [*views, as_bits(values)])
        _write_where.forall(shape)(*arrays, False)
    else:
        shape, arrays = _merged(target.shape, views)
        _write_where.forall(shape)(*arrays, values.view(views[0].dtype), True)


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
    if ordering.may_overlap_itself(target):
        _write_in_order[1, 1](*arrays, given, None)
    elif are_distinct:
        _write_winners.forall(values.shape)(*arrays, given, None)
    elif operands.works_in_teams(device):
        for start in range(0, count, _CLAIMS):
            part = slice(start, start + _CLAIMS)
            _write_by_claims(arrays[0], tuple(each[part] for each in arrays[1]), axes, given[part])
    elif values.size < _SHARED_STORES:
        _write_in_order[1, 1](*arrays, given, None)
    else:
        _write_in_order[2, 1](*arrays, given, -(-target.shape[0] // 2))


@func
def _store(target: Any, place: Any, values: Any, position: int) -> None:
    if values.ndim == 1:
        target[place] = values[position]
    else:
        for rest in np.ndindex(values.shape[1:]):
            target[place + rest] = values[(position,) + rest]  # noqa: RUF005


@_kernel
def _write_in_order(target: Any, indices: Any, axes: Any, values: Any, share: int | None) -> None:
    """Each block owns a `share` of the first axis, and makes the stores to it in order."""
    if share is None:
        for position in range(len(values)):
            _store(target, _place(target, indices, axes, position), values, position)
        return
    offsets = local.array(_BATCH, np.uint8)
    for start in range(0, len(values), _BATCH):
        count = 0
        for offset in range(min(_BATCH, len(values) - start)):  # with no branch to mispredict
            row = _checked(indices[0][start + offset], len(target), axes[0])
            offsets[count] = offset
            count += int(np.uint64(row - blockIdx.x * share) < np.uint64(share))
        for k in range(count):
            position = start + int(offsets[k])
            _store(target, _place(target, indices, axes, position), values, position)


def _write_by_claims(
    target: DeviceArray, indices: tuple[DeviceArray, ...], axes: Shape, values: DeviceArray
) -> None:
    """Finds the last position of each distinct index, and stores only its value."""
    places, count = math.prod(target.shape[: len(indices)]), len(values)
    is_hashed = places > 2 * count
    winners = allocate(target.device, (2 * count if is_hashed else places,), np.dtype(np.uint32))
    transfer.clear(winners._view)
    _claim.forall(count)(target, indices, axes, winners, is_hashed)
    _write_winners.forall((len(winners), *values.shape[1:]))(target, indices, axes, values, winners)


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


@_kernel
def _write_winners(target: Any, indices: Any, axes: Any, values: Any, winners: Any) -> None:
    """With no `winners`, every position is one."""
    at = _position(values.ndim)
    position = at[0] if winners is None else int(winners[at[0]]) - 1
    if position >= 0:
        place = _place(target, indices, axes, position)
        target[place + at[1:]] = values[(position,) + at[1:]]  # noqa: RUF005
