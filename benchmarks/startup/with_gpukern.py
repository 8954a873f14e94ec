"""A process's first saxpy in gpukern."""

import time

import numpy as np

import gpukern as gk


@gk.kernel(target="cpu")
def saxpy(a, x, y, out):
    i = gk.grid(1)
    if i < out.size:
        out[i] = a * x[i] + y[i]


x, y = np.arange(1024, dtype=np.float32), np.ones(1024, np.float32)
out = np.zeros_like(x)
saxpy[4, 256](np.float32(2), x, y, out)
assert (out == 2 * x + y).all()
print(time.time())
