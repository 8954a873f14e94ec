"""NumPy's functions on small arrays: their values, dtypes and shapes."""

import itertools

import numpy as np
import pytest

import gpukern as gk
from tests.conformance.checking import checked
from tests.conformance.rows import assert_agrees, awkward, sample

pytestmark = pytest.mark.filterwarnings("ignore::gpukern.PrecisionWarning")

F32 = np.float32
TABLE = np.int16([[1, -2, 3], [0, 5, 4]])
RANKS = pytest.mark.parametrize(
    ("shape", "dtype"), [((), F32), ((3,), np.int16), ((2, 3), np.float64), ((2, 1, 3), np.uint8)]
)


def test_making_arrays(target):
    def made(v, m):
        x, k = v[0], np.int8(v[1])
        return (
            *(np.array([1, 2]), np.array([x, 1]), np.array([[x, k], [k, x]]), np.array((v, v))),
            *(np.array([True, 2.5]), np.array(v, np.int32), np.array(x), np.array(range(3))),
            *(np.float32([1, k]), np.int64(v), np.asarray([k, k]), np.array([x, 1j])),
            *(np.zeros(2), np.ones((2, 1), np.int8), np.zeros(v.shape, bool), np.zeros((0, 2))),
            *(np.full(2, k), np.full((2, 3), v), np.full((), 1.5, F32), np.eye(2), np.identity(2)),
            *(np.eye(2, 3, 1, F32), np.arange(3), np.arange(1, 2, 0.25), np.arange(len(v), 0, -2)),
            *(np.diag(v), np.diag(v[:2], -1), np.diag(m), np.diag(m, 1), np.roll(m, 1, axis=1)),
            *(np.stack([v, v + 1], axis=1), np.concatenate((v, [k])), np.concatenate([m, m], 1)),
            *(np.vstack((m, v)), np.hstack((v, 1)), np.column_stack((v, v))),
            *(np.zeros_like(m), np.ones_like(v, np.int8), np.full_like(m, 2.5), np.copy(v)),
            *(m.T.copy(), m.astype(np.int8), (v * 2).astype(bool), m.T.flatten()),
        )

    assert_agrees(made, sample((3,)), awkward(sample((2, 3), np.int32)))


