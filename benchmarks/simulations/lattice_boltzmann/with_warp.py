"""Lattice Boltzmann in Warp."""

import warp as wp

from benchmarks.simulations.lattice_boltzmann import OPPOSITE, TAU, VELOCITIES, WEIGHTS

vec9 = wp.types.vector(9, float)
Lattice = wp.array2d[vec9]
c, w = wp.types.matrix((9, 2), float)(VELOCITIES), vec9(WEIGHTS)


@wp.kernel
def stream_and_collide(solid: wp.array2d[int], before: Lattice, after: Lattice):
    x, y = wp.tid()
    f = vec9()
    for i in range(9):
        sx = (x - wp.static(VELOCITIES[i][0]) + solid.shape[0]) % solid.shape[0]
        sy = (y - wp.static(VELOCITIES[i][1]) + solid.shape[1]) % solid.shape[1]
        f[i] = before[x, y][wp.static(OPPOSITE[i])] if solid[sx, sy] else before[sx, sy][i]
    rho = wp.dot(f, vec9(1.0))
    u = f @ c / rho
    series = vec9(1.0 - 1.5 * wp.dot(u, u)) + 3.0 * (c @ u) + 4.5 * wp.cw_mul(c @ u, c @ u)
    after[x, y] = f + (rho * wp.cw_mul(w, series) - f) / TAU


def bind(solid, before, after):
    solid, before, after = wp.array(solid), wp.array(before, vec9), wp.array(after, vec9)
    return lambda: wp.launch(stream_and_collide, solid.shape, [solid, before, after]), (after,)
