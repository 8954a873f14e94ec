"""Moves a gather out of a loop whose every round repeats it. LLVM moves only plain loads."""

from __future__ import annotations

import dataclasses
from collections.abc import Container

from gpukern.ir import (
    TRUE,
    Constant,
    Effect,
    If,
    Loop,
    Op,
    Region,
    Statement,
    Value,
    constant,
    walk_ops,
)
from gpukern.ir.ops import EFFECTS, PURE
from gpukern.passes.editing import edit
from gpukern.passes.rewriter import Rewriter
from gpukern.targets.cpu.costs import apart_accesses
from gpukern.targets.cpu.kernel import CpuKernel


def hoist_gathers(kernel: CpuKernel) -> CpuKernel:
    if kernel.is_scalar:
        return kernel
    unchanging = kernel.exclusive & kernel.read_only
    gathers = {op for op in apart_accesses(kernel.function) if op.operands[0] in unchanging}
    return edit(kernel, lambda statement: _hoist(statement, gathers)) if gathers else kernel


def _hoist(loop: Statement, gathers: Container[Op]) -> list[Statement] | None:
    if not isinstance(loop, Loop) or not loop.counter or loop.test.yields != (TRUE,):
        return None
    start, stop, step = loop.operands[:3]
    invariant = _invariant_ops(loop, loop.counter.index, gathers)
    loads = [op for op in invariant if op.name == "load"]
    if not loads or not isinstance(step, Constant):
        return None
    # Nothing is known of an address in a loop that makes no round.
    builder, results = Rewriter(), tuple(op.value for op in loads)
    builder.span = loop.span
    runs = builder.op("lt", *((start, stop) if step.value > 0 else (stop, start)))
    first = builder.region(lambda: builder.splice(Region(tuple(invariant), results)))
    zeros = Region((), tuple(constant(each.scalar, 0) for each in results))
    rest = tuple(each for each in loop.body.statements if each not in loads)
    shorter = dataclasses.replace(loop, body=Region(rest, loop.body.yields))
    return [*builder.statements, If(runs, first, zeros, results, loop.span), shorter]


def _invariant_ops(loop: Loop, index: Value, gathers: Container[Op]) -> list[Op]:
    """The gathers and the pure ops that give the same in every round, up to the first check."""
    changing = {index, *loop.carried}
    invariant = []
    for each in loop.body.statements:
        if any(EFFECTS[op.name] not in _HARMLESS for op in walk_ops(Region((each,)))):
            break
        is_movable = isinstance(each, Op) and (each.name in PURE or each in gathers)
        if isinstance(each, Op) and is_movable and changing.isdisjoint(each.operands):
            invariant.append(each)
        else:
            changing.update(each.results)
    return invariant


_HARMLESS = Effect.PURE, Effect.PARTIAL, Effect.READ
