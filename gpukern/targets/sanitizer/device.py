"""The sanitizer as a device: it works in host memory, and a launch ends before it returns."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from gpukern.artifact import Artifact
from gpukern.ir import ops
from gpukern.runtime.device import Buffer, Device, Program, Queue
from gpukern.runtime.host_device import HostDevice
from gpukern.targets.sanitizer.assembler import assemble
from gpukern.targets.sanitizer.instructions import SpinCheck
from gpukern.targets.sanitizer.machine import VirtualMachine
from gpukern.targets.sanitizer.scheduler import Scheduler
from gpukern.types import Space

_BATCH_BYTES = 1 << 27
_BATCH_THREADS = 1 << 14
# Each turn at a lock costs an iteration of every thread that waits for it.
_CONTENDING_THREADS = 1 << 11
# Four kinds of access, two remembered of each, and two words for one, for cells of four bytes.
_SHADOW_FACTOR = 32
# An access takes several words for each element of its tile.
_TILE_FACTOR = 8


def find_devices() -> list[Device]:
    return [SanitizerDevice()]


class SanitizerDevice(HostDevice):
    """Its limits are those of the largest GPUs, so it takes any launch that they do."""

    target = "sanitizer"
    index = 0
    name = "gpukern sanitizer"
    is_gpu = False
    arch = "host"
    max_threads_per_block = 1024
    max_block = (1024, 1024, 64)
    max_grid = (2**31 - 1, 65535, 65535)
    max_shared_bytes = 227 * 1024

    def load(self, artifact: Artifact) -> Program:
        return InterpretedProgram(artifact)


class InterpretedProgram(Program):
    def __init__(self, artifact: Artifact) -> None:
        assert artifact.function is not None
        self.artifact = artifact
        self.code = assemble(artifact.function)
        self.tile_bytes = self.code.tile_bytes * _TILE_FACTOR
        self.may_contend = not self.code.ops.isdisjoint(ops.ATOMICS) and any(
            isinstance(instruction, SpinCheck) for instruction in self.code.instructions
        )

    def launch(self, frame: list[int], buffers: Mapping[int, Buffer], queue: Queue) -> None:
        machine = VirtualMachine(self.artifact, self.code, frame)
        with np.errstate(all="ignore"):
            for batch in machine.geometry.batches(self._batch_threads(machine)):
                machine.begin(batch)
                Scheduler(machine).run()

    def _batch_threads(self, machine: VirtualMachine) -> int:
        """Enough threads to hide the cost of Python, in a bounded amount of memory."""
        private, shared = (
            sum(each.nbytes for each in self.code.allocations if each.space is space)
            for space in (Space.PRIVATE, Space.SHARED)
        )
        shared += machine.shared_bytes
        shared = (shared * _SHADOW_FACTOR + self.tile_bytes) // machine.geometry.block_size
        most = _CONTENDING_THREADS if self.may_contend else _BATCH_THREADS
        return min(most, _BATCH_BYTES // (8 * len(self.code.registers) + 2 * private + shared))
