"""Adjoints of three programs, written by hand in gpukern.

Each uses what its author knows: the output's adjoint is the weights, a gradient is stored once in
place of being summed, and nothing is copied or zeroed that need not be.
"""

import math

import numpy as np

import gpukern as gk
from benchmarks.gradients import with_gpukern
from benchmarks.gradients.problems import SOFTENING
from benchmarks.gradients.with_gpukern import ROW_THREADS, kernel, moments, weighted_sum

start, read = with_gpukern.start, with_gpukern.read


@kernel
def attract_adjoint(x, mass, d_out, d_x, d_mass):
    """A pair's two terms share their distance, so a body gathers both and nothing is scattered."""
    i = gk.grid(1)
    by_position, by_mass = np.zeros(3), 0.0
    for j in range(len(x)):
        d = x[j] - x[i]
        inverse = 1 / (d @ d + SOFTENING)
        cube = inverse * math.sqrt(inverse)
        g = mass[i] * d_out[j] - mass[j] * d_out[i]
        by_position += cube * (g - 3 * inverse * (g @ d) * d)
        by_mass -= cube * (d_out[j] @ d)
    d_x[i], d_mass[i] = by_position, by_mass


def nbody(x, mass, weights):
    d_x, d_mass = gk.empty_like(x), gk.empty_like(mass)
    out = with_gpukern.nbody(x, mass)
    attract_adjoint.forall(len(x))(x, mass, weights, d_x, d_mass)
    return out, (d_x, d_mass)


def matmul(a, b, weights):
    product = with_gpukern.matmul
    return product(a, b), (product(weights, b.T.copy()), product(a.T.copy(), weights))


@kernel
def normalise_rows(x, gain, bias, out, kept):
    i = gk.blockIdx.x
    mean, scale = moments(x[i])
    for j in range(gk.threadIdx.x, x.shape[1], gk.blockDim.x):
        out[i, j] = (x[i, j] - mean) * scale * gain[j] + bias[j]
    if gk.threadIdx.x == 0:
        kept[i] = mean, scale


@kernel
def normalise_rows_adjoint(x, gain, kept, d_out, d_x, d_gain, d_bias):
    i, n = gk.blockIdx.x, x.shape[1]
    mean, scale = kept[i]
    total, along = 0.0, 0.0
    for j in range(gk.threadIdx.x, n, gk.blockDim.x):
        total += d_out[i, j] * gain[j]
        along += d_out[i, j] * gain[j] * (x[i, j] - mean) * scale
    total, along = gk.block.sum(total) / n, gk.block.sum(along) / n
    for j in range(gk.threadIdx.x, n, gk.blockDim.x):
        unit = (x[i, j] - mean) * scale
        d_x[i, j] = scale * (d_out[i, j] * gain[j] - total - unit * along)
        gk.atomic.add(d_gain, j, d_out[i, j] * unit)
        gk.atomic.add(d_bias, j, d_out[i, j])


def layer_norm(x, gain, bias, weights):
    out, kept = gk.empty_like(x), gk.empty((len(x), 2), x.dtype)
    gradients = gk.empty_like(x), gk.zeros_like(gain), gk.zeros_like(bias)
    normalise_rows[len(x), ROW_THREADS](x, gain, bias, out, kept)
    normalise_rows_adjoint[len(x), ROW_THREADS](x, gain, kept, weights, *gradients)
    return out, gradients


def bind(name, problem):
    *parameters, weights = map(gk.to_device, (*problem.parameters, problem.weights))

    def both():
        out, gradients = globals()[name](*parameters, weights)
        return weighted_sum(out, weights), gradients

    return with_gpukern.bind(name, problem)[0], both
