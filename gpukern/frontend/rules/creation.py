"""NumPy's functions that make small arrays."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from gpukern.errors import CompileError, ShapeError
from gpukern.frontend.rules import views
from gpukern.frontend.rules.array_arguments import as_axis, as_flag, as_numeric, listed_or_single
from gpukern.frontend.terms import (
    NONE,
    ArrayExpression,
    ArrayView,
    Generator,
    Index,
    List,
    Literal,
    Number,
    Numeric,
    Real,
    Table,
    Term,
    Tuple,
    describe,
    is_none,
    known,
)
from gpukern.frontend.terms.conversions import as_known_int, as_real, as_view, cast, convert
from gpukern.frontend.terms.emitter import Emitter, Rule
from gpukern.frontend.terms.outside import scalar_constant
from gpukern.frontend.terms.promotion import Kind
from gpukern.frontend.terms.small_arrays import (
    Items,
    as_items,
    axes_of,
    common_element,
    computed,
    constant_axes,
    elements,
    expression,
    format_shape,
    is_array,
    nested_items,
    new_array,
    promoted,
    read_array,
    require_small,
    shape_of,
)
from gpukern.types import FLOAT64, INT64, Record

_ZERO, _ONE, _TRUE = Literal(0), Literal(1), Literal(True)
_SHAPE_HINT = (
    "Use a literal, a global, a parameter or an attribute annotated with gk.Const, or a short "
    "extent of an argument. For more room, pass a scratch array with a row for each thread."
)


def _as_shape(shape: Term, what: str) -> tuple[int, ...]:
    items = listed_or_single(shape)
    lengths = tuple(as_known_int(each, f"the shape in {what}", _SHAPE_HINT) for each in items)
    if any(length < 0 for length in lengths):
        raise ShapeError("negative dimensions are not allowed")
    require_small(lengths)
    return lengths


def _contents(emitter: Emitter, term: Term, what: str) -> tuple[Items, Numeric]:
    """As `elements`, but Python's numbers stay exact until they are converted."""
    if is_array(term):
        return elements(emitter, term, what)
    items = nested_items(emitter, term, what)
    return items, common_element(emitter, items.flat)


def _made(emitter: Emitter, items: Items, element: Numeric) -> Term:
    """An expression always has axes, so a 0-d array gets its memory at once."""
    for number in items.flat:
        if isinstance(number, Literal) and isinstance(number.value, int):
            convert(emitter, number, Kind(element).part)  # for its OverflowError
    return (computed if items.ndim else new_array)(emitter, items, element)


def _array(emitter: Emitter, object: Term, dtype: Term = NONE) -> Term:  # noqa: A002
    given = List(tuple(object.label.items())) if isinstance(object, Generator) else object
    items, element = _contents(emitter, given, "np.array()")
    return _made(emitter, items, as_numeric(emitter, dtype, "np.array()", element))


def _asarray(emitter: Emitter, a: Term, dtype: Term = NONE) -> Term:
    if isinstance(a, ArrayView | Table):
        view = views.as_plain(emitter, a, "np.asarray()")
        element = view.type.element
        if is_none(dtype) or as_numeric(emitter, dtype, "np.asarray()", INT64) == element:
            return view
        return astype(emitter, a, dtype)
    return _array(emitter, a, dtype)


def astype(emitter: Emitter, array: Term, /, dtype: Term, *, copy: Term = _TRUE) -> Term:
    if not as_flag(copy, "copy") and isinstance(array, ArrayView | Table):
        return _asarray(emitter, array, dtype)
    source = read_array(emitter, array, "astype()")
    element = as_numeric(emitter, dtype, "astype()", emitter.promotion.default_float)
    if not source.axes:
        return new_array(emitter, source.at(()), element)

    def at(index: Index) -> Number:
        return cast(emitter, source.at(index), Kind(element))

    return expression(emitter, source.axes, element, at, source.sources, source.has_loop)


