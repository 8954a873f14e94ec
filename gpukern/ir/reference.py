"""The meaning, over NumPy scalars and arrays, of the ops that NumPy lacks or rounds badly."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gpukern.types import Scalar


def cast(x: Any, to: Scalar) -> Any:
    """`astype`, except that a float saturates on its way to an integer and NaN gives zero."""
    x = np.asarray(x)
    if not to.is_integer or x.dtype.kind in "biu":
        return x.astype(to.dtype)
    least, greatest = to.limits
    wide = np.nan_to_num(x.astype(np.float64), nan=0.0)
    above = wide >= float(greatest + 1)
    inside = np.where(above, 0.0, np.maximum(wide, float(least))).astype(to.dtype)
    return np.where(above, to.dtype.type(greatest), inside)


def bitcast(x: Any, to: Scalar) -> Any:
    return np.asarray(x).view(to.dtype)


def _exact(function: Callable[..., int]) -> Callable[..., Any]:
    """Applies `function(bits, *ints)` to each element, and wraps to the operands' type."""

    def apply(*operands: Any) -> Any:
        dtype = np.asarray(operands[0]).dtype
        bits = 8 * dtype.itemsize
        each = np.frompyfunc(lambda *ints: function(bits, *ints) % 2**bits, len(operands), 1)
        objects = (np.asarray(operand).astype(object) for operand in operands)
        return np.asarray(each(*objects), np.uint64).astype(dtype)

    return apply


popc = _exact(lambda bits, x: (x % 2**bits).bit_count())
clz = _exact(lambda bits, x: bits - (x % 2**bits).bit_length())
brev = _exact(lambda bits, x: int(f"{x % 2**bits:0{bits}b}"[::-1], 2))
mulhi = _exact(lambda bits, x, y: x * y >> bits)


def _real(function: Callable[..., float]) -> Callable[..., Any]:
    """Applies a function of Python floats to each element, and rounds to the operands' type."""

    def apply(*operands: Any) -> Any:
        results = np.frompyfunc(function, len(operands), 1)(*operands)
        return np.asarray(results, np.float64).astype(np.asarray(operands[0]).dtype)

    return apply


def _gamma(x: float) -> float:
    try:
        return math.gamma(x)
    except OverflowError:
        return math.copysign(math.inf, x)
    except ValueError:
        return math.copysign(math.inf, x) if x == 0 else math.nan


@functools.cache
def _multiprecision() -> Any:
    """A context of mpmath's, apart from the one whose precision its other users set."""
    import mpmath

    context = mpmath.MPContext()
    context.prec = 80
    return context


def _precisely(name: str, x: float) -> float:
    return float(getattr(_multiprecision(), name)(x).real)


def _lgamma(x: float) -> float:
    """Python's own, which is some ulp out, only finds the poles and overflows."""
    try:
        estimate = math.lgamma(x)
    except (OverflowError, ValueError):
        return math.inf
    return _precisely("loggamma", x) if math.isfinite(estimate) else estimate


erf, erfc, gamma, lgamma = map(_real, (math.erf, math.erfc, _gamma, _lgamma))


def _circular(function: np.ufunc) -> Callable[..., Any]:
    """NumPy's function, except beside a multiple of pi / 2, where C libraries lose bits."""

    def apply(x: Any) -> Any:
        x = np.asarray(x)
        result = np.asarray(function(x))
        is_hard = (np.abs(x) > 1) & (np.abs(np.sin(x) * np.cos(x)) < 2.0**-20)
        result[is_hard] = [_precisely(function.__name__, each) for each in x[is_hard].tolist()]
        return result

    return apply


sin, cos, tan = map(_circular, (np.sin, np.cos, np.tan))


def power(x: Any, y: Any) -> Any:
    """C's `pow`. NumPy takes a root for a broadcast 0.5, which differs at -0.0 and -inf."""
    x, y = np.broadcast_arrays(x, y)
    return np.power(x.flatten(), y.flatten()).reshape(x.shape)


def matmul(a: Any, b: Any, total: Any) -> Any:
    return total + a.astype(total.dtype) @ b.astype(total.dtype)


def rsqrt(x: Any) -> Any:
    return np.reciprocal(np.sqrt(x))


def _fma64(x: float, y: float, z: float) -> float:
    if not (math.isfinite(x) and math.isfinite(y)) or x == 0 or y == 0:
        return x * y + z
    if not math.isfinite(z):
        return z
    (a, b), (c, d), (e, f) = x.as_integer_ratio(), y.as_integer_ratio(), z.as_integer_ratio()
    numerator = a * c * f + e * b * d
    try:
        return numerator / (b * d * f)
    except OverflowError:
        return math.inf if numerator > 0 else -math.inf


def fma(x: Any, y: Any, z: Any) -> Any:
    if np.asarray(x).dtype == np.float64:
        return _real(_fma64)(x, y, z)
    # The product is exact in float64. Rounding the sum to odd keeps the second rounding right.
    product, addend = np.multiply(x, y, dtype=np.float64), np.asarray(z, np.float64)
    total = np.asarray(product + addend)
    part = total - product
    error = (product - (total - part)) + (addend - part)
    move = np.isfinite(total) & (error != 0) & (total.view(np.int64) & 1 == 0)
    return np.where(move, np.nextafter(total, np.copysign(np.inf, error)), total).astype(np.float32)
