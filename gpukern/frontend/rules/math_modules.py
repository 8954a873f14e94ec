"""The rules for `math` and `cmath`. A NumPy float keeps its type; other numbers are Python's."""

from __future__ import annotations

import cmath
import functools
import math
from functools import partial

from gpukern import ir, library
from gpukern.errors import CompileError
from gpukern.frontend.rules import maths, prelude
from gpukern.frontend.rules.arithmetic import absolute, binary
from gpukern.frontend.rules.python_builtins import accumulate
from gpukern.frontend.rules.sequences import items_of, listed
from gpukern.frontend.terms import (
    NONE,
    ArrayView,
    Literal,
    Number,
    Real,
    Table,
    Term,
    Tuple,
    is_none,
    leaves,
    pair,
    python,
    real,
)
from gpukern.frontend.terms.conversions import (
    as_int64,
    as_integer,
    as_number,
    as_real,
    as_view,
    cast,
    cast_real,
    saturated,
    truth,
)
from gpukern.frontend.terms.emitter import Emitter, Rule
from gpukern.frontend.terms.promotion import Kind
from gpukern.library import complexes
from gpukern.types import INT64, UINT64, Scalar

_ZERO, _ONE, _TOLERANCE = Literal(0.0), Literal(1), Literal(1e-9)


def _float_kind(emitter: Emitter, *numbers: Number) -> Kind:
    """Integers become Python floats, as these modules make them."""
    promotion = emitter.promotion
    kinds = (kind for kind in map(promotion.kind, numbers) if kind.part.is_float)
    return functools.reduce(promotion.promote, kinds, promotion.python_float)


def _floats(name: str, emitter: Emitter, *terms: Term) -> tuple[list[ir.Value], bool]:
    """The operands in one float type, and whether that is Python's."""
    numbers = [as_real(emitter, term, f"math.{name}()") for term in terms]
    kind = _float_kind(emitter, *numbers)
    return [cast_real(emitter, number, kind.part) for number in numbers], kind.weak


def _apply(name: str, emitter: Emitter, *terms: Term) -> Number:
    values, weak = _floats(name, emitter, *terms)
    return real(maths.on_floats("abs" if name == "fabs" else name, emitter, *values), weak)


def _unary(name: str, emitter: Emitter, x: Term, /) -> Number:
    return _apply(name, emitter, x)


def _binary(name: str, emitter: Emitter, x: Term, y: Term, /) -> Number:
    return _apply(name, emitter, x, y)


def _log(emitter: Emitter, x: Term, base: Term = NONE, /) -> Number:
    if is_none(base):
        return _apply("log", emitter, x)
    (value, _), weak = _floats("log", emitter, x, base)
    (divisor,), is_python = _floats("log", emitter, base)
    logarithm = real(emitter.compute("log", value), weak)
    return binary("/", emitter, logarithm, real(emitter.compute("log", divisor), is_python))


def _hypot(emitter: Emitter, /, *coordinates: Term) -> Number:
    values, weak = _floats("hypot", emitter, *(coordinates or (_ZERO,)))
    wide = [emitter.widen(value) for value in values]
    first = wide[0] if len(wide) > 1 else emitter.op("abs", wide[0])
    length = functools.reduce(partial(emitter.op, "hypot"), wide[1:], first)
    return real(emitter.cast(length, values[0].scalar), weak)


def _paired(name: str, emitter: Emitter, p: Term, q: Term) -> list[tuple[Term, Term]]:
    first, second = (listed(emitter, each, f"math.{name}()") for each in (p, q))
    if len(first) != len(second):
        raise CompileError(f"math.{name}() got {len(first)} numbers and {len(second)}")
    return list(zip(first, second, strict=True))


def _dist(emitter: Emitter, p: Term, q: Term, /) -> Number:
    differences = []
    p, q = (Tuple(x.items) if isinstance(x, Tuple) else x for x in (p, q))  # It skips `__iter__`.
    for both in _paired("dist", emitter, p, q):
        values, weak = _floats("dist", emitter, *both)
        differences.append(real(emitter.compute("sub", *values), weak))
    return _hypot(emitter, *differences)


