"""Starts the kernels that CuPy has loaded, straight through the driver, and collects failures."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gpukern.artifact import Artifact
from gpukern.drivers.host_code import LoadedCode, compile_host_code, load_host_code
from gpukern.errors import KernelError
from gpukern.ir import Mailbox
from gpukern.runtime.device import Buffer, NativeEntry, Program, Queue, frame_words
from gpukern.signature import Word

if TYPE_CHECKING:
    from gpukern.drivers.cupy.device import CupyDevice

_SLAB_WORDS = 8192


@dataclass(frozen=True)
class Driver:
    """Functions of the vendor's library that CuPy does not offer to native code.

    A context is whatever selects a device for a thread: a handle in CUDA, an ordinal in HIP.
    """

    launch: Any
    get_context: Any
    set_context: Any
    exchange_capture_mode: Any


@dataclass(frozen=True)
class _Slab:
    memory: Any
    words: int
    owners: list[tuple[int, Artifact]]
    """The first word of each mailbox, and the code that uses it."""

    @property
    def used(self) -> int:
        start, artifact = self.owners[-1]
        return start + artifact.mailbox_words


class Mailboxes:
    """The mailboxes of a device's programs, side by side so that one copy reads them all.

    They share `flag`, a word of host memory that a failing thread sets. The device must be current.
    """

    def __init__(self, cuda: Any) -> None:
        self._cuda = cuda
        runtime = cuda.runtime
        address = runtime.hostAlloc(4, runtime.hostAllocMapped | runtime.hostAllocPortable)
        self.flag = ctypes.c_int32.from_address(address)
        self.flag.value = 0
        # Its own stream neither waits for the user's kernels nor joins a graph being captured.
        self._stream = cuda.Stream(non_blocking=True)
        self._slabs: list[_Slab] = []

    def add(self, artifact: Artifact) -> int:
        """The address of a new, empty mailbox."""
        words = artifact.mailbox_words
        if self._slabs and self._slabs[-1].used + words <= self._slabs[-1].words:
            slab, start = self._slabs[-1], self._slabs[-1].used
        else:
            # Not from the pool, whose free memory queued kernels may still be using.
            size = max(words, _SLAB_WORDS)
            slab, start = _Slab(self._cuda.Memory(8 * size), size, []), 0
            self._slabs.append(slab)
        slab.owners.append((start, artifact))
        address = int(slab.memory.ptr) + 8 * start
        self._empty(address, words)
        return address

    def collect(self) -> list[KernelError]:
        """Empties the mailboxes of an idle device, and gives what was in them."""
        self.flag.value = 0
        failures = []
        for slab in self._slabs:
            words = np.empty(slab.used, np.uint64)
            self._copy(words, slab.memory.ptr, to_host=True)
            for start, artifact in slab.owners:
                if words[start + Mailbox.SITE]:
                    self._empty(slab.memory.ptr + 8 * start, artifact.mailbox_words)
                    failures.append(
                        artifact.failure(words[start:][: artifact.mailbox_words].tolist())
                    )
        return [failure for failure in failures if failure is not None]

    def _empty(self, address: int, words: int) -> None:
        mailbox = np.zeros(words, np.uint64)
        mailbox[Mailbox.FLAG] = ctypes.addressof(self.flag)
        self._copy(mailbox, address, to_host=False)

    def _copy(self, words: NDArray[np.uint64], address: int, to_host: bool) -> None:
        runtime, host, stream = self._cuda.runtime, words.ctypes.data, self._stream.ptr
        if to_host:
            runtime.memcpyAsync(host, address, words.nbytes, runtime.memcpyDeviceToHost, stream)
        else:
            runtime.memcpyAsync(address, host, words.nbytes, runtime.memcpyHostToDevice, stream)
        self._stream.synchronize()


class CupyProgram(Program):
    def __init__(
        self,
        device: CupyDevice,
        artifact: Artifact,
        context: int,
        function: int,
        mailboxes: Mailboxes,
    ) -> None:
        self.device = device
        self.artifact = artifact
        driver = device.driver
        words = [slot.word for slot in artifact.slots if slot.word is not None]
        fields = {
            "launch": _address_of(driver.launch),
            "get_context": _address_of(driver.get_context),
            "set_context": _address_of(driver.set_context),
            "context": context,
            "function": function,
            "flag": ctypes.addressof(mailboxes.flag),
            "mailbox": mailboxes.add(artifact) if Word.MAILBOX in words else 0,
            "count": len(words),
        }
        self._table = frame_words([*(fields[name] for name in _FIELDS), *words])
        self.native = NativeEntry(_starter().symbols["start"], self._table.ctypes.data)
        self._start = functools.partial(_Start(self.native.start), self.native.context)

    def launch(self, frame: list[int], buffers: Mapping[int, Buffer], queue: Queue) -> None:
        words = frame_words(frame)
        while (status := self._start(words.ctypes.data, queue.handle)) == NativeEntry.DECLINED:
            self.device.check()
        if status:
            self.fail(status, ())

    def run(self, frame: list[int], buffers: Mapping[int, Buffer], queue: Queue) -> None:
        # Held, so that no other thread collects this launch's failure and leaves us with garbage.
        with self.device.lock:
            self.launch(frame, buffers, queue)
            queue.synchronize()
            self.device.check()

    def fail(self, status: int, mailbox: Sequence[int]) -> None:
        with self.device.active(f"launch {self.artifact.name}"):
            self.device.cuda.driver.check_status(status)


def _address_of(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


_Start = ctypes.PYFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p)

_FIELDS = {
    "launch": "ptr",
    "get_context": "ptr",
    "set_context": "ptr",
    "context": "i64",
    "function": "ptr",
    "flag": "ptr",
    "mailbox": "i64",
    "count": "i64",
}
"""A program's table. The frame word of each of its `count` parameters follows."""


