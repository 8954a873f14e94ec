"""Views of device arrays in the forms that the primitives' kernels take."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gpukern.arrays import DeviceArray, memory
from gpukern.arrays.descriptors import describe
from gpukern.jit import devices, foreign, transfer
from gpukern.jit.ordering import Order, Shape, dense_strides
from gpukern.runtime import recording
from gpukern.runtime.device import Device
from gpukern.runtime.views import View
from gpukern.types import DType, element_of

INDEX = np.dtype(np.int64)


def works_in_teams(device: Device) -> bool:
    """Whether neighbouring threads should touch neighbouring elements, and not each walk a run.

    The sanitizer stands for a GPU.
    """
    return device.is_gpu or device.target == "sanitizer"


def allocate(device: Device, shape: Shape, dtype: DType, order: Order = None) -> DeviceArray:
    return _allocator(device, shape, dtype, order)()


@functools.lru_cache(maxsize=1024)
def _allocator(
    device: Device, shape: Shape, dtype: DType, order: Order
) -> Callable[[], DeviceArray]:
    element_of(dtype)  # refuses what a device cannot hold
    strides = dense_strides(shape, order, dtype.itemsize)
    return memory.allocator(describe(device, shape, strides, dtype, True))


def on_one_device(arrays: Sequence[Any]) -> tuple[list[View], Device | None]:
    """Arrays of any kind on the device that works on them, and the device that had any before."""
    views = [foreign.view_or_array(each) for each in arrays]
    homes = {view.device for view in views if view.device}
    if len(homes) > 1:
        names = " and ".join(sorted(map(devices.label, homes)))
        raise ValueError(f"the arrays are on {names}; copy them to one with gk.to_device")
    if (home := next(iter(homes), None)) is None:
        recording.announce_host_result()
    device = devices.device(home)
    return [reachable(view, device) for view in views], home


def reachable(view: View, device: Device) -> View:
    """An array to be read on a device. One that works in host memory needs no copy."""
    if view.device is device:
        return view
    if view.device is None and device.is_host and not recording.active():
        element_of(view.dtype)  # refuses what a device cannot hold
        return View(device, *view[1:])
    return transfer.copy(view, device, view.dtype, "K")


def delivered(result: View, home: Device | None) -> Any:
    """A new array, on a device or else as NumPy's."""
    if home is None:
        is_there = result.device is not None and result.device.is_host
        return result.as_numpy() if is_there else transfer.to_host(result)
    return DeviceArray(reachable(result, home))


def laid_out(view: View, shape: Shape, strides: Shape, offset: int = 0) -> DeviceArray:
    """Other elements of the same memory, which start `offset` bytes on."""
    return DeviceArray(View(view.device, view.address + offset, shape, strides, *view[4:]))


def transposed(view: View, axes: Shape) -> View:
    shape, strides = (tuple([sizes[axis] for axis in axes]) for sizes in (view.shape, view.strides))
    return View(view.device, view.address, shape, strides, *view[4:])


def merged_stride(shape: Shape, strides: Shape) -> int | None:
    """The one stride that walks some axes in C order, if there is one."""
    step, reach = 0, None
    for extent, stride in zip(reversed(shape), reversed(strides), strict=True):
        if extent == 1:
            continue
        if reach is None:
            step = stride
        elif stride != reach:
            return None
        reach = stride * extent
    return step


def flattened(view: View, leading: Shape) -> DeviceArray | None:
    """A view with its leading axes as one, if they have that shape and their strides allow it."""
    count, shape, strides = len(leading), view.shape, view.strides
    if shape[:count] != leading:
        return None
    if count == 1:
        return DeviceArray(view)
    if (stride := merged_stride(leading, strides[:count])) is None:
        return None
    return laid_out(view, (math.prod(leading), *shape[count:]), (stride, *strides[count:]))


def as_lines(view: View, axis: int) -> Any:
    """The axes before one as one axis, and any after it as another; `None` if strides forbid it."""
    shape, strides = view.shape, view.strides
    if len(shape) == 1:
        return laid_out(view, (1, *shape), (0, *strides))
    outer = merged_stride(shape[:axis], strides[:axis])
    inner = merged_stride(shape[axis + 1 :], strides[axis + 1 :])
    if outer is None or inner is None:
        return None
    extents = math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])
    rank = 2 if extents[2] == 1 else 3
    return laid_out(view, extents[:rank], (outer, strides[axis], inner)[:rank])


def as_bits(view: View) -> View:
    """For moving elements. Types of one size then share a kernel, which needs no float64."""
    if recording.tracking():  # Bits have no derivatives.
        return view
    return View(*view[:4], bits_of(view.dtype), *view[5:])


@functools.lru_cache(maxsize=256)
def bits_of(dtype: DType) -> DType:
    """A type of unsigned integers that covers the same bytes, and leaves out a record's gaps."""
    if dtype.subdtype:
        return np.dtype((bits_of(dtype.base), dtype.shape))
    if dtype.fields is None:
        return np.dtype("u8,u8" if dtype.itemsize == 16 else f"u{dtype.itemsize}")
    fields: list[Any] = [dtype.fields[name] for name in dtype.names or ()]
    return np.dtype(
        {
            "names": [f"f{number}" for number in range(len(fields))],
            "formats": [bits_of(field[0]) for field in fields],
            "offsets": [field[1] for field in fields],
            "itemsize": dtype.itemsize,
        }
    )
