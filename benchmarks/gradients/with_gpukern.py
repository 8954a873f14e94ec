"""The programs in gpukern, written with no thought of their derivatives."""

import math

import numpy as np

import gpukern as gk
from benchmarks.gradients.problems import (
    DAMPING,
    EPSILON,
    FAR,
    GAMMA,
    MPM_STEPS,
    SOFTENING,
    SPRING_DT,
    SPRING_STEPS,
)
from benchmarks.simulations.mpm import CELLS
from benchmarks.simulations.mpm import with_gpukern as continuum

TILE = 16
ROW_THREADS = 64
kernel = gk.kernel(default_float=np.float32)


@kernel
def spring_forces(x, ends, rest, stiffness, force):
    s = gk.grid(1)
    a, b = ends[s]
    d = x[b] - x[a]
    length = np.linalg.norm(d)
    pull = stiffness[s] * (length - rest[s]) / length * d
    gk.atomic.add(force, a, pull)
    gk.atomic.add(force, b, -pull)


@kernel
def move_masses(x, v, force):
    p = gk.grid(1)
    v[p] = DAMPING * v[p] + SPRING_DT * force[p]
    x[p] += SPRING_DT * v[p]


def springs(v, stiffness, x, ends, rest):
    x, v = x.copy(), v.copy()
    for _ in range(SPRING_STEPS):
        force = gk.zeros_like(x)
        spring_forces.forall(len(ends))(x, ends, rest, stiffness, force)
        move_masses.forall(len(x))(x, v, force)
    return v


def mpm(v, F, x, C):
    x, v, C, F = x.copy(), v.copy(), C.copy(), F.copy()
    for _ in range(MPM_STEPS):
        grid_v = gk.zeros((CELLS, CELLS, CELLS, 3), np.float32)
        grid_m = gk.zeros((CELLS, CELLS, CELLS), np.float32)
        continuum.particles_to_grid.forall(len(x))(x, v, C, F, grid_v, grid_m)
        continuum.update_grid.forall(grid_m.shape)(grid_v, grid_m)
        continuum.grid_to_particles.forall(len(x))(x, v, C, F, grid_v)
    return v


@kernel
def attract(x, mass, out):
    i = gk.grid(1)
    total = np.zeros(3)
    for j in range(len(x)):
        d = x[j] - x[i]
        r2 = d @ d + SOFTENING
        total += mass[j] / (r2 * math.sqrt(r2)) * d
    out[i] = total


def nbody(x, mass):
    out = gk.empty_like(x)
    attract.forall(len(x))(x, mass, out)
    return out


@kernel
def multiply(a, b, out):
    left = gk.shared.array((TILE, TILE), np.float32)
    right = gk.shared.array((TILE, TILE), np.float32)
    column, row = gk.grid(2)
    tx, ty = gk.threadIdx.x, gk.threadIdx.y
    total = 0.0
    for start in range(0, a.shape[1], TILE):
        left[ty, tx] = a[row, start + tx]
        right[ty, tx] = b[start + ty, column]
        gk.syncthreads()
        for k in range(TILE):
            total += left[ty, k] * right[k, tx]
        gk.syncthreads()
    out[row, column] = total


def matmul(a, b):
    out = gk.empty((a.shape[0], b.shape[1]), a.dtype)
    multiply[(b.shape[1] // TILE, a.shape[0] // TILE), (TILE, TILE)](a, b, out)
    return out


@kernel
def softmax_rows(x, out):
    row = gk.grid(1) // gk.warpsize
    top = -math.inf
    for j in range(gk.laneid, x.shape[1], gk.warpsize):
        top = max(top, x[row, j])
    top = gk.warp.max(top)
    total = 0.0
    for j in range(gk.laneid, x.shape[1], gk.warpsize):
        total += math.exp(x[row, j] - top)
    total = gk.warp.sum(total)
    for j in range(gk.laneid, x.shape[1], gk.warpsize):
        out[row, j] = math.exp(x[row, j] - top) / total


def softmax(x):
    out = gk.empty_like(x)
    softmax_rows[len(x) // 4, 128](x, out)
    return out


def moments(row):
    """The mean of a block's row, and the reciprocal of its deviation."""
    total = 0.0
    for j in range(gk.threadIdx.x, len(row), gk.blockDim.x):
        total += row[j]
    mean = gk.block.sum(total) / len(row)
    squares = 0.0
    for j in range(gk.threadIdx.x, len(row), gk.blockDim.x):
        squares += (row[j] - mean) ** 2
    return mean, 1 / math.sqrt(gk.block.sum(squares) / len(row) + EPSILON)


@kernel
def normalise_rows(x, gain, bias, out):
    i = gk.blockIdx.x
    mean, scale = moments(x[i])
    for j in range(gk.threadIdx.x, x.shape[1], gk.blockDim.x):
        out[i, j] = (x[i, j] - mean) * scale * gain[j] + bias[j]


def layer_norm(x, gain, bias):
    out = gk.empty_like(x)
    normalise_rows[len(x), ROW_THREADS](x, gain, bias, out)
    return out


def soft_minimum(p, q, r):
    least = min(p, q, r)
    total = math.exp((least - p) / GAMMA) + math.exp((least - q) / GAMMA)
    return least - GAMMA * math.log(total + math.exp((least - r) / GAMMA))


@kernel
def warp_series(a, b, cost):
    """A block takes a pair and a thread a row, and they sweep the table by antidiagonals."""
    pair, i, n = gk.blockIdx.x, gk.threadIdx.x, a.shape[1]
    table = cost[pair]
    for diagonal in range(2 * n - 1):
        j = diagonal - i
        if 0 <= j < n:
            before = soft_minimum(table[i, j], table[i, j + 1], table[i + 1, j])
            table[i + 1, j + 1] = (a[pair, i] - b[pair, j]) ** 2 + before
        gk.syncthreads()


def soft_dtw(a, b):
    pairs, n = a.shape
    cost = gk.empty((pairs, n + 1, n + 1), np.float32)
    cost.fill(FAR)
    cost[:, 0, 0] = 0
    warp_series[pairs, n](a, b, cost)
    return cost[:, n, n]


@gk.fuse
def weighted_sum(output, weights):
    return (output * weights).sum()


def start():
    gk.use("cpu")


def read(array):
    return array.numpy()


def bind(name, problem):
    program = globals()[name]
    parameters = [gk.to_device(each) for each in problem.parameters]
    *constants, weights = (gk.to_device(each) for each in (*problem.constants, problem.weights))

    def loss(*parameters):
        return weighted_sum(program(*parameters, *constants), weights)

    def both():
        return gk.value_and_grad(loss, tuple(range(len(parameters))))(*parameters)

    return lambda: loss(*parameters), both
