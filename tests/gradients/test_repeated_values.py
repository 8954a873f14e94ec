"""Matrices rebuilt from `svd` and `eigh`, where values are repeated or nearly so."""

import numpy as np
import pytest

import gpukern as gk
from tests.gradients.pushing import slope

pytestmark = pytest.mark.only_on("sanitizer")


def mapped(function):
    """A function of a matrix, as one of a stack of them that a kernel computes."""

    @gk.kernel
    def kernel(a, out):
        i = gk.grid(1)
        out[i] = function(a[i])

    def launch(a):
        out = gk.empty_like(a)
        kernel.forall(len(a))(a, out)
        return out

    return launch


def matrices(shape, dtype, is_symmetric=False, least=0):
    """Diagonal and turned ones, with double and triple values at each distance, and with zeros."""
    rng, (m, n) = np.random.default_rng(1), shape
    gaps = [0, *(np.finfo(dtype).eps ** power for power in (0.9, 0.7, 0.52, 0.48, 0.3)), 0.3]
    spectra = [each for g in gaps for each in ((1, 1 + g, 1 + 2 * g), (0.7, 0.7 + g, 2))]
    found = []
    for values in *spectra, (least, least, 1), (least, 1, 1), (least,) * 3:
        diagonal = np.eye(m, n) * values[:n]
        left, right = (np.linalg.qr(rng.normal(size=(k, k)))[0] for k in shape)
        found += diagonal, left @ diagonal @ (left if is_symmetric else right).T
    return np.array(found, dtype)


def assert_both_modes(launch, function, a, tolerance=None):
    """Against differences of NumPy's, in float64. Gives the values that each mode computed."""
    tolerance = tolerance or 5 * np.finfo(a.dtype).eps ** 0.5
    da, weights = np.random.default_rng(2).uniform(-1, 1, (2, *a.shape)).astype(a.dtype)

    def along(change):
        return slope(lambda t: np.array([function(x) for x in a + t * change.astype(float)]), 0)

    pushed, tangent = gk.jvp(launch, (a,), (da,))
    np.testing.assert_allclose(tangent, along(da), rtol=tolerance, atol=tolerance)
    pulled, pullback = gk.vjp(launch, a)
    units = np.eye(a[0].size).reshape(-1, *a[0].shape)
    expected = np.array([(along(e) * weights).sum((1, 2)) for e in units]).T.reshape(a.shape)
    np.testing.assert_allclose(pullback(weights)[0], expected, rtol=tolerance, atol=tolerance)
    return pushed, pulled


def sine(a):
    u, s, vt = np.linalg.svd(a, full_matrices=False)
    return (u * np.sin(s)) @ vt


def exponential(a):
    w, v = np.linalg.eigh(a)
    return (v * np.exp(w / 2)) @ v.T


@pytest.mark.parametrize(
    ("function", "shape", "dtype"),
    [
        (sine, (3, 2), np.float64),
        (exponential, (3, 3), np.float32),
    ],
)
def test_a_function_of_the_values(target, function, shape, dtype):
    a, launch = matrices(shape, dtype, function is exponential), mapped(function)
    for values in assert_both_modes(launch, function, a):
        expected = [function(x) for x in a.astype(float)]
        np.testing.assert_allclose(values, expected, atol=30 * np.finfo(dtype).eps)


def test_plasticity_with_branches_loops_and_a_second_decomposition(target):
    def stress(f):
        for _ in range(2):
            u, s, vt = np.linalg.svd(f)
            clamped = np.clip(s, 0.8, 1.5)
            if s[0] < 1.8:
                for _ in range(int(s[0] + 1.5)):
                    clamped = clamped * clamped.sum() / 2.1
            f = (u * clamped) @ vt
        u, s, vt = np.linalg.svd(f)
        return (f - u @ vt) @ f.T * s.prod() + (u * np.log(s)) @ u.T

    assert_both_modes(mapped(stress), stress, matrices((2, 2), np.float64, least=1), 1e-6)


def test_a_rotation_beside_a_product_of_the_values(target):
    def stress(f):
        u, s, vt = np.linalg.svd(f)
        return (f - u @ vt) @ f.T + (s.prod() - 1) * s.prod() * np.eye(2)

    a = matrices((2, 2), np.float32, least=1)
    for values in assert_both_modes(mapped(stress), stress, a):
        np.testing.assert_allclose(values, [stress(x) for x in a], atol=3e-6)


def from_a_second_call(a):
    return ((v := np.linalg.eigh(a).eigenvectors) * np.linalg.eigvalsh(a)) @ v.T


def from_the_matrix(a):
    v = np.linalg.eigh(a).eigenvectors
    return (v * np.diag(v.T @ a @ v)) @ v.T


@gk.kernel
def factorise(a, w, v):
    i = gk.grid(1)
    w[i], v[i] = np.linalg.eigh(a[i])


def from_stored_factors(a):
    w, v = gk.empty(a.shape[:2], a.dtype), gk.empty_like(a)
    factorise.forall(len(a))(a, w, v)
    return (v * w[:, None]) @ v.mT


@pytest.mark.parametrize(
    "launch", [mapped(from_a_second_call), mapped(from_the_matrix), from_stored_factors]
)
def test_values_from_elsewhere_are_refused_where_they_repeat(target, launch):
    apart, equal, ones = np.diag([1.0, 2.0])[None], np.eye(2)[None], np.ones((1, 2, 2))
    np.testing.assert_allclose(gk.vjp(launch, apart)[1](ones)[0], [[[1, 0], [2, 1]]])
    for derive in (lambda: gk.vjp(launch, equal)), (lambda: gk.jvp(launch, (equal,), (ones,))):
        with pytest.raises(np.linalg.LinAlgError, match=r"(?s)the same call.*np.linalg.eigh"):
            derive()


