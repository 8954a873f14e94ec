"""A fused function gives what the undecorated one gives, in the kernels that it should take."""

import math
import pickle
import tracemalloc
from xml.etree import ElementTree as ET

import ml_dtypes
import numpy as np
import pytest

import gpukern as gk
from tests.fusing import agree, assert_same, normal

pytestmark = pytest.mark.usefixtures("on_cpu")

UFUNCS = sorted(
    {each for each in vars(np).values() if isinstance(each, np.ufunc) and not each.signature},
    key=lambda ufunc: ufunc.__name__,
)


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int32, np.float16, np.float64, np.complex64])
def test_every_ufunc(dtype):
    x, y = (np.array(each).astype(dtype) for each in ([0, 1, 2, 3, -3, 7], [1, 0, 3, 0, 2, 5]))
    if x.dtype.kind == "c":
        x, y = x / 4 + 0.5j, y / 4 - 0.25j

    def applies(ufunc):
        try:
            ufunc.resolve_dtypes((x.dtype,) * ufunc.nin + (None,) * ufunc.nout)
        except TypeError:
            return False
        return True

    ufuncs = list(filter(applies, UFUNCS))
    assert agree(lambda x, y: [ufunc(*(x, y)[: ufunc.nin]) for ufunc in ufuncs], x, y) >= 1


def test_python_numbers_are_weak_and_numpy_scalars_are_not():
    def mix(small, x, flags, z):
        return (
            *(small + 200, small / 2, small * 1.5, small + np.int64(1), small // 0, small**3),
            *(x * 2.0, x * np.float64(2), x + 1j, x**2, x**-1, 2**x, abs(x) ** 0.5, x.round(1)),
            *(flags + flags, flags + 1, np.where(flags, 1, 2.5), np.where(x, small, 7)),
            *(small.clip(3, 90), np.clip(x, None, 0.5), (x * 300).astype(np.uint8)),
            *((z * z).real, z.imag, z.conj(), small < x, x.real),
        )

    x = normal(20)
    assert agree(mix, np.arange(0, 200, 10, np.uint8), x, x > 0, x + 1j * x[::-1]) == 1


def test_bfloat16():
    x = normal(50).astype(ml_dtypes.bfloat16)
    assert agree(lambda x: (x * x + x, x.astype(np.float32) * 2, x.max()), x) == 1


def test_products_round_as_in_numpy():
    x = normal(1000)
    assert not gk.fuse(lambda a, b: a * a - b * b)(x, x.copy()).any()


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint64, np.float16, np.float64, np.complex64])
@pytest.mark.parametrize("axis", [None, 1])
def test_every_reduction(dtype, axis):
    names = "sum", "prod", "mean", "var", "std", "any", "all"
    names += () if dtype is np.complex64 else ("min", "max")
    x = (1 + normal(3, 5, 4) / 8 + (dtype in (np.int8, np.uint64))).astype(dtype)
    assert agree(lambda x: [getattr(x, name)(axis=axis) for name in names], x) == 1


@pytest.mark.parametrize(
    ("function", "shapes", "kernels"),
    [
        (lambda x: x - x.mean(axis=(0, 2), keepdims=True), [(3, 4, 40)], 1),
        (lambda x: x.T / abs(x).sum(1), [(5, 40)], 1),
        (lambda x: x - x.max(1)[:, None], [(40, 40)], 1),
        (lambda x: x - x.max(1), [(40, 40)], 1),
        (lambda x: x - x.mean(0) - x.mean(1, keepdims=True), [(40, 40)], 2),
        (lambda x: x.sum(1).max(), [(6, 40)], 2),
        (lambda x: (x[:, 1:-1].mean(), x[:, 1:-1] * 2), [(300, 300)], 1),
        (lambda x: x / abs(x).max(), [(70_000,)], 2),
        (lambda x: x.var(ddof=1), [(70_000,)], 2),
        (lambda x, y: ((x[:, None] - y) ** 2).sum(-1).min(1), [(9, 3), (40, 3)], 2),
        (lambda x, y: (x + 1, y * 2, x - 1), [(7,), (2, 3)], 2),
        (lambda x, y: x * y, [(2, 1, 3, 1, 4), (5, 1, 6, 1)], 1),
        (lambda x, y: (x * y, x + 1, np.where(x, y, 0)), [(), ()], 1),
        (lambda x: (x.sum(0), np.add.reduce(x, axis=())), [(1, 3)], 1),
        (lambda x: x[0] * x[1, 2] + x[::-1, ::-1][1], [(2, 3)], 1),
        (lambda x: np.lib.stride_tricks.sliding_window_view(x, 5).mean(-1), [(50,)], 1),
        (lambda x, w: np.maximum((x + 1) @ w, 0), [(3, 4), (4, 5)], 2),
        (lambda x: np.sort(x * 2)[x > 0] + 1, [(9,)], 3),
        (lambda x: (x * 2)[1:] - x[:-1].reshape(2, 2).T.ravel(), [(5,)], 2),
        (lambda x: x / math.sqrt((x * x).sum()), [(9,)], 2),
        (lambda x: (x + 1, x.sum(0), x.sum(1)), [(0, 3)], 0),
    ],
)
def test_kernel_counts(function, shapes, kernels):
    assert agree(function, *(normal(*shape) for shape in shapes)) == kernels


