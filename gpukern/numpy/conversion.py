"""Turns what a caller has into a device array, and a device array into NumPy's."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gpukern.arrays import DeviceArray
from gpukern.jit import devices, transfer
from gpukern.jit.foreign import view_of, view_or_array
from gpukern.numpy.creation import natural_dtype
from gpukern.numpy.joining import stack
from gpukern.numpy.operands import ArrayLike, DeviceLike, adopted, is_number, is_operand
from gpukern.runtime.device import Device
from gpukern.runtime.recording import Recorded
from gpukern.runtime.views import View
from gpukern.types import as_dtype


def asarray(
    obj: ArrayLike,
    /,
    dtype: DTypeLike | None = None,
    order: str | None = None,
    *,
    device: DeviceLike = None,
    copy: bool | None = None,
) -> DeviceArray:
    """Anything as a device array, which shares the memory of one that is on a device already.

    Host memory is copied on every device, so that a program means the same on all. Only
    `copy=False` shares it, where the device can.

    >>> import gpukern.numpy as xp
    >>> print(xp.asarray([[1, 2], [3, 4]], dtype=xp.float32))
    [[1. 2.]
     [3. 4.]]
    """
    element = None if dtype is None else as_dtype(dtype)
    if isinstance(obj, Recorded):
        copy = True
    elif is_operand(obj) and device is None and order is None and not copy:
        if element is None or element == obj.dtype:
            return obj
    elif isinstance(obj, list | tuple) or is_number(obj):
        if copy is False:
            raise ValueError(f"a {type(obj).__name__} becomes a device array only by a copy")
        if _holds_device_arrays(obj):
            obj = _stacked(obj)
        elif element is None:
            obj = np.asarray(obj, natural_dtype(obj, devices.device(device)))
        else:
            obj = np.asarray(obj, element)
    view = view_or_array(obj)
    place = devices.device(device or view.device)
    element = view.dtype if element is None else element
    if copy is False and view.device is None and place.is_host:
        view = _borrowed(view, place)
    if view.device is place and view.dtype == element and not copy and _has_order(view, order):
        return obj if type(obj) is DeviceArray else adopted(view, place)
    if copy is False:
        raise ValueError(f"an array of {element} on {devices.label(place)} would be a copy")
    source = view if view.device is None else adopted(view, place)._view
    return DeviceArray(transfer.copy(source, place, element, order or "K"))


def array(
    obj: ArrayLike,
    /,
    dtype: DTypeLike | None = None,
    *,
    copy: bool | None = True,
    order: str | None = None,
    ndmin: int = 0,
    device: DeviceLike = None,
) -> DeviceArray:
    """As `asarray`, but a copy unless `copy` says otherwise."""
    result = asarray(obj, dtype, order, device=device, copy=copy)
    return result[(None,) * (ndmin - result.ndim)] if ndmin > result.ndim else result


def ascontiguousarray(x: ArrayLike, /, dtype: DTypeLike | None = None) -> DeviceArray:
    """The array itself if it lies densely in C order, or else such a copy."""
    return array(x, dtype, copy=None, order="C", ndmin=1)


def copy(x: ArrayLike, /, order: str = "K") -> DeviceArray:
    """A copy on the same device."""
    return asarray(x, order=order, copy=True)


def from_dlpack(x: Any, /, *, device: DeviceLike = None, copy: bool | None = None) -> DeviceArray:
    """Another library's array, over the same memory. Host memory becomes an array on `cpu`."""
    view = view_of(x) if hasattr(x, "__dlpack__") else None
    if view is None:
        raise AttributeError(f"a {type(x).__name__} has no __dlpack__; use xp.asarray")
    source = view.device or devices.device("cpu")
    if view.device is None and source.is_host:
        view = _borrowed(view, source)
    return asarray(adopted(view, source), device=device, copy=copy)


def asnumpy(x: ArrayLike, /) -> NDArray[Any]:
    """A NumPy array with the same elements, as CuPy's function of this name gives."""
    view = view_or_array(x)
    return np.asarray(x) if view.device is None else transfer.to_host(view)


def _borrowed(view: View, device: Device) -> View:
    devices.note_use(device)
    return view._replace(device=device, buffer=device.borrow(view.span_in_host()))


def _has_order(view: View, order: str | None) -> bool:
    if order in (None, "K", "A"):
        return True
    return bool(view.as_numpy().flags[f"{order}_CONTIGUOUS"])  # type: ignore[index]


def _holds_device_arrays(value: object) -> bool:
    if not isinstance(value, list | tuple):
        return isinstance(value, DeviceArray | Recorded)
    return not {*map(type, value)} <= {int, float} and any(map(_holds_device_arrays, value))


def _stacked(value: ArrayLike) -> ArrayLike:
    """Nested lists that hold device arrays, joined without a visit to the host."""
    if isinstance(value, list | tuple) and _holds_device_arrays(value):
        return stack([*map(_stacked, value)])
    return value
