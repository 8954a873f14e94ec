"""Has NumPy make a call on traced arrays, once all that it depends on has run."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gpukern.arrays import DeviceArray
from gpukern.arrays.nesting import leaves, mapped
from gpukern.fusion import elementwise, unfused
from gpukern.fusion.budget import SMALL_CALL
from gpukern.fusion.slicing import LEFT_TO_NUMPY
from gpukern.fusion.storage import storage_of
from gpukern.fusion.trace import Trace, UnfusableError
from gpukern.fusion.values import NUMBERS, Value, real
from gpukern.runtime.views import Resident

_PLAIN = np.generic | int | float | complex | str | bytes | np.dtype | None


def make(origin: Value, name: str, function: Any, args: Any, kwargs: Any) -> Any:
    """Makes a call that is not recorded. Its arrays are stand-ins again."""
    trace, reason = origin._trace, f"{name} is not fused"
    found = leaves((args, kwargs))
    own = [x for x in found if isinstance(x, Value) and x._trace is trace]
    only_reads = name in unfused.READ_ONLY and "out" not in kwargs and len(args) <= 2
    trace.settle(reason, [x._storage for x in own] if only_reads else None)
    held = [x for x in found if type(x) is np.ndarray or type(x) is DeviceArray]
    for array in held:
        trace.admit(array)
        trace.expose(storage_of(array))  # the result may be a view of it
    originals = {id(array): array for array in held} | {id(x._array()): x for x in own}

    def unwrapped(value: Any) -> Any:
        if not isinstance(value, Value):
            return value
        return value._result() if value._trace is trace else value._released(reason)

    def traced(value: Any) -> Any:
        if type(value) is unfused.Scalar:
            return type(origin)(trace, storage_of(value.array), is_scalar=True)
        if type(value) is np.ndarray or isinstance(value, Resident):
            return originals[id(value)] if id(value) in originals else origin._of_array(value)
        # An iterator or a record, say, has a way into the operands.
        if isinstance(value, np.void) or not isinstance(value, _PLAIN):
            trace.settle(reason)
            for operand in own:
                trace.expose(operand._storage)
        return value

    args, kwargs = mapped(unwrapped, (args, kwargs))
    arrays = [*held, *(x._array() for x in own)]
    if trace.mirrors:
        trace.mirrors.write_back(arrays)
    result = unfused.call(name, function, args, kwargs, trace)
    if trace.mirrors:
        trace.mirrors.refresh(arrays)
    return mapped(traced, result)


def make_small(
    origin: Value, name: str, function: Any, args: Any, kwargs: Any, operands: Sequence[Any]
) -> Any:
    """Makes a small call that has a rule, and so keeps nothing of its operands."""
    trace = origin._trace
    assert trace.budget
    trace.budget.credit -= SMALL_CALL
    trace.budget.has_left_small = True
    own = [each for each in operands if isinstance(each, Value)]
    may_write = name == "fill" or "out" in kwargs or (len(args) > 2 and name != "where")
    if may_write or any(trace.is_updating(each._storage) for each in own):
        trace.settle(LEFT_TO_NUMPY)
    args = [*map(real, args)]
    result = function(*args, **mapped(real, kwargs) if kwargs else kwargs)
    if type(result) is tuple:
        return tuple(_traced_again(origin, each, operands) for each in result)
    return _traced_again(origin, result, operands)


def _traced_again(origin: Value, result: Any, operands: Sequence[Any]) -> Any:
    if type(result) is not np.ndarray:
        return result
    for each in operands:
        if result is (each._storage.array if isinstance(each, Value) else each):
            return each
    return origin._of_array(result)


def are_small(operands: Sequence[Any], small: int, is_product: bool = False) -> bool:
    """Whether the arrays among some operands all have their elements, and together make few."""
    shapes = []
    for each in operands:
        if isinstance(each, Value):
            if each._array() is None or not each._storage.descriptor.has_numbers:
                return False
            shapes.append(each._source.shape)
        elif type(each) is np.ndarray:
            shapes.append(each.shape)
        elif type(each) not in NUMBERS and any(map(_is_array, leaves(each))):
            return False
    if any(math.prod(shape) >= small for shape in shapes):
        return False
    if is_product:
        return math.prod(map(math.prod, shapes)) < small
    try:
        return math.prod(elementwise.broadcast_shapes(*shapes)) < small
    except UnfusableError:
        return True


def across_traces(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Calls again, with real arrays for those of every trace but one that is still running."""
    if not kwargs and all(map(_is_outside_traces, args)):
        return function(*map(real, args))
    traces = (x._trace for x in leaves((args, kwargs)) if isinstance(x, Value))
    kept = next((trace for trace in traces if not trace.is_over), None)
    args, kwargs = without_traces((args, kwargs), but=kept)
    return function(*args, **kwargs)


def without_traces(values: Any, but: Trace | None = None) -> Any:
    """The same containers, with real arrays in place of stand-ins."""

    def unwrapped(value: Any) -> Any:
        is_foreign = isinstance(value, Value) and value._trace is not but
        return value._released("an array meets another trace") if is_foreign else value

    return mapped(unwrapped, values)


def _is_array(value: Any) -> bool:
    return isinstance(value, Value | np.ndarray | Resident)


def _is_outside_traces(value: Any) -> bool:
    if type(value) is np.ndarray or type(value) in NUMBERS:
        return True
    return isinstance(value, Value) and value._trace.is_over
