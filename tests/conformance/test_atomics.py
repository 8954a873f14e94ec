"""Atomic operations in global and shared memory."""

import numpy as np
import pytest

import gpukern as gk
from tests.conformance.checking import assert_same
from tests.conformance.data import FLOATS, HALVES, cover, scrambled

pytestmark = pytest.mark.usefixtures("target")

WORDS = [np.int32, np.uint32, np.int64, np.uint64]


def spread(dtype, count):
    """Values that reach the top bit of an integer type, and whose sums are exact in a float."""
    if dtype in FLOATS:
        return scrambled(count, dtype, low=-100)
    info = np.iinfo(dtype)
    return np.random.default_rng(0).integers(info.min, info.max, count, dtype)


def arithmetic(cells, key, x):
    gk.atomic.add(cells, (0, key), x)
    gk.atomic.sub(cells, (1, key), x)
    gk.atomic.min(cells, (2, key), x)
    gk.atomic.max(cells[3], key - 5, x)


@pytest.mark.parametrize("dtype", WORDS + FLOATS)
def test_contended_arithmetic(dtype):
    @gk.kernel
    def update(keys, values, cells, per_block):
        i, t = gk.grid(1), gk.threadIdx.x
        shared = gk.shared.array((4, 5), cells.dtype)
        if t < 20:
            shared[t // 5, t % 5] = 1
        gk.syncthreads()
        if i < keys.size:
            arithmetic(cells, keys[i], values[i])
            arithmetic(shared, keys[i], values[i])
        gk.syncthreads()
        if t < 20:
            per_block[gk.blockIdx.x, t // 5, t % 5] = shared[t // 5, t % 5]

    def expected(part):
        cells = np.ones((4, 5), dtype)
        for row, ufunc in zip(cells, (np.add, np.subtract, np.minimum, np.maximum), strict=True):
            ufunc.at(row, keys[part], values[part])
        return cells

    keys, values = scrambled(500, high=5), spread(dtype, 500)
    cells, per_block = np.ones((4, 5), dtype), np.zeros((8, 4, 5), dtype)
    update[8, 70](keys, values, cells, per_block)
    assert_same(cells, expected(slice(None)))
    assert_same(per_block, [expected(slice(start, start + 70)) for start in range(0, 500, 70)])


def sequence(cells, k, x, y, old):
    gk.atomic.store(cells, k, x)
    old[0] = gk.atomic.add(cells, k, y)
    old[1] = gk.atomic.sub(cells, k, x)
    old[2] = gk.atomic.max(cells, k, x)
    old[3] = gk.atomic.min(cells, k, y)
    old[4] = gk.atomic.exch(cells, k, x)
    old[5] = gk.atomic.cas(cells, k, y, 1)
    old[6] = gk.atomic.cas(cells, k, x, y)
    old[7] = gk.atomic.load(cells, k)


@pytest.mark.parametrize("dtype", [np.int32, np.uint64, *FLOATS])
def test_each_operation_returns_the_old_value(dtype):
    @gk.kernel
    def run(x, y, cells, old):
        t = gk.threadIdx.x
        shared = gk.shared.array(40, cells.dtype)
        sequence(cells, t, x[t], y[t], old[0, t])
        sequence(shared, t, x[t], y[t], old[1, t])

    x = spread(dtype, 40)
    y = x // 2 + 101
    cells, old = np.zeros(80, dtype)[::-2], np.zeros((2, 40, 8), dtype)
    run[1, 40](x, y, cells, old)
    assert_same(old, [np.column_stack([x, x + y, y, np.maximum(x, y), y, x, x, y])] * 2)
    assert_same(cells, y)


@pytest.mark.parametrize("dtype", [np.uint32, np.int64])
def test_bitwise(dtype):
    @gk.kernel
    def update(values, cells, own):
        i = gk.grid(1)
        x = values[i]
        gk.atomic.and_(cells, (0, i % 30), x)
        gk.atomic.or_(cells, (1, i % 30), x)
        gk.atomic.xor(cells, (2, i % 30), x)
        shared = gk.shared.array(45, values.dtype)
        t = gk.threadIdx.x
        shared[t] = x
        old = (
            gk.atomic.and_(shared, t, 12),
            gk.atomic.or_(shared, t, 5),
            gk.atomic.xor(shared, t, 9),
        )
        own[i] = old + (shared[t],)

    x = spread(dtype, 90)
    cells, own = (
        np.repeat(np.array([[~dtype(0)], [0], [0]], dtype), 30, 1),
        np.zeros((90, 4), dtype),
    )
    update[2, 45](x, cells, own)
    ufuncs = np.bitwise_and, np.bitwise_or, np.bitwise_xor
    assert_same(cells, [ufunc.reduce(x.reshape(3, 30)) for ufunc in ufuncs])
    assert_same(own.T, [x, x & 12, x & 12 | 5, (x & 12 | 5) ^ 9])


@pytest.mark.parametrize("dtype", HALVES)
def test_adding_16_bit_floats_spares_the_neighbouring_element(dtype):
    @gk.kernel
    def count(keys, cells, out):
        t = gk.threadIdx.x
        shared = gk.shared.array(5, cells.dtype)
        if t < 5:
            shared[t] = 0
        gk.syncthreads()
        gk.atomic.add(cells, keys[t], 0.5)
        gk.atomic.add(shared, keys[t], 1)
        gk.syncthreads()
        if t < 5:
            out[t] = gk.atomic.add(shared, t, 1)

    keys, padded, out = scrambled(100, high=5), np.zeros(8, dtype), np.zeros(5)
    count[1, 100](keys, padded[1:6], out)
    assert_same(out, np.bincount(keys))
    assert_same(padded, [0, *out / 2, 0, 0])


def test_tickets_from_one_counter_are_all_different():
    @gk.kernel
    def compact(a, counters, out):
        i = gk.grid(1)
        gk.atomic.add(counters, 1, 1)
        if i < a.size and a[i] % 3:
            for _ in range(a[i] % 3):
                out[gk.atomic.add(counters, 0, 1)] = a[i]

    a = scrambled(1000)
    expected = np.sort(np.repeat(a, a % 3))
    counters, out = np.zeros(2, np.int32), np.zeros_like(expected)
    compact[cover(1000, 37)](a, counters, out)
    assert counters.tolist() == [out.size, 28 * 37]
    assert_same(np.sort(out), expected)


def test_exchange_and_compare_and_swap_under_contention():
    @gk.kernel
    def contend(cells, previous, winners):
        i = gk.grid(1)
        previous[i] = gk.atomic.exch(cells, 0, i + 1)
        winners[i] = gk.atomic.cas(cells, 1, 0, i + 1) == 0
        seen = gk.atomic.load(cells, 2)
        while True:
            actual = gk.atomic.cas(cells, 2, seen, (3 * seen + 1) % 1009)
            if actual == seen:
                break
            seen = actual

    cells, previous, winners = np.zeros(3, np.int32), np.zeros(111, np.int32), np.zeros(111, bool)
    contend[3, 37](cells, previous, winners)
    assert sorted([*previous, cells[0]]) == list(range(112))
    assert np.flatnonzero(winners).tolist() == [cells[1] - 1]
    assert cells[2] == (3**111 - 1) // 2 % 1009


@pytest.mark.slow
def test_no_update_is_lost_between_cores():
    @gk.kernel
    def histogram(keys, counts, weights):
        i = gk.grid(1)
        gk.atomic.add(counts, keys[i], 1)
        gk.atomic.add(weights, keys[i], 0.5)

    keys = scrambled(1_000_000, np.uint8, high=4)
    counts, weights = np.zeros(4, np.int32), np.zeros(4, np.float32)
    histogram.forall(keys.size)(keys, counts, weights)
    assert_same(counts, np.bincount(keys))
    assert_same(weights, counts / 2)


def test_the_last_block_sees_what_the_others_published():
    @gk.kernel
    def total(a, partial, finished, out):
        subtotal = gk.block.sum(a[gk.grid(1)])
        if gk.threadIdx.x == 0:
            partial[gk.blockIdx.x] = subtotal
            gk.threadfence()
            if gk.atomic.add(finished, 0, 1) == gk.gridDim.x - 1:
                gk.threadfence()
                for x in partial:
                    out[0] += x

    a, out = scrambled(12 * 40), np.zeros(1, np.int32)
    total[12, 40](a, np.zeros(12, np.int32), np.zeros(1, np.int32), out)
    assert out[0] == a.sum()


def swap_in(locks, keys, i):
    while gk.atomic.cas(locks, keys[i], 0, 1) != 0:
        pass
    return keys[i]


def look_then_exchange(locks, keys, i):
    while True:
        while gk.atomic.load(locks, 0):
            pass
        if gk.atomic.exch(locks, 0, 1) == 0:
            return 0


def count_attempts(locks, keys, i):
    for attempt in range(1, 10**9):
        if gk.atomic.cas(locks, 0, 0, attempt) == 0:
            break
    return 0


def take_any_free(locks, keys, i):
    k = 0
    while gk.atomic.cas(locks, k, 0, 1) != 0:
        k = (k + 1) % locks.size
    return k


def swap_what_was_seen(locks, keys, i):
    while True:
        seen = gk.atomic.load(locks, keys[i])
        if seen == 0 and gk.atomic.cas(locks, keys[i], seen, 1) == seen:
            return keys[i]


def be_the_first_to_add(locks, keys, i):
    while gk.atomic.add(locks, keys[i], 1) != 0:
        pass
    return keys[i]


@pytest.mark.only_on("cpu", "ptx")
@pytest.mark.parametrize(
    "acquire",
    [
        swap_in,
        look_then_exchange,
        count_attempts,
        take_any_free,
        swap_what_was_seen,
        be_the_first_to_add,
    ],
)
def test_a_spin_lock_makes_progress(acquire):
    @gk.kernel
    def locked(locks, keys, totals):
        i = gk.grid(1)
        k = acquire(locks, keys, i)
        gk.threadfence()
        totals[k] += i
        gk.threadfence()
        gk.atomic.exch(locks, k, 0)

    locks, totals = np.zeros(4, np.int32), np.zeros(4, np.int64)
    locked[4, 37](locks, scrambled(148, high=4), totals)
    assert not locks.any()
    assert totals.sum() == sum(range(148))


@pytest.mark.only_on("cpu", "ptx")
def test_a_ticket_lock_in_shared_memory_among_barriers_and_warp_operations():
    @gk.kernel
    def locked(out):
        cells = gk.shared.array(3, np.int32)
        if gk.threadIdx.x < 3:
            cells[gk.threadIdx.x] = 0
        gk.syncthreads()
        ticket = gk.atomic.add(cells, 0, 1)
        while gk.atomic.load(cells, 1) != ticket:
            pass
        gk.threadfence()
        cells[2] += 2
        gk.threadfence()
        gk.atomic.add(cells, 1, 1)
        gk.syncthreads()
        out[gk.grid(1)] = cells[2], gk.warp.sum(1)

    out = np.zeros((74, 2), np.int32)
    locked[2, 37](out)
    assert out.tolist() == ([[74, 32]] * 32 + [[74, 5]] * 5) * 2


@pytest.mark.parametrize("bins", [1, 300, 70_000])
@pytest.mark.parametrize("dtype", [np.int32, np.uint64, np.float32])
def test_an_array_that_is_only_added_to(target, dtype, bins):
    @gk.kernel
    def count(data, counts):
        for i in range(gk.grid(1), data.size, gk.gridsize(1)):
            if i % 5:
                gk.atomic.add(counts, data[i], 2)
            gk.atomic.sub(counts, 0, 1)

    data = scrambled(3000, high=bins)
    data[:1000] %= 40
    expected = 5000 + 2 * np.bincount(data[np.arange(3000) % 5 > 0], minlength=bins)
    expected[0] -= 3000
    for step in (1, -1):
        counts = np.full(bins, 5000, dtype)[::step]
        count[5, 48](data, counts)
        np.testing.assert_array_equal(counts, expected)


def test_additions_are_seen_through_another_argument(target):
    @gk.kernel
    def add_then_read(counts, same, seen):
        i = gk.grid(1)
        for _ in range(i % 3 + 1):
            gk.atomic.add(counts, i, 1)
        seen[i] = gk.atomic.load(same, i)

    counts, seen = np.zeros((2, 64), np.int32)
    add_then_read[1, 64](counts.copy(), counts, seen)
    add_then_read[1, 64](counts, counts, seen)
    np.testing.assert_array_equal(seen, np.arange(64) % 3 + 1)


def test_float_additions_whose_results_are_used_keep_their_order(target):
    @gk.kernel
    def add_ones(totals, rounds, seen):
        for _ in range(rounds):
            seen[gk.grid(1)] = gk.atomic.add(totals, gk.grid(1), 1.0)

    totals = np.full(32, 2**24, np.float32)
    add_ones[1, 32](totals, 8, np.zeros_like(totals))
    np.testing.assert_array_equal(totals, np.float32(2**24) + np.float32(1))


@pytest.mark.parametrize("dtype", FLOATS)
def test_regrouped_additions_keep_zeros_infinities_and_nans(dtype):
    @gk.kernel
    def add(keys, values, cells, totals):
        i = gk.grid(1)
        for column in range(values.shape[1]):
            gk.atomic.add(cells, (keys[i], column), values[i, column])
            gk.atomic.add(totals, column, values[i, column])

    pairs = [(-0.0, -0.0), (0.0, -0.0), (1, -1), (np.inf, 1), (np.inf, -np.inf), (1, np.nan)]
    values = np.tile(np.array(pairs, dtype).T, (45, 1))
    keys = np.arange(90) // 2 % 3 * 2
    cells, totals = np.full((5, 6), -0.0, dtype), np.full(6, -0.0, dtype)
    add[2, 45](keys, np.asfortranarray(values), cells, totals)
    sums, untouched = [-0.0, 0.0, 0.0, np.inf, np.nan, np.nan], [-0.0] * 6
    actual, expected = np.vstack([cells, totals]), np.array([sums, untouched] * 2 + [sums] * 2)
    np.testing.assert_array_equal(actual, expected)
    np.testing.assert_array_equal(np.signbit(actual[:, :4]), np.signbit(expected[:, :4]))
