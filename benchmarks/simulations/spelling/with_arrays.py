"""Kernels written with small arrays. `with_scalars` does the same arithmetic."""

import numpy as np

import gpukern as gk
from benchmarks.simulations.spelling import DT, SOFTENING


@gk.kernel
def advance(a, v, x):
    p = gk.grid(1)
    v[p] += DT * a[p]
    x[p] += DT / max(np.linalg.norm(v[p]), 1) * v[p]


@gk.kernel
def deform(C, F, out):
    p = gk.grid(1)
    out[p] = (np.eye(3, dtype=np.float32) + DT * C[p]) @ F[p]


@gk.kernel
def spin(inertia, omega, torque):
    p = gk.grid(1)
    torque[p] = np.cross(omega[p], inertia[p] @ omega[p])


@gk.kernel
def normals(x, faces, out):
    p = gk.grid(1)
    i, j, k = faces[p]
    normal = np.cross(x[j] - x[i], x[k] - x[i])
    out[p] = normal / np.linalg.norm(normal)


@gk.kernel
def gravity(x, pull):
    p = gk.grid(1)
    total = np.zeros(3, np.float32)
    for q in range(len(x)):
        d = x[q] - x[p]
        total += gk.rsqrt(d @ d + SOFTENING) ** 3 * d
    pull[p] = total
