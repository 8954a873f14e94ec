"""The adjoints of warp and block operations. The threads that met at one meet at its adjoint."""

from __future__ import annotations

import math
from collections.abc import Sequence

from gpukern.autodiff import rules
from gpukern.errors import Triple
from gpukern.ir import ONE, TRUE, WARP_SIZE, ZERO, Allocation, Builder, Constant, Counter, Op, Value
from gpukern.ir.ops import SHUFFLES, combiner
from gpukern.types import BOOL, INT32, INT64, UINT32, Array, Space

_LANES = Constant(INT64, WARP_SIZE)


def pull(builder: Builder, op: Op, seed: Value, block: Triple, is_uniform: bool) -> Value:
    """The adjoint of the first operand. `is_uniform` says whether lanes share the second."""
    if op.name in SHUFFLES:
        return _unshuffle(builder, op, seed, is_uniform)
    if op.name == "block_cumsum":
        return _sum_from_the_end(builder, seed, math.prod(block))
    scope, own = op.name.partition("_")[0], op.operands[0]
    total = builder.op(f"{scope}_sum", seed)
    if combiner(op.name) == "add":
        return total
    if combiner(op.name) == "mul":
        return builder.op("scale", total, rules.product_of_others(builder, scope, own))
    is_chosen = rules.is_chosen(builder, scope, own, op.value)
    return builder.op("select", is_chosen, total, rules.zero(total))


def _unshuffle(builder: Builder, op: Op, seed: Value, is_uniform: bool) -> Value:
    """Each lane sums the adjoints of those that read it. One whose source is absent read itself."""
    operand, nothing = builder.cast(op.operands[1], INT64), rules.zero(seed)
    if is_uniform and op.name == "shuffle_xor":
        return builder.op(op.name, seed, operand)
    lane, present = builder.op("lane"), builder.op("ballot", TRUE)

    def is_present(other: Value) -> Value:
        inside = builder.op("and", builder.op("le", ZERO, other), builder.op("lt", other, _LANES))
        bit = builder.op("shr", present, builder.cast(other, UINT32))
        is_set = builder.cast(builder.op("and", bit, Constant(UINT32, 1)), BOOL)
        return builder.op("and", inside, is_set)

    def only_if(condition: Value, value: Value) -> Value:
        return builder.op("select", condition, value, nothing)

    relation = SHUFFLES[op.name].combines
    source = builder.op(relation, lane, operand) if relation else operand
    has_source = is_present(source)
    if is_uniform and relation:
        reader = builder.op("add" if relation == "sub" else "sub", lane, operand)
        back = "shuffle_down" if relation == "sub" else "shuffle_up"
        given = only_if(is_present(reader), builder.op(back, seed, operand))
        return builder.op("add", given, builder.op("select", has_source, nothing, seed))
    if is_uniform:
        total = only_if(builder.op("eq", lane, source), builder.op("warp_sum", seed))
        return builder.op("select", has_source, total, seed)
    source = builder.op("select", has_source, source, lane)
    other = Value(INT64, "other")

    def add(carried: Sequence[Value]) -> list[Value]:
        its_source, its_seed = (builder.op("shuffle", each, other) for each in (source, seed))
        reads_me = builder.op("and", is_present(other), builder.op("eq", its_source, lane))
        return [builder.op("add", carried[0], only_if(reads_me, its_seed))]

    return builder.loop([nothing], lambda _: TRUE, add, Counter(other, ZERO, _LANES, ONE))[0]


def _sum_from_the_end(builder: Builder, seed: Value, threads: int) -> Value:
    """Subtracting a running sum from the total would lose small terms, and spread infinities."""
    one = Constant(INT32, 1)
    count, upto = (builder.op(name, one) for name in ("block_sum", "block_cumsum"))
    own, mirror = (
        builder.cast(builder.op("sub", *pair), INT64) for pair in ((upto, one), (count, upto))
    )
    memory = Allocation(Space.SHARED, seed.scalar, (threads,), "mirror")
    slots = builder.op("allocate", type=Array(seed.scalar, 1, Space.SHARED), attribute=memory)

    def mirrored(value: Value) -> Value:
        builder.effect("store", slots, own, value)
        builder.effect("barrier")
        value = builder.op("load", slots, mirror)
        builder.effect("barrier")
        return value

    return mirrored(builder.op("block_cumsum", mirrored(seed)))
