"""Determinants, linear systems and Cholesky factors of small matrices, by Gaussian elimination.

Each function overwrites the arrays that it is given.
"""

from typing import Any

import numpy as np

from gpukern.library.floats import frexp, ldexp
from gpukern.library.formats import Array, Float, format_of

_LARGEST_UNROLLED = 6
"""Up to this order a matrix stays in registers. Beyond it, n³ operations take long to compile."""


def _span(a: Array, start: int, stop: int, step: int = 1) -> Any:
    """A range for a loop over the matrix `a`: unrolled if that is small."""
    indices = range(start, stop, step)
    return tuple(indices) if len(a) <= _LARGEST_UNROLLED else indices


def _factorise(a: Array, b: Array | None) -> Float:
    """Crout's form of `P a = L U`, with partial pivoting. Gives the determinant of `P`.

    `a` becomes `U`, with `L` below the diagonal, and `b` becomes `P b`. An entry that cancels to
    less than its own rounding error is made zero, so that noise is not taken for a pivot.
    """
    n, epsilon = len(a), np.finfo(a.dtype).eps
    zero, sign = a.dtype.type(0), a.dtype.type(1)
    for k in _span(a, 0, n):
        for i in _span(a, 1, n):
            entry, error = a[i, k], zero
            for j in _span(a, 0, min(i, k)):
                product = a[i, j] * a[j, k]
                entry -= product
                error += epsilon * abs(product)
            a[i, k] = zero if k > 0 and abs(entry) < error else entry
        for i in _span(a, k + 1, n):
            if abs(a[i, k]) > abs(a[k, k]):
                sign = -sign
                _swap(a, a[i], a[k])
                if b is not None:
                    _swap(a, b[i], b[k])
        pivot = a[k, k] if a[k, k] != 0 else a.dtype.type(1)
        for i in _span(a, k + 1, n):
            a[i, k] /= pivot
    return sign


def _swap(a: Array, x: Array, y: Array) -> None:
    for j in _span(a, 0, len(x)):
        x[j], y[j] = y[j], x[j]


def det(a: Array) -> Float:
    sign = _factorise(a, None)
    product, is_in_range = sign, np.True_
    for k in _span(a, 0, len(a)):
        product *= a[k, k]
        is_in_range &= (abs(product) >= format_of(sign).smallest_normal) & (abs(product) < np.inf)
    if len(a) > 2 and not is_in_range:  # later pivots may bring it back into range
        product, exponent = sign, np.int64(0)
        for k in _span(a, 0, len(a)):
            mantissa, power = frexp(a[k, k])
            product, exponent = product * mantissa, exponent + power
        product = ldexp(product, exponent)
    return product + 0  # never -0.0


def solve(a: Array, b: Array) -> Any:
    """Makes the matrix `b` the solution of `a x = b`. Gives false if `a` is singular."""
    n = len(a)
    _factorise(a, b)
    for column in _span(a, 0, b.shape[1]):
        for i in _span(a, 1, n):
            x = b[i, column]
            for j in _span(a, 0, i):
                x -= a[i, j] * b[j, column]
            b[i, column] = x
        for i in _span(a, n - 1, -1, -1):
            x = b[i, column]
            for j in _span(a, i + 1, n):
                x -= a[i, j] * b[j, column]
            b[i, column] = x / a[i, i]
    is_regular = np.True_
    for k in _span(a, 0, n):
        is_regular &= a[k, k] != 0
    return is_regular


def cholesky(a: Array) -> Any:
    """Makes the lower triangle `L`, where `a = L Lᵀ`. Gives false unless positive definite."""
    is_positive = np.True_
    for j in _span(a, 0, len(a)):
        for i in _span(a, j, len(a)):
            x = a[i, j]
            for k in _span(a, 0, j):
                x -= a[i, k] * a[j, k]
            a[i, j] = x
        is_positive &= ~(a[j, j] <= 0)  # NaN passes, as it does in NumPy
        a[j, j] = root = np.sqrt(a[j, j])
        for i in _span(a, j + 1, len(a)):
            a[i, j] /= root
    return is_positive
