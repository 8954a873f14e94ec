"""The NumPy functions and array methods that fuse, and how each reads its arguments."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from gpukern.arrays import memory
from gpukern.arrays.nesting import mapped
from gpukern.fusion import elementwise, reductions
from gpukern.fusion.graph import Node
from gpukern.fusion.trace import Trace, UnfusableError
from gpukern.fusion.values import Value, read, write
from gpukern.runtime.views import Resident
from gpukern.types import as_dtype, is_number

Rule = Callable[..., Any]
"""Takes any one traced operand, and then the arguments of the call. NumPy gets a call whose
arguments do not fit the rule's parameters."""

_REDUCING_UFUNCS: dict[object, str] = {
    np.add: "sum",
    np.multiply: "prod",
    np.minimum: "min",
    np.maximum: "max",
    np.logical_or: "any",
    np.logical_and: "all",
}


def call_ufunc(ufunc: Any, origin: Value, /, *inputs: Any, out: tuple[Any, ...] = ()) -> Any:
    if ufunc is np.matmul and not out:
        return _product_with_vector(origin, *inputs)
    if len(out) > 1 or not elementwise.has_loops(ufunc):
        raise UnfusableError
    operands = read(origin._trace, inputs, out)
    last = inputs[-1]._array() if isinstance(inputs[-1], Value) else inputs[-1]
    nodes = elementwise.apply_ufunc(origin._trace, ufunc, operands, last)
    if not out:
        return origin._of_node(nodes[0]) if len(nodes) == 1 else tuple(map(origin._of_node, nodes))
    return _into(out[0], origin._trace, nodes[0])


def _into(out: Any, trace: Trace, node: Node) -> Any:
    """Writes a result to the array that was given as `out=`."""
    if not np.can_cast(node.dtype, out.dtype, "same_kind"):
        raise UnfusableError
    write(trace, out, node)
    return out


def _product_with_vector(origin: Any, a: Any, b: Any) -> Any:
    """`a @ b` on a device, as a sum of products: it is bound by memory, and a copy costs more."""
    home = origin._trace.home
    if home is None or not all(isinstance(x, Value | np.ndarray | Resident) for x in (a, b)):
        raise UnfusableError
    axis = -2 if b.ndim > 1 else -1
    if min(a.ndim, b.ndim) != 1 or a.shape[-1] != b.shape[axis]:
        raise UnfusableError
    has_blas = home.is_host or home.ordinal >= 0
    if has_blas and max(a.ndim, b.ndim) > 1:
        raise UnfusableError
    operands: list[Any] = read(origin._trace, [a, b])
    left, right = map(origin._of_node, operands)
    dtype = np.matmul.resolve_dtypes((a.dtype, b.dtype, None))[-1]
    wide = np.float32 if dtype.kind in "fV" and dtype.itemsize < 4 else dtype
    terms = left.astype(wide)[(..., None) if b.ndim > 1 else ...] * right.astype(wide)
    total = np.any(terms, axis) if dtype.kind == "b" else np.sum(terms, axis, wide)
    return total.astype(dtype)


def reduce_ufunc(ufunc: Any, origin: Value, /, array: Any, axis: Any = 0, **options: Any) -> Any:
    name = _REDUCING_UFUNCS.get(ufunc)
    if name is None or (options.get("dtype") is not None and name not in ("sum", "prod")):
        raise UnfusableError
    return _reduce(name, origin, array, axis, **options)


def outer_ufunc(ufunc: Any, origin: Value, /, a: Any, b: Any) -> Any:
    trace = origin._trace
    return origin._of_node(elementwise.outer(trace, *read(trace, [a, b]), ufunc=ufunc))


def _outer(origin: Value, /, a: Any, b: Any) -> Any:
    if not all(getattr(each, "ndim", 0) == 1 for each in (a, b)):
        raise UnfusableError
    return outer_ufunc(np.multiply, origin, a, b)


def indexed(array: Value, key: Any) -> Value:
    """The view that a basic index picks, even of one element."""
    if type(key) is str and array.dtype.names:
        return array._viewed(operator.itemgetter(key))
    parts = key if type(key) is tuple else (key,)
    if array._is_scalar or not all(map(_is_basic, parts)):
        raise UnfusableError
    return array._viewed(operator.itemgetter(parts if ... in parts else (*parts, ...)))


