"""Each fault that the sanitizer finds, and what it says. `# <-` marks the lines it must name."""

import inspect
import pickle

import numpy as np
import pytest

import gpukern as gk

sanitized = gk.kernel(target="sanitizer")


def report(kind, function, grid, block, *arguments):
    with pytest.raises(gk.SanitizerError) as caught:
        sanitized(function)[grid, block](*arguments)
    error = caught.value
    lines, first = inspect.getsourcelines(function)
    marked = {number: line for number, line in enumerate(lines, first) if "# <-" in line}
    assert error.kind == kind
    assert set(error.linenos) == set(marked)
    assert all(line.strip() in str(error) for line in marked.values())
    return str(error)


def ints(*shape):
    return np.zeros(shape, np.int32)


def test_a_missing_barrier_is_a_race():
    def reverse(a):
        tile = gk.shared.array(64, np.int32)
        t = gk.threadIdx.x
        tile[t] = a[t]  # <-
        a[t] = tile[63 - t]  # <-

    text = report("race", reverse, 1, 64, ints(64))
    assert "race on tile[63] in shared memory" in text
    assert "thread (63, 0, 0) of block (0, 0, 0) writes it" in text
    assert "thread (0, 0, 0) of block (0, 0, 0) reads it" in text
    assert "gk.syncthreads()" in text


def test_a_tile_overwritten_while_others_read_it():
    def tiles(a):
        tile = gk.shared.array(8, np.int32)
        t = gk.threadIdx.x
        for k in range(a.shape[0]):
            tile[t] = k  # <-
            gk.syncthreads()
            a[k, t] = tile[7 - t]  # <-

    assert "race on tile[0]" in report("race", tiles, 1, 8, ints(2, 8))


@pytest.mark.parametrize("loads", [1, 200])
def test_a_block_without_the_barrier_races_beside_one_that_has_it(loads):
    def update(a, loads):
        tile = gk.shared.array(200, np.int32)
        t = gk.threadIdx.x
        tile[t] = t
        gk.syncthreads()
        for k in range(loads):
            a[gk.grid(1)] += tile[k]  # <-
        if gk.blockIdx.x == 0:
            gk.syncthreads()
        if t == 0:
            tile.view(np.uint8)[1] = 1  # <-

    text = report("race", update, 2, 200, ints(400), loads)
    assert "race on tile[0] in shared memory" in text
    assert "thread (199, 0, 0) of block (1, 0, 0) reads it" in text


def test_stores_of_different_values_race():
    def last_wins(a):
        a[1, 2] = gk.threadIdx.y  # <-

    text = report("race", last_wins, 1, (2, 2), ints(2, 3))
    assert "race on a[1, 2] in global memory" in text
    assert "thread (1, 0, 0) of block (0, 0, 0) writes it" in text
    assert "thread (0, 1, 0) of block (0, 0, 0) writes it" in text


def test_zeros_of_different_sign_race():
    def signs(a):
        a[0] = -0.0 if gk.grid(1) else 0.0  # <-

    assert "race on a[0]" in report("race", signs, 1, 2, np.ones(1))


def test_a_load_races_with_a_store_of_the_value_already_there():
    def same(a, out):
        a[0] = 0  # <-
        out[gk.grid(1)] = a[0]  # <-

    assert "race on a[0]" in report("race", same, 1, 2, ints(1), ints(2))


@pytest.mark.parametrize("writer", [0, 3, 7])
def test_any_one_of_many_readers_races_with_the_rest(writer):
    def update(a, out, writer):
        out[gk.grid(1)] = a[0]  # <-
        if gk.grid(1) == writer:
            a[0] = 1  # <-

    assert "race on a[0]" in report("race", update, 1, 8, ints(1), ints(8), writer)


@pytest.mark.parametrize("blocks", [2, 300])
def test_a_barrier_does_not_order_blocks(blocks):
    def ends(a):
        if gk.grid(1) == 0:
            a[0] = 1  # <-
        gk.syncthreads()
        if gk.grid(1) == gk.gridsize(1) - 1:
            a[1] = a[0]  # <-

    text = report("race", ends, blocks, 256, ints(2))
    assert f"thread (255, 0, 0) of block ({blocks - 1}, 0, 0) reads it" in text
    assert "a second launch" in text


