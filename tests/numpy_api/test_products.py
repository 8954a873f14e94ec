"""Matrix products by each of their routes, and the linear algebra that a library does."""

from unittest import mock

import numpy as np
import pytest

import gpukern as gk
import gpukern.numpy as xp
from gpukern.numpy import libraries
from gpukern.runtime import profiling
from tests.numpy_api.comparison import assert_matches, on_the_device


def whole_numbers(shape, dtype):
    """Their products and sums are exact in any order."""
    random = np.random.default_rng(shape)
    values = random.integers(-3, 4, shape) + 1j * random.integers(-3, 4, shape)
    return (values if np.dtype(dtype).kind == "c" else values.real.astype(int)).astype(dtype)


def check_product(a, b, view=lambda x: x):
    d, e = view(gk.to_device(a)), view(gk.to_device(b))
    with on_the_device():
        found = d @ e
    np.testing.assert_array_equal(found.numpy(), view(a) @ view(b), strict=True)


@pytest.fixture
def without_blas():
    with mock.patch.object(libraries, "has_blas", return_value=False):
        yield


@pytest.mark.usefixtures("without_blas")
def test_tiles_with_ragged_edges(target):
    check_product(whole_numbers((2, 70, 19), "f4"), whole_numbers((19, 65), "f4"))


@pytest.mark.usefixtures("without_blas")
@pytest.mark.only_on("sanitizer")
@pytest.mark.parametrize("dtype", [bool, "i1", "u8", "f2", "c8"])
@pytest.mark.parametrize("rows", [3, 9], ids=["fused", "tiled"])
def test_every_kind_of_number(target, dtype, rows):
    check_product(whole_numbers((rows, 40), dtype), whole_numbers((40, 10), dtype))


@pytest.mark.only_on("cpu")
@pytest.mark.parametrize("dtype", ["i4", "f8"], ids=["kernels", "blas"])
@pytest.mark.parametrize(
    "shapes", [[(3, 1, 9, 5), (2, 5, 11)], [(5,), (2, 5, 11)], [(50, 3, 3), (50, 3, 3)]]
)
def test_batches_broadcast_with_any_strides(target, dtype, shapes):
    a, b = whole_numbers(shapes[0], dtype), whole_numbers(shapes[1], "i2")
    check_product(a, b, lambda x: x[..., ::-1])


@pytest.mark.only_on("sanitizer")
def test_bfloat16_is_summed_in_float32(target):
    a = np.ones((9, 600), xp.bfloat16)
    assert xp.finfo(a).eps == 2**-7
    assert (gk.to_device(a) @ gk.to_device(a.T)).tolist() == (a @ a.T).tolist() == [[600] * 9] * 9


def test_the_cpu_uses_blas_and_copies_nothing(on_cpu):
    d = gk.to_device(a := whole_numbers((20, 20), "f8"))
    with profiling.Profile() as profile:
        found = d @ d.T, xp.dot(d, d[0])
    assert profile.totals == {}
    assert_matches(found, (a @ a.T, a @ a[0]))


@pytest.mark.only_on("ptx", "amdgpu")
def test_cupy_is_lent_the_arrays_themselves(target):
    import cupy

    d = gk.to_device(whole_numbers((4, 6), "f4"))
    with (
        mock.patch.object(libraries, "_cupy_loads", return_value=True),
        mock.patch.object(cupy, "matmul") as matmul,
    ):
        result = d @ d.T
    lent = *matmul.call_args.args, matmul.call_args.kwargs["out"]
    for theirs, ours in zip(lent, (d, d.T, result), strict=True):
        assert (theirs.data.ptr, theirs.strides) == (ours._view.address, ours.strides)
        assert theirs.device.id == d.device.ordinal


@pytest.mark.parametrize(
    "subscripts",
    ["ij,jk", "ij,jk->ki", "ij,jk,kl->il", "ij,ij", "ii->i", "ij->", "...j,j...->...", "ij,kl->jl"],
)
@pytest.mark.only_on("sanitizer")
def test_einsum(target, subscripts):
    operands = [whole_numbers((3, 3), "f8") + n for n in range(subscripts.count(",") + 1)]
    assert_matches(xp.einsum(subscripts, *operands), np.einsum(subscripts, *operands))


SOLVED = {
    "cholesky": lambda xp, a: (xp.linalg.cholesky(a), xp.linalg.cholesky(a, upper=True)),
    "det": lambda xp, a: (xp.linalg.det(a), *xp.linalg.slogdet(a)),
    "eigh": lambda xp, a: (xp.linalg.eigvalsh(a), abs(xp.linalg.eigh(a).eigenvectors)),
    "inv": lambda xp, a: (xp.linalg.inv(a), xp.linalg.matrix_power(a, -2)),
    "solve": lambda xp, a: (xp.linalg.solve(a, a[0]), xp.linalg.lstsq(a[:, :2], a[0])[0]),
    "qr": lambda xp, a: xp.linalg.qr(a[:, :2]),
    "svd": lambda xp, a: (*xp.linalg.svd(a[:2], full_matrices=False), xp.linalg.svdvals(a)),
    "pinv": lambda xp, a: (xp.linalg.pinv(a[:2]), xp.linalg.matrix_rank(a[[0, 1, 0]])),
    "norm": lambda xp, a: [xp.linalg.norm(a, order) for order in ("nuc", 2, -2, 1, -np.inf)],
}


@pytest.mark.only_on("sanitizer")
@pytest.mark.parametrize("name", SOLVED)
def test_lapack(target, name):
    a = whole_numbers((3, 3), "c16")
    a = a @ a.conj().T + np.eye(3)
    assert_matches(SOLVED[name](xp, gk.to_device(a)), SOLVED[name](np, a))


@pytest.mark.only_on("spir")
def test_a_device_without_lapack_says_so(target):
    with pytest.raises(NotImplementedError, match=r"inv needs LAPACK.*np.linalg.inv on x.numpy"):
        xp.linalg.inv(xp.eye(2))


def test_einsum_makes_no_needless_outer_product(on_cpu):
    """From left to right, this would take 8 TB."""
    a = whole_numbers((1000, 1000), "f8")
    assert_matches(xp.einsum("ai,bj,ij->ab", a, a, a), a @ a @ a.T)
