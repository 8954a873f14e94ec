"""Warp functions. The lanes that reach a call take part in it, and a mask narrows a vote."""

from typing import Any

import numpy as np

from gpukern import language as gk
from gpukern.language import func

__all__ = [
    "activemask",
    "all_sync",
    "any_sync",
    "ballot_sync",
    "eq_sync",
    "lanemask_lt",
    "match_all_sync",
    "match_any_sync",
    "shfl_down_sync",
    "shfl_sync",
    "shfl_up_sync",
    "shfl_xor_sync",
    "syncwarp",
]


@func
def syncwarp(mask: Any = -1) -> None:
    gk.syncwarp()


@func
def shfl_sync(mask: Any, value: Any, src_lane: Any) -> Any:
    return gk.warp.shuffle(value, src_lane & 31)


@func
def shfl_up_sync(mask: Any, value: Any, delta: Any) -> Any:
    return gk.warp.shuffle_up(value, delta & 31)


@func
def shfl_down_sync(mask: Any, value: Any, delta: Any) -> Any:
    return gk.warp.shuffle_down(value, delta & 31)


@func
def shfl_xor_sync(mask: Any, value: Any, lane_mask: Any) -> Any:
    return gk.warp.shuffle_xor(value, lane_mask & 31)


@func
def ballot_sync(mask: Any, predicate: Any) -> Any:
    return np.int32(gk.warp.ballot(predicate) & mask)


@func
def any_sync(mask: Any, predicate: Any) -> Any:
    return ballot_sync(mask, predicate) != 0


@func
def all_sync(mask: Any, predicate: Any) -> Any:
    return ballot_sync(mask, not predicate) == 0


@func
def eq_sync(mask: Any, predicate: Any) -> Any:
    return all_sync(mask, predicate) | all_sync(mask, not predicate)


@func
def activemask() -> Any:
    return np.uint32(gk.warp.ballot(True))


@func
def lanemask_lt() -> Any:
    return np.uint32((1 << gk.laneid) - 1)


@func
def match_any_sync(mask: Any, value: Any) -> Any:
    """The lanes whose value has the same bits."""
    if value.dtype.kind == "f":
        value = value.view(np.int64 if value.itemsize == 8 else np.int32)
    same = 0
    for lane in range(32):
        same |= (gk.warp.shuffle(value, lane) == value) << lane
    return np.int32(same & ballot_sync(mask, True))


@func
def match_all_sync(mask: Any, value: Any) -> Any:
    present = ballot_sync(mask, True)
    agree = match_any_sync(mask, value) == present
    return np.int32(present if agree else 0), agree
