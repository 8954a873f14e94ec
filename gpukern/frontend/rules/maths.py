"""What the `math` module, `cmath` and NumPy's functions have in common, on IR values and terms."""

from __future__ import annotations

import math

from gpukern import ir, library
from gpukern.errors import CompileError
from gpukern.frontend.rules import prelude
from gpukern.frontend.rules.arithmetic import float_power
from gpukern.frontend.terms import (
    Literal,
    Number,
    Pair,
    Real,
    Term,
    describe,
    leaves,
    number_of,
    pair,
    python,
    real,
)
from gpukern.frontend.terms.conversions import (
    as_element,
    as_integer,
    as_number,
    as_real,
    cast,
    cast_real,
    clamped,
    convert,
    saturated,
    split,
)
from gpukern.frontend.terms.emitter import Emitter
from gpukern.frontend.terms.promotion import PYTHON_INT, Kind
from gpukern.library import complexes
from gpukern.types import BOOL, INT64, SIGNED, UINT8, UINT32, UINT64, Complex, Record

_SCALES = {"degrees": 180 / math.pi, "radians": math.pi / 180}


def on_floats(name: str, emitter: Emitter, *values: ir.Value) -> ir.Value:
    """A function of floats of one type that gives one more: an op, or a library function."""
    type = values[0].scalar
    if name == "pow":
        return float_power(emitter, *values)
    if name in _SCALES:
        return emitter.cast(emitter.against("mul", emitter.widen(values[0]), _SCALES[name]), type)
    if name in ir.OPS:
        return emitter.compute(name, *values)
    if type.is_half and name in prelude.ON_HALVES:
        return leaves(emitter.library(prelude.ON_HALVES[name], *map(Real, values)))[0]
    return emitter.cast(emitter.call(library.MATH[name], *values)[0], type)


def on_complex(name: str, emitter: Emitter, z: Number) -> Number:
    """A function of the complex library. A real number is taken as a complex one."""
    kind = emitter.promotion.promote(emitter.promotion.kind(z), emitter.promotion.python_complex)
    re, im = emitter.call(complexes.COMPLEX[name], *split(emitter, z, kind.part))
    return pair(re, im, kind.weak)


def classify(name: str, emitter: Emitter, number: Number) -> ir.Value:
    """`isnan`, `isinf` or `isfinite`."""
    if not emitter.promotion.kind(number).part.is_float:
        return ir.constant(BOOL, name == "isfinite")
    if isinstance(number, Literal):
        tests = [getattr(math, name)(each) for each in (number.value.real, number.value.imag)]
        return ir.constant(BOOL, all(tests) if name == "isfinite" else any(tests))
    if isinstance(number, Pair):
        re, im = (classify(name, emitter, Real(each)) for each in (number.real, number.imag))
        return emitter.op("and" if name == "isfinite" else "or", re, im)
    value = emitter.widen(number.value)
    if name == "isnan":
        return emitter.op("ne", value, value)
    return emitter.against("eq" if name == "isinf" else "lt", emitter.op("abs", value), math.inf)


def sign_bit(emitter: Emitter, value: ir.Value) -> ir.Value:
    bits = emitter.op("bitcast", emitter.stop_gradient(value), type=SIGNED[value.scalar.bits])
    return emitter.against("lt", bits, 0)


def to_python_int(rounding: str | None, emitter: Emitter, number: Number) -> Number:
    """A real number as a Python int. A float goes through the op `rounding`, and saturates."""
    if isinstance(number, Literal) and isinstance(number.value, int):
        return Literal(int(number.value))
    type = emitter.promotion.kind(number).part
    value = emitter.widen(cast_real(emitter, number, type))
    if rounding and type.is_float:
        value = emitter.op(rounding, value)
    return python(saturated(emitter, value))


def scale(emitter: Emitter, x: ir.Value, exponent: Term) -> ir.Value:
    """`ldexp`."""
    power = clamped(emitter, as_integer(emitter, exponent, "ldexp()"), 2**31)
    (result,) = emitter.call(library.MATH["ldexp"], x, power)
    return emitter.cast(result, x.scalar)


