"""The symmetric eigenproblem, the SVD and the polar decomposition, by Jacobi's method.

Plane rotations drive the off-diagonal entries to zero (Golub and Van Loan, "Matrix Computations",
chapter 8). The factors are products of rotations, so they are orthogonal whatever the rank. An
entry that is not finite makes every result NaN.

The code is kept short, since each kernel that uses it compiles it. Matrices are tuples of tuples,
which need no memory, and a loop rotates the first two vectors and then brings others to the front.
"""

from typing import Any, NamedTuple

import numpy as np

from gpukern.language import static
from gpukern.language.scalars import fma
from gpukern.library.formats import Float, Matrix, Vector, binade

_ORDERS = ((), (), ((0, 1),), ((1, 2, 0),), ((2, 3, 0, 1), (2, 0, 1, 3)))
"""For each size, how the vectors are reordered after each rotation of a round.

In three rounds each vector meets every other, and is back in its place. All the permutations are
even, so a rotation stays one.
"""

_MOST_ROUNDS = 90
"""Only a bound on the time. Convergence is quadratic, and takes about twelve rounds."""


class Rotation(NamedTuple):
    cos: Float
    sin: Float


def _dot(x: Vector, y: Vector) -> Float:
    """Over the length of `x`."""
    total = x[0] * y[0]
    for k in static(range(1, len(x))):
        total = fma(x[k], y[k], total)
    return total


def _times(x: Vector, factor: Float) -> Vector:
    return tuple(each * factor for each in x)


def _transposed(a: Matrix) -> Matrix:
    return tuple(zip(*a, strict=True))


def _reordered(items: tuple[Any, ...], order: tuple[int, ...]) -> tuple[Any, ...]:
    return tuple(items[k] for k in order)


def _rotated(x: Vector, y: Vector, by: Rotation) -> tuple[Vector, Vector]:
    cos, sin, minus_sin = by.cos, by.sin, -by.sin
    first = tuple(fma(cos, p, sin * q) for p, q in zip(x, y, strict=True))
    return first, tuple(fma(cos, q, minus_sin * p) for p, q in zip(x, y, strict=True))


def _givens(x: Float, y: Float) -> Rotation:
    """The rotation that turns `(x, y)` onto the positive x axis, unless it is negligibly short."""
    square = fma(x, x, y * y)
    length, real = np.sqrt(square), x.dtype.type
    cos, sin = x / length, y / length
    is_short = square < np.finfo(x.dtype).smallest_normal
    return Rotation(real(1) if is_short else cos, real(0) if is_short else sin)


def _jacobi(a: Float, b: Float, d: Float) -> tuple[Rotation, Float]:
    """The smallest rotation that makes `[[a, b], [b, d]]` diagonal, and its tangent.

    That is zero if `b` is no more than a rounding error, or is NaN.
    """
    info = np.finfo(a.dtype)
    cot = (a - d) / (b + b)  # of twice the angle
    tan = 1 / (cot + np.copysign(np.sqrt(fma(cot, cot, 1)), cot))
    tan = tan if abs(b) > fma(abs(a) + abs(d), info.eps, info.smallest_normal) else a.dtype.type(0)
    cos = 1 / np.sqrt(fma(tan, tan, 1))
    return Rotation(cos, tan * cos), tan


