"""Gradients through tiles in forward mode, reverse mode and both at once, against PyTorch's."""

import math
import re

import numpy as np
import pytest

import gpukern as gk
import gpukern.numpy as xp
from benchmarks.kernels import tiles as kernels
from gpukern import tile
from tests.gradients.pulling import Pulled, interpreted
from tests.needs import need_module

torch = need_module("torch")
pad = torch.nn.functional.pad

pytestmark = pytest.mark.usefixtures("target")


def normal(*shape, seed=0, dtype=np.float64):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def check(kernel, configuration, reference, *inputs, more=(), tolerance=1e-9, modes="rfs"):
    """Compares `kernel(*inputs, out, *more)` with a reference, in reverse, forward and both."""
    if gk.device().target != "sanitizer":  # Each mode takes a second or two to compile.
        modes = "r"
    kernel = kernel if isinstance(kernel, gk.Kernel) else gk.kernel(kernel)
    tensors = tuple(torch.tensor(np.asarray(each, float)) for each in inputs)
    shape, dtype = tuple(reference(*tensors).shape), inputs[0].dtype
    weights, positions = normal(*shape, seed=1, dtype=dtype), tuple(range(len(inputs)))
    tangents = [normal(*np.shape(x), seed=2, dtype=np.asarray(x).dtype)[()] for x in inputs]
    directions = tuple(torch.tensor(np.asarray(each, float)) for each in tangents)

    def loss(*arguments):
        out = gk.zeros(shape, dtype)
        kernel[configuration](*arguments, out, *more)
        return (xp.sin(out) * weights).sum()

    def expected(*arguments):
        return (reference(*arguments).sin() * torch.tensor(weights.astype(float))).sum()

    def assert_close(found, wanted):
        for each, right in zip(found, wanted, strict=True):
            assert right.isfinite().all()
            margin = tolerance * max(right.abs().max().item(), 1e-3)
            np.testing.assert_allclose(np.asarray(each, float), right, rtol=0, atol=margin)

    gradients, curvatures = (
        each(expected, tensors, *given)[1]
        for each, given in (
            (torch.autograd.functional.vjp, ()),
            (torch.autograd.functional.vhp, (directions,)),
        )
    )
    if "r" in modes:
        assert_close(gk.grad(loss, positions)(*inputs), gradients)
    if "f" in modes:
        slope = sum((x * y).sum() for x, y in zip(gradients, directions, strict=True))
        assert_close([gk.jvp(loss, inputs, tangents)[1]], [slope])
    if "s" in modes:
        assert_close(gk.jvp(gk.grad(loss, positions), inputs, tangents)[1], curvatures)


def tables_of(kernel, configuration, *arguments, positions=(0,)):
    plan = Pulled(kernel, configuration, arguments, positions).plan
    return sorted((each.shape, each.columns, each.rows) for each in plan.tables if each.shape)


def reverse_of(kernel):
    [listing] = [each.ir for each in kernel.derived() if "_vjp(" in each.ir]
    return listing


# Each element, shapes and reductions


@interpreted
def test_elements_broadcasts_and_transposes():
    def kernel(x, row, column, out):
        t = tile.load(x, (0, 0), (4, 8))
        r, c = tile.load(row, 0, 8), tile.load(column, (0, 0), (4, 1))
        u = np.tanh(t * r + c) / (2 + r[None, :] ** 2) + np.maximum(t, c) + math.erf(t)
        u = np.where(t > 0, np.sqrt(t), u) + np.clip(t, -0.5, 0.7) + abs(c) * math.lgamma(3 + r)
        tile.store(out, (0, 0), u.T)

    def reference(t, r, c):
        u = (t * r + c).tanh() / (2 + r**2) + t.maximum(c) + t.erf()
        return (
            torch.where(t > 0, t.abs().sqrt(), u) + t.clip(-0.5, 0.7) + c.abs() * (3 + r).lgamma()
        ).T

    check(kernel, (1, 32), reference, normal(4, 8), normal(8), normal(4, 1), tolerance=1e-7)


@interpreted
def test_reductions_along_each_axis_and_of_all():
    def kernel(x, out):
        t = tile.load(x, (0, 0), (4, 8))
        rows = t.sum(axis=1) * t.max(axis=1) + t.prod(axis=1) + t.std(axis=1)
        columns = t.min(axis=0) * t.prod(axis=0, keepdims=True)
        tile.store(out, (0, 0), rows[:, None] * columns + t.max() * t.mean() + t.min(keepdims=True))

    def reference(t):
        rows = t.sum(1) * t.amax(1) + t.prod(1) + t.std(1, correction=0)
        return rows[:, None] * t.amin(0) * t.prod(0) + t.max() * t.mean() + t.min()

    check(kernel, (1, 96), reference, normal(4, 8))


