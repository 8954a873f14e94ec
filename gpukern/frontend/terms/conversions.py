"""Terms as numbers, numbers as other types, and anything as a truth value."""

from __future__ import annotations

import math
from typing import Any, TypeVar

from gpukern import ir
from gpukern.errors import CompileError, UnknownSizeError
from gpukern.frontend.terms import (
    ArrayExpression,
    ArrayView,
    Closure,
    Instance,
    List,
    Literal,
    Matrix,
    Memory,
    Number,
    Pair,
    Real,
    RecordView,
    Reference,
    Static,
    Table,
    Term,
    TileValue,
    Tuple,
    describe,
    known,
    pair,
    protocols,
    real,
)
from gpukern.frontend.terms.emitter import Emitter
from gpukern.frontend.terms.mistakes import hint_for_operand
from gpukern.frontend.terms.promotion import Kind
from gpukern.frontend.terms.sizes import LOOP_HINT, Axis, Size, extent_of, value_of
from gpukern.types import (
    BOOL,
    INT64,
    UINT64,
    Array,
    Complex,
    Element,
    Field,
    Record,
    Scalar,
    Space,
    as_dtype,
    element_of,
)

_Other = TypeVar("_Other", bound=Term)


def as_number(emitter: Emitter, term: Term, what: str) -> Number:
    """`what` names the operation that needs the number. A 0-d array serves as one."""
    if isinstance(term, Number):
        return term
    if isinstance(term, ArrayView | Table):
        view = as_view(emitter, term)
        if not view.shape and isinstance(element := load(emitter, view, ()), Number):
            return element
    raise CompileError(f"{what} needs a number, not {describe(term)}", hint=hint_for_operand(term))


def as_real(emitter: Emitter, term: Term, what: str) -> Number:
    number = as_number(emitter, term, what)
    if emitter.promotion.kind(number).is_complex:
        hint = "Use its .real, its .imag or its abs(); cmath and NumPy have complex functions."
        raise CompileError(f"{what} needs a real number, not {describe(number)}", hint=hint)
    return number


def as_integer(emitter: Emitter, term: Term, what: str) -> Number:
    number = as_number(emitter, protocols.invoke(emitter, term, "__index__") or term, what)
    if emitter.promotion.kind(number).part.is_float:
        hint = "Convert it with int(x). If it comes from a division, write // instead of /."
        raise CompileError(f"{what} needs an integer, not {describe(number)}", hint=hint)
    return number


def as_int64(emitter: Emitter, term: Term, what: str) -> ir.Value:
    """An integer as a count or a bound, which must keep its value."""
    number = as_integer(emitter, term, what)
    if isinstance(number, Literal):
        return convert(emitter, number, INT64)
    if number.type is UINT64:
        assert isinstance(number, Real)
        fits = emitter.against("le", number.value, INT64.limits[1])
        emitter.require(fits, OverflowError, f"{what} is limited to int64, but got ", number.value)
        return saturated(emitter, number.value)
    return cast_real(emitter, number, INT64)


def saturated(emitter: Emitter, value: ir.Value) -> ir.Value:
    """A real number as an int64: the nearest one, where it does not fit."""
    if value.type is UINT64:
        value = emitter.against("minimum", value, INT64.limits[1])
    return emitter.cast(value, INT64)


def clamped(emitter: Emitter, number: Number, bound: int) -> ir.Value:
    """An integer as an int64. One whose type could overflow that is first kept within `bound`."""
    if isinstance(number, Literal):
        return ir.constant(INT64, min(max(number.value, -bound), bound))
    if isinstance(number, Real) and number.type is UINT64:
        number = Real(emitter.against("minimum", number.value, bound))
    return cast_real(emitter, number, INT64)


def as_known_int(term: Term, what: str, hint: str = "") -> int:
    value = known(term)
    if isinstance(value, int):
        return value
    if isinstance(term, Real) and not term.type.is_float:
        hint = hint or "Use a literal, a global, or a parameter annotated with gk.Const."
        if isinstance(size := extent_of(term.value), Size) and not size.is_checked:
            if (value := size.fix()) is None:
                raise size.refusal(what, hint)
            return value
        raise UnknownSizeError(f"{what} must be known at compile time", hint=hint)
    hint = hint_for_operand(term)
    raise CompileError(f"{what} must be an integer, not {describe(term)}", hint=hint)


