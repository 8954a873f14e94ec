"""MLS-MPM in Warp."""

import warp as wp

from benchmarks.simulations.mpm import CELLS, DT, DX, GRAVITY, LAMBDA, MASS, MU, VOLUME, WALL

Vectors, Matrices = wp.array[wp.vec3], wp.array[wp.mat33]
Velocities, Masses = wp.array3d[wp.vec3], wp.array3d[float]
gravity = wp.vec3(GRAVITY)


@wp.func
def stencil(x: wp.vec3):
    base = wp.vec3i(x / DX - wp.vec3(0.5))
    f = x / DX - wp.vec3(base)
    a, b, c = wp.vec3(1.5) - f, f - wp.vec3(1.0), f - wp.vec3(0.5)
    middle = wp.vec3(0.75) - wp.cw_mul(b, b)
    return base, f, wp.matrix_from_rows(0.5 * wp.cw_mul(a, a), middle, 0.5 * wp.cw_mul(c, c))


@wp.kernel
def particles_to_grid(
    x: Vectors, v: Vectors, C: Matrices, F: Matrices, grid_v: Velocities, grid_m: Masses
):
    p = wp.tid()
    base, f, w = stencil(x[p])
    U, _s, V = wp.svd3(F[p])
    J = wp.determinant(F[p])
    pressure = LAMBDA * J * (J - 1.0) * wp.identity(3, float)
    stress = 2.0 * MU * (F[p] - U @ wp.transpose(V)) @ wp.transpose(F[p]) + pressure
    affine = MASS * C[p] - 4.0 * DT * VOLUME / (DX * DX) * stress
    for i in range(3):
        for j in range(3):
            for k in range(3):
                at, weight = base + wp.vec3i(i, j, k), w[i, 0] * w[j, 1] * w[k, 2]
                momentum = MASS * v[p] + affine @ ((wp.vec3(wp.vec3i(i, j, k)) - f) * DX)
                grid_v[at.x, at.y, at.z] += weight * momentum
                grid_m[at.x, at.y, at.z] += weight * MASS


@wp.kernel
def update_grid(grid_v: Velocities, grid_m: Masses):
    i, j, k = wp.tid()
    if grid_m[i, j, k] > 0.0:
        u, at = grid_v[i, j, k] / grid_m[i, j, k] + DT * gravity, wp.vec3i(i, j, k)
        for d in range(3):
            if (at[d] < WALL and u[d] < 0.0) or (at[d] >= CELLS - WALL and u[d] > 0.0):
                u[d] = 0.0
        grid_v[i, j, k] = u


@wp.kernel
def grid_to_particles(x: Vectors, v: Vectors, C: Matrices, F: Matrices, grid_v: Velocities):
    p = wp.tid()
    base, f, w = stencil(x[p])
    u, B = wp.vec3(), wp.mat33()
    for i in range(3):
        for j in range(3):
            for k in range(3):
                share = w[i, 0] * w[j, 1] * w[k, 2] * grid_v[base.x + i, base.y + j, base.z + k]
                u += share
                B += wp.outer(share, wp.vec3(wp.vec3i(i, j, k)) - f)
    v[p] = u
    C[p] = 4.0 / DX * B
    x[p] += DT * u
    F[p] = (wp.identity(3, float) + DT * C[p]) @ F[p]


def bind(x, v, C, F):
    x, v = wp.array(x, wp.vec3), wp.array(v, wp.vec3)
    C, F = wp.array(C, wp.mat33), wp.array(F, wp.mat33)
    grid_v = wp.zeros((CELLS, CELLS, CELLS), wp.vec3)
    grid_m = wp.zeros((CELLS, CELLS, CELLS), float)

    def step():
        grid_v.zero_()
        grid_m.zero_()
        wp.launch(particles_to_grid, len(x), [x, v, C, F, grid_v, grid_m])
        wp.launch(update_grid, grid_m.shape, [grid_v, grid_m])
        wp.launch(grid_to_particles, len(x), [x, v, C, F, grid_v])

    return step, (x, v, C, F)