def _rescaled(a: Matrix) -> tuple[Matrix, Float]:
    """`a` in a unit that leaves the most room below its squares, and that unit: a power of two.

    Both are NaN unless every entry is finite.
    """
    largest = abs(a[0][0])
    for row in a:
        for entry in row:
            largest = np.maximum(largest, abs(entry))
    info = np.finfo(largest.dtype)
    unit = binade(largest) * 2.0 ** (8 - info.maxexp // 2)
    unit = fma(largest, 0, np.maximum(unit, info.smallest_normal))
    scale = 1 / unit
    return tuple(_times(row, scale) for row in a), unit


def _beside_identity(a: Matrix, unit: Float) -> Matrix:
    """Each row, followed by that of the identity matrix, or by NaNs if `unit` is one."""
    zero, n = 0 * unit, len(a)
    return tuple(a[i] + (zero,) * i + (zero + 1,) + (zero,) * (n - 1 - i) for i in range(n))


def _sorted(rows: Matrix) -> Matrix:
    """In ascending order of their first entries, and stable. A rotation stays one."""
    for end in static(range(len(rows) - 1, 0, -1)):
        for i in static(range(end)):
            rows = (*rows[:i], *_in_order(rows[i], rows[i + 1]), *rows[i + 2 :])
    return rows


def _in_order(x: Vector, y: Vector) -> tuple[Vector, Vector]:
    opposite = (x[0], *(-each for each in x[1:]))
    return (y, opposite) if y[0] < x[0] else (x, y)


def has_no_nan(a: Matrix) -> Any:
    total = abs(a[0][0])
    for row in a:
        for entry in row:
            total += abs(entry)
    return total == total


def eigh(a: Matrix) -> tuple[Vector, Matrix]:
    """The ascending eigenvalues of a symmetric matrix, and its eigenvectors."""
    a, unit = _rescaled(a)
    n, zero, quiet_rounds = len(a), unit.dtype.type(0), np.int32(0)
    vectors = tuple(row[n:] for row in _beside_identity(a, unit))
    for _ in range(_MOST_ROUNDS):
        quiet_rounds += 1
        for order in _ORDERS[n]:
            by, tan = _jacobi(a[0][0], a[1][0], a[1][1])
            quiet_rounds = quiet_rounds if tan == 0 else np.int32(0)
            x, y = _rotated(a[0][2:], a[1][2:], by)
            first, second = fma(tan, a[1][0], a[0][0]), fma(-tan, a[1][0], a[1][1])
            rest = tuple((x[k], y[k], *a[k + 2][2:]) for k in range(n - 2))
            a = ((first, zero, *x), (zero, second, *y), *rest)
            a = tuple(_reordered(a[k], order) for k in order)
            vectors = _reordered(_rotated(vectors[0], vectors[1], by) + vectors[2:], order)
        if n < 3 or quiet_rounds == 3:
            break
    pairs = _sorted(tuple((a[k][k], *vectors[k]) for k in range(n)))
    return tuple(pair[0] * unit for pair in pairs), tuple(pair[1:] for pair in pairs)


def _orthogonalised(columns: Matrix, m: int) -> Matrix:
    """Hestenes' method: rotates the columns until their first `m` entries are orthogonal."""
    quiet_rounds = np.int32(0)
    for _ in range(_MOST_ROUNDS):
        quiet_rounds += 1
        for order in _ORDERS[len(columns)]:
            x, y = columns[0][:m], columns[1][:m]
            by, tan = _jacobi(_dot(x, x), _dot(x, y), _dot(y, y))
            quiet_rounds = quiet_rounds if tan == 0 else np.int32(0)
            columns = _reordered(_rotated(columns[0], columns[1], by) + columns[2:], order)
        if quiet_rounds == (3 if len(columns) > 2 else 1):
            break
    return columns


def _triangulated(rows: Matrix, n: int) -> tuple[Vector, Matrix]:
    """Givens QR of the first `n` columns. Gives the diagonal of `R`, and the other columns."""
    diagonal: Vector = ()
    for j in static(range(n)):
        for i in static(range(j + 1, len(rows))):
            upper, lower = _rotated(rows[j], rows[i], _givens(rows[j][0], rows[i][0]))
            rows = (*rows[:j], upper, *rows[j + 1 : i], lower, *rows[i + 1 :])
        diagonal = (*diagonal, rows[j][0])
        rows = tuple(row[1:] for row in rows)
    return diagonal, rows


def _rotations(columns: Matrix) -> tuple[Matrix, Vector, Matrix]:
    """The SVD in which `U` and `V` are rotations, so that the last value may be negative."""
    m, n = len(columns[0]), len(columns)
    columns, unit = _rescaled(columns)
    columns = _orthogonalised(_beside_identity(columns, unit), m)
    keyed = _sorted(tuple((-_dot(each[:m], each), *each) for each in columns))
    stretched = _transposed(tuple(each[1 : m + 1] for each in keyed))
    diagonal, left = _triangulated(_beside_identity(stretched, unit), n)
    values = tuple(np.copysign(np.sqrt(-keyed[k][0]), diagonal[k]) * unit for k in range(n))
    return left, values, tuple(each[m + 1 :] for each in keyed)


def svd(columns: Matrix) -> tuple[Matrix, Vector, Matrix]:
    """The left vectors, descending values and right vectors of a matrix no wider than tall."""
    left, values, right = _rotations(columns)
    right = (*right[:-1], _times(right[-1], np.copysign(1, values[-1])))
    return left, tuple(abs(value) for value in values), right


def polar(columns: Matrix) -> tuple[Matrix, Matrix]:
    """The rows of the nearest rotation `R` and of the symmetric `S`, whose product is given."""
    n = len(columns)
    if n == 2:
        ((a, c), (b, d)), _ = _rescaled(columns)
        cos, sin = _givens(a + d, c - b)
        rotation: Matrix = (cos, sin), (-sin, cos)
    else:
        left, _, right = _rotations(columns)
        u, v = _transposed(left), _transposed(right)
        rotation = tuple(tuple(_dot(x, y) for x in u) for y in v)
    half = tuple(tuple(_dot(x, y) * 0.5 for y in columns) for x in rotation)
    stretch = tuple(tuple(half[i][j] + half[j][i] for j in range(n)) for i in range(n))
    return _transposed(rotation), stretch
