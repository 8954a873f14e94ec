"""The kernels of `with_arrays`, written out in scalars."""

import math

import gpukern as gk
from benchmarks.simulations.spelling import DT, SOFTENING


@gk.kernel
def advance(a, v, x):
    p = gk.grid(1)
    v0, v1, v2 = v[p, 0] + DT * a[p, 0], v[p, 1] + DT * a[p, 1], v[p, 2] + DT * a[p, 2]
    v[p, 0], v[p, 1], v[p, 2] = v0, v1, v2
    step = DT / max(math.sqrt(v0 * v0 + v1 * v1 + v2 * v2), 1)
    x[p, 0], x[p, 1], x[p, 2] = x[p, 0] + step * v0, x[p, 1] + step * v1, x[p, 2] + step * v2


@gk.kernel
def deform(C, F, out):
    p = gk.grid(1)
    a00, a01, a02 = 1 + DT * C[p, 0, 0], DT * C[p, 0, 1], DT * C[p, 0, 2]
    a10, a11, a12 = DT * C[p, 1, 0], 1 + DT * C[p, 1, 1], DT * C[p, 1, 2]
    a20, a21, a22 = DT * C[p, 2, 0], DT * C[p, 2, 1], 1 + DT * C[p, 2, 2]
    f00, f01, f02 = F[p, 0, 0], F[p, 0, 1], F[p, 0, 2]
    f10, f11, f12 = F[p, 1, 0], F[p, 1, 1], F[p, 1, 2]
    f20, f21, f22 = F[p, 2, 0], F[p, 2, 1], F[p, 2, 2]
    out[p, 0, 0] = a00 * f00 + a01 * f10 + a02 * f20
    out[p, 0, 1] = a00 * f01 + a01 * f11 + a02 * f21
    out[p, 0, 2] = a00 * f02 + a01 * f12 + a02 * f22
    out[p, 1, 0] = a10 * f00 + a11 * f10 + a12 * f20
    out[p, 1, 1] = a10 * f01 + a11 * f11 + a12 * f21
    out[p, 1, 2] = a10 * f02 + a11 * f12 + a12 * f22
    out[p, 2, 0] = a20 * f00 + a21 * f10 + a22 * f20
    out[p, 2, 1] = a20 * f01 + a21 * f11 + a22 * f21
    out[p, 2, 2] = a20 * f02 + a21 * f12 + a22 * f22


@gk.kernel
def spin(inertia, omega, torque):
    p = gk.grid(1)
    w0, w1, w2 = omega[p, 0], omega[p, 1], omega[p, 2]
    l0 = inertia[p, 0, 0] * w0 + inertia[p, 0, 1] * w1 + inertia[p, 0, 2] * w2
    l1 = inertia[p, 1, 0] * w0 + inertia[p, 1, 1] * w1 + inertia[p, 1, 2] * w2
    l2 = inertia[p, 2, 0] * w0 + inertia[p, 2, 1] * w1 + inertia[p, 2, 2] * w2
    torque[p, 0] = w1 * l2 - w2 * l1
    torque[p, 1] = w2 * l0 - w0 * l2
    torque[p, 2] = w0 * l1 - w1 * l0


@gk.kernel
def normals(x, faces, out):
    p = gk.grid(1)
    i, j, k = faces[p, 0], faces[p, 1], faces[p, 2]
    x0, x1, x2 = x[i, 0], x[i, 1], x[i, 2]
    a0, a1, a2 = x[j, 0] - x0, x[j, 1] - x1, x[j, 2] - x2
    b0, b1, b2 = x[k, 0] - x0, x[k, 1] - x1, x[k, 2] - x2
    n0, n1, n2 = a1 * b2 - a2 * b1, a2 * b0 - a0 * b2, a0 * b1 - a1 * b0
    length = math.sqrt(n0 * n0 + n1 * n1 + n2 * n2)
    out[p, 0], out[p, 1], out[p, 2] = n0 / length, n1 / length, n2 / length


@gk.kernel
def gravity(x, pull):
    p = gk.grid(1)
    x0, x1, x2 = x[p, 0], x[p, 1], x[p, 2]
    t0 = t1 = t2 = 0
    for q in range(len(x)):
        d0, d1, d2 = x[q, 0] - x0, x[q, 1] - x1, x[q, 2] - x2
        scale = gk.rsqrt(d0 * d0 + d1 * d1 + d2 * d2 + SOFTENING) ** 3
        t0, t1, t2 = t0 + scale * d0, t1 + scale * d1, t2 + scale * d2
    pull[p, 0], pull[p, 1], pull[p, 2] = t0, t1, t2
