"""The logarithms, and the inverse hyperbolic functions that are built on them."""

import math

import numpy as np

from gpukern.language.scalars import fma
from gpukern.library.exponentials import LN2_HIGH, LN2_LOW, LOG2_E
from gpukern.library.formats import Float, exact_product, exact_sum, format_of, pick, polynomial
from gpukern.library.polynomials import LOG, LOG_RATIO

LN2 = math.log(2)
SQRT_HALF_BITS = (0x3F3504F3, 0x3FE6A09E667F3BCD)
LOG10_E = math.log10(math.e)
LOG10_E_LOW = (-1.010305e-08, 1.098319650216765e-17)
# The high part is rounded down, so that an infinite exponent does not make inf - inf.
LOG10_2_HIGH = (0.301025390625, 0.30102999566361177)
LOG10_2_LOW = (4.605039e-06, 3.694239077158931e-13)
TWO_THIRDS_LOW = (-1.9868216e-08, 3.700743415417188e-17)
# Beyond this, x + 1 and sqrt(x^2 + 1) are x in either format, and x^2 still fits float32.
HUGE = 2.0**56


def split_normal(x: Float) -> tuple[Float, Float]:
    form = format_of(x)
    start = SQRT_HALF_BITS[0] if x.dtype == np.float32 else SQRT_HALF_BITS[1]
    offset = x.view(form.signed) - start
    mantissa = ((offset & (2**form.fraction_bits - 1)) + start).view(x.dtype)
    return mantissa - 1, x.dtype.type(offset >> form.fraction_bits)


def split(x: Float) -> tuple[Float, Float]:
    """`f` and `n` such that x = (1 + f) 2^n, with 1 + f between sqrt(1/2) and sqrt(2).

    Where the logarithm of `x` is not finite, `n` is that logarithm and `f` is still in range.
    """
    form = format_of(x)
    f, n = split_normal(x)
    unit = 2**form.fraction_bits
    if x.view(form.unsigned) - unit >= 2 * form.bias * unit:  # not a positive normal number
        small_f, small_n = split_normal(x * 2.0**60)
        special = x if x > 0 else x.dtype.type(np.nan)
        special = x.dtype.type(-np.inf) if x == 0 else special
        subnormal = (x > 0) & (x < form.smallest_normal)
        f = small_f if subnormal else f
        n = small_n - 60 if subnormal else special
    return f, n


def log_extended(x: Float) -> tuple[Float, Float]:
    """log(x) as the sum of two floats, good to about ten bits more than one float holds."""
    f, n = split(x)
    divisor, divisor_low = exact_sum(x.dtype.type(2), f)
    reciprocal = 1 / divisor
    s = f * reciprocal
    s_low = fma(-s, divisor_low, fma(-s, divisor, f)) * reciprocal
    square, square_low = exact_product(s, s)
    cube, cube_low = exact_product(square, s)
    term, low = exact_product(cube, 2 / 3)
    low = fma(fma(square_low, s, cube_low), 2 / 3, low)
    low = fma(fma(square, 2.0, 2.0), s_low, low)
    low = fma(fma(polynomial(square, LOG_RATIO), square, pick(x, TWO_THIRDS_LOW)), cube, low)
    series, series_error = exact_sum(2 * s, term)
    rough, rough_error = exact_sum(n * pick(x, LN2_HIGH), series)
    high, low = exact_sum(rough, fma(n, pick(x, LN2_LOW), series_error + rough_error + low))
    return high if abs(n) < np.inf else n, low


def log(x: Float) -> Float:
    f, n = split(x)
    return fma(n, LN2, fma(polynomial(f, LOG), f * f, f))


def log2(x: Float) -> Float:
    f, n = split(x)
    return fma(f, LOG2_E, polynomial(f, LOG) * (f * f * LOG2_E)) + n


def log10(x: Float) -> Float:
    f, n = split(x)
    low = fma(f, pick(x, LOG10_E_LOW), n * pick(x, LOG10_2_LOW))
    low = fma(polynomial(f, LOG) * (f * f), LOG10_E, low)
    return fma(n, pick(x, LOG10_2_HIGH), fma(f, LOG10_E, low))


def log1p(x: Float) -> Float:
    rounded = 1 + x
    f, n = split(rounded)
    lost = (x - (rounded - 1)) / rounded if abs(n) < 60 else x.dtype.type(0)
    return np.copysign(fma(n, LN2, fma(polynomial(f, LOG), f * f, lost) + f), x)


def asinh(x: Float) -> Float:
    a = abs(x)
    result = log1p(a if a > HUGE else fma(a, a / (1 + np.sqrt(fma(a, a, 1.0))), a))
    return np.copysign(result + LN2 if a > HUGE else result, x)


def acosh(x: Float) -> Float:
    t = x - 1
    result = log1p(x if x > HUGE else t + np.sqrt(fma(t, t, 2 * t)))
    result = result + LN2 if x > HUGE else result
    return x.dtype.type(np.nan) if x < 1 else result


def atanh(x: Float) -> Float:
    a = abs(x)
    return np.copysign(0.5 * log1p(2 * (a / (1 - a))), x)


def logaddexp(x: Float, y: Float) -> Float:
    # Equal infinities have no difference.
    rest = x.dtype.type(LN2) if x == y else np.log1p(np.exp(-abs(x - y)))
    return np.maximum(x, y) + rest


def logaddexp2(x: Float, y: Float) -> Float:
    rest = x.dtype.type(1) if x == y else LOG2_E * np.log1p(np.exp2(-abs(x - y)))
    return np.maximum(x, y) + rest
