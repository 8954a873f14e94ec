"""A traced array's elements: reading them, viewing them and overwriting them."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.lib.stride_tricks import as_strided

from gpukern.arrays import memory
from gpukern.arrays.descriptors import address_of, descriptor_of
from gpukern.arrays.memory import Array, Change
from gpukern.fusion import elementwise
from gpukern.fusion.elementwise import Operand
from gpukern.fusion.graph import Kind, Node
from gpukern.fusion.storage import Storage, storage_of
from gpukern.fusion.trace import CONVERSION_ERRORS, Trace, UnfusableError
from gpukern.jit.ordering import Order, Shape
from gpukern.runtime.views import Resident
from gpukern.types import DType, is_number

NUMBERS = frozenset({bool, *memory.WEAK, *(np.dtype(code).type for code in "?bBhHiIlLqQefdFD")})


NodeRule = Callable[..., Node]
"""Takes a trace, a node, and perhaps another or a number, whose value must not matter to it."""


class _Form(NamedTuple):
    shape: Shape
    dtype: DType
    size: int


class Value:
    """Storage, seen through the views that were taken of it before it had elements."""

    __slots__ = (
        *("_epoch", "_is_scalar", "_last_read", "_parts", "_source", "_storage", "_trace"),
        "_views",
    )

    def __init__(self, trace: Trace, storage: Storage, is_scalar: bool = False) -> None:
        self._trace = trace
        self._storage = storage
        self._views: tuple[tuple[Callable[[Node], Node], Change], ...] = ()
        self._is_scalar = is_scalar
        """Whether NumPy would have a scalar here, and not a 0-d array."""
        self._last_read: object = None
        self._parts: dict[object, Any] | None = None
        """The views that indices have given in its `_epoch`, which a loop takes again and again."""
        self._source: Any = storage.node or storage.descriptor
        """What has its shape, its dtype and its size."""
        self._epoch: object = None
        """The trace's `epoch` when `_is_plain_in` last held, and so until when it still does."""

    @property
    def shape(self) -> Shape:
        shape: Shape = self._source.shape
        return shape

    @shape.setter
    def shape(self, _: Shape) -> None:
        raise AttributeError("a fused function cannot set an array's shape; write x.reshape(...)")

    @property
    def dtype(self) -> DType:
        dtype: DType = self._source.dtype
        return dtype

    @dtype.setter
    def dtype(self, _: DType) -> None:
        raise AttributeError("a fused function cannot set an array's dtype; write x.view(...)")

    def _of_array(self, array: Array) -> Self:
        return type(self)(self._trace, storage_of(array))

    def _of_node(self, node: Node, may_be_scalar: bool = True) -> Self:
        return type(self)(self._trace, self._trace.defer(node), may_be_scalar and not node.shape)

    def _is_plain_in(self, trace: Trace) -> bool:
        """Whether it is a node of a trace, or an array that the trace can load as it is."""
        if self._epoch is trace.epoch:
            return True
        if self._trace is not trace or self._views or trace.is_over or trace.mirrors:
            return False
        storage = self._storage
        if not storage.node and (not storage.descriptor.has_numbers or trace.is_exposed(storage)):
            return False
        self._epoch = trace.epoch
        if self._parts:
            self._parts = None
        return True

    def _describe_again(self) -> None:
        """Code that holds the real array may have resized it, reshaped it or made it read-only."""
        if type(array := self._storage.array) is np.ndarray and not self._views:
            self._source = descriptor_of(array)
            self._storage.hold(array, self._source, address_of(array))

    def _record(self, rule: NodeRule, other: Any = None) -> Node | None:
        """Records a rule on this value and perhaps another, or a number, by one look-up.

        A rule gives the same node for the same operands and the same next slot, so all that is
        left to do is to fill the slots. `None` means that NumPy must dispatch the call.
        """
        trace = self._trace
        if self._epoch is not trace.epoch and not self._is_plain_in(trace):
            return None
        if trace.length > trace.watched_from:
            trace.cut_if_long()
        first, second, token = self._storage, None, type(other)
        if token is type(self):
            if other._epoch is not trace.epoch and not other._is_plain_in(trace):
                return None
            second = other._storage
            token = second.node or second.descriptor
        inputs = trace.inputs
        key = rule, first.node or first.descriptor, token, len(inputs)
        node, length, convert, size = trace.nodes.get(key) or self._learn(key, rule, other)
        budget = trace.budget
        if not node or (budget and size < budget.small):
            return None
        if convert:
            try:
                other = convert(other)
            except CONVERSION_ERRORS:
                return None
        if not first.node:
            inputs.append(first)
        if convert:
            inputs.append(other)
        elif second and not second.node:
            inputs.append(second)
        trace.length += length
        return node  # type: ignore[no-any-return]

    def _learn(self, key: object, rule: NodeRule, other: Any) -> tuple[Any, ...]:
        """Tries the rule, takes back what it recorded, and makes the entry for `_record`.

        That is the node, the graph's growth, the type for a number, and the size of the work.
        """
        trace, is_number = self._trace, type(other) in NUMBERS
        if not (is_number or other is None or type(other) is type(self)):
            return None, 0, None, 0
        slot, length = len(trace.inputs), trace.length
        values = [self] if is_number or other is None else [self, other]
        nodes = [value._node() for value in values]
        loads = len(trace.inputs) - slot
        try:
            node = rule(trace, *nodes, *[other] * is_number)
            numbers, growth = trace.inputs[slot + loads :], max(trace.length - length, 1)
        except UnfusableError:
            return None, 0, None, 0
        finally:
            del trace.inputs[slot:]
            trace.length = length
        # What follows a recorded operation is recorded too, however small it is.
        size = max(each.size for each in (node, *nodes)) if loads == len(nodes) else math.inf
        assert len(numbers) == is_number
        entry = trace.nodes[key] = node, growth, type(numbers[0]) if numbers else None, size
        return entry

    def _array(self) -> Array | None:
        """The memory, if there is any yet. Updates to it may be outstanding."""
        array = self._storage.array
        if array is not None and self._views:
            for _, change in self._views:
                array = memory.changed(array, change)
            self._storage, self._views = storage_of(array), ()
        return array

    def _computed(self, reason: str) -> Array:
        if self._storage.node:
            self._trace.settle(reason, only=[self._storage])
        return self._array()

    def _result(self) -> Any:
        """What the undecorated function would have, once the trace has settled."""
        if (array := self._array()) is None:
            raise RuntimeError("this array was never computed, since its fused call failed")
        return array[()] if self._is_scalar and type(array) is np.ndarray else array

    def _released(self, reason: str) -> Any:
        """The real thing, for code outside the trace."""
        if not self._trace.is_over:
            self._trace.settle(reason)
            self._write_back()
            self._trace.expose(self._storage)
        return self._result()

    def _write_back(self) -> None:
        """Brings in what the function has written to a host copy of this array."""
        array = self._array()
        if self._trace.mirrors:
            self._trace.mirrors.write_back([array])

    def _node(self) -> Node:
        node = self._storage.node
        if node is None:
            self._array()
            return self._trace.load(self._storage)
        for view, _ in self._views:
            node = view(node)
        return node

    def _order(self) -> Order:
        array = self._array()
        return self._node().order if array is None else self._storage.descriptor.order

    def _viewed(self, change: Change) -> Self:
        """A view. If it only moves axes about, a value that has no elements yet needs none."""
        if self._storage.node and (moves := _axis_moves(self.shape, change)):
            places, shape = moves
            if shape == self.shape and all(to in (None, at) for at, to in enumerate(places)):
                return self._lazily_viewed(None, change, shape, self.dtype)
            view = functools.partial(self._trace.node, Kind.AXES, places, self.dtype, shape)
            return self._lazily_viewed(view, change, shape, self.dtype)
        return self._of_array(memory.changed(self._computed("a computed array is sliced"), change))

    def _lazily_viewed(
        self, view: Callable[[Node], Node] | None, change: Change, shape: Shape, dtype: DType
    ) -> Self:
        result = type(self)(self._trace, self._storage)
        result._views = (*self._views, (view, change)) if view else self._views
        result._source = _Form(shape, dtype, self._source.size)
        return result


