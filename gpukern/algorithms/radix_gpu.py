"""The radix sort's passes for a GPU, where a block ranks a tile of keys together.

Each pass sorts by one byte of `key - low`, from the least significant on. A plan on the device says
which bits differ between keys, and the passes that it does not need end at once.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from gpukern.algorithms import scan
from gpukern.algorithms.operands import allocate
from gpukern.algorithms.order import Array, Items, Order, distance, index_type
from gpukern.jit.kernel import kernel
from gpukern.language import (
    atomic,
    block,
    blockIdx,
    clz,
    ffs,
    func,
    gridDim,
    laneid,
    popc,
    shared,
    static,
    syncthreads,
    syncwarp,
    threadIdx,
    warpsize,
)

THREADS = 256
"""Also the number of digits, so that each thread keeps the counts of one."""
_DIGIT_BITS = 8
_WARPS = THREADS // warpsize
_TILE_BYTES = 16 * 1024
"""With its counters, a block stays within the 32 KiB of shared memory that OpenCL promises."""
_MOST_ITEMS = 12
"""With more in each thread, so many registers are needed that few blocks run at once."""
LONG_ROW = 1 << 13
"""Above this length a row is shared between blocks, unless there are rows for all of them."""
_BLOCKS = 2048
_FEW_RUNS = 64
"""Up to this many blocks for a row, each adds up their counts itself, which saves launches."""

_kernel = kernel(checks=False, wraparound=False)


def sort_rows(source: Any, home: Items, spare: Items, length: int, order: Order) -> None:
    rows, device = source.size // length, source.device
    if length <= LONG_ROW or (rows >= _BLOCKS // 2 and length < 2**31):
        _sort_whole_rows[min(rows, 16 * _BLOCKS), THREADS](source, home, spare, length, order)
        return
    tile = _items_per_thread(home) * THREADS
    run = max(-(-length * rows // (_BLOCKS * tile)), 2) * tile
    runs = -(-length // run)
    grid = runs, rows
    surveys = allocate(device, (rows, runs, 3), order.flip.dtype)
    plans = allocate(device, (rows, 3), order.flip.dtype)
    _survey_runs[grid, THREADS](source, length, run, order, surveys)
    _plan_rows[rows, THREADS](surveys, plans)
    counts = allocate(device, (rows, THREADS * runs), index_type(length))
    for number in range(source.itemsize):
        shared_arguments = source, home, spare, length, run, order, plans, number
        _count_runs[grid, THREADS](*shared_arguments, counts)
        if runs <= _FEW_RUNS:
            _scatter_runs[grid, THREADS](*shared_arguments, counts, None)
        else:
            starts = scan.accumulate(np.add, counts, 1, counts.dtype, include_initial=True)
            _scatter_runs[grid, THREADS](*shared_arguments, None, starts)


@_kernel
def _sort_whole_rows(source: Array, home: Items, spare: Items, length: int, order: Order) -> None:
    for row in range(blockIdx.x, source.size // length, gridDim.x):
        first = row * length
        low, shift, passes = _plan(*_survey(source, first, 0, length, order))
        for number in range(passes):
            before, after = _route(source, home, spare, number, passes)
            digits = order, low, shift + number * _DIGIT_BITS
            count = _count(before.bits, first, 0, length, digits)
            start = np.int32(block.cumsum(count)) - count
            _scatter(before, after, number, first, 0, length, digits, start)


@_kernel
def _survey_runs(source: Array, length: int, run: int, order: Order, surveys: Array) -> None:
    survey = _survey(source, *_own_run(length, run), order)
    if threadIdx.x == 0:
        surveys[blockIdx.y, blockIdx.x] = survey


@_kernel
def _plan_rows(surveys: Array, plans: Array) -> None:
    own = surveys[blockIdx.x]
    low, high, shift = own[0, 0], own[0, 1], own[0, 2]
    for i in range(threadIdx.x, len(own), THREADS):
        low, high, shift = min(low, own[i, 0]), max(high, own[i, 1]), min(shift, own[i, 2])
    plan = _plan(block.min(low), block.max(high), block.min(shift))
    if threadIdx.x == 0:
        plans[blockIdx.x] = plan


@_kernel
def _count_runs(
    source: Array,
    home: Items,
    spare: Items,
    length: int,
    run: int,
    order: Order,
    plans: Array,
    number: int,
    counts: Array,
) -> None:
    low, shift, passes = plans[blockIdx.y, 0], int(plans[blockIdx.y, 1]), int(plans[blockIdx.y, 2])
    count = np.int32(0)
    if number < passes:
        before, _ = _route(source, home, spare, number, passes)
        digits = order, low, shift + number * _DIGIT_BITS
        count = _count(before.bits, *_own_run(length, run), digits)
    counts[blockIdx.y, threadIdx.x * gridDim.x + blockIdx.x] = count


@_kernel
def _scatter_runs(
    source: Array,
    home: Items,
    spare: Items,
    length: int,
    run: int,
    order: Order,
    plans: Array,
    number: int,
    counts: Array | None,
    starts: Array | None,
) -> None:
    """Takes either the `counts` of each digit in each run, or their running sums as `starts`."""
    low, shift, passes = plans[blockIdx.y, 0], int(plans[blockIdx.y, 1]), int(plans[blockIdx.y, 2])
    if number >= passes:
        return
    if starts is not None:
        start = starts[blockIdx.y, threadIdx.x * gridDim.x + blockIdx.x]
    elif counts is not None:
        earlier = total = counts.dtype.type(0)
        for other in range(gridDim.x):
            count = counts[blockIdx.y, threadIdx.x * gridDim.x + other]
            earlier += count if other < blockIdx.x else 0
            total += count
        start = counts.dtype.type(block.cumsum(total)) - total + earlier
    before, after = _route(source, home, spare, number, passes)
    digits = order, low, shift + number * _DIGIT_BITS
    _scatter(before, after, number, *_own_run(length, run), digits, start)


@func
def _own_run(length: int, run: int) -> tuple[int, int, int]:
    """Where the block's row starts, and where its run starts and ends in that row."""
    return blockIdx.y * length, blockIdx.x * run, min((blockIdx.x + 1) * run, length)