def get_item(origin: Value, array: Value, key: Any) -> Any:
    view = indexed(array, key)
    if view.shape or type(key) is str or key is ... or (type(key) is tuple and ... in key):
        return view
    return origin._of_node(_node(view))


def set_item(origin: Value, array: Value, key: Any, value: Any) -> None:
    if array._is_scalar:
        raise UnfusableError
    trace = origin._trace
    if isinstance(key, Value) and key.dtype.kind == "b" and key.shape == array.shape != ():
        if np.ndim(value):
            raise UnfusableError
        mask, new, old = read(trace, [key, value, array], [array])
        chosen = elementwise.where(trace, mask, elementwise.cast(trace, new, array.dtype), old)
        write(trace, array, chosen)
    else:
        target = indexed(array, key)
        [operand] = read(trace, [value], [target])
        write(trace, target, operand)


def assign(array: Any, value: Any) -> None:
    array[...] = value


def _is_basic(part: Any) -> bool:
    if type(part) is slice:
        return not any(isinstance(each, Value) for each in (part.start, part.stop, part.step))
    return part is None or part is ... or type(part) is int or issubclass(type(part), np.integer)


def _node(value: Any) -> Node:
    if not isinstance(value, Value):
        raise UnfusableError
    [node] = read(value._trace, [value])
    assert isinstance(node, Node)
    return node


def _reduce(name: str, origin: Value, /, *args: Any, **kwargs: Any) -> Any:
    options = dict(zip(("a", *reductions.PARAMETERS[name]), args, strict=False)) | kwargs
    if len(options) != len(args) + len(kwargs):
        raise UnfusableError
    operand = _node(options.pop("a"))
    return origin._of_node(reductions.reduce(origin._trace, name, operand, **options))


def _where(origin: Value, /, condition: Any, x: Any, y: Any) -> Any:
    operands = read(origin._trace, [condition, x, y])
    return origin._of_node(elementwise.where(origin._trace, *operands), may_be_scalar=False)


def _clip(origin: Value, /, *args: Any, **kwargs: Any) -> Any:
    """NumPy's function calls the bounds `a_min` and `a_max` as well as `min` and `max`."""
    names = "a", "min", "max", "out"
    named = dict(zip(names, args, strict=False))
    named |= {name.removeprefix("a_"): value for name, value in kwargs.items()}
    if len(named) != len(args) + len(kwargs) or not named.keys() <= {*names}:
        raise UnfusableError
    *given, out = map(named.get, names)
    trace, targets = origin._trace, [] if out is None else [out]
    operands = iter(read(trace, [each for each in given if each is not None], targets))
    a, least, greatest = (None if each is None else next(operands) for each in given)
    node = elementwise.clip(trace, a, least, greatest)
    return origin._of_node(node) if out is None else _into(out, trace, node)


def _round(origin: Value, /, a: Any, decimals: Any = 0) -> Any:
    return origin._of_node(elementwise.rounded(origin._trace, _node(a), decimals))


def _astype(origin: Value, /, a: Any, dtype: Any, *, copy: bool = True) -> Any:
    if as_dtype(dtype) == a.dtype and not copy:
        return a
    return origin._of_node(elementwise.cast(origin._trace, _node(a), as_dtype(dtype)), a._is_scalar)


def _copy(origin: Value, /, a: Any) -> Any:
    """`np.copy` keeps the order, and makes an array of a scalar. The method does neither."""
    return origin._of_node(_node(a), may_be_scalar=False)


def _copy_method(origin: Value, a: Value, /) -> Any:
    return origin._of_node(origin._trace.arranged(_node(a), a.shape, None), a._is_scalar)


def _full_like(origin: Value, /, a: Any, fill_value: Any, dtype: Any = None) -> Any:
    trace, dtype = origin._trace, as_dtype(a.dtype if dtype is None else dtype)
    if a is not origin or 0 in a.shape or not is_number(dtype):
        raise UnfusableError
    node = elementwise.cast(trace, read(trace, [fill_value])[0], dtype)
    node = elementwise.broadcast(trace, node, a.shape, origin._order())
    return origin._of_node(node, may_be_scalar=False)