def constant_of(emitter: Emitter, axis: Axis, what: str, hint: str = LOOP_HINT) -> int | None:
    """A length that `what` needs as a constant, or `None` if it follows from no known size."""
    size = axis.length
    if not isinstance(size, Size):
        return size
    if (length := size.fix()) is None:
        raise size.refusal(what, hint)
    if size.is_checked:
        parts = f"this slice serves as a small array of length {length}, but its length is "
        holds = emitter.against("eq", axis.value, length)
        emitter.require(holds, ValueError, parts, axis.value, ": the array's end cuts it short")
    return length


def extent(emitter: Emitter, array: Memory, axis: int) -> ir.Value:
    length = array.shape[axis]
    if isinstance(length, int):
        return ir.Constant(INT64, length)
    return emitter.define("extent", (array.value,), value_of(length), axis)


def as_element(emitter: Emitter, term: Term, what: str) -> Element:
    """The element type that a dtype, a scalar class or a name stands for."""
    if isinstance(term, Static) and term.value is not None:
        if term.value is float or term.value is complex:
            default = emitter.promotion.default_float
            return default if term.value is float else Complex(default)
        try:
            return element_of(as_dtype(term.value))
        except (LookupError, TypeError, ValueError) as error:
            problem = str(error)
        raise CompileError(f"{what} needs a dtype: {problem}", hint="For example, np.float32.")
    hint = "Write a type such as np.float32, or take an array's: a.dtype."
    raise CompileError(f"{what} needs a dtype, not {describe(term)}", hint=hint)


def as_view(emitter: Emitter, array: Table | _Other) -> ArrayView | _Other:
    """A captured array as an array in the IR, and any other term as it is."""
    if not isinstance(array, Table):
        return array
    view = allocate(emitter, array.allocation)
    return array.view(view.value, view.shape, view.roots)


def allocate(emitter: Emitter, allocation: ir.Allocation) -> ArrayView:
    shape = (None,) if allocation.shape is None else allocation.shape
    type = Array(allocation.element, len(shape), allocation.space)
    value = emitter.define("allocate", (), ir.Value(type, allocation.name), allocation)
    return ArrayView(value, shape, (allocation,))


def require_plain(array: Memory) -> None:
    """Refuses a view of an `np.matrix`, which would be a matrix of two axes again."""
    if isinstance(array, Matrix):
        raise CompileError(
            "a kernel takes only single elements of an np.matrix, whose rows keep two axes",
            hint="Write m[i, j], or convert it with np.asarray(m) outside the kernel.",
        )


def field_of(emitter: Emitter, array: Memory, field: Field) -> ArrayView:
    shape = (*array.shape, *field.shape)
    type = Array(field.element, len(shape), array.type.space)
    return array.derived(emitter.op("field", array.value, type=type, attribute=field), shape)


def complex_parts(emitter: Emitter, array: Memory, element: Complex) -> list[ArrayView]:
    fields = Field("real", element.part, 0), Field("imag", element.part, element.part.itemsize)
    return [field_of(emitter, array, field) for field in fields]


def subarray(emitter: Emitter, array: Memory, axis: int, index: ir.Value) -> ArrayView:
    shape = array.shape[:axis] + array.shape[axis + 1 :]
    type = Array(array.type.element, len(shape), array.type.space)
    value = emitter.op("subarray", array.value, index, type=type, attribute=axis)
    return array.derived(value, shape)


def load(emitter: Emitter, array: Memory, indices: tuple[ir.Value, ...]) -> Number | RecordView:
    """The element at one index in range for each axis."""
    element = array.type.element
    if isinstance(element, Record):
        for index in indices:
            array = subarray(emitter, array, 0, index)
        return RecordView(array.value, (), array.roots, array.read_only)
    if isinstance(element, Complex):
        re, im = complex_parts(emitter, array, element)
        return Pair(emitter.op("load", re.value, *indices), emitter.op("load", im.value, *indices))
    return Real(emitter.op("load", array.value, *indices))


def store(emitter: Emitter, array: Memory, indices: tuple[ir.Value, ...], number: Number) -> None:
    """Converts a number as `astype` does, and puts it at one index in range for each axis."""
    element = array.type.element
    if isinstance(element, Complex):
        halves = split(emitter, number, element.part)
        for part, half in zip(complex_parts(emitter, array, element), halves, strict=True):
            emitter.effect("store", part.value, *indices, half)
    else:
        assert isinstance(element, Scalar)
        emitter.effect("store", array.value, *indices, cast_real(emitter, number, element))