def convert_to(emitter: Emitter, term: Term, dtype: Term) -> Term:
    """What `np.float32(x)` makes of an array or a sequence: an array, and if possible that one."""
    is_view = isinstance(term, ArrayView | Table)
    return (astype if is_array(term) and not is_view else _asarray)(emitter, term, dtype)


def copy(emitter: Emitter, a: Term) -> Term:
    source = read_array(emitter, a, "copy()")
    return source if source.axes else new_array(emitter, source.at(()), source.element)


def flatten(emitter: Emitter, array: Term, /) -> Term:
    items, element = elements(emitter, array, "flatten()")
    return computed(emitter, items.ravel(), element)


def _filled(emitter: Emitter, shape: tuple[int, ...], items: Items, element: Numeric) -> Term:
    try:
        items = np.broadcast_to(items, shape)
    except ValueError:
        given, wanted = format_shape(items.shape), format_shape(shape)
        problem = f"could not broadcast input array from shape {given} into shape {wanted}"
        raise ShapeError(problem) from None
    return _made(emitter, items, element)


def _constant(name: str, value: Literal, emitter: Emitter, shape: Term, dtype: Term = NONE) -> Term:
    """`zeros`, `ones` or `empty`."""
    what = f"np.{name}()"
    element = as_numeric(emitter, dtype, what, emitter.promotion.default_float)
    return _filled(emitter, _as_shape(shape, what), as_items([value], ()), element)


def _full(emitter: Emitter, shape: Term, fill_value: Term, dtype: Term = NONE) -> Term:
    items, element = _contents(emitter, fill_value, "np.full()")
    element = as_numeric(emitter, dtype, "np.full()", element)
    return _filled(emitter, _as_shape(shape, "np.full()"), items, element)


def _like(
    name: str,
    emitter: Emitter,
    a: Term,
    fill_value: Term,
    dtype: Term = NONE,
    *,
    shape: Term = NONE,
) -> Term:
    what = f"np.{name}_like()"
    model = as_view(emitter, a)  # whose elements may not have been written yet
    if not isinstance(model, ArrayView) or isinstance(model.type.element, Record):
        model = read_array(emitter, a, what)
    own: Any = model.element if isinstance(model, ArrayExpression) else model.type.element
    if is_none(shape):
        axes = model.axes if isinstance(model, ArrayExpression) else axes_of(emitter, model)
        lengths = shape_of(constant_axes(emitter, axes, what))
    else:
        lengths = _as_shape(shape, what)
    items = nested_items(emitter, fill_value, what)
    return _filled(emitter, lengths, items, as_numeric(emitter, dtype, what, own))


def _constant_like(name: str, value: Literal) -> Rule:
    return lambda emitter, a, dtype=NONE, *, shape=NONE: _like(
        name, emitter, a, value, dtype, shape=shape
    )


def _eye(emitter: Emitter, N: Term, M: Term = NONE, k: Term = _ZERO, dtype: Term = NONE) -> Term:
    rows, columns = _as_shape(Tuple((N, N if is_none(M) else M)), "np.eye()")
    ones = np.eye(rows, columns, as_known_int(k, "the diagonal in np.eye()"), bool)
    items = as_items((_ONE if one else _ZERO for one in ones.flat), ones.shape)
    element = as_numeric(emitter, dtype, "np.eye()", emitter.promotion.default_float)
    return computed(emitter, items, element)


def _arange(
    emitter: Emitter, start: Term, stop: Term = NONE, step: Term = NONE, dtype: Term = NONE
) -> Term:
    what = "np.arange()"
    if is_none(stop):
        start, stop = _ZERO, start
    bounds = [as_real(emitter, x, what) for x in (start, stop, _ONE if is_none(step) else step)]
    element = as_numeric(
        emitter, dtype, what, promoted(emitter, INT64, common_element(emitter, bounds))
    )
    if any(isinstance(x, Real) and x.type.is_float and known(x) is None for x in bounds):
        hint = "Write start + step * np.arange(n), with a constant n."
        raise CompileError(f"the bounds of {what} must be known at compile time", hint=hint)
    hint = "Write start + np.arange(n), with a constant n."
    first, last, stride = (
        as_known_int(x, f"a bound of {what}", hint) if known(x) is None else known(x)
        for x in bounds
    )
    if not stride or not math.isfinite(count := (last - first) / stride):
        raise CompileError(f"{what} needs finite bounds, and a step that is not zero")
    require_small([max(math.ceil(count), 0)])
    working = FLOAT64 if is_none(dtype) and Kind(element).part.is_float else element
    numbers = np.arange(first, last, stride, dtype=working.dtype)
    return computed(emitter, [scalar_constant(x, element) for x in numbers], element)


