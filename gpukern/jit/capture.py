"""`gk.capture`: records the work on a device as a graph, which can be launched many times."""

from __future__ import annotations

import operator
import sys
import threading
import traceback
import weakref
from collections import defaultdict
from collections.abc import Sequence
from typing import NoReturn, Self

from gpukern.errors import DeviceError, KernelError, Span, users_line, warn
from gpukern.jit import devices
from gpukern.jit.replay import Replay
from gpukern.jit.streams import queue_of
from gpukern.runtime import profiling, recording, tensors
from gpukern.runtime.device import Device, Launch, recorder
from gpukern.runtime.memory import HostMemory, PooledMemory
from gpukern.runtime.recording import Lease
from gpukern.runtime.usage import ordered
from gpukern.runtime.views import View
from gpukern.structs import dataclass


def capture() -> Graph:
    """In `with gk.capture() as graph:`, launches and operations on device arrays are recorded.

    None of them runs until `graph.launch()`. A replay repeats the work on the same memory, and not
    the Python, so update arrays in place: `x += 1`, and not `x = x + 1`.

    >>> import gpukern as gk
    >>> x = gk.to_device([1, 2])
    >>> with gk.capture() as graph:
    ...     x *= 2
    >>> x.numpy().tolist()
    [1, 2]
    >>> graph.launch(repeat=3)
    >>> x.numpy().tolist()
    [8, 16]
    """
    return Graph()


class Graph:
    """The work of one `with gk.capture()` block. It keeps its arrays and its code alive."""

    def __init__(self) -> None:
        self._recording: _Recording | None = None
        self._obstacle: str | None = "has not been recorded; write `with gk.capture() as graph:`"
        """Why it cannot be launched."""
        self._is_new = True
        self._device: Device | None = None
        self._replay: Replay | None = None
        self._accesses: list[tuple[View, bool]] = []
        self._written_tensors: list[object] = []
        self._unset: list[Lease] = []
        self._mistake: str | None = None
        """A warning for when it is repeated."""
        self._length = self._replays = 0

    def __repr__(self) -> str:
        if self._obstacle:
            return "<gpukern graph, unfinished>"
        place = f" on {devices.label(self._device)}" if self._device else ""
        return f"<gpukern graph of {self._length} launch{'es' * (self._length != 1)}{place}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a graph cannot be copied or pickled, as it holds addresses; capture again")

    def __enter__(self) -> Self:
        what = "another capture" if recording.capturing() else "a capture"
        recording.leave(what, "Leave out the inner one, or end the outer one first.", None)
        if _is_in_fused_function():
            raise RuntimeError(
                "gk.capture() cannot begin in a fused function, which puts off its work; "
                "call the function inside the capture"
            )
        if not self._is_new:
            raise RuntimeError("a graph is recorded only once; call gk.capture() for another")
        self._is_new, self._obstacle = False, "is still being recorded; launch it after the block"
        self._recording = _Recording()
        self._token = recorder.set(self._recording)
        return self

    def __exit__(self, kind: object, *exception: object) -> None:
        recorded, self._recording = self._recording, None
        assert recorded is not None
        recorder.reset(self._token)
        self._obstacle = "is incomplete, since its block ended with an exception; capture it again"
        try:
            if kind is None:
                self._take(recorded)
                self._obstacle = None
        finally:
            recorded.close()

    def _take(self, recorded: _Recording) -> None:
        self._mistake = recorded.find_rebinding()
        self._accesses = accesses = recorded.accesses()
        written = [view.owner for view, writes in accesses if writes]
        self._unset = [*recorded.survivors(), *(x for x in written if isinstance(x, Lease))]
        self._written_tensors = [*filter(tensors.is_tensor, written)]
        self._device, self._length = recorded.device, len(recorded.launches)
        if recorded.device:
            self._replay = Replay(recorded.device, recorded.launches)

    def launch(self, repeat: int = 1, stream: object = None) -> None:
        """Does the recorded work `repeat` times. As a kernel's launch may, it can return early.

        >>> import gpukern as gk
        >>> x = gk.zeros(2, int)
        >>> with gk.capture() as graph:
        ...     squares = x * x
        >>> x[...] = [3, 4]
        >>> graph.launch()
        >>> squares.numpy().tolist()
        [9, 16]
        """
        if self._obstacle:
            raise RuntimeError(f"the graph {self._obstacle}")
        repeat = _read_repeat(repeat)
        recording.leave(
            "launching a graph", "Run the code that it was recorded from instead.", None
        )
        device = self._device
        queue = device and queue_of(stream, device)
        if not repeat:
            return
        if recording.trackers.cell_contents:
            recording.announce_to_other_threads(self._accesses)
        self._prepare(repeat)
        if not (self._replay and device and queue):
            return
        try:
            device.check()
            if device.is_host and not profiling.active.cell_contents:
                self._replay.run(repeat, queue)
                return
            with (
                ordered(queue, self._accesses),
                profiling.timed(profiling.KERNEL, "graph", device, queue),
            ):
                self._replay.run(repeat, queue)
        except KernelError as error:
            raise error.with_traceback(None) from None

    def _prepare(self, repeat: int) -> None:
        self._replays += repeat
        if self._mistake and self._replays > 1:
            message, self._mistake = self._mistake, None
            warn(message, UserWarning)
        for tensor in self._written_tensors:
            tensors.check_write(tensor, "a tensor of the graph")
            tensors.announce_write(tensor, "a tensor of a graph")
        for lease in self._unset:
            lease.is_set = True
        self._unset = []


