"""The derivatives of determinants, solutions and decompositions, as `derivatives.py` takes them.

Eigenvectors and singular vectors have no derivative where values are repeated. There the rules
leave out the rotation among those vectors, and stay finite. `autodiff.repeated_values` makes up for
that where it matters.
"""

from typing import Any

import numpy as np

from gpukern.language import static
from gpukern.library import elimination
from gpukern.library.formats import Array, Float, Matrix, Vector

_LARGEST_EXPANDED = 4
_ROUNDING_ERRORS = 8
"""Values that differ by no more than so many, of the largest one, count as repeated."""


def _dot(x: Vector, y: Vector) -> Float:
    total = x[0] * y[0]
    for k in static(range(1, len(x))):
        total += x[k] * y[k]
    return total


def _transposed(a: Matrix) -> Matrix:
    return tuple(zip(*a, strict=True))


def _dots(a: Matrix, b: Matrix) -> Matrix:
    """`a @ b.T`."""
    return tuple(tuple(_dot(x, y) for y in b) for x in a)


def _product(a: Matrix, b: Matrix) -> Matrix:
    return _dots(a, _transposed(b))


def _inverse(a: Matrix) -> Matrix:
    n, real = len(a), a[0][0].dtype.type
    return elimination.solve(tuple((*a[i], *(real(i == j) for j in range(n))) for i in range(n)))[0]


def _short_det(a: Matrix) -> Any:
    """Of up to three rows."""
    if len(a) < 2:
        return a[0][0] if len(a) else 1
    if len(a) == 2:
        return a[0][0] * a[1][1] - a[0][1] * a[1][0]
    x, y = a[1:]
    return _dot(a[0], tuple(x[k - 2] * y[k - 1] - x[k - 1] * y[k - 2] for k in range(3)))


def det(given: tuple[Matrix], result: Float, tangents: tuple[Matrix]) -> Float:
    """By the cofactors, which a singular matrix has too."""
    (a,), (da,), total = given, tangents, result.dtype.type(0)
    n = len(a)
    if n <= _LARGEST_EXPANDED:
        for i in static(range(n)):
            for j in static(range(n)):
                minor = tuple(row[:j] + row[j + 1 :] for row in a[:i] + a[i + 1 :])
                total += (-1) ** (i + j) * _short_det(minor) * da[i][j]
        return total
    whole: Array = np.array(a)
    cofactors: Array = np.zeros((n, n), result.dtype)
    for i in range(n):
        for j in range(n):
            minor = tuple(
                tuple(whole[p + (p >= i), q + (q >= j)] for q in range(n - 1)) for p in range(n - 1)
            )
            cofactors[i, j] = elimination.det(minor) * (1 - 2 * ((i + j) & 1))
    for i in static(range(n)):
        total += _dot(da[i], tuple(cofactors[i]))
    return total


def solve(given: tuple[Matrix], result: Any, tangents: tuple[Matrix]) -> Any:
    """`a⁻¹ (db - da x)`, from the rows of `[a | b]`."""
    (rows,), (changes,), x = given, tangents, result[0]
    n = len(rows)
    shift = _product(tuple(row[:n] for row in changes), x)
    rest = tuple(tuple(changes[i][n + k] - shift[i][k] for k in range(len(x[0]))) for i in range(n))
    return _product(_inverse(tuple(row[:n] for row in rows)), rest), None


def inverse_gap(gap: Float, noise: Float, reach: Float) -> Float:
    """`1 / gap`, or zero if that is only noise. Its own derivative is refused within `reach`."""
    return gap.dtype.type(0) if abs(gap) <= noise else 1 / gap


def _over_gap(value: Float, other: Float, largest: Float) -> Float:
    """`1 / (value - other)`. A second derivative divides rounding errors by the gap's square."""
    eps = np.finfo(value.dtype).eps
    reach = np.cbrt(eps) * abs(value) + np.sqrt(eps) * largest
    return inverse_gap(value - other, _ROUNDING_ERRORS * eps * largest, reach)