def _diag(emitter: Emitter, v: Term, k: Term = _ZERO) -> Term:
    array = views.as_plain(emitter, v, "np.diag()")
    if len(array.shape) == 2:
        return views.diagonal(emitter, array, k)
    if len(array.shape) != 1:
        raise ShapeError("np.diag(): Input must be 1- or 2-d.")
    items, element = elements(emitter, array, "np.diag()")
    offset = as_known_int(k, "the diagonal in np.diag()")
    require_small(shape := (len(items) + abs(offset),) * 2)
    square = np.full(shape, _ZERO, object)
    for at, item in enumerate(items):
        square[at + max(-offset, 0), at + max(offset, 0)] = item
    return computed(emitter, square, element)


def _joined(
    join: Callable[..., Items], emitter: Emitter, arrays: Term, dtype: Term, **axis: Any
) -> Term:
    """NumPy itself arranges the terms, and words the errors."""
    what = f"np.{join.__name__}()"
    if isinstance(arrays, Tuple | List):
        given = [_contents(emitter, each, what) for each in arrays.items]
    elif is_array(arrays):
        items, element = elements(emitter, arrays, what)
        given = [(items[row, ...], element) for row in range(len(items) if items.ndim else 0)]
    else:
        problem = f"{what} needs a tuple or a list of arrays, not {describe(arrays)}"
        raise CompileError(problem, hint="Put them in brackets.")
    try:
        result = join([items for items, _ in given], **axis)
    except ValueError as error:
        raise ShapeError(str(error)) from None
    element = promoted(emitter, *(element for _, element in given))
    return computed(emitter, result, as_numeric(emitter, dtype, what, element))


def _along_axis(join: Callable[..., Items]) -> Rule:
    def rule(emitter: Emitter, arrays: Term, axis: Term = _ZERO, *, dtype: Term = NONE) -> Term:
        number = None if is_none(axis) and join is np.concatenate else as_known_int(axis, "an axis")
        return _joined(join, emitter, arrays, dtype, axis=number)

    return rule


def _stacking(join: Callable[..., Items]) -> Rule:
    return lambda emitter, tup, *, dtype=NONE: _joined(join, emitter, tup, dtype)


def _roll(emitter: Emitter, a: Term, shift: Term, axis: Term = NONE) -> Term:
    items, element = elements(emitter, a, "np.roll()")
    along = None if is_none(axis) else as_axis(axis, items.ndim)
    rolled = np.roll(items, as_known_int(shift, "the shift in np.roll()"), along)
    return _made(emitter, rolled, element)


_CONSTANTS = {"zeros": _ZERO, "ones": _ONE, "empty": _ZERO}

CREATION: dict[object, Rule] = {
    np.array: _array,
    np.asarray: _asarray,
    np.copy: copy,
    **{getattr(np, name): partial(_constant, name, x) for name, x in _CONSTANTS.items()},
    **{getattr(np, f"{name}_like"): _constant_like(name, x) for name, x in _CONSTANTS.items()},
    np.full: _full,
    np.full_like: partial(_like, "full"),
    np.eye: _eye,
    np.identity: lambda emitter, n, dtype=NONE: _eye(emitter, n, dtype=dtype),
    np.arange: _arange,
    np.diag: _diag,
    **{join: _along_axis(join) for join in (np.stack, np.concatenate)},
    **{join: _stacking(join) for join in (np.hstack, np.vstack, np.column_stack)},
    np.roll: _roll,
}
