"""Ufuncs on every target, on host and device arrays. Few loops, as each is a compile."""

import inspect
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpukern as gk


def blend(x, y):
    return math.sqrt(x) + y if x > 0 else 2 * y


def expected_blend(x, y):
    return np.where(x > 0, np.sqrt(abs(x)) + y, 2 * y)


def test_broadcasting_out_and_where_on_host_arrays(target):
    f = gk.vectorize(blend)
    x = np.linspace(-2, 5, 35, dtype=np.float32).reshape(5, 7)
    y = np.arange(7, dtype=np.float32)
    result = f(x, y)
    assert type(result) is np.ndarray and result.dtype == np.float32
    assert_allclose(result, expected_blend(x, y), rtol=1e-6)

    whole = np.full((5, 14), 1 / 3)
    out, mask = whole[:, ::-2], y % 3 > 0
    assert f(x, 1.5, out=out, where=mask) is out
    assert_allclose(out[:, mask], expected_blend(x, 1.5)[:, mask], rtol=1e-6)
    assert (out[:, ~mask] == 1 / 3).all() and (whole[:, ::2] == 1 / 3).all()
    assert f(x[:0], y).shape == (0, 7)


def test_results_stay_on_the_device_and_overlap_is_as_in_numpy(device):
    f = gk.vectorize(["int32(int32, int32)"])(lambda x, y: 3 * x - y)
    a = np.arange(600, dtype=np.int32) ** 2
    d = gk.to_device(a)
    result = f(d, a[::-1].copy())
    assert isinstance(result, gk.DeviceArray) and result.device is device
    assert_array_equal(result.numpy(), 3 * a - a[::-1])
    f(d[:-1], d[1:], out=d[1:])
    assert_array_equal(d.numpy()[1:], 3 * a[:-1] - a[1:])
    with pytest.raises(TypeError, match=r"Cannot cast 'out' .* from int32 to bool"):
        f(d, d, out=gk.empty(600, bool))
    with pytest.raises(ValueError, match=r"broadcast together: 'x' \(600,\), 'y' \(2,\)"):
        f(d, d[:2])


