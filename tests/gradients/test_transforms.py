"""How `gk.grad` and its relatives are called, what they give back, and how they nest."""

import dataclasses
import math
import subprocess
import sys
import threading
from typing import NamedTuple

import numpy as np
import pytest

import gpukern as gk
from gpukern.jit.versions import Versions

pytestmark = pytest.mark.only_on("cpu")
X = np.array([1.0, 2.0, 3.0])


def cubes(x, k=1.0):
    return (k * x * x * x).sum()


@dataclasses.dataclass(frozen=True)
class Spring:
    stiffness: float
    rest: np.ndarray
    count: int = 3

    @gk.kernel
    def energy(self, x, out):
        i = gk.grid(1)
        out[i] = self.stiffness * (x[i] - self.rest[i]) ** 2


class Pair(NamedTuple):
    first: object
    second: object


def test_gradients_have_the_kind_shape_and_dtype_of_their_arguments(target):
    given = X, np.float32(X), gk.to_device(X), np.array(2.0), np.float32(2), 2.0, X[::-1]
    for argument in given:
        gradient = gk.grad(lambda x: np.sum(x * x))(argument)
        assert type(gradient) is type(argument)
        assert np.asarray(gradient).dtype == np.asarray(argument).dtype
        np.testing.assert_array_equal(gradient, 2 * np.asarray(argument))


def test_results_are_on_the_device_only_if_an_argument_is(target):
    assert type(gk.value_and_grad(cubes)(X)[0]) is np.float64
    assert type(gk.value_and_grad(cubes)(gk.to_device(X))[0]) is gk.DeviceArray
    assert [*map(type, gk.jvp(np.sin, (X,), (X,)))] == [np.ndarray] * 2


def test_dataclasses_and_tuples(target):
    def energy(spring, pair):
        out = gk.empty(spring.count)
        spring.energy.forall(spring.count)(pair.first, out)
        return out.sum() * pair.second["gain"]

    spring, pair = gk.grad(energy, (0, 1))(Spring(2.0, X), Pair(2 * X, {"gain": 0.5}))
    assert (spring.stiffness, spring.rest.tolist(), spring.count) == (7, [-2, -4, -6], None)
    assert (type(pair), pair.first.tolist(), pair.second) == (Pair, [2, 4, 6], {"gain": 28})


def test_aux_keywords_and_negative_argnums(target):
    def f(x, k, *, scale):
        return scale * cubes(x, k), {"twice": 2 * k, "x": x}

    (value, aux), dk = gk.value_and_grad(f, -1, has_aux=True)(X, 2.0, scale=0.5)
    assert (value, dk, type(aux["twice"]), aux["twice"]) == (36, 18, float, 4)
    assert gk.grad(f, 1, has_aux=True)(X, 2.0, scale=1)[0] == 36
    assert gk.vjp(lambda k: (k * k, "aux"), 3.0, has_aux=True)[::2] == (9, "aux")
    assert gk.jvp(lambda k: (k * k, k), (3.0,), (1.0,), has_aux=True) == (9, 6, 3)


def test_what_does_not_depend_on_an_argument_has_the_gradient_zero(target):
    assert gk.grad(lambda x: 1.0)(X).tolist() == [0, 0, 0]
    assert gk.grad(lambda x, k: k, (0, 1))(X, 2.0)[1] == 1
    assert gk.jvp(lambda x: (gk.zeros(2), 3), (X,), (X,))[1][0].tolist() == [0, 0]


def test_a_pullback_takes_outputs_that_share_memory_and_can_be_called_again(target):
    def f(x):
        y = x * x
        return y, y[::-1], gk.empty(2, int), y[:1]._viewed(lambda a: np.broadcast_to(a, 4))

    _, pullback = gk.vjp(f, X)
    for scale in 1, 2:
        [dx] = pullback((scale * np.ones(3), scale * X, None, np.full(4, scale)))
        assert dx.tolist() == [scale * each for each in (16, 12, 12)]


def test_forward_over_reverse_gives_products_with_the_hessian(target):
    def f(x, k):
        x *= x * k
        x *= x
        return x.sum() * k  # k³ Σ x⁴

    v, w, k = np.array([1.0, -1.0, 0.5]), 0.25, 2.0
    _, (hx, hk) = gk.jvp(gk.grad(f, (0, 1)), (X, k), (v, w))
    np.testing.assert_allclose(hx, 12 * k**3 * X**2 * v + 12 * k**2 * X**3 * w)
    assert hk == pytest.approx(12 * k**2 * X**3 @ v + 6 * k * (X**4).sum() * w)


