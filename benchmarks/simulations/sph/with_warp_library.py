"""SPH in Warp, with its own `HashGrid`, which is written in C++."""

import warp as wp

from benchmarks.simulations.sph import (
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

Vectors, Floats = wp.array[wp.vec3], wp.array[float]
gravity = wp.vec3(GRAVITY)


@wp.kernel
def find_density(grid: wp.uint64, x: Vectors, rho: Floats):
    p, total = wp.tid(), wp.float32(0.0)
    for q in wp.hash_grid_query(grid, x[p], H):
        gap = wp.max(H * H - wp.length_sq(x[p] - x[q]), 0.0)
        total += gap * gap * gap
    rho[p] = POLY6 * total


@wp.kernel
def find_acceleration(grid: wp.uint64, x: Vectors, v: Vectors, rho: Floats, a: Vectors):
    p, force = wp.tid(), wp.vec3()
    for q in wp.hash_grid_query(grid, x[p], H):
        r = wp.length(x[p] - x[q])
        if r > 0.0 and r < H:
            push = STIFFNESS * ((rho[p] + rho[q]) / 2.0 - REST_DENSITY) * (H - r) / r
            force += (H - r) / rho[q] * (push * (x[p] - x[q]) + VISCOSITY * (v[q] - v[p]))
    a[p] = SPIKY * force / rho[p] + gravity


@wp.kernel
def move(x: Vectors, v: Vectors, a: Vectors):
    p = wp.tid()
    v[p] = wp.min(wp.max(v[p] + DT * a[p], (wp.vec3(LOW) - x[p]) / DT), (wp.vec3(HIGH) - x[p]) / DT)
    x[p] += DT * v[p]


def bind(x, v):
    x, v = wp.array(x, wp.vec3), wp.array(v, wp.vec3)
    rho, a = wp.zeros(len(x), float), wp.zeros_like(x)
    grid = wp.HashGrid(CELLS, CELLS, CELLS)

    def step():
        grid.build(x, H)
        wp.launch(find_density, len(x), [grid.id, x, rho])
        wp.launch(find_acceleration, len(x), [grid.id, x, v, rho, a])
        wp.launch(move, len(x), [x, v, a])

    return step, (x, v)
