"""The rarer functions of `math`, `cmath` and NumPy, written in the kernel language.

They are compiled as the library is, so the rules that call them check their arguments first.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpukern.language import local
from gpukern.library import halves


def isclose(a: Any, b: Any, relative: Any, absolute: Any) -> Any:
    size = np.maximum(abs(a), abs(b))
    is_near = abs(a - b) <= np.maximum(relative * size, absolute)
    return (a == b) | (is_near & ~np.isinf(a) & ~np.isinf(b))


def numpy_isclose(a: Any, b: Any, relative: Any, absolute: Any) -> Any:
    return (a == b) | ((abs(a - b) <= absolute + relative * abs(b)) & np.isfinite(b))


def perm(n: Any, k: Any) -> Any:
    """Exact modulo 2^64, where a product of more than 65 numbers in a row is zero."""
    if k > n or k > 65:
        return np.int64(0)
    result = np.int64(1)
    for step in range(k):
        result *= n - step
    return result


def comb(n: Any, k: Any) -> Any:
    """Exact modulo 2^64: powers of two are counted apart, and the odd divisor is inverted."""
    if k > n:
        return np.int64(0)
    above, below, twos = np.uint64(1), np.uint64(1), 0
    for step in range(min(k, n - k)):
        factor, divisor = np.uint64(n - step), np.uint64(step + 1)
        while factor & 1 == 0:
            factor, twos = factor >> 1, twos + 1
        while divisor & 1 == 0:
            divisor, twos = divisor >> 1, twos - 1
        above, below = above * factor, below * divisor
    inverse = below
    for _ in range(5):  # each of Newton's steps doubles the right bits, from three
        inverse *= 2 - below * inverse
    return np.int64(above * inverse << np.uint64(twos))


def divide_integers(a: Any, b: Any) -> Any:
    """`a / b` for two int64, rounded once: long division to 55 bits, the last of them sticky."""
    if a == 0 or b == 0:
        return np.float64(a) / np.float64(b)
    divisor = np.uint64(abs(b))
    quotient, rest = divmod(np.uint64(abs(a)), divisor)
    scale = np.float64(1 if (a < 0) == (b < 0) else -1)
    while quotient >> 54 == 0:
        quotient, rest, scale = 2 * quotient, 2 * rest, scale / 2
        if rest >= divisor:
            quotient, rest = quotient + 1, rest - divisor
    return np.float64(quotient | np.uint64(rest != 0)) * scale


def _add_modulo(a: Any, b: Any, modulus: Any) -> Any:
    return a - (modulus - b) if a >= modulus - b else a + b


def _multiply_modulo(a: Any, b: Any, modulus: Any) -> Any:
    if modulus >> 32 == 0:
        return a * b % modulus
    result = np.uint64(0)
    while b:
        result = _add_modulo(result, a, modulus) if b & 1 else result
        a, b = _add_modulo(a, a, modulus), b >> 1
    return result


def power_modulo(base: Any, exponent: Any, modulus: Any) -> Any:
    """Python's `pow` of three int64, for an exponent that is not negative."""
    size = np.uint64(abs(modulus))
    factor = np.uint64(base % modulus - np.minimum(modulus, 0)) % size
    result = 1 % size
    while exponent:
        result = _multiply_modulo(result, factor, size) if exponent & 1 else result
        factor, exponent = _multiply_modulo(factor, factor, size), exponent >> 1
    return np.int64(result) + (modulus if modulus < 0 and result else 0)


def fsum(values: Any, zero: Any) -> Any:
    """The sum rounded once, through partial sums that do not overlap (Shewchuk, 1997)."""
    partials = local.array(2100 if zero.dtype == np.float64 else 280, zero.dtype)
    count, special = 0, zero
    for value in values:
        x, kept = zero.dtype.type(value), 0
        for y in partials[:count]:
            if np.isfinite(x):
                larger, smaller = (x, y) if abs(x) >= abs(y) else (y, x)
                x = larger + smaller
                partials[kept] = error = smaller - (x - larger)
                kept += int(error != 0)
        if np.isfinite(x):
            partials[kept], count = x, kept + int(x != 0)
        else:
            special, count = special + x, 0
    total = error = zero
    while count and error == 0:
        count -= 1
        before, total = total, total + partials[count]
        error = partials[count] - (total - before)
    # A tie between two floats is broken by the sign of what is left below it.
    if (
        count
        and (error < 0) == (partials[count - 1] < 0)
        and total + 2 * error - total == 2 * error
    ):
        total += 2 * error
    return total if special == 0 else special


ON_HALVES: dict[str, Callable[..., Any]] = {
    "nextafter": halves.half_nextafter,
    "ulp": halves.half_ulp,
}
"""What cannot be computed in float32 and rounded."""
