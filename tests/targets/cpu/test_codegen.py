"""The shape of the CPU target's code, on each instruction set."""

import math
import re

import numpy as np
import pytest

import gpukern as gk

VECTOR = np.zeros(1000, np.float32)
FUSED = {
    "x86-64-v3": r"vfmadd\d+ps.*ymm",
    "x86-64-v4": r"vfmadd\d+ps.*zmm",
    "aarch64": r"fmla\s+v\d+\.4s",
}


def compiled(function, *arguments, arch="x86-64-v4", block=256):
    return gk.kernel(function).compile(*arguments, target="cpu", arch=arch, block=block)


def saxpy(a, x, y):
    i = gk.grid(1)
    if i < y.size:
        y[i] += a * x[i]


@pytest.mark.parametrize("arch", FUSED)
def test_threads_become_lanes(arch):
    code = compiled(saxpy, 2.0, VECTOR, VECTOR.copy(), arch=arch)
    assert re.search(FUSED[arch], code.asm)
    assert re.search(r"= load <\d+ x float>", code.llvm), "no unmasked path"
    assert "gather" not in code.llvm


@pytest.mark.parametrize("arch", FUSED)
def test_maths_is_inlined_as_vectors(arch):
    def wave(x):
        x[gk.threadIdx.x] = math.exp(x[gk.threadIdx.x]) + math.sin(x[gk.threadIdx.x])

    code = compiled(wave, VECTOR, arch=arch)
    assert re.search(r"llvm\.fma\.v\d+f32", code.llvm)
    assert not re.search(r"^\s+(callq|bl)\s", code.asm, re.MULTILINE)


@pytest.mark.parametrize("arch", FUSED)
def test_a_block_of_one_thread_has_its_loops_vectorised(arch):
    def pick(a, out):
        tile = gk.shared.array(512, a.dtype)
        for i in range(512):
            tile[i] = a[gk.blockIdx.x, i] >> 3
        out[gk.blockIdx.x] = tile[out[0]]

    rows = np.zeros((2, 512), np.int32)
    code = gk.kernel(pick).compile(rows, rows[0].copy(), target="cpu", arch=arch, grid=2, block=1)
    assert re.search(r"ashr <\d+ x i32>", code.llvm)


def test_a_loop_that_lanes_leave_apart_is_still_vector_code():
    def halve(x):
        value = x[gk.threadIdx.x]
        while value > 1:
            value *= 0.3
        x[gk.threadIdx.x] = value

    assembly = compiled(halve, VECTOR).asm
    assert "vmulps" in assembly
    assert "vmulss" not in assembly


def test_an_index_that_all_lanes_share_is_one_load():
    def scale(x, factors):
        x[gk.threadIdx.x] *= factors[gk.blockIdx.x % 2]

    llvm = compiled(scale, VECTOR, VECTOR.copy()).llvm
    assert "= load float" in llvm
    assert "gather" not in llvm


def test_a_warp_for_each_row_reads_without_gathers_and_sums_in_registers():
    def row_sums(matrix, sums):
        row = gk.grid(1) // 32
        if row < sums.size:
            sums[row] = gk.warp.sum(matrix[row, gk.laneid])

    code = compiled(row_sums, np.zeros((1000, 32), np.float32), VECTOR)
    assert "gather" not in code.llvm
    assert code.artifact.code.properties["scratch_bytes"] == 0


def test_an_unknown_processor_is_refused():
    with pytest.raises(gk.DeviceError, match="unknown CPU architecture 'z80'; use one of host"):
        compiled(saxpy, 2.0, VECTOR, VECTOR, arch="z80")


def test_lanes_follow_the_axis_that_is_contiguous():
    def by_rows(a, b):
        i, j = gk.grid(2)
        if i < a.shape[0] and j < a.shape[1]:
            b[i, j] = a[i, j]

    matrix = np.zeros((100, 100), np.float32)
    llvm = compiled(by_rows, matrix, matrix.copy(), block=(8, 8)).llvm
    assert "gather" not in llvm
    assert "load <32 x float>" in llvm, "a gang should span several blocks"


def test_interleaved_channels_are_read_without_gathers():
    def grey(pixels, out):
        i = gk.grid(1)
        if i < out.size:
            out[i] = pixels[i, 0] + pixels[i, 1] + pixels[i, 2]

    assert "gather" not in compiled(grey, np.zeros((1000, 3), np.float32), VECTOR).llvm


def test_an_early_return_has_an_unmasked_path_too():
    def double(x):
        i = gk.grid(1)
        if i < 1 or i >= x.size:
            return
        x[i] *= 2

    assert "= load <32 x float>" in compiled(double, VECTOR).llvm


def test_a_grid_stride_loop_sweeps_adjacent_memory_in_each_round():
    def scale(x):
        for i in range(gk.grid(1), x.size, gk.gridsize(1)):
            x[i] *= 2

    llvm = compiled(scale, VECTOR).llvm
    assert "= load <32 x float>" in llvm
    assert "phi <32 x i1>" not in llvm, "lanes should not be leaving a loop one by one"


def test_a_block_prefetches_for_the_blocks_after_it():
    def reverse_tiles(x):
        tile = gk.shared.array(256, np.float32)
        tile[gk.threadIdx.x] = x[gk.grid(1)]
        gk.syncthreads()
        x[gk.grid(1)] = tile[255 - gk.threadIdx.x]

    assert "prefetch" in compiled(reverse_tiles, VECTOR).asm


def test_threads_that_only_walk_their_own_rows_are_not_vectorised():
    def row_sums(matrix, sums, step: gk.Const):
        i = gk.grid(1)
        if i < sums.size:
            total = 0.0
            for j in range(matrix.shape[1]):
                total += step(matrix[i, j])
            sums[i] = total

    matrix = np.zeros((1000, 100), np.float32)
    assert "gather" not in compiled(row_sums, matrix, VECTOR, abs).llvm
    assert "gather" in compiled(row_sums, matrix, VECTOR, math.tanh).llvm


def repeated(step, doublings):
    """A function that applies `step` to a pair `2 ** doublings` times, without a loop."""
    if not doublings:
        return step
    half = repeated(step, doublings - 1)
    return lambda x, y: half(*half(x, y))


@pytest.mark.parametrize(
    "narrow",
    [
        repeated(lambda c, i: ((c & (i < 900)) & (c & (i > 3)), i - 1), 5),
        repeated(lambda c, i: ((c & (i < 900)) | (c & (i > 990)), i - 1), 5),
    ],
)
def test_a_condition_with_shared_parts_compiles_in_time(narrow):
    def mark(x):
        i = gk.grid(1)
        if narrow(i < x.size, i)[0]:
            x[i] += 1

    assert compiled(mark, VECTOR).llvm


def test_grid_stride_bounds_with_shared_parts_compile_in_time():
    fibonacci = repeated(lambda x, y: (x + y, x), 5)
    scramble = repeated(lambda x, y: (x ^ (x >> y), y), 5)

    def mark(x, n):
        for i in range(gk.grid(1), scramble(n, 3)[0] & 63, gk.gridsize(1)):
            x[i] += 1
        for i in range(fibonacci(n & 1, n >> 1 & 1)[0] + gk.grid(1), x.size, gk.gridsize(1)):
            x[i] += 1

    assert compiled(mark, VECTOR, 4).llvm
