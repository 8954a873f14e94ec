"""Device arrays, streams and events on every target, against NumPy."""

import copy
import gc
import operator
import pickle

import ml_dtypes
import numpy as np
import pytest

import gpukern as gk
from gpukern.compat import cuda
from gpukern.runtime import memory
from gpukern.runtime.host_device import HostDevice

RECORD = np.dtype([("flag", "u1"), ("position", "f4", 2), ("count", "i8")])
KEYS = [
    np.s_[1], np.s_[:, 2], np.s_[::-1, 1:3, ::2], np.s_[..., None, -1], np.s_[1, 2, 3, ...],
    np.s_[2:2], np.s_[np.int8(-1), :, 9:], (),
]  # fmt: skip


def cube(dtype=np.int32):
    return np.arange(60).reshape(3, 4, 5).astype(dtype)


def assert_equal(array, expected):
    np.testing.assert_array_equal(array.numpy(), expected, strict=True)


@gk.kernel
def add(a, amount):
    a[gk.grid(1)] += amount


def test_round_trips(device):
    types = bool, np.int8, np.float16, ml_dtypes.bfloat16, np.complex128, RECORD
    layouts = cube().T, cube()[::-1, ::2], np.broadcast_to(7, (2, 3)), np.array(1.5), cube()[:0]
    for values in (*map(cube, types), *layouts):
        d = gk.to_device(values)
        assert (d.device, d.shape, d.dtype) == (device, values.shape, values.dtype)
        assert_equal(d, values)
        assert np.asarray(d).tobytes() == values.tobytes()
    assert gk.to_device(cube().T).strides == cube().T.strides


def test_views_read_and_write_their_own_elements(target):
    for key in KEYS:
        a, d = cube(), gk.to_device(cube())
        assert_equal(d[key], a[key])
        assert_equal(d[key].T, a[key].T)
        a[key] = d[key] = -a[key]
        assert_equal(d, a)


def test_elements_and_iteration(target):
    d = gk.to_device(cube())
    d[1, -1, 2] = 7.9
    assert repr(d[1, 3, 2]) == "np.int32(7)"
    assert [list(row) for row in d[0, :2]] == cube()[0, :2].tolist()
    assert ((d == 7).sum(), (d != d.copy()).sum()) == (2, 0)
    assert (len(d), bool(d[0, 0, :1]), int(d[0, 0, 3, ...])) == (3, False, 3)


def test_assignment_broadcasts_casts_and_overlaps(target):
    a, d = cube(), gk.to_device(cube())
    for array, make in ((a, np.array), (d, gk.to_device)):
        array[1:] = array[:-1]
        array[0] = array[0, ::-1]
        array[:, 1] = [1, 2, 3, 4, 5]
        array[2, 2] = make([[[0.5, -1.5, 2.5, 3.5, 4.5]]])
        array[1, :, ::2].fill(-9)
    assert_equal(d, a)


def test_copies_casts_and_reshapes(target):
    a, d = cube(), gk.to_device(cube())
    assert_equal(d.T.astype(np.float32), a.T.astype(np.float32))
    assert_equal(d.T.reshape(6, -1), a.T.reshape(6, -1))
    copies = d.copy(), copy.copy(d), pickle.loads(pickle.dumps(d)), gk.to_device(d, "sanitizer")
    d[:, :, ::2].reshape((12, 3))[5] = 0
    a[:, :, ::2].reshape((12, 3))[5] = 0
    assert_equal(d, a)
    for each in copies:
        assert_equal(each, cube())


def test_many_axes_and_complex_numbers(target):
    a = (np.arange(243) * (1 + 2j)).astype(np.complex64).reshape((3,) * 5)
    key = (slice(None, None, 2),) * 5
    assert_equal(gk.to_device(a)[key].copy(), a[key])


def test_fields_of_records(target):
    a, d = np.zeros(4, RECORD), gk.zeros(4, RECORD)
    for array in (a, d):
        array["position"][:, 1] = [1, 2, 3, 4]
        array[1] = (5, (6, 7), 8)
        array[2:] = array[:2]
    assert_equal(d, a)


def test_zeros_clears_memory_that_was_used(target):
    for count in (3, 300_001):
        gk.to_device(np.full(count, -1, np.int32))
        gk.synchronize()
        assert_equal(gk.zeros(count, np.int32), np.zeros(count, np.int32))


def test_a_sparse_view_of_a_large_array(target):
    a = np.arange(2**19, dtype=np.int32).reshape(4, -1)
    assert_equal(gk.to_device(a)[:, 5], a[:, 5])


def test_like_keeps_the_device_and_the_order():
    model = gk.empty((2, 3), np.int16, "sanitizer").T
    made = gk.zeros_like(model, np.float32)
    assert (made.device, made.strides) == (model.device, (4, 12))
    assert gk.empty_like(model, device="cpu").device.target == "cpu"


