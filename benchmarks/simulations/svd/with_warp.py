"""`wp.svd3`."""

import warp as wp

Matrices = wp.array[wp.mat33]


@wp.kernel
def decompose(F: Matrices, u: Matrices, s: wp.array[wp.vec3], vt: Matrices):
    p = wp.tid()
    U, sigma, V = wp.svd3(F[p])
    u[p] = U
    s[p] = sigma
    vt[p] = wp.transpose(V)


def bind(*arrays):
    F, *factors = map(wp.array, arrays, (wp.mat33, wp.mat33, wp.vec3, wp.mat33))
    return lambda: wp.launch(decompose, len(F), [F, *factors]), factors
