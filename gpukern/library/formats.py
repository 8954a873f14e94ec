"""The two IEEE formats, and the steps from which the maths functions are built."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from gpukern.language.scalars import fma

# A scalar's type is settled when a kernel is specialised, which a static checker cannot follow.
Float: TypeAlias = Any
Integer: TypeAlias = Any
Array: TypeAlias = Any
Vector: TypeAlias = tuple[Float, ...]
Matrix: TypeAlias = tuple[Vector, ...]
Fit: TypeAlias = tuple[tuple[float, ...], tuple[float, ...]]


class Format(NamedTuple):
    """How a float type is laid out, and the integer types that hold its bits."""

    signed: type[np.signedinteger[Any]]
    unsigned: type[np.unsignedinteger[Any]]
    width: int
    fraction_bits: int
    bias: int
    smallest_normal: float
    rounder: float
    """Adding this rounds to an integer, and leaves that integer plus `bias` in the low bits."""


SINGLE = Format(np.int32, np.uint32, 32, 23, 127, 2.0**-126, 1.5 * 2.0**23 + 127)
DOUBLE = Format(np.int64, np.uint64, 64, 52, 1023, 2.0**-1022, 1.5 * 2.0**52 + 1023)


def format_of(x: Float) -> Format:
    return SINGLE if x.dtype == np.float32 else DOUBLE


def pick(x: Float, pair: tuple[float, float]) -> Float:
    """The float32 or the float64 version of a constant, to go with `x`."""
    return np.float32(pair[0]) if x.dtype == np.float32 else np.float64(pair[1])


def sign_bit(x: Float) -> Any:
    return x.view(format_of(x).signed) < 0


def at_most(x: Float, limit: Float) -> Float:
    """A minimum that keeps a NaN in `x`, in the form that is one instruction on x86."""
    return x.dtype.type(limit) if x > limit else x


def round_product(x: Float, factor: float) -> Float:
    """The integer nearest to `x * factor`; only close to it beyond a quarter of the precision."""
    rounder = format_of(x).rounder
    return fma(x, factor, rounder) - rounder


def power_of_two(n: Float) -> Float:
    """2^n, for a whole number `n` within the normal exponents."""
    form = format_of(n)
    return ((n + form.rounder).view(form.unsigned) << form.fraction_bits).view(n.dtype)


def binade(x: Float) -> Float:
    """The power of two at or below `abs(x)`, kept to the normal numbers even for a NaN."""
    form = format_of(x)
    one, most = 1 << form.fraction_bits, (2 * form.bias) << form.fraction_bits
    return np.minimum(np.maximum(x.view(form.signed) & (most + one), one), most).view(x.dtype)


def scale(value: Float, n: Float) -> Float:
    """`value * 2^n` for a positive `value` of about one and any whole number `n`, rounded once.

    Far out of range `value` is ignored, so a caller need not clamp what it computes it from.
    """
    bias = format_of(value).bias
    result = value * power_of_two(n)
    if abs(n) >= bias:
        half = np.floor(n * 0.5)
        result = value * power_of_two(half) * power_of_two(n - half)
        result = value.dtype.type(np.inf) if n > 1.5 * bias else result
        result = value.dtype.type(0) if n < -1.5 * bias else result
    return result


def polynomial(x: Float, fit: Fit) -> Float:
    """Evaluate the version of `fit` that goes with `x`."""
    coefficients = fit[0] if x.dtype == np.float32 else fit[1]
    if len(coefficients) <= 10:
        return horner(x, coefficients)
    # Two chains halve the latency. The leading term is added last, to keep Horner's accuracy.
    square = x * x
    tail = fma(horner(square, coefficients[2::2]), x, horner(square, coefficients[1::2]))
    return fma(tail, x, coefficients[0])


def horner(x: Float, coefficients: tuple[float, ...]) -> Float:
    result = x.dtype.type(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        result = fma(result, x, coefficient)
    return result


def exact_product(a: Float, b: Float) -> tuple[Float, Float]:
    """`a * b` and its rounding error."""
    product = a * b
    return product, fma(a, b, -product)


def exact_sum(larger: Float, smaller: Float) -> tuple[Float, Float]:
    """The sum and its rounding error; `larger` is zero or has no smaller an exponent."""
    total = larger + smaller
    return total, (larger - total) + smaller
