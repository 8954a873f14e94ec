"""An array as a launch sees it, whichever library made it and wherever its memory is."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpukern.runtime.device import Buffer, Device, Producer, host_bytes


class View(NamedTuple):
    """`address` is that of the first element, and `strides` are in bytes."""

    device: Device | None
    """`None` for host memory."""
    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype[Any]
    writable: bool
    owner: object
    """What keeps the memory alive. For gpukern's own memory it is a `Usage` too."""
    buffer: Buffer | None = None
    producer: Producer | None = None
    """Where another library may still be working on the array."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def span(self) -> tuple[int, int]:
        """The address of the lowest byte, and the one past the highest."""
        start = end = self.address
        for extent, stride in zip(self.shape, self.strides, strict=True):
            if not extent:
                return self.address, self.address
            if stride < 0:
                start += (extent - 1) * stride
            else:
                end += (extent - 1) * stride
        return start, end + self.dtype.itemsize

    def is_dense(self) -> bool:
        """Whether each byte of the span belongs to exactly one element."""
        expected = self.dtype.itemsize
        for stride, extent in sorted(zip(map(abs, self.strides), self.shape, strict=True)):
            if extent > 1 and stride != expected:
                return False
            expected *= extent
        return True

    def over(self, memory: NDArray[np.uint8]) -> NDArray[Any]:
        """This layout as a NumPy array over bytes that stand for the span."""
        offset = self.address - self.span()[0]
        strides = self.strides if self.size else None
        return np.ndarray(self.shape, self.dtype, memory.data, offset, strides)

    def span_in_host(self) -> NDArray[np.uint8]:
        """The span itself, for memory that this process can address."""
        start, end = self.span()
        return host_bytes(start, end - start, self.owner)

    def as_numpy(self) -> NDArray[Any]:
        """An array at the view's address, whose elements only host memory can supply."""
        array = self.over(self.span_in_host())
        array.flags.writeable = self.writable
        return array


class Resident:
    """The part of a `DeviceArray` that a launch needs."""

    __slots__ = ("_view",)

    def __init__(self, view: View) -> None:
        self._view = view


def view_of_numpy(array: NDArray[Any]) -> View:
    address, read_only = array.__array_interface__["data"]
    return View(None, address, array.shape, array.strides, array.dtype, not read_only, array)


def c_strides(shape: tuple[int, ...], itemsize: int) -> tuple[int, ...]:
    return tuple(itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
