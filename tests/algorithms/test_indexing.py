"""Compaction, gather and scatter, against NumPy's advanced indexing."""

import re

import numpy as np
import pytest

import gpukern as gk
from gpukern.algorithms import moves
from gpukern.algorithms.compaction import compress, nonzero
from gpukern.algorithms.gather import gather, scatter
from tests.conformance.checking import assert_same

pytestmark = pytest.mark.usefixtures("target", "as_on_a_gpu")

s_ = np.s_
CUBE = np.arange(4 * 5 * 6, dtype=np.int32).reshape(4, 5, 6)
ROWS, COLUMNS = np.array([3, -4, 3]), np.array([[1], [-1]])
KEYS = [
    ROWS,
    [0, 2],
    [],
    np.array(2),
    s_[:, ROWS],
    s_[ROWS, :, ROWS],
    s_[..., COLUMNS, ROWS],
    s_[1, :, ROWS],
    s_[::-2, 1, ROWS, None],
    s_[None, ROWS, ..., ROWS, 0],
    s_[:, ROWS, ..., ROWS],
    s_[ROWS, 2:2],
    CUBE % 3 == 0,
    CUBE < 0,
    CUBE[..., 0] % 4 == 0,
    s_[:, CUBE[0] % 7 == 0],
    s_[1:, [True, False, True, True, False], ::2],
    s_[2, CUBE[0] % 7 == 0],
    s_[[True, False, True, True], :, ROWS],
    True,
    s_[:, np.False_],
]


def on_device(key):
    if isinstance(key, tuple):
        return tuple(map(on_device, key))
    return gk.to_device(key) if isinstance(key, np.ndarray) else key


def check_scatter(a, key, value):
    expected, d = a.copy(), gk.to_device(a)
    expected[key] = value
    scatter(d, on_device(key), on_device(value))
    assert_same(d.numpy(), expected)


@pytest.mark.parametrize("density", [0, 0.002, 0.5, 1])
def test_masks(density):
    mask = np.random.default_rng(0).random(17_001) < density
    a = np.arange(mask.size, dtype=np.int32)
    assert_same(gather(gk.to_device(a), gk.to_device(mask)).numpy(), a[mask])
    assert_same(nonzero(gk.to_device(mask))[0].numpy(), np.nonzero(mask)[0])
    check_scatter(a, mask, -a[mask])
    check_scatter(a, mask, -1)


@pytest.mark.only_on("cpu", "sanitizer")
def test_compress_and_nonzero_with_several_axes_and_arrays():
    a = np.array([[0.0, np.nan, -0.0], [2, 0, 1e-45]], np.float32)
    for ours, numpys in zip(nonzero(gk.to_device(a).T), np.nonzero(a.T), strict=True):
        assert ours.dtype == np.int64
        assert_same(ours.numpy(), numpys)
    mask, b = a != 0, CUBE[:2, :3]
    kept = compress(*map(gk.to_device, (mask, a, b)))
    assert_same(kept[0].numpy(), a[mask])
    assert_same(kept[1].numpy(), b[mask])
    assert [each.shape for each in nonzero(gk.empty((0, 3), bool))] == [(0,), (0,)]


@pytest.mark.only_on("cpu", "sanitizer")
def test_any_byte_but_zero_is_true():
    mask = np.tile(np.array([0, 1, 2, 128, 255, 0, 16], np.uint8), 100)
    assert_same(nonzero(gk.to_device(mask).view(bool))[0].numpy(), np.nonzero(mask)[0])


@pytest.mark.only_on("cpu", "sanitizer")
@pytest.mark.parametrize("key", KEYS, ids=map(str, range(len(KEYS))))
def test_keys(key):
    expected = CUBE[key]
    for each in key, on_device(key):
        assert_same(gather(gk.to_device(CUBE), each).numpy(), expected)
    values = -np.arange(expected.size, dtype=np.int32).reshape(expected.shape)
    check_scatter(CUBE, key, values)
    check_scatter(CUBE, key, 7.5)
    if values.ndim > 1 and values.size:
        check_scatter(CUBE, key, values[0])


@pytest.mark.parametrize("extent", [50, 5000])
def test_the_last_of_equal_indices_wins(extent):
    random = np.random.default_rng(1)
    index = random.choice(random.integers(-extent, extent, 200), 1000)
    a = np.arange(extent, dtype=np.int32)
    check_scatter(a, index, -np.arange(1000, dtype=np.int32))
    assert_same(gather(gk.to_device(a), gk.to_device(index)).numpy(), a[index])


