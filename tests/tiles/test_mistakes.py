"""What kernels say of tiles that cannot be, and of threads that may disagree about one."""

import inspect

import numpy as np
import pytest

import gpukern as gk

TABLE = np.arange(8.0)


def assign(t, i):
    t[i] = 0


def store_by_slice(a, t):
    a[:8, :8] = t


def rectify(t):
    if t > 0:
        return t
    return 0


def accumulate(total, t, rounds):
    for _ in range(rounds):
        total = total + t
    return total


def rows(t):
    return gk.tile.arange(len(t))


def guarded(a, t):
    if gk.threadIdx.x < 16:
        gk.tile.store(a, (0, 0), t)


def leave_early(a, t):
    if gk.grid(1) >= a.size:
        return
    gk.tile.store(a, (0, 0), t)


def break_early(t):
    for k in range(9):
        t = t * 2
        if k > gk.laneid:
            break
    return t.sum()


def own_offset(a):
    offsets = gk.local.array(2, np.int64)
    offsets[0] = gk.threadIdx.x
    return gk.tile.load(a[0], offsets[0], 8)


@gk.vectorize
def look_up(k):
    return TABLE[k]


@gk.vectorize
def triangle(n):
    total = 0
    for k in range(n):
        total += k
    return total


def refusal(function, block=32):
    @gk.kernel
    def use(a, n):
        function(a, gk.tile.load(a, (0, 0), (8, 8)), n)

    with gk.device("sanitizer"), pytest.raises(gk.CompileError) as caught:
        use[1, block](np.ones((40, 50), np.float32), 3)
    assert caught.value.filename == __file__
    return caught.value


