"""Picks the axis of the grid along which SIMD lanes run, and makes it x.

A GPU forgives `i, j = gk.grid(2)` followed by `a[i, j]`; vector code would gather every element.
"""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass

from gpukern.errors import Triple
from gpukern.ir import OPS, Constant, Effect, Kernel, Op, Value
from gpukern.ir.nodes import regions_of, walk, walk_ops
from gpukern.ir.ops import ACCESSES, POSITION
from gpukern.lowering.memory import space_of
from gpukern.passes.dead_code import remove_dead_code
from gpukern.passes.rewriter import Built, Rewriter
from gpukern.targets.cpu.costs import memory_cost
from gpukern.types import INT32, Space

_ORDERS = ((0, 1, 2), (1, 0, 2), (2, 1, 0))  # each is its own inverse
_INDICES = ("thread_index", "block_index")


@dataclass(frozen=True)
class Axes:
    order: Triple = (0, 1, 2)
    """For each axis of the rewritten kernel, the axis of the launch that it stands for."""
    is_seamless: bool = False
    """Whether x runs on across blocks: `thread_index` is then what was the index in the grid."""


def orient(kernel: Kernel, lanes: int) -> tuple[Kernel, Axes]:
    """`lanes` is the most that a gang may have."""
    ops = list(walk_ops(kernel.function.body))
    effects = {OPS[op.name].effect for op in ops}
    if kernel.spins or Effect.WARP in effects:
        return kernel, Axes()
    has_blocks = Effect.BLOCK in effects or any(
        op.name in ACCESSES and space_of(op) is Space.SHARED for op in ops
    )
    used = sorted({op.axis for op in ops if op.name in _INDICES})
    seams = {axis: set() if has_blocks else _grid_indices(kernel, axis) for axis in used}

    def cost(axis: int) -> float:
        width = kernel.block[axis] if kernel.block and not seams[axis] else lanes
        turned = _Turner(_ORDERS[axis], seams[axis]).run(kernel.function)
        return memory_cost(turned) / min(width, lanes)

    axis = min(used, key=cost) if len(used) > 1 else next(iter(used), 0)
    if not used or (axis == 0 and not seams[axis]):
        return kernel, Axes()
    x, y, z = order = _ORDERS[axis]
    function = remove_dead_code(_Turner(order, seams[axis]).run(kernel.function))
    block = kernel.block and (kernel.block[x], kernel.block[y], kernel.block[z])
    turned = dataclasses.replace(kernel, function=function, block=block)
    return turned, Axes(order, is_seamless=bool(seams[axis]))


def _grid_indices(kernel: Kernel, axis: int) -> set[Op]:
    """The ops that are `gk.grid` along an axis, unless the kernel also asks for its parts."""
    ops = {op.value: op for op in walk_ops(kernel.function.body) if op.results}
    size = kernel.block[axis] if kernel.block else None

    def is_a(name: str, value: Value) -> bool:
        if name == "block_dim" and size:
            return value == Constant(INT32, size)
        op = ops.get(value)
        return op is not None and (op.name, op.attribute, value.type) == (name, axis, INT32)

    def joins(op: Op | None, name: str, left: str, right: str) -> bool:
        if op is None or op.name != name:
            return False
        pairs = op.operands, op.operands[::-1]
        return any(is_part(left, x) and is_part(right, y) for x, y in pairs)

    def is_part(name: str, value: Value) -> bool:
        if name == "first":
            return joins(ops.get(value), "mul", "block_index", "block_dim")
        return is_a(name, value)

    if size == 1:
        found = {op for value, op in ops.items() if is_a("block_index", value)}
    else:
        found = {op for op in ops.values() if joins(op, "add", "first", "thread_index")}
    parts = {
        op
        for value, op in ops.items()
        if (op.name in _INDICES and op.attribute == axis) or is_part("first", value)
    }
    hidden = {op.value for op in parts - found}
    for statement in walk(kernel.function.body):
        yields = (value for region in regions_of(statement) for value in region.yields)
        is_inside = statement in found or statement in parts
        if not is_inside and not hidden.isdisjoint((*statement.operands, *yields)):
            return set()
    return found


class _Turner(Rewriter):
    def __init__(self, order: Triple, seams: set[Op]) -> None:
        super().__init__()
        self.order, self.seams = order, seams

    def visit_op(self, op: Op, operands: tuple[Value, ...]) -> Built:
        if op in self.seams:
            return self.op("thread_index", type=INT32, attribute=0)
        if op.name in POSITION:
            return self.op(op.name, type=op.value.type, attribute=self.order.index(op.axis))
        return self.copy(op, operands)
