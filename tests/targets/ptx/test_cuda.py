"""What only an NVIDIA GPU can show: CuPy arrays and streams, graphs, and the hardware's quirks."""

import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gpukern as gk
from tests.needs import need_module

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.only_on("ptx"),
    pytest.mark.slow,
    pytest.mark.usefixtures("target"),
]

LONG = 50_000_000
"""Rounds of `dawdle`, which outlast by far what the host does meanwhile."""


@pytest.fixture
def cupy(target):
    return need_module("cupy")


@gk.kernel
def increment(x):
    i = gk.grid(1)
    if i < x.size:
        x[i] += 1


@gk.kernel
def poke(x, where):
    x[where] = 7


@gk.kernel
def dawdle(rounds, out):
    x = np.float32(0)
    for _ in range(rounds):
        x = x * np.float32(0.5) + np.float32(1)
    out[0] = x


def test_cupy_arrays_are_used_in_place(cupy):
    x = cupy.arange(1000, dtype=np.float32)
    expected = np.arange(1000, dtype=np.float32)
    for view in (slice(None), slice(None, None, -3), slice(5, 500, 2)):
        for _ in range(3):
            increment[4, 256](x[view])
            expected[view] += 1
    np.testing.assert_array_equal(x.get(), expected)


def test_cupy_takes_a_device_array_without_a_copy(cupy):
    ours = gk.to_device(np.arange(8, dtype=np.int32))
    theirs = cupy.from_dlpack(ours)
    increment[1, 8](ours)
    assert theirs.get().tolist() == list(range(1, 9))


def test_a_launch_joins_cupys_current_stream_and_does_not_wait(cupy):
    out = cupy.zeros(1, np.float32)
    for _ in range(3):
        dawdle[1, 1](0, out)
        increment[1, 1](out)
    gk.synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        dawdle[1, 1](LONG, out)
        assert not stream.done
        out *= 10
        increment[1, 1](out)
        assert out.get()[0] == 21


def test_cupys_streams_can_be_named(cupy):
    stream, out = cupy.cuda.Stream(non_blocking=True), cupy.zeros(1, np.float32)
    gk.synchronize()
    dawdle[1, 1, stream](LONG, out)
    assert not stream.done
    stream.synchronize()
    assert out.get()[0] == 2


def test_events_order_two_streams():
    first, second, out = gk.Stream(), gk.Stream(), gk.zeros(1, np.float32)
    increment[1, 1](out)
    start = first.record()
    dawdle[1, 1, first](LONG, out)
    end = first.record()
    second.wait(end)
    increment[1, 1, second](out)
    second.synchronize()
    assert out.numpy()[0] == 3
    assert end.seconds_since(start) > 0


def capture(cupy, work, mode=None):
    gk.synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture(mode)
        try:
            work()
        finally:
            graph = stream.end_capture()
    return graph


@pytest.mark.parametrize("warm", [False, True])
@pytest.mark.parametrize("mode", ["Global", "ThreadLocal", "Relaxed"])
def test_launches_are_captured_in_a_graph(cupy, mode, warm):
    step = len(mode) + 100 * warm  # so that each case loads code of its own

    @gk.kernel
    def advance(x, places):
        x[places[gk.grid(1)]] += step

    x, places = cupy.zeros(64, np.int32), cupy.arange(64)
    for _ in range(3 * warm):
        advance[2, 32](x, places)
    x[:] = 0

    def work():
        for _ in range(4):
            advance[2, 32](x, places)

    graph = capture(cupy, work, getattr(cupy.cuda.runtime, f"streamCaptureMode{mode}"))
    assert not x.any()
    for _ in range(3):
        graph.launch()
    assert x.get().tolist() == [12 * step] * 64


def test_a_failure_in_a_graph_is_raised_each_time(cupy):
    x = cupy.zeros(4, np.int32)
    graph = capture(cupy, lambda: poke[1, 1](x, 9))
    for _ in range(2):
        graph.launch()
        with pytest.raises(IndexError, match=r"9.*4"):
            gk.synchronize()


def test_host_arrays_cannot_be_captured(cupy):
    with pytest.raises(gk.DeviceError, match="captured into a graph; launch with device arrays"):
        capture(cupy, lambda: increment[1, 4](np.zeros(4, np.int32)))


def test_a_failure_reaches_the_next_launch_once(cupy):
    x, other = cupy.zeros(4, np.int32), cupy.zeros(4, np.int32)
    for _ in range(3):
        increment[1, 4](other)
    poke[1, 1](x, 9)
    cupy.cuda.runtime.deviceSynchronize()
    with pytest.raises(IndexError, match=r"9.*4") as caught:
        increment[1, 4](other)
    assert caught.value.lineno == poke.__wrapped__.__code__.co_firstlineno + 2
    increment[1, 4](other)
    poke[1, 1](x, 2)
    gk.synchronize()
    assert other.get().tolist() == [4] * 4
    assert (x + 1).get().tolist() == [1, 1, 8, 1]


def test_a_second_failure_is_noted_on_the_first(cupy):
    @gk.kernel
    def divide(x, by):
        x[0] //= by

    x, out = cupy.zeros(4, np.int32), cupy.zeros(1, np.float32)
    # Loading code waits for the device, so each version is loaded beforehand.
    for kernel, argument in (poke, 9), (divide, 0):
        kernel[1, 1](x, argument)
        with pytest.raises(gk.KernelError):
            gk.synchronize()
    dawdle[1, 1](LONG, out)
    poke[1, 1](x, 9)
    divide[1, 1](x, 0)
    with pytest.raises(IndexError) as caught:
        gk.synchronize()
    assert "ZeroDivisionError" in caught.value.__notes__[-1]
    gk.synchronize()


