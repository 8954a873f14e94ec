"""Tests a launch against guards, and chooses the first version of a kernel that takes it.

These functions run as ordinary Python too, which is how a first launch needs no native code. Python
is exact. Compiled, they refuse a launch whose arithmetic overflows, which costs only a slower way.
"""

from __future__ import annotations

from typing import NamedTuple

from gpukern.core.subset import LARGEST, Words, overflows, stack
from gpukern.signature import HEADER_WORDS, SMALL, Word

IS_SMALL = 1
"""None of these exceeds `SMALL`: the threads along each axis of the grid, an extent of a `forall`
or an array, and an array's reach, the sum over its axes of `(extent - 1) * abs(stride)`."""
IS_DISJOINT = 2
"""The bytes that each written array spans are clear of those of every other array."""


class ArrayLayout(NamedTuple):
    """An array argument. Its address is at `word` in the frame, and its strides count `unit`s."""

    word: int
    rank: int
    itemsize: int
    unit: int
    is_written: bool


class Bound(NamedTuple):
    """A word must be from `least` to `most`, or outside that range if not `between`."""

    word: int
    least: int
    most: int
    between: bool = True


class Multiple(NamedTuple):
    """A word must be a multiple of a power of two, or must not be one unless this `holds`."""

    word: int
    factor: int
    holds: bool = True


class Product(NamedTuple):
    """A coefficient times the product of some words."""

    coefficient: int
    words: tuple[int, ...]


class Requirements(NamedTuple):
    """What one compiled version of a kernel requires of a launch."""

    bounds: tuple[Bound, ...] = ()
    inequalities: tuple[tuple[Product, ...], ...] = ()
    """The terms of each must sum to at least zero."""
    needs: int = 0
    """Which of `IS_SMALL` and `IS_DISJOINT` must hold."""
    arrays: tuple[ArrayLayout, ...] = ()
    forall_rank: int = 0
    tile_width: int = 0
    """With `tile_height`, the block of a `forall`."""
    tile_height: int = 0
    architecture: int = 0
    """A number for the instruction set or the dialect of its code, as `Limits` counts them."""
    multiples: tuple[Multiple, ...] = ()
    elements: int = 1
    """How many elements of a `forall` each thread takes, along the last axis."""


class Limits(NamedTuple):
    """What a device allows. The last two matter only to a `forall`."""

    least_architecture: int = 0
    most_architecture: int = 0
    block_threads: int = LARGEST
    grid_width: int = LARGEST


def choose(versions: tuple[Requirements, ...], frame: Words, limits: Limits) -> int:
    """The index of the first version that takes a launch, or -1. A `forall` gets its grid."""
    for index in range(len(versions)):
        if takes(versions[index], frame, limits):
            return index
    return -1


def takes(version: Requirements, frame: Words, limits: Limits) -> bool:
    """Whether a version may run a launch on a device. It fills in a `forall`'s grid and block."""
    architecture = version.architecture
    if not limits.least_architecture <= architecture <= limits.most_architecture:
        return False
    if version.forall_rank:
        width = version.tile_width
        cover(
            frame,
            version.forall_rank,
            width,
            version.tile_height,
            version.elements,
            limits.grid_width,
        )
        if width * version.tile_height > limits.block_threads:
            return False
    return passes_guards(version, frame)


def cover(frame: Words, rank: int, width: int, height: int, elements: int, grid_width: int) -> None:
    """Fills in a grid with a block of `width` by `height` for each tile of a `forall`'s shape.

    A tile is `elements` times as wide as its block.
    """
    tiles = 1
    for axis in range(rank):
        extent = frame[HEADER_WORDS + rank - 1 - axis]
        if axis < 2:
            extent = _divide_up(extent, height if axis else width * elements)
        tiles = LARGEST if overflows(tiles * extent) else tiles * extent
    rows = _divide_up(tiles, grid_width) if tiles > grid_width else 1
    frame[Word.GRID] = _divide_up(tiles, rows) if rows > 1 else tiles
    frame[Word.GRID + 1] = rows
    frame[Word.GRID + 2] = 1
    frame[Word.BLOCK] = width
    frame[Word.BLOCK + 1] = height
    frame[Word.BLOCK + 2] = 1


def passes_guards(version: Requirements, frame: Words) -> bool:
    """Whether a complete frame meets a version's bounds, multiples, inequalities and needs."""
    for bound in version.bounds:
        word = frame[bound.word]
        if (bound.least <= word <= bound.most) != bound.between:
            return False
    for multiple in version.multiples:
        if (frame[multiple.word] & multiple.factor - 1 == 0) != multiple.holds:
            return False
    for terms in version.inequalities:
        if not holds(terms, frame):
            return False
    return not version.needs or size_and_overlap(version, frame) & version.needs == version.needs


def holds(terms: tuple[Product, ...], words: Words) -> bool:
    """Whether the terms sum to at least zero."""
    total = 0
    for term in terms:
        product = term.coefficient
        for word in term.words:
            if overflows(product * words[word]):
                return False
            product *= words[word]
        if overflows(total + product):
            return False
        total += product
    return total >= 0


def size_and_overlap(version: Requirements, frame: Words) -> int:
    """Which of `IS_SMALL` and `IS_DISJOINT` hold for a launch."""
    facts = IS_SMALL | IS_DISJOINT
    for axis in range(3):
        blocks = frame[Word.GRID + axis]
        tile = frame[Word.BLOCK + axis] * (1 if axis else version.elements)
        if blocks > SMALL or blocks * tile > SMALL:
            facts &= ~IS_SMALL
    for axis in range(version.forall_rank):
        if frame[HEADER_WORDS + axis] > SMALL:
            facts &= ~IS_SMALL
    arrays = version.arrays
    spans = stack(int, 2 * len(arrays))
    at = 0
    for array in arrays:
        if measure(array, frame, spans, at) > SMALL:
            facts &= ~IS_SMALL
        for other in range(at // 2):
            if not (array.is_written or arrays[other].is_written):
                continue
            if spans[at] < spans[2 * other + 1] and spans[2 * other] < spans[at + 1]:
                facts &= ~IS_DISJOINT
        at += 2
    return facts


def measure(array: ArrayLayout, frame: Words, spans: Words, at: int) -> int:
    """Gives the greatest of an array's extents and its reach.

    It puts the array's first byte in `spans[at]`, and the one past its last in the next word. Both
    are zero for an empty array.
    """
    below = 0
    above = 0
    longest = 0
    shortest = 1
    for word in range(array.word + 1, array.word + 1 + array.rank):
        extent = frame[word]
        longest = max(longest, extent)
        shortest = min(shortest, extent)
        distance = max(extent - 1, 0) * frame[word + array.rank]
        below -= min(distance, 0)
        above += max(distance, 0)
    if shortest:
        spans[at] = frame[array.word] - below * array.unit
        spans[at + 1] = frame[array.word] + above * array.unit + array.itemsize
    else:
        spans[at] = 0
        spans[at + 1] = 0
    return max(longest, below + above)


def _divide_up(size: int, step: int) -> int:
    return (size - 1) // step + 1 if size else 0