def real(value: Any) -> Any:
    return value._result() if isinstance(value, Value) else value


def read(trace: Trace, values: Sequence[Any], targets: Sequence[Any] = ()) -> list[Operand]:
    """The operands of an operation, with the trace made ready for it to `write` its targets."""
    for target in targets:
        if isinstance(target, Value) and target._views:
            target._computed("part of a computed array is updated")
    storages = []
    outside = {}
    for value in (*values, *targets):
        if type(value) in NUMBERS:
            continue
        if isinstance(value, Value):
            if value._array() is None:
                continue
            if not value._is_plain_in(trace):
                value._describe_again()
            storage = value._storage
        elif type(value) is np.ndarray or isinstance(value, Resident):
            storage = outside[id(value)] = storage_of(value)
        elif isinstance(value, np.generic) and is_number(value.dtype):
            continue
        else:
            raise UnfusableError
        if not storage.descriptor.has_numbers:
            raise UnfusableError
        storages.append(storage)
    trace.prepare(storages)
    if any(map(trace.is_updating, outside.values())):
        trace.settle("an array from outside the trace is used just after an update")
    # An update that others can see is made at once, so nothing can change its operands first.
    is_at_once = any(id(each) in outside or _is_exposed(each) for each in targets)
    operands: list[Operand] = []
    for value in values:
        if isinstance(value, Value):
            is_direct = is_at_once and not value._storage.node
            operands.append(trace.load_in_place(value._storage) if is_direct else value._node())
        elif id(value) in outside:
            trace.admit(value)
            load = trace.load_in_place if is_at_once else trace.load_copy
            operands.append(load(outside[id(value)]))
        else:
            operands.append(value)
    return operands


