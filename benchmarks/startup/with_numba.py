"""A process's first saxpy in Numba."""

import time

import numba
import numpy as np


@numba.njit(parallel=True, cache=True)
def saxpy(a, x, y, out):
    for i in numba.prange(out.size):
        out[i] = a * x[i] + y[i]


x, y = np.arange(1024, dtype=np.float32), np.ones(1024, np.float32)
out = np.zeros_like(x)
saxpy(np.float32(2), x, y, out)
assert (out == 2 * x + y).all()
print(time.time())
