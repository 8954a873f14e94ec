"""`gk.polar` in gpukern."""

import gpukern as gk


@gk.kernel
def decompose(F, R, S):
    p = gk.grid(1)
    R[p], S[p] = gk.polar(F[p])


def bind(*arrays):
    F, *factors = map(gk.to_device, arrays)
    return lambda: decompose.forall(len(F))(F, *factors), factors
