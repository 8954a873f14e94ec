"""Numba's operators and functions. Each converts its operands, then applies the usual rule."""

from __future__ import annotations

import cmath
import math
from functools import partial

import numpy as np

from gpukern.compat.dialect import arrays, overloads
from gpukern.compat.dialect.objects import DeclaredFunction
from gpukern.compat.dialect.overloads import COMPLEXES, FLOATS, WORDS, Conversion, Overloads, alike
from gpukern.compat.dialect.ufuncs import UFUNCS
from gpukern.errors import CompileError
from gpukern.frontend.rules import arithmetic, comparisons, maths, table
from gpukern.frontend.rules.math_modules import MATH_MODULES
from gpukern.frontend.rules.python_builtins import BUILTINS, fold, make_complex
from gpukern.frontend.terms import (
    NONE,
    Literal,
    Number,
    Pair,
    Range,
    Real,
    Term,
    Tuple,
    describe,
    is_none,
    known,
)
from gpukern.frontend.terms.conversions import as_number, as_real, cast, cast_real, holds, truth
from gpukern.frontend.terms.emitter import Emitter, Rule
from gpukern.frontend.terms.merging import select
from gpukern.frontend.terms.promotion import Kind
from gpukern.frontend.terms.small_arrays import is_array
from gpukern.types import (
    BOOL,
    COMPLEX64,
    COMPLEX128,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INT8,
    INT32,
    INT64,
    UINT64,
)

_ZERO = Literal(0)
_EXACT_IN_FLOAT64 = 2**53
_OPERATORS: dict[str, tuple[Overloads, Conversion]] = {
    **dict.fromkeys(("+", "-", "*", "/"), (overloads.ARITHMETIC, Conversion.UNSAFE)),
    **dict.fromkeys(("//", "%"), (overloads.ON_REALS, Conversion.UNSAFE)),
    **dict.fromkeys(("&", "|", "^"), (overloads.LOGIC, Conversion.SAFE)),
    **dict.fromkeys(("<<", ">>"), (overloads.SHIFT, Conversion.SAFE)),
    "**": (overloads.POWER, Conversion.UNSAFE),
}


def _operands(
    what: str,
    choices: Overloads,
    emitter: Emitter,
    *terms: Term,
    worst: Conversion = Conversion.UNSAFE,
) -> list[Number]:
    """The terms, converted to the types of the nearest overload."""
    numbers = [as_number(emitter, term, what) for term in terms]
    given = tuple(emitter.promotion.kind(number).type for number in numbers)
    wanted = overloads.nearest(choices, given, worst)
    if wanted is None:
        raise CompileError(f"{what} is not defined for {' and '.join(map(describe, numbers))}")
    return [cast(emitter, number, Kind(to)) for number, to in zip(numbers, wanted, strict=True)]


def _is_plain(*terms: Term) -> bool:
    """Whether the terms are constants that mean the same to Python and to Numba."""
    return all(
        isinstance(term, Literal) and (not isinstance(term.value, int) or holds(INT64, term.value))
        for term in terms
    )


def binary(symbol: str, emitter: Emitter, left: Term, right: Term) -> Number:
    if _is_plain(left, right) and symbol != "**":
        exact = arithmetic.binary(symbol, emitter, left, right)
        if _is_plain(exact):
            return exact
    choices, worst = _OPERATORS[symbol]
    a, b = _operands(f"'{symbol}'", choices, emitter, left, right, worst=worst)
    first, second = emitter.promotion.kind(a), emitter.promotion.kind(b)
    if first.part.is_integer:
        deciding = (first,) if symbol in ("<<", ">>") else (first, second)
        is_unsigned = all(each.part.kind == "u" for each in deciding)
        first = Kind(FLOAT64 if symbol == "/" else UINT64 if is_unsigned else INT64)
    if emitter.options.debug and symbol in ("/", "//", "%"):
        emitter.require(truth(emitter, b), ZeroDivisionError, "division by zero")
    return arithmetic.binary(symbol, emitter, cast(emitter, a, first), cast(emitter, b, first))


def unary(symbol: str, emitter: Emitter, operand: Term) -> Number:
    number = as_number(emitter, operand, f"'{symbol}'")
    type = emitter.promotion.kind(number).part
    if type is BOOL and symbol == "~":
        number = cast(emitter, number, Kind(BOOL))
    elif not type.is_float and not _is_plain(number):
        number = cast(emitter, number, Kind(UINT64 if type.kind == "u" else INT64))
    return arithmetic.unary(symbol, emitter, number)


