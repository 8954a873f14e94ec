"""Kernels written for Numba. The expected values follow Numba's rules, worked out in Python."""

import math
import pickle
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

import gpukern as gk
from gpukern.compat import cuda, roc
from gpukern.compat.cuda import random
from gpukern.compat.types import float32, int32, void

SCALE = 2


@cuda.jit("int8(float32)", device=True)
def declared(x):
    return x * 2


@cuda.jit
def numerics(bytes_, singles, out):
    a, b, tenth, nan = bytes_[0], bytes_[1], singles[0], singles[1]
    total = 0
    for _ in range(3):
        total += tenth
    out[0] = a + b
    out[1] = a - b
    out[2] = tenth * 0.1
    out[3] = total
    out[4] = math.floor(singles[2])
    out[5] = max(nan, tenth)
    out[6] = cuda.clz(cuda.threadIdx.x + np.int32(1)) + cuda.clz(cuda.blockDim.x)
    out[7] = declared(2.75)
    out[8] = (a > 0) + (b > 0)
    out[9] = cuda.float32x3(cuda.int32x2(1, 2.5), 0.1).z + cuda.libdevice.roundf(2.5)
    for i in range(np.uint32(1)):
        out[10] = i - np.uint32(1)


def test_typing_and_numerics(target):
    out, singles = np.zeros(11), np.float32([0.1, np.nan, 1e30])
    numerics[1, 1](np.uint8([100, 200]), singles, out)
    tenth, huge = float(singles[0]), float(singles[2])
    expected = [300, 2**64 - 100, tenth * 0.1, 3 * tenth, huge, tenth, 63 + 31, 5, 2]
    assert out.tolist() == [*map(float, expected), float(singles[0] + 3), 2.0**64]


