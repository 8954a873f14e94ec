"""The radix sort's passes for a processor, where a thread takes a long run of memory.

A long row is first dealt, by the leading bits of its keys, into buckets that fit a core's cache.
One thread then sorts each bucket, as it does each shorter row. Every block has one thread, and
reuses the start of its own part of `spare`, which so stays in the cache.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from gpukern.algorithms import scan
from gpukern.algorithms.operands import allocate
from gpukern.algorithms.order import Array, Items, Order, distance
from gpukern.jit.kernel import kernel
from gpukern.language import blockIdx, clz, ffs, func, gridDim, local, shared, static

LONG_ROW = 1 << 17
"""From this length on, a row is shared between threads, unless there are rows for all of them."""
_BLOCKS = 64
_TILE, _BUCKET = 1 << 15, 1 << 13
_MOST_BUCKETS = 512
"""With more, a tile has too few elements for each to fill lines of the cache."""
_BINS_PER_BUCKET = 64
_SAMPLES_PER_BUCKET = 8

_DIGIT_BITS = 11
_SPARE_BITS = 4
"""With this many more bits than it takes to count a range, few of its keys agree in all of them."""
_INSERTED = 24
"""Up to this length, a range takes an insertion sort."""
_REPEATS = 16
"""Keys that occur so often on average are written anew, and not moved."""
_DEPTH = 8
"""Each level of `_sort_range` settles at least 9 of a key's 64 bits."""
_STRIP = 512
_GROUP = 4
"""So many cursors advance before any item is stored. Among few digits that is twice as quick."""

Classify = Callable[[Array, Array], None]
"""Writes the digits of a strip of elements. That is a loop of its own, which can be vectorised."""

_kernel = kernel(checks=False, wraparound=False)


