"""The builder of a thread's code, with the arithmetic that turns its number into indices."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

from gpukern.ir import (
    ONE,
    TRUE,
    ZERO,
    Arithmetic,
    Attribute,
    Constant,
    Counter,
    Op,
    Statement,
    Value,
)
from gpukern.ir.ops import PURE
from gpukern.passes.positions import position, rank_in_block
from gpukern.passes.rewriter import Rewriter
from gpukern.tiles.gpu.arena import Buffer
from gpukern.tiles.gpu.barriers import Mark, Touch
from gpukern.tiles.gpu.layouts import Layout, bits_of, log2, union
from gpukern.tiles.gpu.machine import Machine
from gpukern.tiles.gpu.swizzles import WORD_BYTES
from gpukern.types import BOOL, INT64, UINT64, Array, Scalar, Space

_Built = TypeVar("_Built")
_REUSABLE = (PURE | {"index"}) - {"allocate"}

Registers = dict[int, Value]
"""A thread's part of a tile, by the `elements` of its layout."""


class InRegisters(NamedTuple):
    layout: Layout
    registers: Registers


def integer(value: int) -> Constant:
    return Constant(INT64, value)


def items_in_word(type: Scalar) -> int:
    return 1 if type is BOOL else max(WORD_BYTES // type.itemsize, 1)


class ThreadCode(Rewriter):
    """It builds no pure op twice, so callers ask for each index where they need it."""

    def __init__(self, machine: Machine) -> None:
        super().__init__()
        self.machine = machine
        self.arena = Value(Array(UINT64, 1, Space.SHARED), "tiles")
        self.marks: dict[Op, Mark] = {}
        self._in_flight: list[Touch] = []
        self._available: dict[Hashable, Any] = {}

    def once(self, key: Hashable, build: Callable[[], _Built]) -> _Built:
        """What `build` gave for this key in an enclosing region, or else gives now."""
        if key not in self._available:
            self._available[key] = build()
        built: _Built = self._available[key]
        return built

    def define(
        self, name: str, operands: tuple[Value, ...], result: Value, attribute: Attribute
    ) -> Value:
        if name in _REUSABLE:
            key = name, operands, result.type, attribute is None if name == "index" else attribute
            if (earlier := self._available.setdefault(key, result)) is not result:
                assert isinstance(earlier, Value)
                return earlier
        return super().define(name, operands, result, attribute)

    @contextmanager
    def nested(self) -> Iterator[list[Statement]]:
        depth = len(self._available)
        with super().nested() as statements:
            yield statements
        while len(self._available) > depth:
            self._available.popitem()

    # Indices

    def rank(self) -> Value:
        return rank_in_block(self, self.machine.block)

    def linear(self, bases: Iterable[int], number: Value | None = None) -> Value:
        """The exclusive or of the bases that a number's bits choose; by default, the rank's."""
        bases = tuple(bases)
        if number:
            return self.once((bases, number), lambda: self._linear(bases, number))
        return self.once((bases, None), lambda: self._linear_in_rank(bases))

    def _linear_in_rank(self, bases: Sequence[int]) -> Value:
        """A driver that vectorises along x can then see which indices step with it."""
        width, height, depth = block = self.machine.block
        if width.bit_count() > 1 or height == 1 or depth > 1:
            return self._linear(bases, self.rank(), self.machine.threads)
        low, high = bases[: log2(width)], bases[log2(width) :]
        x, y = (position(self, "thread_index", axis, block) for axis in range(2))
        parts = self._linear(low, x, width), self._linear(high, y, height)
        return self.flipped(*parts, overlap=union(low) & union(high))

    def flipped(self, number: Value, flip: Value, overlap: int) -> Value:
        """Their exclusive or, which is their sum unless they `overlap` in some bits."""
        if overlap:
            return self.op("xor", number, flip)
        return self.op("add", number, flip, attribute=Arithmetic.NO_WRAP)

    def _linear(self, bases: Sequence[int], number: Value, limit: int | None = None) -> Value:
        """Bits that move equally far move together. The product at the end shows the alignment.

        A number that is known to be below a `limit` may need no mask.
        """
        factor = min(bits_of(union(bases)), default=1)
        masks: dict[int, int] = defaultdict(int)
        for n, basis in enumerate(bases):
            for bit in bits_of(basis // factor):
                masks[log2(bit) - n] |= 1 << n
        total: Value = ZERO
        for shift, mask in masks.items():
            bits = number if mask + 1 == limit else self.op("and", number, integer(mask))
            moved = self.op("shl" if shift > 0 else "shr", bits, integer(abs(shift)))
            total = self.op("xor", total, moved)
        return self.op("mul", total, integer(factor))

    def is_owner(self, layout: Layout) -> Value:
        """Whether this is the first of the threads that hold the same elements."""
        spare = (1 << (self.machine.threads - 1).bit_length()) - 1
        spare -= sum(1 << n for n, basis in enumerate(layout.threads) if basis)
        return self.op("eq", self.op("and", self.rank(), integer(spare)), ZERO)

    def all_of(self, conditions: Iterable[Value]) -> Value:
        total: Value = TRUE
        for condition in conditions:
            total = self.op("and", total, condition)
        return total

    def repeat(
        self,
        rounds: range,
        initial: Sequence[Value],
        body: Callable[[Value, Sequence[Value]], Sequence[Value]],
        unrolled: bool = False,
    ) -> Sequence[Value]:
        if unrolled or len(rounds) < 2:
            return functools.reduce(lambda state, n: body(integer(n), state), rounds, initial)
        counter = Counter(Value(INT64), integer(rounds.start), integer(rounds.stop), ONE)
        return self.loop(initial, lambda _: TRUE, functools.partial(body, counter.index), counter)

    # Memory

    def to_words(self, items: Sequence[Value]) -> Sequence[Value]:
        """Narrow numbers move as whole words, or each would be taken out and put back."""
        count = items_in_word(items[0].scalar)
        if count == 1 or len(items) < count:
            return items
        return [self.op("pack", *items[n : n + count]) for n in range(0, len(items), count)]

    def from_words(self, words: Sequence[Value], type: Scalar) -> Sequence[Value]:
        if words[0].type is type:
            return words
        positions = range(items_in_word(type))
        return [self.op("unpack", x, type=type, attribute=n) for x in words for n in positions]

    def shared(self, element: Scalar) -> Value:
        """The arena, as an array of such elements."""
        return self.op("reinterpret", self.arena, type=Array(element, 1, Space.SHARED))

    def touch(self, *touches: Touch, may_wait: bool = True) -> None:
        """Announces the accesses that are built from here to the next announcement."""
        arriving = {each.memory for each in self._in_flight if each.writes}
        if any(x.memory in arriving if isinstance(x.memory, Buffer) else x.writes for x in touches):
            self.finish_copies()
        self.statements.append(barrier := Op("barrier", (), (), None, self.span))
        self.marks[barrier] = Mark(touches, may_wait)

    def commit_copies(self, *touches: Touch) -> None:
        """Leaves the copies just built in flight, until something needs them to be over."""
        self.effect("commit_copies")
        self._in_flight += touches

    def finish_copies(self, later_groups: int = 0) -> None:
        """Waits for those of `commit_copies`, but not for so many groups committed since."""
        if touches := self._in_flight:
            self._in_flight = []
            self.effect("await_copies", attribute=later_groups)
            self.touch(*touches, may_wait=False)
