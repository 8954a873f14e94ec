"""Sorts, against NumPy's stable one, bit for bit."""

import numpy as np
import pytest

import gpukern as gk
from gpukern.algorithms import operands, radix_cpu, radix_gpu
from gpukern.algorithms.sort import SHORT_ROW, argsort, sort

pytestmark = pytest.mark.usefixtures("target")

EACH_KIND = "cpu", "sanitizer"
"""A target for each kind of passes, which is enough for what depends only on the keys."""


def numbers(shape, dtype, seed=0):
    """Random bits, of which half are replaced by a few edge values."""
    dtype, random = np.dtype(dtype), np.random.default_rng(seed)
    if dtype.kind == "b":
        return random.random(shape) < 0.5
    if dtype.kind == "c":
        parts = numbers((*np.atleast_1d(shape), 2), np.finfo(dtype).dtype, seed)
        return parts.view(dtype)[..., 0]
    a = random.integers(0, 256, (*np.atleast_1d(shape), dtype.itemsize), np.uint8).view(dtype)[
        ..., 0
    ]
    if dtype.kind in "iu":
        edges = np.array([0, 1, np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
    else:
        edges = np.array([0.0, -0.0, 1, np.inf, -np.inf, np.nan, -np.nan], dtype)
    return np.where(random.random(shape) < 0.5, a, random.choice(edges, shape))


def stable_order(a, axis=-1, descending=False):
    with np.errstate(invalid="ignore"):
        wide = a.astype(np.float32) if a.dtype.name == "bfloat16" else a
    if not descending:
        return np.argsort(wide, axis, kind="stable")
    return a.shape[axis] - 1 - np.flip(stable_order(np.flip(a, axis), axis), axis)


def assert_same_bits(result, expected):
    result = np.asarray(result)
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
    assert result.tobytes() == expected.tobytes()


def check_sort(a, axis=-1, descending=False, view=lambda a: a):
    expected = np.take_along_axis(view(a), stable_order(view(a), axis, descending), axis)
    assert_same_bits(sort(view(gk.to_device(a)), axis, descending), expected)


def check_argsort(a, axis=-1, descending=False, view=lambda a: a):
    expected = stable_order(view(a), axis, descending)
    assert_same_bits(argsort(view(gk.to_device(a)), axis, descending), expected)


@pytest.fixture
def long_row(device):
    """A length at which the threads or blocks of this device share a row."""
    return 1001 + (radix_gpu if operands.works_in_teams(device) else radix_cpu).LONG_ROW


@pytest.mark.not_on("spir-pocl", "amdgpu")
def test_a_long_row(long_row):
    check_argsort(numbers(long_row, np.float32))


@pytest.mark.only_on("cpu", "ptx")
def test_a_long_row_descending(long_row):
    check_argsort(numbers(long_row, np.float32), descending=True)


@pytest.mark.parametrize("shape", [(3, 1), (50, 7), (2, SHORT_ROW), (3, SHORT_ROW + 1), (2, 2100)])
def test_shorter_rows(shape):
    check_argsort(numbers(shape, np.float32))


@pytest.mark.only_on(*EACH_KIND)
def test_a_few_long_rows_with_ranges_of_their_own(long_row):
    a = numbers((3, long_row), np.float32)
    a[1], a[2] = 2.5, np.arange(long_row) % 300
    check_argsort(a)


@pytest.mark.only_on(*EACH_KIND)
def test_wide_keys_without_indices():
    check_sort(numbers(2000, np.float64))


@pytest.mark.only_on("cpu")
@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize(
    "values", [[1, 2, 3], [-0.5, -1, -4], [0.0, -0.0, 5e-324], [np.inf, np.nan, -np.nan]]
)
def test_few_values_without_indices(values, descending):
    """They are counted and written anew, unless that would lose the bits of a zero or a NaN."""
    check_sort(np.random.default_rng(0).choice(np.float64(values), 5000), descending=descending)


@pytest.mark.only_on(*EACH_KIND)
def test_an_odd_number_of_narrow_keys():
    """The scratch arrays lie in the result, where they must be aligned."""
    check_argsort(numbers(301, np.uint8))


@pytest.mark.only_on("cpu", "ptx")
@pytest.mark.parametrize(
    "pattern",
    [
        lambda i: i,
        lambda i: -i,
        lambda i: 0 * i,
        lambda i: (i * 7919 % 512 - 256) << 12,
        lambda i: np.where(i == 77, 2**30, i * 7919 % 3),
        lambda i: np.where(i % 3, i * 7919 % 1000, 2**30 * (i % 2 * 2 - 1)),
        lambda i: (1 << i * 7919 % 30) + i % 5,
    ],
    ids=[
        "sorted",
        "reversed",
        "equal",
        "middle bits",
        "an outlier",
        "sentinels",
        "clusters in clusters",
    ],
)
def test_patterns(pattern, long_row):
    """As the bits of floats, which share their kernels with the other tests."""
    keys = pattern(np.arange(long_row))
    check_argsort(np.copysign(abs(keys).astype(np.int32).view(np.float32), keys, dtype=np.float32))


@pytest.mark.only_on("sanitizer")
@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("dtype", [*"?bBhHiIlLefdFD", "bfloat16"])
def test_the_order_of_each_type(dtype, descending):
    if dtype == "bfloat16":
        dtype = pytest.importorskip("ml_dtypes").bfloat16
    check_sort(numbers((8, 20), dtype), descending=descending)


@pytest.mark.only_on("sanitizer")
def test_complex_numbers_in_longer_rows():
    check_argsort(numbers((2, 150), np.complex64))


@pytest.mark.only_on("cpu")
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_any_axis_and_strides(axis):
    a = numbers((150, 4, 6), np.float32)
    check_argsort(a, axis)
    check_argsort(a, axis, view=lambda a: a[::-1, 1:, ::2].T)


@pytest.mark.parametrize("shape", [(0,), (0, 200), (200, 0)])
def test_empty_arrays(shape):
    check_sort(np.empty(shape, np.complex64))
    check_argsort(np.empty(shape, np.float32))


@pytest.mark.only_on("sanitizer")
def test_counts_that_are_too_many_for_each_block_to_add(long_row, monkeypatch):
    monkeypatch.setattr(radix_gpu, "_FEW_RUNS", 1)
    check_argsort(numbers((2, long_row), np.int8))


@pytest.mark.only_on("spir-intel")
def test_the_passes_of_a_gpu_in_opencl(as_on_a_gpu):
    check_argsort(numbers(4100, np.float32))


@pytest.mark.only_on("sanitizer")
def test_the_passes_of_a_processor_have_no_race(monkeypatch):
    monkeypatch.setattr(operands, "works_in_teams", lambda device: False)
    for name, value in {"LONG_ROW": 1, "_BUCKET": 100, "_TILE": 64, "_BLOCKS": 2}.items():
        monkeypatch.setattr(radix_cpu, name, value)
    check_argsort(numbers(140, np.float32))


def test_sort_by_key():
    keys = numbers(300, np.float32)
    records = np.zeros(300, np.dtype([("id", "u1"), ("mass", "f4")]))
    records["id"], records["mass"] = np.arange(300), keys
    arrays = keys, numbers((300, 3), np.float32, seed=1), records, np.empty((300, 0))
    results = gk.sort_by_key(gk.to_device(keys), *arrays[1:])
    for result, given in zip(results, arrays, strict=True):
        assert isinstance(result, gk.DeviceArray)
        assert_same_bits(result, given[stable_order(keys)])


@pytest.mark.only_on(*EACH_KIND)
def test_sort_by_key_gives_numpy_arrays_for_numpy_arrays():
    keys = np.float32([3, 0, 1, 0, 2, 0])
    ordered, values = gk.sort_by_key(keys[::2], [30, 10, 20])
    assert type(ordered) is type(values) is np.ndarray
    assert (ordered.tolist(), values.tolist()) == ([1, 2, 3], [10, 20, 30])
    assert keys.tolist() == [3, 0, 1, 0, 2, 0]
    assert [each.tolist() for each in gk.sort_by_key(keys[:3])] == [[0, 1, 3]]


@pytest.mark.only_on("cpu")
def test_what_cannot_be_sorted():
    with pytest.raises(ValueError, match=r"keys must have one axis, not the shape \(2, 2\)"):
        gk.sort_by_key(np.eye(2))
    with pytest.raises(ValueError, match=r"shape \(2,\) do not have one row for each of 3 keys"):
        gk.sort_by_key(np.ones(3), np.ones(2))
    with pytest.raises(ValueError, match=r"are on cpu:0 .* and sanitizer:0 .*; copy them"):
        gk.sort_by_key(gk.zeros(3), gk.zeros(3, device="sanitizer"))
    with pytest.raises(TypeError, match=r"cannot order records of .*; use one field as the key"):
        sort(gk.zeros(3, "i4,i4"))
    with pytest.raises(np.exceptions.AxisError, match="axis -1 is out of bounds"):
        sort(gk.zeros(()))
