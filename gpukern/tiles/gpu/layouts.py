"""Which thread holds which element of a tile, as a linear map over bits.

An element's *index* is its place in C order. Extents are powers of two, so each bit of an index
belongs to one axis. A layout gives each bit of a thread's number one bit of the index, or none if
the threads that differ in it hold copies. The other bits count a thread's registers.

For a tile of shape (4, 8), the index is `8 * row + column`. With `threads = (2, 4, 8)` and so
`registers = (1, 16)`, thread 5 holds the elements `2 + 8 + {0, 1, 16, 17}`: columns 2 and 3 of rows
1 and 3. Blocked layouts, a matrix unit's fragments, their transposes and what a reduction leaves of
them are all of this form.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Sequence

from gpukern.ir.tiles import Shape
from gpukern.structs import dataclass

LANE_BITS = 5
_LINE_BYTES = 128
_SECTOR_BYTES = 32  # the least that a GPU moves between its caches

IndexMap = Callable[[int], int]
"""A linear map from the indices of one tile to those of another."""


def log2(power: int) -> int:
    return power.bit_length() - 1


def bits_of(mask: int) -> list[int]:
    """Its powers of two, from the lowest."""
    return [1 << n for n in range(mask.bit_length()) if mask >> n & 1]


def union(masks: Iterable[int]) -> int:
    return functools.reduce(int.__or__, masks, 0)


def combinations(bases: Iterable[int]) -> list[int]:
    """At position `n`, the exclusive or of the bases that the bits of `n` choose."""
    found = [0]
    for basis in bases:
        found += [each ^ basis for each in found]
    return found


def axis_bits(shape: Shape, axis: int) -> list[int]:
    return bits_of((shape[axis] - 1) * math.prod(shape[axis + 1 :]))


def coordinate(shape: Shape, axis: int, index: int) -> int:
    return index // math.prod(shape[axis + 1 :]) % shape[axis]


def same_index(index: int) -> int:
    return index


def transposing(shape: Shape) -> IndexMap:
    rows, columns = shape
    return lambda index: index % columns * rows + index // columns


def projecting(shape: Shape, smaller: Shape) -> IndexMap:
    """To a shape of the same rank, in which some extents are 1."""
    rows, columns = (1, *smaller)[-2:]
    return lambda index: index // shape[-1] % rows * columns + index % columns


@dataclass(frozen=True)
class Layout:
    """Between two layouts with the same `threads`, no element changes hands."""

    shape: Shape
    threads: tuple[int, ...]
    registers: tuple[int, ...]
    """An access that moves several registers at once prefers the first bits."""

    @property
    def elements(self) -> list[int]:
        """The indices that thread 0 holds. These name the registers of every thread."""
        return combinations(self.registers)

    def mapped(self, index_map: IndexMap, shape: Shape) -> Layout:
        """The layout in which each thread has the images of its elements."""
        registers = filter(None, map(index_map, self.registers))
        return Layout(shape, tuple(map(index_map, self.threads)), tuple(registers))

    def without(self, mask: int) -> Layout:
        """That of the part of the tile in which these register bits are zero."""
        return Layout(self.shape, self.threads, tuple(x for x in self.registers if not x & mask))

    def run(self, axis: int) -> int:
        """How many elements that are adjacent along an axis a thread holds."""
        taken = (coordinate(self.shape, axis, basis) for basis in self.threads)
        return min(filter(None, taken), default=self.shape[axis])

    def fills_sectors(self, axis: int, itemsize: int) -> bool:
        """Whether a warp uses all that it fetches, if `axis` is contiguous in memory."""
        steps = (coordinate(self.shape, axis, basis) for basis in self.threads[LANE_BITS:])
        return all(step * itemsize >= _SECTOR_BYTES for step in steps if step)


def spread(shape: Shape, threads: Sequence[int], first: Sequence[int] = ()) -> Layout:
    """The layout whose registers are all the other bits, starting with `first`."""
    rest = bits_of(math.prod(shape) - 1 & ~union((*threads, *first)))
    return Layout(shape, tuple(threads), (*first, *rest))


def in_order(shape: Shape, bits: Sequence[int], thread_bits: int) -> Layout:
    """Threads take the first of the bits, and hold copies if those are too few."""
    return spread(shape, [*bits, *[0] * thread_bits][:thread_bits])


def coalesced(shape: Shape, axis: int, width: int, itemsize: int, thread_bits: int) -> Layout:
    """For memory that is contiguous along `axis`, where a thread can move `width` elements at once.

    Neighbouring lanes cover a cache line. Further threads split whichever axis has more left, so
    that a reduction along either leaves each thread few registers to exchange.
    """
    width = min(width, shape[axis], max(math.prod(shape) >> thread_bits, 1))
    along = axis_bits(shape, axis)[log2(width) :]
    across = axis_bits(shape, 1 - axis) if len(shape) == 2 else []
    line = min(log2(_LINE_BYTES // (width * itemsize)), LANE_BITS)
    bits, along = along[:line], along[line:]
    while along or across:
        bits.append((along if len(along) > len(across) else across).pop(0))
    return in_order(shape, bits, thread_bits)
