"""Complex functions on (real, imaginary) pairs, with the special values of NumPy and C99.

They call NumPy's real functions, so a target's own versions of those are used.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np

from gpukern.language.scalars import fma
from gpukern.library.formats import Float, exact_product, exact_sum, pick

Pair: TypeAlias = tuple[Float, Float]

LN2 = math.log(2)
LARGEST_EXP = (88.0, 709.0)
# Beside a number above this, 1 is lost even after a square root; its square still fits float32.
HUGE = 2.0**56


def finite(x: Float) -> Any:
    return abs(x) < np.inf


def infinite(x: Float) -> Any:
    return abs(x) == np.inf


def multiply(a: Float, b: Float, c: Float, d: Float) -> Pair:
    return a * c - b * d, a * d + b * c


def direction(x: Float, y: Float) -> Pair:
    """An infinite number as ones and zeros, and another with zeros in place of its NaNs."""
    if infinite(x) | infinite(y):
        return np.copysign(x.dtype.type(infinite(x)), x), np.copysign(x.dtype.type(infinite(y)), y)
    return x if x == x else x.dtype.type(0), y if y == y else x.dtype.type(0)


def multiply_infinities(a: Float, b: Float, c: Float, d: Float) -> Pair:
    """C99's product, which stays infinite where NumPy's plain one is NaN in both parts."""
    real, imag = multiply(a, b, c, d)
    if (real != real) & (imag != imag) & (infinite(a) | infinite(b) | infinite(c) | infinite(d)):
        (a, b), (c, d) = direction(a, b), direction(c, d)
        real, imag = multiply(a, b, c, d)
        return real * np.inf, imag * np.inf
    return real, imag


def divide(a: Float, b: Float, c: Float, d: Float) -> Pair:
    """Smith's division, which does not square the divisor."""
    flat = abs(c) >= abs(d)
    larger, smaller = (c, d) if flat else (d, c)
    ratio = smaller / larger
    scale = 1 / (larger + smaller * ratio)
    real, imag = (a + b * ratio, b - a * ratio) if flat else (a * ratio + b, b * ratio - a)
    if (c == 0) & (d == 0):
        return a * np.inf, b * np.inf
    return real * scale, imag * scale


def reciprocal(x: Float, y: Float) -> Pair:
    """Smith's division of 1, with no product of the zero beside it to turn infinities to NaN."""
    if abs(y) <= abs(x):
        ratio = y / x
        divisor = x + y * ratio
        return 1 / divisor, -ratio / divisor
    ratio = x / y
    divisor = x * ratio + y
    return ratio / divisor, -1 / divisor


def sign(x: Float, y: Float) -> Pair:
    size, zero, one = np.hypot(x, y), x.dtype.type(0), x.dtype.type(1)
    if infinite(x) & infinite(y):
        return x.dtype.type(np.nan), x.dtype.type(np.nan)
    if infinite(size):
        return (np.copysign(one, x), zero) if infinite(x) else (zero, np.copysign(one, y))
    return (zero, zero) if size == 0 else (x / size, y / size)


def whole_power(x: Float, y: Float, n: Float) -> Pair:
    """Repeated squaring. Up to the cube there is no factor of 1 + 0j to turn infinities to NaN."""
    if (n > 0) & (n < 4):
        real, imag = x, y
        for _ in range(np.int32(n) - 1):
            real, imag = multiply(x, y, real, imag)
        return real, imag
    one, zero = x.dtype.type(1), x.dtype.type(0)
    real, imag = one, zero
    count = np.int32(abs(n))
    while count > 0:
        if count & 1:
            real, imag = multiply(real, imag, x, y)
        x, y = multiply(x, y, x, y)
        count = count >> 1
    return divide(one, zero, real, imag) if n < 0 else (real, imag)


def power(x: Float, y: Float, c: Float, d: Float) -> Pair:
    if (x == 0) & (y == 0) & ((c != 0) | (d != 0)):
        result = x.dtype.type(0) if c > 0 else x.dtype.type(np.nan)
        return result, result
    if (d == 0) & (abs(c) < 100) & (np.floor(c) == c):
        return whole_power(x, y, c)
    real, imag = log(x, y)
    real, imag = multiply_infinities(c, d, real, imag)
    return exp(real, imag)


