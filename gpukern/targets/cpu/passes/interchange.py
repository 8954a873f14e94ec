"""Loop interchange for grid-stride loops: all threads take each round before any takes the next.

A gang left to itself would touch a cache line or two, then jump a whole grid ahead. With a barrier
in the loop, each round becomes a sweep through adjacent memory.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from gpukern.analysis.dependence import Dependences
from gpukern.analysis.uniformity import VARYING, Group, Pattern, classify
from gpukern.ir import (
    TRUE,
    ZERO,
    Arithmetic,
    Constant,
    Counter,
    Effect,
    Loop,
    Parameter,
    Value,
    walk_ops,
)
from gpukern.ir.ops import EFFECTS, PURE
from gpukern.lowering.memory import space_of
from gpukern.passes.counters import expand_counters
from gpukern.passes.dead_code import remove_dead_code
from gpukern.passes.indices import expand_indices
from gpukern.passes.rewriter import Rewriter
from gpukern.targets.cpu.kernel import CpuKernel
from gpukern.targets.cpu.schedule import schedule
from gpukern.types import INT32, INT64, Space

_MAX_PARTS = 32


def interchange_loops(kernel: CpuKernel) -> CpuKernel:
    return kernel if kernel.merges_blocks and needs_blocks(kernel) else _interchanged(kernel)


def needs_blocks(kernel: CpuKernel) -> bool:
    """Whether the interchange makes threads keep values across barriers.

    The slots that hold those have room for the threads of one block, and not of merged blocks.
    """
    if (interchanged := _interchanged(kernel)) is kernel:
        return False
    return bool(schedule(expand_counters(expand_indices(interchanged.function))).slots)


def _interchanged(kernel: CpuKernel) -> CpuKernel:
    loops = [each for each in kernel.body.statements if isinstance(each, Loop)]
    if not loops or kernel.spins or any(x.space is Space.PRIVATE for x in kernel.allocations):
        return kernel
    finder = _Finder(kernel)
    offsets = {loop: found for loop in loops if (found := finder.offsets(loop)) is not None}
    if not offsets:
        return kernel
    function = remove_dead_code(_Interchanger(offsets).run(kernel.function))
    return dataclasses.replace(kernel, function=function)


class _Finder:
    """Recognises the grid-stride loops that can be interchanged."""

    def __init__(self, kernel: CpuKernel) -> None:
        self.function = kernel.function
        self.dependences = Dependences(kernel.function)
        self.ops = self.dependences.ops

    def offsets(self, loop: Loop) -> list[Value] | None:
        """If the loop is over `range(sum(offsets) + threadIdx.x, stop, grid size)`, the offsets."""
        counter = loop.counter
        if not counter or counter.index.type is not INT32 or loop.test.yields[0] != TRUE:
            return None
        terms = self.parts(counter.start, "add")
        offsets = [term for term in terms if not self.is_thread_index(term)]
        if (
            len(offsets) == len(terms) - 1
            and all(EFFECTS[op.name] is not Effect.BLOCK for op in walk_ops(loop.body))
            and all(map(self.is_common, (*offsets, counter.stop)))
            and self.spans_grid(counter.step)
            and self.streams(loop, counter.index)
        ):
            return offsets
        return None

    def is_thread_index(self, value: Value) -> bool:
        op = self.dependences.defined_by(value, "thread_index")
        return op is not None and op.axis == 0

    def parts(self, value: Value, name: str) -> list[Value]:
        """The terms of a sum, or the factors of a product, that cannot have wrapped."""
        found: list[Value] = []
        pending = [value]
        while pending and len(found) + len(pending) < _MAX_PARTS:
            op = self.dependences.defined_by(part := pending.pop(), name)
            if op and op.attribute is Arithmetic.NO_WRAP:
                pending += reversed(op.operands)
            else:
                found.append(part)
        return [value] if pending else found

    def is_common(self, value: Value) -> bool:
        """Whether a value is arithmetic on what all of a block's threads share."""
        return all(
            isinstance(each, Constant | Parameter)
            or ((op := self.ops.get(each)) and op.name in PURE and op.name != "thread_index")
            for each in self.dependences.behind([value])
        )

    def spans_grid(self, step: Value) -> bool:
        """Whether a step is a positive multiple of the number of blocks."""
        factors = [
            x for x in self.parts(step, "mul") if not (isinstance(x, Constant) and x.value > 0)
        ]
        names = {op.name if (op := self.ops.get(factor)) else None for factor in factors}
        return names - {"block_dim"} == {"grid_dim"}

    def streams(self, loop: Loop, index: Value) -> bool:
        """Whether the loop walks through global memory in step with its index."""
        group = Group(0, (Pattern(1), VARYING, VARYING), lambda op: True, active_only=True)
        patterns = classify(self.function, group)
        return any(
            op.name in ("load", "store")
            and space_of(op) is Space.GLOBAL
            and patterns[op.operands[1]].step
            and index in self.dependences.behind(op.operands[1:2])
            for op in walk_ops(loop.body)
        )


class _Interchanger(Rewriter):
    def __init__(self, offsets: dict[Loop, list[Value]]) -> None:
        super().__init__()
        self.offsets = offsets

    def wide(self, value: Value) -> Value:
        return self.cast(self.get(value), INT64)

    def visit_loop(self, loop: Loop) -> Sequence[Value]:
        """The new loop counts for the block's first thread, and each thread adds its own index."""
        if loop not in self.offsets or not (old := loop.counter):
            return super().visit_loop(loop)
        start: Value = ZERO
        for offset in self.offsets[loop]:
            start = self.op("add", start, self.wide(offset))
        first, stop = Value(INT64, "first"), self.wide(old.stop)

        def body(carried: Sequence[Value]) -> Sequence[Value]:
            self.effect("barrier")
            thread = self.op("thread_index", type=INT32, attribute=0)
            left = self.op("sub", stop, first)
            left = self.op("minimum", left, Constant(INT64, INT32.limits[1]))

            def take_round() -> Sequence[Value]:
                index = self.op("add", self.cast(first, INT32), thread)
                return self.splice(loop.body, (old.index, *loop.carried), (index, *carried))

            has_work = self.op("lt", thread, self.cast(left, INT32))
            return self.branch(has_work, take_round, lambda: carried)

        counter = Counter(first, start, stop, self.wide(old.step), direction=1)
        return self.loop(self.get_all(loop.initial), lambda _: TRUE, body, counter, loop.rounds)
