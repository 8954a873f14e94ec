"""Cuts each copy to shared memory into pieces that the target has and its source is aligned for.

A copy may land at any time until it is awaited, so plain loads and a store can always stand for it.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

from gpukern.analysis.alignment import Addresses, Alignment
from gpukern.ir import Builder, Constant, Function, Op, Value
from gpukern.passes.rewriter import Built, Rewriter
from gpukern.types import INT32, UNSIGNED, Pointer, Scalar, Space

_WORD = 4


def split_copies(function: Function, alignment: Alignment | None, is_async: bool) -> Function:
    """`is_async` says whether the target has `copy_async`."""
    return _Splitter(function, alignment, is_async).run(function)


class _Place(NamedTuple):
    pointer: Value
    offset: Value
    unit: int

    def after(self, builder: Builder, nbytes: int) -> tuple[Value, Value]:
        distance = Constant(self.offset.scalar, nbytes // self.unit)
        return self.pointer, builder.op("add", self.offset, distance)


class _Splitter(Rewriter):
    def __init__(self, function: Function, alignment: Alignment | None, is_async: bool) -> None:
        super().__init__()
        self.addresses, self.alignment, self.is_async = Addresses(function), alignment, is_async

    def visit_op(self, op: Op, operands: tuple[Value, ...]) -> Built:
        match op.name, operands:
            case "commit_copies" | "await_copies", _ if not self.is_async:
                pass
            case "copy_async", (shared, place, pointer, offset, Constant(value=size), valid):
                to, source = _Place(shared, place, op.unit), _Place(pointer, offset, op.unit)
                width = self.widest(op, size)
                if self.is_async and width >= _WORD and pointer.type == Pointer(Space.GLOBAL):
                    self.copy_later(to, source, size, valid, width)
                else:
                    self.copy_now(to, source, size, valid, width)
            case _:
                return self.copy(op, operands)
        return None

    def widest(self, op: Op, size: int) -> int:
        """The most bytes, up to `size`, of which the source's address is a multiple."""
        source = self.addresses.of(op.operands[2], op.operands[3], op.unit)
        while size > op.unit:
            if self.alignment and self.alignment.holds(source, size, self.addresses):
                break
            size //= 2
        return size

    def copy_later(self, to: _Place, source: _Place, size: int, valid: Value, width: int) -> None:
        piece = Constant(INT32, width)
        for start in range(0, size, width):
            left = self.op("sub", valid, Constant(INT32, start))
            if start:
                left = self.op("maximum", left, Constant(INT32, 0))
            if start + width < size:
                left = self.op("minimum", left, piece)
            places = *to.after(self, start), *source.after(self, start)
            self.effect("copy_async", *places, piece, left, attribute=to.unit)

    def copy_now(self, to: _Place, source: _Place, size: int, valid: Value, width: int) -> None:
        word = UNSIGNED[8 * max(source.unit, _WORD)]
        singly = functools.partial(self.read_singly, source, size, valid)
        if width > source.unit and width >= _WORD:
            is_whole = self.op("eq", valid, Constant(INT32, size))
            together = functools.partial(self.read_together, source, size, width, word)
            words = self.branch(is_whole, together, singly, is_likely=True)
        else:
            words = tuple(singly())

        self.effect("store_vector", to.pointer, to.offset, *words, attribute=to.unit)

    def read_together(self, source: _Place, size: int, width: int, word: Scalar) -> Sequence[Value]:
        types = [word] * (width // word.itemsize)
        words: list[Value] = []
        for start in range(0, size, width):
            place = source.after(self, start)
            words += self.several("load_vector", *place, types=types, attribute=source.unit)
        return words

    def read_singly(self, source: _Place, size: int, valid: Value) -> Sequence[Value]:
        unit = source.unit
        type = UNSIGNED[8 * unit]

        def read(start: int) -> Value:
            return self.branch(
                self.op("lt", Constant(INT32, start), valid),
                lambda: [self.op("load", *source.after(self, start), type=type, attribute=unit)],
                lambda: [Constant(type, 0)],
            )[0]

        items = [read(start) for start in range(0, size, unit)]
        if unit >= _WORD:
            return items
        count = _WORD // unit
        return [self.op("pack", *items[n : n + count]) for n in range(0, len(items), count)]
