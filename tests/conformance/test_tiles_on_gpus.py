"""Tiles that are large and aligned enough for matrix units, wide accesses and copies in stages."""

import numpy as np
import pytest

import gpukern as gk
from benchmarks.kernels import tiles as kernels
from tests.conformance.test_tiles import integers, window
from tests.targets.matrix_kernels import device_with_copies

pytestmark = pytest.mark.only_on("ptx", "amdgpu")


@pytest.fixture
def newest(target, device):
    """An architecture with copies in stages, if there is one."""
    with device_with_copies(target) or device:
        yield


def on_device(*arrays):
    """The device's own memory is aligned. Small integers make every product exact."""
    return map(gk.to_device, arrays)


@gk.kernel(fastmath=True)
def chain(a, b, c, out):
    x, y = gk.tile.load(a, (0, 0), (32, 32)), gk.tile.load(b, (0, 0), (32, 32))
    first = np.clip(x @ y.T, -5, 5).astype(a.dtype)
    second = first @ gk.tile.load(c, (0, 0), (32, 32), fill=1) + first.T @ y
    gk.tile.store(out, (0, 0), (second + x).T)


@pytest.mark.parametrize("dtype", ["float16", "int8", "float32"])
def test_products_feed_each_other_through_transposes(newest, dtype):
    a, b, c = (integers(32, 32, dtype=dtype, low=-2, high=3, seed=n) for n in range(3))
    chain[1, 64](*on_device(a, b, c[:30]), out := gk.zeros((32, 32), np.int32))
    c[30:] = 1
    first = np.clip(a.astype(int) @ b.T, -5, 5)
    np.testing.assert_array_equal(np.asarray(out), (first @ c + first.T @ b + a).T)


@pytest.mark.only_on("ptx")
def test_a_loop_in_stages_takes_any_range(newest):
    @gk.kernel
    def gather(a, b, order, ranges, out):
        total = gk.tile.zeros((16, 16), np.float32)
        for repeat in range(2):
            start, stop, step = ranges[gk.blockIdx.x, repeat]
            for n in range(start, stop, step):
                total += gk.tile.load(a[order[n]], (0, 0), (16, 16)) @ gk.tile.load(
                    b, (16 * n - 8, 0), (16, 16)
                )
        gk.tile.store(out[gk.blockIdx.x], (0, 0), total)

    a, b = integers(5, 16, 16, dtype="f2"), integers(64, 16, dtype="f2")
    order, padded = np.array([3, 0, 4, 4, 1]), np.pad(b, ((8, 8), (0, 0))).astype(int)
    ranges = [(0, 5, 1), (4, -1, -2), (2, 2, 1), (4, 5, 2**63 - 1), (3, 1, -1), (1, 0, 1)]
    ranges = np.reshape(ranges, (3, 2, 3))
    gather[3, 96](*on_device(a, b, order, ranges), out := gk.zeros((3, 16, 16), np.float32))
    for actual, pair in zip(np.asarray(out), ranges.tolist(), strict=True):
        rounds = [n for each in pair for n in range(*each)]
        expected = sum(a[order[n]] @ padded[16 * n : 16 * n + 16] for n in rounds)
        np.testing.assert_array_equal(actual, expected)


def test_a_loop_does_not_look_ahead_past_its_own_raise(newest):
    @gk.kernel
    def squares(a, rounds, out):
        total = gk.tile.zeros((16, 16), np.float32)
        for n in range(rounds):
            if n >= len(a):
                raise ValueError("too many rounds")
            x = gk.tile.load(a[n], (0, 0), (16, 16))
            total += x @ x
        gk.tile.store(out, (0, 0), total)

    with pytest.raises(ValueError, match="too many rounds"):
        squares[1, 32](integers(3, 16, 16, dtype="f2"), 5, np.zeros((16, 16), np.float32))


