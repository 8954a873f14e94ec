"""NumPy's operators, ufuncs and reductions for device arrays, each run as a fused function."""

from __future__ import annotations

import abc
import math
import operator
from collections.abc import Callable, Collection
from types import ModuleType
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from gpukern.runtime.views import Resident


def fusion() -> ModuleType:
    """The one import that points up: operators run as fused functions, which give device arrays."""
    import gpukern.fusion

    return gpukern.fusion


def _method(function: Any) -> Callable[..., Any]:
    def method(self: Arithmetic, /, *args: Any, **kwargs: Any) -> Any:
        return function(self, *args, **kwargs)

    method.__name__ = function.__name__
    method.__doc__ = f"As `np.{function.__name__}`. The result stays on the device."
    return method


def _is_ours(kind: type) -> bool:
    """Whether a class of operand leaves NumPy's calls to us."""
    handler = getattr(kind, "__array_ufunc__", np.ndarray.__array_ufunc__)
    return handler is np.ndarray.__array_ufunc__ or issubclass(kind, Resident)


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

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if not all(_is_ours(type(each)) for each in (*inputs, *kwargs.get("out", ()))):
            return NotImplemented
        return fusion().evaluate(getattr(ufunc, method), inputs, kwargs)

    def __array_function__(
        self, function: Any, types: Collection[type], args: Any, kwargs: Any
    ) -> Any:
        if not all(map(_is_ours, types)):
            return NotImplemented
        if function in fusion().RULES:
            return fusion().evaluate(function, args, kwargs)
        return self._call_numpy(getattr(function, "_implementation", function), args, kwargs)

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