def on_integers(name: str, emitter: Emitter, left: Term, right: Term) -> Number:
    """`gcd` or `lcm`, in the operands' common type."""
    numbers = [as_integer(emitter, each, f"{name}()") for each in (left, right)]
    kind = emitter.promotion.common(*numbers)
    kind = PYTHON_INT if kind.weak else kind
    if not kind.part.is_integer:
        given = " and ".join(map(describe, numbers))
        raise CompileError(
            f"{name}() is not defined for {given}", hint="Give both one integer type."
        )
    operands = (convert(emitter, number, kind.part) for number in numbers)
    return real(emitter.call(library.MATH[name], *operands)[0], kind.weak)


def round_to_digits(emitter: Emitter, number: Number, digits: Term) -> Number:
    kind = emitter.promotion.kind(number)
    if kind.type is BOOL:
        kind = PYTHON_INT._replace(weak=kind.weak)
    count = convert(emitter, as_integer(emitter, digits, "round()"), INT64)
    function = library.MATH["round_digits" if kind.part.is_float else "round_int_digits"]
    re, im = split(emitter, number, kind.part)
    values = (re, im) if kind.is_complex else (re,)
    results = [emitter.cast(emitter.call(function, each, count)[0], kind.part) for each in values]
    return number_of(results, kind.weak)


def part_of(name: str, emitter: Emitter, x: Term, /) -> Number:
    """`real` or `imag`."""
    number = as_number(emitter, x, name)
    if isinstance(number, Literal):
        return Literal(getattr(number.value, name))
    if isinstance(number, Pair):
        return real(getattr(number, name), number.weak)
    return number if name == "real" else real(ir.constant(number.type, 0), number.weak)


def conjugate(emitter: Emitter, x: Term, /) -> Number:
    number = as_number(emitter, x, "conjugate()")
    if isinstance(number, Pair):
        return Pair(number.real, emitter.op("neg", number.imag), number.weak)
    return Literal(number.value.conjugate()) if isinstance(number, Literal) else number


def phase(emitter: Emitter, z: Term, /) -> Number:
    number = as_number(emitter, z, "phase()")
    kind = emitter.promotion.quotient(emitter.promotion.kind(number))
    re, im = split(emitter, number, kind.part)
    return real(emitter.compute("atan2", im, re), kind.weak)


def is_integer(emitter: Emitter, x: Term, /) -> Number:
    number = as_real(emitter, x, "is_integer()")
    type = emitter.promotion.kind(number).part
    if not type.is_float:
        return Literal(True)
    value = cast_real(emitter, number, type)
    is_whole = emitter.compute("eq", emitter.compute("trunc", value), value)
    return python(emitter.op("and", is_whole, classify("isfinite", emitter, number)))


def bit_count(emitter: Emitter, x: Term, /) -> Number:
    number = as_integer(emitter, x, "bit_count()")
    if isinstance(number, Literal):
        return Literal(number.value.bit_count())
    return python(emitter.cast(emitter.op("popc", _magnitude(emitter, number)), INT64))


def bit_length(emitter: Emitter, x: Term, /) -> Number:
    number = as_integer(emitter, x, "bit_length()")
    if isinstance(number, Literal):
        return Literal(number.value.bit_length())
    value = _magnitude(emitter, number)
    zeros = emitter.cast(emitter.op("clz", value), INT64)
    return python(emitter.op("sub", ir.constant(INT64, value.scalar.bits), zeros))


def _magnitude(emitter: Emitter, number: Real | Pair) -> ir.Value:
    assert isinstance(number, Real)
    return emitter.op(
        "abs", emitter.cast(number.value, INT64) if number.type is BOOL else number.value
    )


def item(emitter: Emitter, owner: Term, /) -> Number:
    """The Python number for a NumPy scalar."""
    number = as_number(emitter, owner, "item()")
    if isinstance(number, Real) and number.type is UINT64:
        return python(saturated(emitter, number.value))
    promotion = emitter.promotion
    kinds = Kind(BOOL, True), Kind(INT64, True), promotion.python_float, promotion.python_complex
    return cast(emitter, number, kinds[promotion.kind(number).category])


def view_number(emitter: Emitter, number: Number, /, dtype: Term) -> Number:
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