def test_a_loop_loads_what_its_last_round_stored(newest):
    @gk.kernel
    def powers(a, out):
        for n in range(1, len(out)):
            product = gk.tile.load(out[n - 1], (0, 0), (16, 16)) @ gk.tile.load(a, (0, 0), (16, 16))
            gk.tile.store(out[n], (0, 0), product % 7)

    a, expected = integers(16, 16, dtype="f2", low=0), integers(5, 16, 16, dtype="f2", low=0)
    factor, out = on_device(a, expected)
    powers[1, 64](factor, out)
    for n in range(1, 5):
        expected[n] = expected[n - 1].astype(int) @ a % 7
    np.testing.assert_array_equal(np.asarray(out), expected)


def test_wide_code_serves_only_launches_that_are_as_aligned(newest):
    @gk.kernel
    def cut(a, start, out):
        gk.tile.store(out, 0, gk.tile.load(a[len(a) - 1], start, 512, fill=-1))

    whole, out = integers(2, 513, low=0), gk.zeros(512, np.int32)
    [on_gpu] = on_device(whole)
    for rows, stop, start in (1, 400, -4), (2, 400, -4), (1, 400, -3), (1, 398, -4):
        cut[1, 64](on_gpu[:rows, :stop], start, out)
        expected = np.pad(whole[rows - 1, :stop], (-start, 200), constant_values=-1)[:512]
        np.testing.assert_array_equal(np.asarray(out), expected)


@pytest.mark.parametrize("dtype", ["float16", "int8"])
def test_wide_accesses_stop_within_a_vector_at_the_end_of_a_row(newest, dtype):
    @gk.kernel
    def square(a, start, moved, product):
        gk.tile.store(moved, (0, 0), gk.tile.load(a, (0, start), (32, 32), fill=7))
        x = gk.tile.load(a, (0, start), (32, 32))
        gk.tile.store(product, (0, 0), x @ x.T)

    whole = integers(32, 48, dtype=dtype, low=1)
    [on_gpu] = on_device(whole)
    for start, stop in (0, 29), (-16, 1), (16, 47), (32, 32):
        moved, product = gk.zeros((32, 32), dtype), gk.zeros((32, 32), np.int32)
        square[1, 32](on_gpu[:30, :stop], start, moved[:, :31], product)
        x, expected = (window(whole[:30, :stop], (0, start), (32, 32), fill) for fill in (0, 7))
        expected[:, 31] = 0
        np.testing.assert_array_equal(np.asarray(moved), expected)
        np.testing.assert_array_equal(np.asarray(product), x.astype(int) @ x.T)


def test_copies_beyond_a_single_row_name_aligned_addresses(newest):
    a, b = integers(1, 45, dtype="f2"), integers(45, 16, dtype="f2")
    kernels.matmul[1, 32](*on_device(a, b), c := gk.zeros((1, 16), np.float32), 16, 16, 16)
    np.testing.assert_array_equal(np.asarray(c), a.astype(int) @ b)


def test_a_large_tile_changes_its_layout_in_parts(newest):
    @gk.kernel
    def transpose(a, out):
        gk.tile.store(out, (0, 0), gk.tile.load(a, (0, 0), (64, 128)).T)

    a = integers(60, 128, low=0, high=10**6)
    transpose[1, 256](*on_device(a), out := gk.zeros((128, 60), np.int32))
    np.testing.assert_array_equal(np.asarray(out), a.T)


@pytest.mark.only_on("ptx")
def test_tiles_take_more_than_48_kib_beside_a_dynamic_block(newest):
    @gk.kernel
    def product(a, b, c, echo):
        own = gk.shared.array(0, np.int32)
        own[gk.threadIdx.x] = gk.threadIdx.x
        kernels.matmul.__wrapped__(a, b, c, 32, 32, 512)
        gk.tile.store(echo, 0, gk.tile.load(own[::-1], 0, 256))

    a, b = integers(32, 528, dtype="f2"), integers(528, 32, dtype="f2")
    c, echo = gk.zeros((32, 32), np.float32), gk.zeros(256, np.int32)
    product[1, 256, 0, 1024](*on_device(a, b), c, echo)
    np.testing.assert_array_equal(np.asarray(c), a.astype(int) @ b)
    np.testing.assert_array_equal(np.asarray(echo), np.arange(256)[::-1])
