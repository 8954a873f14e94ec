"""A tile's loads, stores and copies, each vector under a test that it lies inside the array."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

from gpukern.ir import ZERO, Constant, Value
from gpukern.tiles.gpu.code import InRegisters, Registers, ThreadCode, integer
from gpukern.tiles.gpu.layouts import Layout, axis_bits, combinations, coordinate, log2
from gpukern.tiles.gpu.shared_memory import InShared, place
from gpukern.tiles.gpu.swizzles import WORD_BYTES
from gpukern.tiles.gpu.windows import Window
from gpukern.types import INT32, Scalar


class _Index(NamedTuple):
    value: Value
    is_inside: Value


class _Places:
    """Where a thread's elements lie in an array. `corner` is the array and the tile's offsets."""

    def __init__(
        self, code: ThreadCode, corner: Sequence[Value], window: Window, layout: Layout
    ) -> None:
        self.code, self.window, self.layout = code, window, layout
        self.array, *self.offsets = corner

    def vectors(self, type: Scalar) -> list[list[int]]:
        """The elements, in the groups that one access moves."""
        window, layout, vector = self.window, self.layout, [0]
        if window.axis is not None:
            width = min(window.width, layout.run(window.axis))
            if width * type.itemsize >= WORD_BYTES:
                vector = combinations(axis_bits(layout.shape, window.axis)[: log2(width)])
        firsts = sorted(layout.without(vector[-1]).elements)
        return [[first | each for each in vector] for first in firsts]

    def along(self, axis: int, element: int) -> _Index:
        """A sum that wraps is negative, and so outside."""
        code, shape = self.code, self.layout.shape
        step = coordinate(shape, axis, element)

        def build() -> _Index:
            own = code.linear(coordinate(shape, axis, basis) for basis in self.layout.threads)
            index = code.op("add", code.op("add", self.offsets[axis], own), integer(step))
            tests = code.op("le", ZERO, index), code.op("lt", index, self.extent(axis))
            return _Index(index, code.all_of(tests))

        return code.once((self, axis, step), build)

    def extent(self, axis: int) -> Value:
        return self.code.op("extent", self.array, attribute=axis)

    def of(self, element: int) -> list[Value]:
        """The array and the indices. Even outside the array, a vector's address is aligned."""
        indices = [self.along(axis, element).value for axis in range(len(self.offsets))]
        if self.window.has_one_row:
            indices = [x if axis == self.window.axis else ZERO for axis, x in enumerate(indices)]
        return [self.array, *indices]

    def is_inside(self, element: int) -> Value:
        axes = range(len(self.offsets))
        return self.code.all_of(self.along(axis, element).is_inside for axis in axes)

    def is_whole(self, vector: Sequence[int]) -> Value:
        return self.is_inside(vector[-1 if self.window.is_ragged else 0])

    def remnant(self, vector: Sequence[int]) -> Sequence[int]:
        """The elements that may be inside when the whole vector is not."""
        return vector[:-1] if self.window.is_ragged else []

    def bytes_inside(self, vector: Sequence[int], itemsize: int) -> Value:
        code, axis = self.code, self.window.axis
        count: Value = integer(len(vector))
        if axis is not None and self.window.is_ragged:
            rest = code.op("sub", self.extent(axis), self.along(axis, vector[0]).value)
            count = code.op("minimum", rest, count)
        nbytes = code.cast(code.op("mul", count, integer(itemsize)), INT32)
        return code.op("select", self.is_inside(vector[0]), nbytes, Constant(INT32, 0))


def load(code: ThreadCode, operands: Sequence[Value], window: Window, layout: Layout) -> Registers:
    *corner, fill = operands
    places = _Places(code, corner, window, layout)

    def get(vector: Sequence[int]) -> Sequence[Value]:
        at, fills = places.of(vector[0]), code.to_words([fill] * len(vector))
        name, types = "load_vector" if vector[1:] else "load", [each.type for each in fills]

        def singly() -> Sequence[Value]:
            found = [x for element in places.remnant(vector) for x in get([element])]
            return code.to_words([*found, fill]) if found else fills

        whole = functools.partial(code.several, name, *at, types=types)
        return code.from_words(code.branch(places.is_whole(vector), whole, singly), fill.scalar)

    vectors = places.vectors(fill.scalar)
    return {element: x for each in vectors for element, x in zip(each, get(each), strict=True)}


def store(
    code: ThreadCode, corner: Sequence[Value], window: Window, tile: InRegisters, adds: bool
) -> None:
    layout, registers = tile
    places = _Places(code, corner, window, layout)

    def put(vector: Sequence[int]) -> None:
        at, values = places.of(vector[0]), [registers[element] for element in vector]

        def whole() -> None:
            if adds:
                code.op("atomic_add", *at, *values)
            else:
                code.effect("store_vector" if values[1:] else "store", *at, *code.to_words(values))

        def singly() -> None:
            for element in places.remnant(vector):
                put([element])

        code.branch(places.is_whole(vector), whole, singly)

    def put_all() -> None:
        for vector in places.vectors(registers[0].scalar):
            put(vector)

    code.branch(code.is_owner(layout), put_all)


def copy(
    code: ThreadCode, corner: Sequence[Value], window: Window, layout: Layout, tile: InShared
) -> None:
    """Starts to copy a tile to shared memory, with zeros beyond the edges."""
    places, itemsize = _Places(code, corner, window, layout), tile.element.itemsize

    def copy_all() -> None:
        for vector in places.vectors(tile.element):
            source, size = places.of(vector[0]), Constant(INT32, len(vector) * itemsize)
            valid = places.bytes_inside(vector, itemsize)
            target = place(code, tile, layout.threads, vector[0])
            code.effect("copy_async", *target, *source, size, valid)

    code.branch(code.is_owner(layout), copy_all)
