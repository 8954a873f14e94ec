"""Stores: of a number or a record to an element, and of whatever NumPy broadcasts to a view."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from gpukern import ir
from gpukern.errors import CompileError, ShapeError
from gpukern.frontend import limits
from gpukern.frontend.rules.arrays import LValue, get_item, item_at
from gpukern.frontend.rules.elementwise import best_known, broadcast_to, flat_index, loop_over
from gpukern.frontend.rules.overlaps import check_overlap, may_clash, may_overlap
from gpukern.frontend.terms import (
    ArrayExpression,
    ArrayView,
    Index,
    Literal,
    Memory,
    Number,
    Numeric,
    RecordView,
    Table,
    Term,
    Tuple,
    describe,
)
from gpukern.frontend.terms.conversions import (
    allocate,
    as_number,
    as_view,
    extent,
    field_of,
    load,
    require_writable,
    store,
    subarray,
)
from gpukern.frontend.terms.emitter import Emitter
from gpukern.frontend.terms.mistakes import hint_for_operand
from gpukern.frontend.terms.promotion import Kind
from gpukern.frontend.terms.sizes import Axis, Extent, Size, example_of
from gpukern.frontend.terms.small_arrays import (
    axes_of,
    constant_axes,
    format_shape,
    indices_of,
    is_small,
    read_array,
    settled,
    shape_of,
    with_constant_shape,
)
from gpukern.types import INT64, Record, Space


def write(emitter: Emitter, lvalue: LValue, value: Term) -> None:
    array, indices = lvalue
    require_writable(array)
    if indices is None:
        _assign(emitter, array, value)
    else:
        _store(emitter, array, indices, value)


def store_result(emitter: Emitter, target: Term, result: Term, name: str) -> Term:
    """Puts what the ufunc `name` has computed in its output, as `+=` and `out=` do."""
    target = settled(emitter, target)
    view = as_view(emitter, target)
    if not isinstance(view, ArrayView) or isinstance(element := view.type.element, Record):
        raise CompileError(
            f"the output of {name} must be an array of numbers, not {describe(view)}"
        )
    require_writable(view)
    source = read_array(emitter, result, name)
    if _order_of(source.element) > _order_of(element):
        raise CompileError(
            f"Cannot cast ufunc '{name}' output from dtype('{source.element}') to "
            f"dtype('{element}') with casting rule 'same_kind'",
            hint="Make a new array, as in v = v + x, or convert by a store, as in v[:] = v + x.",
        )
    axes = constant_axes(emitter, axes_of(emitter, view))
    if not _fits(source.axes, axes):
        raise ShapeError(
            f"non-broadcastable output operand with shape {format_shape(shape_of(axes))} doesn't "
            f"match the broadcast shape {format_shape(source.shape)}"
        )
    _assign_array(emitter, view, source)
    return target


def _order_of(element: Numeric) -> int:
    """NumPy's order of kinds, along which a result may be cast to its output."""
    kind = Kind(element)
    return "buifc".index("c" if kind.is_complex else kind.part.kind)


def _fits(source: Sequence[Axis], target: Sequence[Axis]) -> bool:
    """Whether one shape can be broadcast to another, as far as their constants tell."""
    pairs = zip(reversed(shape_of(source)), reversed(shape_of(target)), strict=False)
    are_known = ((a, b) for a, b in pairs if isinstance(a, int) and isinstance(b, int))
    return len(source) <= len(target) and all(a in (1, b) for a, b in are_known)


def fitted(emitter: Emitter, source: ArrayExpression, target: Memory) -> ArrayExpression:
    """An array broadcast to a view, with the better known of each two lengths."""
    axes = constant_axes(emitter, axes_of(emitter, target))
    extra = max(len(source.axes) - len(axes), 0)
    if not _fits(source.axes[extra:], axes) or source.shape[:extra] != (1,) * extra:
        raise ShapeError(
            f"could not broadcast input array from shape {format_shape(source.shape)} into shape "
            f"{format_shape(shape_of(axes))}"
        )
    if extra:
        at = source.at
        source = replace(source, axes=source.axes[extra:], at=lambda x: at((ir.ZERO,) * extra + x))
    stretched = broadcast_to(emitter, source, axes)
    for position in range(-len(source.axes), 0):
        if (own := source.axes[position]).length != 1 and not own.may_be_one:
            axes[position] = best_known((axes[position], own))
    return replace(stretched, axes=tuple(axes))


def _assign_array(emitter: Emitter, target: Memory, source: ArrayExpression) -> None:
    source = fitted(emitter, source, target)
    if is_small(shape := shape_of(source.axes)):
        numbers = list(map(source.at, indices_of(shape)))
        for index, number in zip(indices_of(shape), numbers, strict=True):
            store(emitter, target, index, number)
        return
    if emitter.sizes and not emitter.sizes.is_eager:
        _assign_of_any_length(emitter, target, source)
    else:
        _assign_in_order(emitter, target, source)


