"""The ufuncs and the comparison that several files of tests share."""

import pytest
from numpy.testing import assert_array_equal

import gpukern as gk

MARKS = [
    pytest.mark.filterwarnings("error::RuntimeWarning", "ignore::gpukern.PrecisionWarning"),
    pytest.mark.usefixtures("on_cpu"),
]


@gk.vectorize(identity=0)
def plus(x, y):
    return x + y


@gk.vectorize
def minus(x, y):
    return x - y


@gk.guvectorize("(n)->()")
def total(x, out):
    out[0] = 0
    for item in x:
        out[0] += item


def same(actual, expected):
    assert type(actual) is type(expected)
    assert_array_equal(actual, expected, strict=True)
