"""OpenCL's names for types and functions, as OpenCL C writes them and as LLVM mangles them."""

from __future__ import annotations

from gpukern.ir.ops import NATIVE
from gpukern.types import FLOAT32, FLOAT64, Scalar

POSITIONS = {
    "thread_index": "get_local_id",
    "block_index": "get_group_id",
    "block_dim": "get_local_size",
    "grid_dim": "get_num_groups",
    "global_id": "get_global_id",
    "global_offset": "get_global_offset",
}

# OpenCL holds each of these to gpukern's own bound or a tighter one. It allows `tan`, `tanh`,
# `atan`, `atanh` and `atan2` five ulp or more, and `lgamma` any error. PoCL's `tgamma` loses the
# sign of an underflow. Those come from the library.
MATHS = (
    *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "pow", "cbrt", "hypot"),
    *("sin", "cos", "asin", "acos", "sinh", "cosh", "asinh", "acosh", "erf", "erfc", "fmod"),
)
_EXACT = ("sqrt", "rsqrt", "fma", "floor", "ceil", "trunc", "rint", "copysign", "fmin", "fmax")

FUNCTIONS = {name: name for name in (*MATHS, *_EXACT, *NATIVE)}
FUNCTIONS |= {"popc": "popcount", "clz": "clz", "mulhi": "mul_hi"}

_INTEGERS = {8: "char", 16: "short", 32: "int", 64: "long"}
_MANGLED = {"uchar": "h", "ushort": "t", "uint": "j", "ulong": "m"}
"""The letters of the types that do not go by their initials."""


def type_name(scalar: Scalar) -> str:
    """A scalar's type in memory, where a bool is a byte and a 16-bit float is its bits."""
    if scalar in (FLOAT32, FLOAT64):
        return "float" if scalar is FLOAT32 else "double"
    return "u" * (scalar.kind != "i") + _INTEGERS[scalar.bits]


def mangle(name: str, *types: Scalar) -> str:
    return f"_Z{len(name)}{name}{mangled(*types)}"


def mangled(*types: Scalar) -> str:
    return "".join(_MANGLED.get(name, name[0]) for name in map(type_name, types))
