"""Lattice Boltzmann on a torus with obstacles: D2Q9, BGK collisions and halfway bounce-back."""

import numpy as np

from benchmarks.workloads.case import Case, over_cube, unwritten

TAU = 0.6
VELOCITIES = ((0, 0), (1, 0), (0, 1), (-1, 0), (0, -1), (1, 1), (-1, 1), (-1, -1), (1, -1))
WEIGHTS = tuple(share / 36 for share in (16, 4, 4, 4, 4, 1, 1, 1, 1))
OPPOSITE = (0, 3, 4, 1, 2, 7, 8, 5, 6)


def case(n: int, generator: np.random.Generator) -> Case:
    before = np.float32(WEIGHTS * generator.uniform(0.8, 1.2, (n, n, 9)))
    x, y = np.indices((n, n)) / n
    solid = np.int32(np.hypot(x - 0.3, y - 0.5) < 0.15)

    f = np.empty(before.shape)
    for i, shift in enumerate(VELOCITIES):
        blocked, streamed = (np.roll(each, shift, (0, 1)) for each in (solid, before[..., i]))
        f[..., i] = np.where(blocked, before[..., OPPOSITE[i]], streamed)
    rho = f.sum(axis=2, keepdims=True)
    u = f @ VELOCITIES / rho
    cu = u @ np.transpose(VELOCITIES)
    equilibrium = WEIGHTS * rho * (1 + 3 * cu + 4.5 * cu**2 - 1.5 * (u * u).sum(2, keepdims=True))
    launch = over_cube("lattice_boltzmann", n, (16, 16), solid, before, unwritten(n, n, 9))
    return Case(launch, (f + (equilibrium - f) / TAU,))
