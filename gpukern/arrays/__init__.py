"""Arrays that live on a device."""

from gpukern.arrays.array import DeviceArray
from gpukern.arrays.creation import empty, empty_like, to_device, zeros, zeros_like

__all__ = ["DeviceArray", "empty", "empty_like", "to_device", "zeros", "zeros_like"]
