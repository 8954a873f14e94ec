"""What a GPU does in a quicker way: approximate maths, and updates of one address by a warp."""

import math

import numpy as np
import pytest

import gpukern as gk


def test_fast_maths_is_close(target):
    @gk.kernel(fastmath=True)
    def evaluate(a, out):
        i = gk.grid(1)
        x = a[i]
        out[0, i], out[1, i], out[2, i] = math.exp(x), np.exp2(x), math.sqrt(x + 4)
        out[3, i], out[4, i], out[5, i] = math.log(x + 4), math.log2(x + 4), math.log10(x + 4)
        out[6, i], out[7, i], out[8, i] = math.sin(x), math.cos(x), math.tan(x / 3)

    a, out = np.linspace(-3, 3, 101, dtype=np.float32), np.zeros((9, 101), np.float32)
    evaluate.forall(a.size)(a, out)
    x = a.astype(np.float64)
    expected = [np.exp(x), np.exp2(x), np.sqrt(x + 4), np.log(x + 4), np.log2(x + 4)]
    expected += [np.log10(x + 4), np.sin(x), np.cos(x), np.tan(x / 3)]
    np.testing.assert_allclose(out, expected, rtol=1e-5, atol=1e-5)


def test_a_fast_power_keeps_its_special_cases(target):
    @gk.kernel(fastmath=True)
    def power(x, y):
        x[gk.grid(1)] **= y[gk.grid(1)]

    pairs = [
        (2.5, 3.5),
        (-2, 3),
        (0, 0),
        (0, 2),
        (1, math.inf),
        (math.inf, 0),
        (-1, 0.5),
        (9, -0.5),
    ]
    x, y = np.array(pairs, np.float32).T.copy()
    with np.errstate(invalid="ignore"):
        expected = x**y
    power.forall(x.size)(x, y)
    np.testing.assert_allclose(x, expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("block", "dtype"), [(64, np.float32), (45, np.float64), ((5, 9), np.int64)]
)
def test_updates_of_one_address_from_some_lanes(target, block, dtype):
    @gk.kernel
    def summarise(a, out):
        threads = gk.blockDim.x * gk.blockDim.y
        first = gk.blockIdx.x * threads + gk.threadIdx.y * gk.blockDim.x + gk.threadIdx.x
        if first % 7 > 5:
            return
        for i in range(first, a.size, 3 * threads):
            gk.atomic.min(out, 0, a[i])
            if a[i] > 3:
                gk.atomic.add(out, 1, a[i])
                gk.atomic.max(out, 2, -a[i])

    a = np.random.default_rng(0).integers(-50, 50, 1000).astype(dtype)
    if a.dtype.kind == "f":
        a[::11] = math.nan
    seen = a[np.arange(a.size) % (3 * np.prod(block)) % 7 <= 5]
    out = np.array([0, 100, -99], dtype)
    summarise[3, block](a, out)
    assert out.tolist() == [np.nanmin(seen), 100 + seen[seen > 3].sum(), -seen[seen > 3].min()]


def row_sums(starts, stops, links, values, out, row):
    total = 0
    for k in range(starts[row], stops[row]):
        link = links[k]
        if link != 2:
            total += values[link] * values[-1 - k % 3]
    out[row] = total


@gk.kernel
def each_row_sum(starts, stops, links, values, out):
    row_sums(starts, stops, links, values, out, gk.grid(1))


def sparse_rows(dtype=np.int32):
    starts, stops = np.array([[0, 3, -4, 5, 9, 1], [3, 9, 2, 5, 2, 12]], np.int32)
    links = np.array([0, 1, 2, 3, -1, 4, 2, -5, 1, 0, 3, 3], dtype)
    return starts, stops, links, np.arange(5) + 10, np.zeros(6, np.int64)


def test_a_loop_that_only_reads_still_wraps(target):
    arguments, expected = sparse_rows(), sparse_rows()
    for row in range(6):
        row_sums(*expected, row)
    each_row_sum.forall(6)(*arguments)
    np.testing.assert_array_equal(arguments[-1], expected[-1])


@pytest.mark.parametrize(
    ("array", "at", "number", "shown"),
    [(1, 0, 2**31 - 1, 12), (2, 5, 7, 7), (2, 7, 2**32 + 1, 2**32 + 1)],
)
def test_a_loop_that_only_reads_still_raises(target, array, at, number, shown):
    arguments = sparse_rows(np.int64)
    arguments[2][:] %= 5  # so that nothing else runs the loop again
    arguments[array][at] = number
    with pytest.raises(IndexError, match=f"index {shown} is out of"):
        each_row_sum.forall(6)(*arguments)


@pytest.mark.parametrize("steps", [1, 2, 3, 4, 8])
def test_a_ring_of_buffers(target, steps):
    @gk.kernel
    def fibonacci(ring, steps):
        i = gk.grid(1)
        for k in range(2, steps):
            ring[k % 3, i] = ring[(k - 1) % 3, i] + ring[(k - 2) % 3, i] + k

    ring = np.arange(3 * 40).reshape(3, 40)
    expected = ring.copy()
    for k in range(2, steps):
        expected[k % 3] = expected[(k - 1) % 3] + expected[(k - 2) % 3] + k
    fibonacci.forall(40)(ring, steps)
    np.testing.assert_array_equal(ring, expected)


@pytest.mark.parametrize("far", [2.0**32 + 1, -(2.0**40)])
def test_a_float_as_an_index(target, far):
    @gk.kernel
    def look_up(x, table, limit, out):
        i = gk.grid(1)
        cell = int(x[i])
        twice = 2 * cell
        if abs(x[i]) < limit:
            out[i, 0] = table[cell] + twice
        out[i, 1] = twice

    x, table = np.array([0.5, 2.9, -1.5, -4, far]), np.arange(4) * 10
    out = np.zeros((5, 2), np.int64)
    look_up.forall(5)(x, table, 5.0, out)
    assert out.T.tolist() == [[0, 24, 28, -8, 0], [0, 4, -2, -8, 2 * int(far)]]
    with pytest.raises(IndexError, match=f"index {int(far)} is out of"):
        look_up.forall(5)(x, table, math.inf, out)
