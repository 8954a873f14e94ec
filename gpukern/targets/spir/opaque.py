"""Hides values from a driver's optimiser, which would get them wrong or take for ever."""

from __future__ import annotations

from collections.abc import Callable

from gpukern.ir import Builder, Kernel, Op, Value, walk_ops
from gpukern.passes.blends import past_the_grid
from gpukern.passes.editing import edit_ops, redefined
from gpukern.types import Scalar

_LINEAR = frozenset({"add", "sub", "mul", "neg", "not", "shl", "or", "cast", "widen"})
_LARGEST_TREE = 1000


def unknown_zero(builder: Builder, type: Scalar) -> Value:
    """The launch's global offset. It is always zero, but of the drivers only PoCL knows that."""
    return builder.define("global_offset", (), Value(type), 0)


def opaque(builder: Builder, integer: Value) -> Value:
    """The same integer, of which the optimiser knows nothing."""
    return builder.op("xor", integer, unknown_zero(builder, integer.scalar))


def with_opaque_result(
    builder: Builder, op: Op, zero: Callable[[Builder, Scalar], Value] = unknown_zero
) -> Op:
    """The replacement of an integer op, whose users no longer see how its result was computed."""
    plain = builder.define(op.name, op.operands, Value(op.value.type), op.attribute)
    return redefined(op, "xor", plain, zero(builder, plain.scalar))


def cut_recurrences(kernel: Kernel) -> Kernel:
    """Hides each integer sum that would be large if written out as a tree.

    Drivers built on LLVM do write them out, so `x, y = x + y, x` repeated takes exponential time.
    """
    sizes: dict[Value, int] = {}
    cuts: set[Op] = set()
    for op in walk_ops(kernel.body):
        if op.name in _LINEAR and op.value.scalar.is_integer:
            size = 1 + sum(sizes.get(operand, 0) for operand in op.operands)
            if size > _LARGEST_TREE:
                cuts.add(op)
            else:
                sizes[op.value] = size

    def replace(builder: Builder, op: Op) -> Op | None:
        return with_opaque_result(builder, op, past_the_grid) if op in cuts else None

    return edit_ops(kernel, _LINEAR, replace)
