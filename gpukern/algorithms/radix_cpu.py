"""The radix sort's passes for a processor, where a thread takes a long run of memory.

A long row is first dealt, by the leading bits of its keys, into buckets that fit a core's cache.
One thread then sorts each bucket, as it does each shorter row.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from gpukern.algorithms import scan
from gpukern.algorithms.operands import allocate
from gpukern.algorithms.order import Array, Items, Order, distance
from gpukern.jit.kernel import kernel
from gpukern.language import blockIdx, clz, func, local, shared, static

LONG_ROW = 1 << 16
"""From this length on, a row is shared between threads, unless there are rows for all of them."""
_BLOCKS = 64
_TILE = 1 << 15
_TILES_PER_BLOCK = 8
_BUCKET = 1 << 13
_MOST_BUCKETS = 512
_BINS_PER_BUCKET = 64
_SAMPLES_PER_BUCKET = 8

_DIGIT_BITS = 11
_SPARE_BITS = 4
"""With this many more bits than it takes to count a range, few of its keys agree in all of them."""
_INSERTED = 24
_DEPTH = 8
"""Each level of `_sort_range` settles at least 9 of a key's 64 bits."""
_STRIP = 512
"""Loops over memory go in strips, since LLVM vectorises only a loop whose length has a bound."""
_GROUP = 4

_kernel = kernel(checks=False, wraparound=False)

Classify = Callable[[Array, int, int, Array], None]
"""Finds the digits of some number of elements from a place on."""