def _sumprod(emitter: Emitter, p: Term, q: Term, /) -> Term:
    products = (binary("*", emitter, *both) for both in _paired("sumprod", emitter, p, q))
    return accumulate("+", emitter, Tuple(tuple(products)), Literal(0))


def _fsum(emitter: Emitter, values: Term, /) -> Term:
    what = "math.fsum()"
    if isinstance(values, ArrayView | Table):
        values = as_view(emitter, values)
        with emitter.nested():
            kind = _float_kind(
                emitter, as_real(emitter, items_of(emitter, values).at(ir.ZERO), what)
            )
    else:
        numbers = [as_real(emitter, each, what) for each in listed(emitter, values, what)]
        kind = _float_kind(emitter, *numbers)
        values = Tuple(tuple(Real(cast_real(emitter, each, kind.part)) for each in numbers))
    zero = Real(emitter.widen(ir.constant(kind.part, 0)))
    (total,) = leaves(emitter.library(prelude.fsum, values, zero))
    if emitter.options.is_differentiated:  # The exact sum drops the terms that cancel.
        from gpukern.library import derivatives

        (plain,) = leaves(emitter.library(derivatives.plain_sum, values, zero))
        (total,) = emitter.call(derivatives.with_slope_of, emitter.stop_gradient(total), plain)
    return real(emitter.cast(total, kind.part), kind.weak)


def _to_int(name: str, emitter: Emitter, x: Term, /) -> Number:
    rounding = None if name == "trunc" else name
    return maths.to_python_int(rounding, emitter, as_real(emitter, x, f"math.{name}()"))


def _classify(name: str, emitter: Emitter, x: Term, /) -> Number:
    return python(maths.classify(name, emitter, as_number(emitter, x, f"{name}()")))


def _ldexp(emitter: Emitter, x: Term, i: Term, /) -> Number:
    (value,), weak = _floats("ldexp", emitter, x)
    return real(maths.scale(emitter, value, i), weak)


def _split(name: str, emitter: Emitter, x: Term, /) -> Tuple:
    """`frexp` or `modf`."""
    (value,), weak = _floats(name, emitter, x)
    return Tuple(
        tuple(
            python(each) if each.type is INT64 else real(emitter.cast(each, value.scalar), weak)
            for each in emitter.call(library.MATH[name], value)
        )
    )


def _isclose(
    emitter: Emitter, a: Term, b: Term, *, rel_tol: Term = _TOLERANCE, abs_tol: Term = _ZERO
) -> Number:
    numbers = [as_number(emitter, each, "isclose()") for each in (a, b)]
    kind = _float_kind(emitter, *numbers)._replace(weak=False)
    kind = emitter.promotion.promote(kind, Kind(emitter.widen(ir.constant(kind.part, 0)).scalar))
    operands = [cast(emitter, number, kind) for number in numbers]
    for tolerance in (rel_tol, abs_tol):
        value = cast_real(emitter, as_real(emitter, tolerance, "a tolerance"), kind.part)
        is_valid = emitter.op("not", emitter.against("lt", value, 0))
        emitter.require(is_valid, ValueError, "tolerances must be non-negative")
        operands.append(Real(value))
    return python(truth(emitter, emitter.library(prelude.isclose, *operands)))


def _on_integers(name: str, emitter: Emitter, /, *integers: Term) -> Number:
    """`gcd` or `lcm`, of Python ints."""
    numbers = [as_integer(emitter, each, f"math.{name}()") for each in integers]
    is_unsigned = all(emitter.promotion.kind(each).type is UINT64 for each in numbers)
    type: Scalar = UINT64 if is_unsigned and name == "gcd" else INT64
    values = [
        cast_real(emitter, each, type)
        if type is UINT64
        else as_int64(emitter, each, f"math.{name}()")
        for each in numbers
    ]
    result = emitter.op("abs", values[0])
    for value in values[1:]:
        (result,) = emitter.call(library.MATH[name], result, value)
    return python(saturated(emitter, result))


