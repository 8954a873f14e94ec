"""Inputs on which other compilers have given wrong gradients. Every output's cotangent is 1."""

import math

import numpy as np
import pytest

import gpukern as gk

pytestmark = [pytest.mark.usefixtures("device"), pytest.mark.only_on("cpu", "sanitizer")]


def gradients(function, configuration, shape, *inputs):
    """Of the sum of what `function(*inputs, out)` stores."""
    kernel = gk.kernel(function)

    def total(*inputs):
        out = gk.zeros(shape, np.float64)
        kernel[configuration](*inputs, out)
        return out.sum()

    found = gk.grad(total, tuple(range(len(inputs))))(*inputs)
    return [np.asarray(each).tolist() for each in found]


def test_a_sum_of_run_time_length_that_is_then_scaled():
    def dot(w, a, c, out):
        s = 0.0
        for j in range(len(w)):
            s += w[j] * a[j]
        out[0] = s * c

    w = np.arange(1.0, 6)
    assert gradients(dot, (1, 1), 1, w, w, 2.0) == [[2, 4, 6, 8, 10]] * 2 + [55]


def test_a_product_of_run_time_length():
    def product(x, out):
        p = 1.0
        for i in range(len(x)):
            p *= x[i]
        out[0] = p

    assert gradients(product, (1, 1), 1, np.full(3, 2.0)) == [[4, 4, 4]]


def test_a_branch_on_a_copy():
    def power(x, out):
        b = a = x[gk.grid(1)]
        out[gk.grid(1)] = a * a if b > 0 else a * a * a

    assert gradients(power, (1, 3), 3, np.array([-1.0, 2, 3])) == [[3, 4, 6]]


def test_a_launch_that_overwrites_the_last():
    @gk.kernel
    def scale(factor, x, y):
        y[0] = factor * x[0]

    def twice(p, q):
        y = gk.zeros_like(p)
        scale[1, 1](2, p, y)
        scale[1, 1](3, q, y)
        return y[0]

    assert np.array(gk.grad(twice, (0, 1))(np.ones(1), np.ones(1))).tolist() == [[0], [3]]


def test_an_update_in_place():
    def turn(x, t, out):
        x[0] = math.cos(t) * x[0]
        out[0] = x[0]

    [dx], dt = gradients(turn, (1, 1), 1, np.ones(1), 1.0)
    assert (dx, dt) == pytest.approx((0.54030, -0.84147), abs=1e-5)


def test_threads_that_all_read_every_element():
    def total(y, out):
        for j in range(len(y)):
            out[gk.grid(1)] += y[j]

    assert gradients(total, (1, 5), 5, np.ones(3)) == [[5, 5, 5]]


def test_a_broadcast_through_shared_memory():
    def broadcast(v, out):
        cell, t = gk.shared.array(1, np.float64), gk.threadIdx.x
        if t == 5:
            cell[0] = v[5]
        gk.syncthreads()
        out[t] = cell[0]

    assert gradients(broadcast, (1, 128), 128, np.ones(128)) == [[0] * 5 + [128] + [0] * 122]


def test_an_array_passed_twice():
    @gk.kernel
    def multiply(a, b, out):
        i = gk.grid(1)
        out[i] = a[i] * b[i]

    def squares(x):
        out = gk.empty_like(x)
        multiply.forall(len(x))(x, x[::-1], out)
        multiply.forall(len(x))(out, out, out)
        return out.sum()

    x = np.arange(1.0, 6)
    np.testing.assert_allclose(gk.grad(squares)(x), 4 * x * x[::-1] ** 2)


def test_derived_kernels_are_listed_and_cached(target, monkeypatch):
    def square(x):
        x[gk.grid(1)] *= x[gk.grid(1)]

    def run(kernel):
        def total(x):
            kernel.forall(len(x))(x)
            return x[0]

        assert gk.grad(total)(np.full(4, 3.0)).tolist() == [6, 0, 0, 0]
        return kernel

    [reverse] = run(gk.kernel(square)).derived()
    assert "square_vjp(" in reverse.ir
    assert "atomic" not in reverse.ir
    if target == "cpu":
        monkeypatch.setattr("gpukern.pipeline.compile_kernel", None)
        run(gk.kernel(square))


def test_a_hessian_where_the_gradient_is_zero():
    @gk.kernel
    def squares(x, y, n, out):
        for j in range(n):
            out[j] = x[0] ** 2 + (y[n - 3] ** 2 if j else 0)

    def total(x, n=3):
        out = gk.zeros(3, np.float64)
        squares[1, 1](x[:1], x[1:], n, out)
        return out.sum()

    assert gk.jvp(gk.grad(total), (np.zeros(2),), (np.ones(2),))[1].tolist() == [6, 4]
    assert gk.grad(total)(np.ones(2), 1).tolist() == [2, 0]
