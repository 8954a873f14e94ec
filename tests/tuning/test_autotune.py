"""`gk.autotune`. Where a test needs a winner, the others do thousands of times the work."""

import copy
import dataclasses
import pickle
import threading
from collections import Counter

import numpy as np
import pytest

import gpukern as gk
from gpukern.tuning import timing, trials
from tests.needs import need_module

SLOW, QUICK = {"block": 32, "waste": 100_000}, {"block": 64, "waste": 0}
TWO = [{"block": 32}, {"block": 64}]


@pytest.fixture(autouse=True)
def brief_trials(monkeypatch):
    monkeypatch.setattr(timing, "_SECONDS_EACH", 0)


@pytest.fixture
def runs(monkeypatch):
    """How often the configuration with each block has been tried."""
    counts, run = Counter(), trials.Bench.run

    def counted(bench, candidate):
        counts[candidate.configuration.values["block"]] += 1
        return run(bench, candidate)

    monkeypatch.setattr(trials.Bench, "run", counted)
    return counts


def tuned(function, configs=TWO, cache=False, **options):
    return gk.autotune(configs)(gk.kernel(function, cache=cache, **options))


def covering(size):
    return lambda chosen: -(-size // chosen["block"])


def double(a):
    i = gk.grid(1)
    if i < a.size:
        a[i] *= 2


def square(x, out):
    i = gk.grid(1)
    if i < x.shape[0]:
        out[i] = x[i] * x[i]


def wasteful(a, waste: gk.Const):
    i = gk.grid(1)
    if i < a.size:
        noise = a[i]
        for _ in range(waste):
            noise = noise * 0.5 + 1
        a[i] += 1 if noise > 0 else 2


def test_the_fastest_is_launched_and_shown(on_cpu):
    kern, a = tuned(wasteful, [SLOW, QUICK]), np.ones(100)
    kern[covering(100)](a)
    assert (a == 2).all()
    [tuning] = kern.tunings
    slow, quick = tuning.trials
    assert (tuning.best, tuning.device, slow.configuration) == (QUICK, gk.device(), SLOW)
    assert 0 < quick.seconds < slow.seconds
    title, first, second = repr(tuning).splitlines()
    assert title.startswith("wasteful(a: float64[100]) on cpu:0")
    assert first.endswith("s  waste=0, block=64")
    assert second.endswith("s  waste=100000, block=32")
    assert "loop" not in kern.compile(a).ir


def test_trials_leave_no_trace(target, capsys):
    def update(whole, shifted, odd, total, seen):
        i = gk.grid(1)
        if i < odd.size:
            odd[i] += 1
            gk.atomic.add(total, 0, 1)
        if i == 0:
            whole[1] += 5
            seen[0] = shifted[0]
            print("once", total.size)

    kern = tuned(update)
    for move in np.asarray, gk.to_device:
        whole, pairs = move(np.arange(4)), move(np.zeros(200, np.float32))
        total, seen = move(np.zeros(1, np.int32)), move(np.zeros(1, np.int64))
        stream = gk.Stream()
        kern[covering(100), stream](whole, whole[1:], pairs[::-2], total, seen)
        stream.synchronize()
        assert [each.tolist() for each in (whole, total, seen)] == [[0, 6, 2, 3], [100], [6]]
        assert pairs.tolist() == [0, 1] * 100
        assert capsys.readouterr().out == "once 1\n"
        kern._choices.clear()


def test_every_trial_starts_from_the_callers_values(target):
    def append(counter, out):
        if gk.grid(1) == 0:
            out[gk.atomic.add(counter, 0, 1)] = 7

    counter, out = np.ones(1, np.int32), np.zeros(2, np.int32)
    tuned(append)[1](counter, out)
    assert (counter.tolist(), out.tolist()) == ([2], [0, 7])


def test_a_failure_in_a_trial_is_raised_and_writes_nothing(target, capsys):
    def unguarded(a):
        if gk.grid(1) == 0:
            print("begun")
        gk.syncthreads()
        a[gk.grid(1)] += 1

    kern, a = tuned(unguarded), np.zeros(32, np.int32)
    with pytest.raises(IndexError, match="with the configuration block=64") as caught:
        kern[1](a)
    assert isinstance(caught.value, gk.KernelError)
    assert (a.any(), kern.tunings, capsys.readouterr().out) == (False, [], "begun\n")


def test_it_tunes_once_for_each_signature_and_class_of_sizes(on_cpu, runs):
    kern = tuned(double)
    for size, dtype, is_new in [
        *[(100, "f8", True), (128, "f8", False), (65, "f8", False), (100, "f8", False)],
        *[(129, "f8", True), (64, "f8", True), (100, "f4", True), (0, "f8", False)],
        *[(256, "f8", False), (33, "f8", False), (1, "f8", True), (2, "f8", True)],
    ]:
        runs.clear()
        a = np.ones(size, dtype)
        kern[covering(size)](a)
        assert (a == 2).all()
        assert bool(runs) == is_new, size
    with gk.device("sanitizer"):
        kern[covering(100)](np.ones(100))
    assert [each.device.target for each in kern.tunings] == ["cpu"] * 6 + ["sanitizer"]


def test_later_launches_are_native_however_they_are_written(on_cpu, monkeypatch):
    def fill(a, value, scale: gk.Const = 1, *, offset=0):
        row, column = gk.grid(2)
        if row < a.shape[0] and column < a.shape[1]:
            a[row, column] = value * scale // scale + offset

    kern = tuned(fill, [{"block": (4, 8), "scale": 2}, {"block": (8, 4)}])
    stream, a = gk.Stream(), np.zeros((8, 8), np.int64)

    def grid(chosen):
        return 8 // chosen["block"][0], 8 // chosen["block"][1]

    def launch_all(value):
        for launch in (
            *(kern[grid], kern[2, 2], kern[grid, stream], kern[(2, 2), None, lambda _: 16]),
            *(kern.forall(a.shape), kern.forall(lambda _: a.shape)),
        ):
            a[...] = 0
            launch(a, value)
            assert (a == value).all()
            launch(a, offset=1, value=value)
            assert (a == value + 1).all()

    launch_all(1)
    launch_all(2)
    monkeypatch.setattr(type(kern._grid), "run", None)
    launch_all(3)


def test_forall_takes_any_block(target):
    def count(a):
        a[gk.grid(a.ndim)] += 1

    for shape, blocks in ((1001,), [96, 7]), ((3, 11, 37), [(3, 5), (96, 2)]):
        a = np.zeros(shape, np.int32)
        tuned(count, [{"block": each} for each in blocks]).forall(shape)(a)
        assert (a == 1).all()


def staged(a, size: gk.Const, block: gk.Const):
    shared = gk.shared.array(size, np.float32)
    shared[gk.threadIdx.x] = a[gk.threadIdx.x % a.size]
    gk.syncthreads()
    if gk.threadIdx.x == block - 1:
        a[0] = shared[a.size - 1]


def test_what_does_not_fit_is_passed_over(target):
    huge, wide = {"block": 32, "size": 2**24}, {"block": 2**14, "size": 2**14}
    kern, a = tuned(staged, [huge, wide, {"block": 32, "size": 32}]), np.arange(4, dtype="f4")
    kern[1](a)
    assert (a[0], kern.tunings[0].best) == (3, {"block": 32, "size": 32})
    assert [each.seconds for each in kern.tunings[0].trials[:2]] == [None, None]
    reasons = (
        r"fits .*\n  size=16777216, block=32: .*shared memory.*\n  size=16384, .*16384 threads"
    )
    with pytest.raises(ValueError, match=f"no configuration of staged {reasons}"):
        tuned(staged, [huge, wide])[1](a)


@pytest.mark.only_on("cpu", "ptx", "amdgpu")
def test_tiles_that_do_not_fit_are_passed_over(target):
    def multiply(a, c, side: gk.Const):
        i, j = gk.blockIdx.x * side, gk.blockIdx.y * side
        left, right = gk.tile.load(a, (i, 0), (side, 8)), gk.tile.load(a.T, (0, j), (8, side))
        gk.tile.store(c, (i, j), gk.tile.load(c, (i, j), (side, side)) + left @ right)

    kern = tuned(multiply, [{"side": 1024, "block": 32}, {"side": 16, "block": 32}])
    a, c = np.arange(100, dtype=np.float32).reshape(20, 5), np.ones((20, 20), np.float32)
    kern[lambda chosen: (-(-20 // chosen["side"]),) * 2](a, c)
    np.testing.assert_array_equal(c, 1 + a @ a.T)
    assert "tile" in kern.tunings[0].trials[0].problem


def test_an_empty_grid_does_not_win(on_cpu):
    kern, a = tuned(double), np.ones(32)
    kern[lambda chosen: 32 // chosen["block"]](a)
    assert (a == 2).all()
    assert kern.tunings[0].trials[1].problem == "its grid, (0, 1, 1), is empty"


def test_configurations_that_disagree_are_reported_by_every_process(on_cpu):
    message = r"\(block=32\) and \(block=64\): a\[32\] is 1.0 or 2.0, and 31 more"
    for _ in range(2):
        with pytest.warns(UserWarning, match=message):
            tuned(double, cache=True)[1](np.ones(64, np.float32))
    tuned(double, TWO[1:], cache=True)[1](np.ones(64, np.float32))


def test_sums_in_another_order_agree(on_cpu):
    def total(x, out, step: gk.Const):
        if gk.grid(1) == 0:
            for value in x[::step]:
                out[0] += value

    x = np.random.default_rng(0).normal(size=5000).astype(np.float32)
    x -= x.mean()
    kern, out = tuned(total, [{"block": 1, "step": s} for s in (1, -1)]), np.zeros(1, np.float32)
    kern[1](x, out)
    assert 0 < abs(out[0]) < 0.01


SCALE = 2


def test_the_disk_cache_keeps_each_time(on_cpu, runs, monkeypatch):
    def scale(a):
        i = gk.grid(1)
        if i < a.size:
            a[i] *= SCALE

    def tune(configs, size=100):
        runs.clear()
        kern, a = tuned(scale, configs, cache=True), np.ones(size)
        kern[covering(size)](a)
        assert (a == SCALE).all()
        return kern.tunings[0]

    first = tune(TWO)
    again = tune(TWO, 120)
    assert not runs
    assert again.trials == tuple(each._replace(is_cached=True) for each in first.trials)
    more = tune([*TWO, {"block": 96}])
    assert more.trials[:2] == again.trials
    assert runs.pop(96) > 1
    assert runs == {first.best["block"]: 1}, "The earlier best runs once, to be compared with."
    assert not any(each.is_cached for each in tune(TWO, 129).trials)
    monkeypatch.setitem(globals(), "SCALE", 3)
    assert not any(each.is_cached for each in tune(TWO).trials)


def test_threads_share_one_tuning(on_cpu):
    kern, arrays, gate = tuned(double), np.ones((4, 100)), threading.Barrier(4)

    def work(a):
        with gk.device("cpu"):
            gate.wait()
            for _ in range(3):
                kern[covering(100)](a)

    threads = [threading.Thread(target=work, args=(each,)) for each in arrays]
    for step in threading.Thread.start, threading.Thread.join:
        for each in threads:
            step(each)
    assert (arrays == 8).all()
    assert len(kern.tunings) == 1


@pytest.mark.not_on("sanitizer")
def test_a_capture_records_only_the_chosen_launch(target):
    kern, a = tuned(double), gk.to_device(np.ones(100, np.float32))
    with gk.capture() as graph:
        kern[covering(100)](a)
        kern[covering(100)](a)
        with pytest.warns(gk.PerformanceWarning, match="only being recorded. It is launched with"):
            kern[covering(10)](a[:10])
    assert (a.numpy() == 1).all()
    assert len(kern.tunings) == 1
    assert "3 launches" in repr(graph)
    graph.launch()
    assert a.tolist() == [8] * 10 + [4] * 90


def test_a_capture_may_come_before_its_arrays_are_filled(on_cpu):
    def mark(index, out):
        if gk.grid(1) == 0:
            out[index[0]] = 1

    for checks, reason in (True, "it fails on the values"), (False, "it has checks=False"):
        index, out = gk.to_device([2**40]), gk.zeros(2, np.int64)
        with pytest.warns(gk.PerformanceWarning, match=reason), gk.capture() as graph:
            tuned(mark, checks=checks)[1](index, out)
        index[0] = 1
        graph.launch()
        assert out.tolist() == [0, 1]


def test_derivatives_see_only_the_chosen_launch(on_cpu):
    kern = tuned(double)

    def f(x):
        kern[covering(40)](x)
        return (x * x).sum()

    x = np.arange(40.0)
    np.testing.assert_array_equal(gk.grad(f)(x), 8 * x)
    assert len(kern.tunings) == len(kern.derived()) == 1


def test_in_a_pytorch_operator(on_cpu):
    torch = need_module("torch")
    kern = tuned(square)

    @gk.torch.op("tuning::square")
    def operator(x: torch.Tensor) -> torch.Tensor:
        out = torch.empty_like(x)
        kern[covering(x.shape[0])](x, out)
        return out

    assert operator(torch.empty(50, device="meta")).shape == (50,)
    assert not kern.tunings
    x = torch.arange(50.0, requires_grad=True)
    y = operator(x)
    kern._choices.clear()  # The backward pass runs it again, under another recorder.
    y.sum().backward()
    assert torch.equal(y, x * x)
    assert torch.equal(x.grad, 2 * x)

    written = torch.ones(50)
    tuned(double)[covering(50)](written)
    assert (written.tolist(), written._version) == ([2] * 50, 1)


def test_a_method_is_tuned_and_pickled(on_cpu):
    @dataclasses.dataclass
    class Field:
        values: np.ndarray
        rate: float

        @gk.autotune([{"block": 32, "parts": 1}, {"block": 64, "parts": 2}])
        @gk.kernel
        def grow(self, parts: gk.Const):
            i = gk.grid(1)
            if i < self.values.size:
                self.values[i] += parts * self.rate / parts

    field = Field(np.zeros(40), 0.5)
    for _ in range(3):
        field.grow[covering(40)]()
    grow = pickle.loads(pickle.dumps(Field.grow))
    grow[covering(40)](field)
    assert (field.values == 2).all()


def test_it_pickles_with_its_configurations(on_cpu):
    pickled = pickle.dumps(tuned(wasteful, [SLOW, QUICK]))
    kern, a = pickle.loads(pickled), np.ones(100)
    kern[covering(100)](a)
    assert (a == 2).all()
    assert [each.configuration for each in kern.tunings[0].trials] == [SLOW, QUICK]
    assert pickle.loads(pickled) is kern
    assert repr(copy.deepcopy(kern)).startswith("<gpukern tuned kernel wasteful(a, waste")


def scaled(a, n: gk.Const, m: gk.Const = 2, factor=1):
    a[0] = n * m * factor


@pytest.mark.parametrize(
    ("configs", "kind", "message"),
    [
        ({"block": 32}, TypeError, "needs a list of dicts, not a dict"),
        (scaled, TypeError, "needs a list of dicts, not a function"),
        ([], ValueError, "at least one configuration"),
        ([32], TypeError, "a configuration is a dict, not 32"),
        ([{"n": 1}], ValueError, "{'n': 1} has no \"block\""),
        ([{"block": 0}], ValueError, "of scaled: block must have at least one thread"),
        ([{"block": 1.5}], TypeError, "block must be made of integers"),
        (
            [{"block": 1, "N": 1}],
            TypeError,
            'no parameter \'N\'; the keys may be "n", "m", "block"',
        ),
        ([{"block": 1, "factor": 1}], TypeError, "annotate the parameter with gk.Const"),
        ([{"block": 1, "n": [1]}], TypeError, "a gk.Const is a number, .* type list"),
        ([{"block": 1, "n": 1}, {"block": 1}], TypeError, "leaves out 'n', which has no default"),
    ],
)
def test_bad_configurations(configs, kind, message):
    with pytest.raises(kind, match=message):
        tuned(scaled, configs)


def test_bad_uses(on_cpu):
    kern, a = tuned(scaled, [{"block": (1, 2), "n": 3}]), np.zeros(1)
    for use, kind, message in [
        (lambda: gk.autotune(TWO)(scaled), TypeError, "goes above @gk.kernel"),
        (lambda: gk.autotune(TWO)(kern), TypeError, "already tuned; use scaled.kernel"),
        (lambda: kern(a), TypeError, r"write scaled\[grid\]"),
        (lambda: kern[(1, 1), 32](a), TypeError, "takes its block from its configurations"),
        (lambda: kern[covering(1), 32](a), TypeError, "takes its block from its configurations"),
        (lambda: kern[1](a, 4), TypeError, "autotune chooses 'n' for scaled, so leave it out"),
        (lambda: kern[1](a, n=4), TypeError, "autotune chooses 'n' for scaled, so leave it out"),
        (lambda: kern[lambda _: 0.5](a), TypeError, "grid must be made of integers"),
        (lambda: kern.forall(1)(a), ValueError, r"cannot have the block \(1, 2, 1\)"),
        (lambda: kern[1](np.broadcast_to(a, 1)), ValueError, "'a' of scaled is read-only"),
        (lambda: kern[1](a, m=(1, 2)), gk.CompileError, r"with the configuration n=3, block=\(1"),
    ]:
        with pytest.raises(kind, match=message):
            use()
    kern.kernel[1, 1](a, 4)
    assert a[0] == 8