def rect(modulus: Float, angle: Float) -> Pair:
    """An angle of zero leaves the imaginary part zero, even if the modulus is infinite."""
    if modulus == 0 and not np.isfinite(angle):
        return abs(modulus), abs(modulus)
    if np.isinf(modulus) and not np.isfinite(angle):
        return abs(modulus), angle - angle
    if angle == 0:
        return modulus, angle * np.copysign(modulus.dtype.type(1), modulus)
    return modulus * np.cos(angle), modulus * np.sin(angle)


def absolute(x: Float, y: Float) -> Float:
    return np.hypot(x, y)


def rescaling(x: Float, y: Float) -> Float:
    """An even power of two that keeps the modulus from overflowing or being subnormal."""
    larger = np.fmax(abs(x), abs(y))
    factor = x.dtype.type(2.0**60) if larger < 1 / HUGE else x.dtype.type(1)
    return x.dtype.type(0.25) if larger > HUGE else factor


def sqrt(x: Float, y: Float) -> Pair:
    factor = rescaling(x, y)
    a = abs(x) * factor
    root = np.sqrt(0.5 * (a + np.hypot(a, y * factor))) / np.sqrt(factor)
    other = root if root == 0 else abs(y) / (2 * root)
    real, imag = (other, root) if x < 0 else (root, other)
    if infinite(y):
        return abs(y), y
    return real, np.copysign(imag, y)


def times_exp(first: Float, second: Float, x: Float, weight: float) -> Pair:
    """Two numbers times `weight * exp(x)`; the products may be finite though exp(x) is not."""
    # The subtractions are exact wherever a product is finite.
    step = pick(x, LARGEST_EXP)
    factor = weight * np.exp(np.minimum(x, step))
    first, second = first * factor, second * factor
    if x > step:
        middle = np.minimum(x - step, step)
        factor, last = np.exp(middle), np.exp(x - step - middle)
        return first * factor * last, second * factor * last
    return first, second


def exp(x: Float, y: Float) -> Pair:
    real, imag = times_exp(np.cos(y), np.sin(y), x, 1.0)
    if infinite(x) & (not finite(y)):
        return (x, imag) if x > 0 else (x.dtype.type(0), np.copysign(x.dtype.type(0), y))
    return real, y if y == 0 else imag


def log_modulus(x: Float, y: Float) -> Float:
    factor = rescaling(x, y)
    modulus = np.hypot(x * factor, y * factor)
    if (modulus > 0.71) & (modulus < 1.41) & (factor == 1):
        # x^2 + y^2 - 1 can cancel to almost nothing, so every rounding error is kept.
        larger, smaller = np.maximum(abs(x), abs(y)), np.minimum(abs(x), abs(y))
        first, first_low = exact_product(larger, larger)
        second, second_low = exact_product(smaller, smaller)
        total, error = exact_sum(first, second)
        return 0.5 * np.log1p((((total - 1) + error) + first_low) + second_low)
    shift = x.dtype.type(2 * LN2) if factor < 1 else x.dtype.type(-60 * LN2)
    return np.log(modulus) + (x.dtype.type(0) if factor == 1 else shift)


def log(x: Float, y: Float) -> Pair:
    return log_modulus(x, y), np.arctan2(y, x)


def log10(x: Float, y: Float) -> Pair:
    real, imag = log(x, y)
    return real * (1 / math.log(10)), imag * (1 / math.log(10))


def times_hyperbolic(first: Float, second: Float, x: Float) -> Pair:
    """`first * cosh(x)` and `second * sinh(x)`."""
    if abs(x) > pick(x, LARGEST_EXP):
        return times_exp(first, -second if x < 0 else second, abs(x), 0.5)
    return first * np.cosh(x), second * np.sinh(x)


def sinh(x: Float, y: Float) -> Pair:
    imag, real = times_hyperbolic(np.sin(y), np.cos(y), x)
    if not finite(y):
        return x if x == 0 else abs(x) if infinite(x) else real, imag
    return real, y if y == 0 else imag


