"""Starts the kernels that CuPy has loaded, straight through the driver, and collects failures."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpukern.artifact import RESERVED_SHARED, Artifact
from gpukern.core.cuda import CudaKernel, launch_cuda
from gpukern.core.subset import Int32, Packed, Ptr, Words, native, pointer, stack
from gpukern.drivers.native import address_of, load_native, python, python_callable
from gpukern.errors import KernelError
from gpukern.ir import Mailbox
from gpukern.runtime.device import Buffer, NativeEntry, Program, Queue, frame_words
from gpukern.signature import Word
from gpukern.structs import dataclass

if TYPE_CHECKING:
    from gpukern.drivers.cupy.device import CupyDevice

_SLAB_WORDS = 8192
_NO_FAILURE = ctypes.c_int32(0)


@dataclass(frozen=True)
class Driver:
    """Functions of the vendor's library that CuPy does not offer to native code.

    A context is whatever selects a device for a thread: a handle in CUDA, an ordinal in HIP.
    """

    launch: Any
    get_context: Any
    set_context: Any
    exchange_capture_mode: Any


@dataclass(frozen=True)
class _Slab:
    memory: Any
    words: int
    owners: list[tuple[int, Artifact]]
    """The first word of each mailbox, and the code that uses it."""

    @property
    def used(self) -> int:
        start, artifact = self.owners[-1]
        return start + artifact.mailbox_words


class Mailboxes:
    """The mailboxes of a device's programs, side by side so that one copy reads them all.

    They share `flag`, a word of host memory that a failing thread sets. The device must be current.
    """

    def __init__(self, cuda: Any) -> None:
        self._cuda = cuda
        runtime = cuda.runtime
        address = runtime.hostAlloc(4, runtime.hostAllocMapped | runtime.hostAllocPortable)
        self.flag = ctypes.c_int32.from_address(address)
        self.flag.value = 0
        # Its own stream neither waits for the user's kernels nor joins a graph being captured.
        self._stream = cuda.Stream(non_blocking=True)
        self._slabs: list[_Slab] = []

    def add(self, artifact: Artifact) -> int:
        """The address of a new, empty mailbox."""
        words = artifact.mailbox_words
        if self._slabs and self._slabs[-1].used + words <= self._slabs[-1].words:
            slab, start = self._slabs[-1], self._slabs[-1].used
        else:
            # Not from the pool, whose free memory queued kernels may still be using.
            size = max(words, _SLAB_WORDS)
            slab, start = _Slab(self._cuda.Memory(8 * size), size, []), 0
            self._slabs.append(slab)
        slab.owners.append((start, artifact))
        address = int(slab.memory.ptr) + 8 * start
        self._empty(address, words)
        return address

    def collect(self) -> list[KernelError]:
        """Empties the mailboxes of an idle device, and gives what was in them."""
        self.flag.value = 0
        failures = []
        for slab in self._slabs:
            words = np.empty(slab.used, np.uint64)
            self._copy(words, slab.memory.ptr, to_host=True)
            for start, artifact in slab.owners:
                if words[start + Mailbox.SITE]:
                    self._empty(slab.memory.ptr + 8 * start, artifact.mailbox_words)
                    failures.append(
                        artifact.failure(words[start:][: artifact.mailbox_words].tolist())
                    )
        return [failure for failure in failures if failure is not None]

    def _empty(self, address: int, words: int) -> None:
        mailbox = np.zeros(words, np.uint64)
        mailbox[Mailbox.FLAG] = ctypes.addressof(self.flag)
        self._copy(mailbox, address, to_host=False)

    def _copy(self, words: NDArray[np.uint64], address: int, to_host: bool) -> None:
        runtime, host, stream = self._cuda.runtime, words.ctypes.data, self._stream.ptr
        if to_host:
            runtime.memcpyAsync(host, address, words.nbytes, runtime.memcpyDeviceToHost, stream)
        else:
            runtime.memcpyAsync(address, host, words.nbytes, runtime.memcpyHostToDevice, stream)
        self._stream.synchronize()


class CupyProgram(Program):
    def __init__(
        self, device: CupyDevice, artifact: Artifact, function: int, mailboxes: Mailboxes
    ) -> None:
        self.device = device
        self.artifact = artifact
        driver, parameters = device.driver, artifact.parameters
        reserved = int(artifact.code.properties.get(RESERVED_SHARED, 0))
        self._entry = _Entry(
            CudaKernel(address_of(driver.launch), function, parameters, reserved),
            address_of(driver.get_context),
            address_of(driver.set_context),
            device.context,
            mailboxes.add(artifact) if artifact.can_fail else 0,
            pointer(ctypes.addressof(mailboxes.flag)),
        )
        self._table = Packed(self._entry)
        self.native = NativeEntry(_load(start_cuda), self._table.address)
        self._start = functools.partial(python_callable(self.native.start, 3), self.native.context)

    def launch(self, frame: list[int], buffers: Mapping[int, Buffer], queue: Queue) -> None:
        words = frame_words(frame)
        while (status := self._start(words.buffer_info()[0], queue.handle)) == NativeEntry.DECLINED:
            self.device.check()
        if status:
            self.fail(status, ())

    def native_without_gil(self) -> NativeEntry:
        kernel = ctypes.c_int64.from_address(self._table.address).value  # the table's first field
        return NativeEntry(_load(launch_cuda), kernel)

    def capture(self, frame: list[int], stream: int) -> None:
        """Launches on a stream that is being captured, whether or not a failure is waiting."""
        words = frame_words(frame)
        table = Packed(self._entry._replace(has_failed=pointer(ctypes.addressof(_NO_FAILURE))))
        start = python_callable(_load(start_cuda), 3)
        if status := start(table.address, words.buffer_info()[0], stream):
            self.fail(status, ())

    def run(self, frame: list[int], buffers: Mapping[int, Buffer], queue: Queue) -> None:
        # Held, so that no other thread collects this launch's failure and leaves us with garbage.
        with self.device.lock:
            self.launch(frame, buffers, queue)
            queue.synchronize()
            self.device.check()

    def fail(self, status: int, mailbox: Sequence[int]) -> None:
        with self.device.active(f"launch {self.artifact.name}"):
            self.device.cuda.driver.check_status(status)


class _Entry(NamedTuple):
    """The context of a program's `NativeEntry`."""

    kernel: CudaKernel
    get_context: Callable[[Words], Int32]
    set_context: Callable[[int], Int32]
    context: int
    mailbox: int
    has_failed: Ptr[Int32]


def start_cuda(entry: _Entry, frame: Words, stream: int) -> Int32:
    """Native code: launches in the program's context, unless a failure is waiting to be raised."""
    if native.atomic_load(entry.has_failed[0]):
        return NativeEntry.DECLINED
    frame[Word.MAILBOX] = entry.mailbox
    # A launch blocks while the queue is full, perhaps behind a callback written in Python.
    thread = python.PyEval_SaveThread()
    current = stack(int, 1)
    current[0] = 0  # HIP writes only half of it.
    entry.get_context(current)
    if current[0] != entry.context:
        entry.set_context(entry.context)
    status = launch_cuda(entry.kernel, frame, stream)
    if current[0] != entry.context:
        entry.set_context(current[0])
    python.PyEval_RestoreThread(thread)
    return status


@functools.cache
def _load(function: Callable[..., Int32]) -> int:
    return load_native(function)[function]
