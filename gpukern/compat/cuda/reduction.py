"""`cuda.reduce`."""

from typing import Any

from gpukern import language as gk
from gpukern.compat.dispatcher import jit
from gpukern.compat.memory import device_array, to_device
from gpukern.compat.streams import check_stream

_RUN = 32
"""The elements that one thread combines in one round."""


class Reduce:
    """Reduces a 1-d array with an associative and commutative function of two numbers.

    >>> import numpy as np
    >>> from gpukern.compat import cuda
    >>> int(cuda.reduce(lambda a, b: a + b)(np.arange(101), init=1000))
    6050
    """

    def __init__(self, functor: Any) -> None:
        combine = jit(functor, device=True)

        def shrink(source: Any, target: Any, init: Any, is_last: Any) -> None:
            start = gk.grid(1)
            if start < target.size:
                total = source[start]
                for index in range(start + target.size, source.size, target.size):
                    total = combine(total, source[index])
                target[start] = combine(total, init) if is_last else total

        self._shrink = jit(shrink)

    def __call__(
        self, arr: Any, size: int | None = None, res: Any = None, init: Any = 0, stream: Any = 0
    ) -> Any:
        """The result, or `None` if it is to be left in `res[0]`, on the device."""
        check_stream(stream)
        if arr.ndim != 1:
            raise TypeError("only support 1D array")
        values, init = to_device(arr[:size]), arr.dtype.type(init)
        if not values.size:
            return init
        while True:
            count = -(-values.size // _RUN)
            source, values = values, device_array(count, arr.dtype)
            self._shrink.forall(count)(source, values, init, count == 1)
            if count == 1:
                return values[0] if res is None else res[:1].copy_to_device(values)
