"""One call of a fused function: the graph so far, and the updates that are still to be made.

A function is traced afresh at every call, so there is no old trace that could be out of date.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from gpukern.arrays import memory
from gpukern.arrays.memory import Array
from gpukern.arrays.mirrors import Mirrors
from gpukern.fusion.graph import Kind, Node, Operation, order_of_result
from gpukern.fusion.plans import Planner
from gpukern.jit import devices
from gpukern.jit.ordering import Extent, Order, Shape, identity_of
from gpukern.runtime.device import Device
from gpukern.runtime.views import View
from gpukern.structs import dataclass

_LONGEST = 200
"""The nodes in a graph. A Python loop can make any number, and compile time grows with them."""
_BROADCAST = Operation("broadcast")


@dataclass(eq=False, slots=True, weakref_slot=True)
class Storage:
    """What an array and its views share: a node until the elements exist, and then an array."""

    node: Node | None
    array: Array = None


class Trace:
    def __init__(self, planner: Planner, target: str) -> None:
        self.home: Device | None = None
        """The device of the arrays, if any is on one. Results then stay there."""
        self.is_over = False
        self.observer: Callable[[Sequence[Node] | str], None] | None = None
        """Is told of each graph that runs and each reason for a cut."""
        self.mirrors = Mirrors()
        """What the function holds of device arrays in host memory, as from `np.asarray`."""
        self._planner, self._target = planner, target
        self._nodes: dict[object, Node] = {}
        self._length = 0
        self._deferred: list[weakref.ref[Storage]] = []
        self._stores: dict[object, tuple[Extent, Node]] = {}
        self._exposed: set[Extent] = set()
        self.is_all_exposed = False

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
        self.home = array.device

    def node(
        self, kind: Kind, detail: Any, dtype: np.dtype[Any], shape: Shape, *operands: Node
    ) -> Node:
        """A node, or the equal one that there already is.

        Equal scalars count as one only here. Sharing a parameter wherever two happened to be equal
        would make the kernel depend on their values.
        """
        parts = [(o.dtype, o.value.tobytes()) if o.kind is Kind.SCALAR else o for o in operands]
        key = kind, detail, dtype, shape, *parts
        found = self._nodes.get(key)
        if found is None:
            order = order_of_result(kind, detail, shape, operands) if len(shape) > 1 else None
            found = self._nodes[key] = Node(kind, detail, dtype, shape, operands, None, order)
            self._length += 1
        return found

    def arranged(self, node: Node, shape: Shape, order: Order) -> Node:
        """A value broadcast to a shape, which is to lie in memory in a given order."""
        if (node.shape, node.order) == (shape, order):
            return node
        self._length += 1
        return Node(Kind.MAP, _BROADCAST, node.dtype, shape, (node,), None, order)

    def defer(self, node: Node) -> Storage:
        """Storage for a value, which `settle` computes if anything still refers to it."""
        storage = Storage(node)
        self._deferred.append(weakref.ref(storage))
        return storage

    def prepare(self, arrays: Sequence[Array]) -> None:
        """Runs what must run before these are used. No node may be held across this call."""
        self.mirrors.write_back(arrays)
        if self._length > _LONGEST:
            self.settle(f"the graph has over {_LONGEST} operations")
        for array in arrays if self._stores else ():
            view = memory.view_of(array)
            if identity_of(view) not in self._stores:
                extent = Extent.of(view)
                if any(extent.meets(written) for written, _ in self._stores.values()):
                    self.settle("an array is used in a different view from the one just updated")

    def load(self, array: Array) -> Node:
        """The elements that a prepared array has now."""
        view = memory.view_of(array)
        key = identity_of(view)
        if key in self._stores:
            return self._stores[key][1].operands[0]
        if self._is_exposed(view):
            return self.capture(array)
        if key not in self._nodes:
            self._nodes[key] = _access(Kind.LOAD, array)
            self._length += 1
        return self._nodes[key]

    def capture(self, array: Array) -> Node:
        """A prepared array that the function holds itself, and so may change before we read it."""
        self.admit(array)
        if pending := self._stores.get(identity_of(memory.view_of(array))):
            return pending[1].operands[0]
        self._length += 1
        return _access(Kind.LOAD, memory.snapshot(array))

    def store(self, array: Array, value: Node) -> None:
        """Overwrites a prepared array, later, with a value of its own dtype and shape."""
        view = memory.view_of(array)
        node = _access(Kind.STORE, array, value)
        self._stores[identity_of(view)] = Extent.of(view), node
        if self._is_exposed(view):
            self.settle("an updated array can also be reached from outside the trace")

    def expose(self, array: Array) -> None:
        """Notes that code which we do not see may read or write an array at any time."""
        self._exposed.add(Extent.of(memory.view_of(array)))

    def expose_all(self, reason: str) -> None:
        """The same for every array, when it is not known which such code can reach."""
        self.is_all_exposed = True
        self.settle(reason)

    def settle(self, reason: str | None, only: Iterable[Storage] | None = None) -> None:
        """Makes all updates, and computes every value that is still referred to.

        Given `only`, the other values go on waiting, unless an update might change their operands.
        """
        if only is None or self._stores:
            alive = (reference() for reference in self._deferred)
            only = [storage for storage in alive if storage]
            self._deferred, self._length = [], 0
        self._run(only, reason)

    def finish(self) -> None:
        self.is_over = True
        self.settle(None)
        self.mirrors.write_back()
        self.mirrors.clear()

    def _run(self, storages: Iterable[Storage], reason: str | None) -> None:
        waiting = {storage: storage.node for storage in storages if storage.node}
        roots = [*waiting.values(), *(node for _, node in self._stores.values())]
        self._stores, self._nodes = {}, {}
        if roots:
            if self.observer:
                self.observer(roots)
            device = devices.device(self.home or self._target)
            arrays = self._planner.run(roots, device, keep_there=self.home is not None)
            for storage, array in zip(waiting, arrays, strict=True):
                storage.node, storage.array = None, array
            self.mirrors.refresh(root.value for root in roots if root.kind is Kind.STORE)
        if self.observer and reason:
            self.observer(reason)

    def _is_exposed(self, view: View) -> bool:
        if self.is_all_exposed:
            return True
        return bool(self._exposed) and any(map(Extent.of(view).meets, self._exposed))


def _access(kind: Kind, array: Array, *operands: Node) -> Node:
    return Node(
        kind, array.strides, array.dtype, array.shape, operands, array, memory.order_of(array)
    )
