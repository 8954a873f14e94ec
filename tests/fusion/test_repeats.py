"""What has been seen before is looked up, and is still right for other numbers and addresses."""

import operator
from contextlib import suppress
from unittest import mock

import numpy as np
import pytest

import gpukern as gk
from gpukern.arrays import memory
from gpukern.fusion import plans, shortcuts, spans
from gpukern.fusion.storage import Storage
from gpukern.jit import entry
from tests.fusing import agree, assert_same, normal
from tests.needs import need_module, need_plans_for_drivers

OPERATIONS = [
    lambda a, b, k: a + b,
    lambda a, b, k: k - a,
    lambda a, b, k: operator.imul(a, k),
    lambda a, b, k: np.where(a < b, k, 1 - k),
    lambda a, b, k: np.clip(a, -k, k),
    lambda a, b, k: a.mean(axis=0),
    lambda a, b, k: a[0] @ b[1],
    lambda a, b, k: operator.setitem(a, slice(1, None), b[:-1]) or a,
    lambda a, b, k: operator.setitem(a, (..., 0), k) or a,
]


@pytest.mark.only_on("cpu", "spir-pocl", "ptx")
@pytest.mark.parametrize("operation", OPERATIONS)
def test_a_repeated_operation_is_not_traced_again(target, operation):
    def check(k):
        a, b = normal(4, 6) + k, normal(4, 6)[::-1] * k
        assert_same(operation(gk.to_device(a), gk.to_device(b), k).numpy()[()], operation(a, b, k))

    check(0.5)
    with mock.patch.object(shortcuts, "call_traced", side_effect=AssertionError):
        for k in 0.25, 2.0, -0.0, 3.0:
            check(k)


@pytest.mark.only_on("cpu", "spir-pocl", "ptx")
def test_a_repeated_operation_launches_natively(target):
    if target != "cpu":
        need_plans_for_drivers()
    d = gk.to_device(normal(50))
    for _ in range(3):
        d = d * 0.5
    with mock.patch.object(entry, "launch", side_effect=AssertionError):
        d = d * 8.0
    assert_same(d.numpy(), normal(50))


def test_a_repeated_update_minds_how_its_arrays_overlap(on_cpu):
    a = np.arange(40)
    d = gk.to_device(a)
    for _ in range(3):
        for first, second in (0, 20), (1, 0), (0, 0), (0, 9), (10, 0):
            for x in a, d:
                x[first : first + 10] += x[second : second + 10]
            assert_same(d.numpy(), a)


def test_a_repeated_operation_minds_the_values_that_choose_its_code(on_cpu):
    x, small = np.float32([-0.0, 4, 9]), np.uint8([1, 2, 200])
    d, e = gk.to_device(x), gk.to_device(small)
    for _ in range(2):
        for exponent in 2, 0.5, 3, 1.5:
            assert_same((d**exponent).numpy(), x**exponent)
            assert_same(np.power(d, exponent).numpy(), x**exponent)
        assert_same(np.clip(d, max=5, min=5).numpy(), np.clip(x, 5, 5))
        assert_same(np.clip(d, max=5, min=1).numpy(), np.clip(x, 1, 5))
        assert_same((e < 3).numpy(), small < 3)
        assert_same((e < 300).numpy(), small < 300)
        assert_same((e + 3).numpy(), small + 3)
        with pytest.raises(OverflowError, match="300 out of bounds"):
            e + 300


def test_a_repeated_operation_minds_alignment_and_write_protection(on_cpu):
    fused, buffer = gk.fuse(lambda x: operator.iadd(x, 1)), np.zeros(8 * 41, np.uint8)
    for offset in 0, 0, 0, 1, 0:
        x = buffer[offset : offset + 320].view(np.int64)
        expected = x + 1
        assert_same(fused(x), expected)
    x.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        fused(x)


def test_a_repeated_operation_minds_the_sign_of_an_imaginary_zero(on_cpu):
    d = gk.to_device(np.ones(2, complex))
    for zero in 0.0, -0.0:
        assert np.signbit(np.full_like(d, complex(1, zero))[0].imag) == np.signbit(zero)


def test_a_clip_of_bfloat16_has_numpys_dtype(on_cpu):
    x = normal(9).astype(need_module("ml_dtypes").bfloat16)
    for bounds in (-0.5, 0.5), (None, 0.5):
        found, expected = np.clip(gk.to_device(x), *bounds).numpy(), np.clip(x, *bounds)
        assert (found.dtype, found.tolist()) == (expected.dtype, expected.tolist())


