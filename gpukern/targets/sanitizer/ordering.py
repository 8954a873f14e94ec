"""Decides whether synchronisation puts an earlier access before what a thread does now.

Every access and every synchronisation has a time, from one clock. Barriers and `syncwarp` are
followed exactly. Fences and atomics carry a Lamport clock, not a vector clock, which keeps memory
linear in threads: it may see an order where there is none, but never misses one.
"""

from __future__ import annotations

from collections.abc import Container

import numpy as np
from numpy.typing import NDArray

from gpukern.ir import WARP_SIZE
from gpukern.targets.sanitizer.collectives import reduce_groups
from gpukern.targets.sanitizer.threads import Batch, Geometry, Threads

Times = NDArray[np.int64]


class Ordering:
    """Time zero stands for the start of the launch, which comes before everything."""

    def __init__(self, geometry: Geometry, ops: Container[str]) -> None:
        self.has_fences = "fence" in ops
        self.has_syncwarp = "syncwarp" in ops
        blocks = geometry.blocks if self.has_fences else 0
        # The time up to which each thread, and each whole block, has released its accesses.
        self.released = np.zeros(blocks * geometry.block_size, np.int64)
        self.block_released = np.zeros(blocks, np.int64)

    def begin(self, batch: Batch) -> None:
        self.batch = batch
        self.last_barrier = np.zeros(batch.blocks, np.int64)
        # For each thread: when it last met each lane of its warp, its last fence, and the time of
        # the latest release that it has heard of.
        self.met = np.zeros((batch.size if self.has_syncwarp else 0, WARP_SIZE), np.int64)
        self.fenced = np.zeros(batch.size if self.has_fences else 0, np.int64)
        self.acquired = np.zeros_like(self.fenced)

    def barrier(self, threads: Threads, now: int) -> None:
        blocks = threads // self.batch.block_size
        self.last_barrier[blocks] = now
        self._share_fences(threads, blocks)

    def syncwarp(self, threads: Threads, now: int) -> None:
        warps = self.batch.warp_of(threads)
        self.met[threads, threads - warps] = now
        self.met[threads] = reduce_groups(np.maximum, self.met[threads], warps)
        self._share_fences(threads, warps)

    def _share_fences(self, threads: Threads, groups: Threads) -> None:
        if self.has_fences:
            for clock in (self.fenced, self.acquired):
                clock[threads] = reduce_groups(np.maximum, clock[threads], groups)

    def fence(self, threads: Threads, now: int) -> None:
        self.fenced[threads] = now

    def release(self, threads: Threads, signals: Times, cells: Times, now: int) -> None:
        """An atomic write hands on what came before the thread's last fence."""
        has_fenced = self.fenced[threads] > 0
        threads = threads[has_fenced]
        signals[cells[has_fenced]] = now
        fenced, batch = self.fenced[threads], self.batch
        np.maximum.at(self.released, batch.first + threads, fenced)
        blocks = threads // batch.block_size
        before_barrier = np.minimum(fenced, self.last_barrier[blocks])
        np.maximum.at(self.block_released, batch.first // batch.block_size + blocks, before_barrier)
        if self.has_syncwarp:
            before_meeting = np.minimum(fenced[:, None], self.met[threads])
            rows, lanes = np.nonzero(before_meeting)
            others = batch.first + batch.warp_of(threads)[rows] + lanes
            np.maximum.at(self.released, others, before_meeting[rows, lanes])

    def acquire(self, threads: Threads, signals: Times) -> None:
        np.maximum.at(self.acquired, threads, signals)

    def unordered(
        self, others: Threads, times: Times, threads: Threads, atomic: bool
    ) -> NDArray[np.bool_]:
        """Which accesses, made by `others` (numbered in the launch), may overlap `threads` now."""
        batch = self.batch
        places = others - batch.first
        blocks = threads // batch.block_size
        ordered = (times == 0) | (places == threads)
        if ordered.all():
            return ~ordered  # type: ignore[no-any-return]
        ordered |= (places // batch.block_size == blocks) & (times < self.last_barrier[blocks])
        if self.has_syncwarp:
            met = self.met[threads, batch.lane_of(places)]
            ordered |= (batch.warp_of(places) == batch.warp_of(threads)) & (times < met)
        if self.has_fences:
            by_block = self.block_released[others // batch.block_size]
            released = np.maximum(self.released[others], by_block)
            # The atomic that does the releasing comes after the fence, yet is ordered too.
            handed_on = released > 0 if atomic else times < released
            ordered |= handed_on & (times <= self.acquired[threads])
        return ~ordered  # type: ignore[no-any-return]
