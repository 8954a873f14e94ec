"""The device array itself: what the standard asks of it, and what stays as NumPy's calls had it."""

import operator
import warnings
from unittest import mock

import numpy as np
import pytest

import gpukern as gk
import gpukern.numpy as xp
from gpukern.arrays import array
from gpukern.compat import cuda
from gpukern.numpy import inspection
from tests.numpy_api.comparison import assert_matches, on_the_device


@pytest.fixture
def on_sanitizer():
    with gk.device("sanitizer"):
        yield


def test_a_0d_array_is_its_number(target):
    d = xp.asarray(np.int16(3))
    assert ("abcd"[d], complex(d), f"{d:03d}", f"{d}", str(d)) == ("d", 3, "003", "3", "3")
    assert f"{xp.asarray(0.5):.2f}" == "0.50"
    assert (repr(round(xp.asarray(2.5))), round(xp.asarray(0.126), 2)) == ("2", 0.13)
    for other in xp.asarray(1.0), xp.asarray([1]):
        with pytest.raises(TypeError, match="only integer scalar arrays"):
            operator.index(other)


@pytest.mark.only_on("cpu", "spir-pocl", "ptx")
@pytest.mark.parametrize("shape", [(2, 3), (0, 3), (1001,), (7, 9, 30), (600, 700)])
def test_printing_is_numpys_and_copies_little(target, shape):
    a = np.random.default_rng(0).standard_normal(shape, np.float32)
    d = gk.to_device(a)
    with on_the_device(counts=a.size if a.nbytes < 2**20 else 200):
        assert str(d[::-1]) == f"{d[::-1]}" == str(a[::-1])
    assert repr(d).startswith(f"<DeviceArray {shape} of float32 on ")


def test_the_namespace_and_its_devices(target):
    d = xp.ones(2)
    info = d.__array_namespace__(api_version="2024.12").__array_namespace_info__()
    assert d.device is info.default_device() is gk.device()
    assert d.to_device(d.device) is xp.asarray(d) is xp.astype(d, xp.float64, copy=False) is d
    other = gk.device("cpu" if target == "sanitizer" else "sanitizer")
    for moved in d.to_device(other), xp.asarray(d, device=other), xp.ones_like(d, device=other):
        assert_matches(moved, np.ones(2), other)
    assert xp.asnumpy(d).tolist() == d.get().tolist() == [1, 1]
    with other:  # Arrays and numbers from the host follow the device array.
        joined = xp.concat([[0.0], d])
    assert_matches(joined, np.array([0.0, 1, 1]))


def test_the_defaults_of_a_device_without_float64(on_sanitizer):
    with mock.patch.object(inspection, "has_float64", return_value=False):
        made = xp.zeros(2), xp.asarray([0.5]), xp.full(1, 0.5), xp.arange(2.0), xp.linspace(0, 1)
        info = xp.__array_namespace_info__()
        assert [*info.dtypes(kind=("real floating", "complex floating"))] == [
            "float32",
            "complex64",
        ]
        assert xp.asarray(1j).dtype == info.default_dtypes()["complex floating"] == np.complex64
    assert {each.dtype for each in made} == {np.dtype(np.float32)}


def test_host_memory_is_shared_only_on_request(on_cpu):
    a = np.arange(4.0)
    copies = xp.asarray(a), xp.from_dlpack(a, copy=True)
    shared = xp.asarray(a, copy=False), xp.from_dlpack(a)
    a[0] = 9
    assert [each[0] for each in (*copies, *shared)] == [0, 0, 9, 9]
    xp.add(shared[0], 1, out=shared[1])
    assert a.tolist() == [10, 2, 3, 4]


def test_views_and_copies_are_where_numpy_has_them(on_sanitizer):
    d = xp.zeros((2, 3))
    views = xp.reshape(d, (6,)), xp.flip(d), d.mT, xp.unstack(d)[0], xp.real(d), d.ravel("K")
    copies = xp.reshape(d, (6,), copy=True), d.flatten(), xp.array(d), xp.clip(d), xp.roll(d, 0)
    copies += xp.tile(d, 1), xp.repeat(d, 1), xp.pad(d, 0, "edge"), xp.concat([d])
    d[...] = 1
    assert all(each.numpy().all() for each in views)
    assert not any(each.numpy().any() for each in copies)


@pytest.mark.slow
@pytest.mark.only_on("cpu", "spir-intel")
def test_argmax_of_a_long_array_finds_the_first(target):
    a = np.zeros(100_003, np.float32)
    for place, value in (100_002, 1), (5263, 1), (5262, 1), (99_999, np.nan), (0, np.nan):
        a[place] = value
        assert_matches(xp.argmax(a), np.argmax(a))


