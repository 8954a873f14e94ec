"""Workloads with a thread for each point of an image or a volume."""

import numpy as np

from benchmarks.workloads.case import Case, over_cube, sample, unwritten

RADIUS = 2

_BLOCK = (32, 8)


def convolution(n: int, random: np.random.Generator) -> Case:
    """A filter whose weights add up to 256. The image's edges are repeated outwards."""
    image = random.integers(0, 256, (n, n), np.uint8)
    side = 2 * RADIUS + 1
    weights = random.multinomial(256, [side**-2] * side**2).astype(np.int32).reshape(side, side)
    rows = sample(n, 2048)
    padded = np.pad(image, RADIUS, mode="edge")
    total = sum(
        weight * padded[di : di + n, dj : dj + n][rows]
        for (di, dj), weight in np.ndenumerate(weights)
    )
    expected = ((total + 128) >> 8).astype(np.uint8)
    launch = over_cube("convolution", n, _BLOCK, image, weights, np.zeros_like(image))
    return Case(launch, (expected,), 2 * weights.size * n * n, tolerance=0, region=(rows,))


def life(n: int, random: np.random.Generator) -> Case:
    """One generation of Conway's game, on a torus."""
    cells = random.integers(0, 2, (n, n), np.uint8)
    padded = np.pad(cells, 1, mode="wrap")
    around = sum(padded[di : di + n, dj : dj + n] for di, dj in np.ndindex(3, 3)) - cells
    expected = ((around == 3) | ((around == 2) & (cells == 1))).view(np.uint8)
    launch = over_cube("life", n, _BLOCK, cells, np.full_like(cells, 255))
    return Case(launch, (expected,), operations=12 * n * n, tolerance=0)


def rgb(n: int, random: np.random.Generator) -> Case:
    """Interleaved RGB to interleaved YCbCr, in fixed point."""
    image = random.integers(0, 256, (n, n, 3), np.uint8)
    rows = sample(n, 2048)
    matrix = np.int32([[77, 150, 29], [-43, -85, 128], [128, -107, -21]])
    expected = ((image[rows] @ matrix.T >> 8) + np.int32([0, 128, 128])).astype(np.uint8)
    launch = over_cube("rgb", n, _BLOCK, image, np.zeros_like(image))
    return Case(launch, (expected,), operations=20 * n * n, tolerance=0, region=(rows,))


def stencil3d(n: int, random: np.random.Generator) -> Case:
    u = random.random((n, n, n))
    low, middle, high = np.s_[:-2, 1:-1, 2:]
    interior = (middle,) * 3
    around = sum(
        u[*interior[:axis], side, *interior[axis + 1 :]]
        for axis in range(3)
        for side in (low, high)
    )
    expected = 0.4 * u[interior] + 0.1 * around
    launch = over_cube("stencil3d", n, (32, 4, 2), u, unwritten(n, n, n, dtype=np.float64))
    return Case(launch, (expected,), operations=8 * n**3, tolerance=1e-14, region=interior)
