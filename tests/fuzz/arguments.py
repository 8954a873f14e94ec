"""Launches as plain data, and the arguments they stand for: arrays set between guard bytes."""

import dataclasses
import functools
import math
from dataclasses import dataclass

import ml_dtypes
import numpy as np

GUARD_BYTE, GUARD_LENGTH = 0xA5, 128


@dataclass(frozen=True)
class Memory:
    """An array of values chosen by `seed`, or of fifties if that is `None`.

    Those of one that `is_tiny` are whole numbers from -3 to 3.
    """

    dtype: str
    shape: tuple
    layout: str
    seed: int | None
    is_tiny: bool = False


@dataclass(frozen=True)
class Alias:
    """Another argument's rows, forwards or backwards."""

    of: str
    step: int


@dataclass(frozen=True)
class Number:
    dtype: str
    seed: int


@dataclass(frozen=True)
class Launch:
    """`block` is `None` for a `forall`, whose shape is then `grid`."""

    grid: tuple
    block: tuple | None
    arguments: dict

    @property
    def is_tiny(self):
        return any(isinstance(each, Memory) and each.is_tiny for each in self.arguments.values())

    def build(self, names):
        """Fresh values for these arguments, and for each array the bytes that it lies in."""
        values, surroundings = {}, {}

        def value_of(name):
            if name not in values:
                match argument := self.arguments[name]:
                    case Memory():
                        values[name], surroundings[name] = _place(argument)
                    case Alias(of, step):
                        values[name] = value_of(of)[:, ::step]
                    case Number(dtype, seed):
                        values[name] = _pool(dtype)[seed]
                    case _:
                        values[name] = argument
            return values[name]

        arguments = [value_of(name) for name in names]
        return arguments, {name: (values[name], raw) for name, raw in surroundings.items()}


@functools.cache
def _pool(name):
    """Ordinary values, with those at the edges of the type among them."""
    random, count = np.random.default_rng(0), 2048
    dtype = np.dtype(ml_dtypes.bfloat16 if name == "bfloat16" else name)
    if dtype.kind == "c":
        return _pool(f"float{4 * dtype.itemsize}").view(dtype)
    if dtype.kind == "b":
        return random.random(count) < 0.5
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        ordinary = random.integers(max(limits.min, -20), 40, count).astype(dtype)
        wide = random.integers(limits.min, limits.max, count, dtype)
        edges = np.array([0, 1, limits.min, limits.min + 1, limits.max, limits.max // 2 + 1], dtype)
    else:
        limits = ml_dtypes.finfo(dtype)
        ordinary = (random.integers(-40, 40, count) / 4).astype(dtype)
        wide = (random.normal(size=count) * 10.0 ** random.integers(-3, 12, count)).astype(dtype)
        extremes = [limits.max, limits.smallest_subnormal, limits.tiny]
        edges = np.array([0.0, -0.0, np.inf, -np.inf, np.nan, *map(float, extremes)]).astype(dtype)
    kinds = random.choice(3, count, p=[0.55, 0.3, 0.15])
    return np.stack([ordinary, wide, random.choice(edges, count)])[kinds, np.arange(count)]


@functools.cache
def _tiny_pool(name):
    """Its length is a prime, so that no two rows of a tile are alike."""
    real, imaginary = np.random.default_rng(0).integers(-3, 4, (2, 10007))
    return (real + 1j * imaginary if "complex" in name else real).astype(name)


def _place(memory):
    pool = (_tiny_pool if memory.is_tiny else _pool)(memory.dtype)
    shape, layout = memory.shape, memory.layout
    if layout in ("padded", "transposed", "mirrored"):
        return _place_matrices(memory)
    count = math.prod(shape)
    start = GUARD_LENGTH + {"unaligned": 1, "shifted": pool.itemsize}.get(layout, 0)
    spacing = 3 if layout == "stepped" else 1
    raw = np.full(start + count * spacing * pool.itemsize + GUARD_LENGTH, GUARD_BYTE, np.uint8)
    flat = raw[start:-GUARD_LENGTH].view(pool.dtype)[::spacing]
    flat[:] = 50 if memory.seed is None else pool.take(memory.seed + np.arange(count), mode="wrap")
    array = flat.reshape(shape, order="F" if layout == "fortran" else "C")
    if layout == "repeated":
        array = np.broadcast_to(array[:1], shape)
    return array[::-1] if layout == "reversed" else array, raw


def _place_matrices(memory):
    """For the layouts that change only the last two axes."""
    *outer, last = shape = memory.shape
    if memory.layout == "transposed" and outer:
        shape = *outer[:-1], last, outer[-1]
    elif memory.layout == "padded":
        shape = *outer, last + -last % 8 + 8
    array, raw = _place(dataclasses.replace(memory, shape=shape, layout="plain"))
    if memory.layout == "transposed":
        return array.swapaxes(-1, -2) if outer else array, raw
    return array[..., :last] if memory.layout == "padded" else array[..., ::-1], raw
