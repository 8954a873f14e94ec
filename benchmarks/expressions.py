"""The array expressions of the fusion suite, written once for any library that follows NumPy."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

ROW = 1024


def polynomial(xp: Any, x: Any) -> Any:
    return (((0.25 * x + 0.75) * x - 1.5) * x - 2.0) * x + 1.0


def haversine(xp: Any, lat1: Any, lon1: Any, lat2: Any, lon2: Any) -> Any:
    across = xp.cos(lat1) * xp.cos(lat2) * xp.sin((lon2 - lon1) / 2) ** 2
    return 12742.0 * xp.arcsin(xp.sqrt(xp.sin((lat2 - lat1) / 2) ** 2 + across))


def black_scholes(xp: Any, spot: Any, strike: Any, years: Any) -> Any:
    def normal_cdf(d: Any) -> Any:
        k = 1 / (1 + 0.2316419 * xp.abs(d))
        series = k * (
            0.3193815 + k * (-0.3565638 + k * (1.781478 + k * (-1.821256 + k * 1.330274)))
        )
        tail = 0.3989423 * xp.exp(-0.5 * d * d) * series
        return xp.where(d > 0, 1 - tail, tail)

    spread = 0.3 * xp.sqrt(years)
    d = (xp.log(spot / strike) + 0.065 * years) / spread
    return spot * normal_cdf(d) - strike * xp.exp(-0.02 * years) * normal_cdf(d - spread)


def gelu(xp: Any, x: Any) -> Any:
    return 0.5 * x * (1 + xp.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


def adam(xp: Any, weights: Any, gradient: Any, mean: Any, square: Any) -> Any:
    """With new arrays for results, since JAX cannot update in place."""
    mean = 0.9 * mean + 0.1 * gradient
    square = 0.999 * square + 0.001 * gradient * gradient
    return weights - 0.01 * (mean / 0.65) / (xp.sqrt(square / 0.01) + 1e-8), mean, square


def softmax(xp: Any, x: Any) -> Any:
    e = xp.exp(x - xp.amax(x, axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def layer_norm(xp: Any, x: Any, gain: Any, bias: Any) -> Any:
    centred = x - x.mean(axis=-1, keepdims=True)
    variance = (centred * centred).mean(axis=-1, keepdims=True)
    return centred / xp.sqrt(variance + 1e-5) * gain + bias


def laplacian(xp: Any, u: Any) -> Any:
    return u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[1:-1, 1:-1]


@dataclass(frozen=True)
class Expression:
    function: Callable[..., Any]
    ranges: tuple[tuple[float, float], ...]
    """Of the elements of each argument."""
    rank: int = 1
    """That of the first argument. At 2, the others are as long as its rows."""
    has_reductions: bool = False

    def arguments(self, size: int) -> list[np.ndarray]:
        random = np.random.default_rng(0)
        first, rest = (size, size) if self.rank == 1 else ((size // ROW, ROW), ROW)
        return [
            low + (high - low) * random.random(rest if position else first, np.float32)
            for position, (low, high) in enumerate(self.ranges)
        ]


EXPRESSIONS = {
    "polynomial": Expression(polynomial, ((-2, 2),)),
    "haversine": Expression(haversine, ((-1, 1),) * 4),
    "black_scholes": Expression(black_scholes, ((5, 30), (1, 100), (0.25, 10))),
    "gelu": Expression(gelu, ((-4, 4),)),
    "adam": Expression(adam, ((-1, 1), (-1, 1), (-1, 1), (0.01, 1))),
    "softmax": Expression(softmax, ((-4, 4),), rank=2, has_reductions=True),
    "layer_norm": Expression(layer_norm, ((-4, 4), (0, 2), (-1, 1)), rank=2, has_reductions=True),
    "laplacian": Expression(laplacian, ((-1, 1),), rank=2),
}