def _like(fill_value: int, origin: Value, /, a: Any, dtype: Any = None) -> Any:
    return _full_like(origin, a, fill_value, dtype)


def _fill(origin: Value, a: Any, /, value: Any) -> None:
    if np.ndim(value) or a._is_scalar:
        raise UnfusableError
    a[...] = value


def _part(function: Any, origin: Value, /, val: Any) -> Any:
    if val.dtype.kind != "c":
        return val if function is np.real else np.zeros_like(val)[() if val._is_scalar else ...]
    view = functools.partial(elementwise.part, val._trace, function.__name__)
    if val._is_scalar:
        return origin._of_node(view(_node(val)))
    if val._storage.node:
        return val._lazily_viewed(view, function, val.shape, np.finfo(val.dtype).dtype)
    return val._viewed(function)


def _view(function: Any, origin: Value, a: Any, /, *args: Any, **kwargs: Any) -> Any:
    if a is not origin or not origin.shape:
        raise UnfusableError
    return origin._viewed(lambda array: function(array, *args, **kwargs))


def _reshape(function: Any, origin: Value, a: Any, /, *args: Any) -> Any:
    if a is not origin or origin._is_scalar or 0 in origin.shape:
        raise UnfusableError
    shape = function(np.empty(origin.shape, np.dtype([])), *args).shape
    if any(isinstance(each, str) for each in args):  # an order
        raise UnfusableError
    if [n for n in shape if n != 1] != [n for n in origin.shape if n != 1]:
        origin._computed("a computed array is reshaped")
    try:
        return origin._viewed(lambda array: array.reshape(shape, copy=False))
    except ValueError:
        raise UnfusableError from None


def _ravel(origin: Value, a: Any, /) -> Any:
    """It copies what is not contiguous, even where `reshape` would find a view."""
    array = origin._array()
    if origin._order() or (
        array is not None and not memory.view_of(array).as_numpy().flags.c_contiguous
    ):
        raise UnfusableError
    return _reshape(np.ravel, origin, a)


def _of_shape(function: Any, origin: Value, /, *args: Any, **kwargs: Any) -> Any:
    """A function that looks at no element."""

    def without_elements(value: Any) -> Any:
        is_traced = isinstance(value, Value)
        return np.broadcast_to(np.empty((), value.dtype), value.shape) if is_traced else value

    args, kwargs = mapped(without_elements, (args, kwargs))
    return function(*args, **kwargs)


_VIEWS = (
    np.transpose,
    np.swapaxes,
    np.moveaxis,
    np.squeeze,
    np.expand_dims,
    np.flip,
    np.broadcast_to,
    np.lib.stride_tricks.sliding_window_view,
)
_OF_SHAPE = np.shape, np.ndim, np.size, np.result_type, np.iscomplexobj

RULES: dict[object, Rule] = {
    **{getattr(np, name): functools.partial(_reduce, name) for name in reductions.PARAMETERS},
    np.amin: functools.partial(_reduce, "min"),
    np.amax: functools.partial(_reduce, "max"),
    np.where: _where,
    np.clip: _clip,
    np.round: _round,
    np.around: _round,
    np.astype: _astype,
    np.copy: _copy,
    np.real: functools.partial(_part, np.real),
    np.imag: functools.partial(_part, np.imag),
    np.empty_like: functools.partial(_like, 0),
    np.zeros_like: functools.partial(_like, 0),
    np.ones_like: functools.partial(_like, 1),
    np.full_like: _full_like,
    np.reshape: functools.partial(_reshape, np.reshape),
    np.ravel: _ravel,
    **{function: functools.partial(_view, function) for function in _VIEWS},
    **{function: functools.partial(_of_shape, function) for function in _OF_SHAPE},
}
IN_FUSED: dict[object, Rule] = {**RULES, np.outer: _outer}
"""With the functions that give host arrays when they are called on device arrays directly."""
METHODS: dict[str, Rule] = {
    "astype": _astype,
    "clip": _clip,
    "copy": _copy_method,
    "fill": _fill,
    "ravel": _ravel,
    "reshape": functools.partial(_reshape, np.ndarray.reshape),
    "transpose": functools.partial(_view, np.ndarray.transpose),
}
