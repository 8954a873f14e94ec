"""Reverse mode: a list of the work that has derivatives, which the backward pass goes through.

The backward pass writes only adjoints, so it can run again, and leaves every array as it finds it.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Protocol

from gpukern.arrays import DeviceArray
from gpukern.gradients import memory
from gpukern.gradients.calls import Flow, KernelCall
from gpukern.gradients.coverage import Relation
from gpukern.gradients.levels import Level, copy_with_shadows, is_private, refuse
from gpukern.gradients.pullback import Pullback, launch_for_pullback, needs_before
from gpukern.gradients.saving import InPlace, Saved, SavedArray, Snapshots, block_of, span_of
from gpukern.runtime.device import Device
from gpukern.runtime.views import View


class Slot(NamedTuple):
    """Stands for the adjoints of an allocation, which have memory only in the backward pass."""

    number: int
    device: Device
    nbytes: int


class Place(NamedTuple):
    """Where the adjoints of a view are."""

    slot: Slot
    offset: int
    layout: tuple[Any, ...]
    """The shape, the strides and the dtype."""


class Adjoints:
    """The memory of the slots in one backward pass. A slot that has none is all zeros."""

    def __init__(self) -> None:
        self.blocks: dict[int, View] = {}

    def view(self, place: Place) -> View:
        (number, device, nbytes), offset, layout = place
        if (block := self.blocks.get(number)) is None:
            block = self.blocks[number] = memory.zeros(device, nbytes)
        return memory.laid_out(block, offset, layout)


class Step(Protocol):
    def reverse(self, adjoints: Adjoints) -> None: ...


class _Launch(NamedTuple):
    pullback: Pullback
    places: dict[int, Place]
    values: dict[int, SavedArray]
    written: Sequence[int]
    """The numbers of slots."""
    made: range
    """Those of the slots that it was the first to use."""

    def reverse(self, adjoints: Adjoints) -> None:
        if not adjoints.blocks.keys().isdisjoint(self.written):
            shadows = {leaf: adjoints.view(place) for leaf, place in self.places.items()}
            values = {leaf: each.view() for leaf, each in self.values.items()}
            self.pullback.run(shadows, values)
        for number in self.made:
            adjoints.blocks.pop(number, None)


class _Product(NamedTuple):
    """`a @ b`. Each factor that is active comes with the values of the other."""

    result: Place
    left: tuple[Place, SavedArray] | None
    right: tuple[Place, SavedArray] | None

    def reverse(self, adjoints: Adjoints) -> None:
        if self.result.slot.number not in adjoints.blocks:
            return
        seed = DeviceArray(adjoints.view(self.result))
        del adjoints.blocks[self.result.slot.number]
        if self.left:
            da, b = DeviceArray(adjoints.view(self.left[0])), DeviceArray(self.left[1].view())
            da += seed @ b.mT
        if self.right:
            db, a = DeviceArray(adjoints.view(self.right[0])), DeviceArray(self.right[1].view())
            db += a.mT @ seed


class _Overwrite(NamedTuple):
    place: Place

    def reverse(self, adjoints: Adjoints) -> None:
        if self.place.slot.number in adjoints.blocks:
            memory.zero(adjoints.view(self.place))


class Outcome(NamedTuple):
    """What a launch in a checkpoint did, if the order of its threads may have decided that.

    The checkpoint's second run takes this in place of a launch, which could go another way.
    """

    key: object
    pullback: Pullback | None
    results: dict[int, Saved]
    """The spans of the leaves that it wrote."""


class Observer(Protocol):
    """Is told of all that a checkpoint's function does, before it is done."""

    def allocate(self, owner: object) -> None: ...

    def launch(self, call: KernelCall, leaves: dict[int, View], found: Flow) -> None: ...

    def use(self, view: View, writes: bool) -> None: ...


