"""GPU kernels written in Python, compiled for OpenCL, NVIDIA, AMD and the CPU."""

from gpukern import language
from gpukern.arrays import DeviceArray, empty, empty_like, to_device, zeros, zeros_like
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
    "device",
    "devices",
    "empty",
    "empty_like",
    "kernel",
    "synchronize",
    "to_device",
    "use",
    "zeros",
    "zeros_like",
]
__all__ += language.__all__


def load_ipython_extension(ipython: object) -> None:
    """What `%load_ext gpukern` calls."""
    from gpukern.notebook import register

    register(ipython)
