"""Exact remainders of floats, in the conventions of C, IEEE 754 and Python."""

import numpy as np

from gpukern.language.scalars import fma
from gpukern.library.formats import Float, pick

# A quotient below this is within a half of the true one, even if division is a few ulp off.
LARGEST_QUOTIENT = (2.0**18, 2.0**47)


def short_remainder(a: Float, b: Float) -> Float:
    """The remainder of positive numbers whose quotient is not much above the largest."""
    rest = fma(-np.rint(a / b), b, a)
    rest = rest + b if rest < 0 else rest
    return a if a < b else rest


def fmod(x: Float, y: Float) -> Float:
    a, b = abs(x), abs(y)
    radix = pick(x, LARGEST_QUOTIENT)
    if (a > b * radix) & (a < np.inf) & (b > 0):
        # Long division: take away large multiples of `b` first.
        multiple = b
        while a > multiple * radix:
            multiple = multiple * radix
        while multiple > b:
            a = short_remainder(a, multiple)
            multiple = multiple * (1 / radix)
    return np.copysign(short_remainder(a, b), x)


def remainder(x: Float, y: Float) -> Float:
    """The remainder after the nearest multiple of `y`, or after the even one of two."""
    b = abs(y)
    rest = fmod(abs(x), 2 * b)
    if 2 * rest > b:
        rest = rest - b
        rest = rest - b if 2 * rest >= b else rest
    return rest * np.copysign(x.dtype.type(1), x)


def float_divmod(x: Float, y: Float) -> tuple[Float, Float]:
    """`x // y` and `x % y`, rounded where NumPy rounds them."""
    rest = fmod(x, y)
    quotient = (x - rest) / y
    if (rest != 0) & ((rest < 0) != (y < 0)):
        rest = rest + y
        quotient = quotient - 1
    whole = np.floor(quotient)
    whole = whole + 1 if quotient - whole > 0.5 else whole
    ratio = x / y
    return ratio if y == 0 else np.copysign(whole, ratio), np.copysign(rest, y)
