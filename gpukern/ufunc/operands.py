"""Reads the arguments of a call: who else wants it, what types they have, and where they live."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from gpukern.arrays import DeviceArray, memory
from gpukern.arrays.memory import WEAK, type_of
from gpukern.errors import warn
from gpukern.jit import devices
from gpukern.jit.foreign import view_of
from gpukern.runtime import recording, tensors
from gpukern.runtime.device import Device
from gpukern.runtime.views import Resident
from gpukern.types import DType

LARGE = 1 << 18
"""From so many elements, a launch from Python repays itself by using every core."""

_LONG_ROW = 64
_PLAIN = frozenset({np.ndarray, bool, type(None), *WEAK})


def overriders(values: Iterable[object]) -> list[Any]:
    """One value of each class with its own `__array_ufunc__`: subclasses first, else in order."""
    found: list[Any] = []
    for value in values:
        kind = type(value)
        if kind in _PLAIN or issubclass(kind, Resident) or memory.is_cupy(value):
            continue
        method = getattr(kind, "__array_ufunc__", np.ndarray.__array_ufunc__)
        if method is None:
            raise TypeError(f"operand '{kind.__name__}' does not support ufuncs")
        if method is not np.ndarray.__array_ufunc__ and kind not in map(type, found):
            bases = (at for at, other in enumerate(found) if isinstance(value, type(other)))
            found.insert(next(bases, len(found)), value)
    return found


def as_operand(value: Any) -> Any:
    """A number, a NumPy array, or a `DeviceArray` for any array on a device."""
    if type(value) is int and 2**63 <= value < 2**64:  # beyond a kernel's Python ints
        return np.uint64(value)
    if type(value) in _PLAIN or isinstance(value, np.ndarray | np.generic):
        return value
    if isinstance(value, list | tuple | str | bytes) or (view := view_of(value)) is None:
        return np.asarray(value)
    return memory.array_of(view)


def as_mask(where: Any) -> Any:
    if type_of(where) != np.bool and shape_of(where):
        raise TypeError(f"where must be an array of bools, not of {type_of(where)}")
    return where if isinstance(where, DeviceArray) else np.asarray(where, bool)


def warn_of_gradients(ufunc: str, inputs: Iterable[Any]) -> None:
    recorded = [each for each in inputs if tensors.is_tensor(each) and tensors.is_recorded(each)]
    if recorded:
        if tracker := recording.tracking():  # It may be an operator's, which must refuse.
            tracker.leave(f"the ufunc {ufunc}", "", [*map(tensors.view_of_tensor, recorded)])
        warn(
            f"{ufunc} was given a tensor that requires grad, and the gradient stops here: autograd "
            "does not record a ufunc. If that is meant, pass x.detach() or call it under "
            "torch.no_grad(); if not, launch a kernel from a @gk.torch.op",
            UserWarning,
        )


def shape_of(operand: Any) -> tuple[int, ...]:
    return tuple(getattr(operand, "shape", ()))


def home_of(ufunc: str, names: Sequence[str], operands: Sequence[Any]) -> Device | None:
    """The device that has the operands, if one does."""
    homes = {
        x.device: name
        for name, x in zip(names, operands, strict=True)
        if isinstance(x, DeviceArray)
    }
    if len(homes) > 1:
        places = (f"'{name}' is on {devices.label(home)}" for home, name in homes.items())
        raise ValueError(
            f"{ufunc} was given arrays on two devices: {' and '.join(places)}. "
            "Move one with gk.to_device(x, device)"
        )
    return next(iter(homes), None)


def can_read(source: DType, target: DType) -> bool:
    """Whether a kernel can load the one and convert it to the other, as NumPy would."""
    is_plain = source.isnative and source.char in "?bBhHiIlLqQefd" + "FD" * (target.kind == "c")
    return source == target or is_plain


def numpy_would_split(operands: Sequence[Any], dtypes: Sequence[DType]) -> bool:
    """Whether NumPy would hand a large call to its loop in pieces too short for threads.

    It does for operands that are broadcast, cast or cut from wider rows. Layouts that a launch
    walks badly, or whose order a result should inherit, are left to it all the same.
    """
    pairs = [(x, dtype) for x, dtype in zip(operands, dtypes, strict=True) if shape_of(x)]
    if math.prod(x.size for x, _ in pairs) < LARGE:
        return False
    try:
        shape = np.broadcast_shapes(*(x.shape for x, _ in pairs))
    except ValueError:
        return False
    return (
        math.prod(shape) >= LARGE
        and shape[-1] >= _LONG_ROW
        and all(can_read(x.dtype, to) and can_read(to, x.dtype) for x, to in pairs)
        and all(x.shape[-1] == 1 or x.strides[-1] == x.itemsize for x, _ in pairs)
        and any(x.shape != shape or x.dtype != to or not x.flags.c_contiguous for x, to in pairs)
    )


def take_outputs(ufunc: str, positional: Sequence[object], keywords: dict[str, Any]) -> Any:
    """The outputs as a tuple, which is empty if none is given. `out` leaves the keywords."""
    if positional and "out" in keywords:
        raise TypeError(f"{ufunc}() was given out both by position and by keyword")
    out = tuple(positional) or keywords.pop("out", None)
    outputs = out if isinstance(out, tuple) else (out,)
    return outputs if any(each is not None for each in outputs) else ()


def read_where(keywords: dict[str, Any]) -> Any:
    """The mask as an operand, which it also becomes in `keywords`; `None` if there is none."""
    if keywords.get("where", True) is True:
        return None
    keywords["where"] = as_operand(keywords["where"])
    return keywords["where"]
