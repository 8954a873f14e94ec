"""Writes through views and host copies of device arrays, against NumPy."""

import numpy as np
import pytest

import gpukern as gk
from gpukern.compat import cuda

pytestmark = pytest.mark.usefixtures("target")


def matrix(dtype=np.float32):
    return np.arange(12).reshape(3, 4).astype(dtype)


def assert_equal(found, expected):
    np.testing.assert_array_equal(np.asarray(found), expected, strict=True)


ON_THE_HOST = {
    "fliplr": np.fliplr,
    "flipud": np.flipud,
    "rot90": np.rot90,
    "atleast_1d": np.atleast_1d,
    "atleast_2d of a column": lambda x: np.atleast_2d(x[::-1, 1]),
    "atleast_3d of two": lambda x: np.atleast_3d(x[0], x[1:])[1],
    "matrix_transpose": np.matrix_transpose,
    "einsum": lambda x: np.einsum("ii->i", x[:, :3]),
    "broadcast_arrays": lambda x: np.broadcast_arrays(x, 1)[0],
}
VIEWS = {
    "hsplit": lambda x: np.hsplit(x, 2)[1],
    "rollaxis": lambda x: np.rollaxis(x, 1),
    "ravel": lambda x: x.ravel(),
    "ravel that copies": lambda x: x[:, ::2].ravel(),
    "ravel in Fortran's order": lambda x: x.T.ravel("F"),
    "transpose": lambda x: x.transpose(1, 0),
    "swapaxes": lambda x: x.swapaxes(0, 1),
    "squeeze": lambda x: x[:1].squeeze(),
    "view": lambda x: x.view(np.int32),
    "real": lambda x: x.real,
    "imag": lambda x: x.view(np.complex64).imag,
    "astype": lambda x: x.T.astype(np.float32, copy=False),
    "astype in another order": lambda x: x.T.astype(np.float32, "C", copy=False),
    "astype to another type": lambda x: x.astype(np.int32, copy=False),
}


@pytest.mark.parametrize("name", VIEWS)
def test_views_are_where_numpy_has_them(name):
    a, d = matrix(), gk.to_device(matrix())
    expected, found = VIEWS[name](a), VIEWS[name](d)
    for array, view in (a, expected), (d, found):
        view[0] = 50
        array[1] = 7
    assert_equal(d, a)
    assert_equal(found, expected)


@pytest.mark.parametrize("name", ON_THE_HOST)
def test_a_view_that_numpy_makes_on_the_host_refuses_writes(name):
    d = gk.to_device(matrix())
    found = ON_THE_HOST[name](d)
    d[1] = 7
    assert type(found) is np.ndarray
    assert_equal(found, ON_THE_HOST[name](matrix()))
    with pytest.raises(ValueError, match="read-only"):
        found[0] = 50


@pytest.mark.parametrize(
    "function", [np.sort, np.vstack, np.diff, np.triu, lambda x: np.hstack([x, x])]
)
def test_other_results_are_on_the_host(function):
    found = function(gk.to_device(matrix()))
    assert type(found) is np.ndarray
    assert_equal(found, function(matrix()))


def test_a_function_that_converts_and_writes():
    d = gk.to_device(np.float32([1, np.nan]))
    np.nan_to_num(d, copy=False)
    assert d.tolist() == [1, 0]


@pytest.mark.parametrize("view", [np.diagonal, lambda x: x.imag])
def test_read_only_views(view):
    found = view(gk.to_device(matrix()))
    assert_equal(found, view(matrix()))
    with pytest.raises(ValueError, match="read-only"):
        found[0] = 1


def test_an_attribute_of_numpys_alone_has_a_hint():
    with pytest.raises(AttributeError, match=r"no attribute 'flat'. Use d.numpy\(\).flat"):
        gk.zeros(3).flat  # noqa: B018


def test_numbas_arrays_still_give_host_arrays():
    d = cuda.to_device(matrix())
    assert type(np.real(d)) is type(np.swapaxes(d, 0, 1)) is np.ndarray


def converted(x):
    x = np.asarray(x)
    x += 1


def in_turns(x):
    early, host = x * 2, np.asarray(x)
    host += 1
    x *= 3
    host[0] = host[1]
    np.asarray(x)[2] -= 1
    return early + x + host


def columns(x):
    first, second = np.asarray(x[:, 0]), np.ascontiguousarray(x[:, 1])
    first += 1
    second += 1
    np.asarray(x[:, 2])[0] = 9
    return first * second


def computed(x):
    y = x + 1
    np.asarray(y)[1] = 0
    np.array(y)[2] = 0
    return y


def assigned_back(x):
    host = np.asarray(x)
    host[0] = 1
    x[...] = host * 2


def flat(x):
    early, elements = x + 1, x.flat
    elements[1] = 30
    x *= 2
    x.flat[2] = elements[1]
    return early + x


def iterated(x):
    for element in np.nditer(x, op_flags=["readwrite"]):
        element[...] *= 2


def subclass(x):
    x.view(np.recarray)[0] = 5


def record(x):
    pairs = x.view([("a", "f4"), ("b", "f4")])
    early = x * 2
    pairs[1, 1]["b"] = -1
    return early


@pytest.mark.parametrize(
    "function",
    [converted, in_turns, columns, computed, assigned_back, flat, iterated, subclass, record],
)
def test_a_fused_function_writes_through_host_memory(function):
    a, d = matrix(), gk.to_device(matrix())
    assert_equal(gk.fuse(function)(d), np.asarray(function(a)))
    assert_equal(d, a)


def test_a_copy_that_is_only_read_keeps_its_values():
    def history(x):
        steps = []
        for _ in range(3):
            x += 1
            steps.append(np.asarray(x))
        x[[0]] = 0
        return steps

    found = gk.fuse(history)(gk.to_device(matrix()))
    assert_equal(found, np.array([matrix() + n for n in (1, 2, 3)]))


def out_of_date(x):
    host = np.asarray(x)
    x += 1
    host[0] = 1


def overlapping(x):
    whole, row = np.asarray(x), np.asarray(x[0])
    whole += 1
    return row


@pytest.mark.parametrize("function", [out_of_date, overlapping])
def test_a_write_that_cannot_be_followed_is_refused(function):
    with pytest.raises(ValueError, match=r"host copy.*Write to x itself"):
        gk.fuse(function)(gk.to_device(matrix()))
