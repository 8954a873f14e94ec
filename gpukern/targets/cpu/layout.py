"""How a block's threads are dealt to SIMD lanes, and where their own arrays lie."""

from __future__ import annotations

import dataclasses
import math
from collections import defaultdict

from gpukern.analysis.dependence import Dependences
from gpukern.analysis.uniformity import UNIFORM, VARYING, Group, row_of
from gpukern.errors import Triple
from gpukern.ir import OPS, WARP_SIZE, Allocation, Effect, If, Kernel, Loop, Op, walk, walk_ops
from gpukern.ir.ops import ACCESSES
from gpukern.lowering.memory import element_of, space_of
from gpukern.structs import dataclass
from gpukern.targets.cpu.costs import is_better_scalar, patterns_along_x
from gpukern.targets.cpu.kernel import CpuKernel
from gpukern.targets.cpu.processor import Processor
from gpukern.types import BOOL, FLOAT32, FLOAT64, Scalar, Space

MAX_THREADS = 1024
_SHORTEST_ROW = 4
_MANY_CARRIED = 32
_MANY_TOTALS = 2
_DEFAULT_LANES = 16  # where no row's length decides


@dataclass(frozen=True)
class Layout:
    """A *gang* is the `lanes` threads that run as one vector."""

    block: Triple | None
    merges_blocks: bool
    lanes: int
    in_rows: bool
    """Whether each gang lies along x. If not, gangs follow the linear thread index."""
    interleaved: bool
    """Whether a gang's private arrays alternate element by element, so one index is one load."""

    @property
    def gangs(self) -> int:
        """The most gangs that a block can have."""
        if not self.in_rows:
            return -(-(math.prod(self.block) if self.block else MAX_THREADS) // self.lanes)
        if self.block is None:
            return MAX_THREADS
        return -(-self.block[0] // self.lanes) * self.block[1] * self.block[2]

    @property
    def group(self) -> Group:
        aligned = self.lanes
        if self.merges_blocks:  # a run of blocks may start at any multiple of their width
            aligned = math.gcd(self.lanes, self.block[0] if self.block else 1)
        indices = row_of(aligned) if self.in_rows else (VARYING,) * 3
        if self.lanes == 1:
            return Group(1, (UNIFORM,) * 3, lambda op: True, within_warp=True, active_only=True)
        return Group(self.lanes, indices, _reads_common_memory, within_warp=True, active_only=True)


def _reads_common_memory(op: Op) -> bool:
    return op.name == "failed" or (op.name == "load" and space_of(op) is not Space.PRIVATE)


def widest_gang(cpu: Processor) -> int:
    """Two registers of float32s a value: one leaves the pipelines idle, and four spill."""
    return cpu.vector_bytes // 2


def choose_scalar(kernel: CpuKernel) -> CpuKernel:
    """Decides whether threads run one at a time."""
    has_warps = any(OPS[op.name].effect is Effect.WARP for op in walk_ops(kernel.body))
    # A lane that waits for a lock would hold up the one that has it.
    is_scalar = kernel.spins or (not has_warps and is_better_scalar(kernel.function))
    return dataclasses.replace(kernel, is_scalar=is_scalar)


def choose_layout(kernel: CpuKernel, lanes: int) -> Layout:
    """`lanes` is the most that a gang may have, unless it must be a warp."""
    ops, block = list(walk_ops(kernel.function.body)), kernel.block
    in_rows = True
    if _has_narrow_vectors(kernel):
        lanes = min(2 * lanes, WARP_SIZE)
    elif _carries_many_floats(kernel):
        lanes //= 2
    elif not kernel.is_scalar and _sums_lanes_often(kernel):
        lanes = min(2 * lanes, WARP_SIZE)
    if kernel.is_scalar:
        lanes = 1
    elif any(OPS[op.name].effect is Effect.WARP for op in ops):
        lanes = WARP_SIZE
        in_rows = block is not None and (block[0] % WARP_SIZE == 0 or block[1:] == (1, 1))
    elif not kernel.merges_blocks:
        # Short rows waste lanes; gangs that span rows pay with a gather for every access.
        in_rows = block is None or block[0] >= _SHORTEST_ROW or block[1:] == (1, 1)
        useful = 1 << (block[0] - 1).bit_length() if block and in_rows else _DEFAULT_LANES
        lanes = min(lanes, useful)
    return Layout(block, kernel.merges_blocks, lanes, in_rows, _can_interleave(kernel, ops))


def _carries_many_floats(kernel: CpuKernel) -> bool:
    """Whether a loop would have most of its values in memory, at two registers each."""
    loops = (each for each in walk(kernel.body) if isinstance(each, Loop))
    counts = (sum(x.type in (FLOAT32, FLOAT64) for x in loop.carried) for loop in loops)
    return max(counts, default=0) >= _MANY_CARRIED


def _sums_lanes_often(kernel: CpuKernel) -> bool:
    """Whether in each round of a loop all lanes add to the same few elements of arrays.

    The shuffles for such totals cost as much for a narrow gang as for a wide one.
    """
    bodies = (each.body for each in walk(kernel.body) if isinstance(each, Loop))
    rounds = [
        [op for op in body.statements if isinstance(op, Op) and _is_global_addition(op)]
        for body in bodies
    ]
    if all(len(each) < _MANY_TOTALS for each in rounds):
        return False
    patterns = patterns_along_x(kernel.function)
    counts = (sum(patterns.is_uniform(op.operands[1]) for op in each) for each in rounds)
    return max(counts) >= _MANY_TOTALS


def _is_global_addition(op: Op) -> bool:
    return op.name == "atomic_add" and space_of(op) is Space.GLOBAL


def _has_narrow_vectors(kernel: CpuKernel) -> bool:
    """Whether, away from the edges, all that varies freely between lanes has at most 16 bits."""
    last = kernel.body.statements[-1] if kernel.interior else None
    values = [
        x for each in walk(last.then if isinstance(last, If) else kernel.body) for x in each.results
    ]
    if not any(
        isinstance(x.type, Scalar) and x.type is not BOOL and x.type.bits <= 16 for x in values
    ):
        return False
    patterns = patterns_along_x(kernel.function)
    vectors = (x.type for x in values if patterns[x].step is None)
    return all(isinstance(each, Scalar) and each.itemsize <= 2 for each in vectors)


def _can_interleave(kernel: Kernel, ops: list[Op]) -> bool:
    """Whether each private array is only ever seen as aligned elements of one size."""
    accesses = [op for op in ops if op.name in ACCESSES and space_of(op) is Space.PRIVATE]
    if not accesses:
        return True
    dependences = Dependences(kernel.function)
    sizes: dict[Allocation, set[int]] = defaultdict(set)
    for op in accesses:
        for origin in dependences.origins(op.operands[:1]):
            sizes[dependences.ops[origin].allocation] |= {op.unit, element_of(op).itemsize}
    return all(len(each) == 1 for each in sizes.values())
