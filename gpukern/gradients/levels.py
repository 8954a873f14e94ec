"""What forward and reverse mode share: following which memory depends on the arguments.

Each call of `gk.grad` or `gk.jvp` is a *level*. A level takes the launches of its function, and
makes its own under the level that encloses it, to which they are ordinary work.
"""

from __future__ import annotations

import abc
import functools
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, NoReturn, Self

from gpukern.arrays import DeviceArray
from gpukern.errors import GradientError, KernelError, users_line
from gpukern.gradients import memory
from gpukern.gradients.calls import Flow, KernelCall, flow
from gpukern.gradients.coverage import Coverage, Relation, coverage_of, has_floats
from gpukern.gradients.numbers import Number
from gpukern.jit import devices, transfer
from gpukern.jit.bodies import PythonBody
from gpukern.runtime import recording
from gpukern.runtime.device import Device, recorder
from gpukern.runtime.views import View

WAY_OUT = "If no derivative is wanted here, use gk.stop_gradient(x) in place of x."
_STAY = (
    "Keep it on the device, in a kernel or with gpukern.numpy: write np.sin for math.sin, and "
    "xp.asarray for np.array or a list. To log it, return it with has_aux=True. "
)
_ACTIVE = "depends on the arguments that are being differentiated"
_lock = threading.Lock()


class Shadow(NamedTuple):
    """The derivatives of an allocation."""

    block: Any
    """Their memory, or what stands for it."""
    coverage: Coverage


class Allocation(weakref.ref[Any]):
    """What a level knows of the memory of one owner, which it forgets when the owner dies."""

    __slots__ = ("address", "key", "saved", "shadow")

    address: int
    key: int
    shadow: Shadow | None
    saved: Any
    """In reverse mode, the parts whose present values the backward pass needs."""


