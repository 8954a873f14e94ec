"""An operator under each of JAX's transformations and their nestings, against `jax.numpy`."""

import numpy as np
import pytest

import gpukern as gk
from tests.needs import need_module

jax = need_module("jax")

from jax import lax  # noqa: E402
from jax import numpy as jnp  # noqa: E402
from jax.sharding import AxisType, NamedSharding, PartitionSpec  # noqa: E402

from tests.jax.operators import (  # noqa: E402
    assert_agree,
    cubic,
    cubic_in_jax,
    elementwise,
    fold,
    fold_in_jax,
    iterate,
    iterate_in_jax,
    loss_of,
)

X = np.linspace(0.1, 1, 8, dtype=np.float32)
ROWS = np.stack([X, 0.5 * X, X[::-1]])


def gradients(f):
    return jax.grad(loss_of(f), (0, 1))


def scanned(f):
    return lambda x, a: lax.scan(lambda c, t: (f(c, a * t), c.sum()), x, X[-3:])


def in_a_while_loop(f):
    def step(a, carry):
        return carry[0] + 1, f(carry[1], a)

    return lambda x, a: lax.while_loop(lambda c: c[0] < 2, lambda c: step(a, c), (0, x))[1]


PROGRAMS = {
    "jit": lambda f: f(X, 0.9),
    "jvp": lambda f: jax.jvp(f, (X, 0.9), (ROWS[2], 2.0)),
    "grad": lambda f: gradients(f)(X, 0.9),
    "grad of scan": lambda f: gradients(scanned(f))(X, 0.9),
    "grad of checkpoint": lambda f: gradients(jax.checkpoint(f))(X, 0.9),
    "grad of cond": lambda f: gradients(lambda x, a: lax.cond(a > 0, f, jnp.add, x, a))(X, 0.9),
    "jvp of while": lambda f: jax.jvp(in_a_while_loop(f), (X, 0.9), (X, 1.0)),
    "vmap along the last axis": lambda f: jax.vmap(f, (1, None))(ROWS.T, 0.9),
    "vmap of vmap": lambda f: jax.vmap(jax.vmap(f, (0, None)), (None, 0))(ROWS, X[:2]),
    "grad of vmap of scan": lambda f: gradients(jax.vmap(scanned(f), (0, None)))(ROWS, 0.9),
    "vmap of grad": lambda f: jax.vmap(gradients(f), (0, None))(ROWS, 0.9),
    "no rows": lambda f: gradients(jax.vmap(f, (0, None)))(ROWS[:0], 0.9),
    "jvp of grad": lambda f: jax.jvp(gradients(f), (X, 0.9), (X, 1.0)),
    "grad of grad": lambda f: gradients(gradients(f))(X, 0.9),
    "grad of jvp": lambda f: gradients(lambda *x: jax.jvp(f, x, x))(X, 0.9),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_compiled_program_agrees(name):
    assert_agree(lambda f: jax.jit(lambda: PROGRAMS[name](f))(), cubic, cubic_in_jax)


@pytest.mark.parametrize("name", ["jit", "jvp", "grad"])
def test_a_program_agrees_one_operation_at_a_time(name):
    assert_agree(PROGRAMS[name], cubic, cubic_in_jax)


def test_vmap_makes_one_launch():
    text = jax.jit(jax.vmap(cubic, (0, None))).lower(ROWS, 0.9).as_text()
    assert (text.count("custom_call"), text.count("while")) == (1, 0)


def test_a_cotangent_is_not_copied():
    pullback = jax.jit(lambda x, c: jax.vjp(lambda x: cubic(x, 0.9), x)[1](c))
    text = pullback.lower(X, X).compile().as_text()
    assert (text.count(" custom-call("), text.count(" copy(")) == (1, 0)


def test_an_element_that_is_stored_twice_gets_its_cotangent_once():
    @gk.kernel
    def twice(x, out):
        i = gk.grid(1)
        out[i] = 5 * x[i]
        if x[i] > 0.5:
            out[i] = out[i] * x[i]

    reference = lambda x: jnp.where(x > 0.5, 5 * x * x, 5 * x)
    assert_agree(lambda f: jax.jit(jax.grad(loss_of(f)))(X), elementwise(twice), reference)


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
def test_several_devices(kind):
    mesh, across = jax.make_mesh((4,), ("i",), axis_types=(kind,)), PartitionSpec("i")
    x = jax.device_put(X, NamedSharding(mesh, across))

    def program(f):
        specs = {"in_specs": (across, PartitionSpec()), "out_specs": across}
        shards = jax.shard_map(lambda x, a: scanned(f)(x, a)[0], mesh=mesh, **specs)
        return jax.jit(lambda x: (gradients(shards)(x, 0.9), gradients(f)(x, 0.9)))(x)

    with jax.set_mesh(mesh):
        assert_agree(program, cubic, cubic_in_jax)


def test_tables_grow_for_loops_of_any_length():
    """A tile of the tables has 64 threads. One compiled program takes all these lengths."""
    x = np.linspace(0, 1, 150, dtype=np.float32)

    def program(f):
        gradient = jax.jit(jax.grad(loss_of(f)))
        return [gradient(x, rounds) for rounds in (3, 250, -1000, 40)]

    assert_agree(program, iterate, iterate_in_jax)


def test_tables_grow_on_several_devices_at_once():
    mesh, across = jax.make_mesh((4,), ("i",), axis_types=(AxisType.Auto,)), PartitionSpec("i")
    x = np.linspace(0, 1, 600, dtype=np.float32)

    def program(f):
        shards = jax.shard_map(
            lambda x, n: f(x, n[0]), mesh=mesh, in_specs=across, out_specs=across
        )
        gradient = jax.jit(jax.grad(loss_of(shards)))
        return [gradient(x, np.roll(np.int32([1, 90, 20, 240]), turn)) for turn in range(4)]

    assert_agree(program, iterate, iterate_in_jax)


def test_the_tangents_of_tables_grow_with_them():
    x = np.linspace(0, 1, 150, dtype=np.float32)

    def program(f):
        product = jax.jit(lambda n: jax.jvp(lambda x: jax.grad(loss_of(f))(x, n), (x,), (x,)))
        return product(2), product(90)

    assert_agree(program, iterate, iterate_in_jax)


def test_operands_that_are_one_array_get_memory_of_their_own():
    x = np.linspace(0, 1, 1000, dtype=np.float32)

    def program(f):
        def all_of(x):
            steps = lax.scan(lambda c, _: (f(c)[0], None), x, length=2)[0]
            return steps, jax.grad(loss_of(lambda x: sum(f(x))))(x), jax.jvp(f, (steps,), (steps,))

        return jax.jit(all_of, donate_argnums=0)(jnp.array(x))

    assert_agree(program, fold, fold_in_jax)


def position():
    return gk.grid(1)


def test_vmap_keeps_each_rows_own_grid():
    """Two vmaps take the grid's free axes, and the third repeats its blocks along the first."""

    @gk.kernel
    def blocks(x, out):
        values = gk.shared.array(4, np.float32)
        values[gk.threadIdx.x] = x[position()] * gk.gridDim.x + gk.blockIdx.y + gk.gridsize(2)[0]
        gk.syncthreads()
        if gk.threadIdx.x == 0:
            out[gk.blockIdx.x] = values[0] + values[1] * values[3]

    @gk.jax.op
    def operator(x):
        out = gk.empty(2, x.dtype)
        blocks[2, 4](x, out)
        return out

    def reference(x):
        values = (x * 2 + 8).reshape(2, 4)
        return values[:, 0] + values[:, 1] * values[:, 3]

    def program(f):
        nested = jax.vmap(jax.vmap(jax.vmap(f)))
        return jax.jit(jax.value_and_grad(loss_of(nested)))(x.reshape(2, 3, 2, 8))

    x = np.linspace(0, 1, 96, dtype=np.float32)
    assert_agree(program, operator, reference)


def test_complex_cotangents_follow_jaxs_convention():
    @gk.kernel
    def mix(z, w, out):
        i = gk.grid(1)
        out[i] = z[i] * z[i] * w + z[i].conjugate()

    z = X + 1j * ROWS[2]
    program = lambda f: jax.jit(lambda: jax.vjp(f, z, jnp.asarray(z[1]))[1](z * z))()
    assert_agree(program, elementwise(mix), lambda z, w: z * z * w + z.conj())
