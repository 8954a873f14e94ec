"""Numba's view of the devices: those of the current target, numbered from zero."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

from gpukern.errors import DeviceError
from gpukern.jit import devices, streams
from gpukern.runtime import device as runtime
from gpukern.runtime.memory import reclaim

__all__ = [
    "close",
    "cuda_error",
    "current_context",
    "defer_cleanup",
    "detect",
    "get_current_device",
    "gpus",
    "is_available",
    "is_bfloat16_supported",
    "is_float16_supported",
    "is_fp8_supported",
    "is_supported_version",
    "list_devices",
    "profile_start",
    "profile_stop",
    "profiling",
    "require_context",
    "select_device",
]

_PORTABLE_CAPABILITY = 7, 0
"""That of the first NVIDIA GPU with every intrinsic that is served here."""


@dataclass(frozen=True)
class Device:
    """`with` makes it the current one."""

    _device: runtime.Device
    WARP_SIZE = 32

    @property
    def id(self) -> int:
        return self._device.index

    @property
    def name(self) -> str:
        return self._device.name

    @property
    def compute_capability(self) -> tuple[int, int]:
        if self._device.target != "ptx":
            return _PORTABLE_CAPABILITY
        return divmod(int("".join(filter(str.isdigit, self._device.arch))), 10)

    @property
    def supports_float16(self) -> bool:
        return True

    def reset(self) -> None:
        """Waits for its work. Unlike in Numba, arrays stay valid."""
        streams.synchronize(self._device)

    def __getattr__(self, name: str) -> int:
        if name.isupper():
            device = self._device
            limits = {
                "MAX_THREADS_PER_BLOCK": device.max_threads_per_block,
                "MAX_SHARED_MEMORY_PER_BLOCK": device.max_shared_bytes,
                **{f"MAX_BLOCK_DIM_{a}": n for a, n in zip("XYZ", device.max_block, strict=True)},
                **{f"MAX_GRID_DIM_{a}": n for a, n in zip("XYZ", device.max_grid, strict=True)},
            }
            if name in limits:
                return limits[name]
        raise AttributeError(f"gpukern's devices do not report {name}")

    def __enter__(self) -> Self:
        self._device.__enter__()
        return self

    def __exit__(self, *exception: object) -> None:
        self._device.__exit__(*exception)


@dataclass(frozen=True)
class Context:
    device: Device

    @property
    def deallocations(self) -> Self:
        return self

    def clear(self) -> None:
        """Lets the memory of dead arrays be used again."""
        reclaim(self.device._device)

    def synchronize(self) -> None:
        streams.synchronize(self.device._device)

    reset = synchronize


class _Devices(Sequence[Device]):
    def __getitem__(self, index: Any) -> Any:
        return list(map(Device, devices.devices_of(devices.device().target)))[index]

    def __len__(self) -> int:
        return len(self[:])

    @property
    def current(self) -> Device:
        return get_current_device()


gpus = _Devices()


def is_available() -> bool:
    """True wherever a kernel can run, the CPU included."""
    return cuda_error() is None


def cuda_error() -> str | None:
    """Why there is no device, if there is none."""
    try:
        devices.device()
    except DeviceError as error:
        return str(error)
    return None


def is_supported_version() -> bool:
    """No version of CUDA's runtime is needed."""
    return True


def is_bfloat16_supported() -> bool:
    """Numba's types for it and for fp8 are not served."""
    return False


is_fp8_supported = is_bfloat16_supported


def is_float16_supported() -> bool:
    return True


def list_devices() -> Sequence[Device]:
    return gpus


def get_current_device() -> Device:
    return Device(devices.device())


def current_context(devnum: int | None = None) -> Context:
    if devnum is not None:
        select_device(devnum)
    return Context(get_current_device())


def select_device(device_id: int | None) -> Device:
    """`None`, which is the index of a CPU tensor's device, keeps the current one."""
    if device_id is not None:
        devices.use(gpus[device_id]._device)
    return get_current_device()


def detect() -> bool:
    """Prints the devices."""
    print(f"Found {len(gpus)} devices")
    for each in gpus:
        print(f"id {each.id}    {each.name}")
    return bool(gpus)


def close() -> None:
    """Waits for all work. Unlike in Numba, arrays stay valid."""
    streams.synchronize()


def require_context(function: Any) -> Any:
    return function


@contextlib.contextmanager
def defer_cleanup() -> Iterator[None]:
    yield


def profile_start() -> None:
    """Like `profiling`, it only marks a stretch for NVIDIA's profiler."""


profiling, profile_stop = defer_cleanup, profile_start
