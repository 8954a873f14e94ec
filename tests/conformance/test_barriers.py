"""Shared memory and barriers, with threads that leave early."""

import numpy as np
import pytest

import gpukern as gk
from tests.conformance.checking import assert_same, checked
from tests.conformance.data import cover, scrambled

pytestmark = pytest.mark.usefixtures("target")


def test_tree_reduction_over_many_blocks():
    @gk.kernel
    def reduce(a, sums, visits):
        t = gk.threadIdx.x
        partial = gk.shared.array(128, np.float32)
        partial[t] = a[gk.grid(1)] if gk.grid(1) < a.size else 0
        gk.syncthreads()
        step = gk.blockDim.x // 2
        while step > 0:
            if t < step:
                partial[t] += partial[t + step]
            gk.syncthreads()
            step //= 2
        if t == 0:
            sums[gk.blockIdx.x] = partial[0]
            visits[gk.blockIdx.x] += 1

    a = scrambled(100 * 128 - 5, np.float32)
    sums, visits = np.zeros(100, np.float32), np.zeros(100, np.int32)
    reduce[100, 128](a, sums, visits)
    assert_same(sums, np.add.reduceat(a, np.arange(0, a.size, 128)))
    assert_same(visits, np.ones(100))


def test_a_loop_that_opens_with_a_barrier_and_ends_in_a_divergent_branch():
    @checked
    def reduce(a, out):
        t = gk.threadIdx.x
        partial = gk.shared.array(64, np.int32)
        partial[t] = a[gk.grid(1)]
        step = 64
        while True:
            gk.syncthreads()
            step //= 2
            if step == 0:
                break
            if t < step:
                partial[t] += partial[t + step]
        if t == 0:
            out[gk.blockIdx.x] += partial[0]

    reduce[3, 64](scrambled(192), np.zeros(3, np.int32))


def test_tiled_matrix_product():
    tile = 8

    @gk.kernel
    def matmul(a, b, out):
        left = gk.shared.array((tile, tile), a.dtype)
        right = gk.shared.array((tile, tile), b.dtype)
        column, row = gk.grid(2)
        x, y = gk.threadIdx.x, gk.threadIdx.y
        total = 0
        for start in range(0, a.shape[1], tile):
            left[y, x] = a[row, start + x] if row < a.shape[0] and start + x < a.shape[1] else 0
            inside = column < b.shape[1] and start + y < b.shape[0]
            right[y, x] = b[start + y, column] if inside else 0
            gk.syncthreads()
            for k in range(tile):
                total += left[y, k] * right[k, x]
            gk.syncthreads()
        if row < out.shape[0] and column < out.shape[1]:
            out[row, column] = total

    a, b = scrambled((61, 29), np.float32), scrambled((29, 75), np.float32, seed=1)
    out = np.zeros((61, 75), np.float32)
    matmul[(10, 8), (tile, tile)](a, b, out)
    assert_same(out, a @ b)


@pytest.mark.parametrize("block", [(1, 1, 1), (37, 1, 1), (5, 3, 4), (32, 3, 1)], ids=str)
def test_every_kind_of_value_survives_a_barrier(block):
    @checked
    def mirror(a, out):
        size = gk.blockDim.x * gk.blockDim.y * gk.blockDim.z
        t = gk.threadIdx.x + gk.blockDim.x * (gk.threadIdx.y + gk.blockDim.y * gk.threadIdx.z)
        i = gk.blockIdx.x * size + t
        shared = gk.shared.array(96, np.int16)
        local = gk.local.array(2, np.float64)
        row, odd, pair = a[i, t % 2 :], a[i, 0] % 2 == 1, (np.int8(t), a[i, 1] / 4)
        shared[t] = local[t % 2] = before = a[i, 2]
        gk.syncthreads()
        a[i, 2] = -1
        other = shared[size - 1 - t]
        gk.syncthreads()
        shared[t] = 0
        out[i] = other, row[0], odd, pair[0], pair[1], local[t % 2], before

    count = 2 * int(np.prod(block))
    mirror[2, block](scrambled((count, 3)), np.zeros((count, 7)))


def test_a_barrier_orders_global_memory_too():
    @checked
    def broadcast(cell, out):
        t, b = gk.threadIdx.x, gk.blockIdx.x
        first = cell[b]
        for step in range(3):
            gk.syncthreads()
            if t == 40 - step:
                cell[b] += t
            gk.syncthreads()
            out[b, t] = 100 * out[b, t] + cell[b] - first

    broadcast[2, 70](scrambled(2), np.zeros((2, 70), np.int32))


def test_threads_that_have_returned_are_not_waited_for():
    @checked
    def reverse(a, out):
        i, t = gk.grid(1), gk.threadIdx.x
        if i >= a.size:
            return
        shared = gk.shared.array(64, np.int32)
        shared[t] = a[i]
        live = gk.syncthreads_count(True)
        x = shared[live - 1 - t]
        if x % 3 == 0:
            out[i] = -x
            return
        gk.syncthreads()
        out[i] = 1000 * gk.syncthreads_count(x > 20) + x

    for size in (150, 1, 128):
        reverse[3, 64](scrambled(size), np.zeros(size, np.int32))


