"""Library and custom rules in reverse mode, and under a second derivative."""

import cmath
import math

import numpy as np
import pytest

import gpukern as gk
from tests.gradients.pushing import slope

pytestmark = pytest.mark.only_on("cpu")


def loss_of(function):
    """A function of a small array, computed by a kernel."""

    @gk.kernel
    def kernel(x, out):
        out[0] = function(x)

    def loss(x):
        out = gk.zeros(1, x.dtype)
        kernel.forall(1)(x, out)
        return out.sum()

    return loss


def assert_has_two_derivatives(function, x):
    dx = np.cos(3.0 * np.arange(x.size)).reshape(x.shape)
    gradient, product = gk.jvp(gk.grad(loss_of(function)), (x,), (dx,))
    units = np.eye(x.size).reshape(-1, *x.shape)

    def differences(x):
        return np.array([slope(lambda t, e=e: function(x + t * e), 0, 1e-3) for e in units])

    np.testing.assert_allclose(gradient.ravel(), differences(x), atol=1e-7)
    expected = slope(lambda t: differences(x + t * dx), 0, 1e-3)
    np.testing.assert_allclose(product.ravel(), expected, atol=1e-6)


WEIGHTS = np.sin(np.arange(9.0)).reshape(3, 3)


def test_polar_at_the_identity(target):
    def energy(a):
        rotation, stretch = gk.polar(a)
        return (WEIGHTS * rotation).sum() + (WEIGHTS * stretch**2).sum()

    assert_has_two_derivatives(energy, np.eye(3))


def test_decompositions_and_solvers(target):
    def energy(a):
        u, s, vt = np.linalg.svd(a)
        solved = np.linalg.det(a) * np.linalg.solve(a, a[0])[1]
        return (u @ vt)[0, 1] * s[0] + np.linalg.eigh(a)[1][0, 0] ** 2 + solved

    assert_has_two_derivatives(energy, np.array([[2.0, 0.3], [-0.7, 1.1]]))


def test_special_cases_of_the_library(target):
    def energy(v):
        x, y = v
        z = cmath.exp(complex(x, y - 1.5)) + cmath.sqrt(complex(x, y - 1.5))
        return (
            z.real * z.imag + np.logaddexp(x, y) + math.tanh(x - y) + math.lgamma(x) * (x - y) ** 2
        )

    assert_has_two_derivatives(energy, np.array([1.5, 1.5]))


def test_a_second_derivative_finds_the_rule_again(target):
    def exponential(x):
        return gk.stop_gradient(np.exp(x))

    @gk.custom_jvp(exponential)
    def rule(primals, tangents):
        y = exponential(*primals)
        return y, y * tangents[0]

    assert_has_two_derivatives(lambda v: exponential(v).prod() ** 2, np.array([0.1, -0.3]))


def test_a_reverse_rule_need_not_be_linear_and_each_mode_takes_its_own(target):
    def clipped(v, limit):
        return v

    gk.custom_vjp(clipped)(lambda primals, g: (np.clip(g, -primals[1], primals[1]), None))
    gk.custom_jvp(clipped)(lambda primals, tangents: (primals[0], tangents[0]))
    loss, x = loss_of(lambda v: (clipped(v, 5.0) ** 2).sum()), np.array([1.0, -4.0])
    assert gk.grad(loss)(x).tolist() == [2, -5]
    assert gk.jvp(loss, (x,), (np.ones(2),))[1] == -6


def test_a_ufunc_has_its_functions_rule(target):
    def rounded(x):
        return np.rint(x)

    gk.custom_jvp(rounded)(lambda primals, tangents: (None, 3 * tangents[0]))
    ufunc = gk.vectorize(rounded)
    assert gk.grad(lambda x: ufunc(x).sum() + (2 * ufunc(x + 1)).sum())(np.ones(2)).tolist() == [
        9,
        9,
    ]


def test_kinks_leak_no_nan(target):
    def energy(v):
        x = v[0]
        unchosen = np.where(x > 0, x * np.log(x), 2 * x) + max(3 * x, -1 / abs(x))
        return np.linalg.norm(v) + np.linalg.norm(v, 3) + abs(x) + unchosen

    assert gk.grad(loss_of(energy))(np.zeros(2)).tolist() == [5, 0]


def test_second_derivatives_of_an_atomic_maximum(target):
    @gk.kernel
    def kernel(x, out):
        gk.atomic.max(out, 0, x[gk.grid(1)] ** 2)

    def loss(x):
        out = gk.zeros(1)
        kernel.forall(3)(x, out)
        return (out * out).sum()

    x, dx = np.array([1.0, 3.0, 2.0]), np.array([1.0, 10.0, 100.0])
    assert gk.jvp(gk.grad(loss), (x,), (dx,))[1].tolist() == [0, 12 * 3**2 * 10, 0]
    with pytest.raises(gk.CompileError, match="cannot be differentiated again"):
        gk.jvp(lambda x: gk.jvp(loss, (x,), (dx,))[1], (x,), (dx,))
