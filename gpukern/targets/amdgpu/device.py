"""Finds AMD GPUs: through CuPy for ROCm where it is installed, else through AMD's OpenCL."""

from __future__ import annotations

import ctypes
import functools
import platform
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar

from gpukern.artifact import Artifact
from gpukern.drivers.cupy.device import CAPTURE_REMEDIES, CRASH_REMEDY, CupyDevice, import_cupy
from gpukern.drivers.cupy.program import Driver
from gpukern.drivers.opencl.device import OpenCLDevice
from gpukern.drivers.opencl.library import calling, list_devices
from gpukern.errors import DeviceError
from gpukern.runtime.device import Device
from gpukern.targets.amdgpu.architectures import OPENCL, parse_architecture

_HIP_LIBRARIES = ("libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so")
_KERNEL_DRIVER = Path("/dev/kfd")
_AMD = 0x1002
_CUPY = "cupy-rocm-7-0"


class HipDevice(CupyDevice):
    target = "amdgpu"
    max_threads_per_axis = 2**32 - 1  # a dispatch packet counts threads, not blocks

    remedies: ClassVar[Mapping[int, str]] = {
        1: "HIP takes fewer than 2**32 threads along each axis of a launch",
        35: "Update ROCm and its kernel driver",
        100: "Check rocminfo and HIP_VISIBLE_DEVICES, and that you may open /dev/kfd",
        **dict.fromkeys((200, 209), "Update ROCm to version 6 or later"),
        **dict.fromkeys((700, 719), CRASH_REMEDY.format("HIP")),
        **CAPTURE_REMEDIES,
    }

    def __init__(self, cuda: Any, driver: Driver, ordinal: int, index: int, arch: str) -> None:
        super().__init__(cuda, driver, ordinal, index, arch)
        self.can_capture = not sys.modules["cupy"].__version__.startswith("13.")

    @functools.cached_property
    def context(self) -> int:
        return self.ordinal


class AmdOpenCLDevice(OpenCLDevice):
    target = "amdgpu"

    def build(self, artifact: Artifact) -> Any:
        return self.link(artifact.code.binary)


def find_devices() -> list[Device]:
    reasons = []
    for find in (_find_through_hip, _find_through_opencl):
        try:
            return find()
        except DeviceError as error:
            reasons.append(str(error))
    if platform.system() != "Linux":
        reasons = ["it needs ROCm on Linux. On this system, use an AMD GPU through 'spir'"]
    raise DeviceError("; and ".join(reasons))


def _find_through_hip() -> list[Device]:
    # The runtime is looked for first, since importing CuPy takes most of a second.
    library = _load_hip()
    cuda = import_cupy(_CUPY, for_hip=True).cuda
    driver = Driver(
        library.hipModuleLaunchKernel,
        library.hipGetDevice,
        library.hipSetDevice,
        library.hipThreadExchangeStreamCaptureMode,
    )
    try:
        count = cuda.runtime.getDeviceCount()
        names = [cuda.runtime.getDeviceProperties(each)["gcnArchName"] for each in range(count)]
    except cuda.runtime.CUDARuntimeError as error:
        remedy = HipDevice.remedies.get(error.status, "Check rocminfo")
        raise DeviceError(f"HIP does not start: {error}. {remedy}") from None
    usable = _usable([name.decode() for name in names], "HIP")
    return [
        HipDevice(cuda, driver, ordinal, index, arch)
        for index, (ordinal, arch) in enumerate(usable.items())
    ]


def _load_hip() -> ctypes.CDLL:
    for name in _HIP_LIBRARIES:
        with suppress(OSError):
            return ctypes.CDLL(name)
    raise DeviceError(
        f"there is no HIP runtime (libamdhip64); install ROCm 7, then pip install {_CUPY}"
    )


def _find_through_opencl() -> list[Device]:
    # Without this test, a machine with no AMD GPU would start every OpenCL driver it has.
    if not _KERNEL_DRIVER.exists():
        raise DeviceError(f"AMD's OpenCL has no kernel driver ({_KERNEL_DRIVER})")
    with calling("listing the devices"):
        # Mesa's OpenCL drives the same cards under another platform, and takes no code objects.
        found = [
            each
            for each in list_devices()
            if each.vendor_id == _AMD and each.platform.name.startswith("AMD")
        ]
        usable = _usable([each.name for each in found], "AMD's OpenCL")
        return [
            AmdOpenCLDevice(found[ordinal], index, arch + OPENCL)
            for index, (ordinal, arch) in enumerate(usable.items())
        ]


def _usable(names: list[str], driver: str) -> dict[int, str]:
    """The architecture of each GPU that can be compiled for, by its place in the list."""
    usable = {}
    reason = f"{driver} lists no GPU"
    for ordinal, name in enumerate(names):
        try:
            usable[ordinal] = str(parse_architecture(name))
        except DeviceError as error:
            reason = f"{driver} lists a GPU of {error}, or use target='spir'"
    if not usable:
        raise DeviceError(reason)
    return usable
