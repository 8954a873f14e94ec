"""`jit`, and the object that it makes: a kernel if it is launched, a helper if it is called."""

from __future__ import annotations

import enum
import functools
import pickle
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from types import FunctionType
from typing import Any, NoReturn, cast

import numpy as np

from gpukern.compat.memory import ArgumentHint, as_host_array
from gpukern.compat.outside import freeze, passing_device_arrays
from gpukern.compat.refusals import UnsupportedError
from gpukern.compat.signatures import (
    DeclaredType,
    Prototype,
    is_signature,
    is_type,
    read_signatures,
)
from gpukern.compat.streams import Stream, check_stream
from gpukern.jit import devices
from gpukern.jit.foreign import view_of
from gpukern.jit.kernel import Kernel, Launch
from gpukern.language.functions import remember_source
from gpukern.runtime.device import Device
from gpukern.runtime.recording import Recorded
from gpukern.signature import Options
from gpukern.types import FLOAT64, Complex, Record, element_of

_FORALL_THREADS = 256
_HINTS = (
    "argtypes boundscheck cache error_model forceinline inline launch_bounds lineinfo lto "
    "max_registers nogil nopython opt parallel shared_memory_carveout"
)
"""Options that tune NVIDIA's tools or Numba's, and have no counterpart here."""
_NUMBERS = bool, int, float, complex, np.number, np.bool_


DEFAULTS = {"checks": True}
"""`install` sets these, for the functions that are decorated after it."""


@dataclass(frozen=True)
class NumbaDialect:
    """Pickles name this class, so it must keep its name and its module."""

    def load(self) -> Any:
        from gpukern.compat.dialect import NUMBA

        return NUMBA


def numba_options(
    checks: bool | None = None, fastmath: object = False, debug: bool = False
) -> Options:
    checks = DEFAULTS["checks"] if checks is None else checks
    return Options(checks, fastmath is True, FLOAT64, NumbaDialect(), bool(debug))


def jit(
    func_or_sig: Any = None,
    device: bool = False,
    *,
    fastmath: object = False,
    debug: bool = False,
    checks: bool | None = None,
    link: Sequence[object] = (),
    extensions: Sequence[object] = (),
    **hints: object,
) -> Any:
    """Numba's decorator, with or without signatures. `checks=False` drops the implicit checks.

    >>> import numpy as np
    >>> from gpukern.compat import cuda
    >>> @cuda.jit("void(uint8[:], int64[:])")
    ... def square(a, out):
    ...     i = cuda.grid(1)
    ...     out[i] = a[i] * a[i]
    >>> out = np.zeros(2, np.int64)
    >>> square[1, 2](np.uint8([3, 200]), out)
    >>> out.tolist()
    [9, 40000]
    """
    if link:
        raise NotImplementedError("jit(link=...) links CUDA C or PTX, which is not portable")
    if extensions:
        raise NotImplementedError("jit(extensions=...) is Numba's extension API: not supported")
    if unknown := hints.keys() - _HINTS.split():
        raise TypeError(f"jit() got an unexpected keyword argument '{min(unknown)}'")
    is_bare = not (func_or_sig is None or is_signature(func_or_sig) or type(func_or_sig) is list)
    prototypes = read_signatures(None if is_bare else func_or_sig)
    if not device and any(each.result for each in prototypes):
        raise TypeError("CUDA kernel must have void return type.")

    def decorate(given: Any) -> Dispatcher:
        function: object = getattr(given, "py_func", given)
        if not isinstance(function, FunctionType):
            raise TypeError(f"jit needs a Python function, not {type(function).__name__}")
        options = numba_options(checks, fastmath, debug)
        return Dispatcher(function, prototypes, options, device)

    return decorate(func_or_sig) if is_bare else decorate