@interpreted
def test_a_product_with_zeros():
    def kernel(x, out):
        tile.store(out, 0, tile.load(x, (0, 0), (4, 4)).prod(axis=1))

    x = normal(4, 4)
    x[1, 2] = x[2, 1:3] = x[3, 1:] = 0
    check(kernel, (1, 32), lambda t: t[:, 0] * t[:, 1] * t[:, 2] * t[:, 3], x)


@interpreted
def test_the_first_element_wins_a_tie():
    def kernel(x, out):
        t = tile.load(x, (0, 0), (2, 4))
        tile.store(out, 0, t.max(axis=1) + 10 * t.min())

    x = np.array([[1.0, 5, 5, 0], [0, 2, 2, 2]])
    [found] = Pulled(kernel, (1, 32), (x, np.zeros(2)), [0]).gradients(1)
    assert found.tolist() == [[0, 1, 0, 20], [0, 1, 0, 0]]


def clipped(x):
    return x


@gk.custom_vjp(clipped)
def clipped_vjp(primals, cotangent):
    return (min(cotangent, 0.5),)


@interpreted
def test_functions_with_rules_of_their_own():
    def kernel(x, k, out):
        t = tile.load(x, 0, 8)
        tile.store(out, 0, np.logaddexp(t, k) * (t % 0.75) + np.ldexp(t, 2))

    check(kernel, (1, 32), lambda t, k: t.logaddexp(k) * (t % 0.75) + 4 * t, normal(8), 0.3)

    @gk.vectorize
    def limited(x):
        return 3 * clipped(x) if x > 0 else x

    def clipping(x, out):
        tile.store(out, 0, limited(tile.load(x, 0, 2)))

    pulled = Pulled(clipping, (1, 32), (np.array([1.0, -1]), np.zeros(2)), [0])
    assert pulled.gradients(1)[0].tolist() == [0.5, 1]


@interpreted
def test_a_helper_with_a_rule_takes_no_tile():
    def kernel(x, out):
        tile.store(out, 0, clipped(tile.load(x, 0, 2)))

    with pytest.raises(gk.CompileError, match=r"(?s)'clipped' .* cannot use tiles.*gk.vectorize"):
        Pulled(kernel, (1, 32), (np.ones(2), np.zeros(2)), [0])


@interpreted
def test_a_ufunc_with_a_loop_for_each_element():
    @gk.vectorize
    def halved(x):
        while abs(x) > 0.25:
            x = 0.5 * np.sin(x)
        return x

    def kernel(x, out):
        tile.store(out, 0, halved(tile.load(x, 0, 8)))

    def reference(t):
        for _ in range(4):
            t = torch.where(t.abs() > 0.25, 0.5 * t.sin(), t)
        return t

    check(kernel, (1, 32), reference, normal(8))


# Numbers and threads


@interpreted
@pytest.mark.parametrize("threads", [32, (32, 3)])
def test_a_number_counts_once_whoever_uses_it(threads):
    def kernel(x, k, table, out):
        i = gk.blockIdx.x
        t = tile.load(x[i], 0, 8, fill=k * table[0])
        size = math.sqrt((t * t).sum()) + table[1]  # Threads use this one too.
        scale = gk.block.sum(k) / (gk.blockDim.x * gk.blockDim.y) * t.max()
        tile.store(out[i], 0, t / size * scale + tile.full(8, k * k))
        gk.syncthreads()
        if gk.threadIdx.x < 3 and gk.threadIdx.y == 0:
            out[i, 8 + gk.threadIdx.x] = size * k
        out[i, 11] = t.sum()

    def reference(x, k, table):
        t = torch.cat([x, (k * table[0]).expand(2, 3)], 1)
        size = t.norm(dim=1, keepdim=True) + table[1]
        first = t / size * k * t.amax(1, keepdim=True) + k * k
        return torch.cat([first, (size * k).expand(2, 3), t.sum(1, keepdim=True)], 1)

    check(kernel, (2, threads), reference, normal(2, 5), 0.7, normal(2))


def test_tiles_mix_with_threads_and_shared_memory():
    def kernel(x, out):
        shared, i = gk.shared.array(32, np.float64), gk.threadIdx.x
        shared[i] = np.sin(x[i]) if i % 2 else x[i]
        t = tile.load(shared, 1, 32) * tile.from_threads(x[31 - i])
        tile.store(shared, 0, t * t.sum())
        out[i] = shared[31 - i] * tile.to_threads(np.exp(t))

    def reference(x):
        t = pad(torch.where(torch.arange(32) % 2 == 1, x.sin(), x)[1:], (0, 1)) * x.flip(0)
        return (t * t.sum()).flip(0) * t.exp()

    check(kernel, (1, 32), reference, normal(32) / 2)


