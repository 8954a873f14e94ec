"""The values that warp ops and block ops give to the threads that take part."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpukern.ir import WARP_SIZE
from gpukern.targets.sanitizer.threads import Batch, Threads

_SOURCE_LANE: dict[str, Callable[[Any, Any], Any]] = {
    "shuffle": lambda _, lane: lane,
    "shuffle_up": np.subtract,
    "shuffle_down": np.add,
    "shuffle_xor": np.bitwise_xor,
}
_REDUCTIONS = {"sum": np.add, "min": np.minimum, "max": np.maximum}


def combine(name: str, batch: Batch, threads: Threads, *operands: NDArray[Any]) -> NDArray[Any]:
    values = operands[0]
    if name in _SOURCE_LANE:
        lanes = batch.lane_of(threads)
        sources = _SOURCE_LANE[name](lanes, operands[1])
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
    if name == "block_cumsum":
        blocks, ranks = np.divmod(threads, batch.block_size)
        table = _table(blocks, ranks, values, (batch.blocks, batch.block_size))
        return np.cumsum(table, axis=1, dtype=values.dtype)[blocks, ranks]
    if name == "warp_sum":
        warps, rows = np.unique(batch.warp_of(threads), return_inverse=True)
        table = _table(rows, batch.lane_of(threads), values, (len(warps), WARP_SIZE))
        while half := table.shape[1] // 2:
            table = table[:, :half] + table[:, half:]
        return table[:, 0].take(rows)
    scope, _, how = name.partition("_")
    groups = batch.warp_of(threads) if scope == "warp" else threads // batch.block_size
    return reduce_groups(_REDUCTIONS[how], values, groups)


def reduce_groups(ufunc: np.ufunc, values: NDArray[Any], groups: Threads) -> NDArray[Any]:
    """For each value, the reduction of all those in its run of equal `groups`."""
    starts = np.flatnonzero(np.diff(groups, prepend=-1))
    totals = ufunc.reduceat(values, starts, dtype=values.dtype)
    return np.repeat(totals, np.diff(starts, append=len(groups)), axis=0)


def _table(rows: Any, columns: Any, values: NDArray[Any], shape: tuple[int, int]) -> NDArray[Any]:
    # Adding -0.0 changes nothing, not even the sign of a zero.
    table = np.full(shape, -0.0).astype(values.dtype)
    table[rows, columns] = values
    return table
