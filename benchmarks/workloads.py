"""The eight workloads: their inputs, launch shapes, NumPy references and tolerances."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Scale = Literal["simulator", "quick", "cpu", "gpu"]

BLOCK = 256
TILE = 16
BINS = 256
SOFTENING = 0.01


class WrongResultError(Exception):
    """A kernel's output is not what NumPy computed."""


@dataclass(frozen=True)
class Launch:
    """One call of the kernel `name`. The C kernels take `extents` after the arguments."""

    name: str
    grid: tuple[int, ...]
    block: tuple[int, ...]
    arguments: tuple[Any, ...]
    extents: tuple[int, ...]


@dataclass(frozen=True)
class Case:
    """A launch, and what it must leave in its outputs, which are its last arguments."""

    launch: Launch
    expected: tuple[Array, ...]
    tolerance: float = 1e-5
    """The largest error allowed, as a share of the largest expected magnitude."""
    outliers: float = 0.0
    """The share of elements that may miss the tolerance."""
    region: tuple[slice, ...] = ()
    """The part of each output that `expected` describes."""
    streamed_bytes: int | None = None
    """The bytes that must move, for a kernel that memory bandwidth bounds."""

    def check(self, outputs: Sequence[Array]) -> None:
        """Raise `WrongResultError` unless the outputs match. NaN never does."""
        for output, expected in zip(outputs, self.expected, strict=True):
            error = np.abs(output[self.region] - expected)
            allowed = self.tolerance * np.abs(expected).max()
            wrong = error.size - np.count_nonzero(error <= allowed)
            if wrong > self.outliers * error.size:
                raise WrongResultError(
                    f"{wrong} of {error.size} elements differ from NumPy, by up to {error.max():g}"
                )


def saxpy(n: int, random: np.random.Generator) -> Case:
    a, x, y = np.float32(2.5), random.random(n, np.float32), random.random(n, np.float32)
    launch = _over_vector("saxpy", n, a, x, y, _unwritten(n))
    return Case(launch, (a * x + y,), streamed_bytes=12 * n)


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
    arguments = (price, strike, years, rate, volatility, _unwritten(n), _unwritten(n))
    expected = (call.astype(np.float32), put.astype(np.float32))
    return Case(_over_vector("black_scholes", n, *arguments), expected, streamed_bytes=20 * n)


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
    launch = _over_square("mandelbrot", n, (TILE, TILE), *arguments)
    # Near the set's edge, whether a multiply and an add are fused changes the count.
    return Case(launch, (counts.reshape(n, n),), tolerance=0, outliers=0.005)


def stencil(n: int, random: np.random.Generator) -> Case:
    u = random.random((n, n), np.float32)
    expected = 0.2 * (u[1:-1, 1:-1] + u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
    launch = _over_square("stencil", n, (32, 8), u, _unwritten(n, n))
    return Case(launch, (expected,), region=np.s_[1:-1, 1:-1], streamed_bytes=8 * n * n)


def matmul(n: int, random: np.random.Generator, rows: int | None = None) -> Case:
    rows = rows or n
    a, b = (random.standard_normal((height, n), np.float32) for height in (rows, n))
    grid = (_blocks(n, TILE), _blocks(rows, TILE))
    launch = Launch("matmul", grid, (TILE, TILE), (a, b, _unwritten(rows, n)), (rows, n, n))
    return Case(launch, (a.astype(np.float64) @ b,))


def reduce(n: int, random: np.random.Generator) -> Case:
    """The sum of each run of `BLOCK` elements: the pass that is nearly all of a reduction."""
    x = random.random(n, np.float32)
    expected = np.add.reduceat(x, np.arange(0, n, BLOCK))
    launch = _over_vector("reduce", n, x, _unwritten(expected.size))
    return Case(launch, (expected,), streamed_bytes=4 * (n + expected.size))


def histogram(n: int, random: np.random.Generator) -> Case:
    data = random.integers(0, BINS, n, np.uint8)
    grid = (_blocks(n, 64 * BLOCK),)
    launch = Launch("histogram", grid, (BLOCK,), (data, np.zeros(BINS, np.int32)), (n,))
    return Case(launch, (np.bincount(data, minlength=BINS),), tolerance=0, streamed_bytes=n)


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
    launch = _over_vector("nbody", n, x, y, z, mass, *(_unwritten(n) for _ in range(3)))
    return Case(launch, tuple(np.transpose(pulls)), tolerance=1e-4, region=(np.s_[::step],))


Builder = Callable[[int, np.random.Generator], Case]

# The quick sizes fill no last block, so that they exercise every guard.
_SIZES: dict[Builder, dict[Scale, int]] = {
    saxpy: {"simulator": 1024, "quick": 50_001, "cpu": 2**24, "gpu": 2**26},
    black_scholes: {"quick": 20_001, "cpu": 2**22, "gpu": 2**24},
    mandelbrot: {"quick": 100, "cpu": 1024, "gpu": 2048},
    stencil: {"quick": 203, "cpu": 2048, "gpu": 8192},
    matmul: {"simulator": 32, "quick": 70, "cpu": 512, "gpu": 2048},
    reduce: {"simulator": 1024, "quick": 50_001, "cpu": 2**24, "gpu": 2**26},
    histogram: {"quick": 50_001, "cpu": 2**24, "gpu": 2**27},
    nbody: {"quick": 300, "cpu": 4096, "gpu": 2**17},
}
_BUILDERS = {builder.__name__: builder for builder in _SIZES}
NAMES = tuple(_BUILDERS)


def size_of(name: str, scale: Scale) -> int:
    """The length of the workload's vectors, or the side of its matrices."""
    return _SIZES[_BUILDERS[name]][scale]


def build(name: str, size: int) -> Case:
    """The workload `name` on random inputs that are the same in every run."""
    return _BUILDERS[name](size, np.random.default_rng(0))


def _over_vector(name: str, n: int, *arguments: Any) -> Launch:
    return Launch(name, (_blocks(n, BLOCK),), (BLOCK,), arguments, (n,))


def _over_square(name: str, n: int, block: tuple[int, int], *arguments: Any) -> Launch:
    return Launch(name, tuple(_blocks(n, side) for side in block), block, arguments, (n, n))


def _blocks(n: int, per_block: int) -> int:
    return -(-n // per_block)


def _unwritten(*shape: int) -> Array:
    return np.full(shape, np.nan, np.float32)


def _normal_cdf(x: Array) -> Array:
    """Abramowitz and Stegun's formula 26.2.17, good to 7.5e-8: NumPy has no `erf`."""
    coefficients = [1.330274429, -1.821255978, 1.781477937, -0.356563782, 0.319381530, 0]
    density = np.exp(-x * x / 2) / np.sqrt(2 * np.pi)
    tail = density * np.polyval(coefficients, 1 / (1 + 0.2316419 * np.abs(x)))
    return np.asarray(np.where(x > 0, 1 - tail, tail))
