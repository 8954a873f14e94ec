"""Tangents through everything that a kernel can do, one launch at a time."""

from pathlib import Path

import numpy as np
import pytest

import gpukern as gk
from gpukern.gradients.calls import flow
from tests.gradients.pushing import kernel_call, push, slope
from tests.scripts import run_script

X = np.linspace(0.5, 1.5, 64)
DX = np.cos(np.arange(64.0))


def along(function):
    return slope(lambda t: function(X + t * DX), 0)


def test_loops_branches_and_arrays_of_every_kind(target):
    def kernel(x, rate, out):
        i = gk.grid(1)
        history, v, k = gk.local.array(4, np.float64), x[:2], 0
        while k < 4:
            history[k] = v.sum() if k != 1 else 2.0
            v, k = v * rate + x[i], k + 1
        out[i] = 1.0
        for k in range(x.size):
            if k == i % 3:
                continue
            if k > 3:
                break
            out[i] *= history[k]

    def in_python(x, rate):
        v, history = x[:2, None] + 0 * x, []
        for k in range(4):
            history.append(np.where(np.arange(64) % 3 == k, 1, v.sum(0) if k != 1 else 2))
            v = v * rate + x
        return np.prod(history, 0)

    value, tangent = push(kernel, 64, (X, 0.5, np.zeros(64)), {0: DX, 1: 2.0})
    np.testing.assert_allclose(value, in_python(X, 0.5))
    expected = slope(lambda t: in_python(X + t * DX, 0.5 + 2 * t), 0)
    np.testing.assert_allclose(tangent, expected, rtol=1e-7)


def test_shared_memory_warps_and_blocks(target):
    def kernel(x, out):
        i = gk.threadIdx.x
        fixed, dynamic = gk.shared.array(64, np.float64), gk.shared.array(0, np.float64)
        fixed[i], dynamic[-1 - i] = x[i] ** 2, x[i] ** 3
        gk.syncthreads()
        out[0, i] = fixed[63 - i] + dynamic[i + 1] * dynamic.size
        out[1, i] = gk.warp.shuffle_xor(x[i], 1) * gk.warp.sum(x[i])
        out[2, i] = gk.block.cumsum(x[i]) + gk.block.max(x[i]) + gk.warp.min(x[i])
        out[3, i] = gk.block.prod(x[i])

    def in_python(x):
        def of_warps(reduce):
            return reduce(x.reshape(2, 32), 1).repeat(32)

        moved = x[::-1] ** 2 + 65 * x[::-1] ** 3, x[np.arange(64) ^ 1] * of_warps(np.sum)
        return np.array([*moved, x.cumsum() + x.max() + of_warps(np.min), np.full(64, x.prod())])

    value, tangent = push(kernel, (1, 64, None, 65 * 8), (X, np.zeros((4, 64))), {0: DX})
    np.testing.assert_allclose(value, in_python(X))
    np.testing.assert_allclose(tangent, along(in_python), rtol=1e-7, atol=1e-8)


@pytest.mark.only_on("cpu", "sanitizer")
def test_a_product_with_a_zero_and_an_extreme_with_a_tie(target):
    def kernel(x, out):
        i = gk.threadIdx.x
        out[i] = gk.block.prod(x[i]), gk.warp.max(x[i])

    x, dx = np.array([3.0, 0.0, 3.0]), np.array([1.0, 10.0, 100.0])
    assert push(kernel, (1, 3), (x, np.zeros((3, 2))), {0: dx})[1].tolist() == [[90, 1]] * 3


def test_atomics(target):
    def kernel(x, count, out):
        i = gk.grid(1)
        gk.atomic.add(out, 0, x[i] ** 2)
        gk.atomic.max(out, 1, np.sin(2 * x[i]))
        gk.atomic.min(out, 2, -x[i])
        out[3 + gk.atomic.add(count, 0, 1)] = x[i]

    value, tangent = push(kernel, (2, 32), (X, np.zeros(1, np.int32), np.zeros(67)), {0: DX})
    expected = along(lambda x: np.array([x @ x, np.sin(2 * x).max(), -x.max()]))
    np.testing.assert_allclose(tangent[:3], expected, atol=1e-9)
    np.testing.assert_array_equal(tangent[3:][value[3:].argsort()], DX)


def test_records_complex_numbers_and_halves(target):
    def kernel(points, turn, out):
        p = points[gk.grid(1)]
        p["mass"] *= np.float16(p["count"])
        out[gk.grid(1)] = p["place"] * turn * p["mass"]

    fields = np.dtype(
        [("place", np.complex64), ("count", np.int32), ("mass", np.float16)], align=True
    )
    points, changes = np.array([(1 + 2j, 3, 0.5)], fields), np.array([(1j, 0, 2)], fields)
    arguments = points, np.complex64(1j), np.zeros(1, np.complex64)
    _, tangent = push(kernel, 1, arguments, {0: changes, 1: np.complex64(2)})
    assert tangent[0] == 1j * 1j * 1.5 + (1 + 2j) * 2 * 1.5 + (1 + 2j) * 1j * 6


