"""More than 2**31 threads, elements or bytes."""

import numpy as np
import pytest

import gpukern as gk
from tests.conformance.checking import assert_same

pytestmark = pytest.mark.usefixtures("target")

BEYOND = 2**31 + 2**20


@gk.kernel
def census(last, out):
    i = gk.grid(1)
    if i < 0:
        out[0] = 1
    if i == last:
        out[1] = i


@pytest.mark.slow
def test_thread_indices_never_turn_negative():
    out = np.zeros(2, np.int64)
    census[4, 256](1023, out)
    assert out.tolist() == [0, 1023]
    census[BEYOND // 256, 256](BEYOND - 1, out)
    assert out.tolist() == [0, BEYOND - 1]


@pytest.mark.slow
def test_the_index_in_the_grid_equals_its_parts_beyond_31_bits():
    @gk.kernel
    def compare(out, zero):
        spelled_out = (gk.blockIdx.x * gk.blockDim.x ^ zero) + gk.threadIdx.x
        if gk.grid(1) != spelled_out:
            out[0] = gk.grid(1), spelled_out

    out = np.zeros((1, 2), np.int64)
    compare[BEYOND // 256, 256](out, 0)
    assert out.tolist() == [[0, 0]]


@pytest.mark.slow
def test_forall_over_more_than_31_bits():
    out = np.zeros(2, np.int64)
    census.forall(BEYOND + 1)(BEYOND, out)
    assert out.tolist() == [0, BEYOND]


@pytest.mark.slow
def test_the_far_end_of_a_large_array(device):
    is_copied = device.target == "spir" and not device.takes_host_pointers
    if is_copied and device.hardware.max_mem_alloc_size < BEYOND:
        pytest.skip("the device has no buffers of more than 2 GiB")

    @gk.kernel
    def mark_flat(a):
        a[a.size - 40 + gk.grid(1)] |= 1

    @gk.kernel
    def mark_rows(a):
        a[gk.grid(1), -1] |= 2

    # Pages of zeros cost nothing until they are touched.
    for size in (2**21, BEYOND):
        a = np.zeros(size, np.uint8)
        mark_flat[1, 40](a)
        mark_rows[1, 64](a.reshape(64, -1))
        mark_rows[1, 64](a.view(np.int64).reshape(64, -1)[:, :-8])
        assert a[-41:].tolist() == [0] + [1] * 39 + [3]
        assert_same(a.reshape(64, -1)[:-1, -1], np.full(63, 2))
        assert_same(a.view(np.int64).reshape(64, -1)[:, -9], np.full(64, 2))


def test_extents_beyond_32_bits():
    @gk.kernel
    def measure(a, k, out):
        out[0] = a.size, a.shape[0], a[k, 2], a[k:].shape[0], a[-k, 1], len(a[::2])

    row, out = np.int32([5, 6, 7]), np.zeros((1, 6), np.int64)
    for rows in (100, 2**30, 2**33 + 2):
        measure[1, 1](np.broadcast_to(row, (rows, 3)), rows - 9, out)
        assert out[0].tolist() == [3 * rows, rows, 7, 9, 6, rows // 2]
    with pytest.raises(IndexError, match=str(rows)):
        measure[1, 1](np.broadcast_to(row, (rows, 3)), rows, out)