def _natural(name: str, emitter: Emitter, term: Term) -> ir.Value:
    value = as_int64(emitter, term, f"math.{name}()")
    emitter.require_non_negative(value, f"{name}() is not defined for the negative number ", value)
    return value


def _isqrt(emitter: Emitter, n: Term, /) -> Number:
    if isinstance(n, Real) and n.type.is_integer:
        value = n.value
        emitter.require_non_negative(
            value, "isqrt() is not defined for the negative number ", value
        )
    else:
        value = _natural("isqrt", emitter, n)
    return python(emitter.cast(emitter.call(library.MATH["isqrt"], value)[0], INT64))


def _choices(name: str, emitter: Emitter, n: Term, k: Term = NONE, /) -> Number:
    total = _natural(name, emitter, n)
    chosen = total if is_none(k) else _natural(name, emitter, k)
    return python(emitter.call(prelude.comb if name == "comb" else prelude.perm, total, chosen)[0])


def _complex(name: str, emitter: Emitter, z: Term, /) -> Number:
    number = as_number(emitter, z, f"cmath.{name}()")
    return maths.on_complex(name, emitter, cast(emitter, number, _float_kind(emitter, number)))


def _complex_log(emitter: Emitter, z: Term, base: Term = NONE, /) -> Number:
    logarithm = _complex("log", emitter, z)
    return (
        logarithm
        if is_none(base)
        else binary("/", emitter, logarithm, _complex("log", emitter, base))
    )


def _polar(emitter: Emitter, z: Term, /) -> Tuple:
    number = as_number(emitter, z, "cmath.polar()")
    number = cast(emitter, number, _float_kind(emitter, number))
    return Tuple((absolute(emitter, number), maths.phase(emitter, number)))


def _rect(emitter: Emitter, r: Term, phi: Term, /) -> Number:
    values, weak = _floats("rect", emitter, r, phi)
    re, im = emitter.call(complexes.rect, *values)
    return pair(re, im, weak)


_UNARY = (
    "sqrt cbrt exp exp2 expm1 log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh asinh "
    "acosh atanh erf erfc gamma lgamma fabs ulp degrees radians"
)
_BINARY = "atan2 pow fmod remainder copysign nextafter"
_TESTS = ("isnan", "isinf", "isfinite")

_MATH: dict[str, Rule] = {
    **{name: partial(_unary, name) for name in _UNARY.split()},
    **{name: partial(_binary, name) for name in _BINARY.split()},
    **{name: partial(_to_int, name) for name in ("floor", "ceil", "trunc")},
    **{name: partial(_classify, name) for name in _TESTS},
    **{name: partial(_split, name) for name in ("frexp", "modf")},
    **{name: partial(_on_integers, name) for name in ("gcd", "lcm")},
    "log": _log,
    "hypot": _hypot,
    "dist": _dist,
    "ldexp": _ldexp,
    "isclose": _isclose,
    "isqrt": _isqrt,
    "factorial": lambda e, n, /: _choices("factorial", e, n),
    "perm": partial(_choices, "perm"),
    "comb": lambda e, n, k, /: _choices("comb", e, n, k),
    "fsum": _fsum,
    "prod": lambda e, iterable, /, *, start=_ONE: accumulate("*", e, iterable, start),
    "sumprod": _sumprod,
    "fma": lambda e, x, y, z, /: _apply("fma", e, x, y, z),
}
_CMATH: dict[str, Rule] = {
    **{name: partial(_complex, name) for name in complexes.COMPLEX},
    **{name: partial(_classify, name) for name in _TESTS},
    "log": _complex_log,
    "phase": maths.phase,
    "polar": _polar,
    "rect": _rect,
    "isclose": _isclose,
}

MATH_MODULES: dict[object, Rule] = {
    getattr(module, name): rule
    for module, rules in ((math, _MATH), (cmath, _CMATH))
    for name, rule in rules.items()
    if hasattr(module, name)
}
