"""What the first launch suggests about sizes, signs and strides must not bind later ones."""

import gc

import numpy as np
import pytest

import gpukern as gk
from gpukern.runtime.memory import reclaim
from tests.conformance.checking import checked
from tests.conformance.data import cover, scrambled

pytestmark = pytest.mark.usefixtures("target")


def refused(launch, *args):
    with pytest.raises(IndexError, match=r"out of (range|bounds)"):
        launch(*args)


def test_arrays_that_were_equally_long_stop_being_so():
    @checked
    def add(a, b, out):
        i = gk.grid(1)
        if i < out.size:
            out[i] = a[i] + b[i]

    add[2, 64](scrambled(100), scrambled(100), scrambled(100))
    refused(add[2, 64], scrambled(99), scrambled(100), scrambled(100))
    refused(add[2, 64], scrambled(100), scrambled(0), scrambled(100))
    add[2, 64](scrambled(100), scrambled(128), scrambled(1))
    add[1, 64](scrambled(64), scrambled(64), scrambled(100))
    add[2, 64](scrambled(100), scrambled(100), scrambled(100))


def test_a_grid_that_fitted_stops_fitting():
    @checked
    def number(out):
        out[gk.grid(1)] = gk.grid(1)

    number[2, 64](scrambled(128))
    refused(number[3, 64], scrambled(128))
    refused(number[2, 64], scrambled(127))
    number[3, 64](scrambled(500))


def test_an_offset_changes_sign_and_size():
    @checked
    def shift(a, offset, out):
        i = gk.grid(1)
        out[i] = a[i + offset]

    a, out = scrambled(100), scrambled(40)
    for offset in (3, 60, -1, -20, -100, 0):
        shift[1, 40](a, offset, out)
    for offset in (61, -101, 2**31, 2**32, 2**32 + 3, -(2**32), 2**62, -(2**63)):
        refused(shift[1, 40], a, offset, out)
    shift[1, 40](a, 3, out)


def test_a_pitch_changes_sign_and_size():
    @checked
    def row_sums(flat, pitch, width, out):
        i = gk.grid(1)
        for k in range(width):
            out[i] += flat[i * pitch + k]

    flat, out = scrambled(200), scrambled(20)
    for pitch, width in ((10, 10), (0, 200), (-10, 3), (2**40, 0), (2**40, -5), (1, 181)):
        row_sums[1, 20](flat, pitch, width, out)
    for pitch, width in ((10, 11), (11, 1), (-11, 1), (2**32, 1), (2**32 + 1, 2), (1, 182)):
        refused(row_sums[1, 20], flat, pitch, width, out)


def test_a_bound_changes_sign_and_size():
    @checked
    def bounded(a, low, high, out):
        i = gk.grid(1)
        if low <= i < high:
            out[i] = a[i] + (high - low) // 2**20

    a, out = scrambled(64, np.int64), scrambled(64, np.int64)
    bounds = (0, 64), (5, 2**32), (-(2**32) + 9, 2**32 + 3), (2**32, 2**33), (0, -(2**32) + 9)
    for low, high in bounds:
        bounded[1, 64](a, low, high, out)
    bounded[2, 64](a, 0, 64, out)
    refused(bounded[2, 64], a, 0, 65, out)


def test_products_of_small_scalars_pass_32_bits():
    @checked
    def product(m, n, out):
        i = gk.grid(1)
        out[i] = i * m * n, (i + m) * n // 7, m * n > i, (i * m + n) % 1000, i * m >> 3

    for m, n in ((3, 4), (2**16, 2**16), (2**31 - 1, 2), (-(2**31), -1), (2**40, -9), (3, 4)):
        product[1, 40](m, n, np.zeros((40, 5), np.int64))


def test_matrix_shapes_stop_agreeing():
    @checked
    def matmul(a, b, out):
        j, i = gk.grid(2)
        if i < out.shape[0] and j < out.shape[1]:
            total = 0
            for k in range(a.shape[1]):
                total += a[i, k] * b[k, j]
            out[i, j] = total

    def run(*shapes):
        matmul[(2, 2), (16, 4)](*(scrambled(shape, np.float32) for shape in shapes))

    run((8, 8), (8, 8), (8, 8))
    run((7, 3), (3, 20), (7, 20))
    run((7, 0), (0, 0), (7, 20))
    run((7, 1), (9, 30), (1, 1))
    refused(run, (7, 4), (3, 20), (7, 20))
    refused(run, (6, 3), (3, 20), (7, 20))
    refused(run, (7, 3), (3, 19), (7, 20))


def test_strides_alignment_and_overlap_change():
    @checked
    def twice(a, out):
        i = gk.grid(1)
        if i < out.size:
            out[i] = a[i] + 1
            out[i] += a[i]

    a, b = scrambled(300), scrambled(300, seed=1)
    launch = twice[cover(100)]
    launch(a[:100], b[:100])
    launch(a[1:101], b[3:103])
    launch(a[::3], b[:100])
    launch(a[::-2], b[:100])
    launch(np.broadcast_to(a[0], 100), b[:100])
    launch(a[:100], a[:100])
    launch(a[::3][:1], b[:1])
    launch(a[:100], b[:100])


