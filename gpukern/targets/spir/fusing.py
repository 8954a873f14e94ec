"""Fuses multiplications into additions. A driver can only be told to fuse everything or nothing."""

from __future__ import annotations

from gpukern.analysis.dependence import Dependences
from gpukern.ir import Arithmetic, Builder, Kernel, Op, Value
from gpukern.passes.editing import edit_ops, redefined
from gpukern.types import Scalar

_FUSIBLE = (Arithmetic.CONTRACT, Arithmetic.FAST)


def fuse_all(kernel: Kernel, unfused: frozenset[Scalar]) -> Kernel:
    dependences = Dependences(kernel.function)

    def replace(builder: Builder, op: Op) -> Op | None:
        return None if op.value.type in unfused else fused(builder, op, dependences)

    return edit_ops(kernel, ("add", "sub"), replace)


def fused(builder: Builder, op: Op, dependences: Dependences) -> Op | None:
    """A sum or a difference as an `fma`, if it may absorb a product."""
    for position, operand in enumerate(op.operands if op.attribute in _FUSIBLE else ()):
        product = dependences.defined_by(operand, "mul")
        if product and product.attribute in _FUSIBLE and len(dependences.users[operand]) == 1:
            operands = [*product.operands, op.operands[1 - position]]
            return as_fma(builder, op, operands, negated=0 if position else 2)
    return None


def as_fma(builder: Builder, op: Op, operands: list[Value], negated: int = 0) -> Op:
    """`op` as an `fma`. If it is a subtraction, the operand at `negated` changes its sign."""
    if op.name == "sub":
        operands[negated] = builder.define("neg", (operands[negated],), Value(op.value.type), None)
    return redefined(op, "fma", *operands)
