"""The OpenCL devices of this machine, and what each can compile."""

from __future__ import annotations

import functools
import shutil
import sys
import threading
from typing import Any

from gpukern.artifact import Artifact
from gpukern.errors import DeviceError
from gpukern.runtime.device import Buffer, Device, Queue
from gpukern.runtime.opencl import OpenCLDevice
from gpukern.runtime.opencl_driver import (
    calling,
    is_pocl,
    list_devices,
    pyopencl,
    query,
    require_own_process,
)
from gpukern.runtime.opencl_memory import buffer_behind
from gpukern.runtime.opencl_queue import OpenCLQueue
from gpukern.targets.spir.arch import PRIVATE_BYTES, SOURCE, SPIRV_VERSIONS, Arch, parse_arch

_listing = threading.Lock()


class SpirDevice(OpenCLDevice):
    target = "spir"

    def build(self, artifact: Artifact) -> Any:
        arch = parse_arch(artifact.arch)
        if "pocl" in arch and "cpu" in arch and sys.platform == "linux" and not shutil.which("ld"):
            # Without it, PoCL aborts or skips the kernel in silence.
            raise DeviceError("PoCL needs the linker `ld` on PATH; install binutils")
        exact = pyopencl().device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
        options = "-cl-fp32-correctly-rounded-divide-sqrt" * bool(
            self.hardware.single_fp_config & exact
        )
        if arch.language == SOURCE:
            source, options = artifact.code.binary.decode(), f"-cl-std=CL1.2 -w {options}"
            return self.compile(source, options, artifact.cache)
        return self.compile(artifact.code.binary, options, artifact.cache)

    def max_threads_for(self, artifact: Artifact) -> int:
        """PoCL puts the local arrays of a whole block on one stack, and crashes if it overflows."""
        private = int(artifact.code.properties[PRIVATE_BYTES])
        if self.is_gpu or not private or not is_pocl(self.hardware):
            return self.max_threads_per_block
        return _thread_stack_bytes() * 3 // 4 // private


def _thread_stack_bytes() -> int:
    """What a thread gets that asks for no particular size."""
    if sys.platform != "linux":
        return 512 << 10
    import resource

    limit, _ = resource.getrlimit(resource.RLIMIT_STACK)
    return 2 << 20 if limit == resource.RLIM_INFINITY else limit


def find_devices() -> list[Device]:
    found: list[Device] = list(_devices())
    if not found:
        raise DeviceError(
            "no OpenCL device was found; install your GPU's OpenCL driver, or for the CPU run "
            "pip install 'gpukern[spir-cpu]' (x86-64) or install PoCL"
        )
    return found


def adopt_array(array: Any) -> tuple[Device, Buffer, Queue | None]:
    """The device of a `pyopencl.array.Array`'s own context, its memory and its queue."""
    with calling("reading a PyOpenCL array"):
        commands = array.queue
        candidates = array.context.devices if commands is None else [commands.device]
        device = next((each for each in _devices() if each.hardware in candidates), None)
        if device is None:
            raise DeviceError(f"a PyOpenCL array is on {candidates[0].name}, which cannot be used")
        queue = None if commands is None else OpenCLQueue(commands)
        return device.within(array.context), buffer_behind(array), queue


def _devices() -> list[SpirDevice]:
    require_own_process()
    with _listing:
        return _list_once()


@functools.cache
def _list_once() -> list[SpirDevice]:
    with calling("listing the devices"):
        usable = enumerate(filter(_is_usable, list_devices()))
        return [SpirDevice(each, index, str(arch_of(each))) for index, each in usable]


def _is_usable(hardware: Any) -> bool:
    """Frames are little-endian and hold 64-bit integers, which the embedded profile may lack."""
    has_long = hardware.profile == "FULL_PROFILE" or "cles_khr_int64" in hardware.extensions
    is_current = not hardware.version.startswith(("OpenCL 1.0", "OpenCL 1.1"))
    return bool(hardware.compiler_available and hardware.endian_little and has_long and is_current)


def arch_of(hardware: Any) -> Arch:
    """A driver that lists no SPIR-V may still accept some and run nothing, so it is never tried."""
    listed = query(hardware, "il_version", "").split() if hardware.address_bits == 64 else []
    versions = [version for version in SPIRV_VERSIONS if f"SPIR-V_{version}" in listed]
    extensions = set(hardware.extensions.split())
    features = {feature.name for feature in query(hardware, "opencl_c_features", [])}
    has_generic = query(hardware, "generic_address_space_support", False)
    is_cpu = not hardware.type & pyopencl().device_type.GPU
    flags = {
        "cpu": is_cpu,
        "intel": is_cpu and hardware.platform.vendor.startswith("Intel"),
        "pocl": is_pocl(hardware),
        "no-float64": "cl_khr_fp64" not in extensions,
        "no-atomic64": not {"cl_khr_int64_base_atomics", "cl_khr_int64_extended_atomics"}
        <= extensions,
        "no-generic": versions and not (has_generic or hardware.version.startswith("OpenCL 2")),
    }
    for bits in (32, 64):
        needed = {f"__opencl_c_ext_fp{bits}_{space}_atomic_add" for space in ("global", "local")}
        flags[f"atomic-float{bits}"] = versions and needed <= features
    language = f"spirv{versions[-1]}" if versions else SOURCE
    chosen = frozenset(flag for flag, holds in flags.items() if holds)
    return Arch(language, chosen, hardware.local_mem_size)
