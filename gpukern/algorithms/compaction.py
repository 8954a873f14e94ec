"""Keeps the elements that a mask selects, in order.

One kernel counts the selected elements in each run of the mask, and a scan of the counts gives each
run its place. A second kernel then calls an *action* with the position of each selected element
and its rank among them.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from gpukern.algorithms import moves, operands, scan
from gpukern.algorithms.operands import INDEX, allocate, as_bits, laid_out, merged_stride
from gpukern.arrays import DeviceArray
from gpukern.jit.geometry import launch_within_limit
from gpukern.jit.kernel import kernel
from gpukern.jit.ordering import Shape
from gpukern.language import (
    Const,
    blockDim,
    blockIdx,
    func,
    local,
    popc,
    threadIdx,
    warp,
    warpsize,
)
from gpukern.runtime.views import View

_THREAD_RUN, _WARP_RUN = 2**12, 2**10
_BATCH = 256
"""How many elements a thread, or a warp, looks at before it acts on any."""
_BLOCK = 128


def compress(mask: DeviceArray, *arrays: DeviceArray) -> tuple[DeviceArray, ...]:
    """`a[mask]` for each array, whose leading axes have the shape of the mask."""
    for a in arrays:
        if a.shape[: mask.ndim] != mask.shape:
            raise IndexError(f"a mask of shape {mask.shape} does not fit an array of {a.shape}")
    if not mask.ndim:
        return compress(mask[None], *(a[None] for a in arrays))
    selection = Selection(mask)
    return tuple([selection.take(a._view) for a in arrays])


def nonzero(mask: DeviceArray) -> tuple[DeviceArray, ...]:
    """As `np.nonzero`, for an array of any numbers."""
    if not mask.ndim:
        raise ValueError("Calling nonzero on 0d arrays is not allowed. Use .reshape(1) first")
    return Selection(mask).indices()


class Selection:
    """The elements of a mask that are true. Making one reads their `count` back to the host."""

    def __init__(self, mask: DeviceArray) -> None:
        self._shape, self._device = mask.shape, mask.device
        self._in_warps = operands.works_in_teams(self._device)
        self.count = 0
        if not mask.size:
            return
        if mask.dtype.kind != "b" or not _is_contiguous(mask._view):
            mask = mask.astype(bool, "C")
        self._mask = laid_out(mask._view, (mask.size,), (1,))
        self._runs = -(-mask.size // (_WARP_RUN if self._in_warps else _THREAD_RUN))
        counts = allocate(self._device, (self._runs,), INDEX)
        self._launch(_count_by_warps if self._in_warps else _count_by_threads, counts)
        self._ends = counts if self._runs == 1 else scan.accumulate(np.add, counts, 0, None)
        self.count = laid_out(self._ends._view, (), (), INDEX.itemsize * (self._runs - 1)).item()

    def indices(self) -> tuple[DeviceArray, ...]:
        results = tuple([allocate(self._device, (self.count,), INDEX) for _ in self._shape])
        self._act(_store_indices, (results, self._shape))
        return results

    def take(self, source: View) -> DeviceArray:
        """`source[mask]`."""
        rest = source.shape[len(self._shape) :]
        result = allocate(self._device, (self.count, *rest), source.dtype)
        if (flat := self._flattened(source)) is not None:
            self._act(_take, (flat, DeviceArray(as_bits(result._view))))
        elif result.size:
            moves.read(source, *self._as_indices(), result._view)
        return result

    def put(self, target: View, values: View) -> None:
        """`target[mask] = values`, for a target of the mask's shape, and `count` values."""
        if (flat := self._flattened(target)) is not None:
            self._act(_put, (flat, DeviceArray(as_bits(values))))
        elif self.count:
            moves.write(target, *self._as_indices(), values, are_distinct=True)

    def _as_indices(self) -> tuple[list[View], Shape]:
        return [each._view for each in self.indices()], tuple(range(len(self._shape)))

    def _flattened(self, view: View) -> DeviceArray | None:
        """The bits of an array along one axis, if it has the mask's shape and its strides allow."""
        stride = merged_stride(view.shape, view.strides) if view.shape == self._shape else None
        return None if stride is None else laid_out(as_bits(view), (view.size,), (stride,))

    def _act(self, action: Any, arrays: tuple[object, ...]) -> None:
        if self.count:
            select = _select_by_warps if self._in_warps else _select_by_threads
            self._launch(select, self._ends, action, arrays)

    def _launch(self, chosen: Any, *arguments: object) -> None:
        def in_blocks(threads: int) -> None:
            warps = max(threads // warpsize, 1)
            chosen[-(-self._runs // warps), (warpsize, warps)](self._mask, *arguments)

        if self._in_warps:
            launch_within_limit(in_blocks, _BLOCK)
        else:
            chosen[self._runs, 1](self._mask, *arguments)


def _is_contiguous(view: View) -> bool:
    return math.prod(view.shape) == 1 or merged_stride(view.shape, view.strides) == 1


@func
def _take(arrays: Any, position: int, rank: int) -> None:
    source, result = arrays
    result[rank] = source[position]


@func
def _put(arrays: Any, position: int, rank: int) -> None:
    target, values = arrays
    target[position] = values[rank]


@func
def _store_indices(arrays: Any, position: int, rank: int) -> None:
    results, shape = arrays
    for result, extent in zip(results[:0:-1], shape[:0:-1]):  # noqa: B905
        position, result[rank] = divmod(position, extent)
    results[0][rank] = position


@kernel(checks=False, wraparound=False)
def _count_by_threads(mask: Any, counts: Any) -> None:
    run = blockIdx.x
    count = np.int32(0)
    for position in range(run * _THREAD_RUN, min((run + 1) * _THREAD_RUN, mask.size)):
        count += mask[position]
    counts[run] = count


@kernel(checks=False, wraparound=False)
def _select_by_threads(mask: Any, ends: Any, action: Const, arrays: Any) -> None:
    """Lists the selected elements of a batch with no branch, which would be mispredicted."""
    run = blockIdx.x
    rank = int(ends[run - 1]) if run else 0
    offsets = local.array(_BATCH, np.uint8)
    start = run * _THREAD_RUN
    while rank < ends[run]:
        count = 0
        for offset in range(min(_BATCH, mask.size - start)):
            offsets[count] = offset
            count += int(mask[start + offset])
        for k in range(count):
            action(arrays, start + int(offsets[k]), rank + k)
        start, rank = start + _BATCH, rank + count


@func
def _batch_of_warp(mask: Any, start: int) -> Any:
    """Whether each of this lane's elements is selected. No branch parts the loads."""
    positions = [start + k * warpsize + threadIdx.x for k in range(_BATCH // warpsize)]
    return [mask[min(each, mask.size - 1)] & (each < mask.size) for each in positions]


@kernel(checks=False, wraparound=False)
def _count_by_warps(mask: Any, counts: Any) -> None:
    run = blockIdx.x * blockDim.y + threadIdx.y
    count = np.int32(0)
    for start in range(0, _WARP_RUN, _BATCH):
        for is_selected in _batch_of_warp(mask, run * _WARP_RUN + start):
            count += is_selected
    total = warp.sum(count)
    if threadIdx.x == 0 and run < counts.size:
        counts[run] = total


@kernel(checks=False, wraparound=False)
def _select_by_warps(mask: Any, ends: Any, action: Const, arrays: Any) -> None:
    run, lane = blockIdx.x * blockDim.y + threadIdx.y, threadIdx.x
    rank = int(ends[run - 1]) if 0 < run < ends.size else 0
    for offset in range(0, _WARP_RUN, _BATCH):
        start = run * _WARP_RUN + offset
        for k, is_selected in enumerate(_batch_of_warp(mask, start)):
            votes = np.uint32(warp.ballot(is_selected))
            if is_selected:
                earlier = popc(votes & np.uint32((1 << lane) - 1))
                action(arrays, start + k * warpsize + lane, rank + earlier)
            rank += popc(votes)
