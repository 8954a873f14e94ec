"""SPH in Taichi."""

import taichi as ti

from benchmarks.simulations.sph import (
    CAPACITY,
    CELLS,
    DT,
    GRAVITY,
    HIGH,
    LOW,
    POLY6,
    REST_DENSITY,
    SPIKY,
    STIFFNESS,
    VISCOSITY,
    H,
)
from benchmarks.simulations.systems.with_taichi import to_field

gravity = ti.Vector(GRAVITY)


def bind(*state):
    x, v = map(to_field, state)
    rho, a = ti.field(float, x.shape), ti.Vector.field(3, float, x.shape)
    counts = ti.field(int, (CELLS, CELLS, CELLS))
    members = ti.field(int, (CELLS, CELLS, CELLS, CAPACITY))

    @ti.kernel
    def substep():
        for p in x:
            cell = int(x[p] / H)
            members[cell, ti.atomic_add(counts[cell], 1)] = p
        for p in x:
            total = 0.0
            for offset in ti.grouped(ti.ndrange(3, 3, 3)):
                cell = int(x[p] / H) + offset - 1
                for k in range(counts[cell]):
                    total += ti.max(H * H - (x[p] - x[members[cell, k]]).norm_sqr(), 0) ** 3
            rho[p] = POLY6 * total
        for p in x:
            force = ti.math.vec3(0)
            for offset in ti.grouped(ti.ndrange(3, 3, 3)):
                cell = int(x[p] / H) + offset - 1
                for k in range(counts[cell]):
                    q = members[cell, k]
                    r = (x[p] - x[q]).norm()
                    if 0 < r < H:
                        push = STIFFNESS * ((rho[p] + rho[q]) / 2 - REST_DENSITY) * (H - r) / r
                        force += (
                            (H - r) / rho[q] * (push * (x[p] - x[q]) + VISCOSITY * (v[q] - v[p]))
                        )
            a[p] = SPIKY * force / rho[p] + gravity
        for p in x:
            v[p] = ti.math.clamp(v[p] + DT * a[p], (LOW - x[p]) / DT, (HIGH - x[p]) / DT)
            x[p] += DT * v[p]

    def step():
        counts.fill(0)
        substep()

    return step, (x, v)
