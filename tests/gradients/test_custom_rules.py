"""`gk.stop_gradient`, `gk.custom_jvp` and `gk.custom_vjp` in kernels."""

import functools
from typing import NamedTuple

import numpy as np
import pytest

import gpukern as gk
from tests.gradients.pushing import push

pytestmark = pytest.mark.only_on("cpu", "sanitizer")

X, DX = np.array([3.0, 4.0]), np.array([1.0, 10.0])


def tangent_of(function):
    def kernel(x, out):
        out[...] = function(x)

    value, tangent = push(kernel, 1, (X, np.zeros(2)), {0: DX})
    np.testing.assert_allclose(value, function(X))
    return tangent.tolist()


def test_stop_gradient_takes_numbers_tuples_and_arrays(target):
    def function(v):
        a, b = gk.stop_gradient((v[0], v))
        return v * a + b + gk.stop_gradient(v[1]).view(np.int64) % 2

    assert tangent_of(function) == [3, 30]


def rounded(x):
    return np.rint(x)


@gk.custom_jvp(rounded)
def straight_through(primals, tangents):
    return rounded(*primals), tangents[0]


def test_a_rule_serves_numbers_and_small_arrays(target):
    assert tangent_of(lambda v: rounded(v) + rounded(v[0] * 2)) == [3, 12]


def test_a_wrapper_does_not_inherit_the_rule(target):
    @functools.wraps(rounded)
    def doubled(x):
        return 2 * rounded(x)

    assert tangent_of(doubled) == [2, 20]


class Scaled(NamedTuple):
    vector: np.ndarray
    steps: int


def scaled(v, factor, steps=2):
    return Scaled(gk.stop_gradient(v * factor), steps)


@gk.custom_vjp(scaled)
def scaled_vjp(primals, cotangent):
    v, factor, _ = primals
    return cotangent.vector * factor, cotangent.vector @ v, None


def test_a_reverse_rule_serves_forward_mode(target):
    assert tangent_of(lambda v: scaled(v, v[0]).vector) == [6, 34]


def test_a_linear_rule_may_apply_its_helper_to_the_tangent(target):
    def twice(x):
        return 2 * x

    gk.custom_jvp(twice)(lambda primals, tangents: (twice(*primals), 3 * twice(*tangents)))
    assert tangent_of(twice) == [6, 60]


def test_a_new_rule_is_noticed(target):
    def same(x):
        return x

    @gk.kernel
    def kernel(x, out):
        out[0] = same(x[0])

    assert push(kernel, 1, (X, np.zeros(1)), {0: DX})[1] == 1
    gk.custom_jvp(same)(lambda primals, tangents: (primals[0], 5 * tangents[0]))
    assert push(kernel, 1, (X, np.zeros(1)), {0: DX})[1] == 5


@pytest.mark.only_on("cpu")
@pytest.mark.parametrize(
    ("decorator", "rule", "message"),
    [
        (gk.custom_jvp, lambda x, dx: dx[0], "returns the result and its tangent, not a 1-d array"),
        (gk.custom_jvp, lambda x, dx: (x, dx[0][:1]), r"of shape \(1,\), for a value .* \(2,\)"),
        (gk.custom_vjp, lambda x, g: g, "a cotangent or None for each of the helper's 1 arguments"),
        (gk.custom_vjp, lambda x, g: (gk.warp.sum(g),), "cannot meet other threads"),
    ],
)
def test_a_faulty_rule_is_refused_with_its_line(target, decorator, rule, message):
    def helper(v):
        return v

    decorator(helper)(rule)
    with pytest.raises(gk.CompileError, match=message) as caught:
        tangent_of(helper)
    assert caught.value.lineno == rule.__code__.co_firstlineno


@pytest.mark.only_on("cpu")
def test_a_helper_with_a_rule_cannot_change_its_argument(target):
    def helper(v):
        v[0] = 0
        return v

    gk.custom_jvp(helper)(lambda primals, tangents: (None, None))
    with pytest.raises(gk.CompileError, match="cannot change its arguments"):
        tangent_of(helper)


def test_the_decorators_need_functions():
    with pytest.raises(TypeError, match=r"as in @gk.custom_jvp\(helper\), not ufunc"):
        gk.custom_jvp(np.sin)
    with pytest.raises(TypeError, match="decorates the rule, a Python function, and was given int"):
        gk.custom_vjp(rounded)(3)
