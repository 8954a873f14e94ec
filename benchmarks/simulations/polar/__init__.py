"""The polar decomposition of 3 x 3 matrices."""

import numpy as np

from benchmarks.simulations.svd import TOLERANCE, well_scaled
from benchmarks.workloads.case import Case, over_vector, unwritten


def case(n: int, generator: np.random.Generator) -> Case:
    F = well_scaled(n, generator)
    u, s, vt = np.linalg.svd(np.float64(F))
    launch = over_vector("polar", n, F, unwritten(n, 3, 3), unwritten(n, 3, 3))
    return Case(launch, (u @ vt, vt.mT * s[:, None] @ vt), tolerance=TOLERANCE)
