"""The derivatives of library functions whose own code would give the wrong ones.

That code may work on bits, iterate, or return early for a special value. A rule takes a tuple of
the function's arguments, its result, and a tuple of tangents. It gives the result's tangent, which
must be linear in those.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from gpukern.library import (
    complexes,
    elimination,
    floats,
    formats,
    halves,
    jacobi,
    logarithms,
    matrix_derivatives,
    remainders,
)
from gpukern.library.complexes import Pair, multiply
from gpukern.library.formats import Float

_SERIES_START = 12
_BERNOULLI_TERMS = (1 / 12, -691 / 32760, 1 / 132, -1 / 240, 1 / 252, -1 / 120, 1 / 12)
"""B(2k) / 2k, from the highest k."""


def digamma(x: Float) -> Float:
    """The derivative of `lgamma`: by reflection, the recurrence, and the asymptotic series."""
    total, a = x.dtype.type(0), x
    if x < 0:
        total, a = -math.pi / np.tan(math.pi * (x - np.rint(x))), 1 - x
    for _ in range(_SERIES_START):
        total, a = total - 1 / a, a + 1
    series, inverse = x.dtype.type(0), 1 / a
    for term in _BERNOULLI_TERMS:
        series = (series + term) * (inverse * inverse)
    return total + (np.log(a) - 0.5 * inverse - series)


def with_slope_of(value: Float, model: Float) -> Float:
    """The value, with the derivative of a plainer formula for it."""
    return value * 1


def plain_sum(values: Any, zero: Float) -> Float:
    total = zero
    for value in values:
        total += zero.dtype.type(value)
    return total


def _none(given: Any, result: Any, tangents: Any) -> None:
    return None


def _first(given: Any, result: Any, tangents: Any) -> Any:
    return tangents[0]


def _second(given: Any, result: Any, tangents: Any) -> Any:
    return tangents[1]


def _frexp(given: Any, result: Any, tangents: Any) -> Any:
    """In two factors, since the whole power of two may not be a float."""
    return _ldexp((given[0], -result[1]), None, tangents), None


def _ldexp(given: Any, result: Any, tangents: Any) -> Float:
    one, half = given[0].dtype.type(1), given[1] // 2
    return tangents[0] * floats.ldexp(one, half) * floats.ldexp(one, given[1] - half)


def _modf(given: Any, result: Any, tangents: Any) -> Any:
    return tangents[0], None


def _remainder(given: Any, result: Float, tangents: Any) -> Float:
    return tangents[0] - np.rint((given[0] - result) / given[1]) * tangents[1]


def _float_divmod(given: Any, result: Any, tangents: Any) -> Any:
    return None, tangents[0] - result[0] * tangents[1]


def _weighted(excess: Float, tangents: Any) -> Float:
    """By the logistic function, of which neither tail is taken from a difference."""
    decay = np.exp(-excess if excess > 0 else excess)
    larger, smaller = 1 / (1 + decay), decay / (1 + decay)
    first, second = (larger, smaller) if excess > 0 else (smaller, larger)
    return first * tangents[0] + second * tangents[1]


def _excess(x: Float, y: Float) -> Float:
    return x.dtype.type(0) if (x == y) & np.isinf(x) else x - y


def _logaddexp(given: Any, result: Float, tangents: Any) -> Float:
    return _weighted(_excess(*given), tangents)


def _logaddexp2(given: Any, result: Float, tangents: Any) -> Float:
    return _weighted(_excess(*given) * math.log(2), tangents)


def _inverse_gap(given: Any, result: Float, tangents: Any) -> Float:
    return -result * result * tangents[0]


def _rect(given: Any, result: Pair, tangents: Any) -> Pair:
    (modulus, angle), (outwards, turn) = given, tangents
    return multiply(np.cos(angle), np.sin(angle), outwards, modulus * turn)


# Complex functions


def _over(divisor: Pair, dz: Pair) -> Pair:
    return multiply(*complexes.reciprocal(*divisor), *dz)


def _sqrt(z: Pair, result: Pair, dz: Pair) -> Pair:
    return _over((2 * result[0], 2 * result[1]), dz)


def _exp(z: Pair, result: Pair, dz: Pair) -> Pair:
    return multiply(*result, *dz)


def _log(z: Pair, result: Pair, dz: Pair) -> Pair:
    return _over(z, dz)


def _power(given: Any, result: Pair, tangents: Any) -> Pair:
    x, y, c, d = given
    zero, is_origin = x.dtype.type(0), (x == 0) & (y == 0)
    lower = complexes.power(x, y, c - 1, d)
    slope = (zero, zero) if is_origin & (c == 0) & (d == 0) else multiply(c, d, *lower)
    growth = (zero, zero) if is_origin else multiply(*result, *complexes.log(x, y))
    first, second = multiply(*slope, *tangents[:2]), multiply(*growth, *tangents[2:])
    return first[0] + second[0], first[1] + second[1]


def _sinh(z: Pair, result: Pair, dz: Pair) -> Pair:
    return multiply(*complexes.cosh(*z), *dz)


def _cosh(z: Pair, result: Pair, dz: Pair) -> Pair:
    return multiply(*complexes.sinh(*z), *dz)


def _tanh(z: Pair, result: Pair, dz: Pair) -> Pair:
    """4 u / (1 + u)², where u is whichever of exp(±2 z) is small."""
    factor = z[0].dtype.type(-2 if z[0] > 0 else 2)
    re, im = complexes.exp(factor * z[0], factor * z[1])
    return multiply(*complexes.divide(4 * re, 4 * im, *multiply(1 + re, im, 1 + re, im)), *dz)


def _asin(z: Pair, result: Pair, dz: Pair) -> Pair:
    """The two roots keep the side of each branch cut."""
    x, y = z
    return _over(multiply(*complexes.sqrt(1 - x, -y), *complexes.sqrt(1 + x, y)), dz)


def _acos(z: Pair, result: Pair, dz: Pair) -> Pair:
    return _asin(z, result, (-dz[0], -dz[1]))


def _acosh(z: Pair, result: Pair, dz: Pair) -> Pair:
    x, y = z
    return _over(multiply(*complexes.sqrt(x - 1, y), *complexes.sqrt(x + 1, y)), dz)


def _atanh(z: Pair, result: Pair, dz: Pair) -> Pair:
    x, y = z
    return _over(multiply(1 - x, -y, 1 + x, y), dz)


RULES: Mapping[Callable[..., Any], Callable[..., Any]] = {
    with_slope_of: _second,
    formats.binade: _none,
    floats.frexp: _frexp,
    floats.ldexp: _ldexp,
    floats.modf: _modf,
    floats.nextafter: _first,
    halves.half_nextafter: _first,
    floats.ulp: _none,
    halves.half_ulp: _none,
    remainders.remainder: _remainder,
    remainders.float_divmod: _float_divmod,
    logarithms.logaddexp: _logaddexp,
    logarithms.logaddexp2: _logaddexp2,
    complexes.rect: _rect,
    complexes.sqrt: _sqrt,
    complexes.exp: _exp,
    complexes.log: _log,
    complexes.power: _power,
    complexes.sinh: _sinh,
    complexes.cosh: _cosh,
    complexes.tanh: _tanh,
    complexes.asin: _asin,
    complexes.acos: _acos,
    complexes.acosh: _acosh,
    complexes.atanh: _atanh,
    elimination.det: matrix_derivatives.det,
    elimination.solve: matrix_derivatives.solve,
    matrix_derivatives.inverse_gap: _inverse_gap,
    jacobi.eigh: matrix_derivatives.eigh,
    jacobi.svd: matrix_derivatives.svd,
    jacobi.polar: matrix_derivatives.polar,
}
"""By the function that each is for. Cholesky's method and long eliminations need none."""
