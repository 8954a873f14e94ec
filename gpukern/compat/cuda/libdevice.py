"""The common functions of NVIDIA's libdevice. A name that ends in `f` is for float32."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from gpukern import language as gk
from gpukern.compat.cuda.typed import typed
from gpukern.language import func


@func
def _round(x: Any) -> Any:
    """Halves go away from zero."""
    whole = np.trunc(x)
    return whole + np.copysign(x.dtype.type(1), x) if abs(x - whole) >= 0.5 else whole


@func
def _byte_perm(x: Any, y: Any, selector: Any) -> Any:
    both, result = np.uint64(y) << 32 | np.uint64(x), 0
    for place in range(4):
        result |= (both >> 8 * (selector >> 4 * place & 7) & 255) << 8 * place
    return result


_SAME_IN_MATH = (
    "acos acosh asin asinh atan atanh cbrt ceil cos cosh erf erfc exp exp2 expm1 fabs floor lgamma "
    "log log10 log1p log2 sin sinh sqrt tan tanh trunc"
)
_UNARY: dict[str, Callable[..., Any]] = {
    **{name: getattr(math, name) for name in _SAME_IN_MATH.split()},
    "tgamma": math.gamma,
    "rint": np.rint,
    "nearbyint": np.rint,
    "round": _round,
    "rsqrt": gk.rsqrt,
    "rcbrt": func(lambda x: np.reciprocal(np.cbrt(x))),
    "exp10": func(lambda x: x.dtype.type(10) ** x),
    "normcdf": func(lambda x: 0.5 * math.erfc(-math.sqrt(0.5) * x)),
}
_BINARY: dict[str, Callable[..., Any]] = {
    **{
        n: getattr(math, n)
        for n in ["atan2", "copysign", "fmod", "hypot", "nextafter", "pow", "remainder"]
    },
    "fmax": np.fmax,
    "fmin": np.fmin,
    "fdim": func(lambda x, y: x.dtype.type(0) if x <= y else x - y),
}
_sad = func(lambda x, y, z: abs(np.int64(x) - y) + z)
_sincos = func(lambda x: (math.sin(x), math.cos(x)))


def _on_floats(real: type, f: str) -> Iterator[tuple[str, Callable[..., Any]]]:
    yield from ((name + f, typed(each, real, real)) for name, each in _UNARY.items())
    yield from ((name + f, typed(each, real, real, real)) for name, each in _BINARY.items())
    yield f"fma{f}", typed(gk.fma, real, real, real, real)
    yield f"powi{f}", typed(math.pow, real, real, np.int32)
    yield f"ldexp{f}", typed(math.ldexp, real, real, np.int32)
    yield f"scalbn{f}", typed(math.ldexp, real, real, np.int32)
    yield f"llrint{f}", typed(np.rint, np.int64, real)
    yield f"llround{f}", typed(_round, np.int64, real)
    yield f"frexp{f}", typed(math.frexp, None, real)
    yield f"modf{f}", typed(math.modf, None, real)
    yield f"sincos{f}", typed(_sincos, None, real)
    for test in (np.isnan, np.isinf, np.signbit):
        yield test.__name__ + (f or "d"), typed(test, np.int32, real)
    yield "finitef" if f else "isfinited", typed(np.isfinite, np.int32, real)


_i4, _i8, _u4, _u8, _f4, _f8 = np.int32, np.int64, np.uint32, np.uint64, np.float32, np.float64
_FUNCTIONS = {
    **dict(_on_floats(_f8, "")),
    **dict(_on_floats(_f4, "f")),
    "saturatef": typed(func(lambda x: np.fmin(np.fmax(x, _f4(0)), _f4(1))), _f4, _f4),
    "fast_fdividef": typed(np.divide, _f4, _f4, _f4),
    "abs": typed(np.abs, _i4, _i4),
    "llabs": typed(np.abs, _i8, _i8),
    **{
        prefix + name: typed(function, type, type, type)
        for prefix, type in (("", _i4), ("ll", _i8), ("u", _u4), ("ull", _u8))
        for name, function in (("min", np.minimum), ("max", np.maximum))
    },
    **{
        name: typed(gk.mulhi, type, type, type)
        for name, type in (("mulhi", _i4), ("mul64hi", _i8), ("umulhi", _u4), ("umul64hi", _u8))
    },
    **{name: typed(getattr(gk, name), _i4, _i4) for name in ("brev", "clz", "ffs", "popc")},
    **{f"{name}ll": typed(getattr(gk, name), _i4, _i8) for name in ("clz", "ffs", "popc")},
    "sad": typed(_sad, _i4, _i4, _i4, _i4),
    "usad": typed(_sad, _u4, _u4, _u4, _u4),
    "brevll": typed(gk.brev, _i8, _i8),
    "byte_perm": typed(_byte_perm, _i4, _u4, _u4, _u4),
    "float_as_int": typed(func(lambda x: x.view(_i4)), None, _f4),
    "int_as_float": typed(func(lambda x: x.view(_f4)), None, _i4),
    "double_as_longlong": typed(func(lambda x: x.view(_i8)), None, _f8),
    "longlong_as_double": typed(func(lambda x: x.view(_f8)), None, _i8),
}
_FAST = "cosf exp10f expf log10f log2f logf powf sincosf sinf tanf"
_FUNCTIONS |= {f"fast_{name}": _FUNCTIONS[name] for name in _FAST.split()}


# The names are not globals, since `abs` and its like would hide the builtins from the code above.
def __getattr__(name: str) -> Callable[..., Any]:
    if name not in _FUNCTIONS:
        raise AttributeError(f"gpukern does not have libdevice.{name}")
    return _FUNCTIONS[name]


def __dir__() -> list[str]:
    return sorted(_FUNCTIONS)
