"""What an operator's function may do, and what it is told where it may not."""

import dataclasses

import numpy as np
import pytest

import gpukern as gk
import gpukern.numpy as xp
from tests.needs import need_module

jax = need_module("jax")

from jax import numpy as jnp  # noqa: E402

from gpukern.jax import registry  # noqa: E402
from tests.jax.operators import (  # noqa: E402
    assert_agree,
    cubic,
    cubic_in_jax,
    cubic_kernel,
    elementwise,
    fold,
    loss_of,
    take,
    take_kernel,
)

pytestmark = pytest.mark.usefixtures("on_cpu")

X = np.linspace(0.1, 1, 8, dtype=np.float32)
FAILURES = jax.errors.JaxRuntimeError, ValueError
"""JAX raises the second from a function that it has called before."""


def test_views_array_operations_and_jaxs_own_mix():
    @gk.jax.op
    def operator(x, a):
        out = gk.zeros((3, 8), np.float32)
        cubic_kernel.forall(8)(jnp.flip(x), a / 2, out[1])
        out[2, ::2] = 5
        out *= a
        return {"turned": out.T[1:], "element": 2 * out[1, 2], "stopped": gk.stop_gradient(out)}

    def reference(x, a):
        out = a * jnp.zeros((3, 8)).at[1].set(cubic_in_jax(x[::-1], a / 2)).at[2, ::2].set(5)
        stopped = jax.lax.stop_gradient(out)
        return {"turned": out.T[1:], "element": 2 * out[1, 2], "stopped": stopped}

    program = lambda f: jax.jit(lambda *x: (f(*x), jax.grad(loss_of(f), (0, 1))(*x)))(X, 0.9)
    assert_agree(program, operator, reference)


def test_gpukerns_numpy_takes_jaxs_arrays():
    program = lambda f: jax.jit(jax.value_and_grad(lambda x: f(x) @ X))(X[::-1])
    assert_agree(program, gk.jax.op(xp.sort), jnp.sort)


def test_a_helpers_own_rule_survives_vmap():
    def square(v):
        return v * v

    @gk.custom_vjp(square)
    def rule(primals, cotangent):
        return (7 * cotangent,)

    @gk.kernel
    def scaled(x, a, out):
        out[gk.grid(1)] = a * square(x[gk.grid(1)])

    rows = jax.vmap(elementwise(scaled), (None, 0))
    assert jax.jit(jax.grad(lambda x: rows(x, np.float32([1, 2])).sum()))(X).tolist() == [21] * 8


def test_a_rule_whose_mixed_derivatives_differ_is_taken_in_order():
    def product(v, w):
        return v * w

    @gk.custom_jvp(product)
    def by_the_first_alone(primals, tangents):
        return primals[0] * primals[1], primals[1] * tangents[0]

    @gk.kernel
    def pair(x, out):
        out[gk.grid(1)] = product(x[0], x[1])

    f, x = (lambda x: elementwise(pair)(x)[0]), np.float32([2, 3])
    first, second = np.eye(2, dtype=np.float32)
    along = lambda f, direction: lambda x: jax.jvp(f, (x,), (direction,))[1]
    assert along(along(f, first), second)(x) == 1
    assert along(along(f, second), first)(x) == 0
    with pytest.raises(TypeError, match=r"(?s)has its own rule, so its derivative.*jax\.hessian"):
        jax.make_jaxpr(jax.grad(along(f, first)))(x)


def test_64_bits_are_kept_inside_and_dropped_at_the_end():
    @gk.kernel
    def add(x, amount, out):
        out[gk.grid(1)] = np.float64(x[gk.grid(1)]) + amount

    @gk.jax.op
    def there_and_back(x):
        far, back = gk.empty(8), gk.empty(8)
        add.forall(8)(x, 1e9 + 0.1, far)
        add.forall(8)(far, -1e9, back)
        return back

    assert_agree(lambda f: jax.jit(f)(X), there_and_back, lambda x: x + 0.1)


