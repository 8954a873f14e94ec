"""Blocks of bytes, which hold shadows and saved values. No recorder sees them zeroed or copied."""

from __future__ import annotations

import ctypes
import functools
import math
from typing import Any

import numpy as np

from gpukern.jit import transfer
from gpukern.runtime import recording
from gpukern.runtime.device import Device, recorder
from gpukern.runtime.memory import HostMemory, PooledMemory, lender
from gpukern.runtime.views import View, view_of_numpy

OWN = frozenset({HostMemory, PooledMemory, recording.Lease, recording.Placeholder})
"""The owners of the memory that gpukern has allocated."""
_BYTE = np.dtype(np.uint8)
_ALIGNMENT = 64
"""A copy keeps these low bits of the address, so that the same code can read it."""


_lender = functools.lru_cache(maxsize=256)(lender)


def take(device: Device, nbytes: int) -> HostMemory | PooledMemory:
    return _lender(device, nbytes)()


def block(device: Device, nbytes: int) -> View:
    tracker = recording.tracking()
    memory = tracker.allocate(device, nbytes) if tracker else take(device, nbytes)
    return View(device, memory.buffer.address, (nbytes,), (1,), _BYTE, True, memory, memory.buffer)


def zeros(device: Device, nbytes: int) -> View:
    made = block(device, nbytes)
    if device.is_host:
        ctypes.memset(made.address, 0, nbytes)
        return made
    token = recorder.set(None)
    try:
        transfer.clear(made)
    finally:
        recorder.reset(token)
    return made


def part(view: View, start: int, nbytes: int) -> View:
    """Bytes from an address on, in the same memory as a view."""
    return View(view.device, start, (nbytes,), (1,), _BYTE, True, *view[6:])


def laid_out(block: View, offset: int, layout: tuple[Any, ...]) -> View:
    """An array in a block, with a shape, strides and a dtype."""
    fields = block.device, block.address + offset, *layout, *block[5:]
    return tuple.__new__(View, fields)


def room_for(source: View) -> View:
    """A new block for a copy of another, in the same place."""
    [nbytes] = source.shape
    if source.device is None:
        made = view_of_numpy(np.empty(nbytes + _ALIGNMENT, _BYTE))
        return part(made, made.address + (source.address - made.address) % _ALIGNMENT, nbytes)
    made = block(source.device, nbytes + (offset := source.address % _ALIGNMENT))
    return part(made, made.address + offset, nbytes)


def copy(target: View, source: View) -> None:
    [nbytes] = source.shape
    if source.device is None or source.device.is_host:
        ctypes.memmove(target.address, source.address, nbytes)
        return
    size = math.gcd(4, nbytes, target.address, source.address)
    words = {"shape": (nbytes // size,), "strides": (size,), "dtype": np.dtype(f"u{size}")}
    token = recorder.set(None)
    try:
        transfer.assign(target._replace(**words), source._replace(**words))  # type: ignore[arg-type]
    finally:
        recorder.reset(token)


def zero(view: View) -> None:
    """Assigns zeros to the elements of a view, as the recorders do see."""
    transfer.assign(view, view_of_numpy(np.zeros((), view.dtype)))
