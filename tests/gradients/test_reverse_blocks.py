"""The reverse of one launch: shared memory, barriers, and warp and block operations."""

import math

import numpy as np
import pytest

import gpukern as gk
from tests.gradients.pulling import check, compiled_too, interpreted, numbers, pull
from tests.gradients.pushing import push

pytestmark = pytest.mark.usefixtures("device")


@compiled_too
def test_a_tiled_product_keeps_nothing():
    def multiply(a, b, out):
        left, right = gk.shared.array((8, 8), np.float64), gk.shared.array((8, 8), np.float64)
        column, row = gk.grid(2)
        tx, ty = gk.threadIdx.x, gk.threadIdx.y
        total = 0.0
        for start in range(0, a.shape[1], 8):
            left[ty, tx] = 0
            if row < len(a) and start + tx < a.shape[1]:
                left[ty, tx] = a[row, start + tx]
            if start + ty < len(b) and column < b.shape[1]:
                right[ty, tx] = b[start + ty, column]
            else:
                right[ty, tx] = 0
            gk.syncthreads()
            for k in range(8):
                total += left[ty, k] * right[k, tx]
            gk.syncthreads()
        if row < len(a) and column < b.shape[1]:
            out[row, column] = total

    assert check(multiply, ((1, 2), (8, 8)), np.matmul, numbers(9, 11), numbers(11, 3)).tables == ()


@interpreted
def test_a_tile_that_keeps_elements_from_an_earlier_round():
    def stale(x, out):
        tile, t = gk.shared.array(4, np.float64), gk.threadIdx.x
        total = 0.0
        for start in range(0, len(x), 4):
            if start + t < len(x):
                tile[t] = x[start + t]
            gk.syncthreads()
            for k in range(t + 1):
                total += tile[k] ** 2
            gk.syncthreads()
        out[t] = total

    check(stale, (1, 4), lambda x: np.cumsum(x[:4] ** 2 + x[[4, 5, 2, 3]] ** 2), numbers(6))


@compiled_too
def test_dynamic_shared_memory():
    def mirror(x, out):
        tile, t = gk.shared.array(0, np.float64), gk.threadIdx.x
        tile[t] = x[t]
        gk.syncthreads()
        out[t] = tile[t] * tile[len(tile) - 1 - t]

    check(mirror, (1, 5, None, 40), lambda x: x * x[::-1], numbers(5))


def test_threads_that_leave_a_tree_at_different_times():
    def tree(x, out):
        tile, t = gk.shared.array(16, np.float64), gk.threadIdx.x
        tile[t] = x[gk.grid(1)]
        width = 8
        while width:
            if t >= width:
                return
            gk.syncthreads()
            tile[t] *= tile[t + width]
            width //= 2
        out[gk.blockIdx.x] = tile[0]

    check(tree, (2, 16), lambda x: x.reshape(2, 16).prod(axis=1), numbers(32))


@compiled_too
def test_a_wavefront_in_global_memory():
    def front(x, table):
        i = gk.threadIdx.x
        for diagonal in range(7):
            if 0 <= (j := diagonal - i) < 4:
                table[i + 1, j + 1] = math.sin(table[i, j + 1] + table[i + 1, j]) + x[i, j]
            gk.syncthreads()

    def reference(x):
        table = np.zeros((5, 5))
        for i, j in np.ndindex(4, 4):
            table[i + 1, j + 1] = math.sin(table[i, j + 1] + table[i + 1, j]) + x[i, j]
        return table

    check(front, (1, 4), reference, numbers(4, 4))


@interpreted
def test_softmax_by_warps_keeps_nothing_for_its_rounds():
    def softmax(x, out):
        row, top, total = gk.grid(1) // 32, -math.inf, 0.0
        for j in range(gk.laneid, x.shape[1], 32):
            top = max(top, x[row, j])
        top = gk.warp.max(top)
        for j in range(gk.laneid, x.shape[1], 32):
            total += math.exp(x[row, j] - top)
        total = gk.warp.sum(total)
        for j in range(gk.laneid, x.shape[1], 32):
            out[row, j] = math.exp(x[row, j] - top) / total + top

    def reference(x):
        return np.exp(x) / np.exp(x).sum(axis=1, keepdims=True) + x.max(axis=1, keepdims=True)

    assert not check(softmax, (1, 64), reference, numbers(2, 40)).growing


