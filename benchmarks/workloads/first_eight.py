"""The eight workloads that every suite and every peer has."""

import numpy as np

from benchmarks.workloads.case import (
    BLOCK,
    Array,
    Case,
    Launch,
    blocks,
    over_cube,
    over_vector,
    unwritten,
)

TILE = 16
BINS = 256
SOFTENING = 0.01


def saxpy(n: int, random: np.random.Generator) -> Case:
    a, x, y = np.float32(2.5), random.random(n, np.float32), random.random(n, np.float32)
    launch = over_vector("saxpy", n, a, x, y, unwritten(n))
    return Case(launch, (a * x + y,), operations=2 * n)


def black_scholes(n: int, random: np.random.Generator) -> Case:
    price, strike, years = (
        low + (high - low) * random.random(n, np.float32)
        for low, high in [(5, 30), (1, 100), (0.25, 10)]
    )
    rate, volatility = np.float32(0.02), np.float32(0.3)
    t = years.astype(np.float64)
    spread = volatility * np.sqrt(t)
    d1 = (np.log(price / strike) + (rate + volatility**2 / 2) * t) / spread
    discounted = strike * np.exp(-rate * t)
    call = price * _normal_cdf(d1) - discounted * _normal_cdf(d1 - spread)
    put = call - price + discounted
    arguments = (price, strike, years, rate, volatility, unwritten(n), unwritten(n))
    expected = (call.astype(np.float32), put.astype(np.float32))
    return Case(over_vector("black_scholes", n, *arguments), expected, operations=26 * n)


def mandelbrot(n: int, random: np.random.Generator) -> Case:
    left, top, limit = np.float32(-2), np.float32(-1.25), np.int32(256)
    # A step with few bits gives every pixel an exact position.
    step = np.float32(np.float16(2.5 / n))
    offsets = np.arange(n, dtype=np.float32) * step
    c = ((left + offsets) + 1j * (top + offsets)[:, None]).ravel()
    counts = np.zeros(n * n, np.int32)
    z, pixels = np.zeros_like(c), np.arange(n * n)
    for iteration in range(1, limit + 1):
        z = z * z + c
        counts[pixels] = iteration
        inside = z.real**2 + z.imag**2 <= 4
        z, c, pixels = z[inside], c[inside], pixels[inside]
    arguments = (left, top, step, limit, np.full((n, n), -1, np.int32))
    launch = over_cube("mandelbrot", n, (TILE, TILE), *arguments)
    # Near the set's edge, whether a multiply and an add are fused changes the count.
    return Case(launch, (counts.reshape(n, n),), 8 * int(counts.sum()), tolerance=0, outliers=0.005)


def stencil(n: int, random: np.random.Generator) -> Case:
    u = random.random((n, n), np.float32)
    expected = 0.2 * (u[1:-1, 1:-1] + u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
    launch = over_cube("stencil", n, (32, 8), u, unwritten(n, n))
    return Case(launch, (expected,), operations=5 * n * n, region=np.s_[1:-1, 1:-1])


def matmul(n: int, random: np.random.Generator, rows: int | None = None) -> Case:
    rows = rows or n
    a, b = (random.standard_normal((height, n), np.float32) for height in (rows, n))
    grid = (blocks(n, TILE), blocks(rows, TILE))
    launch = Launch("matmul", grid, (TILE, TILE), (a, b, unwritten(rows, n)), (rows, n, n))
    return Case(launch, (a.astype(np.float64) @ b,), operations=2 * rows * n * n)


def reduce(n: int, random: np.random.Generator) -> Case:
    """The sum of each run of `BLOCK` elements: the pass that is nearly all of a reduction."""
    x = random.random(n, np.float32)
    expected = np.add.reduceat(x, np.arange(0, n, BLOCK))
    launch = over_vector("reduce", n, x, unwritten(expected.size))
    return Case(launch, (expected,), operations=n)


def histogram(n: int, random: np.random.Generator) -> Case:
    data = random.integers(0, BINS, n, np.uint8)
    grid = (blocks(n, 64 * BLOCK),)
    launch = Launch("histogram", grid, (BLOCK,), (data, np.zeros(BINS, np.int32)), (n,))
    return Case(launch, (np.bincount(data, minlength=BINS),), operations=n, tolerance=0)


def nbody(n: int, random: np.random.Generator) -> Case:
    x, y, z, mass = (random.random(n, np.float32) for _ in range(4))
    # NumPy cannot do every pair of a GPU's size in time. An odd step samples every lane.
    step = (n * n >> 26) | 1
    positions = np.array([x, y, z], np.float64)
    pulls = []
    for body in range(0, n, step):
        offsets = positions - positions[:, body, None]
        squared = (offsets**2).sum(axis=0) + SOFTENING
        pulls.append((offsets * (mass / (squared * np.sqrt(squared)))).sum(axis=1))
    launch = over_vector("nbody", n, x, y, z, mass, *(unwritten(n) for _ in range(3)))
    expected = tuple(np.transpose(pulls))
    return Case(launch, expected, operations=20 * n * n, tolerance=1e-4, region=(np.s_[::step],))


def _normal_cdf(x: Array) -> Array:
    """Abramowitz and Stegun's formula 26.2.17, good to 7.5e-8: NumPy has no `erf`."""
    coefficients = [1.330274429, -1.821255978, 1.781477937, -0.356563782, 0.319381530, 0]
    density = np.exp(-x * x / 2) / np.sqrt(2 * np.pi)
    tail = density * np.polyval(coefficients, 1 / (1 + 0.2316419 * np.abs(x)))
    return np.asarray(np.where(x > 0, 1 - tail, tail))
