"""Running totals, against NumPy."""

import numpy as np
import pytest

import gpukern as gk
from gpukern.algorithms.scan import accumulate
from tests.conformance.checking import assert_same

pytestmark = pytest.mark.usefixtures("target", "as_on_a_gpu")


def integers(shape, dtype=np.int64):
    return np.random.default_rng(0).integers(-100, 100, shape).astype(dtype)


def check(ufunc, a, axis, dtype=None, view=lambda a: a):
    result = accumulate(ufunc, view(gk.to_device(a)), axis, dtype).numpy()
    with np.errstate(all="ignore"):
        expected = ufunc.accumulate(view(a), axis, dtype)
    assert result.dtype == expected.dtype
    assert_same(result, expected)


@pytest.mark.parametrize(
    ("shape", "axis"),
    [((20_001,), 0), ((3, 1000), 1), ((37, 50), -1), ((300, 5), 1), ((2, 300, 9), 1)],
)
def test_sums_along_an_axis(shape, axis):
    check(np.add, integers(shape), axis)


@pytest.mark.only_on("cpu", "sanitizer")
@pytest.mark.parametrize("shape", [(17_000, 2), (17_000, 8)])
def test_long_columns(shape):
    check(np.add, integers(shape), 0)


@pytest.mark.only_on("cpu", "sanitizer")
@pytest.mark.parametrize(
    "view",
    [
        lambda a: a.T,
        lambda a: a[::-1, ::2, 1:],
        lambda a: a.transpose(1, 0, 2)[:3],
        lambda a: a[:1],
    ],
)
def test_any_strides(view):
    for axis in range(3):
        check(np.add, integers((4, 5, 6)), axis, view=view)


@pytest.mark.only_on("cpu")
@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "u8", "f2", "f4", "c8", "c16"])
def test_dtypes(dtype):
    a = integers(7, dtype) if dtype in ("?", "i1", "u2", "u8") else np.arange(1, 6).astype(dtype)
    check(np.add, a, 0)
    check(np.multiply, a, 0, dtype)


@pytest.mark.only_on("cpu", "sanitizer")
def test_each_element_is_cast_to_the_dtype_first():
    check(np.add, np.array([0.75, 0.75, 1.5]), 0, np.int64)
    check(np.add, np.array([0, 256, 0, -256]), 0, bool)
    check(np.add, np.array([100, 100, 100]), 0, np.int8)


@pytest.mark.only_on("cpu", "sanitizer")
def test_special_values():
    a = np.full(17_000, -0.0, np.float32)
    a[-100], a[-50], a[-20] = np.inf, -np.inf, 1
    check(np.add, a, 0)
    check(np.multiply, np.array([complex(np.inf, 0)], np.complex64), 0)


@pytest.mark.only_on("cpu", "sanitizer")
@pytest.mark.parametrize("shape", [(0,), (3, 0), (0, 3), (2, 3), (17_000,)])
def test_the_initial_value(shape):
    a = integers(shape)
    for ufunc, function in (np.add, np.cumulative_sum), (np.multiply, np.cumulative_prod):
        result = accumulate(ufunc, gk.to_device(a), -1, None, include_initial=True)
        assert_same(result.numpy(), function(a, axis=-1, include_initial=True))
    check(np.add, a, -1)


@pytest.mark.only_on("cpu")
def test_no_axis_and_a_wrong_one():
    a = integers((3, 4))
    assert_same(accumulate(np.add, gk.to_device(a).T, None, None).numpy(), np.cumsum(a.T))
    with pytest.raises(np.exceptions.AxisError, match="axis 2 is out of bounds"):
        accumulate(np.add, gk.to_device(a), 2, None)


@pytest.mark.only_on("cpu", "sanitizer")
def test_a_float_sum_is_more_accurate_than_numpys(device):
    a = np.random.default_rng(0).random(200_000, np.float32)
    exact = np.cumsum(a, dtype=np.float64)
    ours = accumulate(np.add, gk.to_device(a), 0, None).numpy()
    assert device.target != "cpu" or (np.diff(ours) >= 0).all()
    assert abs(ours - exact).max() < abs(np.cumsum(a) - exact).max() / 4