def _skew(lower: Matrix) -> Matrix:
    """From the entries below the diagonal. Sharing them keeps a large error a pure rotation."""
    n = len(lower)
    return tuple(
        tuple(0 if i == j else lower[i][j] if i > j else -lower[j][i] for j in range(n))
        for i in range(n)
    )


def eigh(given: tuple[Matrix], result: tuple[Vector, Matrix], tangents: tuple[Matrix]) -> Any:
    values, vectors = result
    n, largest = len(values), np.maximum(abs(values[0]), abs(values[-1]))
    turned = _dots(_dots(vectors, tangents[0]), vectors)
    spin = tuple(
        tuple(turned[i][j] * _over_gap(values[i], values[j], largest) for j in range(i))
        for i in range(n)
    )
    return tuple(turned[i][i] for i in range(n)), _product(_skew(spin), vectors)


def _spins(p: Matrix, values: Vector, i: int, j: int) -> Any:
    """How fast singular vector `i` turns towards an earlier one, on the left and on the right.

    The symmetric part of `p` turns both sides alike, and the skew part turns them apart.
    """
    n, largest = len(values), values[0]
    if j >= n:
        return 0, 0
    if i >= n:
        return -p[i][j] * _over_gap(values[j], 0, largest), 0
    alike = (p[j][i] + p[i][j]) * (0.5 * _over_gap(values[i], values[j], largest))
    apart = (p[j][i] - p[i][j]) * (0.5 * _over_gap(values[i], -values[j], largest))
    return alike + apart, alike - apart


def svd(given: tuple[Matrix], result: Any, tangents: tuple[Matrix]) -> Any:
    left, values, right = result
    m, n = len(left), len(right)
    p = _dots(left, _product(right, tangents[0]))
    spins = tuple(tuple(_spins(p, values, i, j) for j in range(i)) for i in range(m))
    left_spin = _skew(tuple(tuple(pair[0] for pair in row) for row in spins))
    right_spin = _skew(tuple(tuple(pair[1] for pair in row) for row in spins[:n]))
    return _product(left_spin, left), tuple(p[i][i] for i in range(n)), _product(right_spin, right)


def _coupling(s: Matrix, i: int, j: int, p: int, q: int) -> Float:
    """Entry `(i, j)` of `w s + s w`, where `w` is 1 at `(p, q)` and -1 at `(q, p)`."""
    total = s[0][0].dtype.type(0)
    total = total + s[q][j] if i == p else total - s[p][j] if i == q else total
    return total + s[i][p] if j == q else total - s[i][q] if j == p else total


def _pair_number(i: int, j: int) -> int:
    return i * (i - 1) // 2 + j


def polar(given: tuple[Matrix], result: tuple[Matrix, Matrix], tangents: tuple[Matrix]) -> Any:
    """`dr = r w`, where the skew `w` solves `w s + s w = rᵀ da - daᵀ r`.

    That divides only by sums of two singular values, so repeated ones do no harm.
    """
    rotation, stretch = result
    n = len(rotation)
    if n == 1:
        return None, tangents[0]
    p = _dots(_transposed(rotation), tangents[0])
    pairs = ((1, 0), (2, 0), (2, 1), (3, 0), (3, 1), (3, 2))[: n * (n - 1) // 2]
    system = tuple(tuple(_coupling(stretch, *row, *column) for column in pairs) for row in pairs)
    (rates,) = _dots((tuple(p[i][j] - p[j][i] for i, j in pairs),), _inverse(system))
    spin = tuple(
        tuple(
            0 if i == j else rates[_pair_number(i, j)] if i > j else -rates[_pair_number(j, i)]
            for j in range(n)
        )
        for i in range(n)
    )
    turn = _product(spin, stretch)
    growth = tuple(
        tuple(0.5 * ((p[i][j] - turn[i][j]) + (p[j][i] - turn[j][i])) for j in range(n))
        for i in range(n)
    )
    return _product(rotation, spin), growth
