"""Keeps the values that the backward pass needs. They are copied only if they may change."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from gpukern.gradients import memory
from gpukern.gradients.coverage import layout_of
from gpukern.gradients.levels import copy_with_shadows
from gpukern.runtime.views import View


class Saved:
    """A block of bytes as it was at some time: in its own place, or else in a copy."""

    __slots__ = ("block",)

    def __init__(self, block: View) -> None:
        self.block = block

    def move(self) -> Saved:
        source, self.block = self.block, memory.room_for(self.block)
        copy_with_shadows(self.block, source)
        return self


class SavedArray(NamedTuple):
    saved: Saved
    offset: int
    layout: tuple[Any, ...]
    """The shape, the strides and the dtype."""

    def view(self) -> View:
        return memory.laid_out(self.saved.block, self.offset, self.layout)


class InPlace:
    """The saved blocks of one allocation that have not had to move."""

    __slots__ = ("_blocks", "_end", "_start")

    def __init__(self) -> None:
        self._blocks: dict[tuple[int, int], Saved] = {}
        self._start, self._end = math.inf, -math.inf
        """Bounds on them all, which spare a search as the rows of a history are filled in turn."""

    def __bool__(self) -> bool:
        return bool(self._blocks)

    def save(self, view: View, start: int, end: int) -> Saved:
        if (found := self._blocks.get((start, end))) is None:
            found = self._blocks[start, end] = Saved(memory.part(view, start, end - start))
            self._start, self._end = min(self._start, start), max(self._end, end)
        return found

    def move(self, start: float = -math.inf, end: float = math.inf) -> None:
        """Copies those that meet some addresses, which are about to be written."""
        if start < self._end and self._start < end:
            for span in [span for span in self._blocks if span[0] < end and start < span[1]]:
                self._blocks.pop(span).move()


class Snapshots:
    """Copies of memory that may change unseen. A host array that has not changed is copied once."""

    def __init__(self) -> None:
        self._latest: dict[tuple[int, int], Saved] = {}

    def save(self, view: View, start: int, end: int) -> Saved:
        block = memory.part(view, start, end - start)
        if view.device and not view.device.is_host:
            return Saved(block).move()
        old = self._latest.get((start, end))
        is_same = old and old.block.device is view.device
        if not (old and is_same and np.array_equal(old.block.as_numpy(), block.as_numpy())):
            old = self._latest[start, end] = Saved(block).move()
        return old


def span_of(view: View) -> tuple[int, int]:
    """As `View.span`, but remembered."""
    below, above, _, _ = layout_of(*view[2:5])
    return view.address + below, view.address + above


def block_of(view: View) -> View:
    start, end = span_of(view)
    return memory.part(view, start, end - start)
