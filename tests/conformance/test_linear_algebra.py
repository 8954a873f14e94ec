"""`np.linalg` and `gk.polar` in kernels, against NumPy."""

import numpy as np
import pytest

import gpukern as gk
from tests.conformance.rows import awkward, in_kernel

F32, F64 = np.float32, np.float64
TOLERANCE = {F32: 2e-6, F64: 4e-15}


def transposed(a):
    return a.swapaxes(-2, -1)


def orthogonal(rng, n):
    """A rotation or a reflection."""
    return np.linalg.qr(rng.normal(size=(n, n)))[0] * rng.choice([-1, 1], n)


def assert_close(actual, expected, tolerance, scale=1):
    """Item by item of two stacks, relative to that item's `scale`."""
    errors = abs(actual.astype(F64) - expected).reshape(len(actual), -1).max(axis=1)
    wrong = np.flatnonzero(~(errors <= tolerance * scale))
    assert not wrong.size, f"items {wrong} are out by {(errors / scale)[wrong]}"


def assert_orthonormal(columns, tolerance):
    wide = columns.astype(F64)
    assert_close(transposed(wide) @ wide, np.eye(wide.shape[-1]), tolerance)


def hard_matrices(shape, dtype, symmetric=False):
    """Repeated, zero and tiny singular values, reflections, exact structure, and every scale."""
    rng, (m, n), info = np.random.default_rng(0), shape, np.finfo(dtype)
    spectra = [(1, 1, 1, 1), (2, 2, 1, 1), (2, 1, 1, 1), (1, 1, 0, 0), (1, 0, 0, 0)]
    spectra += [(1, -1, 1, -1), (1, 1e-3, 1e-6, 1e-30), 1 + 4 * info.eps * np.arange(4)]
    found = [np.eye(m, n), np.zeros(shape), np.ones(shape), -np.eye(m, n), np.eye(m, n)[::-1]]
    found += [np.eye(m, n, 1), np.arange(m * n).reshape(shape), *rng.normal(size=(8, m, n))]
    for spectrum in spectra:
        middle, left = np.eye(m, n) * spectrum[:n], orthogonal(rng, m)
        found += [middle[::-1, ::-1], left @ middle @ (left if symmetric else orthogonal(rng, n)).T]
    scales = info.max / 8, info.max**0.5, info.tiny**0.5, info.tiny / info.eps
    found += [rng.uniform(-1, 1, shape) * float(scale) for scale in scales]
    found.append(rng.normal(size=shape) * np.logspace(-18, 18, n))
    stack = np.array(found, dtype)
    return np.where(np.tri(n, dtype=bool), stack, transposed(stack)) if symmetric else stack


def norms(a):
    return np.linalg.svdvals(a.astype(F64))[:, 0] + np.finfo(a.dtype).tiny


# Determinants and linear systems


def eliminate(a, b):
    return np.linalg.det(a), np.linalg.inv(a), np.linalg.solve(a, b)


def det_and_solve(a, b):
    return np.linalg.det(a), np.linalg.solve(a, b)


def determinant(a):
    return (np.linalg.det(a),)


def assert_as_numpy(function, stacks, tolerance):
    """Relative to the largest entry of each result."""
    expected = zip(*map(function, *stacks), strict=True)
    for actual, wanted in zip(in_kernel(function, *stacks), expected, strict=True):
        assert_close(actual, wanted, tolerance, abs(np.reshape(wanted, (len(actual), -1))).max(1))


def assert_solves(function, n, columns, dtype):
    rng = np.random.default_rng(n)
    a = [orthogonal(rng, n) * rng.uniform(1, 3, n) @ orthogonal(rng, n) for _ in range(5)]
    shift = np.roll(np.eye(n), 1, axis=0)
    a += [np.eye(n)[::-1], shift, shift + 1e-20 * np.eye(n)]  # zero and tiny pivots
    a, b = np.array(a, dtype), rng.normal(size=(len(a), n, *columns)).astype(dtype)
    before = a.copy(), b.copy()
    assert_as_numpy(function, (a, b), 2 * TOLERANCE[dtype])
    np.testing.assert_array_equal(a, before[0])
    np.testing.assert_array_equal(b, before[1])
    a[1, -1] = a[1, 0] if n > 1 else 0
    with pytest.raises(np.linalg.LinAlgError, match="Singular matrix") as caught:
        in_kernel(function, a, b)
    assert isinstance(caught.value, gk.KernelError)
    assert caught.value.lineno == function.__code__.co_firstlineno + 1


def test_det_inv_and_solve(target):
    assert_solves(eliminate, 3, (), F32)