def test_barriers_inside_the_guard():
    @checked
    def neighbour(a, out):
        i, t = gk.grid(1), gk.threadIdx.x
        shared = gk.shared.array(50, np.int32)
        if i < a.size:
            shared[t] = a[i]
            gk.syncthreads()
            if t > 0:
                x = shared[t - 1]
                gk.syncthreads()
                shared[t - 1] = x + t
                gk.syncthreads()
                out[i] = x + shared[t // 2]
        else:
            out[i] = -1

    neighbour[3, 50](scrambled(107), np.zeros(150, np.int32))


def test_barriers_in_a_loop_whose_length_depends_on_the_thread():
    @checked
    def relay(rounds, out):
        i, t = gk.grid(1), gk.threadIdx.x
        shared = gk.shared.array(37, np.int64)
        shared[t] = x = i
        for k in range(rounds[i]):
            x += gk.syncthreads_count(k + t > 9) + shared[(t + 1) % 37]
            gk.syncthreads()
            shared[t] = x
        out[i] = x

    relay[2, 37](scrambled(74, low=1, high=7), np.zeros(74, np.int64))


def test_break_and_return_among_barriers_in_nested_loops():
    @checked
    def attrition(a, out):
        i = gk.grid(1)
        for outer in range(4):
            for inner in range(3):
                out[i] += gk.syncthreads_count(True)
                if a[i] == 3 * outer + inner:
                    return
                if gk.syncthreads_or(a[i] == 20 + outer + inner):
                    break
                if inner == gk.blockIdx.x:
                    continue
                out[i] += 1000 * gk.syncthreads_and(a[i] > 1)
            if a[i] == 15 + outer:
                break
        out[i] = -out[i]

    attrition[3, 20](scrambled(60, high=26), np.zeros(60, np.int64))


def test_blocks_may_take_different_barriers():
    @checked
    def alternate(a, out):
        i, t = gk.grid(1), gk.threadIdx.x
        shared = gk.shared.array(40, np.int32)
        x = a[i]
        for k in range(a[gk.blockIdx.x] % 4 + 1):
            if (gk.blockIdx.x + k) % 2:
                shared[t] = x
                gk.syncthreads()
                x = shared[39 - t]
            else:
                shared[(t + 1) % 40] = x + 1
                gk.syncthreads()
                x = shared[t]
            gk.syncthreads()
        out[i] = x

    alternate[4, 40](scrambled(160), np.zeros(160, np.int32))


def test_iterating_until_a_flag_in_shared_memory_settles():
    @checked
    def sort(a):
        t = gk.threadIdx.x
        row = a[gk.blockIdx.x]
        changed = gk.shared.array(1, np.bool_)
        changed[0] = True
        gk.syncthreads()
        while changed[0]:
            gk.syncthreads()
            changed[0] = False
            for phase in range(2):
                gk.syncthreads()
                k = 2 * t + phase
                if k + 1 < row.size and row[k] > row[k + 1]:
                    row[k], row[k + 1] = row[k + 1], row[k]
                    changed[0] = True
            gk.syncthreads()

    a = scrambled((2, 21))
    sort[2, 11](a)
    assert_same(a, np.sort(scrambled((2, 21))))


@pytest.mark.parametrize("block", [1, 33, 70])
def test_votes(block):
    @checked
    def vote(a, out):
        i = gk.grid(1)
        x = a[i]
        out[i, 0] = gk.syncthreads_count(x), gk.syncthreads_and(x), gk.syncthreads_or(x)
        out[i, 1] = gk.syncthreads_count(x > 1), gk.syncthreads_and(True), gk.syncthreads_or(x > 2)

    a = np.concatenate([np.zeros(block, int), np.full(block, 2**32), scrambled(block, high=3)])
    vote[cover(a.size, block)](a, np.zeros((a.size, 2, 3), np.int32))


def test_shared_arrays_of_mixed_types_are_distinct_and_can_be_swapped():
    @checked
    def scan(a, out):
        t = gk.threadIdx.x
        tags = gk.shared.array(37, np.uint8)
        source = gk.shared.array(37, np.float64)
        destination = gk.shared.array(37, np.float64)
        tags[t], source[t] = t, a[gk.grid(1)]
        distance = 1
        while distance < 37:
            gk.syncthreads()
            destination[t] = source[t] + (source[t - distance] if t >= distance else 0)
            source, destination = destination, source
            distance *= 2
        out[gk.grid(1)] = source[t], tags[-1 - t]

    scan[2, 37](scrambled(74), np.zeros((74, 2)))


def test_dynamic_shared_memory():
    @gk.kernel
    def reverse(a, out):
        t, n = gk.threadIdx.x, gk.blockDim.x
        fixed = gk.shared.array(3, np.uint8)
        doubles = gk.shared.array(0, np.float64)
        words = gk.shared.array(0, np.int32)
        fixed[t % 3] = 7
        doubles[t] = a[gk.grid(1)]
        words[2 * n + t] = t
        gk.syncthreads()
        out[gk.grid(1)] = doubles[n - 1 - t], words[2 * n], words[2 * t + 1], words.size, fixed[0]

    for n in (40, 70):
        a, out = scrambled((3, n), np.float64), np.zeros((3, n, 5))
        reverse[3, n, 0, 12 * n](a.ravel(), out.reshape(-1, 5))
        assert_same(out[..., 0], a[:, ::-1])
        assert_same(out[..., 2], a.view(np.int32)[:, 1::2])
        assert (out[..., [1, 3, 4]] == (0, 3 * n, 7)).all()
    with pytest.raises(IndexError, match="119"):
        reverse[3, 40, 0, 12 * 40 - 4](a.ravel(), out.reshape(-1, 5))


def test_the_largest_block():
    @gk.kernel
    def reverse(a):
        shared = gk.shared.array((8, 1024), np.float32)
        t, i = gk.threadIdx.x, gk.grid(1)
        for k in range(8):
            shared[k, t] = a[i] + k
        gk.syncthreads()
        a[i] = shared[t % 8, 1023 - t] - t % 8

    a = np.arange(2048, dtype=np.float32)
    reverse[2, 1024](a)
    assert_same(a.reshape(2, -1), np.arange(2048).reshape(2, -1)[:, ::-1])


def test_each_thread_chooses_among_shared_arrays_between_barriers():
    @checked
    def choose(out):
        t = gk.threadIdx.x
        first, second = gk.shared.array(40, np.int32), gk.shared.array(41, np.int32)
        chosen = first if t % 3 else second
        for k in range(t % 4 + 1):
            chosen[t] = t + k
            gk.syncthreads()
            out[t] += chosen[t] + chosen.size
            chosen = second if k % 2 else first

    choose[1, 40](np.zeros(40, np.int64))


def test_each_thread_chooses_among_local_arrays_between_barriers():
    @checked
    def choose(out):
        t = gk.threadIdx.x
        first, second = gk.local.array(3, np.int32), gk.local.array(5, np.int32)
        chosen = first if t % 3 else second
        for k in range(t % 4 + 1):
            chosen[-1] = t + k
            gk.syncthreads()
            out[t] += chosen[-1]
            chosen = second if k % 2 else first

    choose[1, 40](np.zeros(40, np.int64))


def test_conditions_that_only_the_remaining_threads_have_computed():
    @checked
    def survivors(a, out):
        i = gk.grid(1)
        if a[i] % 3 == 0:
            return
        n = 0
        for _ in range(a[0] % 4 + 13):
            n += 1
        m = a[2] % 3 if a[3] > 5 else 2
        for _ in range(m + n % 2 + 1):
            out[i, 0] += gk.syncthreads_count(True)
        if 100 // (m + 1) > 30:
            out[i, 1] = gk.block.sum(a[i])

    survivors[2, 40](scrambled(80), np.zeros((80, 2), np.int64))


def test_barriers_on_a_path_that_no_thread_takes():
    @checked
    def dormant(a, zero, out):
        i = gk.grid(1)
        if a[i] > 1000:
            k = 1
            while k != zero:
                gk.syncthreads()
                k += 2
            out[i] = gk.block.sum(5 // zero) + a[10**6]
        out[i] += 1

    dormant[2, 40](scrambled(80), 0, np.zeros(80, np.int64))


def test_carried_values_change_places_between_barriers():
    @checked
    def rotate(a, out):
        i, t = gk.grid(1), gk.threadIdx.x
        x, y, z, w = t, 2 * t, 7, int(a[0])
        for k in range(a[1] % 5 + 2):
            old = x
            gk.syncthreads()
            x, y, z, w = y, x + k, w, z
            gk.syncthreads()
            out[i, 3] += old
        out[i, :3] = x, y, z + old

    rotate[2, 40](scrambled(80), np.zeros((80, 4), np.int64))


def alternate(x):
    sign = 1.0
    for _ in range(15):
        sign = -sign
    return sign * x


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_each_thread_keeps_its_own_negated_float(target, dtype):
    @checked
    def keep(a, rounds, out):
        t = gk.threadIdx.x
        w, x, y, z = a[t]
        values = -w, x * -1.0, y / -1.0, -0.0 - z, -abs(x), alternate(w + 1)
        flipped = (np.float32(z + 2).view(np.uint32) ^ 2**31).view(np.float32)
        is_low = -y < -50
        for k in range(rounds):
            gk.syncthreads()
            out[k, t, :6] = values
            out[k, t, 6:] = is_low, flipped

    keep[1, 40](scrambled((40, 4), dtype), 2, np.zeros((2, 40, 8), dtype))
