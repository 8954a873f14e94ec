"""Whole arrays in kernels written for Numba. Expected values are NumPy's, in Numba's types."""

import numpy as np
import pytest

import gpukern as gk
from gpukern.compat import cuda

pytestmark = pytest.mark.usefixtures("on_cpu")

BYTES = np.int8([100, 3, -2, 7])
SINGLES = np.float32([0.1, 1e8, np.pi, -1e8])
DOUBLES = SINGLES.astype(float)
BIG = np.int32([2**24 + 1, 2, 3, 4])


@pytest.mark.parametrize(
    ("form", "expected"),
    [
        (lambda i, x, n: i + i, BYTES + BYTES),
        (lambda i, x, n: i + 100, BYTES.astype(int) + 100),
        (lambda i, x, n: abs(~i), abs(~BYTES)),
        (lambda i, x, n: x * n, SINGLES * BIG.astype(np.float32)),
        (lambda i, x, n: 0.3 * x, 0.3 * DOUBLES),
        (lambda i, x, n: n == x * 0 + 2**24, BIG.astype(np.float32) == 2**24),
        (lambda i, x, n: np.maximum(x, n), np.maximum(SINGLES, BIG.astype(np.float32))),
        (lambda i, x, n: np.outer(x, n), np.outer(SINGLES, BIG.astype(np.float32))),
        (lambda i, x, n: i.clip(2.5, 50), np.clip(BYTES, 2.5, 50).astype(np.int8)),
        (lambda i, x, n: i.reshape(2, 2).sum(axis=0), BYTES.reshape(2, 2).sum(axis=0)),
        (lambda i, x, n: np.prod(i), BYTES.prod()),
        (lambda i, x, n: x.sum(), SINGLES.cumsum()[-1]),
        (lambda i, x, n: x[::2].mean(), np.float64(SINGLES[::2].sum()) / 2),
        (lambda i, x, n: np.trace(x.reshape(2, 2)), DOUBLES[0] + DOUBLES[3]),
    ],
)
@pytest.mark.filterwarnings("ignore::gpukern.PrecisionWarning")
def test_types_and_values_are_numbas(form, expected):
    dtype = expected.dtype

    @cuda.jit
    def kernel(i, x, n, out):
        result = form(i, x, n)
        assert result.dtype == dtype
        out[...] = result

    out = np.zeros(expected.shape or 1)
    kernel[1, 1](BYTES, SINGLES, BIG, out)
    np.testing.assert_array_equal(out, expected)


@cuda.jit
def updates(a, b):
    a[1:] += a[:-1]
    np.add(b[:-1], b[1:], b[1:])
    a *= 2 * b


@pytest.mark.parametrize("size", [4, 40])
def test_an_update_in_place_sees_its_earlier_results(size):
    start = np.arange(1, size + 1, dtype=np.int32)
    a, b = start.copy(), start.copy()
    updates[1, 1](a, b)
    np.testing.assert_array_equal(b, start.cumsum())
    np.testing.assert_array_equal(a, 2 * start.cumsum() ** 2)


def test_a_store_reads_its_source_first():
    @cuda.jit
    def kernel(a, b):
        a[1:] = a[:-1]
        b.ravel()[:] = a

    a, b = np.arange(6), np.zeros((2, 3))
    kernel[1, 1](a, b)
    assert b.tolist() == [[0, 0, 1], [2, 3, 4]]


def test_a_launch_may_leave_a_length_open():
    @cuda.jit
    def kernel(a, shape, out):
        out[:] = a.reshape(shape)[1]

    a, out = np.arange(6), np.zeros(3)
    for shape in (-1, 3), (2, -1), (2, 3):
        kernel[1, 1](a := a + 1, shape, out)
        np.testing.assert_array_equal(out, a.reshape(shape)[1])
    for shape in (-1, -1), (-1, 4), (-1, 0):
        with pytest.raises(ValueError, match="cannot reshape array of size 6"):
            kernel[1, 1](a, shape, out)


def test_updates_that_cannot_be_done_are_refused():
    @cuda.jit
    def kernel(a, b):
        a += b

    with pytest.raises(gk.CompileError, match="cannot add in place here: int64 results do not fit"):
        kernel[1, 1](np.zeros(3, np.uint8), 1)
    with pytest.raises(ValueError, match="an axis of length 2 meets one of 3"):
        kernel[1, 1](np.zeros(3), np.zeros(2))


@pytest.mark.parametrize("form", [lambda x: x.var(), np.std])
def test_variances_are_refused_since_numba_rounds_them_differently(form):
    @cuda.jit
    def spread(x):
        x[0] = form(x)

    with pytest.raises(gk.CompileError, match=r"a Numba kernel has no (var|std)"):
        spread[1, 1](SINGLES.copy())


def test_a_row_at_a_0d_index_is_a_view():
    @cuda.jit
    def mark(a, k):
        a[k][1] = 7

    a = np.zeros((2, 2))
    mark[1, 1](a, np.array(1))
    assert a.tolist() == [[0, 0], [0, 7]]
