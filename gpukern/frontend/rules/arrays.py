"""Subscripts of arrays and records: loads, stores and views."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from gpukern import ir
from gpukern.errors import CompileError
from gpukern.frontend.terms import (
    ArrayView,
    Literal,
    Matrix,
    Memory,
    Number,
    RecordView,
    Slice,
    Static,
    Table,
    Term,
    Tuple,
    describe,
    has_items,
    is_none,
    known,
    leaves,
)
from gpukern.frontend.terms.conversions import (
    allocate,
    as_integer,
    as_number,
    as_view,
    cast_real,
    clamped,
    complex_parts,
    field_of,
    holds,
    load,
    require_plain,
    require_writable,
    split,
    subarray,
)
from gpukern.frontend.terms.emitter import Emitter
from gpukern.frontend.terms.mistakes import hint_for_operand, no_attribute
from gpukern.frontend.terms.outside import scalar_constant
from gpukern.frontend.terms.promotion import Kind
from gpukern.types import BOOL, FLOAT64, INT64, UINT64, Array, Complex, Record, Space

LValue = tuple[Memory, tuple[ir.Value, ...] | None]
"""An array and the indices of one element in it, or a view and `None`."""


def extent(emitter: Emitter, array: Memory, axis: int) -> ir.Value:
    length = array.shape[axis]
    if length is None:
        return emitter.op("extent", array.value, attribute=axis)
    return ir.constant(INT64, length)


def get_item(emitter: Emitter, array: Memory | Table, key: Term, name: str) -> Term:
    if isinstance(array, Table) and (constant := _look_up(array, key)):
        return constant
    return read(emitter, locate(emitter, as_view(emitter, array), key, name))


def _look_up(table: Table, key: Term) -> Number | None:
    """An element of a captured array, if the subscript is known at compile time."""
    element, shape = table.allocation.element, table.contents.shape
    indices = tuple(map(known, key.items if isinstance(key, Tuple) else (key,)))
    if isinstance(element, Record) or len(indices) != len(shape):
        return None
    if all(type(i) is int and -n <= i < n for i, n in zip(indices, shape, strict=True)):
        number = scalar_constant(table.contents[indices], element)
        if Kind(element).part is FLOAT64:  # A warning about it names the table.
            for leaf in leaves(number):
                leaf.name = table.allocation.name
        return number
    return None


def read(emitter: Emitter, lvalue: LValue) -> Term:
    array, indices = lvalue
    return array if indices is None else load(emitter, array, indices)


def write(emitter: Emitter, lvalue: LValue, value: Term) -> None:
    array, indices = lvalue
    require_writable(array)
    if indices is None:
        _assign(emitter, array, value)
    else:
        _store(emitter, array, indices, value)


def locate(emitter: Emitter, array: Memory, key: Term, name: str) -> LValue:
    """What `array[key]` refers to. `name` is the array as the source spells it."""
    if isinstance(array, RecordView) or (isinstance(key, Static) and isinstance(key.value, str)):
        require_plain(array)
        return locate_field(emitter, array, key)
    keys = list(key.items) if isinstance(key, Tuple) else [key]
    ellipses = [
        at for at, each in enumerate(keys) if isinstance(each, Static) and each.value is ...
    ]
    used = sum(not is_none(each) for each in keys) - len(ellipses)
    rank = len(array.shape)
    if used > rank or len(ellipses) > 1:
        raise _too_many_indices(name, rank, used)
    if used == rank == len(keys) and not any(isinstance(each, Slice) for each in keys):
        checked = (_index(emitter, array, at, each, name, at) for at, each in enumerate(keys))
        return array, tuple(checked)
    require_plain(array)
    axis = original = 0
    for each in keys:
        if is_none(each):
            array = permute(emitter, array, (*range(axis), None, *range(axis, len(array.shape))))
            axis += 1
        elif isinstance(each, Static) and each.value is ...:
            axis, original = axis + rank - used, original + rank - used
        elif isinstance(each, Slice):
            array = _slice(emitter, array, axis, each)
            axis, original = axis + 1, original + 1
        else:
            index = _index(emitter, array, axis, each, name, original)
            array = subarray(emitter, array, axis, index)
            original += 1
    return array, None


def _too_many_indices(name: str, rank: int, used: int) -> CompileError:
    if used <= rank:
        return CompileError("a subscript can have only one '...'")
    dimensions = "1 dimension" if rank == 1 else f"{rank} dimensions"
    hint = "Pass an array of the right shape, or compute a flat index."
    return CompileError(
        f"too many indices: '{name}' has {dimensions}, but got {used}",
        hint=hint if rank else f"Write {name}[()] for the element of a 0-d array.",
    )


def locate_field(emitter: Emitter, array: Memory, key: Term) -> LValue:
    element = array.type.element
    if not isinstance(element, Record):
        raise CompileError(f"{describe(array)} has no fields", hint="Index it with integers.")
    names = [field.name for field in element.fields]
    position = known(key)
    if isinstance(key, Static) and isinstance(key.value, str):
        if key.value not in names:
            error = no_attribute(array, key.value, names)
            problem = f"there is no field '{key.value}' among {', '.join(names)}"
            raise CompileError(problem, hint=error.hint)
        position = names.index(key.value)
    elif not isinstance(position, int) or not -len(names) <= position < len(names):
        problem = "a record is indexed by the name or the constant position of a field"
        raise CompileError(problem, hint=f"Its fields are {', '.join(names)}.")
    view = field_of(emitter, array, element.fields[position])
    return view, () if isinstance(array, RecordView) and not view.shape else None


def _index(
    emitter: Emitter, array: Memory, axis: int, key: Term, name: str, original: int
) -> ir.Value:
    """`original` is the number that the axis had before earlier keys added or removed axes."""
    length = extent(emitter, array, axis)
    return checked_index(emitter, key, length, f"axis {original} of '{name}'")


def checked_index(emitter: Emitter, key: Term, length: ir.Value, what: str) -> ir.Value:
    """An index in `range(length)`, from one that may count from the end or be out of range."""
    if has_items(key):
        hint = "Kernels have no fancy indexing or masks. Index one element at a time."
        raise CompileError(f"an index must be an integer, not {describe(key)}", hint=hint)
    number = as_integer(emitter, key, "an index")
    type = emitter.promotion.kind(number).part
    if type is BOOL:
        hint = "NumPy takes a bool as a mask. Write int(x) for 0 or 1."
        raise CompileError(f"an index must be an integer, not {describe(number)}", hint=hint)
    if isinstance(number, Literal) and not holds(INT64, number.value):
        raise CompileError(f"index {number.value} does not fit in 64 bits")
    index = cast_real(emitter, number, type)
    match index, length:
        case ir.Constant(value=at), ir.Constant(value=size) if -size <= at < size:
            return ir.constant(INT64, at % size)
    parts: list[str | ir.Value]
    parts = ["index ", index, f" is out of bounds for {what} with size ", length]
    if suffix := emitter.dialect.index_error_suffix:
        parts.append(suffix)
    site = emitter.site(IndexError, *parts)
    return emitter.define("index", (index, length), ir.Value(INT64), site)


def permute(emitter: Emitter, array: Memory, axes: Sequence[int | None]) -> ArrayView:
    shape = tuple(1 if axis is None else array.shape[axis] for axis in axes)
    type = Array(array.type.element, len(shape), array.type.space)
    value = emitter.op("permute", array.value, type=type, attribute=tuple(axes))
    return (Matrix if isinstance(array, Matrix) else ArrayView)(value, shape, array.roots)


def _slice(emitter: Emitter, array: Memory, axis: int, bounds: Slice) -> Memory:
    """As `slice.indices` does it: bounds count from the end if negative, and are then clamped."""
    if all(map(is_none, bounds.items)):
        return array
    op = emitter.op
    first, last, step = (_bound(emitter, each) for each in bounds.items)
    step = step or ir.ONE
    emitter.require(emitter.against("ne", step, 0), ValueError, "slice step cannot be zero")
    size = extent(emitter, array, axis)
    backwards = emitter.against("lt", step, 0)
    lowest = op("select", backwards, ir.constant(INT64, -1), ir.ZERO)
    highest = op("add", size, lowest)

    def clamp(bound: ir.Value | None, forwards: ir.Value, reverse: ir.Value) -> ir.Value:
        if bound is None:
            return op("select", backwards, reverse, forwards)
        (inside,) = emitter.branch(
            emitter.against("lt", bound, 0),
            lambda: [op("maximum", op("add", bound, size), lowest)],
            lambda: [op("minimum", bound, highest)],
        )
        return inside

    start, stop = clamp(first, lowest, highest), clamp(last, highest, lowest)
    length = range_length(emitter, start, stop, step)
    if step != ir.ONE:
        start = op("maximum", start, ir.ZERO)
    value = op("slice", array.value, start, length, step, attribute=axis)
    fixed = length.value if isinstance(length, ir.Constant) else None
    return ArrayView(value, (*array.shape[:axis], fixed, *array.shape[axis + 1 :]), array.roots)


def _bound(emitter: Emitter, term: Term) -> ir.Value | None:
    if is_none(term):
        return None
    number = as_integer(emitter, term, "a slice")
    return clamped(emitter, number, INT64.limits[1])


def range_length(emitter: Emitter, start: ir.Value, stop: ir.Value, step: ir.Value) -> ir.Value:
    op = emitter.op
    if step == ir.ONE:
        return op("sub", op("maximum", stop, start), start)
    backwards = emitter.against("lt", step, 0)
    low, high = op("select", backwards, stop, start), op("select", backwards, start, stop)
    # Unsigned, because the distance between two int64 can exceed what one holds.
    distance = emitter.cast(op("sub", op("sub", high, low), ir.ONE), UINT64)
    steps = op("floordiv", distance, emitter.cast(op("abs", step), UINT64))
    length = op("add", emitter.cast(steps, INT64), ir.ONE)
    return op("select", op("lt", low, high), length, ir.ZERO)


def _store(emitter: Emitter, array: Memory, indices: tuple[ir.Value, ...], value: Term) -> None:
    element = array.type.element
    if isinstance(element, Record):
        record = load(emitter, array, indices)
        assert isinstance(record, RecordView)
        _store_record(emitter, record, element, value)
        return
    if isinstance(value, Tuple):
        problem = f"one element of {describe(array)} cannot hold {describe(value)}"
        raise CompileError(problem, hint="Store a tuple to a row of an array with one more axis.")
    number = as_number(emitter, value, "an array element")
    if isinstance(element, Complex):
        halves = split(emitter, number, element.part)
        for part, half in zip(complex_parts(emitter, array, element), halves, strict=True):
            emitter.effect("store", part.value, *indices, half)
    else:
        emitter.effect("store", array.value, *indices, cast_real(emitter, number, element))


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
    if isinstance(value, ArrayView) and _may_overlap(target, value):
        value = _buffered(emitter, target, value)
    _assign_disjoint(emitter, target, value)


def _buffered(emitter: Emitter, target: Memory, value: ArrayView) -> ArrayView:
    """A private copy of the source of an assignment, where the dialect allows one of its size."""
    shape = tuple(length for length in target.shape if length is not None)
    room = ir.Allocation(Space.PRIVATE, target.type.element, shape, "copy")
    limit = emitter.dialect.overlap_buffer_bytes
    if not limit or shape != target.shape or room.nbytes > limit:
        raise CompileError(
            "a kernel cannot copy between whole arrays that may overlap",
            hint="Write a `for` loop that copies the elements in the order you need.",
        )
    buffer = allocate(emitter, room)
    _assign_disjoint(emitter, buffer, value)
    return buffer


def _may_overlap(left: Memory, right: Memory) -> bool:
    def is_one_piece(root: object) -> bool:
        return isinstance(root, ir.Allocation) and root.shape is not None

    if left.type.space is not right.type.space:
        return False
    if not any(all(map(is_one_piece, each.roots)) for each in (left, right)):
        return True
    return bool(set(left.roots) & set(right.roots))


def _assign_disjoint(emitter: Emitter, target: Memory, value: Term) -> None:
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
    if isinstance(value, Memory):
        return len(value.shape)
    if not isinstance(value, Tuple):
        return value.contents.ndim if isinstance(value, Table) else 0
    if isinstance(target.type.element, Record):
        return 0
    return 1 + max((_rank(item, target) for item in value.items), default=0)


def _require_length(emitter: Emitter, given: ir.Value, length: ir.Value) -> None:
    parts = "cannot store ", given, " values along an axis of size ", length
    emitter.require(emitter.op("eq", given, length), ValueError, *parts)


def item_at(emitter: Emitter, array: Memory, index: ir.Value) -> Term:
    """`array[index]`, for an index that is known to be in range."""
    if len(array.shape) == 1:
        return load(emitter, array, (index,))
    return subarray(emitter, array, 0, index)
