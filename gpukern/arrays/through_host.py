"""Has NumPy make a call on arrays that may be on a device."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from gpukern.arrays.array import DeviceArray
from gpukern.arrays.mirrors import Mirrors
from gpukern.arrays.nesting import leaves, mapped
from gpukern.jit import transfer
from gpukern.runtime.device import Device
from gpukern.runtime.views import Resident, view_of_numpy
from gpukern.types import is_number


def call_on_host(
    function: Callable[..., Any],
    args: Any,
    kwargs: Any,
    home: Device | None,
    mirrors: Mirrors | None = None,
) -> Any:
    """Calls with NumPy arrays in place of device arrays, and copies back what the call changed.

    Arrays in the result are on `home`, and are views of the operands where NumPy's are. A caller
    that passes its `mirrors` can follow later writes through any other result, such as an iterator.
    """
    if home is None:
        return function(*args, **kwargs)
    mirrors = mirrors or Mirrors()
    arrays = [leaf for leaf in leaves((args, kwargs)) if isinstance(leaf, np.ndarray | Resident)]
    used = {id(x): mirrors.of(x._view) for x in arrays if isinstance(x, Resident)}
    on_host = {key: mirror.array() for key, mirror in used.items()}
    originals = {id(on_host.get(id(array), array)): array for array in arrays}
    args, kwargs = mapped(lambda x: on_host.get(id(x), x), (args, kwargs))
    result = function(*args, **kwargs)
    for mirror in used.values():
        mirror.write_back()

    def on_device(value: Any) -> Any:
        if id(value) in originals:
            return originals[id(value)]
        if part := mirrors.part_for(value):
            return DeviceArray(part)
        if type(value) is not np.ndarray or not is_number(value.dtype):
            return value
        return DeviceArray(transfer.copy(view_of_numpy(value), home, value.dtype, "K"))

    return mapped(on_device, result)
