"""Grids, blocks, thread indices, `forall` and compile-time arguments."""

import numpy as np
import pytest

import gpukern as gk
from tests.conformance.checking import assert_same, checked
from tests.conformance.data import cover, scrambled

pytestmark = pytest.mark.usefixtures("target")


@gk.kernel
def accumulate(a, b):
    i = gk.grid(1)
    if i < a.size:
        b[i] += a[i]


def test_guarded_accumulate():
    a, b = np.arange(1000, dtype=np.float32), np.ones(1000, np.float32)
    accumulate[4, 256](a, b)
    assert_same(b, a + 1)


def test_spellings_of_one_launch():
    a, b = np.arange(1000, dtype=np.float32), np.zeros(1000, np.float32)
    accumulate[np.int32(4), np.uint64(256)](a, b)
    accumulate[(4,), (256, 1, 1)](a, b)
    accumulate[4, 256, 0](a, b)
    accumulate[4, 256, None, 0](a, b)
    accumulate[4, 256](b=b, a=a)
    accumulate[4, 256](a, b=b)
    assert_same(b, 6 * a)


def test_an_empty_grid_or_array_does_nothing():
    a, b = np.ones(8, np.float32), np.zeros(8, np.float32)
    accumulate[0, 256](a, b)
    accumulate[(4, 0, 2), 256](a, b)
    accumulate[4, 256](a[:0], b[:0])
    assert not b.any()


def test_only_the_threads_launched_run():
    a, b = np.ones(2000, np.float32), np.zeros(2000, np.float32)
    accumulate[3, 37](a, b)
    assert_same(b, np.arange(2000) < 111)


@checked
def coordinates(out):
    x, y, z = gk.grid(3)
    row = out[z, y, x]
    row[0] = gk.threadIdx.x + 1000 * gk.threadIdx.y + 1000000 * gk.threadIdx.z
    row[1] = gk.blockIdx.x + 1000 * gk.blockIdx.y + 1000000 * gk.blockIdx.z
    row[2] = gk.blockDim.x + 1000 * gk.blockDim.y + 1000000 * gk.blockDim.z
    row[3] = gk.gridDim.x + 1000 * gk.gridDim.y + 1000000 * gk.gridDim.z
    row[4] = gk.gridsize(1) + 1000 * gk.gridsize(2)[1] + 1000000 * gk.gridsize(3)[2]
    row[5] = gk.grid(1) - gk.grid(2)[1]
    row[6] += 1


@pytest.mark.parametrize(
    ("grid", "block"),
    [
        ((1, 1, 1), (1, 1, 1)),
        ((3, 1, 1), (33, 1, 1)),
        ((2, 3, 1), (16, 4, 1)),
        ((2, 2, 3), (3, 5, 2)),
        ((3, 2, 1), (1, 37, 1)),
        ((1, 2, 2), (1, 1, 9)),
        ((2, 1, 1), (12, 3, 1)),
        ((1, 1, 1), (1024, 1, 1)),
    ],
    ids=str,
)
def test_every_thread_runs_once_and_knows_where_it_is(grid, block):
    shape = [g * b for g, b in zip(grid, block, strict=True)]
    coordinates[grid, block](np.zeros((*shape[::-1], 7), np.int64))


def test_one_kernel_over_many_block_sizes():
    for block in (1, 2, 7, 8, 9, 31, 32, 63, 65, 100, 255, 257):
        a, b = np.arange(300, dtype=np.float32), np.ones(300, np.float32)
        accumulate[cover(300, block)](a, b)
        assert_same(b, a + 1, label=f"block {block}: ")


def test_grid_stride_loop():
    @checked
    def double(a, out):
        for i in range(gk.grid(1), a.size, gk.gridsize(1)):
            out[i] = 2 * a[i]

    for size in (1000, 0, 5, 120, 121):
        double[3, 40](scrambled(size), np.zeros(size, np.int32))


def test_forall_in_one_dimension():
    @checked
    def number(out):
        i = gk.grid(1)
        out[i] += i + 1

    for size in (1000, 0, 1, 31, 257):
        number.forall(size)(np.zeros(size + 40, np.int32))


def test_forall_axes_follow_the_shape():
    @checked
    def plane(out):
        i, j = gk.grid(2)
        out[i, j] += 1000 * i + j + 1

    @checked
    def volume(out):
        i, j, k = gk.grid(3)
        out[i, j, k] += 10000 * i + 100 * j + k + 1

    for shape in ((7, 45), (300, 1), (1, 300), (0, 5), (5, 0), (70, 3)):
        plane.forall(shape)(np.zeros((301, 301), np.int32))
    for shape in ((3, 5, 7), (9, 1, 33), (2, 0, 2)):
        volume.forall(shape)(np.zeros((10, 6, 34), np.int32))


@pytest.mark.slow
def test_forall_has_no_grid_limit():
    @gk.kernel
    def fill(out):
        i, j, k = gk.grid(3)
        out[i, j, k] = i + j + k

    for shape in ((600_000, 2, 1), (2, 600_000, 1)):
        out = np.zeros(shape, np.int32)
        fill.forall(shape)(out)
        assert_same(out, np.indices(shape).sum(axis=0))


def test_each_constant_value_gets_its_own_code():
    @checked
    def apply(a, out, width: gk.Const, dtype: gk.Const, function: gk.Const, weights: gk.Const):
        i = gk.grid(1)
        scratch = gk.local.array(width, dtype)
        for k in range(width):
            scratch[k] = function(a[i], k)
        for weight in weights:
            out[i] += weight * scratch[width - 1]

    a = scrambled(64, np.float64) / 8
    apply[1, 64](a, np.zeros(64), 3, np.float32, lambda x, k: x + k, (1, 2))
    apply[1, 64](a, np.zeros(64), 5, np.int32, max, (4,))


def test_constants_that_compare_equal_are_still_distinct():
    @checked
    def offset(a, out, value: gk.Const):
        out[0] = a[0] + value - 2**53
        out[1] = 1 / np.float64(value)

    for value in (0, 0.0, -0.0):
        offset[1, 1](np.array([2**53 + 1]), np.zeros(2), value)


def test_a_false_constant_hides_code_that_would_not_compile():
    @checked
    def maybe(a, out, matrix: gk.Const):
        i = gk.grid(1)
        out[i] = a[i, 1] if matrix else a[i]

    maybe[1, 8](scrambled(8), np.zeros(8), False)
    maybe[1, 8](scrambled((8, 2)), np.zeros(8), True)
