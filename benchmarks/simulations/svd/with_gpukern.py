"""`np.linalg.svd` in gpukern."""

import numpy as np

import gpukern as gk


@gk.kernel
def decompose(F, u, s, vt):
    p = gk.grid(1)
    u[p], s[p], vt[p] = np.linalg.svd(F[p])


def bind(*arrays):
    F, *factors = map(gk.to_device, arrays)
    return lambda: decompose.forall(len(F))(F, *factors), factors