@pytest.mark.parametrize(
    ("shape", "axis", "dtype"),
    [
        ((9001,), 0, np.float32),
        ((2, 129, 3), 1, np.uint8),
        ((300, 9), 0, np.float16),
        ((3, 2, 128), 2, np.int64),
    ],
)
def test_argmax_and_argmin_settle_ties_by_position(target, shape, axis, dtype):
    random = np.random.default_rng(0)
    a = random.choice([-100, -0.0, 0.0, 100], shape, p=[0.02, 0.48, 0.48, 0.02])
    a = a.astype(dtype) if np.dtype(dtype).kind == "f" else a.astype(int).astype(dtype)
    cases = [a, a * (a == 0)]
    if a.dtype.kind == "f":
        cases.append(np.where(random.random(shape) < 0.005, np.copysign(np.nan, a), a))
    for each in cases:
        d = gk.to_device(each)
        assert_matches((d.argmax(axis), d.argmin(axis)), (each.argmax(axis), each.argmin(axis)))


ON_THE_HOST = [np.sort, np.cumsum, np.argsort, np.cumprod, np.trace, np.argmax, np.argmin]
ON_THE_HOST += [lambda x: np.dot(x, x.T), lambda x: np.take(x, [0]), lambda x: np.repeat(x, 2)]
ON_THE_HOST += [lambda x: np.nonzero(x)[1], lambda x: np.searchsorted(x[0], 1), np.diagonal]


@pytest.mark.parametrize("to_device", [gk.to_device, cuda.to_device])
def test_numpys_own_functions_still_give_host_arrays(on_sanitizer, to_device):
    a = np.arange(6.0).reshape(2, 3)
    for function in ON_THE_HOST:
        found, expected = function(to_device(a)), function(a)
        assert type(found) is type(expected)
        np.testing.assert_array_equal(found, expected)


def test_only_a_gpu_warns_of_that_and_only_once(device, monkeypatch):
    monkeypatch.setattr(array, "_warned", set())
    d = gk.to_device(np.float32([2, 1]))
    with warnings.catch_warnings(record=True, action="always") as given:
        for _ in range(2):
            np.sort(d), np.linalg.norm(d), np.asarray(d), np.fft.fft(d), np.hsplit(d, 2)
    expected = ["xp.sort stays on the device", "xp.linalg.norm stays"] if device.is_gpu else []
    for warning, text in zip(given, expected, strict=True):
        assert (warning.category, warning.filename) == (gk.PerformanceWarning, __file__)
        assert text in str(warning.message)


def test_numbas_arrays_gain_nothing(on_sanitizer):
    d = cuda.to_device(np.arange(3))
    assert not any(hasattr(d, name) for name in ("__array_namespace__", "cumsum", "sort", "mT"))
    assert str(d) == f"{d}" == repr(d)
    for action in lambda: d[[0]], lambda: operator.setitem(d, [0], 1):
        with pytest.raises(IndexError, match="not list"):
            action()
    assert_matches(xp.cumsum(d), np.array([0, 1, 3]))


def test_the_ufuncs_are_numpys_in_a_kernel(target):
    @gk.kernel
    def roots(a):
        a[gk.grid(1)] = xp.sqrt(a[gk.grid(1)])

    d = xp.asarray([4, 1, 9], xp.float32)
    roots.forall(3)(d)
    assert_matches(gk.scan(xp.maximum, d, 0), np.float32([2, 2, 3]))
    assert_matches(gk.scan(xp.minimum, d, 9), np.float32([2, 1, 1]))