def _assign_in_order(emitter: Emitter, target: Memory, source: ArrayExpression) -> None:
    def put(index: Index) -> None:
        store(emitter, target, index, source.at(index))

    write_in_order(emitter, target, [source], put)


def write_in_order(
    emitter: Emitter,
    target: Memory,
    values: Sequence[ArrayExpression],
    write: Callable[[Index], object],
) -> None:
    """Loops over a view, unless writing it in that order would change the `fitted` values."""
    sources = (source for each in values for source in each.sources)
    for source in dict.fromkeys(sources) if emitter.options.checks else ():
        check_overlap(emitter, target, source)
    _each(emitter, values[0], write)


def _assign_of_any_length(emitter: Emitter, target: Memory, source: ArrayExpression) -> None:
    """For code that takes any extents: what would be a small array is still read first."""
    op, extents = emitter.op, [axis.value for axis in source.axes]
    bounds = [_most_if_small(axis.length) for axis in source.axes]
    room = min(math.prod(bounds), limits.SMALL_ELEMENTS)
    needs_copy: ir.Value = ir.FALSE
    for each in source.sources:
        if may_clash(target, each):
            needs_copy = op("or", needs_copy, op("may_share", target.value, each.view.value))
    count: ir.Value = ir.ONE
    for length, bound in zip(extents, bounds, strict=True):
        needs_copy = op("and", needs_copy, emitter.against("le", length, bound))
        count = op("mul", count, length)

    def through_copy() -> None:
        copy = allocate(emitter, ir.Allocation(Space.PRIVATE, source.element, (room,), "copy"))

        def place(index: Index) -> Index:
            return (flat_index(emitter, index, extents),)

        _each(emitter, source, lambda at: store(emitter, copy, place(at), source.at(at)))
        _each(
            emitter, source, lambda at: _store(emitter, target, at, load(emitter, copy, place(at)))
        )

    needs_copy = op("and", needs_copy, emitter.against("le", count, room)) if room else ir.FALSE
    emitter.branch(needs_copy, through_copy, lambda: _assign_in_order(emitter, target, source))


def _most_if_small(length: Extent) -> int:
    """The longest that an axis can be where a launch would make it a constant."""
    if isinstance(length, Size) and not length.words:
        return length.value
    return length if isinstance(length, int) else limits.CONSTANT_EXTENT


def _each(emitter: Emitter, array: ArrayExpression, visit: Callable[[Index], object]) -> None:
    def step(index: Index, _: object) -> tuple[()]:
        visit(index)
        return ()

    loop_over(emitter, [axis.value for axis in array.axes], step)


def _store(emitter: Emitter, array: Memory, indices: tuple[ir.Value, ...], value: Term) -> None:
    element = array.type.element
    if isinstance(element, Record):
        record = load(emitter, array, indices)
        assert isinstance(record, RecordView)
        _store_record(emitter, record, element, value)
        return
    if isinstance(value, Tuple | ArrayExpression):
        problem = f"one element of {describe(array)} cannot hold {describe(value)}"
        hint = (
            "Store it to a row of an array with one more axis, or reduce it to a number. For the "
            "element at a vector of coordinates, write a[tuple(v)]: a[v] takes rows."
        )
        raise CompileError(problem, hint=hint)
    store(emitter, array, indices, as_number(emitter, value, "an array element"))


def _store_record(emitter: Emitter, record: RecordView, element: Record, value: Term) -> None:
    """Field by field in order, as NumPy assigns them."""
    count = len(element.fields)
    value = as_view(emitter, value)
    if isinstance(value, Memory) and not value.shape and isinstance(value.type.element, Record):
        source = RecordView(value.value, (), value.roots)
        positions = range(len(value.type.element.fields))
        value = Tuple(tuple(get_item(emitter, source, Literal(at), "") for at in positions))
        copy: Callable[[Emitter, Memory, Any], None] = _assign_disjoint
    else:
        copy = _assign
    items = value.items if isinstance(value, Tuple) else (value,) * count
    if len(items) != count:
        problem = f"a record of {count} fields cannot be assigned {len(items)} values"
        raise CompileError(problem, hint="Assign its fields one by one.")
    for field, item in zip(element.fields, items, strict=True):
        copy(emitter, field_of(emitter, record, field), item)


def _assign(emitter: Emitter, target: Memory, value: Term) -> None:
    """`target[...] = value`."""
    if isinstance(value, ArrayView) and not value.shape:
        value = load(emitter, value, ())
    if isinstance(value, Tuple):
        if _is_stretched(emitter, value, target, 0):
            value = _read_first(emitter, target, value)
        _assign_disjoint(emitter, target, value)
    elif isinstance(value, ArrayView) and may_overlap(target, value):
        _assign_overlapping(emitter, target, value)
    else:
        _assign_disjoint(emitter, target, value)


