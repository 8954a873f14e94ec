"""Warp operations: 32 lanes on every target, of which only those on the same path take part."""

import math

import numpy as np
import pytest

import gpukern as gk
from tests.conformance.checking import assert_same
from tests.conformance.data import bfloat16, scrambled

pytestmark = pytest.mark.usefixtures("target")


def linear_index():
    within = gk.threadIdx.x + gk.blockDim.x * (gk.threadIdx.y + gk.blockDim.y * gk.threadIdx.z)
    return gk.blockIdx.x * gk.blockDim.x * gk.blockDim.y * gk.blockDim.z + within


def exchange(x):
    """Every warp operation once. `expect` gives the same row from Python."""
    lane = gk.laneid
    moved = (
        gk.warp.shuffle(x, 3),
        gk.warp.shuffle(x, (7 * lane + 1) % gk.warpsize),
        gk.warp.shuffle_up(x, 2),
        gk.warp.shuffle_down(x, 5),
        gk.warp.shuffle_xor(x, 17),
    )
    votes = gk.warp.ballot(x > 40), gk.warp.ballot(True), gk.warp.any(x > 95), gk.warp.all(x > 5)
    return moved + votes + (gk.warp.sum(x), gk.warp.min(x), gk.warp.max(x), lane)


COLUMNS = 13


