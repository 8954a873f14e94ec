"""Runs a call that no kernel of fusion's covers, on arrays that may be on a device.

The arrays' namespace makes the call if it has a function that means the same. Otherwise NumPy
does, on the host.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from types import EllipsisType
from typing import Any

import numpy as np

from gpukern.arrays import DeviceArray, empty, empty_like
from gpukern.arrays.array import namespace, warn_of_host_call
from gpukern.arrays.indexing import is_basic
from gpukern.arrays.memory import order_of
from gpukern.arrays.nesting import leaves, mapped
from gpukern.arrays.through_host import call_on_host
from gpukern.errors import CompileError, GradientError, KernelError
from gpukern.fusion.elementwise import is_compiled
from gpukern.fusion.trace import Trace
from gpukern.jit.ordering import may_overlap_itself
from gpukern.runtime import recording
from gpukern.runtime.device import Device
from gpukern.structs import dataclass
from gpukern.types import is_number


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


READ_ONLY = _names(
    "argmax argmin argsort concatenate cumsum dot einsum getitem matmul outer reshape sort stack "
    "tensordot"
)
"""Functions that write to no operand, as long as they are not given `out`."""

_PRODUCTS = _names("dot einsum matmul tensordot")
_GIVE_SCALARS = _PRODUCTS - {"tensordot"} | _names(
    "argmax argmin count_nonzero getitem inner isclose median nanmax nanmean nanmin nansum norm "
    "ptp searchsorted take trace vdot vecdot"
)
_GIVE_ARRAYS = _names(
    "append argsort bincount column_stack concatenate cross cumprod cumsum cumulative_prod "
    "cumulative_sum flatnonzero hstack isin lexsort nonzero outer pad repeat roll sort stack "
    "take_along_axis tensordot tile tril triu unique vstack"
)
_MAY_GIVE_VIEWS = _names(
    "array_split broadcast_to diag diagonal diff expand_dims fliplr flipud ravel reshape split"
)
_OWN_METHODS = _names("astype copy flatten ravel reshape sort view")
"""The methods that differ from the function of the same name."""
_KEEP_ORDER = _names("accumulate cumprod cumsum sort")
_UNIFORM_IF_EMPTY = _names(
    "all amax amin any around astype copy empty_like max mean min ones_like prod "
    "reduce round std sum var zeros_like"
)
_COMPARISONS = np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal
_PLAIN = np.number | np.bool | int | float | complex | str | slice | type | np.dtype | EllipsisType


@dataclass(frozen=True)
class Scalar:
    """A result that is a 0-d array on the device, where NumPy would give a scalar."""

    array: DeviceArray


def call(name: str, function: Callable[..., Any], args: Any, kwargs: Any, trace: Trace) -> Any:
    """Arrays in the result are on the trace's `home`, and are views where NumPy's are."""
    home = trace.home
    if home is None or is_compiled(getattr(function, "__self__", function)):
        return function(*args, **kwargs)
    operands = leaves((args, kwargs))
    short = name.strip(".()").rpartition(".")[2]
    if all(map(_is_plain, operands)):
        result = NotImplemented
        if ours := _counterpart(name, function, args):
            result = _call_on_device(short, ours, args, kwargs, home)
        elif short in _UNIFORM_IF_EMPTY or _is_elementwise(function):
            result = _call_if_uniform(function, args, kwargs, home)
        if result is not NotImplemented:
            return result
    warn_of_host_call(name, home, is_fused=True)
    function = _matmul if function is np.matmul else function
    return call_on_host(function, args, kwargs, home, trace.mirrored())


def call_counterpart(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """What the namespace gives for a call of one of NumPy's functions, or `NotImplemented`."""
    name, operands = function.__name__, leaves((args, kwargs))
    home = next((each.device for each in operands if type(each) is DeviceArray), None)
    if home is None or not all(map(_is_plain, operands)):
        return NotImplemented
    if not (ours := _counterpart(name, function, args)):
        return NotImplemented
    result = _call_on_device(name, ours, args, kwargs, home)
    return result.array if type(result) is Scalar else result


def _is_plain(value: object) -> bool:
    if type(value) is DeviceArray or type(value) is np.ndarray:
        return is_number(value.dtype)
    return value is None or isinstance(value, _PLAIN)


def _is_elementwise(function: object) -> bool:
    if isinstance(function, np.ufunc):
        return not function.signature
    return function in (np.where, np.clip, operator.pow, operator.setitem)


