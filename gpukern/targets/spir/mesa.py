"""Edits that steer around the faults of rusticl, which is Mesa's OpenCL."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Sequence

from gpukern.ir import Constant, Function, Kernel, Op, Statement, Value
from gpukern.lowering.memory import alignment_of, element_of, space_of
from gpukern.passes.rewriter import Built, Rewriter
from gpukern.types import FLOAT32, FLOAT64, INT64, UNSIGNED, Space


def split_misaligned_accesses(kernel: Kernel) -> Kernel:
    return dataclasses.replace(kernel, function=_AccessSplitter().run(kernel.function))


def hide_zeros(kernel: Kernel) -> Kernel:
    return dataclasses.replace(kernel, function=_Hider().run(kernel.function))


class _AccessSplitter(Rewriter):
    """Mesa rounds a misaligned address in shared memory down, so such a value moves in pieces."""

    def visit_op(self, op: Op, operands: tuple[Value, ...]) -> Built:
        if op.name not in ("load", "store") or space_of(op) not in (Space.SHARED, Space.PRIVATE):
            return self.copy(op, operands)
        scalar, unit = element_of(op), alignment_of(op)
        if unit == scalar.itemsize:
            return self.copy(op, operands)
        pointer, offset, *stored = operands
        whole, piece = UNSIGNED[scalar.bits], UNSIGNED[8 * unit]
        result: Value = Constant(whole, 0)
        for number in range(scalar.itemsize // unit):
            place = pointer, self.op("add", offset, Constant(offset.scalar, number))
            shift = Constant(whole, piece.bits * number)
            if stored:
                bits = self.op("shr", self.op("bitcast", stored[0], type=whole), shift)
                self.effect("store", *place, self.cast(bits, piece), attribute=unit)
            else:
                bits = self.cast(self.op("load", *place, type=piece, attribute=unit), whole)
                result = self.op("or", result, self.op("shl", bits, shift))
        return None if stored else self.op("bitcast", result, type=scalar)


class _Hider(Rewriter):
    """Hides values from the optimiser, by adding to their bits the top half of the grid's depth.

    Mesa takes `0 * x` for 0, `0 + x` for `x` and -0.0 for 0.0, and undoes a narrowing cast. So it
    is shown no float from which it could work out a zero, and no result of a cast.

    llvmpipe holds floats as integers, so there `copysign` is a blend (see `passes/blends.py`).
    """

    def __init__(self) -> None:
        super().__init__()
        self.zero = Value(INT64)

    def visit_function(self, function: Function) -> Sequence[Value]:
        self.zero = self.op("shr", self.op("grid_dim", attribute=2), Constant(INT64, 31))
        return self.splice(function.body)

    def get_all(self, values: Iterable[Value]) -> tuple[Value, ...]:
        return tuple(self.hide(x) if _is_float_constant(x) else self.get(x) for x in values)

    def rewrite(self, statement: Statement) -> None:
        if not isinstance(statement, Op):
            return super().rewrite(statement)
        op, self.span = statement, statement.span
        # Beside a float that is unknown, any constant but zero is harmless.
        has_unknown = any(_is_float(x) and not isinstance(x, Constant) for x in op.operands)
        shows = has_unknown and op.name != "select"
        operands = [
            x if shows and isinstance(x, Constant) and x.value else self.get_all([x])[0]
            for x in op.operands
        ]
        result = self.copy(op, operands)
        if isinstance(result, tuple):
            self.bind(op.results, result)
        elif result:
            hides = _may_be_known(op) or op.name == "copysign"
            self.values[op.value] = self.hide(result) if hides else result
        return None

    def hide(self, value: Value) -> Value:
        bits = UNSIGNED[value.scalar.bits]
        same = self.op("add", self.op("bitcast", value, type=bits), self.cast(self.zero, bits))
        return self.op("bitcast", same, type=value.scalar)


def _is_float(value: Value) -> bool:
    return value.type in (FLOAT32, FLOAT64)


def _is_float_constant(value: Value) -> bool:
    return isinstance(value, Constant) and _is_float(value)


def _may_be_known(op: Op) -> bool:
    if not _is_float(op.value):
        return False
    if op.name == "load":
        return space_of(op) in (Space.CONSTANT, Space.PRIVATE)
    return op.name in ("cast", "bitcast")
