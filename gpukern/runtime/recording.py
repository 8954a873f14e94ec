"""The hook by which a recorder takes the work that is meant for a device.

All such work comes to `jit/launch.py` or `jit/transfer.py`. While there is a recorder, they make a
launch of every copy and hand it each launch. Code that would go past them calls `leave` first.

There are two kinds. That of `gk.capture` defers the work. Those of `gk.grad` and `gk.jvp` run it,
each under the one that encloses it, and care only for the arrays that have derivatives. That of
`gk.jax.op` is of the second kind, and has JAX run the work, so its arrays have no memory.
"""

from __future__ import annotations

import itertools
import threading
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from types import CellType
from typing import Any, NoReturn, Protocol

from gpukern.runtime import staging
from gpukern.runtime.device import Buffer, Device, Launch, Producer, Queue, recorder
from gpukern.runtime.memory import HostMemory, PooledMemory
from gpukern.runtime.usage import Usage
from gpukern.runtime.views import View


class Lease(Usage):
    """The memory of an array that was made during a recording."""

    __slots__ = ("buffer", "is_set", "memory")

    def __init__(self, device: Device, memory: PooledMemory) -> None:
        super().__init__(device.default_queue())
        self.memory = memory
        self.buffer: Buffer = memory.buffer
        self.is_set = False
        """Whether the work that gives the array its values has been started."""


class Constant(PooledMemory):
    """Memory that holds host values as they were during a recording."""

    __slots__ = ()


class Placeholder(Producer):
    """Stands for memory that XLA will provide. Its address only tells it from others.

    It is the `producer` of its views too, which keeps every native plan from taking them.
    """

    _numbers = itertools.count()

    def __init__(self, nbytes: int) -> None:
        self.buffer = Buffer(1 << 62 | next(self._numbers) % (1 << 16) << 46, nbytes, None)

    def synchronize(self, queue: Queue | None = None) -> NoReturn:
        raise ValueError(
            "an array that was made inside a @gk.jax.op has no memory outside it. Return it from "
            "the operator, alone or in a pytree, and use the JAX array that this gives"
        )

    precede = follow = synchronize


class Recorded:
    """A number that may have a derivative. Kernels take its `value`, and array operations its
    `cell`: a read-only 0-d array on a device, whose shadow holds the derivative.
    """

    __slots__ = ("cell", "value")
    __gpukern_recorded__ = True
    """For the front end, which imports nothing of the runtime."""

    def __init__(self, value: Any, cell: View) -> None:
        self.value, self.cell = value, cell


class Recorder(Protocol):
    defers: bool
    """Whether it is a `Capture`, or else a `Tracker`."""

    def is_recording(self) -> bool:
        """A thread or a task may inherit the context variable, and even outlive the recording."""

    def allocate(
        self, device: Device, nbytes: int
    ) -> Lease | PooledMemory | HostMemory | Placeholder: ...

    def has_values(self, view: View) -> bool:
        """Whether an array's memory holds now what a launch that is recorded next will read."""

    def leave(self, action: str, remedy: str, views: Sequence[View] | None) -> None:
        """Is told of something that cannot be recorded, before it happens, and may raise."""


class Capture(Recorder, Protocol):
    """Keeps the work for later, so no array has its values."""

    def add(self, device: Device, launch: Launch, accesses: Sequence[tuple[View, bool]]) -> None:
        """Takes a launch in place of a queue, with its arrays and whether it writes each."""


class Tracker(Recorder, Protocol):
    """Runs the work, and follows the values that have derivatives."""

    thread: int | None

    def launch(self, *arguments: Any) -> None:
        """Takes the place of `jit.launch.launch`."""

    def assign(self, target: View, source: View) -> bool:
        """Makes a copy, and says so, unless it has to be a launch."""

    def multiply(self, a: View, b: View) -> View:
        """The product of two stacks of real matrices, which a library may compute."""

    def has_derivative(self, view: View) -> bool: ...

    def element(self, view: View) -> Recorded:
        """The number in a 0-d view that has a derivative."""

    def note_use(self, view: View, writes: bool) -> None:
        """Is told of an access that goes past it, and on which no derivative depends."""

    def note_other_thread(self, view: View, writes: bool) -> None:
        """Raises if another thread's access would make a derivative wrong."""