@cuda.jit(void(int32[:, :], float32[:], cuda.uint32[:]))
def collectives(out, peaks, counter):
    lane = cuda.laneid
    half = 0xFFFF << (lane & 16)
    tile = cuda.shared.array(32, int32)
    tile[lane] = lane
    cuda.syncthreads()
    out[0, lane] = tile[31 - lane]
    out[1, lane] = cuda.shfl_sync(-1, lane, lane + 33)
    out[2, lane] = cuda.ballot_sync(half, lane % 2)
    out[3, lane] = cuda.match_any_sync(-1, lane // 8)
    cuda.atomic.max(peaks, 0, math.nan if lane == 31 else lane)
    cuda.atomic.max(peaks, 1, lane)
    cuda.atomic.nanmax(peaks, 2, lane)
    cuda.atomic.inc(counter, 0, 9)


def test_warps_and_atomics(target):
    out, lanes = cuda.device_array((4, 32), np.int32), np.arange(32)
    peaks, counter = np.float32([0, np.nan, np.nan]), np.zeros(1, np.uint32)
    collectives[1, 32, cuda.stream()](out, peaks, counter)
    rows = 31 - lanes, (lanes + 1) % 32, 0xAAAA << (lanes & 16), 255 << lanes // 8 * 8
    np.testing.assert_array_equal(out.copy_to_host(), np.array(rows).astype(np.int32))
    np.testing.assert_array_equal(peaks, [30, np.nan, 31])
    assert counter[0] == 32 % 10


def test_roc(target):
    @roc.jit
    def reverse(a, total):
        tile = roc.shared.array(4, float32)
        tile[roc.get_local_id(0)] = a[roc.get_global_id(0)]
        roc.barrier(roc.CLK_LOCAL_MEM_FENCE)
        a[roc.get_global_id(0)] = tile[roc.get_local_size(0) - 1 - roc.get_local_id(0)]
        roc.atomic.add(total, 0, roc.get_global_size(0) + roc.get_group_id(0))

    a, total = roc.to_device(np.arange(8, dtype=np.float32)), np.zeros(1, np.int32)
    reverse[2, 4](a, total)
    assert (a.copy_to_host().tolist(), total[0]) == ([3, 2, 1, 0, 7, 6, 5, 4], 8 * 8 + 4)


@cuda.jit
def draw(states, out):
    i = cuda.grid(1)
    out[i, 0] = random.xoroshiro128p_uniform_float64(states, i)
    out[i, 1] = random.xoroshiro128p_normal_float64(states, i)


def test_random_numbers_are_numbas():
    pytest.importorskip("numba_cuda", reason="needs numba-cuda (the numba-suite extra)")
    from numba.cuda import random as theirs

    states, out = np.empty(3, theirs.xoroshiro128p_dtype), np.empty((3, 2))
    theirs.init_xoroshiro128p_states_cpu(states, 12, 2)
    draw[1, 3](random.create_xoroshiro128p_states(3, 12, 2), out)
    for i in range(3):
        assert out[i, 0] == theirs.xoroshiro128p_uniform_float64(states, i)
        assert out[i, 1] == pytest.approx(theirs.xoroshiro128p_normal_float64(states, i), 1e-6)


def test_globals_are_frozen_at_the_first_launch(monkeypatch):
    @cuda.jit
    def scale(a):
        a[cuda.grid(1)] *= SCALE

    a = np.ones(2)
    scale[1, 2](a)
    monkeypatch.setitem(globals(), "SCALE", 10)
    scale[2, 1](a)
    assert a.tolist() == [4, 4]


def test_a_device_array_from_outside_is_shared(target):
    counts = cuda.to_device(np.arange(3))

    @cuda.jit(device=True)
    def count(i, step):
        counts[i] += step

    @cuda.jit
    def kernel(step):
        count(cuda.grid(1), step)

    kernel[1, 3](10)
    counts[0] = -5
    kernel[1, 3](100)
    assert counts.copy_to_host().tolist() == [95, 111, 112]


def test_the_two_dialects_do_not_share_cached_code():
    def add(a, out):
        out[0] = a[0] + a[0]

    a, ours, numbas = np.int32([2**30]), np.zeros(1, int), np.zeros(1, int)
    gk.kernel(add, default_float=np.float64)[1, 1](a, ours)
    cuda.jit(add)[1, 1](a, numbas)
    assert (ours[0], numbas[0]) == (-(2**31), 2**31)


def test_a_generated_kernel_with_a_ufunc_that_broadcasts():
    namespace = {"np": np}
    exec("def add(a, b, out):\n    if a.size:\n        np.add(a, b, out)", namespace)
    a, b, out = np.arange(3), np.float32([[10], [20]]), np.zeros((2, 3))
    cuda.jit(namespace["add"])[1, 1](a, b, out)
    np.testing.assert_array_equal(out, a + b)


def test_a_pickled_kernel_keeps_its_signature():
    @cuda.jit("void(float64[:], int8)")
    def store(out, x):
        out[0] = x

    out = np.zeros(1)
    pickle.loads(pickle.dumps(store))[1, 1](out, 300)
    assert out[0] == 300 - 256
    with pytest.raises(TypeError, match=r"No matching definition .* float32\[:\], int64"):
        store[1, 1](out.astype(np.float32), 1)


def test_checks_are_on_unless_switched_off():
    def divide(a):
        a[0] = 1 + 0 * (a[0] // a[1])

    with pytest.raises(ZeroDivisionError, match="integer division"):
        cuda.jit(divide)[1, 1](np.zeros(2, int))
    a = np.zeros(2, int)
    cuda.jit(checks=False)(divide)[1, 1](a)
    assert a[0] == 1


def test_what_is_not_portable_is_refused_by_name():
    @cuda.jit
    def whole_grid():
        cuda.cg.this_grid().sync()

    with pytest.raises(gk.CompileError, match=r"cuda\.cg: grid-wide synchronisation"):
        whole_grid[1, 1]()
    with pytest.raises(NotImplementedError, match=r"cuda\.declare_device: linking CUDA C"):
        cuda.declare_device("f", "void()")
    with pytest.raises(NotImplementedError, match=r"link=\.\.\.\) links CUDA C"):
        cuda.jit(link=["f.cu"])


def test_install_reaches_spawned_workers(tmp_path):
    program = """
        import multiprocessing
        import numpy as np

        def work():
            from numba import cuda, float32, njit, roc

            @njit
            def twice(x):
                return float32(2) * x

            @cuda.jit
            def double(a):
                a[roc.get_global_id(0)] = twice(a[cuda.grid(1)])

            a = np.arange(3.0)
            double[1, 3](a)
            return cuda.__name__, a.tolist()

        if __name__ == "__main__":
            import gpukern.compat

            gpukern.compat.install()
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(pool.apply(work))
    """
    script = Path(tmp_path, "program.py")
    script.write_text(textwrap.dedent(program))
    output = subprocess.check_output([sys.executable, script], text=True, timeout=170)
    assert output.strip() == "('gpukern.compat.cuda', [0.0, 2.0, 4.0])"


@pytest.mark.parametrize("size", [1, 17, 5000])
def test_reduce_takes_any_function_and_counts_init_once(target, size):
    values = np.random.default_rng(size).permutation(size).astype(np.int32)
    on_device, result = cuda.to_device(values), cuda.device_array(2, np.int32)
    add = cuda.reduce(lambda a, b: a + b)
    assert repr(add(values, init=7)) == repr(values.sum(dtype=np.int32, initial=7))
    assert add(on_device, size=3, res=result) is None
    assert result[0] == values[:3].sum()
    argmax = cuda.reduce(lambda i, j: i if on_device[i] > on_device[j] else j)
    assert argmax(np.arange(size, dtype=np.int32)) == values.argmax()
