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
    function.__name__: function
    for function in (
        exponentials.exp,
        exponentials.exp2,
        exponentials.expm1,
        exponentials.sinh,
        exponentials.cosh,
        exponentials.tanh,
        logarithms.log,
        logarithms.log2,
        logarithms.log10,
        logarithms.log1p,
        logarithms.asinh,
        logarithms.acosh,
        logarithms.atanh,
        logarithms.logaddexp,
        logarithms.logaddexp2,
        trigonometry.sin,
        trigonometry.cos,
        trigonometry.tan,
        trigonometry.asin,
        trigonometry.acos,
        trigonometry.atan,
        trigonometry.atan2,
        special.erf,
        special.erfc,
        special.gamma,
        special.lgamma,
        powers.pow,
        powers.cbrt,
        powers.hypot,
        multiply_add.fma,
        remainders.fmod,
        remainders.float_divmod,
        remainders.remainder,
        floats.ldexp,
        floats.frexp,
        floats.modf,
        floats.nextafter,
        floats.ulp,
        floats.heaviside,
        floats.round_digits,
        integers.int_pow,
        integers.gcd,
        integers.lcm,
        integers.isqrt,
        integers.round_int_digits,
    )
}
