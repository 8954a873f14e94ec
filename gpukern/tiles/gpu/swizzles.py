"""Where a tile's elements lie in shared memory, and by which instructions threads reach them.

The place is a linear map of the index, as a layout is. So the words that some lanes touch together
are a vector space, and the conflicts between banks follow from two ranks.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gpukern.analysis.alignment import WIDEST_ACCESS
from gpukern.structs import dataclass
from gpukern.tiles.gpu.layouts import (
    LANE_BITS,
    IndexMap,
    Layout,
    axis_bits,
    bits_of,
    log2,
    union,
)
from gpukern.tiles.gpu.machine import Machine
from gpukern.types import BOOL, Scalar

WORD_BYTES = 4
_BANKS = 32
_ROW_BYTES = _BANKS * WORD_BYTES


@dataclass(frozen=True)
class Swizzle:
    offsets: tuple[int, ...]
    """For each bit of an index, what it flips in the element's offset."""

    def __call__(self, index: int) -> int:
        offset = 0
        while index:
            offset ^= self.offsets[log2(index & -index)]
            index &= index - 1
        return offset

    def after(self, index_map: IndexMap) -> Swizzle:
        """That of a view of the same size."""
        return Swizzle(tuple(self(index_map(1 << n)) for n in range(len(self.offsets))))

    @property
    def length(self) -> int:
        return union(self.offsets) + 1

    def adjacent(self, itemsize: int) -> list[int]:
        """The bits of an index that run through an aligned vector, from the lowest."""
        bits = []
        for offset in bits_of(WIDEST_ACCESS // itemsize - 1):
            if [each for each in self.offsets if each & offset] != [offset]:
                break
            bits.append(1 << self.offsets.index(offset))
        return bits


class Access(NamedTuple):
    """One instruction of every thread."""

    matrix_op: str | None
    """The op, if a warp loads matrices together. Otherwise each thread moves its own elements."""
    threads: tuple[int, ...]
    """The element whose address a thread gives, as in a layout."""
    registers: tuple[int, ...]
    """The bits that number the elements which a thread moves."""
    width: int
    """The bytes at each address."""


def own_access(layout: Layout, swizzle: Swizzle, itemsize: int, machine: Machine) -> Access:
    """The widest by which each thread moves its own elements."""
    adjacent = swizzle.adjacent(itemsize) if machine.has_vectors else []
    registers = tuple(itertools.takewhile(layout.registers.__contains__, adjacent))
    if itemsize << len(registers) < WORD_BYTES:
        registers = ()
    return Access(None, layout.threads, registers, itemsize << len(registers))


def best_read(layout: Layout, swizzle: Swizzle, type: Scalar, machine: Machine) -> Access:
    own = own_access(layout, swizzle, type.itemsize, machine)
    if not machine.loads_matrices or type is BOOL:
        return own
    matrices = _matrix_access(layout, swizzle, type.itemsize)
    return matrices if matrices and len(matrices.registers) > len(own.registers) else own


def _matrix_access(layout: Layout, swizzle: Swizzle, itemsize: int) -> Access | None:
    """Up to four matrices of eight rows of 16 bytes, of which each lane gets one word."""
    row = tuple(swizzle.adjacent(itemsize))
    if itemsize > WORD_BYTES or itemsize << len(row) < WIDEST_ACCESS:
        return None
    quad, quads, warps = layout.threads[:2], layout.threads[2:LANE_BITS], layout.threads[LANE_BITS:]
    if row[-2:] == quad and set(row[:-2]) <= set(layout.registers):
        name, word, rows = "load_matrix", row[:-2], quads
    elif itemsize == 2 and row == quads and layout.registers:
        name, word = "load_matrix_transposed", layout.registers[:1]
        rows = (*word, *quad)
    else:
        return None
    matrices = [each for each in layout.registers if each not in word][:2]
    lanes = (*rows, *matrices, 0, 0)[:LANE_BITS]
    return Access(name, (*lanes, *warps), (*word, *matrices), WIDEST_ACCESS)


def conflicts(access: Access, swizzle: Swizzle, itemsize: int) -> int:
    """The most words that one bank must give to lanes that are served together. One is best."""
    return _depth(swizzle(each) * itemsize for each in _served_together(access))


def _served_together(access: Access) -> tuple[int, ...]:
    return access.threads[: min(log2(_ROW_BYTES // access.width), LANE_BITS)]


def _depth(addresses: Iterable[int]) -> int:
    words = [address // WORD_BYTES for address in addresses]
    return 1 << _rank(words) - _rank(word % _BANKS for word in words)


def _rank(vectors: Iterable[int]) -> int:
    basis: list[int] = []
    for vector in vectors:
        for each in basis:
            vector = min(vector, vector ^ each)  # noqa: PLW2901
        if vector:
            basis.append(vector)
    return len(basis)


@functools.lru_cache(maxsize=256)
def choose_swizzle(
    writer: Layout,
    readers: tuple[Layout, ...],
    type: Scalar,
    machine: Machine,
    axis: int | None = None,
) -> Swizzle:
    """For the elements that `writer` covers, the one under which all accesses take fewest cycles.

    If an `axis` is given, the writer's vectors along it stay whole.
    """
    shape, covered = writer.shape, union((*writer.threads, *writer.registers))
    every = [axis_bits(shape, each) for each in reversed(range(len(shape)))]
    orders = {len(shape) - 1: every, 0: every[::-1]}
    layouts, itemsize = (writer, *readers), type.itemsize

    def candidate(order: Sequence[Sequence[int]]) -> tuple[int, Swizzle]:
        bits = [bit for each in order for bit in each if bit & covered]
        offsets = {bit: 1 << n for n, bit in enumerate(bits)}
        plain = Swizzle(tuple(offsets.get(1 << n, 0) for n in range(sum(map(len, order)))))
        accesses = [own_access(writer, plain, itemsize, machine)]
        accesses += (best_read(each, plain, type, machine) for each in readers)
        swizzle = _over_banks(plain, accesses, itemsize) if machine.has_vectors else plain
        cycles = (
            conflicts(access, swizzle, itemsize) << len(layout.registers) - len(access.registers)
            for access, layout in zip(accesses, layouts, strict=True)
        )
        return sum(cycles), swizzle

    tried = orders.values() if axis is None else [orders[axis]]
    return min(map(candidate, tried), key=lambda each: each[0])[1]


def _over_banks(plain: Swizzle, accesses: Sequence[Access], itemsize: int) -> Swizzle:
    """Lets each bit that chooses a row of banks also flip the bank, in whole vectors.

    A flip is wanted that the earlier bits of no access can make together. For two accesses one
    always exists while either has banks left, since two subspaces never cover a space.
    """
    step = max(WORD_BYTES, *(access.width for access in accesses))
    groups = [set(_served_together(access)) - {0} for access in accesses]
    addresses = {1 << n: offset * itemsize for n, offset in enumerate(plain.offsets)}
    settled = {bit for bit, address in addresses.items() if address < _ROW_BYTES}

    def depth(bit: int, address: int) -> int:
        earlier = ([addresses[x] for x in group & settled] for group in groups if bit in group)
        return sum(_depth([*each, address]) for each in earlier)

    for bit in sorted(set().union(*groups) - settled, key=addresses.__getitem__):
        flipped = (addresses[bit] ^ flip for flip in range(0, _ROW_BYTES, step))
        addresses[bit] = min(flipped, key=functools.partial(depth, bit))
        settled.add(bit)
    return Swizzle(tuple(address // itemsize for address in addresses.values()))
