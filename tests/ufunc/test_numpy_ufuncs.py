"""Ufuncs on the CPU, against what NumPy does with its own."""

import gc
import inspect
import math
import os
import pickle
import subprocess
import sys
import threading
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpukern as gk
from tests.ufunc.samples import MARKS, minus, plus, same, total

pytestmark = MARKS

SCALE = 2


def test_types_follow_numpy_whatever_was_called_before():
    pairs = [
        (np.float64([1.5]), np.float64([2])),
        (np.int8([100]), np.int8([100])),
        (np.float32([1]), 0.1),
        (np.uint8([200]), 100),
        (np.int8([1]), 0.5),
        (np.float32([1]), np.float64(0.1)),
        (np.float32([1]), 2j),
        (np.array([1.5], ml_dtypes.bfloat16), np.array([2], ml_dtypes.bfloat16)),
        (np.array([1, 2], ">i4"), [3, 4]),
        (3, 4),
        (np.uint64([1]), 5),
        (np.uint64([1]), 2**63),
    ]
    for x, y in pairs * 3:
        same(plus(x, y), np.add(x, y))
    with pytest.raises(OverflowError, match="300"):
        plus(np.uint8([200]), 300)


def test_declared_signatures_are_tried_in_order_after_an_exact_match():
    f = gk.vectorize(["f8(f8, f8)", (np.int32, np.int32, np.int64), "ff->f"])(lambda x, y: x * y)
    assert (f.nin, f.nout, f.nargs, f.types) == (2, 1, 3, ["dd->d", "ii->l", "ff->f"])
    same(f(np.int32([3]), np.int32([4])), np.int64([12]))
    same(f(np.int8([3]), np.int8([4])), np.float64([12]))
    same(f(np.float32([3]), 2.0), np.float32([6]))
    same(gk.vectorize(["ff->f", "dd->d"])(lambda x, y: x * y)(3, 4), np.float64(12))
    same(f([3.0], [2.0], dtype=np.float32), np.float32([6]))
    same(f([3.5], [2.0], signature="ii->l", casting="unsafe"), np.int64([6]))
    with pytest.raises(
        TypeError, match=r"no loop for .*\(complex128, Python int\).* \(int32, int32\)"
    ):
        f([1j], 2)


def test_keywords_are_numpys():
    x = np.asfortranarray(np.int8([[100, 2], [3, 4]]))
    same(plus(x, x, dtype=np.float64), np.add(x, x, dtype=np.float64))
    assert plus(x, x).flags.f_contiguous and plus(x, x, order="C").flags.c_contiguous
    out = np.zeros(2, int)
    with pytest.raises(TypeError, match="Cannot cast ufunc 'plus' output"):
        plus([1.5, 2.0], [1.0, 1.0], out)
    assert plus([1.5, 2.0], [1.0, 1.0], out=(out,), casting="unsafe").tolist() == [2, 3]
    with warnings.catch_warnings(action="error"):
        assert plus([1, 2], 1, out=None, where=[False, True])[1] == 3
    masked = plus(np.ma.array([1.0, 2.0], mask=[True, False]), [1.0, 1.0])
    assert masked.tolist() == [None, 3.0]


def test_every_stride_and_overlap_gives_numpys_result_again_and_again():
    base = np.random.default_rng(0).integers(-99, 99, 6000)
    cases = [
        lambda a: (a[:700], a[1000:1700], a[2000:2700]),
        lambda a: (a[:1400:2], a[5], a[4100:2000:-3]),
        lambda a: (a[699::-1], a[1000:5900:7], a[6:706]),
        lambda a: (a[:700], a[:700], a[:700]),
        lambda a: (a[1:701], a[2:702], a[:700]),
        lambda a: (a[:700], a[1:701], a[2:702]),
        lambda a: (a[:1400:2], a[:1400:2], a[1:1401:2]),
        lambda a: (a[:600].reshape(30, 20), a[700:720], a[1000:1600].reshape(20, 30).T),
    ]
    for case in cases * 3:
        ours, theirs = base.copy(), base.copy()
        minus(*case(ours))
        np.subtract(*case(theirs))
        assert_array_equal(ours, theirs)


def test_large_calls_that_numpy_would_split_give_its_results():
    a = np.random.default_rng(0).integers(-99, 99, (600, 512))
    cases = [
        lambda f, a: f(a, a[0]),
        lambda f, a: f(a[:, :1], a[0], dtype=np.float32),
        lambda f, a: f(a, a[0], out=a, where=a > 0),
        lambda f, a: f(a[:-1, 1:], 3, out=a[1:, :-1]),
        lambda f, a: f(a.T, a[:, 0]),
    ]
    for case in cases:
        ours, theirs = case(minus, a.copy()), case(np.subtract, a.copy())
        same(ours, theirs)
        assert ours.strides == theirs.strides


