"""Builds an artifact with an OpenCL driver, and launches it.

OpenCL cannot point into a buffer, so an entry point takes more than its artifact's slots. After
them comes a 64-bit byte offset for each slot that is a global pointer, in order, and then a pointer
to the property `CAPTURED` if the code has one.
"""

from __future__ import annotations

import base64
import math
import operator
import threading
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from gpukern import config
from gpukern.artifact import CAPTURED, Artifact
from gpukern.drivers.opencl import start
from gpukern.drivers.opencl.library import calling, pyopencl, require_own_process, translate
from gpukern.drivers.opencl.queue import PendingWork, own_queue
from gpukern.errors import KernelError, Triple
from gpukern.runtime.device import BlockLimitError, Buffer, NativeEntry, Program, Queue
from gpukern.signature import Word
from gpukern.types import Pointer, Scalar

if TYPE_CHECKING:
    from gpukern.drivers.opencl.device import OpenCLDevice

_NO_ROOM = ("INVALID_WORK_GROUP_SIZE", "OUT_OF_RESOURCES")


class _Mailbox:
    """The mailbox of one launch at a time, so that each failure is known to be that launch's."""

    def __init__(self, device: OpenCLDevice, words: int) -> None:
        cl = pyopencl()
        self.words = np.zeros(words, np.uint64)
        shared = None if config.force_copies() else device.borrow(self.words.view(np.uint8))
        self.is_shared = shared is not None
        flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
        self.argument = (
            shared.handle.argument if shared else cl.Buffer(device.context, flags, 0, self.words)
        )


