"""What can change in place between launches, unseen by a test of an object's identity."""

import numpy as np
import pytest

import gpukern as gk

pytestmark = [pytest.mark.only_on("cpu", "spir-pocl", "ptx"), pytest.mark.usefixtures("target")]


def records():
    point = [("a", "i4"), ("b", "i4")]
    dtype = [("x", "i4"), ("y", "i4"), ("p", point), ("q", point, (1,))]
    return np.array([(1, 2, (3, 4), [(5, 6)])], dtype)


def first_fields(r, out):
    out[0] = 100 * r[0]["x"] + 10 * r[0]["p"]["a"] + r[0]["q"][0]["a"]


@pytest.mark.parametrize("place", [np.asarray, gk.to_device])
@pytest.mark.parametrize(
    ("part", "names", "expected"),
    [
        (lambda dtype: dtype, ("y", "x", "p", "q"), 235),
        (lambda dtype: dtype["p"], ("b", "a"), 145),
        (lambda dtype: dtype["q"].base, ("b", "a"), 136),
    ],
    ids=["outer", "nested", "in a subarray"],
)
def test_fields_that_are_renamed(place, part, names, expected):
    kernel, r, out = gk.kernel(first_fields), place(records()), place(np.zeros(1, np.int32))

    def results(array):
        return [kernel[1, 1](array, out) or int(out[0]) for _ in range(6)]

    assert results(r) == [135] * 6
    part(r.dtype).names = names
    assert results(r) == [expected] * 6
    assert results(place(records())) == [135] * 6


def test_defaults_that_are_replaced():
    def store(out, tens=1, *, units=2):
        out[0] = 10 * tens + units

    kernel, out = gk.kernel(store), gk.zeros(1, np.int32)

    def results():
        return {kernel[1, 1](out) or int(out[0]) for _ in range(4)}

    assert results() == {12}
    store.__kwdefaults__["units"] = 3
    assert results() == {13}
    store.__kwdefaults__ = {"units": 4}
    assert results() == {14}
    store.__defaults__ = (5,)
    assert results() == {54}
