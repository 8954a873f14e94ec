"""Lets a driver for CPUs see which accesses are adjacent."""

from __future__ import annotations

import dataclasses

from gpukern.analysis.dependence import Dependences
from gpukern.ir import (
    Arithmetic,
    Constant,
    Kernel,
    Op,
    Statement,
    Value,
    walk_ops,
)
from gpukern.ir.ops import ACCESSES
from gpukern.passes.editing import edit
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

    def replace(op: Statement) -> list[Op] | None:
        if not isinstance(op, Op):
            return None
        if op.name in ACCESSES:
            pointer, offset, *values = op.operands
            return [dataclasses.replace(op, operands=(pointer, wide.get(offset, offset), *values))]
        if not op.results or op.value not in wide:
            return None
        steps = [op]
        operands: list[Value] = []
        for operand in op.operands:
            if isinstance(operand, Constant):
                operands.append(Constant(INT64, operand.value))
            elif operand in wide:
                operands.append(wide[operand])
            else:
                steps.append(Op("widen", (operand,), (Value(INT64),), None, op.span))
                operands.append(steps[-1].value)
        return [
            *steps,
            dataclasses.replace(op, operands=tuple(operands), results=(wide[op.value],)),
        ]

    return edit(kernel, replace)
