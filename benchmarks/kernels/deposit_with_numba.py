"""The same deposit on one thread of Numba's, with plain additions and no checks."""

import numba
from numpy import float32, uint32


@numba.njit(fastmath={"contract"}, error_model="numpy")
def deposit(x, mass, density):
    for p in range(len(x)):
        i, j, k = uint32(x[p, 0]), uint32(x[p, 1]), uint32(x[p, 2])
        u, v, w = x[p, 0] - float32(i), x[p, 1] - float32(j), x[p, 2] - float32(k)
        for a in range(2):
            plane = mass[p] * (u if a else float32(1) - u)
            for b in range(2):
                line = plane * (v if b else float32(1) - v)
                density[i + uint32(a), j + uint32(b), k] += line * (float32(1) - w)
                density[i + uint32(a), j + uint32(b), k + uint32(1)] += line * w


def bind(launch):
    return lambda: deposit(*launch.arguments)
