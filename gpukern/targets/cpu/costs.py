"""Rough prices of a kernel's work, for choosing how to run it."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Mapping

from gpukern.analysis.dependence import Dependences
from gpukern.analysis.induction import induction_steps
from gpukern.analysis.uniformity import UNIFORM, Group, Pattern, Patterns, classify, row_of
from gpukern.ir import Constant, Effect, Function, Loop, Op, Region, Value
from gpukern.ir.nodes import regions_of, walk_ops
from gpukern.ir.ops import ACCESSES, ATOMICS, COSTLY, EFFECTS, PURE
from gpukern.lowering.memory import element_of, space_of
from gpukern.types import Space

LONG = 1 << 16
"""The rounds beyond which a loop has no useful bound, and so looks out for an interrupt."""
CACHE_LINE = 64
MAX_GAP = 4
"""The elements from lane to lane up to which one wide access beats a gather."""
MANY_SCATTERED = 8
"""From so many gathers and scatters on, they decide what a kernel costs to compile and to run."""

_UNBOUNDED = 1 << 40
_LOOP_WEIGHT = 16
_GATHER_COST = 12
_MAX_TRACED = 24
_FOLLOWS = {"add", "sub", "select", "minimum", "maximum", "abs", "and", "xor", "mod", "urem"}
_FOLLOWS |= {"cast", "widen", "index"}
_INSTRUCTIONS = {"index": 7}  # for the ops that a later pass expands

# Cycles for one thread.
_SCALAR_OP, _VECTOR_OP, _GATHERED_LOAD = 1 / 4, 1 / 16, 2
_GATHERED_ROW, _SCATTERED_STORE = 1, 2  # beyond a scalar access, where the line is in the cache
_COSTLY_OP = 12  # as so many plain ones

_ALONG_X = Group(0, (Pattern(1), UNIFORM, UNIFORM), lambda op: True, active_only=True)


def patterns_along_x(function: Function) -> Patterns:
    """The patterns in a gang that lies along x, of any width."""
    return classify(function, _ALONG_X)


def block_cost(function: Function, gangs: int) -> int | None:
    """A bound on the statements that a block runs, if there is one."""

    def bound(region: Region) -> int:
        total = 0
        for statement in region.statements:
            inside = sum(map(bound, regions_of(statement)))
            if isinstance(statement, Op) and isinstance(statement.attribute, Function):
                inside = bound(statement.attribute.body)
            elif isinstance(statement, Loop):
                is_short = statement.rounds is not None and statement.rounds <= LONG
                inside *= (statement.rounds or 1) if is_short else _UNBOUNDED
            total += 1 + inside
        return total

    cost = bound(function.body) * gangs
    return cost if cost < _UNBOUNDED else None


def memory_cost(function: Function) -> int:
    """What the accesses cost if lanes run along x."""
    patterns = patterns_along_x(function)
    return 1 + sum(
        _LOOP_WEIGHT ** len(loops) * (1 if _is_within(1, op, patterns) else _GATHER_COST)
        for op, loops in _with_loops(function.body)
        if op.name in ACCESSES
    )


def apart_accesses(function: Function, patterns: Patterns | None = None) -> set[Op]:
    """The accesses at which neighbouring lanes touch neither one element nor neighbours."""
    patterns = patterns or patterns_along_x(function)
    accesses = (op for op in walk_ops(function.body) if op.name in ACCESSES)
    return {op for op in accesses if not _is_within(1, op, patterns)}


def scattered_accesses(function: Function, patterns: Patterns, ops: Mapping[Value, Op]) -> set[Op]:
    """The accesses that take a gather or a scatter in every gang."""
    return {
        op
        for op in walk_ops(function.body)
        if op.name in ACCESSES and not _is_within(MAX_GAP, op, patterns)
        if all(patterns[x].step not in (1, -1) for x in _terms(op.operands[1], ops))
    }


def _only_moves_rows(function: Function) -> bool:
    """Whether a kernel without loops would spend more on gathering than its vectors save."""
    ops = list(walk_ops(function.body))
    if any(EFFECTS[op.name] is Effect.BLOCK or op.name in ATOMICS for op in ops):
        return False
    dependences = Dependences(function)
    scattered = scattered_accesses(function, patterns_along_x(function), dependences.ops)
    places = (op.operands[1] for op in ops if op.name in (*ACCESSES, "prefetch"))
    addresses = dependences.behind(places)
    work = (op for op in ops if op.name in PURE and addresses.isdisjoint(op.results))
    saved = sum(_COSTLY_OP if op.name in COSTLY else 1 for op in work) * (_SCALAR_OP - _VECTOR_OP)
    lost = sum(_SCATTERED_STORE if op.name == "store" else _GATHERED_ROW for op in scattered)
    return len(scattered) >= MANY_SCATTERED and lost > saved


def is_better_scalar(function: Function) -> bool:
    """Whether threads do little but walk rows or trees of their own, which vectors would gather."""
    repeated = [(op, loops) for op, loops in _with_loops(function.body) if loops]
    if not any(op.name == "load" for op, _ in repeated):
        return not repeated and _only_moves_rows(function)
    dependences = Dependences(function)
    steps_of = functools.cache(lambda loop: induction_steps(loop, dependences))
    patterns = classify(function, dataclasses.replace(_ALONG_X, lanes=32, thread_index=row_of(32)))
    saving, walks = 0.0, False
    for op, loops in repeated:
        if EFFECTS[op.name] is Effect.BLOCK:
            return False
        price = _VECTOR_OP
        if op.name in ("load", "store") and not _is_within(MAX_GAP, op, patterns):
            terms = _terms(op.operands[1], dependences.ops)
            if space_of(op) is Space.GLOBAL and all(patterns[x].step != 1 for x in terms):
                price = _GATHERED_LOAD
                walks |= any(isinstance(steps_of(loops[-1]).get(x), Constant) for x in terms)
        if not patterns.divergent.isdisjoint(loops):
            if op.name == "store" and space_of(op) is Space.PRIVATE:  # a stack, as for a tree
                walks |= not patterns.is_uniform(op.operands[1])
            price *= 2  # lanes that leave a loop at different times are idle for half of it
        saving += _LOOP_WEIGHT ** len(loops) * _INSTRUCTIONS.get(op.name, 1) * (price - _SCALAR_OP)
    return walks and saving > 0


def _terms(offset: Value, ops: Mapping[Value, Op]) -> list[Value]:
    """An offset, and the values that it follows one for one unless it is wrapped or clamped."""
    terms = [offset]
    for value in itertools.islice(terms, _MAX_TRACED):
        if (op := ops.get(value)) and op.name in _FOLLOWS:
            terms += op.operands
    return terms


def _is_within(gap: int, access: Op, patterns: Patterns) -> bool:
    """Whether neighbouring lanes' addresses are at most `gap` elements apart."""
    step = patterns[access.operands[1]].step
    return step is not None and abs(step) <= gap * element_of(access).itemsize // access.unit


def _with_loops(
    region: Region, loops: tuple[Loop, ...] = ()
) -> Iterator[tuple[Op, tuple[Loop, ...]]]:
    for statement in region.statements:
        if isinstance(statement, Op):
            yield statement, loops
        for inner in regions_of(statement):
            yield from _with_loops(
                inner, (*loops, statement) if isinstance(statement, Loop) else loops
            )
