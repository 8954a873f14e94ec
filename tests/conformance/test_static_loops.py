"""Unrolled loops, products and comprehensions, against the same functions in Python."""

import itertools
import math

import numpy as np
import pytest

import gpukern as gk
from tests.conformance.checking import checked
from tests.conformance.data import scrambled

pytestmark = pytest.mark.usefixtures("target")

DIRECTIONS = np.array([[0, 1], [1, 0], [-1, 2]])
MIXED = 3, (4, 5), None


def test_the_variable_of_a_static_loop_is_a_constant():
    @checked
    def kernel(a, out):
        i = gk.grid(1)
        for k in gk.static(range(3)):
            item = MIXED[k]
            if gk.static(item is not None):
                out[i, k] = a[i] + (item[1] if k == 1 else item)
        for k, (x, y) in gk.static(enumerate(DIRECTIONS)):
            out[i, 3 + k] = len(MIXED[:y]) + len(MIXED[x:])
        for p, q in gk.static(np.ndindex(2, 2)):
            out[i, 6] = 10 * out[i, 6] + len(MIXED[p : q + 2])

    kernel.forall(5)(scrambled(5, high=9), np.zeros((5, 7), np.int64))


def test_a_static_loop_breaks_continues_and_sees_stores():
    @checked
    def kernel(a, out):
        i = gk.grid(1)
        for k in gk.static(range(6, 0, -1)):
            if (a[i] + k) % 3 == 0:
                continue
            if k == a[i]:
                break
            out[i, 0] += k * k
        else:
            out[i, 1] = k
        cells = gk.local.array(3, np.int64)
        cells[:] = 1
        for k, cell in enumerate(gk.static(cells)):
            cells[(k + 1) % 3] += cell
        out[i, 2] = cells[0]
        for k, x in zip(gk.static(range(4)), a[:i], strict=False):
            out[i, 3] += x * len(MIXED[:k])

    kernel.forall(9)(np.arange(9), np.zeros((9, 4), np.int64))


def test_products_are_nested_loops_that_one_break_leaves():
    @checked
    def kernel(a, out):
        i = gk.grid(1)
        total, last = 0, -1
        for p, q, r in np.ndindex(i % 4, 3, i % 3 + 1):
            if q == r:
                continue
            if p + q + r == a[i]:
                last = 100 * p + 10 * q + r
                break
            total = (3 * total + p + 2 * q + 0.5 * r) % 1000
        else:
            total += 0.25
        out[i, 0], out[i, 1] = total, last
        for n, (p, q) in enumerate(np.ndindex((i % 3, i % 5))):
            out[i, 2] += n * (p + 7 * q)
        for p, q in itertools.product(range(1, i % 4), repeat=2):
            out[i, 3] = 2 * out[i, 3] + p - q
        for index in np.ndindex():
            out[i, 4] += 1 + len(index)
        for x, p, y in itertools.product((1, 2.5), range(i % 3), (a[i], -1)):
            if x * y + p == 5:
                return
            if x * y + p == 8.5:
                break
            out[i, 5] = 2 * out[i, 5] + x * y + p
        out[i, 6] = 1

    kernel.forall(48)(np.arange(48) % 7, np.zeros((48, 7)))


def test_a_product_reads_its_arrays_first():
    @checked
    def kernel(out):
        cells = gk.local.array(2, np.int64)
        cells[:] = 1, 2
        for x, y in itertools.product(cells, cells):
            cells[1] += x * y
        out[0] = cells[1]

    kernel.forall(1)(np.zeros(1, np.int64))


def test_a_negative_extent_raises():
    @checked
    def kernel(out, n):
        for p, q in np.ndindex(2, n):
            out[p] = q

    with pytest.raises(ValueError, match="negative dimensions"):
        kernel.forall(1)(np.zeros(2), -1)


def powers(x, n):
    return [x**k for k in range(n)]


def test_comprehensions_and_lists():
    @checked
    def kernel(a, out):
        i = gk.grid(1)
        k = 7

        def outer_k():
            return k

        row = tuple(a[i, k] + outer_k() for k in range(3))
        out[i, 0] = sum(x * y for x, y in zip(row, reversed(row), strict=True)) + k
        out[i, 1] = min(a[i, p] - a[i, q] for p in range(4) for q in range(p) if (p + q) % 2)
        out[i, 2] = max([abs(x - 10) for x in row]) * math.prod(x % 3 + 1 for x in row)
        table = [[p * x for x in row] for p in range(1, 3)]
        out[i, 3] = table[i % 2][i % 3] + len(table[0][1:]) + (row[0] in table[0])
        x, y = (row[k] * 2 for k in (2, 0))
        out[i, 4] = x - y + sum(powers(row[0], 3), k)
        scale, weights = 1, [0, 0]
        for step in range(i % 4):
            weights = [w + scale * n for n, w in enumerate(weights, 1)]
            scale = scale + step + 1
        out[i, 5] = weights[0] + 100 * weights[1]
        late = [lambda: n + i for n in range(3)]
        out[i, 6] = late[0]() + sum(n for n in ())

    kernel.forall(12)(scrambled(48, high=20).reshape(12, 4), np.zeros((12, 7), np.int64))


def test_lists_are_joined_repeated_and_stored():
    @checked
    def kernel(a, out):
        i = gk.grid(1)
        first = [a[i]] * 2
        out[i, 0] = first + list(range(1))
        out[i, 1:] = [[p - q + a[i] for q in range(3)] for p in range(2)]
        out[i, 2, 2] = len(first) * (1 if first else 2) + (10 if first[2:] else 20)

    kernel.forall(4)(scrambled(4, high=9), np.zeros((4, 3, 3), np.int64))


def test_any_and_all_stop_at_the_item_that_decides():
    def counted(calls, i, x):
        calls[i] += 1
        return x

    @checked
    def kernel(a, calls, out):
        i = gk.grid(1)
        out[i, 0] = any(a[i + k] == 0 for k in range(5))  # The last element is zero.
        out[i, 1] = all(counted(calls, i, (i + p) % 4 > q) for p in range(2) for q in range(2))
        out[i, 2] = all([counted(calls, i, i > k) for k in range(3)])  # noqa: C419
        out[i, 3] = any(k for k in range(0)) or not all(k for k in range(0))

    a = np.array([1, 2, 3, 4, 5, 6, 0, 8, 0])
    kernel.forall(9)(a, np.zeros(9, np.int64), np.zeros((9, 4), bool))
