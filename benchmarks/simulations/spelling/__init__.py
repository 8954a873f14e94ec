"""Cases for the kernels that are written both with small arrays and in scalars."""

import numpy as np

from benchmarks.workloads.case import Case, over_vector, unwritten

DT, SOFTENING = 2.0**-6, 0.01


def advance(n: int, generator: np.random.Generator) -> Case:
    a, v, x = generator.standard_normal((3, n, 3), np.float32)
    u = v + DT * a
    moved = x + DT * u / np.maximum(np.linalg.norm(u, axis=1, keepdims=True), 1)
    return Case(over_vector("advance", n, a, v, x), (u, moved))


def deform(n: int, generator: np.random.Generator) -> Case:
    C, F = generator.standard_normal((2, n, 3, 3), np.float32)
    return Case(over_vector("deform", n, C, F, unwritten(n, 3, 3)), (F + DT * C @ F,))


def spin(n: int, generator: np.random.Generator) -> Case:
    inertia = generator.standard_normal((n, 3, 3), np.float32)
    omega = generator.standard_normal((n, 3), np.float32)
    torque = np.cross(omega, np.einsum("pij,pj->pi", inertia, omega))
    return Case(over_vector("spin", n, inertia, omega, unwritten(n, 3)), (torque,))


def normals(n: int, generator: np.random.Generator) -> Case:
    x = generator.standard_normal((n, 3), np.float32)
    faces = np.int32((generator.integers(n, size=(n, 1)) + np.array([0, 1, 7])) % n)
    a, b, c = np.float64(x[faces.T])
    normal = np.cross(b - a, c - a)
    expected = normal / np.linalg.norm(normal, axis=1, keepdims=True)
    return Case(over_vector("normals", n, x, faces, unwritten(n, 3)), (expected,), tolerance=1e-4)


def gravity(n: int, generator: np.random.Generator) -> Case:
    x = generator.standard_normal((n, 3), np.float32)
    d = np.float64(x) - x[:, None]
    pull = (d / (np.vecdot(d, d)[..., None] + SOFTENING) ** 1.5).sum(axis=1)
    return Case(over_vector("gravity", n, x, unwritten(n, 3)), (pull,), tolerance=1e-4)
