"""Finds OpenCL's two CPU runtimes: Intel's, from its wheel, and PoCL, through the ICD loader."""

import importlib.metadata
import os
from typing import Any

from benchmarks.worker import MissingError

PLATFORMS = {"intel": "Intel(R) OpenCL", "pocl": "Portable Computing Language"}
_REMEDIES = {
    "intel": "pip install intel-opencl-rt intel-cmplr-lib-rt",
    "pocl": "point OCL_ICD_VENDORS at the etc/OpenCL/vendors folder of PoCL 7",
}


def environment(runtime: str) -> dict[str, str]:
    """The variables that a new process needs in order to see `runtime`."""
    if runtime != "intel":
        return {}
    try:
        files = importlib.metadata.files("intel-opencl-rt") or []
    except importlib.metadata.PackageNotFoundError:
        return {}
    # The wheel's own .icd file holds a path from the machine that built it.
    libraries = [os.path.realpath(file.locate()) for file in files if file.name == "libintelocl.so"]
    return {"OCL_ICD_FILENAMES": os.pathsep.join(libraries)}


def cpu_device(runtime: str) -> Any:
    """The PyOpenCL device of `runtime`. Raises `MissingError` if it is not installed."""
    import pyopencl as cl

    try:
        platforms = cl.get_platforms()
    except cl.LogicError:
        platforms = []
    for platform in platforms:
        if platform.name == PLATFORMS[runtime]:
            return platform.get_devices(cl.device_type.CPU)[0]
    raise MissingError(f"no OpenCL platform {PLATFORMS[runtime]!r}: {_REMEDIES[runtime]}")


def use_in_gpukern(runtime: str) -> None:
    """Make the device of `runtime` gpukern's current one."""
    import gpukern as gk

    name = cpu_device(runtime).name.strip()
    names = [device.name.strip() for device in gk.devices() if device.target == "spir"]
    if name not in names:
        raise LookupError(f"gpukern does not list the OpenCL device {name!r}, only {names}")
    gk.use(f"spir:{names.index(name)}")
