"""With no target named, NumPy is left what is too small to repay recording."""

import warnings
from unittest import mock

import numpy as np
import pytest

import gpukern as gk
from gpukern.fusion import plans
from tests.fusing import agree, assert_same, normal
from tests.needs import need_module


@pytest.fixture
def runs():
    with mock.patch.object(plans.Plan, "run", autospec=True, side_effect=plans.Plan.run) as run:
        yield run


def wavy(x):
    return np.sin(x) * x + x.sum()


def test_a_small_call_is_numpys_own_unless_a_target_is_named(runs, monkeypatch):
    x, fused = normal(100), gk.fuse(wavy)
    for _ in range(3):
        assert fused(x).tobytes() == wavy(x).tobytes()
    assert not runs.called
    assert "under 8,192 elements" in repr(fused.explain(x))
    runs.reset_mock()
    gk.fuse(wavy, target="cpu")(x)
    with gk.device("cpu"):
        fused(x)
    fused(gk.to_device(x))
    fused(normal(10_000))
    monkeypatch.setenv("GPUKERN_TARGET", "cpu")
    fused(x)
    assert runs.call_count == 5


def test_the_function_runs_at_every_call_and_gets_real_arrays_once_it_is_numpys():
    kinds = []
    fused = gk.fuse(lambda x: kinds.append(type(x)) or -x)
    for _ in range(3):
        fused(normal(4))
    assert [kind is np.ndarray for kind in kinds] == [False, True, True]


def test_a_function_that_does_little_needs_larger_arrays(runs):
    fused = gk.fuse(lambda x, y: x + y)
    fused(normal(20_000), normal(20_000))
    assert not runs.called
    fused(normal(70_000), normal(70_000))
    assert runs.called


def test_small_arrays_that_broadcast_to_a_large_one_are_fused(runs):
    def distances(x, is_paired):
        y = x * 2
        return np.abs(y[:, None] - y).sum() if is_paired else y

    fused, x = gk.fuse(distances), normal(300)
    for is_paired in False, True, False, True:
        assert_same(fused(x, is_paired), distances(x, is_paired))
    assert runs.call_count == 2


def test_a_loop_over_rows_is_handed_over():
    def sweep(a, b):
        c = a * b
        first = c[0]
        for i in range(1, len(a)):
            c[i] += 0.5 * c[i - 1] + a[i, 0]
            b[i] = first
        first *= 2
        return np.minimum(c, b) + 1, a

    a, b = normal(200, 50), normal(200, 50) + 1
    assert agree(sweep, a, b) == 1
    assert "the rest of the call" in repr(gk.fuse(sweep).explain(a, b))
    assert gk.fuse(sweep)(a, b)[1] is a


def test_a_loop_of_ever_new_shapes_is_handed_over():
    def eliminate(a):
        for k in range(len(a) - 1):
            a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :]) / 999

    a = normal(300, 300, dtype=float)
    assert agree(eliminate, a) < 100
    assert "ever new shapes" in repr(gk.fuse(eliminate).explain(a))


def test_small_operations_keep_their_order_with_recorded_ones():
    def function(u, edge):
        total = u.sum(axis=0)
        u[1:] *= 2
        corner = u[1, 0]
        u[0] = edge
        scaled = u * edge
        np.max(u[:3], 0, edge)
        edge += corner
        return total, scaled, u[1] + edge

    agree(function, normal(100, 100), normal(100))


@pytest.mark.parametrize(("function", "is_exact"), [(np.square, True), (np.exp, False)])
def test_kernels_that_save_nothing_are_dropped_only_if_the_bits_stay(runs, function, is_exact):
    def scaled_then_rows(a):
        return spend(b := function(a) / 3) or b

    fused, a = gk.fuse(scaled_then_rows), normal(300, 300)
    assert fused(a).tobytes() == fused(a).tobytes()
    assert runs.call_count == (1 if is_exact else 2)
    assert ("a later call" in repr(fused.explain(a))) == is_exact


def spend(a):
    for _ in range(300):
        a[0] += 0


def test_a_method_writes_to_a_stand_in_after_the_hand_over():
    def function(a, b):
        spend(a)
        return a.take(range(100), 0, out=b)

    agree(function, normal(100, 100), normal(100, 100) + 1)


def test_operators_mean_the_same_after_the_hand_over():
    def function(a, b):
        total = kept = np.exp(a).sum()
        spend(a)
        results = [a[0], b[0], total * 2, 2 - a, a < b, a**2, 2**a, a @ b, total - b, np.sin(a)]
        total += 1
        b *= total
        return results, total, kept

    agree(function, normal(100, 100), normal(100, 100) + 1)


def test_a_long_reduction_earns_no_more_than_its_size():
    def function(a, b):
        scale = float(a.sum())
        for _ in range(100):
            b = b * scale
        return b

    reasons = repr(gk.fuse(function).explain(np.zeros((700, 700)), np.ones(8)))
    assert "the rest of the call" in reasons


def test_a_small_call_with_two_outputs_gives_stand_ins():
    def function(a, b, large):
        quotient, _ = np.divmod(a, 0.3, out=(a, b))
        before = large * a
        quotient[0] = 77
        return before

    agree(function, normal(100), normal(100), normal(100, 100))


def test_a_small_fused_call_after_the_hand_over_is_numpys(runs):
    inner = gk.fuse(wavy)
    agree(lambda a: spend(a) or inner(a), normal(5, 5))
    runs.reset_mock()
    gk.fuse(lambda a: spend(a) or inner(a))(normal(5, 5))
    assert not runs.called


def test_a_loop_over_elements_needs_no_kernel(runs):
    def sums(a):
        for i in range(1, len(a)):
            a[i, i] += a[i - 1, i - 1]

    assert agree(sums, normal(100, 100)) == 0
    assert not runs.called


@pytest.mark.parametrize(
    ("library", "name"), [("torch", "tensor"), ("xarray", "DataArray"), ("pandas", "Series")]
)
def test_other_libraries_arrays_get_one_warning(library, name):
    x = getattr(need_module(library), name)([1.0, 2.0])
    fused = gk.fuse(lambda x: x * 2 + 1)
    with pytest.warns(gk.PerformanceWarning, match=f"fused nothing: .* of {library}") as caught:
        assert np.asarray(fused(x)).tolist() == [3, 5]
    assert caught[0].filename == __file__
    with warnings.catch_warnings(action="error"):
        fused(x)
    assert f"of {library} has arithmetic of its own" in repr(fused.explain(x))
