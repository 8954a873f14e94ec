"""Moves tiles between registers and shared memory, and so from one layout to another."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from gpukern.ir import TRUE, ZERO, Arithmetic, Value
from gpukern.structs import dataclass
from gpukern.tiles.gpu.arena import Buffer
from gpukern.tiles.gpu.barriers import Touch
from gpukern.tiles.gpu.code import InRegisters, Registers, ThreadCode, integer, items_in_word
from gpukern.tiles.gpu.layouts import Layout, combinations, union
from gpukern.tiles.gpu.swizzles import (
    Access,
    Swizzle,
    best_read,
    choose_swizzle,
    own_access,
)
from gpukern.types import UINT32, Scalar

_EXCHANGED_BYTES = 16 * 1024
"""A larger tile changes its layout in parts, if it can."""


@dataclass(frozen=True)
class InShared:
    buffer: Buffer
    swizzle: Swizzle
    stage: Value = ZERO
    """Which of the tiles in the buffer this is."""
    flip: Value = ZERO
    flipped_bits: int = 0
    """A loop over the tile's parts flips every offset by `flip`, which has only these bits."""

    @property
    def element(self) -> Scalar:
        return self.buffer.element


def place(code: ThreadCode, tile: InShared, threads: Sequence[int], element: int) -> list[Value]:
    """The array and the index of a thread's element.

    Bits that no thread flips are added last, so that they become part of the instruction.
    """
    bases, offset = tuple(map(tile.swizzle, threads)), tile.swizzle(element)
    varying = union(bases) | tile.flipped_bits
    index = code.op("xor", code.linear(bases), integer(offset & varying))
    index = code.flipped(index, tile.flip, overlap=(union(bases) | offset) & tile.flipped_bits)
    stage = code.op("mul", tile.stage, integer(tile.swizzle.length))
    for term in (stage, tile.buffer.start, integer(offset & ~varying)):
        index = code.op("add", index, term, attribute=Arithmetic.NO_WRAP)
    return [code.shared(tile.element), index]


def write(
    code: ThreadCode, tile: InShared, layout: Layout, registers: Registers, only_if: Value = TRUE
) -> None:
    """Threads that hold copies all write them, which is cheaper than a branch."""
    code.touch(Touch(tile.buffer, writes=True))
    access = own_access(layout, tile.swizzle, tile.element.itemsize, code.machine)
    vector = combinations(access.registers)

    def write_all() -> None:
        for first in layout.without(union(vector)).elements:
            values = code.to_words([registers[first | each] for each in vector])
            name = "store_vector" if access.registers else "store"
            code.effect(name, *place(code, tile, access.threads, first), *values)

    code.branch(only_if, write_all)


def reader(code: ThreadCode, tile: InShared, layout: Layout) -> Callable[[int], Value]:
    """Gives a thread's elements, each loaded when first asked for. The caller announces them."""
    access = best_read(layout, tile.swizzle, tile.element, code.machine)
    together = combinations(access.registers)
    registers: Registers = {}

    def read(element: int) -> Value:
        if element not in registers:
            first = element & ~together[-1]
            values = _load(code, access, tile.element, place(code, tile, access.threads, first))
            registers.update(zip((first | each for each in together), values, strict=True))
        return registers[element]

    return read


def _load(code: ThreadCode, access: Access, type: Scalar, at: Sequence[Value]) -> Sequence[Value]:
    count, packed = 1 << len(access.registers), items_in_word(type)
    is_words = access.matrix_op or 1 < packed <= count
    types = [UINT32] * (count // packed) if is_words else [type] * count
    name = access.matrix_op or ("load_vector" if count > 1 else "load")
    return code.from_words(code.several(name, *at, types=types), type)


def read_all(code: ThreadCode, tile: InShared, layout: Layout) -> Registers:
    code.touch(Touch(tile.buffer, writes=False))
    read = reader(code, tile, layout)
    return {element: read(element) for element in layout.elements}


def convert(code: ThreadCode, tile: InRegisters, wanted: Layout) -> Registers:
    """The same tile in another layout. Bits that are registers in both can number its parts."""
    layout, registers = tile
    if layout.threads == wanted.threads:
        return registers
    type = registers[0].scalar
    common = sorted(set(layout.registers) & set(wanted.registers), reverse=True)
    nbytes = type.itemsize * (union((*layout.threads, *layout.registers)) + 1)
    parts = combinations(common[: max(nbytes // _EXCHANGED_BYTES - 1, 0).bit_length()])
    source, target = layout.without(parts[-1]), wanted.without(parts[-1])
    swizzle = choose_swizzle(source, (target,), type, code.machine)
    shared = InShared(Buffer(type, swizzle.length), swizzle)
    converted: Registers = {}
    for part in parts:
        write(code, shared, source, {each: registers[part | each] for each in source.elements})
        converted |= {part | each: x for each, x in read_all(code, shared, target).items()}
    return converted
