"""The processor that Python itself runs on, as a device."""

from __future__ import annotations

import ctypes
import dataclasses
import functools
import platform
from collections.abc import Mapping, Sequence

from gpukern import config
from gpukern.artifact import Artifact
from gpukern.cache.host_cpu import host_cpu
from gpukern.core.pool import FAILED, INTERRUPTED, ONLY_CHUNK, OUT_OF_MEMORY, describe
from gpukern.core.subset import Packed
from gpukern.drivers.host_code import load_host_code
from gpukern.errors import DeviceError
from gpukern.ir import Mailbox
from gpukern.runtime.device import (
    Buffer,
    Device,
    NativeEntry,
    Program,
    Queue,
    frame_words,
)
from gpukern.runtime.host_device import HostDevice
from gpukern.signature import Word
from gpukern.targets.cpu.pool import the_pool

_WORK_WITHOUT_POOL = 10_000_000
"""A first launch of fewer vector instructions than this is over before the pool would be built."""

_LEVEL_FEATURES = {
    "x86-64": "sse2",
    "x86-64-v2": "sse4.2",
    "x86-64-v3": "avx2",
    "x86-64-v4": "avx512vl",
}

_Blocks = ctypes.CFUNCTYPE(
    None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64, ctypes.c_void_p, ctypes.c_int64
)


class CpuDevice(HostDevice):
    target = "cpu"
    index = 0
    max_threads_per_block = 1024
    max_block = (1024, 1024, 1024)
    max_grid = (2**31 - 1, 2**31 - 1, 2**31 - 1)
    max_shared_bytes = 1 << 20

    def __init__(self) -> None:
        self.name = _processor_name()
        self.arch = _instruction_set()

    def load(self, artifact: Artifact) -> Program:
        return CpuProgram(self, artifact)


class CpuProgram(Program):
    def __init__(self, device: CpuDevice, artifact: Artifact) -> None:
        self._device = device
        self.artifact = artifact
        self._code = load_host_code(artifact.code.binary, [artifact.name])
        self._address = self._code.symbols[artifact.name]
        self._kernel = describe(self._address, artifact.code.properties)
        self._packed = Packed(self._kernel)
        self._mailbox_type = ctypes.c_uint64 * artifact.mailbox_words
        self._has_run = False

    @functools.cached_property
    def native(self) -> NativeEntry:  # type: ignore[override]
        pool, context = the_pool(), self._packed.address
        return NativeEntry(pool.entry, context, takes_host_arrays=True, series=pool.series)

    def native_if_brief(self) -> NativeEntry:
        """It runs on the caller's thread, which neither wakes another nor watches for Ctrl-C."""
        return dataclasses.replace(self.native, context=self._brief.address)

    def native_without_gil(self) -> NativeEntry:
        the_pool().start_workers()
        return self.native

    @functools.cached_property
    def _brief(self) -> Packed:
        return Packed(self._kernel._replace(cost=1))

    def launch(self, frame: list[int], buffers: Mapping[int, Buffer], queue: Queue) -> None:
        words, mailbox = frame_words(frame), self._mailbox_type()
        words[Word.MAILBOX] = ctypes.addressof(mailbox)
        blocks = frame[Word.GRID] * frame[Word.GRID + 1] * frame[Word.GRID + 2]
        if not self._has_run and 0 < blocks * self._kernel.cost < _WORK_WITHOUT_POOL:
            self._has_run = True
            scratch = self._device.allocate(self._kernel.scratch_bytes + frame[Word.SHARED_BYTES])
            _Blocks(self._address)(words.buffer_info()[0], 0, blocks, scratch.address, ONLY_CHUNK)
            status = FAILED if mailbox[Mailbox.SITE] else 0
        else:
            status = the_pool().run(self._packed.address, words.buffer_info()[0])
        if status:
            self.fail(status, list(mailbox))

    def fail(self, status: int, mailbox: Sequence[int]) -> None:
        if status == OUT_OF_MEMORY:
            raise MemoryError(f"no memory for the shared and local arrays of {self.artifact.name}")
        if mailbox[Mailbox.SITE] % 2**32 == INTERRUPTED % 2**32:
            # The signal is pending in Python too. Taking that one keeps it from coming twice.
            ctypes.pythonapi.PyErr_CheckSignals()
            raise KeyboardInterrupt
        if failure := self.artifact.failure(mailbox):
            raise failure


def _instruction_set() -> str:
    level = config.cpu_level()
    if level != "host":
        _, features = host_cpu()
        if f"+{_LEVEL_FEATURES[level]}" not in features.split(","):
            raise DeviceError(f"GPUKERN_CPU is {level}, which this processor cannot run")
    return level


def _processor_name() -> str:
    try:
        with open("/proc/cpuinfo", encoding="utf-8") as lines:  # noqa: PTH123, slow to import
            for line in lines:
                if line.startswith("model name"):
                    return line.partition(":")[2].strip()
    except OSError:
        pass
    return f"{platform.machine()} processor"


def find_devices() -> list[Device]:
    return [CpuDevice()]
