"""The types in which Numba's signatures are written, for where Numba is not installed.

>>> from gpukern.compat.types import float32, int64, void
>>> void(float32[:, ::1], int64)
void(float32[:, :], int64)
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np


class Type:
    """Indexing one gives the type of an array, and calling it with types gives a signature."""

    def __getitem__(self, axes: slice | tuple[slice, ...]) -> Array:
        return Array(self, len(axes) if isinstance(axes, tuple) else 1)

    def __call__(self, *arguments: Any) -> Any:
        return Signature(self, arguments)


@dataclass(frozen=True, repr=False)
class NumberType(Type):
    name: str

    def __repr__(self) -> str:
        return self.name

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self.name)

    def __call__(self, *arguments: Any) -> Any:
        if len(arguments) == 1 and isinstance(arguments[0], int | float | complex | np.generic):
            return self.dtype.type(arguments[0])
        return Signature(self, arguments)


@dataclass(frozen=True)
class Record(Type):
    dtype: np.dtype[Any]


@dataclass(frozen=True, repr=False)
class Array(Type):
    """The layout is accepted and ignored: kernels are compiled for the strides that they get."""

    dtype: Type
    ndim: int
    layout: str = "A"

    def __repr__(self) -> str:
        return f"{self.dtype}[{', '.join(':' * self.ndim)}]"


class NoneType(Type):
    def __repr__(self) -> str:
        return "void"


@dataclass(frozen=True, repr=False)
class Signature:
    return_type: Type
    args: tuple[Any, ...]

    def __repr__(self) -> str:
        return f"{self.return_type}({', '.join(map(str, self.args))})"


def from_dtype(dtype: Any) -> Type:
    """The type of the elements of an array.

    >>> from_dtype("i2")
    int16
    """
    dtype = np.dtype(dtype)
    return Record(dtype) if dtype.names else NumberType(dtype.name)


void = none = NoneType()
boolean = bool_ = b1 = NumberType("bool")
int8 = i1 = char = NumberType("int8")
int16 = i2 = short = NumberType("int16")
int32 = i4 = intc = NumberType("int32")
int64 = i8 = intp = int_ = long_ = longlong = ssize_t = NumberType("int64")
uint8 = u1 = byte = uchar = NumberType("uint8")
uint16 = u2 = ushort = NumberType("uint16")
uint32 = u4 = uintc = NumberType("uint32")
uint64 = u8 = uintp = uint = ulong = ulonglong = size_t = NumberType("uint64")
float16 = f2 = NumberType("float16")
float32 = f4 = NumberType("float32")
float64 = f8 = double = NumberType("float64")
complex64 = c8 = NumberType("complex64")
complex128 = c16 = NumberType("complex128")

BY_NAME = {name: value for name, value in globals().items() if isinstance(value, Type)}
