"""Floating-point operators and rounding, with NaN, infinities, signed zeros and subnormals."""

import math
from fractions import Fraction

import numpy as np
import pytest

import gpukern as gk
from tests.conformance.checking import assert_same, checked
from tests.conformance.data import FLOATS, cover, edges, pairs

pytestmark = pytest.mark.usefixtures("target")


@checked
def operators(a, b, arithmetic, division, identities, comparisons):
    i = gk.grid(1)
    if i >= a.size:
        return
    x, y = a[i], b[i]
    quotient, remainder = divmod(x, y)
    arithmetic[i] = x + y, x - y, x * y, x / y, -x, abs(x), min(x, y), max(x, y)
    division[i] = x // y, x % y, quotient, remainder, x / 3, x / 4, 1 / x, x % 1
    identities[i] = x + 0, x - x, x * 0, x * 1, x / x, 0 - x, (x + y) - y, x**2
    comparisons[i] = x < y, x <= y, x == y, x != y, x >= y, not x < y, x != x, bool(x)


@pytest.mark.parametrize("dtype", FLOATS)
def test_operators(dtype):
    a, b = pairs(edges(dtype), edges(dtype))
    results = [np.zeros((a.size, 8)) for _ in range(3)]
    operators[cover(a.size)](a, b, *results, np.zeros((a.size, 8), bool))


@pytest.mark.parametrize("dtype", FLOATS)
def test_each_kind_of_maximum_treats_nan_its_own_way(dtype):
    @checked
    def extremes(a, b, out):
        i = gk.grid(1)
        x, y = a[i], b[i]
        out[i, 0] = max(x, y), np.maximum(x, y), np.fmax(x, y), max(x, y, 2), max(x, 0.5)
        out[i, 1] = min(x, y), np.minimum(x, y), np.fmin(x, y), min(2, x, y), min(0.5, x)

    values = np.array([np.nan, 6, -np.inf, 1], dtype)
    extremes[1, 16](*pairs(values, values), np.zeros((16, 2, 5)))


@pytest.mark.parametrize("dtype", FLOATS)
def test_rounding_to_integers(dtype):
    @checked
    def to_integer(a, integers, floats):
        i = gk.grid(1)
        x = a[i]
        integers[i] = (
            round(x),
            int(x),
            math.floor(x),
            math.ceil(x),
            math.trunc(float(x)),
            int(x) // 2,
        )
        floats[i] = np.rint(x), np.floor(x), np.ceil(x), np.trunc(x)

    below_half = np.nextafter(dtype(0.5), dtype(0))
    a = np.array([0, 0.3, below_half, 0.5, 1.5, 2.5, 2.7, 2**23 + 1, 3e9, 2**52 + 1, 4e18], dtype)
    a = np.concatenate([a, -a])
    to_integer[1, a.size](a, np.zeros((a.size, 6), np.int64), np.zeros((a.size, 4)))


def test_rounding_to_integers_saturates():
    @gk.kernel
    def to_integer(a, out):
        i = gk.grid(1)
        out[i] = round(a[i]), int(a[i]), math.floor(a[i]), math.ceil(a[i]), math.trunc(a[i])

    out = np.ones((6, 5), np.int64)
    to_integer[1, 6](np.array([1e300, np.inf, 2.0**63, -1e300, -np.inf, np.nan]), out)
    assert out.T.tolist() == [[2**63 - 1] * 3 + [-(2**63)] * 2 + [0]] * 5


def test_rounding_to_digits():
    @checked
    def to_digits(x, digits, out):
        out[0] = round(x, digits)

    out = np.zeros(1)
    cases = (1.25, 1), (1234.5678, 2), (1250.0, -2), (-0.04, 1), (1e300, 20), (5.5, 400)
    for x, digits in (*cases, (5.5, -400), (math.inf, 2), (2e-5, 25)):
        to_digits[1, 1](x, digits, out)
    assert out[0] == 2e-5


def test_remainder_is_exact_for_huge_quotients():
    @checked
    def remainder(a, b, out):
        i = gk.grid(1)
        out[i] = a[i] % b[i], np.fmod(a[i], b[i]), np.float32(a[i]) % np.float32(b[i])

    remainder[1, 12](*pairs(np.array([1e17, -1e17, 1e30, 5.5]), [3, -0.1, 7e-9]), np.zeros((12, 3)))


def test_powers():
    @checked(tolerance=2e-6)
    def power(a, b, out):
        i = gk.grid(1)
        x, y = a[i], b[i]
        out[i] = x**y, pow(x, y), x**0.5, x**-1, x**3, x**0, 2**y, x ** (i % 5 - 2)

    a, b = pairs(np.float32([0, 0.3, 1, 2, -2, np.inf, np.nan]), np.float32([0, 0.5, 3, -2, -1.5]))
    power[1, a.size](a, b, np.zeros((a.size, 8)))


