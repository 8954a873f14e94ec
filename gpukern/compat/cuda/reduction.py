"""`cuda.reduce`."""

import functools
from typing import Any

from gpukern.arrays import DeviceArray
from gpukern.compat.dispatcher import jit, numba_options
from gpukern.compat.memory import to_device
from gpukern.compat.outside import passing_device_arrays
from gpukern.compat.streams import check_stream


class Reduce:
    """Reduces a 1-d array with an associative and commutative function of two numbers.

    >>> import numpy as np
    >>> from gpukern.compat import cuda
    >>> int(cuda.reduce(lambda a, b: a + b)(np.arange(101), init=1000))
    6050
    """

    def __init__(self, functor: Any) -> None:
        self._combine = jit(functor, device=True)

    @functools.cached_property
    def _reducer(self) -> Any:
        from gpukern.algorithms.reduce import Reducer

        function, options = self._combine.frozen, numba_options()
        return Reducer(function, options, cache=True, captured=passing_device_arrays(function)[1])

    def __call__(
        self, arr: Any, size: int | None = None, res: Any = None, init: Any = 0, stream: Any = 0
    ) -> Any:
        """The result, or `None` if it is to be left in `res[0]`, on the device."""
        check_stream(stream)
        if arr.ndim != 1:
            raise TypeError("only support 1D array")
        values, init = DeviceArray(to_device(arr[:size])._view), arr.dtype.type(init)
        if not values.size:
            return init
        total = self._reducer.reduce(values, (0,), init, values.device, keepdims=True)
        return total[0] if res is None else res[:1].copy_to_device(total)
