"""Compares a fused function with the undecorated one."""

import copy
import warnings

import numpy as np

import gpukern as gk


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def assert_same(found, expected):
    assert type(found) is type(expected)
    if isinstance(expected, tuple | list | dict):
        assert len(found) == len(expected)
        for key in expected if isinstance(expected, dict) else range(len(expected)):
            assert_same(found[key], expected[key])
    elif isinstance(expected, np.ndarray | np.generic):
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
        if expected.dtype.kind in "fc":
            tolerance = min(200 * float(np.finfo(expected.dtype).eps), 0.01)
            np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)
        else:
            np.testing.assert_array_equal(found, expected)
    else:
        assert found == expected


def agree(function, *args, **kwargs):
    """Checks the result, and the arguments afterwards. Gives the number of kernels."""
    ours, theirs = copy.deepcopy(args), copy.deepcopy(args)
    fused = gk.fuse(function)
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("error", gk.PrecisionWarning)
        assert_same(fused(*ours, **kwargs), function(*theirs, **kwargs))
        assert_same(ours, theirs)
        return len(fused.explain(*args, **kwargs).kernels)
