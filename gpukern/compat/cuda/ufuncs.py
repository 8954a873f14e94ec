"""`vectorize` and `guvectorize` with Numba's arguments and typing, over gpukern's own ufuncs."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from gpukern.arrays import DeviceArray
from gpukern.compat.dispatcher import NumbaDialect, numba_options
from gpukern.compat.memory import DeviceNDArray, as_cuda_array, is_cuda_array
from gpukern.compat.signatures import Prototype, read_signatures
from gpukern.compat.streams import check_stream, in_turn
from gpukern.jit.foreign import view_of

_SCALARS = int, float, complex, np.number
_Types = tuple[np.dtype[Any], ...]


class DeviceUfunc:
    """Gives device arrays if it is given any, and otherwise NumPy arrays."""

    def __init__(self, ufunc: Any) -> None:
        self._ufunc = ufunc
        self.__name__, self.__doc__ = ufunc.__name__, ufunc.__doc__

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Release 0.1 pickled the name of the dialect."""
        vars(self).update(state)
        definition = self._ufunc._definition
        if isinstance(definition.options.dialect, str):
            options = replace(definition.options, dialect=NumbaDialect())
            self._ufunc = type(self._ufunc)(replace(definition, options=options))

    def __call__(self, *args: Any, out: Any = None, stream: Any = 0) -> Any:
        check_stream(stream)
        outputs = () if out is None else tuple(out) if isinstance(out, list | tuple) else (out,)
        if outputs and len(args) > self._ufunc.nin:
            raise ValueError("cannot specify argument 'out' as both positional and keyword")
        inputs, rest = args[: self._ufunc.nin], args[self._ufunc.nin :]
        if len(inputs) == self._ufunc.nin:
            convert = _convert_host_arrays if self._ufunc.signature else _convert_scalars
            inputs = convert(inputs, self._input_types)
        with in_turn(stream):
            results = self._ufunc(*map(_as_gpukern, (*inputs, *rest, *outputs)))
        given = outputs or rest
        if len(given) == self._ufunc.nout:
            return given[0] if len(given) == 1 else given
        return _as_numba(results)

    @property
    def _input_types(self) -> list[_Types]:
        """Those of each signature, in the order in which they were declared."""
        return [tuple(each.inputs) for each in self._ufunc._definition.declared]

    def reduce(self, arg: Any, stream: Any = 0) -> Any:
        check_stream(stream)
        if arg.ndim != 1 or not arg.size:
            raise TypeError("reduce() takes a 1-d array that is not empty")
        with in_turn(stream):
            return np.asarray(self._ufunc.reduce(_as_gpukern(arg)))[()]


def _dtype(value: Any) -> np.dtype[Any]:
    view = None if isinstance(value, _SCALARS) else view_of(value)
    return view.dtype if view else np.asarray(value).dtype


def _convert_scalars(inputs: tuple[Any, ...], declared: list[_Types]) -> tuple[Any, ...]:
    """A ufunc's scalars take the types of the one signature that its arrays match, if one does."""
    given = tuple(map(_dtype, inputs))
    arrays = [at for at, value in enumerate(inputs) if not isinstance(value, _SCALARS)]
    matches = {types for types in declared if all(types[at] == given[at] for at in arrays)}
    if given in matches or len(matches) != 1:
        return inputs
    return tuple(
        value if at in arrays else np.array(value, dtype)[()]
        for at, (value, dtype) in enumerate(zip(inputs, matches.pop(), strict=True))
    )


def _convert_host_arrays(inputs: tuple[Any, ...], declared: list[_Types]) -> tuple[Any, ...]:
    """A gufunc's inputs are narrowed to the first signature that is no wider than they are."""
    given = tuple(map(_dtype, inputs))
    wanted = next((types for types in declared if all(map(np.can_cast, types, given))), None)
    if given in declared or wanted is None:
        return inputs
    return tuple(
        value if old == new or is_cuda_array(value) else np.asarray(value).astype(new)
        for value, old, new in zip(inputs, given, wanted, strict=True)
    )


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
    checks: bool | None = None,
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
