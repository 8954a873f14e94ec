"""The processor that Python itself runs on, as a device. Its work is done when a call returns."""

from __future__ import annotations

import ctypes
import functools
import platform
import time
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gpukern.artifact import Artifact
from gpukern.ir import Mailbox
from gpukern.runtime.device import (
    Buffer,
    Device,
    Marker,
    NativeEntry,
    Program,
    Queue,
    frame_words,
    host_bytes,
)
from gpukern.runtime.host_code import load_host_code
from gpukern.signature import Word
from gpukern.targets.cpu.pool import INTERRUPTED, OUT_OF_MEMORY, the_pool

_ALIGNMENT = 64
_WORK_WITHOUT_POOL = 10_000_000
"""A first launch of fewer vector instructions than this is over before the pool would be built."""

_Blocks = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64, ctypes.c_void_p)


class CpuDevice(Device):
    target = "cpu"
    index = 0
    arch = "host"
    is_gpu = False
    is_host = True
    max_threads_per_block = 1024
    max_block = (1024, 1024, 1024)
    max_grid = (2**31 - 1, 2**31 - 1, 2**31 - 1)
    max_shared_bytes = 1 << 20

    def __init__(self) -> None:
        self.name = _processor_name()
        self._queue = _Immediate()

    def load(self, artifact: Artifact) -> Program:
        return CpuProgram(artifact)

    def allocate(self, nbytes: int) -> Buffer:
        try:
            memory = np.empty(nbytes + _ALIGNMENT, np.uint8)
        except (MemoryError, ValueError):
            raise MemoryError(f"cpu:0 could not allocate {nbytes:,} bytes") from None
        start = memory.ctypes.data
        return Buffer(start + -start % _ALIGNMENT, nbytes, memory)

    def borrow(self, memory: NDArray[np.uint8]) -> Buffer:
        return Buffer(memory.ctypes.data, memory.nbytes, memory)

    def write(self, buffer: Buffer, offset: int, data: NDArray[np.uint8], queue: Queue) -> None:
        host_bytes(buffer.address + offset, data.size)[:] = data

    def read(self, buffer: Buffer, offset: int, data: NDArray[np.uint8], queue: Queue) -> None:
        data[:] = host_bytes(buffer.address + offset, data.size)

    def default_queue(self) -> Queue:
        return self._queue

    def create_queue(self) -> Queue:
        return self._queue

    def synchronize(self) -> None:
        pass


class CpuProgram(Program):
    def __init__(self, artifact: Artifact) -> None:
        self.artifact = artifact
        self._code = load_host_code(artifact.code.binary, [artifact.name])
        self._address = self._code.symbols[artifact.name]
        self._scratch_bytes = int(artifact.code.properties["scratch_bytes"])
        self._cost = int(artifact.code.properties["cost"]) or 1
        self._context = frame_words(
            [self._address, self._scratch_bytes, self._cost, artifact.mailbox_words]
        )
        self._has_run = False

    @functools.cached_property
    def native(self) -> NativeEntry:  # type: ignore[override]
        return NativeEntry(the_pool().entry, self._context.ctypes.data)

    def launch(self, frame: list[int], buffers: Mapping[int, Buffer], queue: Queue) -> None:
        words = frame_words(frame)
        blocks = frame[Word.GRID] * frame[Word.GRID + 1] * frame[Word.GRID + 2]
        if not self._has_run and 0 < blocks * self._cost < _WORK_WITHOUT_POOL:
            self._has_run = True
            self._run_here(words, blocks)
        elif status := the_pool().run(self.native.context, words.ctypes.data):
            self.fail(status)

    def fail(self, status: int) -> None:
        if status == OUT_OF_MEMORY:
            raise MemoryError(f"no memory for the shared and local arrays of {self.artifact.name}")
        self._raise(the_pool().last_mailbox())

    def _run_here(self, words: NDArray[np.uint64], blocks: int) -> None:
        mailbox = np.zeros(self.artifact.mailbox_words, np.uint64)
        words[Word.MAILBOX] = mailbox.ctypes.data
        scratch = _DEVICE.allocate(self._scratch_bytes + int(words[Word.SHARED_BYTES]))
        _Blocks(self._address)(words.ctypes.data, 0, blocks, scratch.address)
        self._raise(mailbox.tolist())

    def _raise(self, mailbox: list[int]) -> None:
        if mailbox[Mailbox.SITE] % 2**32 == INTERRUPTED:
            # The signal is pending in Python too. Taking that one keeps it from coming twice.
            ctypes.pythonapi.PyErr_CheckSignals()
            raise KeyboardInterrupt
        if failure := self.artifact.failure(mailbox):
            raise failure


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


def _processor_name() -> str:
    try:
        with Path("/proc/cpuinfo").open(encoding="utf-8") as lines:
            for line in lines:
                if line.startswith("model name"):
                    return line.partition(":")[2].strip()
    except OSError:
        pass
    return f"{platform.machine()} processor"


_DEVICE = CpuDevice()


def find_devices() -> list[Device]:
    return [_DEVICE]
