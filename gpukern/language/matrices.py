"""Functions of small matrices that simulations need and NumPy lacks. They work in Python too."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray


def polar(F: ArrayLike, /) -> tuple[NDArray[np.floating[Any]], NDArray[np.floating[Any]]]:
    """The polar decomposition `F = R @ S`: the rotation nearest to `F`, and a symmetric matrix.

    The determinant of `R` is always 1. If `F` reflects, the eigenvalue of `S` that is smallest in
    size is negative. An entry that is not finite makes both results NaN. A kernel takes one matrix
    of up to 4 x 4; Python takes any size, and stacks.

    >>> R, S = polar(np.array([[0.0, -3.0], [2.0, 0.0]]))
    >>> R.round(6) + 0
    array([[ 0., -1.],
           [ 1.,  0.]])
    >>> S.round(6) + 0
    array([[2., 0.],
           [0., 3.]])
    """
    given = np.asarray(F)
    if given.dtype.kind not in "biu" and given.dtype not in (np.float32, np.float64):
        raise TypeError(f"polar() needs float32, float64 or integers, not {given.dtype}")
    if given.ndim < 2 or given.shape[-1] != given.shape[-2]:
        raise np.linalg.LinAlgError("Last 2 dimensions of the array must be square")
    is_finite = np.isfinite(given).all(axis=(-2, -1), keepdims=True)
    matrix = np.where(is_finite, given, 0).astype(np.float64)
    u, _, vt = np.linalg.svd(matrix)
    u[..., -1:] *= np.sign(np.linalg.det(u @ vt))[..., None, None]
    rotation = np.where(is_finite, u @ vt, np.nan)
    half = rotation.swapaxes(-2, -1) @ matrix / 2
    dtype = given.dtype if given.dtype.kind == "f" else np.dtype(np.float64)
    return rotation.astype(dtype), (half + half.swapaxes(-2, -1)).astype(dtype)
