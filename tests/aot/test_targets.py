"""One module for every target: its results, failures and output on each, and its threads."""

import ctypes.util
import functools
import importlib.metadata
import platform
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from ml_dtypes import bfloat16

import gpukern as gk
from gpukern.ir import PRINT_LOG_WORDS
from tests.aot.building import OLDEST_CPU, build, run_alone
from tests.needs import missing, need_module

TABLE = np.arange(20_000, dtype=np.int32) * 7  # too large for OpenCL's constant memory
NUMBERS = np.float32(0.1), np.float16(2000), bfloat16(3), np.complex64(1 - 0.1j), np.int8(-5)


class TooLargeError(ValueError):
    pass


@gk.kernel
def shift(source, out):
    row, column = gk.grid(2)
    out[row, column] = source[row, column] + 1


@gk.kernel
def reverse(values, out):
    tile = gk.shared.array(0, np.int32)
    tile[gk.threadIdx.x] = TABLE[values[gk.grid(1)]]
    gk.syncthreads()
    out[gk.grid(1)] = tile[gk.blockDim.x - 1 - gk.threadIdx.x]


@gk.kernel
def speak(count, a, b, c, d, e):
    if gk.threadIdx.x == count:
        print("é", count, a, b, c, d, e, (a, d, e, count > 0), f"{a:.3f} {e:>4}")
        if count > 1:
            raise TooLargeError(f"{count} is too many")


@gk.kernel
def wait(flags):
    gk.atomic.exch(flags, gk.threadIdx.x, 1)
    while gk.atomic.add(flags, 1, 0) == 0:
        pass
    print(gk.threadIdx.x, flags[1], flags.size)


@gk.kernel
def churn(out, rounds):
    state = np.uint32(gk.blockIdx.x)
    for _ in range(rounds):
        state = state * np.uint32(1664525) + np.uint32(1013904223) ^ (state >> np.uint32(9))
    out[gk.blockIdx.x % out.size] = state


@pytest.fixture(scope="module")
def module_for(tmp_path_factory):
    @functools.cache
    def module_for(target):
        module = gk.aot.Module(f"on_{target}")
        module.export("shift", shift, np.empty((0, 0), np.int32), np.empty((0, 0), np.int32))
        module.export("reverse", reverse, np.empty(0, np.int32), np.empty(0, np.int32), block=32)
        module.export("speak", speak, 0, *NUMBERS)
        if target == "cpu":
            module.export("wait", wait, np.empty(2, np.int32))
            module.export("churn", churn, np.empty(0, np.uint32), 0)
        folder = tmp_path_factory.mktemp(target)
        return build(module, folder, [target], architectures=OLDEST_CPU if target == "cpu" else {})

    return module_for


@pytest.fixture(params=["cpu", "spir", "ptx"])
def built(request, module_for):
    if request.config.getoption("standin") and request.param != "ptx":
        pytest.skip("a run without the stand-in driver covers it")
    if request.param == "ptx" and not any(device.target == "ptx" for device in gk.devices()):
        pytest.skip("a GPU for ptx is missing")
    if request.param == "spir" and not ctypes.util.find_library("OpenCL"):
        missing("the system's OpenCL loader (Debian's ocl-icd-libopencl1)")
    return module_for(request.param)


def unaligned(shape):
    return np.ndarray(shape, np.int32, np.zeros(4 * np.prod(shape) + 1, np.uint8), 1)


