"""SPH in Warp, with the same cells as the others."""

import warp as wp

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

Vectors, Floats = wp.array[wp.vec3], wp.array[float]
Counts, Members = wp.array3d[int], wp.array4d[int]
gravity = wp.vec3(GRAVITY)


@wp.kernel
def fill_cells(x: Vectors, counts: Counts, members: Members):
    p = wp.tid()
    c = wp.vec3i(x[p] / H)
    members[c.x, c.y, c.z, wp.atomic_add(counts, c.x, c.y, c.z, 1)] = p


@wp.kernel
def find_density(x: Vectors, counts: Counts, members: Members, rho: Floats):
    p, total = wp.tid(), wp.float32(0.0)
    for n in range(27):
        c = wp.vec3i(x[p] / H) + wp.vec3i(n // 9 - 1, n // 3 % 3 - 1, n % 3 - 1)
        for k in range(counts[c.x, c.y, c.z]):
            gap = wp.max(H * H - wp.length_sq(x[p] - x[members[c.x, c.y, c.z, k]]), 0.0)
            total += gap * gap * gap
    rho[p] = POLY6 * total


@wp.kernel
def find_acceleration(
    x: Vectors, v: Vectors, counts: Counts, members: Members, rho: Floats, a: Vectors
):
    p, force = wp.tid(), wp.vec3()
    for n in range(27):
        c = wp.vec3i(x[p] / H) + wp.vec3i(n // 9 - 1, n // 3 % 3 - 1, n % 3 - 1)
        for k in range(counts[c.x, c.y, c.z]):
            q = members[c.x, c.y, c.z, k]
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
    counts = wp.zeros((CELLS, CELLS, CELLS), int)
    members = wp.zeros((CELLS, CELLS, CELLS, CAPACITY), int)

    def step():
        counts.zero_()
        wp.launch(fill_cells, len(x), [x, counts, members])
        wp.launch(find_density, len(x), [x, counts, members, rho])
        wp.launch(find_acceleration, len(x), [x, v, counts, members, rho, a])
        wp.launch(move, len(x), [x, v, a])

    return step, (x, v)
