"""Finds where the greatest or the least element of each line is.

Each thread keeps the best of the elements that it visits, with its position. Those winners are
shorter lines, which are searched in the same way. Ties go by position, so threads need not visit
adjacent elements, and neighbours can read neighbours: that coalesces on a GPU, and makes vectors on
a processor.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from gpukern.algorithms.operands import INDEX, allocate, as_lines
from gpukern.algorithms.order import Array, Order, order_of, signed_bits
from gpukern.arrays import DeviceArray
from gpukern.jit.kernel import kernel
from gpukern.language import Const, func, grid

_STEPS = 128
"""The most elements that one thread visits."""
_WIDTH = 32
"""So many threads take turns along a stretch of a line, unless its neighbours are other lines."""
_NARROW = 8


def index_of_extreme(a: DeviceArray, axis: int, is_least: bool) -> DeviceArray:
    """`argmax` or `argmin` of real numbers, along an axis that is not empty."""
    device, shape = a.device, (*a.shape[:axis], *a.shape[axis + 1 :])
    order, result = order_of(a.dtype, is_least), allocate(device, shape, INDEX)
    if not a.size:
        return result
    bits = signed_bits(a)
    if (lines := as_lines(bits._view, axis)) is None:
        lines = as_lines(bits.copy()._view, axis)
    positions = None
    while True:
        outer, extent, *inner = lines.shape
        tiles, width = -(-extent // _STEPS), 1
        if tiles == 1:
            break
        if not inner or inner[0] < _NARROW:
            tiles, width = -(-tiles // _WIDTH), _WIDTH
        fewer = outer, tiles * width, *inner
        winners, places = allocate(device, fewer, lines.dtype), allocate(device, fewer, INDEX)
        threads = (outer, tiles, inner[0]) if width == 1 else (result.size, tiles, width)
        _search_tiles.forall(threads)(lines, positions, order, width, winners, places)
        lines, positions = winners, places
    _search_lines.forall((outer, *inner))(lines, positions, order, result.reshape(outer, *inner))
    return result


@kernel(checks=False, wraparound=False)
def _search_tiles(
    lines: Array, positions: Array | None, order: Order, width: Const, winners: Array, places: Array
) -> None:
    """A tile is `width * _STEPS` elements of a line. A thread beyond the end repeats the last."""
    number, tile, lane = grid(3)
    outer, inner = number, 0
    if width == 1:
        inner, lane = lane, 0
    elif lines.ndim == 3:
        outer, inner = divmod(number, lines.shape[2])
    line, known = _line(lines, outer, inner), _line(positions, outer, inner)
    start = tile * width * _STEPS
    best = _best(line, known, order, start + lane, width, len(line) - start)
    _line(winners, outer, inner)[tile * width + lane] = line[best]
    _line(places, outer, inner)[tile * width + lane] = best if known is None else known[best]


@kernel(checks=False, wraparound=False)
def _search_lines(lines: Array, positions: Array | None, order: Order, result: Array) -> None:
    outer, inner = (grid(1), 0) if lines.ndim == 2 else grid(2)
    line, known = _line(lines, outer, inner), _line(positions, outer, inner)
    best = _best(line, known, order, 0, 1, len(line))
    result[grid(result.ndim)] = best if known is None else known[best]


@func
def _line(lines: Array | None, outer: int, inner: int) -> Any:
    if lines is None:
        return None
    return lines[outer] if lines.ndim == 2 else lines[outer, :, inner]


@func
def _best(line: Array, known: Array | None, order: Order, first: int, step: int, left: int) -> int:
    """The index of the winner among `line[first::step]`, in a tile with `left` more to its end.

    `known` has the positions that settle ties, if they are not the indices.
    """
    best, chosen = _rank(line, min(first, len(line) - 1), order), np.int32(0)
    for turn in range(1, min(max(-(-left // step), 0), _STEPS)):
        if (index := first + turn * step) < len(line):
            rank = _rank(line, index, order)
            wins = rank > best
            if known is not None and rank == best:
                wins = known[index] < known[first + int(chosen) * step]
            best, chosen = max(best, rank), np.int32(turn) if wins else chosen
    return min(first + int(chosen) * step, len(line) - 1)


@func
def _rank(line: Array, index: int, order: Order) -> Any:
    """The sort's key, except that a NaN wins in either direction."""
    key = order.key(line[index])
    return key.dtype.type(np.iinfo(key.dtype).max) if order.has_nan(line, index) else key
