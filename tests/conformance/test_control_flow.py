"""Branches, loops and early exits, with neighbouring threads taking different paths."""

import numpy as np
import pytest

import gpukern as gk
from tests.conformance.checking import assert_same, checked
from tests.conformance.data import cover, scrambled

pytestmark = pytest.mark.usefixtures("target")


def test_nested_branches():
    @checked
    def classify(a, out):
        i = gk.grid(1)
        if i >= a.size:
            return
        x, y = a[i], 0
        if x < 20:
            kind = 1
            if x % 2:
                y = 5
        elif 20 <= x < 50 != i:
            kind = 2
        elif x < 80:
            if x % 3 == 0:
                return
            kind, y = 3, i
        else:
            kind = 4 if x % 2 else 5 if x % 3 else 6
        out[i] = kind, y

    for a in (scrambled(150), np.sort(scrambled(150)), np.full(150, 51, np.int32)):
        classify[cover(150)](a, np.full((150, 2), -1))


def test_short_circuits_guard_what_follows():
    @checked
    def guarded(a, empty, start, out):
        i = gk.grid(1)
        k = start + i
        out[i, 0] = k >= 0 and k < empty.size and empty[k] > 0
        out[i, 1] = start >= 0 and empty[start] > 0
        out[i, 2] = a[k] if k < a.size else 0
        out[i, 3] = k >= a.size or a[k] > 50
        out[i, 4] = 0 <= k < a.size > a[k] // 10
        out[i, 5] = k != 0 and 100 // k
        out[i, 6] = (i % 3 and i % 5) or -7
        out[i, 7] = empty[0] if empty.size else 9

    guarded[1, 40](scrambled(10), scrambled(0), -1, np.full((40, 8), -1))


def test_operands_are_evaluated_once_and_in_order():
    def tick(log, i, digit):
        log[i] = 10 * log[i] + digit
        return digit

    @checked
    def order(log, out):
        i = gk.grid(1)
        out[i, tick(log, i, 1)] = tick(log, i, 2) - tick(log, i, 3)
        out[i, tick(log, i, 4)] += tick(log, i, 5)
        out[i, 0] = i < tick(log, i, 6) < tick(log, i, 7)
        out[i, 2] = log[i] + tick(log, i, 8) + log[i]
        for _ in range(tick(log, i, 2)):
            out[i, 3] += 1

    order[1, 12](np.zeros(12, np.int64), np.zeros((12, 5), np.int64))


def test_simultaneous_assignment():
    @checked
    def shuffle(start, rows, out):
        i = gk.grid(1)
        a, b = start
        a, b = b, a + b
        out[i, 0] = a, b
        a, b = start
        if i % 2 == 0:
            a, b = b, a + b
        out[i, 1] = a, b
        for _ in range(i):
            a, b = b, a + b
        out[i, 2] = a, b
        for _ in range(i):
            a, b = b, a
        out[i, 3] = a, b
        row, k = rows[i], i % 3
        row[0], row[k] = row[k], row[0]
        k, row[k] = 3, -1

    out = np.zeros((40, 4, 2), np.int64)
    shuffle[1, 40]((0, 1), scrambled((40, 4)), out)
    assert out[0, :2].tolist() == [[1, 1], [1, 1]]


def walk(start, stop, step):
    count, total, last = 0, 0, -99
    for last in range(start, stop, step):
        count += 1
        total ^= last
    return count, total, last


TOP, BOTTOM = 2**63 - 1, -(2**63)
RANGES = [
    *((88, 0, -8), (0, 10, 3), (0, 9, 3), (5, 5, 1), (7, 3, 1), (3, 7, -1), (-5, 5, 4)),
    *((5, -6, -5), (0, 1, 2**40), (2**31 - 3, 2**31 + 3, 2), (0, 2**31 - 1, 2**30)),
    *((TOP - 5, TOP, 4), (BOTTOM + 5, BOTTOM, -4), (BOTTOM, TOP, 2**62), (TOP, BOTTOM, BOTTOM)),
]


def test_ranges_that_differ_between_threads():
    @checked
    def ranges(bounds, out):
        i = gk.grid(1)
        out[i] = walk(bounds[i, 0], bounds[i, 1], bounds[i, 2])

    ranges[1, len(RANGES)](np.array(RANGES), np.zeros((len(RANGES), 3), np.int64))


def test_ranges_from_arguments():
    @checked
    def ranges(start, stop, step, out):
        out[gk.grid(1)] = walk(start, stop, step)

    out = np.zeros((3, 3), np.int64)
    for bounds in reversed(RANGES):
        ranges[1, 3](*bounds, out)
    assert out[0, 0] == 11


def test_range_variables_are_python_integers():
    @checked
    def count(small, out):
        i = gk.grid(1)
        for k in range(small[i], 260):
            out[i, 0] += k * k
        for k in reversed(range(1, small[i], 7)):
            out[i, 1] = 3 * out[i, 1] % 1001 + k
        n = i
        for k in range(n):
            n -= 1
            k *= 2
            out[i, 2] += k + n

    count[1, 20](scrambled(20, np.uint8, low=200, high=256), np.zeros((20, 3), np.int64))