def test_a_failure_that_nobody_collects_is_printed_at_exit(tmp_path):
    script = tmp_path / "careless.py"
    source = """
        import gpukern as gk

        @gk.kernel
        def poke(x, where):
            x[where] = 7

        poke[1, 1](gk.zeros(4, "int32", device="ptx"), 9)
    """
    script.write_text(textwrap.dedent(source))
    command = [sys.executable, "-c", f"import runpy; runpy.run_path({str(script)!r})"]
    finished = subprocess.run(command, capture_output=True, text=True, check=False)
    assert "IndexError" in finished.stderr
    assert "x[where] = 7" in finished.stderr


def test_a_thread_that_has_never_used_cuda_can_launch(cupy):
    x = cupy.zeros(32, np.int32)
    for _ in range(3):
        increment[1, 32](x)
    for _ in range(4):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(increment[1, 32], x).result()
    assert x.get().tolist() == [7] * 32


def test_a_launch_from_another_context_goes_to_ours_and_comes_back(cupy):
    x = cupy.zeros(32, np.int32)
    for _ in range(3):
        increment[1, 32](x)
    other = cupy.cuda.driver.ctxCreate(0)
    try:
        increment[1, 32](x)
        assert cupy.cuda.driver.ctxGetCurrent() == other
    finally:
        cupy.cuda.driver.ctxDestroy(other)
    assert x.get().tolist() == [4] * 32


def test_each_thread_gets_the_failures_of_its_own_host_arrays():
    def work(where):
        failures = 0
        for _ in range(200):
            try:
                poke[1, 1](np.zeros(4, np.int32), where)
            except IndexError:
                failures += 1
        return failures

    with ThreadPoolExecutor(4) as pool:
        tasks = [pool.submit(work, where) for where in (0, 9, 1, 9)]
    assert [task.result() for task in tasks] == [0, 200, 0, 200]


def test_a_full_queue_does_not_block_python_callbacks(cupy):
    x, out, seen = cupy.zeros(1, np.int32), cupy.zeros(1, np.float32), []
    increment[1, 1](x)
    with cupy.cuda.Stream() as stream:
        dawdle[1, 1](LONG, out)
        stream.launch_host_func(seen.append, "called")
        for _ in range(5000):
            increment[1, 1](x)
        stream.synchronize()
    assert (x.get()[0], seen) == (5001, ["called"])


@gk.kernel
def reverse(x):
    everything = gk.shared.array(0, np.int32)
    beside = gk.shared.array(256, np.int32)
    beside[gk.threadIdx.x] = 1
    for i in range(gk.threadIdx.x, x.size, 256):
        everything[i] = x[i]
    gk.syncthreads()
    for i in range(gk.threadIdx.x, x.size, 256):
        x[i] = everything[x.size - 1 - i] + beside[255 - gk.threadIdx.x]


def test_all_of_the_shared_memory_can_be_had(device):
    dynamic = device.max_shared_bytes - 1024
    assert dynamic > 48 * 1024
    x = np.arange(dynamic // 4, dtype=np.int32)
    expected = x[::-1] + 1
    reverse[1, 256, 0, dynamic](x)
    np.testing.assert_array_equal(x, expected)
    with pytest.raises(ValueError, match=f"shared memory.*{device.max_shared_bytes}"):
        reverse[1, 256, 0, dynamic + 4](x)


def test_an_allocation_that_is_too_large_leaves_the_device_usable():
    with pytest.raises(MemoryError, match=r"ptx:\d .* could not allocate 1,125,899,906,842,624 "):
        gk.empty(2**50, np.uint8)
    x = gk.zeros(4, np.int32)
    increment[1, 4](x)
    assert x.numpy().tolist() == [1] * 4


def test_a_kernel_that_wants_many_registers_still_fits_the_largest_block():
    @gk.kernel
    def mix(x):
        held = gk.local.array(96, np.float32)
        i = gk.grid(1)
        for k in range(96):
            held[k] = x[k, i]
        for k in range(96):
            x[k, i] = held[95 - k]

    x = np.random.default_rng(0).random((96, 1024), np.float32)
    expected = x[::-1].copy()
    mix[1, 1024](x)
    np.testing.assert_array_equal(x, expected)


def test_atomic_add_keeps_subnormals():
    @gk.kernel
    def add(totals, addends, earlier):
        i = gk.grid(1)
        if i < totals.size:
            earlier[i] = gk.atomic.add(totals, i, addends[i])

    sizes = [0, 2.0**-149, 2.0**-127, 2.0**-126, 1.5 * 2.0**-126, 2.0**-103, 2.0**-100, 1, np.inf]
    sizes = np.array(sizes, np.float32)
    sizes = np.concatenate([sizes, np.nextafter(sizes, np.float32(0))])
    totals, addends = (each.ravel() for each in np.meshgrid(*[np.concatenate([sizes, -sizes])] * 2))
    before, earlier = totals.copy(), np.empty_like(totals)
    add[8, 256](totals, addends, earlier)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(totals, before + addends)
    np.testing.assert_array_equal(earlier, before)

    @gk.kernel
    def gather(total, addend):
        gk.atomic.add(total, 0, addend)

    total, least = np.zeros(1, np.float32), np.float32(2.0**-149)
    gather[8, 256](total, least)
    assert total[0] == least * np.float32(2048)
