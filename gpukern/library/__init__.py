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

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gpukern.library.table import MATH as MATH
else:

    def __getattr__(name: str) -> object:
        """The table imports most of the library, which many kernels never need."""
        if name != "MATH":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from gpukern.library.table import MATH

        return globals().setdefault(name, MATH)
