"""Drops the statements and results that nothing observes. Values keep their identity."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from gpukern.analysis.dependence import Dependences, controls
from gpukern.ir import Call, Effect, Function, If, Loop, Op, Region, Statement, Value, regions_of
from gpukern.ir.ops import EFFECTS, MATRICES


def remove_dead_code(function: Function) -> Function:
    needed = list(function.body.yields)
    kept: set[Statement] = set()
    _find_effects(function.body, kept, needed)
    live = Dependences(function).behind(needed)
    body = _sweep(function.body, [True] * len(function.body.yields), kept, live)
    return dataclasses.replace(function, body=body)


def _find_effects(region: Region, kept: set[Statement], needed: list[Value]) -> bool:
    before = len(kept)
    for statement in region.statements:
        if isinstance(statement, Op | Call):
            if isinstance(statement, Call) or _is_observable(statement):
                kept.add(statement)
                needed += statement.operands
            continue
        inner = [_find_effects(each, kept, needed) for each in regions_of(statement)]
        may_not_end = (
            isinstance(statement, Loop) and not statement.counter and statement.rounds is None
        )
        if any(inner) or may_not_end:
            kept.add(statement)
            needed += controls(statement)
    return len(kept) > before


def _is_observable(op: Op) -> bool:
    if op.name == "index":
        return op.attribute is not None
    return EFFECTS[op.name] not in (Effect.PURE, Effect.READ) and op.name not in MATRICES


def _sweep(
    region: Region, wanted: Sequence[bool], kept: set[Statement], live: set[Value]
) -> Region:
    statements: list[Statement] = []
    for statement in region.statements:
        if statement not in kept and live.isdisjoint(statement.results):
            continue
        match statement:
            case If(condition, then, otherwise, results, span, is_likely):
                used = [result in live for result in results]
                arms = _sweep(then, used, kept, live), _sweep(otherwise, used, kept, live)
                statements.append(If(condition, *arms, _only(results, used), span, is_likely))
            case Loop(counter, initial, carried, test, body, results, span, rounds):
                used = [value in live for value in carried]
                state = _only(initial, used), _only(carried, used)
                regions = _sweep(test, [True], kept, live), _sweep(body, used, kept, live)
                statements.append(
                    Loop(counter, *state, *regions, _only(results, used), span, rounds)
                )
            case _:
                statements.append(statement)
    return Region(tuple(statements), _only(region.yields, wanted))


def _only(values: Sequence[Value], wanted: Sequence[bool]) -> tuple[Value, ...]:
    return tuple(value for value, keep in zip(values, wanted, strict=True) if keep)
