"""Lattice Boltzmann in Taichi."""

import taichi as ti

from benchmarks.simulations.lattice_boltzmann import OPPOSITE, TAU, VELOCITIES, WEIGHTS
from benchmarks.simulations.systems.with_taichi import to_field

c, w = ti.Matrix(VELOCITIES), ti.Vector(WEIGHTS)


def bind(*arrays):
    solid, before, after = (to_field(array, 2) for array in arrays)

    # The two lattices change places after each step, so they cannot be globals.
    @ti.kernel
    def stream_and_collide(before: ti.template(), after: ti.template()):
        for x, y in solid:
            f = ti.Vector.zero(float, 9)
            for i in ti.static(range(9)):
                source = ti.Vector([x - c[i, 0], y - c[i, 1]]) % ti.Vector(solid.shape)
                f[i] = before[x, y][OPPOSITE[i]] if solid[source] else before[source][i]
            rho = f.sum()
            u = f @ c / rho
            equilibrium = w * rho * (1 + 3 * (c @ u) + 4.5 * (c @ u) ** 2 - 1.5 * u.dot(u))
            after[x, y] = f + (equilibrium - f) / TAU

    return lambda: stream_and_collide(before, after), (after,)
