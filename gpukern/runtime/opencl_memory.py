"""OpenCL memory as buffers with addresses, which the driver itself does not show."""

from __future__ import annotations

import threading
import weakref
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpukern.runtime.device import Buffer
from gpukern.runtime.opencl_driver import pyopencl

INVENTED = 1 << 60
"""Invented addresses start here, above any that the host can have."""


@dataclass(frozen=True, slots=True)
class Memory:
    """The handle of a buffer."""

    argument: Any
    """What a kernel is given: a memory object or an SVM pointer."""
    origin: int = 0
    """The byte of the argument at which the buffer starts."""
    host: NDArray[np.uint8] | None = None
    """The same bytes, if they are borrowed from the host."""
    array: Any = None
    """The `pyopencl.array.Array` whose list of events must learn of each launch."""
    parent: Buffer | None = None
    """Holds the addresses of someone else's memory object for as long as they are in use."""


@dataclass
class _Addresses:
    following: int = INVENTED
    foreign: weakref.WeakValueDictionary[int, Buffer] = field(
        default_factory=weakref.WeakValueDictionary
    )
    lock: threading.RLock = field(default_factory=threading.RLock)


_addresses = _Addresses()


def buffer_of(memory_object: Any, nbytes: int) -> Buffer:
    with _addresses.lock:
        address = _addresses.following
        _addresses.following += (nbytes // 256 + 1) * 256
    return Buffer(address, nbytes, Memory(memory_object))


def buffer_behind(array: Any) -> Buffer:
    """The memory from which a PyOpenCL array counts its offset.

    Arrays that share memory get the same addresses, so that their overlap is seen.
    """
    cl, data, origin = pyopencl(), array.base_data, 0
    if data is None:
        return Buffer(INVENTED, 0, Memory(None))
    if isinstance(data, cl.SVMPointer):
        return Buffer(data.svm_ptr, data.size, Memory(data, array=array))
    nbytes = data.get_info(cl.mem_info.SIZE)
    if (whole := data.get_info(cl.mem_info.ASSOCIATED_MEMOBJECT)) is not None:
        data, origin = whole, data.get_info(cl.mem_info.OFFSET)
    with _addresses.lock:
        known = _addresses.foreign.get(data.int_ptr)
        if known is None:
            known = buffer_of(data, data.get_info(cl.mem_info.SIZE))
            _addresses.foreign[data.int_ptr] = known
    return Buffer(known.address + origin, nbytes, Memory(data, origin, array=array, parent=known))
