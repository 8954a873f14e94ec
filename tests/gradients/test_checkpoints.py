"""`gk.checkpoint` changes the memory that a gradient takes, and not the gradient."""

import functools
import itertools
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest

import gpukern as gk
from tests.gradients.differences import assert_derivatives, numeric_gradients

X = np.array([0.3, -0.2, 0.9])
on_cpu = pytest.mark.only_on("cpu")


@gk.kernel
def step(x, k, after):
    i = gk.grid(1)
    after[i] = x[i] + k * np.sin(x[i])


def steps(x, k, count):
    for _ in range(count):
        after = gk.empty_like(x)
        step.forall(len(x))(x, k, after)
        x = after
    return x


def reference(x, k, count=6):
    for _ in range(count):
        x = x + k * np.sin(x)
    return x.sum()


def returning(x, k):
    for _ in range(3):
        x = gk.checkpoint(steps)(x, k, count=2)
    return x.sum()


def in_place(x, k):
    @gk.checkpoint
    def advance():
        step.forall(2)(x[:2], k, x[:2])
        step.forall(1)(x[2:], k, x[2:])
        step.forall(3)(x, k, x)

    for _ in range(3):
        advance()
    return x.sum()


def nested(x, k):
    @gk.checkpoint
    def outer(state):
        for _ in range(3):
            state["x"] = gk.checkpoint(steps)(state["x"], k * 1, 1)

    state = {"x": x}
    outer(state)
    outer(state)
    return state["x"].sum()


def with_operations(x, k):
    @gk.checkpoint
    def advance(x):
        scratch = gk.zeros(3)
        scratch += gk.fuse(lambda x, k: k * np.sin(x))(x, k)
        if gk.stop_gradient(x).sum() > -100 and x[0] > -100:
            x += scratch * np.ones(3)
        return x

    for _ in range(6):
        x = advance(x)
    return x.sum()


class Simulation:
    __slots__ = ("__dict__", "x")

    def __init__(self, x, k):
        self.x, self.spare, self.k, self.log = x, gk.empty_like(x), k, []

    def advance(self):
        step.forall(3)(self.x, self.k, self.spare)
        self.x, self.spare = self.spare, self.x
        self.log.append(len(self.log))

    @gk.checkpoint
    def run(self, count):
        for _ in range(count):
            gk.checkpoint(self.advance)()


def in_an_object(x, k):
    simulation = Simulation(x, k)
    simulation.run(3)
    simulation.run(3)
    return simulation.x.sum()


def in_a_closure(x, k):
    @gk.checkpoint
    def advance():
        nonlocal x
        x = steps(x, k, count)

    for count in 1, 2, 3:
        advance()
    return x.sum()


STATE = SimpleNamespace(arrays={})


def advance_state(k):
    STATE.arrays["x"] = steps(STATE.arrays.pop("x"), k, 3)


def in_a_global(x, k):
    STATE.arrays["x"] = x
    for _ in range(2):
        gk.checkpoint(functools.partial(advance_state, k))()
    return STATE.arrays.pop("x").sum()


OTHERS = returning, nested, with_operations, in_an_object, in_a_closure, in_a_global


@pytest.mark.parametrize("f", [in_place, *(pytest.param(f, marks=on_cpu) for f in OTHERS)])
def test_gradient(target, f):
    assert_derivatives(f, (X, 0.4), numeric_gradients(reference, (X, 0.4)), modes=("reverse",))


@on_cpu
def test_product_with_the_hessian(target):
    assert_derivatives(in_place, (X, 0.4), numeric_gradients(reference, (X, 0.4)), ("forward",))
    found = gk.jvp(gk.grad(in_place), (X, 0.4), (X, 1.0))[1]
    gradient = gk.grad(lambda x, k: steps(x, k, 6).sum())
    ahead, behind = (gradient(X * (1 + h), 0.4 + h) for h in (1e-6, -1e-6))
    np.testing.assert_allclose(found, (ahead - behind) / 2e-6, rtol=1e-6)


@on_cpu
def test_outside_arrays_are_restored_for_the_second_run_and_then_put_back(target):
    state, weights = gk.to_device(X), np.ones(3)

    @gk.checkpoint
    def advance(k, weights):
        state[...] = steps(state, k, 3) * weights

    def f(k):
        advance(k, weights)
        advance(k, weights)
        return state.sum()

    _, pullback = gk.vjp(f, 0.4)
    state[...] = weights[...] = 7
    for _ in range(2):
        assert pullback(1.0)[0] == pytest.approx(numeric_gradients(reference, (X, 0.4))[1])
        assert state.tolist() == [7, 7, 7]


@on_cpu
@pytest.mark.parametrize("what", ["number", "host array", "device array"])
def test_a_function_that_does_other_work_the_second_time_is_refused(target, what):
    make = {"number": float, "host array": np.array, "device array": gk.to_device}[what]
    factors = map(make, itertools.count(1.0))

    def f(x):
        for _ in range(2):
            x = gk.checkpoint(lambda x: x * next(factors))(x)
        return x.sum()

    with pytest.raises(gk.CompileError, match=r"(?s)did other work.*x = gk.checkpoint"):
        gk.grad(f)(X)


@on_cpu
def test_an_object_is_left_as_the_first_run_left_it(target):
    def f(x):
        simulation = Simulation(x, 0.4)
        simulation.run(3)
        return simulation.x.sum(), simulation

    _, simulation = gk.grad(f, has_aux=True)(X)
    assert simulation.log == [0, 1, 2]
    assert float(simulation.x.sum()) == pytest.approx(reference(X, 0.4, 3))


@on_cpu
def test_integers_with_one_hash_are_told_apart(target):
    factors = iter([-1, -2])
    with pytest.raises(gk.CompileError, match="did other work"):
        gk.grad(gk.checkpoint(lambda x: steps(x, next(factors), 1).sum()))(X)


@on_cpu
def test_memory_grows_as_the_root_of_the_steps(target):
    def f(x):
        for _ in range(12):
            x = gk.checkpoint(steps)(x, 0.1, 12)
        return x.sum()

    x = gk.zeros(1 << 15)
    gk.grad(lambda x: steps(x, 0.1, 2).sum())(x)
    tracemalloc.start()
    try:
        gradient = gk.grad(f)(x)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert gradient[0] == pytest.approx(1.1**144)
    assert peak < 30 * x.nbytes


@gk.kernel
def enqueue(x, count, values, owners):
    i = gk.grid(1)
    slot = gk.atomic.add(count, 0, 1)
    values[slot], owners[slot] = x[i] ** 2, i


@on_cpu
@pytest.mark.parametrize("wrap", [gk.checkpoint, lambda g: gk.checkpoint(gk.checkpoint(g))])
def test_slots_from_a_counter_are_those_of_the_first_run(wrap, target):
    n = 2**16  # Enough for the cores to take turns at the counter, in another way each time.

    def queued(x):
        count, values, owners = np.zeros(1, np.int64), gk.zeros(n), gk.zeros(n, np.int64)
        enqueue[n, 1](x, count, values, owners)
        return values[: count[0]] ** 2, owners

    def f(x):
        values, owners = wrap(queued)(x)
        return (values * owners).sum()

    x, v, i = np.linspace(1, 2, n), np.linspace(3, 4, n), np.arange(n)
    for _ in range(3):
        gradient, product = gk.jvp(gk.grad(f), (x,), (v,))
        np.testing.assert_allclose(gradient, 4 * x**3 * i)
        np.testing.assert_allclose(product, 12 * x**2 * i * v)