@RANKS
def test_operators_and_ufuncs(target, shape, dtype):
    def applied(a, b, x):
        return (
            *(a + b, a - 1, 2.5 * a, a / (abs(b) + 1), a // 3, a % 3, a**2, +a, -b, a * x, x - a),
            *(a < b, a == 1, (a > 0) & (b != 0), ~(a >= x), a + (1, 2, 3), [1.5, 2, 3] * a),
            *(np.maximum(a, b), np.sign(b), np.floor(b / 2), np.square(a), np.isfinite(b)),
            *(np.where(a > b, a, 0), np.where(x > 0, a, b), np.clip(b, -1, 2), b.clip(max=a)),
            *(np.round(b / 4), np.logical_or(a, b), *divmod(a, 3), *np.modf(b / 2), a * TABLE),
            *(np.float32(a), np.real(b), np.imag(b), a.conj()),
        )

    operands = sample(shape, dtype), sample(shape[-1:], seed=1), sample((), np.int8, seed=2)
    assert_agrees(applied, awkward(operands[0]), *operands[1:])


def test_maths_complex_numbers_and_halves(target):
    def applied(v, z, h):
        return (
            *(np.sqrt(abs(v)), np.exp(v), np.arctan2(v, v[::-1]), 2.0**v, np.sqrt((1, 4))),
            *(z * z.conj(), abs(z), z.real + z.imag, z.sum(), np.vdot(z, z), z @ v, z.mean()),
            *(np.linalg.norm(z), h * h + 1, h.sum(), h @ h, h * v),
        )

    halves = sample((3,), np.float16)
    assert_agrees(applied, sample((3,)), sample((3,), np.complex64), halves, tolerance=1e-6)


def test_own_ufuncs_take_arrays(target):
    @gk.vectorize
    def both(x, y):
        return x + y, x * y

    assert_agrees(lambda v, m: (*both(v, m), *both(v, 2)), sample((3,)), sample((2, 3), np.int32))


@RANKS
def test_reductions_of_a_whole_array(target, shape, dtype):
    def reduced(a):
        return (
            *(a.sum(), a.prod(), a.mean(), a.min(), a.max(), a.argmin(), a.argmax(), a.any()),
            *(np.sum(a, dtype=F32), np.prod(a + 1), np.mean(a > 0), np.min(a), np.max(-a)),
            *(np.argmin(a), np.argmax(a), np.all(a), np.any(a > 9), (a > 0).sum(), a.all()),
            a.sum(keepdims=True),
        )

    assert_agrees(reduced, awkward(sample(shape, dtype)), tolerance=1e-7)


def test_reductions_along_axes(target):
    def reduced(a):
        return (
            *(a.sum(0), a.prod(axis=-1), a.mean(axis=(0, 2)), a.min(1, keepdims=True)),
            *(np.max(a, (2, 0), keepdims=True), a.argmin(2), np.argmax(a, 0, keepdims=True)),
            *(a.any(axis=1), np.all(a, axis=()), a[:0].sum(0), a[:, :0].prod(1)),
            *(sum(a), sum(a[0, 0] * 2), max(a[1, 1]), min(-a[0, :, 0]), np.bool_(any(a[0, 0] > 3))),
        )

    assert_agrees(reduced, awkward(sample((2, 4, 3))), tolerance=1e-7)


@pytest.mark.filterwarnings("ignore:Degrees of freedom")
@pytest.mark.parametrize(("shape", "dtype"), [((2, 3), F32), ((3, 40), np.uint8)])
def test_variances(target, shape, dtype):
    def spread(a):
        return (
            *(a.var(), a.std(), np.var(a, -1, ddof=1), np.std(a + 100, axis=1, keepdims=True)),
            *(a[0, :1].var(ddof=2), a[0, 0].std(), a.std(1, ddof=0.5)),
        )

    assert_agrees(spread, awkward(sample(shape, dtype)), tolerance=1e-6)


def test_products_and_clip_take_an_output(target):
    def stored(m, v):
        return np.matmul(m, m, out=m), np.matmul(m, v, v), np.clip(m, -1, 2, out=m.T)

    assert_agrees(stored, sample((3, 3)), sample((3,), seed=1))


def test_extremes_with_ties_and_nans(target):
    rows = np.array([[1, 1, 0, 0], [2, np.nan, 3, np.nan], [np.nan, -np.inf, 0, np.inf]], F32)
    assert_agrees(lambda v: (v.min(), v.max(), v.argmin(), v.argmax()), rows)


@pytest.mark.parametrize("dtype", [F32, np.int16])
def test_products(target, dtype):
    def multiplied(v, m, s):
        return (
            *(v @ v, m @ v, v[:2] @ m, m @ m.T, s @ v, s @ s.mT, m[:, :2] @ s, TABLE @ v),
            *(np.dot(v, v), m.dot(v), np.dot(s, m.T), np.dot(m.T, s), np.dot(2, v), np.vdot(m, m)),
            *(np.cross(v, v[::-1]), np.cross(m, v), np.cross(v, (1, 0, 0)), np.outer(v, m)),
            *(np.trace(m), m.trace(1), np.trace(s, 0, 1, 2), np.matmul(m, v), (m > 0) @ (v > 0)),
            (1, 2) @ m,
        )

    operands = sample((3,), dtype), sample((2, 3), seed=1), sample((4, 2, 3), dtype, seed=2)
    assert_agrees(multiplied, operands[0], awkward(operands[1]), operands[2])


@pytest.mark.filterwarnings("ignore:Arrays of 2-dimensional vectors")
@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) >= "2.5.0", reason="needs NumPy before 2.5")
def test_cross_product_in_the_plane(target):
    assert_agrees(lambda v: (np.cross(v[:2], v[1:]), np.cross(v[:2], v)), sample((3,)))


