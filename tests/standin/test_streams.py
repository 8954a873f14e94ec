"""Work on one array keeps its order on any streams. The stand-in delays whatever it may."""

import contextlib
import ctypes
import types
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest

import gpukern as gk
from gpukern.jit import arguments, entry, foreign, launch
from tests.standin.orders import SCENARIOS, add, copy, warm_up

pytestmark = pytest.mark.only_on("ptx", "amdgpu")


def only_natively():
    return mock.patch.object(entry, "launch", None)


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_later_work_waits(cupy, scenario):
    warm_up(cupy)
    found, expected = scenario(cupy)
    assert found == expected


def test_a_loop_on_one_stream_is_native_and_records_no_event(cupy, scheduler):
    x = gk.zeros(4, np.int32)
    for stream in (None, gk.Stream(), cupy.cuda.Stream(non_blocking=True)):
        for _ in range(3):
            add[1, 4, stream](x, 1)
        x.numpy()
        before = scheduler.events_recorded
        with only_natively():
            for _ in range(5):
                add[1, 4, stream](x[:], 1)
        assert scheduler.events_recorded == before
    assert x.numpy().tolist() == [24] * 4


def test_a_new_array_needs_no_launch_through_python(cupy):
    warm_up(cupy)
    x = gk.to_device(np.arange(4, dtype=np.int32))
    with only_natively():
        copy[1, 4, None](x, out := gk.empty_like(x))
    assert out.numpy().tolist() == [0, 1, 2, 3]


def test_readers_on_two_streams_do_not_wait_for_each_other(cupy, scheduler):
    x = gk.to_device(np.arange(4, dtype=np.int32))
    turns = [(cupy.cuda.Stream(non_blocking=True), gk.empty_like(x)) for _ in range(2)]
    for stream, out in turns * 2:
        copy[1, 4, stream](x, out)
    before = scheduler.events_recorded
    with only_natively():
        for stream, out in turns * 2:
            copy[1, 4, stream](x, out)
    assert scheduler.events_recorded == before


def test_a_write_waits_for_many_readers_that_have_been_dropped(cupy):
    x, outs = gk.to_device(np.arange(4, dtype=np.int32)), []
    for _ in range(70):
        outs.append(gk.empty_like(x))
        copy[1, 4, cupy.cuda.Stream(non_blocking=True)](x, outs[-1])
    assert len(x._view.owner._users) <= 32
    x.fill(9)
    assert [out.numpy().tolist() for out in outs] == [[0, 1, 2, 3]] * 70


def test_work_that_another_thread_has_yet_to_enqueue_is_not_forgotten(cupy):
    first, second = (cupy.cuda.Stream(non_blocking=True) for _ in range(2))
    x, out = gk.zeros(8, np.int32), gk.zeros(8, np.int32)
    run = launch.run_program

    def overtaken(*arguments, **options):
        patch.stop()
        add[1, 4, second](x[4:], 2)
        run(*arguments, **options)

    patch = mock.patch.object(launch, "run_program", overtaken)
    patch.start()
    gk.kernel(add.__wrapped__)[1, 4, first](x[:4], 1)
    copy[1, 8, second](x, out)
    assert out.numpy().tolist() == [1] * 4 + [2] * 4


def test_a_stream_known_by_its_handle_may_be_destroyed(cupy):
    x, handle = gk.zeros(4, np.int32), cupy.cuda.runtime.streamCreateWithFlags(1)
    for _ in range(3):
        add[1, 4, types.SimpleNamespace(__cuda_stream__=lambda: (0, handle))](x, 1)
    cupy.cuda.runtime.streamDestroy(handle)
    assert x.numpy().tolist() == [3] * 4


@pytest.mark.only_on("ptx")
def test_each_threads_own_default_stream_is_another(cupy, device):
    def work(kernel, *arguments):
        with cupy.cuda.Device(device.ordinal), cupy.cuda.Stream.ptds:
            for _ in range(3):
                kernel[1, 4](*arguments)

    x, out = gk.zeros(4, np.int32), gk.zeros(4, np.int32)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(work, add, x, 1).result()
    work(copy, x, out)
    assert out.numpy().tolist() == [3] * 4


def test_a_dead_arrays_memory_is_not_reused_under_a_kernel(cupy):
    stream, out = cupy.cuda.Stream(non_blocking=True), gk.zeros(4, np.int32)
    copy[1, 4, stream](gk.to_device(np.arange(4, dtype=np.int32)), out)
    gk.to_device(np.full(4, 9, np.int32))
    assert out.numpy().tolist() == [0, 1, 2, 3]


class Exporter:
    """Another library's array, with only DLPack and a stream of its own."""

    def __init__(self, array, stream):
        self.array, self.stream = array, stream
        self.__dlpack_device__ = array.__dlpack_device__

    def __dlpack__(self, **options):
        with self.stream:
            return self.array.__dlpack__(**options)


