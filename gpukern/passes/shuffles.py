"""Gives every shuffle a source that is a lane of the warp."""

from __future__ import annotations

from gpukern.errors import Triple
from gpukern.ir import WARP_SIZE, Builder, Constant, Function, Op, Value
from gpukern.ir.ops import SHUFFLES
from gpukern.passes.positions import lane
from gpukern.passes.rewriter import Built, Rewriter
from gpukern.types import INT32, UNSIGNED


def normalise_shuffles(function: Function, block: Triple | None, keep_relative: bool) -> Function:
    """Second operands become int32s from 0 to 31. Relative shuffles survive only by constants."""
    return _Normaliser(block, keep_relative).run(function)


def source_lane(builder: Builder, name: str, operand: Value, block: Triple | None) -> Value:
    """The lane that a shuffle reads, which may lie outside the warp."""
    if (relation := SHUFFLES[name].combines) is None:
        return operand
    return builder.op(relation, lane(builder, block, operand.scalar), operand)


class _Normaliser(Rewriter):
    def __init__(self, block: Triple | None, keep_relative: bool) -> None:
        super().__init__()
        self.block = block
        self.keep_relative = keep_relative

    def visit_op(self, op: Op, operands: tuple[Value, ...]) -> Built:
        if op.name not in SHUFFLES:
            return self.copy(op, operands)
        value, operand = operands
        is_lane = isinstance(operand, Constant) and 0 <= operand.value < WARP_SIZE
        if is_lane:
            operand = self.cast(operand, INT32)
            if op.name == "shuffle" or self.keep_relative:
                return self.op(op.name, value, operand)
        source = source_lane(self, op.name, operand, self.block)
        unsigned = UNSIGNED[source.scalar.bits]
        inside = self.op("lt", self.cast(source, unsigned), Constant(unsigned, WARP_SIZE))
        source = self.op("select", inside, self.cast(source, INT32), lane(self, self.block, INT32))
        return self.op("shuffle", value, source)
