"""Lets an object hand its calls to a native function, past `__call__` and its dict of keywords.

That takes the vectorcall protocol, which only a class made through the C API can declare.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from ctypes import c_char_p, c_int, c_ssize_t, c_void_p, py_object
from typing import Any, TypeVar

from gpukern.drivers.host_code import load_python_extension
from gpukern.locks import compiler_lock

Class = TypeVar("Class", bound=type)

_Tail = c_void_p * 2
"""What is added to each instance: the vectorcall function or null, and the callee of that."""
_MEMBERS, _SIZE_MEMBER, _READ_ONLY, _HAS_VECTORCALL = 72, 19, 1, 1 << 11

_TEXT = """
declare ptr @PyObject_Vectorcall(ptr, ptr, i64, ptr)
define ptr @call(ptr %self, ptr %arguments, i64 %count, ptr %names) {{
  %callee.at = getelementptr i8, ptr %self, i64 {offset}
  %callee = load ptr, ptr %callee.at
  %result = tail call ptr @PyObject_Vectorcall(ptr %callee, ptr %arguments, i64 %count, ptr %names)
  ret ptr %result
}}
"""


class Slot(ctypes.Structure):
    """A `PyType_Slot`."""

    _fields_ = (("number", c_int), ("value", c_void_p))


class _Member(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("type", c_int),
        ("offset", c_ssize_t),
        ("flags", c_int),
        ("doc", c_char_p),
    )


class _TypeSpec(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("sizes_and_flags", c_int * 3), ("slots", ctypes.POINTER(Slot)))


def redirectable(base: Class) -> Class:
    """A subclass of the same name, whose instances `redirect` accepts."""
    size = base.__basicsize__
    members = (_Member * 2)(_Member(b"__vectorcalloffset__", _SIZE_MEMBER, size, _READ_ONLY))
    slots = (Slot * 2)(Slot(_MEMBERS, ctypes.addressof(members)))
    name = f"{base.__module__}.{base.__name__}".encode()
    spec = _TypeSpec(name, (size + ctypes.sizeof(_Tail), 0, _HAS_VECTORCALL), slots)
    new_type = ctypes.PYFUNCTYPE(py_object, c_void_p, py_object)
    made: Class = new_type(("PyType_FromSpecWithBases", ctypes.pythonapi))(ctypes.byref(spec), base)
    made.__doc__ = base.__doc__
    made._spec = spec, members  # type: ignore[attr-defined]
    return made


def redirect(instance: object, callee: Callable[..., Any]) -> None:
    """Sends every later call of an instance to `callee`. The instance must keep that alive."""
    offset = type(instance).__basicsize__ - ctypes.sizeof(_Tail)
    with compiler_lock:
        function = _native(offset + ctypes.sizeof(c_void_p))
    tail = _Tail.from_address(id(instance) + offset)
    tail[1] = id(callee)
    tail[0] = function


@functools.cache
def _native(offset: int) -> int:
    return load_python_extension(_TEXT.format(offset=offset)).symbols["call"]
