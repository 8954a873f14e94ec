"""What the pool needs of Linux and macOS. `windows.py` has the same functions."""

from __future__ import annotations

from collections.abc import Callable

from gpukern.core.subset import Int32, Library, Padded, Struct, Words, native, stack

_STACK_BYTES = 8 << 20  # The default is 512 KiB on macOS, and less with musl.


class libc(Library):
    clock_gettime: Callable[[Int32, Words], Int32]
    pthread_attr_init: Callable[[Words], Int32]
    pthread_attr_setstacksize: Callable[[Words, int], Int32]
    pthread_create: Callable[[Words, Words, object, object], Int32]
    pthread_mutex_init: Callable[[Words, int], Int32]
    pthread_mutex_lock: Callable[[Words], Int32]
    pthread_mutex_unlock: Callable[[Words], Int32]
    pthread_cond_init: Callable[[Words, int], Int32]
    pthread_cond_wait: Callable[[Words, Words], Int32]
    pthread_cond_signal: Callable[[Words], Int32]


class Monitor(Struct):
    """A mutex and a condition variable."""

    mutex: Padded
    condition: Padded


def nanoseconds() -> int:
    """The time of day, which may jump."""
    time = stack(int, 2)
    libc.clock_gettime(0, time)
    return time[0] * 1_000_000_000 + time[1]


def start_thread(function: object, argument: object) -> None:
    """Starts a thread that never ends, unless the system refuses one."""
    attributes = stack(int, 16)
    libc.pthread_attr_init(attributes)
    libc.pthread_attr_setstacksize(attributes, _STACK_BYTES)
    libc.pthread_create(stack(int, 1), attributes, function, argument)


def initialise(monitor: Monitor) -> None:
    libc.pthread_mutex_init(native.address_of(monitor.mutex), 0)
    libc.pthread_cond_init(native.address_of(monitor.condition), 0)


def lock(monitor: Monitor) -> None:
    libc.pthread_mutex_lock(native.address_of(monitor.mutex))


def unlock(monitor: Monitor) -> None:
    libc.pthread_mutex_unlock(native.address_of(monitor.mutex))


def wait(monitor: Monitor) -> None:
    """Releases the lock and sleeps, until `notify` or for no reason, then takes the lock again."""
    libc.pthread_cond_wait(native.address_of(monitor.condition), native.address_of(monitor.mutex))


def notify(monitor: Monitor) -> None:
    libc.pthread_cond_signal(native.address_of(monitor.condition))
