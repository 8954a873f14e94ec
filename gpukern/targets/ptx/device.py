"""Finds NVIDIA GPUs, and adds what is CUDA's own to the device that CuPy gives."""

from __future__ import annotations

import ctypes
import functools
import sys
from collections.abc import Mapping
from typing import Any, ClassVar

from gpukern.drivers.cupy.device import CAPTURE_REMEDIES, CRASH_REMEDY, CupyDevice, import_cupy
from gpukern.drivers.cupy.program import Driver
from gpukern.errors import DeviceError
from gpukern.runtime.device import Device
from gpukern.targets.ptx.architectures import CAPABILITIES, architecture_for

_LIBRARY = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"

_UPDATE = "Update the NVIDIA driver"
_FOR_CUDA_12 = "pip uninstall cupy-cuda13x, then pip install cupy-cuda12x"


class CudaDevice(CupyDevice):
    target = "ptx"

    remedies: ClassVar[Mapping[int, str]] = {
        3: "CUDA does not survive a fork; start workers with multiprocessing's 'spawn' method",
        35: f"{_UPDATE}; or, for a driver before 580, {_FOR_CUDA_12}",
        100: "Check nvidia-smi and CUDA_VISIBLE_DEVICES",
        221: "Install the NVIDIA driver's PTX compiler, libnvidia-ptxjitcompiler",
        222: f"{_UPDATE}: it is older than this GPU's version of PTX",
        701: "Launch with a smaller block, or use smaller local arrays",
        702: "The kernel outlasted the display's watchdog; split the work into shorter launches",
        803: "The NVIDIA driver and its kernel module differ in version; reboot, or reinstall it",
        **dict.fromkeys((700, 714, 716, 717, 719), CRASH_REMEDY.format("CUDA")),
        **CAPTURE_REMEDIES,
    }

    def __init__(self, cuda: Any, driver: Driver, ordinal: int, index: int, arch: str) -> None:
        super().__init__(cuda, driver, ordinal, index, arch)
        self.max_shared_bytes = self.properties["sharedMemPerBlockOptin"]

    @functools.cached_property
    def context(self) -> int:
        """The primary context, which CuPy and PyTorch use too."""
        library, check = self.library, self.cuda.driver.check_status
        handle, context = ctypes.c_int(), ctypes.c_uint64()
        check(library.cuDeviceGet(ctypes.byref(handle), self.ordinal))
        check(library.cuDevicePrimaryCtxRetain(ctypes.byref(context), handle))
        return context.value

    @functools.cached_property
    def library(self) -> ctypes.CDLL:
        """The driver, for native code that needs more of it than a launch."""
        return ctypes.CDLL(_LIBRARY)

    def prepare(self, function: int) -> None:
        """Lifts the limit of 48 KB on shared memory. A launch still takes only what it asks for."""
        driver = self.cuda.driver
        static = driver.funcGetAttribute(driver.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function)
        limit = driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        driver.funcSetAttribute(function, limit, self.max_shared_bytes - static)


def _cupy_for(library: ctypes.CDLL) -> str:
    """The build of CuPy that the driver can run."""
    version = ctypes.c_int()
    library.cuDriverGetVersion(ctypes.byref(version))
    return "cupy-cuda13x" if version.value >= 13000 else "cupy-cuda12x"


def find_devices() -> list[Device]:
    # The driver is looked for first, since importing CuPy takes most of a second.
    try:
        library = ctypes.CDLL(_LIBRARY)
    except OSError:
        raise DeviceError(
            f"there is no NVIDIA driver ({_LIBRARY}); install it, then pip install cupy-cuda13x"
        ) from None
    cuda = import_cupy(_cupy_for(library), for_hip=False).cuda
    driver = Driver(
        library.cuLaunchKernel,
        library.cuCtxGetCurrent,
        library.cuCtxSetCurrent,
        library.cuThreadExchangeStreamCaptureMode,
    )
    devices: list[Device] = []
    try:
        for ordinal in range(cuda.runtime.getDeviceCount()):
            properties = cuda.runtime.getDeviceProperties(ordinal)
            if arch := architecture_for(10 * properties["major"] + properties["minor"]):
                devices.append(CudaDevice(cuda, driver, ordinal, len(devices), arch))
    except cuda.runtime.CUDARuntimeError as error:
        remedy = CudaDevice.remedies.get(error.status, "Check nvidia-smi")
        raise DeviceError(f"CUDA does not start: {error}. {remedy}") from None
    if not devices:
        raise DeviceError(
            f"there is no NVIDIA GPU of architecture sm_{CAPABILITIES[0]} or later; "
            "for an older one, use target='spir'"
        )
    return devices
