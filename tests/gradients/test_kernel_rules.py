"""The derivative of each function that kernels have, against differences of NumPy's values."""

import cmath
import math

import numpy as np
import pytest

import gpukern as gk
from tests.gradients.pushing import push, slope

pytestmark = pytest.mark.only_on("cpu")


def evaluate(function, x, dx):
    """The value and the tangent of a function from a small array to a tuple or an array."""

    def kernel(x, out):
        out[...] = function(x)

    out = np.zeros_like(np.asarray(function(x), x.dtype))
    return push(kernel, 1, (x, out), {0: dx})


def assert_has_slope(function, x, dx=None, tolerance=1e-7):
    x = np.asarray(x)
    dx = np.cos(3.0 * np.arange(x.size)).reshape(x.shape).astype(x.dtype) if dx is None else dx
    value, tangent = evaluate(function, x, dx)
    np.testing.assert_allclose(value, function(x), atol=1e-12)
    expected = slope(lambda t: np.asarray(function(x + t * dx)), 0)
    np.testing.assert_allclose(tangent, expected, rtol=tolerance, atol=tolerance)


def each_of(functions):
    return lambda v: np.array([f(v[k]) for k in range(len(v)) for f in functions])


def named(module, names):
    return tuple(getattr(module, name) for name in names.split())


def test_functions_of_one_number(target):
    circular = "sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh arctanh"
    others = "exp exp2 expm1 log1p cbrt abs square reciprocal negative degrees floor rint sign"
    special = named(math, "erf erfc gamma lgamma")
    assert_has_slope(each_of(named(np, f"{circular} {others}") + special), [0.3, -0.6])
    positive = named(np, "log log2 log10 sqrt arccosh")
    assert_has_slope(each_of((*positive, gk.rsqrt, math.lgamma)), [1.7, 40.0])


def test_functions_of_two_numbers(target):
    functions = named(np, "add subtract multiply divide arctan2 hypot fmod remainder copysign")
    functions += named(np, "minimum maximum fmin fmax logaddexp logaddexp2 floor_divide nextafter")
    functions += math.remainder, min, max

    def pairs(v):
        both = [f(v[a], v[1 - a]) for a in range(2) for f in functions]
        return np.array([*both, v[0] ** v[1], v[1] ** 3, v[1] ** 2, gk.fma(v[0], v[1], v[0])])

    assert_has_slope(pairs, [5.3, -1.2])


def test_library_functions_that_work_on_bits_or_have_special_cases(target):
    def functions(v):
        x, y = v
        mantissa, exponent = math.frexp(x)
        on_bits = mantissa, exponent, math.ldexp(x, 3), math.ulp(x), np.signbit(x), round(x, 1)
        rectangular = cmath.rect(x, y - 5.3)
        equal = np.logaddexp(x, y), math.fsum((x, -y)), rectangular.real, rectangular.imag
        return np.array([*on_bits, *equal, math.modf(x)[0]])

    assert_has_slope(functions, [5.3, 5.3])
    assert evaluate(lambda v: np.array(math.modf(v[0])), np.array([2.0]), np.ones(1))[1][0] == 1


def test_complex_functions_off_and_on_the_real_axis(target):
    functions = named(np, "sqrt exp log log10 sin cos tan sinh cosh tanh arcsin arccos arctan")
    functions += named(np, "arcsinh arctanh exp2 expm1 log1p reciprocal abs sign conj angle")
    functions += lambda z: z**z, lambda z: z**2, lambda z: 2 / z, lambda z: np.arccosh(z + 1)

    def kernel(z, out):
        i = gk.grid(1)
        out[i] = np.array([f(z[i]) for f in functions])

    z, dz = np.array([0.3 + 0.4j, -1.5 - 0.7j, 0.5]), np.array([1 - 2j, 0.5j, 1 + 1j])
    _, tangent = push(kernel, 3, (z, np.zeros((3, len(functions)), complex)), {0: dz})
    expected = slope(lambda t: np.array([f(z + t * dz) for f in functions]).T, 0)
    np.testing.assert_allclose(tangent, expected, atol=1e-8)


def test_kinks_follow_what_was_chosen_and_leak_no_nan(target):
    def kinks(v):
        x, one = v
        flat = abs(x), np.hypot(x, x), np.linalg.norm(v[:1]), abs(complex(x, x)), x**0, np.sign(x)
        chosen = max(x, 0), np.maximum(0, x), np.fmin(np.nan, x), np.where(x > 0, np.log(x), x)
        return np.array([*flat, *chosen, np.sqrt(one - 1), x**one])

    with np.errstate(all="ignore"):
        _, tangent = evaluate(kinks, np.array([0.0, 1.0]), np.array([1.0, 0.0]))
    assert tangent.tolist() == [0, 0, 0, 0, 0, 0, 1, 0, 1, 1, 0, 1]


def test_the_tails_of_tanh_keep_their_digits(target):
    x = np.array([-30.0, 20.0])
    np.testing.assert_allclose(evaluate(np.tanh, x, np.ones(2))[1], np.cosh(x) ** -2.0)


def matrix(*shape):
    return np.random.default_rng(sum(shape)).normal(size=shape)


@pytest.mark.parametrize("n", [1, 3, 7])
def test_eliminations(target, n):
    def results(a):
        factor = np.linalg.cholesky(a + 9 * np.eye(n))
        return np.linalg.det(a) + np.linalg.inv(a) + np.linalg.solve(a, a[0]) + factor

    assert_has_slope(results, matrix(n, n), tolerance=1e-6)


@pytest.mark.parametrize("n", [4, 5])
def test_a_singular_matrix_has_a_determinant_with_a_slope(target, n):
    a = matrix(n, n)
    a[:, 0] = 0
    assert_has_slope(np.linalg.det, a)


@pytest.mark.parametrize("n", [2, 4])
def test_polar_at_the_identity_and_elsewhere(target, n):
    def factors(a):
        return np.stack(gk.polar(a))

    assert_has_slope(factors, np.eye(n))
    assert_has_slope(factors, matrix(n, n), tolerance=1e-6)


def test_eigh(target):
    def free_of_signs(a):
        values, vectors = np.linalg.eigh(a)
        return (vectors * np.exp(values)) @ vectors.T

    assert_has_slope(free_of_signs, matrix(3, 3))


@pytest.mark.parametrize("shape", [(3, 2), (2, 4)])
def test_svd(target, shape):
    def free_of_signs(a):
        u, s, vt = np.linalg.svd(a, full_matrices=False)
        return (u * np.exp(s)) @ vt

    assert_has_slope(free_of_signs, matrix(*shape), tolerance=1e-6)
