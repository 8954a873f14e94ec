"""The arrays behind a trace, which are NumPy's or `DeviceArray`s: making them and viewing them."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpukern.arrays import DeviceArray
from gpukern.fusion.graph import Shape
from gpukern.jit import devices, transfer
from gpukern.runtime.device import Device, host_bytes
from gpukern.runtime.memory import PooledMemory
from gpukern.runtime.views import View, c_strides, view_of_numpy

Array = Any
Change = Callable[[NDArray[Any]], NDArray[Any]]
"""A NumPy function that gives a view, and reads no element."""

_POOLED_BYTES = 1 << 20
"""From this size up, faulting in fresh pages costs as much as a kernel takes to fill them."""


class Extent(NamedTuple):
    """The bytes from the lowest of an array to its highest."""

    device: Device | None
    start: int
    end: int

    def meets(self, other: Extent) -> bool:
        return self.device is other.device and self.start < other.end and other.start < self.end


def view_of(array: Array) -> View:
    return view_of_numpy(array) if type(array) is np.ndarray else array._view


def extent_of(view: View) -> Extent:
    is_host = view.device is None or view.device.is_host
    return Extent(None if is_host else view.device, *view.span())


def identity_of(view: View) -> tuple[object, ...]:
    """Equal for two arrays if they are the same elements in the same arrangement."""
    return view[:5]


def is_contiguous(array: Array) -> bool:
    view = view_of(array)
    axes = zip(view.shape, view.strides, c_strides(view.shape, view.dtype.itemsize), strict=True)
    return all(extent == 1 or stride == dense for extent, stride, dense in axes)


def changed(array: Array, change: Change) -> Array:
    if type(array) is np.ndarray:
        return change(array)
    return DeviceArray(transfer.rearranged(array._view, change))


def snapshot(array: Array) -> Array:
    return array.copy("K")


def allocate(device: Device | None, shape: Shape, strides: Shape, dtype: np.dtype[Any]) -> Array:
    """A dense array on a device, or NumPy's own if there is none."""
    if device is not None:
        return DeviceArray(transfer.allocate(device, shape, dtype)._replace(strides=strides))
    nbytes = math.prod(shape) * dtype.itemsize
    if nbytes < _POOLED_BYTES or not (host := devices.devices_of("cpu")):
        return np.ndarray(shape, dtype, strides=strides)
    memory = PooledMemory(host[0], nbytes, exact=True)
    return np.ndarray(shape, dtype, host_bytes(memory.buffer.address, nbytes, memory), 0, strides)
