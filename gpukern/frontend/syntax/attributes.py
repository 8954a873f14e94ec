"""Attributes and methods of arrays, records and numbers."""

from __future__ import annotations

import functools
from collections.abc import Callable

from gpukern import ir
from gpukern.errors import CompileError
from gpukern.frontend.rules import arrays, maths
from gpukern.frontend.rules.intrinsics import position
from gpukern.frontend.syntax import classes
from gpukern.frontend.syntax.activations import Activation
from gpukern.frontend.terms import (
    NONE,
    ArrayView,
    Literal,
    Memory,
    Method,
    Number,
    Pair,
    Range,
    Real,
    RecordView,
    Slice,
    Static,
    Super,
    Table,
    Term,
    Tuple,
    describe,
    python,
)
from gpukern.frontend.terms.conversions import (
    as_element,
    as_known_int,
    as_number,
    as_view,
    cast,
    complex_parts,
    require_plain,
    saturated,
)
from gpukern.frontend.terms.emitter import Emitter, Rule
from gpukern.frontend.terms.mistakes import hint_for_operand, no_attribute
from gpukern.frontend.terms.promotion import Kind
from gpukern.language.position import Dim3, LaneId
from gpukern.types import BOOL, INT64, UINT8, UINT32, UINT64, Array, Complex, Element, Record

_POSITIONS = {
    "threadIdx": "thread_index",
    "blockIdx": "block_index",
    "blockDim": "block_dim",
    "gridDim": "grid_dim",
}
_AXES = {"x": 0, "y": 1, "z": 2}
_BOUNDS = ("start", "stop", "step")


def attribute(activation: Activation, owner: Term, name: str) -> Term:
    emitter = activation.emitter
    match owner:
        case Static(Dim3() as dimensions) if name in _AXES:
            return _position(emitter, _POSITIONS[dimensions.name], _AXES[name])
        case Static(Dim3()):
            raise CompileError(
                f"{describe(owner)} has no '{name}'", hint="Its axes are x, y and z."
            )
        case Static(value) | Literal(value) if _is_object(owner, name):
            return resolve(emitter, activation.session.outside.attribute(value, name))
        case ArrayView() | Table() | RecordView():
            return _of_array(emitter, owner, name)
        case Literal() | Real() | Pair():
            return _of_number(emitter, owner, name)
        case Tuple():
            return classes.tuple_attribute(activation, owner, name)
        case Super():
            return classes.super_attribute(activation, owner, name)
        case Range(bounds) | Slice(bounds) if name in _BOUNDS:
            return bounds[_BOUNDS.index(name)]
    raise no_attribute(owner, name, ())


def _is_object(owner: Static | Literal, name: str) -> bool:
    """Whether an attribute is read from the Python object, as an enum's and a subclass's are."""
    return isinstance(owner, Static) or (
        type(owner.value) not in (bool, int, float, complex) and name not in _NUMBER_METHODS
    )


def _position(emitter: Emitter, name: str, axis: int | None = None) -> Term:
    number = as_number(emitter, position(emitter, name, axis), name)
    type = emitter.dialect.position_type
    return cast(emitter, number, Kind(type)) if type else number


def resolve(emitter: Emitter, term: Term) -> Term:
    """`gk.laneid` as the number that it stands for, and any other term as it is."""
    if isinstance(term, Static) and isinstance(term.value, LaneId):
        return _position(emitter, "lane")
    return term


def _of_number(emitter: Emitter, number: Number, name: str) -> Term:
    kind = emitter.promotion.kind(number)
    if name in ("real", "imag"):
        return maths.part_of(name, emitter, number)
    if name == "dtype":
        return Static(kind.type.dtype)
    if name == "itemsize":
        return Literal(kind.type.itemsize)
    if name in _NUMBER_METHODS:
        return Method((number,), _NUMBER_METHODS[name])
    if name in _ARRAY_ATTRIBUTES:
        hint = "Pass an array for it. Each index takes one dimension away."
        raise CompileError(f"{describe(number)} is not an array, and has no '{name}'", hint=hint)
    error = no_attribute(number, name, _NUMBER_METHODS)
    error.hint = error.hint or hint_for_operand(number)
    raise error


def _view_number(emitter: Emitter, number: Number, /, dtype: Term) -> Number:
    """The same bits as another type. A Python number has those of an int64 or a default float."""
    source, target = emitter.promotion.kind(number).type, as_element(emitter, dtype, "view()")
    if isinstance(target, Record) or source.itemsize != target.itemsize:
        raise CompileError(
            f"{describe(number)} cannot be viewed as {target}, which has another size",
            hint="To convert the value, call the type, as in np.float32(x).",
        )
    number = cast(emitter, number, Kind(source))
    if source == target:
        return number
    if isinstance(number, Pair):
        low, high = (emitter.op("bitcast", v, type=UINT32) for v in (number.real, number.imag))
        shifted = emitter.against("shl", emitter.cast(high, INT64), 32)
        bits = emitter.op("or", shifted, emitter.cast(low, INT64))
    else:
        assert isinstance(number, Real)
        bits = emitter.cast(number.value, UINT8) if source is BOOL else number.value
    if isinstance(target, Complex):
        word = emitter.op("bitcast", bits, type=INT64)
        halves = (emitter.cast(v, UINT32) for v in (word, emitter.against("shr", word, 32)))
        re, im = (emitter.op("bitcast", half, type=target.part) for half in halves)
        return Pair(re, im)
    return Real(emitter.op("cast" if target is BOOL else "bitcast", bits, type=target))


def _astype(emitter: Emitter, number: Number, /, dtype: Term) -> Number:
    element = as_element(emitter, dtype, "astype()")
    if isinstance(element, Record):
        raise CompileError("a number cannot be converted to a record")
    return cast(emitter, number, Kind(element))