LAYOUTS = {
    "dense": lambda whole: whole,
    "rows": lambda whole: whole[1:, 3:],
    "stepped": lambda whole: whole[::-2, ::3],
    "transposed": lambda whole: whole.T,
    "column": lambda whole: whole[:, 5:6],
    "empty": lambda whole: whole[:0],
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("allocate", [functools.partial(np.zeros, dtype=np.int32), unaligned])
def test_any_layout(built, layout, allocate):
    view = LAYOUTS[layout]
    source, whole = np.arange(9 * 70, dtype=np.int32).reshape(9, 70), allocate((9, 70))
    expected = np.zeros_like(source)
    view(expected)[...] = view(source) + 1
    built.shift(view(source), view(whole), forall=view(source).shape)
    np.testing.assert_array_equal(whole, expected)


@pytest.mark.parametrize(
    ("start", "stride", "width"), [(0, 96, 96), (0, 96, 91), (1, 96, 90), (0, 97, 90)]
)
def test_rows_of_any_alignment(built, start, stride, width):
    source = np.arange(9 * stride, dtype=np.int32).reshape(9, -1)[:, start:][:, :width]
    out = np.zeros((9, stride), np.int32)
    built.shift(source, out, forall=source.shape)
    assert (out[:, :width] == source + 1).all()
    assert not out[:, width:].any()


def test_arrays_that_overlap_still_alias(built):
    both = np.zeros((6, 40), np.int32)
    built.shift(both, both, forall=both.shape)
    built.shift(both[:, ::2], both[:, 1::2], grid=(3, 5), block=(2, 4))
    np.testing.assert_array_equal(both, np.tile([1, 2], (6, 20)))


def test_a_broadcast_input(built):
    out = np.zeros((3, 4), np.int32)
    built.shift(np.broadcast_to(np.arange(4, dtype=np.int32), (3, 4)), out, forall=(3, 4))
    assert out.tolist() == [[1, 2, 3, 4]] * 3


def test_a_launch_that_breaks_a_guard_raises(built):
    source, whole = np.zeros((4, 40), np.int32), np.zeros((4, 40), np.int32)
    with pytest.raises(IndexError, match=r"index 39 is out of bounds .* size 39") as caught:
        built.shift(source, whole[:, :39], forall=(4, 40))
    assert type(caught.value) is IndexError
    assert caught.value.filename.endswith("test_targets.py")
    assert caught.value.lineno == shift.__wrapped__.__code__.co_firstlineno + 3
    assert "out[row, column] = source[row, column] + 1" in caught.value.__notes__[0]
    assert not whole[:, 39].any()
    built.shift(source, whole, forall=(4, 40))
    assert whole.all()


def test_the_rank_of_a_forall(built):
    out = np.zeros((1, 1), np.int32)
    with pytest.raises(ValueError, match=re.escape("shift() needs a forall of 2 dimensions")):
        built.shift(out, out, forall=1)


@pytest.mark.parametrize("block", [None, 48])
def test_shared_memory_and_captured_arrays(built, block):
    threads = block or 32
    values, out = np.arange(96, dtype=np.int32) * 200, np.zeros(96, np.int32)
    built.reverse(values, out, grid=96 // threads, block=block, shared_bytes=4 * threads)
    np.testing.assert_array_equal(out, TABLE[values].reshape(-1, threads)[:, ::-1].ravel())


def test_print_and_raise(built, capsys):
    def line(count, a, b, c, d, e):
        print("é", count, a, b, c, d, e, (a, d, e, count > 0), f"{a:.3f} {e:>4}")
        return capsys.readouterr().out

    expected = line(1, *NUMBERS), line(3, *NUMBERS)
    built.speak(1, *NUMBERS, grid=2, block=4)
    assert capsys.readouterr().out == 2 * expected[0]
    with pytest.raises(ValueError, match="3 is too many") as caught:
        built.speak(3, *NUMBERS, grid=1, block=4)
    assert type(caught.value).__name__ == "TooLargeError"
    assert (caught.value.block, caught.value.thread) == ((0, 0, 0), (3, 0, 0))
    assert capsys.readouterr().out == expected[1]


def test_calls_from_many_threads(built):
    size = 600 if built.__targets__ == ("cpu",) else 8

    def count_to_five(start):
        values = np.full((size, size), start, np.int32)
        for _ in range(5):
            built.shift(values, values, forall=values.shape)
        return np.unique(values).tolist()

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(count_to_five, range(8))) == [[n + 5] for n in range(8)]


@pytest.mark.gpu
@pytest.mark.parametrize("built", ["ptx"], indirect=True)
def test_cuda_arrays_are_used_in_place(built):
    cupy = need_module("cupy")
    last = cupy.cuda.runtime.getDeviceCount() - 1
    source = np.arange(12, dtype=np.int32).reshape(3, 4)
    with cupy.cuda.Device(last):
        out = cupy.asarray(np.zeros((4, 3), np.int32))
    built.shift(source, out.T, forall=(3, 4))
    assert cupy.cuda.runtime.getDevice() == 0
    np.testing.assert_array_equal(out.get().T, source + 1)
    with pytest.raises(ValueError, match=f"argument 'out' of shift is not on ptx:{last + 1}"):
        built.shift(source, out.T, forall=(3, 4), target=f"ptx:{last + 1}")
    with pytest.raises(
        TypeError, match="'out' of shift must have elements of type int32, not uint32"
    ):
        built.shift(source, out.view(np.uint32), forall=(3, 4))


only_cpu = pytest.mark.parametrize("built", ["cpu"], indirect=True)


@only_cpu
def test_the_gil_is_released(built):
    flags = np.zeros(2, np.int32)

    def answer():
        while not flags[0]:
            pass
        flags[1] = 1

    other = threading.Thread(target=answer)
    other.start()
    built.wait(flags, grid=1, block=1)
    other.join()
    assert flags.tolist() == [1, 1]


@only_cpu
def test_a_full_log_says_so(built, capsys):
    built.wait(np.ones(2, np.int32), grid=PRINT_LOG_WORDS // 2, block=1)
    *lines, last = capsys.readouterr().out.splitlines()
    assert set(lines) == {"0 1 2"}
    assert last == "wait printed more than its log holds; the rest is lost"


@only_cpu
def test_threads_forks_and_signals(built):
    source = """
        import array, os, signal
        def run():
            out = array.array("I", [0] * 64)
            built.churn(out, 10_000, grid=64, block=1)
            assert len(os.listdir("/proc/self/task")) == min(2, len(os.sched_getaffinity(0)))
            return out
        first = run()
        if not os.fork():
            os._exit(run() != first)
        assert os.wait()[1] == 0
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            built.churn(array.array("I", [0]), 10_000, grid=(2**30, 2**20), block=1)
        except KeyboardInterrupt:
            print(run() == first, len(set(first)))
    """
    assert run_alone(built, source, GPUKERN_NUM_THREADS="2") == "True 64\n"


@pytest.mark.parametrize("built", ["spir"], indirect=True)
def test_on_intels_runtime_and_after_a_fork(built, tmp_path):
    try:
        files = importlib.metadata.files("intel-opencl-rt")
    except importlib.metadata.PackageNotFoundError:
        if platform.machine() != "x86_64":
            pytest.skip("Intel's OpenCL runtime is missing, and is required on x86-64 only")
        missing("Intel's OpenCL runtime (the spir-cpu extra)")
    library = next(file for file in files if file.name == "libintelocl.so").locate().resolve()
    (tmp_path / "intel.icd").write_text(f"{library}\n")
    source = """
        import array, os
        values, out = array.array("i", range(32)), array.array("i", [0] * 32)
        built.reverse(values, out, grid=1, shared_bytes=128)
        print(out.tolist(), flush=True)
        if not os.fork():
            try:
                built.reverse(values, out, grid=1, shared_bytes=128)
            except RuntimeError as error:
                print(error, flush=True)
            os._exit(0)
        os.wait()
    """
    output = run_alone(built, source, OCL_ICD_VENDORS=str(tmp_path), OCL_ICD_FILENAMES="")
    assert output.startswith(f"{TABLE[31::-1].tolist()}\nspir was started before this process was")


@pytest.mark.parametrize("built", ["ptx"], indirect=True)
def test_tiles_that_need_more_than_the_static_shared_memory(built, tmp_path):
    @gk.kernel
    def square(a, out):
        t = gk.tile.load(a, (0, 0), (16, 512))
        gk.tile.store(out, (0, 0), t @ (t + 1).T)

    a, out = np.arange(16 * 500, dtype="f4").reshape(16, 500) % 7, np.zeros((16, 16), "f4")
    module = gk.aot.Module("with_tiles")
    module.export("square", square, a, out, block=256)
    build(module, tmp_path, ["ptx"], architectures={"ptx": ["sm_75"]}).square(a, out, grid=1)
    np.testing.assert_array_equal(out, a @ (a + 1).T)