def sort_rows(source: Any, home: Items, spare: Items, length: int, order: Order) -> None:
    rows, device = source.size // length, source.device
    if length < LONG_ROW or rows >= _BLOCKS:
        each = max(-(-rows // _BLOCKS), _BUCKET // length, 1)
        _sort_whole_rows[-(-rows // each), 1](source, home, spare, length, each, order)
        return
    buckets, tiles = min(-(-length // _BUCKET), _MOST_BUCKETS), -(-length // _TILE)
    table = allocate(device, (rows, buckets * _BINS_PER_BUCKET), np.dtype(np.uint16))
    scales = allocate(device, (rows, 2), order.flip.dtype)
    counts = allocate(device, (rows * buckets * tiles,), np.dtype(np.int32))
    grid = -(-tiles // _TILES_PER_BLOCK), rows
    _choose_buckets[rows, 1](source, length, order, table, scales)
    _count_buckets[grid, 1](source, length, order, table, scales, counts)
    starts = scan.accumulate(np.add, counts, 0, None, include_initial=True)
    _fill_buckets[grid, 1](source, home, spare, length, order, table, scales, starts)
    each = max(rows * buckets // _BLOCKS, 1)
    _sort_buckets[-(-rows * buckets // each), 1](home, spare, starts, tiles, each, order)


# A counting sort


@func
def _count(bits: Array, size: int, classify: Classify, counts: Array) -> None:
    digits = shared.array(_STRIP, np.uint32)
    for start in range(0, size, _STRIP):
        length = min(size - start, _STRIP)
        classify(bits, start, length, digits)
        for i in range(length):
            counts[digits[i]] += 1


@func
def _deal(source: Items, target: Items, size: int, classify: Classify, cursors: Array) -> None:
    """Moves each item to the cursor of its digit, which then advances."""
    digits = shared.array(_STRIP, np.uint32)

    def advance(i: int) -> Any:
        place = cursors[digits[i]]
        cursors[digits[i]] = place + 1
        return place

    for start in range(0, size, _STRIP):
        length = min(size - start, _STRIP)
        classify(source.bits, start, length, digits)
        whole = length - length % _GROUP
        for i in range(0, whole, _GROUP):
            places = [advance(i + k) for k in range(_GROUP)]
            for k in static(range(_GROUP)):
                _move(source, start + i + k, target, places[k])
        for k in range(length % _GROUP):
            _move(source, start + whole + k, target, advance(whole + k))


@func
def _copy(source: Items, start: int, target: Items, place: int, size: int) -> None:
    for strip in range(0, size, _STRIP):
        for i in range(min(size - strip, _STRIP)):
            _move(source, start + strip + i, target, place + strip + i)


# Dealing a row into buckets


@_kernel
def _choose_buckets(source: Array, length: int, order: Order, table: Array, scales: Array) -> None:
    """Cuts the range of a sample into equal bins, and gives each bucket about as many samples."""
    row, bins = blockIdx.x, table.shape[1]
    buckets = bins // _BINS_PER_BUCKET
    samples = buckets * _SAMPLES_PER_BUCKET
    step = length // samples
    sample = local.array(_MOST_BUCKETS * _SAMPLES_PER_BUCKET, order.flip.dtype)
    low = high = order.key(source[row * length])
    for i in range(samples):
        jitter = (i * 40503 & 0xFFFF) * step >> 16  # so that no period in the row misleads it
        sample[i] = key = order.key(source[row * length + i * step + jitter])
        low, high = min(low, key), max(high, key)
    shift = _bit_length(distance(high, low) // distance(low.dtype.type(bins), 0))
    scales[row] = low, shift
    for i in range(bins):
        table[row, i] = 0
    for i in range(samples):
        place = distance(sample[i], low) >> shift
        table[row, place] = int(table[row, place]) + 1
    before = 0
    for i in range(bins):
        count = int(table[row, i])
        # By its middle, so that a frequent key has a bucket to itself.
        table[row, i] = min((before + count // 2) // _SAMPLES_PER_BUCKET, buckets - 1)
        before += count


@func
def _by_bucket(order: Order, table: Array, scale: Array) -> Classify:
    """Keys beyond the range of the sample join those at its ends."""
    low, shift = scale[0], scale[1]

    def classify(bits: Array, start: int, length: int, digits: Array) -> None:
        for i in range(length):
            offset = _shifted(distance(max(order.key(bits[start + i]), low), low), shift)
            digits[i] = min(offset, offset.dtype.type(table.size - 1))
        for i in range(length):
            digits[i] = table[digits[i]]

    return classify


@_kernel
def _count_buckets(
    source: Array, length: int, order: Order, table: Array, scales: Array, counts: Array
) -> None:
    row, buckets, tiles = blockIdx.y, table.shape[1] // _BINS_PER_BUCKET, -(-length // _TILE)
    classify = _by_bucket(order, table[row], scales[row])
    own = local.array(_MOST_BUCKETS, np.int32)
    first = blockIdx.x * _TILES_PER_BLOCK
    for tile in range(first, min(first + _TILES_PER_BLOCK, tiles)):
        for bucket in range(buckets):
            own[bucket] = 0
        start = tile * _TILE
        _count(source[row * length + start :], min(length - start, _TILE), classify, own)
        for bucket in range(buckets):
            counts[(row * buckets + bucket) * tiles + tile] = own[bucket]


@_kernel
def _fill_buckets(
    source: Array,
    home: Items,
    spare: Items,
    length: int,
    order: Order,
    table: Array,
    scales: Array,
    starts: Array,
) -> None:
    """Sorts each tile in the cache first, so that memory is written in whole lines."""
    row, buckets, tiles = blockIdx.y, table.shape[1] // _BINS_PER_BUCKET, -(-length // _TILE)
    classify = _by_bucket(order, table[row], scales[row])
    cursors = local.array(_MOST_BUCKETS, np.int64)
    first = blockIdx.x * _TILES_PER_BLOCK
    room = _from(spare, row * length + first * _TILE)
    for tile in range(first, min(first + _TILES_PER_BLOCK, tiles)):
        total = 0
        for bucket in range(buckets):
            entry = (row * buckets + bucket) * tiles + tile
            cursors[bucket] = total
            total += int(starts[entry + 1] - starts[entry])
        start = tile * _TILE
        _deal(Items(source[row * length + start :], start), room, total, classify, cursors)
        total = 0
        for bucket in range(buckets):
            place = int(starts[(row * buckets + bucket) * tiles + tile])
            _copy(room, total, home, place, int(cursors[bucket]) - total)
            total = int(cursors[bucket])


# Sorting in one thread. A block's ranges all use the start of its part of `spare`, which so stays
# in the cache.


@_kernel
def _sort_buckets(
    home: Items, spare: Items, starts: Array, runs: int, each: int, order: Order
) -> None:
    first = blockIdx.x * each
    room = _from(spare, starts[first * runs])
    for bucket in range(first, min(first + each, starts.size // runs)):
        start, end = starts[bucket * runs], starts[(bucket + 1) * runs]
        _sort_range(_from(home, start), room, int(end - start), order)


@_kernel
def _sort_whole_rows(
    source: Array, home: Items, spare: Items, length: int, each: int, order: Order
) -> None:
    first = blockIdx.x * each
    room = _from(spare, first * length)
    for row in range(first, min(first + each, source.size // length)):
        _copy(Items(source[row * length :], 0), 0, home, row * length, length)
        _sort_range(_from(home, row * length), room, length, order)


@func
def _sort_range(items: Items, room: Items, size: int, order: Order) -> None:
    """Sorts by the leading bits, and then again each run that agrees in those and is out of order.

    The stack holds the ranges that have been sorted by leading bits and are not yet in order.
    """
    bounds = local.array((_DEPTH, 2), np.int64)
    scales = local.array((_DEPTH, 2), order.flip.dtype)
    start, end, depth = 0, size, 0
    while True:
        cursor = end
        if end - start <= _INSERTED:
            _insertion_sort(items, start, end, order)
        else:
            low, shift = _sort_by_leading_bits(_from(items, start), room, end - start, order)
            if shift:
                bounds[depth], scales[depth] = (start, end), (low, shift)
                cursor, depth = start + 1, depth + 1
        while depth:
            cursor = _first_descent(items.bits, cursor, int(bounds[depth - 1, 1]), order)
            if cursor < bounds[depth - 1, 1]:
                break
            depth -= 1
        if not depth:
            return
        start, end = _run_around(items.bits, cursor, bounds[depth - 1], scales[depth - 1], order)


@func
def _sort_by_leading_bits(items: Items, room: Items, size: int, order: Order) -> tuple[Any, int]:
    """Sorts by `(key - low) >> shift` in at most two passes, and gives `low` and `shift`."""
    low = high = order.key(items.bits[0])
    for strip in range(0, size, _STRIP):
        for i in range(min(_STRIP, size - strip)):
            key = order.key(items.bits[strip + i])
            low, high = min(low, key), max(high, key)
    differing = _bit_length(distance(high, low))
    if not differing:
        return low, 0
    wanted = min(_bit_length(size) + _SPARE_BITS, 2 * _DIGIT_BITS)
    if differing <= min(wanted + _SPARE_BITS, 2 * _DIGIT_BITS):
        wanted = differing
    passes = 1 if wanted <= min(_DIGIT_BITS, _bit_length(size)) else 2
    width, shift = -(-wanted // passes), differing - wanted
    mask = (1 << width) - 1

    cursors = local.array(1 << _DIGIT_BITS, np.int64)
    for each in range(passes):
        classify = _by_digit(order, low, shift + each * width, mask)
        source, target = (room, items) if each else (items, room)
        for digit in range(mask + 1):
            cursors[digit] = 0
        _count(source.bits, size, classify, cursors)
        total = 0
        for digit in range(mask + 1):
            cursors[digit], total = total, total + int(cursors[digit])
        _deal(source, target, size, classify, cursors)
    if passes == 1:
        _copy(room, 0, items, 0, size)
    return low, shift


@func
def _by_digit(order: Order, low: Any, shift: int, mask: int) -> Classify:
    def classify(bits: Array, start: int, length: int, digits: Array) -> None:
        for i in range(length):
            offset = distance(order.key(bits[start + i]), low)
            digits[i] = np.uint32(_shifted(offset, shift)) & np.uint32(mask)

    return classify


@func
def _first_descent(bits: Array, start: int, end: int, order: Order) -> int:
    """The first place from `start` on whose key is less than the one before, or else `end`."""
    before, place = order.key(bits[start - 1]), start
    while place < end and (key := order.key(bits[place])) >= before:
        before, place = key, place + 1
    return place


@func
def _run_around(
    bits: Array, place: int, bounds: Array, scale: Array, order: Order
) -> tuple[int, int]:
    def leading(i: int) -> Any:
        return _shifted(distance(order.key(bits[i]), scale[0]), scale[1])

    shared, start, end = leading(place), place - 1, place + 1
    while start > bounds[0] and leading(start - 1) == shared:
        start -= 1
    while end < bounds[1] and leading(end) == shared:
        end += 1
    return start, end


@func
def _insertion_sort(items: Items, start: int, end: int, order: Order) -> None:
    for i in range(start + 1, end):
        bits, place = items.bits[i], i
        position = None if items.positions is None else items.positions[i]
        while place > start and order.key(items.bits[place - 1]) > order.key(bits):
            _move(items, place - 1, items, place)
            place -= 1
        items.bits[place] = bits
        if items.positions is not None:
            items.positions[place] = position


@func
def _move(source: Items, i: int, target: Items, place: int) -> None:
    target.bits[place] = source.bits[i]
    if target.positions is not None:
        counted = isinstance(source.positions, int)
        target.positions[place] = source.positions + i if counted else source.positions[i]


@func
def _from(items: Items, start: int) -> Items:
    return Items(items.bits[start:], None if items.positions is None else items.positions[start:])


@func
def _bit_length(x: Any) -> int:
    return 64 - clz(np.uint64(x))


@func
def _shifted(x: Any, shift: Any) -> Any:
    """The mask shows the compiler that the shift is within the width, which spares a test."""
    return x >> x.dtype.type(shift & (8 * x.itemsize - 1))
