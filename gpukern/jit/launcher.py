"""Builds the native launcher of `launcher.ll`, once it has checked the layouts which that reads."""

from __future__ import annotations

import ctypes
import enum
import functools
import string
import sys
import sysconfig
from collections.abc import Callable
from types import CellType
from typing import Any

import numpy as np

from gpukern.drivers.host_code import load_python_extension, packaged_text
from gpukern.locks import compiler_lock
from gpukern.runtime.device import NativeEntry
from gpukern.signature import HEADER_WORDS


class Register(enum.IntEnum):
    """Where each region of the launcher's registers begins."""

    FRAME = 0
    NAMES = 320
    QUEUE = 321
    ARGUMENTS = 322  # then whatever the steps need, in order
    OWNED = 832
    END = 1024


class Offset(enum.IntEnum):
    """The bytes from the start of an object to a field."""

    TYPE = 8
    LENGTH = 16
    NUMBER = 16
    CELL_CONTENTS = 16
    LIST_ITEMS = 24
    TUPLE_ITEMS = tuple.__basicsize__
    BYTES_DATA = bytes.__basicsize__ - 1
    ARRAY_DATA = 16
    ARRAY_RANK = 24
    ARRAY_SHAPE = 32
    ARRAY_STRIDES = 40
    ARRAY_DTYPE = 56
    ARRAY_FLAGS = 64


WRITEABLE, WARN_ON_WRITE = 0x400, 1 << 31
_ONE_ARGUMENT, _FASTCALL_WITH_KEYWORDS = 0x08, 0x82


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


class Launcher:
    def __init__(self) -> None:
        self.steps = load_python_extension(launcher_text()).symbols
        """The address of each step, by name."""
        self._launch = _MethodDef(b"launch", self.steps["launch"], _FASTCALL_WITH_KEYWORDS)
        method_new = ctypes.cast(ctypes.pythonapi.PyMethod_New, ctypes.c_void_p)
        self._configure = _MethodDef(b"configure", method_new, _ONE_ARGUMENT)
        # Built-in functions point at their definitions until the very end of the process.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))

    def bind(self, table: list[Any]) -> tuple[Callable[..., None], Callable[[object], Any]]:
        """Built-in functions for a table: `launch(configuration, ...)`, and `configure`, which
        binds that first argument sooner than a call of `MethodType` would.
        """
        arguments = ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
        new = ctypes.PYFUNCTYPE(ctypes.py_object, *arguments)(
            ("PyCFunction_NewEx", ctypes.pythonapi)
        )
        launch = new(ctypes.addressof(self._launch), table, None)
        return launch, new(ctypes.addressof(self._configure), launch, None)


def the_launcher() -> Launcher | None:
    """`None` in an interpreter whose objects it could not read."""
    if is_built():
        return _build()
    with compiler_lock:
        return _build()


def is_built() -> bool:
    return _build.cache_info().currsize > 0


def launcher_text() -> str:
    text = "".join(packaged_text(__package__, f"launcher{part}.ll") for part in ("", "_objects"))
    return string.Template(text).substitute(
        {
            name: int(value)
            for kind in (Register, Offset)
            for name, value in kind.__members__.items()
        },
        REGISTERS=int(Register.END),
        HEADER_BYTES=8 * HEADER_WORDS,
        DECLINED=NativeEntry.DECLINED,
        WRITEABLE=WRITEABLE,
    )


@functools.cache
def _build() -> Launcher | None:
    return Launcher() if layouts_match() else None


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
    pair, items, cell, text = (array, frozen), [array], CellType(array), b"8 bytes."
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
        and ctypes.string_at(id(text) + Offset.BYTES_DATA, len(text)) == text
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
