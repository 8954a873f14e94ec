"""Applies a function to each pair of elements of two arrays, in the sanitizer."""

import warnings

import numpy as np

import gpukern as gk


def each(function: gk.Const, x, y, out):
    i = gk.grid(1)
    out[i] = function(x[i], y[i])


def apply(function, x, y, dtype):
    out = np.zeros(x.size, dtype)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", gk.PrecisionWarning)
        gk.kernel(target="sanitizer", fastmath="strict")(each).forall(x.size)(function, x, y, out)
    return out
