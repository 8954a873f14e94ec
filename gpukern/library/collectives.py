"""Warp and block operations in terms of simpler ones.

The passes call these only where every thread of the block, or every lane of the warp, is present;
threads that should take no part bring a neutral value. The last warp of a block may be short.
`capacity` is a constant bound on the threads of a block, a multiple of the warp size.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpukern.ir.ops import OPS, REDUCTIONS, Effect, combiner
from gpukern.language import blockDim, laneid, shared, syncthreads, threadIdx, warp, warpsize

Combine = Callable[[Any, Any], Any]

_DISTANCES = (16, 8, 4, 2, 1)


def _rank() -> int:
    return (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x


def _threads() -> int:
    return blockDim.x * blockDim.y * blockDim.z


def _lanes() -> int:
    """How many lanes this thread's warp has."""
    return min(_threads() - (_rank() - laneid), warpsize)


def reduce_whole_warp(value: Any, combine: Combine, capacity: int) -> Any:
    for distance in _DISTANCES:
        value = combine(value, warp.shuffle_xor(value, distance))
    return value


def reduce_any_warp(value: Any, combine: Combine, capacity: int) -> Any:
    for distance in _DISTANCES:
        other = warp.shuffle_down(value, distance)
        value = combine(value, other) if laneid + distance < _lanes() else value
    return warp.shuffle(value, 0)


def reduce_emulated_warp(value: Any, combine: Combine, capacity: int) -> Any:
    slots = shared.array(capacity, value.dtype)
    rank = _rank()
    slots[rank] = value
    syncthreads()
    if laneid == 0:
        for level in range(len(_DISTANCES)):
            distance = _DISTANCES[0] >> level
            for lane in range(rank, rank + min(distance, _lanes() - distance)):
                slots[lane] = combine(slots[lane], slots[lane + distance])
    syncthreads()
    result = slots[rank - laneid]
    syncthreads()
    return result


def emulated_shuffle(value: Any, source: np.int32, capacity: int) -> Any:
    slots = shared.array(capacity, value.dtype)
    slots[_rank()] = value
    syncthreads()
    result = slots[_rank() - laneid + (int(source) & (warpsize - 1))]
    syncthreads()
    return result


def emulated_ballot(predicate: np.bool_, capacity: int) -> Any:
    return reduce_emulated_warp(np.uint32(int(predicate) << laneid), np.bitwise_or, capacity)


def emulated_count(predicate: np.bool_, capacity: int) -> Any:
    votes = shared.array(capacity, np.uint8)
    count = shared.array(1, np.int32)
    votes[_rank()] = predicate
    syncthreads()
    if _rank() == 0:
        total = 0
        for thread in range(_threads()):
            total += int(votes[thread])
        count[0] = total
    syncthreads()
    return count[0]


def reduce_block(value: Any, combine: Combine, reduce_warp: Any, capacity: int) -> Any:
    partial = shared.array(capacity // warpsize, value.dtype)
    value = value.dtype.type(reduce_warp(value))
    if laneid == 0:
        partial[_rank() // warpsize] = value
    syncthreads()
    result = partial[0]
    for other in range(1, (_threads() + warpsize - 1) // warpsize):
        result = combine(result, partial[other])
    syncthreads()
    return result


def cumsum_block(value: Any, capacity: int) -> Any:
    totals = shared.array(capacity // warpsize, value.dtype)
    for distance in reversed(_DISTANCES):
        before = warp.shuffle_up(value, distance)
        value = before + value if laneid >= distance else value
    if laneid == _lanes() - 1:
        totals[_rank() // warpsize] = value
    syncthreads()
    if _rank() >= warpsize:
        before = totals[0]
        for other in range(1, _rank() // warpsize):
            before += totals[other]
        value = before + value
    syncthreads()
    return value


def choose(
    name: str, threads: int | None, emulated: bool
) -> tuple[Callable[..., Any], list[object]]:
    """The function for a collective op, and the constants that follow the op's operands.

    `threads` is the size of the block, where that is known.
    """
    capacity = -(-(threads or 1024) // warpsize) * warpsize
    if name in REDUCTIONS:
        row = OPS[name]
        combine = OPS[combiner(name)].reference
        if row.effect is Effect.BLOCK:
            return reduce_block, [combine, getattr(warp, name.removeprefix("block_")), capacity]
        native = reduce_whole_warp if threads == capacity else reduce_any_warp
        return reduce_emulated_warp if emulated else native, [combine, capacity]
    plain: dict[str, Callable[..., Any]] = {
        "block_cumsum": cumsum_block,
        "shuffle": emulated_shuffle,
        "ballot": emulated_ballot,
        "barrier_count": emulated_count,
    }
    return plain[name], [capacity]