def test_races_are_found_by_address():
    def copy(source, out):
        i = gk.grid(1)
        value = source[i]  # <-
        out[i] = value  # <-

    a = np.arange(8, dtype=np.int32)
    assert "race on out[0]" in report("race", copy, 1, 8, a, a[::-1])
    assert "race on out[1]" in report("race", copy, 1, 4, a, a.view(np.uint8))


def test_a_race_in_a_forall_names_indices():
    @sanitized
    def row_sums(a, out):
        i, j = gk.grid(2)
        out[i] += a[i, j]

    with pytest.raises(gk.SanitizerError, match=r"(?s)out\[0\].*index \(0, 0\).*index \(0, 1\)"):
        row_sums.forall((2, 3))(np.ones((2, 3)), np.zeros(2))


def test_a_plain_load_races_with_an_atomic():
    def count(counter, out):
        gk.atomic.add(counter, 0, 1)  # <-
        out[gk.grid(1)] = counter[0]  # <-

    assert "changes it atomically" in report("race", count, 1, 8, ints(1), ints(8))


def test_lanes_are_not_in_lock_step():
    def exchange(a):
        t = gk.threadIdx.x
        a[t] = t  # <-
        gk.warp.any(True)
        a[32 + t] = a[t ^ 1]  # <-

    assert "race on a[1]" in report("race", exchange, 1, 32, ints(64))


def test_syncwarp_does_not_order_warps():
    def exchange(a):
        t = gk.threadIdx.x
        a[t] = t  # <-
        gk.syncwarp()
        a[64 + t] = a[t ^ 32]  # <-

    assert "race on a[32]" in report("race", exchange, 1, 64, ints(128))


def test_a_flag_without_a_fence_publishes_nothing():
    def hand_over(flag, data):
        if gk.grid(1) == 1:
            data[0] = 7  # <-
            gk.atomic.store(flag, 0, 1)
        else:
            while gk.atomic.load(flag, 0) == 0:
                pass
            gk.threadfence()
            data[1] = data[0]  # <-

    assert "race on data[0]" in report("race", hand_over, 2, 1, ints(1), ints(2))


def test_different_locks_do_not_protect_one_element():
    def count(locks, total):
        mine = gk.grid(1)
        while gk.atomic.cas(locks, mine, 0, 1) != 0:
            pass
        gk.threadfence()
        total[0] += 1  # <-
        gk.threadfence()
        gk.atomic.exch(locks, mine, 0)

    assert "race on total[0]" in report("race", count, 1, 2, ints(2), ints(1))


def test_polling_with_plain_loads_is_a_race_and_not_a_hang():
    def poll(flag):
        if gk.grid(1) == 0:
            while flag[0] == 0:  # <-
                pass
        else:
            flag[0] = 1  # <-

    assert "race on flag[0]" in report("race", poll, 1, 2, ints(1))


def test_threads_at_different_barriers():
    def split(a):
        if gk.threadIdx.x < 3:
            gk.syncthreads()  # <-
        else:
            a[gk.threadIdx.x] = 1
            gk.syncthreads()  # <-

    text = report("barrier", split, 1, 8, ints(8))
    assert "threads of one block wait at different barriers" in text
    assert "thread (0, 0, 0) of block (0, 0, 0) waits here" in text
    assert "thread (3, 0, 0) of block (0, 0, 0) waits here" in text


def test_a_barrier_that_some_skip_on_the_way_to_the_next():
    def skip(a):
        if gk.grid(1) != 9:
            gk.syncthreads()  # <-
        a[gk.grid(1)] = gk.block.sum(1)  # <-

    assert "thread (1, 0, 0) of block (1, 0, 0)" in report("barrier", skip, 2, 8, ints(16))


def test_a_barrier_in_library_code_is_reported_at_its_call():
    def skip(a):
        if gk.grid(1) >= 32:
            gk.syncthreads()  # <-
        a[gk.grid(1)] = gk.block.prod(1j).real  # <-

    assert "wait at different barriers" in report("barrier", skip, 1, 64, ints(64))


def test_threads_in_different_iterations():
    def alternate(n):
        for k in range(n):
            if k == gk.threadIdx.x:
                gk.syncthreads()  # <-

    text = report("barrier", alternate, 1, 2, 2)
    assert "wait in different iterations of a barrier" in text
    assert "thread (1, 0, 0) of block (0, 0, 0) waits here in iteration 1" in text


