"""The error and gamma functions."""

import math

import numpy as np

from gpukern.language.scalars import fma
from gpukern.library.exponentials import LN2_HIGH, LN2_LOW, LOG2_E, exp_extended, exp_near_zero
from gpukern.library.formats import (
    Float,
    at_most,
    exact_product,
    exact_sum,
    pick,
    polynomial,
    power_of_two,
    round_product,
    scale,
)
from gpukern.library.logarithms import log, log_extended
from gpukern.library.polynomials import ERF, ERFC, EXP2, LGAMMA, SINC, STIRLING

ERF_IS_ONE = (4.0, 6.0)
ERFC_IS_ZERO = (10.2, 27.4)
# Every factorial that a float holds exactly is below this, and comes from the recurrence.
STIRLING_START = 24.0
STIRLING_CONSTANT = (math.log(2 * math.pi) - 1) / 2


def erf(x: Float) -> Float:
    """One formula for the whole range, with no division: 1 - 2^(a polynomial)."""
    a = at_most(abs(x), pick(x, ERF_IS_ONE))
    slope = polynomial(a, ERF)
    n = round_product(a, slope)
    r = fma(a, slope, -n)
    power = power_of_two(n)
    return np.copysign(fma(polynomial(r, EXP2), power * r, power - 1), x)


def erfc(x: Float) -> Float:
    a = at_most(abs(x), pick(x, ERFC_IS_ZERO))
    t = 3 / (3 + a)
    factor = fma(polynomial(t - 0.5, ERFC), a, 1.0) * (t * t)
    # The square is formed inside the reduction, where it is not rounded.
    n = round_product(a * a, -LOG2_E)
    r = fma(n, -pick(x, LN2_LOW), fma(-a, a, n * -pick(x, LN2_HIGH)))
    # Scaling in two steps reaches the subnormals, with no branch.
    result = exp_near_zero(r) * factor * power_of_two(n + 80) * 2.0**-80
    return 2 - result if x < 0 else result


def recurrence(x: Float) -> tuple[Float, Float, Float]:
    """Step from `x` to near 2: lgamma there, and the product of the steps as two floats.

    gamma(x) is gamma there times the product if `x` is above 1.25, and over it otherwise.
    """
    n = x.dtype.type(2) if (x > 1.25) & (x < 2) else np.rint(x)
    r = x - n
    factor = x - 1 if x > 1.25 else x
    step = x.dtype.type(-1) if x > 1.25 else x.dtype.type(1)
    product, low = x.dtype.type(1), x.dtype.type(0)
    for _ in range(np.int32(abs(n - 2))):
        product, error = exact_product(product, factor)
        low = fma(low, factor, error)
        factor = factor + step
    return r * polynomial(r, LGAMMA), product, low


def stirling(a: Float) -> tuple[Float, Float]:
    """lgamma(a) for a large `a`, as the sum of two floats."""
    log_high, log_low = log_extended(a)
    high, low = exact_product(a - 0.5, log_high - 1)
    reciprocal = 1 / a
    series = fma(polynomial(reciprocal * reciprocal, STIRLING), reciprocal, STIRLING_CONSTANT)
    total, error = exact_sum(high, fma(a - 0.5, log_low, low) + series)
    return total if high < np.inf else high, error


def reflection(a: Float) -> Float:
    """1 / (gamma(a) gamma(-a)), which is -a sin(pi a) / pi."""
    n = np.rint(a)
    r = a - n
    result = a * r * polynomial(r * r, SINC)
    return -result if np.floor(0.5 * n) == 0.5 * n else result


def gamma(x: Float) -> Float:
    if abs(x) < STIRLING_START:
        core, product, low = recurrence(x)
        value, n = exp_extended(core, x.dtype.type(0))
        value = value * power_of_two(n)
        result = fma(value, product, value * low) if x > 1.25 else value / (product + low)
        result = 1 / x if x == 0 else result
    else:
        high, low = stirling(at_most(abs(x), 256.0))
        value, n = exp_extended(high, low)
        if x < 0:
            value = 1 / (value * reflection(-x))
            n = -n
        result = np.copysign(scale(abs(value), n), value)
        result = x.dtype.type(np.inf) if x > 200 else result
    return x.dtype.type(np.nan) if (x < 0) & (np.floor(x) == x) else result


def lgamma(x: Float) -> Float:
    if abs(x) < STIRLING_START:
        core, product, low = recurrence(x)
        high, log_low = log_extended(abs(product))
        low = log_low + low / product
        result = (core + high) + low if x > 1.25 else (core - high) - low
    else:
        result, low = stirling(abs(x))
        if x < 0:
            result = -(result + (log(abs(reflection(-x))) + low))
    return x.dtype.type(np.inf) if (x <= 0) & (np.floor(x) == x) else result
