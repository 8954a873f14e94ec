"""Which names are one array, along branches and round loops, as in NumPy."""

import numpy as np
import pytest

import gpukern as gk
from tests.conformance.rows import assert_agrees, in_kernel, sample

TABLE = np.float32([1, 2, 3])
CHOICES = np.int32([0, 1, 2])


def doubled(v):
    v *= 2
    return v


def straight(x, n):
    view, made = x[:], x + 1
    same, tail = made, made[1:]
    same += 1
    tail[0] = 9
    made = made + 1
    made[2] = -1
    x[0] = 5
    return view.copy(), same, made, doubled(tail), same * 1


def rebound_in_a_loop(x, n):
    v, total = x, np.zeros(3, np.float32)
    for k in range(n):
        v = v + k
        total += v
    v[0] = 7  # into x, if the loop made no round
    return v.copy(), total


def swapped_in_a_loop(x, n):
    a, b = x + 1, x - 1
    for _ in range(n):
        a, b = b, a + b
        a[0] += 1
    return a, b


def chosen_and_then_changed(x, n):
    a, b = x + 1, x - 1
    chosen = a if n == 1 else b if n else x
    chosen += 10
    a[0] = -5
    x[1] = -6
    return a, b, chosen.copy()


def chosen_among_spaces(x, n):
    v = TABLE
    if n == 1:
        v = x
    elif n == 2:
        v = x * 3
    x[0] = 100
    return v + 0, v[n]


def first_positive(x, n):
    for k in range(n):
        if x[k] > 0:
            return x * k
    return x


def returned_early(x, n):
    v = first_positive(x, n)
    v -= 1
    return (v.copy(),)


def best_so_far(x, n):
    best, rounds = np.full(3, -np.inf, np.float32), 0
    while (best < 2).any() and rounds <= n:
        candidate = x + rounds
        rounds += 1
        if candidate.sum() < best.sum():
            continue
        best = candidate
    return (best,)


def assigned_on_one_path(x, n):
    if n:
        v = x * int(n)
    return (v if n else x - 1,)


def of_two_shapes(x, n):
    v = x + 1 if n else np.ones(2, np.float32)
    v[-1] = 8
    return v.sum(), np.int64(len(v))


def in_a_tuple(x, n):
    state = x * 1, np.float32(0)
    for _ in range(n):
        state = state[0][::-1] * 2, state[1] + state[0][0]
    return state


def shared_past_its_round(x, n):
    a = b = older = x + 1
    for _ in range(2 * n):
        a[0] += 1
        x[0] += b[0]
        made = a * 2
        x[1] += older[0] - b[1]
        older, a, b = b, made, made
    return a, b, older


def kept_by_two_loops(x, n):
    v = x
    for _ in range(n):
        before = v
        for k in range(3):
            v = (v + k).reshape(3)[::-1] + v.reshape(3)
        v += before
    return (v.copy(),)


def growing_shorter(x, n):
    v = x + 1
    for _ in range(n):
        v = (x * v[0] + v[-1])[: len(v) - 1]
    return v.sum(), np.int64(len(v))


@pytest.mark.parametrize(
    "function",
    [
        *(straight, rebound_in_a_loop, swapped_in_a_loop, chosen_and_then_changed, in_a_tuple),
        *(chosen_among_spaces, returned_early, best_so_far, assigned_on_one_path, of_two_shapes),
        *(shared_past_its_round, kept_by_two_loops, growing_shorter),
    ],
)
def test_aliases(target, function):
    assert_agrees(function, sample((3,)), CHOICES)


def test_a_captured_array_stays_read_only_when_it_is_chosen(target):
    def change(x, n):
        v = TABLE.copy() if n < 2 else TABLE
        if x[0] > 50:
            v += 1
        return (v,)

    x = np.float32([[0], [99], [0]])
    np.testing.assert_array_equal(in_kernel(change, x, CHOICES)[0], TABLE + [[0], [1], [0]])
    with pytest.raises(ValueError, match="read-only: it is an array captured"):
        in_kernel(change, x + [[0], [0], [99]], CHOICES)


def test_a_chosen_view_keeps_its_strides(target):
    def flat(x, n):
        m = np.outer(x, x + 1)
        return ((m.T if n > 2 else m + 1).ravel(),)

    x = sample((3,))
    assert_agrees(flat, x, CHOICES)
    with pytest.raises(ValueError, match="NumPy would copy"):
        in_kernel(flat, x, CHOICES + 1)


def test_a_view_that_a_path_never_made_is_not_read(target):
    """The other threads hand on a stand-in for it, which lies in the row that thread 0 writes."""

    @gk.kernel
    def negate(x, n):
        g = gk.grid(1)
        for _ in range(n - g):
            v = x[g]
        for _ in range(n - g):
            v = -v
        if g < n:
            x[g] = v

    x = np.ones((2, 3), np.float32)
    negate[1, 2](x, 1)
    assert x.tolist() == [[-1] * 3, [1] * 3]
    negate[1, 2](x[:0], 0)


def test_a_chosen_view_is_read_only_when_the_kernel_reads_it(target):
    @gk.kernel
    def exchange(out, is_shared):
        t, rows = gk.threadIdx.x, gk.shared.array((2, 3), np.float32)
        v = rows[1 - t] if is_shared else np.zeros(3, np.float32)
        rows[t] = t
        gk.syncthreads()
        out[t] = v

    out = np.zeros((2, 3), np.float32)
    exchange[1, 2](out, True)
    assert out.tolist() == [[1] * 3, [0] * 3]


def test_a_slice_that_a_returning_path_never_made_is_not_measured(target):
    @gk.kernel
    def choose(flat, out):
        g = gk.grid(1)
        v = np.zeros(3, np.float32)
        if g > 0:
            if g == 1:
                return
            v = flat[3 * g : 3 * g + 3]
        out[g] = v

    out = np.ones((3, 3), np.float32)
    choose[1, 3](np.arange(30, dtype=np.float32), out)
    assert out.tolist() == [[0, 0, 0], [1, 1, 1], [6, 7, 8]]
