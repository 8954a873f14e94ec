"""`ti.svd`."""

import taichi as ti

from benchmarks.simulations.systems.with_taichi import to_field


def bind(*arrays):
    F, u, s, vt = map(to_field, arrays)

    @ti.kernel
    def decompose():
        for p in F:
            U, S, V = ti.svd(F[p])
            u[p], s[p], vt[p] = U, ti.Vector([S[0, 0], S[1, 1], S[2, 2]]), V.transpose()

    return decompose, (u, s, vt)
