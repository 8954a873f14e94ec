"""Gives every shuffle a source that is a lane of the warp."""

from __future__ import annotations

from gpukern.errors import Triple
from gpukern.ir import WARP_SIZE, Builder, Constant, Function, Op, Value
from gpukern.ir.ops import SHUFFLES
from gpukern.passes.positions import lane
from gpukern.passes.rewriter import rewrite_ops
from gpukern.types import INT32, UNSIGNED


def normalise_shuffles(function: Function, block: Triple | None, keep_relative: bool) -> Function:
    """Second operands become int32s from 0 to 31. Relative shuffles survive only by constants."""

    def normalise(builder: Builder, op: Op, value: Value, operand: Value) -> Value:
        if isinstance(operand, Constant) and 0 <= operand.value < WARP_SIZE:
            operand = builder.cast(operand, INT32)
            if op.name == "shuffle" or keep_relative:
                return builder.op(op.name, value, operand)
        source = source_lane(builder, op.name, operand, block)
        unsigned = UNSIGNED[source.scalar.bits]
        inside = builder.op("lt", builder.cast(source, unsigned), Constant(unsigned, WARP_SIZE))
        choices = builder.cast(source, INT32), lane(builder, block, INT32)
        return builder.op("shuffle", value, builder.op("select", inside, *choices))

    return rewrite_ops(function, SHUFFLES, normalise)


def source_lane(builder: Builder, name: str, operand: Value, block: Triple | None) -> Value:
    """The lane that a shuffle reads, which may lie outside the warp."""
    if (relation := SHUFFLES[name].combines) is None:
        return operand
    return builder.op(relation, lane(builder, block, operand.scalar), operand)
