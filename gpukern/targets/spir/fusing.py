"""Fuses multiplications into additions. A driver can only be told to fuse everything or nothing."""

from __future__ import annotations

from gpukern.ir import Arithmetic, Op, Region, Statement, Value
from gpukern.targets.spir.editing import Graph, edit
from gpukern.types import Scalar

_FUSIBLE = (Arithmetic.CONTRACT, Arithmetic.FAST)


def fuse_all(body: Region, unfused: frozenset[Scalar]) -> Region:
    graph = Graph(body)

    def replace(statement: Statement) -> list[Op] | None:
        is_barred = any(result.type in unfused for result in statement.results)
        return None if is_barred else fused(statement, graph)

    return edit(body, replace)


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
        steps.append(Op("neg", (operands[negated],), (Value(op.value.type),), None, op.span))
        operands[negated] = steps[0].value
    return [*steps, Op("fma", tuple(operands), op.results, None, op.span)]
