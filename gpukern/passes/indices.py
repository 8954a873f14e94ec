"""Spells out the `index` ops that range analysis has left: those that both wrap and check."""

from __future__ import annotations

from gpukern.ir import Builder, Constant, If, Op, Region, Statement, Value
from gpukern.passes.editing import Subject, edit_ops, redefined
from gpukern.types import UNSIGNED, Scalar


def wrap_index(builder: Builder, written: Value, extent: Value) -> Value:
    """An index as written, counted from the end if it is negative."""
    index = builder.cast(written, extent.scalar)
    is_negative = builder.op("lt", written, Constant(written.scalar, 0))
    return builder.op("select", is_negative, builder.op("add", index, extent), index)


def is_in_range(builder: Builder, index: Value, extent: Value, type: Scalar) -> Value:
    """Tests both ends with one unsigned comparison, as wide as `type`."""
    unsigned = UNSIGNED[type.bits]
    return builder.op("lt", builder.cast(index, unsigned), builder.cast(extent, unsigned))


def expand_indices(subject: Subject, branching: bool = False) -> Subject:
    """With `branching`, an index is first tested as written, and wrapped only if that fails.

    That suits scalar code, where the branch is predicted and the wrap would delay the access.
    """

    def replace(builder: Builder, op: Op) -> Statement:
        written, extent = op.operands

        def wrap_and_check() -> list[Value]:
            index = wrap_index(builder, written, extent)
            shown = map(builder.cast, op.operands, op.site.message.types)
            inside = is_in_range(builder, index, extent, extent.scalar)
            builder.effect("check", inside, *shown, attribute=op.site)
            return [index]

        if not branching:
            return redefined(op, "cast", *wrap_and_check())
        plain = builder.cast(written, extent.scalar)
        limit = builder.op("maximum", extent, Constant(extent.scalar, 0))  # so LLVM knows the sign
        is_plain = is_in_range(builder, plain, limit, extent.scalar)
        arms = Region((), (plain,)), builder.region(wrap_and_check)
        return If(is_plain, *arms, op.results, op.span, is_likely=True)

    return edit_ops(subject, {"index"}, replace)
