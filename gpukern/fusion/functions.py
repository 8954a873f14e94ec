"""The NumPy functions and array methods that fuse, and how each reads its arguments."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gpukern.arrays import memory
from gpukern.fusion import elementwise, reductions
from gpukern.fusion.elementwise import UnfusableError
from gpukern.fusion.graph import Node
from gpukern.fusion.trace import Trace
from gpukern.fusion.values import Value, read, write
from gpukern.runtime.views import Resident, View
from gpukern.types import as_dtype, is_number

Rule = Callable[[Value, Any, Sequence[Any], dict[str, Any]], Any]
"""Takes any one traced operand, the function that was called, and the call's arguments."""

_REDUCING_UFUNCS: dict[object, str] = {
    np.add: "sum",
    np.multiply: "prod",
    np.minimum: "min",
    np.maximum: "max",
    np.logical_or: "any",
    np.logical_and: "all",
}


def call_ufunc(origin: Value, ufunc: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    trace, targets = origin._trace, kwargs.get("out", ())
    if ufunc is np.matmul and not kwargs:
        return _product_with_vector(origin, *args)
    if len(kwargs) > bool(targets) or len(targets) > 1 or not elementwise.has_loops(ufunc):
        raise UnfusableError
    operands = read(trace, args, targets)
    last = args[-1]._array() if isinstance(args[-1], Value) else args[-1]
    nodes = elementwise.apply_ufunc(trace, ufunc, operands, last)
    if not targets:
        return origin._of_node(nodes[0]) if len(nodes) == 1 else tuple(map(origin._of_node, nodes))
    return _into(targets[0], trace, nodes[0])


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


def reduce_ufunc(origin: Value, method: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    name = _REDUCING_UFUNCS.get(method.__self__)
    if name is None or (kwargs.get("dtype") is not None and name not in ("sum", "prod")):
        raise UnfusableError
    return _reduce(name, origin, method, args, {"axis": 0, **kwargs})


def indexed(array: Value, key: Any) -> Value:
    """The view that a basic index picks, even of one element."""
    if type(key) is str and array.dtype.names:
        return array._viewed(operator.itemgetter(key))
    parts = key if type(key) is tuple else (key,)
    if array._is_scalar or not all(map(_is_basic, parts)):
        raise UnfusableError
    return array._viewed(operator.itemgetter(parts if ... in parts else (*parts, ...)))


def get_item(origin: Value, _: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    array, key = args
    view = indexed(array, key)
    if view.shape or type(key) is str or key is ... or (type(key) is tuple and ... in key):
        return view
    return origin._of_node(_node(view))


def view_for_launch(value: Value) -> View:
    value._released("an array is passed to a kernel")
    return memory.view_of(value._array())


def _is_basic(part: Any) -> bool:
    if type(part) is slice:
        return not any(isinstance(each, Value) for each in (part.start, part.stop, part.step))
    return part is None or part is ... or type(part) is int or issubclass(type(part), np.integer)


def _named(args: Sequence[Any], kwargs: dict[str, Any], *names: str) -> list[Any]:
    """The arguments with these names, `None` where missing. There must be no others."""
    given = dict(zip(names, args, strict=False)) | kwargs
    if len(given) != len(args) + len(kwargs) or not given.keys() <= {*names}:
        raise UnfusableError
    return [given.get(name) for name in names]


def _node(value: Any) -> Node:
    if not isinstance(value, Value):
        raise UnfusableError
    [node] = read(value._trace, [value])
    assert isinstance(node, Node)
    return node


def _reduce(name: str, origin: Value, _: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    options = dict(zip(("a", *reductions.PARAMETERS[name]), args, strict=False)) | kwargs
    if len(options) != len(args) + len(kwargs):
        raise UnfusableError
    operand = _node(options.pop("a"))
    return origin._of_node(reductions.reduce(origin._trace, name, operand, **options))


def _where(origin: Value, _: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    trace = origin._trace
    operands = read(trace, _named(args, kwargs, "condition", "x", "y"))
    return origin._of_node(elementwise.where(trace, *operands), may_be_scalar=False)


def _clip(origin: Value, _: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    renamed = {name.removeprefix("a_"): value for name, value in kwargs.items()}
    *given, out = _named(args, renamed, "a", "min", "max", "out")
    trace, targets = origin._trace, [] if out is None else [out]
    operands = iter(read(trace, [each for each in given if each is not None], targets))
    a, least, greatest = (None if each is None else next(operands) for each in given)
    node = elementwise.clip(trace, a, least, greatest)
    return origin._of_node(node) if out is None else _into(out, trace, node)


def _round(origin: Value, _: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    a, decimals = _named(args, kwargs, "a", "decimals")
    return origin._of_node(elementwise.rounded(origin._trace, _node(a), decimals or 0))


def _astype(origin: Value, _: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    a, dtype = _named(args, {name: kwargs[name] for name in kwargs.keys() - {"copy"}}, "a", "dtype")
    if as_dtype(dtype) == a.dtype and not kwargs.get("copy", True):
        return a
    return origin._of_node(elementwise.cast(origin._trace, _node(a), as_dtype(dtype)), a._is_scalar)


def _copy(origin: Value, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    [a] = _named(args, kwargs, "a")
    if function is np.copy:  # which keeps the order, and makes an array of a scalar
        return origin._of_node(_node(a), may_be_scalar=False)
    return origin._of_node(origin._trace.arranged(_node(a), a.shape, None), a._is_scalar)


def _like(fill: Any, origin: Value, _: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if fill is None:
        model, fill, dtype = _named(args, kwargs, "a", "fill_value", "dtype")
    else:
        model, dtype = _named(args, kwargs, "a", "dtype")
    trace, dtype = origin._trace, as_dtype(model.dtype if dtype is None else dtype)
    if model is not origin or 0 in model.shape or not is_number(dtype):
        raise UnfusableError
    node = elementwise.cast(trace, read(trace, [fill])[0], dtype)
    node = elementwise.broadcast(trace, node, model.shape, origin._order())
    return origin._of_node(node, may_be_scalar=False)


def _fill(origin: Value, _: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
    a, value = _named(args, kwargs, "a", "value")
    if np.ndim(value) or a._is_scalar:
        raise UnfusableError
    a[...] = value


def _part(origin: Value, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    [z] = _named(args, kwargs, "val")
    if z.dtype.kind != "c":
        return z if function is np.real else np.zeros_like(z)[() if z._is_scalar else ...]
    view = functools.partial(elementwise.part, z._trace, function.__name__)
    if z._is_scalar:
        return origin._of_node(view(_node(z)))
    if z._storage.node:
        return z._lazily_viewed(view, function, z.shape, np.finfo(z.dtype).dtype)
    return z._viewed(function)


def _view(origin: Value, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if not args or args[0] is not origin or not origin.shape:
        raise UnfusableError
    rest = args[1:]
    return origin._viewed(lambda array: function(array, *rest, **kwargs))


def _reshape(origin: Value, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if kwargs or args[0] is not origin or origin._is_scalar or 0 in origin.shape:
        raise UnfusableError
    shape = function(np.empty(origin.shape, np.dtype([])), *args[1:]).shape
    if any(isinstance(each, str) for each in args[1:]):  # an order
        raise UnfusableError
    if [n for n in shape if n != 1] != [n for n in origin.shape if n != 1]:
        origin._computed("a computed array is reshaped")
    try:
        return origin._viewed(lambda array: array.reshape(shape, copy=False))
    except ValueError:
        raise UnfusableError from None


def _ravel(origin: Value, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """It copies what is not contiguous, even where `reshape` would find a view."""
    array = origin._array()
    if origin._order() or (
        array is not None and not memory.view_of(array).as_numpy().flags.c_contiguous
    ):
        raise UnfusableError
    return _reshape(origin, function, args, kwargs)


def _of_shape(origin: Value, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """A function that looks at no element."""

    def without_elements(value: Any) -> Any:
        is_traced = isinstance(value, Value)
        return np.broadcast_to(np.empty((), value.dtype), value.shape) if is_traced else value

    return function(
        *map(without_elements, args),
        **{name: without_elements(each) for name, each in kwargs.items()},
    )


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
    np.real: _part,
    np.imag: _part,
    np.empty_like: functools.partial(_like, 0),
    np.zeros_like: functools.partial(_like, 0),
    np.ones_like: functools.partial(_like, 1),
    np.full_like: functools.partial(_like, None),
    np.reshape: _reshape,
    np.ravel: _ravel,
    **dict.fromkeys(_VIEWS, _view),
    **dict.fromkeys((np.shape, np.ndim, np.size, np.result_type, np.iscomplexobj), _of_shape),
}
METHODS: dict[str, Rule] = {
    "astype": _astype,
    "clip": _clip,
    "copy": _copy,
    "fill": _fill,
    "ravel": _ravel,
    "reshape": _reshape,
    "transpose": _view,
}
