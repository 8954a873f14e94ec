"""Fuses multiplications into additions. A driver can only be told to fuse everything or nothing."""

from __future__ import annotations

from gpukern.analysis.dependence import Dependences
from gpukern.ir import Arithmetic, Kernel, Op, Statement, Value
from gpukern.passes.editing import edit
from gpukern.types import Scalar

_FUSIBLE = (Arithmetic.CONTRACT, Arithmetic.FAST)


def fuse_all(kernel: Kernel, unfused: frozenset[Scalar]) -> Kernel:
    dependences = Dependences(kernel.function)

    def replace(statement: Statement) -> list[Op] | None:
        is_barred = any(result.type in unfused for result in statement.results)
        return None if is_barred else fused(statement, dependences)

    return edit(kernel, replace)


def fused(op: Statement, dependences: Dependences) -> list[Op] | None:
    if not (isinstance(op, Op) and op.name in ("add", "sub") and op.attribute in _FUSIBLE):
        return None
    for position, operand in enumerate(op.operands):
        product = dependences.defined_by(operand, "mul")
        if product and product.attribute in _FUSIBLE and len(dependences.users[operand]) == 1:
            operands = [*product.operands, op.operands[1 - position]]
            return as_fma(op, operands, negated=0 if position else 2)
    return None


def as_fma(op: Op, operands: list[Value], negated: int) -> list[Op]:
    """`op` as an `fma`. If it is a subtraction, the operand at `negated` changes its sign."""
    steps = []
    if op.name == "sub":
        steps.append(Op("neg", (operands[negated],), (Value(op.value.type),), None, op.span))
        operands[negated] = steps[0].value
    return [*steps, Op("fma", tuple(operands), op.results, None, op.span)]
