"""Functions of constants are as accurate as those of run-time values."""

import math

import mpmath as mp
import numpy as np

import gpukern as gk

NEAREST_TO_AN_AXIS = 6381956970095103 * 2.0**797
ARGUMENTS = (0.3, 2.5, 3.3, 3.7, 5.1, -2.7, -4.4, 9.2)


def errors_in_ulp(values, exact, least=0.0):
    return [abs(x - y) / math.ulp(max(abs(float(y)), least)) for x, y in zip(values, exact)]


def test_constant_arguments(target):
    @gk.kernel
    def fold(circular, gammas):
        circular[0] = np.cos(np.float64(NEAREST_TO_AN_AXIS))
        circular[1] = math.cos(NEAREST_TO_AN_AXIS)
        circular[2] = math.tan(NEAREST_TO_AN_AXIS)
        for k, x in enumerate(ARGUMENTS):
            gammas[0, k] = math.lgamma(x)
            gammas[1, k] = math.lgamma(np.float64(x))

    circular, gammas = np.zeros(3), np.zeros((2, len(ARGUMENTS)))
    fold[1, 1](circular, gammas)
    with mp.workprec(100):
        exact = [function(NEAREST_TO_AN_AXIS) for function in (mp.cos, mp.cos, mp.tan)]
        assert max(errors_in_ulp(circular.tolist(), exact)) <= 1
        for row in gammas.tolist():
            assert max(errors_in_ulp(row, [mp.loggamma(x).real for x in ARGUMENTS], 1.0)) <= 1
