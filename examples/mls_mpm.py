"""Elastic blocks that fall and collide, by the moving least squares material point method.

The equations are those of Hu et al. (2018), with fixed corotated elasticity (Stomakhin et al.,
2012). Positions, velocities and deformation gradients are plain arrays, of shape (n, 2) or
(n, 2, 2). `python mls_mpm.py blocks.png` saves the picture, with Pillow.
"""

import numpy as np
import picture

import gpukern as gk

cells, dt = 48, 4e-4
dx = 1 / cells
volume, density = (dx / 2) ** 2, 1.0
mass = density * volume
young, poisson = 100.0, 0.2
mu = young / (2 * (1 + poisson))
lam = young * poisson / ((1 + poisson) * (1 - 2 * poisson))
gravity = np.float32([0, -9.8])


def kirchhoff_stress(F):
    R, _ = gk.polar(F)
    J = np.linalg.det(F)
    return 2 * mu * (F - R) @ F.T + lam * (J - 1) * J * np.eye(2)


def stencil(x):
    """The 3 x 3 nodes around x: each one's index, quadratic B-spline weight, and offset from x."""
    first = (x / dx - 0.5).astype(np.int32)
    f = x / dx - first
    w = 0.5 * (1.5 - f) ** 2, 0.75 - (f - 1) ** 2, 0.5 * (f - 0.5) ** 2
    return [
        ((first[0] + i, first[1] + j), w[i][0] * w[j][1], ((i, j) - f) * dx)
        for i, j in np.ndindex(3, 3)
    ]


@gk.kernel(default_float=np.float32)
def particles_to_grid(x, v, C, F, grid_mv, grid_m):
    p = gk.grid(1)
    Q = mass * C[p] - dt * volume * 4 / dx**2 * kirchhoff_stress(F[p])
    for node, w, offset in stencil(x[p]):
        gk.atomic.add(grid_mv, node, w * (mass * v[p] + Q @ offset))
        gk.atomic.add(grid_m, node, w * mass)


@gk.kernel(default_float=np.float32)
def update_grid(grid_mv, grid_m, grid_v):
    node = gk.grid(2)
    if grid_m[node] > 0:
        v = grid_mv[node] / grid_m[node] + dt * gravity
        place = np.array(node)
        into_wall = (place < 3) & (v < 0) | (place > cells - 3) & (v > 0)
        grid_v[node] = np.where(into_wall, 0, v)
    grid_mv[node] = grid_m[node] = 0


@gk.kernel(default_float=np.float32)
def grid_to_particles(x, v, C, F, grid_v):
    p = gk.grid(1)
    nodes = stencil(x[p])
    v[p] = sum(w * grid_v[node] for node, w, _ in nodes)
    C[p] = 4 / dx**2 * sum(w * np.outer(grid_v[node], offset) for node, w, offset in nodes)
    F[p] = (np.eye(2) + dt * C[p]) @ F[p]
    x[p] += dt * v[p]


block = np.mgrid[:24, :24].reshape(2, -1).T * dx / 2
start = np.concatenate([block + corner for corner in [(0.2, 0.12), (0.35, 0.4), (0.5, 0.68)]])
n = len(start)
x, F = gk.to_device(np.float32(start)), gk.to_device(np.float32([np.eye(2)] * n))
v, C = gk.zeros_like(x), gk.zeros_like(F)
grid_m = gk.zeros((cells + 1, cells + 1), np.float32)
grid_mv, grid_v = (gk.zeros((*grid_m.shape, 2), np.float32) for _ in range(2))


def advance(steps):
    for _ in range(steps):
        particles_to_grid.forall(n)(x, v, C, F, grid_mv, grid_m)
        update_grid.forall(grid_m.shape)(grid_mv, grid_m, grid_v)
        grid_to_particles.forall(n)(x, v, C, F, grid_v)


def snapshot(size=288):
    canvas, wall = np.full((size, size, 3), 0.8), size * 2 // cells
    canvas[wall:-wall, wall:-wall] = 1
    colours = np.repeat([(0.9, 0.3, 0.2), (0.9, 0.6, 0.1), (0.1, 0.4, 0.6)], len(block), axis=0)
    columns, rows = (size * x.numpy()).astype(int).T
    for i, j in np.ndindex(4, 4):
        canvas[-rows - i, columns + j] = colours
    return canvas


if __name__ == "__main__":
    advance(200)  # Nothing has touched yet, so this is free fall.
    np.testing.assert_allclose(v.numpy(), [200 * dt * gravity] * n, atol=1e-3)
    frames = [snapshot()]
    for _ in range(2):
        advance(600)
        frames.append(snapshot())
    assert abs(np.linalg.det(F.numpy()).mean() - 1) < 0.1  # The blocks have kept their volume.
    picture.show(np.hstack(frames))
