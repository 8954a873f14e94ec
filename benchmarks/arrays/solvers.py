"""Conjugate gradients written with operators, as a Python loop and as a graph, against SciPy's."""

import functools

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

import gpukern as gk

ITERATIONS = 100


@gk.kernel
def multiply(starts, columns, values, x, out):
    """`out = A @ x`, for a matrix in compressed sparse rows."""
    row = gk.grid(1)
    total = 0.0
    for entry in range(starts[row], starts[row + 1]):
        total += values[entry] * x[columns[entry]]
    out[row] = total


class Solver:
    def __init__(self, matrix, b):
        self.matrix = tuple(map(gk.to_device, (matrix.indptr, matrix.indices, matrix.data)))
        self.b = gk.to_device(b)
        self.x, self.r, self.p, self.q = (gk.empty_like(self.b) for _ in range(4))
        self.rho = gk.empty(())

    def start(self):
        self.x.fill(0)
        self.r[...] = self.p[...] = self.b
        self.rho[...] = self.b @ self.b

    def iterate(self):
        x, r, p, q, rho = self.x, self.r, self.p, self.q, self.rho
        multiply.forall(q.size)(*self.matrix, p, q)
        alpha = rho / (p @ q)
        x += alpha * p
        r -= alpha * q
        new_rho = r @ r
        p *= new_rho / rho
        p += r
        rho[...] = new_rho


def poisson(side):
    """The five-point Laplacian on a square grid."""
    line = sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side))
    return sparse.kronsum(line, line, format="csr")


def conjugate_gradients(side, is_captured, quick):
    iterations = 5 if quick else ITERATIONS
    matrix, b = poisson(side), np.random.default_rng(0).random(side * side)
    solver = Solver(matrix, b)
    if is_captured:
        with gk.capture() as graph:
            solver.iterate()

    def ours():
        solver.start()
        if is_captured:
            graph.launch(repeat=iterations)
        else:
            for _ in range(iterations):
                solver.iterate()
        return solver.x.numpy()

    return ours, lambda: linalg.cg(matrix, b, rtol=0, maxiter=iterations)[0]


CASES = {
    f"conjugate gradients, {side * side:,} unknowns{', captured' * is_captured}": functools.partial(
        conjugate_gradients, side, is_captured
    )
    for side in (64, 256)
    for is_captured in (False, True)
}
