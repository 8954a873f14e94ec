"""Indices that are regular for most neighbouring threads, and loops that stride over the grid."""

import numpy as np
import pytest

import gpukern as gk
from tests.conformance.checking import checked
from tests.conformance.data import scrambled

SIZE = 200
SOURCES = {
    "clamped": lambda i, k: (min(max(i + k, 0), SIZE - 1), max(min(k - i, 90), -SIZE)),
    "mirrored": lambda i, k: (abs(i - k) % SIZE, (k - i if i < k else i - k) // 2),
    "periodic": lambda i, k: ((i + k) % SIZE, (i + k) & 63),
    "masked": lambda i, k: (i & k, (i & 127) ^ (k & 63)),
    "split": lambda i, k: (i // (abs(k) + 1) * 3 % SIZE, i // 50 * 40 + i % 50),
    "spread": lambda i, k: (2 * min(i, abs(k) % 90), 3 * max(i % 66, 2)),
    "narrow": lambda i, k: (
        np.int64(i + k).astype(np.int8),
        np.int64(i + k).astype(np.uint8) % SIZE,
    ),
}


@pytest.mark.parametrize("name", SOURCES)
def test_loads(target, name):
    indices = SOURCES[name]

    @checked
    def gather(a, k, out):
        i = gk.grid(1)
        if i < out.shape[0]:
            first, second = indices(i, k)
            out[i, 0] = a[first]
            if a[i] % 3:
                out[i, 1] = a[second]

    for k in (0, -1, 5, 31, 64, -70, 127):
        gather[2, 128](np.arange(SIZE, dtype=np.int32), k, np.zeros((SIZE, 2), np.int32))


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.int64])
def test_partners_by_xor_are_read_and_written(target, dtype):
    @checked
    def trade(a, bits, shift, out):
        i = gk.grid(1)
        partner = (i + shift) ^ bits
        if a[i] % 4 != 1:
            out[partner] = max(a[partner], a[i])

    for bits, shift in ((1, 0), (16, 0), (21, 32), (96, 0), (7, 3), (-1, 0)):
        trade[2, 64](scrambled(256, dtype), bits, shift, np.zeros(256, dtype))


@pytest.mark.parametrize("size", [0, 5, 96, 700])
def test_a_grid_stride_loop_visits_each_element_once(target, size):
    @checked
    def count_visits(start, visits):
        for i in range(start + gk.grid(1), visits.size, gk.gridsize(1)):
            visits[i] += 1

    for start in (0, 3, 100):
        count_visits[2, 48](start, np.zeros(size, np.int32))


def test_a_grid_stride_loop_keeps_each_threads_state_and_order(target):
    @checked
    def digest(a, digests, sums):
        state, i = gk.threadIdx.y, gk.grid(1)
        while i < a.size:
            state = (state * 31 + a[i]) % 1009
            i += gk.gridsize(1)
        digests[gk.threadIdx.y, gk.grid(1)] = state
        for j in range(gk.grid(1), a.size, gk.gridsize(1)):
            sums[gk.threadIdx.y, j] = a[j] + state + gk.blockIdx.x

    digest[3, (40, 2)](scrambled(1000), np.zeros((2, 120), np.int32), np.zeros((2, 1000), np.int32))


def test_a_float_that_advances_by_the_size_of_the_grid(target):
    @checked
    def positions(out):
        x, dx = gk.grid(1) / 4, gk.gridsize(1) / 4
        while x < out.size / 4:
            out[int(4 * x)] = x + gk.threadIdx.x
            x += dx

    positions[2, 32](np.zeros(300))


def test_a_failure_in_a_late_round_names_its_thread(target):
    @gk.kernel
    def look_up(indices, table):
        for i in range(gk.grid(1), indices.size, gk.gridsize(1)):
            indices[i] = table[indices[i]]

    indices = np.zeros(1000, np.int32)
    indices[4 * 120 + 87] = 3
    with pytest.raises(IndexError, match="index 3 is out of bounds") as caught:
        look_up[3, 40](indices, np.zeros(3, np.int32))
    assert (caught.value.block, caught.value.thread) == ((2, 0, 0), (7, 0, 0))


def test_threads_that_walk_rows_of_their_own(target):
    @checked
    def row_sums(starts, values, sums):
        own = gk.local.array(2, np.int64)
        row = gk.grid(1)
        if row < sums.size:
            own[0] = own[1] = 0
            for k in range(starts[row], starts[row + 1]):
                own[k % 2] += values[k]
            sums[row] = own[0] - own[1]

    starts = np.cumsum(scrambled(71, high=9))
    values = scrambled(starts[-1])
    row_sums[3, 32](starts, values, np.zeros(70, np.int64))
    row_sums[3, 32](starts - values.size // 2, values, np.zeros(70, np.int64))
    with pytest.raises(IndexError):
        row_sums[3, 32](starts, values[:-20], np.zeros(70, np.int64))
