"""Gradients stay right whatever becomes of the arrays that a function has used."""

import numpy as np
import pytest

import gpukern as gk
import gpukern.numpy as xp
from gpukern.compat import cuda
from tests.gradients.differences import assert_derivatives

X, W = np.array([1.0, 2.0, 3.0]), np.array([2.0, -1.0, 0.5])
on_cpu = pytest.mark.only_on("cpu")
gain = 2.0


@gk.kernel
def multiply(a, b, out):
    i = gk.grid(1)
    out[i] = a[i] * b[i]


@gk.kernel
def scale(a, k, out):
    i = gk.grid(1)
    out[i] = k * a[i]


def product(a, b):
    out = gk.empty_like(a)
    multiply.forall(3)(a, b, out)
    return out


@pytest.mark.only_on("cpu", "sanitizer", "spir-intel")
def test_an_array_that_is_passed_twice_and_updated_in_place(target):
    def f(x, k):
        for _ in range(2):
            multiply.forall(3)(x, x, x)
        scale.forall(3)(x, k, x)
        return x.sum()

    assert_derivatives(f, (X, 0.5), (2 * X**3, (X**4).sum()))


@on_cpu
def test_a_later_launch_overwrites_an_earlier_one(target):
    def f(p, q):
        y = gk.empty(3)
        scale.forall(3)(p, 2.0, y)
        scale.forall(3)(q, 3.0, y)
        scale.forall(1)(W, 1.0, y)
        return y.sum()

    assert_derivatives(f, (X, X), ([0, 0, 0], [0, 3, 3]))


@on_cpu
def test_pooled_memory_starts_without_a_derivative(target):
    def f(x):
        for _ in range(3):
            product(x, x)
            assert gk.zeros(3).tolist() == [0, 0, 0]
            x = product(x, gk.to_device(W))
        return x.sum()

    assert_derivatives(f, (X,), [W**3])


@on_cpu
def test_rows_of_one_history(target):
    def f(x):
        history = gk.zeros((4, 3))
        history[0] = x
        for t in range(3):
            multiply.forall(3)(history[t], x, history[t + 1])
        history[1] = 0
        return history.sum()

    assert_derivatives(f, (X,), [1 + 3 * X**2 + 4 * X**3])


CHANGES = {
    "assignment": lambda w: w.__setitem__(..., 7.0),
    "element": lambda w: w.__setitem__(1, 7.0),
    "operator": lambda w: w.__imul__(7.0),
    "launch": lambda w: scale.forall(3)(w, 7.0, w),
    "numpy": lambda w: np.negative.at(w, [0]),
    "export": lambda w: np.from_dlpack(w).fill(7.0),
}


@on_cpu
@pytest.mark.parametrize("place", [np.array, gk.to_device])
@pytest.mark.parametrize("change", CHANGES)
def test_an_outside_array_changes_after_its_use(target, place, change):
    def f(x, w):
        y = product(x, w)
        CHANGES[change](w)
        return y.sum()

    for _ in range(2):  # The second time, the changes have shortcuts.
        w, expected = place(W), W.copy()
        CHANGES[change](expected)
        assert gk.grad(f)(X, w).tolist() == W.tolist()
        assert w.tolist() == expected.tolist()


@pytest.mark.only_on("cpu", "spir-pocl")
@pytest.mark.parametrize("place", [np.array, gk.to_device])
def test_arrays_change_before_a_pullback_is_called(target, place):
    w, x = place(W), gk.to_device(X)

    def f(x):
        y = product(x, w)
        return y, product(y, y)

    (y, _), pullback = gk.vjp(f, x)
    w[...] = x[...] = y[...] = 0
    assert pullback((np.zeros(3), np.ones(3)))[0].tolist() == (2 * X * W * W).tolist()
    assert y.tolist() == [0, 0, 0]


@on_cpu
def test_an_array_that_was_exported_beforehand(target):
    w = gk.to_device(W)
    alias = np.from_dlpack(w)

    def f(x):
        y = product(x, w)
        alias[...] = 0
        return y.sum()

    assert gk.grad(f)(X).tolist() == W.tolist()
    with pytest.raises(gk.CompileError, match="another library can reach"):
        gk.grad(lambda x: multiply.forall(3)(x, x, w))(X)


@on_cpu
def test_an_outside_array_keeps_its_final_values(target):
    state = gk.to_device(W)

    def f(x):
        multiply.forall(3)(state, x, state)
        multiply.forall(3)(state, x, state)
        return state.sum()

    assert gk.grad(f)(X).tolist() == (2 * W * X).tolist()
    assert state.tolist() == (W * X * X).tolist()
    assert gk.grad(lambda x: state.sum())(X).tolist() == [0, 0, 0]


@on_cpu
def test_a_global_changes_after_the_launch_that_read_it(target, monkeypatch):
    @gk.kernel
    def amplify(a):
        a[gk.grid(1)] *= gain

    def f(x):
        amplify.forall(3)(x)
        monkeypatch.setitem(globals(), "gain", 5.0)
        amplify.forall(3)(x)
        return x.sum()

    assert gk.grad(f)(X).tolist() == [10, 10, 10]


@on_cpu
def test_a_kernel_chooses_between_an_active_array_and_another(target):
    @gk.kernel
    def choose(a, b, out):
        i = gk.grid(1)
        out[i] = (a if i else b)[i] ** 2

    def f(x):
        out = gk.empty(3)
        choose.forall(3)(x, W, out)
        return out.sum()

    assert_derivatives(f, (X,), ([0, 4, 6],))


@on_cpu
def test_numbas_kernels_with_a_signature_and_a_captured_device_array(target):
    table = cuda.to_device(W)

    @cuda.jit("void(float64[:], float64)")
    def weigh(a, k):
        i = cuda.grid(1)
        a[i] *= k * table[i]

    def f(x, k):
        table[0] = k
        weigh[1, 3](x, k)
        return xp.asarray(x).sum()

    assert_derivatives(f, (X, 2.0), (2 * W, W @ X + 2 * X[0]))


@pytest.mark.only_on("ptx", "amdgpu")
def test_cupy_arrays(target):
    cupy = pytest.importorskip("cupy")
    w = cupy.asarray(W)

    def f(x):
        y = product(x, w)
        w.set(X)
        return y.sum()

    gradient = gk.grad(f)(cupy.asarray(X))
    assert isinstance(gradient, cupy.ndarray)
    assert gradient.get().tolist() == W.tolist()
