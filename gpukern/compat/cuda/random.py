"""Blackman and Vigna's xoroshiro128+ (2016), seeded and scaled so as to give Numba's numbers.

>>> from gpukern.compat.cuda import random
>>> random.create_xoroshiro128p_states(3, seed=1).shape
(3,)
"""

import math
from typing import Any

import numpy as np

from gpukern.compat.dispatcher import jit
from gpukern.compat.memory import DeviceNDArray, device_array
from gpukern.compat.types import from_dtype
from gpukern.jit import devices
from gpukern.language import func

xoroshiro128p_dtype = np.dtype([("s0", np.uint64), ("s1", np.uint64)], align=True)
xoroshiro128p_type = from_dtype(xoroshiro128p_dtype)

_JUMP = np.uint64(0xBEAC0467EBA5FACB), np.uint64(0xD86B048B86AA9922)
"""The polynomial that advances a state by 2**64 draws."""
_WORD = 2**64 - 1


@func
def _advance(low: Any, high: Any) -> Any:
    mixed = low ^ high
    return (low << 55 | low >> 9) ^ mixed ^ mixed << 14, mixed << 36 | mixed >> 28


@func
def _jump(low: Any, high: Any) -> Any:
    first = second = np.uint64(0)
    for word in _JUMP:
        for bit in range(64):
            if word >> bit & 1:
                first, second = first ^ low, second ^ high
            low, high = _advance(low, high)
    return first, second


@func
def xoroshiro128p_next(states: Any, index: Any) -> Any:
    state = states[np.int64(index)]
    low, high = state["s0"], state["s1"]
    state["s0"], state["s1"] = _advance(low, high)
    return low + high


@func
def xoroshiro128p_jump(states: Any, index: Any) -> None:
    state = states[np.int64(index)]
    state["s0"], state["s1"] = _jump(state["s0"], state["s1"])


@func
def xoroshiro128p_uniform_float64(states: Any, index: Any) -> Any:
    return (xoroshiro128p_next(states, index) >> 11) * 2.0**-53


@func
def xoroshiro128p_uniform_float32(states: Any, index: Any) -> Any:
    return np.float32(xoroshiro128p_uniform_float64(states, index))


@func
def _normal(states: Any, index: Any, real: Any) -> Any:
    """Box and Muller's method. Numba starts from two float32 whatever the type of the result."""
    size = xoroshiro128p_uniform_float32(states, index)
    turn = xoroshiro128p_uniform_float32(states, index)
    return math.sqrt(real(-2) * math.log(size)) * math.cos(real(math.tau) * turn)


@func
def xoroshiro128p_normal_float32(states: Any, index: Any) -> Any:
    return _normal(states, index, np.float32)


@func
def xoroshiro128p_normal_float64(states: Any, index: Any) -> Any:
    return _normal(states, index, np.float64)


@jit
def _spread(states: Any, start: Any, skipped: Any) -> None:
    """Each state is a jump after the one before it, so one thread makes them all."""
    low = high = start
    for _ in range(skipped):
        low, high = _jump(low, high)
    for state in states:
        state["s0"], state["s1"] = low, high
        low, high = _jump(low, high)


def _splitmix64(seed: int) -> int:
    state = seed + 0x9E3779B97F4A7C15 & _WORD
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1):
        state = (state ^ state >> shift) * factor & _WORD
    return state


def init_xoroshiro128p_states(
    states: DeviceNDArray, seed: int, subsequence_start: int = 0, stream: Any = 0
) -> None:
    made = np.empty(states.shape, xoroshiro128p_dtype)
    with devices.device("cpu"):
        _spread[1, 1](made, np.uint64(_splitmix64(int(seed))), int(subsequence_start))
    states.copy_to_device(made, stream)


def create_xoroshiro128p_states(
    n: int, seed: int, subsequence_start: int = 0, stream: Any = 0
) -> DeviceNDArray:
    """`n` generators that are 2**64 draws apart."""
    states = device_array(n, xoroshiro128p_dtype)
    init_xoroshiro128p_states(states, seed, subsequence_start, stream)
    return states
