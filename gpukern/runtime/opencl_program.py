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
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from gpukern.artifact import Artifact
from gpukern.errors import KernelError
from gpukern.runtime.device import Buffer, Program, Queue
from gpukern.runtime.opencl_driver import calling, pyopencl, require_own_process, translate
from gpukern.runtime.opencl_queue import Launch, OpenCLQueue, own_queue
from gpukern.signature import Word
from gpukern.types import Pointer, Scalar

if TYPE_CHECKING:
    from gpukern.runtime.opencl import OpenCLDevice

CAPTURED = "captured"
"""A property of the code: in Base64, the constant arrays that do not fit constant memory."""
SYMBOL = "symbol"
"""A property of the code: the entry point's name, if the artifact's own cannot be used."""


class _Mailbox:
    """The mailbox of one launch at a time, so that each failure is known to be that launch's."""

    def __init__(self, device: OpenCLDevice, words: int) -> None:
        cl = pyopencl()
        self.words = np.zeros(words, np.uint64)
        shared = device.borrow(self.words.view(np.uint8))
        self.is_shared = shared is not None
        flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
        self.argument = (
            shared.handle.argument if shared else cl.Buffer(device.context, flags, 0, self.words)
        )


class OpenCLProgram(Program):
    def __init__(self, device: OpenCLDevice, artifact: Artifact, built: Any) -> None:
        self.device, self.artifact, self.built = device, artifact, built
        self.symbol = artifact.code.properties.get(SYMBOL, artifact.name)
        slots = list(enumerate(artifact.slots))
        self.scalars = [
            (index, slot.word, slot.type.itemsize)
            for index, slot in slots
            if isinstance(slot.type, Scalar) and slot.word is not None
        ]
        pointers = [(index, slot.word) for index, slot in slots if isinstance(slot.type, Pointer)]
        self.dynamic = next((index for index, word in pointers if word is None), None)
        pointers = [(index, word) for index, word in pointers if word is not None]
        self.pointers = [(*pointer, offset) for offset, pointer in enumerate(pointers, len(slots))]
        self._has_mailbox = any(word == Word.MAILBOX for _, word in pointers)
        self._scalar_words = operator.itemgetter(0, *(word for _, word, _ in self.scalars))
        self._last_scalars = None
        self._mailboxes: list[_Mailbox] = []
        self._lock = threading.Lock()
        with calling(f"loading {artifact.name}") as cl:
            self._captured = None
            if text := artifact.code.properties.get(CAPTURED):
                flags = cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR
                self._captured = cl.Buffer(device.context, flags, 0, base64.b64decode(str(text)))
            self._kernel = self.create_kernel()
            limit = cl.kernel_work_group_info.WORK_GROUP_SIZE
            self.max_threads = int(self._kernel.get_work_group_info(limit, device.hardware))

    def create_kernel(self) -> Any:
        """A `pyopencl.Kernel`, with the arguments that never change already set."""
        kernel = pyopencl().Kernel(self.built, self.symbol)
        if self._captured is not None:
            kernel.set_arg(len(self.artifact.slots) + len(self.pointers), self._captured)
        return kernel

    def launch(self, frame: list[int], buffers: Mapping[int, Buffer], queue: Queue) -> None:
        require_own_process()
        cl = pyopencl()
        try:
            self._launch(cl, frame, buffers, own_queue(queue))
        except cl.Error as error:
            raise translate(error, f"launching {self.artifact.name}") from None

    def _launch(
        self, cl: Any, frame: list[int], buffers: Mapping[int, Buffer], queue: OpenCLQueue
    ) -> None:
        gx, gy, gz, x, y, z = frame[: Word.SHARED_BYTES]
        if x * y * z > self.max_threads:
            raise ValueError(
                f"block has {math.prod((x, y, z))} threads, but {self.device.name} runs at most "
                f"{self.max_threads} of {self.artifact.name} in a block"
            )
        commands, held = queue.commands, list(buffers.values())
        arrays = [each.handle.array for each in held if each.handle.array is not None]
        earlier = [event for array in arrays for event in pending_events(array)]
        mailbox = self._take_mailbox() if self._has_mailbox else None
        # A kernel object holds its arguments until it is enqueued.
        with self._lock:
            self._set_arguments(cl, frame, buffers, mailbox)
            event = cl.enqueue_nd_range_kernel(
                commands, self._kernel, (gx * x, gy * y, gz * z), (x, y, z), None, earlier
            )
        if mailbox and not mailbox.is_shared:
            event = cl.enqueue_copy(commands, mailbox.words, mailbox.argument, is_blocking=False)
        commands.flush()
        for array in arrays:
            order_after(array, event)

        def finish() -> KernelError | None:
            held.clear()
            if mailbox:
                if mailbox.words[0]:
                    return self.artifact.failure(mailbox.words.tolist())
                self._mailboxes.append(mailbox)
            return None

        self.device.backlog.add(queue, Launch(event, finish))

    def _take_mailbox(self) -> _Mailbox:
        try:
            return self._mailboxes.pop()
        except IndexError:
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
                argument, offset = buffer.handle.argument, frame[word] - buffer.address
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


def pending_events(array: Any) -> list[Any]:
    """What must finish before a PyOpenCL array is touched from a queue other than its own."""
    if array is None:
        return []
    events = list(array.events)
    if array.queue is not None:
        events.append(pyopencl().enqueue_marker(array.queue))
        array.queue.flush()
    return events


def order_after(array: Any, event: Any) -> None:
    """Makes whatever its owner does next with a PyOpenCL array wait for an event."""
    array.add_event(event)
    if array.queue is not None:
        pyopencl().enqueue_barrier(array.queue, wait_for=[event])
