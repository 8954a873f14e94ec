"""MLS-MPM in three dimensions (Hu et al., 2018): a fixed corotated block in a corner of a box."""

import numpy as np

from benchmarks.workloads.case import Case, over_vector

CELLS, WALL = 64, 3
DX, DT = 1 / CELLS, 2e-4
VOLUME = (DX / 2) ** 3
MASS = VOLUME
MU, LAMBDA = 160.0, 110.0
GRAVITY = (0.0, -9.8, 0.0)


def case(n: int, generator: np.random.Generator) -> Case:
    side = (n * VOLUME) ** (1 / 3)
    x = (WALL - 1) * DX + side * generator.random((n, 3))
    v = generator.normal(0, 1, (n, 3))
    C = generator.normal(0, 10, (n, 3, 3))
    F = np.eye(3) + generator.normal(0, 0.05, (n, 3, 3))
    state = [np.float32(each) for each in (x, v, C, F)]
    expected = step(*map(np.float64, state))
    # The tolerance is for Warp, whose SVD is less accurate than the others'.
    return Case(over_vector("mpm", n, *state), expected, tolerance=3e-4)


def step(x, v, C, F):
    u, s, vt = np.linalg.svd(F)
    J = s.prod(axis=1)[:, None, None]
    stress = 2 * MU * (F - u @ vt) @ F.mT + LAMBDA * J * (J - 1) * np.eye(3)
    affine = MASS * C - 4 * DT * VOLUME / DX**2 * stress

    base = (x / DX - 0.5).astype(int)
    f = x / DX - base
    w = np.array([0.5 * (1.5 - f) ** 2, 0.75 - (f - 1) ** 2, 0.5 * (f - 0.5) ** 2])
    stencil = [
        (tuple((base + o).T), w[o, :, (0, 1, 2)].prod(axis=0)[:, None], (o - f) * DX)
        for o in np.ndindex(3, 3, 3)
    ]
    momentum, mass = np.zeros((CELLS, CELLS, CELLS, 3)), np.zeros((CELLS, CELLS, CELLS, 1))
    for node, weight, d in stencil:
        np.add.at(momentum, node, weight * (MASS * v + np.einsum("pij,pj->pi", affine, d)))
        np.add.at(mass, node, weight * MASS)

    grid = momentum / np.where(mass > 0, mass, 1) + DT * np.array(GRAVITY)
    index = np.moveaxis(np.indices(mass.shape[:3]), 0, -1)
    grid[((index < WALL) & (grid < 0)) | ((index >= CELLS - WALL) & (grid > 0))] = 0

    v = sum(weight * grid[node] for node, weight, _ in stencil)
    B = sum((weight * grid[node])[:, :, None] * d[:, None] for node, weight, d in stencil)
    C = 4 / DX**2 * B
    return x + DT * v, v, C, (np.eye(3) + DT * C) @ F
