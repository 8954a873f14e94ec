"""Portable routines written in the kernel language, for targets that lack their own.

Every function here is plain Python over NumPy scalars, so it can be run and debugged without the
compiler. It is compiled with strict floating point and no checks. Float operands are all float32
or all float64, and float32 code never touches float64. The same code runs as SIMD lanes, so the
common path is straight-line and a rare case waits behind an `if` that is skipped when no lane
takes it.

A function of numbers must end soon, and stay within its tables, whatever its operands are: it may
be called for a thread that does not need the result.

An `fma` whose addend is a constant is a step of a polynomial, and must not count on being fused: on
a device without an exact `fma` it is a multiplication and an addition.
"""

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
