"""A process's first saxpy in Taichi."""

import time

import numpy as np
import taichi as ti

ti.init(arch=ti.cpu, fast_math=False)


@ti.kernel
def saxpy(a: ti.f32, x: ti.types.ndarray(), y: ti.types.ndarray(), out: ti.types.ndarray()):
    for i in out:
        out[i] = a * x[i] + y[i]


x, y = np.arange(1024, dtype=np.float32), np.ones(1024, np.float32)
out = np.zeros_like(x)
saxpy(2.0, x, y, out)
assert (out == 2 * x + y).all()
print(time.time())
