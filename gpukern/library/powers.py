"""Powers and roots."""

import numpy as np

from gpukern.language.scalars import fma
from gpukern.library.exponentials import exp_extended
from gpukern.library.formats import (
    Float,
    exact_product,
    pick,
    polynomial,
    power_of_two,
    round_product,
    scale,
    sign_bit,
)
from gpukern.library.logarithms import log_extended, split
from gpukern.library.polynomials import CBRT

# Squares of numbers between 1 / HYPOT_LIMIT and HYPOT_LIMIT lose nothing to the exponent's range.
HYPOT_LIMIT = (2.0**50, 2.0**480)
HYPOT_RESCALE = (2.0**90, 2.0**600)


def pow(x: Float, y: Float) -> Float:  # noqa: A001
    log_high, log_low = log_extended(abs(x))
    high, low = exact_product(y, log_high)
    value, n = exp_extended(high, fma(y, log_low, low))
    result = scale(value, n)
    if sign_bit(x) | (high != high):
        # Zero times an infinity or a NaN: the cases in which the other operand does not matter.
        trivial = (y == 0) | (x == 1) | ((x == -1) & (abs(y) == np.inf))
        result = x.dtype.type(1) if trivial else result
        whole = np.floor(y) == y
        odd = whole & (np.floor(0.5 * y) != 0.5 * y)
        result = np.copysign(result, x) if odd else result
        result = x.dtype.type(np.nan) if (x < 0) & (x > -np.inf) & (not whole) else result
    return result


def cbrt(x: Float) -> Float:
    f, n = split(abs(x))
    third = round_product(n, 1 / 3)
    left = fma(third, -3.0, n)
    mantissa = (1 + f) * power_of_two(left)
    guess = polynomial(f, CBRT)
    guess = guess * 2 ** (1 / 3) if left > 0 else guess
    guess = guess * 2 ** (-1 / 3) if left < 0 else guess
    # One Newton step on an exact residual, so that the root of a cube is exact.
    square, square_low = exact_product(guess, guess)
    residual = fma(square_low, guess, fma(square, guess, -mantissa))
    root = (guess - residual / (3 * square)) * power_of_two(third)
    return np.copysign(root, x) if abs(n) < np.inf else x


def hypot(x: Float, y: Float) -> Float:
    result = np.sqrt(fma(x, x, y * y))
    limit = pick(x, HYPOT_LIMIT)
    if not (result < limit) & (result > 1 / limit):
        up = pick(x, HYPOT_RESCALE)
        inward, outward = (1 / up, up) if result > 1 else (up, 1 / up)
        a, b = x * inward, y * inward
        result = np.sqrt(fma(a, a, b * b)) * outward
        result = x.dtype.type(np.inf) if (abs(x) == np.inf) | (abs(y) == np.inf) else result
    return result
