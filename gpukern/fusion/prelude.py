"""Functions in the kernel language that generated kernels call."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpukern.language import func, warp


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