class Tracer(Tracker, Protocol):
    """Turns the work into JAX's operations. The owner of each of its arrays is a `Placeholder`."""

    is_symbolic: bool

    def view_of(self, array: Any) -> View:
        """A read-only view that stands for a JAX array."""

    def as_number(self, value: object) -> Recorded | None:
        """What stands for a JAX array without axes. Only the type of its `value` has a meaning."""

    def detached(self, view: View) -> View:
        """A copy that has no derivative."""


trackers = CellType(())
"""Those of every thread. While there are any, no thread takes a shortcut."""
exported: weakref.WeakSet[Any] = weakref.WeakSet()
"""The memory that other libraries have been given, and so may use unseen."""


def active() -> Recorder | None:
    found: Recorder | None = recorder.get()
    return found if found is not None and found.is_recording() else None


def capturing() -> Capture | None:
    found: Capture | None = recorder.get()
    return found if found is not None and found.defers and found.is_recording() else None


def tracking() -> Tracker | None:
    found: Tracker | None = recorder.get()
    return found if found is not None and not found.defers and found.is_recording() else None


def tracing() -> Tracer | None:
    found: Tracer | None = recorder.get()
    return found if found and hasattr(found, "is_symbolic") and found.is_recording() else None


def require_memory(views: Iterable[View]) -> None:
    """For work that is about to be done, on arrays that may have outlived a `Tracer`."""
    for view in views:
        if type(view.owner) is Placeholder:
            view.owner.synchronize()


def has_derivative(view: View) -> bool:
    if (found := tracking()) and found.has_derivative(view):
        return True
    if trackers.cell_contents:
        announce_to_other_threads([(view, False)])
    return False


def leave(action: str, remedy: str, views: Sequence[View] | None = ()) -> None:
    """Announces what cannot be recorded. `action` is the subject of a sentence, as "waiting" is.

    A capture refuses it, with the `remedy`. A tracker does if it reads `views` that have
    derivatives, or if they are `None`, for work that might use any array.
    """
    if found := active():
        found.leave(action, remedy, views)
    require_memory(views or ())
    if views and trackers.cell_contents:
        announce_to_other_threads((view, False) for view in views)


def announce_to_other_threads(accesses: Iterable[tuple[View, bool]]) -> None:
    own = threading.get_ident()
    if others := [each for each in trackers.cell_contents if each.thread != own]:
        for (view, writes), tracker in itertools.product(accesses, others):
            tracker.note_other_thread(view, writes)


def announce_write(view: View) -> None:
    """For an array without a derivative, which other code is about to be able to write."""
    if found := tracking():
        found.note_use(view, True)
    require_memory([view])
    if trackers.cell_contents:
        announce_to_other_threads([(view, True)])


def announce_export(view: View) -> None:
    remedy = "Its work would be done once, now. Use a kernel, or do that after graph.launch()."
    leave("handing a device array to another library", remedy, [view])
    announce_write(view)
    if isinstance(view.owner, Usage | HostMemory):
        exported.add(view.owner)


@contextmanager
def lending(views: Sequence[View]) -> Iterator[None]:
    """For a block that exports arrays to a library which keeps none of them."""
    owners = [view.owner for view in views if isinstance(view.owner, Usage)]
    private = [owner for owner in owners if owner not in exported]
    try:
        yield
    finally:
        exported.difference_update(private)


def announce_host_result() -> None:
    remedy = "Move the arrays with gk.to_device(x), or do this outside the capture."
    leave("an operation whose result is a host array", remedy)


@contextmanager
def untracked(view: View) -> Iterator[None]:
    """For a block that only reads a view, and to which its derivative does not matter."""
    if found := tracking():
        found.note_use(view, False)
    require_memory([view])
    token = recorder.set(capturing())
    try:
        yield
    finally:
        recorder.reset(token)


def constant(view: View, device: Device) -> View:
    """A read-only copy of a host array, with the same strides, which is made now and not recorded.

    So a recorded launch that reads it sees the values that the array had during the recording.
    """
    source = view.span_in_host()
    memory = Constant(device, source.size)
    staging.write(device, memory.buffer, 0, source, device.default_queue())
    address = memory.buffer.address + view.address - view.span()[0]
    return View(device, address, view.shape, view.strides, view.dtype, False, memory, memory.buffer)
