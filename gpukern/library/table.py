"""The functions of real numbers, by name."""

from collections.abc import Callable, Mapping
from typing import Any

from gpukern.library import (
    exponentials,
    floats,
    integers,
    logarithms,
    multiply_add,
    powers,
    remainders,
    special,
    trigonometry,
)

MATH: Mapping[str, Callable[..., Any]] = {
    name: function
    for module in (
        exponentials,
        floats,
        integers,
        logarithms,
        multiply_add,
        powers,
        remainders,
        special,
        trigonometry,
    )
    for name, function in vars(module).items()
    if getattr(function, "__module__", None) == module.__name__
}
"""Every function that these modules define. One that stands in for an op has the op's name."""