def test_break_continue_and_else():
    @checked
    def search(a, out):
        i = gk.grid(1)
        found, skipped, k = -1, 0, -1
        for k in range(i % 13):
            if a[i, k] % 3 == 0:
                skipped += 1
                continue
            if a[i, k] > 80:
                found = k
                break
            skipped += 100
        else:
            found = -2
        n = 0
        while n < 12:
            n += 1
            if a[i, n] < 30:
                continue
            if a[i, n] > 90:
                break
        else:
            n = -n
        out[i] = found, skipped, k, n

    search[2, 50](scrambled((100, 13)), np.zeros((100, 4), np.int64))


def test_exits_from_nested_loops():
    @checked
    def search(a, out):
        i = gk.grid(1)
        for row in range(5):
            for column in range(5):
                x = a[i, row, column]
                if x < 4:
                    out[i, 0] = 10 * row + column
                    return
                if x > 85:
                    break
                out[i, 1] += x
            else:
                out[i, 2] += 1
                if x % 2:
                    continue
                break
            out[i, 3] += 1
        out[i, 0] = -1

    search[2, 50](scrambled((100, 5, 5)), np.zeros((100, 4), np.int64))


def test_while_loops_keep_each_threads_last_value():
    @checked
    def collatz(out):
        i = gk.grid(1)
        n, steps, peak = i + 1, 0, 0
        while True:
            peak = max(peak, n)
            if n == 1:
                break
            n = 3 * n + 1 if n % 2 else n // 2
            steps += 1
        digits = 0
        while (rest := i // 3**digits) > 2:
            digits += 1
        out[i] = steps, peak, digits, rest

    collatz[1, 70](np.zeros((70, 4), np.int64))


def test_mandelbrot():
    @checked(fastmath="strict")
    def escape(out):
        row, column = gk.grid(2)
        real, imaginary = np.float32(column / 12 - 2), np.float32(row / 8 - 1)
        x = y = np.float32(0)
        count = 0
        while count < 30 and x * x + y * y <= 4:
            x, y = x * x - y * y + real, 2 * x * y + imaginary
            count += 1
        out[row, column] = count

    escape.forall((17, 35))(np.zeros((17, 35), np.uint8))


def test_iterables():
    @checked
    def iterate(a, b, out):
        i = gk.grid(1)
        row = out[i]
        for x in a[i, : i % 7]:
            row[0] = 2 * row[0] + x
        for k, x in enumerate(a[i], 3):
            row[1] += k * x
        for x, y in zip(a[i, i % 6 :], b):
            row[2] += x * y
        for x in reversed(a[i]):
            row[3] = 2 * row[3] + x
        for k, (x, n) in enumerate(zip(reversed(b), range(i))):
            row[4] += k * x - n
        for other in a[:3]:
            row[5] += other[i % 6]
        for dx, dy in ((0, 1), (1, 0), (-1, 0.5), (3, 3)):
            if dx == i % 3:
                continue
            if dy * i > 30:
                break
            row[6] += dx + dy
        else:
            row[7] = 1

    iterate[1, 40](scrambled((40, 6)), scrambled(4, seed=1), np.zeros((40, 8)))


def test_iteration_sees_stores_to_later_elements():
    @checked
    def running(a):
        row = a[gk.grid(1)]
        for k, x in enumerate(row[:-1]):
            row[k + 1] += x

    running[1, 20](scrambled((20, 9)))


@pytest.mark.not_on("sanitizer")
def test_a_variable_that_was_never_assigned_is_zero():
    @gk.kernel
    def maybe(a, out):
        i = gk.grid(1)
        if i % 3 == 0:
            x = a[i]
        for k in range(i % 2):
            y = k + 5
        out[i] = x, y

    a, out = scrambled(40, np.float32, low=1), np.ones((40, 2))
    maybe[1, 40](a, out)
    i = np.arange(40)
    assert_same(out.T, [np.where(i % 3 == 0, a, 0), i % 2 * 5])


def test_arms_that_store_to_one_element(target):
    @gk.kernel
    def classify(x, out):
        i, j = gk.grid(2)
        if j == 0:
            out[i, j] = 9
        elif x[i, j] < x[i, j - 1]:
            out[i, j] = x[i, j] * 2
        elif x[i, j] > 5:
            out[i, j] = out[i, j] + 1
        else:
            out[i, j] = -x[i, j]

    x = np.random.default_rng(0).integers(0, 9, (3, 37)).astype(np.float32)
    out = np.full_like(x, 20)
    classify.forall(x.shape)(x, out)
    expected = np.select([x < np.roll(x, 1, 1), x > 5], [2 * x, 21], -x)
    expected[:, 0] = 9
    assert out.tolist() == expected.tolist()
