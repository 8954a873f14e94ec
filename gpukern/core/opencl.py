"""Launches a kernel with an OpenCL driver.

OpenCL cannot point into a buffer, so an entry point takes more than its artifact's slots. After
them comes a 64-bit byte offset for each slot that is a global pointer, in order, and then a pointer
to the property `CAPTURED` if the code has one, which is set once, when the kernel is loaded.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from gpukern.core.parameters import POINTER, SHARED_BLOCK, KernelParameter
from gpukern.core.subset import Int32, Ptr, Struct, Words, native, stack
from gpukern.signature import Word


class OpenCLKernel(NamedTuple):
    clSetKernelArg: Callable[[int, Int32, int, Words | int], Int32]
    clSetKernelArgSVMPointer: Callable[[int, Int32, int], Int32]
    clEnqueueNDRangeKernel: Callable[[int, int, Int32, int, Words, Words, Int32, int, int], Int32]
    clEnqueueReadBuffer: Callable[[int, int, Int32, int, int, int, Int32, int, int], Int32]
    handle: int
    """A `cl_kernel`. It holds its arguments, so only one thread at a time may launch it."""
    parameters: tuple[KernelParameter, ...]
    mailbox_bytes: int


class DevicePointer(Struct):
    """A `cl_mem`, and a number of bytes into it. With no buffer, the offset is an address in shared
    virtual memory, or null.
    """

    buffer: int
    offset: int


def captured_index(parameters: tuple[KernelParameter, ...]) -> int:
    """For Python: the number of the argument that points to the captured arrays."""
    return len(parameters) + sum(parameter.size == POINTER for parameter in parameters)


def launch_opencl(
    kernel: OpenCLKernel,
    frame: Words,
    pointers: Ptr[DevicePointer],
    queue: int,
    mailbox: int,
    event: int,
) -> Int32:
    """Enqueues a kernel, and gives the driver's status. It neither flushes nor waits.

    `pointers` has an item for each word of the frame that is a pointer. If `mailbox` is not null,
    the mailbox is copied there after the kernel. If `event` is not null, it gets a `cl_event` for
    the end of both. OpenCL's errors are negative. That of the copy is given as positive, to say
    that the kernel is under way and must not be launched again.
    """
    status = _set_arguments(kernel, frame, pointers)
    if status:
        return status
    threads = stack(int, 3)
    for axis in range(3):
        threads[axis] = frame[Word.GRID + axis] * frame[Word.BLOCK + axis]
    block = native.address_of(frame[Word.BLOCK])
    status = kernel.clEnqueueNDRangeKernel(
        queue, kernel.handle, 3, 0, threads, block, 0, 0, 0 if mailbox else event
    )
    if status or not mailbox:
        return status
    source = pointers[Word.MAILBOX]
    return -kernel.clEnqueueReadBuffer(
        queue, source.buffer, False, source.offset, kernel.mailbox_bytes, mailbox, 0, 0, event
    )


def _set_arguments(kernel: OpenCLKernel, frame: Words, pointers: Ptr[DevicePointer]) -> int:
    set_argument = kernel.clSetKernelArg
    offset_index = len(kernel.parameters)
    for index in range(len(kernel.parameters)):
        word = kernel.parameters[index].word
        size = kernel.parameters[index].size
        if size == POINTER:
            status = _set_pointer(kernel, index, offset_index, pointers[word])
            offset_index += 1
        elif size == SHARED_BLOCK:
            status = set_argument(kernel.handle, index, max(frame[word], 1), 0)
        else:
            status = set_argument(kernel.handle, index, size, native.address_of(frame[word]))
        if status:
            return status
    return 0


def _set_pointer(kernel: OpenCLKernel, index: int, offset_index: int, to: DevicePointer) -> int:
    offset = to.offset
    if offset and not to.buffer:
        status = kernel.clSetKernelArgSVMPointer(kernel.handle, index, offset)
        offset = 0
    else:
        status = kernel.clSetKernelArg(kernel.handle, index, 8, native.address_of(to.buffer))
    address = native.address_of(offset)
    return status or kernel.clSetKernelArg(kernel.handle, offset_index, 8, address)
