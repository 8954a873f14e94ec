"""Rewrites the float atomics that a target lacks in terms of integer ones."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from gpukern.ir import TRUE, Constant, Function, Op, Value
from gpukern.ir.ops import ATOMICS
from gpukern.passes.rewriter import Built, Rewriter
from gpukern.types import FLOAT32, INT64, UINT16, UINT32, UNSIGNED, Scalar

_ARITHMETIC = ("atomic_add", "atomic_min", "atomic_max")


def expand_atomics(function: Function, supports: Callable[[str, Scalar], bool]) -> Function:
    return _Expander(supports).run(function)


class _Expander(Rewriter):
    def __init__(self, supports: Callable[[str, Scalar], bool]) -> None:
        super().__init__()
        self.supports = supports

    def visit_op(self, op: Op, operands: tuple[Value, ...]) -> Built:
        if op.name not in ATOMICS:
            return self.copy(op, operands)
        type = (op.results or operands)[-1].scalar
        if not type.is_float or (op.name in _ARITHMETIC and self.supports(op.name, type)):
            return self.copy(op, operands)
        pointer, offset, *values = operands
        if type.is_half:
            return self.half_update(op, pointer, offset, values[0])
        bits = UNSIGNED[type.bits]
        if op.name in _ARITHMETIC:

            def update(old: Value) -> Value:
                new = self.combine(op.name, self.op("bitcast", old, type=type), values[0])
                return self.op("bitcast", new, type=bits)

            return self.op("bitcast", self.retry(op, (pointer, offset), bits, update), type=type)
        integers = (pointer, offset, *(self.op("bitcast", value, type=bits) for value in values))
        if not op.results:
            return self.copy(op, integers)
        old = self.op(op.name, *integers, type=bits, attribute=op.attribute)
        return self.op("bitcast", old, type=type)

    def combine(self, name: str, old: Value, new: Value) -> Value:
        if name == "atomic_add":
            return self.op("add", old, new)
        replaces = self.op("lt", new, old) if name == "atomic_min" else self.op("lt", old, new)
        return self.op("select", replaces, new, old)

    def retry(
        self, op: Op, place: Sequence[Value], type: Scalar, update: Callable[[Value], Value]
    ) -> Value:
        """Applies `update` by compare-and-swap, and gives the value that it replaced."""

        def attempt(carried: Sequence[Value]) -> list[Value]:
            expected = carried[1]
            operands = *place, expected, update(expected)
            found = self.op("atomic_cas", *operands, type=type, attribute=op.attribute)
            return [self.op("ne", found, expected), found]

        first = self.op("atomic_load", *place, type=type, attribute=op.attribute)
        return self.loop([TRUE, first], lambda carried: carried[0], attempt)[1]

    def half_update(self, op: Op, pointer: Value, offset: Value, operand: Value) -> Value:
        """Updates the aligned 32-bit word that holds the element."""
        type = operand.scalar
        address = self.op("address", pointer, offset, attribute=op.attribute)
        upper = self.op("and", self.op("shr", address, Constant(INT64, 1)), Constant(INT64, 1))
        offset = self.op("sub", offset, self.cast(upper, offset.scalar))
        shift = self.op("mul", self.cast(upper, UINT32), Constant(UINT32, 16))

        def element(word: Value) -> Value:
            return self.cast(self.op("shr", word, shift), UINT16)

        def update(word: Value) -> Value:
            old, new = element(word), operand
            if op.name == "atomic_add":
                terms = (self.cast(x, FLOAT32) for x in (self.op("bitcast", old, type=type), new))
                new = self.cast(self.op("add", *terms), type)
            changed = self.cast(self.op("xor", old, self.op("bitcast", new, type=UINT16)), UINT32)
            return self.op("xor", word, self.op("shl", changed, shift))

        word = self.retry(op, (pointer, offset), UINT32, update)
        return self.op("bitcast", element(word), type=type)
