"""Programs that mislead a compiler which runs threads as SIMD lanes under a mask."""

import numpy as np
import pytest

import gpukern as gk
from tests.conformance.checking import checked
from tests.conformance.data import scrambled

pytestmark = [
    pytest.mark.usefixtures("target"),
    pytest.mark.filterwarnings("ignore::gpukern.PrecisionWarning"),
]


def test_uniform_values_merged_by_divergent_control_are_not_uniform():
    @checked
    def merge(a, n, out):
        i = gk.grid(1)
        chosen = n
        if a[i] > 50:
            chosen = n + 1
        count = 0
        while count < a[i] % 9:
            count += 1
        seen = 0
        for k in range(n):
            if a[k] < a[i]:
                continue
            seen += 1
        for last in range(n):
            value = a[last]
            if value > a[i]:
                break
        out[i] = a[chosen], a[count], a[seen], a[last], value

    merge[2, 37](scrambled(74), 11, np.zeros((74, 5), np.int32))


def test_linear_values_merged_or_carried_are_not_linear():
    @checked
    def gather(a, n, out):
        i = gk.grid(1)
        either = i if i % 3 else i + 5
        steeper = i if n > 2 else 2 * i
        carried, doubled = i, i
        for _ in range(i % 4):
            carried += 2
        for _ in range(n):
            doubled += i
        out[i] = a[either], a[steeper], a[carried], a[doubled], a[i * n], a[n - i], a[i - i]

    for n in (3, 0, 1):
        gather[2, 37](scrambled(400), n, np.zeros((74, 7), np.int32))


