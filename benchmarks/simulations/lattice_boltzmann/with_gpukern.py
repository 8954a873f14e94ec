"""Lattice Boltzmann in gpukern."""

import numpy as np

import gpukern as gk
from benchmarks.simulations.lattice_boltzmann import OPPOSITE, TAU, VELOCITIES, WEIGHTS

c, w = np.float32(VELOCITIES), np.float32(WEIGHTS)


@gk.kernel(default_float=np.float32)
def stream_and_collide(solid, before, after):
    x, y = gk.grid(2)
    f = np.zeros(9)
    for i, (dx, dy) in enumerate(VELOCITIES):
        source = (x - dx) % solid.shape[0], (y - dy) % solid.shape[1]
        f[i] = before[x, y, OPPOSITE[i]] if solid[source] else before[source][i]
    rho = f.sum()
    u = f @ c / rho
    equilibrium = w * rho * (1 + 3 * (c @ u) + 4.5 * (c @ u) ** 2 - 1.5 * (u @ u))
    after[x, y] = f + (equilibrium - f) / TAU


def bind(*arrays):
    solid, before, after = map(gk.to_device, arrays)
    return lambda: stream_and_collide.forall(solid.shape)(solid, before, after), (after,)