@pytest.mark.parametrize(
    ("function", "n", "columns", "dtype"),
    [(eliminate, 1, (), F32), (det_and_solve, 5, (), F64), (det_and_solve, 7, (2,), F32)],
)
def test_systems_of_other_sizes(on_cpu, function, n, columns, dtype):
    assert_solves(function, n, columns, dtype)


def test_the_largest_system(on_cpu):
    @gk.kernel
    def solve(a, b):
        b[:] = np.linalg.solve(a, b)

    rng = np.random.default_rng(0)
    a, b = orthogonal(rng, 12), rng.normal(size=12)
    expected = np.linalg.solve(a, b)
    solve[1, 1](a, b)
    np.testing.assert_allclose(b, expected, rtol=0, atol=1e-14)


SINGULAR = [
    np.zeros((3, 3)),
    np.arange(1, 10).reshape(3, 3),
    [[0.1, 0.7, 0.3], [0.9, 0.2, 0.6], [0.1, 0.7, 0.3]],
    [[0, 1, 2], [0, 3, 4], [0, -5, 7]],
]


def test_singular_matrices_raise(target):
    for matrix in SINGULAR:
        with pytest.raises(np.linalg.LinAlgError, match="Singular matrix"):
            in_kernel(eliminate, np.array([np.eye(3), matrix], F32), np.ones((2, 3), F32))


def test_badly_scaled_and_nearly_singular_matrices_are_not_singular(target):
    plain = np.array([[2, 1, 0], [1, 3, 1], [1, 1, 4]])
    scales, step = np.array([1e-15, 1, 1e15]), np.finfo(F32).eps
    a = [plain * scales, plain * scales[:, None], np.diag([1.5, 1, 1e-30])]
    a += [[[1.5, 1.5, 0], [1.5, 1.5 + step, 0], [0, 0, 1]], [[3, 1, 0], [1, 1 / 3, 0], [0, 0, 1]]]
    a += [[[100, 99, 98], [99, 98, 97], [98, 97, 97]]]
    a, b = np.array(a, F32), np.ones((len(a), 3), F32)
    det, inverse, _ = in_kernel(eliminate, a, b)
    np.testing.assert_allclose(det, np.linalg.det(a), rtol=1e-6)
    np.testing.assert_allclose(inverse[:-1], np.linalg.inv(a[:-1]), rtol=1e-5)
    np.testing.assert_allclose(inverse[-1], np.linalg.inv(a[-1]), atol=1e-4)


def test_nan_spreads_through_a_solution(target):
    a = np.array([np.eye(3), np.eye(3)], F32)
    a[1, 1, 1] = np.nan
    det, inverse, x = in_kernel(eliminate, a, np.ones((2, 3), F32))
    assert np.isnan([det[1], inverse[1, 1, 1], x[1, 1]]).all()
    np.testing.assert_array_equal(inverse[0], a[0])


def test_determinants_at_the_edges(target):
    large = 1e27
    diagonals = [(large, large, 1 / large), (1 / large, -1 / large, large), (large,) * 3]
    diagonals += [(large, large, 0), (np.inf, 1, -1), (1, np.nan, 1), (0.5, 3e38, 1.5)]
    (actual,) = in_kernel(determinant, np.array([*SINGULAR, *map(np.diag, diagonals)], F32))
    expected = [0, 0, 0, 0, large, -1 / large, np.inf, 0, -np.inf, np.nan, 2.25e38]
    np.testing.assert_allclose(actual, expected, rtol=TOLERANCE[F32])
    assert not np.signbit(actual[:4]).any()


@pytest.mark.parametrize("n", [3, 4])
def test_singular_matrices_of_small_whole_numbers_are_all_found(on_cpu, n):
    a = np.random.default_rng(0).integers(-45, 46, (1000, n, n))
    a[::2, :2] //= 2
    a[::2, -1] = a[::2, 0] - a[::2, 1]
    (actual,) = in_kernel(determinant, a.astype(F32))
    np.testing.assert_array_equal(np.sign(actual), np.sign(np.linalg.det(a).round()))


def test_without_checks_a_singular_matrix_gives_no_finite_inverse(on_cpu):
    a = np.array([np.eye(2), np.ones((2, 2))], F32)
    _, inverse, _ = in_kernel(eliminate, a, a, checks=False)
    assert np.isfinite(inverse).all(axis=(1, 2)).tolist() == [True, False]


def factors(a):
    return np.linalg.cholesky(a), np.linalg.cholesky(a, upper=True)


