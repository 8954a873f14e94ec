"""Builds the native launcher of `steps.py`, and makes built-in functions of it."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from typing import Any

from gpukern.jit.layouts import layouts_match
from gpukern.locks import compiler_lock

_ONE_ARGUMENT, _FASTCALL_WITH_KEYWORDS = 0x08, 0x82


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


class Launcher:
    """The compiled launcher and its steps. There is one, which `the_launcher` gives."""

    def __init__(self) -> None:
        from gpukern.drivers.native import load_native
        from gpukern.jit.steps import STEPS, launch

        self.addresses = load_native(launch, *STEPS)
        self._launch = _MethodDef(b"launch", self.addresses[launch], _FASTCALL_WITH_KEYWORDS)
        method_new = ctypes.cast(ctypes.pythonapi.PyMethod_New, ctypes.c_void_p)
        self._configure = _MethodDef(b"configure", method_new, _ONE_ARGUMENT)
        # Built-in functions point at their definitions until the very end of the process.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))

    def bind(self, table: list[Any]) -> tuple[Callable[..., None], Callable[[object], Any]]:
        """Gives two built-in functions for a table such as `steps.launch` takes.

        The first is `launch(configuration, *arguments)`. The second binds a configuration to it,
        sooner than a call of `MethodType` would.
        """
        arguments = ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
        new = ctypes.PYFUNCTYPE(ctypes.py_object, *arguments)(
            ("PyCFunction_NewEx", ctypes.pythonapi)
        )
        launch = new(ctypes.addressof(self._launch), table, None)
        return launch, new(ctypes.addressof(self._configure), launch, None)


def the_launcher() -> Launcher | None:
    """Builds the launcher once. Gives `None` in an interpreter whose objects it could not read."""
    if is_built():
        return _build()
    with compiler_lock:
        return _build()


def is_built() -> bool:
    return _build.cache_info().currsize > 0


@functools.cache
def _build() -> Launcher | None:
    return Launcher() if layouts_match() else None
