"""A matrix product in tiles, whose sizes are tuned for the device, and its gradient."""

import numpy as np

import gpukern as gk

CONFIGURATIONS = [
    {"M": 32, "N": 32, "K": 32, "block": 64},
    {"M": 64, "N": 64, "K": 32, "block": 128},
]


@gk.autotune(CONFIGURATIONS)
@gk.kernel
def matmul_kernel(a, b, c, M: gk.Const, N: gk.Const, K: gk.Const):
    """Each block makes one tile of `c`. Loads give zeros beyond an edge, and stores skip it."""
    i, j = gk.blockIdx.x * M, gk.blockIdx.y * N
    total = gk.tile.zeros((M, N), np.float32)
    for k in range(0, a.shape[1], K):
        total += gk.tile.load(a, (i, k), (M, K)) @ gk.tile.load(b, (k, j), (K, N))
    gk.tile.store(c, (i, j), total)


def matmul(a, b):
    rows, columns = len(a), b.shape[1]
    c = gk.empty((rows, columns), np.float32)
    matmul_kernel[lambda tile: (-(-rows // tile["M"]), -(-columns // tile["N"]))](a, b, c)
    return c


generator = np.random.default_rng(0)
a, b = (generator.standard_normal(shape, np.float32) for shape in ((200, 150), (150, 170)))

np.testing.assert_allclose(matmul(a, b), a @ b, atol=1e-3)
print(matmul_kernel.tunings[-1])

# The kernel of the backward pass is derived from the one above.
gradient = gk.grad(lambda a: (matmul(a, b) ** 2).mean())(a)
np.testing.assert_allclose(gradient, 2 * (a @ b) @ b.T / (200 * 170), atol=1e-6)