def test_shuffles_after_an_early_return():
    def shuffles(x, out):
        t = gk.threadIdx.x
        if t >= len(x):
            return
        v = x[t] * x[t]
        out[0, t], out[1, t] = gk.warp.shuffle_up(v, 3), gk.warp.shuffle_down(v, 2)
        out[2, t], out[3, t] = gk.warp.shuffle_xor(v, 5), gk.warp.shuffle(v, 4)
        out[4, t] = gk.warp.shuffle(v, t * t % 14)

    def reference(x):
        t = np.arange(len(x))
        sources = np.array([t - 3, t + 2, t ^ 5, 0 * t + 4, t * t % 14])
        return x[np.where((sources >= 0) & (sources < len(x)), sources, t)] ** 2

    check(shuffles, (1, 32), reference, numbers(11))


@interpreted
def test_block_operations():
    def reduce(x, out):
        t = gk.threadIdx.x
        if t < len(x):
            out[0, t], out[1, t] = gk.block.sum(x[t]) * x[t], gk.block.cumsum(x[t] ** 2)
            out[2, t], out[3, t] = gk.block.min(x[t]), gk.block.prod(x[t])

    def reference(x):
        return np.array([x.sum() * x, np.cumsum(x**2), x.min() + 0 * x, x.prod() + 0 * x])

    check(reduce, (1, 40), reference, numbers(35))


@interpreted
def test_lanes_that_leave_a_loop_at_different_times():
    def mix(x, out):
        t = gk.threadIdx.x
        v = x[t]
        for _ in range(t % 4):
            v = math.sin(v) * gk.warp.sum(v) / 8
        out[t] = v

    def reference(v):
        for turn in range(3):
            is_in = np.arange(8) % 4 > turn
            v = np.where(is_in, np.sin(v) * v[is_in].sum() / 8, v)
        return v

    check(mix, (1, 8), reference, numbers(8))


@compiled_too
def test_atomics_on_shared_memory():
    def extremes(x, out):
        top, total = gk.shared.array(2, np.float64), gk.shared.array(2, np.float64)
        t = gk.threadIdx.x
        if t < 2:
            top[t], total[t] = 0, 0
        gk.syncthreads()
        for j in range(t, len(x), 4):
            gk.atomic.max(top, j % 2, x[j])
            gk.atomic.add(total, j % 2, x[j] ** 2)
        gk.syncthreads()
        out[t] = top[t % 2] * total[t // 2]

    def reference(x):
        pairs = x.reshape(-1, 2)
        return np.outer((pairs**2).sum(axis=0), pairs.max(axis=0)).ravel()

    check(extremes, (1, 4), reference, numbers(10))


@interpreted
def test_a_last_short_tile_keeps_nothing():
    def squares(x, out):
        tile, t = gk.shared.array(4, np.float64), gk.threadIdx.x
        total = 0.0
        for start in range(0, len(x), 4):
            if start + t < len(x):
                tile[t] = x[start + t]
            gk.syncthreads()
            for k in range(min(4, len(x) - start)):
                total += tile[k] ** 2 * t
            gk.syncthreads()
        out[t] = total

    assert check(squares, (1, 4), lambda x: x @ x * np.arange(4), numbers(6)).tables == ()


def test_dynamic_memory_may_hold_integers_beside_floats_but_not_their_bits(target):
    def kernel(x, start, out):
        t = gk.threadIdx.x
        floats, places = gk.shared.array(0, np.float32), gk.shared.array(0, np.int32)
        floats[t], places[4 + t] = x[t] ** 2, 3 - t
        gk.syncthreads()
        out[t] = floats[places[start + t] & 3]

    x, shape = np.float32([1, 2, 3, 4]), (1, 4, None, 32)
    assert pull(kernel, shape, (x, 4, 0 * x), cotangent=x)[0].tolist() == [8, 12, 12, 8]
    assert push(kernel, shape, (x, 4, 0 * x), {0: x})[1].tolist() == [32, 18, 8, 2]
    for derive, seeds in (pull, (0,)), (push, {0: x}):
        with pytest.raises(TypeError, match=r"(?s)also written as float32.*places\[start"):
            derive(kernel, shape, (x, 3, 0 * x), seeds)
