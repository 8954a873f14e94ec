"""Compares what two configurations wrote. They may add in other orders, so floats may differ."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

_BFLOAT16_EPSILON = 2.0**-7


class Tolerance:
    """How far rounding can move the results of a launch with these inputs and arrays' dtypes.

    With ε of the least precise array, that is ∛ε of the largest result, as a long sum may lose many
    digits. A sum may also cancel, so each result is allowed ε of its share of the inputs too.
    """

    def __init__(self, inputs: Iterable[Array], dtypes: Iterable[np.dtype[Any]]) -> None:
        fields = (each for dtype in dtypes for each in _fields(np.empty(0, dtype)))
        self._epsilon = max((_epsilon(x.dtype) for x in fields if _is_float(x)), default=0.0)
        read = (each for array in inputs for each in _fields(array) if _is_float(each))
        with np.errstate(all="ignore"):
            self._total = sum(float(_magnitudes(each).sum(dtype=np.float64)) for each in read)

    def difference(self, name: str, before: Array, first: Array, second: Array) -> str | None:
        """Says where two results of one array differ, if they do."""
        for initial, ours, theirs in zip(*map(_fields, (before, first, second)), strict=True):
            with np.errstate(all="ignore"):
                differs = self._differs(initial, ours, theirs)
            if count := np.count_nonzero(differs):
                index = np.unravel_index(np.argmax(differs), differs.shape)
                place = f"{name}[{', '.join(map(str, index[: first.ndim])) or '()'}]"
                others = f", and {count - 1:,} more of its elements differ" if count > 1 else ""
                return f"{place} is {ours[index]!s} or {theirs[index]!s}{others}"
        return None

    def _differs(self, before: Array, first: Array, second: Array) -> Array:
        if not _is_float(first):
            return np.asarray(first != second)
        before, first, second = map(_widened, (before, first, second))
        # What the kernel did not write may be anything, and must not set the scale.
        largest = float(_magnitudes(first[first != before]).max(initial=0))
        written = int(np.count_nonzero((first != before) | (second != before)))
        allowed = self._epsilon ** (1 / 3) * largest + self._epsilon * self._total / max(written, 1)
        is_same = (first == second) | (np.isnan(first) & np.isnan(second))
        return np.asarray(~is_same & ~(np.abs(first - second) <= np.float64(allowed)))


def are_identical(first: Array, second: Array) -> bool:
    pairs = zip(_fields(first), _fields(second), strict=True)
    return all(np.array_equal(*pair) for pair in pairs)


def _fields(array: Array) -> Iterator[Array]:
    """The array itself, or the fields of its records."""
    if array.dtype.names is None:
        yield array
    for name in array.dtype.names or ():
        yield from _fields(array[name])


def _is_float(array: Array) -> bool:
    return array.dtype.kind in "fc" or array.dtype.name == "bfloat16"


def _epsilon(dtype: np.dtype[Any]) -> float:
    return _BFLOAT16_EPSILON if dtype.name == "bfloat16" else float(np.finfo(dtype).eps)


def _widened(array: Array) -> Array:
    return array.astype(np.float32) if array.itemsize == 2 else array


def _magnitudes(array: Array) -> Array:
    return np.asarray(np.nan_to_num(np.abs(_widened(array)), nan=0, posinf=0))
