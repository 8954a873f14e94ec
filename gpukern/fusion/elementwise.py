"""NumPy's elementwise functions as nodes. NumPy itself resolves the dtypes.

A rule raises `UnfusableError` for whatever it is unsure of, mistakes included. The call then goes
to NumPy, which either computes it or raises its own error.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpukern.arrays.memory import WEAK, type_of
from gpukern.captures import LOOP_METHOD
from gpukern.fusion import prelude
from gpukern.fusion.graph import Kind, Node, Operation, Resolution
from gpukern.fusion.trace import Trace, UnfusableError
from gpukern.jit.ordering import Order, Shape, broadcast_strides
from gpukern.types import DType, is_number

Operand = Node | bool | int | float | complex | np.generic

BOOL = np.dtype(bool)
_ON_COMPLEX = frozenset(
    "add subtract multiply divide power negative positive absolute conjugate square reciprocal "  # noqa: SIM905
    "sign rint sqrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh arcsin arccos "
    "arctan arcsinh arccosh arctanh equal not_equal isnan isinf isfinite".split()
)
_TRANSCENDENTAL = frozenset(
    "power float_power exp exp2 expm1 log log2 log10 log1p logaddexp logaddexp2 sin cos tan sinh "  # noqa: SIM905
    "cosh tanh arcsin arccos arctan arctan2 arcsinh arccosh arctanh cbrt".split()
)
_TRANSCENDENTAL_WEIGHT = 8
_ON_BOOLS = {np.add: np.logical_or, np.multiply: np.logical_and}
_WRAPPING = frozenset({"add", "subtract", "multiply", "left_shift", "square"})
_DIVIDING = frozenset({"floor_divide", "remainder", "fmod"})
_PARTS_OF_DIVMOD = np.floor_divide, np.remainder
_CONSTANT_POWERS = frozenset(range(-1, 9))
_POWER_OR_ROOT = Operation("power", prelude.power_or_root)
_WHERE = Operation("where", np.where)


def is_compiled(function: object) -> bool:
    """Whether it is a ufunc that `@vectorize` or `@guvectorize` made."""
    return hasattr(type(function), LOOP_METHOD)


def has_loops(ufunc: Any) -> bool:
    return (type(ufunc) is np.ufunc or is_compiled(ufunc)) and not ufunc.signature


def apply_ufunc(
    trace: Trace, ufunc: Any, operands: Sequence[Operand], last_array: Any = None
) -> list[Node]:
    """A node for each output. `last_array` is the memory of the last operand, if it has any."""
    if ufunc is np.divmod:
        return [apply_ufunc(trace, part, operands)[0] for part in _PARTS_OF_DIVMOD]
    kinds = [*map(type_of, operands)]
    is_numpys = type(ufunc) is np.ufunc
    loop = _numpy_loop(ufunc, *kinds) if is_numpys else _compiled_loop(ufunc, kinds)
    if loop is None:
        raise UnfusableError
    inputs, outputs = loop
    nodes = [cast(trace, each, dtype) for each, dtype in zip(operands, inputs, strict=True)]
    shape = broadcast_shapes(*[node.shape for node in nodes])
    if ufunc is np.power and (operation := _constant_power(trace, *nodes)):
        return [trace.node(Kind.MAP, operation, inputs[0], shape, nodes[0])]
    if (
        ufunc is np.power
        and inputs[0].char in "fd"
        and _is_one_element(nodes[1], last_array, shape)
    ):
        return [trace.node(Kind.MAP, _POWER_OR_ROOT, inputs[0], shape, *nodes)]
    return [trace.node(Kind.MAP, operation, dtype, shape, *nodes) for operation, dtype in outputs]


def outer(trace: Trace, a: Operand, b: Operand | None = None, *, ufunc: Any) -> Node:
    """`ufunc.outer(a, b)`."""
    if type(a) is not Node or type(b) is not Node or (ufunc.nin, ufunc.nout) != (2, 1):
        raise UnfusableError
    if not (a.shape and b.shape and has_loops(ufunc)):
        raise UnfusableError
    places = tuple(None if extent == 1 else axis for axis, extent in enumerate(a.shape))
    column = trace.node(Kind.AXES, places, a.dtype, (*a.shape, *[1] * len(b.shape)), a)
    return apply_ufunc(trace, ufunc, [column, b])[0]


def cast(trace: Trace, operand: Operand, dtype: DType) -> Node:
    if type(operand) is not Node:
        return trace.scalar(operand, dtype)
    if operand.dtype == dtype:
        return operand
    if not is_number(dtype) or (operand.dtype.kind == "c" and dtype.kind not in "cb"):
        raise UnfusableError
    # NumPy wraps 300.0 to a byte, where a kernel would saturate.
    wraps = operand.dtype.kind not in "biu" and dtype.kind in "iu" and dtype.itemsize < 4
    operation = Operation("astype", np.int32 if wraps else None)
    return trace.node(Kind.MAP, operation, dtype, operand.shape, operand)


def broadcast(trace: Trace, node: Node, shape: Shape, order: Order) -> Node:
    if node.shape != shape and broadcast_shapes(node.shape, shape) != shape:
        raise UnfusableError
    return trace.arranged(node, shape, order)


def where(trace: Trace, condition: Operand, x: Operand, y: Operand, /) -> Node:
    dtype = _result_type(x, y)
    nodes = cast(trace, condition, BOOL), cast(trace, x, dtype), cast(trace, y, dtype)
    return trace.node(
        Kind.MAP, _WHERE, dtype, broadcast_shapes(*[node.shape for node in nodes]), *nodes
    )


def clip(trace: Trace, a: Operand | None, least: Operand | None, greatest: Operand | None) -> Node:
    bounds = [(f, b) for f, b in ((np.maximum, least), (np.minimum, greatest)) if b is not None]
    if not bounds or not isinstance(a, Node):
        raise UnfusableError
    dtype = _result_type(a, *(bound for _, bound in bounds))
    if len(bounds) == 2:  # That is a ufunc of its own, which has no loop for bfloat16.
        dtype = np.clip(*[np.empty(0, dtype)] * 3).dtype
    result = cast(trace, a, dtype)
    for ufunc, bound in bounds:
        [result] = apply_ufunc(trace, ufunc, [result, cast(trace, bound, dtype)])
    return result


def rounded(trace: Trace, a: Node, decimals: int) -> Node:
    if a.dtype.kind != "f" or type(decimals) is not int:
        raise UnfusableError
    operation = Operation("round", np.round, constants=(decimals,))
    return trace.node(Kind.MAP, operation, a.dtype, a.shape, a)


def part(trace: Trace, name: str, z: Node) -> Node:
    """The `real` or `imag` of a complex value."""
    operation = Operation(name, getattr(np, name))
    return trace.node(Kind.MAP, operation, np.finfo(z.dtype).dtype, z.shape, z)


def _result_type(*operands: Operand) -> DType:
    try:
        dtype = np.result_type(*(o.dtype if isinstance(o, Node) else o for o in operands))
    except TypeError:
        raise UnfusableError from None
    if not is_number(dtype):
        raise UnfusableError
    return dtype


@functools.lru_cache(maxsize=1024)
def broadcast_shapes(*shapes: Shape) -> Shape:
    distinct = {*shapes} - {()}
    try:  # NumPy's function takes fewer axes than its arrays may have.
        return distinct.pop() if len(distinct) == 1 else np.broadcast_shapes(*distinct)
    except ValueError:
        raise UnfusableError from None


# Typed, since the dtype float64 is equal to the class `float`.
@functools.lru_cache(maxsize=4096, typed=True)
def _numpy_loop(ufunc: np.ufunc, *kinds: Any) -> Resolution | None:
    name = ufunc.__name__
    if getattr(np, name, None) is not ufunc:
        return None
    try:
        dtypes = ufunc.resolve_dtypes((*kinds, *[None] * ufunc.nout))
    except TypeError:
        return None
    inputs, outputs = dtypes[: ufunc.nin], dtypes[ufunc.nin :]
    first = inputs[0]
    if (
        not all(map(is_number, dtypes))
        or (first.kind == "c" and name not in _ON_COMPLEX)
        or (first.kind in "iu" and name == "reciprocal")
    ):
        return None
    function = _ON_BOOLS.get(ufunc, ufunc) if first == BOOL else ufunc
    operation = Operation(name, function, can_fail=name == "power" and first.kind == "i")
    if name in _TRANSCENDENTAL:
        operation = operation._replace(weight=_TRANSCENDENTAL_WEIGHT)
    if first.kind in "iu" and first.itemsize < 4 and name in _WRAPPING:
        # The cast of the result wraps it, which shows that this is meant.
        operation = operation._replace(casts=(np.int32,) * ufunc.nin)
    if first.kind in "iu" and name in _DIVIDING:
        operation = Operation(name, prelude.divide_or_zero, constants=(ufunc,))
    return inputs, operation.for_outputs(outputs)


def _compiled_loop(ufunc: Any, kinds: Sequence[Any]) -> Resolution | None:
    """Calls the function inside the ufunc, as a kernel that called the ufunc would."""
    function, options, loop = getattr(ufunc, LOOP_METHOD)(kinds)
    if loop.in_python or options.default_float is not None:  # it would hold for the whole kernel
        return None
    # A Python number travels at its full width, and is made a Python number again.
    casts = tuple(kind if kind in WEAK else None for kind in loop.kinds)
    operation = Operation(ufunc.__name__, function, casts[: len(kinds)], can_fail=True)
    return loop.inputs, operation.for_outputs(loop.outputs)


def shortcut_for_power(dtype: DType, exponent: object) -> np.ufunc | None:
    """The ufunc of one input that `z ** exponent` calls for an inexact array, if there is one.

    It differs from `np.power` at zeros and infinities, and NumPy's versions differ on when.
    """
    is_real = issubclass(type(exponent), int | float | np.integer | np.floating)
    if dtype.char not in "eFD" or not is_real:  # For other floats `np.power` does the same.
        return None
    ufunc: np.ufunc = np.empty(1, dtype).view(_UfuncProbe) ** exponent
    return ufunc if ufunc in (np.square, np.sqrt, np.reciprocal, np.positive) else None


class _UfuncProbe(np.ndarray):
    def __array_ufunc__(self, ufunc: np.ufunc, *args: Any, **kwargs: Any) -> np.ufunc:
        return ufunc


def _is_one_element(exponent: Node, array: Any, shape: Shape) -> bool:
    """Whether it is an array that NumPy's loop would see as one number, with a stride of 0."""
    if math.prod(exponent.shape) == 1:
        return exponent.kind is not Kind.SCALAR and (math.prod(shape) > 1 or not exponent.shape)
    if array is None or any(broadcast_strides(array.shape, array.strides, array.ndim)):
        return False
    # NumPy casts a short vector beforehand, into a dense one.
    return bool(array.dtype == exponent.dtype or array.ndim > 1 or array.size > np.getbufsize())


def _constant_power(trace: Trace, base: Node, exponent: Node) -> Operation | None:
    """The few exponents that are worth a kernel of their own, being many times quicker."""
    if exponent.kind is not Kind.SCALAR or base.dtype.kind == "c":
        return None
    value = trace.inputs[exponent.slot]
    if value == 0.5 and base.dtype.char in "fd":
        return Operation("sqrt", np.sqrt)
    if value == 2 or (base.dtype.kind == "f" and value in _CONSTANT_POWERS):
        return Operation("product", np.power, constants=(int(value),))
    return None
