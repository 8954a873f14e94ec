"""The rules for NumPy's functions of scalars. They give NumPy scalars, whatever they are given."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from gpukern import ir, library
from gpukern.errors import CompileError
from gpukern.frontend.rules import maths, prelude
from gpukern.frontend.rules.arithmetic import absolute, binary, quotient_and_remainder, unary
from gpukern.frontend.rules.comparisons import compare
from gpukern.frontend.terms import (
    NONE,
    Literal,
    Number,
    Pair,
    Real,
    Term,
    Tuple,
    is_none,
    known,
    leaves,
    number_of,
)
from gpukern.frontend.terms.conversions import (
    as_number,
    as_real,
    cast,
    cast_real,
    convert,
    convert_all,
    truth,
)
from gpukern.frontend.terms.emitter import Emitter, Rule
from gpukern.frontend.terms.merging import select
from gpukern.frontend.terms.promotion import Kind
from gpukern.library import complexes
from gpukern.types import BOOL, FLOAT16, INT8, INT32, UINT8

_ZERO, _ONE, _FALSE = Literal(0), Literal(1), Literal(False)
_RELATIVE, _ABSOLUTE = Literal(1e-5), Literal(1e-8)


def _strong(emitter: Emitter, name: str, *terms: Term) -> list[Number]:
    """The operands, with Python numbers as NumPy's defaults if nothing else gives them a type."""
    numbers = [as_number(emitter, term, f"np.{name}()") for term in terms]
    kind = emitter.promotion.common(*numbers)
    if not kind.weak:
        return numbers
    return [number_of(convert_all(emitter, number, kind)) for number in numbers]


def _ufunc(name: str, rule: Rule) -> Rule:
    """A rule with the arity of the ufunc `name`, whose operands are as `_strong` makes them."""
    if getattr(np, name).nin == 1:
        return lambda emitter, x, /: rule(emitter, *_strong(emitter, name, x))
    return lambda emitter, x, y, /: rule(emitter, *_strong(emitter, name, x, y))


def _floats(emitter: Emitter, *numbers: Number) -> list[ir.Value]:
    for number in numbers:
        as_real(emitter, number, "this NumPy function")
    # Each integer alone decides which float holds it: int8 with uint8 is float16, not float32.
    promotion = emitter.promotion
    kinds = [promotion.kind(number) for number in numbers]
    kind = promotion.promote(
        *(k if k.weak else promotion.inexact(k) for k in (kinds[0], kinds[-1]))
    )
    if any(k.weak and k.category > other.category for k in kinds for other in kinds):
        kind = promotion.inexact(promotion.common(*numbers))
    return [cast_real(emitter, number, kind.part) for number in numbers]


def _inexact(name: str, emitter: Emitter, *numbers: Number) -> Number:
    z = numbers[0]
    if isinstance(z, Pair) and len(numbers) == 1:
        if name in complexes.COMPLEX:
            return maths.on_complex(name, emitter, z)
        if name in _FROM_COMPLEX:
            return _FROM_COMPLEX[name](emitter, z)
    return Real(maths.on_floats(name, emitter, *_floats(emitter, *numbers)))


def _scaled(emitter: Emitter, z: Number, factor: float) -> Number:
    re, im = (emitter.against("mul", part, factor) for part in leaves(z))
    return Pair(re, im)


def _complex_expm1(emitter: Emitter, z: Pair) -> Number:
    compute = emitter.compute
    half_sine = compute("sin", emitter.against("mul", z.imag, 0.5))
    versine = emitter.against("mul", compute("mul", half_sine, half_sine), 2)
    re = compute("sub", compute("mul", compute("expm1", z.real), compute("cos", z.imag)), versine)
    return Pair(re, compute("mul", compute("exp", z.real), compute("sin", z.imag)))


_FROM_COMPLEX: dict[str, Callable[[Emitter, Pair], Number]] = {
    "exp2": lambda e, z: maths.on_complex("exp", e, _scaled(e, z, math.log(2))),
    "log2": lambda e, z: _scaled(e, maths.on_complex("log", e, z), 1 / math.log(2)),
    "log1p": lambda e, z: maths.on_complex("log", e, Pair(e.against("add", z.real, 1), z.imag)),
    "expm1": _complex_expm1,
    "rint": lambda e, z: Pair(e.op("rint", z.real), e.op("rint", z.imag)),
}


def _whole(name: str, emitter: Emitter, x: Number) -> Number:
    """`floor`, `ceil` or `trunc`, which leave an integer as it is."""
    return _inexact(name, emitter, x) if emitter.promotion.kind(x).part.is_float else x


