"""Makes a real `np.ufunc` with one loop, through NumPy's public C API."""

from __future__ import annotations

import ctypes
import enum
import functools
import gc
from collections.abc import Sequence
from ctypes import PYFUNCTYPE, c_char_p, c_int, c_void_p, py_object
from typing import Any

import numpy as np

from gpukern.types import DType
from gpukern.ufunc.layout import Layout
from gpukern.ufunc.vectorcall import Slot

_NEW_UFUNC, _ADD_LOOP, _ADD_PROMOTER = 31, 43, 44  # positions in the table of the API
_NO_IDENTITY = -1
_STRIDED_LOOP = 5
_PROMOTER_NAME = b"numpy._ufunc_promoter"

_Promoter = PYFUNCTYPE(c_int, c_void_p, c_void_p, c_void_p, ctypes.POINTER(c_void_p))


class Flags(enum.IntFlag):
    NEEDS_GIL = 1
    NO_FLOATING_POINT_ERRORS = 2
    REORDERABLE = 8


class UfuncHead(ctypes.Structure):
    """The start of a `PyUFuncObject`."""

    _fields_ = (
        ("object", ctypes.c_byte * object.__basicsize__),
        ("counts", c_int * 4),
        ("functions", c_void_p),
        ("data", c_void_p),
        ("types_count", c_int * 2),
        ("name_types_doc_memory", c_void_p * 4),
        ("owned", c_void_p),
    )


class _MethodSpec(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("nin", c_int),
        ("nout", c_int),
        ("casting", c_int),
        ("flags", c_int),
        ("dtypes", ctypes.POINTER(py_object)),
        ("slots", ctypes.POINTER(Slot)),
    )


def new_ufunc(
    name: str,
    layout: Layout | None,
    dtypes: Sequence[DType],
    nin: int,
    flags: Flags,
    loop: int,
    data: int,
    owner: object,
) -> np.ufunc:
    """`loop` is a `PyArrayMethod_StridedLoop`. It finds `data` in the ufunc, which keeps `owner`.

    Every call is promoted to `dtypes`, so NumPy checks and makes the casts.
    """
    classes: list[Any] = [type(dtype) for dtype in dtypes]
    nout, title = len(dtypes) - nin, name.encode()
    numbers, texts = [c_int] * 4, [c_char_p, c_char_p, c_int, c_char_p]
    ufunc: np.ufunc = _function(_NEW_UFUNC, py_object, *[c_void_p] * 3, *numbers, *texts)(
        None,
        data,
        None,
        0,
        nin,
        nout,
        _NO_IDENTITY,
        title,
        None,
        0,
        layout and str(layout).encode(),
    )

    def promote(_ufunc: int, _given: int, _fixed: int, promoted: Any) -> int:
        for position, each in enumerate(classes):
            promoted[position] = _new_reference(each)
        return 0

    promoter = _Promoter(promote)
    UfuncHead.from_address(id(ufunc)).owned = _new_reference((owner, title, promoter))
    if not gc.is_tracked(ufunc):
        ctypes.pythonapi.PyObject_GC_Track(py_object(ufunc))

    slots = (Slot * 2)(Slot(_STRIDED_LOOP, loop))
    spec = _MethodSpec(title, nin, nout, 0, flags, (py_object * len(classes))(*classes), slots)
    _function(_ADD_LOOP, c_int, py_object, c_void_p)(ufunc, ctypes.byref(spec))
    new_capsule = PYFUNCTYPE(py_object, _Promoter, c_char_p, c_void_p)
    capsule = new_capsule(("PyCapsule_New", ctypes.pythonapi))(promoter, _PROMOTER_NAME, None)
    _function(_ADD_PROMOTER, c_int, *[py_object] * 3)(ufunc, (None,) * len(classes), capsule)
    return ufunc


def _new_reference(value: object) -> int:
    ctypes.pythonapi.Py_IncRef(py_object(value))
    return id(value)


@functools.cache
def _function(position: int, result: Any, *parameters: Any) -> Any:
    capsule = np._core._multiarray_umath._UFUNC_API  # type: ignore[attr-defined]
    pointer = PYFUNCTYPE(ctypes.POINTER(c_void_p), py_object, c_char_p)
    table = pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, None)
    return PYFUNCTYPE(result, *parameters)(table[position])
