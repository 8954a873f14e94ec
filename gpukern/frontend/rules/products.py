"""Products of vectors and matrices, their traces and their norms."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from gpukern import ir
from gpukern.errors import CompileError, ShapeError
from gpukern.frontend.rules import elementwise, maths, views
from gpukern.frontend.rules.arithmetic import absolute, binary
from gpukern.frontend.rules.array_arguments import as_axes
from gpukern.frontend.rules.elementwise import ONE, best_known, broadcast, broadcast_to
from gpukern.frontend.rules.reductions import (
    REDUCTION_METHODS,
    extreme_of,
    reduce_axes,
    reduction,
    total_of,
    working_kind,
)
from gpukern.frontend.terms import (
    NONE,
    ArrayExpression,
    Index,
    Literal,
    Number,
    Real,
    Source,
    Static,
    Term,
    describe,
    is_none,
    known,
    leaves,
)
from gpukern.frontend.terms.conversions import cast, truth
from gpukern.frontend.terms.emitter import Emitter, Rule
from gpukern.frontend.terms.promotion import Kind
from gpukern.frontend.terms.sizes import Axis, constant_axis, example_of, extent_of
from gpukern.frontend.terms.small_arrays import (
    as_items,
    computed,
    elements,
    expression,
    format_shape,
    number_or_array,
    promoted,
    read_array,
    shape_of,
)
from gpukern.types import BOOL

_ZERO, _ONE, _FALSE = Literal(0), Literal(1), Literal(False)


def _inner_axis(emitter: Emitter, left: Axis, right: Axis, problem: str, name: str) -> Axis:
    if isinstance(left.length, int) and isinstance(right.length, int):
        if left.length != right.length:
            raise ShapeError(problem)
    elif left.value is not right.value:
        parts = f"{name}: the operands are not aligned: lengths ", left.value, " and ", right.value
        emitter.require(emitter.op("eq", left.value, right.value), ValueError, *parts)
    return best_known((left, right))


def _contraction(
    emitter: Emitter,
    operands: tuple[ArrayExpression, ArrayExpression],
    axes: Sequence[Axis],
    inner: Axis,
    factors: Callable[[Index, ir.Value], tuple[Number, Number]],
) -> Term:
    """At each index of `axes`, the sum of products along `inner`."""
    element = promoted(emitter, *(each.element for each in operands))
    kind = working_kind(element)
    for each in operands:
        if len(axes) + (inner is not ONE) > len(each.axes):
            elementwise.refuse_repeating(each)

    def at(index: Index) -> Number:
        def term(along: Index) -> Number:
            pair = (cast(emitter, each, kind) for each in factors(index, along[0]))
            return binary("&" if element is BOOL else "*", emitter, *pair)

        return total_of("+", emitter, [inner], term, kind)

    return reduction(emitter, operands, axes, [inner], element, at)


def matmul(emitter: Emitter, x1: Term, x2: Term, /) -> Term:
    a, b = read_array(emitter, x1, "'@'"), read_array(emitter, x2, "'@'")
    for position, each in enumerate((a, b)):
        if not each.axes:
            problem = f"matmul: Input operand {position} does not have enough dimensions"
            raise ShapeError(problem, hint="To scale by a number, write *.")
    rows, columns = a.axes[-2:-1], b.axes[-1:] if len(b.axes) > 1 else ()
    width, depth = a.axes[-1], b.axes[-1 - len(columns)]
    problem = (
        f"matmul: Input operand 1 has a mismatch in its core dimension 0 (size {depth.length} is "
        f"different from {width.length}): the shapes are {format_shape(a.shape)} and "
        f"{format_shape(b.shape)}"
    )
    inner = _inner_axis(emitter, width, depth, problem, "matmul")
    batch = broadcast(emitter, [a.axes[:-2], b.axes[:-2]])
    left, right = (broadcast_to(emitter, each, (*batch, *each.axes[-2:])) for each in (a, b))

    def factors(index: Index, k: ir.Value) -> tuple[Number, Number]:
        stack, core = index[: len(batch)], index[len(batch) :]
        row, column = core[: len(rows)], core[len(rows) :]
        return left.at((*stack, *row, k)), right.at((*stack, k, *column))

    return _contraction(emitter, (left, right), [*batch, *rows, *columns], inner, factors)


def dot(emitter: Emitter, a: Term, b: Term) -> Term:
    x, y = read_array(emitter, a, "dot()"), read_array(emitter, b, "dot()")
    if not x.axes or not y.axes:
        operands = number_or_array(x), number_or_array(y)
        return elementwise.apply(emitter, partial(binary, "*", emitter), operands, "dot()")
    left, right = list(x.axes), list(y.axes)
    along = max(len(right) - 2, 0)
    problem = (
        f"shapes {format_shape(x.shape)} and {format_shape(y.shape)} not aligned: "
        f"{left[-1].length} (dim {len(left) - 1}) != {right[along].length} (dim {along})"
    )
    inner = _inner_axis(emitter, left.pop(), right.pop(along), problem, "dot")

    def factors(index: Index, k: ir.Value) -> tuple[Number, Number]:
        first, second = index[: len(left)], index[len(left) :]
        return x.at((*first, k)), y.at((*second[:along], k, *second[along:]))

    return _contraction(emitter, (x, y), [*left, *right], inner, factors)


def _flattened(emitter: Emitter, term: Term, what: str) -> ArrayExpression:
    array = read_array(emitter, term, what)
    if len(array.axes) == 1:
        return array
    size = views.product(emitter, [axis.value for axis in array.axes])

    def at(index: Index) -> Number:
        position, own = index[0], []
        for axis in reversed(array.axes):
            own.append(emitter.op("mod", position, axis.value))
            position = emitter.op("floordiv", position, axis.value)
        return array.at(tuple(reversed(own)))

    sources = [Source(source.view, False) for source in array.sources]
    axes = [Axis(extent_of(size), size)]
    return expression(emitter, axes, array.element, at, sources, array.has_loop)


def _vdot(emitter: Emitter, a: Term, b: Term, /) -> Term:
    x, y = _flattened(emitter, a, "np.vdot()"), _flattened(emitter, b, "np.vdot()")
    size, shape = example_of(y.shape[0]), format_shape(x.shape)
    problem = f"cannot reshape array of size {size} into shape {shape}"
    inner = _inner_axis(emitter, x.axes[0], y.axes[0], problem, "vdot")

    def factors(_: Index, k: ir.Value) -> tuple[Number, Number]:
        return maths.conjugate(emitter, x.at((k,))), y.at((k,))

    return _contraction(emitter, (x, y), [], inner, factors)


def _outer(emitter: Emitter, a: Term, b: Term) -> Term:
    x, y = _flattened(emitter, a, "np.outer()"), _flattened(emitter, b, "np.outer()")
    return _contraction(
        emitter, (x, y), x.axes + y.axes, ONE, lambda at, _: (x.at(at[:1]), y.at(at[1:]))
    )


def _cross(emitter: Emitter, a: Term, b: Term) -> Term:
    """Of vectors along the last axis. One of two elements has a third that is zero."""
    (x, first), (y, second) = (elements(emitter, each, "np.cross()") for each in (a, b))
    if not x.ndim or not y.ndim:
        raise ShapeError("At least one array has zero dimension")
    if {x.shape[-1], y.shape[-1]} - {2, 3}:
        raise ShapeError("incompatible dimensions for cross product\n(dimension must be 2 or 3)")
    kind = Kind(promoted(emitter, first, second))
    stacks = [list(map(constant_axis, each.shape[:-1])) for each in (x, y)]
    shape = shape_of(broadcast(emitter, stacks))
    x, y = (np.broadcast_to(each, (*shape, each.shape[-1])) for each in (x, y))
    components = (2,) if x.shape[-1] == y.shape[-1] == 2 else (0, 1, 2)

    def term(u: Any, v: Any, i: int, j: int) -> Number:
        if i >= len(u) or j >= len(v):
            return cast(emitter, _ZERO, kind)
        return binary("*", emitter, cast(emitter, u[i], kind), cast(emitter, v[j], kind))

    def component(u: Any, v: Any, k: int) -> Number:
        i, j = (k + 1) % 3, (k + 2) % 3
        return binary("-", emitter, term(u, v, i, j), term(u, v, j, i))

    numbers = [component(x[at], y[at], k) for at in np.ndindex(shape) for k in components]
    shape += (3,) if len(components) == 3 else ()
    return number_or_array(computed(emitter, as_items(numbers, shape), kind.type))


def trace(
    emitter: Emitter,
    a: Term,
    offset: Term = _ZERO,
    axis1: Term = _ZERO,
    axis2: Term = _ONE,
    dtype: Term = NONE,
) -> Term:
    diagonal = views.diagonal(emitter, a, offset, axis1, axis2)
    return REDUCTION_METHODS["sum"](emitter, diagonal, Literal(-1), dtype)


def _norm(
    emitter: Emitter,
    x: Term,
    ord: Term = NONE,  # noqa: A002
    axis: Term = NONE,
    keepdims: Term = _FALSE,
) -> Term:
    array = read_array(emitter, x, "np.linalg.norm()")
    given = Kind(array.element)
    result = given.part if given.part.is_float else emitter.promotion.default_float
    kind = working_kind(result)
    along = as_axes(axis, len(array.axes))
    order = _order(ord, len(along), is_none(axis))
    total = partial(total_of, "+", emitter, kind=kind)

    def reducer(axes: Sequence[Axis], at: Callable[[Index], Number]) -> Number:
        def size(index: Index) -> Number:
            number = at(index)
            return absolute(emitter, number if given.is_complex else cast(emitter, number, kind))

        def square(index: Index) -> Number:
            parts = [cast(emitter, Real(each), kind) for each in leaves(at(index))]
            squares = [binary("*", emitter, each, each) for each in parts]
            return functools.reduce(partial(binary, "+", emitter), squares)

        def power(index: Index) -> Number:
            return binary("**", emitter, size(index), Literal(order))

        if order == 2:
            return Real(emitter.compute("sqrt", *leaves(total(axes, square))))
        extreme = partial(extreme_of, "maximum" if order > 0 else "minimum", emitter)
        if len(axes) == 2:
            # Order 1 sums down the columns, and infinity along the rows.
            summed = int((abs(order) == 1) != (along[0] < along[1]))

            def line(outer: Index) -> Number:
                return total([axes[summed]], lambda k: size(outer + k if summed else k + outer))

            return extreme([axes[1 - summed]], line)
        if math.isinf(order):
            return extreme(axes, size)
        if order == 0:
            return total(axes, lambda index: Real(truth(emitter, at(index))))
        return binary("**", emitter, total(axes, power), Literal(1 / order))

    return reduce_axes(emitter, array, axis, keepdims, result, reducer)


def _order(term: Term, rank: int, is_whole: bool) -> float:
    """The order of a norm over so many axes, with 2 for the root of the sum of squares."""
    order = term.value if isinstance(term, Static) else known(term)
    if order is None and not is_none(term):
        raise CompileError(f"the order of a norm must be a constant, not {describe(term)}")
    if rank not in (1, 2) and not (order is None and is_whole):
        raise ShapeError("Improper number of dimensions to norm.")
    if rank == 2 and order not in (None, "fro", "f", 1, -1, math.inf, -math.inf):
        hint = "For the 2-norm or the nuclear norm, use the singular values from np.linalg.svd."
        raise CompileError(f"kernels have no matrix norm of order {order!r}", hint=hint)
    if rank == 1 and not isinstance(order, int | float | None):
        raise ShapeError(f"Invalid norm order '{order}' for vectors")
    return order if isinstance(order, int | float) else 2


PRODUCTS: dict[object, Rule] = {
    np.matmul: matmul,
    np.dot: dot,
    np.vdot: _vdot,
    np.outer: _outer,
    np.cross: _cross,
    np.trace: trace,
    np.linalg.norm: _norm,
}
