"""SPH in gpukern."""

import numpy as np

import gpukern as gk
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

gravity = np.float32(GRAVITY)


@gk.kernel(default_float=np.float32)
def fill_cells(x, counts, members):
    p = gk.grid(1)
    cell = tuple((x[p] / H).astype(np.int32))
    members[cell][gk.atomic.add(counts, cell, 1)] = p


@gk.kernel(default_float=np.float32)
def find_density(x, counts, members, rho):
    p, total = gk.grid(1), 0.0
    for offset in np.ndindex(3, 3, 3):
        cell = tuple((x[p] / H).astype(np.int32) + offset - 1)
        for q in members[cell][: counts[cell]]:
            total += max(H * H - ((x[p] - x[q]) ** 2).sum(), 0) ** 3
    rho[p] = POLY6 * total


@gk.kernel(default_float=np.float32)
def find_acceleration(x, v, counts, members, rho, a):
    p, force = gk.grid(1), np.zeros(3)
    for offset in np.ndindex(3, 3, 3):
        cell = tuple((x[p] / H).astype(np.int32) + offset - 1)
        for q in members[cell][: counts[cell]]:
            r = np.linalg.norm(x[p] - x[q])
            if 0 < r < H:
                push = STIFFNESS * ((rho[p] + rho[q]) / 2 - REST_DENSITY) * (H - r) / r
                force += (H - r) / rho[q] * (push * (x[p] - x[q]) + VISCOSITY * (v[q] - v[p]))
    a[p] = SPIKY * force / rho[p] + gravity


@gk.kernel(default_float=np.float32)
def move(x, v, a):
    p = gk.grid(1)
    v[p] = np.clip(v[p] + DT * a[p], (LOW - x[p]) / DT, (HIGH - x[p]) / DT)
    x[p] += DT * v[p]


def bind(*state):
    x, v = map(gk.to_device, state)
    rho, a = gk.zeros(len(x), np.float32), gk.zeros_like(x)
    counts = gk.zeros((CELLS, CELLS, CELLS), np.int32)
    members = gk.zeros((CELLS, CELLS, CELLS, CAPACITY), np.int32)

    def step():
        counts.fill(0)
        fill_cells.forall(len(x))(x, counts, members)
        find_density.forall(len(x))(x, counts, members, rho)
        find_acceleration.forall(len(x))(x, v, counts, members, rho, a)
        move.forall(len(x))(x, v, a)

    return step, (x, v)
