"""Has one lane make the atomic updates that a whole warp makes to one address.

Updates to one address take turns, so this is up to 32 times less traffic. The vendors' compilers
do the same for counts and 32-bit integers, which are left to them.
"""

from __future__ import annotations

from collections.abc import Iterator

from gpukern.analysis.dependence import Dependences
from gpukern.analysis.uniformity import Group, classify, in_warp
from gpukern.errors import Triple
from gpukern.ir import (
    TRUE,
    WARP_SIZE,
    Builder,
    Constant,
    Function,
    If,
    Op,
    Region,
    Statement,
    Value,
    constant,
    regions_of,
    walk_ops,
)
from gpukern.ir.ops import PURE, neutral
from gpukern.passes.editing import edit
from gpukern.passes.positions import lane
from gpukern.types import INT32, UINT32

_REDUCTIONS = {"atomic_add": "warp_sum", "atomic_min": "warp_min", "atomic_max": "warp_max"}


def combine_atomics(function: Function, block: Triple | None) -> Function:
    """For a function that does not spin. Only updates whose results are unused are combined."""
    ops = list(walk_ops(function.body))
    # A fence orders only its own thread's updates; a silent exit would leave a gap in the warp.
    if any(op.name == "fence" or (op.name == "check" and not op.attribute) for op in ops):
        return function
    if not any(map(_is_combinable, ops)):
        return function
    combined = set(_contended(function, block))

    def replace(op: Statement) -> list[Statement] | None:
        return _combine(op, block) if isinstance(op, Op) and op in combined else None

    return edit(function, replace)


def _is_combinable(op: Op) -> bool:
    if op.name not in _REDUCTIONS or op.value.scalar.is_half:
        return False
    is_count = isinstance(op.operands[2], Constant)
    return op.value.scalar.is_float or (op.value.scalar.bits == 64 and not is_count)


def _contended(function: Function, block: Triple | None) -> Iterator[Op]:
    dependences = Dependences(function)
    warp = Group(WARP_SIZE, in_warp(block), lambda op: False, within_warp=True)
    patterns = classify(function, warp)

    def picks_a_lane(condition: Value) -> bool:
        """As `threadIdx.x == 0` does, after which there is nothing to combine."""
        sources = [op for x in dependences.behind([condition]) if (op := dependences.ops.get(x))]
        equalities = (op for op in sources if op.name in ("eq", "ne"))
        return any(not patterns.is_uniform(op.value) and is_of_position(op) for op in equalities)

    def is_of_position(op: Op) -> bool:
        sources = map(dependences.ops.get, dependences.behind(op.operands))
        return all(source is None or source.name in PURE for source in sources)

    def search(region: Region) -> Iterator[Op]:
        for each in region.statements:
            if isinstance(each, Op):
                is_update = _is_combinable(each) and not dependences.is_used(each.value)
                if is_update and all(map(patterns.is_uniform, each.operands[:2])):
                    yield each
            elif found := [op for inner in regions_of(each) for op in search(inner)]:
                yield from () if isinstance(each, If) and picks_a_lane(each.condition) else found

    return search(function.body)


def _combine(op: Op, block: Triple | None) -> list[Statement]:
    """The warp meets before and after, so that each lane's own accesses keep their order."""
    builder, name = Builder(op.span), _REDUCTIONS[op.name]
    pointer, offset, value = op.operands
    if op.name != "atomic_add":  # These pass over a NaN, which a reduction would spread.
        nothing = constant(value.scalar, neutral(name, value.scalar))
        value = builder.op("select", builder.op("eq", value, value), value, nothing)
    builder.effect("syncwarp")
    total, one = builder.op(name, value), Constant(UINT32, 1)
    own = builder.op("shl", one, builder.cast(lane(builder, block, INT32), UINT32))
    earlier = builder.op("and", builder.op("ballot", TRUE), builder.op("sub", own, one))

    def update() -> None:
        builder.op(op.name, pointer, offset, total, type=total.type, attribute=op.attribute)

    builder.branch(builder.op("eq", earlier, Constant(UINT32, 0)), update)
    builder.effect("syncwarp")
    return builder.statements