def test_results_have_the_memory_order_of_numpys():
    def function(c, f):
        updated = f * 2
        updated += c
        return c + 1, f + 1, c + f, f + c[0, 0], f.copy(), np.zeros_like(f), (c * 2).T, updated

    c, f = normal(3, 4, 5), np.asfortranarray(normal(3, 4, 5))
    for ours, theirs in zip(gk.fuse(function)(c, f), function(c, f), strict=True):
        assert ours.strides == theirs.strides
        assert_same(ours, theirs)


def test_infinities_and_nans_go_through_reductions():
    x = np.ones((4, 1500), np.float32)
    x[0, 7], x[1, 1400], x[2, :2] = np.inf, np.nan, (np.inf, -np.inf)
    agree(lambda x: (x.sum(1), x.max(1), x.min(1)), x)


@pytest.mark.parametrize(("shape", "axis"), [((2**22,), 0), ((8, 2**19), 1), ((2**19, 3), 0)])
def test_sums_are_accurate_and_repeatable(shape, axis):
    x = 0.1 + np.random.default_rng(0).random(shape, np.float32)
    total = gk.fuse(lambda x: x.sum(axis))
    np.testing.assert_allclose(total(x), x.sum(axis, np.float64), rtol=3e-7)
    assert all(np.array_equal(total(x), total(x)) for _ in range(3))


def test_no_temporary_arrays():
    fused, x = gk.fuse(lambda x: np.exp(x - x.max(1, keepdims=True)) * x + 1), normal(999, 1001)
    kept = [fused(x) for _ in range(4)]
    tracemalloc.start()
    kept.append(fused(x))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1.05 * x.nbytes


def test_a_long_loop_is_cut():
    def iterate(x):
        for _ in range(300):
            x = x * 0.5 + 1
        return x

    assert 2 < agree(iterate, normal(5)) < 10


def test_own_ufuncs_and_fused_functions_join_the_kernel():
    ramp = gk.vectorize(lambda x, knee: x * x if x > knee else -x)
    double = gk.fuse(lambda x: x * 2)
    assert agree(lambda x: ramp(double(x), 0.5).sum(1), normal(3, 40)) == 1


def test_a_kernel_may_be_launched_inside():
    @gk.kernel
    def increment(a):
        a[gk.grid(1)] += 1

    def function(x):
        y = x * 2
        for _ in range(4):
            increment.forall(len(y))(y)
        return y - x

    agree(function, normal(9))


def test_methods_and_values_that_outlive_the_call():
    class Filter:
        state = 0.0

        @gk.fuse
        def step(self, x):
            self.state = 0.5 * self.state + x
            return {"output": self.state * 2}

    instance, x = Filter(), normal(5)
    instance.step(x)
    assert_same(instance.step(x), {"output": 3 * x})
    assert_same(instance.state + 0, 1.5 * x)


def test_other_dtypes_and_subclasses_go_to_numpy():
    days = np.arange(3).astype("datetime64[D]")
    assert agree(lambda d, words: (d + 1, words == "a"), days, np.array(["a", "b"])) == 0
    masked = np.ma.array([1.0, 2.0], mask=[True, False])
    assert gk.fuse(lambda x, m: (x + m).sum())(np.ones(2), masked) == 3


def test_pickling():
    assert pickle.loads(pickle.dumps(gk.fuse(lambda x: x + 1)))(np.ones(2)).tolist() == [2, 2]


def test_explanation():
    def function(x, w):
        x += 1
        return np.exp(x) @ w + np.exp(x).sum()

    x = np.zeros((10, 10))
    explanation = gk.fuse(function).explain(x, x.copy())
    assert not x.any()
    assert explanation.kernels[0].operations == ("add", "exp")
    assert explanation.kernels[0].bytes_moved == 3 * x.nbytes
    assert "cut: matmul is not fused" in str(explanation)
    assert "exp" in ET.fromstring(explanation._repr_svg_()).itertext()

    explanation = gk.fuse(lambda x: np.sin(x * 2) + np.sin(x * 2)).explain(x)
    assert explanation.kernels[0].operations == ("multiply", "sin", "add")
    assert (explanation.bytes_moved, explanation.bytes_unfused) == (2 * x.nbytes, 6 * x.nbytes)


def test_device_array_arithmetic():
    def function(a, b):
        c = -a * b + 1
        c[1:] /= 2
        return np.where(a > 0, c, b), b - a, a.mean(axis=0), np.max(a), a @ b, a == a[0]

    a, b = normal(3, 4), normal(4)
    results = function(gk.to_device(a), b)
    assert all(type(result) is gk.DeviceArray for result in results)
    assert_same([result.numpy()[()] for result in results], list(function(a, b)))


def test_the_conj_method_of_a_real_array_is_that_array():
    x, mask, z = np.ones(3), np.ones(3, bool), np.full(3, 1j)
    results = gk.fuse(lambda x, mask, z: (x.conj(), mask.conjugate(), z.conj()))(x, mask, z)
    assert results[0] is x
    assert results[1] is mask
    np.testing.assert_array_equal(results[2], -z)


def test_in_looks_at_every_element_of_a_device_array():
    d = gk.to_device(np.arange(6).reshape(2, 3))
    assert (4 in d, 6 in d) == (True, False)
