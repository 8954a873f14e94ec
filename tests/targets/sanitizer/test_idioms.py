"""Correct kernels that come close to a fault. The sanitizer must run them and report nothing."""

import tracemalloc

import numpy as np
import pytest

import gpukern as gk

sanitized = gk.kernel(target="sanitizer")


def ints(*shape):
    return np.zeros(shape, np.int32)


def test_stores_of_identical_bits():
    @sanitized
    def flag(found):
        found[gk.grid(1) % 2] = np.nan
        found[0] = np.nan

    found = np.zeros(2)
    flag[100, 256](found)
    assert np.isnan(found).all()


def test_neighbouring_bytes_and_interleaved_views():
    @sanitized
    def bump(even, odd):
        i = gk.grid(1)
        even[i] |= 1
        odd[-1 - i] |= 2

    a = np.zeros(16, np.uint8)
    bump[2, 4](a[::2], a[1::2])
    assert a.tolist() == [1, 2] * 8


def test_threads_that_have_ended_leave_the_barrier_to_the_rest():
    @sanitized
    def ragged(out):
        t = gk.threadIdx.x
        for k in range(t):
            out[k, t] = gk.syncthreads_count(True)

    out = ints(4, 4)
    ragged[1, 4](out)
    assert out.tolist() == [[3 - k if k < t else 0 for t in range(4)] for k in range(4)]


def test_blocks_may_take_different_barriers():
    @sanitized
    def choose(out):
        if gk.blockIdx.x % 2:
            out[gk.grid(1)] = gk.block.sum(1)
        else:
            for k in range(gk.blockIdx.x + 1):
                out[gk.grid(1)] += gk.block.max(gk.threadIdx.x)

    out = ints(12)
    choose[4, 3](out)
    assert out.tolist() == np.repeat([2, 3, 6, 3], 3).tolist()


def test_lanes_exchange_through_syncwarp():
    @sanitized
    def warp_totals(a, out):
        tile = gk.shared.array(64, np.int32)
        t = gk.threadIdx.x
        tile[t] = a[t]
        half = 16
        gk.syncwarp()
        while half:
            if gk.laneid < half:
                tile[t] += tile[t + half]
                gk.syncwarp()
            half //= 2
        if gk.laneid == 0:
            out[t // 32] = tile[t]

    a, out = np.arange(64, dtype=np.int32), ints(2)
    warp_totals[1, 64](a, out)
    assert out.tolist() == a.reshape(2, 32).sum(axis=1).tolist()


@pytest.mark.parametrize(("blocks", "threads"), [(3, 40), (3, 1024)])
def test_a_lock_protects_its_data_and_the_warp_meets_afterwards(blocks, threads):
    @sanitized
    def count(lock, total, lanes):
        if gk.threadIdx.x < 40:
            while gk.atomic.cas(lock, 0, 0, 1) != 0:
                pass
            gk.threadfence()
            total[0] += 1
            gk.threadfence()
            gk.atomic.exch(lock, 0, 0)
        lanes[gk.blockIdx.x, gk.threadIdx.x] = gk.warp.sum(1)

    total, lanes = ints(1), ints(blocks, threads)
    count[blocks, threads](ints(1), total, lanes)
    assert total[0] == blocks * 40
    assert (lanes == [min(32, threads - t // 32 * 32) for t in range(threads)]).all()


def test_a_ticket_lock_in_shared_memory_taken_in_a_loop():
    @sanitized
    def count(total):
        turns = gk.shared.array(2, np.int32)
        if gk.threadIdx.x < 2:
            turns[gk.threadIdx.x] = 0
        gk.syncthreads()
        for _ in range(3):
            ticket = gk.atomic.add(turns, 0, 1)
            while gk.atomic.load(turns, 1) != ticket:
                pass
            total[gk.blockIdx.x] += 1
            gk.threadfence()
            gk.atomic.add(turns, 1, 1)
            gk.syncthreads()

    total = ints(2)
    count[2, 9](total)
    assert total.tolist() == [27, 27]


def test_a_spinner_that_keeps_changing_memory_lets_others_run():
    @sanitized
    def wait(flag, polls):
        if gk.grid(1) == 0:
            while not gk.atomic.load(flag, 0):
                polls[0] += 1
        else:
            gk.atomic.store(flag, 0, 1)

    polls = ints(1)
    wait[1, 2](ints(1), polls)
    assert polls[0] > 0


def test_a_long_wait_that_ends_by_itself_is_no_deadlock():
    @sanitized
    def give_up(flag, out):
        tries = 0
        while gk.atomic.load(flag, 0) == 0 and tries < 3000:
            tries += 1
        out[gk.grid(1)] = tries

    out = ints(2)
    give_up[1, 2](ints(1), out)
    assert out.tolist() == [3000, 3000]


@pytest.mark.parametrize("blocks", [3, 300])
def test_the_last_block_gathers_what_the_others_published(blocks):
    @sanitized
    def total(parts, done, out):
        parts[gk.grid(1)] = 1
        gk.threadfence()
        gk.syncthreads()
        is_last = gk.threadIdx.x == 0 and gk.atomic.add(done, 0, 1) == gk.gridDim.x - 1
        if gk.syncthreads_or(is_last):
            for i in range(gk.threadIdx.x, parts.size, gk.blockDim.x):
                gk.atomic.add(out, 0, parts[-1 - i])
            if is_last and done[0] == gk.gridDim.x:
                out[1] = 1

    out = ints(2)
    total[blocks, 64](ints(blocks * 64), ints(1), out)
    assert out.tolist() == [blocks * 64, 1]


def test_each_call_has_its_own_shared_array():
    def swap(value):
        tile = gk.shared.array(2, np.int64)
        tile[gk.threadIdx.x] = value
        gk.syncthreads()
        return tile[1 - gk.threadIdx.x]

    @sanitized
    def twice(out):
        out[gk.threadIdx.x] = swap(10 * swap(gk.threadIdx.x + 1))

    out = ints(2)
    twice[1, 2](out)
    assert out.tolist() == [10, 20]


def test_memory_grows_no_faster_than_the_threads():
    @sanitized
    def bump(a):
        a[gk.grid(1)] += 1

    def peak(threads):
        a = ints(threads)
        tracemalloc.start()
        try:
            bump.forall(threads)(a)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(2)
    assert peak(500_000) < 10 * peak(50_000)
