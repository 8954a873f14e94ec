"""What the passes leave of ordinary kernels. The conformance suite shows that it is right."""

import numpy as np
import pytest

import gpukern as gk

VECTOR, MATRIX = np.zeros(1000, np.float32), np.zeros((40, 50), np.float32)


def final_ir(function, *arguments, target="ptx", block=64, **more):
    return gk.kernel(function).compile(*arguments, target=target, block=block, **more).ir


def guarded(a, b):
    i = gk.grid(1)
    if i < a.size:
        b[i] = a[i]


def early_return(a, b):
    i = gk.grid(1)
    if i == 0 or i >= a.size - 1:
        return
    b[i] = a[i - 1] + a[i + 1]


def grid_stride(a, b):
    i = gk.grid(1)
    while i < a.size:
        b[i] = a[i]
        i += gk.gridsize(1)


def periodic(a, b):
    i = gk.grid(1)
    if i < a.size:
        b[i] = a[(i + 1) % a.size] + a[max(i - 1, 0)] + a[a.size - 1 - i]


def flat_matrix(a, b):
    i = gk.grid(1)
    if i < 20 * 50:
        b[i] = a[i // 50 * 50 + i % 50]


def binary_search(a, b):
    i = gk.grid(1)
    if i < b.size:
        low, high = 0, a.size
        while low < high:
            middle = (low + high) // 2
            if a[middle] < b[i]:
                low = middle + 1
            else:
                high = middle
        b[i] = low


def tree(a, b):
    partial, t = gk.shared.array(64, np.float32), gk.threadIdx.x
    partial[t] = a[t]
    gk.syncthreads()
    step = gk.blockDim.x // 2
    while step:
        if t < step:
            partial[t] += partial[t + step]
        gk.syncthreads()
        step //= 2
    b[0] = partial[0]


@pytest.mark.parametrize(
    "function", [guarded, early_return, grid_stride, periodic, flat_matrix, binary_search, tree]
)
def test_checks_are_proved_away_and_indices_narrowed(function):
    body = final_ir(function, VECTOR, VECTOR.copy()).partition("\n")[2]
    assert "check" not in body
    assert "int64" not in body


def test_a_check_stays_where_the_launch_could_fail_it():
    assert "check[IndexError" in final_ir(guarded, VECTOR, VECTOR[:999].copy())


def test_a_check_stays_on_an_index_that_is_data():
    def gather(a, indices):
        a[gk.threadIdx.x] = a[indices[gk.threadIdx.x]]

    assert final_ir(gather, VECTOR, np.zeros(64, np.int32)).count("check[IndexError") == 1


def test_a_forall_needs_no_checks():
    def transpose(a, b):
        i, j = gk.grid(2)
        b[j, i] = a[i, j]

    assert "check" not in final_ir(transpose, MATRIX, MATRIX.T.copy(), block=None, forall=(40, 50))


def test_a_barrier_is_lifted_out_of_an_early_return():
    def lifted(a):
        if gk.threadIdx.x >= a.size:
            return
        a[gk.threadIdx.x] = 1
        gk.syncthreads()
        a[0] = 2

    assert "\n    barrier\n" in final_ir(lifted, VECTOR)


def test_only_a_loop_that_threads_disagree_on_is_put_to_a_vote():
    def rounds(a, n, own: gk.Const):
        for _ in range(n + gk.threadIdx.x if own else n):
            a[gk.threadIdx.x] += 1
            gk.syncthreads()

    assert "barrier_count" in final_ir(rounds, VECTOR, 100, True)
    assert "barrier_count" not in final_ir(rounds, VECTOR, 100, False)


def test_a_branch_that_whole_warps_take_needs_no_ballot():
    def first_warps(a, threads: gk.Const):
        if gk.threadIdx.x < threads:
            a[gk.threadIdx.x] = gk.warp.sum(a[gk.threadIdx.x])

    assert "ballot" not in final_ir(first_warps, VECTOR, 32)
    assert "ballot" in final_ir(first_warps, VECTOR, 20)


def test_swapped_arrays_keep_their_unit_stride():
    def ping_pong(a, b, n):
        for _ in range(n):
            b[gk.threadIdx.x] = a[gk.threadIdx.x] + 1
            a, b = b, a

    assert " mul" not in final_ir(ping_pong, VECTOR, VECTOR.copy(), 5)


def test_a_periodic_boundary_needs_no_division():
    text = final_ir(periodic, VECTOR, VECTOR.copy())
    assert "urem" not in text
    assert "mod" not in text
