"""Runs a call that no kernel covers, in NumPy or CuPy, on arrays that may be on a device."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpukern.arrays import DeviceArray
from gpukern.fusion.elementwise import is_compiled, is_number
from gpukern.fusion.memory import Array
from gpukern.fusion.nesting import leaves, mapped
from gpukern.jit import foreign, ordering, transfer
from gpukern.runtime.device import Device
from gpukern.runtime.views import Resident, View, view_of_numpy

_IN_CUPY = frozenset({"matmul", "dot", "einsum", "tensordot", "sort", "argsort", "cumsum"})
READ_ONLY = _IN_CUPY | {"argmax", "argmin", "concatenate", "stack", "getitem", "reshape", "outer"}
"""Functions that write to no operand, as long as they are not given `out`."""


def call(
    name: str, function: Callable[..., Any], args: Any, kwargs: Any, home: Device | None
) -> Any:
    """Arrays in the result are on `home`, and are views of the operands where NumPy's are."""
    if home is None or is_compiled(getattr(function, "__self__", function)):
        return function(*args, **kwargs)
    arrays = [leaf for leaf in leaves((args, kwargs)) if isinstance(leaf, np.ndarray | Resident)]
    if (
        home.ordinal >= 0
        and name in _IN_CUPY
        and "out" not in kwargs
        and all(isinstance(a, Resident) and a._view.dtype.kind != "V" for a in arrays)
    ):
        # CuPy loads cuBLAS on demand, and it may not be installed.
        with importlib.import_module("cupy").cuda.Device(home.ordinal), suppress(ImportError):
            operands, options = mapped(as_cupy, (args, kwargs))
            return from_cupy(function(*operands, **options))

    visits = {id(array): _Visit(array) for array in arrays if isinstance(array, Resident)}
    args, kwargs = mapped(lambda x: visits[id(x)].array if id(x) in visits else x, (args, kwargs))
    result = function(*args, **kwargs)
    if function is np.matmul:
        result = np.asanyarray(result)
    for visit in visits.values():
        visit.leave()

    def return_home(value: Any) -> Any:
        if type(value) is not np.ndarray or any(value is array for array in arrays):
            return value
        for visit in visits.values():
            if (view := visit.on_device(value)) is not None:
                return view
        if not is_number(value.dtype):
            return value
        return DeviceArray(ordering.copy(view_of_numpy(value), home, value.dtype))

    return mapped(return_home, result)


def from_cupy(array: Any) -> Array:
    view = foreign.view_of(array)
    assert view is not None
    return DeviceArray(view)


def as_cupy(value: Any) -> Any:
    return importlib.import_module("cupy").asarray(value) if isinstance(value, Resident) else value


class _Visit:
    """A device array as a NumPy array of the same layout: its own memory, or else a copy."""

    def __init__(self, original: Resident) -> None:
        self._original = original
        view = original._view
        start, end = view.span()
        self._before: NDArray[np.uint8] | None = None
        if view.device is None or view.device.is_host:
            self._bytes = view.span_in_host()
        else:
            self._bytes = transfer.to_host(_as_bytes(view, start, end))
            self._before = self._bytes.copy()
        self.array = view.over(self._bytes)
        self.array.flags.writeable = view.writable

    def leave(self) -> None:
        if self._before is not None and not np.array_equal(self._before, self._bytes):
            transfer.assign(self._original._view, view_of_numpy(self.array))

    def on_device(self, result: NDArray[Any]) -> Array | None:
        """The part of the original that a result is a view of, if it is one."""
        if result is self.array:
            return self._original
        if not np.may_share_memory(result, self._bytes):
            return None
        own, view = view_of_numpy(result), self._original._view
        address = view.address + own.address - view_of_numpy(self.array).address
        return DeviceArray(
            view._replace(address=address, shape=own.shape, strides=own.strides, dtype=own.dtype)
        )


def _as_bytes(view: View, start: int, end: int) -> View:
    return view._replace(address=start, shape=(end - start,), strides=(1,), dtype=np.dtype("u1"))