def test_a_vector_has_a_derivative_where_only_others_repeat(target):
    def projector(a):
        normal = np.linalg.eigh(a).eigenvectors[:, 0]
        return np.outer(normal, normal)

    assert_both_modes(mapped(projector), projector, np.diag([1.0, 2, 2])[None])


def test_coefficients_may_share_other_numbers_that_vary(target):
    def stress(f):
        u, s, vt = np.linalg.svd(f)
        middle = np.zeros((2, 2))
        if np.linalg.det(u) < 0:
            u[:, 1], vt[1] = -u[:, 1], -vt[1]
        for k in range(2):
            middle[k, k] = 2 * f[0, 1] * np.log(s[k]) + f[0, 0] * s.prod()
        return u @ middle @ vt

    assert_both_modes(mapped(stress), stress, matrices((2, 2), np.float64, least=1), 1e-6)


def assert_refused(launch, a, match):
    for derive in (lambda: gk.vjp(launch, a)), (lambda: gk.jvp(launch, (a,), (a,))):
        with pytest.raises(np.linalg.LinAlgError, match=rf"(?s){match}.*np.linalg.(eigh|svd)"):
            derive()


UNLIKE = {
    "signs": lambda w, v: (v * np.array([1.0, -1.0])) @ v.T,
    "signs of zeros": lambda w, v: (v * np.log(w) * np.array([1.0, -1.0])) @ v.T,
    "powers": lambda w, v: (v * np.array([w[0], w[1] * w[1]])) @ v.T,
    "a step": lambda w, v: (v * np.where(w > 1, 1.0, 0.0)) @ v.T,
    "entries": lambda w, v: np.full((2, 2), v[0, 0] ** 2 + v[1, 1] ** 2),
}


@pytest.mark.parametrize("name", UNLIKE)
def test_unlike_terms_of_two_vectors_are_refused_where_values_are_near(target, name):
    rebuild = UNLIKE[name]

    def function(a):
        w, v = np.linalg.eigh(a)
        return rebuild(w, v)

    launch = mapped(function)
    assert_both_modes(launch, function, np.array([[[1, 0.3], [0.3, 2]]]))
    assert_refused(launch, np.diag([1, 1 + 1e-10])[None], "one f for them all")


def test_near_values_may_lie_on_both_sides_of_a_kink(target):
    def floored(a):
        w, v = np.linalg.eigh(a)
        return (v * np.where(w > 1, w, 1.0)) @ v.T

    a, shear = np.diag([1 - 1e-10, 1 + 1e-10])[None], 1 - np.eye(2)[None]
    np.testing.assert_allclose(gk.jvp(mapped(floored), (a,), (shear,))[1], shear / 2, atol=1e-5)


def test_a_sign_that_a_branch_changes_is_refused_only_where_it_is_taken(target):
    def stress(f):
        u, s, vt = np.linalg.svd(f)
        if np.linalg.det(f) < 0:
            u[:, 1], s[1] = -u[:, 1], -s[1]
        return (u * (s - 1)) @ vt

    launch = mapped(stress)
    assert_both_modes(launch, stress, np.array([np.eye(2), np.diag([2, -1])]))
    assert_refused(launch, np.diag([1.0, -1.0])[None], "one f for them all")


def test_a_function_of_zero_singular_values_must_be_zero(target):
    def shrunk(a):
        u, s, vt = np.linalg.svd(a, full_matrices=False)
        return (u * np.maximum(s - a[0, 0], 0)) @ vt

    launch = mapped(shrunk)
    assert_both_modes(launch, shrunk, np.array([[[0.5, 0], [1, 0], [0, 0]]]))
    assert_refused(launch, np.array([[[-0.5, 0], [1, 0], [0, 0]]]), "so must f be")


def test_spare_vectors_have_a_derivative_only_together(target):
    def projected(a):
        spare = np.linalg.svd(a).U[:, 2:]
        return (spare @ spare.T)[:, :2]

    def one(a):
        spare = np.linalg.svd(a).U[:, 3]
        return np.outer(spare, spare)[:, :2]

    a = np.random.default_rng(4).normal(size=(1, 4, 2))
    assert_both_modes(mapped(projected), projected, a)
    assert_refused(mapped(one), a, "full_matrices=False")


def hessian_product(launch, a):
    """The computed one, and a function that takes differences of the gradient."""
    da, weights = np.random.default_rng(3).uniform(-1, 1, (2, *a.shape))
    gradient = gk.grad(lambda a: (launch(a) * gk.to_device(weights)).sum())
    return gk.jvp(gradient, (a,), (da,))[1], slope(lambda t: gradient(a + t * da), 0, 1e-3)


def rotation(a):
    u, _, vt = np.linalg.svd(a)
    return u @ vt


@pytest.mark.parametrize("function", [exponential, rotation])
def test_second_derivatives_of_vectors_are_right_or_refused(target, function):
    launch = mapped(function)
    np.testing.assert_allclose(*hessian_product(launch, np.diag([1, 1.001])[None]), atol=1e-6)
    for gap in 0.0, 1e-7:
        with pytest.raises(np.linalg.LinAlgError, match=r"(?s)gk.polar.*= np.linalg.(svd|eigh)"):
            hessian_product(launch, np.diag([1, 1 + gap])[None])


def test_second_derivatives_of_a_sum_over_the_values(target):
    def energy(a):
        return np.full((2, 2), (np.log(np.linalg.svdvals(a)) ** 2).sum())

    a = matrices((2, 2), np.float64, least=1)
    np.testing.assert_allclose(*hessian_product(mapped(energy), a), atol=1e-6)
