"""Functions in the kernel language that fused kernels call."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpukern.language import func, warp


@func
def divide_or_zero(x: Any, y: Any, divide: Callable[[Any, Any], Any]) -> Any:
    """NumPy gives 0 for an integer divided by 0, where a kernel would raise."""
    return divide(x, y) if y else y


@func
def power_or_root(x: Any, y: Any) -> Any:
    """NumPy takes a root for a lone exponent of 0.5, which differs from `pow` at -0.0 and -inf."""
    return np.sqrt(x) if y == 0.5 else np.power(x, y)


@func
def add_exactly(total: Any, error: Any, term: Any) -> tuple[Any, Any]:
    """Knuth's two-sum: the new total, and all that rounding has lost from it so far."""
    result = total + term
    taken = result - total
    return result, error + ((total - (result - taken)) + (term - taken))


@func
def corrected(total: Any, error: Any) -> Any:
    """An infinite total leaves NaN as its error."""
    return total + error if np.isfinite(error) else total


@func
def across_warp(combine: Callable[[Any, Any], Any], value: Any) -> Any:
    for distance in (16, 8, 4, 2, 1):
        value = combine(value, warp.shuffle_xor(value, distance))
    return value
