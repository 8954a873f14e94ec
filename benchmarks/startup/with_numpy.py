"""A process's first saxpy in NumPy alone: the floor under every other."""

import time

import numpy as np

x, y = np.arange(1024, dtype=np.float32), np.ones(1024, np.float32)
out = np.zeros_like(x)
out[:] = 2 * x + y
assert (out == 2 * x + y).all()
print(time.time())
