"""The circular functions and their inverses."""

import math

import numpy as np

from gpukern.language.scalars import fma, mulhi
from gpukern.library.formats import (
    Float,
    Integer,
    format_of,
    pick,
    polynomial,
    sign_bit,
)
from gpukern.library.polynomials import ASIN, ATAN, COS, SIN

# pi / 2 is HALF_PI rounded to the format, plus the middle and low parts.
HALF_PI = math.pi / 2
HALF_PI_MIDDLE = (-4.371139e-08, 6.123233995736766e-17)
HALF_PI_LOW = (-1.7151245e-15, -1.4973849048591698e-33)
# Up to here those three parts leave enough bits after the worst cancellation.
LARGE_ANGLE = (2.0**17, 2.0**40)

# The bits of 1 / (2 pi), after one word of zeros.
TURNS = int(
    "28BE60DB9391054A7F09D5F47D4D377036D8A5664F10E4107F9458EAF7AEF1586DC91B8E909374B8"
    "01924BBA827464873F877AC72C4A69CFBA208D7D4BAED1213A671C09AD17DF904E64758E60D4CE7D"
    "272117E2EF7E4A0EC7FE25FFF7816603FBCBC462D6829B47DB4D9FB3C9F2C26DD3D18FD9A797FA8B"
    "5D49EEB1FAF97C5ECF41CE7DE294A4BA9AFED7EC47E357421580CC11BF1EDAEA",
    16,
).to_bytes(20 * 8)
TURNS_64 = np.frombuffer(TURNS, ">u8").astype(np.uint64)
TURNS_32 = np.frombuffer(TURNS[4:36], ">u4").astype(np.uint32)


def turns_window(position: Integer) -> tuple[Integer, Integer, Integer]:
    """Three words of the table of turns, from the bit at `position` on."""
    table = TURNS_32 if position.dtype == np.uint32 else TURNS_64
    width = 8 * position.dtype.itemsize
    word = np.int32(position // width)
    left = position % width
    right = width - left
    a, b, c, d = table[word], table[word + 1], table[word + 2], table[word + 3]
    return a << left | b >> right, b << left | c >> right, c << left | d >> right


def reduce_large_angle(a: Float) -> tuple[Float, Integer]:
    """Payne and Hanek's reduction of a positive angle, as a fraction of a turn in two words.

    Only a window of 1 / (2 pi) matters: bits above it make whole turns, and bits below are lost.
    """
    form = format_of(a)
    bits = a.view(form.unsigned)
    mantissa = bits & (2**form.fraction_bits - 1) | 2**form.fraction_bits
    position = (bits >> form.fraction_bits) - (form.bias + form.fraction_bits - form.width)
    first, second, third = turns_window(position)
    partial = mantissa * second
    low = partial + mulhi(mantissa, third)
    high = mantissa * first + mulhi(mantissa, second) + form.unsigned(low < partial)
    # Read as signed, the words measure from the nearest quadrant, and nothing cancels below.
    high = high + (low >> (form.width - 1))
    quadrant = (high + 2 ** (form.width - 3)) >> (form.width - 2)
    offset = (high - (quadrant << (form.width - 2))).view(form.signed)
    head = a.dtype.type(offset)
    tail = a.dtype.type(offset - form.signed(head))
    tail = fma(a.dtype.type(low.view(form.signed)), 2.0**-form.width, tail)
    r = fma(head, HALF_PI, fma(tail, HALF_PI, head * pick(a, HALF_PI_MIDDLE)))
    return r * 2.0 ** (2 - form.width) if a < np.inf else a - a, quadrant


def reduce_angle(a: Float) -> tuple[Float, Integer]:
    """`r` of at most pi / 4, and an integer whose low bits count the quadrants in `a - r`."""
    form = format_of(a)
    rounder = 1.5 * 2.0**form.fraction_bits
    shifted = fma(a, 1 / HALF_PI, rounder)
    n = shifted - rounder
    r = fma(n, -pick(a, HALF_PI_MIDDLE), fma(n, -HALF_PI, a))
    r = fma(n, -pick(a, HALF_PI_LOW), r)
    quadrant = shifted.view(form.unsigned)
    if a > pick(a, LARGE_ANGLE):
        r, quadrant = reduce_large_angle(a)
    return r, quadrant


def sin_cos_near_zero(r: Float) -> tuple[Float, Float]:
    square = r * r
    return fma(polynomial(square, SIN), square * r, r), fma(polynomial(square, COS), square, 1.0)


def flip_sign(x: Float, bits: Integer) -> Float:
    """Negate `x` if the top bit of `bits` is set."""
    return (x.view(bits.dtype) ^ (bits & 2 ** (format_of(x).width - 1))).view(x.dtype)


def sin(x: Float) -> Float:
    r, quadrant = reduce_angle(abs(x))
    sine, cosine = sin_cos_near_zero(r)
    signs = (quadrant << (format_of(x).width - 2)) ^ x.view(quadrant.dtype)
    return flip_sign(cosine if quadrant & 1 else sine, signs)


def cos(x: Float) -> Float:
    r, quadrant = reduce_angle(abs(x))
    sine, cosine = sin_cos_near_zero(r)
    return flip_sign(sine if quadrant & 1 else cosine, (quadrant + 1) << (format_of(x).width - 2))


def tan(x: Float) -> Float:
    r, quadrant = reduce_angle(abs(x))
    sine, cosine = sin_cos_near_zero(r)
    above, below = (-cosine, sine) if quadrant & 1 else (sine, cosine)
    return flip_sign(above / below, x.view(quadrant.dtype))


def asin_folded(a: Float) -> Float:
    """asin(a) up to one half; above that, acos(a) / 2, which is asin(sqrt((1 - a) / 2))."""
    square = fma(a, -0.5, 0.5) if a > 0.5 else a * a
    root = np.sqrt(square) if a > 0.5 else a
    return fma(polynomial(square, ASIN), square * root, root)


def asin(x: Float) -> Float:
    angle = asin_folded(abs(x))
    unfolded = HALF_PI - fma(angle, 2.0, -pick(x, HALF_PI_MIDDLE))
    return np.copysign(unfolded if abs(x) > 0.5 else angle, x)


def acos(x: Float) -> Float:
    angle = asin_folded(abs(x))
    outer = 2 * angle if x > 0 else fma(angle, -2.0, math.pi)
    return outer if abs(x) > 0.5 else HALF_PI - np.copysign(angle, x)


def atan_up_to_one(t: Float) -> Float:
    square = t * t
    return fma(polynomial(square, ATAN), square * t, t)


def atan(x: Float) -> Float:
    a = abs(x)
    angle = atan_up_to_one(1 / a if a > 1 else a)
    return np.copysign(HALF_PI - angle if a > 1 else angle, x)


def atan2(y: Float, x: Float) -> Float:
    steep = abs(y) > abs(x)
    smaller, larger = (abs(x), abs(y)) if steep else (abs(y), abs(x))
    angle = atan_up_to_one(smaller / larger)
    if smaller == larger:  # two zeros and two infinities have no ratio
        angle = x.dtype.type(0) if larger == 0 else x.dtype.type(math.pi / 4)
    leftwards = sign_bit(x)
    start = x.dtype.type(math.pi) if leftwards else x.dtype.type(0)
    start = x.dtype.type(HALF_PI) if steep else start
    return np.copysign(start - angle if steep != leftwards else start + angle, y)