def _counterpart(name: str, function: Any, args: Any) -> Any:
    """What does the same on the device, as long as it takes the arguments; or `None`."""
    xp = namespace()
    # A view or an update of a NumPy array must reach that array, and not a copy on the device.
    is_there = bool(args) and type(args[0]) is DeviceArray
    match function:
        case operator.getitem if is_there or not is_basic(args[1]):
            return lambda x, key: xp.asarray(x)[key]
        case operator.setitem if is_there and not is_basic(args[1]):
            return None if may_overlap_itself(args[0]) else function
        case operator.getitem | operator.setitem:
            return None
        case np.where:
            return xp.nonzero if len(args) == 1 else None
        case np.einsum if len(args) < 3:  # It may give a view to write through.
            return None
        case np.linalg.norm:
            return xp.linalg.norm
    if name.endswith((".accumulate", ".outer")):
        ufunc, _, method = name.partition(".")
        is_numpys = function.__self__ is getattr(np, ufunc, None)
        return getattr(getattr(xp, ufunc, None), method, None) if is_numpys else None
    # A stand-in's method comes as a function of its own, which calls the array's by name.
    is_method = getattr(function, "__module__", None) == "gpukern.fusion.traced"
    name = name.strip(".()")
    if is_method and name in _OWN_METHODS:
        return getattr(DeviceArray, name) if is_there else None
    if not is_method and function is not getattr(np, name, None):  # as `np.linalg.trace` is not
        return None
    is_known = name in _GIVE_ARRAYS or name in _GIVE_SCALARS
    return getattr(xp, name) if is_known or (is_there and name in _MAY_GIVE_VIEWS) else None


def _call_on_device(name: str, function: Any, args: Any, kwargs: Any, home: Device) -> Any:
    try:
        with home:
            result = function(*args, **kwargs)
    except (TypeError, ValueError, NotImplementedError, CompileError) as error:
        if isinstance(error, KernelError | GradientError):
            raise
        return NotImplemented  # NumPy can do more, and has its own words for what it cannot.
    if type(result) is not DeviceArray or any(result is x for x in (*args, *kwargs.values())):
        return result
    if name == "argsort":
        return result.astype(result.dtype, "C", copy=False)
    if name in _KEEP_ORDER and result.shape == np.shape(args[0]) and result.ndim > 1:
        return _in_order_of(args[0], result)
    if result.ndim or name not in _GIVE_SCALARS or any(x is ... for x in leaves(args)):
        return result
    stays = name == "matmul" or (name in _PRODUCTS and home.ordinal >= 0) or recording.capturing()
    return Scalar(result) if stays or recording.has_derivative(result._view) else result[()]


def _in_order_of(model: Any, result: DeviceArray) -> DeviceArray:
    if isinstance(model, list | tuple) or order_of(model) == order_of(result):
        return result
    arranged = empty_like(model, result.dtype, result.device)
    arranged[...] = result
    return arranged


def _call_if_uniform(function: Any, args: Any, kwargs: Any, home: Device) -> Any:
    """For a result that is empty, or the same throughout whatever the elements are.

    NumPy works it out from stand-ins of the same shapes, so no element has to be moved.
    """
    arrays = [x for x in leaves((args, kwargs)) if type(x) is DeviceArray or type(x) is np.ndarray]
    sizes = [x.size for x in arrays]
    # A reduction of nothing may still have an `out` or an `initial`.
    is_empty = not (all if _is_elementwise(function) else any)(sizes)
    if not (is_empty or (function in _COMPARISONS and not kwargs and _is_out_of_range(*args))):
        return NotImplemented
    stand_ins = {id(x): _zeros_in_one_place(x) for x in arrays}
    originals = {id(stand_ins[id(x)]): x for x in arrays}

    def on_device(value: Any) -> Any:
        if value is None or id(value) in originals:
            return originals.get(id(value))
        result = empty(value.shape, value.dtype, home)
        if value.size:
            result.fill(value.flat[0])
        return result if result.ndim else Scalar(result)

    args, kwargs = mapped(lambda x: stand_ins.get(id(x), x), (args, kwargs))
    return mapped(on_device, function(*args, **kwargs))


def _is_out_of_range(first: Any, second: Any) -> bool:
    """Whether one is a Python int that the other's integer dtype cannot hold."""
    number, array = (first, second) if type(first) is int else (second, first)
    if type(number) is not int or type(array) is not DeviceArray or array.dtype.kind not in "iu":
        return False
    return not np.iinfo(array.dtype).min <= number <= np.iinfo(array.dtype).max


def _zeros_in_one_place(array: Any) -> Any:
    return np.ndarray(array.shape, array.dtype, bytearray(array.itemsize), 0, (0,) * array.ndim)


def _matmul(*args: Any, **kwargs: Any) -> Any:
    """The product of two vectors is an array too, so that it goes back to the device."""
    return np.asanyarray(np.matmul(*args, **kwargs))