def test_norms(target):
    def measured(v, m):
        norm = np.linalg.norm
        return (
            *(norm(v), norm(v, 1), norm(v, np.inf), norm(v, -np.inf), norm(v, 0), norm(v, 3)),
            *(norm(m), norm(m, "fro"), norm(m, 1), norm(m, -1), norm(m, np.inf), norm(m[None])),
            *(norm(m, axis=0), norm(m, 1, 1, True), norm(m, 1, (1, 0)), norm((3, 4))),
        )

    assert_agrees(measured, sample((3,)), sample((2, 3), np.int8), tolerance=1e-6)


def test_views(target):
    def viewed(a, f):
        return (
            *(a.reshape(4, 3), a.reshape((-1, 2)), np.reshape(a, 12), a.ravel(), np.ravel(a[1])),
            *(a[:, ::-1].reshape(2, 2, 3, 1), f.reshape(2, 2, 3), f[:, :1].reshape(-1)),
            *(a.swapaxes(0, 2), np.swapaxes(a, -1, 1), np.transpose(a, (1, 0, 2)), np.transpose(f)),
            *(np.moveaxis(a, 0, -1), np.expand_dims(f, 1), np.squeeze(a[:1]), f[:1].squeeze(0)),
            *(np.flip(a, 1), np.flip(f), a.diagonal(0, 1, 2), np.diagonal(f, -1), (f + 1).T[1]),
            *(a[0, 1][[2, 0]], f[np.array([[3], [-4]])], a[1, 0, np.argmax(f, 0) % 3], TABLE[[1]]),
            np.array([np.size(a), np.ndim(f), np.size(f, 1), len(f * 2), *(a + 1).shape]),
        )

    assert_agrees(viewed, sample((2, 2, 3)), awkward(sample((4, 3), np.int16)))


def test_stores_through_reshaped_views(target):
    @checked
    def change(a, long):
        i = gk.grid(1)
        a[i].reshape(2, 3).T[1] = 7, 8
        np.ravel(a)[6 * i] = -1
        long[i].reshape(-1, 4, 5)[:, 1, 2] += 100

    change.forall(3)(sample((6,)), sample((40,)))


def test_a_reshape_that_numpy_would_copy_is_refused(target):
    @gk.kernel
    def first(a, out):
        out[0] = a.reshape(-1)[1]

    with pytest.raises(ValueError, match=r"NumPy would copy here.*write \.copy\(\)"):
        first[1, 1](np.zeros((20, 30), F32).T, np.zeros(1, F32))


def test_conversions_that_change_nothing_give_the_same_array(target):
    def changed(v):
        w = v * 1
        np.asarray(w)[0] += 1
        np.float32(w)[1] += 2
        w.conj()[2] += 3
        w.astype(F32, copy=False)[0] += 4
        np.real(w)[1] += 5
        (+w)[2] += 6
        return w, np.subtract(v, w, out=v + 1)

    assert_agrees(changed, sample((3,)))


def test_a_generator_feeds_an_array(target):
    @gk.kernel
    def squares(out):
        out[:] = np.array(k * k for k in range(len(out)))

    out = np.zeros(4)
    squares[1, 1](out)
    np.testing.assert_array_equal(out, np.arange(4) ** 2)


def test_unpacking_and_loops(target):
    def scalar(x, y, z):
        return x * y - z

    def taken_apart(v, m):
        x, y, z = v * 2
        (first, *_), second = m
        total = np.zeros(3, F32)
        for k, row in enumerate(m + 1):
            total += k * row
        for k in range(len(v)):
            total[k] -= v[-1 - k]
        weights = np.array([k * each for k, each in enumerate(v)])
        return (
            x,
            y + z,
            first,
            second,
            total,
            weights,
            scalar(*v),
            tuple(v)[1],
            np.array(m.tolist()),
        )

    assert_agrees(taken_apart, sample((3,)), sample((2, 3), seed=1))