def _extreme(name: str, emitter: Emitter, x: Number, y: Number) -> Number:
    kind = emitter.promotion.common(*(as_real(emitter, each, f"np.{name}()") for each in (x, y)))
    is_least = "min" in name
    if kind.type is BOOL:
        name = "and" if is_least else "or"
    elif kind.part.is_integer:
        name = "minimum" if is_least else "maximum"
    return Real(
        emitter.compute(name, convert(emitter, x, kind.part), convert(emitter, y, kind.part))
    )


def _fmod(emitter: Emitter, x: Number, y: Number) -> Number:
    kind = emitter.promotion.common(x, y)
    if kind.part.is_float:
        return Real(emitter.compute("fmod", *(cast_real(emitter, n, kind.part) for n in (x, y))))
    type = INT8 if kind.type is BOOL else kind.part
    a, b = convert(emitter, x, type), convert(emitter, y, type)
    (floored,) = leaves(binary("%", emitter, Real(a), Real(b)))
    differ = emitter.against("lt", emitter.op("xor", a, b), 0)
    adjusts = emitter.op("and", differ, emitter.against("ne", floored, 0))
    return Real(emitter.op("select", adjusts, emitter.op("sub", floored, b), floored))


def _sign(emitter: Emitter, x: Number) -> Term:
    if isinstance(x, Pair):
        return maths.on_complex("sign", emitter, x)
    assert isinstance(x, Real)
    if x.type is BOOL:
        raise CompileError("np.sign() is not defined for a bool", hint="Write int(x).")
    value, type = emitter.widen(x.value), emitter.widen(x.value).scalar
    zero = ir.constant(type, 0)
    rest = emitter.op("select", emitter.op("eq", value, zero), zero, value)
    rest = emitter.op("select", emitter.op("lt", value, zero), ir.constant(type, -1), rest)
    result = emitter.op("select", emitter.op("lt", zero, value), ir.constant(type, 1), rest)
    return Real(emitter.cast(result, x.type))


def _reciprocal(emitter: Emitter, x: Number) -> Number:
    if isinstance(x, Pair):
        return maths.on_complex("reciprocal", emitter, x)
    if emitter.promotion.kind(x).part.is_float:
        return binary("/", emitter, _ONE, x)
    raise CompileError("np.reciprocal() of an integer is nearly always 0", hint="Write 1 / x.")


def _float_power(emitter: Emitter, x: Number, y: Number) -> Number:
    promotion = emitter.promotion
    kind = promotion.promote(promotion.common(x, y), Kind(promotion.default_float))
    return binary("**", emitter, cast(emitter, x, kind), cast(emitter, y, kind))


def _spacing(emitter: Emitter, x: Number) -> Number:
    """The step away from zero, except that NumPy's float16 always steps upwards."""
    (value,) = _floats(emitter, x)
    up, down, nan = (ir.constant(value.scalar, each) for each in (math.inf, -math.inf, math.nan))
    if value.scalar is FLOAT16:
        towards = emitter.op("select", emitter.compute("eq", value, down), nan, up)
    else:
        towards = emitter.op("select", emitter.against("lt", value, 0), down, up)
    following = maths.on_floats("nextafter", emitter, value, towards)
    return Real(emitter.compute("sub", following, value))


def _split(name: str, emitter: Emitter, x: Number) -> Tuple:
    """`frexp` or `modf`."""
    (value,) = _floats(emitter, x)
    results = emitter.call(library.MATH[name], value)
    types = (value.scalar if each.scalar.is_float else INT32 for each in results)
    return Tuple(tuple(map(Real, map(emitter.cast, results, types))))


def _ldexp(emitter: Emitter, x: Term, n: Term, /) -> Number:
    (value,) = _floats(emitter, *_strong(emitter, "ldexp", x))
    return Real(maths.scale(emitter, value, n))


def _logical(name: str, emitter: Emitter, *operands: Number) -> Number:
    return Real(emitter.op(name, *(truth(emitter, each) for each in operands)))


def _not_bool(emitter: Emitter, x: Number) -> Number:
    return cast(emitter, x, Kind(INT8)) if emitter.promotion.kind(x).type is BOOL else x


def _bitwise_count(emitter: Emitter, x: Number) -> Number:
    return Real(cast_real(emitter, maths.bit_count(emitter, x), UINT8))


def _where(emitter: Emitter, condition: Term, x: Term, y: Term, /) -> Term:
    numbers = _strong(emitter, "where", x, y)
    kind = emitter.promotion.common(*numbers)
    yes, no = (cast(emitter, number, kind) for number in numbers)
    return select(emitter, truth(emitter, condition), yes, no, "np.where()")


