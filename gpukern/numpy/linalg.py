"""The standard's `linalg` extension, with NumPy's `norm` and `lstsq`.

Norms and products run on every device. Decompositions and solvers need the device's own library.
"""

from __future__ import annotations

import operator
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.linalg import LinAlgError
from numpy.typing import DTypeLike

from gpukern.arrays import DeviceArray
from gpukern.fusion import fuse
from gpukern.numpy import products, views
from gpukern.numpy.creation import eye, full
from gpukern.numpy.libraries import call_lapack
from gpukern.numpy.operands import ArrayLike, Axes, array_of, arrays_of, operand
from gpukern.numpy.products import cross, matmul, outer, tensordot, vecdot
from gpukern.numpy.views import matrix_transpose

__all__ = [
    "LinAlgError", "cholesky", "cross", "det", "diagonal", "eigh", "eigvalsh", "inv", "lstsq",
    "matmul", "matrix_norm", "matrix_power", "matrix_rank", "matrix_transpose", "norm", "outer",
    "pinv", "qr", "slogdet", "solve", "svd", "svdvals", "tensordot", "trace", "vecdot",
    "vector_norm",
]  # fmt: skip


class EighResult(NamedTuple):
    eigenvalues: DeviceArray
    eigenvectors: DeviceArray


class QRResult(NamedTuple):
    Q: DeviceArray
    R: DeviceArray


class SlogdetResult(NamedTuple):
    sign: DeviceArray
    logabsdet: DeviceArray


class SVDResult(NamedTuple):
    U: DeviceArray
    S: DeviceArray
    Vh: DeviceArray


def norm(
    x: ArrayLike, /, ord: float | str | None = None, axis: Axes = None, keepdims: bool = False
) -> DeviceArray:
    """The norm of vectors or of matrices, by the number of axes; by default, of all elements.

    >>> import gpukern.numpy as xp
    >>> print(xp.linalg.norm(xp.asarray([[3, 4], [5, 12]]), axis=1))
    [ 5. 13.]
    """
    array = operand(x)
    if ord is None:
        return vector_norm(array, axis=axis, keepdims=keepdims)
    axes = tuple(range(array.ndim)) if axis is None else normalize_axis_tuple(axis, array.ndim)
    if len(axes) == 1 and not isinstance(ord, str):
        return vector_norm(array, axis=axis, keepdims=keepdims, ord=ord)
    if len(axes) != 2:
        raise ValueError(f"there is no norm of order {ord!r} over {len(axes)} axes")
    result = matrix_norm(views.moveaxis(array, axes, (-2, -1)), ord=ord)
    return views.expand_dims(result, axes) if keepdims else result


def vector_norm(
    x: ArrayLike, /, *, axis: Axes = None, keepdims: bool = False, ord: float = 2
) -> DeviceArray:
    """`sum(abs(x) ** ord) ** (1 / ord)` over some axes, or its limit for 0 and the infinities."""
    array = operand(x)
    if ord == 2 and axis is None and array.ndim == 1 and array.dtype.char in "fd" and not keepdims:
        return cast("DeviceArray", np.sqrt(array @ array))  # Loops do this, and it needs no trace.
    return cast("DeviceArray", _vector_norm(array, axis, keepdims, ord))


def matrix_norm(
    x: ArrayLike, /, *, keepdims: bool = False, ord: float | str = "fro"
) -> DeviceArray:
    """A norm over the last two axes. "nuc", 2 and -2 need the singular values."""
    if ord == "fro":
        return vector_norm(x, axis=(-2, -1), keepdims=keepdims)
    if ord in ("nuc", 2, -2):
        sizes = svdvals(x)
    elif ord in (1, -1, np.inf, -np.inf):
        sizes = vector_norm(x, axis=-2 if ord in (1, -1) else -1, ord=1)
    else:
        raise ValueError(f"there is no matrix norm of order {ord!r}")
    result = vector_norm(sizes, axis=-1, ord=1 if isinstance(ord, str) else ord * np.inf)
    return result[..., None, None] if keepdims else result


def diagonal(x: ArrayLike, /, *, offset: int = 0) -> DeviceArray:
    """A diagonal of each matrix, as a read-only view."""
    return views.diagonal(x, offset, -2, -1)


def trace(x: ArrayLike, /, *, offset: int = 0, dtype: DTypeLike | None = None) -> DeviceArray:
    """The sum along a diagonal of each matrix."""
    return products.trace(x, offset, -2, -1, dtype)


