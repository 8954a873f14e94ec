"""A kernel, with what the CPU target's passes have decided about it."""

from __future__ import annotations

from gpukern.errors import Triple
from gpukern.ir import Kernel, Value
from gpukern.structs import dataclass


@dataclass(frozen=True)
class CpuKernel(Kernel):
    axes: Triple = (0, 1, 2)
    """For each axis of the IR, the axis of the launch that it stands for."""
    merges_blocks: bool = False
    """Whether neighbouring blocks along x run as one, so that a small block wastes no lanes.

    `thread_index` along x is then the thread's index in the grid.
    """
    is_scalar: bool = False
    """Whether threads run one at a time, and not as SIMD lanes."""
    interior: Value | None = None
    """The condition of an `if` whose first arm is only a quicker form of the second."""