def cosh(x: Float, y: Float) -> Pair:
    real, imag = times_hyperbolic(np.cos(y), np.sin(y), x)
    if not finite(y):
        return abs(x) if infinite(x) else real, abs(x) if x == 0 else imag
    return real, y * np.copysign(x.dtype.type(1), x) if y == 0 else imag


def tanh(x: Float, y: Float) -> Pair:
    sine, cosine = np.sin(y), np.cos(y)
    if abs(x) > 20:
        real = np.copysign(x.dtype.type(1), x)
        imag = 4 * sine * cosine * np.exp(-abs(x)) * np.exp(-abs(x))
        if not finite(y):
            return (real, np.copysign(x.dtype.type(0), y)) if infinite(x) else (imag, imag)
        return real, imag
    s = np.sinh(x)
    divisor = fma(s, s, cosine * cosine)
    real = s * np.sqrt(fma(s, s, 1.0)) / divisor
    return x if x == 0 else real, y if y == 0 else sine * cosine / divisor


def sin(x: Float, y: Float) -> Pair:
    real, imag = sinh(-y, x)
    return imag, real if infinite(y) & (not finite(x)) else -real


def cos(x: Float, y: Float) -> Pair:
    return cosh(-y, x)


def tan(x: Float, y: Float) -> Pair:
    real, imag = tanh(-y, x)
    return imag, -real


def inverse_sine_parts(x: Float, y: Float) -> tuple[Float, Float]:
    """The real part of sqrt(1 - z^2), and the size of asin(z)'s imaginary part.

    Kahan's products of sqrt(1 - z) and sqrt(1 + z), in which nothing cancels.
    """
    if (abs(x) < HUGE) & (abs(y) < HUGE):
        a, b = sqrt(1 - x, abs(y))
        c, d = sqrt(1 + x, abs(y))
        return fma(a, c, b * d), np.arcsinh(fma(a, d, b * c))
    return abs(y), np.log(np.hypot(0.5 * x, 0.5 * y)) + 2 * LN2


def asin(x: Float, y: Float) -> Pair:
    cosine, imag = inverse_sine_parts(x, y)
    return x if x == 0 else np.arctan2(x, cosine), np.copysign(imag, y)


def acos(x: Float, y: Float) -> Pair:
    sine, imag = inverse_sine_parts(x, y)
    return x.dtype.type(math.pi / 2) if x == 0 else np.arctan2(sine, x), -np.copysign(imag, y)


def asinh(x: Float, y: Float) -> Pair:
    real, imag = asin(-y, x)
    return imag, -real


def acosh(x: Float, y: Float) -> Pair:
    real, imag = acos(x, y)
    return abs(imag), np.copysign(real, y)


def atanh(x: Float, y: Float) -> Pair:
    a = abs(x)
    if (a > HUGE) | (abs(y) > HUGE):
        half = np.hypot(0.5 * x, 0.5 * y)
        real = x.dtype.type(0) if infinite(half) else 0.25 * a / half / half
        imag = x.dtype.type(math.pi / 2)
        imag = x.dtype.type(np.nan) if (y != y) | ((x != x) & finite(y)) else imag
        return np.copysign(real, x), np.copysign(imag, y)
    if (a == 1) & (abs(y) < 1 / HUGE):
        real = 0.5 * (LN2 - np.log(abs(y)))
    else:
        real = 0.25 * np.log1p(4 * a / fma(1 - a, 1 - a, y * y))
    imag = 0.5 * np.arctan2(2 * y, fma(-y, y, (1 - a) * (1 + a)))
    return x if x == 0 else np.copysign(real, x), imag


def atan(x: Float, y: Float) -> Pair:
    real, imag = atanh(-y, x)
    return imag, -real


COMPLEX: Mapping[str, Callable[..., Any]] = {
    function.__name__: function
    for family in (
        (divide, reciprocal, power, absolute, sign, sqrt, exp, log, log10),
        (sin, cos, tan, asin, acos, atan),
        (sinh, cosh, tanh, asinh, acosh, atanh),
    )
    for function in family
}
