"""Broadcasting: a rule for numbers, applied to each element of arrays."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from gpukern import ir
from gpukern.errors import CompileError, ShapeError
from gpukern.frontend.terms import (
    ArrayExpression,
    ArrayView,
    Index,
    List,
    Number,
    Numeric,
    Range,
    Table,
    Term,
    TileValue,
    Tuple,
    has_tile,
    number_of,
)
from gpukern.frontend.terms.conversions import as_number, cast
from gpukern.frontend.terms.emitter import Emitter
from gpukern.frontend.terms.promotion import Kind
from gpukern.frontend.terms.sizes import Axis, constant_axis
from gpukern.frontend.terms.small_arrays import (
    expression,
    format_shape,
    is_array,
    is_small,
    read_array,
    shape_of,
)
from gpukern.types import INT64

ONE = constant_axis(1)


def has_axes(term: Term) -> bool:
    """Whether NumPy takes a term for an array that is not 0-d."""
    if isinstance(term, Table):
        return term.contents.ndim > 0
    if isinstance(term, ArrayView):
        return bool(term.shape)
    return isinstance(term, ArrayExpression | TileValue | Tuple | List | Range)


def apply(emitter: Emitter, rule: Callable[..., Term], operands: Sequence[Term], what: str) -> Term:
    """`rule(*numbers)` at each index of the operands that have axes. It may give a tuple."""
    if has_tile(operands):
        from gpukern.frontend.rules.tiles.elements import apply_to_tiles

        return apply_to_tiles(emitter, rule, operands, what)
    arrays = {n: read_array(emitter, x, what) for n, x in enumerate(operands) if has_axes(x)}
    if not arrays:
        return rule(*operands)
    # A 0-d array is read now, and not when a loop comes to each element.
    scalars = {
        n: as_number(emitter, x, what) if is_array(x) else x
        for n, x in enumerate(operands)
        if n not in arrays
    }
    axes = broadcast(emitter, [each.axes for each in arrays.values()])
    arrays = {n: broadcast_to(emitter, each, axes) for n, each in arrays.items()}

    def of(element: Callable[[ArrayExpression], Number]) -> Term:
        return rule(*(scalars.get(n) or element(arrays[n]) for n in range(len(operands))))

    def compute(index: Index) -> Term:
        return of(lambda array: array.at(index))

    if is_small(shape := shape_of(axes)) and 0 not in shape:
        compute = functools.cache(compute)
        sample = compute((ir.ZERO,) * len(axes))
    else:
        with emitter.nested():
            sample = of(lambda array: _any_number(array.element))
    sources = [source for each in arrays.values() for source in each.sources]
    has_loop = any(each.has_loop for each in arrays.values())

    def result(position: int | None) -> Term:
        def pick(numbers: Any) -> Any:
            return numbers if position is None else numbers.items[position]

        kind = Kind(emitter.promotion.kind(pick(sample)).type)

        def at(index: Index) -> Number:
            return cast(emitter, pick(compute(index)), kind)

        return expression(emitter, axes, kind.type, at, sources, has_loop)

    if isinstance(sample, Tuple):
        return Tuple(tuple(map(result, range(len(sample.items)))))
    return result(None)


def _any_number(element: Numeric) -> Number:
    """Stands for an element, to find the type of what a rule makes of it."""
    kind = Kind(element)
    return number_of([ir.Value(kind.part) for _ in range(2 if kind.is_complex else 1)])


def broadcast(emitter: Emitter, operands: Sequence[Sequence[Axis]]) -> list[Axis]:
    """The axes of a result. What only the run can tell is left for `broadcast_to` to check."""
    result = []
    for position in range(-max(map(len, operands)), 0):
        axes = [x[position] for x in operands if len(x) >= -position and x[position].length != 1]
        if len({axis.length for axis in axes if isinstance(axis.length, int)}) > 1:
            shapes = " ".join(format_shape(shape_of(each)) for each in operands)
            raise ShapeError(f"operands could not be broadcast together with shapes {shapes}")
        best = best_known(axes or [ONE])
        for other in axes if best.may_be_one else ():
            if other.value is not best.value:
                is_one = emitter.against("eq", best.value, 1)
                best = Axis(None, emitter.op("select", is_one, other.value, best.value))
        result.append(best)
    return result


def best_known(axes: Sequence[Axis]) -> Axis:
    return min(axes, key=lambda axis: (not isinstance(axis.length, int), axis.may_be_one))


def broadcast_to(emitter: Emitter, array: ArrayExpression, axes: Sequence[Axis]) -> ArrayExpression:
    """An array stretched to at least as many axes, whose constant lengths suit its own."""
    op, own = emitter.op, array.axes
    if tuple(axes) == own:
        return array
    pairs = list(zip(own, axes[len(axes) - len(own) :], strict=True))
    repeats: list[ir.Value] = []
    for axis, wanted in pairs:
        is_one: ir.Value = ir.TRUE if axis.length == 1 else ir.FALSE
        if axis.value != wanted.value:
            is_one = op("eq", axis.value, ir.ONE) if axis.may_be_one else is_one
            fits = op("or", is_one, op("eq", axis.value, wanted.value))
            problem = "operands could not be broadcast together: an axis of length "
            emitter.require(fits, ValueError, problem, axis.value, " meets one of ", wanted.value)
        repeats.append(is_one)
    if len(axes) > len(own) or any(a.length == 1 != b.length for a, b in pairs):
        refuse_repeating(array)

    def at(index: Index) -> Number:
        places = zip(repeats, index[len(index) - len(own) :], strict=True)
        return array.at(tuple(op("select", is_one, ir.ZERO, at) for is_one, at in places))

    return replace(array, axes=tuple(axes), at=at)


def refuse_repeating(array: ArrayExpression) -> None:
    """For an array whose elements are each about to be used many times."""
    if array.has_loop:
        raise CompileError(
            "this would run a reduction again for each use of its result, which is too long to be "
            "kept as a small array",
            hint="Store that result in a scratch array first, or loop over its elements.",
        )


def loop_over(
    emitter: Emitter,
    extents: Sequence[ir.Value],
    step: Callable[[Index, Sequence[ir.Value]], Sequence[ir.Value]],
    state: Sequence[ir.Value] = (),
    outer: Index = (),
) -> Sequence[ir.Value]:
    """`state = step(index, state)` for each index, in C order, as a nest of IR loops."""
    if not extents:
        return step(outer, state)
    counter = ir.Counter(ir.Value(INT64), ir.ZERO, extents[0], ir.ONE)

    def body(carried: Sequence[ir.Value]) -> Sequence[ir.Value]:
        return loop_over(emitter, extents[1:], step, carried, (*outer, counter.index))

    return emitter.loop(state, lambda _: ir.TRUE, body, counter)


def flat_index(emitter: Emitter, index: Index, extents: Sequence[ir.Value]) -> ir.Value:
    """The number of elements that come before an index in C order."""
    position: ir.Value = ir.ZERO
    for at, length in zip(index, extents, strict=True):
        position = emitter.op("add", emitter.op("mul", position, length), at)
    return position
