"""Smoothed particle hydrodynamics (Müller et al., 2003), with a list of particles for each cell."""

import math

import numpy as np

from benchmarks.workloads.case import Case, over_vector

H = 0.05
CELLS, CAPACITY = 22, 32
LOW, HIGH = 1.01 * H, (CELLS - 1.01) * H
DT, REST_DENSITY, STIFFNESS, VISCOSITY = 1e-3, 1000.0, 20.0, 3.0
MASS = REST_DENSITY * (H / 2) ** 3
GRAVITY = (0.0, -9.8, 0.0)
# The factors of the paper's smoothing kernels, times a particle's mass.
POLY6 = MASS * 315 / (64 * math.pi * H**9)
SPIKY = MASS * 45 / (math.pi * H**6)


def case(n: int, generator: np.random.Generator) -> Case:
    side = math.ceil(n ** (1 / 3) - 1e-9)
    lattice = np.indices((side, side, side)).reshape(3, -1).T[:n]
    x = np.float32(LOW + (lattice + 0.6 * generator.random((n, 3))) * H / 2)
    v = np.float32(generator.normal(0, 1, (n, 3)))
    return Case(over_vector("sph", n, x, v), _step(np.float64(x), np.float64(v)), tolerance=2e-5)


def _step(x, v):
    p, q = _pairs(x)
    d = x[p] - x[q]
    r = np.linalg.norm(d, axis=1, keepdims=True)
    rho = np.bincount(p, POLY6 * (H * H - r[:, 0] ** 2) ** 3)[:, None]
    pressure = STIFFNESS * ((rho[p] + rho[q]) / 2 - REST_DENSITY) * (H - r) * d / np.where(r, r, 1)
    force = np.zeros_like(x)
    np.add.at(force, p, SPIKY * (H - r) / rho[q] * (pressure + VISCOSITY * (v[q] - v[p])))
    v = np.clip(v + DT * (force / rho + GRAVITY), (LOW - x) / DT, (HIGH - x) / DT)
    return x + DT * v, v


def _pairs(x):
    """Every pair within `H`, found without the cells that the kernels use."""
    found = []
    for own in np.array_split(np.arange(len(x)), len(x) // 128 + 1):
        (near,) = ((x > x[own].min(axis=0) - H) & (x < x[own].max(axis=0) + H)).all(1).nonzero()
        i, j = (((x[own, None] - x[near]) ** 2).sum(axis=2) < H * H).nonzero()
        found.append((own[i], near[j]))
    return np.concatenate(found, axis=1)