class OpenCLProgram(Program):
    def __init__(self, device: OpenCLDevice, artifact: Artifact, built: Any) -> None:
        self.device, self.artifact, self.built = device, artifact, built
        slots = list(enumerate(artifact.slots))
        self.scalars = [
            (index, slot.word, slot.type.itemsize)
            for index, slot in slots
            if isinstance(slot.type, Scalar) and slot.word is not None
        ]
        pointers = [
            (index, slot.word)
            for index, slot in slots
            if isinstance(slot.type, Pointer) and slot.word is not None
        ]
        self.dynamic = next((index for index, slot in slots if slot.word is None), None)
        self.pointers = [(*pointer, offset) for offset, pointer in enumerate(pointers, len(slots))]
        self.can_fail = any(word == Word.MAILBOX for _, word in pointers)
        self._scalar_words = operator.itemgetter(0, *(word for _, word, _ in self.scalars))
        self._last_scalars = None
        self._mailboxes: list[_Mailbox] = []
        self._starters: list[start.Starter] = []  # the first wins, if threads race
        self._lock = threading.Lock()
        with calling(f"loading {artifact.name}") as cl:
            self._captured = None
            if text := artifact.code.properties.get(CAPTURED):
                flags = cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR
                self._captured = cl.Buffer(device.context, flags, 0, base64.b64decode(str(text)))
            self._kernel = self.create_kernel()
            limit = cl.kernel_work_group_info.WORK_GROUP_SIZE
            self._reported_threads = int(self._kernel.get_work_group_info(limit, device.hardware))
        self.max_threads = device.max_threads_for(artifact, self._reported_threads)

    def create_kernel(self) -> Any:
        """A `pyopencl.Kernel`, with the arguments that never change already set."""
        kernel = pyopencl().Kernel(self.built, self.artifact.name)
        if self._captured is not None:
            kernel.set_arg(len(self.artifact.slots) + len(self.pointers), self._captured)
        return kernel

    @property
    def native(self) -> NativeEntry | None:  # type: ignore[override]
        """Native code reads a mailbox only in host memory, and knows only the device's limits."""
        device = self.device
        if self.can_fail and (config.force_copies() or not device.takes_host_pointers):
            return None
        sure = min(self.max_threads, self._reported_threads)
        if not self.artifact.signature.block and sure < device.max_threads_per_block:
            return None
        return self._starter.entry if start.is_available() else None

    @property
    def _starter(self) -> start.Starter:
        if not self._starters:
            with calling(f"loading {self.artifact.name}"):
                self._starters.append(start.Starter(self))
        return self._starters[0]

    def fail(self, status: int, mailbox: Sequence[int]) -> None:
        raise self._starter.error(status)

    def launch(self, frame: list[int], buffers: Mapping[int, Buffer], queue: Queue) -> None:
        """A kernel that can fail is waited for on a CPU, where that is cheaper than watching it."""
        mailbox = self._take_mailbox()
        launch = self._start(frame, buffers, queue, mailbox)
        if mailbox and mailbox.is_shared:
            self._wait_for(launch)
        # The driver keeps a memory object alive, but not a PyOpenCL pool from lending it again.
        elif mailbox or any(buffer.handle.array is not None for buffer in buffers.values()):
            self.device.backlog.add(own_queue(queue).commands, launch)

    def run(self, frame: list[int], buffers: Mapping[int, Buffer], queue: Queue) -> None:
        self._wait_for(self._start(frame, buffers, queue, self._take_mailbox()))

    def _wait_for(self, launch: PendingWork) -> None:
        try:
            launch.event.wait()
        except pyopencl().Error as error:
            raise translate(error, f"running {self.artifact.name}") from None
        if failure := launch.finish():
            raise failure

    def _start(
        self,
        frame: list[int],
        buffers: Mapping[int, Buffer],
        queue: Queue,
        mailbox: _Mailbox | None,
    ) -> PendingWork:
        require_own_process()
        gx, gy, gz, x, y, z = frame[: Word.SHARED_BYTES]
        if x * y * z > self.max_threads:
            raise self._too_large((x, y, z))
        cl, commands, held = pyopencl(), own_queue(queue).commands, list(buffers.values())
        try:
            # A kernel object holds its arguments until it is enqueued.
            with self._lock:
                self._set_arguments(cl, frame, buffers, mailbox)
                threads = gx * x, gy * y, gz * z
                event = cl.enqueue_nd_range_kernel(commands, self._kernel, threads, (x, y, z))
            if mailbox and not mailbox.is_shared:
                event = cl.enqueue_copy(
                    commands, mailbox.words, mailbox.argument, is_blocking=False
                )
            commands.flush()
            for buffer in held:
                if buffer.handle.array is not None:
                    buffer.handle.array.add_event(event)
        except cl.Error as error:
            if x * y * z > self._reported_threads and any(each in str(error) for each in _NO_ROOM):
                self.max_threads = self._reported_threads
                raise self._too_large((x, y, z)) from None
            raise translate(error, f"launching {self.artifact.name}") from None

        def finish() -> KernelError | None:
            held.clear()
            if mailbox:
                if mailbox.words[0]:
                    return self.artifact.failure(mailbox.words.tolist())
                self._mailboxes.append(mailbox)
            return None

        return PendingWork(event, finish)

    def _too_large(self, block: Triple) -> BlockLimitError:
        return BlockLimitError(
            f"block {block} has {math.prod(block)} threads, and the limit for {self.artifact.name} "
            f"on {self.device.name} is {self.max_threads}; use a smaller block or forall, or give "
            "each thread less to hold, such as smaller local arrays",
            self.max_threads,
        )

    def _take_mailbox(self) -> _Mailbox | None:
        if not self.can_fail:
            return None
        try:
            return self._mailboxes.pop()
        except IndexError:
            with calling(f"launching {self.artifact.name}"):
                return _Mailbox(self.device, self.artifact.mailbox_words)

    def _set_arguments(
        self, cl: Any, frame: list[int], buffers: Mapping[int, Buffer], mailbox: _Mailbox | None
    ) -> None:
        kernel = self._kernel
        numbers: list[int | bytes] = []
        if (scalars := self._scalar_words(frame)) != self._last_scalars:
            for index, word, size in self.scalars:
                numbers += index, (frame[word] % 2**64).to_bytes(8, "little")[:size]
        for index, word, offset_index in self.pointers:
            buffer = buffers.get(word)
            if mailbox and word == Word.MAILBOX:
                argument, offset = mailbox.argument, 0
            elif buffer:
                memory = buffer.handle
                argument, offset = memory.argument, memory.origin + frame[word] - buffer.address
            else:
                argument, offset = None, 0
            kernel.set_arg(index, argument)
            numbers += offset_index, offset.to_bytes(8, "little", signed=True)
        if self.dynamic is not None:
            kernel.set_arg(self.dynamic, cl.LocalMemory(max(frame[Word.SHARED_BYTES], 1)))
        # The public `set_arg` reaches numbers through a C++ exception, at 10 µs each.
        self._last_scalars = None
        kernel._set_arg_buf_multi(tuple(numbers))
        self._last_scalars = scalars
