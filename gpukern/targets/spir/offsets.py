"""Lets a driver for CPUs see which accesses are adjacent."""

from __future__ import annotations

import dataclasses

from gpukern.analysis.dependence import Dependences
from gpukern.ir import (
    Arithmetic,
    Builder,
    Constant,
    Kernel,
    Op,
    Value,
    walk_ops,
)
from gpukern.ir.ops import ACCESSES
from gpukern.passes.editing import edit_ops
from gpukern.targets.spir.names import POSITIONS
from gpukern.types import INT32, INT64


def widen_offsets(kernel: Kernel) -> Kernel:
    """Computes offsets in 64 bits from the thread's position on.

    Behind the sign extension of a 32-bit sum, a CPU driver does not see that addresses are
    adjacent, and gathers and scatters where it could load and store.
    """
    dependences = Dependences(kernel.function)
    wide: dict[Value, Value] = {}
    pending = [op.operands[1] for op in walk_ops(kernel.body) if op.name in ACCESSES]
    while pending:
        value = pending.pop()
        op = dependences.ops.get(value)
        is_exact = op and (op.name in POSITIONS or op.attribute is Arithmetic.NO_WRAP)
        if op and is_exact and value.type is INT32 and value not in wide:
            wide[value] = Value(INT64, value.name)
            pending += op.operands

    def widened(builder: Builder, value: Value) -> Value:
        if isinstance(value, Constant):
            return Constant(INT64, value.value)
        return wide.get(value) or builder.op("widen", value)

    def replace(builder: Builder, op: Op) -> Op | None:
        if op.name in ACCESSES:
            pointer, offset, *values = op.operands
            return dataclasses.replace(op, operands=(pointer, wide.get(offset, offset), *values))
        if op.value not in wide:
            return None
        builder.statements.append(op)
        operands = tuple(widened(builder, each) for each in op.operands)
        return dataclasses.replace(op, operands=operands, results=(wide[op.value],))

    return edit_ops(kernel, {*ACCESSES, *POSITIONS, "add", "sub", "mul"}, replace)
