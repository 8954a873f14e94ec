"""Helpers, nested functions and lambdas."""

import numpy as np
import pytest

import gpukern as gk
from tests.conformance.checking import checked
from tests.conformance.data import scrambled

pytestmark = pytest.mark.usefixtures("target")


@gk.func
def clamp(x, low=10, *, high=60):
    """Kernels and helpers may have docstrings."""
    if x < low:
        return low
    if x > high:
        return high
    return x


def first_above(row, limit):
    for k in range(row.size):
        if row[k] > limit:
            return k, row[k]
    return -1, 0


def mark(out, i, x):
    if x % 2:
        return
    out[i] = clamp(x)


def test_default_and_keyword_arguments_and_several_types():
    @checked
    def clamps(a, out):
        i = gk.grid(1)
        x = a[i]
        out[i] = clamp(x), clamp(x / 4, 5), clamp(high=i, x=x), clamp(i, high=20, low=15)

    clamps[1, 40](scrambled(40), np.zeros((40, 4)))


def test_a_return_leaves_only_the_helper():
    @checked
    def search(a, marks, out):
        i = gk.grid(1)
        for limit in range(70, 100, 10):
            k, x = first_above(a[i], limit)
            if k < 0:
                break
            mark(marks, i, x)
            out[i] += k + x
        out[i] += 1000

    search[1, 40](scrambled((40, 6)), np.zeros(40, np.int32), np.zeros(40, np.int32))


def test_arguments_are_rebound_locally_and_arrays_are_shared():
    def bump(x, row):
        x += 1
        row[0] += x
        row = row[1:]
        row[0] -= x
        return row

    @checked
    def caller(a, scale):
        i = gk.grid(1)
        scale *= i
        row = a[i]
        bump(scale, bump(scale, row))[0] *= 2
        row[3] = scale

    caller[1, 40](scrambled((40, 4)), 3)


def test_one_helper_serves_every_address_space():
    def total(values):
        result = 0
        for x in values:
            result += x
        return result

    table = np.int32([4, 5, 6])

    @checked
    def spaces(a, out):
        i = gk.threadIdx.x
        shared = gk.shared.array(40, np.int32)
        local = gk.local.array(2, np.int32)
        shared[i] = local[0] = a[i]
        local[1] = i
        gk.syncthreads()
        out[i] = total(a[i:]), total(shared[:i]), total(local), total(table), total((i, 2))

    spaces[1, 40](scrambled(40), np.zeros((40, 5), np.int32))


def test_nested_functions_see_the_current_value_of_what_they_capture():
    @checked
    def closures(a, out):
        i = gk.grid(1)
        offset = 1

        def shifted(x, gain=offset):
            return gain * x + offset + a[i]

        def twice(function, x):
            return function(function(x))

        first = shifted(2)
        offset = i
        square = lambda x: x * x
        for offset in range(i % 3):
            out[i, 4] += shifted(0)
        out[i, :4] = first, shifted(2), twice(shifted, 1), twice(square, i)

    closures[1, 40](scrambled(40), np.zeros((40, 5), np.int64))


def test_helpers_may_read_thread_indices_and_wait_at_barriers():
    def exchange(buffer, x):
        buffer[gk.threadIdx.x] = x
        gk.syncthreads()
        x = buffer[(gk.threadIdx.x + 1) % gk.blockDim.x]
        gk.syncthreads()
        return x

    @checked
    def rotate(a, out):
        buffer = gk.shared.array(64, np.int32)
        i = gk.grid(1)
        out[i] = a[i] * 1000 + exchange(buffer, exchange(buffer, a[i]))

    rotate[2, 37](scrambled(74), np.zeros(74, np.int32))


def test_each_call_has_its_own_local_array():
    def multiples(x):
        items = gk.local.array(4, np.int64)
        for k in range(4):
            items[k] = k * x
        return items

    @checked
    def both(out):
        i = gk.grid(1)
        first, second = multiples(i), multiples(-7)
        out[i] = first[i % 4], second[i % 4]

    both[1, 40](np.zeros((40, 2), np.int64))
