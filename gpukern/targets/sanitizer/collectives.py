"""The values that warp ops and block ops give to the threads that take part."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpukern.ir import OPS, WARP_SIZE, Effect
from gpukern.ir.ops import SHUFFLES, neutral
from gpukern.targets.sanitizer.threads import Batch, Threads
from gpukern.types import scalar_named


def combine(name: str, batch: Batch, threads: Threads, *operands: NDArray[Any]) -> NDArray[Any]:
    row, values = OPS[name], operands[0]
    ufunc: Any = row.combines and OPS[row.combines].reference
    if name in SHUFFLES:
        lanes = batch.lane_of(threads)
        sources = ufunc(lanes, operands[1]) if ufunc else operands[1]
        wanted = threads - lanes + sources
        found = np.minimum(np.searchsorted(threads, wanted), len(threads) - 1)
        warps = threads - lanes
        takes_part = (threads[found] == wanted) & (warps[found] == warps)
        return np.where(takes_part, values[found], values)
    if name == "ballot":
        bits = values.astype(np.uint32) << batch.lane_of(threads).astype(np.uint32)
        return reduce_groups(np.bitwise_or, bits, batch.warp_of(threads))
    if name == "barrier_count":
        return reduce_groups(np.add, values.astype(np.int32), threads // batch.block_size)
    if row.effect is Effect.WARP:
        warps, rows = np.unique(batch.warp_of(threads), return_inverse=True)
        table = _neutral_table(name, values, (len(warps), WARP_SIZE))
        table[rows, batch.lane_of(threads)] = values
        while half := table.shape[1] // 2:
            table = ufunc(table[:, :half], table[:, half:])
        return table[:, 0].take(rows)
    blocks, ranks = np.divmod(threads, batch.block_size)
    if row.is_uniform:
        return reduce_groups(ufunc, values, blocks)
    table = _neutral_table(name, values, (batch.blocks, batch.block_size))
    table[blocks, ranks] = values
    return np.asarray(ufunc.accumulate(table, axis=1, dtype=values.dtype)[blocks, ranks])


def reduce_groups(ufunc: np.ufunc, values: NDArray[Any], groups: Threads) -> NDArray[Any]:
    """For each value, the reduction of all those in its run of equal `groups`."""
    starts = np.flatnonzero(np.diff(groups, prepend=-1))
    totals = ufunc.reduceat(values, starts, dtype=values.dtype)
    return np.repeat(totals, np.diff(starts, append=len(groups)), axis=0)


def _neutral_table(name: str, values: NDArray[Any], shape: tuple[int, int]) -> NDArray[Any]:
    return np.full(shape, neutral(name, scalar_named(values.dtype.name)), values.dtype)
