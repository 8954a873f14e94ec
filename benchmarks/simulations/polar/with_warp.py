"""The polar decomposition from `wp.svd3`, since Warp has none of its own."""

import warp as wp

Matrices = wp.array[wp.mat33]


@wp.kernel
def decompose(F: Matrices, R: Matrices, S: Matrices):
    p = wp.tid()
    U, sigma, V = wp.svd3(F[p])
    R[p] = U @ wp.transpose(V)
    S[p] = V @ wp.diag(sigma) @ wp.transpose(V)


def bind(*arrays):
    F, *factors = (wp.array(array, wp.mat33) for array in arrays)
    return lambda: wp.launch(decompose, len(F), [F, *factors]), factors