MISTAKES = [
    (lambda a, t, n: gk.tile.zeros((8, 24), a.dtype), "powers of two, not 24", "Take 32"),
    (lambda a, t, n: gk.tile.arange(0), "powers of two, not 0", "Take 1"),
    (lambda a, t, n: gk.tile.arange(n), "must be known at compile time", "gk.Const"),
    (lambda a, t, n: gk.tile.load(a, (0, 0), a.shape), "a.shape[0] is 40", "beyond the"),
    (lambda a, t, n: gk.tile.zeros((2, 2, 2), a.dtype), "1 or 2 axes, not 3", "q[b, h]"),
    (lambda a, t, n: t[:, :, None], "1 or 2 axes, not 3", "Reduce"),
    (lambda a, t, n: gk.tile.zeros((2048, 1024), a.dtype), "more than 1048576", "smaller"),
    (lambda a, t, n: t[0, 1], "cannot be indexed", "np.where"),
    (lambda a, t, n: t[:4], "cannot be indexed or sliced", "Load the part"),
    (lambda a, t, n: assign(t, n), "an item of a (8, 8) tile of float32", "cannot change"),
    (lambda a, t, n: store_by_slice(a, t), "be assigned a (8, 8) tile", "gk.tile.store"),
    (lambda a, t, n: a[gk.tile.arange(8)], "not a (8,) tile of int32", "gk.tile."),
    (lambda a, t, n: rectify(t), "truth value of a (8, 8) tile of bool", "np.where"),
    (lambda a, t, n: max(t, 0), "not a (8, 8) tile", "np.maximum"),
    (lambda a, t, n: [x for x in t], "a (8, 8) tile", ""),  # noqa: C416
    (lambda a, t, n: print(t), "cannot print a (8, 8) tile", "t.max()"),
    (lambda a, t, n: t.to(np.float16), "no attribute 'to'", ".astype"),
    (lambda a, t, n: np.cumsum(t), "cannot call np.cumsum()", "gk.block.cumsum"),
    (lambda a, t, n: gk.tile.where(t > 0, t, 0), "gk.tile has no 'where'", "write np.where"),
    (lambda a, t, n: gk.tile.program_id(0), "gk.tile has no 'program_id'", "gk.blockIdx"),
    (lambda a, t, n: gk.tile.store(a, (0, 0), t, mask=t > 0), "argument 'mask'", "a[:n]"),
    (lambda a, t, n: gk.tile.arange(0, 8), "too many positional", "arange(n, *, dtype)"),
    (lambda a, t, n: t.max(dim=1), "argument 'dim'", "t.max(axis, *, keepdims)"),
    (lambda a, t, n: t.reshape(4, -1), "not go from (8, 8) to (4, 16)", "shared array"),
    (lambda a, t, n: t.reshape(3, -1), "of size 64 into shape (3, -1)", ""),
    (lambda a, t, n: t.squeeze(0), "size not equal to one", ""),
    (lambda a, t, n: t.sum(0)[None][1], "cannot be indexed", "np.where"),
    (lambda a, t, n: t.view(np.int8), "another size", ""),
    (lambda a, t, n: np.linalg.norm(t, 2), "only its default order", "abs(t).sum"),
    (lambda a, t, n: t * 1j, "real numbers or bools, not complex64", "a.real"),
    (lambda a, t, n: t.astype(complex), "not complex128", "a.real"),
    (lambda a, t, n: t + gk.tile.arange(4), "broadcast together with shapes (8,8) (4,)", ""),
    (lambda a, t, n: t + a[0], "cannot combine a tile with a 1-d array", "gk.tile.load"),
    (lambda a, t, n: t @ a, "needs a tile, not a 2-d array", "gk.tile.load"),
    (lambda a, t, n: t @ gk.tile.zeros((4, 8), a.dtype), "8 is not 4", ".T"),
    (lambda a, t, n: t.sum(axis=2), "axis 2 is out of bounds", ""),
    (lambda a, t, n: gk.tile.load(a, 0, 8), "1-d tile does not fit a 2-d array", "a[row]"),
    (lambda a, t, n: gk.tile.load(a, 0, (8, 8)), "needs 2 offsets, not 1", "(i, 0)"),
    (lambda a, t, n: gk.tile.load(a, (t > 0, 0), (8, 8)), "must be integers", "index -1"),
    (lambda a, t, n: gk.tile.load(a[0], gk.tile.arange(4), 8), "indices on axis 0", "each row"),
    (lambda a, t, n: gk.tile.store(a, (0, rows(t)[:, None]), t), "indices on axis 1", "column"),
    (lambda a, t, n: gk.tile.load(a, (rows(t), gk.laneid), (8, 8)), "the offset in", "gk.blockIdx"),
    (lambda a, t, n: gk.tile.load(a[gk.laneid], rows(t), 8), "the array in", "gk.blockIdx"),
    (lambda a, t, n: gk.tile.load(a[0], rows(t), 8, gk.laneid), "the fill in", "gk.blockIdx"),
    (lambda a, t, n: gk.tile.load(np.zeros(4), 0, 4), "each thread has its own", "shared"),
    (lambda a, t, n: gk.tile.store(a, (0, 0), 1.0), "needs a tile", "gk.tile.full"),
    (lambda a, t, n: gk.tile.store(TABLE, 0, t.sum(0)), "read-only", "argument"),
    (lambda a, t, n: gk.tile.atomic_add(a.view(np.int8), (0, 0), t), "of int8", "32-bit"),
    (lambda a, t, n: gk.tile.to_threads(t.sum(0)), "needs a tile of shape (32,)", "block"),
    (lambda a, t, n: look_up(gk.tile.arange(8)), "uses an array for each element", "np.where"),
    (lambda a, t, n: triangle(gk.tile.arange(8)), "range differs between elements", "np.where"),
    (lambda a, t, n: accumulate(0.0, t, n), "or a (8, 8) tile of float32", "gk.tile.full"),
    (lambda a, t, n: accumulate(t.sum(0), t, n), "a (8,) tile of float32", "one shape"),
    (lambda a, t, n: accumulate(t, np.sqrt(n), n), "a (8, 8) tile of float64", ".astype"),
    (lambda a, t, n: t * gk.threadIdx.x, "the number in this tile operation may", "from_threads"),
    (lambda a, t, n: gk.tile.load(a, (gk.grid(1), 0), (8, 8)), "the offset in", "gk.blockIdx"),
    (lambda a, t, n: gk.tile.load(a[gk.laneid], 0, 8), "the array in", "gk.blockIdx"),
    (lambda a, t, n: gk.tile.load(a[0], 0, 8, gk.atomic.add(a[1], 0, 1)), "the fill in", "atomic"),
    (lambda a, t, n: t + gk.tile.to_threads(gk.tile.arange(32)), "may differ", "from_threads"),
    (lambda a, t, n: own_offset(a), "the offset in", "local array"),
    (lambda a, t, n: guarded(a, t), "may part at the branch on line", "no test for an array"),
    (lambda a, t, n: leave_early(a, t), "may part at the branch on line", "gk.grid"),
    (lambda a, t, n: break_early(t), "may part at the loop on line", "gk.threadIdx"),
]


@pytest.mark.parametrize(("function", "problem", "hint"), MISTAKES, ids=[x[1] for x in MISTAKES])
def test_a_mistake_is_named_with_a_way_out(function, problem, hint):
    error = refusal(function)
    assert problem in error.message
    assert hint in error.hint


def test_a_ufunc_of_scipy_is_not_taken_for_numpys():
    special = pytest.importorskip("scipy.special")
    assert "math.erf" in refusal(lambda a, t, n: special.erf(t)).hint


def test_threads_that_may_part_are_shown_both_lines():
    error, first = refusal(lambda a, t, n: guarded(a, t)), inspect.getsourcelines(guarded)[1]
    assert error.message.endswith(f"on line {first + 1}")
    assert error.lineno == first + 2


def test_a_block_is_a_multiple_of_a_warp():
    assert "a multiple of 32 threads, not 48" in refusal(lambda a, t, n: None, 48).message


def test_the_exchange_with_threads_needs_a_power_of_two():
    assert "not 96" in refusal(lambda a, t, n: gk.tile.from_threads(n), 96).message


@gk.kernel(target="sanitizer")
def double(a):
    gk.tile.store(a, 0, 2 * gk.tile.load(a, 0, 8))


def test_forall_has_no_tiles():
    with pytest.raises(gk.CompileError, match="forall cannot run a kernel that uses tiles"):
        double.forall(8)(np.ones(8))


def test_every_block_gets_code_of_its_own():
    a = np.ones(8)
    for warps in range(1, 8):
        double[1, 32 * warps](a)
    assert a.tolist() == [2**7] * 8
