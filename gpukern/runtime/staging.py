"""Brings arrays to a device that they are not on, for one launch, and takes the results back."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from gpukern.runtime import profiling
from gpukern.runtime.device import Buffer, Device, Queue, host_bytes
from gpukern.runtime.views import View
from gpukern.structs import dataclass

_ALIGNMENT = 64
"""A copy keeps the low bits of the address, so that it is as aligned as its original."""


@dataclass(frozen=True)
class Staged:
    original: View
    view: View
    """The same array on the device."""
    is_copy: bool


def stage(views: Sequence[View], device: Device, queue: Queue, borrow: bool) -> list[Staged]:
    """The views on the device, in order. Those that overlap share a buffer, so they still alias."""
    # An empty view needs no memory. It counts as a copy if a full one could not have been borrowed.
    staged = [
        Staged(view, view._replace(address=0, buffer=None), not borrow or view.device is not None)
        for view in views
    ]
    for start, end, members in overlapping(views):
        first = views[members[0]]
        memory = (
            host_bytes(start, end - start) if first.device is None else _read(first, start, end)
        )
        buffer = device.borrow(memory) if borrow and first.device is None else None
        is_copy, offset = buffer is None, 0
        if buffer is None:
            offset = start % _ALIGNMENT
            buffer = allocate(device, offset + memory.size, queue)
            write(device, buffer, offset, memory, queue)
        shift = buffer.address + offset - start
        for position in members:
            view = views[position]
            moved = view._replace(device=device, address=view.address + shift, buffer=buffer)
            staged[position] = Staged(view, moved, is_copy)
    return staged


def allocate(device: Device, nbytes: int, queue: Queue) -> Buffer:
    """Memory for one launch on a queue. CuPy's pool gives out what its stream may still use."""
    buffer = device.allocate(nbytes)
    if device.ordinal >= 0:
        device.default_queue().precede(queue)
    return buffer


def write(device: Device, buffer: Buffer, at: int, data: NDArray[np.uint8], queue: Queue) -> None:
    """`Device.write` of a user's data, which a profile counts."""
    with profiling.timed(profiling.COPY, profiling.TO_DEVICE, device, queue, data.size):
        device.write(buffer, at, data, queue)


def read(device: Device, buffer: Buffer, at: int, data: NDArray[np.uint8], queue: Queue) -> None:
    with profiling.timed(profiling.COPY, profiling.TO_HOST, device, queue, data.size):
        device.read(buffer, at, data, queue)


def download(source: View, destination: View, queue: Queue) -> None:
    """Copies a device view to a host view of the same layout, touching only its own elements."""
    assert source.device is not None
    assert source.buffer is not None
    start, end = source.span()
    target = destination.span_in_host()
    # The gaps in a record may be fields of the array that it was selected from.
    whole = destination.is_dense() and destination.dtype.names is None
    memory = target if whole else np.empty(end - start, np.uint8)
    read(source.device, source.buffer, start - source.buffer.address, memory, queue)
    if not whole:
        destination.over(target)[...] = source.over(memory)


def copy_back(staged: Staged, queue: Queue) -> None:
    original = staged.original
    if not original.size:
        return
    if original.device is None:
        download(staged.view, original, queue)
        return
    start, end = original.span()
    memory = _read(original, start, end)
    address = memory.ctypes.data + original.address - start
    download(staged.view, original._replace(device=None, address=address), queue)
    buffer = _buffer_over(original, start, end)
    home = original.device.default_queue()
    write(original.device, buffer, start - buffer.address, memory, home)
    home.synchronize()


def _read(view: View, start: int, end: int) -> NDArray[np.uint8]:
    """Bytes of another device, which only an overriding target makes a launch fetch."""
    assert view.device is not None
    view.device.synchronize()
    memory = np.empty(end - start, np.uint8)
    buffer = _buffer_over(view, start, end)
    read(view.device, buffer, start - buffer.address, memory, view.device.default_queue())
    return memory


def _buffer_over(view: View, start: int, end: int) -> Buffer:
    """The view's buffer. Where addresses are real, that may cover less than its group does."""
    buffer = view.buffer
    assert buffer is not None
    covers = buffer.address <= start and end <= buffer.address + buffer.nbytes
    return buffer if covers else Buffer(start, end - start, buffer.handle)


def overlapping(views: Sequence[View]) -> Iterator[tuple[int, int, list[int]]]:
    """The span of each group of views that overlap, and their positions. Empty ones are in none."""
    spans = [(id(view.device), *view.span(), position) for position, view in enumerate(views)]
    members: list[int] = []
    place = low = high = 0
    for device, start, end, position in sorted(spans):
        if start == end:
            continue
        if members and (device != place or start >= high):
            yield low, high, members
            members = []
        if not members:
            place, low, high = device, start, end
        high = max(high, end)
        members.append(position)
    if members:
        yield low, high, members
