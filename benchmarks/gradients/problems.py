"""Each program's inputs, the program in NumPy, and the check of a gradient against that."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from benchmarks.simulations import mpm as continuum
from benchmarks.workloads import Array, WrongResultError

SPRING_STEPS, SPRING_DT, DAMPING = 32, 0.02, 0.99
MPM_STEPS = 3
SOFTENING = 0.01
EPSILON = 1e-5
GAMMA, FAR = 0.5, 1e4
"""Soft DTW's temperature, and the cost of the border that no path may touch."""

_DIRECTIONS = 2
_STEP = 1e-7


class Slope(NamedTuple):
    """The loss's derivative along a direction in one parameter, by central differences."""

    parameter: int
    direction: Array
    value: float


@dataclass(frozen=True)
class Problem:
    parameters: tuple[Array, ...]
    """The inputs that are differentiated."""
    constants: tuple[Array, ...]
    weights: Array
    loss: float
    loss_scale: float
    """The norm of the terms of the loss, which may cancel."""
    slopes: tuple[Slope, ...]

    def check(self, loss: float, gradients: Sequence[Array], tolerance: float = 1e-3) -> None:
        """Raise `WrongResultError` unless both agree with NumPy's, in float64.

        The directions are standard normal, so the error along one estimates the norm of the
        error of the whole gradient.
        """
        if not abs(loss - self.loss) <= tolerance * self.loss_scale:
            raise WrongResultError(f"the loss is {loss:.6g}, and not {self.loss:.6g}")
        for parameter, direction, expected in self.slopes:
            gradient = np.float64(gradients[parameter])
            found, norm = np.vdot(gradient, direction), np.linalg.norm(gradient)
            if not (np.isfinite(norm) and abs(found - expected) <= tolerance * norm):
                raise WrongResultError(
                    f"the gradient of argument {parameter} gives a slope of {found:.4g}, "
                    f"and finite differences {expected:.4g}"
                )


Program = tuple[Callable[..., Array], tuple[Array, ...], tuple[Array, ...]]
"""A function, its parameters and its constants."""


def springs(side: int, generator: np.random.Generator) -> Program:
    """A square of cloth, with a spring along each edge and one diagonal of each cell."""

    def run(v, stiffness, x, ends, rest):
        for _ in range(SPRING_STEPS):
            d = x[ends[:, 1]] - x[ends[:, 0]]
            length = np.linalg.norm(d, axis=1)
            pull = (stiffness * (length - rest) / length)[:, None] * d
            force = [
                np.bincount(ends[:, 0], each, len(x)) - np.bincount(ends[:, 1], each, len(x))
                for each in pull.T
            ]
            v = DAMPING * v + SPRING_DT * np.transpose(force)
            x = x + SPRING_DT * v
        return v

    node = np.arange(side * side, dtype=np.int32).reshape(side, side)
    pairs = (node[:-1], node[1:]), (node[:, :-1], node[:, 1:]), (node[:-1, :-1], node[1:, 1:])
    ends = np.concatenate([np.stack(pair, axis=-1).reshape(-1, 2) for pair in pairs])
    flat = np.indices((side, side, 1)).reshape(3, -1).T - (side / 2, side / 2, 0)
    rest = np.linalg.norm(flat[ends[:, 1]] - flat[ends[:, 0]], axis=1)
    x, v = flat + generator.normal(0, 0.05, flat.shape), generator.normal(0, 0.3, flat.shape)
    return run, (v, generator.uniform(10, 20, len(ends))), (x, ends, rest)


def mpm(n: int, generator: np.random.Generator) -> Program:
    def run(v, F, x, C):
        for _ in range(MPM_STEPS):
            x, v, C, F = continuum.step(x, v, C, F)
        return v

    x, v, C, F = continuum.case(n, generator).launch.arguments
    return run, (v, F), (x, C)


def nbody(n: int, generator: np.random.Generator) -> Program:
    def run(x, mass):
        squares = (x * x).sum(axis=1)
        r2 = squares[:, None] + squares - 2 * x @ x.T + SOFTENING
        pull = mass / (r2 * np.sqrt(r2))
        return pull @ x - pull.sum(axis=1)[:, None] * x

    return run, (generator.normal(size=(n, 3)), generator.uniform(0.5, 1.5, n)), ()


def matmul(n: int, generator: np.random.Generator) -> Program:
    return np.matmul, tuple(generator.normal(size=(2, n, n))), ()


def softmax(rows: int, generator: np.random.Generator) -> Program:
    def run(x):
        powers = np.exp(x - x.max(axis=1, keepdims=True))
        return powers / powers.sum(axis=1, keepdims=True)

    return run, (generator.normal(size=(rows, 512)),), ()


def layer_norm(rows: int, generator: np.random.Generator) -> Program:
    def run(x, gain, bias):
        centred = x - x.mean(axis=1, keepdims=True)
        return centred / np.sqrt(x.var(axis=1, keepdims=True) + EPSILON) * gain + bias

    return run, (generator.normal(1, 2, (rows, 768)), *generator.normal(size=(2, 768))), ()


def soft_dtw(pairs: int, generator: np.random.Generator) -> Program:
    """Soft dynamic time warping (Cuturi and Blondel, 2017) of pairs of series."""

    def run(a, b):
        n = a.shape[1]
        cost = np.full((n + 1, n + 1, len(a)), FAR)
        cost[0, 0] = 0
        for i, j in np.ndindex(n, n):
            before = -np.array([cost[i, j], cost[i, j + 1], cost[i + 1, j]]) / GAMMA
            cost[i + 1, j + 1] = (a[:, i] - b[:, j]) ** 2 - GAMMA * np.logaddexp.reduce(before)
        return cost[n, n]

    return run, tuple(generator.normal(size=(2, pairs, 64))), ()


# The quick size, and the usual one.
_SIZES = {
    springs: (6, 128),
    mpm: (101, 2**14),
    nbody: (50, 2048),
    matmul: (32, 384),
    softmax: (8, 2048),
    layer_norm: (8, 2048),
    soft_dtw: (2, 128),
}
NAMES = tuple(program.__name__ for program in _SIZES)


def build(name: str, quick: bool) -> Problem:
    """The problem `name`, in float32, on random inputs that are the same in every run."""
    generator = np.random.default_rng(0)
    program = globals()[name]
    run, *inputs = program(_SIZES[program][0 if quick else 1], generator)
    parameters, constants = (_floats_as(np.float32, each) for each in inputs)
    exact = _floats_as(np.float64, parameters + constants)
    output = run(*exact)
    weights = generator.standard_normal(output.shape, np.float32)

    def slope(k: int) -> Slope:
        direction = generator.standard_normal(exact[k].shape, np.float32)
        steps = (exact[k] + step * np.float64(direction) for step in (_STEP, -_STEP))
        above, below = (run(*exact[:k], moved, *exact[k + 1 :]) for moved in steps)
        return Slope(k, direction, np.vdot(above - below, weights) / (2 * _STEP))

    slopes = tuple(slope(k) for k in range(len(parameters)) for _ in range(_DIRECTIONS))
    terms = output * weights
    return Problem(parameters, constants, weights, terms.sum(), np.linalg.norm(terms), slopes)


def _floats_as(dtype: type, arrays: Sequence[Array]) -> tuple[Array, ...]:
    return tuple(np.ascontiguousarray(a, dtype if a.dtype.kind == "f" else None) for a in arrays)
