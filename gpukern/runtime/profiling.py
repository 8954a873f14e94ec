"""Times the kernels, copies and compilations of all threads while a `Profile` is entered."""

from __future__ import annotations

import contextlib
import threading
import time
from collections import deque
from collections.abc import Iterator
from types import CellType
from typing import NamedTuple, Self

from gpukern.runtime.device import Device, Marker, Queue

KERNEL, COPY, COMPILATION = "kernel", "copy", "compilation"
TO_DEVICE, TO_HOST = "to device", "to host"

active = CellType(None)
"""The innermost profile, in a cell so that the native launcher can see it and stand aside."""

_PENDING = 1024
_UNTIMED = contextlib.nullcontext()


class Activity(NamedTuple):
    kind: str
    name: str
    device: Device


class Total(NamedTuple):
    calls: int = 0
    seconds: float = 0
    nbytes: int = 0


class Profile:
    """Work on a queue is timed by the device's own events, and is not waited for until the end."""

    def __init__(self) -> None:
        self.totals: dict[Activity, Total] = {}
        self._pending: deque[tuple[Activity, int, Marker, Marker]] = deque()
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        self._outer, active.cell_contents = active.cell_contents, self
        return self

    def __exit__(self, *exception: object) -> None:
        active.cell_contents = self._outer
        self._settle(leaving=0)

    @contextlib.contextmanager
    def time(self, activity: Activity, queue: Queue | None, nbytes: int) -> Iterator[None]:
        if queue is None:
            began = time.perf_counter()
            yield
            with self._lock:
                self._add(activity, time.perf_counter() - began, nbytes)
        else:
            start = queue.record()
            yield
            self._pending.append((activity, nbytes, start, queue.record()))
            self._settle(leaving=_PENDING)

    def _settle(self, leaving: int) -> None:
        with self._lock:
            while len(self._pending) > leaving:
                activity, nbytes, start, end = self._pending.popleft()
                end.synchronize()
                self._add(activity, end.seconds_since(start), nbytes)

    def _add(self, activity: Activity, seconds: float, nbytes: int) -> None:
        old = self.totals.get(activity, Total())
        self.totals[activity] = Total(old.calls + 1, old.seconds + seconds, old.nbytes + nbytes)


def timed(
    kind: str, name: str, device: Device, queue: Queue | None = None, nbytes: int = 0
) -> contextlib.AbstractContextManager[None]:
    """Times a block for the active profile, if there is one: on a queue, or else on the host."""
    profile: Profile | None = active.cell_contents
    return profile.time(Activity(kind, name, device), queue, nbytes) if profile else _UNTIMED
