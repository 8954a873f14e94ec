"""The class of device arrays, where `isinstance` tests look for it."""

from typing import Any

from gpukern.compat.memory import DeviceNDArray, device_array_like, is_cuda_array, to_device

__all__ = [
    "DeviceNDArray",
    "DeviceNDArrayBase",
    "DeviceRecord",
    "auto_device",
    "from_array_like",
    "from_record_like",
    "is_cuda_ndarray",
]

DeviceNDArrayBase = DeviceNDArray
from_array_like = from_record_like = device_array_like


def DeviceRecord(dtype: Any, stream: Any = 0) -> DeviceNDArray:
    """One record, which here is an array with no axes."""
    return DeviceNDArray((), None, dtype, stream)


def is_cuda_ndarray(obj: object) -> bool:
    return isinstance(obj, DeviceNDArray)


def auto_device(obj: Any, stream: Any = 0, copy: bool = True) -> tuple[DeviceNDArray, bool]:
    """A device array, and whether it had to be made."""
    return to_device(obj, stream, copy), not is_cuda_array(obj)
