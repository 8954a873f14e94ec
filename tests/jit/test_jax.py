"""JAX's arrays, which are immutable, and its tracers, which have no memory."""

import importlib.util
import sys
import types

import numpy as np
import pytest

import gpukern as gk

pytestmark = [pytest.mark.only_on("cpu"), pytest.mark.usefixtures("target")]


@gk.kernel
def double(x, out):
    out[gk.grid(1)] = 2 * x[gk.grid(1)]


class Array:
    """Like JAX's, it gives a capsule of the version that has no flag for read-only memory."""

    def __init__(self, values):
        self.values = np.array(values, np.float32)
        self.__dlpack_device__ = self.values.__dlpack_device__

    def __dlpack__(self, **options):
        return self.values.__dlpack__()

    def tolist(self):
        return self.values.tolist()


class Tracer:
    pass


@pytest.fixture
def jax():
    """It is too large for the `test` extra, so its absence is never a failure."""
    if importlib.util.find_spec("jax") is None:
        pytest.skip("JAX is missing")
    return importlib.import_module("jax")


@pytest.fixture
def imitation(monkeypatch):
    monkeypatch.setitem(sys.modules, "jax", types.SimpleNamespace(Array=Array))
    monkeypatch.setitem(sys.modules, "jax.core", types.SimpleNamespace(Tracer=Tracer))


def assert_read_but_not_written(x):
    out = np.zeros(2, np.float32)
    for _ in range(3):
        double.forall(2)(x, out)
    with pytest.raises(ValueError, match="'out' of double is read-only"):
        double.forall(2)(out, x)
    with pytest.raises(ValueError, match="read-only"):
        gk.vectorize(lambda a: a + 1)(out, out=x)
    assert (x.tolist(), out.tolist()) == ([1, 2], [2, 4])


def test_an_imitation_of_jax(imitation):
    assert_read_but_not_written(Array([1, 2]))
    with pytest.raises(TypeError, match=r"'x' of double: a JAX tracer .* jax\.pure_callback"):
        double.forall(2)(Tracer(), np.zeros(2))


def test_an_array_is_read_but_not_written(jax):
    assert_read_but_not_written(jax.device_put(np.float32([1, 2]), jax.devices("cpu")[0]))


def test_a_tracer_gets_advice_that_works(jax):
    def doubled(x):
        out = np.empty(x.shape, x.dtype)
        double.forall(x.shape)(x, out)
        return out

    x = jax.numpy.ones((3, 2))
    for traced, argument in (jax.jit, x[0]), (jax.grad, x[0]), (jax.vmap, x):
        with pytest.raises(TypeError, match=r"a JAX tracer .* jax\.pure_callback"):
            traced(doubled)(argument)
    assert jax.jit(lambda x: jax.pure_callback(doubled, x, x))(x[0]).tolist() == [2, 2]
