"""Reads and makes DLPack capsules. NumPy's own reader knows neither GPUs nor bfloat16."""

from __future__ import annotations

import ctypes
import enum
from typing import Any, NamedTuple

import numpy as np

from gpukern.runtime import recording
from gpukern.runtime.views import View, c_strides
from gpukern.types import BFLOAT16


class DeviceType(enum.IntEnum):
    """The kinds of DLPack device that gpukern can reach."""

    CPU = 1
    CUDA = 2
    CUDA_HOST = 3
    ROCM = 10
    ROCM_HOST = 11
    CUDA_MANAGED = 13


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device_type", ctypes.c_int32),
        ("ordinal", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("context", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


class _ExchangeAPI(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("previous", ctypes.c_void_p),
        ("of_managed_tensors", ctypes.c_void_p * 3),
        ("dltensor_from_py_object_no_sync", ctypes.c_void_p),
    )


class Describer(NamedTuple):
    """A library's C function that fills in a `DLTensor` for one of its arrays, with no capsule."""

    function: int
    device: int
    """With `form`, what it gave for an example: the second and third words of the `DLTensor`."""
    form: int


_READ_ONLY, _COPIED = 1, 2
_KINDS = {0: "int", 1: "uint", 2: "float", 5: "complex"}
_BFLOAT, _BOOL = 4, 6

_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def import_view(exporter: Any, stream: int | None = None) -> View:
    """The exporter's memory, with no device filled in. On a GPU it is ready on `stream`.

    The capsule stays unconsumed, so it frees the tensor itself when the view goes.
    """
    options = {} if stream is None else {"stream": stream}
    try:
        capsule = exporter.__dlpack__(max_version=(1, 0), **options)
    except TypeError:
        capsule = exporter.__dlpack__(**options)
    tensor, flags = _open(capsule)
    dtype = _dtype(tensor)
    shape = tuple(tensor.shape[: tensor.ndim])
    if tensor.strides:
        strides = tuple(stride * dtype.itemsize for stride in tensor.strides[: tensor.ndim])
    else:
        strides = c_strides(shape, dtype.itemsize)
    writable = not flags & (_READ_ONLY | _COPIED)
    return View(None, tensor.data + tensor.byte_offset, shape, strides, dtype, writable, capsule)


def export_view(
    view: View, kind: DeviceType, ordinal: int, max_version: tuple[int, int] | None
) -> Any:
    """A capsule for a view. NumPy makes it, never reading the memory, and manages its life."""
    recording.announce_export(view)
    array = view.over(view.span_in_host())
    if max_version and max_version >= (1, 0):  # Earlier versions have no such flag.
        array.flags.writeable = view.writable
    is_bfloat = view.dtype.name == BFLOAT16.name
    capsule = (array.view(np.uint16) if is_bfloat else array).__dlpack__(
        **({"max_version": max_version} if max_version else {})  # type: ignore[arg-type]
    )
    tensor, _ = _open(capsule)
    tensor.device_type, tensor.ordinal = kind, ordinal
    if is_bfloat:
        tensor.code = _BFLOAT
    return capsule


def describer(example: object) -> Describer | None:
    """That of an array's class, if it has DLPack's exchange API. Its strides are never null."""
    capsule = getattr(type(example), "__dlpack_c_exchange_api__", None)
    if type(capsule).__name__ != "PyCapsule" or (name := _name(capsule)) != b"dlpack_exchange_api":
        return None
    api = _ExchangeAPI.from_address(_pointer(capsule, name))
    if api.major != 1 or not (function := api.dltensor_from_py_object_no_sync):
        return None
    words = (ctypes.c_int64 * (ctypes.sizeof(_Tensor) // 8))()
    ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_void_p)(function)(example, words)
    return Describer(function, words[1], words[2])


def _open(capsule: object) -> tuple[_Tensor, int]:
    name = _name(capsule)
    if name == b"dltensor":
        return _Tensor.from_address(_pointer(capsule, name)), 0
    if name == b"dltensor_versioned":
        versioned = _Versioned.from_address(_pointer(capsule, name))
        if versioned.major == 1:
            return versioned.tensor, versioned.flags
    raise TypeError("its __dlpack__ gave no unused capsule of DLPack version 0 or 1")


def _dtype(tensor: _Tensor) -> np.dtype[Any]:
    code, bits = tensor.code, tensor.bits
    if tensor.lanes == 1:
        if (code, bits) == (_BFLOAT, 16):
            return BFLOAT16.dtype
        if (code, bits) == (_BOOL, 8):
            return np.dtype(np.bool_)
        if code in _KINDS:
            return np.dtype(f"{_KINDS[code]}{bits}")
    raise TypeError(f"kernels do not support DLPack type {code} of {tensor.lanes} x {bits} bits")
