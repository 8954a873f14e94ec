"""Attributes and methods of arrays, records and numbers."""

from __future__ import annotations

from gpukern.errors import CompileError
from gpukern.frontend.rules import arrays, maths
from gpukern.frontend.rules.array_attributes import ARRAY_ATTRIBUTES
from gpukern.frontend.rules.intrinsics import position
from gpukern.frontend.syntax import classes, instances
from gpukern.frontend.syntax.activations import Activation
from gpukern.frontend.terms import (
    ArrayExpression,
    ArrayView,
    Instance,
    Literal,
    Memory,
    Method,
    Number,
    Pair,
    Range,
    Real,
    RecordView,
    Reference,
    Slice,
    Static,
    Super,
    Table,
    Term,
    TileValue,
    Tuple,
    describe,
)
from gpukern.frontend.terms.conversions import (
    as_element,
    as_number,
    as_view,
    cast,
)
from gpukern.frontend.terms.emitter import Emitter, Rule
from gpukern.frontend.terms.mistakes import hint_for_operand, no_attribute
from gpukern.frontend.terms.promotion import Kind
from gpukern.frontend.terms.small_arrays import settled
from gpukern.language.position import Dim3, LaneId
from gpukern.types import Record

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
        case ArrayExpression() if name in _array_methods():
            return _array_method(emitter, owner, name)
        case ArrayExpression(element=element) if name == "dtype":
            return Static(element.dtype)
        case ArrayExpression():
            return attribute(activation, settled(emitter, owner), name)
        case ArrayView() | Table() | RecordView():
            return _of_array(emitter, owner, name)
        case TileValue():
            from gpukern.frontend.rules.tiles.methods import tile_attribute

            return tile_attribute(emitter, owner, name)
        case Literal() | Real() | Pair():
            return _of_number(emitter, owner, name)
        case Tuple():
            return classes.tuple_attribute(activation, owner, name)
        case Instance() | Reference():
            return instances.attribute(activation, owner, name)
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


def _array_method(emitter: Emitter, array: Term, name: str) -> Method:
    return Method((array,), emitter.dialect.array_method(name) or _array_methods()[name])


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
    from gpukern.frontend.rules.reductions import REDUCTION_METHODS

    if name in REDUCTION_METHODS:
        return Method((number,), REDUCTION_METHODS[name])
    if name in ARRAY_ATTRIBUTES:
        hint = "Pass an array for it. Each index takes one dimension away."
        raise CompileError(f"{describe(number)} is not an array, and has no '{name}'", hint=hint)
    error = no_attribute(number, name, _NUMBER_METHODS)
    error.hint = error.hint or hint_for_operand(number)
    raise error


def _astype(emitter: Emitter, number: Number, /, dtype: Term) -> Number:
    element = as_element(emitter, dtype, "astype()")
    if isinstance(element, Record):
        raise CompileError("a number cannot be converted to a record")
    return cast(emitter, number, Kind(element))


_NUMBER_METHODS: dict[str, Rule] = {
    "view": maths.view_number,
    "astype": _astype,
    "item": maths.item,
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
    if name in fields and (isinstance(array, RecordView) or name not in ARRAY_ATTRIBUTES):
        return arrays.get_item(emitter, array, Static(name), "")
    if isinstance(array, RecordView):
        error = no_attribute(array, name, fields)
        raise CompileError(error.message, hint=error.hint or f"Its fields are {', '.join(fields)}.")
    if name in ARRAY_ATTRIBUTES:
        return ARRAY_ATTRIBUTES[name](emitter, array)
    if name in _array_methods():
        return _array_method(emitter, owner, name)
    raise no_attribute(array, name, [*fields, *ARRAY_ATTRIBUTES, *_array_methods()])


def _array_methods() -> dict[str, Rule]:
    """They need most of NumPy's rules, so they are imported only for a kernel that calls one."""
    from gpukern.frontend.rules.array_methods import ARRAY_METHODS

    return ARRAY_METHODS
