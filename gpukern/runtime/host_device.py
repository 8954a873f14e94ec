"""A device that works in this process's own memory, and has finished when a call returns."""

from __future__ import annotations

import time

import numpy as np
from numpy.typing import NDArray

from gpukern.runtime.device import Buffer, Device, Marker, Queue, host_bytes

_ALIGNMENT = 64


class HostDevice(Device):
    is_gpu = False
    is_host = True

    def allocate(self, nbytes: int) -> Buffer:
        try:
            memory = np.empty(nbytes + _ALIGNMENT, np.uint8)
        except (MemoryError, ValueError):
            raise MemoryError(
                f"{self.target}:{self.index} could not allocate {nbytes:,} bytes"
            ) from None
        start = memory.ctypes.data
        return Buffer(start + -start % _ALIGNMENT, nbytes, memory)

    def borrow(self, memory: NDArray[np.uint8]) -> Buffer:
        return Buffer(memory.ctypes.data, memory.nbytes, memory)

    def write(self, buffer: Buffer, offset: int, data: NDArray[np.uint8], queue: Queue) -> None:
        host_bytes(buffer.address + offset, data.size)[:] = data

    def read(self, buffer: Buffer, offset: int, data: NDArray[np.uint8], queue: Queue) -> None:
        data[:] = host_bytes(buffer.address + offset, data.size)

    def default_queue(self) -> Queue:
        return _QUEUE

    def create_queue(self) -> Queue:
        return _QUEUE

    def synchronize(self) -> None:
        pass


class _Immediate(Queue):
    def synchronize(self) -> None:
        pass

    def record(self) -> Marker:
        return _Moment()

    def wait(self, marker: Marker) -> None:
        pass


class _Moment(Marker):
    def __init__(self) -> None:
        self.time = time.perf_counter()

    def synchronize(self) -> None:
        pass

    def is_reached(self) -> bool:
        return True

    def seconds_since(self, earlier: Marker) -> float:
        assert isinstance(earlier, _Moment)
        return self.time - earlier.time


_QUEUE = _Immediate()
