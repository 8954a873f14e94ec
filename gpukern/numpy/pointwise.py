"""Functions that work element by element, but are not ufuncs."""

from __future__ import annotations

from typing import Any, cast

import numpy as np

from gpukern.arrays import DeviceArray
from gpukern.fusion import fuse
from gpukern.numpy.creation import full
from gpukern.numpy.data_types import finfo
from gpukern.numpy.operands import ArrayLike, arrays_of, into, operand, operands


def real(x: ArrayLike, /) -> DeviceArray:
    """The real parts, as a view."""
    return operand(x).real


def imag(x: ArrayLike, /) -> DeviceArray:
    """The imaginary parts, as a view."""
    return operand(x).imag


def angle(x: ArrayLike, /) -> DeviceArray:
    """The arguments of complex numbers, in radians."""
    array = operand(x)
    return cast("DeviceArray", np.arctan2(array.imag if array.dtype.kind == "c" else 0, array.real))


def clip(
    x: ArrayLike, /, min: ArrayLike = None, max: ArrayLike = None, out: DeviceArray | None = None
) -> DeviceArray:
    """The elements, kept between bounds. Either bound may be `None`."""
    array, *given = operands(operand(x), *(bound for bound in (min, max) if bound is not None))
    least = None if min is None else given[0]
    greatest = None if max is None else given[-1]
    if array.dtype.kind in "iu":  # A Python int need not fit the dtype, if it bounds nothing.
        limits = np.iinfo(array.dtype)
        least = None if type(least) is int and least <= limits.min else least
        greatest = None if type(greatest) is int and greatest >= limits.max else greatest
    if least is None and greatest is None:
        return into(out, array.copy("K"))
    return into(out, np.clip(array, least, greatest))


def round(x: ArrayLike, /, decimals: int = 0, out: DeviceArray | None = None) -> DeviceArray:
    """The nearest numbers with so many decimals; at a tie, the even one."""
    array = operand(x)
    if array.dtype.kind == "c":
        result = array.copy("K")
        for part in result.real, result.imag:
            part[...] = np.round(part, int(decimals))
    elif array.dtype.kind == "f":
        result = np.round(array, int(decimals))  # type: ignore[assignment]
    elif array.dtype.kind in "biu" and decimals >= 0:
        result = array.copy("K")
    else:
        wide = np.float64 if array.dtype.kind in "iu" else np.float32
        result = round(array.astype(wide), decimals).astype(array.dtype)
    return into(out, result)


def nan_to_num(
    x: ArrayLike, /, *, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None
) -> DeviceArray:
    """A copy with other values for NaN and the infinities: by default 0 and the dtype's limits."""
    result = operand(x).copy("K")
    if result.dtype.kind not in "biu":
        limits = finfo(result.dtype)
        above, below = limits.max if posinf is None else posinf, limits.min
        below = below if neginf is None else neginf
        for part in (result.real, result.imag) if result.dtype.kind == "c" else (result,):
            _replace_specials(part, nan, above, below)
    return result


def isclose(
    x1: ArrayLike, x2: ArrayLike, /, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> DeviceArray:
    """Where `abs(x1 - x2) <= atol + rtol * abs(x2)`, or the two are the same infinity."""
    return cast("DeviceArray", _close(*operands(x1, x2), rtol, atol, equal_nan))


def allclose(
    x1: ArrayLike, x2: ArrayLike, /, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> DeviceArray:
    """Whether `isclose` holds everywhere, as a 0-d array."""
    return cast("DeviceArray", isclose(x1, x2, rtol, atol, equal_nan).all())


def array_equal(x1: ArrayLike, x2: ArrayLike, /, equal_nan: bool = False) -> DeviceArray:
    """Whether two arrays have the same shape and elements, as a 0-d array."""
    first, second = arrays_of(x1, x2)
    if first.shape != second.shape:
        return full((), False, device=first.device)
    return cast("DeviceArray", _all_equal(first, second, equal_nan))


@fuse
def _replace_specials(x: Any, nan: float, above: float, below: float) -> None:
    x[...] = np.where(x != x, nan, np.where(x == np.inf, above, np.where(x == -np.inf, below, x)))


@fuse
def _close(x: Any, y: Any, rtol: float, atol: float, equal_nan: bool) -> Any:
    y = y * 1.0  # Integers would wrap.
    close = (abs(x - y) <= atol + rtol * abs(y)) & np.isfinite(y) | (x == y)
    return close | (x != x) & (y != y) if equal_nan else close


@fuse
def _all_equal(x: Any, y: Any, equal_nan: bool) -> Any:
    return np.all((x == y) | (x != x) & (y != y) if equal_nan else x == y)