def matrix_power(x: ArrayLike, n: int, /) -> DeviceArray:
    """Each matrix multiplied by itself. A negative power needs the inverse."""
    array, n = array_of(x), operator.index(n)
    if array.ndim < 2 or array.shape[-1] != array.shape[-2]:
        raise LinAlgError(f"the last two axes must be square, and the shape is {array.shape}")
    if n < 0:
        return matrix_power(inv(array), -n)
    if n < 2:
        power = array if n else eye(array.shape[-1], dtype=array.dtype, device=array.device)
        return full(array.shape, power)
    even = matrix_power(matmul(array, array), n // 2)
    return matmul(even, array) if n % 2 else even


def cholesky(x: ArrayLike, /, *, upper: bool = False) -> DeviceArray:
    """The triangular factor of each positive definite matrix."""
    if upper:
        return cholesky(matrix_transpose(x)).mT
    return cast("DeviceArray", call_lapack("cholesky", array_of(x)))


def det(x: ArrayLike, /) -> DeviceArray:
    """The determinant of each matrix."""
    return cast("DeviceArray", call_lapack("det", array_of(x)))


def slogdet(x: ArrayLike, /) -> SlogdetResult:
    """The sign of each determinant, and the logarithm of its magnitude."""
    return SlogdetResult(*call_lapack("slogdet", array_of(x)))


def eigh(x: ArrayLike, /) -> EighResult:
    """The eigenvalues of each Hermitian matrix in ascending order, and its eigenvectors."""
    return EighResult(*call_lapack("eigh", array_of(x)))


def eigvalsh(x: ArrayLike, /) -> DeviceArray:
    """The eigenvalues of each Hermitian matrix, in ascending order."""
    return cast("DeviceArray", call_lapack("eigvalsh", array_of(x)))


def inv(x: ArrayLike, /) -> DeviceArray:
    """The inverse of each matrix."""
    return cast("DeviceArray", call_lapack("inv", array_of(x)))


def solve(x1: ArrayLike, x2: ArrayLike, /) -> DeviceArray:
    """The `x` for which `x1 @ x` is `x2`, a vector or a stack of matrices."""
    return cast("DeviceArray", call_lapack("solve", *arrays_of(x1, x2)))


def lstsq(x1: ArrayLike, x2: ArrayLike, /, rcond: float | None = None) -> tuple[DeviceArray, ...]:
    """The least-squares solution, its residuals, and the rank and singular values of `x1`."""
    return tuple(call_lapack("lstsq", *arrays_of(x1, x2), rcond=rcond))


def qr(x: ArrayLike, /, mode: str = "reduced") -> QRResult:
    """The orthonormal and triangular factors of each matrix, "reduced" or "complete"."""
    if mode not in ("reduced", "complete"):
        raise NotImplementedError(f"mode must be 'reduced' or 'complete', not {mode!r}")
    return QRResult(*call_lapack("qr", array_of(x), mode=mode))


def svd(x: ArrayLike, /, full_matrices: bool = True) -> SVDResult:
    """The singular value decomposition of each matrix."""
    return SVDResult(*call_lapack("svd", array_of(x), full_matrices=full_matrices))


def svdvals(x: ArrayLike, /) -> DeviceArray:
    """The singular values of each matrix, in descending order."""
    return cast("DeviceArray", call_lapack("svd", array_of(x), compute_uv=False))


def matrix_rank(x: ArrayLike, /, *, rtol: ArrayLike = None) -> DeviceArray:
    """How many singular values of each matrix exceed `rtol` times its largest."""
    array = array_of(x)
    return cast("DeviceArray", _is_significant(array, svdvals(array), rtol).sum(-1))


def pinv(x: ArrayLike, /, *, rtol: ArrayLike = None) -> DeviceArray:
    """The pseudo-inverse of each matrix, without the singular values that `matrix_rank` omits."""
    array = array_of(x)
    u, values, vh = svd(array, full_matrices=False)
    inverses: Any = np.where(_is_significant(array, values, rtol), 1 / values, 0)
    return matmul(u * inverses[..., None, :], vh).conj().mT


def _is_significant(x: DeviceArray, values: DeviceArray, rtol: ArrayLike) -> Any:
    if rtol is None:
        rtol = max(x.shape[-2:]) * np.finfo(values.dtype).eps
    return values > values[..., :1] * arrays_of(x, rtol)[1][..., None]


@fuse
def _vector_norm(x: Any, axis: Axes, keepdims: bool, order: float) -> Any:
    x = x * 1.0 if x.dtype.kind in "biu" else x
    if order == 2:
        squares = x.real**2 + x.imag**2 if x.dtype.kind == "c" else x * x
        return np.sqrt(squares.sum(axis, keepdims=keepdims))
    sizes = abs(x)
    if order == np.inf:
        return sizes.max(axis, keepdims=keepdims) if x.size else sizes.sum(axis, keepdims=keepdims)
    if order == -np.inf:
        return sizes.min(axis, keepdims=keepdims)
    if order == 0:
        return np.sum(sizes != 0, axis, sizes.dtype, keepdims=keepdims)
    return np.sum(sizes ** float(order), axis, keepdims=keepdims) ** (1 / float(order))
