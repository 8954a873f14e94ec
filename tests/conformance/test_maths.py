"""The maths functions over their whole range, against mpmath, NumPy and Python's integers."""

import itertools
import math

import numpy as np
import pytest

import gpukern as gk
from tests.conformance.maths_cases import CASES, any_floats, evaluate, reference, special_values
from tests.needs import need_glibc

FLOATS = pytest.mark.parametrize("dtype", [np.float32, np.float64])
SAMPLES = 150


@gk.kernel
def apply(function: gk.Const, x, y, out):
    i = gk.grid(1)
    results = function(x[i], y[i])
    for k, result in enumerate(results):
        out[k, i] = result


def run(function, x, y, rows):
    out = np.zeros((rows, len(x)), x.dtype)
    apply.forall(len(x))(function, x, y, out)
    return out


def pairs(first, second):
    return tuple(grid.ravel() for grid in np.meshgrid(first, second))


def assert_identical(actual, expected, name):
    expected = np.asarray(expected, actual.dtype)
    np.testing.assert_array_equal(actual, expected, name)
    number = expected == expected
    np.testing.assert_array_equal(np.signbit(actual[number]), np.signbit(expected[number]), name)


@FLOATS
@pytest.mark.parametrize("arity", [1, 2])
def test_functions_are_within_their_bounds(target, dtype, arity):
    cases = [case for case in CASES if case.arity == arity]
    failures = []
    for case, results in zip(cases, evaluate(cases, dtype, SAMPLES), strict=True):
        error, where = reference(case, dtype, SAMPLES).worst(results)
        if error > case.bound:
            failures.append(f"{case.name}{where}: {error:.1f} ulp")
    assert not failures, "\n".join(failures)


@FLOATS
@pytest.mark.only_on("cpu")
def test_whole_results_are_exact(target, dtype):
    def whole_results(base, n):
        return base**n, np.cbrt(base * base * base), np.log10(10**n), math.gamma(n + 1)

    base, n = pairs(np.arange(1, 200, dtype=dtype), np.arange(11, dtype=dtype))
    powers, roots, logarithms, factorials = run(whole_results, base, n, 4)
    exact = np.array([float(int(b) ** int(k)) for b, k in zip(base, n, strict=True)])
    held = exact < 2.0 ** np.finfo(dtype).nmant
    assert_identical(powers[held], exact[held], "pow")
    assert_identical(roots, base, "cbrt")
    assert_identical(logarithms, n, "log10")
    assert_identical(factorials, [math.factorial(int(k)) for k in n], "gamma")


def ieee_remainder(x, y):
    return math.nan if math.isinf(x) or y == 0 else math.remainder(x, y)


def last_place(x):
    info = np.finfo(x.dtype)
    return math.ulp(np.maximum(abs(x), info.smallest_normal)) * 2.0 ** (52 - info.nmant)


@FLOATS
def test_exact_functions_agree_bit_for_bit(target, dtype):
    def with_numpy(x, y):
        fraction, whole = np.modf(x)
        return np.fmod(x, y), x // y, x % y, np.nextafter(x, y), np.heaviside(x, y), fraction, whole

    def with_math(x, y):
        return math.remainder(x, y), math.ulp(x)

    random = np.random.default_rng(1)
    halves = np.arange(-8, 9, dtype=dtype) / 2
    x, y = np.concatenate(
        [
            pairs(special_values(dtype), special_values(dtype)),
            pairs(halves, halves),
            any_floats(random, dtype, 600).reshape(2, -1),
            random.normal(0, [[1000], [1]], (2, 300)).astype(dtype),
        ],
        axis=1,
    )
    with np.errstate(all="ignore"):
        expected = [*with_numpy(x, y), list(map(ieee_remainder, x, y)), list(map(last_place, x))]
    names = "fmod", "//", "%", "nextafter", "heaviside", "fraction", "whole", "remainder", "ulp"
    results = run(lambda x, y: with_numpy(x, y) + with_math(x, y), x, y, len(names))
    for actual, wanted, name in zip(results, expected, names, strict=True):
        assert_identical(actual, wanted, name)


@FLOATS
def test_ldexp_and_frexp_cover_every_exponent(target, dtype):
    def scaled_and_split(x, n):
        mantissa, exponent = np.frexp(x)
        return np.ldexp(x, n), mantissa, exponent

    random = np.random.default_rng(2)
    info = np.finfo(dtype)
    reach = 2 * info.maxexp + info.nmant
    x, n = pairs(
        np.concatenate([special_values(dtype), any_floats(random, dtype, 30)]),
        [0, 1, -1, 2**40, -(2**63), *random.integers(-reach, reach, 25), info.minexp - info.nmant],
    )
    with np.errstate(all="ignore"):
        expected = scaled_and_split(x, n)
    expected[2][~np.isfinite(x)] = 0  # as math.frexp gives; NumPy gives -1 on Windows
    names = "ldexp", "mantissa", "exponent"
    for actual, wanted, name in zip(run(scaled_and_split, x, n, 3), expected, names, strict=True):
        assert_identical(actual, wanted, name)


