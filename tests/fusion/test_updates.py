"""Fused functions that write to arrays, which may overlap or be reached in other ways."""

from unittest import mock

import numpy as np
import pytest

import gpukern as gk
from tests.fusing import agree, assert_same, normal

pytestmark = pytest.mark.usefixtures("on_cpu")


def adam(weights, gradient, mean, square, step, rate=0.01):
    mean *= 0.9
    mean += 0.1 * gradient
    square[...] = 0.999 * square + 0.001 * gradient**2
    weights -= rate * (mean / (1 - 0.9**step)) / (np.sqrt(square / (1 - 0.999**step)) + 1e-8)
    return weights


def swap(a, b):
    old = a.copy()
    a[:] = b
    b[:] = old


def read_before_update(a, b):
    first, doubled = a[0, 0], a * 2
    a += b
    b[1:] = a[:-1]
    return first, doubled, a.sum()


def update_through_views(a, b):
    c = a + b
    alias, turned = c, c.T
    c *= 2
    seen = turned + 1
    turned[0] = 5
    return alias, turned, seen


def update_with_own_transpose(a, b):
    a += (a * b).T
    b -= b.mean(axis=1, keepdims=True)


def fill_in(a, b):
    out = np.zeros_like(a)
    out[1:-1, 1:-1] = a[2:, 2:] - b[:-2, :-2]
    out[out < 0] = -1
    np.clip(b, 0, 1, out=b)
    return out


def scalars_are_immutable(a, b):
    total = before = a.sum()
    total += b.sum()
    return total, before


def hold_real_arrays(a, b):
    scale, total = np.ones(4, np.float32), np.zeros((4, 4))
    first = a * scale
    scale[:] = 3
    total += first + a * scale
    real, product = np.asarray(b), b * 2
    real[0] = 7
    b += 1
    return total, product, real.sum()


def flatten_as_view_or_copy(a, b):
    in_c_order, turned = a.T.copy(), a.T + 1
    for flat in in_c_order.reshape(-1), turned.reshape(-1), b[:, 0].ravel(), a.ravel():
        flat[1] = 9
    return in_c_order, turned


def mutate_in_numpy(a, b):
    doubled = a * 2
    a.sort()
    np.copyto(b, doubled, where=a > 0)
    return doubled + a


@pytest.mark.parametrize(
    "function",
    [
        swap,
        read_before_update,
        update_through_views,
        update_with_own_transpose,
        fill_in,
        scalars_are_immutable,
        hold_real_arrays,
        flatten_as_view_or_copy,
        mutate_in_numpy,
    ],
)
def test_updates(function):
    agree(function, normal(4, 4), normal(16).reshape(4, 4))


@pytest.mark.parametrize("second", [np.s_[:-1], np.s_[1:], np.s_[:0:-1]])
def test_arguments_that_overlap(second):
    def function(a, b):
        a += b
        b *= 2
        return a - b

    ours, theirs = normal(3000), normal(3000)
    fused = gk.fuse(function)
    fused(normal(2999), normal(2999))
    assert_same(fused(ours[:-1], ours[second]), function(theirs[:-1], theirs[second]))
    assert_same(ours, theirs)


def test_an_argument_that_is_also_captured():
    state = np.ones(4)

    @gk.fuse
    def function(x):
        before = x * 2
        state[:] = 5
        x += 1
        return before, state.sum()

    assert_same(function(state), (np.full(4, 2.0), np.float64(24)))


def test_an_adam_step_is_one_kernel_in_place():
    arrays = normal(99), normal(9, 11).ravel(), normal(11, 9).ravel(), abs(normal(99))
    assert agree(adam, *arrays, 3, rate=0.1) == 1
    assert gk.fuse(adam)(*arrays, 1) is arrays[0]


class Holder:
    __slots__ = ("__dict__", "slot")

    def __init__(self, x):
        self.x = self.slot = x
        self.table = {"views": [x[::-1]]}

    @property
    def hidden(self):
        return self.x


@pytest.mark.parametrize(
    "way",
    [lambda h: h.x, lambda h: h.slot, lambda h: h.hidden, lambda h: h.table["views"][0]],
    ids=["attribute", "slot", "property", "containers"],
)
def test_an_argument_may_also_be_reached_through_an_object(way):
    def step(holder, x):
        before = x * 2
        way(holder)[0] = 100
        x += 1
        return before, way(holder) * 3

    ours, theirs = np.arange(5.0), np.arange(5.0)
    np.testing.assert_array_equal(gk.fuse(step)(Holder(ours), ours), step(Holder(theirs), theirs))
    np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("subclass", [np.recarray, np.ma.MaskedArray])
def test_an_argument_may_share_memory_with_an_array_of_a_subclass(subclass):
    @gk.fuse
    def step(x, alias):
        x += 1
        return alias * 2

    x = np.zeros(3)
    assert step(x, x.view(subclass)).tolist() == [2, 2, 2]


def test_an_attribute_that_the_function_never_names_costs_no_cut():
    def step(holder, x):
        x += 1
        return x * 2

    x = np.arange(5.0)
    with mock.patch("gpukern.arrays.memory.snapshot") as snapshot:
        np.testing.assert_array_equal(gk.fuse(step)(Holder(x), x), np.arange(1, 6) * 2)
    snapshot.assert_not_called()
