"""What each target's device half provides: memory, streams, events and loaded programs."""

from __future__ import annotations

import sys
import threading
from abc import ABC, abstractmethod
from array import array
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextvars import ContextVar
from types import SimpleNamespace
from typing import Any, NamedTuple, Self, TextIO

import numpy as np
from numpy.typing import NDArray

from gpukern.artifact import Artifact
from gpukern.errors import Triple
from gpukern.structs import dataclass


@dataclass(frozen=True, eq=False)
class Buffer:
    """Device memory, which lives as long as `handle` does.

    Where the driver shows no addresses the device invents them, each buffer its own range, aligned
    to 256 bytes: overlap and offsets are worked out in the same way everywhere.
    """

    address: int
    nbytes: int
    handle: Any


class Producer(ABC):
    """Whatever enqueues work on an array: a queue, or a library that does not show its own."""

    @property
    def key(self) -> Hashable:
        """Equal for two objects that stand for the same queue."""
        return id(self)

    def is_same(self, queue: Queue) -> bool:
        return self is queue

    def is_capturing(self) -> bool:
        """Whether work is being recorded into a graph instead of being run."""
        return False

    @abstractmethod
    def precede(self, queue: Queue) -> None:
        """Makes later work on a queue of the same device wait for the work enqueued here."""

    @abstractmethod
    def follow(self, queue: Queue) -> None:
        """Makes later work here wait for the work enqueued on a queue of the same device."""

    @abstractmethod
    def synchronize(self) -> None: ...


class Queue(Producer):
    """An ordered stream of work on one device."""

    handle: int = 0
    """The driver's own handle, for a native entry."""
    is_transient: bool = False
    """Whether the handle may mean another queue, or none, at another time or in another thread."""

    @property
    def key(self) -> Hashable:
        return (self.handle, threading.get_ident()) if self.is_transient else self.handle

    def is_same(self, queue: Queue) -> bool:
        return self.handle == queue.handle

    def precede(self, queue: Queue) -> None:
        if not self.is_same(queue):
            queue.wait(self.record())

    def follow(self, queue: Queue) -> None:
        queue.precede(self)

    @abstractmethod
    def record(self) -> Marker:
        """A marker that is reached once the work enqueued so far has finished."""

    @abstractmethod
    def wait(self, marker: Marker) -> None:
        """Makes later work on this queue wait for a marker of the same device."""

    def remembered(self) -> Producer:
        """What stands for the work enqueued so far, even once a transient handle has gone."""
        return self


class Marker(ABC):
    @abstractmethod
    def synchronize(self) -> None: ...

    @abstractmethod
    def is_reached(self) -> bool: ...

    @abstractmethod
    def seconds_since(self, earlier: Marker) -> float: ...


@dataclass(frozen=True)
class NativeEntry:
    """How the native launcher starts a program: `int32 start(context, int64 *frame, queue handle)`.

    It is called with the GIL held, and may release it. The frame points to an empty mailbox in
    host memory, unless the entry puts its device's own there. It returns zero; or `DECLINED`,
    having done nothing, so that the launch goes through Python; or a status for `Program.fail`.
    """

    start: int
    context: int
    takes_host_arrays: bool = False
    """Whether the frame may hold addresses of host arrays. It then waits for the kernel."""
    series: int = 0
    """If not null, `int32 series(body, argument, mailbox)`, the same for all of a device's
    programs. It gives `body(argument, queue handle)`, which may start any number of them with that
    handle and mailbox. The GIL is released, and Ctrl-C watched for, once for them all.
    """

    DECLINED = -1
    WITHOUT_GIL = 1
    """On the host, the queue handle of a caller that does not hold the GIL. Any other's is 0."""


class BlockLimitError(ValueError):
    """A block has more threads than the driver allows this kernel. Nothing has been run."""

    def __init__(self, message: str, limit: int = 0) -> None:
        super().__init__(message)
        self.limit = limit


class Program(ABC):
    """An artifact loaded on a device."""

    artifact: Artifact
    native: NativeEntry | None = None
    max_threads: int = 1024
    """In a block of this kernel, which a driver may hold below the limit of the device."""

    @abstractmethod
    def launch(self, frame: list[int], buffers: Mapping[int, Buffer], queue: Queue) -> None:
        """Starts the kernel on a frame that passes its guards and the device's limits.

        `buffers` holds the memory behind each address in the frame, by word, empty arrays aside,
        and must outlive the run. If the kernel prints, the caller provides the log in the same way.
        A failure in the kernel is raised here or by a later `Device.check`.
        """

    def run(self, frame: list[int], buffers: Mapping[int, Buffer], queue: Queue) -> None:
        """Launches and waits. A failure that this does not raise is left for `Device.check`.

        A device that can tell whose a failure is raises it here, so that no other thread takes it.
        """
        try:
            self.launch(frame, buffers, queue)
        finally:
            queue.synchronize()

    def fail(self, status: int, mailbox: Sequence[int]) -> None:
        """Raises the exception that a native entry's status and the mailbox stand for."""
        raise NotImplementedError

    def native_if_brief(self) -> NativeEntry | None:
        """The native entry for a launch that is known to take some microseconds."""
        return self.native

    def native_for(self, buffers: Mapping[int, Buffer]) -> NativeEntry | None:
        """The native entry, if it does all that a launch on these buffers needs."""
        return self.native

    def native_without_gil(self) -> NativeEntry:
        """An entry for any thread, on the host with the queue `WITHOUT_GIL`. The caller provides
        the mailbox and reads it, and on a GPU makes the device's context current.
        """
        raise NotImplementedError


