"""Reductions along the axes of an array: unrolled if those are short, and otherwise loops."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpukern import ir
from gpukern.errors import CompileError, ShapeError
from gpukern.frontend.rules import maths
from gpukern.frontend.rules.arithmetic import binary
from gpukern.frontend.rules.array_arguments import as_axes, as_flag, as_numeric
from gpukern.frontend.rules.comparisons import compare
from gpukern.frontend.rules.elementwise import ONE, flat_index, loop_over
from gpukern.frontend.rules.ufuncs import NUMPY_FUNCTIONS
from gpukern.frontend.rules.views import product
from gpukern.frontend.terms import (
    NONE,
    ArrayExpression,
    Index,
    Literal,
    Number,
    Numeric,
    Real,
    Source,
    Term,
    Tuple,
    leaves,
    python,
)
from gpukern.frontend.terms.conversions import as_real, cast, truth
from gpukern.frontend.terms.emitter import Emitter, Rule
from gpukern.frontend.terms.merging import fill, select
from gpukern.frontend.terms.promotion import Kind
from gpukern.frontend.terms.sizes import Axis
from gpukern.frontend.terms.small_arrays import (
    expression,
    indices_of,
    is_small,
    number_or_array,
    read_array,
    shape_of,
)
from gpukern.types import BOOL, FLOAT32, INT64, UINT64

_ZERO, _FALSE = Literal(0), Literal(False)

Reducer = Callable[[Sequence[Axis], Callable[[Index], Number]], Number]
"""Gives one number, from the axes that are reduced and the element at each index of them."""


class Fold(NamedTuple):
    """How to combine terms of one type. One with no identity may take a term twice."""

    combine: Callable[[Any, Any], Term]
    identity: Term | None
    problem: str = ""
    """The error for an empty array, if there is no identity."""


def fold_over(
    emitter: Emitter, axes: Sequence[Axis], term_at: Callable[[Index], Term], fold: Fold
) -> Any:
    """Combines the terms at each index of some axes, in C order."""
    shape, extents = shape_of(axes), [axis.value for axis in axes]
    if is_small(shape):
        indices = indices_of(shape)
        if not indices and fold.identity is None:
            raise ShapeError(fold.problem)
        emitter.expressions += len(indices)
        total = term_at(indices[0]) if indices else fold.identity
        for index in indices[1:]:
            total = fold.combine(total, term_at(index))
        return total
    if fold.identity is None:
        for length in extents:
            emitter.require(emitter.op("lt", ir.ZERO, length), ValueError, fold.problem)
    first = fold.identity or term_at((ir.ZERO,) * len(axes))

    def step(index: Index, state: Sequence[ir.Value]) -> list[ir.Value]:
        return leaves(fold.combine(fill(first, state), term_at(index)))

    return fill(first, loop_over(emitter, extents, step, leaves(first)))


def working_kind(element: Numeric) -> Kind:
    """Sums of 16-bit floats run in float32."""
    return Kind(FLOAT32 if Kind(element).part.is_half else element)


def total_of(
    symbol: str, emitter: Emitter, axes: Sequence[Axis], at: Callable[[Index], Number], kind: Kind
) -> Number:
    """The sum or the product of the numbers at each index, converted to `kind`."""
    operator = {"+": "|", "*": "&"}[symbol] if kind.type is BOOL else symbol
    fold = Fold(partial(binary, operator, emitter), cast(emitter, Literal(symbol == "*"), kind))
    total: Number = fold_over(emitter, axes, lambda index: cast(emitter, at(index), kind), fold)
    return total


def reduction(
    emitter: Emitter,
    operands: Sequence[ArrayExpression],
    axes: Sequence[Axis],
    reduced: Sequence[Axis],
    element: Numeric,
    at: Callable[[Index], Number],
) -> Term:
    """The result with these `axes`, of which each element takes the operands along others."""
    sources = [Source(source.view, False) for each in operands for source in each.sources]
    has_loop = not is_small(shape_of(reduced)) or any(each.has_loop for each in operands)

    def converted(index: Index) -> Number:
        return cast(emitter, at(index), Kind(element))

    return number_or_array(expression(emitter, axes, element, converted, sources, has_loop))


def reduce_axes(
    emitter: Emitter,
    array: ArrayExpression,
    axis: Term,
    keepdims: Term,
    element: Numeric,
    reducer: Reducer,
) -> Term:
    positions = range(len(array.axes))
    reduced, keeps = sorted(as_axes(axis, len(positions))), as_flag(keepdims, "keepdims")
    others = [n for n in positions if keeps or n not in reduced]
    inner_axes = [array.axes[n] for n in reduced]

    def at(outer: Index) -> Number:
        def element_at(inner: Index) -> Number:
            index = dict(zip((*others, *reduced), (*outer, *inner), strict=True))
            return array.at(tuple(index[n] for n in positions))

        return reducer(inner_axes, element_at)

    axes = [ONE if n in reduced else array.axes[n] for n in others]
    return reduction(emitter, [array], axes, inner_axes, element, at)


def total_type(name: str, emitter: Emitter, element: Numeric, dtype: Term = NONE) -> Numeric:
    """The type of a `sum`, a `prod` or a `mean` of such elements."""
    if not (part := Kind(element).part).is_float:
        integer = UINT64 if part.kind == "u" else INT64
        element = emitter.promotion.default_float if name == "mean" else integer
    return as_numeric(emitter, dtype, f"{name}()", element)


def _total(
    name: str,
    emitter: Emitter,
    a: Term,
    axis: Term = NONE,
    dtype: Term = NONE,
    *,
    keepdims: Term = _FALSE,
) -> Term:
    """`sum`, `prod` or `mean`."""
    array = read_array(emitter, a, f"{name}()")
    element = total_type(name, emitter, array.element, dtype)

    def reducer(axes: Sequence[Axis], at: Callable[[Index], Number]) -> Number:
        total = total_of("*" if name == "prod" else "+", emitter, axes, at, working_kind(element))
        if name != "mean":
            return total
        return binary("/", emitter, total, python(product(emitter, [x.value for x in axes])))

    return reduce_axes(emitter, array, axis, keepdims, element, reducer)


def _spread(
    name: str,
    emitter: Emitter,
    a: Term,
    axis: Term = NONE,
    *,
    ddof: Term = _ZERO,
    keepdims: Term = _FALSE,
) -> Term:
    """`var` or `std`. As in NumPy, a first pass finds the mean."""
    array = _read_reals(emitter, a, f"{name}()")
    is_float = Kind(array.element).part.is_float
    element = array.element if is_float else emitter.promotion.default_float
    kind, lost = working_kind(element), as_real(emitter, ddof, "ddof")

    def reducer(axes: Sequence[Axis], at: Callable[[Index], Number]) -> Number:
        count = python(product(emitter, [x.value for x in axes]))
        mean = binary("/", emitter, total_of("+", emitter, axes, at, kind), count)

        def square(index: Index) -> Number:
            deviation = binary("-", emitter, cast(emitter, at(index), kind), mean)
            return binary("*", emitter, deviation, deviation)

        freedom = cast(emitter, binary("-", emitter, count, lost), kind)
        divisor = Real(emitter.against("maximum", leaves(freedom)[0], 0))
        variance = binary("/", emitter, total_of("+", emitter, axes, square, kind), divisor)
        return variance if name == "var" else Real(emitter.compute("sqrt", *leaves(variance)))

    return reduce_axes(emitter, array, axis, keepdims, element, reducer)


def extreme_of(
    name: str, emitter: Emitter, axes: Sequence[Axis], at: Callable[[Index], Number]
) -> Number:
    """`name` is "minimum" or "maximum"."""
    problem = f"zero-size array to reduction operation {name} which has no identity"
    combine = partial(NUMPY_FUNCTIONS[getattr(np, name)], emitter)
    extreme: Number = fold_over(emitter, axes, at, Fold(combine, None, problem))
    return extreme


def _read_reals(emitter: Emitter, a: Term, what: str) -> ArrayExpression:
    array = read_array(emitter, a, what)
    if Kind(array.element).is_complex:
        hint = "Use its .real, its .imag or its abs()."
        raise CompileError(f"{what} needs real numbers, not {array.element}", hint=hint)
    return array


def _extreme(
    name: str, emitter: Emitter, a: Term, axis: Term = NONE, *, keepdims: Term = _FALSE
) -> Term:
    array = _read_reals(emitter, a, f"{name}()")
    reducer = partial(extreme_of, f"{name}imum", emitter)
    return reduce_axes(emitter, array, axis, keepdims, array.element, reducer)


def _position(
    name: str, emitter: Emitter, a: Term, axis: Term = NONE, *, keepdims: Term = _FALSE
) -> Term:
    """`argmin` or `argmax`: that of the first extreme, or of the first NaN."""
    array = _read_reals(emitter, a, f"{name}()")
    if isinstance(axis, Tuple):
        raise CompileError(f"{name}() takes one axis, not a tuple")

    def combine(best: Any, other: Any) -> Term:
        old, new = best.items[0], other.items[0]
        is_worse = truth(emitter, compare(">=" if name == "argmin" else "<=", emitter, new, old))
        stays = emitter.op("or", is_worse, maths.classify("isnan", emitter, old))
        return select(emitter, stays, best, other, f"{name}()")

    def reducer(axes: Sequence[Axis], at: Callable[[Index], Number]) -> Any:
        def numbered(index: Index) -> Term:
            return Tuple((at(index), Real(flat_index(emitter, index, [x.value for x in axes]))))

        fold = Fold(combine, None, f"attempt to get {name} of an empty sequence")
        return fold_over(emitter, axes, numbered, fold).items[1]

    return reduce_axes(emitter, array, axis, keepdims, INT64, reducer)


def _vote(
    name: str, emitter: Emitter, a: Term, axis: Term = NONE, *, keepdims: Term = _FALSE
) -> Term:
    """`any` or `all`."""
    reducer = partial(total_of, "+" if name == "any" else "*", emitter, kind=Kind(BOOL))
    return reduce_axes(emitter, read_array(emitter, a, f"{name}()"), axis, keepdims, BOOL, reducer)


REDUCTION_METHODS: dict[str, Rule] = {
    **{name: partial(_total, name) for name in ("sum", "prod", "mean")},
    **{name: partial(_spread, name) for name in ("var", "std")},
    **{name: partial(_extreme, name) for name in ("min", "max")},
    **{name: partial(_position, name) for name in ("argmin", "argmax")},
    **{name: partial(_vote, name) for name in ("any", "all")},
}
REDUCTIONS: dict[object, Rule] = {
    **{getattr(np, name): rule for name, rule in REDUCTION_METHODS.items()},
    np.amin: REDUCTION_METHODS["min"],
    np.amax: REDUCTION_METHODS["max"],
}
