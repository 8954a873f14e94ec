"""The class of device arrays, where `isinstance` tests look for it."""

from typing import Any

from gpukern.compat.memory import DeviceNDArray, is_cuda_array, to_device

__all__ = ["DeviceNDArray", "DeviceNDArrayBase", "auto_device", "is_cuda_ndarray"]

DeviceNDArrayBase = DeviceNDArray


def is_cuda_ndarray(obj: object) -> bool:
    return isinstance(obj, DeviceNDArray)


def auto_device(obj: Any, stream: Any = 0, copy: bool = True) -> tuple[DeviceNDArray, bool]:
    """A device array, and whether it had to be made."""
    return to_device(obj, stream, copy), not is_cuda_array(obj)
