"""The classes of the elementwise functions: NumPy's ufuncs, with their operands on a device."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gpukern.algorithms import scan
from gpukern.arrays import DeviceArray
from gpukern.arrays.memory import type_of
from gpukern.numpy.groups import reduce_at, update_at
from gpukern.numpy.indexing import copyto
from gpukern.numpy.operands import (
    ArrayLike,
    Axes,
    array_of,
    arrays_of,
    into,
    is_number,
    operand,
    operands,
    require_array,
)
from gpukern.types import as_dtype

_LOGICAL = frozenset({np.logical_and, np.logical_or, np.logical_xor, np.logical_not})


class Ufunc:
    """One of NumPy's ufuncs. A call is one kernel, or part of one in a fused function."""

    def __init__(self, ufunc: np.ufunc, summary: str) -> None:
        self._ufunc = ufunc
        self.__name__ = ufunc.__name__
        self.__doc__ = f"{summary}, element by element. As `np.{ufunc.__name__}`, on the device."

    @property
    def __gpukern_ufunc__(self) -> np.ufunc:
        """What a call means in a kernel."""
        return self._ufunc

    def __repr__(self) -> str:
        return f"<gpukern.numpy.{self.__name__}>"

    def _apply(self, inputs: Any, out: Any, dtype: DTypeLike | None, where: ArrayLike) -> Any:
        ufunc = self._ufunc
        if out is None:
            if where is not True:
                raise TypeError("`where` needs an `out`, which gives the other elements")
            inputs = operands(*inputs)
        else:
            require_array("out", out := out[0] if type(out) is tuple else out)
            *inputs, _ = operands(*inputs, out)
        if dtype is not None:
            signature = (*[None] * ufunc.nin, as_dtype(dtype))
            loop = ufunc.resolve_dtypes((*map(type_of, inputs), None), signature=signature)
            inputs = [*map(_cast, inputs, loop)]
        elif ufunc in _LOGICAL:  # Kernels have these only for real numbers.
            inputs = [_cast(x, np.dtype(bool)) if np.iscomplexobj(x) else x for x in inputs]
        if out is None:
            return ufunc(*inputs)
        if where is True:
            return ufunc(*inputs, out=out)
        copyto(out, ufunc(*inputs), where=where)
        return out


class Unary(Ufunc):
    def __call__(
        self,
        x: ArrayLike,
        /,
        out: DeviceArray | None = None,
        *,
        dtype: DTypeLike | None = None,
        where: ArrayLike = True,
    ) -> DeviceArray:
        result: DeviceArray = self._apply((x,), out, dtype, where)
        return result


class Binary(Ufunc):
    def __call__(
        self,
        x1: ArrayLike,
        x2: ArrayLike,
        /,
        out: DeviceArray | None = None,
        *,
        dtype: DTypeLike | None = None,
        where: ArrayLike = True,
    ) -> DeviceArray:
        result: DeviceArray = self._apply((x1, x2), out, dtype, where)
        return result

    def outer(self, x1: ArrayLike, x2: ArrayLike, /) -> DeviceArray:
        """The function of every pair of elements."""
        first, second = arrays_of(x1, x2)
        return self(first[(..., *[None] * second.ndim)], second)


class Update(Binary):
    """A function that can be applied to an element many times, in any order."""

    def at(self, x: DeviceArray, key: Any, values: ArrayLike, /) -> None:
        """`x[key] = f(x[key], values)`, where an index that is repeated counts each time.

        The updates are atomic, so `x` has 32 or 64 bits, and floats are combined in any order.

        >>> import gpukern.numpy as xp
        >>> counts = xp.zeros(3, xp.int32)
        >>> xp.add.at(counts, xp.asarray([2, 0, 2]), 1)
        >>> print(counts)
        [1 0 2]
        """
        update_at(self._ufunc, x, key, values)


class Associative(Update):
    """A function that can also combine the elements along an axis."""

    def reduce(
        self,
        x: ArrayLike,
        /,
        axis: Axes = 0,
        dtype: DTypeLike | None = None,
        out: DeviceArray | None = None,
        keepdims: bool = False,
    ) -> DeviceArray:
        """The total along axes."""
        return into(out, self._ufunc.reduce(operand(x), axis, dtype, keepdims=keepdims))

    def accumulate(
        self,
        x: ArrayLike,
        /,
        axis: int = 0,
        dtype: DTypeLike | None = None,
        out: DeviceArray | None = None,
    ) -> DeviceArray:
        """The running totals along an axis."""
        return into(out, scan.accumulate(self._ufunc, array_of(x), axis, dtype))

    def reduceat(
        self,
        x: ArrayLike,
        indices: ArrayLike,
        /,
        axis: int = 0,
        dtype: DTypeLike | None = None,
        out: DeviceArray | None = None,
    ) -> DeviceArray:
        """The total from each index up to the next. The indices must not decrease.

        >>> import gpukern.numpy as xp
        >>> print(xp.add.reduceat(xp.arange(6), [0, 4]))
        [6 9]
        """
        return into(out, reduce_at(self._ufunc, x, indices, axis, dtype))


def _cast(value: Any, dtype: np.dtype[Any]) -> Any:
    return dtype.type(value) if is_number(value) else value.astype(dtype, copy=False)