@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        (lambda d: d[3], IndexError, "index 3 is out of bounds for axis 0 with size 3"),
        (lambda d: d[0, 0, 0, 0], IndexError, "too many indices"),
        (lambda d: d[0.5], IndexError, "only integers, slices"),
        (lambda d: d.reshape(7), ValueError, "cannot reshape array of size 60"),
        (lambda d: d.__setitem__(0, np.ones(4)), ValueError, r"shape \(4,\) to shape \(4, 5\)"),
        (lambda d: d.fill(2**40), OverflowError, "out of bounds for int32"),
        (lambda d: d.astype(object), TypeError, "do not support dtype object"),
        (lambda d: np.asarray(d, copy=False), ValueError, "only by a copy"),
        (lambda d: gk.empty(-1), ValueError, "shape must not be negative"),
        (lambda d: gk.empty(2**60, np.uint8), MemoryError, "allocate"),
        (lambda d: gk.DeviceArray((3, 4)), TypeError, "make a DeviceArray with gk.to_device"),
    ],
)
def test_misuse(target, action, error, message):
    with pytest.raises(error, match=message):
        action(gk.to_device(cube()))


@pytest.mark.only_on("cpu", "sanitizer")
def test_dlpack_shares_memory_and_keeps_it_alive(target):
    d = gk.to_device(cube())
    shared = np.from_dlpack(d[1, ::-2])
    d[1] = 5
    del d
    gc.collect()
    gk.to_device(cube())
    assert shared.tolist() == [[5] * 5] * 2


@pytest.mark.only_on("spir")
def test_opencl_memory_leaves_only_as_a_copy(target):
    d = gk.to_device(cube())
    with pytest.raises(BufferError, match="cannot share memory"):
        np.from_dlpack(d)
    assert np.from_dlpack(d, device="cpu").tolist() == cube().tolist()


def test_streams_follow_events_and_copies_follow_streams(target):
    first, second, d = gk.Stream(), gk.Stream(), gk.zeros(64, np.int32)
    start = first.record()
    for _ in range(5):
        add[1, 64, first](d, 1)
        second.wait(first.record())
        add[1, 64, second](d, 10)
        first.wait(end := gk.Event().record(second))
    assert_equal(d, np.full(64, 55, np.int32))
    assert end.seconds_since(start) >= 0
    assert end.done


def test_events_that_cannot_be_compared():
    with pytest.raises(ValueError, match="has not been recorded"):
        gk.Event().synchronize()
    with pytest.raises(ValueError, match="on two devices"):
        gk.Stream("cpu").record().seconds_since(gk.Stream("sanitizer").record())


@pytest.mark.parametrize("collect", [gk.synchronize, lambda: gk.zeros(1).numpy()])
def test_a_failure_is_collected_once(target, collect):
    d = gk.zeros(10, np.int32)
    with pytest.raises(IndexError, match="out of"):  # noqa: PT012
        add[1, 64](d, 1)
        collect()
    gk.synchronize()


class Asynchronous(HostDevice):
    target, index, name, is_host, load = "test", 0, "test", False, None
    waits = 0

    def synchronize(self):
        self.waits += 1


def test_the_pool_reuses_memory_only_after_waiting_for_the_device(monkeypatch):
    monkeypatch.setattr(memory, "_LIMIT_BYTES", 10_000)
    device = Asynchronous()
    early = [memory.PooledMemory(device, 1000).buffer for _ in range(9)]
    assert (len(set(early)), device.waits) == (9, 0)
    early.append(memory.PooledMemory(device, 1000).buffer)
    assert device.waits == 1
    assert memory.PooledMemory(device, 1010).buffer in early
    assert memory.PooledMemory(device, 2000).buffer not in early


@pytest.mark.filterwarnings("ignore:you are shuffling")
@pytest.mark.parametrize("generator", [np.random.default_rng, np.random.RandomState])
@pytest.mark.parametrize("to_device", [gk.to_device, cuda.to_device])
def test_a_shuffle_is_right_or_refused(target, generator, to_device):
    a = np.arange(24, dtype=np.float32).reshape(6, 4)
    d = to_device(a)
    with pytest.raises(TypeError, match=r"shuffle.*Shuffle its \.numpy\(\)"):
        generator(0).shuffle(d)
    generator(0).shuffle(d[:, 0]), generator(0).shuffle(a[:, 0])
    d[0], a[0] = d[1], a[1]
    operator.setitem(d, 2, d[3]), operator.setitem(a, 2, a[3])
    np.testing.assert_array_equal(d.numpy(), a)


def test_a_read_only_view_is_not_written(target):
    d = gk.zeros(3, np.float32)
    with pytest.raises(ValueError, match="read-only"):
        np.broadcast_to(d, (3,))[0] = 1
    assert d.numpy().tolist() == [0, 0, 0]
