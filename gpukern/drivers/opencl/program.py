"""Launches a kernel that an OpenCL driver has built, and sees that its failure is raised."""

from __future__ import annotations

import base64
import ctypes
import functools
import gc
import math
import threading
from array import array
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from gpukern import config
from gpukern.artifact import CAPTURED, Artifact
from gpukern.core.opencl import OpenCLKernel, captured_index, launch_opencl
from gpukern.core.subset import Packed, pointer
from gpukern.drivers.native import load_native
from gpukern.drivers.opencl import memory
from gpukern.drivers.opencl.entry import OpenCLEntry, start_opencl
from gpukern.drivers.opencl.library import (
    FORKED,
    calling,
    function_address,
    pyopencl,
    require_own_process,
    status_name,
    translate,
)
from gpukern.drivers.opencl.memory import MemoryHandle
from gpukern.drivers.opencl.queue import OpenCLQueue, PendingWork
from gpukern.errors import KernelError, Triple
from gpukern.runtime.device import BlockLimitError, Buffer, NativeEntry, Program, Queue, frame_words
from gpukern.signature import Word

if TYPE_CHECKING:
    from gpukern.drivers.opencl.device import OpenCLDevice

_NO_ROOM = ("INVALID_WORK_GROUP_SIZE", "OUT_OF_RESOURCES")

# A call releases the GIL, since a driver may wait in a read that is not meant to block.
_Launcher = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_int64] * 6)


@functools.cache
def _load_native() -> Mapping[Callable[..., Any], int]:
    return load_native(launch_opencl, start_opencl)


class _Mailbox:
    """The mailbox of one launch at a time, so that each failure is known to be that launch's."""

    def __init__(self, device: OpenCLDevice, words: int) -> None:
        self.words = np.zeros(words, np.uint64)
        shared = None if config.force_copies() else device.borrow(self.words.view(np.uint8))
        self.is_shared = shared is not None
        self.copy_address = 0 if shared else self.words.ctypes.data
        cl = pyopencl()
        flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
        self.handle = (
            shared.handle
            if shared
            else MemoryHandle(cl.Buffer(device.context, flags, 0, self.words))
        )