@pytest.mark.only_on("cpu", "sanitizer")
def test_a_scatter_that_is_shared_out(monkeypatch):
    monkeypatch.setattr(moves, "_CLAIMS", 300)
    monkeypatch.setattr(moves, "_SHARED_STORES", 1)
    monkeypatch.setattr(moves, "_CACHED_BYTES", 1)
    index = np.random.default_rng(2).integers(-51, 51, 1000)
    check_scatter(np.zeros(51, np.int32), index, np.arange(1000, dtype=np.int32))
    check_scatter(CUBE, (index % 4, index % 5), np.arange(6000, dtype=np.int32).reshape(-1, 6))


@pytest.mark.only_on("cpu", "sanitizer")
@pytest.mark.parametrize("dtype", ["f2", "c8", "c16", [("x", "f8"), ("n", "u1"), ("v", "f4", 2)]])
def test_elements_are_moved_bit_for_bit(dtype):
    a = np.random.default_rng(3).integers(256, size=6 * np.dtype(dtype).itemsize, dtype=np.uint8)
    a = a.view(dtype)
    for key in np.array([5, 0, 2]), np.arange(6) % 2 == 0:
        assert gather(gk.to_device(a), key).numpy().tobytes() == a[key].tobytes()
        for value in a[3:], a[1]:
            check_scatter(a, key, value)


@pytest.mark.only_on("cpu", "sanitizer")
def test_a_scatter_to_some_fields_leaves_the_others():
    a = np.ones(3, "i4,i4,i4")
    d = gk.to_device(a)
    ends = a[["f0", "f2"]].dtype
    scatter(d.view(ends), [1], np.zeros(1, ends))
    assert d.tolist() == [(1, 1, 1), (0, 1, 0), (1, 1, 1)]


@pytest.mark.only_on("cpu", "sanitizer")
def test_overlap():
    a = np.array([3, 0, 4, 1, 2])
    d = gk.to_device(a)
    scatter(d, d, d[::-1])
    a[a.copy()] = a[::-1].copy()
    assert_same(d.numpy(), a)
    scatter(d, np.arange(5) > 0, d[:4])
    assert_same(d.numpy(), a[[0, 0, 1, 2, 3]])
    flags = gk.to_device([True, True, False, True])
    scatter(flags, flags[::-1], False)
    assert flags.tolist() == [False, True, False, False]


def test_a_bad_index_raises_at_once_and_changes_nothing():
    d, index = gk.to_device(np.arange(50, dtype=np.int32)), np.array([1, -51, 50, 2])
    message = "^index -51 is out of bounds for axis 0 with size 50$"
    for key in index, gk.to_device(index):
        with pytest.raises(IndexError, match=message):
            gather(d, key)
        with pytest.raises(IndexError, match=message):
            scatter(d, key, 0)
    assert d.tolist() == list(range(50))


@pytest.mark.only_on("cpu")
@pytest.mark.parametrize(
    ("key", "value"),
    [
        (s_[:, 1, [6]], 0),
        (s_[[9], 1:1], 0),
        (s_[[0], 5], 0),
        (s_[np.array(4), []], 0),
        (s_[[0, 1], [0, 1, 2]], 0),
        (s_[[0], [0], [0], [0]], 0),
        (s_[..., [0], ...], 0),
        (s_[:, [True, False]], 0),
        (np.array([1.0]), 0),
        ([1.0], 0),
        (s_[[0], 1.0], 0),
        (ROWS, np.zeros((2, 5, 6))),
        (CUBE < 3, [1, 2]),
        (CUBE < 3, [[1]]),
        (ROWS, 2**40),
    ],
)
def test_errors_are_numpys(key, value):
    with pytest.raises((IndexError, ValueError, TypeError, OverflowError)) as numpys:
        CUBE.copy()[key] = value
    with pytest.raises(numpys.type, match=re.escape(str(numpys.value))):
        scatter(gk.to_device(CUBE), on_device(key), value)
    if numpys.type is IndexError:
        with pytest.raises(IndexError, match=re.escape(str(numpys.value))):
            gather(gk.to_device(CUBE), on_device(key))


@pytest.mark.only_on("cpu", "sanitizer", "spir-intel", "ptx")
def test_a_graph_checks_its_indices_at_each_replay():
    d, index = gk.to_device(np.arange(50, dtype=np.int32)), gk.to_device([1, 49, 1])
    mask = gk.to_device(np.arange(50) < 2)
    with gk.capture() as graph:
        scatter(d, index, np.array([7, 8, 9]))
        taken = gather(d, index)
        scatter(d, mask, -1)
    graph.launch()
    assert (taken.tolist(), d[:3].tolist()) == ([9, 8, 9], [-1, -1, 2])
    index[1] = 50
    with pytest.raises(IndexError, match="index 50 is out of bounds for axis 0 with size 50"):  # noqa: PT012
        graph.launch()
        gk.synchronize()
