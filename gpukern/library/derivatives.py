"""The derivatives of library functions."""

import math

import numpy as np

from gpukern.library.formats import Float

_SERIES_START = 12
_BERNOULLI_TERMS = (1 / 12, -691 / 32760, 1 / 132, -1 / 240, 1 / 252, -1 / 120, 1 / 12)
"""B(2k) / 2k, from the highest k."""


def digamma(x: Float) -> Float:
    """The derivative of `lgamma`: by reflection, the recurrence, and the asymptotic series."""
    total, a = x.dtype.type(0), x
    if x < 0:
        total, a = -math.pi / np.tan(math.pi * (x - np.rint(x))), 1 - x
    for _ in range(_SERIES_START):
        total, a = total - 1 / a, a + 1
    series, inverse = x.dtype.type(0), 1 / a
    for term in _BERNOULLI_TERMS:
        series = (series + term) * (inverse * inverse)
    return total + (np.log(a) - 0.5 * inverse - series)