def _item(emitter: Emitter, owner: Term, /) -> Number:
    number = as_number(emitter, owner, "item()")
    if isinstance(number, Real) and number.type is UINT64:
        return python(saturated(emitter, number.value))
    promotion = emitter.promotion
    kinds = Kind(BOOL, True), Kind(INT64, True), promotion.python_float, promotion.python_complex
    return cast(emitter, number, kinds[promotion.kind(number).category])


_NUMBER_METHODS: dict[str, Rule] = {
    "view": _view_number,
    "astype": _astype,
    "item": _item,
    "conjugate": maths.conjugate,
    "conj": maths.conjugate,
    "is_integer": maths.is_integer,
    "bit_count": maths.bit_count,
    "bit_length": maths.bit_length,
}


def _of_array(emitter: Emitter, owner: Memory | Table, name: str) -> Term:
    if name == "dtype":
        element = owner.allocation.element if isinstance(owner, Table) else owner.type.element
        return Static(element.dtype)
    array = as_view(emitter, owner)
    element = array.type.element
    fields = [field.name for field in element.fields] if isinstance(element, Record) else []
    if name in fields and (isinstance(array, RecordView) or name not in _ARRAY_ATTRIBUTES):
        return arrays.get_item(emitter, array, Static(name), "")
    if isinstance(array, RecordView):
        error = no_attribute(array, name, fields)
        raise CompileError(error.message, hint=error.hint or f"Its fields are {', '.join(fields)}.")
    if name in _ARRAY_ATTRIBUTES:
        return _ARRAY_ATTRIBUTES[name](emitter, array)
    if name in _ARRAY_METHODS:
        return Method((array,), _ARRAY_METHODS[name])
    raise no_attribute(array, name, [*fields, *_ARRAY_ATTRIBUTES, *_ARRAY_METHODS])


def _extents(emitter: Emitter, array: Memory) -> list[ir.Value]:
    return [arrays.extent(emitter, array, axis) for axis in range(len(array.shape))]


def _size(emitter: Emitter, array: Memory, unit: int = 1) -> Term:
    factors = [ir.constant(INT64, unit), *_extents(emitter, array)]
    return python(functools.reduce(functools.partial(emitter.op, "mul"), factors))


def _strides(emitter: Emitter, array: Memory) -> Term:
    axes = range(len(array.shape))
    return Tuple(tuple(python(emitter.op("stride", array.value, attribute=a)) for a in axes))


def _part(which: int, emitter: Emitter, array: Memory) -> Term:
    element = array.type.element
    if isinstance(element, Complex):
        require_plain(array)
        return complex_parts(emitter, array, element)[which]
    if which:
        raise CompileError(f"{describe(array)} has no imaginary part", hint="Index it first.")
    return array


def _transpose(emitter: Emitter, array: Memory, /, *axes: Term) -> Term:
    rank = len(array.shape)
    given = axes[0].items if len(axes) == 1 and isinstance(axes[0], Tuple) else axes
    order = [as_known_int(axis, "an axis") for axis in given] or list(reversed(range(rank)))
    order = [axis + rank if axis < 0 else axis for axis in order]
    if sorted(order) != list(range(rank)):
        raise CompileError(f"transpose() needs each of the array's {rank} axes once")
    return arrays.permute(emitter, array, order)


def _view_array(emitter: Emitter, array: Memory, /, dtype: Term) -> Term:
    require_plain(array)
    old, new = array.type.element, as_element(emitter, dtype, "view()")
    shape = array.shape
    if old.itemsize != new.itemsize:
        shape = (*shape[:-1], _rescale(emitter, array, new))
    type = Array(new, len(shape), array.type.space)
    return ArrayView(emitter.op("reinterpret", array.value, type=type), shape, array.roots)


def _rescale(emitter: Emitter, array: Memory, new: Element) -> int | None:
    """Checks that the last axis can be cut into other elements. Gives their number, if known."""
    size, axis = array.type.element.itemsize, len(array.shape) - 1
    if axis < 0 or not size or not new.itemsize:
        raise CompileError(f"{describe(array)} can be viewed only as a type of the same size")
    length = arrays.extent(emitter, array, axis)
    packed = emitter.against("eq", emitter.op("stride", array.value, attribute=axis), size)
    emitter.require(
        emitter.op("or", packed, emitter.against("le", length, 1)),
        ValueError,
        f"to view an array as {new}, which has another size, its last axis must be contiguous",
    )
    total = emitter.against("mul", length, size)
    if size % new.itemsize:
        whole = emitter.against("eq", emitter.against("mod", total, new.itemsize), 0)
        parts = "a last axis of ", total, f" bytes cannot be viewed as {new}"
        emitter.require(whole, ValueError, *parts)
    return total.value // new.itemsize if isinstance(total, ir.Constant) else None


def _fill(emitter: Emitter, array: Memory, /, value: Term) -> Term:
    arrays.write(emitter, (array, None), as_number(emitter, value, "fill()"))
    return NONE


_ARRAY_ATTRIBUTES: dict[str, Callable[[Emitter, Memory], Term]] = {
    "shape": lambda emitter, array: Tuple(tuple(map(python, _extents(emitter, array)))),
    "size": _size,
    "nbytes": lambda emitter, array: _size(emitter, array, array.type.element.itemsize),
    "ndim": lambda _, array: Literal(len(array.shape)),
    "itemsize": lambda _, array: Literal(array.type.element.itemsize),
    "strides": _strides,
    "T": _transpose,
    "real": functools.partial(_part, 0),
    "imag": functools.partial(_part, 1),
}
_ARRAY_METHODS: dict[str, Rule] = {
    "view": _view_array,
    "transpose": _transpose,
    "fill": _fill,
    "item": _item,
}