@functools.cache
def _starter() -> LoadedCode:
    """The `NativeEntry` of every program. CUDA's launch and HIP's take the same arguments."""

    def read(name: str, element: str, base: str, word: int) -> str:
        return (
            f"%{name}.at = getelementptr i64, ptr %{base}, i64 {word}\n"
            f"%{name} = load {element}, ptr %{name}.at\n"
        )

    fields = "".join(read(*field, "table", word) for word, field in enumerate(_FIELDS.items()))
    sizes = range(Word.GRID, Word.SHARED_BYTES + 1)
    text = f"""
        declare ptr @PyEval_SaveThread()
        declare void @PyEval_RestoreThread(ptr)

        define i32 @start(ptr %table, ptr %frame, ptr %stream) {{
        entry:
            {fields}
            %current.at = alloca i64
            %flagged = load volatile i32, ptr %flag
            %clear = icmp eq i32 %flagged, 0
            br i1 %clear, label %begin, label %decline
        decline:
            ret i32 {NativeEntry.DECLINED}
        begin:
            %mailbox.word = getelementptr i64, ptr %frame, i64 {Word.MAILBOX:d}
            store i64 %mailbox, ptr %mailbox.word
            %words = getelementptr i64, ptr %table, i64 {len(_FIELDS)}
            %parameters = alloca ptr, i64 %count
            br label %test
        test:
            %position = phi i64 [0, %begin], [%next, %point]
            %more = icmp ult i64 %position, %count
            br i1 %more, label %point, label %look
        point:
            %word.at = getelementptr i64, ptr %words, i64 %position
            %word = load i64, ptr %word.at
            %argument = getelementptr i64, ptr %frame, i64 %word
            %parameter = getelementptr ptr, ptr %parameters, i64 %position
            store ptr %argument, ptr %parameter
            %next = add i64 %position, 1
            br label %test
        look:
            {"".join(read(f"size{word}", "i32", "frame", word) for word in sizes)}
            ; A launch blocks while the queue is full, perhaps behind a callback written in Python.
            %thread = call ptr @PyEval_SaveThread()
            store i64 0, ptr %current.at
            call i32 %get_context(ptr %current.at)
            %current = load i64, ptr %current.at
            %foreign = icmp ne i64 %current, %context
            br i1 %foreign, label %enter, label %run
        enter:
            call i32 %set_context(i64 %context)
            br label %run
        run:
            %status = call i32 %launch(
                ptr %function, {", ".join(f"i32 %size{word}" for word in sizes)},
                ptr %stream, ptr %parameters, ptr null)
            br i1 %foreign, label %leave, label %done
        leave:
            call i32 %set_context(i64 %current)
            br label %done
        done:
            call void @PyEval_RestoreThread(ptr %thread)
            ret i32 %status
        }}
    """
    names = "PyEval_SaveThread", "PyEval_RestoreThread"
    imports = {name: _address_of(getattr(ctypes.pythonapi, name)) for name in names}
    return load_host_code(compile_host_code(text), ["start"], imports)
