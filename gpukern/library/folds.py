"""Reductions of what no op takes whole, such as complex numbers, in the order of the threads.

The front end calls these before the convergence pass, so any of the threads may be absent.
"""

from collections.abc import Callable
from typing import Any

from gpukern.language import block, ffs, laneid, shared, warp

_MOST_WARPS = 32


def fold_warp(value: Any, combine: Callable[[Any, Any], Any]) -> Any:
    lanes = warp.ballot(True)
    result = warp.shuffle(value, ffs(lanes) - 1)
    while lanes := lanes & (lanes - 1):
        result = combine(result, warp.shuffle(value, ffs(lanes) - 1))
    return result


def fold_block(value: Any, combine: Callable[[Any, Any], Any]) -> Any:
    """The first lane that is present in each warp passes on that warp's result."""
    partial = shared.array(_MOST_WARPS, value.dtype)
    is_first = laneid == ffs(warp.ballot(True)) - 1
    value = fold_warp(value, combine)
    slot = block.cumsum(is_first) - 1
    if is_first:
        partial[slot] = value
    count = block.sum(is_first)
    result = partial[0]
    for other in range(1, count):
        result = combine(result, partial[other])
    return result
