"""Tests with scalar arithmetic whether a condition holds in every lane, as guards mostly do."""

from __future__ import annotations

from collections.abc import Mapping

from gpukern.ir import Op, Value
from gpukern.lowering.text import Operand
from gpukern.targets.cpu.gang import Gang


def holds_throughout(gang: Gang, condition: Value, ops: Mapping[Value, Op]) -> Operand:
    """True only if all lanes meet the condition. `ops` has the op that defines each value."""
    body = gang.body
    if gang.patterns.is_uniform(condition):
        return gang.held(condition)
    match op := ops.get(condition):
        case Op("and", parts) if all(map(gang.has, parts)):
            return body.binary("and", *(holds_throughout(gang, part, ops) for part in parts))
        case Op("lt" | "le" as name, (low, high)) if all(_has_ends(gang, x) for x in op.operands):
            [least, below], [above, greatest] = _ends(gang, low), _ends(gang, high)
            limits = low.scalar.limits
            tests = (
                body.compare("s" + name, below, above),
                body.compare("sge", least, least.like(limits[0])),
                body.compare("sle", greatest, least.like(limits[1])),
            )
            return body.binary("and", body.binary("and", tests[0], tests[1]), tests[2])
    return gang.reduce("and", gang.vector(condition))


def _has_ends(gang: Gang, value: Value) -> bool:
    is_short = value.scalar.is_integer and value.scalar.bits <= 32
    return is_short and gang.has(value) and gang.patterns[value].step is not None


def _ends(gang: Gang, value: Value) -> tuple[Operand, Operand]:
    """The least and the greatest of a linear value's lanes, in 64 bits and so without wrapping."""
    step = gang.patterns[value].step or 0
    first = gang.body.resize(gang.held(value), "i64", value.scalar.kind == "i")
    last = gang.body.binary("add", first, first.like(step * (gang.lanes - 1)))
    return (first, last) if step > 0 else (last, first)
