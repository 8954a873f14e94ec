"""Counts in bytes where a sum of bytes is only compared with small constants.

A sum that stops at 255 is on the same side of such a constant as the whole sum, and processors add
that way in one instruction, with no need to widen the bytes first.
"""

from __future__ import annotations

import dataclasses

from gpukern.analysis.dependence import Dependences
from gpukern.ir import Constant, Op, Statement, Value, walk_ops
from gpukern.ir.ops import COMPARISONS
from gpukern.passes.dead_code import remove_dead_code
from gpukern.passes.rewriter import Built, Rewriter
from gpukern.targets.cpu.kernel import CpuKernel
from gpukern.types import BOOL, UINT8

_GREATEST = UINT8.limits[1]


def saturate_sums(kernel: CpuKernel) -> CpuKernel:
    bounds: dict[Value, int] = {}
    sums: list[Op] = []
    for op in walk_ops(kernel.body):
        if op.name == "cast" and op.operands[0].type in (UINT8, BOOL):
            if op.value.scalar.is_integer and op.value.scalar.bits > UINT8.bits:
                bounds[op.value] = op.operands[0].scalar.limits[1]
        elif op.name == "add" and all(each in bounds for each in op.operands):
            bound = sum(bounds[each] for each in op.operands)
            if bound <= op.value.scalar.limits[1]:
                bounds[op.value] = bound
                sums.append(op)
    if kernel.is_scalar or not sums:
        return kernel
    users, chosen = Dependences(kernel.function).users, set[Statement]()
    for op in reversed(sums):
        if all(user in chosen or _is_small_test(user) for user in users[op.value]):
            chosen.add(op)
    whole = {op.value for op in sums if op not in chosen}
    if not chosen or any(op in chosen and not whole.isdisjoint(op.operands) for op in sums):
        return kernel
    function = remove_dead_code(_Saturator(chosen).run(kernel.function))
    return dataclasses.replace(kernel, function=function)


def _is_small_test(user: Statement) -> bool:
    if not isinstance(user, Op) or user.name not in COMPARISONS:
        return False
    return any(isinstance(x, Constant) and 0 <= x.value < _GREATEST for x in user.operands)


class _Saturator(Rewriter):
    def __init__(self, sums: set[Statement]) -> None:
        super().__init__()
        self.sums = sums

    def visit_op(self, op: Op, operands: tuple[Value, ...]) -> Built:
        if op in self.sums:
            x, y = (self.cast(each, UINT8) for each in operands)
            return self.op("add", self.op("minimum", x, self.op("not", y)), y)
        if op.name in COMPARISONS and len({each.type for each in operands}) > 1:
            return self.op(op.name, *(self.cast(each, UINT8) for each in operands))
        return self.copy(op, operands)
