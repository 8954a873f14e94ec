"""Workloads whose threads work together, through shared memory or within a warp."""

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

WIDE_TILE = 32
SERIES = 128
"""The threads in a block of `dtw`, and so its longest series."""


def transpose(n: int, random: np.random.Generator) -> Case:
    a = random.random((n, n), np.float32)
    grid = (blocks(n, WIDE_TILE),) * 2
    launch = Launch("transpose", grid, (WIDE_TILE, 8), (a, unwritten(n, n)), (n, n))
    return Case(launch, (a.T.copy(),), tolerance=0)


def scan(n: int, random: np.random.Generator) -> Case:
    """The running sum within each run of `BLOCK` elements: the first pass of a whole scan."""
    x = random.random(n, np.float32)
    expected = _runs(x).cumsum(axis=1).ravel()[:n]
    return Case(over_vector("scan", n, x, unwritten(n)), (expected,), operations=n)


def bitonic(n: int, random: np.random.Generator) -> Case:
    """Each run of `BLOCK` elements, sorted."""
    x = random.random(n, np.float32)
    expected = np.sort(_runs(x), axis=1).ravel()[:n]
    steps = sum(range(BLOCK.bit_length()))
    launch = over_vector("bitonic", n, x, unwritten(n))
    return Case(launch, (expected,), operations=steps * n, tolerance=0)


def softmax(shape: tuple[int, int], random: np.random.Generator) -> Case:
    rows, columns = shape
    x = 8 * random.random(shape, np.float32) - 4
    chosen = sample(rows, 4096)
    powers = np.exp(x[chosen], dtype=np.float64)
    expected = (powers / powers.sum(axis=1, keepdims=True)).astype(np.float32)
    grid = (blocks(32 * rows, BLOCK),)
    launch = Launch("softmax", grid, (BLOCK,), (x, unwritten(rows, columns)), shape)
    return Case(launch, (expected,), operations=5 * x.size, region=(chosen,))


def dtw(shape: tuple[int, int], random: np.random.Generator) -> Case:
    """The cost of the best alignment of each pair of series, by squared differences."""
    pairs, length = shape
    a, b = (random.random(shape, np.float32) for _ in range(2))
    chosen = sample(pairs, 512)
    gaps = (a[chosen].T[:, None] - b[chosen].T) ** 2
    costs = np.full((length + 1, length + 1, gaps.shape[-1]), np.inf, np.float32)
    costs[0, 0] = 0
    for diagonal in range(2 * length - 1):
        i = np.arange(max(0, diagonal - length + 1), min(diagonal + 1, length))
        j = diagonal - i
        best = np.min([costs[i, j], costs[i + 1, j], costs[i, j + 1]], axis=0)
        costs[i + 1, j + 1] = gaps[i, j] + best
    launch = Launch("dtw", (pairs,), (SERIES,), (a, b, unwritten(pairs)), (length,))
    return Case(launch, (costs[-1, -1],), operations=5 * pairs * length**2, region=(chosen,))


def _runs(x: Array) -> Array:
    return np.pad(x, (0, -x.size % BLOCK), constant_values=np.inf).reshape(-1, BLOCK)
