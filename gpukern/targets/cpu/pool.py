"""Builds the native thread pool of `pool.ll`, starts its workers, and resets it after a fork."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import ctypes
import functools
import os
import platform
import string
import sys
import threading

import numpy as np

from gpukern import config
from gpukern.drivers.host_code import load_python_extension, packaged_text
from gpukern.locks import compiler_lock
from gpukern.runtime.device import NativeEntry
from gpukern.signature import Word
from gpukern.targets.cpu.pool_system import system_text

FAILED, OUT_OF_MEMORY = 1, 2
"""The statuses of a launch."""
INTERRUPTED = 2**32 - 1
"""The site that Ctrl-C puts in a mailbox."""

# Work is counted in vector instructions, of which a core runs a few thousand in a microsecond.
POLICY = {
    "TINY_WORK": 4_000,  # Up to this, releasing the GIL would be a good part of the launch.
    "SHARED_WORK": 30_000,  # Above this, a second thread repays its waking.
    "LONG_WORK": 50_000_000,  # Above this, somebody may have time to press Ctrl-C.
    "LEAST_CHUNK_WORK": 4_000,
    "MOST_CHUNK_WORK": 20_000_000,  # A failure or an interrupt is noticed between chunks.
    "MOST_UNKNOWN_BLOCKS": 1024,
    "MOST_PARTS": 24,  # They take 128 bytes each, and the job must fit one page of the stack.
    "SHARES_PER_THREAD": 8,
    "DEAR_CHUNKS_PER_THREAD": 4,  # For a kernel that loses more to short chunks than to waiting.
    "SPIN_NANOSECONDS": 100_000,
}
_SEAT_WORDS = 16

_address = ctypes.c_void_p
_Start = ctypes.PYFUNCTYPE(ctypes.c_int32, _address, _address, _address)
_new_lock = ctypes.PYFUNCTYPE(_address)(("PyThread_allocate_lock", ctypes.pythonapi))
_acquire = ctypes.PYFUNCTYPE(ctypes.c_int, _address, ctypes.c_int)(
    ("PyThread_acquire_lock", ctypes.pythonapi)
)
_new_thread = ctypes.PYFUNCTYPE(ctypes.c_long, _address, _address)(
    ("PyThread_start_new_thread", ctypes.pythonapi)
)


def pool_text(system: str = sys.platform, machine: str = platform.machine()) -> str:
    text = packaged_text(__package__, "pool.ll") + system_text(system, machine)
    return string.Template(text).substitute(
        POLICY,
        SHARED_BYTES=Word.SHARED_BYTES.value,
        MAILBOX=Word.MAILBOX.value,
        DECLINED=NativeEntry.DECLINED,
        FAILED=FAILED,
        OUT_OF_MEMORY=OUT_OF_MEMORY,
        SIGINT=_signal.SIGINT,
        long="i32" if system == "win32" else "i64",
    )


class Pool:
    """There is one, which `the_pool` gives, and it lasts as long as the process."""

    def __init__(self) -> None:
        self._symbols = load_python_extension(pool_text()).symbols
        self.entry = self._symbols["start"]
        self._start = _Start(self.entry)
        self._failures = threading.local()
        self._set("failures", id(self._failures))
        self._set("get_handler", id(_signal.getsignal))
        self._set("default_handler", id(_signal.default_int_handler))
        self._set("main_thread", threading.main_thread().ident or 0)
        # Workers and daemon threads may use the seats while the interpreter shuts down.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forget_workers)

    def run(self, context: int, frame: int) -> int:
        while (status := self._start(context, frame, None)) == NativeEntry.DECLINED:
            self._start_workers()
        return int(status)

    def last_mailbox(self) -> list[int]:
        """That of the launch which has just failed in this thread."""
        return list(np.frombuffer(self._failures.mailbox, np.uint64).tolist())

    @property
    def threads(self) -> int:
        """The workers and the caller, or zero before a launch has needed them."""
        return ctypes.c_uint64.from_address(self._symbols["threads"]).value

    def _start_workers(self) -> None:
        with compiler_lock:
            if self.threads:
                return
            seats = self._seats = np.zeros((config.thread_count(), _SEAT_WORDS), np.uint64)
            for number, seat in enumerate(seats):
                lock = _new_lock()
                _acquire(lock, 1)
                seat[1:3] = lock, number
            self._set("seats", seats.ctypes.data)
            self._set("threads", len(seats))
            # If the system refuses a thread, its seat stays empty and the others do its share.
            for seat in seats[1:]:
                _new_thread(self._symbols["worker"], seat.ctypes.data)

    def _forget_workers(self) -> None:
        for name in ("threads", "taken", "gate", "watched", "handlers"):
            self._set(name, 0)
        self._set("main_thread", threading.get_ident())

    def _set(self, name: str, value: int) -> None:
        ctypes.c_uint64.from_address(self._symbols[name]).value = value


def the_pool() -> Pool:
    if not _pool.cache_info().currsize:
        with compiler_lock:
            return _pool()
    return _pool()


_pool = functools.cache(Pool)
