"""GPU kernels written in Python, compiled for OpenCL, NVIDIA, AMD and the CPU."""

import importlib
from typing import TYPE_CHECKING

from gpukern import language
from gpukern.errors import (
    CompileError,
    DeviceError,
    FallbackWarning,
    KernelError,
    PerformanceWarning,
    PrecisionWarning,
    SanitizerError,
)
from gpukern.jit.devices import device, devices, use
from gpukern.jit.kernel import Kernel, kernel
from gpukern.jit.streams import Event, Stream, synchronize
from gpukern.language import *  # noqa: F403
from gpukern.runtime.device import Device

if TYPE_CHECKING:
    from gpukern import aot as aot
    from gpukern import jax as jax
    from gpukern import torch as torch
    from gpukern.algorithms.associative import reduce, scan
    from gpukern.algorithms.sort import sort_by_key
    from gpukern.arrays import DeviceArray, empty, empty_like, to_device, zeros, zeros_like
    from gpukern.fusion import fuse
    from gpukern.gradients.checkpoints import checkpoint
    from gpukern.gradients.transforms import grad, jvp, value_and_grad, vjp
    from gpukern.jit.capture import capture
    from gpukern.language import tile
    from gpukern.tuning import autotune
    from gpukern.ufunc import guvectorize, vectorize

__version__ = "0.1.0"

__all__ = [
    "CompileError",
    "Device",
    "DeviceArray",
    "DeviceError",
    "Event",
    "FallbackWarning",
    "Kernel",
    "KernelError",
    "PerformanceWarning",
    "PrecisionWarning",
    "SanitizerError",
    "Stream",
    "autotune",
    "capture",
    "checkpoint",
    "device",
    "devices",
    "empty",
    "empty_like",
    "fuse",
    "grad",
    "guvectorize",
    "jvp",
    "kernel",
    "reduce",
    "scan",
    "sort_by_key",
    "synchronize",
    "tile",
    "to_device",
    "use",
    "value_and_grad",
    "vectorize",
    "vjp",
    "zeros",
    "zeros_like",
]
__all__ += language.__all__

_LAZY = {
    **dict.fromkeys(("DeviceArray", "to_device"), "arrays"),
    **dict.fromkeys(("empty", "empty_like", "zeros", "zeros_like"), "arrays"),
    **dict.fromkeys(("guvectorize", "vectorize"), "ufunc"),
    "fuse": "fusion",
    "tile": "language.tile",
    "capture": "jit.capture",
    **dict.fromkeys(("reduce", "scan"), "algorithms.associative"),
    "sort_by_key": "algorithms.sort",
    **dict.fromkeys(("grad", "jvp", "value_and_grad", "vjp"), "gradients.transforms"),
    "checkpoint": "gradients.checkpoints",
    "autotune": "tuning",
}
"""The names that are imported on first use, each with the module that has it or is it."""


def __getattr__(name: str) -> object:
    # These are not in `dir`, so that a tool which reads every name imports no other compiler.
    if name in ("aot", "jax", "torch"):
        return importlib.import_module(f"{__name__}.{name}")
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = importlib.import_module(f"{__name__}.{_LAZY[name]}")
    globals()[name] = value = module if name == "tile" else getattr(module, name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *_LAZY})


def load_ipython_extension(ipython: object) -> None:
    """What `%load_ext gpukern` calls."""
    from gpukern.notebook import register

    register(ipython)
