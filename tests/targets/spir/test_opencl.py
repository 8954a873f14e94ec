"""OpenCL devices: asynchronous failures, PyOpenCL's own objects, threads, forks and Oclgrind."""

import ctypes
import os
import platform
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gpukern as gk
from gpukern.drivers.native import address_of
from gpukern.drivers.opencl.library import function_address
from gpukern.drivers.opencl.program import OpenCLProgram
from gpukern.drivers.opencl.queue import DEEPEST
from tests.needs import need_module, need_program

pytestmark = pytest.mark.only_on("spir")


@gk.kernel
def bump(counts, index):
    counts[index] += 1


@gk.kernel
def shift(source, destination):
    for i in range(source.size):
        destination[i] = source[i]


@pytest.fixture(params=["0", "1"], ids=["in-place", "copied"])
def either_memory(request, monkeypatch):
    monkeypatch.setenv("GPUKERN_FORCE_COPIES", request.param)


@pytest.fixture
def queue(device):
    """A queue in a context of the user's own."""
    cl = need_module("pyopencl")
    context = cl.Context([device.hardware])  # Intel's queues do not keep theirs alive
    commands = cl.CommandQueue(context)
    yield commands
    commands.finish()


def run_script(tmp_path, text, *launcher, **environment):
    script = tmp_path / "script.py"
    script.write_text("import os, numpy as np, gpukern as gk\n" + textwrap.dedent(text))
    command = [*launcher, sys.executable, script]
    environment = os.environ | environment
    return subprocess.run(
        command, env=environment, capture_output=True, text=True, timeout=120, check=False
    )


def test_a_launch_that_fails_later_is_raised_once(device, monkeypatch):
    monkeypatch.setenv("GPUKERN_FORCE_COPIES", "1")
    cl = need_module("pyopencl")
    bump = gk.kernel(globals()["bump"].__wrapped__)
    counts = gk.zeros(4, np.int32)
    bump[1, 1](counts, 0)
    gate = cl.UserEvent(device.context)
    cl.enqueue_barrier(device.default_queue().commands, wait_for=[gate])
    try:
        bump[1, 1](counts, 9)
        bump[1, 1](counts, 1)
    finally:
        gate.set_status(cl.command_execution_status.COMPLETE)
    with pytest.raises(IndexError, match=r"\b9\b.*\b4\b"):
        gk.synchronize()
    assert counts.numpy().tolist() == [1, 1, 0, 0]


def test_a_long_run_of_launches_loses_none(target, either_memory):
    counts = gk.zeros(4, np.int32)
    for number in range(4 * DEEPEST):
        bump[1, 1](counts, number % 4)
    assert counts.numpy().tolist() == [DEEPEST] * 4


def test_warm_launches_stay_out_of_python(device, monkeypatch):
    if not device.takes_host_pointers:
        pytest.skip("the device lacks fine-grained system SVM")
    monkeypatch.delenv("GPUKERN_FORCE_COPIES", raising=False)
    source, destination = np.arange(9, dtype=np.int16), gk.zeros(8, np.int16)
    counts = gk.zeros(4, np.int32)
    gk.synchronize()
    for _ in range(3):
        shift[1, 1](source[:4], destination[1:5])
        bump[1, 1](counts[1:], 0)
    with monkeypatch.context() as patch:
        patch.setattr(OpenCLProgram, "_submit", lambda *_: pytest.fail("went through Python"))
        shift[1, 1](source[5:], destination[4:])
        bump[1, 1](counts[2:], 1)
    assert destination.numpy().tolist() == [0, 0, 1, 2, 5, 6, 7, 8]
    assert counts.numpy().tolist() == [0, 3, 0, 1]


def test_synchronising_waits_for_a_stream_that_was_dropped(target):
    @gk.kernel(checks=False)
    def count(out, rounds):
        for _ in range(rounds):
            gk.atomic.add(out, 0, 1)

    out = gk.zeros(1, np.int32)
    gk.synchronize()
    for _ in range(4):
        count[1, 1, gk.Stream()](out, 2_000_000)
    gk.synchronize()
    assert out.numpy()[0] == 8_000_000


def test_each_thread_gets_its_own_results_and_failures(device, either_memory):
    def work(number):
        counts = np.zeros(4, np.int32)
        with gk.device(device):
            for _ in range(40):
                bump[1, 1](counts, number % 4)
                if number % 2:
                    with pytest.raises(IndexError, match=rf"\b{100 + number}\b"):
                        bump[1, 1](np.zeros(4, np.int32), 100 + number)
        return counts[number % 4]

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(work, range(6))) == [40] * 6


