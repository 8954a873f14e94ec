"""Spells out the `index` ops that range analysis has left: those that both wrap and check."""

from __future__ import annotations

import functools

from gpukern.analysis.dependence import Dependences
from gpukern.ir import Builder, Constant, If, Kernel, Loop, Op, Region, Statement, Value, walk
from gpukern.passes.editing import Subject, edit_ops, redefined
from gpukern.types import INT32, INT64, UNSIGNED, Scalar

_SMALL = 1 << 16
_MOST_STEPS = 4  # together, they are well within the room that a narrowed extent leaves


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

    shortener = _Shortener(subject)

    def replace(builder: Builder, op: Op) -> Statement:
        written, extent = op.operands
        tested, limit = written, extent
        if written.scalar.bits > extent.scalar.bits:
            short = None if branching else shortener.saturated(builder, written)
            tested, limit = (short, extent) if short else (written, builder.cast(extent, INT64))

        def wrap_and_check() -> list[Value]:
            index = wrap_index(builder, tested, limit)
            shown = map(builder.cast, op.operands, op.site.message.types)
            inside = is_in_range(builder, index, limit, limit.scalar)
            builder.effect("check", inside, *shown, attribute=op.site)
            return [builder.cast(index, extent.scalar)]

        if not branching:
            return redefined(op, "cast", *wrap_and_check())
        positive = builder.op("maximum", limit, Constant(limit.scalar, 0))  # so LLVM knows the sign
        is_plain = is_in_range(builder, builder.cast(written, limit.scalar), positive, limit.scalar)
        arms = Region((), (builder.cast(written, extent.scalar),)), builder.region(wrap_and_check)
        return If(is_plain, *arms, op.results, op.span, is_likely=True)

    return edit_ops(subject, {"index"}, replace)


class _Shortener:
    """Checks an int64 index in 32 bits, where it is an int32 or a float, moved by a few steps."""

    def __init__(self, subject: Subject) -> None:
        self.function = subject.function if isinstance(subject, Kernel) else subject

    @functools.cached_property
    def ops(self) -> dict[Value, Op]:
        return Dependences(self.function).ops

    @functools.cached_property
    def small_counters(self) -> set[Value]:
        counters = (each.counter for each in walk(self.function.body) if isinstance(each, Loop))
        return {x.index for x in counters if x and _is_small(x.start) and _is_small(x.stop)}

    def is_step(self, value: Value) -> bool:
        op = self.ops.get(value)
        source = op.operands[0] if op and op.name in ("cast", "widen") else value
        return _is_small(source) or source in self.small_counters

    def saturated(self, builder: Builder, index: Value, steps: int = _MOST_STEPS) -> Value | None:
        """An int32 that equals the index, or else is like it too far from zero for any extent."""
        match self.ops.get(index) if index.type is INT64 else None:
            case Op("cast" | "widen", (source,)) if source.type is INT32 or source.scalar.is_float:
                return builder.cast(source, INT32)
            case Op("add" | "sub" as name, operands) if steps and any(map(self.is_step, operands)):
                parts = [
                    builder.cast(each, INT32)
                    if self.is_step(each)
                    else self.saturated(builder, each, steps - 1)
                    for each in operands
                ]
                return builder.op(name, *filter(None, parts)) if all(parts) else None
        return None


def _is_small(value: Value) -> bool:
    return isinstance(value, Constant) and abs(value.value) <= _SMALL