def test_several_outputs_and_an_exception_with_its_line(target):
    line = inspect.currentframe().f_lineno + 4

    @gk.vectorize
    def split(x, y):
        return x // y, x > y

    x, y = np.arange(-40, 40), np.full(80, 7)
    quotient, above = split(x, y)
    assert_array_equal(quotient, x // y, strict=True)
    assert_array_equal(above, x > y, strict=True)
    y[53] = 0
    with pytest.raises(ZeroDivisionError) as caught:
        split(x, y)
    assert isinstance(caught.value, gk.KernelError) and caught.value.lineno == line


def test_a_reduction_keeps_the_order_of_its_operands(device):
    last_set = gk.vectorize(lambda x, y: y if y else x, identity=0)
    a = np.random.default_rng(0).integers(-30, 9, (3, 700)).clip(0)
    expected = [row[row > 0][-1] for row in a]
    d = gk.to_device(a)
    result = last_set.reduce(d, axis=-1)
    assert result.device is device and result.numpy().tolist() == expected
    assert last_set.reduce(a, axis=None) == expected[-1]
    assert last_set.reduce(d[:, :0], 1, keepdims=True, initial=4).numpy().tolist() == [[4]] * 3


@pytest.mark.only_on("cpu", "sanitizer", "spir-intel")
def test_a_masked_reduction_and_the_methods_that_go_through_the_host(device):
    add = gk.vectorize(lambda x, y: x + y, identity=0)
    a = np.arange(120).reshape(40, 3)
    d, out = gk.to_device(a), gk.empty(3, int)
    assert add.reduce(d, where=a % 7 > 2, initial=5, out=out) is out
    assert_array_equal(out.numpy(), np.add.reduce(a, where=a % 7 > 2, initial=5))
    assert_array_equal(add.accumulate(d).numpy(), a.cumsum(0))
    assert_array_equal(add.outer(d[0], d[1]).numpy(), np.add.outer(a[0], a[1]))
    assert_array_equal(add(d, 1, out=d, where=False).numpy(), a)
    add.at(d, ([0, 0], [1, 1]), 10)
    assert d[0, 1] == 21


def test_a_generalised_ufunc_with_strided_cores_and_scalars(device):
    @gk.guvectorize("(m,n),(n),()->(m),()")
    def scaled(matrix, vector, factor, out, trace):
        trace[0] = 0
        for i in range(len(out)):
            out[i] = 0
            for j in range(len(vector)):
                out[i] += factor * matrix[i, j] * vector[j]
            trace[0] += matrix[i, i]

    matrix = np.arange(120, dtype=np.float32).reshape(4, 5, 3, 2).swapaxes(2, 3)
    vector = np.arange(30, dtype=np.float32).reshape(5, 6)[:, ::2]
    expected = 2 * np.einsum("abmn,bn->abm", matrix, vector)
    for place in (np.asarray, gk.to_device):
        out, trace = scaled(place(matrix), vector, 2)
        assert type(out) is type(place(vector))
        assert_array_equal(np.asarray(out), expected, strict=True)
        assert_array_equal(np.asarray(trace), np.trace(matrix, axis1=2, axis2=3), strict=True)
        with pytest.raises(
            ValueError, match=r"dimension 'n' .* is 2 in 'vector' and 3 in 'matrix'"
        ):
            scaled(place(matrix), vector[:, :2], 2)


@pytest.mark.only_on("cpu", "sanitizer", "spir-intel")
@pytest.mark.parametrize("place", [np.array, gk.to_device])
def test_an_output_of_a_generalised_ufunc_may_be_its_input_or_of_another_type(target, place):
    @gk.guvectorize("(n)->(n)", ["void(int64[:], int64[:])"])
    def reverse(x, out):
        for i in range(len(x)):
            out[i] = x[-1 - i]

    a = np.arange(40).reshape(2, 20)
    both, floats = place(a), place(np.zeros((2, 20)))
    reverse(both, both)
    reverse(place(a.astype(np.int8)), out=floats)
    assert_array_equal(np.asarray(both), a[:, ::-1])
    assert_array_equal(np.asarray(floats), a[:, ::-1])


@pytest.mark.only_on("ptx", "amdgpu")
def test_cupy_arrays_give_cupy_arrays(target):
    import cupy

    x = np.linspace(-2, 5, 35, dtype=np.float32)
    result = gk.vectorize(blend)(cupy.asarray(x), 1.0)
    assert isinstance(result, cupy.ndarray)
    assert_allclose(result.get(), expected_blend(x, 1.0), rtol=1e-6)


def test_a_python_int_must_fit_the_loop(target):
    negative = gk.vectorize(["int8(int8)"])(lambda x: -x)
    for _ in range(3):  # A repeated call takes a shorter way.
        assert repr(negative(100)) == repr(np.subtract(0, 100, dtype=np.int8))
    with pytest.raises(OverflowError) as expected:
        np.subtract(0, 300, dtype=np.int8)
    for out in (None, gk.empty(1, np.int8)):
        with pytest.raises(OverflowError, match=str(expected.value)):
            negative(300, out=out)
    assert repr(gk.vectorize(["uint8(uint8)"])(lambda x: x)(200)) == repr(np.uint8(200))


@pytest.mark.parametrize("dtype", [np.int32, np.float32])
@pytest.mark.parametrize("place", [np.array, gk.to_device])
def test_a_generalised_ufunc_leaves_what_it_does_not_write(target, place, dtype):
    @gk.guvectorize("(n)->(n),(n)", ["void(int32[:], int32[:], int32[:])"])
    def odd_places(x, copied, added):
        for i in range(1, len(x), 2):
            copied[i] = x[i]
            added[i] += x[i]

    x = np.arange(12, dtype=np.int32).reshape(2, 6)
    copied, added = (np.full((2, 6), 77, dtype) for _ in range(2))
    outputs = place(copied), place(added)
    odd_places(place(x), out=outputs)
    for row in zip(x, copied, added, strict=True):
        odd_places.__wrapped__(*row)
    assert_array_equal(np.asarray(outputs[0]), copied, strict=True)
    assert_array_equal(np.asarray(outputs[1]), added, strict=True)


@pytest.mark.parametrize("axis", [0, 1, None])
def test_a_masked_reduction_never_combines_what_is_masked(device, axis):
    greatest = gk.vectorize(lambda x, y: x if x > y else y, identity=0)
    rng = np.random.default_rng(0)
    a, mask = rng.integers(-999, -1, (20, 300), np.int32), rng.random((20, 300)) < 0.01
    found = greatest.reduce(gk.to_device(a), axis, where=mask, initial=-2000)
    expected = np.maximum.reduce(a, axis, where=mask, initial=-2000)
    assert_array_equal(found.numpy(), expected, strict=True)
