"""OpenCL memory as buffers with addresses, which the driver itself does not show."""

from __future__ import annotations

import functools
import itertools
import threading
import weakref
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpukern.drivers.opencl.library import is_svm, pyopencl
from gpukern.runtime.device import Buffer
from gpukern.structs import dataclass

# Invented addresses lie above any that the host can have. Each memory object gets a range of them,
# so that native code finds it from an address. The margin is for empty views, which may point
# before their buffer.
INVENTED = 1 << 60
RANGES = 1 << 21
RANGE_BYTES = 1 << 41
MARGIN = RANGE_BYTES // 2

handles = np.zeros(RANGES, np.uint64)
"""The `cl_mem` of each range. Only the pages that are used take any memory."""

_unused = itertools.count()
_released: list[int] = []
_foreign: weakref.WeakValueDictionary[int, Buffer] = weakref.WeakValueDictionary()
_foreign_lock = threading.Lock()


@dataclass(frozen=True)
class MemoryHandle:
    """The handle of a buffer."""

    memory: Any
    """A memory object, or `None` for shared virtual memory."""
    origin: int = 0
    """The byte of the memory object at which the buffer starts, or else its address."""
    host: NDArray[np.uint8] | None = None
    """The same bytes, if they are borrowed from the host."""
    array: Any = None
    """The `pyopencl.array.Array` whose list of events must learn of each launch."""
    parent: object = None
    """Holds someone else's memory, and its addresses, for as long as they are in use."""

    @functools.cached_property
    def cl_mem(self) -> int:
        return 0 if self.memory is None else int(self.memory.int_ptr)


def buffer_of(memory_object: Any, nbytes: int) -> Buffer:
    try:
        number = _released.pop()
    except IndexError:
        number = next(_unused)
    if number >= RANGES:
        raise MemoryError(f"more than {RANGES} OpenCL buffers are in use")
    handles[number] = memory_object.int_ptr
    buffer = Buffer(INVENTED + number * RANGE_BYTES + MARGIN, nbytes, MemoryHandle(memory_object))
    weakref.finalize(buffer, _release, number).atexit = False
    return buffer


def _release(number: int) -> None:
    handles[number] = 0
    _released.append(number)


def buffer_behind(array: Any) -> Buffer:
    """The memory from which a PyOpenCL array counts its offset.

    Arrays that share memory get the same addresses, so that their overlap is seen.
    """
    cl, data, origin = pyopencl(), array.base_data, 0
    if data is None:
        return Buffer(INVENTED, 0, MemoryHandle(None))
    if is_svm(data):
        handle = MemoryHandle(None, data.svm_ptr, array=array, parent=data)
        return Buffer(data.svm_ptr, data.size, handle)
    nbytes = data.get_info(cl.mem_info.SIZE)
    if (whole := data.get_info(cl.mem_info.ASSOCIATED_MEMOBJECT)) is not None:
        data, origin = whole, data.get_info(cl.mem_info.OFFSET)
    with _foreign_lock:
        known = _foreign.get(data.int_ptr)
        if known is None:
            known = buffer_of(data, data.get_info(cl.mem_info.SIZE))
            _foreign[data.int_ptr] = known
    handle = MemoryHandle(data, origin, array=array, parent=known)
    return Buffer(known.address + origin, nbytes, handle)
