"""Arrays of other libraries, and host arrays on a device that needs copies of them."""

import ctypes
import types

import ml_dtypes
import numpy as np
import pytest

import gpukern as gk
from gpukern.jit import launch
from gpukern.jit.foreign import view_of
from tests.needs import need_module


@gk.kernel
def increment(a, out):
    i = gk.grid(1)
    if i < out.size:
        out[i] = a[i] + np.int32(1)


def exporter(array, **replaced):
    members = {"__dlpack__": array.__dlpack__, "__dlpack_device__": array.__dlpack_device__}
    return types.SimpleNamespace(**members | replaced)


@pytest.fixture
def copies(device, monkeypatch):
    """Forces copies, and notes the size of each that goes to the device and that comes back."""
    monkeypatch.setenv("GPUKERN_FORCE_COPIES", "1")
    sizes = {"write": [], "read": []}
    for name, noted in sizes.items():
        method = getattr(device, name)

        def note(buffer, offset, data, queue, method=method, noted=noted):
            noted.append(data.size)
            method(buffer, offset, data, queue)

        monkeypatch.setattr(device, name, note)
    return sizes


def test_only_written_arrays_come_back(copies):
    a, out = np.arange(10, dtype=np.int32), np.zeros(5, np.int32)
    increment[1, 32](a, out)
    assert (sorted(copies["write"]), copies["read"]) == ([20, 40], [20])
    assert out.tolist() == [1, 2, 3, 4, 5]


def test_overlapping_arrays_share_one_copy(copies):
    a = np.arange(10, dtype=np.int32) * 10
    increment[1, 32](a[::2], a[:0:-2])
    assert copies["write"] == [40]
    assert a.tolist() == [0, 81, 20, 61, 40, 41, 60, 21, 80, 1]


@pytest.mark.parametrize("as_record", [False, True])
def test_what_lies_between_a_views_elements_is_left_alone(device, copies, monkeypatch, as_record):
    @gk.kernel
    def set_field(out):
        out[gk.grid(1)].mine = 1

    records, read = np.zeros(4, [("mine", "i4"), ("theirs", "i4")]), device.read

    def read_after_another_thread_wrote(*arguments):
        records["theirs"] = 9
        read(*arguments)

    monkeypatch.setattr(device, "read", read_after_another_thread_wrote)
    if as_record:
        set_field[1, 4](records[["mine"]])
    else:
        increment[1, 32](np.zeros(4, np.int32), records["mine"])
    assert records.tolist() == [(1, 9)] * 4


@pytest.mark.only_on("cpu")
def test_one_hint_for_an_array_that_keeps_being_copied(device, copies, monkeypatch):
    monkeypatch.setattr(device, "is_gpu", True)
    monkeypatch.setattr(launch, "_copy_counter", launch._CopyCounter())
    a, out = np.zeros(2**18, np.int32), np.zeros(4, np.int32)
    with pytest.warns(gk.PerformanceWarning, match="'a' of increment .* gk.to_device") as given:  # noqa: PT031
        for _ in range(20):
            increment[1, 32](a[:], out)
    assert len(given) == 1


def test_dlpack_layouts_and_types():
    for dtype in (bool, np.uint8, np.int64, np.float16, np.complex64, ml_dtypes.bfloat16):
        d = gk.empty((4, 6), dtype, "cpu")[::-1, 1::2].T
        assert view_of(exporter(d))[1:6] == d._view[1:6]


@pytest.mark.only_on("cpu")
def test_dlpack_of_both_versions_and_its_refusals(target):
    a, out = np.arange(4, dtype=np.int32), np.zeros(4, np.int32)
    increment[1, 32](a, exporter(out, __dlpack__=lambda stream=None: out.__dlpack__(stream=stream)))
    assert out.tolist() == [1, 2, 3, 4]
    out.flags.writeable = False
    with pytest.raises(ValueError, match="'out' of increment is read-only"):
        increment[1, 32](a, exporter(out))
    with pytest.raises(TypeError, match=r"'a' of increment: .* DLPack device type 8"):
        increment[1, 32](exporter(a, __dlpack_device__=lambda: (8, 0)), a)
    with pytest.raises(TypeError, match=r"'a' of increment: .* cannot be exported through DLPack"):
        increment[1, 32](exporter(a.astype(">i4")), a)


@pytest.mark.only_on("cpu")
def test_the_buffer_protocol(target):
    out = (ctypes.c_uint8 * 3)()
    increment[1, 32](b"abc", out)
    assert bytes(out) == b"bcd"
    with pytest.raises(ValueError, match="'out' of increment is read-only"):
        increment[1, 32](out, b"abc")


@pytest.mark.only_on("spir")
def test_pyopencl_arrays_run_on_their_own_context(device):
    cl, cl_array = need_module("pyopencl"), need_module("pyopencl.array")
    context = cl.Context([device.hardware])
    queue = cl.CommandQueue(context)
    a = cl_array.to_device(queue, np.arange(10, dtype=np.int32))
    with gk.device("sanitizer"):
        increment[1, 32](a[6:], a[1:5])
        increment[1, 32](a[:0], a[:0])
    assert a.get().tolist() == [0, 7, 8, 9, 10, 5, 6, 7, 8, 9]


@pytest.mark.only_on("ptx", "amdgpu")
def test_cupy_arrays_and_streams(target, monkeypatch):
    cupy = need_module("cupy")
    a, stream = cupy.asarray(np.zeros(8, np.int32)), cupy.cuda.Stream()
    for turn in range(3):
        if turn == 2:
            monkeypatch.setattr("gpukern.jit.entry.launch", None)  # so only native launches work
        increment[1, 32](a[:4], a[4:])
        increment[1, 32, stream](a[4:], a[:4])
        with stream:
            increment[1, 32](a[:4], a[4:])
    assert a.get().tolist() == [6] * 4 + [7] * 4


@pytest.mark.only_on("ptx", "amdgpu")
def test_the_cuda_array_interface_and_its_stream(device, monkeypatch):
    cupy = need_module("cupy")
    a, stream = cupy.asarray(np.zeros(4, np.int32)), cupy.cuda.Stream(non_blocking=True)
    kind, waits = type(device.default_queue()), []
    wait = kind.wait
    monkeypatch.setattr(kind, "wait", lambda q, marker: (waits.append(q.handle), wait(q, marker)))

    def exported(**changes):
        interface = a.__cuda_array_interface__ | changes
        return types.SimpleNamespace(__cuda_array_interface__=interface)

    increment[1, 32](exported(stream=None), exported(stream=1))
    assert waits == []
    increment[1, 32](a, exported(stream=stream.ptr))
    assert waits == [0, stream.ptr]
    increment[1, 32](exporter(a), exporter(a))
    assert a.get().tolist() == [3] * 4
    with pytest.raises(ValueError, match="'out' of increment is read-only"):
        increment[1, 32](a, exported(data=(a.data.ptr, True)))
    with pytest.raises(ValueError, match="stream 0, which the protocol forbids"):
        increment[1, 32](a, exported(stream=0))


@pytest.mark.only_on("ptx", "amdgpu")
def test_cupy_takes_device_arrays_without_a_copy(device):
    cupy = need_module("cupy")
    d = gk.to_device(np.arange(6, dtype=np.int32))
    with cupy.cuda.Device(device.ordinal):
        shared = cupy.from_dlpack(d[2:]), cupy.asarray(d[2:])
    d[3] = -1
    assert [each.get().tolist() for each in shared] == [[2, -1, 4, 5]] * 2
