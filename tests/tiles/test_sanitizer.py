"""The sanitizer's checks of the accesses that tiles make."""

import numpy as np
import pytest

import gpukern as gk

sanitized = gk.kernel(target="sanitizer")


def test_blocks_that_store_overlapping_tiles_race():
    @sanitized
    def overlap(a):
        gk.tile.store(a, 7 * gk.blockIdx.x, gk.tile.arange(8))

    with pytest.raises(gk.SanitizerError, match=r"race on a\[7\] in global memory"):
        overlap[2, 32](np.zeros(16))


def test_a_load_races_with_the_store_of_another_block():
    @sanitized
    def shift(a):
        gk.tile.store(a, 8 * gk.blockIdx.x, gk.tile.load(a, 8 * gk.blockIdx.x + 1, 8))

    shift[1, 32](np.arange(16))
    with pytest.raises(gk.SanitizerError, match=r"race on a\[8\]"):
        shift[2, 32](np.arange(16))


def test_a_tile_operation_is_no_barrier_between_threads():
    @sanitized
    def rotate(a, b):
        a[gk.threadIdx.x] = 1
        gk.tile.store(b, 0, gk.tile.load(b, 0, 32) + 1)
        b[gk.threadIdx.x] = a[gk.threadIdx.x - 1]

    with pytest.raises(gk.SanitizerError, match=r"race on a\[31\]"):
        rotate[1, 32](np.zeros(32), np.zeros(32))


def test_a_store_orders_the_accesses_on_either_side_of_it():
    @sanitized
    def rotate(a):
        before = a[gk.threadIdx.x - 1]
        gk.tile.store(a, 0, gk.tile.full(32, 100))
        a[gk.threadIdx.x] += before

    rotate[1, 32](a := np.arange(32))
    np.testing.assert_array_equal(a, 100 + np.roll(np.arange(32), 1))


def test_a_load_of_unwritten_shared_memory_is_reported():
    @sanitized
    def partial(out):
        shared = gk.shared.array((4, 8), np.float32)
        gk.tile.store(shared, (0, 0), gk.tile.zeros((2, 8), np.float32))
        gk.tile.store(out, (0, 0), gk.tile.load(shared, (0, 0), (4, 8)))

    with pytest.raises(gk.SanitizerError, match=r"shared\[2, 0\] in shared memory is read before"):
        partial[2, 32](np.zeros((4, 8), np.float32))


def test_a_tile_operation_waits_for_threads_that_spin():
    @sanitized
    def count(lock, counts, out):
        while gk.atomic.cas(lock, 0, 0, 1):
            pass
        gk.threadfence()
        counts[gk.blockIdx.x] += 1
        gk.threadfence()
        gk.atomic.exch(lock, 0, 0)
        gk.tile.store(out, gk.blockIdx.x, gk.tile.load(counts, gk.blockIdx.x, 1))

    count[2, 32](np.zeros(1, np.int32), np.zeros(2), out := np.zeros(2))
    assert out.tolist() == [32, 32]


def test_a_loop_on_a_tile_that_never_changes_is_a_deadlock():
    @sanitized
    def halve(a):
        t = gk.tile.load(a, 0, 4)
        while t.any():
            t //= 2

    halve[1, 32](np.array([9, 3]))
    with pytest.raises(gk.SanitizerError, match="deadlock"):
        halve[1, 32](np.array([9, -3]))