def test_indices_that_wrap_within_a_vector():
    @checked
    def gather(a, shift, out):
        i = gk.grid(1)
        wide = np.int64(i)
        out[i, 0] = a[i - shift], a[-i], a[np.uint8(wide + 250)], a[np.int8(wide + shift + 100)]
        out[i, 1] = a[(i + shift) % 13], a[i & 11], a[i // 3], a[min(i, shift)]
        out[i, 2] = a[abs(i - shift)], a[i ^ 1], a[np.uint8(i) + np.uint8(253)], a[i | 4]

    for shift in (0, 5, 21, 100):
        gather[1, 40](np.arange(300, dtype=np.int32), shift, np.zeros((40, 3, 4), np.int32))


def test_linear_values_in_eight_bits():
    @checked
    def narrow(out):
        t = gk.threadIdx.x
        signed, unsigned = np.int8(t), np.uint8(t)
        out[t, 0] = signed * 100, (signed - 64) // 32, (signed + 96) >> 5, -signed * 64
        out[t, 1] = unsigned * 16 * 16, (unsigned + 224) % 96, unsigned & 95, unsigned + 224 < 64

    narrow[1, 100](np.zeros((100, 2, 4), np.int32))


def test_comparisons_of_linear_values():
    @checked
    def compare(base, n, out):
        i = gk.grid(1)
        word = base + i
        if word > 0:
            out[i, 0] = 1
        if n - i > 3:
            out[i, 1] = 1
        if i != n:
            out[i, 2] = 1
        if i == n or 2 * i >= n + 30:
            out[i, 3] = 1
        if np.uint32(i) - np.uint32(n) < 4:
            out[i, 4] = 1
        out[i, 5] = np.int64(word) + 1

    for base, n in ((0, 100), (2**31 - 5, 3), (-5, 17), (-50, 0)):
        compare[1, 40](np.int32(base), n, np.zeros((40, 6), np.int64))


def test_a_branch_that_no_thread_takes_has_no_effect():
    @checked
    def dormant(a, far, zero, out):
        i = gk.grid(1)
        if a[i] > 1000:
            out[0] = a[far] + far // zero
            while zero == 0:
                out[1] += 1
        for _ in range(a[i] - 1000):
            out[far] = a[far + i]
        if i == 21:
            out[2] += 1

    dormant[2, 37](scrambled(74), 2**40, 0, np.zeros(3, np.int64))


def test_idle_lanes_do_not_divide_load_or_loop():
    @checked
    def masked(a, where, divisors, out):
        i = gk.grid(1)
        if i < a.size and divisors[i] > 0:
            n = a[where[i]]
            while n % divisors[i]:
                n += 1
            out[i] = n // divisors[i]

    divisors = scrambled(45, low=-1, high=4)
    where = np.where(divisors > 0, scrambled(45, np.int64, high=45), 2**45)
    masked[2, 37](scrambled(45), where, divisors, np.zeros(45, np.int32))


def test_a_uniform_address_takes_the_value_of_the_thread_that_stores():
    @checked
    def report(a, chosen, out):
        if gk.threadIdx.x == chosen:
            out[gk.blockIdx.x, 0] = a[gk.grid(1)]
            out[gk.blockIdx.x, 1] += gk.threadIdx.x
        if a[gk.grid(1)] > 50:
            out[gk.blockIdx.x, 2] = 7

    for chosen in (0, 5, 31, 36, 37):
        report[2, 37](scrambled(74), chosen, np.ones((2, 3), np.int32))


def test_masked_stores_of_every_width_leave_their_neighbours_alone():
    @checked
    def sparse(keep, order, results):
        i = gk.grid(1)
        if i < keep.size and keep[i]:
            for result in results:
                result[0, i] = 1
                result[1, order[i]] = i % 2
                result[2, keep.size - 1 - i] = i % 3 == 0

    order = np.random.default_rng(0).permutation(70)
    dtypes = (bool, np.int8, np.int16, np.float16, np.float32, np.int64, np.complex128)
    results = tuple(scrambled((3, 70), dtype, high=2) for dtype in dtypes)
    sparse[2, 64](scrambled(70) < 60, order, results)


@pytest.mark.parametrize("block", [(8, 8), (5, 7), (1, 20), (48, 2)], ids=str)
def test_a_vector_may_span_rows_of_a_block(block):
    @checked
    def rows(a, out):
        x, y = gk.grid(2)
        if y < a.shape[0] and x < a.shape[1]:
            total = 0
            for k in range(y % 4):
                total += a[k, x]
            if y % 2:
                total -= a[y, 0]
            out[x, y] = total + a[y, x]

    grid = -(-50 // block[0]), -(-21 // block[1])
    rows[grid, block](scrambled((21, 50)), np.zeros((50, 21), np.int32))


def test_local_arrays_belong_to_one_thread():
    @checked
    def sort(a, out):
        i = gk.grid(1)
        items = gk.local.array(7, np.int32)
        counts = gk.local.array((2, 3), np.uint8)
        for k in range(6):
            counts[k // 3, k % 3] = 0
        for k in range(7):
            position = k
            while position > 0 and items[position - 1] > a[i, k]:
                items[position] = items[position - 1]
                position -= 1
            items[position] = a[i, k]
            counts[a[i, k] % 2, -1 - a[i, k] % 3] += 1
        if i % 2:
            items[3] = -1
        for k in range(7):
            out[i, k] = 10 * items[k] + counts[1][k % 3]

    sort[2, 37](scrambled((74, 7)), np.zeros((74, 7), np.int32))


def test_each_thread_may_choose_and_swap_arrays():
    @checked
    def ping_pong(a, b, out):
        i = gk.grid(1)
        source, destination = a, b
        for _ in range(i % 4):
            destination[i] = source[i] + 1
            source, destination = destination, source
        other = a if i % 3 else b
        out[i] = source[i], destination.size, other[i], other.strides[0]

    ping_pong[1, 40](scrambled(40), scrambled(130, seed=1)[::-3], np.zeros((40, 4), np.int64))


def test_small_strides_touch_nothing_between_the_lanes():
    @checked
    def interleave(a, out):
        i = gk.grid(1)
        if i % 7 != 3:
            out[0, 2 * i + 1] = a[3 * i]
            out[1, 3 * i + 2] = a[319 - 2 * i]
        out[2, 4 * i + 3] = a[4 * i + 3]

    for dtype in (np.uint8, np.float32):
        interleave[2, 40](scrambled(320, dtype), scrambled((3, 320), dtype, seed=1))


def test_a_local_array_seen_as_another_type():
    @checked
    def pun(a, out):
        i = gk.grid(1)
        words = gk.local.array(4, np.int32)
        for k in range(4):
            words[k] = a[i] * k * 1000
        gk.syncthreads()
        words.view(np.uint8)[i % 16] = 9
        out[i] = words.view(np.int64)[i % 2], words[::-1][i % 4]

    pun[2, 40](scrambled(80), np.zeros((80, 2), np.int64))