class Tape(Level):
    """The level of a `gk.grad` or a `gk.vjp`. A shadow's block is a `Slot`."""

    def __init__(self, slots: int = 0, recalled: Iterable[Outcome] = ()) -> None:
        """A checkpoint's second run starts from the slots and the outcomes of its first."""
        super().__init__()
        self.steps: list[Step] = []
        self.slots = slots
        """The number of the next."""
        self.observers: list[Observer] = []
        self.keeps_steps = True
        """False in a checkpoint, where it only follows which memory is active."""
        self.outcomes: list[Outcome] = []
        self._recalled = iter(recalled)
        self._snapshots = Snapshots()

    def place(self, view: View) -> Place:
        return Place(*self.activate(view), view[2:5])

    def save(self, view: View, start: int, end: int) -> Saved:
        """The span of a view, with the values that it has now."""
        if not is_private(view):
            return self._snapshots.save(view, start, end)
        allocation = self.allocation(view)
        if allocation.saved is None:
            allocation.saved = InPlace()
        return allocation.saved.save(view, start, end)  # type: ignore[no-any-return]

    def move_saved(self) -> None:
        """For a backward pass that is to run after code which the tape does not see."""
        with self.outside():
            for allocation in list(self._allocations.values()):
                if allocation.saved:
                    allocation.saved.move()

    def allocate(self, device: Device, nbytes: int) -> Any:
        owner = super().allocate(device, nbytes)
        for observer in self.observers:
            observer.allocate(owner)
        return owner

    def _new_block(self, device: Device, nbytes: int) -> Slot:
        self.slots += 1
        return Slot(self.slots - 1, device, nbytes)

    def _launch(self, call: KernelCall, leaves: dict[int, View], active: frozenset[int]) -> None:
        if not (active or self.observers or any(map(self._is_saved, leaves.values()))):
            call.launch()
            return
        found = self._flow(call, leaves, active)
        for observer in self.observers:
            observer.launch(call, leaves, found)
        if self.outer and active:
            refuse_second_order(self.outer, leaves.values())
        first = self.slots
        has_derivative = not found.active.isdisjoint(found.written)
        shadows = self._shadows(call, leaves, found) if has_derivative else {}
        is_kept = has_derivative and self.keeps_steps
        needs = needs_before(call, found.active) if is_kept else ()
        values = {leaf: self._saved_array(leaves[leaf]) for leaf in needs}
        for leaf in found.written:
            self._before_write(leaves[leaf])
        if self.observers and found.is_order_dependent:
            pullback = self._launch_once(call, leaves, found, has_derivative)
        else:
            pullback = _run(call, found, is_kept)
        if not (is_kept and pullback):
            return
        places = {leaf: Place(*shadow, leaves[leaf][2:5]) for leaf, shadow in shadows.items()}
        written = [places[leaf].slot.number for leaf in found.written & found.active]
        self.steps.append(_Launch(pullback, places, values, written, range(first, self.slots)))

    def _launch_once(
        self, call: KernelCall, leaves: dict[int, View], found: Flow, has_derivative: bool
    ) -> Pullback | None:
        # The gaps of another's array are not ours to restore. If it matters, the journal refuses.
        blocks = {
            leaf: block_of(view)
            for leaf in found.written
            if (view := leaves[leaf]).size and (type(view.owner) in memory.OWN or view.is_dense())
        }
        key = call.form().digest, found.active, frozenset(blocks)
        outcome = next(self._recalled, None)
        if outcome and outcome.key == key:  # If it is another, the journal refuses that too.
            for leaf, block in blocks.items():
                copy_with_shadows(block, outcome.results[leaf].block)
        else:
            pullback = _run(call, found, has_derivative)
            outcome = Outcome(key, pullback, {leaf: Saved(x).move() for leaf, x in blocks.items()})
        self.outcomes.append(outcome)
        return outcome.pullback

    def _multiplied(self, a: View, b: View, product: View) -> None:
        for observer in self.observers:
            observer.allocate(product.owner)
            for view in a, b, product:
                observer.use(view, view is product)
        places = [self.place(each) if self.is_active(each) else None for each in (a, b)]
        if not any(places):
            return
        refuse_second_order(self.outer, (a, b))
        result = self.place(product)
        if self.keeps_steps:
            left, right = (
                place and (place, self._saved_array(other))
                for place, other in zip(places, (b, a), strict=True)
            )
            self.steps.append(_Product(result, left, right))

    def _saved_array(self, view: View) -> SavedArray:
        start, end = span_of(view)
        return SavedArray(self.save(view, start, end), view.address - start, view[2:5])

    def _is_saved(self, view: View) -> bool:
        found = self._allocations.get(id(view.owner))
        return found is not None and bool(found.saved)

    def _before_write(self, view: View) -> None:
        found = self._allocations.get(id(view.owner))
        if found is not None and found.saved is not None:
            found.saved.move(*span_of(view))

    def _use(self, view: View, writes: bool) -> None:
        for observer in self.observers:
            observer.use(view, writes)
        if writes:
            self._before_write(view)

    def _zero(self, view: View) -> None:
        if self.keeps_steps:
            self.steps.append(_Overwrite(self.place(view)))

    def _copy_shadow(self, target: View, source: View) -> None:
        refuse_second_order(self, (target, source))
        self._use(source, False)
        self._use(target, True)


def _run(call: KernelCall, found: Flow, is_recorded: bool) -> Pullback | None:
    if is_recorded:
        return launch_for_pullback(call, found.active)
    call.launch()
    return None


def run_backward(steps: list[Step], adjoints: Adjoints) -> None:
    """Empties the list as it goes, which frees what the steps have saved."""
    while steps:
        steps.pop().reverse(adjoints)


def refuse_second_order(level: Level | None, views: Iterable[View]) -> None:
    """For reverse mode's work on some views, which no tape from this level outwards may follow."""
    while level:
        if isinstance(level, Tape) and any(
            level.relation(x) is not Relation.NOTHING for x in views
        ):
            refuse(
                "reverse mode cannot be differentiated in reverse mode, as by gk.grad of gk.grad",
                "Use gk.jvp of gk.grad, which gives a product with the Hessian, or "
                "gk.stop_gradient(x) to make x a constant.",
            )
        level = level.outer
