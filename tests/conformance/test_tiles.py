"""Tiles on every target, against NumPy. Each kernel covers many cases, to keep compiles few."""

import dataclasses
import math

import numpy as np
import pytest

import gpukern as gk
from benchmarks.kernels import tiles as kernels
from gpukern.ir import reference
from tests.conformance.checking import assert_same

pytestmark = pytest.mark.usefixtures("target")


def normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def integers(*shape, dtype=np.int32, low=-9, high=10, seed=0):
    return np.random.default_rng([seed, *shape]).integers(low, high, shape).astype(dtype)


def scattered(array):
    """The same elements, at strides that are odd, and negative along the first axis."""
    view = np.zeros([3 * length + 1 for length in array.shape], array.dtype)
    view = view[(slice(-2, None, -3), *[slice(1, None, 3)] * (array.ndim - 1))]
    view[...] = array
    return view


def assert_close(actual, expected, tolerance=1e-5):
    np.testing.assert_allclose(actual.astype(float), expected, rtol=tolerance, atol=tolerance)


def window(array, offset, shape, fill):
    """What a load gives, element by element."""
    tile = np.full(shape, fill, array.dtype)
    for index in np.ndindex(shape):
        at = tuple(start + step for start, step in zip(offset, index, strict=True))
        if all(0 <= k < length for k, length in zip(at, array.shape, strict=True)):
            tile[index] = array[at]
    return tile


def bfloat16():
    return pytest.importorskip("ml_dtypes").bfloat16


# The kernels that users write first


