"""Tuples and named tuples as values."""

import collections
import typing

import numpy as np
import pytest

import gpukern as gk
from tests.conformance.checking import checked
from tests.conformance.data import scrambled

pytestmark = pytest.mark.usefixtures("target")

Span = collections.namedtuple("Span", "low high")


class Hit(typing.NamedTuple):
    distance: float
    index: int = -1


OFFSETS = ((0, 1), (1, 0), (0, -1), (-1, 0))
UNIT = Span(0.0, 1.0)


def test_building_unpacking_and_slicing():
    @checked
    def shapes(a, out):
        i = gk.grid(1)
        nested = (a[i, 0], (i, 0.5), (a[i, 1],))
        x, (n, half), (y,) = nested
        flat = (x, y) + nested[1]
        out[i, 0] = flat
        out[i, 1] = flat[::-1]
        out[i, 2] = len(flat), flat[-1], flat[1:][0], n * half
        out[i, 3] = (x, y) == (y, x), (n, 1) != (3, 1), n in (1, 5, x), n not in OFFSETS[1]
        p, q = a[i]
        out[i, 4] = q, p, max(flat), min((p, q))

    shapes[1, 40](scrambled((40, 2), high=6), np.zeros((40, 5, 4)))


def test_indexing_at_run_time():
    @checked
    def pick(a, b, out):
        i = gk.grid(1)
        dy, dx = OFFSETS[i % 4]
        values = (a[i, 0], a[i, 1], a[i, 2])
        position = (i, i % 3)
        out[i] = dx, dy, values[i % 6 - 3], a.shape[i % 2], (a, b)[i % 2][position], (1, 0.5)[i % 2]

    pick[1, 40](scrambled((40, 3)), scrambled((50, 4), seed=1), np.zeros((40, 6)))


def test_a_run_time_index_beyond_a_tuple():
    @checked
    def pick(k, out):
        out[0] = (10, 20, 30)[k]

    pick[1, 1](-3, np.zeros(1))
    for k in (3, -4, 2**32):
        with pytest.raises(IndexError, match=str(k)):
            pick[1, 1](k, np.zeros(1))


def widen(span, x):
    if x < span.low:
        return Span(x, span.high)
    return Span(high=max(span.high, x), low=span[0])


def test_named_tuples_through_loops_branches_and_helpers():
    @checked
    def scan(a, out):
        i = gk.grid(1)
        span, nearest = UNIT, Hit(1e9)
        for k in range(i % 7):
            span = widen(span, a[i, k])
            if abs(a[i, k]) < nearest.distance:
                nearest = Hit(abs(a[i, k]), index=k)
        out[i, 0] = span
        out[i, 1] = nearest
        out[i, 2] = nearest.index, span[i % 2]

    scan[1, 40](scrambled((40, 6), np.float64, low=-50), np.zeros((40, 3, 2)))


def test_a_row_is_stored_after_all_of_it_is_read():
    @checked
    def rotate(a):
        i = gk.grid(1)
        a[i] = a[i, 1], a[i, 2], a[i, 0]

    rotate[1, 40](scrambled((40, 3)))