def compare(symbol: str, emitter: Emitter, left: Term, right: Term) -> Number:
    if isinstance(left, Number) and isinstance(right, Number):
        # Numba compares a uint64 with a signed integer as floats, which a small constant hides.
        are_integers = not emitter.promotion.kind(left).part.is_float
        are_integers &= not emitter.promotion.kind(right).part.is_float
        constants = [value for value in map(known, (left, right)) if value is not None]
        if not (are_integers and any(abs(value) < _EXACT_IN_FLOAT64 for value in constants)):
            left, right = _operands(f"'{symbol}'", overloads.COMPARISON, emitter, left, right)
    return comparisons.compare(symbol, emitter, left, right)


def _overloaded(function: object, choices: Overloads, emitter: Emitter, *terms: Term) -> Term:
    what = f"{getattr(function, '__name__', function)}()"
    return MATH_MODULES[function](emitter, *_operands(what, choices, emitter, *terms))


def _whole(name: str, emitter: Emitter, x: Term, /) -> Term:
    """`floor`, `ceil` or `trunc`, which give floats."""
    (number,) = _operands(f"{name}()", _OF_HALVES, emitter, x)
    type = emitter.promotion.kind(number).part
    return Real(
        emitter.compute(name, cast_real(emitter, number, type if type.is_float else FLOAT64))
    )


def _math_pow(emitter: Emitter, x: Term, y: Term, /) -> Term:
    choices = (*alike(2, *FLOATS), (FLOAT32, INT32), (FLOAT64, INT32))
    base, exponent = _operands("pow()", choices, emitter, x, y)
    return MATH_MODULES[math.pow](emitter, base, cast(emitter, exponent, Kind(_type(base))))


def _type(number: Number) -> overloads.Numeric:
    assert not isinstance(number, Literal)
    return number.type


def _frexp(emitter: Emitter, x: Term, /) -> Term:
    both = _overloaded(math.frexp, alike(1, *FLOATS), emitter, x)
    assert isinstance(both, Tuple)
    return Tuple((both.items[0], cast(emitter, as_real(emitter, both.items[1], ""), Kind(INT32))))


def _complex_exp(emitter: Emitter, z: Term, /) -> Term:
    """C leaves the signs of a zero at minus infinity open, and Numba makes them Python's."""
    (number,) = _operands("exp()", alike(1, *COMPLEXES), emitter, z)
    assert isinstance(number, Pair)
    is_open = emitter.op(
        "and",
        emitter.against("eq", number.real, -math.inf),
        emitter.op("not", maths.classify("isfinite", emitter, Real(number.imag))),
    )
    zero = cast(emitter, _ZERO, Kind(number.type))
    return select(emitter, is_open, zero, maths.on_complex("exp", emitter, number), "exp()")


def _extreme(name: str, emitter: Emitter, first: Term, /, *others: Term) -> Term:
    """`min` or `max`. A NaN is dropped where the GPU's own instruction serves: for two floats."""
    candidates = others and (first, *others)
    if candidates and all(isinstance(each, Number) for each in candidates):
        numbers = [as_real(emitter, each, f"{name}()") for each in candidates]
        if len(numbers) == 2 and all(emitter.promotion.kind(n).type in FLOATS for n in numbers):
            type = emitter.promotion.common(*numbers).part
            return Real(emitter.op(f"f{name}", *(cast_real(emitter, n, type) for n in numbers)))

    def combine(best: Term, other: Term) -> Term:
        a, b = as_real(emitter, best, f"{name}()"), as_real(emitter, other, f"{name}()")
        kind = emitter.promotion.common(a, b)
        return comparisons.extreme(name, emitter, cast(emitter, a, kind), cast(emitter, b, kind))

    return fold(emitter, Tuple(candidates) if candidates else first, None, combine, f"{name}()")


def _range(emitter: Emitter, /, *bounds: Term) -> Term:
    """Its numbers have the type of its bounds. A float is truncated."""
    bounds = tuple(
        _int(emitter, each) if isinstance(each, Real | Literal) else each for each in bounds
    )
    whole = BUILTINS[range](emitter, *bounds)
    assert isinstance(whole, Range)
    choices = alike(len(bounds), INT32, *WORDS)
    type = _type(_operands("range()", choices, emitter, *bounds)[0])
    return Range(whole.items, None if type is INT64 else type)


