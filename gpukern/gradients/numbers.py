"""The number that a function gets for a float that is being differentiated."""

from __future__ import annotations

import math
import numbers
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from gpukern.arrays import DeviceArray
from gpukern.arrays.memory import WEAK, without_recorded
from gpukern.arrays.nesting import mapped
from gpukern.arrays.printing import guarded
from gpukern.jit import transfer
from gpukern.runtime import recording
from gpukern.runtime.views import View


class Number(recording.Recorded):
    """Python computes its value. The same operation on its cell gives the derivative.

    Once no level is left that follows its cell, it is a constant, and gives plain numbers.
    """

    __slots__ = ()
    shape, ndim, size = (), 0, 1

    def __init__(self, value: Any, cell: View) -> None:
        super().__init__(value, cell._replace(writable=False))

    @staticmethod
    def of(cell: View, kind: type) -> Number:
        """The number in a 0-d array that nothing will write again."""
        return Number(kind(transfer.inspected(cell)[()]), cell)

    def __repr__(self) -> str:
        return guarded(repr(self.value), self.cell)

    def __str__(self) -> str:
        return guarded(str(self.value), self.cell)

    def __format__(self, specification: str) -> str:
        return guarded(format(self.value, specification), self.cell)

    @property
    def dtype(self) -> np.dtype[Any]:
        """As in NumPy, one that stands for a Python float has none."""
        return self.value.dtype  # type: ignore[no-any-return]

    @property
    def real(self) -> Any:
        return _compute(np.real, self)

    @property
    def imag(self) -> Any:
        return _compute(np.imag, self)

    def conjugate(self) -> Any:
        return _compute(operator.methodcaller("conjugate"), self)

    def astype(self, dtype: Any) -> Any:
        value = np.asarray(self.value).astype(dtype)[()]
        if not (isinstance(value, np.inexact) and recording.has_derivative(self.cell)):
            return value
        return Number(value, DeviceArray(self.cell).astype(dtype, copy=False)._view)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return operator.floordiv(self, other), operator.mod(self, other)

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return operator.floordiv(other, self), operator.mod(other, self)

    def __pos__(self) -> Number:
        return self

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        is_simple = isinstance(ufunc, np.ufunc) and ufunc.nout == 1 and method == "__call__"
        if is_simple and not kwargs and all(map(_is_scalar, inputs)):
            return _compute(ufunc, *inputs)
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        return self.__array_function__(function, (), inputs, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        given = without_recorded([*args, *kwargs.values()])
        given = mapped(lambda each: without_recorded([each])[0], list(given))
        return function(*given[: len(args)], **dict(zip(kwargs, given[len(args) :], strict=True)))

    # What is constant between its steps needs no derivative.

    def __bool__(self) -> bool:
        return bool(self.value)

    def __int__(self) -> int:
        return int(self.value)

    __trunc__ = __int__

    def __floor__(self) -> int:
        return math.floor(self.value)  # type: ignore[no-any-return]

    def __ceil__(self) -> int:
        return math.ceil(self.value)  # type: ignore[no-any-return]

    def __round__(self, digits: int | None = None) -> Any:
        return round(self.value, digits)

    # What would lose the derivative

    def _constant(self, action: str) -> Any:
        if recording.has_derivative(self.cell):
            recording.leave(action, "", [self.cell])
        return self.value

    def __float__(self) -> float:
        return float(self._constant("making a Python float, as float(x) and math's functions do,"))

    def __complex__(self) -> complex:
        return complex(self._constant("making a Python complex"))

    def item(self) -> Any:
        return np.asarray(self._constant("making a Python number")).item()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.asarray(self._constant("making a NumPy array"), dtype)

    def __hash__(self) -> int:
        """A cache would give back the result for an equal number with another derivative."""
        return hash(self._constant("hashing a number"))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self.value), (self._constant("pickling a number"),)

    def __deepcopy__(self, memo: object = None) -> Number:
        return self

    __copy__ = __deepcopy__


def plain(value: Any) -> Any:
    """A number with no derivative left is given to users as Python's or NumPy's own."""
    is_constant = isinstance(value, Number) and not recording.has_derivative(value.cell)
    return value.value if is_constant else value


def _is_scalar(value: Any) -> bool:
    # A fused function's stand-in for a scalar claims to be one.
    return issubclass(type(value), (Number, np.number, np.bool, *WEAK))


def _compute(function: Callable[..., Any], *operands: Any) -> Any:
    value = function(*[each.value if type(each) is Number else each for each in operands])
    if not isinstance(value, float | complex | np.inexact):
        return value
    cells = without_recorded(operands)
    if not any(type(each) is DeviceArray for each in cells):
        return value
    if function is operator.pow and type(value) is complex:  # as of a negative number it may be
        cells = [cells[0] + 0j, cells[1]]
    return Number(value, function(*cells)._view)


def _operator(function: Callable[..., Any], is_reflected: bool = False) -> Callable[..., Any]:
    def method(self: Number, *others: Any) -> Any:
        if not all(map(_is_scalar, others)):
            return NotImplemented
        return _compute(function, *((*others, self) if is_reflected else (self, *others)))

    return method


for _name in "add", "sub", "mul", "truediv", "floordiv", "mod", "pow":
    setattr(Number, f"__{_name}__", _operator(getattr(operator, _name)))
    setattr(Number, f"__r{_name}__", _operator(getattr(operator, _name), is_reflected=True))
for _name in "lt", "le", "gt", "ge", "eq", "ne", "neg", "abs":
    setattr(Number, f"__{_name}__", _operator(getattr(operator, _name)))
numbers.Real.register(Number)
