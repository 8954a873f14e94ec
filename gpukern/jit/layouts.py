"""Where the native launcher finds the fields of CPython's and NumPy's objects."""

from __future__ import annotations

import ctypes
import enum
import sys
import sysconfig
from types import CellType
from typing import Any, cast

import numpy as np

from gpukern.core.subset import Words


class Offset(enum.IntEnum):
    """The bytes from the start of an object to a field."""

    TYPE = 8
    LENGTH = 16
    NUMBER = 16
    CELL_CONTENTS = 16
    LIST_ITEMS = 24
    INSTANCE_BYTES = 32
    TUPLE_ITEMS = tuple.__basicsize__
    ARRAY_DATA = 16
    ARRAY_RANK = 24
    ARRAY_SHAPE = 32
    ARRAY_STRIDES = 40
    ARRAY_DTYPE = 56
    ARRAY_FLAGS = 64


WRITEABLE, WARN_ON_WRITE = 0x400, 1 << 31
"""Flags of an array. NumPy sets the second on the result of broadcasting."""


def field(address: int, offset: int) -> int:
    """For native code: the word that lies so many bytes into an object."""
    return cast(Words, address + offset)[0]


def layouts_match() -> bool:
    """Whether sample objects have their fields where `Offset` says. Pointers are followed last."""
    if (
        sys.implementation.name != "cpython"
        or sys.byteorder != "little"
        or object.__basicsize__ != 16
        or sysconfig.get_config_var("Py_GIL_DISABLED")
    ):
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
