"""Edits that steer around the faults of PoCL."""

from __future__ import annotations

import dataclasses

from gpukern.analysis.effects import has_barrier
from gpukern.ir import (
    Builder,
    Kernel,
    Loop,
    Op,
    Region,
    Statement,
    regions_of,
    walk,
)
from gpukern.lowering.memory import space_of
from gpukern.passes.editing import edit, edit_ops, with_regions
from gpukern.types import Space


def isolate_branches(kernel: Kernel) -> Kernel:
    """Puts barriers around each `if` and loop that holds one, and at both ends of what it runs.

    PoCL copies the code on the paths from one barrier to several others, or from several to one,
    and then runs the thread-dependent branches in it as if every thread were the first. It does the
    same to a loop with a barrier in its header, so a loop's test gets none.
    """

    def replace(statement: Statement) -> list[Statement] | None:
        if not has_barrier(*regions_of(statement)):
            return None
        barrier = Op("barrier", (), (), None, statement.span)
        first, second = (
            Region((barrier, *region.statements, barrier), region.yields)
            for region in regions_of(statement)
        )
        first = statement.test if isinstance(statement, Loop) else first
        return [barrier, with_regions(statement, first, second), barrier]

    return _double_barriers(edit(kernel, replace))


def _double_barriers(kernel: Kernel) -> Kernel:
    """PoCL 7.1 takes a branch for uniform if nothing else shares a barrier's basic block.

    Its pass ImplicitConditionalBarriers walks back from each conditional barrier to such a block,
    and puts a barrier into whatever follows, be it a thread-dependent branch. It walks past a
    pair, which a later pass merges.
    """

    def double(builder: Builder, op: Op) -> None:
        builder.effect("barrier")

    return edit_ops(kernel, {"barrier"}, double)


def pin_loads(kernel: Kernel) -> Kernel:
    """PoCL 7 repeats a load after a barrier rather than save its value, unless it is volatile.

    It puts barriers of its own into a loop whose rounds are the same for a whole block.
    """
    if not has_barrier(kernel.body) and not any(isinstance(x, Loop) for x in walk(kernel.body)):
        return kernel

    unchanging = kernel.read_only & kernel.exclusive

    def replace(builder: Builder, op: Op) -> Op | None:
        if op.operands[0] in unchanging or space_of(op) is Space.CONSTANT:
            return None
        return dataclasses.replace(op, name="volatile_load")

    return edit_ops(kernel, {"load"}, replace)
