"""Warp ops for a gang of 32 lanes, which is one warp: they stay in registers."""

from __future__ import annotations

from gpukern.ir import WARP_SIZE, Op
from gpukern.ir.ops import combiner, neutral
from gpukern.lowering.scalars import emit_binary
from gpukern.lowering.text import Operand, literal
from gpukern.targets.cpu.gang import Gang
from gpukern.targets.cpu.scalars import scalar_rules


def ballot(gang: Gang, op: Op) -> Operand:
    return gang.bits(gang.restrict(gang.vector(op.operands[0])))


def shuffle(gang: Gang, op: Op) -> Operand:
    body, own, sources = gang.body, gang.vector(op.operands[0]), gang.vector(op.operands[1])
    sources = body.binary("and", sources, sources.like(WARP_SIZE - 1))
    if gang.patterns.is_uniform(op.operands[1]):
        result = gang.spread(gang.lane(own, gang.lane(sources, literal("i32", 0))))
    else:
        # LLVM makes one permutation of this, and a constant one where the sources are known.
        result = Operand(own.element, "poison", own.lanes)
        for number in (literal("i32", lane) for lane in range(WARP_SIZE)):
            moved = gang.lane(own, gang.lane(sources, number))
            result = body.let(own.element, f"insertelement {result}, {moved}, {number}", own.lanes)
    if gang.mask is None:
        return result
    present = body.binary("lshr", gang.spread(gang.bits(gang.mask)), sources)
    return body.select(body.convert("trunc", present, "i1"), result, own)


def reduce(gang: Gang, op: Op) -> Operand:
    """Combines the upper half of the lanes with the lower, until one is left."""
    values = gang.vector(op.operands[0])
    nothing = values.like(neutral(op.name, op.value.scalar))
    values = gang.body.select(gang.active, values, nothing)
    while half := values.lanes // 2:
        low, high = (gang.permute(values, [*range(first, first + half)]) for first in (0, half))
        values = emit_binary(gang.body, combiner(op.name), op, low, high, scalar_rules(gang.cpu))
    return gang.lane(values, literal("i32", 0))