def test_python_floats_follow_ieee_rather_than_raising():
    @gk.kernel
    def undefined(zero, negative, out):
        out[0] = 1 / zero, negative / zero, zero / zero, negative**0.5, math.sqrt(negative)
        out[1] = (
            math.log(zero),
            math.exp(-1000 * negative),
            math.acos(negative),
            1 % zero,
            1 / -zero,
        )

    out = np.zeros((2, 5))
    undefined[1, 1](0.0, -8.0, out)
    inf, nan = np.inf, np.nan
    assert_same(out, [[inf, -inf, nan, nan, nan], [-inf, inf, nan, nan, -inf]])


def test_math_keeps_the_type_of_a_numpy_float():
    @gk.kernel
    def roots(a, out):
        i = gk.grid(1)
        out[i] = math.sqrt(a[i]), math.sqrt(i)

    a, out = np.arange(40, dtype=np.float32), np.zeros((40, 2))
    roots[1, 40](a, out)
    assert_same(out[:, 0], np.sqrt(a))
    assert_same(out[:, 1], np.sqrt(np.arange(40.0)))


def cancelling(dtype):
    """Operands for which a fused multiply-add differs from a multiply and an add."""
    a, b = np.random.default_rng(0).uniform(1, 2, (2, 40)).astype(dtype)
    return a, b, -(a * b)


@pytest.mark.parametrize("dtype", FLOATS)
def test_strict_never_fuses_and_fma_always_does(dtype):
    @gk.kernel(fastmath="strict")
    def multiply_add(a, b, c, out):
        i = gk.grid(1)
        out[i] = a[i] * b[i] + c[i], gk.fma(a[i], b[i], c[i])

    a, b, c = cancelling(dtype)
    out = np.ones((40, 2), dtype)
    multiply_add[1, 40](a, b, c, out)
    rows = np.column_stack([a, b, c]).tolist()
    assert not out[:, 0].any()
    assert_same(out[:, 1], [float(Fraction(x) * Fraction(y) + Fraction(z)) for x, y, z in rows])


def test_sums_are_not_reassociated():
    @checked
    def sums(a, out):
        i = gk.grid(1)
        total = compensation = plain = np.float32(0)
        for x in a[i]:
            plain += x
            corrected = x - compensation
            following = total + corrected
            compensation = (following - total) - corrected
            total = following
        out[i] = plain, total, compensation

    a = np.random.default_rng(0).lognormal(0, 5, (20, 70)).astype(np.float32)
    sums[1, 20](a, np.zeros((20, 3)))


def test_fastmath_stays_close():
    @checked(fastmath=True, tolerance=1e-4)
    def norm(a, out):
        i = gk.grid(1)
        total = np.float32(0)
        for x in a[i]:
            total += x * x / 3
        out[i] = math.sqrt(total), math.exp(-total / 50)

    a = np.random.default_rng(0).uniform(0, 2, (20, 70)).astype(np.float32)
    norm[1, 20](a, np.zeros((20, 2)))


def test_rsqrt():
    @gk.kernel
    def inverse_roots(a, out):
        i = gk.grid(1)
        out[i] = gk.rsqrt(a[i]), gk.rsqrt(np.float32(a[i]))

    a, out = np.array([0.25, 2, 3, 2.0**100, 0, np.inf, -1]), np.zeros((7, 2))
    inverse_roots[1, 7](a, out)
    with np.errstate(all="ignore"):
        assert_same(out[:, 0], 1 / np.sqrt(a), tolerance=4 * 2.0**-52)
        assert_same(out[:, 1], 1 / np.sqrt(a), tolerance=4 * 2.0**-23)


def test_the_two_zeros_are_different_constants():
    @checked
    def zeros(a, out):
        i = gk.grid(1)
        carried = 0.0
        for _ in range(i % 2):
            carried = -0.0
        out[i] = 0.0 if i % 3 else -0.0, a[i] * 0.0, a[i] * -0.0, carried

    zeros[1, 12](np.arange(-6.0, 6), np.ones((12, 4)))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_root_compared_with_a_constant(target, dtype):
    limit = dtype(0.05)

    @gk.kernel
    def compare(x, out):
        root = np.sqrt(x[gk.grid(1)])
        out[gk.grid(1)] = root < limit, root <= limit, root > limit, root >= limit

    near = limit * limit + np.spacing(limit * limit) * np.arange(-8, 9, dtype=dtype)
    x = np.concatenate([near, [-1, -0.0, 0, np.inf, -np.inf, np.nan]], dtype=dtype)
    compare.forall(len(x))(x, out := np.zeros((len(x), 4), bool))
    with np.errstate(invalid="ignore"):
        root = np.sqrt(x)
    assert (
        out.T.tolist()
        == np.array([root < limit, root <= limit, root > limit, root >= limit]).tolist()
    )
