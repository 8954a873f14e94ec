"""Estimating pi: counter-based random numbers, a helper function and a sum over the block."""

import math

import numpy as np

import gpukern as gk


@gk.func
def lands_inside(seed, throw):
    x = gk.random.uniform(seed, 2 * throw)
    y = gk.random.uniform(seed, 2 * throw + 1)
    return x * x + y * y < 1


@gk.kernel
def throw_darts(seed, throws, hits):
    own = 0
    for throw in range(gk.grid(1), throws, gk.gridsize(1)):
        if lands_inside(seed, throw):
            own += 1
    total = gk.block.sum(own)
    if gk.threadIdx.x == 0:
        gk.atomic.add(hits, 0, total)


throws, hits = 4_000_000, np.zeros(1, np.int64)
throw_darts[64, 256](2024, throws, hits)

estimate = 4 * hits[0] / throws
assert abs(estimate - math.pi) < 0.005
print(f"pi is about {estimate:.3f}")
