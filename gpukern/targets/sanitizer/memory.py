"""The arrays that a kernel can reach, and the bytes behind them."""

from __future__ import annotations

from collections.abc import Container, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpukern.ir import Allocation
from gpukern.runtime.device import host_bytes
from gpukern.runtime.views import c_strides
from gpukern.signature import ArrayArgument, Leaf
from gpukern.structs import dataclass
from gpukern.targets.sanitizer.ordering import Ordering
from gpukern.targets.sanitizer.shadow import Shadow, SharedShadow
from gpukern.targets.sanitizer.threads import Batch
from gpukern.types import Space


@dataclass(eq=False)
class MemoryBlock:
    """Copies of `nbytes` each: one for the launch, or one for every `sharers` threads of a batch.

    It has a `shadow` if threads can race in it, and `written` flags if it starts uninitialised.
    """

    data: NDArray[np.uint8]
    nbytes: int
    sharers: int | None = None
    shadow: Shadow | None = None
    written: NDArray[np.uint8] | None = None


def at_every_byte(data: NDArray[np.uint8], itemsize: int) -> NDArray[Any]:
    """Overlapping unsigned integers, so that indexing by a byte offset works at any alignment."""
    return np.ndarray(len(data) - itemsize + 1, f"u{itemsize}", data.data, strides=(1,))


@dataclass(frozen=True)
class NamedArray:
    """An argument or an allocation. Its views keep its number, so reports can use its name."""

    name: str
    space: Space
    storage: MemoryBlock
    start: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def element_at(self, offset: int) -> str:
        """The source text for the element that holds a byte, counted from the first element."""
        axes = [
            (abs(stride), axis)
            for axis, stride in enumerate(self.strides)
            if stride and self.shape[axis] > 1
        ]
        offset -= _reach(self.shape, self.strides, min)
        index = [0] * len(self.shape)
        for step, axis in sorted(axes, reverse=True):
            last = self.shape[axis] - 1
            count = min(offset // step, last)
            offset -= count * step
            index[axis] = count if self.strides[axis] > 0 else last - count
        return f"{self.name}[{', '.join(map(str, index)) or '()'}]"


def _reach(shape: Sequence[int], strides: Sequence[int], extreme: Any) -> int:
    axes = zip(shape, strides, strict=True)
    return sum(extreme((extent - 1) * stride, 0) for extent, stride in axes)


def argument_arrays(
    leaves: Sequence[Leaf], frame: Sequence[int], written: Container[int], ordering: Ordering
) -> list[NamedArray]:
    """Arguments whose bytes overlap share one storage, so races are found by address."""
    layouts, spans = {}, []
    for leaf in leaves:
        if isinstance(argument := leaf.argument, ArrayArgument):
            address, *axes = frame[leaf.word : leaf.word + argument.words]
            shape = tuple(axes[: argument.ndim])
            strides = tuple(stride * argument.unit for stride in axes[argument.ndim :])
            layouts[leaf.word] = leaf.name, address, shape, strides
            if all(shape):
                end = address + _reach(shape, strides, max) + argument.element.itemsize
                spans.append((address + _reach(shape, strides, min), end, [leaf.word]))
    locations = dict.fromkeys(layouts, (0, MemoryBlock(np.empty(0, np.uint8), 0)))
    for start, end, words in _merge(spans):
        storage = MemoryBlock(host_bytes(start, end - start), end - start)
        if any(word in written for word in words):
            storage.shadow = Shadow(storage.nbytes, ordering)
        locations.update(dict.fromkeys(words, (start, storage)))
    return [
        NamedArray(
            name, Space.GLOBAL, locations[word][1], address - locations[word][0], shape, strides
        )
        for word, (name, address, shape, strides) in layouts.items()
    ]


_AddressRange = tuple[int, int, list[int]]
"""A range of addresses, and the first frame word of each argument that lies in it."""


def _merge(spans: list[_AddressRange]) -> list[_AddressRange]:
    merged: list[_AddressRange] = []
    for start, end, words in sorted(spans):
        if merged and start < merged[-1][1]:
            first, last, others = merged[-1]
            merged[-1] = first, max(last, end), others + words
        else:
            merged.append((start, end, words))
    return merged


def allocated_arrays(
    allocations: Sequence[Allocation], shared_bytes: int, batch: Batch, ordering: Ordering
) -> list[NamedArray]:
    def fresh(space: Space, nbytes: int) -> MemoryBlock:
        sharers = batch.block_size if space is Space.SHARED else 1
        data, written = np.zeros((2, batch.size // sharers * nbytes), np.uint8)
        shadow = SharedShadow(len(data), ordering) if space is Space.SHARED else None
        return MemoryBlock(data, nbytes, sharers, shadow, written)

    dynamic = fresh(Space.SHARED, shared_bytes)
    arrays = []
    for allocation in allocations:
        itemsize, space, shape = allocation.element.itemsize, allocation.space, allocation.shape
        if shape is None:
            storage, shape = dynamic, (shared_bytes // itemsize,)
        elif allocation.data is None:
            storage = fresh(space, allocation.nbytes)
        else:
            storage = MemoryBlock(np.frombuffer(allocation.data, np.uint8), allocation.nbytes)
        name = allocation.name or "array"
        arrays.append(NamedArray(name, space, storage, 0, shape, c_strides(shape, itemsize)))
    return arrays