def test_cholesky_reads_one_triangle(target):
    a = (np.random.default_rng(0).uniform(-1, 1, (4, 3, 3)) + 6 * np.eye(3)).astype(F32)
    a[1, -1, -1] = np.nan
    for actual, expected in zip(in_kernel(factors, a), factors(a), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=0, atol=TOLERANCE[F32])
    for last in (0, -1):
        a[2, -1, -1] = last
        with pytest.raises(np.linalg.LinAlgError, match="Matrix is not positive definite"):
            in_kernel(factors, a)


def test_cholesky_of_a_matrix_that_is_looped_over(on_cpu):
    @gk.kernel
    def factorise(a):
        a[:] = np.linalg.cholesky(a)

    a = np.random.default_rng(0).uniform(-1, 1, (7, 7)) + 14 * np.eye(7)
    expected = np.linalg.cholesky(a)
    factorise[1, 1](a)
    np.testing.assert_allclose(a, expected, rtol=0, atol=TOLERANCE[F64])


# Eigenvalues, singular values and rotations


def eigenpairs(a):
    result = np.linalg.eigh(a)
    return result.eigenvalues, result.eigenvectors


def assert_eigenpairs(n, dtype):
    a = hard_matrices((n, n), dtype, symmetric=True)
    unread = np.triu(np.full((n, n), np.nan, dtype), 1)
    values, vectors = in_kernel(eigenpairs, a + unread)
    tolerance, scale = TOLERANCE[dtype], norms(a)
    assert_close(values, np.linalg.eigvalsh(a.astype(F64)), tolerance, scale)
    assert (np.diff(values) >= 0).all()
    assert_orthonormal(vectors, tolerance)
    assert_close(vectors * values.astype(F64)[:, None] @ transposed(vectors), a, tolerance, scale)


def test_eigh(target):
    assert_eigenpairs(3, F32)


@pytest.mark.parametrize(("n", "dtype"), [(1, F32), (2, F32), (4, F64)])
def test_eigh_of_other_sizes(on_cpu, n, dtype):
    assert_eigenpairs(n, dtype)


def full_svd(a):
    result = np.linalg.svd(a)
    return result.U, result.S, result.Vh


def assert_svd(shape, dtype):
    a = hard_matrices(shape, dtype)
    u, s, vh = in_kernel(full_svd, a)
    tolerance, scale, k = TOLERANCE[dtype], norms(a), min(shape)
    assert_close(s, np.linalg.svdvals(a.astype(F64)), tolerance, scale)
    assert (np.diff(s) <= 0).all()
    assert not np.signbit(s).any()
    assert_orthonormal(u, tolerance)
    assert_orthonormal(vh, tolerance)
    assert_close(u[..., :k] * s.astype(F64)[:, None] @ vh[:, :k], a, tolerance, scale)


def test_svd(target):
    assert_svd((3, 3), F32)


@pytest.mark.parametrize(("shape", "dtype"), [((2, 2), F64), ((4, 4), F32), ((1, 3), F32)])
def test_svd_of_other_shapes(on_cpu, shape, dtype):
    assert_svd(shape, dtype)


def test_options(on_cpu):
    def forms(a):
        u, s, vh = np.linalg.svd(a, full_matrices=False)
        wide = np.linalg.svd(a.T, False)
        return (
            u * s @ vh,
            wide.U * wide.S @ wide.Vh,
            np.linalg.svd(a[:2], compute_uv=False, hermitian=True),
            np.linalg.eigvalsh(a[:2], UPLO="U"),
        )

    a = np.random.default_rng(0).uniform(-1, 1, (4, 3, 2)).astype(F32)
    assert_as_numpy(forms, [awkward(a)], TOLERANCE[F32])


def test_values_far_apart_keep_their_own_precision(target):
    block = np.array([[0, 0, 0], [0, 2, 1], [0, 1, 3]])
    a = np.array([np.diag([1e-15, 1e15, 1]), np.diag([1, 0, 0]) + 1e-25 * block], F32)
    np.testing.assert_allclose(in_kernel(full_svd, a)[1], np.linalg.svdvals(a), rtol=1e-6)
    np.testing.assert_allclose(in_kernel(eigenpairs, a)[0], np.linalg.eigvalsh(a), rtol=1e-6)


def polar(a):
    return gk.polar(a)


def assert_polar(n, dtype):
    a = hard_matrices((n, n), dtype)
    tolerance, scale = TOLERANCE[dtype], norms(a)
    values = np.linalg.svdvals(a.astype(F64))
    values[:, -1] *= np.where(np.linalg.slogdet(a).sign < 0, -1, 1)
    for rotation, stretch in in_kernel(polar, a), gk.polar(a):
        assert_orthonormal(rotation, tolerance)
        assert (np.linalg.det(rotation) > 0).all()
        np.testing.assert_array_equal(stretch, transposed(stretch))
        assert_close(rotation.astype(F64) @ stretch, a, tolerance, scale)
        assert_close(np.linalg.eigvalsh(stretch)[:, ::-1], values, tolerance, scale)
        np.testing.assert_array_equal(rotation[0], np.eye(n))