def _clip(emitter: Emitter, a: Term, a_min: Term = NONE, a_max: Term = NONE) -> Term:
    (result,) = _strong(emitter, "clip", a)
    type = emitter.promotion.kind(result).part
    for name, bound in (("maximum", a_min), ("minimum", a_max)):
        if is_none(bound):
            continue
        number = as_real(emitter, bound, "np.clip()")
        kind = emitter.promotion.kind(number)
        if kind.weak and kind.part.is_integer and type.is_integer:
            # A Python int beyond the type's own range on its side limits nothing.
            limit = max(type.limits) if name == "minimum" else min(type.limits)
            inside = compare("<" if name == "minimum" else ">", emitter, number, Literal(limit))
            edge = Real(ir.constant(type, limit))
            number = as_number(
                emitter, select(emitter, truth(emitter, inside), number, edge, ""), ""
            )
        result = _extreme(name, emitter, result, number)
    return result


def _round(emitter: Emitter, a: Term, decimals: Term = _ZERO) -> Number:
    (number,) = _strong(emitter, "round", a)
    if known(decimals) != 0:
        return maths.round_to_digits(emitter, number, decimals)
    return _whole("rint", emitter, number)


def _isclose(
    emitter: Emitter,
    a: Term,
    b: Term,
    rtol: Term = _RELATIVE,
    atol: Term = _ABSOLUTE,
    equal_nan: Term = _FALSE,
) -> Number:
    numbers = _strong(emitter, "isclose", a, b)
    kind = emitter.promotion.quotient(emitter.promotion.common(*numbers))
    operands = [cast(emitter, number, kind) for number in numbers]
    bounds = (
        cast(emitter, as_real(emitter, t, "a tolerance"), Kind(kind.part)) for t in (rtol, atol)
    )
    close = truth(emitter, emitter.library(prelude.numpy_isclose, *operands, *bounds))
    both_nan = emitter.op("and", *(maths.classify("isnan", emitter, each) for each in operands))
    return Real(emitter.op("or", close, emitter.op("and", both_nan, truth(emitter, equal_nan))))


_OPERATORS = {
    "add": "+",
    "subtract": "-",
    "multiply": "*",
    "divide": "/",
    "floor_divide": "//",
    "remainder": "%",
    "power": "**",
    "left_shift": "<<",
    "right_shift": ">>",
    "bitwise_and": "&",
    "bitwise_or": "|",
    "bitwise_xor": "^",
}
_COMPARISONS = {
    "equal": "==",
    "not_equal": "!=",
    "less": "<",
    "less_equal": "<=",
    "greater": ">",
    "greater_equal": ">=",
}
_SAME_NAME = (
    "sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh rint hypot copysign "
    "nextafter heaviside logaddexp logaddexp2 degrees radians"
)
_RENAMED = {
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    "fabs": "abs",
    "rad2deg": "degrees",
    "deg2rad": "radians",
}

_UFUNCS: dict[str, Rule] = {
    **{name: partial(binary, symbol) for name, symbol in _OPERATORS.items()},
    **{name: partial(compare, symbol) for name, symbol in _COMPARISONS.items()},
    **{name: partial(_inexact, name) for name in _SAME_NAME.split()},
    **{name: partial(_inexact, ours) for name, ours in _RENAMED.items()},
    **{name: partial(_whole, name) for name in ("floor", "ceil", "trunc")},
    **{name: partial(_extreme, name) for name in ("minimum", "maximum", "fmin", "fmax")},
    **{name: partial(_split, name) for name in ("frexp", "modf")},
    **{name: partial(maths.on_integers, name) for name in ("gcd", "lcm")},
    **{f"logical_{name}": partial(_logical, name) for name in ("and", "or", "xor", "not")},
    "isnan": lambda e, x: Real(maths.classify("isnan", e, x)),
    "isinf": lambda e, x: Real(maths.classify("isinf", e, x)),
    "isfinite": lambda e, x: Real(maths.classify("isfinite", e, x)),
    "signbit": lambda e, x: Real(maths.sign_bit(e, *_floats(e, x))),
    "negative": partial(unary, "-"),
    "positive": partial(unary, "+"),
    "invert": partial(unary, "~"),
    "absolute": absolute,
    "conjugate": lambda e, x: maths.conjugate(e, _not_bool(e, x)),
    "divmod": quotient_and_remainder,
    "fmod": _fmod,
    "sign": _sign,
    "square": lambda e, x: binary("*", e, _not_bool(e, x), x),
    "reciprocal": _reciprocal,
    "float_power": _float_power,
    "spacing": _spacing,
    "bitwise_count": _bitwise_count,
}

NUMPY_FUNCTIONS: dict[object, Rule] = {
    **{getattr(np, name): _ufunc(name, rule) for name, rule in _UFUNCS.items()},
    np.ldexp: _ldexp,
    np.where: _where,
    np.clip: _clip,
    np.round: _round,
    np.around: _round,
    np.isclose: _isclose,
    np.real: partial(maths.part_of, "real"),
    np.imag: partial(maths.part_of, "imag"),
    np.angle: lambda e, z: maths.phase(e, *_strong(e, "angle", z)),
}