@interpreted
def test_a_matrix_function_at_repeated_values_passes_through_a_tile():
    def kernel(a, out):
        w, v = np.linalg.eigh(a + a.T)
        squared = (v * w**2) @ v.T
        tile.store(out, 0, tile.full(4, squared[0, 1]) * tile.from_threads(squared[0, 0]).mean())

    def reference(a):
        squared = (a + a.T) @ (a + a.T)
        return (squared[0, 1] * squared[0, 0]).expand(4)

    check(kernel, (1, 32), reference, np.eye(2), modes="rf", tolerance=1e-6)


# Memory


@interpreted
def test_windows_that_overlap_and_cross_edges():
    def kernel(x, out):
        i = 3 * gk.blockIdx.x
        t = tile.load(x, i - 2, 8, fill=1) * tile.load(x[::-1], i, 8)
        tile.atomic_add(out, i - 1, t)

    def reference(x):
        out = torch.zeros(16, dtype=x.dtype)
        for i in 0, 3, 6:
            t = pad(x, (2, 8), value=1)[i : i + 8] * pad(x.flip(0), (0, 8))[i : i + 8]
            out = out + pad(t, (i, 8 - i))
        return out[1:11]

    check(kernel, (3, 32), reference, normal(10))


@interpreted
def test_arrays_that_are_overwritten_and_updated_in_place():
    def kernel(x, out):
        i = 4 * gk.blockIdx.x
        tile.store(out, i, np.exp(tile.load(x, i, 4)))
        for _ in range(gk.blockIdx.x + 1):
            tile.store(x, i, np.sin(tile.load(x, i, 4)) * tile.load(out, i, 4))
        tile.store(out, i, tile.load(x, i, 4) + tile.load(out, i, 4))
        tile.store(out, i + 1, tile.zeros(2, np.float64))

    def reference(x):
        once = x.sin() * x.exp()
        last = torch.cat([once[:4], (once.sin() * x.exp())[4:]])
        return (last + x.exp()) * torch.tensor([1, 0, 0, 1, 1, 0, 0])

    check(kernel, (2, 32), reference, normal(7))


@pytest.mark.parametrize("shape", [(4, 8), pytest.param((2, 2048), marks=interpreted)])
def test_blocks_that_store_the_same_tile_share_one_adjoint(shape):
    def kernel(x, out):
        tile.store(out, (0, -1), np.sin(tile.load(x, (0, -1), shape)))

    x = normal(min(shape[0], 3), shape[1] - 3)
    check(kernel, (3, 32), torch.sin, x, modes="rs" if shape[1] == 8 else "r")


@interpreted
def test_a_loop_sums_the_adjoints_of_a_16_bit_tile_in_float32():
    def kernel(x, out):
        for i in range(len(out)):
            tile.store(out[i], 0, tile.load(x, i % 2, 2))

    cotangent = np.ones((20, 2), np.float32)
    cotangent[[0, -2]] = 2048  # to which a float16 cannot add 1
    pulled = Pulled(kernel, (1, 32), (np.ones(3, np.float16), np.zeros_like(cotangent)), [0])
    assert pulled.gradients(cotangent)[0][0] == 2 * 2048 + 8


@interpreted
def test_an_argument_whose_elements_repeat():
    @gk.kernel
    def double(x, out):
        tile.store(out, (0, 0), 2 * tile.load(x, (0, 0), (4, 4)))

    def loss(x):
        out = gk.empty((4, 4))
        double[1, 32](xp.broadcast_to(x, (4, 4)), out)
        return out.sum()

    assert gk.grad(loss)(np.ones(4)).tolist() == [8] * 4


TABLE = np.arange(1.0, 5)


@interpreted
def test_a_captured_array_and_one_chosen_at_run_time():
    def kernel(x, y, out):
        source = x if gk.blockIdx.x else y[::-1]
        tile.store(out[gk.blockIdx.x], 0, tile.load(source, 0, 4) ** 2 * tile.load(TABLE, 0, 4))

    def reference(x, y):
        return torch.stack([y.flip(0), x]) ** 2 * torch.tensor(TABLE)

    check(kernel, (2, 32), reference, normal(4), normal(4, seed=3))


