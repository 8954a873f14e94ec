"""A fused function gives what the undecorated one gives, in the kernels that it should take."""

import copy
import gc
import math
import pickle
import re
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor
from unittest import mock
from xml.etree import ElementTree as ET

import ml_dtypes
import numpy as np
import pytest

import gpukern as gk
from gpukern.jit import versions
from tests.fusing import agree, assert_same, normal

UFUNCS = sorted(
    {each for each in vars(np).values() if isinstance(each, np.ufunc) and not each.signature},
    key=lambda ufunc: ufunc.__name__,
)


@pytest.fixture(autouse=True)
def on_cpu():
    with gk.device("cpu"):
        yield


@pytest.fixture
def compiles():
    with mock.patch.object(versions, "build", wraps=versions.build) as build:
        yield build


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


def adam(weights, gradient, mean, square, step, rate=0.01):
    mean *= 0.9
    mean += 0.1 * gradient
    square[...] = 0.999 * square + 0.001 * gradient**2
    weights -= rate * (mean / (1 - 0.9**step)) / (np.sqrt(square / (1 - 0.999**step)) + 1e-8)
    return weights


def swap(a, b):
    old = a.copy()
    a[:] = b
    b[:] = old


def read_before_update(a, b):
    first, doubled = a[0, 0], a * 2
    a += b
    b[1:] = a[:-1]
    return first, doubled, a.sum()


def update_through_views(a, b):
    c = a + b
    alias, turned = c, c.T
    c *= 2
    seen = turned + 1
    turned[0] = 5
    return alias, turned, seen


def update_with_own_transpose(a, b):
    a += (a * b).T
    b -= b.mean(axis=1, keepdims=True)


def fill_in(a, b):
    out = np.zeros_like(a)
    out[1:-1, 1:-1] = a[2:, 2:] - b[:-2, :-2]
    out[out < 0] = -1
    np.clip(b, 0, 1, out=b)
    return out


def scalars_are_immutable(a, b):
    total = before = a.sum()
    total += b.sum()
    return total, before


def hold_real_arrays(a, b):
    scale, total = np.ones(4, np.float32), np.zeros((4, 4))
    first = a * scale
    scale[:] = 3
    total += first + a * scale
    real, product = np.asarray(b), b * 2
    real[0] = 7
    b += 1
    return total, product, real.sum()


def flatten_as_view_or_copy(a, b):
    in_c_order, turned = a.T.copy(), a.T + 1
    for flat in in_c_order.reshape(-1), turned.reshape(-1), b[:, 0].ravel(), a.ravel():
        flat[1] = 9
    return in_c_order, turned


def mutate_in_numpy(a, b):
    doubled = a * 2
    a.sort()
    np.copyto(b, doubled, where=a > 0)
    return doubled + a


@pytest.mark.parametrize(
    "function",
    [
        swap,
        read_before_update,
        update_through_views,
        update_with_own_transpose,
        fill_in,
        scalars_are_immutable,
        hold_real_arrays,
        flatten_as_view_or_copy,
        mutate_in_numpy,
    ],
)
def test_updates(function):
    agree(function, normal(4, 4), normal(16).reshape(4, 4))


@pytest.mark.parametrize("second", [np.s_[:-1], np.s_[1:], np.s_[:0:-1]])
def test_arguments_that_overlap(second):
    def function(a, b):
        a += b
        b *= 2
        return a - b

    ours, theirs = normal(3000), normal(3000)
    fused = gk.fuse(function)
    fused(normal(2999), normal(2999))
    assert_same(fused(ours[:-1], ours[second]), function(theirs[:-1], theirs[second]))
    assert_same(ours, theirs)


def test_an_argument_that_is_also_captured():
    state = np.ones(4)

    @gk.fuse
    def function(x):
        before = x * 2
        state[:] = 5
        x += 1
        return before, state.sum()

    assert_same(function(state), (np.full(4, 2.0), np.float64(24)))


def test_an_adam_step_is_one_kernel_in_place():
    arrays = normal(99), normal(9, 11).ravel(), normal(11, 9).ravel(), abs(normal(99))
    assert agree(adam, *arrays, 3, rate=0.1) == 1
    assert gk.fuse(adam)(*arrays, 1) is arrays[0]


def test_nothing_goes_stale():
    settings = {"axis": 0, "weights": np.ones(3)}

    def function(x, p):
        assert isinstance(x, np.ndarray)
        x = x * settings["weights"]
        return (x * math.sqrt(p) if p > 0 else -x).sum(axis=settings["axis"])

    fused, x = gk.fuse(function), normal(3, 3)
    for p, axis in (2.0, 0), (-1.0, 0), (3.0, 1):
        settings["axis"] = axis
        settings["weights"] += 1
        assert_same(fused(x, p), function(x, p))


def test_new_sizes_and_values_do_not_compile(compiles):
    fused = gk.fuse(lambda x, y, a: (a * x + 2.0, (y * a).sum(1)))
    fused(normal(100), normal(50, 60), 1.5)
    assert compiles.call_count == 2
    for size, a in (1000, 2.0), (100_001, -1), (37, 0.0):
        fused(normal(size), normal(size % 97 + 9, 77), a)
    assert compiles.call_count == 2


def test_threads_share_one_compilation(compiles):
    fused = gk.fuse(target="cpu")(lambda x, a: x * a - 7)
    x = normal(5000)
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda a: fused(x, a), range(32)))
    assert_same(results, [x * a - 7 for a in range(32)])
    assert compiles.call_count == 1


