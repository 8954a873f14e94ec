"""gpukern, whose threads are set by `GPUKERN_NUM_THREADS`."""

import numpy as np

import gpukern as gk


@gk.kernel
def _count(a):
    a[gk.grid(1)] += 1


def start():
    gk.use("cpu")
    a = gk.zeros(2**20, np.int32)
    # The thread pool and the native launcher are compiled only when launches have been repeated.
    for _ in range(3):
        _count.forall(len(a))(a)


def read(array):
    return array.numpy()


def write(array, values):
    array[...] = values
