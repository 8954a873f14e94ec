"""The OpenCL devices of this machine, and what each can compile."""

from __future__ import annotations

import dataclasses
import functools
import shutil
import sys
import threading
from typing import Any

from gpukern.artifact import Artifact
from gpukern.drivers.opencl.device import OpenCLDevice
from gpukern.drivers.opencl.library import (
    calling,
    is_mesa,
    is_pocl,
    left_out_if_broken,
    list_devices,
    pyopencl,
    query,
    require_own_process,
    sub_group_sizes,
)
from gpukern.drivers.opencl.memory import buffer_behind
from gpukern.drivers.opencl.queue import OpenCLQueue
from gpukern.errors import DeviceError
from gpukern.ir import WARP_SIZE
from gpukern.runtime.device import Buffer, Device, Queue
from gpukern.targets.spir.arch import PRIVATE_BYTES, SOURCE, SPIRV_VERSIONS, Arch, parse_arch
from gpukern.targets.spir.probe import SHORTFALLS, probe
from gpukern.types import FLOAT32, FLOAT64

_SOURCE_OPTIONS = "-cl-std=CL1.2 -w"
_SUB_GROUP_EXTENSIONS = frozenset(
    {"cl_intel_required_subgroup_size", "cl_khr_subgroup_ballot", "cl_khr_subgroup_shuffle"}
)

_listing = threading.Lock()


class SpirDevice(OpenCLDevice):
    target = "spir"

    def __init__(self, hardware: Any, index: int) -> None:
        super().__init__(hardware, index)
        self._stated = arch_of(hardware)
        config, stated = pyopencl().device_fp_config, hardware.single_fp_config
        is_exact = stated & config.CORRECTLY_ROUNDED_DIVIDE_SQRT
        self._options = "-cl-fp32-correctly-rounded-divide-sqrt" if is_exact else ""
        # Intel's CPU runtime keeps more than it promises; Mesa promises an `fma` that it may lack.
        promises = (is_exact or "intel" in self._stated) and stated & config.DENORM
        self._is_trusted = bool(promises) and "mesa" not in self._stated

    @functools.cached_property
    def _findings(self) -> frozenset[str]:
        """A probe takes a compile, so it waits for the first kernel and spares most drivers."""
        if self._is_trusted:
            return frozenset()
        floats = [FLOAT32] if "no-float64" in self._stated else [FLOAT32, FLOAT64]
        return probe(self, floats, f"{_SOURCE_OPTIONS} {self._options}")

    @functools.cached_property
    def arch(self) -> str:  # type: ignore[override]
        flags = self._stated.flags | (self._findings - SHORTFALLS.keys())
        return str(dataclasses.replace(self._stated, flags=flags))

    @functools.cached_property
    def shortfalls(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(text for name, text in SHORTFALLS.items() if name in self._findings)

    def build(self, artifact: Artifact) -> Any:
        arch = parse_arch(artifact.arch)
        if "pocl" in arch and "cpu" in arch and sys.platform == "linux" and not shutil.which("ld"):
            # Without it, PoCL aborts or skips the kernel in silence.
            raise DeviceError("PoCL needs the linker `ld` on PATH; install binutils")
        if arch.language == SOURCE:
            source, options = artifact.code.binary.decode(), f"{_SOURCE_OPTIONS} {self._options}"
            return self.compile(source, options, artifact.cache)
        return self.compile(artifact.code.binary, self._options, artifact.cache)

    def max_threads_for(self, artifact: Artifact, reported: int) -> int:
        """PoCL puts the local arrays of a whole block on one stack, and crashes if it overflows."""
        limit = super().max_threads_for(artifact, reported)
        private = int(artifact.code.properties[PRIVATE_BYTES])
        if self.is_gpu or not private or not is_pocl(self.hardware):
            return limit
        return min(limit, _thread_stack_bytes() * 3 // 4 // private)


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
            "pip install intel-opencl-rt intel-cmplr-lib-rt (x86-64) or install PoCL"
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
    found: list[SpirDevice] = []
    for hardware in list_devices():
        with left_out_if_broken(hardware):
            if _is_usable(hardware):
                found.append(SpirDevice(hardware, len(found)))
    return found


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
        "mesa": is_mesa(hardware),
        "pocl": is_pocl(hardware),
        "no-float64": "cl_khr_fp64" not in extensions,
        "no-atomic64": not {"cl_khr_int64_base_atomics", "cl_khr_int64_extended_atomics"}
        <= extensions,
        "no-generic": versions and not (has_generic or hardware.version.startswith("OpenCL 2")),
    }
    if not is_cpu and extensions >= _SUB_GROUP_EXTENSIONS:
        flags["sub-groups"] = WARP_SIZE in sub_group_sizes(hardware)
    for bits in (32, 64):
        needed = {f"__opencl_c_ext_fp{bits}_{space}_atomic_add" for space in ("global", "local")}
        flags[f"atomic-float{bits}"] = versions and needed <= features
    language = f"spirv{versions[-1]}" if versions else SOURCE
    chosen = frozenset(flag for flag, holds in flags.items() if holds)
    return Arch(language, chosen, hardware.local_mem_size)