def test_groups_that_are_long_and_contended(target):
    random = np.random.default_rng(0)
    size = 3000 if target == "sanitizer" else 70_000
    values, starts = random.integers(-99, 99, size, np.int32), [7, 8, 300, size - 2]
    assert_matches(xp.add.reduceat(values, starts), np.add.reduceat(values, starts))
    products, expected = xp.ones(2, xp.int32), np.ones(2, np.int32)
    factors = values[:: 10 if target == "sanitizer" else 1] | 1
    xp.multiply.at(products, factors // 2 % 2, factors)
    np.multiply.at(expected, factors // 2 % 2, factors)
    assert_matches(products, expected)


def test_bincount_in_a_graph_names_a_way_out(on_sanitizer):
    d = xp.arange(3)
    with pytest.raises(gk.DeviceError, match=r"(?s)bincount.*xp\.add\.at"), gk.capture():
        xp.bincount(d, minlength=3)


MISTAKES = {
    "d[[2]]": (IndexError, "index 2 is out of bounds for axis 0 with size 2"),
    "xp.take(d, xp.asarray([6]))": (IndexError, "index 6 is out of bounds"),
    "xp.add.at(d, [2], 1)": (IndexError, "index 2 is out of bounds"),
    "xp.add.at(d.astype('i1'), [0], 1)": (TypeError, "32 or 64 bits, not int8"),
    "xp.add.at(d.astype(int), [0], 0.5)": (TypeError, "cannot apply float64 to an array of int"),
    "xp.add.reduceat(d, [1, 0])": (ValueError, "must not decrease"),
    "xp.add.reduceat(d, [-1])": (IndexError, "out of bounds"),
    "xp.add.reduceat(d, [0.5])": (TypeError, "must be integers, not float64"),
    "xp.take(d, [0], mode='fill')": (ValueError, "mode must be 'raise', 'wrap' or 'clip'"),
    "xp.take(d[:0], [0], mode='wrap')": (IndexError, "out of bounds"),
    "xp.ravel_multi_index(([0], [3]), d.shape)": (ValueError, "out of bounds"),
    "xp.argpartition(d, 3)": (ValueError, r"kth\(=3\) out of bounds"),
    "xp.digitize(d, [0, 2, 1])": (ValueError, "monotonically"),
    "d.astype(int, casting='safe')": (TypeError, "cannot cast float64 to int64"),
    "xp.add.at(d, xp.asarray([-3]), 1)": (IndexError, "index -3 is out of bounds"),
    "xp.max(d, where=d > 0)": (ValueError, "`where` needs an `initial`"),
    "xp.sum(d, where=d)": (TypeError, "a mask of bools, not float64"),
    "xp.sum(d[0], where=d > 0)": (ValueError, r"where has shape \(2, 3\)"),
    "round(d)": (TypeError, r"use .round\(\)"),
    "xp.exp(d, out=np.zeros((2, 3)))": (TypeError, "out must be a DeviceArray, not ndarray"),
    "xp.exp(d, where=d > 0)": (TypeError, "`where` needs an `out`"),
    "xp.sum(d, 0, out=d)": (ValueError, r"out has shape \(2, 3\), and the result \(3,\)"),
    "xp.sum(d, out=xp.zeros((), int))": (TypeError, "cannot hold a float64 result"),
    "xp.concat([d, d.T])": (ValueError, "must match, except along axis 0"),
    "xp.concat([d, d.to_device('cpu')])": (ValueError, "arrays on two devices"),
    "xp.concat([])": (ValueError, "at least one array"),
    "xp.stack([d, d[0]])": (ValueError, "must have one shape"),
    "xp.split(d, 2, axis=1)": (ValueError, "equal division"),
    "xp.repeat(d, [1, -1], axis=0)": (ValueError, "must not be negative"),
    "xp.reshape(d.T, (6,), copy=False)": (ValueError, "copy"),
    "xp.asarray(d, int, copy=False)": (ValueError, "int64 on sanitizer.* would be a copy"),
    "xp.asarray([1], copy=False)": (ValueError, "only by a copy"),
    "xp.argmax(d[:0])": (ValueError, "argmax of an empty sequence"),
    "xp.max(d[:0])": (ValueError, "zero-size array to reduction"),
    "xp.argmin(d * 1j)": (TypeError, "complex numbers have no order"),
    "xp.cumulative_sum(d)": (ValueError, "needs an axis"),
    "xp.unravel_index(6, d.shape)": (ValueError, "out of bounds"),
    "xp.pad(d, 1, 'mean')": (NotImplementedError, "mode 'mean' is not among"),
    "d @ d": (ValueError, r"shapes \(2, 3\) and \(2, 3\) do not have a core dimension"),
    "xp.einsum('ij,jk', d, d)": (ValueError, "do not match|broadcast"),
    "xp.linalg.inv(d[:, :2])": (np.linalg.LinAlgError, "Singular matrix"),
    "d[0].mT": (ValueError, "needs two axes"),
    "d.__array_namespace__(api_version='2030.12')": (ValueError, "api_version must be one of"),
    "xp.fft": (AttributeError, r"no attribute 'fft'. Use np.fft on x.numpy\(\)"),
    "xp.random": (AttributeError, "Draw with gk.random in a kernel"),
}


@pytest.mark.parametrize("line", MISTAKES)
def test_mistakes(on_sanitizer, line):
    error, message = MISTAKES[line]
    with pytest.raises(error, match=message):
        eval(line, {"xp": xp, "np": np, "d": xp.zeros((2, 3))})
