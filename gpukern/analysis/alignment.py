"""Where global accesses lie: how far apart they are, and to what their addresses are aligned."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from gpukern.analysis.polynomial import (
    Monomial,
    Polynomial,
    add,
    is_manageable,
    multiply,
    number,
    unknown,
)
from gpukern.core.versions import Multiple
from gpukern.ir import Arithmetic, Constant, Counter, Function, Loop, Op, Parameter, Value, walk
from gpukern.types import Pointer, Space

WIDEST_ACCESS = 16
"""The bytes that a GPU thread moves with one instruction."""

PLAIN_ACCESSES = frozenset({"load", "store", "load_vector", "store_vector"})

Base = frozenset[tuple[Monomial, int]]

Term = tuple[int, Sequence[Value]]
"""A coefficient, and the values whose product it multiplies."""


class Address(NamedTuple):
    """`pointer + base + shift`, in bytes. `base` has the terms that are not constant."""

    pointer: Value
    base: Base
    shift: int


def is_global(op: Op) -> bool:
    """Whether an access is to global memory."""
    return op.operands[0].type == Pointer(Space.GLOBAL)


class Addresses:
    """Describes offsets as polynomials, which they equal modulo the size of their type.

    That is enough, since alignment and the distance between neighbours survive wrapping.
    `unchecked` takes each `index` op for its operand, which is only good for a guess.
    """

    def __init__(self, function: Function, unchecked: bool = False) -> None:
        self.unknowns: list[Value] = []
        self._unchecked = unchecked
        self._forms: dict[tuple[Value, int], Polynomial] = {}
        self._symbols: dict[object, Polynomial] = {}
        statements = list(walk(function.body))
        accesses = (x for x in statements if isinstance(x, Op) and x.name in PLAIN_ACCESSES)
        for bits in sorted({op.operands[1].scalar.bits for op in accesses}):
            for statement in statements:
                match statement:
                    case Op(results=[Value(is_integer=True) as result]):
                        self._record(result, bits, self._of_op(statement, bits))
                    case Loop(Counter() as counter):
                        self._record(counter.index, bits, self._of_counter(counter, bits))

    def __getitem__(self, access: Op) -> Address:
        pointer, offset = access.operands[:2]
        terms = multiply(self._form(offset, offset.scalar.bits), number(access.unit))
        shift = terms.pop((), 0)
        return Address(pointer, frozenset(terms.items()), shift)

    def step(self, access: Op, value: Value) -> int:
        """The bytes by which an access moves as `value` grows by one, if that is a constant."""
        return sum(
            factor
            for monomial, factor in self[access].base
            if len(monomial) == 1 and self.unknowns[monomial[0]] is value
        )

    def _record(self, value: Value, bits: int, form: Polynomial | None) -> None:
        if form is not None and is_manageable(form):
            self._forms[value, bits] = form

    def _form(self, value: Value, bits: int) -> Polynomial:
        if isinstance(value, Constant):
            return number(value.value)
        known = self._forms.get((value, bits))
        return self._symbol(value) if known is None else known

    def _symbol(self, value: Value) -> Polynomial:
        key = value.word if isinstance(value, Parameter) else value
        if key not in self._symbols:
            self._symbols[key] = unknown(len(self.unknowns))
            self.unknowns.append(value)
        return self._symbols[key]

    def _of_counter(self, counter: Counter, bits: int) -> Polynomial:
        """The index's own symbol stands for the number of rounds before this one."""
        start, step = self._form(counter.start, bits), self._form(counter.step, bits)
        return add(start, multiply(step, self._symbol(counter.index)))

    def _of_op(self, op: Op, bits: int) -> Polynomial | None:
        if not op.operands or not all(operand.is_integer for operand in op.operands):
            return None
        first, last = op.operands[0], op.operands[-1]
        x, y = self._form(first, bits), self._form(last, bits)
        if op.value.scalar.bits < bits and op.attribute is not Arithmetic.NO_WRAP:
            return None
        match op.name, last:
            case "cast" | "widen", _:
                return x
            case "index", _ if self._unchecked:
                return x
            case "add" | "sub", _:
                return add(x, y, 1 if op.name == "add" else -1)
            case "neg", _:
                return add({}, x, -1)
            case "mul", _:
                return multiply(x, y)
            case "shl", Constant(value=count) if 0 <= count < bits:
                return multiply(x, number(1 << count))
        return None


class Alignment:
    """Answers from one example of a launch, and keeps the answers, which become guards."""

    def __init__(self, example: Mapping[int, int]) -> None:
        self.example = example
        self.answers: set[Multiple] = set()
        self.unused_axes: set[int] = set()
        """The extents that are taken to stay under 2, so that their strides do not matter."""

    def holds(self, address: Address, width: int, addresses: Addresses) -> bool:
        """Whether an address is a multiple of `width` in launches like the example."""
        terms = (
            (coefficient, [addresses.unknowns[symbol] for symbol in monomial])
            for monomial, coefficient in address.base
        )
        return self.divides(width, [(address.shift, ()), (1, [address.pointer]), *terms])

    def divides(self, width: int, terms: Iterable[Term]) -> bool:
        """Whether each term is a multiple of `width` in launches like the example."""
        needs = [
            self._ask(factors, width // math.gcd(coefficient, width))
            for coefficient, factors in terms
            if coefficient % width
        ]
        answers = [need for need in needs if need is not None]
        if len(answers) < len(needs):
            return False
        refusals = [answer for answer in answers if not answer.holds]
        self.answers.update(sorted(refusals)[:1] or answers)
        return not refusals

    def _ask(self, factors: Sequence[Value], modulus: int) -> Multiple | None:
        """Whether a word of the frame among the factors is a multiple; `None` if there is none."""
        words = (each.word for each in factors if isinstance(each, Parameter))
        answers = [
            Multiple(word, modulus, self.example[word] % modulus == 0)
            for word in words
            if word is not None and word in self.example
        ]
        return max(answers, key=lambda answer: answer.holds, default=None)
