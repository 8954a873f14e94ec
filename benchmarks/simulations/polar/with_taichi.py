"""`ti.polar_decompose`, which calls `ti.svd`."""

import taichi as ti

from benchmarks.simulations.systems.with_taichi import to_field


def bind(*arrays):
    F, R, S = map(to_field, arrays)

    @ti.kernel
    def decompose():
        for p in F:
            R[p], S[p] = ti.polar_decompose(F[p])

    return decompose, (R, S)
