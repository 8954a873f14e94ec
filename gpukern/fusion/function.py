"""The `@fuse` decorator, and the object that it makes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from types import FunctionType, MethodType, ModuleType
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from gpukern.arrays import DeviceArray, memory
from gpukern.arrays.nesting import leaves, mapped
from gpukern.errors import PerformanceWarning, warn
from gpukern.fusion import calls
from gpukern.fusion.budget import Budget, kind_of, smallest_to_record
from gpukern.fusion.plans import Planner
from gpukern.fusion.reach import AliasSearch
from gpukern.fusion.storage import storage_of
from gpukern.fusion.trace import Trace
from gpukern.fusion.traced import Traced
from gpukern.fusion.values import Value
from gpukern.jit import devices, foreign
from gpukern.language.functions import Decorated
from gpukern.runtime.device import recorder
from gpukern.runtime.views import Resident, View, view_of_numpy

if TYPE_CHECKING:
    from gpukern.fusion.explanation import Explanation

_GENERATORS = frozenset({"random", "default_rng", "Generator", "RandomState"})
_SHUFFLES = frozenset({"shuffle", "permuted"})
"""NumPy's generators offer these calls to nobody, and swap a stand-in's rows as a list's items."""
_WITHOUT_MEMORY = frozenset({FunctionType, ModuleType, type, dict, list, tuple})
_PROTOCOLS = ("__dlpack__", "__cuda_array_interface__")
_OWN_ARITHMETIC = frozenset({"torch", "xarray", "pandas"})
_KINDS_OF_CALL = 1024


class Fused(Decorated):
    """A function of whole arrays that runs as few kernels. `@fuse` makes one."""

    __name__: str
    __qualname__: str
    __wrapped__: Callable[..., Any]

    def __init__(self, function: Callable[..., Any], target: str) -> None:
        functools.update_wrapper(self, function, updated=())
        self._target = target
        self._planner = Planner()
        self._small = smallest_to_record(function)
        self._goes_to_numpy: dict[object, bool] = {}
        """For each kind of call, whether the first showed that NumPy should make the rest."""
        self._has_warned = False

    def __repr__(self) -> str:
        return f"<gpukern fused {self.__wrapped__!r}>"

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._target != devices.AUTO or devices.is_chosen() or recorder.get():
            return self._call(Trace(self._planner, self._target), args, kwargs)
        kind = kind_of((*args, *kwargs, *kwargs.values()) if kwargs else args)
        if self._goes_to_numpy.get(kind):
            return self.__wrapped__(*args, **kwargs)
        trace = Trace(self._planner, self._target)
        result = self._call(trace, args, kwargs, self._small)
        if len(self._goes_to_numpy) >= _KINDS_OF_CALL:
            self._goes_to_numpy.clear()
        if trace.budget:
            self._goes_to_numpy.setdefault(kind, trace.budget.favours_numpy())
        return result

    def _call(self, trace: Trace, args: Any, kwargs: Any, small: int = 0) -> Any:
        result = call_traced(trace, self.__wrapped__, args, kwargs, small)
        is_quiet = trace.has_launched or self._has_warned or not trace.is_over
        is_small = trace.budget and 0 < trace.budget.largest < small  # It would not have anyway.
        if not (is_quiet or is_small) and (reasons := _unrecorded(args, kwargs)):
            self._has_warned = True
            name = getattr(self, "__name__", "a fused function")
            warn(f"{name} fused nothing: {reasons[0]}", PerformanceWarning)
        return result

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def explain(self, /, *args: Any, **kwargs: Any) -> Explanation:
        """Calls the function on copies of the arguments, and tells which kernels that took.

        >>> import numpy as np, gpukern as gk
        >>> centre = gk.fuse(lambda x: x - x.mean(axis=1, keepdims=True))
        >>> [kernel.operations for kernel in centre.explain(np.ones((4, 8))).kernels]
        [('sum', 'divide', 'subtract')]
        """
        from gpukern.fusion.explanation import Observer

        copies: dict[int, Any] = {}

        def copied(value: Any) -> Any:
            if id(value) not in copies and (array := _as_array(value)) is not None:
                copies[id(value)] = memory.snapshot(array)
            return copies.get(id(value), value)

        trace = Trace(self._planner, self._target)
        trace.observer = observer = Observer()
        kwargs = {name: mapped(copied, value, only_tuples=True) for name, value in kwargs.items()}
        args = mapped(copied, args, only_tuples=True)
        is_free = self._target == devices.AUTO and not devices.is_chosen()
        is_small = all(type(x) is np.ndarray and x.size < self._small for x in copies.values())
        call_traced(trace, self.__wrapped__, args, kwargs, self._small * (is_free and not is_small))
        left = _unrecorded(args, kwargs)
        if is_free and is_small and copies:
            left.append(
                f"operations on under {self._small:,} elements, as all the arguments have. "
                "The kernels here are those for larger arrays, or for a named target"
            )
        elif budget := trace.budget:
            left += budget.reasons()
        return observer.explanation(left)

    def __reduce__(self) -> str | tuple[Any, ...]:
        import cloudpickle  # type: ignore[import-untyped]

        from gpukern.jit.pickling import is_importable

        if hasattr(self, "__qualname__") and is_importable(self):
            return self.__qualname__
        return _restore, (cloudpickle.dumps(self.__wrapped__), self._target)


