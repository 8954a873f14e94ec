"""AMD's maths library: where it is, and which of its functions are accurate enough."""

from __future__ import annotations

import functools
import sys
import sysconfig
from pathlib import Path

from gpukern import config
from gpukern.ir.ops import MATHS
from gpukern.targets.amdgpu.architectures import Architecture
from gpukern.targets.gpu_backend import MathsLibrary
from gpukern.types import FLOAT32, FLOAT64, Scalar

_BOTH = (FLOAT32, FLOAT64)
_INACCURATE: dict[str, tuple[Scalar, ...]] = {
    # ocml promises only OpenCL's bounds, which for these are looser than ours.
    **dict.fromkeys(["atan", "atan2", "atanh", "tan", "tanh", "lgamma"], _BOTH),
    # These lose the sign of a zero.
    **dict.fromkeys(["expm1", "log1p", "gamma"], _BOTH),
    # These lose digits at huge arguments that are close to a multiple of a right angle.
    **dict.fromkeys(["sin", "cos"], (FLOAT64,)),
}


def symbol(name: str, scalar: Scalar) -> str:
    return f"__ocml_{name}_f{scalar.bits}"


def locate() -> Path | None:
    roots: list[Path] = [
        *filter(None, [config.rocm_path()]),
        Path(sys.prefix),
        Path("/opt/rocm"),
        Path("/usr/lib", sysconfig.get_config_var("MULTIARCH") or ""),
    ]
    paths = (root / folder / "amdgcn/bitcode/ocml.bc" for root in roots for folder in ("", "lib"))
    return next((path for path in paths if path.is_file()), None)


@functools.cache
def find(architecture: Architecture) -> MathsLibrary | None:
    if (path := locate()) is None:
        return None
    # ROCm ships a file for each of these, but older releases have none for newer processors.
    settings = {
        "finite_only_opt": "i8 0",
        "unsafe_math_opt": "i8 0",
        "daz_opt": "i8 0",
        "correctly_rounded_sqrt32": "i8 1",
        "wavefrontsize64": f"i8 {architecture.wave_size == 64:d}",
        "ISA_version": f"i32 {architecture.isa_version}",
    }
    lines = (f"@__oclc_{name} = addrspace(4) constant {value}" for name, value in settings.items())
    symbols = frozenset(
        symbol(name, scalar)
        for name in MATHS
        for scalar in _BOTH
        if scalar not in _INACCURATE.get(name, ())
    )
    return MathsLibrary(path, symbols, "\n".join(lines))
