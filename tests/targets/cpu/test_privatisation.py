"""Arrays that are only added to. Every number is a small integer, so any grouping is exact."""

import itertools
import threading

import numpy as np
import pytest

import gpukern as gk
from gpukern.targets.cpu.reductions import privatisation

pytestmark = [pytest.mark.usefixtures("target"), pytest.mark.only_on("cpu")]

FAR = 1 << 20  # beyond the flat copy


@gk.kernel
def add_rows(starts, values, cells):
    """Each thread adds its row at its start, which may be negative. It skips sevens."""
    i = gk.grid(1)
    for column in range(values.shape[1]):
        if values[i, column] != 7:
            gk.atomic.add(cells, starts[i] + column, values[i, column])


def rows_for(starts, length, dtype, order="F"):
    """Threads that read these in Fortran order run as lanes, and in C order one at a time."""
    values = np.random.default_rng(length).integers(0, 7, (starts.size, length)).astype(dtype)
    values[::101, length // 2] = 7
    return np.asarray(values, order=order)


def added(starts, values, cells):
    indices = (starts[:, None] + np.arange(values.shape[1])) % cells.size
    weights = np.where(values == 7, 0, values).astype(float)
    return cells + np.bincount(indices.ravel(), weights.ravel(), cells.size).astype(cells.dtype)


def layouts(count, size):
    """Where rows of up to 40 elements start."""
    random = np.random.default_rng(0)
    yield random.integers(0, 300, count)
    yield random.integers(-50, 50, count)
    yield np.sort(random.integers(0, count // 9, count))
    yield random.integers(size - 5000, size - 40, count)
    yield np.sort(random.integers(0, count // 20, count)) * 7 + size // 2
    yield random.integers(0, size - 40, count)
    yield size - 2000 + np.arange(count) // 4 + random.integers(0, 6, count)


@pytest.mark.parametrize(
    ("dtype", "order"), [*zip(["f4", "f8", "i4", "u8", "f4"], "FFFFC", strict=True)]
)
def test_rows_of_any_length_anywhere_in_a_large_array(dtype, order):
    cells = np.ones(FAR + 50_001, dtype)[1:]
    for number, starts in enumerate(layouts(6001, cells.size)):
        for length in (1 + number, 13 + number % 2, 16 + number**2 % 24):
            values = rows_for(starts, length, dtype, order)
            expected = added(starts, values, cells)
            add_rows.forall(starts.size)(starts, values, cells)
            assert np.array_equal(cells, expected), (number, length)


@pytest.mark.parametrize("dtype", ["f4", "f8", "i4"])
def test_rows_that_start_at_even_distances(dtype):
    cells = np.ones(9000, dtype)
    for gap, length in itertools.product(range(-1, 6), (1, 2, 3, 4, 7, 16, 17)):
        starts = 1000 * (gap < 0) + gap * (np.arange(1000) + np.arange(1000) // 150)
        values = rows_for(starts, length, dtype)
        expected = added(starts, values, cells)
        add_rows.forall(starts.size)(starts, values, cells)
        assert np.array_equal(cells, expected), (gap, length)


@pytest.mark.parametrize("step", [1, 2, -1, -3])
def test_memory_around_and_between_the_elements_keeps_its_bits(step):
    signalling_nan = 0x7F800001
    for first in (3, 4):
        memory = np.full(3010, signalling_nan, np.uint32)
        expected = memory.copy()
        cells, wanted = (x.view(np.float32)[first:3004][::step] for x in (memory, expected))
        cells[:] = 0
        for count, apart in ((40, 37), (5000, 37), (40, 1), (5000, 1)):
            starts = np.arange(count) * apart % (cells.size - 4)
            starts[1] = cells.size - 5
            values = rows_for(starts, 5, np.float32)
            wanted[:] = added(starts, values, cells)
            add_rows.forall(count)(starts, values, cells)
            np.testing.assert_array_equal(memory, expected)


def test_particles_onto_a_mesh():
    @gk.kernel
    def deposit(cell, momentum, velocity, mass):
        p = gk.grid(1)
        x, y, z = cell[p, 0], cell[p, 1], cell[p, 2]
        for i in range(3):
            for j in range(3):
                for k in range(3):
                    weight = 1 + i + 2 * j + 3 * k
                    gk.atomic.add(velocity, (x + i, y + j, z + k, 0), weight * momentum[p, 0])
                    gk.atomic.add(velocity, (x + i, y + j, z + k, 1), weight * momentum[p, 1])
                    gk.atomic.sub(velocity, (x + i, y + j, z + k, 2), weight * momentum[p, 2])
                    gk.atomic.add(mass, (x + i, y + j, z + k), weight)

    random = np.random.default_rng(0)
    momentum = random.integers(-4, 5, (5003, 3)).astype(np.float32)
    for size, low in ((8, -1), (80, 70), (80, 0)):
        cell = random.integers(low, size - 2, momentum.shape, np.int32)
        mass, velocity = np.zeros((size,) * 3, np.float32), np.zeros((size,) * 3 + (3,), np.float32)
        expected_mass, expected_velocity = mass.copy(), velocity.copy()
        for shift in np.ndindex(3, 3, 3):
            weight, nodes = np.float32(1 + np.dot(shift, (1, 2, 3))), tuple((cell + shift).T)
            np.add.at(expected_mass, nodes, weight)
            np.add.at(expected_velocity, nodes, weight * momentum * np.float32([1, 1, -1]))
        deposit.forall(len(cell))(cell, momentum, velocity, mass)
        assert np.array_equal(mass, expected_mass)
        assert np.array_equal(velocity, expected_velocity)


@pytest.mark.parametrize("block", [1, 64])
def test_pages_are_emptied_when_they_run_out(block, monkeypatch):
    @gk.kernel(cache=False)
    def add(keys, cells):
        i = gk.blockIdx.x * gk.blockDim.x + gk.threadIdx.x
        gk.atomic.add(cells, keys[i], 1)
        gk.atomic.add(cells, keys[i] + 1, 2)
        gk.atomic.add(cells, gk.blockIdx.x, 4)

    monkeypatch.setattr(privatisation, "_BYTES_FOR_ONE", 1)  # which leaves 96 pages
    keys = np.arange(1 << 18) + np.random.default_rng(0).integers(0, 500, 1 << 18)
    cells, blocks = np.zeros(keys.size + 500, np.float32), keys.size // block
    add[blocks, block](keys, cells)
    expected = sum(n * np.bincount(keys + n - 1, minlength=cells.size) for n in (1, 2))
    expected[:blocks] += 4 * block
    np.testing.assert_array_equal(cells, expected)


def test_pages_that_share_an_entry_of_the_table():
    cells = np.zeros((1 << 26) + 2 * FAR, np.float32)  # few of whose pages the system has to supply
    starts = FAR + np.arange(4000) % 100 + (np.arange(4000) // 3 % 2 << 26)
    add_rows.forall(starts.size)(starts, np.ones((starts.size, 3), np.float32, "F"), cells)
    for first in (FAR, FAR + (1 << 26)):
        near = starts[abs(starts - first) < 100] - first
        expected = np.convolve(np.bincount(near, minlength=100), np.ones(3))
        np.testing.assert_array_equal(cells[first : first + 102], expected)


def test_a_narrow_sweep_adds_for_its_own_threads_only():
    @gk.kernel
    def add(keys, cells):
        t = gk.threadIdx.x
        gk.atomic.add(cells, (keys[t], 0), 1)
        gk.syncthreads()
        if t < 2:
            gk.atomic.add(cells, (keys[t], 1), 2)
            gk.atomic.add(cells, (keys[t], 2), 3)

    keys, cells = np.array([5, 2, 0, 1, 3, 4, 6, 7]), np.zeros((8, 3), np.float32)
    add[3, 8](keys, cells)
    assert cells.tolist() == [[3, 6, 9] if row in (5, 2) else [3, 0, 0] for row in range(8)]


def test_launches_in_several_threads_lose_no_update():
    @gk.kernel
    def take_tickets(starts, cells, tickets):
        tickets[gk.grid(1)] = gk.atomic.add(cells, starts[gk.grid(1)], 1)

    # Rows that do not overlap, so that most of the time goes to changing the array itself.
    starts = np.arange(2000) * 16 + np.arange(2000) // 1000 * FAR
    values, cells = rows_for(starts, 16, np.float32), np.zeros(FAR + 32_000, np.float32)
    repeats, barrier = 1000, threading.Barrier(3)

    def repeat(kernel, *arguments):
        barrier.wait()
        for _ in range(repeats):
            kernel.forall(starts.size)(starts, *arguments)

    jobs = [(add_rows, values, cells)] * 2 + [(take_tickets, cells, np.zeros(2000, np.float32))]
    for kernel, *arguments in jobs:  # so that no thread is held up by the compiler
        kernel.forall(starts.size)(starts, *arguments)
    threads = [threading.Thread(target=repeat, args=job) for job in jobs]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    once = 2 * added(starts, values, np.zeros_like(cells)) + np.bincount(starts, None, cells.size)
    np.testing.assert_array_equal(cells, (repeats + 1) * once)


def test_a_failed_launch_leaves_no_sums_for_the_next():
    starts = np.arange(20_000) % 90
    values, cells = rows_for(starts, 4, np.float32), np.zeros(200, np.float32)
    whole = added(starts, values, cells[:100])
    broken = np.where(np.arange(starts.size) == 15_000, 98, starts)
    with pytest.raises(IndexError, match="index 100 is out of bounds"):
        add_rows.forall(starts.size)(broken, values, cells[:100])
    assert cells[:90].all()
    assert (cells[:90] <= whole[:90]).all()
    assert not cells[100:].any()
    cells[:] = 0
    add_rows.forall(starts.size)(starts, values, cells[:100])
    np.testing.assert_array_equal(cells, [*whole, *np.zeros(100)])