def expect(values, block_size, active):
    rows = np.zeros((values.size, COLUMNS), np.int64)
    for i in np.flatnonzero(active).tolist():
        lane = i % block_size % 32
        first = i - lane
        end = min(first + 32, (i // block_size + 1) * block_size)
        peers = {j - first: int(values[j]) for j in range(first, end) if active[j]}
        sources = 3, (7 * lane + 1) % 32, lane - 2, lane + 5, lane ^ 17
        rows[i] = (
            *(peers.get(source, peers[lane]) for source in sources),
            sum(1 << peer for peer, x in peers.items() if x > 40),
            sum(1 << peer for peer in peers),
            max(peers.values()) > 95,
            min(peers.values()) > 5,
            *(reduce(peers.values()) for reduce in (sum, min, max)),
            lane,
        )
    return rows


@gk.kernel
def converged(a, out):
    i = linear_index()
    out[i] = exchange(a[i])


@pytest.mark.parametrize("block", [(64,), (45,), (1,), (12, 5), (3, 4, 6)], ids=str)
def test_whole_and_partial_warps(block):
    size = math.prod(block)
    a, out = scrambled(2 * size), np.zeros((2 * size, COLUMNS), np.int64)
    converged[2, block](a, out)
    assert_same(out, expect(a, size, np.ones(a.size, bool)))


def test_the_arms_of_a_branch_are_separate_and_then_rejoin():
    @gk.kernel
    def branches(a, out):
        i = gk.grid(1)
        if a[i] % 5 == 0:
            return
        if a[i] % 3:
            out[0, i] = exchange(a[i])
        else:
            out[0, i] = exchange(a[i] + 1)
        out[1, i] = exchange(a[i])

    a, out = scrambled(150), np.zeros((2, 150, COLUMNS), np.int64)
    branches[2, 75](a, out)
    live, taken = a % 5 != 0, a % 3 != 0
    assert_same(out[0], expect(a, 75, live & taken) + expect(a + 1, 75, live & ~taken))
    assert_same(out[1], expect(a, 75, live))


def test_each_iteration_has_its_own_lanes():
    @gk.kernel
    def loops(a, out):
        i = gk.grid(1)
        for k in range(a[i] % 5):
            if (a[i] + k) % 7 == 0:
                continue
            if a[i] + k == 53:
                break
            out[k, i] = exchange(a[i] + k)
        out[4, i] = exchange(a[i])

    a, out = scrambled(150), np.zeros((5, 150, COLUMNS), np.int64)
    loops[2, 75](a, out)
    running = np.ones(150, bool)
    for k in range(4):
        running &= (k < a % 5) & (a + k != 53)
        assert_same(out[k], expect(a + k, 75, running & ((a + k) % 7 != 0)))
    assert_same(out[4], expect(a, 75, np.ones(150, bool)))


def test_a_short_circuit_is_a_branch():
    @gk.kernel
    def conditional(a, out):
        i = gk.grid(1)
        out[i, 0] = a[i] > 50 and gk.warp.ballot(True)
        out[i, 1] = gk.warp.sum(1) if a[i] > 50 else -gk.warp.sum(1)

    a, out = scrambled(32), np.zeros((32, 2), np.int64)
    conditional[1, 32](a, out)
    high = a > 50
    assert_same(out[:, 0], high * sum(1 << lane for lane in np.flatnonzero(high).tolist()))
    assert_same(out[:, 1], np.where(high, high.sum(), high.sum() - 32))


def test_values_of_every_width_cross_lanes_intact():
    @gk.kernel
    def swap(sources, results):
        i = gk.grid(1)
        for source, result in zip(sources, results):
            result[i] = gk.warp.shuffle_xor(source[i], 1)

    wide = scrambled(64, np.int64, low=-(2**62), high=2**62)
    sources = [wide > 0, wide.astype(np.int8), wide.astype(np.uint16), wide, wide / 3]
    sources += [scrambled(64, dtype) for dtype in (np.float16, bfloat16, np.float32)]
    results = tuple(np.zeros_like(source) for source in sources)
    swap[1, 64](tuple(sources), results)
    for source, result in zip(sources, results):
        assert_same(result, source[np.arange(64) ^ 1])


def test_reductions_of_each_kind_of_number():
    @gk.kernel
    def reduce(sources, results):
        i = gk.grid(1)
        for source, result in zip(sources, results):
            result[i] = gk.warp.sum(source[i]), gk.warp.min(source[i]), gk.warp.max(source[i])

    wide = scrambled(40, np.int64, low=-(2**62), high=2**62)
    sources = (wide, wide.astype(np.uint32), scrambled(40, np.float32, low=1), -1.0 - scrambled(40))
    results = tuple(np.zeros((40, 3), source.dtype) for source in sources)
    reduce[1, 40](sources, results)
    for source, result in zip(sources, results):
        for column, ufunc in enumerate((np.add, np.minimum, np.maximum)):
            per_warp = ufunc.reduceat(source, [0, 32], dtype=source.dtype)
            assert_same(result[:, column], np.repeat(per_warp, [32, 8]))


def test_two_level_reduction():
    @gk.kernel
    def reduce(a, out):
        partial = gk.shared.array(3, np.float32)
        t, x = gk.threadIdx.x, a[gk.grid(1)]
        distance = gk.warpsize // 2
        while distance:
            x += gk.warp.shuffle_down(x, distance)
            distance //= 2
        if gk.laneid == 0:
            partial[t // 32] = x
        gk.syncthreads()
        if t < 3:
            out[gk.blockIdx.x] = gk.warp.sum(partial[t])

    a, out = scrambled((5, 96), np.float32), np.zeros(5, np.float32)
    reduce[5, 96](a.ravel(), out)
    assert_same(out, a.sum(axis=1))


def test_syncwarp_orders_shared_memory_within_a_warp():
    @gk.kernel
    def rotate(a):
        shared = gk.shared.array((3, 32), np.int32)
        warp, lane = gk.threadIdx.x // 32, gk.laneid
        x = a[warp, lane]
        for _ in range(warp + 1):
            shared[warp, lane] = x
            gk.syncwarp()
            x = shared[warp, lane - 9]
            gk.syncwarp()
        a[warp, lane] = x

    a = scrambled((3, 32))
    expected = [np.roll(row, 9 * (warp + 1)) for warp, row in enumerate(a)]
    rotate[1, 96](a)
    assert_same(a, expected)