@interpreted
def test_only_elements_that_blocks_share_are_updated_atomically():
    @gk.kernel
    def scale(x, gain, out):
        i = gk.blockIdx.x
        tile.store(out[i], 0, tile.load(x[i], 0, 8) * tile.load(gain, 0, 8))

    check(scale, (3, 32), torch.mul, normal(3, 8), normal(8), modes="r")
    listing = reverse_of(scale)
    counts = [listing.count(name) for name in ("tile_atomic_add", "tile_store", "thread_index")]
    assert counts == [1, 2, 0]


@interpreted
def test_a_tile_in_dynamic_memory_of_several_types_is_refused():
    def kernel(x, out):
        tile.store(gk.shared.array(0, np.float64), 0, tile.load(x, 0, 4))
        out[0] = gk.shared.array(0, np.int64)[0]

    with pytest.raises(gk.CompileError, match="if that memory holds several types"):
        Pulled(kernel, (1, 32, 0, 32), (np.ones(4), np.zeros(1)), [0])


# Branches and loops


@interpreted
def test_branches_and_loops_that_the_data_ends():
    def kernel(x, k, out):
        i = gk.blockIdx.x
        t, gain = tile.load(x[i], 0, 4), k
        while abs(t).max() < 3:
            for j in range(int(abs(t).sum()) % 3 + 1):
                t = t * 1.2 + gain * np.sin(t) if j else t + 0.1 * t.mean()
            gain *= 0.9
            if t.sum() > 4:
                break
            t = t * 1.5
        tile.store(out[i], 0, t)

    def row(t, gain):
        while t.abs().max() < 3:
            for j in range(int(t.abs().sum()) % 3 + 1):
                t = t * 1.2 + gain * t.sin() if j else t + 0.1 * t.mean()
            gain = gain * 0.9
            if t.sum() > 4:
                break
            t = t * 1.5
        return t

    check(kernel, (3, 32), lambda x, k: torch.stack([row(t, k) for t in x]), normal(3, 4) / 2, 0.3)


@interpreted
def test_loops_that_sum_or_find_a_maximum_keep_nothing_for_their_rounds():
    def kernel(x, gain, out):
        total, peak = tile.zeros(4, np.float64), tile.full(4, -np.inf)
        for i in range(len(x)):
            t = tile.load(x[i], 0, 4) * tile.load(gain, 0, 4)
            total, peak = total + t * t, np.maximum(peak, t)
        tile.store(out, 0, total * peak)

    x, gain = normal(6, 4) / 2, normal(4)
    check(kernel, (1, 32), lambda x, g: ((x * g) ** 2).sum(0) * (x * g).amax(0), x, gain)
    assert {rows for *_, rows in tables_of(kernel, (1, 32), x, gain, np.zeros(4))} == {1}


# Products


@interpreted
def test_the_matrix_product_keeps_nothing():
    a, b = normal(20, 37, dtype=np.float32), normal(37, 25, dtype=np.float32) / 6
    sizes = 16, 16, 16
    check(kernels.matmul, ((2, 2), 64), torch.matmul, a, b, more=sizes, tolerance=1e-5)
    plan = Pulled(kernels.matmul, ((1, 1), 64), (a, b, np.zeros((20, 25), np.float32)), (0, 1)).plan
    assert plan.recording is None


@interpreted
def test_products_of_vectors_and_of_products():
    def kernel(a, v, out):
        m, t = tile.load(a, (0, 0), (4, 8)), tile.load(v, 0, 8)
        tile.store(out, 0, np.sin(m @ t) @ (m @ m.T) * (t @ t))

    def reference(m, t):
        return (m @ t).sin() @ (m @ m.T) * (t @ t)

    check(kernel, (1, 32), reference, normal(4, 8) / 3, normal(8) / 2)


@interpreted
@pytest.mark.parametrize("name", ["float16", "bfloat16"])
@pytest.mark.parametrize("size", [1e-12, 1e9])
def test_a_16_bit_product_takes_adjoints_of_any_size(name, size):
    dtype = np.float16 if name == "float16" else need_module("ml_dtypes").bfloat16

    def kernel(a, b, out):
        left, right = tile.load(a, (0, 0), (16, 16)), tile.load(b, (0, 0), (16, 16))
        tile.store(out, (0, 0), left.astype(dtype) @ right.astype(dtype))

    a, b = (normal(16, 16, seed=seed, dtype=dtype).astype(np.float32) for seed in (0, 1))
    weights = normal(16, 16, seed=2, dtype=np.float32) * size
    found = Pulled(kernel, (1, 32), (a, b, np.zeros_like(a)), (0, 1)).gradients(weights)
    margin = size * (0.01 if name == "float16" else 0.08)
    np.testing.assert_allclose(found, [weights @ b.T, a.T @ weights], rtol=0, atol=margin)


