"""Asks early for the memory that a later block, or a later round of a grid-stride loop, will use.

A block reads and writes in short bursts between its sweeps, often a row apart. The processor's own
prefetcher does not follow that.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from gpukern.analysis.dependence import Dependences
from gpukern.analysis.induction import induction_steps
from gpukern.ir import Constant, Loop, Op, Value
from gpukern.lowering.memory import space_of
from gpukern.passes.rewriter import Built, Rewriter
from gpukern.targets.cpu.costs import CACHE_LINE
from gpukern.targets.cpu.kernel import CpuKernel
from gpukern.targets.cpu.memory.rows import split_offset
from gpukern.types import Space

_BLOCKS_AHEAD = 4
_ROUNDS_AHEAD = 4
_FEW_ROUNDS = 16
_AFFINE = frozenset({"add", "sub", "mul", "cast", "widen"})
_MAX_DEPTH = 12


def add_prefetches(kernel: CpuKernel) -> CpuKernel:
    if kernel.merges_blocks:  # its sweeps are long, and the processor follows them
        return kernel
    return _Prefetcher(Dependences(kernel.function)).run(kernel)


class _Prefetcher(Rewriter):
    def __init__(self, dependences: Dependences) -> None:
        super().__init__()
        self.dependences, self.ops = dependences, dependences.ops
        self.shifts: dict[tuple[Value, Value], list[int]] = defaultdict(list)
        self.advances: dict[Value, Value] = {
            value: Constant(value.scalar, _BLOCKS_AHEAD)
            for value, op in self.ops.items()
            if (op.name, op.attribute) == ("block_index", 0)
        }
        """The values that will be greater when the memory is needed, and by how much."""

    def visit_loop(self, loop: Loop) -> Sequence[Value]:
        outer = self.advances
        if loop.rounds is None or loop.rounds > _FEW_ROUNDS:
            self.advances = self.grid_strides(loop)
        results = super().visit_loop(loop)
        self.advances = outer
        return results

    def grid_strides(self, loop: Loop) -> dict[Value, Value]:
        """The loop's variables that step over the grid, each with its advance in a few rounds."""
        advances = {}
        for variable, step in induction_steps(loop, self.dependences).items():
            sources = self.dependences.behind([step])
            spans_grid = any(self.dependences.defined_by(each, "grid_dim") for each in sources)
            is_built = step in self.values  # and not computed inside the loop
            if spans_grid and is_built and step.scalar.is_integer:
                rounds = Constant(step.scalar, _ROUNDS_AHEAD)
                advances[variable] = self.op("mul", self.get(step), rounds)
        return advances

    def visit_op(self, op: Op, operands: tuple[Value, ...]) -> Built:
        if op.name in ("load", "store") and space_of(op) is Space.GLOBAL and self.is_new_line(op):
            later = self.later(op.operands[1], _MAX_DEPTH, {})
            if later is not operands[1]:
                self.effect("prefetch", operands[0], later, attribute=op.attribute)
        return self.copy(op, operands)

    def is_new_line(self, access: Op) -> bool:
        """Whether no earlier access is within a few elements, as all of a short row are."""
        base, shift = split_offset(access.operands[1], self.ops)
        earlier, shift = self.shifts[access.operands[0], base], shift * access.unit
        is_new = all(abs(shift - each) >= CACHE_LINE for each in earlier)
        if is_new:
            earlier.append(shift)
        return is_new

    def later(self, old: Value, depth: int, known: dict[Value, Value]) -> Value:
        """Builds what a value will be when the memory is needed, looking back `depth` ops.

        It is a guess, and a wrong one costs only time.
        """
        if old in known:
            return known[old]
        guess, op = self.get(old), self.ops.get(old)
        if old in self.advances:
            guess = self.op("add", guess, self.advances[old])
        elif depth and op and op.name in _AFFINE:
            operands = tuple(self.later(each, depth - 1, known) for each in op.operands)
            if operands != self.get_all(op.operands):
                guess = self.op(op.name, *operands, type=old.type)
        known[old] = guess
        return guess
