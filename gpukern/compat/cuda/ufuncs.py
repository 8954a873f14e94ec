"""`vectorize` and `guvectorize` with Numba's arguments and typing, over gpukern's own ufuncs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from gpukern.arrays import DeviceArray
from gpukern.compat.dispatcher import numba_options
from gpukern.compat.memory import DeviceNDArray, as_cuda_array
from gpukern.compat.signatures import Prototype, read_signatures
from gpukern.compat.streams import check_stream


class DeviceUfunc:
    """Gives device arrays if it is given any, and otherwise NumPy arrays."""

    def __init__(self, ufunc: Any) -> None:
        self._ufunc = ufunc
        self.__name__, self.__doc__ = ufunc.__name__, ufunc.__doc__

    def __call__(self, *args: Any, out: Any = None, stream: Any = 0) -> Any:
        check_stream(stream)
        outputs = () if out is None else tuple(out) if isinstance(out, list | tuple) else (out,)
        if outputs and len(args) > self._ufunc.nin:
            raise ValueError("cannot specify argument 'out' as both positional and keyword")
        results = self._ufunc(*map(_as_gpukern, (*args, *outputs)))
        given = outputs or args[self._ufunc.nin :]
        if len(given) == self._ufunc.nout:
            return given[0] if len(given) == 1 else given
        return _as_numba(results)

    def reduce(self, arg: Any, stream: Any = 0) -> Any:
        check_stream(stream)
        if arg.ndim != 1 or not arg.size:
            raise TypeError("reduce() takes a 1-d array that is not empty")
        return np.asarray(self._ufunc.reduce(_as_gpukern(arg)))[()]


def _as_gpukern(value: Any) -> Any:
    return DeviceArray(value._view) if isinstance(value, DeviceNDArray) else value


def _as_numba(result: Any) -> Any:
    if isinstance(result, tuple):
        return tuple(map(_as_numba, result))
    return as_cuda_array(result) if isinstance(result, DeviceArray) else result


def vectorize(
    signatures: Any = None, target: str = "cuda", **options: Any
) -> Callable[[Any], DeviceUfunc]:
    """
    >>> import numpy as np
    >>> from gpukern.compat import cuda
    >>> @cuda.vectorize(["int64(uint8, uint8)"])
    ... def product(a, b):
    ...     return a * b
    >>> product(np.uint8([2, 200]), np.uint8(100)).tolist()
    [200, 20000]
    """
    if signatures is None or (callable(signatures) and not hasattr(signatures, "args")):
        raise TypeError("vectorize needs a list of signatures, such as ['float32(float32)']")
    return _decorator(None, read_signatures(signatures), target, **options)


def guvectorize(
    signatures: Any, layout: str, target: str = "cuda", **options: Any
) -> Callable[[Any], DeviceUfunc]:
    """
    >>> import numpy as np
    >>> from gpukern.compat import cuda
    >>> @cuda.guvectorize(["void(int64[:], int64[:])"], "(n)->()")
    ... def last(row, out):
    ...     out[0] = row[-1]
    >>> last(np.arange(6).reshape(2, 3)).tolist()
    [2, 5]
    """
    prototypes = read_signatures(signatures)
    for each in prototypes:
        if each.result:
            raise TypeError(
                f"guvectorized functions cannot return values: signature {each} "
                f"specifies {each.result} return type"
            )
    return _decorator(layout, prototypes, target, **options)


def _decorator(
    layout: str | None,
    prototypes: tuple[Prototype, ...],
    target: str,
    *,
    checks: bool = True,
    fastmath: object = False,
    identity: Any = None,
    nopython: bool = True,
    cache: bool = True,
    **unknown: object,
) -> Callable[[Any], DeviceUfunc]:
    from gpukern.ufunc.decorators import decorator
    from gpukern.ufunc.layout import parse_layout

    if unknown:
        raise TypeError(f"The following target options are not supported: {', '.join(unknown)}")
    if layout is not None and not nopython:
        raise TypeError("nopython flag must be True")
    if target not in ("cuda", "roc"):
        raise ValueError(f"the target must be 'cuda' or 'roc', not {target!r}")
    cores = None if layout is None else parse_layout(layout)
    options = numba_options(checks, fastmath)
    decorate = decorator(cores, [*map(str, prototypes)], options, identity=identity)
    return lambda function: DeviceUfunc(decorate(getattr(function, "py_func", function)))