def test_matrix_products_in_checkpoints_and_at_second_order(target):
    @gk.checkpoint
    def square(a):
        a[...] = a @ a

    def f(a):
        square(a)
        square(a)
        return a[0, 0] + a[1, 1]  # the trace of a⁴

    a, v = np.array([[1.0, 2], [3, -1.5]]), np.array([[0.5, 0], [1, 2]])
    gradient, product = gk.jvp(gk.grad(f), (a,), (v,))
    np.testing.assert_allclose(gradient, 4 * (a @ a @ a).T)
    np.testing.assert_allclose(product, 4 * (v @ a @ a + a @ v @ a + a @ a @ v).T)


def test_other_nestings(target):
    def slope(k):
        return gk.jvp(np.sin, (k,), (1.0,))[1]

    assert gk.jvp(slope, (0.5,), (1.0,))[1] == pytest.approx(-math.sin(0.5))
    assert gk.grad(slope)(0.5) == pytest.approx(-math.sin(0.5))


def test_levels_do_not_confuse_their_derivatives(target):
    def f(x):
        return x * gk.jvp(lambda y: x + y, (1.0,), (1.0,))[1]

    assert gk.jvp(f, (1.0,), (1.0,))[1] == 1
    assert gk.jvp(lambda x: gk.grad(lambda y: x * y)(2.0), (3.0,), (1.0,)) == (3, 1)


def test_reverse_over_reverse_is_refused(target):
    with pytest.raises(gk.CompileError, match=r"(?s)gk.grad of gk.grad.*Use gk\.jvp"):
        gk.grad(gk.grad(lambda k: k * k))(2.0)
    _, pullback = gk.vjp(lambda k: k * k, 2.0)
    with pytest.raises(gk.CompileError, match=r"Use gk\.jvp"):
        gk.grad(lambda seed: pullback(seed)[0])(1.0)
    assert gk.grad(lambda k: k * gk.grad(lambda t: t * t)(3.0))(2.0) == 6


def test_threads_differentiate_side_by_side(target):
    found = {}

    def inner():
        with gk.device("cpu"):
            found["inner"] = gk.grad(cubes)(2 * X)

    def f(x):
        thread = threading.Thread(target=inner)
        thread.start()
        thread.join()
        return cubes(x)

    assert gk.grad(f)(X).tolist() == [3, 12, 27]
    assert found["inner"].tolist() == [12, 48, 108]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gk.grad(cubes)(2), "argument 0 is of type int"),
        (lambda: gk.grad(cubes)(np.arange(3)), "argument 0 is of type int64"),
        (lambda: gk.grad(cubes, 1)(X), "argnums has 1"),
        (lambda: gk.grad(cubes, (0, -1))(X), "twice"),
        (lambda: gk.grad(lambda x: x)(X), r"array of shape \(3,\)"),
        (lambda: gk.grad(lambda x: (x.sum(), 1))(X), "has_aux=True"),
        (lambda: gk.grad(lambda x: None)(X), "this one gave None"),
        (lambda: gk.grad(cubes, has_aux=True)(X), "must give a pair"),
        (lambda: gk.grad(cubes)(X * 1j), "must be real"),
        (lambda: gk.grad(Spring.energy), "For a kernel"),
        (lambda: gk.jvp(cubes, X, X), "primals must be a tuple"),
        (lambda: gk.jvp(cubes, (X,), (X, X)), "tangents must be a tuple with the same 1 items"),
        (lambda: gk.jvp(cubes, (X,), (1.0,)), r"tangents\[0\] must have the shape \(3,\)"),
        (lambda: gk.vjp(cubes, X)[1](1j), "must hold numbers that fit float64"),
    ],
)
def test_mistakes(target, call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def test_importing_gpukern_imports_none_of_this(target):
    check = "import sys, gpukern; assert 'gpukern.gradients' not in sys.modules"
    subprocess.run([sys.executable, "-c", check], check=True)


@pytest.mark.only_on("cpu")
def test_repeated_launches_go_native_in_both_passes(target, monkeypatch):
    @gk.kernel
    def step(x, k):
        x[gk.grid(1)] *= k

    def gradient(steps):
        def loss(x):
            for _ in range(steps):
                step.forall(2)(x, 2.0)
            return x[0]

        found.clear()
        assert gk.grad(loss)(np.ones(2)).tolist() == [2**steps, 0]
        return len(found)

    found, find = [], Versions.find
    monkeypatch.setattr(Versions, "find", lambda *given: found.append(given) or find(*given))
    through_python = [gradient(steps) for steps in (10, 10, 40)]
    assert through_python[0] > through_python[2] == 0
