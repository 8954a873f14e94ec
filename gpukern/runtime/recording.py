"""The hook by which a recorder, such as `gk.capture`, takes the work that is meant for a device.

All such work comes to `jit/launch.py` or `jit/transfer.py`. While there is a recorder, they make a
launch of every copy and hand it each launch. Code that would go past them calls `leave` first.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

from gpukern.runtime import staging
from gpukern.runtime.device import Buffer, Device, Launch, recorder
from gpukern.runtime.memory import PooledMemory
from gpukern.runtime.usage import Usage
from gpukern.runtime.views import View


class Lease(Usage):
    """The memory of an array that was made during a recording."""

    __slots__ = ("__weakref__", "buffer", "is_set", "memory")

    def __init__(self, device: Device, memory: PooledMemory) -> None:
        super().__init__(device.default_queue())
        self.memory = memory
        self.buffer: Buffer = memory.buffer
        self.is_set = False
        """Whether the work that gives the array its values has been started."""


class Constant(PooledMemory):
    """Memory that holds host values as they were during a recording."""

    __slots__ = ()


class Recorder(Protocol):
    def is_recording(self) -> bool:
        """A thread or a task may inherit the context variable, and even outlive the recording."""

    def add(self, device: Device, launch: Launch, accesses: Sequence[tuple[View, bool]]) -> None:
        """Takes a launch in place of a queue, with its arrays and whether it writes each."""

    def allocate(self, device: Device, nbytes: int) -> Lease | PooledMemory: ...

    def leave(self, action: str, remedy: str) -> None:
        """Is told of something that cannot be recorded, before it happens, and may raise."""


def active() -> Recorder | None:
    found: Recorder | None = recorder.get()
    return found if found is not None and found.is_recording() else None


def leave(action: str, remedy: str) -> None:
    """Announces what cannot be recorded. `action` is the subject of a sentence, as "waiting" is."""
    if found := active():
        found.leave(action, remedy)


def announce_export() -> None:
    remedy = "Its work would be done once, now. Use a kernel, or do that after graph.launch()."
    leave("handing a device array to another library", remedy)


def announce_host_result() -> None:
    remedy = "Move the arrays with gk.to_device(x), or do this outside the capture."
    leave("an operation whose result is a host array", remedy)


def constant(view: View, device: Device) -> View:
    """A read-only copy of a host array, with the same strides, which is made now and not recorded.

    So a recorded launch that reads it sees the values that the array had during the recording.
    """
    source = view.span_in_host()
    memory = Constant(device, source.size)
    staging.write(device, memory.buffer, 0, source, device.default_queue())
    address = memory.buffer.address + view.address - view.span()[0]
    return View(device, address, view.shape, view.strides, view.dtype, False, memory, memory.buffer)
