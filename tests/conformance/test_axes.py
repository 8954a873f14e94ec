"""Kernels whose threads a target may regroup: other axes first, or across the edges of blocks."""

import numpy as np
import pytest

import gpukern as gk
from tests.conformance.checking import checked
from tests.conformance.data import scrambled


@checked
def add_positions(a, out):
    i, j, k = gk.grid(3)
    if i < a.shape[0] and j < a.shape[1] and k < a.shape[2]:
        out[i, j, k] += a[i, j, k] + 10_000 * i + 100 * j + k


@pytest.mark.parametrize("block", [(4, 2, 3), (1, 1, 1)])
def test_each_thread_runs_once_when_z_is_the_contiguous_axis(target, block):
    shape = (5, 3, 41)
    grid = tuple(-(-extent // size) for extent, size in zip(shape, block))
    add_positions[grid, block](scrambled(shape), np.zeros(shape, np.int32))


def test_a_failure_names_the_thread_as_it_was_launched(target):
    @gk.kernel
    def look_up(indices, table):
        i, j = gk.grid(2)
        indices[i, j] = table[indices[i, j]]

    indices = np.zeros((12, 50), np.int32)
    indices[9, 37] = 3
    with pytest.raises(IndexError, match="index 3 is out of bounds") as caught:
        look_up[(3, 10), (4, 5)](indices, np.zeros(3, np.int32))
    assert (caught.value.block, caught.value.thread) == ((2, 7, 0), (1, 2, 0))


def test_another_number_of_channels_is_noticed(target):
    @checked
    def first_two(points, out):
        i = gk.grid(1)
        if i < out.size:
            out[i] = points[i, 0] - points[i, 1] + points[(i - 1) % out.size, 1]

    for channels in (3, 3, 3, 4, 7):
        first_two[2, 64](scrambled((100, channels)), np.zeros(100, np.int32))


@pytest.mark.parametrize("dtype", [np.int32, np.uint32, np.int64, np.uint64])
def test_a_guard_on_an_index_that_wraps_between_two_lanes(target, dtype):
    @checked
    def mark_low(first, limit, out):
        i = gk.threadIdx.x
        if first + dtype(i) < limit:
            out[i] = 1

    with np.errstate(over="ignore"):
        mark_low[1, 64](dtype(np.iinfo(dtype).max - 4), dtype(9), np.zeros(64, np.int32))


def test_a_part_of_the_grid_index_that_only_an_atomic_uses(target):
    @gk.kernel
    def by_block(a, totals):
        gk.atomic.add(totals, gk.blockIdx.x, a[gk.grid(1)])

    @gk.kernel
    def by_thread(a, totals):
        gk.atomic.add(totals, gk.threadIdx.x, a[gk.grid(1)])

    a = scrambled(40)
    for kernel, axis in ((by_block, 1), (by_thread, 0)):
        expected = a.reshape(5, 8).sum(axis)
        totals = np.zeros(40, np.int32)
        kernel[5, 8](a, totals)
        np.testing.assert_array_equal(totals, np.pad(expected, (0, 40 - expected.size)))
