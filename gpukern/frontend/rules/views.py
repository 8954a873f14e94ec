"""Views of an array with its axes rearranged: transposes, `reshape` and their like."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gpukern import ir
from gpukern.errors import CompileError, ShapeError
from gpukern.frontend.rules import arrays
from gpukern.frontend.rules.array_arguments import as_axes, as_axis, listed_or_single
from gpukern.frontend.terms import (
    NONE,
    ArrayView,
    Literal,
    Memory,
    ReadOnly,
    Slice,
    Table,
    Term,
    Tuple,
    describe,
    is_none,
    python,
)
from gpukern.frontend.terms.conversions import (
    as_int64,
    as_known_int,
    as_view,
    complex_parts,
    extent,
    require_plain,
    subarray,
)
from gpukern.frontend.terms.emitter import Emitter, Rule
from gpukern.frontend.terms.sizes import Extent, extent_of
from gpukern.frontend.terms.small_arrays import (
    elements,
    format_shape,
    new_array,
    with_constant_shape,
)
from gpukern.types import INT64, Array, Complex

_ZERO, _ONE = Literal(0), Literal(1)
_BACKWARDS = Slice((NONE, NONE, Literal(-1)))
_DIAGONAL = ReadOnly(
    "as in NumPy, a diagonal is a read-only view",
    "Work on a .copy() of it, or store to the matrix itself: m[k, k] = x.",
)
_NEEDS_COPY = (
    "NumPy would copy here, as the array's strides allow no view of that shape; write .copy() "
    "first, or .flatten()"
)


def _integer(value: int) -> ir.Constant:
    return ir.Constant(INT64, value)


def as_array(emitter: Emitter, term: Term, what: str) -> ArrayView:
    """An array as it is, or a new one of anything else that NumPy would convert."""
    if isinstance(term, ArrayView | Table):
        return as_view(emitter, term)
    return new_array(emitter, *elements(emitter, term, what))


def as_plain(emitter: Emitter, term: Term, what: str) -> ArrayView:
    array = as_array(emitter, term, what)
    require_plain(array)
    return array


def extents(emitter: Emitter, array: Memory) -> list[ir.Value]:
    return [extent(emitter, array, axis) for axis in range(len(array.shape))]


def strides(emitter: Emitter, array: Memory) -> list[ir.Value]:
    return [emitter.op("stride", array.value, attribute=axis) for axis in range(len(array.shape))]


def product(emitter: Emitter, factors: Sequence[ir.Value]) -> ir.Value:
    return functools.reduce(functools.partial(emitter.op, "mul"), [ir.ONE, *factors])


def shape_of(emitter: Emitter, array: Memory) -> Tuple:
    return Tuple(tuple(map(python, extents(emitter, array))))


def part(which: int, emitter: Emitter, array: Memory) -> Term:
    """`.real` or `.imag`."""
    element = array.type.element
    if isinstance(element, Complex):
        require_plain(array)
        return complex_parts(emitter, array, element)[which]
    if which:
        raise CompileError(f"{describe(array)} has no imaginary part", hint="Index it first.")
    return array


def transpose(emitter: Emitter, a: Term, /, *axes: Term) -> Term:
    array = as_array(emitter, a, "transpose()")
    rank = len(array.shape)
    given = listed_or_single(axes[0]) if len(axes) == 1 else axes
    order = [as_known_int(axis, "an axis") for axis in given if not is_none(axis)]
    order = [axis + rank if axis < 0 else axis for axis in order] or list(reversed(range(rank)))
    if sorted(order) != list(range(rank)):
        raise CompileError(f"transpose() needs each of the array's {rank} axes once")
    return arrays.permute(emitter, array, order)


def swapaxes(emitter: Emitter, a: Term, axis1: Term, axis2: Term) -> Term:
    array = as_array(emitter, a, "swapaxes()")
    order = list(range(len(array.shape)))
    first, second = (as_axis(each, len(order)) for each in (axis1, axis2))
    order[first], order[second] = second, first
    return arrays.permute(emitter, array, order)


def matrix_transpose(emitter: Emitter, x: Term, /) -> Term:
    return swapaxes(emitter, x, Literal(-2), Literal(-1))


def _moveaxis(emitter: Emitter, a: Term, source: Term, destination: Term) -> Term:
    array = as_plain(emitter, a, "np.moveaxis()")
    rank = len(array.shape)
    old, new = as_axes(source, rank), as_axes(destination, rank)
    if len(old) != len(new):
        raise ShapeError("`source` and `destination` must have the same number of elements")
    order = [axis for axis in range(rank) if axis not in old]
    for place, axis in sorted(zip(new, old, strict=True)):
        order.insert(place, axis)
    return arrays.permute(emitter, array, order)


def _expand_dims(emitter: Emitter, a: Term, axis: Term) -> Term:
    array = as_plain(emitter, a, "np.expand_dims()")
    rank = len(array.shape) + len(listed_or_single(axis))
    new, old = as_axes(axis, rank), iter(range(rank))
    return arrays.permute(emitter, array, [None if n in new else next(old) for n in range(rank)])


def squeeze(emitter: Emitter, a: Term, axis: Term = NONE) -> Term:
    array = as_plain(emitter, a, "squeeze()")
    if is_none(axis):
        array = with_constant_shape(emitter, array, "squeeze() with no axis")
        axes = [n for n, length in enumerate(array.shape) if length == 1]
    else:
        axes = as_axes(axis, len(array.shape))
    problem = "cannot select an axis to squeeze out which has size not equal to one"
    for each in sorted(axes, reverse=True):
        _require(emitter, emitter.against("eq", extent(emitter, array, each), 1), problem)
        array = subarray(emitter, array, each, ir.ZERO)
    return array


def _flip(emitter: Emitter, m: Term, axis: Term = NONE) -> Term:
    array: Memory = as_plain(emitter, m, "np.flip()")
    for each in as_axes(axis, len(array.shape)):
        array = arrays.sliced(emitter, array, each, _BACKWARDS)
    return array


def diagonal(
    emitter: Emitter, a: Term, offset: Term = _ZERO, axis1: Term = _ZERO, axis2: Term = _ONE
) -> ArrayView:
    array: Memory = as_plain(emitter, a, "diagonal()")
    if len(array.shape) < 2:
        raise ShapeError("diag requires an array of at least two dimensions")
    axes = [as_axis(each, len(array.shape)) for each in (axis1, axis2)]
    if axes[0] == axes[1]:
        raise ShapeError("axis1 and axis2 cannot be the same")
    shift = as_known_int(offset, "the offset of a diagonal")
    if shift:
        beyond = Slice((Literal(abs(shift)), NONE, NONE))
        array = arrays.sliced(emitter, array, axes[shift > 0], beyond)
    length = emitter.op("minimum", *(extent(emitter, array, axis) for axis in axes))
    step = emitter.op("add", *(emitter.op("stride", array.value, attribute=x) for x in axes))
    for axis in sorted(axes, reverse=True):
        array = subarray(emitter, array, axis, ir.ZERO)
    return replace(_with_axis(emitter, array, extent_of(length), length, step), read_only=_DIAGONAL)


def _with_axis(
    emitter: Emitter, array: Memory, known: Extent, length: ir.Value, stride: ir.Value
) -> ArrayView:
    type = Array(array.type.element, len(array.shape) + 1, array.type.space)
    value = emitter.op("strided", array.value, length, stride, type=type)
    return array.derived(value, (*array.shape, known))


def _require(emitter: Emitter, condition: ir.Value, problem: str) -> None:
    if condition == ir.FALSE:
        raise ShapeError(problem)
    emitter.require(condition, ValueError, problem)


def ravel(emitter: Emitter, a: Term) -> Term:
    array = as_plain(emitter, a, "ravel()")
    return _reshaped(emitter, array, [_integer(-1)], must_be_dense=True)


def reshape(emitter: Emitter, a: Term, /, *shape: Term) -> Term:
    given = listed_or_single(shape[0]) if len(shape) == 1 else shape
    lengths = [as_int64(emitter, each, "reshape()") for each in given]
    return _reshaped(emitter, as_plain(emitter, a, "reshape()"), lengths)


def _reshaped(
    emitter: Emitter, array: ArrayView, lengths: list[ir.Value], must_be_dense: bool = False
) -> ArrayView:
    """NumPy's rule: axes that are joined or cut anew must follow one another in memory."""
    op = emitter.op
    old, old_strides = extents(emitter, array), strides(emitter, array)
    total = product(emitter, old)
    new, shape = _new_extents(emitter, array, total, lengths)
    old_blocks = [product(emitter, old[axis + 1 :]) for axis in range(len(old))]
    new_blocks = [product(emitter, new[axis + 1 :]) for axis in range(len(new))]

    is_view: ir.Value = ir.TRUE
    following: ir.Value = _integer(array.type.element.itemsize)
    for length, stride, block in reversed(list(zip(old, old_strides, old_blocks, strict=True))):
        is_single = op("eq", length, ir.ONE)
        cuts = [] if must_be_dense else [op("eq", block, each) for each in new_blocks]
        fits = functools.reduce(
            functools.partial(op, "or"), [is_single, *cuts], op("eq", stride, following)
        )
        is_view = op("and", is_view, fits)
        following = op("select", is_single, following, op("mul", stride, length))
    _require(emitter, op("or", is_view, op("le", total, ir.ONE)), _NEEDS_COPY)

    def offset_of(position: ir.Value) -> ir.Value:
        """The bytes from the first element to the one at a position in C order."""
        offset: ir.Value = ir.ZERO
        for axis, (length, stride, block) in enumerate(
            zip(old, old_strides, old_blocks, strict=True)
        ):
            index = op("floordiv", position, block)
            offset = op(
                "add", offset, op("mul", op("mod", index, length) if axis else index, stride)
            )
        return offset

    result = array
    for _ in old:
        result = subarray(emitter, result, 0, ir.ZERO)
    for known, length, block in zip(shape, new, new_blocks, strict=True):
        stride = _integer(array.type.element.itemsize) if must_be_dense else offset_of(block)
        result = _with_axis(emitter, result, known, length, stride)
    return result


