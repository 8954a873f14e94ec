"""A tile's loads, stores and copies, each vector under a test that it lies inside the array."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpukern.ir import ZERO, Constant, Value
from gpukern.tiles.gpu.code import InRegisters, Registers, ThreadCode, integer
from gpukern.tiles.gpu.layouts import Layout, axis_bits, combinations, coordinate, log2
from gpukern.tiles.gpu.shared_memory import InShared, place
from gpukern.tiles.gpu.swizzles import WORD_BYTES
from gpukern.tiles.gpu.windows import Window
from gpukern.types import INT32, Scalar


class _Vector(NamedTuple):
    elements: list[int]
    place: list[Value]
    is_inside: Value


def _vectors(
    code: ThreadCode, corner: Sequence[Value], window: Window, layout: Layout, type: Scalar
) -> Iterator[_Vector]:
    """`corner` is the array and the offsets. A sum that wraps is negative, and so outside."""
    (array, *offsets), shape, vector = corner, layout.shape, [0]
    if window.axis is not None:
        width = min(window.width, layout.run(window.axis))
        if width * type.itemsize >= WORD_BYTES:
            vector = combinations(axis_bits(shape, window.axis)[: log2(width)])

    @functools.cache
    def along(axis: int, step: int) -> tuple[Value, Value]:
        own = code.linear(coordinate(shape, axis, basis) for basis in layout.threads)
        index = code.op("add", code.op("add", offsets[axis], own), integer(step))
        extent = code.op("extent", array, attribute=axis)
        return index, code.op("and", code.op("le", ZERO, index), code.op("lt", index, extent))

    for first in sorted(layout.without(vector[-1]).elements):
        axes = [along(axis, coordinate(shape, axis, first)) for axis in range(len(shape))]
        indices, tests = zip(*axes, strict=True)
        yield _Vector([first | each for each in vector], [array, *indices], code.all_of(tests))


def load(code: ThreadCode, operands: Sequence[Value], window: Window, layout: Layout) -> Registers:
    *corner, fill = operands
    registers: Registers = {}
    for elements, at, is_inside in _vectors(code, corner, window, layout, fill.scalar):
        beyond = list(code.to_words([fill] * len(elements)))
        name, types = "load_vector" if elements[1:] else "load", [each.type for each in beyond]
        inside = functools.partial(code.several, name, *at, types=types)
        values = code.from_words(code.branch(is_inside, inside, beyond.copy), fill.scalar)
        registers.update(zip(elements, values, strict=True))
    return registers


def store(
    code: ThreadCode, corner: Sequence[Value], window: Window, tile: InRegisters, adds: bool
) -> None:
    layout, registers = tile

    def put(at: Sequence[Value], values: Sequence[Value]) -> None:
        if adds:
            code.op("atomic_add", *at, *values)
        else:
            code.effect("store_vector" if values[1:] else "store", *at, *code.to_words(values))

    def put_all() -> None:
        for elements, at, is_inside in _vectors(code, corner, window, layout, registers[0].scalar):
            code.branch(is_inside, functools.partial(put, at, [registers[x] for x in elements]))

    code.branch(code.is_owner(layout), put_all)


def copy(
    code: ThreadCode, corner: Sequence[Value], window: Window, layout: Layout, tile: InShared
) -> None:
    """Starts to copy a tile to shared memory, with zeros beyond the edges."""

    def copy_all() -> None:
        for elements, at, is_inside in _vectors(code, corner, window, layout, tile.element):
            size = Constant(INT32, len(elements) * tile.element.itemsize)
            valid = code.op("select", is_inside, size, Constant(INT32, 0))
            target = place(code, tile, layout.threads, elements[0])
            code.effect("copy_async", *target, *at, size, valid)

    code.branch(code.is_owner(layout), copy_all)
