"""One call of a fused function: the graph so far, and the updates that are still to be made.

A function is traced afresh at every call, so there is no old trace that could be out of date. But
nodes hold no arrays and no numbers, only their *slots* in the trace's list of inputs. So what has
been recorded before, in a loop or in another call, is looked up, and so is its plan.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Sequence
from operator import call
from types import FrameType
from typing import Any, NamedTuple
from weakref import ref

import numpy as np

from gpukern.arrays import memory
from gpukern.arrays.descriptors import address_of
from gpukern.arrays.memory import Array
from gpukern.arrays.mirrors import Mirrors
from gpukern.fusion.budget import Budget
from gpukern.fusion.graph import BROADCAST, Kind, Node, order_of_result, weight_of
from gpukern.fusion.plans import Plan, Planner
from gpukern.fusion.spans import Spans
from gpukern.fusion.storage import Storage, storage_of
from gpukern.jit import devices
from gpukern.jit.ordering import Order, Shape
from gpukern.runtime import recording
from gpukern.runtime.device import Device, recorder
from gpukern.types import DType

_LONGEST = 200
"""The nodes in a graph. A Python loop can make any number, and compile time grows with them."""
_LONGEST_IN_A_LOOP = 80
"""From here on, a graph without updates is cut if the code is seen to come round again."""
_LONGEST_AT_A_STORE = 160
"""A loop's graph is cut after an update where it can be, so that each piece is like the last."""
_LARGE_COPY_BYTES, _LARGE_COPY = 1 << 20, 20
"""A copy of so many bytes counts as so many nodes, so that a graph does not hold many."""
_WAIT = 10
"""What a run counts as that leaves values waiting, each of which may keep a dead array alive."""
_MOST_INPUTS = 1000
"""A copy, or a read of one element, adds an input and no operation."""
_KEPT_NODES = 16384
_FRAMES = 10
CONVERSION_ERRORS = ArithmeticError, TypeError, ValueError
_LOAD, _STORE = Kind.LOAD, Kind.STORE


class UnfusableError(Exception):
    """The call must run in NumPy."""


class Run(NamedTuple):
    """A graph that a trace is about to run."""

    plan: Plan
    inputs: Sequence[Any]