def test_a_loop_stops_specialising_after_many_kinds_of_stride(monkeypatch):
    monkeypatch.setattr("gpukern.ufunc.on_host._SPECIAL_VARIANTS", 2)
    f, a = gk.vectorize(lambda x: -x), np.arange(999)
    for step in (1, 2, 3, -1, 4, 9) * 2:
        same(f(a[::step]), -a[::step])


def test_the_methods_are_numpys():
    a = np.random.default_rng(1).integers(-99, 99, (40, 50))
    for _ in range(2):
        for axis in (0, 1):
            same(minus.reduce(a, axis), np.subtract.reduce(a, axis))
            same(minus.accumulate(a, axis), np.subtract.accumulate(a, axis))
            same(minus.reduceat(a, [0, 9, 4], axis), np.subtract.reduceat(a, [0, 9, 4], axis))
        same(plus.reduce(a, None, where=a > 0), a[a > 0].sum())
        same(plus.reduce(a[:0]), np.zeros(50, int))
        same(minus.outer(a[0], a[:2]), np.subtract.outer(a[0], a[:2]))
    ours, theirs = a.copy(), a.copy()
    minus.at(ours, [1, 1, 3], a[0])
    np.subtract.at(theirs, [1, 1, 3], a[0])
    same(ours, theirs)
    with pytest.raises(ValueError, match="zero-size array to reduction operation minus"):
        minus.reduce(a[:0])
    with pytest.raises(ValueError, match="not reorderable"):
        minus.reduce(a, axis=None)


def test_a_reduction_widens_to_the_type_of_its_result():
    norm = gk.vectorize(lambda x, y: math.sqrt(x * x + y * y))
    same(norm.reduce([3, 4, 12]), np.float64(13))
    same(plus.reduce(np.int8([100, 100]), dtype=int), np.int64(200))

    @gk.vectorize
    def add(x, y):  # NumPy has a rule for ufuncs of this name
        return x + y

    same(add.reduce(np.int32([1, 2])), np.int32(3))
    every = gk.vectorize(lambda x, y: x & y, identity=-1)
    same(every.reduce(np.uint8([])), np.uint8(255))
    least = gk.vectorize(lambda x, y: x if x < y else y, identity=math.inf)
    same(least.reduce([7, 5]), np.int64(5))


def test_inactive_lanes_and_maths_leave_no_floating_point_warning():
    f = gk.vectorize(lambda x: 1 / x + math.log(x) + math.exp(-x) if x > 0 else 0.0)
    x = np.tile([0.0, -1.0, 1.0, 1e4], 5000)
    expected = np.tile([0, 0, 1 + math.exp(-1), 1e-4 + math.log(1e4)], 5000)
    with np.errstate(all="raise"):
        for _ in range(3):
            assert_allclose(f(x), expected)
            assert_allclose(f(x, out=np.empty(x.shape, np.float32)), expected, rtol=1e-6)


@pytest.mark.parametrize("size", [5, 1 << 20])
def test_an_exception_comes_out_of_every_path(size):
    line = inspect.currentframe().f_lineno + 5

    @gk.vectorize
    def checked(x, y):
        if y < 0:
            raise ValueError(f"{y} is negative")
        return x + y

    good = np.ones(size, int)
    bad = np.concatenate([good[1:], [-7]])
    for _ in range(3):
        for run in (lambda a: checked(good, a), checked.reduce):
            with pytest.raises(ValueError, match="-7 is negative") as caught:
                run(bad)
            assert caught.value.lineno == line
        same(checked(good, good), 2 * good)


def test_a_repeated_call_runs_no_python_and_still_sees_changes(monkeypatch):
    f, x = gk.vectorize(lambda x: x * SCALE), np.arange(10)
    out, calls = np.empty_like(x), []
    for _ in range(3):
        f(x), f(x, out=out)
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code))
    result = f(x), f(x, out=out)
    sys.setprofile(None)
    assert not calls
    assert_array_equal(result, [2 * x, 2 * x])
    same(f(np.float32(x)), np.float32(2 * x))
    monkeypatch.setitem(globals(), "SCALE", 0.5)
    same(f(x), x / 2)
    monkeypatch.setenv("GPUKERN_TARGET", "nowhere")
    with pytest.raises(ValueError, match="GPUKERN_TARGET"):
        f(x)


