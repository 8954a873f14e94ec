"""The symmetric eigenproblem, the SVD and the polar decomposition, by Jacobi's method.

Plane rotations drive the off-diagonal entries to zero (Golub and Van Loan, "Matrix Computations",
chapter 8). The factors are products of rotations, so they are orthogonal whatever the rank, and no
entry is ever squared. Each function overwrites the matrix that it is given. An entry that is not
finite makes every result NaN.
"""

from typing import Any, NamedTuple

import numpy as np

from gpukern.language.scalars import fma
from gpukern.library.formats import Array, Float

_MAX_SWEEPS = 30
"""Only a bound on the time. Convergence is quadratic, and takes about three sweeps."""


class Rotation(NamedTuple):
    cos: Float
    sin: Float


def _span(start: int, stop: int) -> tuple[int, ...]:
    """A range whose loop is unrolled, so that the matrices stay in registers."""
    return tuple(range(start, stop))


def _turn(x: Float, y: Float, by: Rotation) -> tuple[Float, Float]:
    return fma(by.cos, x, by.sin * y), fma(by.cos, y, -by.sin * x)


def _rotate(x: Array, y: Array, by: Rotation) -> None:
    """Rotates two rows, or two columns."""
    for k in _span(0, len(x)):
        x[k], y[k] = _turn(x[k], y[k], by)


def _normalised(cos: Float, sin: Float) -> Rotation:
    """One Newton step towards `cos² + sin² = 1`. It halves the error of a decomposition."""
    shortfall = fma(sin, sin, fma(cos, cos, -1)) * -0.5
    return Rotation(fma(shortfall, cos, cos), fma(shortfall, sin, sin))


def _givens(x: Float, y: Float) -> Rotation:
    """The rotation that turns `(x, y)` onto the positive x axis."""
    is_steep = abs(y) > abs(x)
    larger, smaller = (y, x) if is_steep else (x, y)
    larger = larger if larger != 0 else x.dtype.type(1)
    ratio = smaller / larger
    major = np.copysign(1 / np.sqrt(fma(ratio, ratio, 1)), larger)
    minor = ratio * major
    cos, sin = (minor, major) if is_steep else (major, minor)
    return _normalised(cos, sin)


def _jacobi(a: Float, b: Float, d: Float) -> tuple[Rotation, Float, Float]:
    """The smallest rotation that makes `[[a, b], [b, d]]` diagonal, and that diagonal."""
    zeta = (a - d) / (2 * b)
    tan = 1 / (zeta + np.copysign(np.sqrt(fma(zeta, zeta, 1)), zeta))
    tan = tan if b != 0 else b
    cos = 1 / np.sqrt(fma(tan, tan, 1))
    return _normalised(cos, tan * cos), fma(tan, b, a), fma(-tan, b, d)


def _annihilate(a: Array, ut: Array | None, vt: Array, p: int, q: int) -> None:
    """Makes `a[p, q]` and `a[q, p]` zero, keeping `U a Vᵀ`. Without `ut`, `a` is symmetric."""
    above, below = a[p, q], a[q, p]
    # Between equal values, rounding errors alone would call for large rotations, sweep after sweep.
    if abs(above) + abs(below) <= np.finfo(a.dtype).eps * min(abs(a[p, p]), abs(a[q, q])):
        above = below = a.dtype.type(0)
    if ut is None:
        right, first, second = _jacobi(a[p, p], below, a[q, q])
        left = right
    else:
        symmetrising = _givens(a[p, p] + a[q, q], below - above)
        first, off = _turn(a[p, p], below, symmetrising)
        _, second = _turn(above, a[q, q], symmetrising)
        right, first, second = _jacobi(first, off, second)
        left = _compose(symmetrising, right)
        _rotate(ut[p], ut[q], left)
    _rotate(vt[p], vt[q], right)
    for k in _span(0, len(a)):
        if k != p and k != q:
            a[p, k], a[q, k] = _turn(a[p, k], a[q, k], left)
            a[k, p], a[k, q] = _turn(a[k, p], a[k, q], right)
    a[p, p], a[q, q] = first, second
    a[p, q] = a[q, p] = 0


def _compose(first: Rotation, second: Rotation) -> Rotation:
    return _normalised(*_turn(first.cos, first.sin, Rotation(second.cos, -second.sin)))


