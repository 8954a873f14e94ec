"""A process's first saxpy in Warp."""

import time

import numpy as np
import warp as wp

Vector = wp.array(dtype=float)


@wp.kernel(enable_backward=False)
def saxpy(a: float, x: Vector, y: Vector, out: Vector):
    i = wp.tid()
    out[i] = a * x[i] + y[i]


x, y = np.arange(1024, dtype=np.float32), np.ones(1024, np.float32)
out = np.zeros_like(x)
arrays = [wp.array(array, device="cpu", copy=False) for array in (x, y, out)]
wp.launch(saxpy, out.size, [2.0, *arrays], device="cpu")
assert (out == 2 * x + y).all()
print(time.time())
