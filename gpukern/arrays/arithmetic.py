"""NumPy's operators, ufuncs and reductions for device arrays, each run as a fused function."""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from gpukern.runtime.views import Resident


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


class Arithmetic(NDArrayOperatorsMixin):
    """Each operation is one kernel. `@gk.fuse` makes one of many."""

    __slots__ = ()

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        from gpukern.fusion import evaluate

        if not all(_is_ours(type(each)) for each in (*inputs, *kwargs.get("out", ()))):
            return NotImplemented
        return evaluate(getattr(ufunc, method), inputs, kwargs)

    def __array_function__(
        self, function: Any, types: Collection[type], args: Any, kwargs: Any
    ) -> Any:
        from gpukern.fusion import evaluate, has_rule

        if not all(map(_is_ours, types)):
            return NotImplemented
        if has_rule(function):
            return evaluate(function, args, kwargs)
        return getattr(function, "_implementation", function)(*args, **kwargs)

    def __pow__(self, other: Any) -> Any:
        return self._power(operator.pow, other)

    def __ipow__(self, other: Any) -> Any:
        return self._power(operator.ipow, other)

    def _power(self, function: Callable[[Any, Any], Any], other: Any) -> Any:
        """For some exponents NumPy's operator is not `np.power`, and a traced array knows which."""
        from gpukern.fusion import evaluate

        if isinstance(other, int | float | np.generic):
            return evaluate(function, (self, other), {})
        return getattr(super(), f"__{function.__name__}__")(other)

    def __contains__(self, value: Any) -> bool:
        return bool(np.any(self == value))

    sum, prod, mean, var, std = map(_method, (np.sum, np.prod, np.mean, np.var, np.std))
    min, max, any, all = map(_method, (np.min, np.max, np.any, np.all))
    clip, round = map(_method, (np.clip, np.round))
