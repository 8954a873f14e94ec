"""Outside an operator: JAX's arrays are immutable, and its tracers have no memory."""

import numpy as np
import pytest

import gpukern as gk
from tests.needs import need_module

jax = need_module("jax")
pytestmark = pytest.mark.usefixtures("on_cpu")


@gk.kernel
def double(x, out):
    out[gk.grid(1)] = 2 * x[gk.grid(1)]


def test_an_array_is_read_but_not_written():
    x, out = jax.numpy.float32([1, 2]), np.zeros(2, np.float32)
    for _ in range(3):
        double.forall(2)(x, out)
    with pytest.raises(ValueError, match="'out' of double is read-only"):
        double.forall(2)(out, x)
    with pytest.raises(ValueError, match="read-only"):
        gk.vectorize(lambda a: a + 1)(out, out=x)
    assert (x.tolist(), out.tolist()) == ([1, 2], [2, 4])


def test_a_tracer_gets_advice_that_works():
    def doubled(x):
        out = gk.empty(x.shape, x.dtype)
        double.forall(x.shape)(x, out)
        return out

    x = jax.numpy.ones((3, 2))
    for traced, argument in (jax.jit, x[0]), (jax.grad, x[0]), (jax.vmap, x):
        with pytest.raises(TypeError, match=r"'x' of double: a JAX tracer .* @gk\.jax\.op"):
            traced(doubled)(argument)
    assert jax.jit(gk.jax.op(doubled))(x[0]).tolist() == [2, 2]