def test_a_barrier_that_holds_lanes_back_from_a_warp_operation():
    def split(a):
        if gk.laneid < 4:
            gk.syncthreads()  # <-
        a[gk.laneid] = gk.warp.sum(1)  # <-

    assert "lanes of one warp wait for each other" in report("barrier", split, 1, 8, ints(8))


def test_two_calls_of_a_helper_are_two_barriers():
    def wait():
        gk.syncthreads()

    @sanitized
    def split():
        if gk.threadIdx.x:
            wait()  # odd
        else:
            wait()  # even

    with pytest.raises(gk.SanitizerError, match=r"(?s)at different barriers.*# odd.*# even"):
        split[1, 2]()


def test_shared_memory_starts_uninitialised_in_every_block():
    def stale(out):
        tile = gk.shared.array((2, 4), np.int32)
        if gk.blockIdx.x == 0:
            tile[1, gk.threadIdx.x] = 1
        out[gk.grid(1)] = tile[1, gk.threadIdx.x]  # <-

    text = report("uninitialized", stale, 2, 4, ints(8))
    assert "tile[1, 0] in shared memory is read before it is written" in text
    assert "thread (0, 0, 0) of block (1, 0, 0) reads it" in text


def test_an_atomic_reads_what_it_adds_to():
    def histogram():
        bins = gk.shared.array(4, np.int32)
        gk.atomic.add(bins, 2, 1)  # <-

    assert "bins[2] in shared memory" in report("uninitialized", histogram, 1, 4)


def test_local_memory_starts_uninitialised():
    def partial(out):
        scratch = gk.local.array(4, np.int32)
        for k in range(3):
            scratch[k] = k
        out[gk.grid(1)] = scratch[gk.grid(1)]  # <-

    assert "scratch[3] in local memory" in report("uninitialized", partial, 1, 4, ints(4))


def test_a_variable_that_one_path_leaves_unassigned():
    def forget(out):
        if gk.grid(1) != 2:
            best = 1
        out[gk.grid(1)] = best  # <-

    text = report("uninitialized", forget, 1, 4, ints(4))
    assert "'best' is read before it is assigned" in text
    assert "thread (2, 0, 0) of block (0, 0, 0) reads it" in text


def test_a_lock_that_is_never_released():
    def hog(lock, tries):
        count = 0
        while gk.atomic.cas(lock, 0, 0, 1) != 0:  # <-
            count += 1
        tries[gk.grid(1)] = count

    text = report("deadlock", hog, 1, 4, ints(1), ints(4))
    assert "deadlock: no running thread can go on" in text
    assert "thread (1, 0, 0) of block (0, 0, 0) spins here" in text


def test_a_barrier_inside_a_critical_section():
    def hold(lock):
        while gk.atomic.exch(lock, 0, 1):  # <-
            pass
        gk.syncthreads()  # <-
        gk.atomic.exch(lock, 0, 0)

    text = report("deadlock", hold, 1, 4, ints(1))
    assert "thread (0, 0, 0) of block (0, 0, 0) waits here" in text


def test_waiting_for_a_block_that_has_not_started():
    def grid_barrier(arrived):
        gk.atomic.add(arrived, 0, 1)
        while gk.atomic.load(arrived, 0) < gk.gridsize(1):  # <-
            pass

    assert "Later blocks cannot" in report("deadlock", grid_barrier, 1000, 256, ints(1))


def test_a_loop_that_forgets_to_advance():
    def stuck(a):
        i = gk.grid(1)
        while i < a.size:  # <-
            a[i] = 1

    assert "spins here" in report("deadlock", stuck, 1, 4, ints(4))


def test_a_report_is_a_kernel_error_and_pickles():
    @sanitized
    def clash(a):
        a[0] = gk.blockIdx.y

    with pytest.raises(gk.KernelError, match="race on a") as caught:
        clash[(1, 2), 1](ints(1))
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (copy.kind, copy.block, copy.thread) == ("race", (0, 1, 0), (0, 0, 0))
    assert (copy.filename, copy.linenos) == (__file__, (copy.lineno, copy.lineno))
    assert str(copy) == str(caught.value)


@pytest.mark.parametrize("index", [4, -5, 2**40])
def test_indices_are_checked_with_checks_off(index):
    @gk.kernel(target="sanitizer", checks=False)
    def poke(a, index):
        a[index] = 1

    memory = ints(12)
    with pytest.raises(IndexError, match=f"index {index} is out of bounds .* size 4"):
        poke[1, 1](memory[4:8], index)
    assert not memory.any()