@func
def _survey(source: Array, first: int, start: int, end: int, order: Order) -> tuple[Any, Any, Any]:
    """The least and greatest key of a run, and how many low bits all share with its row's first."""
    model = order.key(source[first])
    low, high, differing = model, model, model.dtype.type(0)
    for i in range(start + threadIdx.x, end, THREADS):
        key = order.key(source[first + i])
        low, high, differing = min(low, key), max(high, key), differing | (key ^ model)
    shift = ffs(differing) - 1 if differing else 8 * model.itemsize - 1
    return block.min(low), block.max(high), block.min(model.dtype.type(shift))


@func
def _plan(low: Any, high: Any, shift: Any) -> tuple[Any, int, int]:
    """`low`, the first digit's shift, and the number of passes. Equal keys take one, as a copy."""
    differing = 8 * low.itemsize - clz(distance(high, low)) - int(shift)
    return low, int(shift), max(-(-differing // _DIGIT_BITS), 1)


@func
def _route(
    source: Array, home: Items, spare: Items, number: int, passes: int
) -> tuple[Items, Items]:
    """What a pass reads and writes, such that the last one writes `home`."""
    before, after = (spare, home) if (passes - number) % 2 else (home, spare)
    return Items(before.bits if number else source, before.positions), after


@func
def _digit(bits: Any, digits: tuple[Order, Any, int]) -> int:
    order, low, shift = digits
    offset = distance(order.key(bits), low)
    return int(offset >> offset.dtype.type(shift & (8 * low.itemsize - 1)) & (THREADS - 1))


@func
def _count(bits: Array, first: int, start: int, end: int, digits: tuple[Order, Any, int]) -> Any:
    """How many keys of a run have the digit that is this thread's index."""
    counts = shared.array(THREADS, np.int32)
    counts[threadIdx.x] = 0
    syncthreads()
    for i in range(start + threadIdx.x, end, THREADS):
        atomic.add(counts, _digit(bits[first + i], digits), 1)
    syncthreads()
    return counts[threadIdx.x]


@func
def _scatter(
    before: Items,
    after: Items,
    number: int,
    first: int,
    start: int,
    end: int,
    digits: tuple[Order, Any, int],
    cursor: Any,
) -> None:
    """Moves a run's items to their places. `cursor` is the first place for this thread's digit.

    A tile is first sorted in shared memory, so that neighbouring threads write neighbouring places.
    """
    each = _items_per_thread(after)
    tile = Items(
        shared.array(each * THREADS, after.bits.dtype),
        None if after.positions is None else shared.array(each * THREADS, after.positions.dtype),
    )
    peers = shared.array((_WARPS, THREADS), np.uint32)
    counts = shared.array((_WARPS, THREADS), np.uint16)
    offsets = shared.array(THREADS, cursor.dtype)
    thread, warp = threadIdx.x, threadIdx.x // warpsize
    own = warp * each * warpsize + laneid  # a warp takes adjacent items, which keeps their order
    peers[:, thread] = 0

    for base in range(start, end, each * THREADS):
        counts[:, thread] = 0
        # What lies beyond the end takes the last digit, and so the last slots of the tile.
        places = [min(base + own + k * warpsize, end - 1) for k in range(each)]
        held = [before.bits[first + place] for place in places]
        own_digits = [
            _digit(held[k], digits) | (0 if k * warpsize < end - base - own else THREADS - 1)
            for k in range(each)
        ]
        syncthreads()
        ranks = [_rank_in_warp(digit, peers[warp], counts[warp]) for digit in own_digits]
        syncthreads()

        total = np.int32(0)
        for other in static(range(_WARPS)):
            total += counts[other, thread]
        slot = np.int32(block.cumsum(total)) - total
        offsets[thread] = cursor - slot
        cursor += total
        for other in static(range(_WARPS)):
            counts[other, thread], slot = slot, slot + counts[other, thread]
        syncthreads()

        for k in static(range(each)):
            slot = ranks[k] + counts[warp, own_digits[k]]
            tile.bits[slot] = held[k]
            if tile.positions is not None:
                tile.positions[slot] = before.positions[first + places[k]] if number else places[k]
        syncthreads()
        for i in range(thread, min(end - base, each * THREADS), THREADS):
            after.set(first + int(offsets[_digit(tile.bits[i], digits)]) + i, tile, i)


@func
def _items_per_thread(items: Items) -> int:
    nbytes = items.bits.itemsize + (0 if items.positions is None else items.positions.itemsize)
    return int(min(_TILE_BYTES // THREADS // nbytes, _MOST_ITEMS))


@func
def _rank_in_warp(digit: int, peers: Array, counts: Array) -> Any:
    """How many of the warp's earlier items have this digit. It leaves `peers` all zero again."""
    lane = np.uint32(1) << np.uint32(laneid)
    atomic.or_(peers, digit, lane)
    syncwarp()
    lanes, earlier = peers[digit], np.int32(counts[digit])
    syncwarp()
    below = popc(lanes & (lane - 1))
    if not below:
        peers[digit] = 0
        counts[digit] = earlier + popc(lanes)
    syncwarp()
    return earlier + below
