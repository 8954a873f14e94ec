"""Lets an object hand its calls to a native function, past `__call__` and its dict of keywords.

That takes the vectorcall protocol, which only a class made through the C API can declare.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from ctypes import c_char_p, c_int, c_ssize_t, c_void_p, py_object
from typing import Any, TypeVar

from gpukern.core.subset import Words
from gpukern.drivers.native import Object, load_native, python
from gpukern.jit.layouts import Offset, field
from gpukern.locks import compiler_lock

Class = TypeVar("Class", bound=type)

_Tail = c_void_p * 2
"""What is added to each instance: the vectorcall function or null, and the callee of that."""
_MEMBERS, _SIZE_MEMBER, _READ_ONLY, _HAS_VECTORCALL = 72, 19, 1, 1 << 11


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
        function = _native()
    tail = _Tail.from_address(id(instance) + offset)
    tail[1] = id(callee)
    tail[0] = function


def call_callee(instance: Object, arguments: Words, count: int, names: Object) -> Object:
    """Native: the vectorcall function of a redirected instance, whose last word is its callee."""
    size = field(field(instance, Offset.TYPE), Offset.INSTANCE_BYTES)
    return python.PyObject_Vectorcall(field(instance, size - 8), arguments, count, names)


@functools.cache
def _native() -> int:
    return load_native(call_callee)[call_callee]
