"""Integer functions. Operands share one dtype, and a result that does not fit it wraps."""

import numpy as np

from gpukern.library.formats import Integer

POWERS_OF_TEN = np.array([10**digits for digits in range(20)], np.uint64)


def int_pow(base: Integer, exponent: Integer) -> Integer:
    """`base ** exponent`, for an exponent that is not negative."""
    result = base.dtype.type(1)
    while exponent > 0:
        result = result * base if exponent & 1 else result
        base = base * base
        exponent = exponent >> 1
    return result


def gcd(a: Integer, b: Integer) -> Integer:
    while b != 0:
        a, b = b, a % b
    return abs(a)


def lcm(a: Integer, b: Integer) -> Integer:
    divisor = gcd(a, b)
    return divisor if divisor == 0 else abs(a // divisor) * abs(b)


def isqrt(x: Integer) -> Integer:
    """The floor of the square root of a number that is not negative."""
    wide = np.uint64(x) if x.dtype.itemsize == 8 else np.uint32(x)
    guess = wide.dtype.type(np.sqrt(np.float32(wide))) + 1
    # From float32's 24 bits, one Newton step gives the answer or the number after it.
    root = np.minimum((guess + wide // guess) >> 1, 2 ** (4 * wide.dtype.itemsize) - 1)
    return x.dtype.type(root - 1 if root * root > wide else root)


def round_int_digits(x: Integer, digits: Integer) -> Integer:
    """The nearest multiple of 10^-digits, or the even one of two."""
    if digits >= 0:
        return x
    if digits < -19:
        return x.dtype.type(0)
    unit = POWERS_OF_TEN[-digits]
    magnitude = ~np.uint64(x) + 1 if x < 0 else np.uint64(x)
    count = magnitude // unit
    rest = magnitude - count * unit
    rounded = (count + np.uint64(rest + (count & 1) > unit >> 1)) * unit
    return x.dtype.type(~rounded + 1 if x < 0 else rounded)
