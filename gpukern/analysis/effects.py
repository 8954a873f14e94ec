"""What statements do besides computing values: which memory they write, and when they wait."""

from __future__ import annotations

from collections.abc import Iterator

from gpukern.analysis.dependence import Dependences
from gpukern.ir import Constant, Effect, Function, Loop, Op, Region, Statement, Value
from gpukern.ir.nodes import regions_of, walk, walk_ops
from gpukern.ir.ops import ATOMICS, EFFECTS, PURE, WRITES


def op_names(function: Function) -> set[str]:
    return {op.name for op in walk_ops(function.body)}


def nested_effects(region: Region) -> dict[Statement, frozenset[Effect]]:
    """The effects of every statement in the region, those nested in it included."""
    table: dict[Statement, frozenset[Effect]] = {}
    alone = {effect: frozenset([effect]) for effect in Effect}
    for statement in reversed(list(walk(region))):
        if isinstance(statement, Op):
            table[statement] = alone[EFFECTS[statement.name]]
        else:
            inner = (table[each] for arm in regions_of(statement) for each in arm.statements)
            table[statement] = frozenset().union(*inner)
    return table


def written_origins(function: Function, dependences: Dependences) -> set[Value]:
    """The parameters and allocations that the function may write."""
    return dependences.origins(
        op.operands[0] for op in walk_ops(function.body) if op.name in WRITES
    )


def spin_loops(function: Function) -> Iterator[tuple[Loop, bool]]:
    """The loops that may wait for another thread, each with whether that is all it does.

    Such a loop repeats one unchanging look at memory. One that retries with new values, as a
    lock-free update does, always makes progress.
    """
    loops = [each for each in walk(function.body) if isinstance(each, Loop) and each.rounds is None]
    if not loops or not op_names(function) & {"fence", *ATOMICS}:
        return
    dependences = Dependences(function)
    for loop in loops:
        ops = list(walk_ops(loop.test, loop.body))
        changing = set(loop.carried)
        for statement in walk(loop.test, loop.body):
            is_pure = isinstance(statement, Op) and statement.name in PURE
            if not is_pure or not changing.isdisjoint(statement.operands):
                changing.update(statement.results)
        deciding = dependences.behind(loop.test.yields)
        has_fence = any(op.name == "fence" for op in ops)
        looks = [
            op
            for op in ops
            if op.result in deciding and changing.isdisjoint(op.operands) and _looks(op, has_fence)
        ]
        if looks:
            yield loop, all(op in looks for op in ops if op.name in WRITES)


def _looks(op: Op, has_fence: bool) -> bool:
    if op.name == "atomic_add":
        return isinstance(addend := op.operands[-1], Constant) and not addend.value
    return op.name in ATOMICS or (op.name == "load" and has_fence)