def _new_extents(
    emitter: Emitter, array: ArrayView, total: ir.Value, lengths: list[ir.Value]
) -> tuple[list[ir.Value], list[Extent]]:
    """The extents that `reshape` was given, with a -1 worked out; and what is known of each."""
    op = emitter.op
    open_axes = [n for n, x in enumerate(lengths) if isinstance(x, ir.Constant) and x.value < 0]
    if len(open_axes) > 1:
        raise ShapeError("can only specify one unknown dimension")
    given = [each for n, each in enumerate(lengths) if n not in open_axes]
    for each in given:
        emitter.require_non_negative(each, "only a constant can be the -1 of reshape(), not ", each)
    size, new = product(emitter, given), list(lengths)
    shape = list(map(extent_of, new))
    for axis in open_axes:
        new[axis] = op("floordiv", total, size)
        shape[axis] = extent_of(new[axis])
        _require(emitter, op("ne", size, ir.ZERO), "cannot reshape with -1 beside an extent of 0")
    fits = op("eq", product(emitter, new), total)
    if fits == ir.FALSE:
        wanted = format_shape(list(map(extent_of, lengths)))
        raise ShapeError(f"cannot reshape array of size {extent_of(total)} into shape {wanted}")
    parts: list[str | ir.Value] = ["cannot reshape array of size ", total, " into shape ("]
    for n, each in enumerate(lengths):
        parts += each, "," if n + 1 < len(lengths) or not n else ""
    emitter.require(fits, ValueError, *parts, ")")
    return new, shape


def _size(emitter: Emitter, a: Term, axis: Term = NONE) -> Term:
    lengths = extents(emitter, as_array(emitter, a, "np.size()"))
    return python(product(emitter, [lengths[each] for each in as_axes(axis, len(lengths))]))


VIEWS: dict[object, Rule] = {
    np.transpose: lambda emitter, a, axes=NONE: transpose(emitter, a, axes),
    np.matrix_transpose: matrix_transpose,
    np.swapaxes: swapaxes,
    np.moveaxis: _moveaxis,
    np.expand_dims: _expand_dims,
    np.squeeze: squeeze,
    np.flip: _flip,
    np.diagonal: diagonal,
    np.reshape: lambda emitter, a, /, shape: reshape(emitter, a, shape),
    np.ravel: ravel,
    np.shape: lambda emitter, a: shape_of(emitter, as_array(emitter, a, "np.shape()")),
    np.ndim: lambda emitter, a: Literal(len(as_array(emitter, a, "np.ndim()").shape)),
    np.size: _size,
}
