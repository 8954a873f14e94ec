"""Counter-based random numbers from Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011)."""

from typing import Any, TypeAlias

import numpy as np

from gpukern.library.formats import Float, Integer

Words: TypeAlias = tuple[Integer, Integer, Integer, Integer]

MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
KEY_STEPS = tuple((np.uint64(k * 0x9E3779B9), np.uint64(k * 0xBB67AE85)) for k in range(10))


def philox(counter: Words, key: tuple[Integer, Integer]) -> Words:
    """Four random uint32 words. What could wrap is done in uint64, where NumPy does not warn."""
    a, b, c, d = counter
    for first_step, second_step in KEY_STEPS:
        first = np.uint64(a) * MULTIPLIERS[0]
        second = np.uint64(c) * MULTIPLIERS[1]
        a = np.uint32(second >> 32) ^ b ^ np.uint32(key[0] + first_step)
        c = np.uint32(first >> 32) ^ d ^ np.uint32(key[1] + second_step)
        b, d = np.uint32(second), np.uint32(first)
    return a, b, c, d


def draw(seed: Integer, counter: Integer) -> Words:
    zero = np.uint32(0)
    words = np.uint32(counter), np.uint32(counter >> 32), zero, zero
    return philox(words, (np.uint32(seed), np.uint32(seed >> 32)))


def join(low: Integer, high: Integer) -> Integer:
    return np.uint64(high) << 32 | low


def fraction(low: Integer, high: Integer, dtype: Any) -> Float:
    """As many top bits as `dtype` holds, as a number in [0, 1)."""
    if dtype == np.float32:
        return np.float32(np.int32(high >> 8)) * 2.0**-24
    return np.float64(np.int64(join(low, high) >> 11)) * 2.0**-53


def bits(seed: Integer, counter: Integer) -> Integer:
    """64 random bits, from a uint64 seed and counter."""
    low, high, _, _ = draw(seed, counter)
    return join(low, high)


def uniform(seed: Integer, counter: Integer, dtype: Any) -> Float:
    low, high, _, _ = draw(seed, counter)
    return fraction(low, high, dtype)


def normal(seed: Integer, counter: Integer, dtype: Any) -> Float:
    """Box and Muller's transform, of two numbers from one Philox block."""
    a, b, c, d = draw(seed, counter)
    # Near zero a float holds more bits than `fraction` keeps, and they make the far tail.
    u: Float
    if dtype == np.float32:
        u = (np.float32(d) + 0.5) * 2.0**-32
    else:
        u = (np.float64(join(c, d)) + 0.5) * 2.0**-64
    return np.sqrt(-2 * np.log(u)) * np.cos(2 * np.pi * fraction(a, b, dtype))
