"""What the pool needs of Windows. `posix.py` has the same functions, and describes them."""

from __future__ import annotations

from collections.abc import Callable

from gpukern.core.posix import Monitor
from gpukern.core.subset import Int32, Library, Words, native, stack

_FOREVER = -1


class kernel32(Library):
    GetSystemTimePreciseAsFileTime: Callable[[Words], None]
    CreateThread: Callable[[int, int, object, object, Int32, int], int]
    AcquireSRWLockExclusive: Callable[[Words], None]
    ReleaseSRWLockExclusive: Callable[[Words], None]
    SleepConditionVariableSRW: Callable[[Words, Words, Int32, Int32], Int32]
    WakeConditionVariable: Callable[[Words], None]


def nanoseconds() -> int:
    ticks = stack(int, 1)
    kernel32.GetSystemTimePreciseAsFileTime(ticks)
    return ticks[0] * 100


def start_thread(function: object, argument: object) -> None:
    kernel32.CreateThread(0, 0, function, argument, 0, 0)


def initialise(monitor: Monitor) -> None:
    """Zeros are a free lock and a condition that nobody waits for."""


def lock(monitor: Monitor) -> None:
    kernel32.AcquireSRWLockExclusive(native.address_of(monitor.mutex))


def unlock(monitor: Monitor) -> None:
    kernel32.ReleaseSRWLockExclusive(native.address_of(monitor.mutex))


def wait(monitor: Monitor) -> None:
    mutex = native.address_of(monitor.mutex)
    kernel32.SleepConditionVariableSRW(native.address_of(monitor.condition), mutex, _FOREVER, 0)


def notify(monitor: Monitor) -> None:
    kernel32.WakeConditionVariable(native.address_of(monitor.condition))
