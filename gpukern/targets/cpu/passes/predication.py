"""Loop predication: one test before a short loop stands for the checks on its counter.

A row of a sparse matrix runs between bounds that were loaded, of which range analysis knows
nothing. Where the test fails, the loop as it was runs in place of the copy.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping

from gpukern.analysis.dependence import Dependences
from gpukern.ir import (
    ZERO,
    Builder,
    Constant,
    If,
    Loop,
    Op,
    Parameter,
    Region,
    Statement,
    Value,
    walk,
)
from gpukern.passes.editing import edit
from gpukern.passes.rewriter import Built, Rewriter
from gpukern.targets.cpu.costs import LONG
from gpukern.targets.cpu.kernel import CpuKernel
from gpukern.targets.cpu.memory.rows import split_offset
from gpukern.types import INT32, INT64

_MOST_STATEMENTS = 40  # beyond, the checks are little of a round


def predicate_loops(kernel: CpuKernel) -> CpuKernel:
    if not kernel.is_scalar:
        return kernel
    ops = Dependences(kernel.function).ops
    return edit(kernel, lambda statement: _predicated(statement, ops))


def _predicated(loop: Statement, ops: Mapping[Value, Op]) -> list[Statement] | None:
    if not isinstance(loop, Loop) or not (counter := loop.counter):
        return None
    inside = list(walk(loop.body))
    if counter.index.type is not INT32 or counter.direction <= 0 or inside[_MOST_STATEMENTS:]:
        return None
    indices = [
        op
        for op in loop.body.statements
        if isinstance(op, Op) and op.name == "index" and _is_fixed(op.operands[1], ops)
        if split_offset(op.operands[0], ops)[0] is counter.index
    ]
    if not indices or any(isinstance(each, Loop) for each in inside):
        return None

    before = Builder(loop.span)
    op = before.op
    extents = [_before_loop(before, each.operands[1], ops) for each in indices]
    start, stop = (before.cast(each, INT64) for each in (counter.start, counter.stop))
    tests = [op("le", op("sub", stop, start), Constant(INT64, LONG))]
    for index, extent in zip(indices, extents, strict=True):
        shift = Constant(INT64, split_offset(index.operands[0], ops)[1])
        tests.append(op("le", ZERO, op("add", start, shift)))
        tests.append(op("le", op("add", stop, shift), before.cast(extent, INT64)))
    holds = functools.reduce(functools.partial(op, "and"), tests)

    copier = _Unchecked(indices)
    copier.span = loop.span
    quick = copier.region(lambda: copier.visit_loop(dataclasses.replace(loop, rounds=LONG)))
    results = tuple(Value(each.type, each.name) for each in loop.results)
    general = Region((dataclasses.replace(loop, results=results),), results)
    return [*before.statements, If(holds, quick, general, loop.results, loop.span, is_likely=True)]


def _before_loop(builder: Builder, extent: Value, ops: Mapping[Value, Op]) -> Value:
    """An extent that is a constant, a parameter or a cast of one."""
    return builder.cast(ops[extent].operands[0], extent.scalar) if extent in ops else extent


def _is_fixed(extent: Value, ops: Mapping[Value, Op]) -> bool:
    op = ops.get(extent)
    return isinstance(op.operands[0] if op and op.name == "cast" else extent, Constant | Parameter)


class _Unchecked(Rewriter):
    def __init__(self, indices: list[Op]) -> None:
        super().__init__()
        self.indices = indices

    def visit_op(self, op: Op, operands: tuple[Value, ...]) -> Built:
        if op in self.indices:
            return self.cast(operands[0], op.value.scalar)
        return self.copy(op, operands)
