"""Decides whether synchronisation puts an earlier access before what a thread does now.

Every access and every synchronisation has a time, from one clock. Barriers and `syncwarp` are
followed exactly. Fences and atomics carry a Lamport clock, not a vector clock, which keeps memory
linear in threads: it may see an order where there is none, but never misses one.

A tile's access counts as its block's first thread's, and is in order with all others of that block.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpukern.ir import WARP_SIZE
from gpukern.targets.sanitizer.collectives import reduce_groups
from gpukern.targets.sanitizer.instructions import FlatCode, TileOperation
from gpukern.targets.sanitizer.threads import Batch, Threads, ThreadSpace

Times = NDArray[np.int64]


class Ordering:
    """Time zero stands for the start of the launch, which comes before everything."""

    def __init__(self, geometry: ThreadSpace, code: FlatCode) -> None:
        self.has_fences = "fence" in code.ops
        self.has_syncwarp = "syncwarp" in code.ops
        self._on_tiles = np.array([isinstance(each, TileOperation) for each in code.instructions])
        self.has_tiles = bool(self._on_tiles.any())
        blocks = geometry.blocks if self.has_fences else 0
        # The time up to which each thread, and each whole block, has released its accesses.
        self.released = np.zeros(blocks * geometry.block_size, np.int64)
        self.block_released = np.zeros(blocks, np.int64)

    def begin(self, batch: Batch) -> None:
        self.batch = batch
        self.last_barrier = np.zeros(batch.blocks, np.int64)
        # For each thread: its last `syncwarp` with each lane of its warp, its last fence, and the
        # latest release that it has acquired.
        self.last_syncwarp = np.zeros((batch.size if self.has_syncwarp else 0, WARP_SIZE), np.int64)
        self.fenced = np.zeros(batch.size if self.has_fences else 0, np.int64)
        self.acquired = np.zeros_like(self.fenced)

    def is_of_tile(self, times: Times | int) -> Any:
        """Whether the accesses at these times were made by whole blocks."""
        return self.has_tiles and self._on_tiles[times % len(self._on_tiles)]

    def barrier(self, threads: Threads, now: int) -> None:
        blocks = threads // self.batch.block_size
        self.last_barrier[blocks] = now
        self._share_fences(threads, blocks)

    def syncwarp(self, threads: Threads, now: int) -> None:
        warps = self.batch.warp_of(threads)
        self.last_syncwarp[threads, threads - warps] = now
        self.last_syncwarp[threads] = reduce_groups(np.maximum, self.last_syncwarp[threads], warps)
        self._share_fences(threads, warps)

    def _share_fences(self, threads: Threads, groups: Threads) -> None:
        if self.has_fences:
            for clock in (self.fenced, self.acquired):
                clock[threads] = reduce_groups(np.maximum, clock[threads], groups)

    def fence(self, threads: Threads, now: int) -> None:
        self.fenced[threads] = now

    def release(self, threads: Threads, signals: Times, cells: Times, now: int) -> None:
        """An atomic write releases what came before the thread's last fence."""
        has_fenced = self.fenced[threads] > 0
        threads = threads[has_fenced]
        signals[cells[has_fenced]] = now
        fenced, batch = self.fenced[threads], self.batch
        np.maximum.at(self.released, batch.first + threads, fenced)
        blocks = threads // batch.block_size
        before_barrier = np.minimum(fenced, self.last_barrier[blocks])
        np.maximum.at(self.block_released, batch.first // batch.block_size + blocks, before_barrier)
        if self.has_syncwarp:
            before_syncwarp = np.minimum(fenced[:, None], self.last_syncwarp[threads])
            rows, lanes = np.nonzero(before_syncwarp)
            others = batch.first + batch.warp_of(threads)[rows] + lanes
            np.maximum.at(self.released, others, before_syncwarp[rows, lanes])

    def acquire(self, threads: Threads, signals: Times) -> None:
        np.maximum.at(self.acquired, threads, signals)

    def unordered(
        self, others: Threads, times: Times, threads: Threads, atomic: bool, now: int
    ) -> NDArray[np.bool_]:
        """Which accesses, made by `others` (numbered in the launch), may overlap `threads` now."""
        batch = self.batch
        in_batch = others - batch.first
        blocks = threads // batch.block_size
        ordered = (times == 0) | (in_batch == threads)
        if ordered.all():
            return ~ordered  # type: ignore[no-any-return]
        has_met = times < self.last_barrier[blocks]
        if self.has_tiles:
            has_met |= self.is_of_tile(times) | self.is_of_tile(now)
        ordered |= (in_batch // batch.block_size == blocks) & has_met
        if self.has_syncwarp:
            synced = self.last_syncwarp[threads, batch.lane_of(in_batch)]
            ordered |= (batch.warp_of(in_batch) == batch.warp_of(threads)) & (times < synced)
        if self.has_fences:
            by_block = self.block_released[others // batch.block_size]
            released = np.maximum(self.released[others], by_block)
            # The atomic that does the releasing comes after the fence, yet is ordered too.
            is_released = released > 0 if atomic else times < released
            ordered |= is_released & (times <= self.acquired[threads])
        return ~ordered  # type: ignore[no-any-return]
