"""Lends device arrays to the library that their device has: NumPy's BLAS and LAPACK, or CuPy's."""

from __future__ import annotations

import functools
import importlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpukern.arrays import DeviceArray, to_device
from gpukern.arrays.memory import as_cupy, from_cupy
from gpukern.arrays.nesting import mapped
from gpukern.jit import devices
from gpukern.runtime import recording
from gpukern.runtime.device import Device
from gpukern.types import DType


def has_blas(device: Device, dtype: DType) -> bool:
    """Whether `multiply` can be used now. A recorder would not see its work."""
    if dtype.char not in "fdFD" or recording.active():
        return False
    return device.is_host or (device.ordinal >= 0 and _cupy_loads("cublas"))


def multiply(a: DeviceArray, b: DeviceArray, out: DeviceArray) -> None:
    """Writes a matrix product, with no copy of any array."""
    recording.require_memory((a._view, b._view))
    if recording.trackers.cell_contents:
        recording.announce_to_other_threads([(a._view, False), (b._view, False)])
    if out.device.is_host:
        np.matmul(_as_numpy(a), _as_numpy(b), _as_numpy(out))
        return
    cupy = importlib.import_module("cupy")
    with cupy.cuda.Device(out.device.ordinal), recording.lending([a._view, b._view, out._view]):
        cupy.matmul(as_cupy(a), as_cupy(b), out=as_cupy(out))


def call_lapack(name: str, *arrays: DeviceArray, **options: Any) -> Any:
    """Calls a function that the `linalg` of both NumPy and CuPy has."""
    device = arrays[0].device
    recording.leave(
        f"linalg.{name}, which a library computes,",
        "Call it outside the block.",
        [a._view for a in arrays],
    )
    if device.is_host:
        result = getattr(np.linalg, name)(*map(_as_numpy, arrays), **options)
        return mapped(lambda value: to_device(value, device), result)
    if device.ordinal < 0 or not _cupy_loads("cusolver"):
        raise NotImplementedError(
            f"linalg.{name} needs LAPACK or CuPy's solvers, and {devices.label(device)} has "
            f"neither. Call np.linalg.{name} on x.numpy(), or for many small matrices in a kernel"
        )
    cupy, cupyx = map(importlib.import_module, ("cupy", "cupyx"))
    with cupy.cuda.Device(device.ordinal), cupyx.errstate(linalg="raise"):
        result = getattr(cupy.linalg, name)(*map(as_cupy, arrays), **options)
        return mapped(lambda value: from_cupy(cupy.asarray(value)), result)


def _as_numpy(array: DeviceArray) -> NDArray[Any]:
    known = array._in_host()
    return array._view.as_numpy() if known is None else known


@functools.cache
def _cupy_loads(library: str) -> bool:
    """CuPy loads the vendor's libraries on demand, and they may not be installed."""
    try:
        importlib.import_module(f"cupy_backends.cuda.libs.{library}")
    except ImportError:
        return False
    return True
