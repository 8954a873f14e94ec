"""Functions that take a float apart, step it or round it."""

import numpy as np

from gpukern.library.formats import Float, Integer, format_of, power_of_two

# Multiplied up one by one as NumPy does, so that results agree with it where a power is inexact.
POWERS_OF_TEN_64 = np.cumprod([1.0] + [10.0] * 308)
POWERS_OF_TEN_32 = POWERS_OF_TEN_64[:39].astype(np.float32)


def frexp(x: Float) -> tuple[Float, Integer]:
    form = format_of(x)
    subnormal = abs(x) < form.smallest_normal
    bits = abs(x * 2.0**60 if subnormal else x).view(form.signed)
    exponent = (bits >> form.fraction_bits) - (form.bias - 1)
    mantissa = np.copysign((bits - (exponent << form.fraction_bits)).view(x.dtype), x)
    exponent = exponent - 60 if subnormal else exponent
    if (x != 0) & (abs(x) < np.inf):
        return mantissa, np.int64(exponent)
    return x, np.int64(0)


def ldexp(x: Float, n: Integer) -> Float:
    mantissa, exponent = frexp(x)
    limit = 2 * format_of(x).bias - 4
    total = np.int32(exponent) + np.int32(np.minimum(np.maximum(n, -9999), 9999))
    total = np.minimum(np.maximum(total, -limit), limit)
    # The first product is exact, so a subnormal result is rounded once.
    half = total >> 1
    return mantissa * power_of_two(x.dtype.type(half)) * power_of_two(x.dtype.type(total - half))


def modf(x: Float) -> tuple[Float, Float]:
    whole = np.trunc(x)
    return np.copysign(x.dtype.type(0) if x == whole else x - whole, x), whole


def nextafter(x: Float, towards: Float) -> Float:
    start = np.copysign(x, towards) if x == 0 else x
    bits = start.view(format_of(x).signed)
    outwards = (x == 0) | ((towards > x) == (x > 0))
    result = (bits + 1 if outwards else bits - 1).view(x.dtype)
    result = towards if x == towards else result
    return x + towards if (x != x) | (towards != towards) else result


def ulp(x: Float) -> Float:
    form = format_of(x)
    binade = (x.view(form.signed) & ((2 * form.bias + 1) << form.fraction_bits)).view(x.dtype)
    result = np.maximum(binade, form.smallest_normal) * 2.0**-form.fraction_bits
    return result if x == x else x


def heaviside(x: Float, at_zero: Float) -> Float:
    step = x.dtype.type(x > 0) if x == x else x
    return at_zero if x == 0 else step


def round_digits(x: Float, digits: Integer) -> Float:
    """NumPy's scale, round and scale back, except that `x` stays if it has no digits to lose."""
    table = POWERS_OF_TEN_32 if x.dtype == np.float32 else POWERS_OF_TEN_64
    last = 38 if x.dtype == np.float32 else 308
    if digits < -last:
        return x * 0 if abs(x) < np.inf else x
    if digits < 0:
        power = table[-digits]
        scaled = x / power
        result = np.rint(scaled) * power
    else:
        # Subnormals have digits beyond the largest power of ten.
        first = np.minimum(digits, last)
        power, extra = table[first], table[np.minimum(digits - first, last)]
        scaled = x * power * extra
        result = np.rint(scaled) / extra / power
    return result if abs(scaled) < 2.0 ** (format_of(x).fraction_bits + 1) else x
