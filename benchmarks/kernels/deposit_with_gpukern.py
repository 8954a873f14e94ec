"""Each particle's mass, shared among the eight nearest points of a mesh by float atomics."""

import numpy as np

import gpukern as gk


@gk.kernel(target="cpu", default_float=np.float32)
def deposit(x, mass, density):
    p = gk.grid(1)
    i, j, k = x[p].astype(np.int32)
    f = x[p] - np.trunc(x[p])
    w = 1 - f, f
    for a, b, c in gk.static(np.ndindex(2, 2, 2)):
        gk.atomic.add(density, (i + a, j + b, k + c), mass[p] * w[a][0] * w[b][1] * w[c][2])


def bind(launch):
    return lambda: deposit.forall(launch.extents)(*launch.arguments)
