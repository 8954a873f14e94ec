"""What the native launcher calls to start an OpenCL program, in the core's subset of Python."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, cast

from gpukern.core.opencl import DevicePointer, OpenCLKernel, launch_opencl
from gpukern.core.parameters import POINTER
from gpukern.core.subset import Int32, Words, stack
from gpukern.drivers.native import python
from gpukern.drivers.opencl.memory import INVENTED, MARGIN, RANGE_BYTES, RANGES
from gpukern.runtime.device import NativeEntry
from gpukern.signature import Word


class OpenCLEntry(NamedTuple):
    clFlush: Callable[[int], Int32]
    clFinish: Callable[[int], Int32]
    kernel: OpenCLKernel
    """The GIL keeps other threads away from it until it is enqueued."""
    last_word: int
    """The last of the frame that the kernel reads."""
    buffers: Words
    """The `cl_mem` of each range of invented addresses."""
    takes_host_pointers: bool
    has_backlog: Words
    is_forked: Words


def start_opencl(entry: OpenCLEntry, frame: Words, queue: int) -> Int32:
    """Launches, and waits if the kernel uses host memory, as one with a mailbox does.

    It gives 1 if a thread has failed, and a status of the driver's as its sum with `DECLINED`.
    """
    if entry.has_backlog[0] or entry.is_forked[0]:
        return NativeEntry.DECLINED
    kernel = entry.kernel
    pointers = stack(DevicePointer, entry.last_word + 1)
    uses_host = False
    for parameter in kernel.parameters:
        if parameter.size == POINTER:
            uses_host |= not _locate(entry, frame[parameter.word], pointers[parameter.word])
    if uses_host and not entry.takes_host_pointers:
        return NativeEntry.DECLINED
    if launch_opencl(kernel, frame, pointers, queue, 0, 0):
        return NativeEntry.DECLINED  # The driver refuses it again in Python, which words the error.
    if uses_host:
        thread = python.PyEval_SaveThread()
        status = entry.clFinish(queue)
        python.PyEval_RestoreThread(thread)
    else:
        status = entry.clFlush(queue)
    if status:
        return status + NativeEntry.DECLINED
    return 1 if kernel.mailbox_bytes and cast(Words, frame[Word.MAILBOX])[0] else 0


def _locate(entry: OpenCLEntry, address: int, pointer: DevicePointer) -> bool:
    """Fills in the pointer for an address, and gives whether that is an invented one."""
    invented = address - INVENTED
    is_invented = 0 <= invented < RANGES * RANGE_BYTES
    pointer.buffer = entry.buffers[invented // RANGE_BYTES] if is_invented else 0
    pointer.offset = invented % RANGE_BYTES - MARGIN if is_invented else address
    return is_invented
