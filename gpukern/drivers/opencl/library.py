"""Loads PyOpenCL, and turns what goes wrong in an OpenCL driver into gpukern's errors."""

from __future__ import annotations

import ctypes
import functools
import importlib.metadata
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gpukern.drivers.native import address_of
from gpukern.errors import DeviceError

_OUT_OF_MEMORY = ("MEM_OBJECT_ALLOCATION_FAILURE", "OUT_OF_HOST_MEMORY", "INVALID_BUFFER_SIZE")
_INTEL_LIBRARIES = ("libintelocl.so", "intelocl64.dll")

BROKEN: dict[str, None] = {}
"""What is wrong with each platform or device that has been left out of the list."""

_SUB_GROUP_SIZES_INTEL = 0x4108

FORKED = ctypes.c_int64(0)
"""Set in a process forked from one that had loaded the drivers. Native code reads it too."""


@functools.cache
def pyopencl() -> Any:
    try:
        import pyopencl
    except ImportError as error:
        raise DeviceError(f"PyOpenCL cannot be imported ({error}); pip install pyopencl") from None
    return pyopencl


@functools.cache
def function_address(name: str) -> Any:
    """The very function that PyOpenCL calls, or null if its version of OpenCL lacks it."""
    bindings = Path(pyopencl()._cl.__file__)
    if sys.platform == "win32":
        # A DLL does not show what it imports. PyOpenCL's wheel brings a loader of its own.
        bundled = bindings.parents[1].glob("pyopencl.libs/opencl*.dll")
        libraries = [ctypes.CDLL(str(next(bundled, "OpenCL.dll")))]
    else:
        # A preloaded library, such as Oclgrind, comes first.
        libraries = [ctypes.CDLL(None), ctypes.CDLL(str(bindings))]
    found = (address_of(getattr(each, name)) for each in libraries if hasattr(each, name))
    return next(found, 0)


def list_devices() -> list[Any]:
    """The available `pyopencl.Device`s of all platforms, GPUs first."""
    require_own_process()
    cl = pyopencl()
    gpus: list[Any] = []
    others: list[Any] = []
    for platform in _platforms():
        found = []
        with left_out_if_broken(platform):
            found = platform.get_devices()
        for device in found:
            with left_out_if_broken(device):
                if device.available:
                    (gpus if device.type & cl.device_type.GPU else others).append(device)
    return gpus + others


@contextmanager
def left_out_if_broken(subject: Any) -> Iterator[None]:
    """A platform or a device that cannot be asked about itself must not hide the others."""
    try:
        yield
    except (pyopencl().Error, UnicodeError) as error:
        if "DEVICE_NOT_FOUND" not in str(error):  # a platform without devices
            name = query(subject, "name", "a driver")
            BROKEN[f"{name}, of OpenCL, does not answer: {error}"] = None


def is_pocl(hardware: Any) -> bool:
    return "Portable Computing Language" in hardware.platform.name


def is_mesa(hardware: Any) -> bool:
    return bool(hardware.platform.vendor.startswith("Mesa"))


def is_svm(memory: object) -> bool:
    """PyOpenCL has no shared virtual memory if it was built for OpenCL 1.2, as it is on macOS."""
    return isinstance(memory, getattr(pyopencl(), "SVMPointer", ()))


def query(subject: Any, name: str, default: Any) -> Any:
    """A property that older drivers do not know."""
    try:
        return getattr(subject, name)
    except (pyopencl().Error, AttributeError, UnicodeError):
        return default


def sub_group_sizes(hardware: Any) -> list[int]:
    """Those that a kernel may require. PyOpenCL does not know this property."""
    size, sizes = ctypes.c_size_t, (ctypes.c_size_t * 16)()
    types = ctypes.c_void_p, ctypes.c_uint32, size, ctypes.c_void_p, ctypes.c_void_p
    ask = ctypes.CFUNCTYPE(ctypes.c_int32, *types)(function_address("clGetDeviceInfo"))
    status = ask(hardware.int_ptr, _SUB_GROUP_SIZES_INTEL, ctypes.sizeof(sizes), sizes, None)
    return [] if status else [each for each in sizes if each]


def require_own_process() -> None:
    """A driver's threads do not survive a fork, so any call in the child could wait for ever."""
    if FORKED:
        raise DeviceError(
            "OpenCL was started before this process was forked, and does not work in the child; "
            "use multiprocessing's 'spawn' start method, or target='cpu'"
        )


def status_name(status: int) -> str:
    return str(pyopencl().status_code.to_string(status, "status %d"))


def translate(error: object, doing: str) -> Exception:
    """The exception that users see for a `pyopencl.Error`, or for the name of a status."""
    if any(status in str(error) for status in _OUT_OF_MEMORY):
        return MemoryError(f"OpenCL ran out of memory while {doing}: {error}")
    return DeviceError(f"OpenCL failed while {doing}: {error}")


@contextmanager
def calling(doing: str) -> Iterator[Any]:
    """Gives PyOpenCL to a block that calls the driver."""
    require_own_process()
    cl = pyopencl()
    try:
        yield cl
    except cl.Error as error:
        raise translate(error, doing) from None


@functools.cache
def _platforms() -> list[Any]:
    cl = pyopencl()
    _register_intel_runtime()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=lambda: setattr(FORKED, "value", 1))
    try:
        return list(cl.get_platforms())
    except cl.Error:  # the loader's way of saying that there are none
        return []


def _register_intel_runtime() -> None:
    """Shows the ICD loader Intel's pip package, whose own `.icd` file holds a placeholder.

    The loader reads its environment once, when anything in the process first asks for platforms.
    """
    try:
        files = importlib.metadata.files("intel-opencl-rt") or []
    except importlib.metadata.PackageNotFoundError:
        return
    listed = list(filter(None, os.environ.get("OCL_ICD_FILENAMES", "").split(os.pathsep)))
    if any(name in path for name in _INTEL_LIBRARIES for path in listed):
        return
    for file in files:
        if file.name in _INTEL_LIBRARIES:
            library = os.path.realpath(str(file.locate()))
            os.environ["OCL_ICD_FILENAMES"] = os.pathsep.join([*listed, library])
            return
