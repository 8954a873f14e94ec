"""Device arrays and ufuncs lay results out as NumPy does, and `@` leaves its result in place."""

from unittest import mock

import numpy as np
import pytest

import gpukern as gk

A = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
VIEWS = {
    "C": lambda a: a,
    "F": lambda a: a.T,
    "mixed": lambda a: np.transpose(a, (1, 2, 0)),
    "strided F": lambda a: a.T[::2],
    "reversed F": lambda a: a.T[::-1],
}
add = gk.vectorize(lambda x, y: x + y, identity=0)


@gk.guvectorize("(n)->(n)")
def flip(x, out):
    for i in range(len(x)):
        out[i] = x[-1 - i]


def layout(a):
    return a.shape, [step for step, extent in zip(a.strides, a.shape, strict=True) if extent > 1]


def assert_alike(found, expected):
    assert layout(found) == layout(expected)
    np.testing.assert_array_equal(np.asarray(found), expected)


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_copies(target, view):
    d, a = view(gk.to_device(A)), view(A)
    assert_alike(d.copy(), a.copy())
    assert_alike(d.astype(np.int32), a.astype(np.int32))
    assert_alike(gk.zeros_like(d), np.zeros_like(a))
    for order in "CFAK":
        assert_alike(d.copy(order), a.copy(order))
        assert_alike(d.astype(np.int32, order=order), a.astype(np.int32, order=order))
        assert_alike(gk.zeros_like(d, order=order), np.zeros_like(a, order=order))
        assert_alike(np.ones_like(d, order=order), np.ones_like(a, order=order))
    for order in "CFA":
        assert_alike(d.reshape(-1, 2, order=order), a.reshape(-1, 2, order=order))


def test_an_unknown_order_is_refused():
    with pytest.raises(ValueError, match="order must be one of 'C', 'F', 'A' or 'K', not 'Z'"):
        gk.zeros(2).copy("Z")


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
@pytest.mark.parametrize("place", [np.asarray, gk.to_device])
def test_a_ufunc_keeps_the_order_of_its_operands(target, place, view):
    d, a = view(place(A)), view(A)
    assert_alike(add(d, 1), a + 1)
    assert_alike(add(d, d[0, 0]), a + a[0, 0])
    assert_alike(add(d, a.copy()), a + a.copy())
    assert_alike(add(d, 1, order="F"), np.add(a, 1, order="F"))
    assert_alike(add.reduce(d, axis=1), np.add.reduce(a, axis=1))
    with gk.device("cpu"):
        expected = flip(a)
    assert_alike(flip(d), expected)


def test_a_ufunc_writes_an_output_that_overlaps_itself_in_order(target):
    ours, theirs, x = np.zeros(402), np.zeros(402), np.arange(1200.0).reshape(400, 3)
    add(x, 1, out=np.lib.stride_tricks.sliding_window_view(ours, 3, writeable=True))
    np.add(x, 1, out=np.lib.stride_tricks.sliding_window_view(theirs, 3, writeable=True))
    np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.uint8, np.complex64, bool])
def test_the_product_of_two_vectors_stays_on_the_device(target, dtype):
    a = (np.arange(40) * (1j if dtype is np.complex64 else 1)).astype(dtype)
    d = gk.to_device(a)
    with mock.patch("gpukern.fusion.unfused.call", side_effect=AssertionError):
        product = d @ d[::-1]
    assert (type(product), product.shape, product.dtype) == (gk.DeviceArray, (), dtype)
    assert product.item() == a @ a[::-1]


@pytest.mark.parametrize(
    "shapes", [((3, 4), (4,)), ((4,), (2, 4, 3)), ((2, 4), (4, 3)), ((0,), (0,)), ((1,), (1,))]
)
def test_products_of_other_shapes_are_device_arrays(target, shapes):
    a, b = (np.arange(np.prod(shape), dtype=np.float32).reshape(shape) + 1 for shape in shapes)
    for product in (gk.to_device(a) @ gk.to_device(b), a @ gk.to_device(b)):
        assert type(product) is gk.DeviceArray
        np.testing.assert_array_equal(product.numpy(), a @ b, strict=True)


def test_vectors_of_two_lengths_have_no_product(target):
    with pytest.raises(ValueError, match=r"mismatch"):
        gk.zeros(3, np.float32) @ gk.zeros(1, np.float32)