def test_a_check_in_a_loop_fails_only_if_its_iteration_runs():
    @checked
    def find(a, count, wanted, out):
        i = gk.grid(1)
        for k in range(count):
            if a[k] == wanted + i % 2:
                out[i] = k
                break

    a, out = np.arange(50, dtype=np.int32), scrambled(40)
    find[1, 40](a, 50, 10, out)
    find[1, 40](a, 2**40, 48, out)
    refused(find[1, 40], a, 51, 49, out)


def test_a_stencil_at_the_borders_of_shrinking_arrays():
    @checked
    def smooth(a, radius, out):
        i = gk.grid(1)
        if 1 <= i < a.size - 1:
            out[i] = a[i - radius] + a[i] + a[i + radius]

    for size in (64, 3, 2, 0):
        smooth[1, 64](scrambled(size), 1, scrambled(size))
    smooth[1, 64](scrambled(64), -1, scrambled(63))
    refused(smooth[1, 64], scrambled(64), 2, scrambled(64))
    refused(smooth[1, 64], scrambled(64), 1, scrambled(62))


def test_indices_that_come_from_data():
    @checked
    def look_up(table, keys, out):
        i = gk.grid(1)
        out[i] = table[keys[i]], table[keys[i] % 16], table[np.uint8(keys[i])]

    keys, out = scrambled(40, np.int64, high=256), scrambled((40, 3))
    look_up[1, 40](scrambled(256), keys, out)
    look_up[1, 40](scrambled(256), keys - 256, out)
    refused(look_up[1, 40], scrambled(256), keys + 2**32, out)
    refused(look_up[1, 40], scrambled(200), np.full(40, -1), out)
    refused(look_up[1, 40], scrambled(15), np.full(40, -241), out)


def test_sizes_whose_product_wraps_64_bits():
    @checked
    def product(x, y, z, out):
        i = gk.grid(1)
        out[i] = np.int64(i) * x * y * z

    for sizes in ((1, 2, 3), (1, 2, 3), (2**20, 2**19, 2**19), (2**29, 2**29, 1)):
        product[1, 65](*sizes, np.zeros(65, np.int64))


def test_narrow_scalars_set_their_top_bit():
    @checked
    def shift(signed, unsigned, a, out):
        i = gk.grid(1)
        out[i] = a[int(signed) + i], a[int(unsigned) + i]

    a, out = scrambled(300), scrambled((40, 2))
    for signed in (3, 3, -5, -128):
        shift[1, 40](np.int8(signed), np.uint32(3), a, out)
    refused(shift[1, 40], np.int8(3), np.uint32(2**32 - 1), a, out)


def test_a_bound_on_the_thread_index_leaves_the_block():
    @checked
    def mark(k, out):
        t = gk.threadIdx.x
        if t < k:
            out[0, t] = 1
        gk.syncthreads()
        if t == k:
            out[1, t] = 1
        gk.syncthreads()
        if t <= k:
            out[2, t] = 1

    for k in (5, 39, 40, 0, -3, 2**40, 2**63 - 1, -(2**63)):
        mark[1, 40](k, np.zeros((3, 40), np.int32))


def test_values_carried_round_loops_outgrow_their_first_range():
    @checked
    def carry(a, n, out):
        i = gk.grid(1)
        position, power, count = i, 1, 0
        for k in range(40):
            position += n
            power *= 2
            if a[k] > 50:
                count += 1
        low, high = 0, a.size
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if a[middle] < i + n else (low, middle)
        out[i] = position, power, a[count + 40], low

    for n in (3, 0, -5, 2**29, 2**31):
        carry[2, 40](scrambled(80), n, np.zeros((80, 4), np.int64))


def test_what_holds_inside_a_loop_says_nothing_if_it_never_ran():
    @checked
    def last(a, n, out):
        k = -200
        for k in range(n):
            out[gk.grid(1)] += a[k]
        out[gk.grid(1)] += a[k]

    last[1, 40](scrambled(80), 80, scrambled(40))
    for n in (0, -1, 81):
        refused(last[1, 40], scrambled(80), n, scrambled(40))


def test_memory_that_the_garbage_collector_freed_serves_warm_launches(device):
    @gk.kernel
    def fill(out, value):
        out[gk.grid(1)] = value

    cycle = [gk.zeros(777, np.int32) for _ in range(8)]
    cycle.append(cycle)
    del cycle
    gc.collect()
    bystanders = [gk.zeros(5555, np.int32) for _ in range(8)]
    reclaim(device)
    arrays = [gk.zeros(777, np.int32) for _ in range(8)]
    for value in range(5):
        for each in arrays:
            fill[1, 7](each, value)
    assert [each.numpy()[:7].tolist() for each in arrays] == [[4] * 7] * 8
    assert not any(each.numpy().any() for each in bystanders)