class Launch(NamedTuple):
    """What `Program.launch` takes, kept to be started later."""

    program: Program
    frame: list[int]
    buffers: Mapping[int, Buffer]


class Device(ABC):
    """Something that runs kernels. Each exists once in a process, and serves all threads."""

    target: str
    index: int
    name: str
    is_gpu: bool
    arch: str
    """All that the target's code generator needs to know of the device."""
    max_threads_per_block: int
    max_block: Triple
    max_grid: Triple
    max_threads_per_axis: int = 2**63 - 1
    """The limit on grid times block along each axis."""
    max_shared_bytes: int
    """Static and dynamic together."""
    is_host: bool = False
    """Whether its addresses are this process's own, so that host arrays need no `Buffer`, and its
    work is done by the time a call returns."""
    ordinal: int = -1
    """The number by which CUDA or HIP knows it."""
    shortfalls: tuple[str, ...] = ()
    """Where its arithmetic falls short of the manual's, as clauses such as "flushes subnormals"."""

    def __repr__(self) -> str:
        return f"<gpukern device {self.target}:{self.index} {self.name!r}>"

    def __enter__(self) -> Self:
        """Makes this the current device of this thread, or of this asyncio task."""
        _outer.set((*_outer.get(), entered.get()))
        entered.set(self)
        return self

    def __exit__(self, *exception: object) -> None:
        *rest, previous = _outer.get()
        _outer.set(tuple(rest))
        entered.set(previous)

    @abstractmethod
    def load(self, artifact: Artifact) -> Program: ...

    @abstractmethod
    def allocate(self, nbytes: int) -> Buffer:
        """Uninitialised memory, ready on the default queue. Raises `MemoryError` if it must."""

    def borrow(self, memory: NDArray[np.uint8]) -> Buffer | None:
        """Contiguous host memory as a buffer at the same address, or `None` if it must be copied.

        Results are in that memory once the queue is synchronised.
        """
        return None

    @abstractmethod
    def write(self, buffer: Buffer, offset: int, data: NDArray[np.uint8], queue: Queue) -> None:
        """Copies contiguous host bytes in. `data` may be reused as soon as this returns."""

    @abstractmethod
    def read(self, buffer: Buffer, offset: int, data: NDArray[np.uint8], queue: Queue) -> None:
        """Copies bytes out, after the queue's earlier work, and waits for them."""

    @abstractmethod
    def default_queue(self) -> Queue:
        """The queue of a launch that names none; with CuPy, its current stream."""

    @abstractmethod
    def create_queue(self) -> Queue: ...

    def adopt_queue(self, stream: object) -> Queue | None:
        """Another library's stream as a queue of this device, if it is one."""
        return None

    def make_graph(self, launches: Sequence[Launch]) -> Callable[[Queue], None] | None:
        """A function that enqueues all the launches in one call, if the driver has graphs."""
        return None

    @abstractmethod
    def synchronize(self) -> None:
        """Waits for every queue."""

    def check(self) -> None:
        """Raises the failure of an earlier asynchronous launch, once, if there has been one.

        It costs next to nothing otherwise, and does not wait for running kernels.
        """
        return


entered: ContextVar[Device | None] = ContextVar("gpukern.device", default=None)
"""The device of the innermost `with` statement."""
recorder: ContextVar[Any] = ContextVar("gpukern.recorder", default=None)
"""The `Recorder` of `recording.py`, if there is one. No shortcut that goes past `jit/launch.py` or
`jit/transfer.py` may be taken while this is set."""
output: ContextVar[TextIO | None] = ContextVar("gpukern.output", default=None)
"""Takes what kernels print, in the place of `sys.stdout`."""
_outer: ContextVar[tuple[Device | None, ...]] = ContextVar("gpukern.outer_devices", default=())


def write_output(text: str) -> None:
    (output.get() or sys.stdout).write(text)


def host_bytes(address: int, nbytes: int, owner: object = None) -> NDArray[np.uint8]:
    """Host memory as an array, which keeps alive only the `owner` that it is given."""
    if not nbytes:
        return np.empty(0, np.uint8)
    interface = {"data": (address, False), "shape": (nbytes,), "typestr": "|u1", "version": 3}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner))


def frame_words(frame: Sequence[int]) -> array[int]:
    """A frame as the memory that native code reads, whose address is `buffer_info()[0]`."""
    try:
        return array("q", frame)
    except OverflowError:  # It holds a large unsigned number.
        return array("Q", [word % 2**64 for word in frame])