def test_polar(target):
    assert_polar(3, F32)


@pytest.mark.parametrize(("n", "dtype"), [(1, F64), (2, F32)])
def test_polar_of_other_sizes(on_cpu, n, dtype):
    assert_polar(n, dtype)


@pytest.mark.parametrize("bad", [np.inf, np.nan])
def test_entries_that_are_not_finite(target, bad):
    a = np.array([np.eye(3) + 1] * 3, F32)
    a[1, -1, 0] = a[2, 0, 0] = bad
    raises = {full_svd: np.isnan(bad), eigenpairs: np.isnan(bad), polar: False}
    for function, does_raise in raises.items():
        if does_raise:
            with pytest.raises(np.linalg.LinAlgError, match="did not converge"):
                in_kernel(function, a)
            continue
        for result in in_kernel(function, a):
            assert np.isfinite(result[0]).all()
            assert np.isnan(result[1:]).all()
    assert np.isnan(gk.polar(a[1:])).all()


# Types and mistakes


def test_integers_become_floats_and_mixed_floats_the_wider(on_cpu):
    def mixed(a, b):
        return np.linalg.inv(a), np.linalg.solve(b, a[0]), np.linalg.svdvals(a), gk.polar(a)[0]

    a = np.array([[[2, 1], [1, 3]]], np.int8)
    assert_as_numpy(mixed, (a, F32(a)), TOLERANCE[F64])


def test_integers_follow_default_float(on_cpu):
    @gk.kernel(default_float=np.float32)
    def invert(a, out):
        inverse = np.linalg.solve(a, ((1, 0), (0, 1)))
        assert inverse.dtype == np.float32
        out[:] = inverse

    a, out = np.array([[2, 1], [1, 3]]), np.zeros((2, 2), F32)
    invert[1, 1](a, out)
    np.testing.assert_allclose(out, np.linalg.inv(a), rtol=1e-6)


@pytest.mark.parametrize(
    ("function", "shape", "dtype", "message"),
    [
        (np.linalg.det, (2, 3), F32, "Last 2 dimensions of the array must be square"),
        (np.linalg.inv, (3,), F32, "1-dimensional array given"),
        (np.linalg.inv, (2, 3, 3), F32, r"not a stack of shape \(2, 3, 3\)"),
        (np.linalg.inv, (13, 13), F32, "to 12 x 12 in a kernel, not 13 x 13"),
        (np.linalg.svd, (5, 2), F32, "to 4 x 4 in a kernel, not 5 x 2"),
        (gk.polar, (3, 2), F32, "must be square"),
        (np.linalg.eigh, (2, 2), np.complex64, "only real matrices"),
        (np.linalg.cholesky, (2, 2), np.float16, "array type float16 is unsupported in linalg"),
        (lambda a: np.linalg.solve(a, a[0, :2]), (3, 3), F32, "mismatch in its core dimension 0"),
        (lambda a: np.linalg.eigh(a, "X"), (2, 2), F32, "UPLO argument must be 'L' or 'U'"),
        (lambda a: np.linalg.svd(a, a[0, 0] > 0), (2, 2), F32, "'full_matrices' must be a bool"),
    ],
)
def test_refusals(function, shape, dtype, message):
    @gk.kernel
    def use(a):
        function(a)

    with pytest.raises(gk.CompileError, match=message) as caught:
        use.compile(np.ones(shape, dtype), target="cpu")
    assert caught.value.filename == __file__


def test_polar_in_python_refuses_what_a_kernel_does():
    with pytest.raises(TypeError, match="not complex128"):
        gk.polar(np.eye(2) * 1j)
    with pytest.raises(np.linalg.LinAlgError, match="must be square"):
        gk.polar(np.ones((2, 3)))


@pytest.mark.parametrize(
    ("n", "function"),
    [
        (3, lambda a: gk.polar(a)[0] + np.linalg.eigh(a)[1]),
        (4, lambda a: np.linalg.svd(np.linalg.inv(np.linalg.cholesky(a))).U),
    ],
)
def test_small_matrices_stay_in_float32_registers(n, function):
    @gk.kernel
    def use(a, out):
        i = gk.grid(1)
        out[i] = function(a[i])

    a = np.ones((8, n, n), F32)
    ptx = use.compile(a, a.copy(), target="ptx").asm
    assert "st.global" in ptx
    assert ".local" not in ptx
    assert ".f64" not in ptx