def _is_diagonal(a: Array) -> Any:
    """Whether each entry is negligible beside the diagonal of its row and column, or NaN."""
    epsilon, tiny = np.finfo(a.dtype).eps, np.finfo(a.dtype).smallest_normal
    remains = np.False_
    for p in _span(0, len(a)):
        for q in _span(p + 1, len(a)):
            bound = epsilon / 2 * (abs(a[p, p]) + abs(a[q, q])) + tiny
            remains |= abs(a[p, q]) + abs(a[q, p]) > bound
    return ~remains


def _diagonalise(a: Array, ut: Array | None, vt: Array) -> None:
    for _ in range(_MAX_SWEEPS) if len(a) > 2 else (0,):
        for p in _span(0, len(a)):
            for q in _span(p + 1, len(a)):
                _annihilate(a, ut, vt, p, q)
        if _is_diagonal(a):
            break


def _rescale(a: Array) -> Float:
    """Scales `a` by a power of two, away from overflow and underflow. Gives what undoes that.

    Both are NaN unless every entry is finite.
    """
    real, large = a.dtype.type, 2.0 ** (np.finfo(a.dtype).maxexp // 2 - 4)
    largest = np.abs(a).max()
    scale, inverse = (real(1 / 16), real(16)) if largest > large else (real(large), real(1 / large))
    a *= scale + 0 * largest
    return inverse + 0 * largest


def _identity(n: int, unit: Float) -> Array:
    """The identity matrix, or NaNs if `unit` is one."""
    return np.eye(n, dtype=unit.dtype) + 0 * unit


def _two_sided(a: Array, unit: Float) -> tuple[Array, Array]:
    """Makes `a` diagonal, with any signs and order, and gives the rotations `Uᵀ` and `Vᵀ`.

    This is Kogbetliantz's method. A QR factorisation comes first: it leaves a square, and without
    it convergence is only linear at repeated singular values.
    """
    m, n = a.shape
    ut, vt = _identity(m, unit), _identity(n, unit)
    if (m, n) != (2, 2):
        for j in _span(0, n):
            for i in _span(j + 1, m):
                rotation = _givens(a[j, j], a[i, j])
                _rotate(a[j], a[i], rotation)
                _rotate(ut[j], ut[i], rotation)
                a[i, j] = 0
    _diagonalise(a[:n], ut, vt)
    return ut, vt


def _sort(keys: Array, *matrices: Array) -> None:
    """Puts `keys` in ascending order, and the matrices' rows with them. Equal keys keep theirs."""
    for end in _span(1, len(keys))[::-1]:
        for i in _span(0, end):
            if keys[i + 1] < keys[i]:
                keys[i], keys[i + 1] = keys[i + 1], keys[i]
                for m in matrices:
                    for k in _span(0, m.shape[1]):
                        m[i, k], m[i + 1, k] = m[i + 1, k], m[i, k]


def has_no_nan(a: Array) -> Any:
    return (a == a).all()


def eigh(a: Array) -> tuple[Array, Array]:
    """The ascending eigenvalues of a symmetric matrix, and its eigenvectors as rows."""
    unit = _rescale(a)
    vt = _identity(len(a), unit)
    _diagonalise(a, None, vt)
    values = np.diag(a) * unit
    _sort(values, vt)
    return values, vt


def svd(a: Array) -> tuple[Array, Array, Array]:
    """`Uᵀ`, the descending singular values and `Vᵀ`, for a matrix that is not wider than tall."""
    unit = _rescale(a)
    ut, vt = _two_sided(a, unit)
    for i in _span(0, len(vt)):
        ut[i] *= np.copysign(1, a[i, i])
    keys = -np.abs(np.diag(a))
    _sort(keys, ut, vt)
    return ut, keys * -unit, vt


def polar(f: Array) -> tuple[Array, Array]:
    """The rotation `R` nearest to `f`, and the symmetric `S` with `f = R S`."""
    a = f.copy()
    unit = _rescale(a)
    if len(a) == 2:
        cos, sin = _givens(a[0, 0] + a[1, 1], a[1, 0] - a[0, 1])
        rotation = np.array(((cos, -sin), (sin, cos)))
    else:
        ut, vt = _two_sided(a, unit)
        # U and V are rotations. A reflection stays in S, on the axis that is stretched least.
        signs = np.copysign(1, np.diag(a))
        least, parity = np.abs(np.diag(a)).argmin(), signs.prod()
        for i in _span(0, len(a)):
            ut[i] *= signs[i] * parity if i == least else signs[i]
        rotation = ut.T @ vt
    half = rotation.T @ f / 2
    return rotation, half + half.T