def _is_stretched(emitter: Emitter, value: Term, target: Memory, axis: int) -> bool:
    """Whether a tuple, or its item along an axis of the target, is broadcast."""
    rest = target.shape[axis:]
    if isinstance(value, Tuple) and rest:
        inner = (_is_stretched(emitter, item, target, axis + 1) for item in value.items)
        return len(value.items) == 1 or any(inner)
    if not isinstance(value, ArrayView):
        return _rank(value, target) != len(rest)
    if may_overlap(target, value):
        value = with_constant_shape(emitter, value)
    pairs = zip(value.shape, rest, strict=False)
    return len(value.shape) != len(rest) or any(a == 1 != example_of(b) for a, b in pairs)


def _read_first(emitter: Emitter, target: Memory, value: Term) -> Term:
    """NumPy stores a tuple of the target's shape row by row, but makes an array of any other."""
    if isinstance(value, Tuple):
        return Tuple(tuple(_read_first(emitter, target, item) for item in value.items))
    is_view = isinstance(value, ArrayView) and not isinstance(value.type.element, Record)
    if not (is_view and isinstance(value, ArrayView) and may_overlap(target, value)):
        return value
    if not value.shape:
        return load(emitter, value, ())
    return _buffered(emitter, target, value) or read_array(emitter, value, "a tuple", True)


def _assign_overlapping(emitter: Emitter, target: Memory, value: ArrayView) -> None:
    if buffer := _buffered(emitter, target, value):
        _assign_disjoint(emitter, target, buffer)
    elif isinstance(target.type.element, Record):
        raise CompileError(
            "a kernel cannot copy between whole arrays of records that may overlap",
            hint="Write a `for` loop that copies the elements in the order you need.",
        )
    else:
        _assign_array(emitter, target, read_array(emitter, value, "a store"))


def _buffered(emitter: Emitter, target: Memory, value: ArrayView) -> ArrayView | None:
    """A private copy of the source of an assignment, where the dialect allows one of its size."""
    last = target.shape[max(len(target.shape) - len(value.shape), 0) :]
    shape = tuple(length for length in last if isinstance(length, int))
    room = ir.Allocation(Space.PRIVATE, target.type.element, shape, "copy")
    limit = emitter.dialect.overlap_buffer_bytes
    if not limit or shape != last or room.nbytes > limit:
        return None
    buffer = allocate(emitter, room)
    _assign_disjoint(emitter, buffer, value)
    return buffer


def _assign_disjoint(emitter: Emitter, target: Memory, value: Term) -> None:
    """Row by row, with lengths that are compared at run time, so that no extent need be fixed."""
    if isinstance(value, ArrayExpression) and not isinstance(target.type.element, Record):
        _assign_array(emitter, target, read_array(emitter, value, "a store"))
        return
    value = as_view(emitter, value)
    if not target.shape:
        _store(emitter, target, (), value)
        return
    if not isinstance(value, Number | Tuple | Memory):
        problem = f"an array cannot be assigned {describe(value)}"
        raise CompileError(problem, hint=hint_for_operand(value))
    rank, length = _rank(value, target), extent(emitter, target, 0)
    if rank > len(target.shape):
        problem = f"{describe(value)} has too many dimensions for {describe(target)}"
        raise CompileError(problem, hint="Index it down to the same shape.")

    def row(index: ir.Value, item: Term, assign: Callable[..., None] = _assign_disjoint) -> None:
        if len(target.shape) == 1:
            _store(emitter, target, (index,), item)
        else:
            assign(emitter, subarray(emitter, target, 0, index), item)

    if rank < len(target.shape):
        emitter.count(length, lambda index: row(index, value))
    elif isinstance(value, Tuple) and len(value.items) == 1:
        emitter.count(length, lambda index: row(index, value.items[0], _assign))
    elif isinstance(value, Tuple):
        if target.type.space is Space.TEMPORARY and isinstance(length, ir.Constant):
            fitted(emitter, read_array(emitter, value, "a store"), target)  # for its errors
        _require_length(emitter, ir.constant(INT64, len(value.items)), length)
        for position, item in enumerate(value.items):
            row(ir.constant(INT64, position), item, _assign)
    else:
        assert isinstance(value, Memory)
        given = extent(emitter, value, 0)
        repeats = emitter.against("eq", given, 1)
        _require_length(emitter, emitter.op("select", repeats, length, given), length)
        emitter.count(
            length,
            lambda at: row(at, item_at(emitter, value, emitter.op("select", repeats, ir.ZERO, at))),
        )


def _rank(value: Term, target: Memory) -> int:
    """The number of axes of the array that a value would make."""
    if isinstance(value, Memory | ArrayExpression):
        return len(value.shape)
    if not isinstance(value, Tuple):
        return value.contents.ndim if isinstance(value, Table) else 0
    if isinstance(target.type.element, Record):
        return 0
    return 1 + max((_rank(item, target) for item in value.items), default=0)


def _require_length(emitter: Emitter, given: ir.Value, length: ir.Value) -> None:
    parts = "cannot store ", given, " values along an axis of size ", length
    emitter.require(emitter.op("eq", given, length), ValueError, *parts)
