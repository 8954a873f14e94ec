"""The calls that cut a fused function's graph stay on the device, and mean what NumPy's do."""

import operator
import warnings

import numpy as np
import pytest

import gpukern as gk
import gpukern.numpy as xp
from gpukern.arrays import array
from tests.numpy_api.comparison import assert_matches, on_the_device


def inputs():
    random = np.random.default_rng(5)
    return random.standard_normal((4, 6), np.float32), random.integers(0, 4, 6)


def scattered(x, k):
    early = x + 1
    x[k] = early[:1]
    x[x > 1] *= 2
    return early + x


def sorted_in_place(x, k):
    y = x * 2
    y.sort(axis=0)
    x[0].sort()
    return y + x


def counted_up(x, k):
    first = total = x[:0].sum()
    total += 1
    return first, total


CALLS = {
    "sort": lambda x, k: (np.sort(x + 1) * 2, np.sort(x.T, axis=0), x.argsort(axis=0)),
    "cumsum": lambda x, k: (np.cumsum(x * x, 1) + 1, x.T.cumsum(0), np.maximum.accumulate(k)),
    "index arrays": lambda x, k: (x[k] + 1, x[x > 0], np.take(x, k, axis=1)),
    "searches": lambda x, k: (x.argmax(1), np.where(k > 1), np.searchsorted(np.sort(k), k)),
    "joins": lambda x, k: (np.concatenate([[0], k + 1]), np.stack([x, x]), np.vstack([x, k])),
    "order of a join": lambda x, k: np.concatenate([x.T, x.T]),
    "moves": lambda x, k: (np.roll(x.T, 1, 0) - x.T, np.pad(x, 1), np.tile(k, 2), np.diff(x)),
    "reshapes": lambda x, k: (x.T.reshape(-1), x.T.ravel(), np.ravel(x, "F"), (x + 1).flatten()),
    "views": lambda x, k: (x.view("i4"), x[: k.max()], np.expand_dims(x.sum(), 0), np.fliplr(x)),
    "products": lambda x, k: ((x + 1) @ x.T, np.dot(x, k), k @ k, np.einsum("ij,ij->i", x, x)),
    "sets": lambda x, k: (np.unique(k, return_counts=True), np.bincount(k)),
    "norm": lambda x, k: x / np.linalg.norm(x, axis=1, keepdims=True),
    "empty": lambda x, k: (x[:0] + k, x[:0].sum(axis=0), np.zeros_like(x[:0]), x[:0].astype(int)),
    "scatter": scattered,
    "sort in place": sorted_in_place,
    "a scalar is not updated in place": counted_up,
}


@pytest.mark.only_on("sanitizer")
@pytest.mark.parametrize("name", CALLS)
def test_a_call_stays_on_the_device(target, name):
    arrays, copies = inputs(), [*map(gk.to_device, inputs())]
    with on_the_device(counts=4):
        found = gk.fuse(CALLS[name])(*copies)
    assert_matches(found, expected := CALLS[name](*arrays))
    assert_matches(copies, arrays)
    for ours, theirs in zip(found, expected) if type(found) is tuple else [(found, expected)]:
        if np.ndim(theirs) > 1 and name not in ("index arrays", "searches", "sets", "empty"):
            assert ours.strides == theirs.strides


@pytest.mark.only_on("spir-pocl", "ptx", "amdgpu")
def test_nothing_is_copied_from_a_device_with_its_own_memory(target):
    def function(x, k):
        return np.roll(np.cumsum(x[k] @ x.T, axis=1), 1)

    copies = [*map(gk.to_device, inputs())]
    with on_the_device():
        found = gk.fuse(function)(*copies)
    assert_matches(found, function(*inputs()))


@pytest.mark.only_on("sanitizer")
def test_numpys_scalars_stay_scalars(target):
    def function(x, k):
        return np.argmax(x), np.dot(k, k), np.linalg.norm(k)

    found = gk.fuse(function)(*map(gk.to_device, inputs()))
    assert [*map(repr, found)] == [*map(repr, function(*inputs()))]


@pytest.mark.only_on("sanitizer", "ptx")
def test_numpy_makes_the_calls_that_the_namespace_does_not_take(device, monkeypatch):
    def function(x, k):
        return np.pad(x, 1, "mean"), np.sort(x, order=None), np.linalg.trace(x[None])

    monkeypatch.setattr(array, "_warned", set())
    with warnings.catch_warnings(record=True, action="always") as given:
        found = gk.fuse(function)(*map(gk.to_device, inputs()))
    assert_matches(found, function(*inputs()))
    assert len(given) == 3 * device.is_gpu
    assert all("runs on a copy in host memory" in str(each.message) for each in given)


@pytest.mark.only_on("sanitizer")
def test_numpy_makes_a_call_that_no_kernel_compiles_for(target):
    z = np.complex64([1 + 1j, 1 + 2j, 0])
    assert_matches(gk.fuse(np.maximum.accumulate)(gk.to_device(z)), np.maximum.accumulate(z))


@pytest.mark.only_on("sanitizer")
def test_the_namespace_fuses_too(target):
    def softmax(x):
        xp = x.__array_namespace__()
        e = xp.exp(x - xp.max(x, axis=1, keepdims=True))
        return xp.where(x > 0, e / xp.sum(e, axis=1, keepdims=True), 0)

    def updated(x):
        xp = x.__array_namespace__()
        x += xp.ones(6, dtype=x.dtype, device=x.device)
        ordered = xp.cumsum(xp.sort(x * 2), axis=0)
        x += ordered
        return xp.concatenate([x, xp.flip(ordered)])

    a = inputs()[0]
    assert len(gk.fuse(softmax).explain(gk.to_device(a)).kernels) == 1
    for function in softmax, updated:
        assert_matches(gk.fuse(function)(gk.to_device(a)), function(a.copy()))


@pytest.mark.only_on("sanitizer")
def test_a_numpy_argument_is_read_but_never_written_as_a_copy(target):
    x, k = inputs()
    assert_matches(gk.fuse(operator.getitem)(x, gk.to_device(k)), x[k])
    with pytest.raises(TypeError, match="x must be a DeviceArray, not ndarray"):
        gk.fuse(lambda x, k: xp.add.at(x, k, 1))(x, gk.to_device(k))
