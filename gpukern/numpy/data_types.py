"""Questions about dtypes, which NumPy answers, and casts."""

from __future__ import annotations

import importlib
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gpukern.arrays import DeviceArray
from gpukern.jit import devices
from gpukern.numpy.operands import ArrayLike, DeviceLike, array_of, operand
from gpukern.structs import dataclass
from gpukern.types import DType, as_dtype

Kind = DTypeLike | tuple[DTypeLike, ...]
"""A dtype, one of the standard's names such as "real floating", or a tuple of those."""


@dataclass(frozen=True)
class FloatInfo:
    """The limits of a float type as Python numbers, which adapt to the array that they meet."""

    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    tiny: float
    dtype: DType


def astype(
    x: ArrayLike, dtype: DTypeLike, /, *, copy: bool = True, device: DeviceLike = None
) -> DeviceArray:
    """A copy with another dtype. With `copy=False` it is `x` itself, if nothing need change."""
    array = operand(x)
    if device is not None and (place := devices.device(device)) is not array.device:
        array, copy = array_of(array).to_device(place), False
    return array.astype(dtype, copy=copy)


def can_cast(from_: DTypeLike | DeviceArray, to: DTypeLike, /, casting: Any = "safe") -> bool:
    """Whether promotion can take the one dtype to the other."""
    return np.can_cast(_dtype_of(from_), as_dtype(to), casting)


def finfo(type: DTypeLike | DeviceArray, /) -> FloatInfo:
    """The limits of a float dtype, or of the parts of a complex one.

    >>> import gpukern.numpy as xp
    >>> xp.finfo(xp.complex64).eps == 2**-23
    True
    """
    dtype = _dtype_of(type)
    info = (importlib.import_module("ml_dtypes") if dtype.name == "bfloat16" else np).finfo(dtype)
    limits = info.eps, info.max, info.min, info.smallest_normal, info.smallest_normal
    eps, greatest, least, smallest, tiny = map(float, limits)
    return FloatInfo(info.bits, eps, greatest, least, smallest, tiny, info.dtype)


def iinfo(type: DTypeLike | DeviceArray, /) -> np.iinfo[Any]:
    """The limits of an integer dtype."""
    return np.iinfo(_dtype_of(type))


def isdtype(dtype: DType | type, kind: Kind) -> bool:
    """Whether a dtype is of a kind, such as "integral" or "real floating"."""
    return np.isdtype(dtype, kind)


def result_type(*arrays_and_dtypes: DTypeLike | ArrayLike) -> DType:
    """The dtype to which NumPy promotes arrays, dtypes and numbers."""
    known = (each.dtype if isinstance(each, DeviceArray) else each for each in arrays_and_dtypes)
    return np.result_type(*known)


def _dtype_of(value: Any) -> DType:
    return as_dtype(value if isinstance(value, type) else getattr(value, "dtype", value))
