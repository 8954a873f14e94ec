"""Workloads whose threads each go their own way: loops, gathers and scatters."""

import math

import numpy as np

from benchmarks.workloads.case import (
    BLOCK,
    Array,
    Case,
    Launch,
    blocks,
    over_vector,
    sample,
    unwritten,
)

_RESIDENT_BLOCKS = 1024
_BAND = 4096
_DRAWS = 256
_PARTICLES_IN_A_CELL = 16


def grid_stride(n: int, random: np.random.Generator) -> Case:
    """saxpy on a grid that fills a large GPU once, however long the vectors are."""
    a, x, y = np.float32(2.5), random.random(n, np.float32), random.random(n, np.float32)
    grid = (min(_RESIDENT_BLOCKS, blocks(n, 4 * BLOCK)),)
    launch = Launch("grid_stride", grid, (BLOCK,), (a, x, y, unwritten(n)), (n,))
    return Case(launch, (a * x + y,), operations=2 * n)


def spmv(n: int, random: np.random.Generator) -> Case:
    """Compressed rows of 1 to 31 entries, at random places in a band."""
    lengths = random.integers(1, 32, n)
    starts = np.cumsum(np.append(0, lengths), dtype=np.int32)
    rows = np.repeat(np.arange(n, dtype=np.int32), lengths)
    columns = (rows + random.integers(-_BAND, _BAND, rows.size, np.int32)) % n
    values, x = random.random(rows.size, np.float32), random.random(n, np.float32)
    expected = np.add.reduceat(values * x[columns], starts[:-1])
    launch = over_vector("spmv", n, starts, columns, values, x, unwritten(n))
    return Case(launch, (expected,), operations=2 * values.size)


def monte_carlo(n: int, random: np.random.Generator) -> Case:
    """How many of each thread's random points fall in a quarter of the unit circle."""
    seed, chosen = random.integers(2**32, dtype=np.uint32), sample(n, 4096)
    threads = np.arange(n, dtype=np.uint32)[chosen, None]
    counters = seed + 2 * (threads * _DRAWS + np.arange(_DRAWS, dtype=np.uint32))
    expected = (_uniform(counters) ** 2 + _uniform(counters + 1) ** 2 < 1).sum(axis=1)
    launch = over_vector("monte_carlo", n, seed, np.int32(_DRAWS), np.full(n, -1, np.int32))
    # On the circle itself, whether a multiply and an add are fused decides.
    return Case(launch, (expected,), 28 * _DRAWS * n, tolerance=0, outliers=0.001, region=(chosen,))


def scatter(n: int, random: np.random.Generator) -> Case:
    """Each particle's mass, shared among the four nearest points of a mesh."""
    side = math.isqrt(n // _PARTICLES_IN_A_CELL)
    x, y = (np.float32(side - 1.01) * random.random(n, np.float32) for _ in range(2))
    mass = random.random(n, np.float32)
    (across, j), (down, i) = np.modf(x), np.modf(y)
    corners = i.astype(np.intp) * side + j.astype(np.intp)
    expected = sum(
        np.bincount(corners + di * side + dj, mass * height * width, side * side)
        for di, height in enumerate([1 - down, down])
        for dj, width in enumerate([1 - across, across])
    )
    arguments = (x, y, mass, np.zeros((side, side), np.float32))
    launch = Launch("scatter", (blocks(n, BLOCK),), (BLOCK,), arguments, (n, side))
    return Case(launch, (expected.reshape(side, side),), operations=13 * n)


def _uniform(counters: Array) -> Array:
    """Chris Wellons's hash lowbias32, as a float in [0, 1)."""
    x = (counters ^ (counters >> 16)) * 0x7FEB352D
    x = (x ^ (x >> 15)) * 0x846CA68B
    return ((x ^ (x >> 16)) >> 8).astype(np.float32) * 2.0**-24
