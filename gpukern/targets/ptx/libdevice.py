"""NVIDIA's maths library: where it is, and which of its functions are accurate enough."""

from __future__ import annotations

import functools
from pathlib import Path

from gpukern.ir.ops import MATHS
from gpukern.targets.gpu_backend import MathsLibrary
from gpukern.types import FLOAT32, FLOAT64, Scalar

_INACCURATE = frozenset(
    {
        # NVIDIA's stated bounds reach or pass ours.
        *("__nv_lgamma", "__nv_lgammaf", "__nv_tanf", "__nv_acoshf"),
        "__nv_hypot",  # overflows at the largest float
        "__nv_hypotf",  # its square root is approximate, unless an option is set for the process
    }
)


def symbol(name: str, scalar: Scalar) -> str:
    return f"__nv_{'tgamma' if name == 'gamma' else name}{'f' if scalar is FLOAT32 else ''}"


@functools.cache
def find() -> MathsLibrary | None:
    try:
        from cuda.pathfinder import find_bitcode_lib

        path = Path(find_bitcode_lib("device"))
    except (ImportError, RuntimeError):
        return None
    symbols = {symbol(name, scalar) for name in MATHS for scalar in (FLOAT32, FLOAT64)}
    return MathsLibrary(path, frozenset(symbols - _INACCURATE))