@FLOATS
def test_round_to_digits(target, dtype):
    values = np.random.default_rng(3).normal(0, 100, 40)
    x, digits = pairs(np.array([*values, 0.5, 2.5, -0.25, 0.125, 150], dtype), np.arange(-3, 4))
    rows = [(value, n, round(value, int(n))) for value, n in zip(x, digits, strict=True)]
    # Where NumPy's scaling overflows or only adds error, Python's answer is the one to give.
    tiny = np.finfo(dtype).smallest_subnormal
    extremes = [(2e-5, 25), (1e30, 20), (0.1, 400), (0.0, 400), (-3.0, -400), (tiny, 700)]
    rows += [(value, n, round(float(value), n)) for value, n in extremes]
    rows += [(value, n, value) for value in (np.inf, np.nan) for n in (-400, -1, 2)]
    x, digits, expected = zip(*rows, strict=True)
    (actual,) = run(lambda x, n: (round(x, n),), np.array(x, dtype), np.array(digits), 1)
    assert_identical(actual, expected, "round")


@pytest.mark.parametrize("dtype", [np.int8, np.uint32, np.int64, np.uint64])
def test_integer_functions_wrap_as_numpy_does(target, dtype):
    def with_numpy(a, b):
        return np.gcd(a, b), np.lcm(a, b), a ** np.maximum(b, 0)

    def with_python(a, b):
        return dtype(math.isqrt(max(a, dtype(0)))), round(a, 1 - int(b & 31))

    info = np.iinfo(dtype)
    square = math.isqrt(info.max) ** 2
    values = [0, 1, 2, 3, 12, 15, 18, 25, 36, square - 1, square, info.max, info.min]
    values += [-value for value in (1, 12, 15, 25) if info.min]
    values += np.random.default_rng(4).integers(info.min, info.max, 10, dtype).tolist()
    a, b = pairs(np.array(values, dtype), np.array(values, dtype))
    results = run(lambda a, b: with_numpy(a, b) + with_python(a, b), a, b, 5)
    np.testing.assert_array_equal(results[:3], with_numpy(a, b))
    exact = [with_python(x, y) for x, y in zip(a.tolist(), b.tolist(), strict=True)]
    wrapped = np.array([[int(value) % 2**64 for value in row] for row in exact], np.uint64)
    np.testing.assert_array_equal(results[3:], wrapped.astype(dtype).T)


COMPLEX_FUNCTIONS = (
    *(np.absolute, np.sqrt, np.exp, np.log, np.log10),
    *(np.sin, np.cos, np.tan, np.arcsin, np.arccos, np.arctan),
    *(np.sinh, np.cosh, np.tanh, np.arcsinh, np.arccosh, np.arctanh),
)


def complex_from(parts):
    parts = np.ascontiguousarray(parts)
    return parts.view(np.result_type(parts, np.complex64)).ravel()


def complex_failures(name, operands, actual, expected, tolerance):
    """Compare each part; C99 leaves open the sign of a part whose partner is NaN."""
    wrong = np.zeros(len(actual), bool)
    # It also leaves open the sign of a zero that comes of a NaN, as a power of infinities may.
    after_nan = np.any(~np.isfinite(operands) if name == "power" else np.isnan(operands), axis=0)
    for part, size in zip((np.real, np.imag), tolerance, strict=True):
        got, wanted = part(actual), part(expected)
        close = (abs(abs(got) - abs(wanted)) <= size) | (abs(got) == abs(wanted))
        signed = (np.signbit(got) == np.signbit(wanted)) | np.isnan(expected)
        signed |= after_nan & (wanted == 0)
        wrong |= ~(close & signed | np.isnan(got) & np.isnan(wanted))
    return [
        f"{name}({', '.join(str(z[i]) for z in operands)}) gave {actual[i]}, not {expected[i]}"
        for i in np.flatnonzero(wrong)[:3]
    ]


@FLOATS
def test_complex_functions_match_numpy(target, dtype):
    need_glibc()

    @gk.kernel
    def apply_all(z, out):
        i = gk.grid(1)
        for k, function in enumerate(COMPLEX_FUNCTIONS):
            out[k, i] = function(z[i])

    random = np.random.default_rng(5)
    angles = random.uniform(0, 7, 50)
    parts = [
        list(itertools.product(special_values(dtype), repeat=2)),
        any_floats(random, dtype, 300).reshape(-1, 2),
        random.normal(0, 2, (150, 2)),
        random.normal(0, np.log(np.finfo(dtype).max), (100, 2)),
        np.transpose([np.cos(angles), np.sin(angles)]),
    ]
    z = complex_from(np.concatenate(parts).astype(dtype))
    out = np.zeros((len(COMPLEX_FUNCTIONS), len(z)), z.dtype)
    apply_all.forall(len(z))(z, out)
    failures = []
    with np.errstate(all="ignore"):
        for function, actual in zip(COMPLEX_FUNCTIONS, out, strict=True):
            expected = function(z).astype(z.dtype)
            tolerance = [16 * np.spacing(abs(part)) for part in (expected.real, expected.imag)]
            failures += complex_failures(function.__name__, [z], actual, expected, tolerance)
    assert not failures, "\n".join(failures)


@FLOATS
def test_complex_division_and_power_match_numpy(target, dtype):
    need_glibc()
    specials = list(itertools.product([0, 1, -2, 0.5, 5, np.inf, np.nan], repeat=4))
    ordinary = np.random.default_rng(6).normal(size=(200, 4))
    z, w = complex_from(np.concatenate([specials, ordinary]).astype(dtype)).reshape(-1, 2).T.copy()
    results = run(lambda z, w: (z / w, z**w), z, w, 2)
    failures = []
    with np.errstate(all="ignore"):
        for function, actual, ulps in zip((np.divide, np.power), results, (4, 128), strict=True):
            expected = function(z, w)
            tolerance = [ulps * np.spacing(abs(expected))] * 2
            failures += complex_failures(function.__name__, [z, w], actual, expected, tolerance)
    assert not failures, "\n".join(failures)