def _is_exposed(target: Any) -> bool:
    has_elements = isinstance(target, Value) and not target._storage.node
    return has_elements and target._trace.is_exposed(target._storage)


def write(trace: Trace, target: Any, operand: Operand) -> None:
    """Overwrites an array with an operand, which is cast and broadcast to it."""
    if is_traced := isinstance(target, Value):
        if target._views:
            target._array()
        storage = target._storage
    elif type(target) is np.ndarray or isinstance(target, Resident):
        storage = storage_of(target)
    else:
        raise UnfusableError
    old = storage.node or storage.descriptor
    if not storage.node and (not storage.descriptor.writable or storage.descriptor.overlaps_itself):
        raise UnfusableError
    is_cast = type(operand) is Node and operand.dtype is old.dtype
    node: Any = operand if is_cast else elementwise.cast(trace, operand, old.dtype)
    if storage.node or node.shape != old.shape:
        node = elementwise.broadcast(trace, node, old.shape, old.order)
    if storage.node:
        storage.node = node
    elif is_traced:
        trace.store(storage, node)
    else:
        trace.admit(target)
        trace.store(storage, node)
        trace.settle("an array from outside the trace is updated")


def _axis_moves(shape: Shape, change: Change) -> tuple[tuple[int | None, ...], Shape] | None:
    """Where a view puts each axis, and its shape; `None` if it leaves out or reorders elements."""
    # Each axis is known again by its stride. No element is read, so none need exist.
    strides = [1000 + axis for axis in range(len(shape))]
    probe = as_strided(np.empty(1, np.uint8), shape, strides)
    result = change(probe)
    found = list(zip(result.shape, result.strides, strict=True))
    axes = list(zip(shape, strides, strict=True))
    if result.size != probe.size or any(axis not in found for axis in axes if axis[0] != 1):
        return None
    return tuple(None if axis[0] == 1 else found.index(axis) for axis in axes), result.shape
