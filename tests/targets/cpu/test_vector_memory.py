"""Rows, masked accesses, edges and narrow integers, against the same kernels run by Python."""

import ctypes
import math
import mmap
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gpukern as gk

RANDOM = np.random.default_rng(0)


def assert_as_in_python(step, shape, *arrays):
    """`step(index, *arrays)` is one thread."""

    @gk.kernel(target="cpu")
    def kernel(arrays):
        step(gk.grid(len(shape)), *arrays)

    expected = [each.copy() for each in arrays]
    with np.errstate(over="ignore"):
        for index in np.ndindex(shape):
            step(index if len(shape) > 1 else index[0], *expected)
    kernel.forall(shape)(arrays)
    for found, wanted in zip(arrays, expected):
        assert_array_equal(found, wanted)


def between_forbidden_pages(values, at_end):
    """A copy that starts just after a page that cannot be read, or ends just before one."""
    if sys.platform == "win32":
        pytest.skip("mprotect is missing")
    size = -(-values.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, size + 2 * mmap.PAGESIZE), np.uint8)
    for start in 0, size + mmap.PAGESIZE:
        address = ctypes.c_void_p(pages.ctypes.data + start)
        assert not ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(mmap.PAGESIZE), 0)
    first = mmap.PAGESIZE + (size - values.nbytes) * at_end
    copy = pages[first : first + values.nbytes].view(values.dtype).reshape(values.shape)
    copy[...] = values
    return copy


@pytest.mark.parametrize("at_end", [False, True])
@pytest.mark.parametrize(
    ("dtype", "width"),
    [(np.uint8, 1), (np.uint8, 3), (np.int16, 7), (np.float32, 3), (np.float32, 9), (np.int64, 5)],
)
def test_idle_lanes_touch_nothing_beyond_an_array(dtype, width, at_end):
    def move(i, wanted, order, rows, near, far):
        if wanted[i]:
            near[i - 7] = rows[i - 7][::-1]
            far[order[i]] = rows[order[i - 1]]

    wanted = np.pad(RANDOM.random(75) < 0.7, (7, 18))
    order = np.pad(RANDOM.permutation(75), (7, 18))
    arrays = (RANDOM.integers(0, 99, (75, width)).astype(dtype) for _ in range(3))
    guarded = (between_forbidden_pages(each, at_end) for each in arrays)
    assert_as_in_python(move, (100,), wanted, order, *guarded)


def test_many_rows_from_anywhere():
    def gather(i, order, rows, out):
        for k in gk.static(range(16)):
            out[i] += (k + 1) * rows[order[i + k]]

    rows = between_forbidden_pages(RANDOM.integers(0, 99, (70, 3)).astype(np.float32), True)
    assert_as_in_python(gather, (50,), RANDOM.permutation(70), rows, np.zeros((50, 3), np.float32))


@pytest.mark.parametrize(("dtype", "width"), [(np.uint8, 3), (np.float32, 3), (np.float64, 4)])
def test_rows_whose_indices_mostly_count_up(dtype, width):
    def gather(i, wanted, order, rows, out):
        if wanted[i]:
            out[i] = rows[order[i]]

    order = np.concatenate([np.arange(70), np.arange(5, 70), np.arange(-64, 0), np.arange(60, 99)])
    rows = between_forbidden_pages(RANDOM.integers(0, 99, (70, width)).astype(dtype), True)
    out = np.zeros((len(order), width), dtype)
    assert_as_in_python(gather, order.shape, order < 70, order, rows, out)


def clamped(index, image, out):
    i, j = index
    total = 0
    for d in range(-2, 3):
        total += (d + 3) * np.int32(image[i, min(max(j + d, 0), image.shape[1] - 1)])
    out[i, j] = total // 15


def periodic(index, image, out):
    (i, j), n = index, image.shape[1]
    count = np.int32(image[i, (j + 1) % n]) + image[i - 1, j - 1] + image[i, (j - 1) % n]
    out[i, j] = count == 3 or (count > 200 and image[i, j] & 1 == 1)


def reflected(index, image, out):
    (i, j), n = index, image.shape[1]
    left, right = j - 2, j + 2
    left, right = -left if left < 0 else left, right if right < n else 2 * n - 2 - right
    out[i, j] = (200 * np.int32(image[i, left]) + 56 * np.int32(image[i, right]) + 128) >> 8


def bordered(index, image, out):
    (i, j), n = index, image.shape[1]
    if j == 0 or j == n - 1:
        out[i, j] = 9
    else:
        slope = np.int64(image[i, j + 1]) - np.int64(image[i, n - 2 - j])
        out[i, j] = min(abs(slope * 200) >> 7, 255)


@pytest.mark.parametrize("step", [clamped, periodic, reflected, bordered])
def test_edges_and_interior_of_byte_images(step):
    for width in 3, 33, 66, 131:
        image = RANDOM.choice(np.uint8([0, 1, 1, 1, 128, 254, 255]), (3, width))
        assert_as_in_python(step, image.shape, image, np.zeros_like(image))


@pytest.mark.parametrize("far", [2**31 - 1, -(2**31), 2.0**32, 2.0**32 + 512, -(2.0**63), 1e30])
def test_an_index_far_out_of_range_is_not_taken_for_its_low_bits(far):
    @gk.kernel(target="cpu")
    def mark(places, out):
        out[np.int64(places[gk.grid(1)]) + 1] = 1

    places = np.zeros(40, np.int32 if isinstance(far, int) else np.float32)
    places[21] = far
    shown = np.int64(min(int(far), 2**63 - 1)) + np.ones(1, np.int64)
    with pytest.raises(IndexError, match=f"index {shown[0]} "):
        mark.forall(40)(places, np.zeros(1000))


def test_a_float_through_an_integer_and_back():
    @gk.kernel(target="cpu")
    def whole(x, out):
        out[gk.grid(1)] = np.float32(np.int64(x[gk.grid(1)]))

    x = np.float32([-0.5, 2.75, -2.75, 3e9, math.nan, math.inf, -1e30])
    whole.forall(len(x))(x, out := np.empty_like(x))
    assert out.tobytes() == np.float32([0, 2, -2, 3e9, 0, 2**63, -(2**63)]).tobytes()


def test_rows_whose_bounds_wrap_or_pass_the_end():
    def add_up(i, bounds, values, out):
        for k in range(bounds[i, 0], bounds[i, 1]):
            out[i] += values[k] * values[k + 1]

    values, bounds = np.arange(1, 10), np.int32([[0, 8], [-9, 3], [5, 2], [-1, 0], [20, 20]])
    assert_as_in_python(add_up, (5,), bounds, values, np.zeros(5, int))
    kernel = gk.kernel(target="cpu")(lambda arrays: add_up(gk.grid(1), *arrays))
    with pytest.raises(IndexError, match="index 9 "):
        kernel.forall(5)((bounds + np.int32([0, 1]), values, np.zeros(5, int)))


def test_a_masked_load_stays_before_a_store_to_its_address():
    def take(i, flags, a, out):
        value = -1.0
        if flags[i]:
            value = a[i]
            a[i] = 0
        out[i] = value

    assert_as_in_python(take, (70,), RANDOM.random(70) < 0.5, RANDOM.random(70), np.zeros(70))

    @gk.kernel(target="cpu")
    def move(a, totals):
        i = gk.grid(1)
        value, a[i] = a[i], 0
        gk.atomic.add(totals, i, value)

    move.forall(3)(np.ones(3), totals := np.zeros(3))
    assert totals.tolist() == [1, 1, 1]