class Dispatcher:
    """A jitted function. As in Numba, it keeps the globals that it saw when it was compiled."""

    __name__: str
    __qualname__: str

    def __init__(
        self,
        function: FunctionType,
        prototypes: tuple[Prototype, ...],
        options: Options,
        is_device: bool = False,
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        remember_source(function)
        self.py_func = function
        self.specializations: dict[object, Dispatcher] = {}
        self._prototypes = prototypes
        self._options = options
        self._is_device = is_device
        self._frozen: Any = freeze(function) if prototypes else None
        self._kernels: dict[tuple[DeclaredType, ...], tuple[Kernel, tuple[object, ...]]] = {}

    def __repr__(self) -> str:
        return f"<gpukern.compat function {self.__qualname__}>"

    @property
    def frozen(self) -> Any:
        """What a kernel that calls this one compiles."""
        self._frozen = self._frozen or freeze(self.py_func)
        return self._frozen

    @property
    def overloads(self) -> Mapping[tuple[DeclaredType, ...], TypedFunction]:
        return _OverloadsByTypes({types: TypedFunction(self, types) for types in self.signatures})

    @property
    def signatures(self) -> list[tuple[DeclaredType, ...]]:
        """The types of the arguments that were declared, or else that it has been launched with."""
        return [each.parameters for each in self._prototypes] or list(self._kernels)

    @property
    def specialized(self) -> bool:
        return len(self._prototypes) == 1

    @property
    def declarations(self) -> tuple[Any, ...]:
        """The signatures, in the form in which the front end converts the numbers of a call."""
        return tuple(
            (_number_type(each.result), tuple(map(_number_type, each.parameters)))
            for each in self._prototypes
        )

    def __call__(self, *args: object, **kwargs: object) -> NoReturn:
        raise ValueError(
            "Kernel launch configuration was not specified. Use the syntax: "
            f"{self.__name__}[blockspergrid, threadsperblock](...)"
        )

    def __getitem__(self, configuration: Any) -> Launch:
        if not isinstance(configuration, tuple) or not 2 <= len(configuration) <= 4:
            raise ValueError("must specify at least the griddim and blockdim")
        return self.configure(*configuration)

    __iter__ = None

    def configure(self, griddim: Any, blockdim: Any, stream: Any = 0, sharedmem: int = 0) -> Launch:
        if self._is_device:
            raise RuntimeError("Cannot compile a device function as a kernel")
        check_stream(stream)
        return Configured(
            self, _triple("griddim", griddim), _triple("blockdim", blockdim), sharedmem, stream
        )

    def forall(self, ntasks: int, tpb: int = 0, stream: Any = 0, sharedmem: int = 0) -> Launch:
        """A launch of at least `ntasks` threads, so the kernel still needs its guard."""
        if ntasks < 0:
            raise ValueError(f"Can't create ForAll with negative task count: {ntasks}")
        if not ntasks:
            return lambda *_: None
        threads = tpb or _FORALL_THREADS
        return self.configure(-(-ntasks // threads), threads, stream, sharedmem)

    def specialize(self, *args: object) -> Dispatcher:
        """The same function, for arguments like these, or of these types, only."""
        if self.specialized:
            raise RuntimeError("Dispatcher already specialized")
        key: tuple[object, ...] = args
        if args and all(map(is_type, args)):
            (prototype,) = read_signatures(args)
        else:
            key = prototype = Prototype(None, tuple(_type_of(_argument(each)) for each in args))
        made = Dispatcher(self.py_func, (prototype,), self._options)
        return self.specializations.setdefault(key, made)

    def __reduce__(self) -> str | tuple[Any, ...]:
        from gpukern.jit.pickling import is_importable, with_source

        if is_importable(self):
            return self.__qualname__
        contents = self.py_func, self._prototypes, self._options, self._is_device
        return restore_dispatcher, with_source(contents)

    def _launch(self, launch: Configured, *args: Any) -> None:
        values = [_argument(each) for each in args]
        given = tuple(map(_type_of, values))
        if self._prototypes:
            given = self._choose(given)
            values = list(map(_convert, values, given))
        if given not in self._kernels:
            frozen = self.frozen if self._prototypes else freeze(self.py_func)
            function, arrays = passing_device_arrays(frozen)
            self._kernels[given] = Kernel(function, "auto", self._options, cache=True), arrays
        kernel, arrays = self._kernels[given]
        stream = _stream_for(launch.stream, (*values, *arrays))
        configuration = launch.griddim, launch.blockdim, stream, launch.sharedmem
        kernel[configuration](*((tuple(values), arrays) if arrays else values))

    def _choose(self, given: tuple[DeclaredType, ...]) -> tuple[DeclaredType, ...]:
        if any(each.parameters == given for each in self._prototypes):
            return given
        fitting = [each.parameters for each in self._prototypes if _fits(given, each.parameters)]
        # With one signature Numba takes an array's bits as they come. That is harmless, and relied
        # on, where only the sign of an integer differs.
        only, *others = (each.parameters for each in self._prototypes)
        if not others and _fits([*map(_unsigned, given)], [*map(_unsigned, only)]):
            return only
        if not fitting:
            raise TypeError(
                f"No matching definition for argument type(s) {', '.join(map(str, given))}; "
                f"{self.__name__} is declared as {' or '.join(map(str, self._prototypes))}"
            )
        best, *rest = sorted(fitting, key=lambda wanted: _cost(given, wanted))
        if rest and _cost(given, rest[0]) == _cost(given, best):
            raise TypeError(
                f"Ambiguous overloading for {self.__name__}({', '.join(map(str, given))}); "
                f"it is declared as {' or '.join(map(str, self._prototypes))}"
            )
        return best


@dataclass(frozen=True)
class Configured:
    """`kernel[griddim, blockdim]`, ready to be called."""

    dispatcher: Dispatcher
    griddim: tuple[Any, ...]
    blockdim: tuple[Any, ...]
    sharedmem: int
    stream: object = 0

    def __call__(self, *args: object) -> None:
        self.dispatcher._launch(self, *args)


@dataclass(frozen=True)
class TypedFunction:
    """A jitted function, for one list of types."""

    dispatcher: Dispatcher
    argument_types: tuple[DeclaredType, ...]

    @property
    def py_func(self) -> FunctionType:
        return self.dispatcher.py_func

    def __getattr__(self, name: str) -> NoReturn:
        raise UnsupportedError(
            f"gpukern's overloads have no '{name}'; for compiled code and what it uses, "
            "see gpukern's own kern.compile(...)"
        )


class _OverloadsByTypes(dict[Any, TypedFunction]):
    """An integer picks one of the keys, as from a list of them."""

    def __missing__(self, key: object) -> Any:
        if isinstance(key, int):
            return list(self)[key]
        raise KeyError(key)


def _stream_for(stream: object, values: Sequence[object]) -> object:
    """gpukern's stream on the device where a launch with these arguments will run."""
    if not isinstance(stream, Stream):
        return 0
    return stream.on(devices.device(_device_of(values)))


def _device_of(values: Sequence[object]) -> Device | None:
    for value in values:
        if isinstance(value, tuple):
            found = _device_of(value)
        else:
            view = None if isinstance(value, _NUMBERS) else view_of(value)
            found = view.device if view else None
        if found:
            return found
    return None


def _triple(name: str, sizes: Any) -> tuple[Any, ...]:
    given = tuple(sizes) if isinstance(sizes, tuple | list) else (sizes,)
    if not 1 <= len(given) <= 3:
        raise ValueError(f"{name} must be a sequence of 1, 2 or 3 integers, got {list(given)}")
    if not all(isinstance(size, int | np.integer) for size in given):
        raise TypeError(f"{name} must be a sequence of integers, got {list(given)}")
    return given + (1,) * (3 - len(given))


def restore_dispatcher(*pickled: Any) -> Dispatcher:
    """Pickles name this function, so it must keep its name and its module."""
    from gpukern.jit.pickling import checked_payload

    function, prototypes, options, is_device = pickle.loads(checked_payload(*pickled))
    # Release 0.1 pickled the name of the dialect.
    return Dispatcher(function, prototypes, replace(options, dialect=NumbaDialect()), is_device)


def _argument(value: Any) -> Any:
    if isinstance(value, ArgumentHint):
        value = value.for_launch()
    if isinstance(value, np.void):
        return as_host_array(value)
    if isinstance(value, enum.Enum):
        return value.value
    if type(value) is int and 2**63 <= value < 2**64:
        return np.uint64(value)
    return value


def _type_of(value: Any) -> DeclaredType:
    if isinstance(value, Recorded):
        value = value.value
    if isinstance(value, _NUMBERS):
        return DeclaredType(np.result_type(type(value)))
    array = value if isinstance(getattr(value, "dtype", None), np.dtype) else None
    if array is None and not isinstance(value, tuple):
        array = view_of(value)
    if array is None:
        return DeclaredType(None)
    return DeclaredType(
        array.dtype, None if array.dtype.names and not array.shape else len(array.shape)
    )


def _number_type(parameter: DeclaredType | None) -> Any:
    if parameter is None or parameter.dtype is None or parameter.ndim is not None:
        return None
    element = element_of(parameter.dtype)
    return None if isinstance(element, Record) else element


def _unsigned(parameter: DeclaredType) -> DeclaredType:
    dtype = parameter.dtype
    is_signed = dtype is not None and dtype.kind == "i"
    return parameter._replace(dtype=np.dtype(f"u{dtype}")) if is_signed else parameter


def _fits(given: Sequence[DeclaredType], wanted: Sequence[DeclaredType]) -> bool:
    def converts(a: DeclaredType, b: DeclaredType) -> bool:
        source, target = _number_type(a), _number_type(b)
        drops_a_part = isinstance(source, Complex) and not isinstance(target, Complex)
        return a == b or bool(source and target and not drops_a_part)

    return len(given) == len(wanted) and all(map(converts, given, wanted))


def _cost(given: Sequence[DeclaredType], wanted: Sequence[DeclaredType]) -> list[Any]:
    from gpukern.compat.dialect.overloads import distance

    sources, targets = ([*filter(None, map(_number_type, each))] for each in (given, wanted))
    return distance(sources, targets)


def _convert(value: Any, parameter: DeclaredType) -> Any:
    if parameter.ndim is not None and _type_of(value) != parameter:
        return value.view(parameter.dtype)
    if parameter.dtype is not None and isinstance(value, Recorded):
        return cast("Any", value).astype(parameter.dtype)
    if parameter.dtype is None or not isinstance(value, _NUMBERS):
        return value
    return np.asarray(value).astype(parameter.dtype)[()]
