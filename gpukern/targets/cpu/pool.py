"""The core's thread pool as the JIT uses it: it releases the GIL, and Ctrl-C stops a launch.

The functions above `ThreadPool` are native, in the subset of Python that `core/subset.py` defines.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import ctypes
import functools
import os
import sys
import threading
from collections.abc import Callable

from gpukern import config
from gpukern.core import pool
from gpukern.core.pool import HostKernel
from gpukern.core.subset import (
    Int32,
    Library,
    Ptr,
    Struct,
    Words,
    native,
    pointer,
    stack,
    static,
)
from gpukern.drivers.native import Object, load_native, python, python_callable
from gpukern.locks import compiler_lock
from gpukern.runtime.device import NativeEntry

_IS_WINDOWS = sys.platform == "win32"
_LONG_MASK = 2**32 - 1 if _IS_WINDOWS else -1
_ACTION_WORDS = 32
"""Room for a `struct sigaction`, whose first field is the handler on Linux, macOS and the BSDs."""


class libc(Library):
    sigaction: Callable[[Int32, Words, Words], Int32]


class _Interrupts(Struct):
    main_thread: int
    get_handler: Object
    """A function that gives Python's handler for SIGINT."""
    default_handler: Object
    watched: Ptr[Int32]
    """The site in the mailbox of the launch that Ctrl-C would stop, or null."""
    running: int
    """The signal handlers that may be using `watched`."""


_interrupts = static(_Interrupts)


def start(kernel: HostKernel, frame: Words, queue: int) -> Int32:
    """The `NativeEntry` of every program. It declines the first launch that needs workers."""
    work = pool.work_of(kernel, frame)
    saved = stack(int, _ACTION_WORDS)
    is_watched = False
    thread = 0
    if work > pool.TINY_WORK and pool.lacks_workers(kernel, frame):
        return NativeEntry.DECLINED
    if work > pool.TINY_WORK and queue != NativeEntry.WITHOUT_GIL:
        is_watched = work > pool.LONG_WORK and _interrupt_would_raise()
        if is_watched:
            _watch(pool.site_of(frame), saved)
        thread = python.PyEval_SaveThread()
    status = pool.run_on_pool(kernel, frame, pointer(0), 0)
    if is_watched:
        _unwatch(saved)
    if thread:
        python.PyEval_RestoreThread(thread)
    return status


def series(body: Callable[[int, int], Int32], argument: int, mailbox: Ptr[Int32]) -> Int32:
    """The `NativeEntry.series` of every program."""
    saved = stack(int, _ACTION_WORDS)
    is_watched = _interrupt_would_raise()
    if is_watched:
        _watch(mailbox, saved)
    thread = python.PyEval_SaveThread()
    status = body(argument, NativeEntry.WITHOUT_GIL)
    if is_watched:
        _unwatch(saved)
    python.PyEval_RestoreThread(thread)
    return status


def reset(main_thread: int, get_handler: Object, default_handler: Object) -> None:
    """Prepares for a first launch, in this process or in a forked child."""
    pool.forget_workers()
    _interrupts.main_thread = main_thread
    _interrupts.get_handler = get_handler
    _interrupts.default_handler = default_handler
    _interrupts.watched = pointer(0)
    _interrupts.running = 0


def _interrupt_would_raise() -> bool:
    """Under another handler, or in another thread, a program would go on with half its results."""
    if (python.PyThread_get_thread_ident() - _interrupts.main_thread) & _LONG_MASK:
        return False
    handler = python.PyObject_CallNoArgs(_interrupts.get_handler)
    python.PyErr_Clear()
    python.Py_DecRef(handler)
    return handler == _interrupts.default_handler


def _watch(site: Ptr[Int32], saved: Words) -> None:
    """Makes Ctrl-C stop a launch, and keeps the signal's earlier action in `saved`."""
    native.atomic_store(_interrupts.watched, site)
    if _IS_WINDOWS:
        saved[0] = python.PyOS_setsig(_signal.SIGINT, _on_interrupt)
    else:
        action = stack(int, _ACTION_WORDS)
        for word in range(_ACTION_WORDS):
            action[word] = 0
        action[0] = pointer(_on_interrupt)
        libc.sigaction(_signal.SIGINT, action, saved)


def _unwatch(saved: Words) -> None:
    if _IS_WINDOWS:
        python.PyOS_setsig(_signal.SIGINT, saved[0])
    else:
        libc.sigaction(_signal.SIGINT, saved, pointer(0))
    native.atomic_store(_interrupts.watched, pointer(0))
    while native.atomic_load(_interrupts.running):
        native.spin_hint()


def _on_interrupt(signal: Int32) -> None:
    native.atomic_add(_interrupts.running, 1)
    python.PyErr_SetInterruptEx(signal)
    site = native.atomic_load(_interrupts.watched)
    if site:
        native.compare_and_swap(site[0], 0, pool.INTERRUPTED)
    native.atomic_add(_interrupts.running, -1)


EXPORTS: tuple[Callable[..., object], ...] = start, series, reset, pool.start_workers


class ThreadPool:
    """There is one, which `the_pool` gives, and it lasts as long as the process."""

    threads: int
    """The workers and the caller, or zero before a launch has needed them."""

    def __init__(self) -> None:
        # A first result may be waiting for this, and little of a launch's time is spent in it.
        self._addresses = load_native(*EXPORTS, level=0)
        self.entry, self.series = self._addresses[start], self._addresses[series]
        self._start = python_callable(self.entry, 3)
        self._get_handler = functools.partial(_signal.getsignal, _signal.SIGINT)
        self._reset(threading.main_thread().ident or 0)
        # Daemon threads may launch while the interpreter shuts down.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=lambda: self._reset(threading.get_ident()))

    def run(self, kernel: int, frame: int) -> int:
        """Runs a launch, given the addresses of a `HostKernel` and a frame. Gives its status."""
        while (status := self._start(kernel, frame, 0)) == NativeEntry.DECLINED:
            self.start_workers()
        return status

    def start_workers(self) -> None:
        with compiler_lock:
            if not self.threads:
                self.threads = config.thread_count()
                python_callable(self._addresses[pool.start_workers], 1)(self.threads)

    def _reset(self, main_thread: int) -> None:
        self.threads = 0
        handlers = id(self._get_handler), id(_signal.default_int_handler)
        python_callable(self._addresses[reset], 3)(main_thread, *handlers)


def the_pool() -> ThreadPool:
    if not _pool.cache_info().currsize:
        with compiler_lock:
            return _pool()
    return _pool()


_pool = functools.cache(ThreadPool)
