"""Keeps the elements that a mask selects, in order.

One kernel packs the mask into words of 64 bits, and counts those that are set in each run of words.
A scan of the counts gives each run its place. A second kernel then calls an *action* with the
position of each selected element, and its rank among them.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from gpukern.algorithms import moves, operands, scan
from gpukern.algorithms.operands import INDEX, allocate, as_bits, laid_out, merged_stride
from gpukern.algorithms.runs import ONE, WORD_BITS, own_run, visit_bits
from gpukern.arrays import DeviceArray
from gpukern.jit.kernel import kernel
from gpukern.jit.ordering import Shape
from gpukern.language import Const, func, grid, popc, static
from gpukern.runtime import recording
from gpukern.runtime.views import View

_WORD = np.dtype(np.uint64)
_RUN = 256
"""The words that a thread of a processor takes. On a GPU, a run is one word."""

_LOW_BITS = np.uint64(0x7F7F7F7F7F7F7F7F)
_GATHER_HIGH_BITS = np.uint64(0x0002040810204081)

_kernel = kernel(checks=False, wraparound=False)


def compress(mask: DeviceArray, *arrays: DeviceArray) -> tuple[DeviceArray, ...]:
    """`a[mask]` for each array, whose leading axes have the shape of the mask."""
    for a in arrays:
        if a.shape[: mask.ndim] != mask.shape:
            raise IndexError(f"a mask of shape {mask.shape} does not fit an array of {a.shape}")
    if not mask.ndim:
        return compress(mask[None], *(a[None] for a in arrays))
    selection = Selection(mask)
    return tuple([selection.take(a._view) for a in arrays])


def fill(target: View, mask: View, value: np.generic) -> None:
    """`target[mask] = value`, for the bits of a number. Nothing is read back."""
    assert target.device is not None
    is_flat = target.shape == mask.shape and merged_stride(target.shape, target.strides)
    # A processor's masked stores are slow, even where no lane stores.
    if is_flat and target.size > _RUN * WORD_BITS and not operands.works_in_teams(target.device):
        Selection(DeviceArray(mask)).fill(target, value)
    else:
        moves.write_where(target, mask, value)


def nonzero(mask: DeviceArray) -> tuple[DeviceArray, ...]:
    """As `np.nonzero`, for an array of any numbers."""
    if not mask.ndim:
        raise ValueError("Calling nonzero on 0d arrays is not allowed. Use .reshape(1) first")
    return Selection(mask).indices()


class Selection:
    """The elements of a mask that are true, as it was when this was made."""

    def __init__(self, mask: DeviceArray) -> None:
        view, device = mask._view, mask.device
        self._shape, self._size, self._device = view.shape, view.size, device
        if not self._size:
            return
        if view.dtype.kind != "b" or merged_stride(view.shape, view.strides) != 1:
            view = mask.astype(bool, "C")._view
        words = -(-self._size // WORD_BITS)
        self._in_teams = operands.works_in_teams(device)
        self._runs = runs = words if self._in_teams else -(-words // _RUN)
        self._words = allocate(device, (words,), _WORD)
        self._counts = allocate(device, (runs,), INDEX)
        flags = laid_out(view, (self._size,), (1,))
        octets = DeviceArray(View(device, view.address, (self._size // 8,), (8,), _WORD, *view[5:]))
        pack = _pack.forall(runs) if self._in_teams else _pack[runs, 1]
        pack(flags, octets, self._words, self._counts, 1 if self._in_teams else _RUN)

    @functools.cached_property
    def _ends(self) -> DeviceArray:
        """How many elements are selected up to the end of each run."""
        return self._counts if self._runs == 1 else scan.accumulate(np.add, self._counts, 0, None)

    @functools.cached_property
    def count(self) -> int:
        """It is read back from the device."""
        if not self._size:
            return 0
        recording.leave("a result whose size depends on values", "Use np.where, with a fixed size.")
        return int(self._ends[-1])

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

    def fill(self, target: View, value: np.generic) -> None:
        """`target[mask] = value` on a processor, for a target with one stride."""
        _by_runs[self._runs, 1](self._words, None, _fill, (self._flattened(target), value))

    def _as_indices(self) -> tuple[list[View], Shape]:
        return [each._view for each in self.indices()], tuple(range(len(self._shape)))

    def _flattened(self, view: View) -> DeviceArray | None:
        """The bits of an array along one axis, if it has the mask's shape and its strides allow."""
        return operands.flattened(as_bits(view), self._shape) if view.shape == self._shape else None

    def _act(self, action: Any, arrays: tuple[object, ...]) -> None:
        if self.count:
            select = _by_bits.forall(self._size) if self._in_teams else _by_runs[self._runs, 1]
            select(self._words, self._ends, action, arrays)


@func
def _take(arrays: Any, position: int, rank: int) -> None:
    source, result = arrays
    result[rank] = source[position]


@func
def _put(arrays: Any, position: int, rank: int) -> None:
    target, values = arrays
    target[position] = values[rank]


@func
def _fill(arrays: Any, position: int, rank: int) -> None:
    target, value = arrays
    target[position] = value


@func
def _store_indices(arrays: Any, position: int, rank: int) -> None:
    results, shape = arrays
    for result, extent in zip(results[:0:-1], shape[:0:-1]):  # noqa: B905
        position, result[rank] = divmod(position, extent)
    results[0][rank] = position


@func
def _packed(octet: np.uint64) -> np.uint64:
    """A bit for each of eight bytes, which is set unless the byte is zero."""
    high_bits = (((octet & _LOW_BITS) + _LOW_BITS) | octet) & ~_LOW_BITS
    return (high_bits * _GATHER_HIGH_BITS) >> 56


@_kernel
def _pack(mask: Any, octets: Any, words: Any, counts: Any, length: Const) -> None:
    """`octets` is the mask again, eight elements at a time. A run has `length` words."""
    run, count = grid(1) if length == 1 else own_run(), 0
    for index in range(run * length, min((run + 1) * length, len(words))):
        word = np.uint64(0)
        if (index + 1) * WORD_BITS <= len(mask):
            for k in static(range(8)):
                word |= _packed(octets[8 * index + k]) << 8 * k
        else:
            for bit in range(len(mask) - index * WORD_BITS):
                word |= np.uint64(mask[index * WORD_BITS + bit]) << bit
        words[index] = word
        count += popc(word)
    counts[run] = count


@_kernel
def _by_runs(words: Any, ends: Any, action: Const, arrays: Any) -> None:
    """With no `ends`, the action has no use for ranks."""
    run = own_run()
    rank = int(ends[run - 1]) if ends is not None and run else 0
    for index in range(run * _RUN, min((run + 1) * _RUN, len(words))):
        visit_bits(words[index], action, arrays, index * WORD_BITS, rank)
        rank += popc(words[index])


@_kernel
def _by_bits(words: Any, ends: Any, action: Const, arrays: Any) -> None:
    """A thread takes one element, so both sides of a move are coalesced."""
    position = grid(1)
    index, bit = divmod(position, WORD_BITS)
    from_here, end = words[index] >> bit, int(ends[index])
    if from_here & ONE:
        action(arrays, position, end - popc(from_here))
