"""The exponential and hyperbolic functions."""

import math

import numpy as np

from gpukern.language.scalars import fma
from gpukern.library.formats import (
    Float,
    at_most,
    exact_sum,
    pick,
    polynomial,
    power_of_two,
    round_product,
    scale,
)
from gpukern.library.polynomials import EXP, EXP2

LOG2_E = math.log2(math.e)
# The high part of log(2) is short enough for its product with any exponent to be exact.
LN2_HIGH = (0.693145751953125, 0.6931471803691238)
LN2_LOW = (1.4286068e-06, 1.9082149292705877e-10)


def reduce_by_ln2(x: Float) -> tuple[Float, Float]:
    """`r` and `n` such that exp(x) = exp(r) 2^n, with `r` at most log(2) / 2 in size."""
    n = round_product(x, LOG2_E)
    return fma(n, -pick(x, LN2_LOW), fma(n, -pick(x, LN2_HIGH), x)), n


def exp_near_zero(r: Float) -> Float:
    return fma(fma(polynomial(r, EXP), r, 1.0), r, 1.0)


def expm1_near_zero(r: Float) -> Float:
    return fma(polynomial(r, EXP), r * r, r)


def exp_extended(high: Float, low: Float) -> tuple[Float, Float]:
    """exp(high + low) as the operands of `scale`, so precisely that an exact power is exact."""
    n = round_product(high, LOG2_E)
    r_high = fma(n, -pick(high, LN2_HIGH), high)
    r_low = fma(n, -pick(high, LN2_LOW), low)
    r = r_high + r_low
    head, error = exact_sum(high.dtype.type(1), r_high)
    return head + fma(polynomial(r, EXP), r * r, r_low + error), n


def exp(x: Float) -> Float:
    r, n = reduce_by_ln2(x)
    return scale(exp_near_zero(r), n)


def exp2(x: Float) -> Float:
    n = np.rint(x)
    r = x - n
    return scale(fma(polynomial(r, EXP2), r, 1.0), n)


def expm1(x: Float) -> Float:
    r, n = reduce_by_ln2(x)
    tail = expm1_near_zero(r)
    power = power_of_two(n)
    result = fma(power, tail, power - 1)
    if abs(x) > 80:
        result = scale(1 + tail, n) - 1
    return np.copysign(result, x)


def sinh(x: Float) -> Float:
    r, n = reduce_by_ln2(abs(x))
    tail = expm1_near_zero(r)
    power = power_of_two(n)
    t = fma(power, tail, power - 1)
    result = 0.5 * (t + t / (t + 1))
    if abs(x) > 80:
        result = scale(1 + tail, n - 1)
    return np.copysign(result, x)


def cosh(x: Float) -> Float:
    r, n = reduce_by_ln2(abs(x))
    half = scale(exp_near_zero(r), n - 1)
    return half + 0.25 / half


def tanh(x: Float) -> Float:
    r, n = reduce_by_ln2(2 * at_most(abs(x), 20.0))
    tail = expm1_near_zero(r)
    power = power_of_two(n)
    # Near one, the distance from one is what has to be accurate.
    above = x.dtype.type(2) if n > 1 else fma(power, tail, power - 1)
    ratio = above / fma(power, tail, power + 1)
    return np.copysign(1 - ratio if n > 1 else ratio, x)
