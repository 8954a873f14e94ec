"""Operators for the tests, each beside the same function in `jax.numpy`."""

import math

import jax
import jax.numpy as jnp
import numpy as np

import gpukern as gk


def assert_close(found, expected):
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    for own, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(expected)):
        assert (own.shape, own.dtype) == (theirs.shape, theirs.dtype)
        np.testing.assert_allclose(own, theirs, rtol=2e-4, atol=1e-5)


def assert_agree(program, operator, reference):
    """`program` takes a function, and gives arrays."""
    assert_close(program(operator), program(reference))


def loss_of(f):
    return lambda *args: sum((abs(each) ** 2).sum() for each in jax.tree.leaves(f(*args)))


def elementwise(kernel):
    @gk.jax.op
    def operator(x, *others):
        out = gk.empty_like(x)
        kernel.forall(x.shape)(x, *others, out)
        return out

    return operator


@gk.kernel
def cubic_kernel(x, a, out):
    i = gk.grid(1)
    out[i] = a * a * x[i] ** 3 if x[i] > 0.3 else a * x[i]


cubic = elementwise(cubic_kernel)


def cubic_in_jax(x, a):
    return jnp.where(x > 0.3, a * a * x**3, a * x)


@gk.kernel
def iterate_kernel(x, rounds, out):
    i = gk.grid(1)
    v = x[i]
    for _ in range(rounds + i):
        v = 0.99 * v + 0.01 * math.sqrt(1 + v * v * x[i])
    out[i] = v


iterate = elementwise(iterate_kernel)


def iterate_in_jax(x, rounds):
    def step(v, number):
        new = 0.99 * v + 0.01 * jnp.sqrt(1 + v * v * x)
        return jnp.where(number < rounds + jnp.arange(x.size), new, v), None

    return jax.lax.scan(step, x, jnp.arange(400))[0]


@gk.kernel
def take_kernel(indices, x, out):
    i = gk.grid(1)
    out[i] = x[indices[i]]


@gk.jax.op
def take(x, indices):
    out = gk.empty(indices.shape, x.dtype)
    take_kernel.forall(indices.shape)(indices, x, out)
    return out


@gk.kernel
def fold_kernel(a, b, x):
    i = gk.grid(1)
    a[i] += x[x.size - 1 - i]
    b[i] *= x[i]


@gk.jax.op
def fold(x):
    """Three arguments of its launch start as the same array, and two of them are written."""
    a, b = gk.to_device(x), gk.to_device(x)
    fold_kernel.forall(x.shape)(a, b, x)
    return a, b


def fold_in_jax(x):
    return x + x[::-1], x * x
