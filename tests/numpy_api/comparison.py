"""Compares device arrays with NumPy's, and watches for elements that go to the host."""

import contextlib
from unittest import mock

import numpy as np

import gpukern as gk
from gpukern.arrays.mirrors import Mirror
from gpukern.runtime import profiling


def assert_matches(found, expected, device=None):
    """The same values, dtypes and shapes, in arrays on the current device."""
    if isinstance(expected, tuple | list):
        assert len(found) == len(expected)
        for one, other in zip(found, expected):
            assert_matches(one, other, device)
        return
    assert type(found) is gk.DeviceArray
    assert found.device is (device or gk.device())
    found, expected = found.numpy(), np.asarray(expected)
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind in "fc":
        tolerance = min(100 * float(np.finfo(expected.dtype).eps), 0.005)
        with np.errstate(all="ignore"):
            np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)
    else:
        np.testing.assert_array_equal(found, expected)


@contextlib.contextmanager
def on_the_device(counts=0):
    """Fails if more is copied to the host than so many integers, such as the size of a result.

    Where the device is the host, NumPy could work on its arrays with no copy. That fails too.
    """
    refuse = AssertionError("NumPy was given a device array's elements")
    with profiling.Profile() as profile, mock.patch.object(Mirror, "__init__", side_effect=refuse):
        yield
    copies = [total for each, total in profile.totals.items() if each.name == profiling.TO_HOST]
    assert sum(total.nbytes for total in copies) <= 8 * counts