class OpenCLProgram(Program):
    def __init__(self, device: OpenCLDevice, artifact: Artifact, built: Any) -> None:
        self.device, self.artifact, self._built = device, artifact, built
        self._can_fail = artifact.can_fail
        self._idle_mailboxes: list[_Mailbox] = []
        self._busy_mailboxes: set[_Mailbox] = set()  # The driver may write to these at any time.
        self._kernels: list[Any] = []
        self._entries: list[Packed] = []  # the first wins, if threads race
        self._lock = threading.Lock()
        with calling(f"loading {artifact.name}") as cl:
            self._captured = None
            if text := artifact.code.properties.get(CAPTURED):
                flags = cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR
                self._captured = cl.Buffer(device.context, flags, 0, base64.b64decode(str(text)))
            self._table = Packed(self._create_kernel())
            limit = cl.kernel_work_group_info.WORK_GROUP_SIZE
            self._reported_threads = self._kernels[0].get_work_group_info(limit, device.hardware)
        self.max_threads = device.max_threads_for(artifact, self._reported_threads)
        self._launch = _Launcher(_load_native()[launch_opencl])

    def _create_kernel(self) -> OpenCLKernel:
        """A kernel object holds its arguments, so Python and the native entry have one each."""
        artifact, parameters = self.artifact, self.artifact.parameters
        kernel = pyopencl().Kernel(self._built, artifact.name)
        self._kernels.append(kernel)
        if self._captured is not None:
            kernel.set_arg(captured_index(parameters), self._captured)
        return OpenCLKernel(
            function_address("clSetKernelArg"),
            function_address("clSetKernelArgSVMPointer"),
            function_address("clEnqueueNDRangeKernel"),
            function_address("clEnqueueReadBuffer"),
            kernel.int_ptr,
            parameters,
            8 * artifact.mailbox_words if self._can_fail else 0,
        )

    def _create_entry(self) -> OpenCLEntry:
        with calling(f"loading {self.artifact.name}"):
            kernel = self._create_kernel()
        return OpenCLEntry(
            function_address("clFlush"),
            function_address("clFinish"),
            kernel,
            max((parameter.word for parameter in kernel.parameters), default=0),
            pointer(memory.handles.ctypes.data),
            self.device.takes_host_pointers,
            pointer(ctypes.addressof(self.device.backlog.is_busy)),
            pointer(ctypes.addressof(FORKED)),
        )

    @property
    def native(self) -> NativeEntry | None:  # type: ignore[override]
        """Native code reads a mailbox only in host memory, and knows only the device's limits."""
        device = self.device
        if self._can_fail and (config.force_copies() or not device.takes_host_pointers):
            return None
        sure = min(self.max_threads, self._reported_threads)
        if not self.artifact.signature.block and sure < device.max_threads_per_block:
            return None
        if not self._entries:
            self._entries.append(Packed(self._create_entry()))
        start = _load_native()[start_opencl]
        return NativeEntry(start, self._entries[0].address, device.takes_host_pointers)

    def native_for(self, buffers: Mapping[int, Buffer]) -> NativeEntry | None:
        """A PyOpenCL array must be given the event of each launch."""
        is_watched = any(buffer.handle.array is not None for buffer in buffers.values())
        return None if is_watched else self.native

    def fail(self, status: int, mailbox: Sequence[int]) -> None:
        if status < 0:
            name = status_name(status - NativeEntry.DECLINED)
            raise translate(name, f"running {self.artifact.name}")
        if failure := self.artifact.failure(mailbox):
            raise failure

    def launch(self, frame: list[int], buffers: Mapping[int, Buffer], queue: Queue) -> None:
        """A kernel that can fail is waited for on a CPU, where that is cheaper than watching it."""
        mailbox = self._take_mailbox()
        launch = self._submit(frame, buffers, queue, mailbox)
        if mailbox and mailbox.is_shared:
            self._wait_for(launch)
        # The driver keeps a memory object alive, but not a PyOpenCL pool from lending it again.
        elif mailbox or any(buffer.handle.array is not None for buffer in buffers.values()):
            self.device.backlog.add(queue.handle, launch)

    def run(self, frame: list[int], buffers: Mapping[int, Buffer], queue: Queue) -> None:
        self._wait_for(self._submit(frame, buffers, queue, self._take_mailbox()))

    def _wait_for(self, launch: PendingWork) -> None:
        try:
            launch.event.wait()
        except pyopencl().Error as error:
            raise translate(error, f"running {self.artifact.name}") from None
        if failure := launch.finish():
            raise failure

    def _submit(
        self,
        frame: list[int],
        buffers: Mapping[int, Buffer],
        queue: Queue,
        mailbox: _Mailbox | None,
    ) -> PendingWork:
        require_own_process()
        x, y, z = frame[Word.BLOCK : Word.SHARED_BYTES]
        if x * y * z > self.max_threads:
            raise self._too_large((x, y, z))
        assert isinstance(queue, OpenCLQueue)
        cl, held = pyopencl(), list(buffers.values())
        arguments = frame, buffers, queue.handle, mailbox
        status, handle = self._enqueue(*arguments)
        if status and status == cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE:
            gc.collect()  # A driver may allocate a buffer only now, when it is first used.
            status, handle = self._enqueue(*arguments)
        if status:
            has_no_room = status < 0 and status_name(status) in _NO_ROOM
            if has_no_room and x * y * z > self._reported_threads:
                self.max_threads = self._reported_threads
                raise self._too_large((x, y, z))
            raise translate(status_name(-abs(status)), f"launching {self.artifact.name}")
        event = cl.Event.from_int_ptr(handle, retain=False)
        try:
            queue.commands.flush()
            for buffer in held:
                if buffer.handle.array is not None:
                    buffer.handle.array.add_event(event)
        except cl.Error as error:
            raise translate(error, f"launching {self.artifact.name}") from None

        def finish() -> KernelError | None:
            held.clear()
            if mailbox:
                self._busy_mailboxes.discard(mailbox)
                if mailbox.words[0]:
                    return self.artifact.failure(mailbox.words.tolist())
                self._idle_mailboxes.append(mailbox)
            return None

        return PendingWork(event, finish)

    def _enqueue(
        self, frame: list[int], buffers: Mapping[int, Buffer], queue: int, mailbox: _Mailbox | None
    ) -> tuple[int, int]:
        """Calls `launch_opencl`, and gives its status and its event."""
        # A `DevicePointer`, which is two words, for each word of the frame.
        pointers = array("q", bytes(16 * len(frame)))
        for word, buffer in buffers.items():
            pointers[2 * word] = buffer.handle.cl_mem
            pointers[2 * word + 1] = buffer.handle.origin + frame[word] - buffer.address
        copy = 0
        if mailbox:
            pointers[2 * Word.MAILBOX] = mailbox.handle.cl_mem
            pointers[2 * Word.MAILBOX + 1] = mailbox.handle.origin
            copy = mailbox.copy_address
        words, event = frame_words(frame), array("q", [0])
        addresses = self._table.address, words.buffer_info()[0], pointers.buffer_info()[0]
        with self._lock:
            status = self._launch(*addresses, queue, copy, event.buffer_info()[0])
        if mailbox and not status:
            self._busy_mailboxes.add(mailbox)
        return status, event[0]

    def _too_large(self, block: Triple) -> BlockLimitError:
        return BlockLimitError(
            f"block {block} has {math.prod(block)} threads, and the limit for {self.artifact.name} "
            f"on {self.device.name} is {self.max_threads}; use a smaller block or forall, or give "
            "each thread less to hold, such as smaller local arrays",
            self.max_threads,
        )

    def _take_mailbox(self) -> _Mailbox | None:
        if not self._can_fail:
            return None
        try:
            return self._idle_mailboxes.pop()
        except IndexError:
            with calling(f"launching {self.artifact.name}"):
                return _Mailbox(self.device, self.artifact.mailbox_words)
