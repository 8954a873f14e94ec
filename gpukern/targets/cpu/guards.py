"""Tests with scalar arithmetic whether a condition holds in every lane, as guards mostly do."""

from __future__ import annotations

import functools
from collections.abc import Mapping

from gpukern.ir import Op, Value
from gpukern.lowering.text import Operand
from gpukern.targets.cpu.gang import Gang
from gpukern.types import UINT64


def is_throughout(gang: Gang, condition: Value, truth: bool, ops: Mapping[Value, Op]) -> Operand:
    """True only if the condition is `truth` in all lanes. `ops` has the op behind each value."""
    body = gang.body
    match None if gang.patterns.is_uniform(condition) else ops.get(condition):
        case Op("not", (inner,)) if gang.has(inner):
            return is_throughout(gang, inner, not truth, ops)
        case Op(name, parts) if name == ("and" if truth else "or") and all(map(gang.has, parts)):
            return body.binary("and", *(is_throughout(gang, part, truth, ops) for part in parts))
        case Op("lt" | "le" as name, sides) if all(_has_ends(gang, side) for side in sides):
            low, high = sides if truth else sides[::-1]
            [least, below], [above, greatest] = _ends(gang, low), _ends(gang, high)
            limits = low.scalar.limits
            tests = (
                body.compare("slt" if truth == (name == "lt") else "sle", below, above),
                body.compare("sge", least, least.like(limits[0])),
                body.compare("sle", greatest, least.like(limits[1])),
                # The lanes of an int64 can wrap even here.
                body.compare("sle", least, below),
                body.compare("sle", above, greatest),
            )
            return functools.reduce(functools.partial(body.binary, "and"), tests)
    held = gang.held(condition)
    agreeing = body.compare("eq", held, held.like(truth))
    return gang.reduce("and", agreeing) if agreeing.lanes else agreeing


def _has_ends(gang: Gang, value: Value) -> bool:
    fits = value.scalar.is_integer and value.type is not UINT64
    return fits and gang.has(value) and gang.patterns[value].step is not None


def _ends(gang: Gang, value: Value) -> tuple[Operand, Operand]:
    """The least and the greatest of a linear value's lanes, in 64 bits."""
    step = gang.patterns[value].step or 0
    first = gang.body.resize(gang.held(value), "i64", value.scalar.kind == "i")
    last = gang.body.binary("add", first, first.like(step * (gang.lanes - 1)))
    return (first, last) if step > 0 else (last, first)