def test_host_arrays_are_not_copied(device, monkeypatch):
    monkeypatch.delenv("GPUKERN_FORCE_COPIES", raising=False)
    monkeypatch.setattr(device, "allocate", lambda nbytes: pytest.fail("a copy was made"))
    counts = np.zeros(5, np.int32)
    bump[1, 1](counts[1:], 2)
    assert counts.tolist() == [0, 0, 0, 1, 0]


def test_pyopencl_arrays_keep_their_order_with_their_queue(queue):
    arrays = need_module("pyopencl.array")
    counts = arrays.to_device(queue, np.arange(8, dtype=np.int32))
    for _ in range(20):
        bump[1, 1](counts[2::2], 1)
        counts = counts.copy()
    assert counts.get().tolist() == [0, 1, 2, 3, 24, 5, 6, 7]
    bump[1, 1, queue](counts, 0)
    assert counts.get()[0] == 1


def test_pyopencl_arrays_over_one_buffer_alias(queue):
    arrays = need_module("pyopencl.array")
    skipped = queue.device.mem_base_addr_align // 32
    expected = np.arange(4 * skipped, dtype=np.int32)
    whole = arrays.to_device(queue, expected)
    region = whole.data.get_sub_region(4 * skipped, 12 * skipped)
    shift[1, 1](whole[:-skipped], arrays.Array(queue, 3 * skipped, np.int32, data=region))
    assert whole.get().tolist() == np.tile(expected[:skipped], 4).tolist()


@pytest.mark.parametrize("kind", ["pool", "svm"])
def test_pyopencl_arrays_of_other_allocators(queue, kind):
    arrays, tools = need_module("pyopencl.array"), need_module("pyopencl.tools")
    pool = tools.MemoryPool(tools.ImmediateAllocator(queue))
    allocator = pool if kind == "pool" else tools.SVMAllocator(queue.context, 0, queue=queue)
    counts = arrays.to_device(queue, np.zeros(4, np.int32), allocator=allocator)
    bump[1, 1](counts[1:], 1)
    assert counts.get().tolist() == [0, 0, 1, 0]


def test_two_contexts_do_not_meet(queue):
    theirs = need_module("pyopencl.array").to_device(queue, np.zeros(4, np.int32))
    with pytest.raises(ValueError, match=r"two devices.*PyOpenCL"):
        shift[1, 1](theirs, gk.zeros(4, np.int32))


def test_an_out_of_order_queue_is_refused(device):
    cl = need_module("pyopencl")
    unordered = cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
    with pytest.raises(ValueError, match="out-of-order"):
        bump[1, 1, cl.CommandQueue(device.context, properties=unordered)](np.zeros(4, np.int32), 0)


@pytest.mark.filterwarnings("ignore::gpukern.PrecisionWarning")
def test_multiples_of_the_thread_index_wrap_before_they_widen(target):
    @gk.kernel
    def wrap(base, short, out):
        i = gk.grid(1)
        out[0, i] = np.int64(np.int32(i) * np.int32(3) - base) * 3
        out[1, i] = np.int64(base - np.int32(gk.threadIdx.x)) + 5
        out[2, i] = np.int64(short - np.int16(i)) + 5

    base, short, out = np.int32(20 - 2**31), np.int16(20 - 2**15), np.zeros((3, 64), np.int64)
    wrap[1, 64](base, short, out)
    i = np.arange(64, dtype=np.int32)
    wrapped = np.array([i * 3 - base, base - i, short - i.astype(np.int16)], np.int64)
    assert out.tolist() == (wrapped * [[3], [1], [1]] + [[0], [5], [5]]).tolist()


