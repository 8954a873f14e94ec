"""Fuses multiplications into additions. A driver can only be told to fuse everything or nothing."""

from __future__ import annotations

from gpukern.ir import Arithmetic, Op, Region, Statement, Value
from gpukern.targets.spir.editing import Graph, edit

_FUSIBLE = (Arithmetic.CONTRACT, Arithmetic.FAST)


def fuse_all(body: Region) -> Region:
    graph = Graph(body)
    return edit(body, lambda statement: fused(statement, graph))


def fused(op: Statement, graph: Graph) -> list[Op] | None:
    if not (isinstance(op, Op) and op.name in ("add", "sub") and op.attribute in _FUSIBLE):
        return None
    for position, operand in enumerate(op.operands):
        product = graph.defined_by(operand, "mul")
        if product and product.attribute in _FUSIBLE and len(graph.users[operand]) == 1:
            operands = [*product.operands, op.operands[1 - position]]
            return as_fma(op, operands, negated=0 if position else 2)
    return None


def as_fma(op: Op, operands: list[Value], negated: int) -> list[Op]:
    """`op` as an `fma`. If it is a subtraction, the operand at `negated` changes its sign."""
    steps = []
    if op.name == "sub":
        steps.append(Op("neg", (operands[negated],), Value(op.value.type), None, op.span))
        operands[negated] = steps[0].value
    return [*steps, Op("fma", tuple(operands), op.result, None, op.span)]
