"""Fused complex functions and powers agree with NumPy at zeros, infinities and NaNs."""

import numpy as np
import pytest

import gpukern as gk

PARTS = [0.0, -0.0, 1.0, -2.5, np.inf, -np.inf, np.nan]
Z = np.array([complex(real, imag) for real in PARTS for imag in PARTS])
FUNCTIONS = (
    "sign reciprocal square absolute sqrt exp expm1 log log1p sin cos tan sinh cosh tanh "
    "arcsin arccos arctan arcsinh arccosh arctanh"
)


def functions(z):
    return [getattr(np, name)(z) for name in FUNCTIONS.split()]


def powers(z):
    updated = z.copy()
    updated **= -1
    exponents = (-1, -1.0, 0, 2, 0.5, np.float32(0.5))
    return [updated, *(z**each for each in exponents), *(np.power(z, each) for each in exponents)]


def assert_parts_agree(found, expected):
    for part in (np.real, np.imag):
        np.testing.assert_allclose(part(found), part(expected), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    ("function", "values"), [(functions, Z), (powers, Z), (powers, np.float32(PARTS))]
)
def test_special_values(target, function, values):
    values = values.astype(np.complex64) if values is Z else values
    with np.errstate(all="ignore"):
        expected = function(values)
    for found, wanted in zip(gk.fuse(function)(values), expected, strict=True):
        assert found.dtype == wanted.dtype
        assert_parts_agree(found, wanted)


def test_a_device_array_takes_the_same_shortcuts_for_powers(target):
    d = same = gk.to_device(np.complex64([np.inf, 2]))
    assert (d**-1).numpy().tolist() == [0, 0.5]
    d **= -1
    assert d is same
    assert d.numpy().tolist() == [0, 0.5]


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_a_half_is_a_root_just_where_it_is_in_numpy(target, dtype):
    def halves(x, half):
        return [x**0.5, np.power(x, 0.5), x**half, x ** half[0], x[-2] ** 0.5, x[1] ** 0.5]

    x, half = np.array(PARTS, dtype), np.array([0.5], dtype)
    with np.errstate(all="ignore"):
        assert repr(gk.fuse(halves)(x, half)) == repr(halves(x, half))


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("shape", [(7,), (3, 7)])
def test_a_broadcast_half_is_a_root_just_where_it_is_in_numpy(target, shape, dtype):
    x, half = np.resize(np.float32(PARTS), shape), np.broadcast_to(dtype(0.5), shape)

    other = np.broadcast_to(dtype(0.5), shape)

    def halves(x, given):
        return [x**given, x**other, x ** given[..., :1], x ** given.copy()]

    with np.errstate(all="ignore"):
        assert repr(gk.fuse(halves)(x, half)) == repr(halves(x, half))