@pytest.mark.parametrize("named", [False, True])
def test_a_dlpack_exporters_stream_comes_before_the_launch_and_after(cupy, named):
    theirs, ours = (cupy.cuda.Stream(non_blocking=True) for _ in range(2))
    x, out = cupy.asarray(np.zeros(4, np.int32)), gk.zeros(4, np.int32)
    gk.synchronize()
    add[1, 4, theirs](x, 1)
    copy[1, 4, ours if named else None](Exporter(x, theirs), out)
    assert out.numpy().tolist() == [1] * 4
    add[1, 4, ours if named else None](Exporter(x, theirs), 1)
    assert x.get(stream=theirs).tolist() == [2] * 4


@contextlib.contextmanager
def capturing(cupy, stream, graphs):
    if cupy.cuda.runtime.is_hip and cupy.__version__.startswith("13."):
        pytest.skip("CuPy 14 is missing, which can capture on ROCm")
    stream.begin_capture(cupy.cuda.runtime.streamCaptureModeGlobal)
    try:
        yield
    finally:
        graphs.append(stream.end_capture())


@pytest.mark.parametrize("non_blocking", [False, True])
def test_a_capture_survives_arrays_that_other_streams_have_used(cupy, non_blocking):
    stream, other = cupy.cuda.Stream(non_blocking=non_blocking), cupy.cuda.Stream(non_blocking=True)
    x, out, graphs = gk.zeros(4, np.int32), gk.empty(4, np.int32), []
    add[1, 4, other](x, 5)
    with capturing(cupy, stream, graphs):
        for _ in range(3):
            add[1, 4, stream](x, 1)
        copy[1, 4, stream](x, out)
    for _ in range(2):
        graphs[0].launch(stream)
    assert out.numpy().tolist() == [11] * 4


def test_a_capture_survives_dlpack(cupy):
    stream, x, graphs = cupy.cuda.Stream(non_blocking=True), cupy.asarray(np.zeros(4, "i4")), []
    gk.synchronize()
    with capturing(cupy, stream, graphs):
        add[1, 4, stream](Exporter(x, stream), 1)
    assert x.get(stream=stream).tolist() == [0] * 4
    graphs[0].launch(stream)
    assert x.get(stream=stream).tolist() == [1] * 4


def test_what_a_capture_cannot_do_is_refused_and_leaves_it_whole(cupy):
    stream, x, graphs = cupy.cuda.Stream(non_blocking=True), gk.zeros(4, np.int32), []
    with capturing(cupy, stream, graphs):
        add[1, 4, stream](x, 1)
        with pytest.raises(gk.DeviceError, match="use the array before or after the capture"):
            x.numpy()
        with pytest.raises(gk.DeviceError, match="launch with device arrays alone"):
            add[1, 4, stream](np.zeros(4, np.int32), 1)
    graphs[0].launch(stream)
    assert x.numpy().tolist() == [1] * 4


@pytest.fixture
def tensor_on(cupy, device, monkeypatch):
    """What a launch takes for a tensor, on a stream that it takes for PyTorch's current one."""

    class Tensor:
        requires_grad = False

        def __init__(self, stream):
            self.array = cupy.asarray(np.arange(4, dtype=np.int32))
            gk.synchronize()
            self.queue = foreign._queue(device, stream.ptr)

    def view_of(value, view_of=foreign.view_of):
        if not isinstance(value, Tensor):
            return view_of(value)
        return view_of(value.array)._replace(owner=value, producer=value.queue)

    monkeypatch.setattr(arguments, "view_of", view_of)
    monkeypatch.setattr(arguments, "is_tensor", lambda value: isinstance(value, Tensor))
    return Tensor


def test_tensors_and_device_arrays_in_one_launch_and_in_a_graph(cupy, tensor_on):
    stream, graphs = cupy.cuda.Stream(non_blocking=True), []
    x, ours, theirs = tensor_on(stream), gk.zeros(4, np.int32), cupy.asarray(np.zeros(4, "i4"))
    copy[1, 4](x, ours)
    assert ours.numpy().tolist() == [0, 1, 2, 3]
    ours.fill(0)
    with capturing(cupy, stream, graphs):
        copy[1, 4](x, ours)
        copy[1, 4](x, theirs)
    graphs[0].launch(stream)
    assert ours.numpy().tolist() == theirs.get(stream=stream).tolist() == [0, 1, 2, 3]


@pytest.mark.only_on("ptx")
def test_a_worker_on_another_gpu_makes_no_context_on_the_first(driver, monkeypatch):
    def work():
        with gk.device("ptx:2"):
            stream, x = gk.Stream(), gk.zeros(4, np.int32)
            for _ in range(3):
                gk.kernel(add.__wrapped__)[1, 4, stream](x, 1)
            stream.record().synchronize()
            values = x.numpy().tolist()
        del stream, x
        ordinal = ctypes.c_int()
        driver.get_device(ctypes.addressof(ordinal))
        return values, ordinal.value, set(driver.contexts)

    gk.synchronize()
    monkeypatch.setattr(driver, "contexts", {2})
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(work).result() == ([3] * 4, 0, {2})
