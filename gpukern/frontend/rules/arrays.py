"""Subscripts of arrays and records: the elements and the views that they stand for."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from gpukern import ir
from gpukern.errors import CompileError
from gpukern.frontend.rules.elementwise import has_axes
from gpukern.frontend.rules.slices import slice_size
from gpukern.frontend.terms import (
    NONE,
    ArrayView,
    List,
    Literal,
    Matrix,
    Memory,
    Number,
    ReadOnly,
    RecordView,
    Slice,
    Static,
    Table,
    Term,
    TileValue,
    Tuple,
    describe,
    has_items,
    is_none,
    known,
)
from gpukern.frontend.terms.conversions import (
    as_integer,
    as_view,
    cast_real,
    clamped,
    extent,
    field_of,
    holds,
    load,
    require_plain,
    subarray,
)
from gpukern.frontend.terms.emitter import Emitter
from gpukern.frontend.terms.mistakes import no_attribute
from gpukern.frontend.terms.outside import table_entry
from gpukern.frontend.terms.sizes import Extent
from gpukern.frontend.terms.small_arrays import computed, elements, is_array
from gpukern.types import BOOL, INT64, UINT64, Array, Record

LValue = tuple[Memory, tuple[ir.Value, ...] | None]
"""An array and the indices of one element in it, or a view and `None`."""

_COPY = ReadOnly(
    "an index that is a 0-d array gives a copy in NumPy, so the store would be lost",
    "Write a[int(k)] for a view, or a[k].copy() for a copy.",
)


def get_item(emitter: Emitter, array: Memory | Table, key: Term, name: str) -> Term:
    if isinstance(array, Table) and (constant := _look_up(array, key)):
        return constant
    if gathered := _gather(emitter, array, key, name):
        return gathered
    item = read(emitter, locate(emitter, as_view(emitter, array), key, name))
    keys = key.items if isinstance(key, Tuple) else (key,)
    is_copy = any(map(is_array, keys)) and not emitter.dialect.takes_0d_index_as_integer
    return replace(item, read_only=_COPY) if is_copy and isinstance(item, ArrayView) else item


def _look_up(table: Table, key: Term) -> Number | None:
    """An element of a captured array, if the subscript is known at compile time."""
    element, shape = table.allocation.element, table.contents.shape
    indices = tuple(map(known, key.items if isinstance(key, Tuple) else (key,)))
    if isinstance(element, Record) or len(indices) != len(shape):
        return None
    if all(type(i) is int and -n <= i < n for i, n in zip(indices, shape, strict=True)):
        return table_entry(table, indices)
    return None


def _gather(emitter: Emitter, array: Memory | Table, key: Term, name: str) -> Term | None:
    """A copy of the rows at a small array of indices, which comes after any plain integers."""
    *leading, last = (key.items or (key,)) if isinstance(key, Tuple) else (key,)
    is_index_array = isinstance(last, List) or (is_array(last) and has_axes(last))
    if not is_index_array or not all(isinstance(each, Number) for each in leading):
        return None
    indices, element = elements(emitter, last, "an index")
    if element is BOOL:
        raise _no_masks()
    if not indices.size:
        raise CompileError("an index array in a kernel cannot be empty", hint="Write a[:0].")
    first = (*leading, Slice((NONE, NONE, NONE)))
    view, _ = locate(emitter, as_view(emitter, array), Tuple(first), name)
    rows = [
        item_at(emitter, view, _index(emitter, view, 0, each, name, len(leading)))
        for each in indices.flat
    ]
    items, kind = elements(emitter, List(tuple(rows)), "an array with an index array")
    return computed(emitter, items.reshape(indices.shape + items.shape[1:]), kind)


def _no_masks() -> CompileError:
    hint = "Choose with np.where: for a[mask] = x, write a[...] = np.where(mask, x, a)."
    return CompileError("kernels have no masks", hint=hint)


def read(emitter: Emitter, lvalue: LValue) -> Term:
    array, indices = lvalue
    return array if indices is None else load(emitter, array, indices)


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
            array = sliced(emitter, array, axis, each)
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
    if has_items(key) or isinstance(key, List):
        if isinstance(key, ArrayView) and key.type.element is BOOL:
            raise _no_masks()
        hint = (
            "For the element at a vector of coordinates, write a[tuple(v)]. An index array can "
            "only be read with, and only after plain integers, as in x[corners] or f[i, order]. "
            "For x[corners, 0], write x[:, 0][corners]; to store, loop over the indices."
        )
        raise CompileError(f"an index must be an integer, not {describe(key)}", hint=hint)
    if isinstance(key, TileValue):
        hint = (
            "Give it as an offset: gk.tile.load(a, indices, indices.shape) gathers elements, and "
            "gk.tile.load(a, (rows, 0), shape) rows. gk.tile.store and atomic_add scatter likewise."
        )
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
    is_computed = not isinstance(index, ir.Constant)
    if is_computed and type.kind == "i" and not emitter.options.wraparound:
        emitter.require(emitter.op("le", ir.constant(type, 0), index), IndexError, *parts)
        if not emitter.options.checks:  # An unsigned index does not wrap.
            index = emitter.cast(emitter.cast(index, INT64), UINT64)
    site = emitter.site(IndexError, *parts)
    return emitter.define("index", (index, length), ir.Value(INT64), site)


def permute(emitter: Emitter, array: Memory, axes: Sequence[int | None]) -> ArrayView:
    shape = tuple(1 if axis is None else array.shape[axis] for axis in axes)
    type = Array(array.type.element, len(shape), array.type.space)
    value = emitter.op("permute", array.value, type=type, attribute=tuple(axes))
    if isinstance(array, Matrix):
        return Matrix(value, shape, array.roots)
    return array.derived(value, shape)


def sliced(emitter: Emitter, array: Memory, axis: int, bounds: Slice) -> Memory:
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
    fixed: Extent = length.value if isinstance(length, ir.Constant) else None
    if fixed is None:
        fixed = slice_size(emitter, array.shape[axis], first, last, step)
    return array.derived(value, (*array.shape[:axis], fixed, *array.shape[axis + 1 :]))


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


def item_at(emitter: Emitter, array: Memory, index: ir.Value) -> Term:
    """`array[index]`, for an index that is known to be in range."""
    if len(array.shape) == 1:
        return load(emitter, array, (index,))
    return subarray(emitter, array, 0, index)
