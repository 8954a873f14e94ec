"""The functions of the `ufunc` suite. Numba and gpukern compile the very same text."""

import math

import numpy as np

WINDOW = 16

# Numba would take a Python float as float64, so every constant is a float32.
HALF, ONE, TWO, THREE = np.float32([0.5, 1, 2, 3])


def arithmetic(x, y):
    return (x - y) * (x + TWO * y) / (ONE + x * x)


def transcendental(x, y):
    return math.exp(-x * x) * math.cos(y) + math.log1p(abs(y))


def branching(x, y):
    if x > ONE:
        return math.sqrt(x) + y
    if x > y:
        return HALF * (x - y) * (x - y)
    if x < -ONE:
        return -x / THREE
    return y - HALF


def strided(x, y):
    return TWO * x + y


def matvec(matrix, vector, out):
    for i in range(matrix.shape[0]):
        total = np.float32(0)
        for j in range(matrix.shape[1]):
            total += matrix[i, j] * vector[j]
        out[i] = total


def moving_mean(x, window, out):
    total = np.float32(0)
    for i in range(min(window, len(x))):
        total += x[i]
        out[i] = total / np.float32(i + 1)
    for i in range(window, len(x)):
        total += x[i] - x[i - window]
        out[i] = total / np.float32(window)


def add(x, y):
    return x + y