def test_threads_share_a_ufunc_from_its_first_call():
    f, a = gk.vectorize(lambda x: x * x), np.arange(400_000)
    views = [a[:: 1 + n % 2][: 10 ** (n % 7)] for n in range(56)]
    with ThreadPoolExecutor(4) as pool:
        for view, result in zip(views, pool.map(f, views)):
            same(result, view * view)


def test_the_gil_is_released_while_a_loop_runs():
    @gk.guvectorize("(n)->()", target="cpu")
    def wait(flags, out):
        out[0] = 1
        while not gk.atomic.load(flags, 0):
            pass

    flags, out = np.ones(1, np.int32), np.zeros(1, np.int32)
    for _ in range(2):
        wait(flags[None], out)
    flags[0] = out[0] = 0
    shared = np.broadcast_to(flags, (1000, 1)), np.zeros(1000, np.int32)
    thread = threading.Thread(target=wait, args=shared)
    thread.start()
    while not shared[1].any():
        pass
    flags[0] = 1
    thread.join()
    assert shared[1].all()


def test_print_and_local_arrays_work_in_a_loop(capsys):
    @gk.vectorize
    def noisy(x):
        table = gk.local.array(500, np.int64)
        for i in range(500):
            table[i] = i * i
        return table[x]

    echo = gk.vectorize(lambda x: (print(x), x)[1])
    for _ in range(3):
        same(noisy(np.arange(300)), np.arange(300) ** 2)
        echo([4, 5])
    assert sorted(capsys.readouterr().out.split()) == [*"444555"]


def test_a_ufunc_is_freed():
    f = gk.vectorize(lambda x: x + 1)
    for _ in range(3):
        f(np.arange(3))
    watched = weakref.ref(f.__wrapped__)
    del f
    for _ in range(3):
        gc.collect()
    assert watched() is None


def test_core_dimensions_fixed_output_only_and_chosen_by_axes():
    @gk.guvectorize("(3),(3)->(3)")
    def cross(a, b, out):
        for i in range(3):
            out[i] = a[i - 2] * b[i - 1] - a[i - 1] * b[i - 2]

    @gk.guvectorize("(n),()->(bins)", ["void(float64[:], float64[:], int64[:])"])
    def histogram(x, width, out):
        out[:] = 0
        for item in x:
            out[int(item / width[0])] += 1

    a, b = np.random.default_rng(2).integers(-9, 9, (2, 300, 3))
    for _ in range(3):
        same(cross(a, b), np.cross(a, b))
        same(cross(a.T, b[0], axes=[0, 0, 0]), np.cross(a, b[0]).T)
        same(total(a, axis=0, keepdims=True), a.sum(0, keepdims=True))
    same(total([0.5, 1.0], out=np.zeros((), np.float32)), np.array(1.5, np.float32))
    assert histogram([[0.5, 4, 5], [2, 2, 3]], 2, np.empty((2, 3), int)).tolist() == [
        [1, 0, 2],
        [0, 3, 0],
    ]
    with pytest.raises(IndexError, match="index 4"):
        histogram([9.0], 2, np.empty(3, int))
    with pytest.raises(ValueError, match=r"size of core dimension 'bins' of 'out'.* pass an array"):
        histogram([1.0], 2)
    with pytest.raises(ValueError, match=r"dimension '3' .* is 2 in 'b' and 3 in the layout"):
        cross(a, b[:, :2])
    with pytest.raises(ValueError, match=r"'x' has shape \(\), with too few axes"):
        total(1)


def test_a_pickle_runs_in_another_process_from_the_disk_cache(tmp_path):
    assert pickle.loads(pickle.dumps(plus)) is plus
    offset = 5
    f = gk.vectorize(["i8(i8, i8)"], identity=1, target="cpu")(lambda x, y: x * y + offset)
    script = (
        "import pickle, sys; f = pickle.load(sys.stdin.buffer);"
        "print(f([2, 3], 4).tolist(), f.identity, 'gpukern.pipeline' in sys.modules)"
    )
    environment = os.environ | {"GPUKERN_CACHE_DIR": str(tmp_path)}
    outputs = [
        subprocess.check_output(
            [sys.executable, "-c", script], input=pickle.dumps(f), env=environment
        )
        for _ in range(2)
    ]
    assert [each.strip() for each in outputs] == [b"[13, 17] 1 True", b"[13, 17] 1 False"]