def test_an_operation_on_another_device_is_not_repeated_there(on_cpu, monkeypatch):
    d = gk.to_device(normal(3, 1, 2))
    with monkeypatch.context() as patch:
        patch.setenv("GPUKERN_TARGET", "sanitizer")
        assert (d - 1).device is not d.device
    assert (d - 1).device is d.device


def test_an_array_may_be_resized_or_protected_during_a_call(on_cpu):
    def resized(x):
        y = x * 2
        y[1:] += 1
        y.resize((2, 3), refcheck=False)
        return y[1:] + 1, y.shape

    def flattened(x):
        np.asarray(x[1:]).shape = (-1,)
        return x[1:] + 1

    def protected(x):
        x[1:] += 1
        x.flags.writeable = False
        x[1:] += 1

    agree(resized, normal(4, 3))
    agree(flattened, normal(4, 3))
    with pytest.raises(ValueError, match="read-only"):
        gk.fuse(protected)(normal(4))


def test_a_value_that_a_failed_run_has_lost_says_so(on_cpu):
    def function(x, exponents):
        before = x * 2
        x[1:] += 1
        x[:-1] += 1
        with suppress(ValueError):  # for the negative power
            int((x**exponents).sum())
        return before

    with pytest.raises(RuntimeError, match="never computed"):
        gk.fuse(function)(np.arange(4), np.arange(4) - 1)


def test_equal_numbers_share_work_only_while_they_are_equal(on_cpu):
    fused, x = gk.fuse(lambda x, a, b: np.exp(x * a) - 1 / np.exp(x * b)), normal(9)
    assert fused.explain(x, 2.0, 2.0).kernels[0].operations.count("exp") == 1
    for a, b in (2.0, 2.0), (3.0, 3.0), (2.0, 1.0), (2.0, 2.0):
        assert_same(fused(x, a, b), fused.__wrapped__(x, a, b))


def smooth(a, b, steps):
    for _ in range(steps):
        around = a[2:] + a[:-2]
        b[1:-1] = (around + 2 * a[1:-1]) / 4
        a, b = b, a


def test_a_time_loop_has_a_kernel_a_step_and_few_plans(on_cpu):
    assert agree(smooth, normal(50), normal(50), 7) == 7
    with mock.patch.object(plans, "cut_into_stages", wraps=plans.cut_into_stages) as planning:
        gk.fuse(smooth)(normal(50), normal(50), 2000)
    assert planning.call_count <= 4


def test_the_pieces_of_a_long_loop_share_a_kernel(on_cpu):
    def iterate(x, y):
        for _ in range(100):
            x, y = (x * y + 1) ^ y, (x - y) * 3 + x * x
        return x, y

    arguments = np.arange(9), np.arange(9) + 3
    assert agree(iterate, *arguments) > 3
    assert len({kernel.source for kernel in gk.fuse(iterate).explain(*arguments).kernels}) <= 3


@pytest.mark.parametrize("read", [np.copy, operator.methodcaller("copy"), operator.itemgetter(0)])
def test_a_loop_that_only_reads_keeps_the_trace_short(on_cpu, read):
    def function(x):
        for _ in range(3000):
            read(x)
        return len(x._trace.inputs)

    assert gk.fuse(function)(normal(4)) < 1100


def test_values_that_wait_keep_few_arrays_alive(on_cpu):
    def function(x):
        firsts, most = [], 0
        for _ in range(100):
            x = x + 1
            firsts.append(x[0])
            most = max(most, sum(type(each) is Storage for each in x._trace.inputs))
        return firsts, most

    firsts, most = gk.fuse(function)(np.arange(4))
    assert firsts == [*range(1, 101)]
    assert most < 25


def test_an_update_of_an_outside_array_copies_nothing(on_cpu):
    def function(x):
        total = np.ones(x.shape, x.dtype)
        total += x * 2
        np.add(total[:-1], x[1:], out=total[1:])
        return total

    with mock.patch.object(memory, "snapshot", side_effect=AssertionError):
        assert_same(gk.fuse(function)(normal(9)), function(normal(9)))


def test_a_value_keeps_what_it_read_through_later_updates(on_cpu):
    def function(x):
        before, doubled = x.copy(), 2 * x
        x[1:] += 1
        x[:-1] *= x[1:]
        x[::2] = 0
        return before - x, doubled

    agree(function, np.arange(10))


def test_spans_are_a_set_of_addresses():
    chance, found, expected = np.random.default_rng(0), spans.Spans(), set()
    for start, length, kind in chance.integers(0, (40, 9, 3), (400, 3)).tolist():
        run = {*range(start, start + length + 1)}
        assert found.meets(start, start + length + 1) == bool(run & expected)
        (found.add if kind else found.discard)(start, start + length + 1)
        expected = expected | run if kind else expected - run
