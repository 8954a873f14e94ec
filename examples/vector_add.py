"""The smallest kernel: one thread for each element, on the best device present."""

import numpy as np

import gpukern as gk


@gk.kernel
def add(a, b, out):
    i = gk.grid(1)
    if i < out.size:
        out[i] = a[i] + b[i]


a, b = np.random.default_rng(0).random((2, 100_000), np.float32)
out = np.empty_like(a)

threads = 256
blocks = (out.size + threads - 1) // threads
add[blocks, threads](a, b, out)

np.testing.assert_array_equal(out, a + b)
print(f"added {out.size} pairs")
