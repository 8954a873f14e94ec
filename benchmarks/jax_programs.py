"""The programs of the `jax` suite, each with an operator of kernels and with `jax.numpy`."""

import math

import jax
import jax.numpy as jnp
import numpy as np

import gpukern as gk

ROUNDS = 12


@gk.kernel
def add_kernel(x, y, out):
    i = gk.grid(1)
    out[i] = x[i] + y[i]


@gk.kernel
def shift_kernel(x, amount, out):
    i = gk.grid(1)
    out[i] = x[i] + amount


@gk.kernel
def piecewise_kernel(x, out):
    i = gk.grid(1)
    v = x[i]
    if v < -1:
        out[i] = math.exp(v) * math.sin(v)
    elif v < 1:
        out[i] = v * math.tanh(v)
    else:
        out[i] = math.log(v) + math.sqrt(v)


def piecewise_in_jax(x):
    large = jnp.where(x < 1, 1, x)  # or the branch that is not taken would give NaN gradients
    middle = jnp.where(x < 1, x * jnp.tanh(x), jnp.log(large) + jnp.sqrt(large))
    return jnp.where(x < -1, jnp.exp(x) * jnp.sin(x), middle)


@gk.kernel
def huber_kernel(x, out):
    i = gk.grid(1)
    v = x[i]
    if abs(v) < 1:
        out[i] = 0.5 * v * v
    else:
        out[i] = abs(v) - 0.5


def huber_in_jax(x):
    return jnp.where(abs(x) < 1, 0.5 * x * x, abs(x) - 0.5)


@gk.kernel
def shrink_kernel(x, out):
    i = gk.grid(1)
    v = x[i]
    for _ in range(ROUNDS):
        if abs(v) < 0.5:
            break
        v = 0.6 * v + 0.1 * math.sin(v)
    out[i] = v


def shrink_in_jax(x):
    """Reverse mode cannot go through `lax.while_loop`, so each element takes every round."""
    for _ in range(ROUNDS):
        x = jnp.where(abs(x) < 0.5, x, 0.6 * x + 0.1 * jnp.sin(x))
    return x


def operator_of(kernel):
    @gk.jax.op
    def operator(x, *others):
        out = gk.empty_like(x)
        kernel.forall(x.shape)(x, *others, out)
        return out

    return operator


BRANCHING = {
    "piecewise": (piecewise_kernel, piecewise_in_jax),
    "early exit": (shrink_kernel, shrink_in_jax),
    "Huber": (huber_kernel, huber_in_jax),
}


def scans(steps):
    """For each case, the two programs and their arguments."""

    def scanned(add):
        return jax.jit(lambda x, ys: jax.lax.scan(lambda c, y: (add(c, y), None), x, ys)[0])

    x, rows = jnp.zeros(32), jnp.ones((steps, 32))
    return {
        "two arrays": (scanned(operator_of(add_kernel)), scanned(jnp.add), (x, rows)),
        "a traced number": (scanned(operator_of(shift_kernel)), scanned(jnp.add), (x, rows[:, 0])),
    }


def branches(size):
    def with_gradient(f):
        def both(x, cotangent):
            value, pullback = jax.vjp(f, x)
            return value, *pullback(cotangent)

        return jax.jit(both)

    # On this grid no element comes within rounding of a jump.
    x, cotangent = jnp.asarray(np.random.default_rng(0).integers(-96, 96, (2, size)) / 32 + 1 / 64)
    cases = {}
    for name, (kernel, peer) in BRANCHING.items():
        own = operator_of(kernel)
        cases[name] = jax.jit(own), jax.jit(peer), (x,)
        cases[f"{name}, with its gradient"] = (
            with_gradient(own),
            with_gradient(peer),
            (x, cotangent),
        )
    return cases
