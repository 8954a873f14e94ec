"""Determinants, linear systems and Cholesky factors of small matrices, by Gaussian elimination.

Up to `LARGEST_UNROLLED` the steps are written out, on tuples. Beyond it they would take long to
compile, so the functions named `in_place` loop over arrays, which they overwrite.
"""

from typing import Any

import numpy as np

from gpukern.language import static
from gpukern.language.scalars import fma
from gpukern.library.floats import ldexp
from gpukern.library.formats import Array, Float, Matrix, Vector, binade, format_of

LARGEST_UNROLLED = 6
_LARGEST_EXACT = 4
"""Beyond it, whole numbers soon outgrow a float, so `_cross_multiplied` would only cost time."""


def _product(factors: Vector) -> Float:
    """It overflows or underflows only if the result does, and is never -0.0."""
    if len(factors) <= 2:
        return factors[0] * (factors[1] if len(factors) == 2 else 1) + 0
    form, product, exponent = format_of(factors[0]), factors[0].dtype.type(1), 0
    for factor in factors:
        power = binade(factor)
        product *= factor / power
        exponent += (power.view(form.signed) >> form.fraction_bits) - form.bias
    return ldexp(product, exponent) + 0


def _divided(rows: Matrix) -> tuple[Matrix, Float, Float]:
    """Eliminates the first column from the other rows. Gives them as `_cross_multiplied` does."""
    top, one = rows[0], rows[0][0].dtype.type(1)
    divisor = -top[0] if top[0] != 0 else one
    rest: Matrix = ()
    for row in rows[1:]:
        ratio = row[0] / divisor
        rest = (*rest, tuple(fma(ratio, top[k], row[k]) for k in range(1, len(row))))
    return rest, one, top[0]


def _cross_multiplied(rows: Matrix) -> tuple[Matrix, Float, Float]:
    """Eliminates the first column from the other rows, dividing only by a power of two.

    So small whole numbers stay exact, and a singular matrix of them gives a pivot of zero. The rows
    come out multiplied by a weight, which is also given, as is the pivot over that weight.
    """
    top, one = rows[0], rows[0][0].dtype.type(1)
    power = 2 * binade(top[0])
    weight = top[0] / power
    is_ordinary = abs(weight) >= 0.5  # not zero, subnormal, huge or NaN
    weight, unit = (weight, power) if is_ordinary else (one, top[0])
    divisor = unit if unit != 0 else one
    rest: Matrix = ()
    for row in rows[1:]:
        ratio = row[0] / divisor
        rest = (*rest, tuple(_minor(weight, row[k], ratio, top[k]) for k in range(1, len(row))))
    return rest, weight, unit


def _minor(a: Float, b: Float, c: Float, d: Float) -> Float:
    """Kahan's `a b - c d`, which keeps its precision however much cancels."""
    product = c * d
    return fma(a, b, -product) + fma(-c, d, product)


def _triangulated(rows: Matrix) -> tuple[Matrix, Float]:
    """The rows from the diagonal on, after elimination with partial pivoting; the determinant."""
    n, one = len(rows), rows[0][0].dtype.type(1)
    upper: Matrix = ()
    factors: Vector = ()
    growth, weights = one, one  # what swaps and weights have done to the determinant
    for _ in static(range(n - 1)):
        for i in static(range(1, len(rows))):
            top, other = rows[0], rows[i]
            is_swapped = abs(other[0]) > abs(top[0])
            top, other, growth = (other, top, -growth) if is_swapped else (top, other, growth)
            rows = (top, *rows[1:i], other, *rows[i + 1 :])
        upper = (*upper, rows[0])
        rows, weight, unit = _cross_multiplied(rows) if n <= _LARGEST_EXACT else _divided(rows)
        factors, growth, weights = (*factors, unit), growth * weights, weights * weight
    return (*upper, rows[0]), _product((*factors, rows[0][0] / growth))


def det(rows: Matrix) -> Float:
    if len(rows) > LARGEST_UNROLLED:
        return det_in_place(np.array(rows))
    return _triangulated(rows)[1]


def solve(rows: Matrix) -> tuple[Matrix, Any]:
    """`x` with `a x = b`, from the rows of `[a | b]`, and whether `a` is regular."""
    x: Matrix = ()
    is_regular = np.True_
    for row in _triangulated(rows)[0][::-1]:
        right = row[1 + len(x) :]
        for entry, known in zip(row[1:], x, strict=False):
            right = tuple(fma(-entry, p, q) for p, q in zip(known, right, strict=True))
        x = (tuple(each / row[0] for each in right), *x)
        is_regular &= row[0] != 0
    return x, is_regular


def _triangulate_in_place(a: Array, b: Array | None) -> Float:
    """Makes `a` upper triangular, doing the same to the rows of `b`. Gives the swaps' sign."""
    n, sign = len(a), a.dtype.type(1)
    for k in range(n):
        for i in range(k + 1, n):
            if abs(a[i, k]) > abs(a[k, k]):
                sign = -sign
                _swap(a, i, k, k)
                if b is not None:
                    _swap(b, i, k, 0)
        divisor = -a[k, k] if a[k, k] != 0 else a.dtype.type(1)
        for i in range(k + 1, n):
            ratio = a[i, k] / divisor
            _add_row(a, i, ratio, k, k + 1)
            if b is not None:
                _add_row(b, i, ratio, k, 0)
    return sign


def _swap(a: Array, i: int, k: int, start: int) -> None:
    for j in range(start, a.shape[1]):
        a[i, j], a[k, j] = a[k, j], a[i, j]


def _add_row(a: Array, i: int, factor: Float, k: int, start: int) -> None:
    for j in range(start, a.shape[1]):
        a[i, j] = fma(factor, a[k, j], a[i, j])


def det_in_place(a: Array) -> Float:
    sign = _triangulate_in_place(a, None)
    return _product((sign, *(a[k, k] for k in range(len(a)))))


def solve_in_place(a: Array, b: Array) -> Any:
    """Makes the matrix `b` the solution of `a x = b`. Gives whether `a` is regular."""
    _triangulate_in_place(a, b)
    is_regular = np.True_
    for i in range(len(a) - 1, -1, -1):
        for k in range(i + 1, len(a)):
            _add_row(b, i, -a[i, k], k, 0)
        for j in range(b.shape[1]):
            b[i, j] /= a[i, i]
        is_regular &= a[i, i] != 0
    return is_regular


def _span(a: Array, start: int, stop: int) -> Any:
    """A range for a loop over the matrix `a`, which is unrolled if that is small."""
    return static(range(start, stop)) if len(a) <= LARGEST_UNROLLED else range(start, stop)


def cholesky(a: Array) -> Any:
    """Makes the lower triangle `L`, where `a = L Lᵀ`. Gives whether `a` is positive definite."""
    is_positive = np.True_
    for j in _span(a, 0, len(a)):
        for i in _span(a, j, len(a)):
            x = a[i, j]
            for k in _span(a, 0, j):
                x = fma(-a[i, k], a[j, k], x)
            a[i, j] = x
        is_positive &= ~(a[j, j] <= 0)  # NaN passes, as it does in NumPy
        a[j, j] = root = np.sqrt(a[j, j])
        for i in _span(a, j + 1, len(a)):
            a[i, j] /= root
    return is_positive