def test_no_guard_rests_on_a_traced_number():
    @gk.kernel
    def shifted(x, by, out):
        out[gk.grid(1)] = x[gk.grid(1) // 2 + by]

    f = jax.jit(elementwise(shifted))
    for by in 0, 4, -8, -3:
        assert f(X, by).tolist() == X[np.arange(8) // 2 + by].tolist()
    with pytest.raises(FAILURES, match="IndexError: index 8 is out of bounds"):
        f(X, 5).block_until_ready()


def test_new_numbers_are_not_compiled_again():
    cubic(X, 0.5)
    scripts = len(registry._scripts)
    for a in 0.6, 0.7:
        assert_agree(lambda f: f(X, a), cubic, cubic_in_jax)
    assert len(registry._scripts) == scripts


def test_a_pytree_is_an_argument_of_a_kernel():
    @jax.tree_util.register_dataclass
    @dataclasses.dataclass
    class Line:
        slopes: jax.Array
        offset: float

    weights = np.arange(16.0)[::2]

    @gk.kernel
    def evaluate(x, line, weights, out):
        i = gk.grid(1)
        out[i] = (line.slopes[i] * x[i] + line.offset) * weights[i]

    @gk.jax.op
    def operator(line):
        out = gk.empty_like(line.slopes)
        evaluate.forall(8)(X, line, weights, out)
        return out

    program = lambda f: jax.jit(jax.grad(loss_of(f)))(Line(X, 2.0))
    assert_agree(program, operator, lambda line: (line.slopes * X + line.offset) * weights)


def test_subnormal_numbers_survive_on_xlas_threads():
    tiny = np.float32([1e-40, 3e-41])
    assert np.asarray(jax.jit(fold)(tiny)[0]).tolist() == [tiny.sum()] * 2


def test_a_failure_has_its_message_and_its_line():
    """JAX needs only the reverse launch for this gradient, and that has no checks of its own."""
    line = take_kernel.__wrapped__.__code__.co_firstlineno + 3
    message = rf"(?s)IndexError: index 99 is out of bounds .* line {line}, in take_kernel"
    gradient = jax.jit(jax.grad(lambda x, indices: take(x, indices).sum()))
    for f in jax.jit(take), gradient:
        with pytest.raises(FAILURES, match=message):
            f(X, np.int32([1, 99])).block_until_ready()
    assert gradient(X, np.int32([1, 1])).tolist() == [0, 2, 0, 0, 0, 0, 0, 0]


def test_an_array_from_outside_is_never_written():
    x = jnp.array(X)
    for target in x, X, gk.zeros(8, np.float32):
        with pytest.raises(ValueError, match=r"'out' of cubic_kernel is read-only.*gk.to_device"):
            gk.jax.op(lambda: cubic_kernel.forall(8)(x, 2.0, target))()
    with pytest.raises(ValueError, match="may not change an array from outside"):
        gk.jax.op(lambda: target.fill(1))()
    assert x.tolist() == X.tolist()


def test_a_write_that_jax_would_not_repeat_is_refused():
    @gk.jax.op
    def operator(x):
        out = gk.zeros_like(x)
        return jax.lax.fori_loop(0, 3, lambda _, c: out.fill(1) or c, x)

    with pytest.raises(
        ValueError, match=r"as the body of a lax\.scan, and the array was made outs"
    ):
        operator(X)


@pytest.mark.parametrize("use", [str, np.asarray, jnp.sum, gk.grad(lambda y: y.sum())])
def test_values_cannot_be_read_inside(use):
    with pytest.raises(TypeError, match=r"(?s)no values yet.*test_operators\.py"):
        gk.jax.op(lambda x: use(gk.zeros_like(x)))(X)


def test_an_array_that_escapes_cannot_be_used():
    kept, real = [], gk.zeros(8, np.float32)
    gk.jax.op(lambda x: kept.append(gk.zeros_like(x)))(X)
    launch = lambda a: cubic_kernel.forall(8)(X, 1.0, a)
    for _ in range(3):  # after which the launch is native
        launch(real)
    for use in launch, np.asarray, np.from_dlpack, lambda a: a.fill(1), lambda a: a @ a[:, None]:
        with pytest.raises(ValueError, match="has no memory outside it"):
            use(kept[0])


def test_a_derivative_that_depends_on_the_order_of_threads_is_refused():
    @gk.kernel
    def pack(x, count, out):
        out[gk.atomic.add(count, 0, 1)] = x[gk.grid(1)]

    @gk.jax.op
    def packed(x):
        out = gk.empty_like(x)
        pack.forall(8)(x, gk.zeros(1, np.int32), out)
        return out

    with pytest.raises(
        TypeError, match=r"(?s)order of the threads.*gk\.atomic\.add.*only integers"
    ):
        jax.make_jaxpr(jax.grad(loss_of(packed)))(X)


def test_a_view_of_bits_has_no_derivative():
    @gk.jax.op
    def bits(x):
        out = gk.empty_like(x)
        cubic_kernel.forall(8)(gk.to_device(x).view(np.int32), 1.0, out)
        return out

    with pytest.raises(TypeError, match="needs a derivative as int32, and JAX holds it as float32"):
        jax.make_jaxpr(jax.grad(loss_of(bits)))(X)


def test_a_capture_that_changes_before_lowering_is_refused():
    factor = 2

    @gk.kernel
    def scale(x, out):
        out[gk.grid(1)] = factor * x[gk.grid(1)]

    traced = jax.jit(elementwise(scale)).trace(X)
    factor = 3
    with pytest.raises(gk.CompileError, match="reads 'factor' from outside, which has changed"):
        traced.lower()


def test_a_kernel_that_prints_or_writes_nothing_is_refused():
    @gk.kernel
    def noisy(x, out):
        out[0] = 1
        print(x[0])

    @gk.kernel
    def check(x, out):
        assert x[0] > 0

    with pytest.raises(gk.CompileError, match=r"(?s)noisy prints.*jax\.debug\.print"):
        elementwise(noisy)(X)
    with pytest.raises(ValueError, match="check writes no array, so JAX would leave it out"):
        elementwise(check)(X)


def test_other_mistakes_are_named(monkeypatch):
    with pytest.raises(TypeError, match="needs a Python function that makes arrays"):
        gk.jax.op(cubic_kernel)
    with pytest.raises(TypeError, match=r"'a' of cubic_kernel: .* jax\.random\.key_data"):
        cubic(X, jax.random.key(0))
    with pytest.raises(NotImplementedError, match="cubic_kernel is being compiled for tpu"):
        jax.jit(cubic).trace(X, 1.0).lower(lowering_platforms=("tpu",))
    monkeypatch.setenv("GPUKERN_TARGET", "sanitizer")
    with pytest.raises(gk.DeviceError, match=r"asks for sanitizer.*__wrapped__"):
        cubic(X, 1.0)


def test_an_unknown_version_of_the_interface_is_refused(tmp_path, monkeypatch):
    (folder := tmp_path / "xla" / "ffi" / "api").mkdir(parents=True)
    (folder / "c_api.h").write_text("#define XLA_FFI_API_MAJOR 1\n#define XLA_FFI_API_MINOR 0\n")
    monkeypatch.setattr(jax.ffi, "include_dir", lambda: str(tmp_path))
    with pytest.raises(gk.DeviceError, match=r"follows version 0\.3 .* has version 1\.0\. Upgrade"):
        registry._handler.__wrapped__()
