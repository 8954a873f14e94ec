"""`gk.reduce` and `gk.scan`, against the same function folded by Python."""

import functools
import itertools
import operator

import numpy as np
import pytest

import gpukern as gk
from gpukern.algorithms import combiner
from tests.conformance.checking import assert_same

pytestmark = pytest.mark.usefixtures("target", "as_on_a_gpu")


def compose(first, second):
    """Of the maps `x -> a * x + b`, modulo 2**32. It does not commute."""
    return first[0] * second[0], first[1] * second[0] + second[1]


def maps(shape):
    scales, shifts = np.random.default_rng(0).integers(2**32, size=(2, *shape), dtype=np.uint32)
    return scales | 1, shifts


def composed(arrays, axis):
    """The running totals, with the identity before them."""
    start = [np.full_like(each.take([0], axis), k) for each, k in zip(arrays, (1, 0), strict=True)]
    items = zip(*(np.split(each, each.shape[axis], axis) for each in arrays), strict=True)
    totals = itertools.accumulate(items, compose, initial=start)
    return [np.concatenate(each, axis) for each in zip(*totals, strict=True)]


def test_a_function_of_tuples_that_does_not_commute():
    arrays = maps((17_000,))
    on_device, expected = tuple(map(gk.to_device, arrays)), composed(arrays, 0)
    assert_same(gk.scan(compose, on_device, (1, 0)), [each[1:] for each in expected])
    assert_same(gk.scan(compose, on_device, (1, 0), exclusive=True), [x[:-1] for x in expected])
    assert_same(gk.reduce(compose, on_device, (1, 0)), [each[-1] for each in expected])


@pytest.mark.only_on("cpu", "sanitizer")
@pytest.mark.parametrize("axis", range(3))
def test_any_axis_of_arrays_with_different_layouts(axis):
    scales, shifts = maps((3, 20, 9))
    arrays = scales, np.asfortranarray(shifts)
    expected = np.stack(composed(arrays, axis))
    assert_same(gk.scan(compose, arrays, (1, 0), axis, True), np.delete(expected, -1, axis + 1))
    assert_same(gk.reduce(compose, arrays, (1, 0), axis), expected.take(-1, axis + 1))


@pytest.mark.only_on("cpu", "sanitizer")
@pytest.mark.parametrize("axes", [None, (2, 0), (0, 1), ()])
@pytest.mark.parametrize("order", "CF")
def test_several_axes_are_reduced_in_c_order(axes, order):
    arrays = tuple(np.asarray(each, order=order) for each in maps((3, 4, 5)))
    taken = sorted(range(3) if axes is None else axes)
    moved = [np.moveaxis(each, taken, range(len(taken))) for each in arrays]
    rows = [each.reshape(-1, *each.shape[len(taken) :]) for each in moved]
    assert_same(gk.reduce(compose, arrays, (1, 0), axes), [each[-1] for each in composed(rows, 0)])


@pytest.mark.only_on("cpu", "sanitizer", "spir-pocl")
def test_results_are_of_the_arguments_kind(device):
    a = np.array([[3, -1, 4], [-1, -5, -9]], np.int16)
    totals = gk.scan(max, a, -np.inf)
    assert (type(totals), totals.dtype) == (np.ndarray, np.int16)
    assert_same(totals, np.maximum.accumulate(a, -1))
    assert_same(gk.scan(max, a.T, -np.inf, None), np.maximum.accumulate(a.T.ravel()))
    assert repr(gk.reduce(max, a, -np.inf)) == "np.int16(4)"
    largest = gk.reduce(max, gk.to_device(a), -np.inf, 1)
    assert (largest.device, largest.tolist()) == (device, [4, -1])


@pytest.mark.only_on("cpu", "sanitizer")
def test_empty_arrays_and_the_start():
    assert gk.reduce(operator.mul, np.empty((2, 0)), 1, 1).tolist() == [1, 1]
    assert gk.reduce(operator.mul, np.empty((2, 0)), 1, 0).shape == (0,)
    assert gk.scan(operator.mul, np.empty((2, 0)), 1).shape == (2, 0)
    assert gk.scan(operator.mul, np.zeros((2, 1)), 1, exclusive=True).tolist() == [[1], [1]]
    ones = np.ones(17_000, int)
    assert gk.reduce(operator.add, ones, 10) == functools.reduce(operator.add, ones, 10)
    assert_same(gk.scan(operator.add, ones, 10), 10 + ones.cumsum())


@pytest.mark.only_on("cpu", "sanitizer")
def test_the_function_sees_only_real_totals_and_may_fail():
    def add(x, y):
        assert y > 0, "an empty bin"
        return x + y

    a = np.ones(500, int)
    assert gk.scan(add, a, 0)[-1] == 500
    a[0] = -1000
    with pytest.raises(AssertionError, match="an empty bin"):
        gk.scan(add, a, 0)
    with pytest.raises(ZeroDivisionError):
        gk.reduce(lambda x, y: x // y, np.zeros(2, int), 1)


@pytest.mark.only_on("cpu")
def test_a_lambda_in_a_loop_is_compiled_once_for_each_meaning(monkeypatch):
    monkeypatch.setattr(combiner, "_combiners", {})
    a = np.arange(20)

    def modulo(m):
        return lambda x, y: (x + y) % m

    assert [gk.reduce(modulo(m), a, 0) for m in (7, 11, 7, 7, 11)] == [1, 3, 1, 1, 3]
    assert len(combiner._combiners) == 2
    first = modulo(13)
    assert gk.reduce(first, a, 0) == 8
    first.__closure__[0].cell_contents = 100
    assert (gk.reduce(modulo(13), a, 0), gk.reduce(first, a, 0)) == (8, 90)


@pytest.mark.only_on("cpu")
def test_mistakes():
    a = np.arange(3)
    with pytest.raises(TypeError, match=r"gk\.scan takes a function first, not ndarray"):
        gk.scan(a, max, 0)
    with pytest.raises(ValueError, match="there are 2, and the identity is 0"):
        gk.scan(compose, (a, a), 0)
    with pytest.raises(ValueError, match=r"one shape, not \(3,\) and \(2,\)"):
        gk.reduce(compose, (a, a[1:]), (1, 0))
    with pytest.raises(TypeError, match="one number, not None"):
        gk.reduce(max, a, None)
    with pytest.raises(ValueError, match="the identity 300 does not fit an array of int8"):
        gk.reduce(min, a.astype(np.int8), 300)
    with pytest.raises(TypeError, match="pass a record's fields as a tuple"):
        gk.reduce(max, np.zeros(3, "i4,i4"), 0)
    with pytest.raises(np.exceptions.AxisError, match="axis 1 is out of bounds"):
        gk.scan(max, a, 0, 1)
    with pytest.raises(TypeError, match="tuple with a number for each array"):
        gk.scan(lambda p, q: (p[0], q[0], 0), (a, a), (0, 0))