def attend(q, k, v):
    scores = q @ k.mT / math.sqrt(q.shape[-1])
    return scores.masked_fill(torch.ones_like(scores).triu(1) > 0, -math.inf).softmax(-1) @ v


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [pytest.param(np.float32, 1e-5, marks=interpreted), (np.float16, 1e-2)]
)
@pytest.mark.not_on("spir")
def test_causal_attention(dtype, tolerance):
    inputs = [normal(1, 2, 40, 12, seed=seed, dtype=dtype) for seed in range(3)]
    configuration, sizes = ((3, 2, 1), 64), (16, 16, 16)
    check(kernels.attention, configuration, attend, *inputs, more=sizes, tolerance=tolerance)


@interpreted
def test_attention_keeps_a_vector_for_each_round_and_multiplies_in_16_bits():
    kernel, arrays = gk.kernel(kernels.attention.__wrapped__), [np.ones((1, 1, 70, 64), "f2")] * 4
    pulled = Pulled(kernel, (2, 128), arrays, range(3))
    assert [(x.shape, x.columns) for x in pulled.plan.tables if x.rows is None] == [((64,), 1)]
    pulled.gradients(1)
    listing = reverse_of(kernel)
    halves = re.findall(r"(%[\w.]+): tile float16", listing)
    products = re.findall(r"tile_matmul (%[\w.]+), (%[\w.]+)", listing)
    assert [set(factors) <= set(halves) for factors in products] == [True] * 5


@interpreted
def test_rows_that_are_wholly_masked_leak_no_nan():
    def kernel(q, k, v, out):
        """Row `i` sees the columns before `i - 1`, so the first two see none. Nor does the last."""
        queries, rows = tile.load(q, (0, 0), (8, 4)), tile.arange(8)[:, None]
        peak, weight = tile.full(8, -np.inf), tile.zeros(8, np.float64)
        total = tile.zeros((8, 4), np.float64)
        for j in range(0, len(k), 2):
            scores = queries @ tile.load(k, (j, 0), (2, 4)).T
            scores = np.where((j + tile.arange(2) < rows - 1) & (rows < len(q)), scores, -np.inf)
            new_peak = np.maximum(peak, scores.max(axis=1))
            p, decay = np.exp(scores - new_peak[:, None]), np.exp(peak - new_peak)
            weight = weight * decay + p.sum(axis=1)
            total = total * decay[:, None] + p @ tile.load(v, (j, 0), (2, 4))
            peak = new_peak
        tile.store(out, (0, 0), np.where(weight[:, None] > 0, total / weight[:, None], 0))

    def reference(q, k, v):
        scores = q[2:] @ k.T
        scores = scores.masked_fill(torch.ones_like(scores).triu(1) > 0, -math.inf)
        return pad(scores.softmax(1) @ v, (0, 0, 2, 0))

    check(kernel, (1, 32), reference, *(normal(7, 4, seed=seed) for seed in range(3)))


@interpreted
def test_softmax_and_layer_norm():
    def normalised(x, gain, bias):
        return torch.nn.functional.layer_norm(x, [50], gain, bias)

    x, gain, bias = (normal(*shape, dtype=np.float32) for shape in ((3, 50), [50], [50]))
    options = {"tolerance": 1e-5, "modes": "r"}
    check(kernels.softmax, (3, 64), lambda t: t.softmax(1), x, more=[64], **options)
    check(kernels.layer_norm, (3, 64), normalised, x, gain, bias, more=[1e-5, 64], **options)


def test_gathers_and_scatters():
    def route(x, w, out, sources, targets):
        i = gk.blockIdx.x * 4
        rows, total = tile.load(sources, i, 4, fill=-1), tile.zeros((4, 8), x.dtype)
        for k in range(0, len(w), 4):
            total += tile.load(x, (rows, k), (4, 4)) @ tile.load(w, (k, 0), (4, 8))
        tile.atomic_add(out[0], (rows, 0), total)
        tile.store(out[1], (tile.load(targets, i, 4, fill=-1), 0), total * total)

    def reference(x, w):
        total, empty = x[sources] @ w, x.new_zeros(7, 5)
        sums = empty.index_add(0, torch.tensor(sources), total)
        return torch.stack([sums, empty.index_copy(0, torch.tensor(targets), total * total)])

    sources, targets = np.array([3, 0, 3, 6, 1, 3]), np.array([5, 2, 0, 6, 1, 4])
    check(route, (2, 32), reference, normal(7, 6), normal(6, 5), more=(sources, targets))
