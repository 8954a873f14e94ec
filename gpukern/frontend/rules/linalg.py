"""`np.linalg`'s solvers and decompositions, and `gk.polar`: their arguments and their results.

The algorithms are in the library. Most take and give a matrix as a tuple of tuples.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from gpukern import language
from gpukern.errors import CompileError, ShapeError
from gpukern.frontend.rules.array_arguments import as_flag
from gpukern.frontend.terms import (
    Literal,
    Static,
    Term,
    Tuple,
    fields_of,
    leaves,
)
from gpukern.frontend.terms.conversions import cast
from gpukern.frontend.terms.emitter import Emitter, Rule
from gpukern.frontend.terms.promotion import Kind
from gpukern.frontend.terms.small_arrays import (
    Items,
    as_items,
    computed,
    elements,
    nested_items,
    new_array,
)
from gpukern.library import elimination, jacobi
from gpukern.types import FLOAT32, FLOAT64, Complex, Scalar

_LARGEST_ELIMINATED = 12
_LARGEST_DIAGONALISED = 4
_TRUE, _FALSE, _LOWER = Literal(True), Literal(False), Static("L")


def _floats(emitter: Emitter, term: Term, what: str) -> tuple[Items, Scalar]:
    """The elements of an operand, and the float type that it is computed in."""
    items, element = elements(emitter, term, what)
    if isinstance(element, Complex):
        raise CompileError(
            f"{what} takes only real matrices in a kernel, not {element}",
            hint="Write A + iB as the real matrix [[A, -B], [B, A]], or call it before the launch.",
        )
    if element.is_half:
        problem = f"{what}: array type {element} is unsupported in linalg"
        raise CompileError(problem, hint="Convert it with .astype(np.float32).")
    return items, element if element.is_float else emitter.promotion.default_float


def _matrix(
    emitter: Emitter, term: Term, what: str, limit: int, square: bool = True
) -> tuple[Items, Scalar]:
    """`_floats` for one matrix, of at most `limit` rows and columns."""
    items, element = _floats(emitter, term, what)
    if items.ndim < 2:
        problem = f"{items.ndim}-dimensional array given. Array must be at least two-dimensional"
        raise ShapeError(f"{what}: {problem}", hint="Pass a matrix, such as a[i] of a 3-d array.")
    _refuse_stack(items, what)
    if square and items.shape[0] != items.shape[1]:
        problem = f"Last 2 dimensions of the array must be square, not {items.shape}"
        raise ShapeError(f"{what}: {problem}", hint="Take a square part of it, as in a[:3, :3].")
    if max(items.shape) > limit or not items.size:
        raise CompileError(
            f"{what} takes matrices from 1 x 1 to {limit} x {limit} in a kernel, "
            f"not {items.shape[0]} x {items.shape[1]}",
            hint="Call it before the launch, on the whole stack, and pass the result.",
        )
    return items, element


def _refuse_stack(items: Items, what: str) -> None:
    if items.ndim > 2:
        raise CompileError(
            f"{what} takes one matrix in a kernel, not a stack of shape {items.shape}",
            hint="Give each thread one matrix, as in a[i], or loop over them.",
        )


def _rows(emitter: Emitter, items: Items, element: Scalar) -> Tuple:
    kind = Kind(element)
    return Tuple(tuple(Tuple(tuple(cast(emitter, x, kind) for x in row)) for row in items))


def _items(emitter: Emitter, result: Term) -> Items:
    return nested_items(emitter, result, "a result")


def _results(emitter: Emitter, function: Callable[..., Any], rows: Tuple) -> list[Items]:
    results = emitter.library(function, rows)
    assert isinstance(results, Tuple)
    return [_items(emitter, each) for each in results.items]


def _require(emitter: Emitter, condition: Term, message: str) -> None:
    emitter.require(leaves(condition)[0], np.linalg.LinAlgError, message)


def _named(example: tuple[Any, ...], *items: Term) -> Tuple:
    """A named tuple of the class of one that NumPy gave. Those classes have no public name."""
    return Tuple(items, fields_of(type(example)))


def _mirrored(items: Items) -> Items:
    """The symmetric matrix with this lower triangle."""
    return np.where(np.tri(len(items), dtype=bool), items, items.T)


def _det(emitter: Emitter, a: Term) -> Term:
    items, element = _matrix(emitter, a, "np.linalg.det()", _LARGEST_ELIMINATED)
    return emitter.library(elimination.det, _rows(emitter, items, element))


def _solution(emitter: Emitter, matrix: Items, right: Items, element: Scalar) -> Term:
    columns = right if right.ndim == 2 else right[:, None]
    if len(matrix) <= elimination.LARGEST_UNROLLED:
        rows = _rows(emitter, np.hstack((matrix, columns)), element)
        x, is_regular = _results(emitter, elimination.solve, rows)
        _require(emitter, is_regular.item(), "Singular matrix")
        return computed(emitter, x.reshape(right.shape), element)
    a, b = new_array(emitter, matrix, element), new_array(emitter, columns, element)
    _require(emitter, emitter.library(elimination.solve_in_place, a, b), "Singular matrix")
    return computed(emitter, _items(emitter, b).reshape(right.shape), element)


def _inv(emitter: Emitter, a: Term) -> Term:
    items, element = _matrix(emitter, a, "np.linalg.inv()", _LARGEST_ELIMINATED)
    identity = as_items(map(Literal, np.eye(len(items)).ravel().tolist()), items.shape)
    return _solution(emitter, items, identity, element)


def _solve(emitter: Emitter, a: Term, b: Term) -> Term:
    what = "np.linalg.solve()"
    matrix, element = _matrix(emitter, a, what, _LARGEST_ELIMINATED)
    right, other = _floats(emitter, b, what)
    _refuse_stack(right, what)
    if right.shape[:1] != matrix.shape[:1]:
        raise ShapeError(
            f"{what}: Input operand 1 has a mismatch in its core dimension 0 "
            f"(shapes {matrix.shape} and {right.shape})",
            hint="b must be a vector or a matrix with as many rows as a.",
        )
    element = FLOAT32 if element is other is FLOAT32 else FLOAT64
    return _solution(emitter, matrix, right, element)


def _cholesky(emitter: Emitter, a: Term, /, *, upper: Term = _FALSE) -> Term:
    items, element = _matrix(emitter, a, "np.linalg.cholesky()", _LARGEST_ELIMINATED)
    is_upper = as_flag(upper, "upper")
    lower = (items.T if is_upper else items).copy()
    lower[np.triu_indices(len(items), 1)] = Literal(0)
    factor = new_array(emitter, lower, element)
    is_positive = emitter.library(elimination.cholesky, factor)
    _require(emitter, is_positive, "Matrix is not positive definite")
    return computed(emitter, _items(emitter, factor).T, element) if is_upper else factor


def _eigenpairs(emitter: Emitter, a: Term, triangle: Term, what: str) -> tuple[Term, Term]:
    items, element = _matrix(emitter, a, what, _LARGEST_DIAGONALISED)
    if not (isinstance(triangle, Static) and triangle.value in ("L", "U", "l", "u")):
        raise CompileError(f"{what}: UPLO argument must be 'L' or 'U'")
    lower = items.T if triangle.value in "Uu" else items
    matrix = _rows(emitter, _mirrored(lower), element)
    if len(items) > 2:  # NumPy has a formula for smaller ones, which never raises
        is_valid = emitter.library(jacobi.has_no_nan, matrix)
        _require(emitter, is_valid, "Eigenvalues did not converge: the matrix holds a NaN")
    values, vectors = _results(emitter, jacobi.eigh, matrix)
    return computed(emitter, values, element), computed(emitter, vectors.T, element)


def _eigh(emitter: Emitter, a: Term, UPLO: Term = _LOWER) -> Term:
    return _named(np.linalg.eigh(np.eye(1)), *_eigenpairs(emitter, a, UPLO, "np.linalg.eigh()"))


def _eigvalsh(emitter: Emitter, a: Term, UPLO: Term = _LOWER) -> Term:
    return _eigenpairs(emitter, a, UPLO, "np.linalg.eigvalsh()")[0]


def _decomposed(emitter: Emitter, items: Items, element: Scalar) -> tuple[Items, Term, Items]:
    """The full `U`, `S` and `Vh`. A wide matrix is decomposed as its transpose."""
    is_wide = items.shape[0] < items.shape[1]
    columns = _rows(emitter, items if is_wide else items.T, element)
    is_valid = emitter.library(jacobi.has_no_nan, columns)
    _require(emitter, is_valid, "SVD did not converge: the matrix holds a NaN")
    left, values, right = _results(emitter, jacobi.svd, columns)
    if is_wide:
        left, right = right, left
    return left.T, computed(emitter, values, element), right


def _svd(
    emitter: Emitter,
    a: Term,
    full_matrices: Term = _TRUE,
    compute_uv: Term = _TRUE,
    hermitian: Term = _FALSE,
) -> Term:
    is_symmetric = as_flag(hermitian, "hermitian")
    items, element = _matrix(emitter, a, "np.linalg.svd()", _LARGEST_DIAGONALISED, is_symmetric)
    u, values, vh = _decomposed(emitter, _mirrored(items) if is_symmetric else items, element)
    if not as_flag(compute_uv, "compute_uv"):
        return values
    if not as_flag(full_matrices, "full_matrices"):
        u, vh = u[:, : min(items.shape)], vh[: min(items.shape)]
    left, right = computed(emitter, u, element), computed(emitter, vh, element)
    return _named(np.linalg.svd(np.eye(1)), left, values, right)


def _svdvals(emitter: Emitter, x: Term, /) -> Term:
    matrix = _matrix(emitter, x, "np.linalg.svdvals()", _LARGEST_DIAGONALISED, square=False)
    return _decomposed(emitter, *matrix)[1]


def _polar(emitter: Emitter, matrix: Term, /) -> Term:
    items, element = _matrix(emitter, matrix, "gk.polar()", _LARGEST_DIAGONALISED)
    factors = _results(emitter, jacobi.polar, _rows(emitter, items.T, element))
    return Tuple(tuple(computed(emitter, each, element) for each in factors))


LINALG: dict[object, Rule] = {
    np.linalg.det: _det,
    np.linalg.inv: _inv,
    np.linalg.solve: _solve,
    np.linalg.cholesky: _cholesky,
    np.linalg.eigh: _eigh,
    np.linalg.eigvalsh: _eigvalsh,
    np.linalg.svd: _svd,
    np.linalg.svdvals: _svdvals,
    language.polar: _polar,
}
