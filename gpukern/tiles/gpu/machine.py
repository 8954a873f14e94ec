"""What the lowering knows of the device and of the block."""

from __future__ import annotations

import math

from gpukern.errors import Triple
from gpukern.ir.matrices import MatrixUnit
from gpukern.structs import dataclass
from gpukern.types import Scalar


@dataclass(frozen=True)
class Machine:
    """The defaults describe a device that has only scalar accesses, shared memory and barriers."""

    block: Triple
    shared_bytes: int
    """The most that a block can have."""
    has_vectors: bool = False
    has_shuffles: bool = False
    converts_halves: bool = False
    """Whether one instruction widens a 16-bit float."""
    orders_zeros: bool = False
    """Whether a `FAST` minimum or maximum of float32s has the same bits in either order."""
    unfused: frozenset[Scalar] = frozenset()
    """The types that have no `fma`."""
    units: tuple[MatrixUnit, ...] = ()
    loads_matrices: bool = False
    copies_async: bool = False

    @property
    def threads(self) -> int:
        return math.prod(self.block)

    @property
    def thread_bits(self) -> int:
        """The bits of a thread's number that layouts read.

        In a block of 96 there are six, so threads 64 to 95 hold copies of what 0 to 31 hold.
        """
        return self.threads.bit_length() - 1
