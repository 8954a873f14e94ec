"""What the namespace can do, and with which dtypes on which device."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpukern.jit import devices
from gpukern.jit.versions import has_float64
from gpukern.numpy.data_types import Kind
from gpukern.numpy.operands import DeviceLike
from gpukern.runtime.device import Device
from gpukern.types import DType

_DOUBLES = "float64", "complex128"


class NamespaceInfo:
    """The standard's inspection API."""

    def capabilities(self) -> dict[str, Any]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": 64}

    def default_device(self) -> Device:
        return devices.device()

    def default_dtypes(self, *, device: DeviceLike = None) -> dict[str, DType]:
        real = default_float(devices.device(device))
        return {
            "real floating": real,
            "complex floating": np.result_type(real, 1j),
            "integral": np.dtype(np.int64),
            "indexing": np.dtype(np.int64),
        }

    def devices(self) -> list[Device]:
        return devices.devices()

    def dtypes(self, *, device: DeviceLike = None, kind: Kind | None = None) -> dict[str, DType]:
        lacking = () if default_float(devices.device(device)) == np.float64 else _DOUBLES
        found: Any = np.__array_namespace_info__().dtypes(kind=kind)  # type: ignore[arg-type]
        return {name: np.dtype(dtype) for name, dtype in found.items() if name not in lacking}


def __array_namespace_info__() -> NamespaceInfo:
    """The namespace's capabilities, devices and dtypes.

    >>> import gpukern.numpy as xp
    >>> xp.__array_namespace_info__().default_dtypes(device="cpu")["real floating"]
    dtype('float64')
    """
    return NamespaceInfo()


def default_float(device: Device) -> DType:
    """What Python's floats become in an array, as in a kernel."""
    return np.dtype(np.float64 if has_float64(device.target, device.arch) else np.float32)
