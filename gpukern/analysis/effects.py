"""What statements do besides computing values: which memory they write, and when they wait."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from gpukern.analysis.dependence import Dependences, controls
from gpukern.analysis.induction import variables_of
from gpukern.ir import Constant, Effect, Function, Loop, Op, Region, Statement, Value
from gpukern.ir.nodes import regions_of, walk, walk_ops
from gpukern.ir.ops import ATOMICS, EFFECTS, TILES, WRITES
from gpukern.types import Space

_PATIENT = 1 << 10  # rounds, beyond which a counted loop may be a wait with a time limit


def op_names(function: Function) -> set[str]:
    return {op.name for op in walk_ops(function.body)}


def has_tiles(function: Function) -> bool:
    """Of a function without calls. Its first tile comes from one of the tiles' own rows."""
    return not op_names(function).isdisjoint(TILES)


def has_barrier(*regions: Region) -> bool:
    return any(op.name == "barrier" for op in walk_ops(*regions))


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


def shared_bytes(function: Function) -> int:
    """The static shared memory of a function without calls, each array padded for alignment."""
    allocations = {op.allocation for op in walk_ops(function.body) if op.name == "allocate"}
    return sum(-(-each.nbytes // 16) * 16 for each in allocations if each.space is Space.SHARED)


def spin_loops(function: Function) -> Iterator[tuple[Loop, bool]]:
    """The loops that may wait for another thread, each with whether that is all it does."""
    loops = [
        statement
        for statement in walk(function.body)
        if isinstance(statement, Loop) and (statement.rounds is None or statement.rounds > _PATIENT)
    ]
    if not loops or not op_names(function) & {"fence", *ATOMICS}:
        return
    dependences = Dependences(function)
    steering = dependences.behind(value for loop in loops for value in controls(loop))
    for loop in loops:
        ops = list(walk_ops(loop.test, loop.body))
        deciding = dependences.behind(controls(loop))
        has_fence = any(op.name == "fence" for op in ops)
        looks = [op for op in ops if not deciding.isdisjoint(op.results) and _looks(op, has_fence)]
        seen = {op.value for op in looks}
        # A swap that expects what it last saw is a lock-free update: one thread always gets on.
        retries = {
            op.operands[:2]
            for op in looks
            if op.name == "atomic_cas" and seen & dependences.behind(op.operands[2:3])
        }
        if all(op.operands[:2] in retries for op in looks):
            # Yet such swaps, or additions, take a lock if later code gives it back.
            taken = (
                op.operands[0] for op in ops if op.name in ATOMICS and deciding & {*op.results}
            )
            later = (op for op in _ops_after(function, loop) if steering.isdisjoint(op.results))
            given = (op.operands[0] for op in later if op.name in WRITES)
            if dependences.origins(taken) & dependences.origins(given):
                yield loop, False
            continue
        moving = dependences.behind(value for op in looks for value in op.operands[:2])
        is_idle = moving.isdisjoint(variables_of(loop)) and all(
            op in looks for op in ops if op.name in WRITES
        )
        yield loop, is_idle


def _ops_after(function: Function, loop: Loop) -> Iterator[Op]:
    inside = set(walk(loop.test, loop.body))
    rest = itertools.dropwhile(lambda each: each is not loop, walk(function.body))
    return (each for each in rest if isinstance(each, Op) and each not in inside)


def _looks(op: Op, has_fence: bool) -> bool:
    if op.name == "atomic_add":
        return isinstance(addend := op.operands[-1], Constant) and not addend.value
    return op.name in ATOMICS or (op.name == "load" and has_fence)
