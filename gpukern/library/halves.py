"""The 16-bit floats, by their bits. Conversions round to nearest even and keep NaN."""

import numpy as np

from gpukern.library.formats import Float, Integer

INFINITY = 0x7F800000
# What moves a float16 exponent to float32's bias.
REBIAS = (127 - 15) << 23


def float16_to_float32(bits: Integer) -> Float:
    wide = np.uint32(bits)
    magnitude = (wide & 0x7FFF) << 13
    result = magnitude | INFINITY if magnitude >= 0x7C00 << 13 else magnitude + REBIAS
    subnormal = np.float32(np.int32(wide & 0x3FF)) * 2.0**-24
    result = subnormal.view(np.uint32) if magnitude < 0x400 << 13 else result
    return (result | (wide & 0x8000) << 16).view(np.float32)


def float32_to_float16(x: Float) -> Integer:
    a = abs(x)
    bits = a.view(np.int32)
    normal = np.minimum((bits - REBIAS + 0xFFF + ((bits >> 13) & 1)) >> 13, 0x7C00)
    # Next to one half, float32's last place is float16's smallest subnormal, so the sum rounds.
    subnormal = (a + 0.5).view(np.int32) - 0x3F000000
    result = subnormal if a < 2.0**-14 else normal
    result = np.int32(0x7E00) if bits > INFINITY else result
    return np.uint16(result | (x.view(np.int32) >> 16) & 0x8000)


def bfloat16_to_float32(bits: Integer) -> Float:
    return (np.uint32(bits) << 16).view(np.float32)


def float32_to_bfloat16(x: Float) -> Integer:
    bits = x.view(np.uint32)
    rounded = bits | 0x400000 if x != x else bits + 0x7FFF + ((bits >> 16) & 1)
    return np.uint16(rounded >> 16)


def float64_to_float32_odd(x: Float) -> Float:
    """Of the two neighbours of an inexact result, the odd one: rounding it again is harmless."""
    nearest = np.float32(x)
    back = np.float64(nearest)
    truncated = nearest.view(np.uint32) - np.uint32(abs(back) > abs(x))
    return (truncated | np.uint32(back != x)).view(np.float32)


def half_nextafter(x: Float, towards: Float) -> Float:
    if x != x or towards != towards:
        return x + towards
    if x == towards:
        return x
    start = np.copysign(x, towards) if x == 0 else x
    bits = start.view(np.int16)
    return (bits + 1 if x == 0 or (towards > x) == (x > 0) else bits - 1).view(x.dtype)


def half_ulp(x: Float) -> Float:
    size = abs(x)
    bits = size.view(np.int16)
    above = (bits + 1).view(x.dtype)
    if np.isfinite(above):
        return above - size
    return size - (bits - 1).view(x.dtype) if np.isfinite(size) else size