def test_indices_that_are_known_only_at_run_time(target):
    def indexed(v, at):
        w, k = v * 2, at[0] % 3
        w[k] += 10
        m = np.outer(w, v)
        m[:, k] = m[k - 1]
        return w, m, w[w.argmax()], (v + 1)[k], TABLE[k % 2] * v

    assert_agrees(indexed, sample((3,)), sample((1,), np.int32))


def test_updates_in_place(target):
    def updated(v, m, k):
        v += 1
        v *= m[0]
        v[1:] -= v[:-1]
        v /= np.array([2, 4, 8])
        m[:, :2] = m[:, 1:]
        m += m[::-1]
        m[...] = m[1], m[0]
        square = np.outer(v, v)
        square @= square.T
        k <<= 1
        k |= 1
        np.add(k, k[::-1], out=k)
        np.negative(v, m[1])
        return square, k.copy()

    assert_agrees(updated, awkward(sample((3,))), sample((2, 3), seed=1), sample((3,), np.int8))


def test_a_tuple_of_rows_is_read_first_only_if_it_is_broadcast(target):
    def stored(m, stack, n, v):
        m[...] = m[1], m[0]
        stack[...] = stack[0, 1], stack[0, 0]
        n[...] = n[1, :1], n[0, :1]
        v[...] = v[1, ...], v[0, ...]
        return (m,)

    shapes = (2, 3), (2, 2, 3), (2, 3), (2,)
    assert_agrees(stored, *(sample(shape, seed=seed) for seed, shape in enumerate(shapes)))


def test_a_column_is_read_before_the_row_that_it_crosses_is_stored(target):
    @gk.kernel
    def cross(m):
        m[1] = m[:, 2]

    m, expected = np.arange(9).reshape(3, 3), np.arange(9).reshape(3, 3)
    expected[1] = expected[:, 2].copy()  # without the copy, NumPy 2.4 gives [2, 8, 8]
    cross[1, 1](m)
    assert m.tolist() == expected.tolist()


def test_slices_of_constant_length(target):
    @checked
    def windows(a, starts, out):
        i = gk.grid(1)
        k = starts[i]
        out[i, 0] = a[k : k + 3] * a[3 * i : 3 * (i + 1)]
        out[i, 1] = np.cross(a[starts[i] : starts[i] + 6 : 2], a[k + 3 : k : -1])
        out[i, 2] = np.cross(a[-3:], a[1:4])

    a, out = np.arange(1, 41, dtype=F32) ** 2, np.zeros((2, 3, 3), F32)
    windows.forall(2)(a, np.int32([5, 30]), out)
    with pytest.raises(ValueError, match="of length 3, but its length is 2: the array's end cuts"):
        windows.kernel.forall(2)(a, np.int32([5, 38]), out)


def test_a_plain_copy_between_slices_may_be_cut_short(target):
    @checked
    def copy(a, k):
        scratch = gk.local.array(20, F32)
        scratch[:] = -1
        a[k : k + 3] = scratch[k : k + 3]

    copy[1, 1](np.zeros(20, F32), 18)


def test_record_fields(target):
    @checked
    def step(bodies):
        body = bodies[gk.grid(1)]
        body["x"] += body["m"] * (body["F"] @ body["x"])
        body["F"] = np.outer(body["x"], (1, 2))

    bodies = np.zeros(3, [("m", np.int8), ("x", F32, 2), ("F", F32, (2, 2))])
    bodies["m"], bodies["x"], bodies["F"] = 2, sample((2,)), sample((2, 2))
    step.forall(3)(bodies)


def test_arrays_that_are_made_follow_default_float(target):
    def made(v):
        return np.zeros(2), np.eye(2), np.array([0.5]), v / 2, v.mean(), np.linalg.norm(v)

    @gk.kernel(default_float=F32)
    def check(v, out):
        out[:] = [each.dtype == F32 for each in made(v)]

    out = np.zeros(6, bool)
    check[1, 1](np.arange(3), out)
    assert out.all()


