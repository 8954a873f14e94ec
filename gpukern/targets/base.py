"""What a target's code generator provides, and what it tells the passes."""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from gpukern.artifact import Code
from gpukern.ir import Kernel
from gpukern.ir.matrices import MatrixUnit
from gpukern.structs import dataclass
from gpukern.types import Scalar


class Warps(enum.Enum):
    """How much of the warp ops a target does itself."""

    EMULATED = enum.auto()
    """None: they go through shared memory and barriers."""
    CONVERGENT = enum.auto()
    """`syncwarp`, `ballot` and the four shuffles, each reached by every lane of the warp that
    exists and has not failed. A shuffle moves a uint32. Its second operand is an int32 from 0 to
    31, and a constant except for plain `shuffle`; past the warp's end one gets one's own value."""
    MASKED = enum.auto()
    """`syncwarp`, `ballot`, plain `shuffle` from a lane from 0 to 31, and the reductions, under any
    control flow. A kernel that spins gets emulated warps."""


@dataclass(frozen=True)
class Traits:
    """What the passes must know of a target on one architecture."""

    supports: Callable[[str, Scalar], bool]
    """Whether the target has an optional op for a type. The passes replace those it lacks:

    - each of `ir.ops.MATHS`;
    - `cast`, asked of a 16-bit float: between that and float32, in both directions;
    - `atomic_add`, `atomic_min` and `atomic_max`, asked of floats. All other atomics reach a target
      as integers;
    - `barrier_count`, asked of bool.
    """
    warps: Warps
    warps_need_rows: bool = False
    """Whether its own warps may not span rows of a block. Other blocks then get emulated ones."""
    is_gpu: bool = True
    """A GPU takes `load_vector`, `store_vector` and the ops of `ir.ops.NATIVE`."""
    has_float64: bool = True
    unfused: frozenset[Scalar] = frozenset()
    """The types for which it has no exact `fma`, so that the library's takes its place."""
    threads_may_end: bool = True
    """Whether a failed thread may end while others wait at barriers. If not, a kernel with barriers
    has no `check`: a failed thread runs `report`, then passes the barriers and does nothing
    else."""
    spinning_progresses: bool = True
    """Whether a thread that spins lets the others of its warp run."""
    has_calls: bool = True
    """Whether it takes `invoke` ops. If not, every use of a library function is inlined."""
    max_shared_bytes: int = 48 * 1024
    """Static shared memory that the architecture can give a block."""
    opt_in_shared_bytes: int = 0
    """A higher limit, for a kernel with tiles, where a launch can ask for more."""
    matrix_units: tuple[MatrixUnit, ...] = ()
    """Those that an `mma` may name."""
    loads_matrices: bool = False
    """Whether it has `load_matrix` and `load_matrix_transposed`."""
    copies_async: bool = False
    """Whether it has the ops of `ir.ops.COPIES`."""

    @property
    def max_shared_bytes_with_tiles(self) -> int:
        return max(self.max_shared_bytes, self.opt_in_shared_bytes)


Pass = Callable[[Any], Kernel]
"""Takes a kernel and gives another. A target's passes may extend `Kernel` with what they decide."""


class Codegen(Protocol):
    """The module `codegen` of a target. It needs no device and no driver.

    Beside it, the module `device` has `find_devices() -> list[Device]`, which raises a
    `DeviceError` that says what to install rather than find none. The module `surroundings` has
    `describe(arch)`, for the keys of the disk cache. The module `tiles` has `lower`, a
    `gpukern.tiles.lowering.Lowering`.
    """

    def resolve_arch(self, arch: str | None) -> str:
        """The architecture meant by a user's `arch=`, or a default. A `DeviceError` if unknown."""

    def traits(self, arch: str) -> Traits: ...

    def passes(self, arch: str) -> Sequence[Pass]:
        """The target's own, in order. They must leave no counter and no `index` op."""

    def generate(self, kernel: Any, arch: str, listings: bool) -> Code:
        """Code whose entry point is `kernel.name` and takes `kernel.parameters`, in order."""
