"""MLS-MPM in Taichi.

The loops over 27 nodes are not `ti.static`, which takes over four times as long to compile and
makes a step less than a tenth faster.
"""

import taichi as ti

from benchmarks.simulations.mpm import CELLS, DT, DX, GRAVITY, LAMBDA, MASS, MU, VOLUME, WALL
from benchmarks.simulations.systems.with_taichi import to_field

gravity = ti.Vector(GRAVITY)


@ti.func
def stencil(x):
    base = int(x / DX - 0.5)
    f = x / DX - base
    return (
        base,
        f,
        ti.Matrix.rows([0.5 * (1.5 - f) ** 2, 0.75 - (f - 1) ** 2, 0.5 * (f - 0.5) ** 2]),
    )


def bind(*state):
    x, v, C, F = map(to_field, state)
    grid_v = ti.Vector.field(3, float, (CELLS, CELLS, CELLS))
    grid_m = ti.field(float, (CELLS, CELLS, CELLS))

    @ti.kernel
    def substep():
        for p in x:
            base, f, w = stencil(x[p])
            R, _ = ti.polar_decompose(F[p])
            J = F[p].determinant()
            pressure = LAMBDA * J * (J - 1) * ti.Matrix.identity(float, 3)
            stress = 2 * MU * (F[p] - R) @ F[p].transpose() + pressure
            affine = MASS * C[p] - 4 * DT * VOLUME / DX**2 * stress
            for offset in ti.grouped(ti.ndrange(3, 3, 3)):
                weight = w[offset.x, 0] * w[offset.y, 1] * w[offset.z, 2]
                grid_v[base + offset] += weight * (MASS * v[p] + affine @ ((offset - f) * DX))
                grid_m[base + offset] += weight * MASS
        for at in ti.grouped(grid_m):
            if grid_m[at] > 0:
                u = grid_v[at] / grid_m[at] + DT * gravity
                grid_v[at] = ti.select((at < WALL) & (u < 0) | (at >= CELLS - WALL) & (u > 0), 0, u)
        for p in x:
            base, f, w = stencil(x[p])
            u, B = ti.math.vec3(0), ti.math.mat3(0)
            for offset in ti.grouped(ti.ndrange(3, 3, 3)):
                share = w[offset.x, 0] * w[offset.y, 1] * w[offset.z, 2] * grid_v[base + offset]
                u += share
                B += share.outer_product(offset - f)
            v[p], C[p] = u, 4 / DX * B
            x[p] += DT * u
            F[p] = (ti.Matrix.identity(float, 3) + DT * C[p]) @ F[p]

    def step():
        grid_v.fill(0)
        grid_m.fill(0)
        substep()

    return step, (x, v, C, F)
