"""Loads functions written in the core's subset of Python, and lets them call CPython's C API."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any

from gpukern.cache import keys, store
from gpukern.core.subset import Int32, Library, Words, stack
from gpukern.drivers.host_code import load_host_code
from gpukern.host_llvm import compile_for, native_llvm

Object = int
"""The address of a Python object, which `id` gives."""


class python(Library):
    _Py_NoneStruct: Words
    PyExc_Exception: Words
    PyLong_Type: Words
    PyTuple_Type: Words
    Py_DecRef: Callable[[Object], None]
    Py_IncRef: Callable[[Object], None]
    PyContextVar_Get: Callable[[Object, Object, Words], Int32]
    PyDict_GetItemWithError: Callable[[Object, Object], Object]
    PyErr_Clear: Callable[[], None]
    PyErr_ExceptionMatches: Callable[[Object], Int32]
    PyErr_Occurred: Callable[[], Object]
    PyErr_SetInterruptEx: Callable[[Int32], Int32]
    PyEval_RestoreThread: Callable[[int], None]
    PyEval_SaveThread: Callable[[], int]
    PyGILState_Ensure: Callable[[], Int32]
    PyGILState_Release: Callable[[Int32], None]
    PyLong_AsLongLongAndOverflow: Callable[[Object, Words], int]
    PyLong_FromLongLong: Callable[[int], Object]
    PyObject_CallNoArgs: Callable[[Object], Object]
    PyObject_GetAttr: Callable[[Object, Object], Object]
    PyObject_RichCompareBool: Callable[[Object, Object, Int32], Int32]
    PyObject_Vectorcall: Callable[[Object, Words, int, Object], Object]
    PyOS_setsig: Callable[[Int32, object], int]
    PySequence_GetItem: Callable[[Object, int], Object]
    PySet_Contains: Callable[[Object, Object], Int32]
    PyThread_get_thread_ident: Callable[[], int]
    PyTuple_New: Callable[[int], Object]
    PyTuple_SetItem: Callable[[Object, int, Object], Int32]
    PyType_GetFlags: Callable[[Object], int]


def call_python(function: Object, first: int, second: int) -> int:
    """For native code with the GIL: calls a function on two ints. Gives 0, or -1 if it raises."""
    arguments = stack(int, 2)
    arguments[0] = python.PyLong_FromLongLong(first)
    arguments[1] = python.PyLong_FromLongLong(second)
    result = arguments[0] and arguments[1] and python.PyObject_Vectorcall(function, arguments, 2, 0)
    python.Py_DecRef(arguments[0])
    python.Py_DecRef(arguments[1])
    python.Py_DecRef(result)
    return 0 if result else -1


def compile_native(*functions: Callable[..., Any], level: int = 1) -> bytes:
    """An object file for this machine, with functions of this package and all that they use.

    `level` is that of LLVM's code generator. Zero compiles five times as fast, to slower code.
    """

    def make() -> bytes:
        from gpukern.core.translate import translate

        triple = native_llvm().get_process_triple()
        return compile_for(triple, translate(functions, triple), level)

    # Every key covers the package's files, so names are enough, and a hit translates nothing.
    names = [(function.__module__, function.__name__) for function in functions]
    return store.fetch(keys.key("native code", names, level), make)


def load_native(*functions: Callable[..., Any], level: int = 1) -> dict[Callable[..., Any], int]:
    """Loads what `compile_native` makes of functions, and gives the address of each.

    The code stays for good, because threads and Python objects may use it until the process ends.
    """
    # An embedded or Windows interpreter does not put its symbols where the linker looks.
    imports = {
        name: ctypes.addressof(ctypes.c_char.in_dll(ctypes.pythonapi, name))
        for name in python.__annotations__
    }
    symbols = {function: f"gk_{function.__name__}" for function in functions}
    code = load_host_code(compile_native(*functions, level=level), symbols.values(), imports)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(code))
    return {function: code.symbols[symbol] for function, symbol in symbols.items()}


def python_callable(address: int, parameters: int) -> Callable[..., int]:
    """A loaded function of so many words, which is called with the GIL and gives an `Int32`."""
    return ctypes.PYFUNCTYPE(ctypes.c_int32, *[ctypes.c_int64] * parameters)(address)


def address_of(function: Any) -> Any:
    """The address of a `ctypes` function, for a field of a table."""
    return ctypes.cast(function, ctypes.c_void_p).value
