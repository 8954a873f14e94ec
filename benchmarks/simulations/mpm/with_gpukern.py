"""MLS-MPM in gpukern."""

import numpy as np

import gpukern as gk
from benchmarks.simulations.mpm import CELLS, DT, DX, GRAVITY, LAMBDA, MASS, MU, VOLUME, WALL

gravity = np.float32(GRAVITY)


def stencil(x):
    base = (x / DX - 0.5).astype(np.int32)
    f = x / DX - base
    w = 0.5 * (1.5 - f) ** 2, 0.75 - (f - 1) ** 2, 0.5 * (f - 0.5) ** 2
    return [
        (tuple(base + np.array([i, j, k])), w[i][0] * w[j][1] * w[k][2], (i, j, k) - f)
        for i, j, k in np.ndindex(3, 3, 3)
    ]


@gk.kernel(default_float=np.float32)
def particles_to_grid(x, v, C, F, grid_v, grid_m):
    p = gk.grid(1)
    R, _ = gk.polar(F[p])
    J = np.linalg.det(F[p])
    stress = 2 * MU * (F[p] - R) @ F[p].T + LAMBDA * J * (J - 1) * np.eye(3)
    affine = MASS * C[p] - 4 * DT * VOLUME / DX**2 * stress
    for node, weight, offset in stencil(x[p]):
        gk.atomic.add(grid_v, node, weight * (MASS * v[p] + affine @ (offset * DX)))
        gk.atomic.add(grid_m, node, weight * MASS)


@gk.kernel(default_float=np.float32)
def update_grid(grid_v, grid_m):
    node = gk.grid(3)
    if grid_m[node] > 0:
        u, at = grid_v[node] / grid_m[node] + DT * gravity, np.array(node)
        grid_v[node] = np.where((at < WALL) & (u < 0) | (at >= CELLS - WALL) & (u > 0), 0, u)


@gk.kernel(default_float=np.float32)
def grid_to_particles(x, v, C, F, grid_v):
    p = gk.grid(1)
    u, B = np.zeros(3), np.zeros((3, 3))
    for node, weight, offset in stencil(x[p]):
        share = weight * grid_v[node]
        u += share
        B += np.outer(share, offset)
    v[p], C[p] = u, 4 / DX * B
    x[p] += DT * u
    F[p] = (np.eye(3) + DT * C[p]) @ F[p]


def bind(*state):
    x, v, C, F = map(gk.to_device, state)
    grid_v = gk.zeros((CELLS, CELLS, CELLS, 3), np.float32)
    grid_m = gk.zeros((CELLS, CELLS, CELLS), np.float32)

    def step():
        grid_v.fill(0)
        grid_m.fill(0)
        particles_to_grid.forall(len(x))(x, v, C, F, grid_v, grid_m)
        update_grid.forall(grid_m.shape)(grid_v, grid_m)
        grid_to_particles.forall(len(x))(x, v, C, F, grid_v)

    return step, (x, v, C, F)
