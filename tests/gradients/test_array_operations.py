"""Derivatives through everything that can be done to device arrays, and to recorded numbers."""

import numpy as np
import pytest

import gpukern as gk
from tests.gradients.differences import check

X = np.array([[0.7, -1.3, 2.1], [1.9, 0.4, -0.6]])
WEIGHTS = np.arange(1.0, 7.0)


def weighed(y):
    """Tells the elements apart, and keeps the derivative from being constant."""
    flat = y.reshape(-1)
    return (flat * flat * np.arange(1.0, flat.size + 1)).sum()


@gk.fuse
def softmax(x, k):
    e = np.exp(k * x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


@gk.fuse
def cut(x, k):
    y = np.sort(x * k) + x[0, 1]
    if y.sum() > 0:
        y[1:] *= np.linalg.norm(x)
    return np.cumsum(y) + np.dot(x[0], x[1])


@gk.vectorize
def blend(a, b):
    return a * b if a > 0 else a + b


def updates(xp, x, k):
    x[0] *= x[1]
    x[1, 1:] = x[1, :-1]
    x[0, 0] = k
    x[1, 0] = 5.0
    x **= 2
    return x


def refilled(xp, x, k):
    y = x * k
    z = y * y
    y[...] = 2.0
    y += x
    z *= y
    y.fill(k)
    return z * y


def scattered(xp, x, k):
    y = x.reshape(-1) * 1
    y[np.array([4, 0, 4])] = x[0] * k
    y[y < 0] = 0.5
    y[y > 2] = k
    y[np.arange(6) % 2 == 1] = x[1] ** 2
    return y


def added_at(xp, x, k):
    y = xp.zeros(2)
    xp.add.at(y, np.array([1, 0, 1]), x[0] * k)
    return y


def elements(xp, x, k):
    total = sum(each * k for each in x[0]) + x[1, 2] ** 2
    return xp.asarray([total, max(x[0, 0], x[1, 1]), 1.0])


def records(xp, x, k):
    rows = np.array([(0, 2), (0, 0), (0, 1)], [("mass", "f8"), ("next", "i8")])
    rows = rows if xp is np else gk.to_device(rows)
    rows["mass"] = x[0] * k
    return rows.copy()[rows["next"]]["mass"] * int(rows["next"][0])


OPERATIONS = {
    "operators": lambda xp, x, k: (x * k - x) ** 2 + k**x,
    "ufuncs": lambda xp, x, k: xp.maximum(np.tanh(x), k - 1) * np.where(x > 0, x, k),
    "numbers": lambda xp, x, k: x * (np.sin(k) / (2 - k) + k**2),
    "host arrays": lambda xp, x, k: WEIGHTS * k + WEIGHTS * x.ravel(),
    "reductions": lambda xp, x, k: x.max(axis=0) * x.std(),
    "views": lambda xp, x, k: x.T[::-1, None] * xp.broadcast_to(x[:, 0], (3, 2, 2)),
    "casts": lambda xp, x, k: x.astype(int) * x + x.astype(complex).real,
    "complex": lambda xp, x, k: ((x + k * 1j) ** 2).copy().imag,
    "products": lambda xp, x, k: x.T @ x + xp.einsum("ij,ik->jk", x, x * k),
    "stacks": lambda xp, x, k: (x[:, None] @ x.T) @ x[:1, :2, None] * (x @ WEIGHTS[:3]),
    "norm": lambda xp, x, k: xp.linalg.norm(x, axis=1),
    "running": lambda xp, x, k: xp.cumsum(x, axis=1),
    "sort": lambda xp, x, k: xp.sort(x, axis=1) * xp.argsort(x, axis=0),
    "searches": lambda xp, x, k: xp.unique(x) * xp.searchsorted(xp.sort(x[0]), x.ravel()),
    "median": lambda xp, x, k: xp.median(x, axis=1) * x.argmax(),
    "mask": lambda xp, x, k: x[x > 0],
    "indices": lambda xp, x, k: x[np.array([1, 1, 0]), np.array([2, 2, 0])],
    "joins": lambda xp, x, k: xp.concatenate([xp.roll(x, 1), xp.full((1, 3), k), xp.tril(x)]),
    "fused": lambda xp, x, k: softmax(x, k),
    "fused closure": lambda xp, x, k: gk.fuse(lambda w: (w * k) ** k)(WEIGHTS),
    "cut graph": lambda xp, x, k: cut(x, k),
    "vectorize": lambda xp, x, k: blend(x, k) + blend(k, k),
    **{f.__name__: f for f in (updates, refilled, scattered, added_at, elements, records)},
}
IN_BOTH_MODES = "updates", "refilled", "products", "sort"
"""The modes share the code for the others, and each derived kernel takes time to compile."""


@pytest.mark.only_on("cpu")
@pytest.mark.parametrize("name", OPERATIONS)
def test_operation(target, name):
    modes = ("forward", "reverse") if name in IN_BOTH_MODES else ("reverse",)
    check(lambda xp, x, k: weighed(OPERATIONS[name](xp, x, k)), X, 1.5, modes=modes)


@pytest.mark.only_on("sanitizer")
@pytest.mark.parametrize("name", ["mask", "indices", "scattered"])
def test_the_kernels_for_gpus(target, name):
    check(lambda xp, x, k: weighed(OPERATIONS[name](xp, x, k)), X, 1.5, modes=("reverse",))


@pytest.mark.only_on("cpu")
def test_sort_by_key_moves_the_derivatives_of_keys_and_values(target):
    def f(xp, keys, values):
        keys, values = gk.sort_by_key(keys, values)
        return weighed(keys) + weighed(values)

    check(f, X[0], X.T.copy(), modes=("reverse",))


@pytest.mark.only_on("cpu")
def test_scan_and_reduce_with_a_function(target):
    def compose(a, b):
        return a * b + a + b

    check(
        lambda xp, x: weighed(gk.scan(compose, x, 0.0)) + gk.reduce(compose, x, 0.0),
        X[0],
        modes=("reverse",),
    )


@pytest.mark.only_on("cpu")
def test_a_python_float_stays_weak(target):
    def f(x, k):
        results = x * k, k * 2 * x, np.where(x > 0, x, k), softmax(x, k), blend(x, k)
        assert {each.dtype for each in results} == {np.dtype(np.float32)}
        return (x * k).sum()

    dx, dk = gk.grad(f, (0, 1))(np.float32([1, 2]), 3.0)
    assert (dx.dtype, dx.tolist(), type(dk), dk) == (np.float32, [3, 3], float, 3)
