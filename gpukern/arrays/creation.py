"""Makes device arrays, on a device given as itself or by name, or else on the current one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gpukern.arrays.array import DeviceArray
from gpukern.jit import devices, ordering, transfer
from gpukern.jit.foreign import view_or_array
from gpukern.jit.geometry import read_shape
from gpukern.runtime.device import Device
from gpukern.types import as_dtype, is_number


def to_device(x: Any, device: str | Device | None = None) -> DeviceArray:
    """A copy of any array, or of what NumPy can make an array of, on a device.

    >>> import gpukern as gk
    >>> gk.to_device([1.5, 2.5]).numpy().tolist()
    [1.5, 2.5]
    """
    source = view_or_array(x)
    return DeviceArray(transfer.copy(source, devices.device(device), source.dtype))


def empty(
    shape: int | Sequence[int], dtype: DTypeLike = np.float64, device: str | Device | None = None
) -> DeviceArray:
    """An array in C order whose elements are not set.

    >>> import numpy as np, gpukern as gk
    >>> gk.empty((2, 3), np.float32).strides
    (12, 4)
    """
    # NumPy moves the shape of a subarray dtype, such as "3f4", into that of the array.
    element = as_dtype(dtype)
    extents = read_shape("shape", shape) + element.shape
    return DeviceArray(transfer.allocate(devices.device(device), extents, element.base))


def zeros(
    shape: int | Sequence[int], dtype: DTypeLike = np.float64, device: str | Device | None = None
) -> DeviceArray:
    """An array of zeros, in C order.

    >>> import gpukern as gk
    >>> gk.zeros(3, int).numpy().tolist()
    [0, 0, 0]
    """
    return _cleared(empty(shape, dtype, device))


def empty_like(
    x: Any, dtype: DTypeLike | None = None, device: str | Device | None = None, *, order: str = "K"
) -> DeviceArray:
    """An array with the shape, order and dtype of another, and on its device if it has one.

    >>> import numpy as np, gpukern as gk
    >>> gk.empty_like(np.ones((2, 3), np.uint8)).shape
    (2, 3)
    """
    model = view_or_array(x)
    place = devices.device(model.device if device is None else device)
    element = model.dtype if dtype is None else as_dtype(dtype)
    axes = ordering.order_of_copy(model, order)
    return DeviceArray(transfer.allocate(place, model.shape, element, axes))


def zeros_like(
    x: Any, dtype: DTypeLike | None = None, device: str | Device | None = None, *, order: str = "K"
) -> DeviceArray:
    """As `empty_like`, filled with zeros.

    >>> import gpukern as gk
    >>> gk.zeros_like([7, 8]).numpy().tolist()
    [0, 0]
    """
    return _cleared(empty_like(x, dtype, device, order=order))


def _cleared(array: DeviceArray) -> DeviceArray:
    if is_number(array.dtype) and (host := array._in_host()) is not None:
        host.fill(0)
    else:
        transfer.clear(array._view)
    return array