class Trace:
    __slots__ = (
        *("_device", "_exposed", "_planner", "_target", "budget", "deferred", "epoch"),
        *("has_launched", "home", "inputs", "is_all_exposed", "is_over", "length", "mirrors"),
        *("nodes", "observer", "stores", "watched_from"),
        *("_places_cut", "_shortest_piece", "_watched"),
    )

    def __init__(self, planner: Planner, target: str) -> None:
        self.home: Device | None = None
        """The device of the arrays, if any is on one. Results then stay there."""
        self.is_over = self.is_all_exposed = self.has_launched = False
        self.observer: Callable[[Run | str], None] | None = None
        """Is told of each graph that runs and each reason for a cut."""
        self.mirrors: Mirrors | None = None
        """What the function holds of device arrays in host memory, as from `np.asarray`."""
        self.budget: Budget | None = None
        """The call's `Budget`, if NumPy may be left some of the work."""
        self.inputs: list[Any] = []
        """By slot: the `Storage` of each load and store, and each scalar."""
        self.stores: list[Node] = []
        self.deferred: list[ref[Storage]] = []
        self.length = 0
        self.watched_from = _LONGEST_IN_A_LOOP
        """The length beyond which `cut_if_long` has anything to do."""
        self._watched: object = None
        """The place in the code at which the graph grew beyond that."""
        self._places_cut: frozenset[object] = frozenset()
        self._shortest_piece = _LONGEST
        self.epoch = object()
        """Is replaced whenever an array that could simply be loaded may no longer be."""
        self.nodes, self._planner, self._target = planner.nodes, planner, target
        self._device: Device | None = None
        self._exposed = Spans()

    def admit(self, array: Array) -> None:
        """Makes an operand's device the `home`, which must then be that of all others."""
        if type(array) is np.ndarray or array.device is self.home:
            return
        if self.home is not None and not devices.override():
            raise ValueError(
                f"arrays on two devices cannot be combined: one is on {devices.label(self.home)} "
                f"and another on {devices.label(array.device)}. "
                "Move one with gk.to_device(x, device)"
            )
        self.home, self._device, self.budget = array.device, None, None

    # Nodes

    def node(self, kind: Kind, detail: Any, dtype: DType, shape: Shape, *operands: Node) -> Node:
        """A node, or the equal one that there already is."""
        key = kind, detail, dtype, shape, *operands
        self.length += weight_of(kind, detail)
        if found := self.nodes.get(key):
            return found  # type: ignore[no-any-return]
        order = order_of_result(kind, detail, shape, operands) if len(shape) > 1 else None
        return self._keep(key, Node(kind, detail, dtype, shape, operands, order))

    def arranged(self, node: Node, shape: Shape, order: Order) -> Node:
        """A value broadcast to a shape, which is to lie in memory in a given order."""
        if node.shape == shape and node.order == order:
            return node
        key = BROADCAST, node, shape, order
        self.length += 1
        found = self.nodes.get(key)
        return found or self._keep(
            key, Node(Kind.MAP, BROADCAST, node.dtype, shape, (node,), order)
        )

    def scalar(self, number: Any, dtype: DType) -> Node:
        key = Kind.SCALAR, dtype, (slot := len(self.inputs))
        try:
            self.inputs.append(dtype.type(number))
        except CONVERSION_ERRORS:
            raise UnfusableError from None
        found = self.nodes.get(key)
        return found or self._keep(key, Node(Kind.SCALAR, None, dtype, (), slot=slot))

    def defer(self, node: Node) -> Storage:
        """Storage for a value, which `settle` computes if anything still refers to it."""
        storage = Storage(node)
        self.deferred.append(ref(storage))
        return storage

    def _keep(self, key: object, node: Node) -> Node:
        if len(self.nodes) >= _KEPT_NODES:
            self.nodes.clear()
        return self.nodes.setdefault(key, node)  # type: ignore[no-any-return]

    # Memory

    def prepare(self, storages: Sequence[Storage]) -> None:
        """Runs what must run before these are used. No node may be held across this call."""
        if self.mirrors:
            self.mirrors.write_back([storage.array for storage in storages])
        if len(self.inputs) > _MOST_INPUTS:
            self.settle(f"the graph has over {_MOST_INPUTS:,} inputs")
        self.cut_if_long()

    def cut_if_long(self) -> None:
        """Cuts a loop at the same place in the code each time, so that its pieces share a kernel.

        No node may be held across this call.
        """
        if self.length <= self.watched_from:
            return
        place = None if self.stores else _place_in_code()
        if self.length > _LONGEST:
            reason = f"the graph has over {_LONGEST} operations"
        elif place == self._watched or place in self._places_cut:
            reason = f"a loop has recorded over {_LONGEST_IN_A_LOOP} operations"
        else:
            self._watched = self._watched or place
            return
        length, is_known = self.length, place in self._places_cut
        self._places_cut |= {place}
        self.settle(reason)
        if is_known and place:  # The next piece will be as long, so its start needs no watching.
            self._shortest_piece = min(self._shortest_piece, length)
            self.watched_from = self._shortest_piece - 1

    def is_updating(self, storage: Storage) -> bool:
        """Whether an update that is still to be made may touch an array."""
        written = (self.inputs[store.slot] for store in self.stores)
        return any(each.start < storage.end and storage.start < each.end for each in written)

    def load(self, storage: Storage) -> Node:
        """The elements that a prepared array has now."""
        return self.load_copy(storage) if self.is_exposed(storage) else self.load_in_place(storage)

    def load_in_place(self, storage: Storage) -> Node:
        own, slot = key = storage.descriptor, len(self.inputs)
        self.inputs.append(storage)
        return self.nodes.get(key) or self._keep(
            key, Node(_LOAD, own.strides, own.dtype, own.shape, (), own.order, slot)
        )

    def load_copy(self, storage: Storage) -> Node:
        """A prepared array that the function holds itself, and so may change before we read it."""
        copy = storage_of(memory.snapshot(storage.array))
        self.length += _LARGE_COPY if copy.end - copy.start >= _LARGE_COPY_BYTES else 1
        if self.budget:
            self.budget.note_copy(copy.descriptor.size)
        return self.load_in_place(copy)

    def store(self, storage: Storage, value: Node) -> None:
        """Overwrites a prepared array, later, with a value of its own dtype and shape."""
        own, slot, _ = key = storage.descriptor, len(self.inputs), value
        node = self.nodes.get(key) or self._keep(
            key, Node(_STORE, own.strides, own.dtype, own.shape, (value,), own.order, slot)
        )
        self.inputs.append(storage)
        self.stores.append(node)
        self.length += 1 if self.length < _LONGEST_AT_A_STORE else _LONGEST
        self.watched_from = _LONGEST
        if self.is_all_exposed or (self._exposed and self.is_exposed(storage)):
            self.settle("an updated array can also be reached from outside the trace")

    def expose(self, storage: Storage) -> None:
        """Notes that code which we do not see may read or write an array at any time."""
        self._exposed.add(storage.start, storage.end)
        self.epoch = object()

    def expose_all(self, reason: str) -> None:
        """The same for every array, when it is not known which such code can reach."""
        self.is_all_exposed, self.epoch = True, object()
        self.settle(reason)

    def is_exposed(self, storage: Storage) -> bool:
        return self.is_all_exposed or self._exposed.meets(storage.start, storage.end)

    def mirrored(self) -> Mirrors:
        self.mirrors, self.epoch = self.mirrors or Mirrors(), object()
        return self.mirrors

    # Running

    def settle(self, reason: str | None, only: Iterable[Storage] | None = None) -> None:
        """Makes all updates, and computes every value that is still referred to.

        Given `only`, the other values go on waiting, unless an update might change their operands.
        """
        if self.inputs:
            alive = [each for each in map(call, self.deferred) if each and each.node]
            due = alive if only is None or self.stores else [*{s: 0 for s in only if s.node}]
            try:
                self._run(due)
            except BaseException:
                if self.stores:  # What the values were to read may have been overwritten.
                    alive, self.is_over, self.epoch = [], True, object()
                raise
            finally:
                self._forget([storage for storage in alive if storage.node])
        if self.observer and reason:
            self.observer(reason)

    def finish(self) -> None:
        self.is_over, self.epoch = True, object()
        self.settle(None)
        if self.mirrors:
            self.mirrors.write_back()
            self.mirrors = None

    def _run(self, due: Sequence[Storage]) -> None:
        roots: list[Any] = [storage.node for storage in due]
        roots += self.stores
        if not roots:
            return
        if self._device is None:
            self._device = devices.device(self.home or self._target)
        plan = self._planner.plan(roots, self.inputs, self._device, self.home is not None)
        inputs = [each.array if type(each) is Storage else each for each in self.inputs]
        if recorder.get() and recording.capturing():
            inputs = self._recordable(inputs, self._device)
        if self.observer:
            self.observer(Run(plan, inputs))
        if self.budget:
            self.budget.note_run(plan)
        self.has_launched = True
        values = plan.run(inputs)
        for storage, (slot, descriptor) in zip(due, plan.results, strict=True) if due else ():
            array = values[slot]
            storage.hold(array, descriptor, array._view.address if self.home else address_of(array))
            if self._exposed:  # Whatever was exposed at these addresses has been freed.
                self._exposed.discard(storage.start, storage.end)
        if self.mirrors:
            self.mirrors.refresh(inputs[store.slot] for store in self.stores)

    def _recordable(self, inputs: list[Any], device: Device) -> list[Any]:
        """Makes constants of the host arrays that a captured graph reads. It may write none."""
        if not self.home or any(type(inputs[store.slot]) is np.ndarray for store in self.stores):
            recording.announce_host_result()
        return [
            memory.array_of(recording.constant(memory.view_of(each), device))
            if type(each) is np.ndarray
            else each
            for each in inputs
        ]

    def _forget(self, waiting: Sequence[Storage]) -> None:
        """Lets go of every input but those of the values that go on waiting."""
        self.stores, self.deferred = [], [*map(ref, waiting)]
        self.watched_from, self._watched = _LONGEST_IN_A_LOOP, None
        if not waiting:
            self.inputs, self.length = [], 0
            return
        self.length += _WAIT
        needed = 0
        for storage in waiting:
            assert storage.node
            needed |= storage.node.inputs
        kept = enumerate(self.inputs[: needed.bit_length()])
        self.inputs = [value if needed >> slot & 1 else None for slot, value in kept]


def _place_in_code() -> tuple[int, ...]:
    """The instructions that the innermost frames have reached. Few places have the same."""
    frame: FrameType | None = sys._getframe(2)
    reached: list[int] = []
    while frame and len(reached) < _FRAMES:
        reached.append(frame.f_lasti)
        frame = frame.f_back
    return tuple(reached)
