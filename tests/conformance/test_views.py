"""Indexing, slicing and the attributes of arrays."""

import itertools

import numpy as np
import pytest

import gpukern as gk
from tests.conformance.checking import checked
from tests.conformance.data import cover, scrambled

pytestmark = pytest.mark.usefixtures("target")


def summary(view):
    digest = 0
    for x in view:
        digest = (31 * digest + int(x)) % 1000003
    return len(view), digest


def test_slices_clamp_as_in_python():
    @checked
    def slices(a, bounds, out):
        i = gk.grid(1)
        if i < len(bounds):
            start, stop, step = bounds[i, 0], bounds[i, 1], bounds[i, 2]
            out[i, 0] = summary(a[start:stop:step])
            out[i, 1] = summary(a[start::step])
            out[i, 2] = summary(a[:stop:step])
            out[i, 3] = summary(a[start:stop])
            out[i, 4] = summary(a[start:stop:-2][1:])

    ends = (-(2**40), -8, -7, -1, 0, 3, 6, 7, 2**32 + 1)
    bounds = np.array(list(itertools.product(ends, ends, (1, 3, -1, -2, 2**32))))
    for a in (scrambled(7), scrambled(0)):
        slices[cover(len(bounds))](a, bounds, np.zeros((len(bounds), 5, 2), np.int64))


def test_views_of_views():
    @checked
    def views(a, out):
        i = gk.grid(1)
        j = i % 5
        plane = a[i % 3]
        out[i, 0] = summary(plane[1:-1, j])
        out[i, 1] = summary(plane.T[j, ::-1])
        out[i, 2] = summary(a[:, -1][:, j])
        out[i, 3] = summary(a.T[j][i % 4])
        out[i, 4] = summary(a[..., j][1])
        out[i, 5] = a[-1][-2][-1 - j], plane[::-1, ::2][j % 4, -1]

    for a in (scrambled((3, 4, 5)), scrambled((5, 8, 3)).T[::-1, ::2]):
        views[1, 40](a, np.zeros((40, 6, 2), np.int64))


def test_attributes():
    @checked
    def describe(a, out):
        i = gk.grid(1)
        view = a[i:, ::-2]
        out[i, 0] = a.shape[0], a.shape[-1], a.size, a.ndim, len(a), a.dtype == np.int16
        out[i, 1] = a.strides + a.T.strides + a.T.shape
        out[i, 2] = view.shape + view.strides + (view.size, a[0].ndim)

    for a in (scrambled((9, 7), np.int16), scrambled((14, 9), np.float64)[::-2].T):
        describe[1, 8](a, np.zeros((8, 3, 6), np.int64))


def test_stores_through_views():
    @checked
    def paint(a):
        i = gk.grid(1)
        column = a[1:-1, i]
        column[0] = i
        column[::-1][0] += 5
        a.T[i][2] = column[-1]
        column[2:][::2][1] = -1

    paint[1, 40](scrambled((9, 40)))


def test_a_view_is_checked_against_its_own_extent():
    @checked
    def peek(a, k, out):
        out[0] = a[1, 2:5][k]

    peek[1, 1](scrambled((3, 9)), -3, np.zeros(1))
    for k in (3, -4):
        with pytest.raises(IndexError, match=f"{k}.* 3"):
            peek[1, 1](scrambled((3, 9)), k, np.zeros(1))


def test_indices_of_every_integer_type():
    @checked
    def gather(a, keys, out):
        i = gk.grid(1)
        for column, key in enumerate(keys):
            out[i, column] = a[key[i]]

    signed = [scrambled(40, dtype, low=-128, high=128) for dtype in (np.int8, np.int16, np.int64)]
    unsigned = [scrambled(40, dtype, high=256) for dtype in (np.uint8, np.uint32, np.uint64)]
    gather[1, 40](np.arange(300), (*signed, *unsigned), np.zeros((40, 6), np.int64))


def test_viewing_an_array_as_another_type():
    @checked
    def reinterpret(a, out):
        i = gk.grid(1)
        row = a[i]
        octets, doubled = row.view(np.uint8), row.view(np.int64)
        row[0] = i + 0.5
        a.view(np.uint32)[i, 0] ^= 0x80000000
        out[i] = row[0], octets.size, octets[i % 16], doubled.size, doubled[1] >> 32

    reinterpret[1, 40](scrambled((40, 4), np.float32), np.zeros((40, 5)))


@pytest.mark.parametrize("dtype", [np.int8, np.int64])
def test_without_wraparound_only_a_constant_counts_from_the_end(target, dtype):
    @gk.kernel(wraparound=False)
    def pick(a, at, out):
        out[0] = a[-1] + a[at[0]] + a[int(at[0]) - 3 :][0]

    a, out = np.float32([1, 2, 4, 8]), np.zeros(1, np.float32)
    pick[1, 1](a, np.array([1], dtype), out)
    assert out[0] == a[-1] + a[1] + a[-2:][0]
    with pytest.raises(IndexError, match="index -2 is out of bounds for axis 0 of 'a' with size 4"):
        pick[1, 1](a, np.array([-2], dtype), out)


def test_a_0d_array_is_an_index(target):
    @checked
    def step(a, k):
        a[k] += a[k - 1]
        a[k, 0] = a[k][1]
        a[int(k)][2] = 7

    step[1, 1](np.arange(12.0).reshape(4, 3), np.array(2))
