"""OpenCL command queues and events, and the launches that are still running on them."""

from __future__ import annotations

import ctypes
import threading
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

from gpukern.drivers.opencl.library import calling
from gpukern.errors import DeviceError
from gpukern.runtime.device import Marker, Queue

COMPLETE = 0
"""The status of a finished event. It is positive while under way, and negative if it broke."""

DEEPEST = 256
"""The launches that a queue runs ahead of its device. Each holds a mailbox and its arguments."""


class PendingWork(NamedTuple):
    """Work under way. `finish` gives its failure, if any, once the event has happened."""

    event: Any
    finish: Callable[[], BaseException | None]


class OpenCLMarker(Marker):
    def __init__(self, event: Any) -> None:
        self.event = event

    def synchronize(self) -> None:
        with calling("waiting for an event"):
            self.event.wait()

    def is_reached(self) -> bool:
        with calling("asking after an event"):
            return bool(self.event.command_execution_status <= COMPLETE)

    def seconds_since(self, earlier: Marker) -> float:
        assert isinstance(earlier, OpenCLMarker)
        with calling("timing two events, whose queues must have profiling enabled"):
            earlier.event.wait()
            self.event.wait()
            return float(self.event.profile.end - earlier.event.profile.end) * 1e-9


class OpenCLQueue(Queue):
    """An in-order `pyopencl.CommandQueue`."""

    def __init__(self, commands: Any) -> None:
        self.commands = commands
        self.handle = commands.int_ptr

    def synchronize(self) -> None:
        with calling("waiting for a queue"):
            self.commands.finish()

    def record(self) -> Marker:
        with calling("recording an event") as cl:
            event = cl.enqueue_marker(self.commands)
            self.commands.flush()
        return OpenCLMarker(event)

    def wait(self, marker: Marker) -> None:
        assert isinstance(marker, OpenCLMarker)
        with calling("making a queue wait") as cl:
            cl.enqueue_barrier(self.commands, wait_for=[marker.event])


class Backlog:
    """A device's launches that have not been seen to finish, and the failures of the rest."""

    def __init__(self) -> None:
        self.running: dict[int, deque[PendingWork]] = {}
        self.failures: deque[BaseException] = deque()
        self.is_busy = ctypes.c_int64(0)
        """Set while there is anything here, which native launches leave to Python."""
        # Reentrant, since a garbage collection may run a finaliser that synchronises.
        self._lock = threading.RLock()

    def add(self, handle: int, launch: PendingWork) -> None:
        with self._lock:
            launches = self.running.setdefault(handle, deque())
            launches.append(launch)
            self.is_busy.value = 1
            oldest = launches[0] if len(launches) > DEEPEST else None
        if oldest:
            oldest.event.wait()
            self.retire()

    def retire(self) -> None:
        """Lets go of the launches that have finished."""
        with self._lock:
            for handle, launches in list(self.running.items()):
                while launches and (status := launches[0].event.command_execution_status) <= 0:
                    failure = launches.popleft().finish()
                    if status != COMPLETE:
                        failure = DeviceError(f"an OpenCL kernel ended with status {status}")
                    # What follows a failure usually fails for the same reason.
                    if failure and not self.failures:
                        self.failures.append(failure)
                if not launches:
                    self.running.pop(handle, None)

    def wait(self) -> None:
        with self._lock:
            newest = [launches[-1] for launches in self.running.values()]
        for launch in newest:
            launch.event.wait()

    def take_failure(self) -> BaseException | None:
        with self._lock:
            self.retire()
            failure = self.failures.popleft() if self.failures else None
            self.is_busy.value = bool(self.running)
            return failure
