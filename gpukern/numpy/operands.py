"""Brings a function's arguments to one device, and its result to the array given as `out`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeGuard

import numpy as np

from gpukern.arrays import DeviceArray
from gpukern.arrays.memory import without_recorded
from gpukern.fusion import Traced
from gpukern.jit import devices, transfer
from gpukern.jit.foreign import view_or_array
from gpukern.runtime.device import Device
from gpukern.runtime.recording import Placeholder
from gpukern.runtime.views import View

ArrayLike = Any
"""A device array, another library's array, a number, or nested lists of numbers."""
Axes = int | tuple[int, ...] | None
Shape = int | tuple[int, ...] | list[int]
DeviceLike = str | Device | None

_NUMBERS = bool, int, float, complex, np.generic
_READY = frozenset({DeviceArray, bool, int, float, complex})


def array_of(value: ArrayLike) -> DeviceArray:
    """A value as a device array. One in host memory is copied to the current device."""
    return value if type(value) is DeviceArray else arrays_of(value)[0]


def arrays_of(*values: ArrayLike) -> list[DeviceArray]:
    """Values as arrays on one device: that of those which have one, or else the current one.

    In a fused function this computes them.
    """
    if all(type(x) is DeviceArray and x._view.device is values[0]._view.device for x in values):
        return [*values]
    views = [view_or_array(value) for value in values]
    device = _common_device(views)
    return [
        value if type(value) is DeviceArray else adopted(view, device)
        for value, view in zip(values, views, strict=True)
    ]


def operand(value: ArrayLike) -> DeviceArray:
    """As `array_of`, for an operation that a fused function can record."""
    return value if is_operand(value) else array_of(value)


def operands(*values: ArrayLike) -> list[Any]:
    """As `arrays_of`, for an operation that fuses. Numbers stay numbers, if an array is left."""
    if type(values[0]) is DeviceArray and _READY.issuperset(map(type, values)):
        return [*values]
    values = tuple(without_recorded(values))
    if all(is_operand(value) or is_number(value) for value in values):
        if any(map(is_operand, values)):
            return [*values]
        typed = (at for at, value in enumerate(values) if isinstance(value, np.generic))
        chosen = next(typed, 0)
        return [array_of(value) if at == chosen else value for at, value in enumerate(values)]
    arrays = iter(arrays_of(*(value for value in values if not is_number(value))))
    return [value if is_number(value) else next(arrays) for value in values]


def is_operand(value: object) -> TypeGuard[DeviceArray]:
    """Whether it is a device array, or stands for one in a fused function."""
    return type(value) is DeviceArray or (type(value) is Traced and isinstance(value, DeviceArray))


def is_number(value: object) -> bool:
    return issubclass(type(value), _NUMBERS)


def adopted(view: View, device: Device) -> DeviceArray:
    """An array over memory that is on a device already, or else over a copy on this one."""
    if view.device is None:
        return DeviceArray(transfer.copy(view, device, view.dtype))
    if type(view.owner) is Placeholder:
        return DeviceArray(view)
    if view.producer is not None:
        view.producer.precede(view.device.default_queue())
    return DeviceArray(view._replace(producer=None))


def viewed(function: Callable[..., Any], x: ArrayLike, /, *args: Any) -> DeviceArray:
    """The view that one of NumPy's functions gives. The function must not read or copy."""
    array = operand(x)
    if type(array) is DeviceArray:
        return array._viewed(lambda layout: function(layout, *args))
    traced: DeviceArray = function(array, *args)
    return traced


def into(out: DeviceArray | None, result: DeviceArray) -> DeviceArray:
    """The result, or `out` once it has been given the result's elements."""
    if out is None:
        return result
    require_array("out", out := out[0] if isinstance(out, tuple) else out)
    if out.shape != result.shape:
        raise ValueError(f"out has shape {out.shape}, and the result {result.shape}")
    if not np.can_cast(result.dtype, out.dtype, "same_kind"):
        raise TypeError(f"out has dtype {out.dtype}, which cannot hold a {result.dtype} result")
    out[...] = result
    return out


def require_array(name: str, value: object) -> None:
    """For an argument that is written to, where a copy on the device would lose the writes."""
    # In a fused function with any device array, every argument passes for one.
    held = value._array() if type(value) is Traced else None
    if not isinstance(value, DeviceArray) or type(held) is np.ndarray:
        kind = type(value if held is None else held).__name__
        raise TypeError(f"{name} must be a DeviceArray, not {kind}; make one with xp.asarray")


def _common_device(views: list[View]) -> Device:
    first, *others = [*{view.device: None for view in views if view.device}] or [devices.device()]
    if others and not devices.override():
        raise ValueError(
            f"arrays on two devices cannot be combined: one is on {devices.label(first)} "
            f"and another on {devices.label(others[0])}. Move one with gk.to_device(x, device)"
        )
    return first