def _is_in_fused_function() -> bool:
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    return any(frame.f_globals.get("__name__") == "gpukern.fusion.function" for frame in frames)


def _read_repeat(repeat: int) -> int:
    if isinstance(repeat, bool) or not hasattr(repeat, "__index__"):
        raise TypeError(f"repeat must be an integer, not {repeat!r}")
    if (count := operator.index(repeat)) < 0:
        raise ValueError(f"repeat must not be negative, and is {count}")
    return count


@dataclass
class _Use:
    """How a graph uses the memory of one owner."""

    view: View
    writes: bool
    first: Span | None
    """Where it is first used, if it is a device array from before the recording."""


class _Recording:
    """The `Recorder` of a graph. Launches are replayed in order, so the memory of an array that
    has died can go straight to the next that is made.
    """

    defers = True

    def __init__(self) -> None:
        self.device: Device | None = None
        self.launches: list[Launch] = []
        self._thread: int | None = threading.get_ident()
        self._uses: dict[object, _Use] = {}
        self._leases: dict[weakref.ref[Lease], tuple[Device, int, PooledMemory]] = {}
        """The arrays that were made inside and are alive, each with its size."""
        self._spare: defaultdict[tuple[Device, int], list[PooledMemory]] = defaultdict(list)

    def is_recording(self) -> bool:
        return self._thread == threading.get_ident()

    def add(self, device: Device, launch: Launch, accesses: Sequence[tuple[View, bool]]) -> None:
        self.device = self.device or device
        if device is not self.device:
            self.leave(
                f"work on a second device, {devices.label(device)},",
                f"This graph is for {devices.label(self.device)}; capture one for each device.",
            )
        self.launches.append(launch)
        for view, writes in accesses:
            owner = view.owner
            is_own = isinstance(owner, Lease) and weakref.ref(owner) in self._leases
            if is_own:  # The graph holds only the memory, so that the array can die.
                assert isinstance(owner, Lease)
                owner = owner.memory
            key = id(owner), view.producer and view.producer.key
            if key not in self._uses:
                is_input = not is_own and type(owner) in (HostMemory, PooledMemory, Lease)
                first = users_line() if is_input else None
                self._uses[key] = _Use(view._replace(owner=owner), False, first)
            self._uses[key].writes |= writes

    def allocate(self, device: Device, nbytes: int) -> Lease:
        spare = self._spare[device, nbytes]
        lease = Lease(device, spare.pop() if spare else PooledMemory(device, nbytes))
        self._leases[weakref.ref(lease, self._release)] = device, nbytes, lease.memory
        return lease

    def has_values(self, view: View) -> bool:
        owner = view.owner
        if isinstance(owner, Lease) and weakref.ref(owner) in self._leases:
            owner = owner.memory
        elif isinstance(owner, Lease) and not owner.is_set:
            return False
        written = [use.view.owner for use in self._uses.values() if use.writes]
        # Memory that another library reaches may have other owners.
        if _is_private(owner):
            return not any(each is owner for each in written)
        return all(map(_is_private, written))

    def _release(self, lease: weakref.ref[Lease]) -> None:
        if found := self._leases.pop(lease, None):
            device, nbytes, memory = found
            self._spare[device, nbytes].append(memory)

    def leave(self, action: str, remedy: str, views: object = ()) -> NoReturn:
        lines = f"{action} cannot be recorded by gk.capture()", _excerpt(users_line()), remedy
        raise DeviceError("\n".join(filter(None, lines)))

    def survivors(self) -> list[Lease]:
        return [lease for reference in list(self._leases) if (lease := reference())]

    def accesses(self) -> list[tuple[View, bool]]:
        """What a replay must be ordered with: the memory, and the arrays that still have it."""
        leases = {id(lease.memory): lease for lease in self.survivors()}
        found = [(use.view, use.writes) for use in self._uses.values()]
        return found + [
            (view._replace(owner=leases[id(view.owner)]), writes)
            for view, writes in found
            if id(view.owner) in leases
        ]

    def find_rebinding(self) -> str | None:
        """Looks for what `x = x + 1` leaves: an input that nobody can ever write again, because
        the graph does not and nothing else refers to it, beside a new array of its size.
        """
        sizes = {lease.buffer.nbytes for lease in self.survivors()}
        for use in self._uses.values():
            view = use.view
            if not (use.first and view.buffer and view.buffer.nbytes in sizes) or use.writes:
                continue
            control = view._replace(owner=object())
            if sys.getrefcount(view.owner) == sys.getrefcount(control.owner):
                return (
                    "every replay of this graph starts from the same old values of an array, "
                    "which was replaced inside the capture, as by x = x + 1. It is read here:\n"
                    f"{_excerpt(use.first)}\n"
                    "To carry values from one replay to the next, update in place: x += 1, or "
                    "x[...] = x + 1."
                )
        return None

    def close(self) -> None:
        """Lets go of everything, since a task's copy of the context may keep this for long."""
        self._thread, self.launches = None, []
        for held in self._leases, self._spare, self._uses:
            held.clear()


def _is_private(owner: object) -> bool:
    return type(owner) in (HostMemory, PooledMemory, Lease) and owner not in recording.exported


def _excerpt(span: Span | None) -> str:
    return span.excerpt() if span else ""