class Level(abc.ABC):
    """A `recording.Tracker`, while its `with` block runs."""

    defers = False

    def __init__(self) -> None:
        recording.leave("differentiation", "Do it outside the capture.")
        self.outer = current()
        self.thread: int | None = None
        self._failure: Exception | None = None
        """What has spoilt the derivatives, though the function may not have seen it."""
        self._allocations: dict[int, Allocation] = {}
        forget = self._allocations.pop
        self._forget = lambda allocation: forget(allocation.key, None)

    def __enter__(self) -> Self:
        self.thread, self._token = threading.get_ident(), recorder.set(self)
        with _lock:
            recording.trackers.cell_contents += (self,)
        return self

    def __exit__(self, kind: object, *exception: object) -> None:
        with _lock:
            others = (each for each in recording.trackers.cell_contents if each is not self)
            recording.trackers.cell_contents = tuple(others)
        recorder.reset(self._token)
        self.thread = None
        self._allocations.clear()
        if kind is None and self._failure:
            raise self._failure

    @contextmanager
    def outside(self) -> Iterator[None]:
        """For the level's own work, which only those that enclose it see."""
        token = recorder.set(self.outer)
        try:
            yield
        finally:
            recorder.reset(token)

    # What each mode does

    @abc.abstractmethod
    def _new_block(self, device: Device, nbytes: int) -> Any: ...

    @abc.abstractmethod
    def _launch(self, call: KernelCall, leaves: dict[int, View], active: frozenset[int]) -> None:
        """`leaves` has the arrays, and the cells of recorded numbers."""

    @abc.abstractmethod
    def _zero(self, view: View) -> None:
        """An active view is overwritten with constants."""

    @abc.abstractmethod
    def _copy_shadow(self, target: View, source: View) -> None:
        """One block of bytes is about to be copied to another, past all levels."""

    @abc.abstractmethod
    def _multiplied(self, a: View, b: View, product: View) -> None:
        """A matrix product has been computed, under the outer level and into new memory."""

    def _use(self, view: View, writes: bool) -> None:
        """Is told of an access other than a launch's."""
        return

    # Shadows

    def allocation(self, view: View) -> Allocation:
        """For memory that is `memory.OWN`."""
        owner: Any = view.owner
        if (found := self._allocations.get(id(owner))) is None:
            found = self._allocations[id(owner)] = Allocation(owner, self._forget)
            found.key, found.address = id(owner), owner.buffer.address
            found.shadow = found.saved = None
        return found

    def relation(self, view: View) -> Relation:
        found = self._allocations.get(id(view.owner))
        if found is None or found.shadow is None:
            return Relation.NOTHING
        return found.shadow.coverage.relation(view, view.address - found.address)

    def is_active(self, view: View) -> bool:
        """Whether a view that is about to be used needs a shadow."""
        if (relation := self.relation(view)) is Relation.BITS:
            refuse(
                f"a view as {view.dtype} of the bits of an array that {_ACTIVE} has no derivative"
            )
        return relation is Relation.FLOATS

    def activate(self, view: View) -> tuple[Any, int]:
        """Gives a view a shadow, if it has none. The result is the block, and the offset in it."""
        found = self.allocation(view)
        offset = view.address - found.address
        return self._cover(found, view, coverage_of(*view[2:5], offset)), offset

    def _cover(self, allocation: Allocation, view: View, coverage: Coverage) -> Any:
        if (old := allocation.shadow) is None:
            owner: Any = view.owner
            assert view.device
            allocation.shadow = Shadow(self._new_block(view.device, owner.buffer.nbytes), coverage)
        elif (coverage := old.coverage.joined(coverage)) is not old.coverage:
            allocation.shadow = Shadow(old.block, coverage)
        assert allocation.shadow
        return allocation.shadow.block

    def _flow(self, call: KernelCall, leaves: dict[int, View], active: frozenset[int]) -> Flow:
        """As `flow`, having checked that each array which becomes active can have a shadow."""
        for number, recorded in call.call.numbers:
            if number in active and recorded.cell.device is not (device := call.device):
                assert recorded.cell.device
                refuse(
                    f"{call.call.kernel} runs on {devices.label(device)}, and takes a number whose "
                    f"derivative is on {devices.label(recorded.cell.device)}",
                    "Differentiate inside `with gk.device(...):`, or use gk.stop_gradient(x).",
                )
        found = flow(call, active)
        for number in _in_order(found.active, found.written)[0]:
            if not is_private(view := leaves[number]) and needs_shadow(view):
                name = dict(zip(call.views(), call.call.view_names, strict=True))[number]
                is_named = isinstance(call.versions.body, PythonBody)
                array = call.call.describe(name) if is_named else "an array that is written here"
                place = (
                    "is one that another library can reach" if view.device else "is in host memory"
                )
                refuse(
                    f"{array} {place}, and would get a value that {_ACTIVE}",
                    "Make the array with gk.to_device, gk.empty or gk.zeros, or store "
                    "gk.stop_gradient(x).",
                )
        return found

    def _shadows(
        self, call: KernelCall, leaves: dict[int, View], found: Flow
    ) -> dict[int, tuple[Any, int]]:
        """The block and the offset for each leaf of `found.active`."""
        shadows = {}
        written, others = _in_order(found.active, found.written)
        for leaf in written:
            if needs_shadow(view := leaves[leaf]):
                shadows[leaf] = self.activate(view)
        for leaf in others if len(shadows) == len(written) else sorted(found.active - {*shadows}):
            view = leaves[leaf]
            if (known := self._allocations.get(id(view.owner))) and known.shadow:
                shadows[leaf] = known.shadow.block, view.address - known.address
            else:  # The kernel only reads it, perhaps through a name that an active one shares.
                below, above = (each - view.address for each in view.span())
                shadows[leaf] = self._new_block(call.device, above - below), -below
        return shadows

    def spoil(self, error: Exception) -> None:
        """Has the level end with an error, even if the function catches it."""
        self._failure = self._failure or error

    # The recorder's part

    def is_recording(self) -> bool:
        return self.thread == threading.get_ident()

    def allocate(self, device: Device, nbytes: int) -> Any:
        return self.outer.allocate(device, nbytes) if self.outer else memory.take(device, nbytes)

    def has_values(self, view: View) -> bool:
        return True

    def launch(self, *arguments: Any) -> None:
        call = KernelCall(*arguments)
        leaves = call.views()
        for number, recorded in call.call.numbers:
            leaves[number] = recorded.cell
        active = frozenset([number for number, view in leaves.items() if self.is_active(view)])
        token = recorder.set(self.outer)
        try:
            self._launch(call, leaves, active)
        except KernelError as error:
            if active:  # Part of its work may have been done.
                self.spoil(error)
            raise
        finally:
            recorder.reset(token)

    def assign(self, target: View, source: View) -> bool:
        if self.relation(source) is not Relation.NOTHING:
            if source.device is not target.device:
                refuse(f"an array that {_ACTIVE} is copied to another device")
            return False
        with self.outside():
            self._use(source, False)
            self._use(target, True)
            if self._is_covered_by(target):
                self.allocation(target).shadow = None
            elif self.is_active(target):
                self._zero(target)
            transfer.assign(target, source)
        return True

    def _is_covered_by(self, view: View) -> bool:
        """Whether a view takes in all the active values of an allocation that has some."""
        found = self._allocations.get(id(view.owner))
        if not (found and found.shadow and view.dtype.names is None and view.is_dense()):
            return False
        start, end = (each - found.address for each in view.span())
        return start <= found.shadow.coverage.start and found.shadow.coverage.end <= end

    def multiply(self, a: View, b: View) -> View:
        with self.outside():
            product: View = (DeviceArray(a) @ DeviceArray(b))._view
            self._multiplied(a, b, product)
        return product

    def has_derivative(self, view: View) -> bool:
        if self.relation(view) is not Relation.NOTHING:
            return True
        return self.outer is not None and self.outer.has_derivative(view)

    def element(self, view: View) -> Number:
        assert view.device
        return Number.of(transfer.copy(view, view.device, view.dtype), view.dtype.type)

    def leave(self, action: str, remedy: str, views: Sequence[View] | None) -> None:
        if views is None:
            problem = f"{action} cannot be part of a function that is being differentiated"
            refuse(problem, "Run the code itself; gk.stop_gradient(x) makes a result a constant.")
        for view in views:
            if self.has_derivative(view):
                refuse(
                    f"{action} would lose the derivative of a value that {_ACTIVE}", _STAY + WAY_OUT
                )
            self.note_use(view, False)

    def note_use(self, view: View, writes: bool) -> None:
        with self.outside():
            self._use(view, writes)
        if self.outer:
            self.outer.note_use(view, writes)

    def note_other_thread(self, view: View, writes: bool) -> None:
        found = self._allocations.get(id(view.owner))
        if self.relation(view) is not Relation.NOTHING or (writes and found and found.saved):
            error = GradientError(
                "another thread uses an array of a function that is being differentiated",
                users_line(),
                "Do this in the function's own thread, or pass gk.stop_gradient(x).",
            )
            self.spoil(error)
            raise error


@functools.lru_cache(maxsize=1024)
def _in_order(active: frozenset[int], written: frozenset[int]) -> tuple[list[int], list[int]]:
    """The active leaves that are written, and the others."""
    return sorted(active & written), sorted(active - written)


def current() -> Level | None:
    found: Any = recording.tracking()
    return found  # type: ignore[no-any-return]


def is_private(view: View) -> bool:
    """Whether the levels see every use of a view's memory."""
    return type(view.owner) in memory.OWN and view.owner not in recording.exported


def needs_shadow(view: View) -> bool:
    return 0 not in view.shape and has_floats(view.dtype)


def copy_with_shadows(target: View, source: View) -> None:
    """Copies a block of bytes, and the derivatives that the present levels have for it."""
    level = current()
    while level:
        with level.outside():
            level._copy_shadow(target, source)
        level = level.outer
    memory.copy(target, source)


def refuse(problem: str, remedy: str = WAY_OUT) -> NoReturn:
    raise GradientError(problem, users_line(), remedy)