def test_devices_that_match_share_one_compilation(compiles):
    fused, x = gk.fuse(lambda x: x * x - 11), normal(10)
    for device in gk.device("cpu"), copy.copy(gk.device("cpu")):
        with device:
            assert_same(fused(x), x * x - 11)
    assert compiles.call_count == 1


def test_programs_and_arrays_are_released():
    fused, x = gk.fuse(lambda x: x * 3 + 1), normal(10)
    for _ in range(4):
        fused(x)
    [kernel] = fused._planner._kernels.values()
    [[version]] = kernel._versions._versions.values()
    program, array = weakref.ref(version.program), weakref.ref(x)
    del kernel, version, x
    assert array() is None
    del fused
    gc.collect()
    assert program() is None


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


def test_control_flow_on_values_names_the_line():
    @gk.fuse
    def function(x):
        if x.sum() > 0:
            return x

    with pytest.raises(gk.CompileError, match="control flow cannot depend") as caught:
        function(normal(3))
    assert "if x.sum() > 0:" in str(caught.value)
    assert "np.where" in str(caught.value)
    assert caught.value.filename == __file__


def add_in_place(x, y):
    x += y


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x + x[1:],
        lambda x: x + 300,
        lambda x: x.sum(axis=1),
        lambda x: x[9],
        lambda x: x[:0].max(),
        lambda x: (x > 0) - (x > 1),
        lambda x: x.reshape(2, 2),
        lambda x: add_in_place(x, 0.5),
        lambda x: add_in_place(x, x[:, None]),
        lambda x: add_in_place(np.broadcast_to(x, (2, 3)), 1),
    ],
)
def test_mistakes_raise_what_numpy_raises(function):
    x = np.arange(3, dtype=np.uint8)
    with pytest.raises((TypeError, ValueError, IndexError, OverflowError)) as expected:
        function(x)
    with pytest.raises(expected.type, match=re.escape(str(expected.value))):
        gk.fuse(function)(x)


@pytest.mark.parametrize(("name", "value"), [("shape", (2, 2)), ("dtype", np.int32)])
def test_setting_the_shape_or_the_dtype_is_refused(name, value):
    with pytest.raises(AttributeError, match=f"cannot set an array's {name}; write"):
        gk.fuse(lambda x: setattr(x, name, value))(normal(4))


def test_a_negative_integer_power_raises():
    with pytest.raises(ValueError, match="negative integer powers"):
        gk.fuse(lambda x: x**x)(np.array([2, -1]))


def test_bad_decorations_and_mixed_devices():
    with pytest.raises(TypeError, match=r"write @fuse\(target='cpu'\)"):
        gk.fuse("cpu")
    with pytest.raises(ValueError, match=r"one is on cpu.* another on sanitizer"):
        gk.zeros(3, device="cpu") + gk.zeros(3, device="sanitizer")


def test_device_array_arithmetic():
    def function(a, b):
        c = -a * b + 1
        c[1:] /= 2
        return np.where(a > 0, c, b), b - a, a.mean(axis=0), np.max(a), a @ b, a == a[0]

    a, b = normal(3, 4), normal(4)
    results = function(gk.to_device(a), b)
    assert all(type(result) is gk.DeviceArray for result in results)
    assert_same([result.numpy()[()] for result in results], list(function(a, b)))


class Holder:
    __slots__ = ("__dict__", "slot")

    def __init__(self, x):
        self.x = self.slot = x
        self.table = {"views": [x[::-1]]}

    @property
    def hidden(self):
        return self.x


@pytest.mark.parametrize(
    "way",
    [lambda h: h.x, lambda h: h.slot, lambda h: h.hidden, lambda h: h.table["views"][0]],
    ids=["attribute", "slot", "property", "containers"],
)
def test_an_argument_may_also_be_reached_through_an_object(way):
    def step(holder, x):
        before = x * 2
        way(holder)[0] = 100
        x += 1
        return before, way(holder) * 3

    ours, theirs = np.arange(5.0), np.arange(5.0)
    np.testing.assert_array_equal(gk.fuse(step)(Holder(ours), ours), step(Holder(theirs), theirs))
    np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("subclass", [np.recarray, np.ma.MaskedArray])
def test_an_argument_may_share_memory_with_an_array_of_a_subclass(subclass):
    @gk.fuse
    def step(x, alias):
        x += 1
        return alias * 2

    x = np.zeros(3)
    assert step(x, x.view(subclass)).tolist() == [2, 2, 2]


def test_an_attribute_that_the_function_never_names_costs_no_cut():
    def step(holder, x):
        x += 1
        return x * 2

    x = np.arange(5.0)
    with mock.patch("gpukern.arrays.memory.snapshot") as snapshot:
        np.testing.assert_array_equal(gk.fuse(step)(Holder(x), x), np.arange(1, 6) * 2)
    snapshot.assert_not_called()


def test_the_conj_method_of_a_real_array_is_that_array():
    x, mask, z = np.ones(3), np.ones(3, bool), np.full(3, 1j)
    results = gk.fuse(lambda x, mask, z: (x.conj(), mask.conjugate(), z.conj()))(x, mask, z)
    assert results[0] is x
    assert results[1] is mask
    np.testing.assert_array_equal(results[2], -z)


def test_in_looks_at_every_element_of_a_device_array():
    d = gk.to_device(np.arange(6).reshape(2, 3))
    assert (4 in d, 6 in d) == (True, False)
