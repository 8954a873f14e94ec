"""Picks the axis of the grid along which SIMD lanes run, and makes it x.

A GPU forgives `i, j = gk.grid(2)` followed by `a[i, j]`; vector code would gather every element.
"""

from __future__ import annotations

import dataclasses

from gpukern.ir import OPS, Builder, Effect, Kernel, Op, walk_ops
from gpukern.ir.ops import ACCESSES, POSITION
from gpukern.lowering.memory import space_of
from gpukern.passes.editing import edit_ops, redefined
from gpukern.passes.global_ids import expand_global_ids
from gpukern.targets.cpu.costs import memory_cost
from gpukern.targets.cpu.kernel import CpuKernel
from gpukern.targets.cpu.passes.interchange import needs_blocks
from gpukern.types import INT32, Space

_ORDERS = ((0, 1, 2), (1, 0, 2), (2, 1, 0))  # each is its own inverse
_INDICES = ("thread_index", "block_index", "global_id")


def choose_axes(kernel: Kernel, lanes: int) -> CpuKernel:
    """Turns the grid, and merges blocks where it can. `lanes` is the most that a gang may have."""
    unturned = CpuKernel(**vars(kernel))
    ops = list(walk_ops(kernel.body))
    effects = {OPS[op.name].effect for op in ops}
    indices = [op for op in ops if op.name in _INDICES]
    if kernel.spins or Effect.WARP in effects or not indices:
        return unturned
    if any(op.name == "routine" for op in ops):  # which have lanes of their own, for one block
        return unturned
    cooperates = Effect.BLOCK in effects or any(
        op.name in ACCESSES and space_of(op) is Space.SHARED for op in ops
    )

    def along(axis: int) -> CpuKernel:
        ignores_blocks = not cooperates and all(
            op.name == "global_id" and op.value.type is INT32 for op in indices if op.axis == axis
        )
        return _turn(unturned, axis, ignores_blocks)

    def cost(turned: CpuKernel) -> float:
        width = turned.block[0] if turned.block and not turned.merges_blocks else lanes
        return memory_cost(turned.function) / min(width, lanes)

    choices = [along(axis) for axis in sorted({op.axis for op in indices})]
    best = min(choices, key=cost) if len(choices) > 1 else choices[0]
    # Interchanging a grid-stride loop gains more than merging blocks, and less than turning.
    if best.merges_blocks and best.axes == _ORDERS[0] and needs_blocks(expand_global_ids(best)):
        return unturned
    return best


def _turn(kernel: CpuKernel, axis: int, merges_blocks: bool) -> CpuKernel:
    order = _ORDERS[axis]

    def replace(builder: Builder, op: Op) -> Op:
        if merges_blocks and (op.name, op.axis) == ("global_id", axis):
            return redefined(op, "thread_index", attribute=0)
        return dataclasses.replace(op, attribute=order[op.axis])

    x, y, z = order
    block = kernel.block and (kernel.block[x], kernel.block[y], kernel.block[z])
    return dataclasses.replace(
        edit_ops(kernel, POSITION, replace), block=block, axes=order, merges_blocks=merges_blocks
    )