def _restore(function: bytes, target: str) -> Fused:
    import pickle

    return Fused(pickle.loads(function), target)


@overload
def fuse(function: Callable[..., Any], /, *, target: str = "auto") -> Fused: ...


@overload
def fuse(*, target: str = "auto") -> Callable[[Callable[..., Any]], Fused]: ...


def fuse(
    function: Callable[..., Any] | None = None, /, *, target: str = "auto"
) -> Fused | Callable[[Callable[..., Any]], Fused]:
    """Makes a NumPy function of whole arrays run as few kernels, with the same result.

    `target` is where they run when no argument is on a device.

    >>> import numpy as np, gpukern as gk
    >>> @gk.fuse
    ... def softmax(x):
    ...     e = np.exp(x - x.max(axis=-1, keepdims=True))
    ...     return e / e.sum(axis=-1, keepdims=True)
    >>> softmax(np.zeros((2, 4), np.float32)).tolist()
    [[0.25, 0.25, 0.25, 0.25], [0.25, 0.25, 0.25, 0.25]]
    """
    if not isinstance(target, str):
        raise TypeError(f"target must be a name such as 'cpu' or 'spir:0', not {target!r}")
    devices.check_name(target)

    def decorate(function: Callable[..., Any]) -> Fused:
        if not callable(function):
            remedy = f"; write @fuse(target={function!r})" if isinstance(function, str) else ""
            raise TypeError(f"@fuse needs a function, not {type(function).__name__}{remedy}")
        return Fused(function, target)

    return decorate if function is None else decorate(function)


def call_traced(
    trace: Trace,
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    small: int = 0,
) -> Any:
    """Calls a function on stand-ins. NumPy is left operations on fewer elements than `small`."""
    for value in args:
        if type(value) is Traced and not value._trace.is_over:
            return function(*args, **kwargs)  # a call in another's trace joins it
    traced: dict[int, Traced] = {}
    originals: dict[int, Any] = {}

    def enter(value: Any) -> Any:
        if id(value) not in traced and (array := _as_array(value)) is not None:
            trace.admit(array)
            traced[id(value)] = Traced(trace, storage_of(array))
            originals[id(array)] = value
        return traced.get(id(value), value)

    def leave(value: Any) -> Any:
        if not isinstance(value, Value) or value._trace is not trace:
            return value
        result = value._result()
        if id(result) in originals:
            return originals[id(result)]
        return memory.as_cupy(result) if any(map(memory.is_cupy, originals.values())) else result

    stand_ins = [mapped(enter, value, only_tuples=True) for value in args]
    named = {name: mapped(enter, value, only_tuples=True) for name, value in kwargs.items()}
    others = [value for value in (*stand_ins, *named.values()) if type(value) is not Traced]
    search = AliasSearch([function, *others])
    if search.gap:
        trace.expose_all(f"the function may reach its arguments another way, as {search.gap}")
    for value in search.objects.values():
        if view := _memory_of(value):
            trace.expose(storage_of(Resident(view)))
    if small and trace.home is None:
        trace.budget = Budget(small, max([array.size for array in originals.values()], default=0))
    try:
        if traced and search.names & _SHUFFLES and search.names & _GENERATORS:
            anchor = next(iter(traced.values()))
            result = calls.make(anchor, "a function that shuffles", function, stand_ins, named)
        else:
            result = function(*stand_ins, **named)
    finally:  # the updates that came before an exception have happened
        trace.finish()
    return mapped(leave, result)


def _as_array(value: Any) -> memory.Array | None:
    """A subclass of `ndarray` has arithmetic of its own, so it is left to do that."""
    if type(value) is np.ndarray or type(value) is DeviceArray:
        return value
    if isinstance(value, Value):
        return _as_array(value._result()) if value._trace.is_over else None
    is_foreign = memory.is_cupy(value) or (memory.is_traced(value) and value.shape)
    return memory.from_cupy(value) if is_foreign else None


def _unrecorded(args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[str]:
    """Why some arguments that are arrays of a kind get no stand-ins."""
    kinds = dict.fromkeys(map(type, leaves((args, kwargs))))
    return [
        f"a {kind.__name__} of {library} has arithmetic of its own, which is not recorded. "
        "Pass NumPy, CuPy or device arrays, or write a kernel or a ufunc, which takes it as it is"
        for kind in kinds
        if hasattr(kind, "__array__")
        for library in _OWN_ARITHMETIC
        & {each.__module__.partition(".")[0] for each in kind.__mro__}
    ]


def _memory_of(value: Any) -> View | None:
    """What any library's array, or any buffer, spans."""
    kind = type(value)
    if issubclass(kind, np.ndarray):
        return view_of_numpy(np.asarray(value))
    if issubclass(kind, Value):
        array = value._array() if value._trace.is_over else None
        return None if array is None else memory.view_of(array)
    if kind in _WITHOUT_MEMORY:
        return None
    with suppress(TypeError, ValueError, BufferError, RuntimeError):
        if issubclass(kind, Resident) or any(hasattr(kind, name) for name in _PROTOCOLS):
            return foreign.view_of(value)
        return view_of_numpy(np.asarray(memoryview(value)))
    return None