def test_a_loop_whose_test_is_a_barrier(target):
    @gk.kernel
    def rotate(out):
        t = gk.threadIdx.x
        ring = gk.shared.array(96, np.int64)
        x, rounds = t, 0
        while gk.syncthreads_or(rounds <= t // 32):
            ring[t] = x
            gk.syncthreads()
            if rounds <= t // 32:
                x, rounds = ring[t // 32 * 32 + (t + 1) % 32], rounds + 1
        out[t] = x

    out, t = np.zeros(96, np.int64), np.arange(96)
    rotate[1, 96](out)
    assert out.tolist() == (t // 32 * 32 + (t + t // 32 + 1) % 32).tolist()


def test_float_reductions_keep_their_order(target):
    @gk.kernel
    def totals(x, out):
        total, difference, product = np.float32(0), np.float32(0), np.float32(1)
        for k in range(x.size):
            total += x[k]
        for k in range(x.size):
            difference -= x[k]
        for k in range(x.size):
            product *= x[k]
        for k in range(x.size):
            out[3] += x[k]
        out[0], out[1], out[2] = total, -difference, product

    x, out = np.random.default_rng(1).uniform(0.9, 1.1, 999).astype(np.float32), np.zeros(4, "f")
    totals[1, 1](x, out)
    total, product = np.cumsum(x)[-1], np.cumprod(x)[-1]
    assert out.tolist() == [total, total, product, total]


def test_a_kernel_may_have_the_name_of_a_built_in(target):
    @gk.kernel
    def barrier(kernel, size_t):
        gk.syncthreads()
        kernel[0] = size_t

    out = np.zeros(1, np.int64)
    barrier[1, 1](out, 7)
    assert out[0] == 7


def test_captured_arrays_beyond_constant_memory(target):
    odd, large = np.arange(3, dtype=np.int8), np.arange(100_000, dtype=np.float64)

    @gk.kernel
    def look_up(indices, out):
        i = gk.grid(1)
        out[i] = odd[i] + large[indices[i]]

    indices, out = np.array([0, 77_777, -1]), np.zeros(3)
    look_up[1, 3](indices, out)
    assert out.tolist() == (odd + large[indices]).tolist()


def test_large_local_arrays_limit_the_block(target):
    @gk.kernel
    def hoard(out):
        t = gk.threadIdx.x
        mine = gk.local.array(60_000, np.int32)
        for k in range(mine.size):
            mine[k] = k + t
        gk.syncthreads()
        out[t] = mine[out[t]]

    out = np.full(1024, 7, np.int32)
    with pytest.raises(ValueError, match=r"1024 threads.*limit.*smaller local arrays"):
        hoard[1, 1024](out)
    hoard[1, 4](out)
    assert out[:5].tolist() == [7, 8, 9, 10, 7]


def test_a_launch_that_the_driver_refuses_names_its_status(device, monkeypatch):
    @gk.kernel
    def fill(out):
        out[0] = 7

    out = gk.zeros(1, np.int32)
    with monkeypatch.context() as patch:
        patch.setattr(device.default_queue(), "handle", 0)
        with pytest.raises(gk.DeviceError, match=r"launching gk_fill: INVALID_COMMAND_QUEUE"):
            fill[1, 1](out)
    fill[1, 1](out)
    assert out.numpy()[0] == 7


@pytest.mark.parametrize("name", ["clEnqueueNDRangeKernel", "clEnqueueReadBuffer"])
def test_a_kernel_runs_once_if_the_driver_lacks_memory_once(target, monkeypatch, name):
    monkeypatch.setenv("GPUKERN_FORCE_COPIES", "1")
    prototype = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_int64] * 9)
    real, statuses = prototype(function_address(name)), [-4]  # MEM_OBJECT_ALLOCATION_FAILURE
    flaky = prototype(lambda *arguments: statuses.pop() if statuses else real(*arguments))
    monkeypatch.setattr(
        "gpukern.drivers.opencl.program.function_address",
        lambda wanted: address_of(flaky) if wanted == name else function_address(wanted),
    )

    @gk.kernel
    def chase(counts):
        counts[counts[0]] += 1

    counts = gk.to_device(np.array([1, 0], np.int32))
    if name == "clEnqueueReadBuffer":
        with pytest.raises(MemoryError, match="launching gk_chase"):
            chase[1, 1](counts)
    else:
        chase[1, 1](counts)
    assert not statuses
    assert counts.numpy().tolist() == [1, 1]


def test_numbers_of_every_width_arrive_cold_and_warm(target, either_memory):
    @gk.kernel
    def spread(out, flag, small, large):
        out[0], out[1], out[2] = flag, np.uint64(np.int64(small) + 2), large

    for large in range(2**64 - 4, 2**64):
        out = gk.zeros(3, np.uint64)
        spread[1, 1](out, large % 2 == 0, np.int8(-1), np.uint64(large))
        assert out.numpy().tolist() == [large % 2 == 0, 1, large]


def test_a_cached_kernel_is_launched_without_llvm(device, tmp_path):
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        pytest.skip("gpukern's own loader is missing: it serves x86-64 Linux")
    text = """
        import sys

        @gk.kernel
        def bump(counts, index):
            counts[index] += 1

        counts = np.zeros(2, np.int32)
        for _ in range(3):
            bump[1, 1](counts, 1)
        print(counts, "llvmlite.binding" in sys.modules)
    """
    settings = {"GPUKERN_TARGET": f"spir:{device.index}", "GPUKERN_CACHE_DIR": str(tmp_path / "c")}
    assert run_script(tmp_path, text, **settings).stdout == "[0 3] True\n"
    assert run_script(tmp_path, text, **settings).stdout == "[0 3] False\n"


def test_too_much_memory_is_a_memory_error(target):
    with pytest.raises(MemoryError, match="cannot allocate"):
        gk.empty(2**50, np.uint8)


def test_pocl_without_a_linker_is_refused(device, monkeypatch):
    monkeypatch.setattr(device, "arch", "opencl-c,cpu,pocl")
    monkeypatch.setenv("PATH", "")
    with pytest.raises(gk.DeviceError, match="install binutils"):
        gk.kernel(bump.__wrapped__)[1, 1](np.zeros(1, np.int32), 0)


def test_a_forked_child_is_refused_and_an_unnoticed_failure_is_printed(device, tmp_path):
    text = """
        @gk.kernel
        def bump(counts, index):
            counts[index] += 1

        counts = np.zeros(2, np.int32)
        for _ in range(4):
            bump[1, 1](counts, 0)
        if not os.fork():
            for attempt in lambda: bump[1, 1](counts, 0), lambda: gk.zeros(2), gk.synchronize:
                try:
                    attempt()
                except gk.DeviceError as error:
                    print("'spawn'" in str(error))
            print(bump.compile(counts, 0, target="spir").binary[:4].hex(), flush=True)
            os._exit(0)
        os.wait()
        bump[1, 1](counts, 1)
        print(counts, bump.compile(counts, 0, target="spir").binary[:4].hex())
        os.environ["GPUKERN_FORCE_COPIES"] = "1"
        gk.kernel(bump.__wrapped__)[1, 1](gk.to_device(counts), 555)
    """
    result = run_script(tmp_path, text, GPUKERN_TARGET=f"spir:{device.index}")
    assert result.stdout == "True\nTrue\nTrue\n03022307\n[4 1] 03022307\n", result.stderr
    assert result.stderr.count("a kernel failed, and nothing waited for it") == 1
    assert "555" in result.stderr


def test_without_a_device_the_cpu_runs_the_kernel(tmp_path):
    text = """
        import sys
        sys.modules["pyopencl"] = None

        @gk.kernel(target="spir")
        def fill(out):
            out[0] = 7

        out = np.zeros(1, np.int32)
        fill[1, 1](out)
        print(out)
    """
    result = run_script(tmp_path, text, GPUKERN_FALLBACK="warn")
    assert result.stdout == "[7]\n", result.stderr
    assert "FallbackWarning" in result.stderr and "pip install pyopencl" in result.stderr


def test_oclgrind_finds_no_race_but_a_real_one(tmp_path):
    text = """
        import sys

        @gk.kernel
        def scan(x, out, total, wait: gk.Const):
            tile = gk.shared.array(64, np.float32)
            t, i = gk.threadIdx.x, gk.grid(1)
            if i >= 100:
                return
            tile[t] = x[i]
            if wait:
                gk.syncthreads()
            out[i] = gk.block.cumsum(tile[t ^ 1]) + gk.syncthreads_count(t < 3)
            gk.atomic.add(total, 0, gk.warp.sum(x[i]))

        x, out, total = np.ones(100, np.float32), np.zeros(100, np.float32), np.zeros(1, np.float32)
        scan[2, 64](x, out, total, True)
        print(out.tolist() == (np.arange(100) % 64 + 4).tolist(), total[0] == 3 * 32**2 + 4**2)
        try:
            scan[2, 64](x, out[:70], total, True)
        except IndexError as error:
            print(error.block)
        print("without the barrier", file=sys.stderr, flush=True)
        scan[2, 64](x, out, total, False)
    """
    launcher = need_program("oclgrind"), "--data-races", "--max-errors", "3"
    result = run_script(tmp_path, text, *launcher, GPUKERN_TARGET="spir")
    assert result.stdout == "True True\n(1, 0, 0)\n", result.stderr
    before, after = result.stderr.split("without the barrier")
    assert before == ""
    assert "data race at local memory" in after