def sort_rows(source: Any, home: Items, spare: Items, length: int, order: Order) -> None:
    rows, device = source.size // length, source.device
    if length < LONG_ROW or rows >= _BLOCKS:
        blocks = min(rows, _BLOCKS, -(-source.size // _BUCKET))
        _sort_whole_rows[blocks, 1](source, home, spare, length, order)
        return
    buckets, tiles = min(-(-length // _BUCKET), _MOST_BUCKETS), -(-length // _TILE)
    table = allocate(device, (rows, buckets * _BINS_PER_BUCKET), np.dtype(np.uint16))
    scales = allocate(device, (rows, 2), order.flip.dtype)
    counts = allocate(device, (rows * buckets * tiles,), np.dtype(np.int32))
    grid = min(tiles, -(-_BLOCKS // rows)), rows
    _choose_buckets[rows, 1](source, length, order, table, scales)
    _count_buckets[grid, 1](source, length, order, table, scales, counts)
    starts = scan.accumulate(np.add, counts, 0, None, include_initial=True)
    _fill_buckets[grid, 1](source, home, spare, length, order, table, scales, starts)
    _sort_buckets[min(rows * buckets, _BLOCKS), 1](home, spare, starts, tiles, order)


@func
def _own_share(count: int) -> tuple[int, int]:
    """Where the block's part of so many things starts and ends."""
    return blockIdx.x * count // gridDim.x, (blockIdx.x + 1) * count // gridDim.x


# A counting sort


@func
def _count(bits: Array, classify: Classify, table: Array | None, counts: Array) -> None:
    """Adds to the count of each element's digit, or of that digit's entry in a `table`."""
    # A kernel without shared memory might have its blocks run as the lanes of a vector.
    digits = shared.array(_STRIP, np.int32)
    for start in range(0, len(bits), _STRIP):
        strip = bits[start : start + _STRIP]
        classify(strip, digits)
        for i in range(_length(strip)):
            counts[digits[i] if table is None else table[digits[i]]] += 1


@func
def _deal(
    source: Items, target: Items, classify: Classify, table: Array | None, cursors: Array
) -> None:
    """Moves each item to the cursor of its digit, which then advances."""
    digits = shared.array(_STRIP, np.int32)

    def advance(i: int) -> Any:
        digit = digits[i] if table is None else table[digits[i]]
        place = cursors[digit]
        cursors[digit] = place + 1
        return place

    for start in range(0, len(source.bits), _STRIP):
        strip = source.part(start, start + _STRIP)
        classify(strip.bits, digits)
        groups, rest = divmod(_length(strip.bits), _GROUP)
        for group in range(groups):
            places = [advance(group * _GROUP + k) for k in range(_GROUP)]
            for k in static(range(_GROUP)):
                target.set(places[k], strip, group * _GROUP + k)
        for k in range(rest):
            target.set(advance(groups * _GROUP + k), strip, groups * _GROUP + k)


@func
def _copy(source: Items, target: Items) -> None:
    for start in range(0, len(source.bits), _STRIP):
        for i in range(_length(source.bits, start)):
            target.set(start + i, source, start + i)


@func
def _length(bits: Array, start: int = 0) -> int:
    """Of the strip at `start`. A loop with so plain a bound looks out for no interrupt."""
    return min(max(len(bits) - start, 0), _STRIP)


# Dealing a row into buckets


@_kernel
def _choose_buckets(source: Array, length: int, order: Order, table: Array, scales: Array) -> None:
    """Cuts the range of a sample into equal bins, and gives each bucket about as many samples."""
    row, bins = blockIdx.x, table.shape[1]
    buckets = bins // _BINS_PER_BUCKET
    samples = buckets * _SAMPLES_PER_BUCKET
    step = length // samples
    sample = shared.array(_MOST_BUCKETS * _SAMPLES_PER_BUCKET, source.dtype)
    for i in range(samples):
        jitter = (i * 40503 & 0xFFFF) * step >> 16  # so that no period in the row misleads it
        sample[i] = source[row * length + i * step + jitter]
    low, high = _usual_range(sample[:samples], order)
    shift = _bit_length(distance(high, low) // distance(low.dtype.type(bins), 0))
    scales[row] = low, shift
    for i in range(bins):
        table[row, i] = 0
    for i in range(samples):
        place = _bin(order.key(sample[i]), low, shift, bins)
        table[row, place] = int(table[row, place]) + 1
    before = 0
    for i in range(bins):
        count = int(table[row, i])
        # By its middle, so that a frequent key has a bucket to itself.
        table[row, i] = min((before + count // 2) // _SAMPLES_PER_BUCKET, buckets - 1)
        before += count


@func
def _usual_range(sample: Array, order: Order) -> tuple[Any, Any]:
    """The range of a sample, cut short where its least or greatest key is far out, as a NaN is."""
    least, greatest, _ = _survey(sample, order)
    low, high = greatest, least
    for bits in sample:
        if least < (key := order.key(bits)) < greatest:
            low, high = min(low, key), max(high, key)
    if low >= high:
        return least, greatest
    width = distance(high, low)
    below, above = min(distance(low, least), width), min(distance(greatest, high), width)
    return low - below.view(low.dtype), high + above.view(low.dtype)


@func
def _bin(key: Any, low: Any, shift: Any, bins: int) -> Any:
    """Keys beyond the range of the bins join those at its ends."""
    offset = _shifted(distance(max(key, low), low), shift)
    return min(offset, offset.dtype.type(bins - 1))


@func
def _by_bin(order: Order, scale: Array, bins: int) -> Classify:
    low, shift = scale[0], scale[1]

    def classify(bits: Array, digits: Array) -> None:
        for i in range(_length(bits)):
            digits[i] = _bin(order.key(bits[i]), low, shift, bins)

    return classify


@_kernel
def _count_buckets(
    source: Array, length: int, order: Order, table: Array, scales: Array, counts: Array
) -> None:
    row, buckets, tiles = blockIdx.y, table.shape[1] // _BINS_PER_BUCKET, -(-length // _TILE)
    bits = source[row * length : (row + 1) * length]
    classify = _by_bin(order, scales[row], table.shape[1])
    own = local.array(_MOST_BUCKETS, np.int32)
    first, last = _own_share(tiles)
    for tile in range(first, last):
        for bucket in range(buckets):
            own[bucket] = 0
        _count(bits[tile * _TILE : (tile + 1) * _TILE], classify, table[row], own)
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
    items = Items(source[row * length : (row + 1) * length], 0)
    classify = _by_bin(order, scales[row], table.shape[1])
    cursors = local.array(_MOST_BUCKETS, np.int32)
    first, last = _own_share(tiles)
    room = spare.part(row * length + first * _TILE)
    for tile in range(first, last):
        total = 0
        for bucket in range(buckets):
            entry = (row * buckets + bucket) * tiles + tile
            cursors[bucket] = total
            total += int(starts[entry + 1] - starts[entry])
        _deal(items.part(tile * _TILE, (tile + 1) * _TILE), room, classify, table[row], cursors)
        start = 0
        for bucket in range(buckets):
            place, end = starts[(row * buckets + bucket) * tiles + tile], int(cursors[bucket])
            _copy(room.part(start, end), home.part(place))
            start = end


# Sorting in one thread


@_kernel
def _sort_buckets(home: Items, spare: Items, starts: Array, tiles: int, order: Order) -> None:
    first, last = _own_share(starts.size // tiles)
    room = spare.part(starts[first * tiles])
    for bucket in range(first, last):
        _sort_range(home.part(starts[bucket * tiles], starts[(bucket + 1) * tiles]), room, order)


@_kernel
def _sort_whole_rows(source: Array, home: Items, spare: Items, length: int, order: Order) -> None:
    first, last = _own_share(source.size // length)
    room = spare.part(first * length)
    for row in range(first, last):
        items = home.part(row * length, (row + 1) * length)
        _copy(Items(source[row * length : (row + 1) * length], 0), items)
        _sort_range(items, room, order)


@func
def _sort_range(items: Items, room: Items, order: Order) -> None:
    """Sorts by the leading bits, and then again each run that agrees in those and is out of order.

    The stack holds the ranges that have been sorted by leading bits and are not yet in order.
    """
    bounds = local.array((_DEPTH, 2), np.int64)
    scales = local.array((_DEPTH, 2), order.flip.dtype)
    start, end, depth = 0, len(items.bits), 0
    while True:
        cursor, part = end, items.part(start, end)
        if end - start <= _INSERTED:
            _insertion_sort(part, order)
        else:
            low, shift = _sort_by_leading_bits(part, room.part(0, end - start), order)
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
def _sort_by_leading_bits(items: Items, room: Items, order: Order) -> tuple[Any, int]:
    """Sorts by `(key - low) >> shift`, the lowest digit first, and gives `low` and `shift`.

    A shift of zero says that the items are in order.
    """
    low, high, changes = _survey(items.bits, order)
    if not changes:
        return low, 0
    leading = _bit_length(distance(high, low))
    differing = leading - (ffs(changes) - 1)
    passes, wanted = _choose_bits(len(items.bits), leading, differing, order)
    width, shift = -(-wanted // passes), leading - wanted
    cursors = local.array(1 << _DIGIT_BITS, np.int64)[: min(1 << width, 1 << _DIGIT_BITS)]
    for number in range(passes):
        classify = _by_digit(order, low, shift + number * width, len(cursors) - 1)
        source, target = (room, items) if number % 2 else (items, room)
        for digit in range(len(cursors)):
            cursors[digit] = 0
        _count(source.bits, classify, None, cursors)
        is_known = width == differing and len(items.bits) >> width >= _REPEATS
        if items.positions is None and is_known and order.is_reversible(low, high):
            _write_counted(items.bits, cursors, low, shift, order)
            return low, 0
        total = 0
        for digit in range(len(cursors)):
            cursors[digit], total = total, total + int(cursors[digit])
        _deal(source, target, classify, None, cursors)
    if passes % 2:
        _copy(room, items)
    return low, shift if wanted < differing else 0


@func
def _choose_bits(size: int, leading: int, differing: int, order: Order) -> tuple[int, int]:
    """How many passes to make, and over how many of the bits that differ.

    The keys span `leading` bits. A pass has at most about as many digits as there are keys.
    """
    needed, widest = _bit_length(size), min(_bit_length(size), _DIGIT_BITS)
    if order.infinity is not None:  # Most floats of a range have one of its few greatest exponents.
        needed += max(leading - ffs(order.infinity) - 2, 0)
    passes = -(-min(needed + _SPARE_BITS // 2, differing) // widest)
    if differing <= passes * widest:
        return passes, differing
    return passes, min(needed + _SPARE_BITS, passes * widest)


@func
def _write_counted(bits: Array, counts: Array, low: Any, shift: int, order: Order) -> None:
    """Where the digit is all that differs, its counts describe the sorted elements."""
    start = 0
    for digit in range(len(counts)):
        run = bits[start : start + int(counts[digit])]
        value = order.bits(low + low.dtype.type(digit << shift), bits.dtype)
        for strip in range(0, len(run), _STRIP):
            for i in range(_length(run, strip)):
                run[strip + i] = value
        start += len(run)


@func
def _survey(bits: Array, order: Order) -> tuple[Any, Any, Any]:
    """The least and the greatest key, and the bits in which any two keys differ."""
    low = high = first = order.key(bits[0])
    changes = first ^ first
    for start in range(0, len(bits), _STRIP):
        for i in range(_length(bits, start)):
            key = order.key(bits[start + i])
            low, high, changes = min(low, key), max(high, key), changes | (key ^ first)
    return low, high, changes


@func
def _by_digit(order: Order, low: Any, shift: int, mask: int) -> Classify:
    def classify(bits: Array, digits: Array) -> None:
        for i in range(_length(bits)):
            digits[i] = np.int32(_shifted(distance(order.key(bits[i]), low), shift)) & mask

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
    """The start and end of the keys that have the same leading bits as the two at a descent."""

    def leading(i: int) -> Any:
        return _shifted(distance(order.key(bits[i]), scale[0]), scale[1])

    common, start, end = leading(place), place - 1, place + 1
    while start > bounds[0] and leading(start - 1) == common:
        start -= 1
    while end < bounds[1] and leading(end) == common:
        end += 1
    return start, end


@func
def _insertion_sort(items: Items, order: Order) -> None:
    for i in range(1, len(items.bits)):
        bits, place = items.bits[i], i
        position = None if items.positions is None else items.positions[i]
        while place and order.key(items.bits[place - 1]) > order.key(bits):
            items.set(place, items, place - 1)
            place -= 1
        items.bits[place] = bits
        if items.positions is not None:
            items.positions[place] = position


@func
def _bit_length(x: Any) -> int:
    return 64 - clz(np.uint64(x))


@func
def _shifted(x: Any, shift: Any) -> Any:
    """The mask shows the compiler that the shift is within the width, which spares a test."""
    return x >> x.dtype.type(shift & (8 * x.itemsize - 1))