@pytest.mark.only_on("cpu")
def test_an_array_that_is_chosen_at_run_time(target):
    def kernel(x, fixed, out):
        i = gk.grid(1)
        out[i] = (x if i % 2 else fixed)[i] ** 2

    _, tangent = push(kernel, 64, (X, X, np.zeros(64)), {0: DX})
    np.testing.assert_allclose(tangent, 2 * X * DX * (np.arange(64) % 2))


def test_an_error_names_the_users_line(target):
    def kernel(x, out):
        out[0] = x[int(x[0])]

    with pytest.raises(IndexError, match=r"out\[0\] = x\[int\(x\[0\]\)\]"):
        push(kernel, 1, (np.array([7.0]), np.zeros(1)), {0: np.ones(1)})


def test_flow_follows_values_memory_and_overlap():
    @gk.kernel
    def kernel(x, other, scale, squares, whole, unrelated, part):
        staged = gk.shared.array(1, np.float64)
        staged[0] = x[0]
        squares[0], whole[0], unrelated[0] = staged[0] ** 2, np.floor(x[0]), other[0] * part[0]

    x, other, squares, whole, unrelated = np.zeros((5, 2))
    found = flow(
        kernel_call(kernel, 1, x, other, 2.0, squares, whole, unrelated, other), frozenset({0})
    )
    assert found[:3] == ({3, 4, 5}, {0, 1, 6}, {0, 3})
    aliased = kernel_call(kernel, 1, x, other, 2.0, squares, whole, unrelated, squares[1:])
    assert flow(aliased, frozenset({0})).active == {0, 3, 5, 6}


def bits_of_a_number(x, out):
    out[0] = x[0].view(np.int64)


def bits_of_an_array(x, out):
    out[0] = x.view(np.int64)[0]


def test_the_old_values_of_atomics_have_the_tangents_of_the_order_that_happened(target):
    def kernel(x, out):
        i = gk.grid(1)
        out[i + 2] = gk.atomic.add(out, 0, x[i]) + gk.atomic.max(out, 1, x[i])

    x = np.float32(np.arange(96) * 37 % 96)
    value, tangent = push(kernel, 96, (x, np.zeros(98, np.float32)), {0: 3 * x})
    assert value[:2].tolist() == [x.sum(), 95]
    assert tangent.tolist() == (3 * value).tolist()


def exchanged(x, out):
    gk.atomic.exch(out, 0, x[0])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (bits_of_a_number, "a view of a float's bits has no derivative"),
        (bits_of_an_array, "a view of a float's bits has no derivative"),
        (exchanged, "gk.atomic.exch has no derivative"),
    ],
)
def test_what_has_no_derivative_is_refused_only_on_active_data(function, message):
    call = kernel_call(gk.kernel(function), 1, np.ones(2), np.ones(2))
    assert flow(call, frozenset()).active == set()
    with pytest.raises(gk.CompileError, match=f"(?s){message}.*gk.stop_gradient") as caught:
        flow(call, frozenset({0}))
    assert caught.value.lineno == function.__code__.co_firstlineno + 1


def test_an_argument_that_is_a_view_of_anothers_bits_is_refused():
    @gk.kernel
    def kernel(x, bits):
        x[1] = bits[0]

    x = np.ones(2)
    with pytest.raises(gk.CompileError, match="'x' and 'bits' are the same bytes"):
        flow(kernel_call(kernel, 1, x, x.view(np.int64)), frozenset({0}))


def test_a_second_process_needs_no_compiler_unless_a_rule_has_changed(tmp_path):
    source = f"""
        sys.path.insert(0, {str(Path(__file__).parents[2])!r})
        from tests.gradients.pushing import push

        SLOPE = float(os.environ["SLOPE"])

        def helper(x):
            return x

        @gk.custom_jvp(helper)
        def rule(primals, tangents):
            return primals[0], SLOPE * tangents[0]

        def kernel(x, out):
            out[0] = helper(x[0])

        gk.use("cpu")
        tangent = push(kernel, 1, (np.ones(1), np.ones(1)), {{0: np.ones(1)}})[1]
        print(tangent[0], "gpukern.autodiff" in sys.modules)
    """
    outputs = [run_script(tmp_path, source, SLOPE=slope).stdout for slope in "223"]
    assert outputs == ["2.0 True\n", "2.0 False\n", "3.0 True\n"]
