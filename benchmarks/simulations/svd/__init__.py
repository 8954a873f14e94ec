"""The singular value decomposition of 3 x 3 matrices."""

from collections.abc import Sequence

import numpy as np

from benchmarks.workloads.case import Array, Case, over_vector, unwritten

# Enough to catch a wrong result. The suite's table of errors tells the peers apart.
TOLERANCE = 0.05


class SvdCase(Case):
    """The factors' signs are free, so what is compared is `s`, their product and their squares."""

    def comparable(self, outputs: Sequence[Array]) -> Sequence[Array]:
        u, s, vt = map(np.float64, outputs)
        return s, u * s[:, None] @ vt, np.stack([u.mT @ u, vt @ vt.mT], axis=1)


def well_scaled(n: int, generator: np.random.Generator) -> Array:
    """A rotation, a stretch of 0.5 to 1.5 along each axis, and another rotation."""
    turns = np.linalg.qr(generator.normal(size=(2, n, 3, 3))).Q
    first, second = turns * np.sign(np.linalg.det(turns))[..., None, None]
    return np.float32(first * generator.uniform(0.5, 1.5, (n, 1, 3)) @ second)


def case(n: int, generator: np.random.Generator) -> Case:
    F = well_scaled(n, generator)
    launch = over_vector("svd", n, F, unwritten(n, 3, 3), unwritten(n, 3), unwritten(n, 3, 3))
    return SvdCase(launch, tuple(np.linalg.svd(np.float64(F))), tolerance=TOLERANCE)
