"""Ufuncs on the arrays of libraries that override NumPy's."""

import numpy as np
import pytest

import gpukern as gk
from tests.ufunc.samples import MARKS, minus, plus, same, total

pytestmark = MARKS


def test_overrides_are_offered_the_call_as_numpy_offers_it():
    class Base:
        def __array_ufunc__(self, ufunc, method, *inputs, **kwargs):
            return type(self), ufunc, method, inputs, kwargs

    class Derived(Base):
        pass

    class Shy:
        def __array_ufunc__(self, *args, **kwargs):
            return NotImplemented

    base, derived = Base(), Derived()
    for use in (
        lambda f: f(base, derived, dtype=int),
        lambda f: f(Shy, 2, base),
        lambda f: f.reduce(base, 1, out=derived),
        lambda f: f.reduceat(base, (0,), axis=0),
        lambda f: f.outer(1, base),
    ):
        ours, theirs = use(plus), use(np.add)
        assert ours == (theirs[0], plus, *theirs[2:])
    with pytest.raises(TypeError, match=r"NotImplemented .* 'Shy'"):
        plus(Shy(), 1)


def test_pandas_xarray_and_dask():
    import dask.array as da
    import pandas as pd
    import xarray as xr

    @gk.vectorize
    def add(x, y):  # named as a method that pandas has
        return x + 10 * y

    left, right = pd.Series([1, 2], ["a", "b"]), pd.Series([3, 4], ["b", "a"])
    pd.testing.assert_series_equal(add(left, right), left + 10 * right)
    frame = pd.DataFrame({"p": [1, 2], "q": [3, 4]})
    pd.testing.assert_frame_equal(minus(frame, 1), frame - 1)

    a = np.arange(24).reshape(4, 6)
    labelled, lazy = xr.DataArray(a, dims=("y", "x")), da.from_array(a, chunks=(2, 6))
    xr.testing.assert_identical(minus(labelled, labelled[0]), labelled - labelled[0])
    for array in (labelled, labelled.chunk({"y": 2})):
        sums = xr.apply_ufunc(total, array, input_core_dims=[["x"]], dask="parallelized")
        xr.testing.assert_identical(sums.compute(), labelled.sum("x"))
    assert isinstance(add(lazy, a), da.Array)
    same(add(lazy, a).compute(), 11 * a)
    same(total(lazy).compute(), a.sum(1))
