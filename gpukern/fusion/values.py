"""A traced array's elements: reading them, viewing them and overwriting them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
from numpy.lib.stride_tricks import as_strided

from gpukern.arrays import memory
from gpukern.arrays.memory import Array, Change
from gpukern.fusion import elementwise
from gpukern.fusion.elementwise import Operand, UnfusableError
from gpukern.fusion.graph import Kind, Node
from gpukern.fusion.trace import Storage, Trace
from gpukern.jit.ordering import Order, Shape, may_overlap_itself
from gpukern.runtime.views import Resident
from gpukern.types import DType, is_number

_NUMBERS = frozenset({bool, *memory.WEAK})


class Value:
    """Storage, seen through the views that were taken of it before it had elements."""

    __slots__ = ("_dtype", "_is_scalar", "_last_read", "_shape", "_storage", "_trace", "_views")

    def __init__(self, trace: Trace, storage: Storage, is_scalar: bool = False) -> None:
        self._trace = trace
        self._storage = storage
        self._views: tuple[tuple[Callable[[Node], Node], Change], ...] = ()
        self._is_scalar = is_scalar
        """Whether NumPy would have a scalar here, and not a 0-d array."""
        self._last_read: object = None
        source = storage.node or storage.array
        self._shape: Shape = source.shape
        self._dtype: DType = source.dtype

    @property
    def shape(self) -> Shape:
        return self._shape

    @shape.setter
    def shape(self, _: Shape) -> None:
        raise AttributeError("a fused function cannot set an array's shape; write x.reshape(...)")

    @property
    def dtype(self) -> DType:
        return self._dtype

    @dtype.setter
    def dtype(self, _: DType) -> None:
        raise AttributeError("a fused function cannot set an array's dtype; write x.view(...)")

    def _of_array(self, array: Array) -> Self:
        return type(self)(self._trace, Storage(None, array))

    def _of_node(self, node: Node, may_be_scalar: bool = True) -> Self:
        return type(self)(self._trace, self._trace.defer(node), may_be_scalar and not node.shape)

    def _array(self) -> Array | None:
        """The memory, if there is any yet. Updates to it may be outstanding."""
        array = self._storage.array
        if array is not None and self._views:
            for _, change in self._views:
                array = memory.changed(array, change)
            self._storage, self._views = Storage(None, array), ()
        return array

    def _computed(self, reason: str) -> Array:
        if self._storage.node:
            self._trace.settle(reason, only=[self._storage])
        return self._array()

    def _result(self) -> Any:
        """What the undecorated function would have, once the trace has settled."""
        array = self._array()
        return array[()] if self._is_scalar and type(array) is np.ndarray else array

    def _released(self, reason: str) -> Any:
        """The real thing, for code outside the trace."""
        if not self._trace.is_over:
            self._trace.settle(reason)
            self._trace.expose(self._array())
            self._trace.mirrors.write_back([self._array()])
        return self._result()

    def _node(self) -> Node:
        node = self._storage.node
        if node is None:
            return self._trace.load(self._array())
        for view, _ in self._views:
            node = view(node)
        return node

    def _order(self) -> Order:
        array = self._array()
        return self._node().order if array is None else memory.order_of(array)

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
        result._shape, result._dtype = shape, dtype
        return result


def read(trace: Trace, values: Sequence[Any], targets: Sequence[Any] = ()) -> list[Operand]:
    """The operands of an operation, with the trace made ready for it to `write` its targets."""
    for target in targets:
        if isinstance(target, Value) and target._views:
            target._computed("part of a computed array is updated")
    arrays = []
    for value in (*values, *targets):
        if type(value) in _NUMBERS:
            continue
        if isinstance(value, Value):
            array = value._array()
        elif type(value) is np.ndarray or isinstance(value, Resident):
            array = value
        elif isinstance(value, np.generic):
            array = None
        else:
            raise UnfusableError
        if 0 in value.shape or not is_number(value.dtype):
            raise UnfusableError
        if array is not None:
            arrays.append(array)
    trace.prepare(arrays)
    return [_operand(trace, value) for value in values]


def _operand(trace: Trace, value: Any) -> Operand:
    if isinstance(value, Value):
        return value._node()
    if type(value) is np.ndarray or isinstance(value, Resident):
        return trace.capture(value)
    return value  # type: ignore[no-any-return]


def write(trace: Trace, target: Any, operand: Operand) -> None:
    """Overwrites an array with an operand, which is cast and broadcast to it."""
    array = target._array() if isinstance(target, Value) else target
    if isinstance(array, np.generic | int | float | complex):
        raise UnfusableError
    if array is not None and (not memory.view_of(array).writable or may_overlap_itself(array)):
        raise UnfusableError
    node = elementwise.cast(trace, operand, target.dtype)
    order = target._order() if isinstance(target, Value) else None
    node = elementwise.broadcast(trace, node, target.shape, order)
    if not isinstance(target, Value):
        trace.admit(target)
        trace.store(target, node)
        trace.settle("an array from outside the trace is updated")
    elif target._storage.node:
        target._storage.node = node
    else:
        trace.store(target._array(), node)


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
