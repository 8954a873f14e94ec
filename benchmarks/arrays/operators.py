"""Single operations on 4,096 elements, where the time is nearly all Python's."""

import functools

import numpy as np

import gpukern as gk


def _update(a, b):
    a += b
    return a


def _assign(a, b):
    a[1:] = b[:-1]
    return a


def _fill(a, b):
    a[::2] = 0.5
    return a


def _case(operation, quick):
    arrays = [np.random.default_rng(seed).random(4096) for seed in (0, 1)]
    on_device = [gk.to_device(array, "cpu") for array in arrays]
    return functools.partial(operation, *on_device), functools.partial(operation, *arrays)


_OPERATIONS = {
    "a + b": lambda a, b: a + b,
    "2.5 * a": lambda a, b: 2.5 * a,
    "a < b": lambda a, b: a < b,
    "-a": lambda a, b: -a,
    "a += b": _update,
    "np.sqrt(a)": lambda a, b: np.sqrt(a),
    "a.sum()": lambda a, b: a.sum(),
    "a.max()": lambda a, b: a.max(),
    "a @ b": lambda a, b: a @ b,
    "a[1:] = b[:-1]": _assign,
    "a[::2] = 0.5": _fill,
}
CASES = {name: functools.partial(_case, operation) for name, operation in _OPERATIONS.items()}
