"""The product for when shared memory is short: its factors pass through there in slices.

A slice has the terms in which some bits of the inner index are fixed. It takes the place of the one
in which they are zero, so every slice is multiplied by the same layouts.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from gpukern.tiles.gpu import products, shared_memory
from gpukern.tiles.gpu.arena import Buffer
from gpukern.tiles.gpu.code import InRegisters, Registers, ThreadCode, integer
from gpukern.tiles.gpu.layouts import Layout, bits_of, combinations, union
from gpukern.tiles.gpu.products import Factor, Product
from gpukern.tiles.gpu.shared_memory import InShared
from gpukern.tiles.gpu.swizzles import choose_swizzle


def multiply(
    code: ThreadCode,
    product: Product,
    factors: Sequence[InRegisters | Registers],
    total: Registers,
    room: int,
) -> Registers:
    """A factor with a layout of its own goes through shared memory, which has `room` bytes."""
    columns = product.right.shape[1]
    nbytes = sum(_nbytes(each) for each in factors if isinstance(each, InRegisters))
    bits = _outer_bits(product)[: max((nbytes - 1) // max(room, 1), 0).bit_length()]
    mask = union(bits)
    left, right = product.left.without(mask), product.right.without(mask * columns)
    part = dataclasses.replace(product, left=left, right=right, skipped=mask)
    slicers = (
        _Slicer(code, factors[0], left, mask),
        _Slicer(code, factors[1], right, mask * columns),
    )
    for k in combinations(bits):
        total = products.multiply(code, part, slicers[0].at(k), slicers[1].at(k * columns), total)
    return total


def _nbytes(tile: InRegisters) -> int:
    rows, columns = tile.layout.shape
    return rows * columns * tile.registers[0].scalar.itemsize


def _outer_bits(product: Product) -> list[int]:
    """Those of the inner index that count a product's steps, from the highest."""
    depth, left = product.right.shape[0], product.left
    within = left.registers[: len(product.unit.a.elements)] if product.unit else left.registers
    return bits_of(depth - 1 & ~union((*left.threads, *within)))[::-1]


class _Slicer:
    """Gives a factor's slices, in each of which the bits of `mask` are fixed."""

    def __init__(
        self, code: ThreadCode, factor: InRegisters | Registers, reading: Layout, mask: int
    ) -> None:
        self.code, self.factor, self.reading, self.mask = code, factor, reading, mask
        if isinstance(factor, InRegisters):
            layout, type = factor.layout.without(mask), factor.registers[0].scalar
            threads = tuple(basis & ~mask for basis in layout.threads)
            self.writing = dataclasses.replace(layout, threads=threads)
            swizzle = choose_swizzle(self.writing, (reading,), type, code.machine)
            self.shared = InShared(Buffer(type, swizzle.length), swizzle)

    def at(self, first: int) -> Factor:
        if not isinstance(self.factor, InRegisters):
            return {each: self.factor[first | each] for each in self.reading.elements}
        code, (layout, registers) = self.code, self.factor
        of_threads = first & union(layout.threads)
        own = code.linear(basis & self.mask for basis in layout.threads)
        part = {each: registers[(first ^ of_threads) | each] for each in self.writing.elements}
        has_part = code.op("eq", own, integer(of_threads))
        shared_memory.write(code, self.shared, self.writing, part, has_part)
        return self.shared
