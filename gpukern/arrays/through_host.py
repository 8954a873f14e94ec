"""Has NumPy make a call on arrays that may be on a device."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpukern.arrays.array import DeviceArray
from gpukern.arrays.nesting import leaves, mapped
from gpukern.jit import transfer
from gpukern.runtime.device import Device
from gpukern.runtime.views import Resident, view_of_numpy
from gpukern.types import is_number


def call_on_host(function: Callable[..., Any], args: Any, kwargs: Any, home: Device | None) -> Any:
    """Calls with NumPy arrays in place of device arrays, and copies back what the call changed.

    Arrays in the result are on `home`, and are views of the operands where NumPy's are.
    """
    if home is None:
        return function(*args, **kwargs)
    arrays = [leaf for leaf in leaves((args, kwargs)) if isinstance(leaf, np.ndarray | Resident)]
    mirrors = {id(array): _Mirror(array) for array in arrays if isinstance(array, Resident)}
    args, kwargs = mapped(lambda x: mirrors[id(x)].array if id(x) in mirrors else x, (args, kwargs))
    result = function(*args, **kwargs)
    for mirror in mirrors.values():
        mirror.write_back()

    def on_device(value: Any) -> Any:
        if type(value) is not np.ndarray or any(value is array for array in arrays):
            return value
        for mirror in mirrors.values():
            if (part := mirror.part_for(value)) is not None:
                return part
        if not is_number(value.dtype):
            return value
        return DeviceArray(transfer.copy(view_of_numpy(value), home, value.dtype, "K"))

    return mapped(on_device, result)


class _Mirror:
    """A device array as a NumPy array of the same layout: its own memory, or else a copy."""

    def __init__(self, original: Resident) -> None:
        self._original = original
        view = original._view
        self._before: NDArray[np.uint8] | None = None
        if view.device is None or view.device.is_host:
            self._bytes = view.span_in_host()
        else:
            self._bytes = transfer.to_host(transfer.spanned_bytes(view))
            self._before = self._bytes.copy()
        self.array = view.over(self._bytes)
        self.array.flags.writeable = view.writable

    def write_back(self) -> None:
        if self._before is not None and not np.array_equal(self._before, self._bytes):
            transfer.assign(self._original._view, view_of_numpy(self.array))

    def part_for(self, result: NDArray[Any]) -> Resident | None:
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