def _abs(emitter: Emitter, x: Term, /) -> Term:
    if is_array(x):
        return UFUNCS[np.absolute](emitter, x)
    number = as_number(emitter, x, "abs()")
    is_bool = emitter.promotion.kind(number).type is BOOL
    return arithmetic.absolute(emitter, cast(emitter, number, Kind(INT8)) if is_bool else number)


def _int(emitter: Emitter, x: Term = _ZERO, /) -> Term:
    number = as_real(emitter, x, "int()")
    is_integer = emitter.promotion.kind(number).part.is_integer
    return number if is_integer else maths.to_python_int(None, emitter, number)


def _float(emitter: Emitter, x: Term = _ZERO, /) -> Term:
    if isinstance(text := getattr(x, "value", None), str):
        try:
            return Literal(float(text))
        except ValueError as error:
            raise CompileError(str(error)) from None
    number = as_real(emitter, x, "float()")
    is_float = emitter.promotion.kind(number).part.is_float
    return number if is_float else cast(emitter, number, Kind(FLOAT64))


def _complex(emitter: Emitter, real: Term = _ZERO, imag: Term = NONE) -> Term:
    given = [as_number(emitter, each, "complex()") for each in (real, imag) if not is_none(each)]
    is_single = all(emitter.promotion.kind(each).type is FLOAT32 for each in given)
    return make_complex(emitter, Kind(COMPLEX64 if is_single else COMPLEX128), real, imag)


def _round(emitter: Emitter, number: Term, ndigits: Term = NONE) -> Term:
    (value,) = _operands("round()", alike(1, *FLOATS), emitter, number)
    if is_none(ndigits):
        return maths.to_python_int("rint", emitter, value)
    rounded = maths.round_to_digits(emitter, cast(emitter, value, Kind(FLOAT64)), ndigits)
    return cast(emitter, rounded, Kind(_type(value)))


def _divmod(emitter: Emitter, x: Term, y: Term, /) -> Term:
    operands = _operands("divmod()", alike(2, *WORDS, *FLOATS), emitter, x, y)
    return arithmetic.quotient_and_remainder(emitter, *operands)


def _sum(emitter: Emitter, iterable: Term, /, start: Term = _ZERO) -> Term:
    return fold(emitter, iterable, start, partial(binary, "+", emitter), "sum()")


_OF_REALS = alike(1, *WORDS, *FLOATS)
_OF_HALVES = _OF_REALS + alike(1, FLOAT16)
_MATH: dict[str, Overloads] = {
    "acos acosh asin asinh atan atanh cosh sinh tan tanh": _OF_REALS,
    "degrees radians erf erfc expm1 gamma lgamma log1p": _OF_REALS,
    "sin cos sqrt log log2 log10 exp exp2 fabs": _OF_HALVES,
    "atan2 hypot": alike(2, *WORDS, *FLOATS),
    "copysign fmod nextafter remainder": alike(2, *FLOATS),
    "ldexp": ((FLOAT32, INT32), (FLOAT64, INT32)),
    "modf": alike(1, FLOAT64, FLOAT32),
}
_CMATH = "acos acosh asin asinh atan atanh cos cosh log10 sin sinh sqrt tan tanh phase polar"

_RULES: dict[object, Rule] = {
    **UFUNCS,
    **arrays.FUNCTIONS,
    abs: _abs,
    **{
        getattr(math, name): partial(_overloaded, getattr(math, name), choices)
        for names, choices in _MATH.items()
        for name in names.split()
    },
    **{
        getattr(cmath, name): partial(_overloaded, getattr(cmath, name), alike(1, *COMPLEXES))
        for name in _CMATH.split()
    },
    cmath.log: partial(_overloaded, cmath.log, alike(1, *COMPLEXES) + alike(2, *COMPLEXES)),
    **{getattr(math, name): partial(_whole, name) for name in ("floor", "ceil", "trunc")},
    cmath.exp: _complex_exp,
    math.pow: _math_pow,
    math.frexp: _frexp,
    min: partial(_extreme, "min"),
    max: partial(_extreme, "max"),
    range: _range,
    bool: lambda e, x=_ZERO, /: Real(truth(e, x)),
    int: _int,
    float: _float,
    complex: _complex,
    round: _round,
    pow: lambda e, base, exp: binary("**", e, base, exp),
    divmod: _divmod,
    sum: _sum,
}
_BY_IDENTITY = {id(function): rule for function, rule in _RULES.items()}


def rule_for(function: object) -> Rule | None:
    if isinstance(function, DeclaredFunction):
        return function
    return _BY_IDENTITY.get(id(function)) or table.rule_for(function)