def test_atomics_take_small_arrays(target):
    @gk.kernel
    def scatter(v, grid, counts, old):
        p = gk.grid(1)
        for i, j in np.ndindex(2, 2):
            gk.atomic.add(grid, (i, p % 2 + j), (i + 1) * v[p])
        gk.atomic.max(counts, ..., (p, -p))
        old[p] = gk.atomic.exch(v, p, np.zeros(3)) + gk.atomic.load(v, p)

    v = np.arange(120, dtype=F32).reshape(40, 3)
    grid, counts, old = np.zeros((2, 3, 3), F32), np.int32([0, -50]), np.zeros_like(v)
    expected, before = grid.copy(), v.copy()
    for p, i, j in itertools.product(range(40), range(2), range(2)):
        expected[i, p % 2 + j] += (i + 1) * v[p]
    scatter.forall(40)(v, grid, counts, old)
    np.testing.assert_array_equal(grid, expected)
    np.testing.assert_array_equal(old, before)
    assert counts.tolist() == [39, 0]


def test_warps_and_blocks_take_small_arrays(target):
    @gk.kernel
    def combine(v, out):
        t = gk.threadIdx.x
        shifted, number = gk.warp.shuffle_xor((v[t], t), 1)
        out[t] = gk.warp.sum(v[t]), gk.block.max(-v[t]), gk.block.cumsum(v[t]), shifted + number

    v, out = np.arange(128, dtype=F32).reshape(64, 2), np.zeros((64, 4, 2), F32)
    combine[1, 64](v, out)
    partner = np.arange(64) ^ 1
    np.testing.assert_array_equal(out[:, 0], v.reshape(2, 32, 2).sum(1).repeat(32, 0))
    np.testing.assert_array_equal(out[:, 1], np.tile(-v[0], (64, 1)))
    np.testing.assert_array_equal(out[:, 2], v.cumsum(0))
    np.testing.assert_array_equal(out[:, 3], v[partner] + partner[:, None])


def test_the_block_sizes_a_shared_array(target):
    @gk.kernel
    def reverse(v):
        t, rows = gk.threadIdx.x, gk.shared.array((gk.blockDim.x, v.shape[1]), F32)
        rows[t] = v[t]
        gk.syncthreads()
        v[t] = rows[-1 - t]

    for threads in range(1, 7):  # more than get code of their own otherwise
        v = np.arange(2 * threads, dtype=F32).reshape(-1, 2)
        expected = v[::-1].copy()
        reverse[1, threads](v)
        np.testing.assert_array_equal(v, expected)


def test_dynamic_shared_memory_is_reshaped(target):
    @gk.kernel
    def rotate(v):
        t, rows = gk.threadIdx.x, gk.shared.array(0, F32).reshape(-1, 3)
        rows[t] = 2 * v[t]
        gk.syncthreads()
        v[t] = np.cross(rows[t - 1], rows[t])

    v = sample((3,))
    expected = 4 * np.cross(np.roll(v, 1, 0), v)
    rotate[1, 3, 0, v.nbytes](v)
    np.testing.assert_array_equal(v, expected)


def test_each_launch_is_tested_for_its_extents(target):
    def measured(v):
        if len(v) == 3:
            return (np.cross(v, (0, 0, 1)),)
        return (v[::-1] - v.sum(),)

    for length in 3, 2, 1, 3, 16, 0, 2:
        assert_agrees(measured, sample((length,)))


def test_small_arrays_print_as_lists(target, capsys):
    @gk.kernel
    def show(m):
        print((m / 2).tolist(), f"{m[0].astype(np.int8).tolist()}")

    show[1, 1](np.float32([[1, 2], [3, 4]]))
    gk.synchronize()
    assert capsys.readouterr().out == "[[0.5, 1.0], [1.5, 2.0]] [1, 2]\n"
