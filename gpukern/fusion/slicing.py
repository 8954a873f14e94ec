"""The short ways in which a traced array is indexed and assigned to, as loops do it."""

from __future__ import annotations

from typing import Any

from gpukern.arrays.descriptors import Part, describe, part_of
from gpukern.fusion.budget import SMALL_OPERATION
from gpukern.fusion.storage import Storage
from gpukern.fusion.trace import UnfusableError
from gpukern.fusion.values import NUMBERS, Value, real, write

LEFT_TO_NUMPY = "NumPy makes an operation on few elements"
_KEPT_PARTS = 64
_NO_PARTS: dict[object, Any] = {}
_SMALL_STORE = 12
"""What one counts for in a graph's length, so that a loop of them does not make a huge kernel."""


def find_part(array: Value, key: Any, spelt: object) -> Part | None:
    """What a basic index picks of an array of numbers. A slice of a value has that computed."""
    storage = array._storage
    if spelt is None or array._views or array._is_scalar or array._trace.mirrors:
        return None
    if node := storage.node:
        flat = describe(None, node.shape, (0,) * len(node.shape), node.dtype, False)
        part = part_of(flat, key, spelt)
        if not part or part.descriptor.size == node.size:
            return None
        array._computed("a computed array is sliced")
    if not array._is_plain_in(array._trace):
        array._describe_again()
    return part_of(storage.descriptor, key, spelt) if storage.descriptor.has_numbers else None


def view_of(array: Value, part: Part, spelt: object) -> Any:
    whole, trace = array._storage, array._trace
    address = whole.identity[0] + part.offset
    view = type(array)(trace, Storage(None).hold(whole.array[part.key], part.descriptor, address))
    view._parts = _NO_PARTS  # or else `x = x[1:]` would leave a chain of them
    if array._epoch is trace.epoch and array._parts is not _NO_PARTS and not part.is_element:
        array._parts = array._parts or {}
        if len(array._parts) < _KEPT_PARTS:
            array._parts[spelt] = view
    if trace.budget:
        trace.budget.credit -= SMALL_OPERATION
    return view


def element_of(array: Value, key: Any) -> Any:
    """NumPy's own scalar, for a trace that has a budget."""
    trace = array._trace
    assert trace.budget
    trace.budget.credit -= SMALL_OPERATION
    if trace.is_updating(array._storage):
        trace.settle(LEFT_TO_NUMPY)
    return array._storage.array[key]


def assign(target: Value, value: Any) -> bool:
    """`target[...] = value` for a number or a value of the same trace, if that can be done."""
    trace, own = target._trace, target._storage.descriptor
    if value is target:  # as `x[1:] += y` ends
        return own.writable
    is_number = type(value) in NUMBERS
    if not (is_number or (type(value) is type(target) and value._is_plain_in(trace))):
        return False
    if (budget := trace.budget) and own.size < budget.small:
        budget.credit -= SMALL_OPERATION
        # Among recorded updates, as at the edges of a grid, NumPy would have to wait for those.
        if not trace.stores:
            budget.has_left_small = True
            trace.settle(LEFT_TO_NUMPY)
            target._storage.array[...] = real(value)
            return True
        trace.length += _SMALL_STORE
    if target._epoch is not trace.epoch and not target._is_plain_in(trace):
        return False
    trace.cut_if_long()
    try:
        write(trace, target, value if is_number else value._node())
    except UnfusableError:
        return False
    return True