def require_writable(array: Memory) -> None:
    if array.type.space is Space.CONSTANT:
        raise CompileError(
            "an array captured from outside the kernel is a read-only copy",
            hint="Pass it to the kernel as an argument, or work on a .copy() of it.",
        )
    if array.read_only:
        reason, hint = array.read_only
        raise CompileError(f"assignment destination is read-only: {reason}", hint=hint)


def truth(emitter: Emitter, term: Term) -> ir.Value:
    match term:
        case Real(value):
            return value if value.type is BOOL else emitter.against("ne", value, 0)
        case Tuple() | Instance() | Reference() if own := (
            protocols.invoke(emitter, term, "__bool__")
            or protocols.invoke(emitter, term, "__len__")
        ):
            return truth(emitter, as_integer(emitter, own, "the result of __bool__ or __len__"))
        case Literal(value) | Static(value) | Tuple(value) | List(value):
            return ir.TRUE if value else ir.FALSE
        case Pair(re, im):
            return emitter.op("or", emitter.against("ne", re, 0), emitter.against("ne", im, 0))
        case Closure() | Instance() | Reference():
            return ir.TRUE
        case ArrayView(shape=(_, *_)) | ArrayExpression():
            hint = "Use a.any() or a.all(). To combine arrays, write & and |, or np.where."
            raise CompileError(f"the truth value of {describe(term)} is ambiguous", hint=hint)
        case TileValue():
            hint = (
                "To choose for each element, write np.where(t > 0, x, y), with & and | between "
                "conditions, or call a @gk.vectorize function. For one answer, use t.any()."
            )
            raise CompileError(f"the truth value of {describe(term)} is ambiguous", hint=hint)
    return truth(emitter, as_number(emitter, term, "a condition"))


def cast_real(emitter: Emitter, number: Number, to: Scalar) -> ir.Value:
    """As `astype` converts: integers wrap, and floats saturate on their way to integers."""
    if isinstance(number, Real):
        return truth(emitter, number) if to is BOOL else emitter.cast(number.value, to)
    if to is BOOL:
        return truth(emitter, number)
    if isinstance(number, Pair) or isinstance(number.value, complex):
        raise CompileError(
            f"converting {describe(number)} to {to} would drop its imaginary part",
            hint="Use its .real, its .imag or its abs().",
        )
    return _constant(number.value, to)


def _constant(value: Any, to: Scalar) -> ir.Constant:
    if to.is_float:
        try:
            return ir.constant(to, float(value))
        except OverflowError:
            return ir.constant(to, math.inf if value > 0 else -math.inf)
    if isinstance(value, float):
        value = 0 if math.isnan(value) else min(max(value, to.limits[0]), to.limits[1])
    return ir.constant(to, value)


def cast(emitter: Emitter, number: Number, kind: Kind) -> Number:
    part = kind.part
    if not kind.is_complex:
        return real(cast_real(emitter, number, part), kind.weak)
    return pair(*split(emitter, number, part), kind.weak)


def split(emitter: Emitter, number: Number, part: Scalar) -> tuple[ir.Value, ir.Value]:
    """The real and the imaginary part of any number."""
    match number:
        case Pair(re, im):
            return emitter.cast(re, part), emitter.cast(im, part)
        case Literal(value):
            return _constant(value.real, part), _constant(value.imag, part)
    return emitter.cast(number.value, part), ir.constant(part, 0)


def convert(emitter: Emitter, number: Number, to: Scalar) -> ir.Value:
    """A real operand in the type of its operation. A Python int must fit that type."""
    if isinstance(number, Real):
        value = number.value
        if value.type is to:
            return value
        if number.weak and value.type is INT64 and to.is_integer and emitter.options.checks:
            least, greatest = to.limits
            fits = emitter.op("le", ir.constant(INT64, least), value)
            if to is not UINT64:
                fits = emitter.op("and", fits, emitter.against("le", value, greatest))
            parts = "Python integer ", value, f" out of bounds for {to}"
            emitter.require(fits, OverflowError, *parts)
    elif isinstance(number, Literal) and to.is_integer and not holds(to, number.value):
        problem = f"Python integer {number.value:d} out of bounds for {to}"
        emitter.require(ir.FALSE, OverflowError, problem)
    return cast_real(emitter, number, to)


def convert_all(emitter: Emitter, number: Number, kind: Kind) -> tuple[ir.Value, ...]:
    """The one or two IR values of an operand in the kind of its operation."""
    if kind.is_complex:
        return split(emitter, number, kind.part)
    return (convert(emitter, number, kind.part),)


def holds(type: Scalar, value: int) -> bool:
    return type.limits[0] <= value <= type.limits[1]
