"""NumPy's operators, ufuncs and reductions for device arrays, each run as a fused function."""

from __future__ import annotations

import abc
import functools
import math
import operator
from collections.abc import Callable, Collection
from types import ModuleType
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from gpukern.errors import GradientError
from gpukern.runtime.views import Resident

OPERATORS: dict[str, np.ufunc] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.divide,
    "floordiv": np.floor_divide,
    "mod": np.remainder,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "lshift": np.left_shift,
    "rshift": np.right_shift,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "eq": np.equal,
    "ne": np.not_equal,
}
"""The binary operators that are each exactly an elementwise ufunc, by their methods' names."""
_NO_OPTIONS: dict[str, Any] = {}
_NUMBERS = frozenset({bool, int, float, complex, np.float64, np.float32, np.int64, np.int32})


@functools.cache
def fusion() -> ModuleType:
    """The one import that points up: operators run as fused functions, which give device arrays."""
    import gpukern.fusion

    return gpukern.fusion


def _method(function: Any) -> Callable[..., Any]:
    def method(self: Arithmetic, /, *args: Any, **kwargs: Any) -> Any:
        if self._is_fused and not args and not kwargs:
            return fusion().evaluate(function, (self,), kwargs)
        return function(self, *args, **kwargs)

    method.__name__ = function.__name__
    method.__doc__ = f"As `np.{function.__name__}`. The result stays on the device."
    return method


@functools.lru_cache(maxsize=256)
def _is_ours(kind: type) -> bool:
    """Whether a class of operand leaves NumPy's calls to us."""
    handler = getattr(kind, "__array_ufunc__", np.ndarray.__array_ufunc__)
    return handler is np.ndarray.__array_ufunc__ or issubclass(kind, Resident)


def _unlisted(operand: Any) -> Any:
    """A list as the array that NumPy would make of it, which a kernel can read."""
    return np.asarray(operand) if type(operand) in (list, tuple, range) else operand


class ArrayMixin(NDArrayOperatorsMixin):
    """What follows from having a `shape`, a `dtype` and NumPy's ufuncs."""

    __slots__ = ()
    shape: Any
    dtype: Any

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return int(math.prod(self.shape))

    @property
    def itemsize(self) -> int:
        return int(self.dtype.itemsize)

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of unsized object")
        return int(self.shape[0])

    def __contains__(self, value: Any) -> bool:
        return bool(np.any(self == value))


class Arithmetic(ArrayMixin):
    """Each operation is one kernel. `@gk.fuse` makes one of many."""

    __slots__ = ()
    _is_fused = True
    """Whether NumPy's calls come to the two methods below, so that they may be gone past."""

    def __init_subclass__(cls) -> None:
        cls._is_fused = all(
            getattr(cls, name) is getattr(Arithmetic, name)
            for name in ("__array_ufunc__", "__array_function__")
        )

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        for each in (*inputs, *kwargs.get("out", ())) if kwargs else inputs:
            if not _is_ours(type(each)):  # type: ignore[arg-type]
                return NotImplemented
        if method == "__call__":
            return fusion().evaluate(ufunc, [*map(_unlisted, inputs)], kwargs)
        return fusion().evaluate(getattr(ufunc, method), inputs, kwargs)

    def __array_function__(
        self, function: Any, types: Collection[type], args: Any, kwargs: Any
    ) -> Any:
        if not all(map(_is_ours, types)):
            return NotImplemented
        if function is np.where or function is np.clip:
            args = [*map(_unlisted, args[:3]), *args[3:]]  # Then comes `out`, which may be a tuple.
            kwargs = {name: x if name == "out" else _unlisted(x) for name, x in kwargs.items()}
        if function in fusion().RULES:
            return fusion().evaluate(function, args, kwargs)
        try:
            return self._call_numpy(getattr(function, "_implementation", function), args, kwargs)
        except GradientError:  # A copy on the host would have no derivative.
            result = fusion().call_counterpart(function, args, kwargs)
            if result is NotImplemented:
                raise
            return result

    @abc.abstractmethod
    def _call_numpy(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """Runs NumPy's own code for a function that no kernel covers."""

    def __pow__(self, other: Any) -> Any:
        return self._power(operator.pow, other)

    def __ipow__(self, other: Any) -> Any:
        return self._power(operator.ipow, other)

    def _power(self, function: Callable[[Any, Any], Any], other: Any) -> Any:
        """For some exponents NumPy's operator is not `np.power`, and a traced array knows which."""
        if isinstance(other, int | float | np.generic):
            return fusion().evaluate(function, (self, other), {})
        return getattr(super(), f"__{function.__name__}__")(other)

    sum, prod, mean, var, std = map(_method, (np.sum, np.prod, np.mean, np.var, np.std))
    min, max, any, all = map(_method, (np.min, np.max, np.any, np.all))
    clip, round = map(_method, (np.clip, np.round))


def _operator(name: str, ufunc: np.ufunc, form: str) -> Callable[..., Any]:
    """A method that goes past NumPy's dispatch, where that could only come back here."""
    through_numpy = getattr(NDArrayOperatorsMixin, name)

    def method(self: Arithmetic, other: Any) -> Any:
        if type(other) is type(self) and self._is_fused:
            if not form:
                return fusion().combine(ufunc, self, other)
        elif not (type(other) in _NUMBERS and self._is_fused):
            return through_numpy(self, other)
        if form == "i":
            return fusion().evaluate(ufunc, (self, other, self), _NO_OPTIONS)
        return fusion().evaluate(ufunc, (other, self) if form else (self, other), _NO_OPTIONS)

    method.__name__ = name
    return method


def _unary_operator(name: str, ufunc: np.ufunc) -> Callable[..., Any]:
    def method(self: Arithmetic) -> Any:
        return fusion().evaluate(ufunc, (self,), {}) if self._is_fused else ufunc(self)

    method.__name__ = name
    return method


for _stem, _ufunc in {**OPERATORS, "matmul": np.matmul}.items():
    for _form in ("", "r") if _ufunc is np.matmul else ("", "r", "i"):
        if hasattr(NDArrayOperatorsMixin, _name := f"__{_form}{_stem}__"):
            setattr(Arithmetic, _name, _operator(_name, _ufunc, _form))
for _name, _ufunc in ("__neg__", np.negative), ("__abs__", np.absolute), ("__invert__", np.invert):
    setattr(Arithmetic, _name, _unary_operator(_name, _ufunc))
