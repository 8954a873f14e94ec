"""Brings the leaves of arguments to a device, and gives derivatives back in the caller's kinds."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpukern.arrays import DeviceArray
from gpukern.arrays.memory import as_cupy, is_cupy
from gpukern.gradients import memory, trees
from gpukern.gradients.coverage import has_floats
from gpukern.gradients.numbers import Number, plain
from gpukern.jit import devices, transfer
from gpukern.jit.foreign import view_of, view_or_array
from gpukern.jit.objects import is_plain_object
from gpukern.jit.versions import has_float64
from gpukern.runtime import recording
from gpukern.runtime.device import Device
from gpukern.runtime.views import Resident, View, view_of_numpy

_NUMBERS = float, complex, np.generic, Number


def is_float(leaf: Any) -> bool:
    """Whether a leaf is one that has derivatives. Any other stays as it is, and gets `None`."""
    if isinstance(leaf, float | complex | Number):
        return True
    if isinstance(leaf, np.ndarray | np.generic | Resident) or is_cupy(leaf):
        return has_floats(view_or_array(leaf).dtype)
    if (view := view_of(leaf)) and has_floats(view.dtype):
        raise TypeError(
            f"a {type(leaf).__name__} cannot be differentiated; pass a NumPy, CuPy or device array"
        )
    return False


def device_of(arguments: Any) -> Device:
    """That of the first array which is on one, or else the current one."""
    for leaf in trees.leaves(arguments):
        if isinstance(leaf, Resident | Number) or is_cupy(leaf):
            return devices.device(view_or_array(leaf).device)
    return devices.device(None)


def stand_in(leaf: Any, device: Device) -> tuple[Any, View]:
    """What the function gets for a float leaf, and the new memory that holds it."""
    source = view_or_array(leaf)
    dtype = source.dtype
    if not issubclass(type(leaf), _NUMBERS):
        view = transfer.copy(source, source.device or device, dtype, "K")
        return array_like(leaf, view), view
    if source.device is None and not has_float64(device.target, device.arch):
        dtype = np.dtype({"d": "f", "D": "F"}.get(dtype.char, dtype))
    cell = transfer.copy(source, source.device or device, dtype)
    return Number(leaf.value if isinstance(leaf, Number) else leaf, cell), cell


def seed(given: Any, model: Any, name: str) -> View | None:
    """A tangent or a cotangent, which is cast to its leaf's dtype when it is assigned."""
    if not is_float(model):
        if given is not None and given is not model and is_plain_object(model):
            raise TypeError(
                f"{name} would be ignored, since a {type(model).__name__} has no derivative. "
                "Make that a dataclass, or pass None"
            )
        return None
    wanted, view = view_or_array(model), view_or_array(given)
    if view.shape != wanted.shape:
        raise ValueError(f"{name} must have the shape {wanted.shape}, and has {view.shape}")
    if not (view.dtype == wanted.dtype or np.can_cast(view.dtype, wanted.dtype, "same_kind")):
        raise TypeError(f"{name} must hold numbers that fit {wanted.dtype}, and is {given!r}")
    return view


def zeros_like(view: View) -> View:
    if view.device is None:
        return view_of_numpy(np.zeros(view.shape, view.dtype))
    result = transfer.allocate(view.device, view.shape, view.dtype)
    memory.zero(result)
    return result


def in_kind_of(model: Any, view: View) -> Any:
    """The values of a view, in the form of a leaf. They stay on the device for an outer level."""
    stays = recording.has_derivative(view)
    if issubclass(type(model), _NUMBERS):
        kind = type(model.value if isinstance(model, Number) else model)
        if stays:
            return Number.of(view, kind)
        value = transfer.to_host(view)[()]
        return kind(value) if kind in (float, complex) or issubclass(kind, np.number) else value
    if stays or isinstance(model, Resident):
        return array_like(model, view)
    return as_cupy(DeviceArray(view)) if is_cupy(model) else transfer.to_host(view)


def as_result(leaf: Any, arguments: Sequence[Any]) -> Any:
    """A device array that the function gave, in the library of the differentiated leaves."""
    if not isinstance(leaf, Resident) or recording.has_derivative(leaf._view):
        return plain(leaf)
    if any(isinstance(each, Resident) for each in arguments):
        return leaf
    return as_cupy(leaf) if any(map(is_cupy, arguments)) else transfer.to_host(leaf._view)[()]


def array_like(model: Any, view: View) -> DeviceArray:
    kind = type(model)
    return kind(view) if issubclass(kind, DeviceArray) else DeviceArray(view)
