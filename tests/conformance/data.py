"""Inputs that sit on the edges of each element type."""

import ml_dtypes
import numpy as np

bfloat16 = ml_dtypes.bfloat16

SIGNED = [np.int8, np.int16, np.int32, np.int64]
UNSIGNED = [np.uint8, np.uint16, np.uint32, np.uint64]
INTEGERS = SIGNED + UNSIGNED
FLOATS = [np.float32, np.float64]
HALVES = [np.float16, bfloat16]
COMPLEXES = [np.complex64, np.complex128]


def edges(dtype):
    if dtype is np.bool_:
        return np.array([False, True])
    if dtype in INTEGERS:
        info = np.iinfo(dtype)
        values = {0, 1, 2, 3, 5, 7, 100, -1, -2, -6, -7, info.bits - 1, info.bits, info.bits + 1}
        values |= {info.min, info.min + 1, info.max // 2 + 1, info.max - 1, info.max}
        return np.array(sorted(v for v in values if info.min <= v <= info.max), dtype)
    info = ml_dtypes.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.tiny, 0.1, 0.5, 1, 2.5, 3, 6, 1e4, info.max, np.inf]
    sizes = [float(size) for size in sizes]
    return np.array([*sizes, *(-size for size in sizes), np.nan]).astype(dtype)


def pairs(left, right):
    """Two arrays that between them hold every pair."""
    return np.repeat(left, len(right)), np.tile(right, len(left))


def widest(dtype):
    """A type that holds any result of `dtype`'s kind, so a missing wrap or rounding shows."""
    return {"i": np.int64, "u": np.uint64, "c": np.complex128}.get(np.dtype(dtype).kind, np.float64)


def scrambled(shape, dtype=np.int32, low=0, high=100, seed=0):
    """Whole numbers in no order, the same at every call. Their sums are exact in floats too."""
    return np.random.default_rng(seed).integers(low, high, shape).astype(dtype)


def cover(count, block=64):
    """A grid and a block with at least `count` threads."""
    return -(-count // block), block