@pytest.mark.parametrize(
    ("dtype", "block", "layout"),
    [
        ("float32", 128, np.asarray),
        ("float32", 96, scattered),
        ("float16", 128, np.asarray),
        ("float16", 32, np.asfortranarray),
        ("bfloat16", 96, scattered),
    ],
)
def test_a_matrix_product(dtype, block, layout):
    dtype = bfloat16() if dtype == "bfloat16" else dtype
    for m, k, n in (70, 45, 37), (64, 64, 64):
        a, b = layout(normal(m, k, dtype=dtype)), layout(normal(k, n, dtype=dtype, seed=1))
        c = layout(np.full((m, n), np.nan, np.float32))
        kernels.matmul[(-(-m // 64), -(-n // 32)), block](a, b, c, 64, 32, 16)
        assert_close(c, a.astype(float) @ b.astype(float), 2e-5)


@pytest.mark.parametrize(("dtype", "block", "tolerance"), [("f4", 96, 1e-5), ("f2", 128, 4e-3)])
def test_causal_attention(dtype, block, tolerance):
    q, k, v = (normal(2, 75, 2, 24, dtype=dtype, seed=n).transpose(0, 2, 1, 3) for n in range(3))
    out = np.zeros(q.shape, dtype)
    kernels.attention[(3, 2, 2), block](q, k, v, out, 32, 16, 32)
    scores = q.astype(float) @ k.astype(float).mT / math.sqrt(24)
    weights = np.exp(np.where(np.tri(75, dtype=bool), scores, -np.inf))
    assert_close(out, weights / weights.sum(-1, keepdims=True) @ v.astype(float), tolerance)


def test_softmax():
    x, out = 30 * normal(5, 200), np.zeros((5, 200), np.float32)
    kernels.softmax[5, 96](x, out, 256)
    e = np.exp(x.astype(float))
    assert_close(out, e / e.sum(1, keepdims=True))


def test_layer_norm():
    x, out = normal(5, 100, dtype=np.float16), np.zeros((5, 100), np.float16)
    gain, bias = normal(2, 100)
    kernels.layer_norm[5, 32](x, gain, bias, out, 1e-5, 128)
    x = x.astype(float)
    centred = x - x.mean(1, keepdims=True)
    assert_close(out, centred / np.sqrt(x.var(1, keepdims=True) + 1e-5) * gain + bias, 2e-3)


# Loads and stores

OFFSETS = [(0, 0), (-3, 2), (6, -5), (9, 11), (11, 0), (-8, -16), (2**63 - 1, 1), (1, -(2**63))]


@pytest.mark.parametrize(
    ("dtype", "block"), [("float32", 32), ("int8", 96), ("bool", 128), ("uint64", (16, 2, 2))]
)
def test_a_load_gives_the_fill_beyond_every_edge(dtype, block):
    @gk.kernel
    def cut(a, offsets, fill, out, rows):
        n = gk.blockIdx.x
        i, j = offsets[n, 0], offsets[n, 1]
        gk.tile.store(out[n], (0, 0), gk.tile.load(a, (i, j), (8, 16), fill))
        gk.tile.store(rows[n], 0, gk.tile.load(a[:, 2], i, 4))

    a = scattered(integers(11, 13, dtype=dtype, low=0, high=2 if dtype == "bool" else 99))
    out, rows = np.zeros((len(OFFSETS), 8, 16), dtype), np.ones((len(OFFSETS), 4), dtype)
    cut[len(OFFSETS), block](a, np.array(OFFSETS), 7, out, rows)
    assert_same(out, [window(a, offset, (8, 16), 7) for offset in OFFSETS])
    assert_same(rows, [window(a[:, 2], offset[:1], (4,), 0) for offset in OFFSETS])


def test_a_store_converts_and_stops_at_every_edge():
    @gk.kernel
    def paste(a, offsets, out, nothing):
        n = gk.blockIdx.x
        t = gk.tile.load(a, (0, 0), (8, 16)) + gk.tile.load(nothing, (0, 0), (8, 16))
        gk.tile.store(out[n, 1:-1, 1:-1], (offsets[n, 0], offsets[n, 1]), t)

    a, out = 50 * normal(8, 16), np.full((len(OFFSETS), 13, 15), -1, np.int16)
    expected = out.copy()
    paste[len(OFFSETS), 96](a, np.array(OFFSETS), out, np.zeros((0, 5), np.float32))
    for plane, (i, j) in zip(expected, OFFSETS, strict=True):
        plane[1:-1, 1:-1] = window(a.astype(np.int16), (-i, -j), (11, 13), -1)
    assert_same(out, expected)


def test_blocks_add_overlapping_tiles_atomically():
    @gk.kernel
    def spread(a, totals, counts):
        n = gk.blockIdx.x
        gk.tile.atomic_add(totals, (n - 1, n), gk.tile.load(a, (0, 0), (4, 8)))
        gk.tile.atomic_add(counts, n, gk.tile.arange(4))

    a, totals, counts = integers(4, 8, dtype="f4"), np.ones((6, 9), "f4"), np.zeros(7, np.int32)
    spread[6, 96](a, totals, counts)
    assert_same(totals, 1 + sum(window(a, (1 - n, -n), (6, 9), 0) for n in range(6)))
    assert_same(counts, np.convolve(np.ones(6), np.arange(4))[:7])


@pytest.mark.parametrize(("dtype", "block"), [("float16", 96), ("int64", (16, 2, 2))])
def test_tiles_of_indices_gather(dtype, block):
    @gk.kernel
    def pick(a, indices, out, points):
        for n in range(len(indices)):
            k = gk.tile.load(indices[n], (0, 0), (8, 16))
            rows, columns = k.max(1), k.min(0) + 2
            gk.tile.store(out[n, 0], (0, 0), gk.tile.load(a, (rows, n - 1), (8, 16), 7))
            gk.tile.store(out[n, 1], (0, 0), gk.tile.load(a, (5, columns), (8, 16), 7))
            gk.tile.store(out[n, 2], (0, 0), gk.tile.load(a, (rows, k), (8, 16), 7))
            gk.tile.store(out[n, 3], (0, 0), gk.tile.load(a[2], k, (8, 16), 7))
            gk.tile.store(points[n], 0, gk.tile.load(a, (rows, gk.tile.arange(8)), 8, 7))

    a, indices = scattered(integers(11, 13, dtype=dtype)), integers(2, 8, 16, low=-3, high=12)
    out, points = np.zeros((2, 4, 8, 16), dtype), np.zeros((2, 8), dtype)
    pick[1, block](a, indices, out, points)
    padded = np.pad(a, (0, 16), constant_values=7)  # A negative index finds the padding too.
    for n, k in enumerate(indices):
        rows, columns = k.max(1)[:, None], k.min(0) + 2
        keys = (rows, np.arange(16) + n - 1), (np.arange(5, 13)[:, None], columns), (rows, k)
        assert_same(out[n], [padded[key] for key in (*keys, (2, k))])
        assert_same(points[n], padded[k.max(1), np.arange(8)])


def test_tiles_of_indices_scatter():
    @gk.kernel
    def place(a, order, labels, out, counts, again):
        t, rows = gk.tile.load(a, (0, 0), (8, 16)), gk.tile.load(order, 0, 8, fill=-1)
        gk.tile.store(out, (rows, -2), t)
        gk.tile.store(again, (0, 0), gk.tile.load(out, (rows, -2), (8, 16)))
        gk.tile.atomic_add(counts, gk.tile.load(labels, (0, 0), (8, 16)), t)

    a, order, labels = integers(8, 16), np.array([4, 99, 0, 6, -1, 2]), integers(8, 16, seed=1)
    out, counts, again = np.ones((7, 11), np.float32), np.zeros(5, np.int32), np.ones_like(a)
    expected, kept, moved = out.copy(), np.zeros_like(a), [0, 2, 3, 5]
    place[1, 96](a, order, labels, out, counts, again)
    expected[order[moved]] = kept[moved, 2:13] = a[moved, 2:13]
    assert_same(out, expected)
    assert_same(again, kept)
    assert counts.tolist() == [a[labels == k].sum() for k in range(5)]


@pytest.mark.parametrize("block", [32, 96])
def test_accesses_of_tiles_and_of_threads_see_each_other_with_no_barrier(block):
    @gk.kernel
    def relay(a, scratch, out):
        t, shared = gk.threadIdx.x, gk.shared.array((8, 16), np.int32)
        for k in range(t, 128, gk.blockDim.x):
            shared[k // 16, k % 16] = a[k]
        gk.tile.store(scratch, (0, 0), gk.tile.load(shared.T, (0, 0), (16, 8)))
        for _ in range(3):
            gk.tile.store(scratch, (0, 0), gk.tile.load(scratch[::-1], (0, 1), (16, 8)) + 1)
        gk.tile.store(shared, (0, 0), gk.tile.load(scratch.T, (0, 0), (8, 16)))
        for k in range(t, 128, gk.blockDim.x):
            out[k] = shared[7 - k // 16, k % 16] + scratch[k % 16, k // 16]
        gk.tile.store(scratch, (0, 0), gk.tile.zeros((16, 8), np.int32))

    a, scratch, out = integers(128), np.zeros((16, 8), np.int32), np.zeros(128, np.int32)
    relay[1, block](a, scratch, out)
    expected = a.reshape(8, 16).T
    for _ in range(3):
        expected = window(expected[::-1], (0, 1), (16, 8), 0) + 1
    assert_same(out, (expected.T[::-1] + expected.T).ravel())
    assert not scratch.any()


def test_a_load_sees_what_threads_wrote_after_their_own_barrier_and_keeps_its_values():
    @gk.kernel
    def reverse(work, out, sign):
        t = gk.threadIdx.x
        if sign > 0:
            gk.syncthreads()
            work[t] = t
        else:
            gk.syncthreads()
            work[t] = -t
        written, read = gk.shared.array(0, np.int32), gk.shared.array(0, np.int32)
        gk.tile.store(written, 0, gk.tile.load(work[::-1], 0, 128))
        kept = gk.tile.load(read, 0, 128)
        gk.tile.store(written, 0, gk.tile.zeros(128, np.int32))
        gk.tile.store(out, 0, kept + 1)

    work, out = np.zeros((2, 128), np.int32)
    reverse[1, 128, 0, 512](work, out, 1)
    assert_same(out, np.arange(128, 0, -1, dtype=np.int32))


def test_the_last_block_to_finish_loads_what_the_others_stored():
    @gk.kernel
    def total(a, parts, finished, out):
        n, ticket = gk.blockIdx.x, gk.shared.array(1, np.int32)
        gk.tile.store(parts[n], 0, gk.tile.load(a[n], 0, 128))
        if gk.threadIdx.x == 0:
            gk.threadfence()
            ticket[0] = gk.atomic.add(finished, 0, 1)
            gk.threadfence()
        gk.syncthreads()
        if ticket[0] == len(a) - 1:
            gk.tile.store(out, 0, gk.tile.load(parts, (0, 0), (32, 128)).sum(axis=0))

    a, out = integers(24, 128), np.zeros(128, np.int32)
    total[24, 128](a, np.zeros_like(a), np.zeros(1, np.int32), out)
    assert_same(out, a.sum(axis=0, dtype=np.int32))


# Operations. Each function below runs on tiles in a kernel, and on arrays in NumPy.


def compare(function, *arrays, block=96, tolerance=0, on_arrays=None):
    """The function's results must have NumPy's values, shapes and dtypes."""
    with np.errstate(all="ignore"):
        expected = [np.asarray(each) for each in (on_arrays or function)(*arrays)]
    shapes, layouts = tuple(a.shape for a in arrays), tuple((x.shape, x.dtype) for x in expected)

    @gk.kernel
    def run(inputs, outputs):
        given = [
            gk.tile.load(inputs[n], (0,) * len(shapes[n]), shapes[n])
            for n in gk.static(range(len(shapes)))
        ]
        results = function(*given)
        for n in gk.static(range(len(layouts))):
            shape, dtype = layouts[n]
            assert results[n].dtype == dtype, f"the dtype of result {n}"
            if shape:
                assert results[n].shape == shape, f"the shape of result {n}"
                gk.tile.store(outputs[n], (0,) * len(shape), results[n])
            else:
                outputs[n][0] = results[n]

    outputs = tuple(np.zeros(each.shape or 1, each.dtype) for each in expected)
    run[1, block](arrays, outputs)
    for n, (actual, wanted) in enumerate(zip(outputs, expected, strict=True)):
        if tolerance and wanted.dtype.kind == "f":
            np.testing.assert_allclose(actual, wanted, tolerance, tolerance, err_msg=f"result {n}")
        else:
            assert_same(actual.reshape(wanted.shape), wanted, label=f"result {n}")


def test_arithmetic_on_floats():
    def function(x, y, h):
        exact = x + y, 2 - x, x / y, -x, abs(x), x**2, x // y, x % 0.75, np.floor(x), np.sign(x)
        maths = np.exp(x), np.tanh(x), np.log(abs(y)), abs(x) ** y, np.sqrt(x), np.logaddexp(x, y)
        choices = np.maximum(x, y), np.where(x > y, x, 0), np.clip(x, -1, 1), np.isnan(x), x <= 0
        halves = h * h, h + x, h.astype(np.float32), np.float16(x), np.zeros_like(h), h > 0
        return *exact, *maths, *choices, *halves

    x = normal(8, 16)
    x[0, :3] = np.nan, np.inf, -0.0
    compare(function, x, normal(16), normal(8, 1, dtype=np.float16), tolerance=2e-6)


def test_arithmetic_on_integers():
    def function(a, b, small):
        division = a // b, a % b, *divmod(a, 4), a ** abs(b), np.gcd(a, b), a**0
        bits = a << 3, a >> 1, a & b, ~a, (a > 0) & (b < 0), ~(a == b)
        return *division, *bits, a - small, a * np.int64(2**40), small.astype(bool), a.astype("u1")

    b = integers(4, 32, seed=1)
    compare(function, integers(4, 32), b + (b == 0), integers(32, dtype=np.int8), block=32)


def test_functions_of_numbers_apply_to_each_element():
    @gk.vectorize
    def steps(n):
        count = np.int32(0)
        while n > 1:
            n = n // 2 if n % 2 == 0 else 3 * n + 1
            count += 1
        return count

    @gk.vectorize
    def share(a, b):
        if b == 0:
            return a
        return a // b

    def gelu(x):
        return 0.5 * x * (1 + math.erf(x / math.sqrt(2)))

    def function(x, n):
        return gelu(x), gk.rsqrt(abs(x)), gk.fma(x, x, 1), steps(n), share(7 * n, n % 3), gk.popc(n)

    def on_arrays(x, n):
        floats = 0.5 * x * (1 + reference.erf(x / math.sqrt(2))), abs(x) ** -0.5, x * x + 1
        counts = np.int32([steps.__wrapped__(each) for each in n])
        return *floats, counts, 7 * n // np.maximum(n % 3, 1), np.bitwise_count(n).astype(np.int64)

    compare(function, normal(64), np.arange(64, dtype="i4"), tolerance=2e-6, on_arrays=on_arrays)


def test_random_numbers_are_those_of_threads():
    @gk.kernel
    def draw(out):
        gk.tile.store(out[0], 0, gk.random.uniform(5, 100 + gk.tile.arange(32)))
        out[1, gk.threadIdx.x] = gk.random.uniform(5, 100 + gk.threadIdx.x)

    draw[1, 32](out := np.zeros((2, 32), np.float32))
    assert_same(out[0], out[1])
    assert len(set(out[0])) == 32


def test_shapes_and_broadcasting():
    def function(m, row, column):
        outer = column[:, None] * row[None, :]
        views = m.T, row[None], row[..., None].T, np.transpose(m, (0, 1)), np.expand_dims(row, 1)
        top, whole = m.max(1, keepdims=True), m.min(keepdims=True)
        thin = top[:, 0], top.squeeze(), top.reshape(1, -1), np.ravel(top), whole[0, -1]
        views += *thin, m.mT, np.swapaxes(m, 1, -1), np.outer(top, row), m.view(np.uint32)
        return *views, outer, m + row, m.T + column, (m + outer).T * 2, m - m.max(1)[:, None]

    compare(function, integers(4, 64), integers(64), integers(4), block=128)


@pytest.mark.parametrize("block", [32, 96, 128])
def test_reductions_of_floats(block):
    def function(x, holes, h):
        sums = x.sum(), x.sum(0), np.sum(x, axis=-1, keepdims=True), x.mean(1), x.prod(axis=0)
        spreads = x.var(1), np.std(x, 0, ddof=1), x.var(keepdims=True), h.sum(), h.max(0)
        spreads += np.linalg.norm(x), np.linalg.norm(x, 2, 1, True), np.linalg.norm(x > 0, axis=0)
        extremes = x.min(), holes.max(1), np.min(holes, 0, keepdims=True), holes.max()
        return *sums, *spreads, *extremes, x.argmax(), holes.argmin(1), np.argmax(holes, 0)

    holes = normal(16, 8)
    holes[3, 5] = holes[3, 6] = holes[9, 5] = np.nan
    compare(function, normal(8, 64), holes, integers(2, 2, dtype="f2"), block=block, tolerance=1e-5)


def test_reductions_of_integers_and_bools():
    def function(a, v):
        votes = (a > 120).any(1), (a > -120).all(0), np.any(v), v.all(), (a > 0).max(0)
        totals = a.sum(), a.sum(1, np.int16), (a > 0).sum(0), v.sum(), v.prod(keepdims=True)
        return *votes, *totals, a.min(1), v.max(), a.argmax(1), (a > 0).argmin(0)

    compare(function, integers(32, 16, dtype="i1", low=-128, high=128), np.uint8([3, 200, 0, 9]))


def test_products():
    def function(a, b, v, small, whole):
        vectors = a @ v, v @ b, np.dot(v, v), v[:, None] @ v[None, :]
        chained = np.matmul(a, b) @ a, a.T.dot(a) + 1, a @ b - b.T @ a.T
        return *vectors, *chained, small @ small.T, whole @ whole, (whole > 5) @ (whole > 5)

    def on_arrays(a, b, v, small, whole):
        return function(a, b, v, small.astype(np.int32), whole)

    floats = (integers(*shape, dtype=np.float32) for shape in ((2, 8), (8, 2), (8,)))
    small = integers(16, 32, dtype=np.int8, low=-128, high=128)
    compare(function, *floats, small, integers(4, 4, dtype=np.int64), on_arrays=on_arrays)


def test_a_check_holds_for_each_element():
    @gk.vectorize
    def root(x):
        assert x >= 0, f"{x} is negative"
        return x

    @gk.kernel
    def divide(a, b):
        gk.tile.store(a, 0, root(gk.tile.load(a, 0, 64)) // gk.tile.load(b, 0, 64, fill=1))

    a, b = np.arange(50), np.full(50, 2)
    divide[1, 32](a, b)
    assert_same(a, np.arange(50) // 2)
    b[41] = 0
    with pytest.raises(ZeroDivisionError):
        divide[1, 32](a, b)
    a[[37, 45]] = -4, -6
    with pytest.raises(AssertionError, match="-4 is negative"):
        divide[1, 32](a, b)


# Control flow, and threads


def test_blocks_go_their_own_ways():
    def step(pair, t):
        return pair[1], pair[0] + t

    def walk(load, zeros, length, n):
        pair = zeros, zeros + 1
        for k in range(0, length, 16):
            t = load(k)
            if t.max() > 90:
                break
            if k == 16:
                continue
            pair = step(pair, t)
        result = pair[0] if n % 2 else pair[1]
        while result.sum() > 40:
            result //= 2
        if n == 2:
            result = -result
        return result

    @gk.kernel
    def run(a, lengths, out):
        n = gk.blockIdx.x
        if lengths[n] < 0:
            return
        zeros = gk.tile.zeros(16, a.dtype)
        gk.tile.store(out[n], 0, walk(lambda k: gk.tile.load(a[n], k, 16), zeros, lengths[n], n))

    a, lengths = integers(6, 100, low=0), np.array([100, 0, 70, -1, 100, 33])
    a[4, 50] = 99
    run[6, 96](a, lengths, out := np.full((6, 16), 77, np.int32))
    for n, row in enumerate(a):
        zeros = np.zeros(16, np.int32)
        expected = walk(lambda k: window(row, (k,), (16,), 0), zeros, lengths[n], n)
        assert_same(out[n], zeros + 77 if n == 3 else expected)


@dataclasses.dataclass
class Moments:
    total: gk.tile.Tile
    peak: gk.tile.Tile

    def take(self, t):
        self.total += t
        self.peak = np.maximum(self.peak, t)


def test_dataclasses_and_tuples_hold_tiles():
    @gk.kernel
    def summarise(a, out):
        moments = Moments(gk.tile.zeros(8, a.dtype), gk.tile.full(8, -99, a.dtype))
        for row in a:
            moments.take(gk.tile.load(row, 0, 8))
        n = gk.blockIdx.x
        gk.tile.store(out[n], 0, (moments.total, moments.peak)[n])

    a, out = integers(20, 7), np.zeros((2, 7), np.int32)
    summarise[2, 32](a, out)
    assert_same(out, [a.sum(0), a.max(0)])


@pytest.mark.parametrize("block", [(32, 1), (16, 8)])
def test_threads_and_tiles_exchange_values(block):
    @gk.kernel
    def mix(a, out):
        n, rank = gk.blockIdx.x, gk.threadIdx.y * gk.blockDim.x + gk.threadIdx.x
        own = a[n, rank]
        for _ in range(rank % 3):
            own += 1
        t = gk.tile.from_threads(own)
        below = (t[None, :] < t[:, None]).sum(axis=1)
        count = gk.tile.to_threads(below + gk.block.max(own))
        if rank % 5:
            out[n, rank] = count + t.size

    size = math.prod(block)
    a, out = integers(3, size), np.zeros((3, size), np.int64)
    mix[3, block](a, out)
    own = a + np.arange(size) % 3
    counts = (own[:, None, :] < own[:, :, None]).sum(2) + own.max(1, keepdims=True)
    assert_same(out, np.where(np.arange(size) % 5, counts + size, 0))
