"""`searchsorted`, `unique` and `bincount`, against NumPy."""

import numpy as np
import pytest

import gpukern as gk
from gpukern.algorithms import search
from gpukern.algorithms.search import bincount, searchsorted, unique
from tests.algorithms.test_sort import assert_same_bits, numbers

pytestmark = pytest.mark.usefixtures("target")


def test_searchsorted():
    a, v = np.sort(numbers(101, np.float32)), numbers((5, 20), np.float32, seed=1)
    assert_same_bits(searchsorted(gk.to_device(a), gk.to_device(v)), np.searchsorted(a, v))


@pytest.mark.only_on("sanitizer")
@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize(
    ("a", "v"),
    [
        (numbers(64, np.complex64), numbers(64, np.complex64, seed=1)),
        (
            np.float32([0.1, 0.7, np.inf, -np.inf, 0, np.nan]),
            [0.1, 0.7, 1e99, -1e99, -1e-99, np.nan],
        ),
        (np.float32([2**24, 2**24 + 2]), 2**24 + 1),
        (np.uint8([0, 5, 255]), [-1, 5, 256]),
        (np.uint8([0, 5, 255]), 5),
        (np.int64([2**53, 2**53 + 1]), 2.0**53),
        (np.float32([]), np.float32([1])),
        (np.float32([1]), np.float32([])),
    ],
)
def test_searchsorted_for_numbers_on_the_host(a, v, side):
    a = np.sort(a)
    assert_same_bits(searchsorted(gk.to_device(a), v, side), np.searchsorted(a, v, side))


@pytest.mark.only_on("cpu", "sanitizer")
def test_searchsorted_with_a_sorter():
    a = numbers(50, np.float32)
    sorter = np.argsort(a)
    result = searchsorted(gk.to_device(a), a, "right", sorter)
    assert_same_bits(result, np.searchsorted(a, a, "right", sorter))
    with pytest.raises(ValueError, match="Sorter index out of range"):
        searchsorted(gk.to_device(a), a, "right", sorter + 50)


@pytest.mark.only_on("cpu")
def test_searchsorted_in_a_graph():
    a, v = gk.zeros(101, np.float32), numbers(100, np.float32, seed=1)
    with gk.capture() as graph:
        result = searchsorted(a, v)
    a[...] = given = np.sort(numbers(101, np.float32))
    graph.launch()
    assert_same_bits(result, np.searchsorted(given, v))


def check_unique(a, *wanted, equal_nan=True):
    results = unique(gk.to_device(a), *wanted, equal_nan=equal_nan)
    # Asking for indices makes NumPy's sort stable, which decides between 0.0 and -0.0.
    values, *others = np.unique(a, True, True, True, equal_nan=equal_nan)
    expected = values, *(each for each, is_wanted in zip(others, wanted, strict=True) if is_wanted)
    for result, right in zip(results, expected, strict=True):
        assert_same_bits(result, right)


@pytest.mark.only_on("cpu", "sanitizer")
def test_unique():
    check_unique(numbers((10, 30), np.float32), True, True, True)


@pytest.mark.only_on("sanitizer")
@pytest.mark.parametrize("equal_nan", [False, True])
@pytest.mark.parametrize("dtype", [np.int16, np.float64, np.complex64])
def test_unique_of_other_types(dtype, equal_nan):
    check_unique(numbers(40, dtype), True, False, True, equal_nan=equal_nan)


@pytest.mark.only_on("sanitizer")
@pytest.mark.parametrize("shape", [(), (0, 3), (20,)])
@pytest.mark.parametrize(
    "wanted", [(False, False, False), (False, True, False), (False, False, True)]
)
def test_unique_gives_what_is_asked_for(shape, wanted):
    check_unique(np.asarray(np.random.default_rng(0).integers(0, 5, shape)), *wanted)


def test_bincount():
    a = np.random.default_rng(0).integers(0, 70, 9000, np.int32) ** 2
    assert_same_bits(bincount(gk.to_device(a), None, 5000), np.bincount(a, None, 5000))


@pytest.mark.only_on("cpu", "sanitizer")
def test_bincount_with_weights():
    random = np.random.default_rng(0)
    a, weights = 2 * random.integers(0, 9, 100, np.int32), random.integers(-9, 9, 100) / 4
    weights[3] = np.inf
    assert_same_bits(bincount(gk.to_device(a), weights), np.bincount(a, weights))


@pytest.mark.only_on("cpu", "sanitizer")
def test_bincount_in_several_parts(monkeypatch):
    monkeypatch.setattr(search, "_RUN", 100)
    monkeypatch.setattr(search, "_MOST_COUNTED", 400)
    a = np.random.default_rng(0).integers(0, 9, 1001, np.int32)
    assert_same_bits(bincount(gk.to_device(a)), np.bincount(a))


@pytest.mark.only_on("sanitizer")
@pytest.mark.parametrize("a", [np.array([True, False, True]), np.uint8([255, 0]), np.int64([])])
def test_bincount_of_other_arrays(a):
    assert_same_bits(bincount(gk.to_device(a), None, 1), np.bincount(a, None, 1))


@pytest.mark.only_on("sanitizer")
@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda d: searchsorted(d, 1, "middle"), ValueError, "side must be 'left' or 'right'"),
        (lambda d: searchsorted(d[None], 1), ValueError, "with one axis, not 2"),
        (lambda d: searchsorted(d, 1, "left", [0]), ValueError, "sorter.size must equal a.size"),
        (lambda d: searchsorted(d, 1, "left", [0.0, 1.0]), TypeError, "only contain integers"),
        (bincount, ValueError, "no negative elements"),
        (lambda d: bincount(d[None]), ValueError, "with one axis, not 2"),
        (lambda d: bincount(d.view(np.float64)), TypeError, "counts integers, not float64"),
        (lambda d: bincount(d, [1.0]), ValueError, "don't have the same length"),
        (lambda d: bincount(d, [1j, 1j]), TypeError, "real numbers, not complex128"),
        (lambda d: bincount(d, None, -1), ValueError, "'minlength' must not be negative"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call(gk.to_device(np.int64([-1, 2])))


@pytest.mark.only_on("sanitizer")
def test_weights_on_a_device_without_float64(monkeypatch):
    monkeypatch.setattr(search, "has_float64", lambda target, arch: False)
    assert_same_bits(bincount(gk.to_device([2, 0, 2]), [0.5, 1, 2]), np.float32([1, 0, 2.5]))
