"""Where the native launcher finds the fields of CPython's and NumPy's objects."""

from __future__ import annotations

import ctypes
import enum
import sys
from types import CellType
from typing import Any, cast

import numpy as np

from gpukern.core.subset import Words

_HEADER = object.__basicsize__
"""The bytes that every object begins with, which end in its type: 16, or 32 if free-threaded."""
IS_FREE_THREADED = hasattr(sys, "_is_gil_enabled") and _HEADER == 32


class Offset(enum.IntEnum):
    """The bytes from the start of an object to a field."""

    TYPE = _HEADER - 8
    LENGTH = _HEADER
    NUMBER = _HEADER
    CELL_CONTENTS = _HEADER
    LIST_ITEMS = _HEADER + 8
    INSTANCE_BYTES = _HEADER + 16
    FUNCTION_CODE = _HEADER + 32
    TUPLE_ITEMS = tuple.__basicsize__
    ARRAY_DATA = _HEADER
    ARRAY_RANK = _HEADER + 8
    ARRAY_SHAPE = _HEADER + 16
    ARRAY_STRIDES = _HEADER + 24
    ARRAY_DTYPE = _HEADER + 40
    ARRAY_FLAGS = _HEADER + 48


WRITEABLE, WARN_ON_WRITE = 0x400, 1 << 31
"""Flags of an array. NumPy sets the second on the result of broadcasting."""


def field(address: int, offset: int) -> int:
    """For native code: the word that lies so many bytes into an object."""
    return cast(Words, address + offset)[0]


def layouts_match() -> bool:
    """Whether sample objects have their fields where `Offset` says. Pointers are followed last."""
    if sys.implementation.name != "cpython" or sys.byteorder != "little" or _HEADER not in (16, 32):
        return False

    def read(address: int, kind: Any = ctypes.c_int64) -> Any:
        return kind.from_address(address).value

    array = np.zeros((3, 5), np.int16)
    frozen = array.view()
    frozen.flags.writeable = False
    pair, items, cell = (array, frozen), [array], CellType(array)
    numbers = 1.5, 1.5 - 2j, np.True_, np.int8(-3), np.int64(7), np.float16(2), np.complex128(1j)
    if not (
        read(id(array) + Offset.TYPE) == id(np.ndarray)
        and read(id(array) + Offset.ARRAY_DATA) == array.ctypes.data
        and read(id(array) + Offset.ARRAY_RANK, ctypes.c_int32) == array.ndim
        and read(id(array) + Offset.ARRAY_DTYPE) == id(array.dtype)
        and read(id(array) + Offset.ARRAY_FLAGS, ctypes.c_int32) & WRITEABLE
        and not read(id(frozen) + Offset.ARRAY_FLAGS, ctypes.c_int32) & WRITEABLE
        and read(id(pair) + Offset.LENGTH) == len(pair)
        and read(id(pair) + Offset.TUPLE_ITEMS + 8) == id(frozen)
        and read(id(items) + Offset.LENGTH) == len(items)
        and read(id(cell) + Offset.CELL_CONTENTS) == id(array)
        and read(id(field) + Offset.FUNCTION_CODE) == id(field.__code__)
        and read(id(CellType) + Offset.INSTANCE_BYTES) == CellType.__basicsize__
        and all(
            ctypes.string_at(id(number) + Offset.NUMBER, np.asarray(number).nbytes)
            == np.asarray(number).tobytes()
            for number in numbers
        )
    ):
        return False
    return bool(
        read(read(id(items) + Offset.LIST_ITEMS)) == id(array)
        and read(read(id(array) + Offset.ARRAY_SHAPE) + 8) == array.shape[1]
        and read(read(id(array) + Offset.ARRAY_STRIDES)) == array.strides[0]
    )
