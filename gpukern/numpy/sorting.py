"""Sorting, and what follows from it: searches and sets. Every sort is stable. A NaN is greatest."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from gpukern.algorithms import search
from gpukern.algorithms import sort as sorts
from gpukern.arrays import DeviceArray
from gpukern.numpy.creation import full
from gpukern.numpy.cumulative import cumsum
from gpukern.numpy.indexing import take, take_along_axis
from gpukern.numpy.operands import ArrayLike, array_of, arrays_of
from gpukern.numpy.views import flattened, moveaxis, unstack


class UniqueAllResult(NamedTuple):
    values: DeviceArray
    indices: DeviceArray
    inverse_indices: DeviceArray
    counts: DeviceArray


class UniqueCountsResult(NamedTuple):
    values: DeviceArray
    counts: DeviceArray


class UniqueInverseResult(NamedTuple):
    values: DeviceArray
    inverse_indices: DeviceArray


def sort(
    x: ArrayLike,
    /,
    axis: int | None = -1,
    kind: str | None = None,
    *,
    descending: bool = False,
    stable: bool | None = True,
) -> DeviceArray:
    """A sorted copy. `kind` and `stable` change nothing.

    >>> import gpukern.numpy as xp
    >>> print(xp.sort(xp.asarray([2, 3, 1]), descending=True))
    [3 2 1]
    """
    return sorts.sort(*flattened(array_of(x), axis), descending)


def argsort(
    x: ArrayLike,
    /,
    axis: int | None = -1,
    kind: str | None = None,
    *,
    descending: bool = False,
    stable: bool | None = True,
) -> DeviceArray:
    """The indices that would sort an array. `kind` and `stable` change nothing."""
    array = array_of(x)
    return sorts.argsort(*flattened(array if array.ndim else array[None], axis), descending)


def partition(x: ArrayLike, kth: int | Sequence[int], /, axis: int | None = -1) -> DeviceArray:
    """A copy with no greater element before each `kth`, and no less after. It is sorted in full."""
    return sort(*_with_places(x, kth, axis))


def argpartition(x: ArrayLike, kth: int | Sequence[int], /, axis: int | None = -1) -> DeviceArray:
    """The indices that would partition an array. They are those of `argsort`."""
    return argsort(*_with_places(x, kth, axis))


def _with_places(x: ArrayLike, kth: Any, axis: int | None) -> tuple[DeviceArray, int]:
    array, axis = flattened(array_of(x), axis)
    for place in map(operator.index, np.atleast_1d(kth)):
        if array.size and not -array.shape[axis] <= place < array.shape[axis]:
            raise ValueError(f"kth(={place}) out of bounds ({array.shape[axis]})")
    return array, axis


def lexsort(keys: Sequence[ArrayLike], /, axis: int = -1) -> DeviceArray:
    """The indices that sort by the last key, then by the one before it, and so on."""
    first, *others = unstack(keys) if isinstance(keys, DeviceArray) else arrays_of(*keys)
    if any(key.shape != first.shape for key in others):
        raise ValueError("all keys need to be the same shape")
    order = argsort(first, axis)
    for key in others:
        order = take_along_axis(order, argsort(take_along_axis(key, order, axis), axis), axis)
    return order


def searchsorted(
    x1: ArrayLike, x2: ArrayLike, /, side: str = "left", sorter: ArrayLike = None
) -> DeviceArray:
    """Where each of `x2` would go in the sorted vector `x1`: before its equals, or after them."""
    ordered, values, *order = arrays_of(x1, x2, *([] if sorter is None else [sorter]))
    return search.searchsorted(ordered, values, side, order[0] if order else None)


def digitize(x: ArrayLike, bins: ArrayLike, /, right: bool = False) -> DeviceArray:
    """The bin of each element, for edges that increase or decrease. It waits to see which."""
    array, edges = arrays_of(x, bins)
    if "c" in (array.dtype.kind, edges.dtype.kind):
        raise TypeError("complex numbers have no order; take their abs or their real parts")
    if edges.ndim != 1:
        raise ValueError(f"bins must have one axis, not {edges.ndim}")
    side = "left" if right else "right"
    if not (edges[1:] < edges[:-1]).any():
        return searchsorted(edges, array, side)
    if (edges[1:] > edges[:-1]).any():
        raise ValueError("bins must be monotonically increasing or decreasing")
    places: DeviceArray = edges.size - searchsorted(edges[::-1], array, side)
    return places


def unique(
    x: ArrayLike,
    /,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
) -> Any:
    """The distinct elements in order; and if more is asked for, a tuple, as NumPy gives.

    With an `axis`, it gives the distinct slices along it, and one with a NaN equals no other.
    """
    array, wanted = array_of(x), (return_index, return_inverse, return_counts)
    along = None if axis is None else normalize_axis_index(axis, array.ndim)
    if along is None or array.ndim == 1:
        found = search.unique(array, *wanted, equal_nan)
    else:
        _, index, *others = search.unique(_ranks_of_slices(array, along), True, *wanted[1:])
        found = take(array, index, along), *([index] if return_index else []), *others
    return found if len(found) > 1 else found[0]


def _ranks_of_slices(x: DeviceArray, axis: int) -> DeviceArray:
    """For each slice along an axis, how many distinct ones come before it in order."""
    slices = moveaxis(x, axis, 0)
    ranks = full(len(slices), 0, np.int64, device=x.device)
    if x.size:
        rows = slices.reshape(len(slices), -1)
        order = lexsort(rows.T[::-1])
        rows = rows[order]
        ranks[order[1:]] = cumsum((rows[1:] != rows[:-1]).any(axis=1))
    return ranks


def unique_values(x: ArrayLike, /) -> DeviceArray:
    """The distinct elements in order. Each NaN is distinct, here and in the other `unique_`s."""
    return search.unique(array_of(x), equal_nan=False)[0]


def unique_counts(x: ArrayLike, /) -> UniqueCountsResult:
    """The distinct elements, and how often each occurs.

    >>> import gpukern.numpy as xp
    >>> print(*xp.unique_counts(xp.asarray([5, 1, 5])))
    [1 5] [1 2]
    """
    return UniqueCountsResult(*search.unique(array_of(x), counts=True, equal_nan=False))


def unique_inverse(x: ArrayLike, /) -> UniqueInverseResult:
    """The distinct elements, and for each of the array's, its index among them."""
    return UniqueInverseResult(*search.unique(array_of(x), inverse=True, equal_nan=False))


def unique_all(x: ArrayLike, /) -> UniqueAllResult:
    """The distinct elements, where each first occurs, the inverse indices and the counts."""
    return UniqueAllResult(*search.unique(array_of(x), True, True, True, equal_nan=False))


def isin(x1: ArrayLike, x2: ArrayLike, /, *, invert: bool = False) -> DeviceArray:
    """Whether each element of `x1` equals any of `x2`."""
    elements, members = arrays_of(x1, x2)
    if not members.size:
        return full(elements.shape, bool(invert), device=elements.device)
    members = sort(members, None)
    nearest = take(members, searchsorted(members[:-1], elements))
    compare: Any = np.not_equal if invert else np.equal
    return compare(nearest, elements)  # type: ignore[no-any-return]
