"""Functions that build an array from copies of others: joins, repeats, rolls and padding."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import DTypeLike

from gpukern.algorithms import scan, search
from gpukern.arrays import DeviceArray, memory
from gpukern.fusion import fuse
from gpukern.jit.ordering import order_of_operands
from gpukern.numpy.creation import arange, empty_like, full
from gpukern.numpy.indexing import take
from gpukern.numpy.operands import ArrayLike, Axes, Shape, array_of, arrays_of, into
from gpukern.numpy.views import (
    atleast_1d,
    atleast_2d,
    broadcast_to,
    expand_dims,
    flattened,
    part_of,
    unstack,
)
from gpukern.types import as_dtype


def concat(
    arrays: Sequence[ArrayLike],
    /,
    axis: int | None = 0,
    out: DeviceArray | None = None,
    *,
    dtype: DTypeLike | None = None,
) -> DeviceArray:
    """Joins arrays along an axis that they have, or with `axis=None` as vectors.

    >>> import gpukern.numpy as xp
    >>> print(xp.concat([xp.zeros(2), xp.arange(3)]))
    [0. 0. 0. 1. 2.]
    """
    parts = [flattened(each, axis)[0] for each in _members(arrays)]
    first, axis = flattened(parts[0], axis)
    before, after = first.shape[:axis], first.shape[axis + 1 :]
    for part in parts:
        if part.ndim != first.ndim or (part.shape[:axis], part.shape[axis + 1 :]) != (
            before,
            after,
        ):
            raise ValueError(
                f"shapes {first.shape} and {part.shape} must match, except along axis {axis}"
            )
    element = np.result_type(*(part.dtype for part in parts)) if dtype is None else as_dtype(dtype)
    if lost := [part.dtype for part in parts if not np.can_cast(part.dtype, element, "same_kind")]:
        raise TypeError(f"cannot cast {lost[0]} to {element} according to the rule 'same_kind'")
    shape = *before, sum(part.shape[axis] for part in parts), *after
    order = order_of_operands(shape, *{(part.shape, part.strides) for part in parts})
    result, start = memory.allocate(first.device, shape, element, order), 0
    for part in parts:
        part_of(result, axis, start, start := start + part.shape[axis])[...] = part
    return into(out, result)


def stack(
    arrays: Sequence[ArrayLike],
    /,
    axis: int = 0,
    out: DeviceArray | None = None,
    *,
    dtype: DTypeLike | None = None,
) -> DeviceArray:
    """Joins arrays of one shape along a new axis."""
    parts = _members(arrays)
    if len(shapes := {part.shape for part in parts}) > 1:
        raise ValueError(f"arrays to stack must have one shape, and have {sorted(shapes)}")
    return concat([expand_dims(part, axis) for part in parts], axis, out, dtype=dtype)


def hstack(arrays: Sequence[ArrayLike], /) -> DeviceArray:
    """Joins arrays along their second axis, or vectors end to end."""
    parts = [*map(atleast_1d, _members(arrays))]
    return concat(parts, 0 if parts[0].ndim == 1 else 1)


def vstack(arrays: Sequence[ArrayLike], /) -> DeviceArray:
    """Joins arrays along their first axis, and vectors as rows."""
    return concat([*map(atleast_2d, _members(arrays))])


def column_stack(arrays: Sequence[ArrayLike], /) -> DeviceArray:
    """Joins arrays along their second axis, and vectors as columns."""
    return concat([part if part.ndim > 1 else atleast_2d(part).T for part in _members(arrays)], 1)


def append(x: ArrayLike, values: ArrayLike, /, axis: int | None = None) -> DeviceArray:
    """A copy with values added at its end."""
    return concat([x, values], axis)


def repeat(x: ArrayLike, repeats: int | ArrayLike, /, axis: int | None = None) -> DeviceArray:
    """Each element several times in a row. With an array of counts, this waits for their sum."""
    if not isinstance(repeats, int | np.integer):
        return _repeat_unevenly(*arrays_of(x, repeats), axis=axis)
    array, axis = flattened(array_of(x), axis)
    if (count := int(repeats)) < 0:
        raise ValueError(f"repeats must not be negative, and is {count}")
    before, extent, after = array.shape[:axis], array.shape[axis], array.shape[axis + 1 :]
    copies = full((*before, extent, count, *after), expand_dims(array, axis + 1))
    return copies.reshape(*before, extent * count, *after)


def tile(x: ArrayLike, repetitions: Shape, /) -> DeviceArray:
    """The whole array several times along each axis."""
    array = array_of(x)
    counts = [*repetitions] if isinstance(repetitions, tuple | list) else [repetitions]
    extents = [1] * (len(counts) - array.ndim) + [*array.shape]
    pairs = [*zip([1] * (array.ndim - len(counts)) + counts, extents, strict=True)]
    spread = array.reshape([n for extent in extents for n in (1, extent)])
    copies = full([n for pair in pairs for n in pair], spread)
    return copies.reshape([count * extent for count, extent in pairs])


def roll(x: ArrayLike, /, shift: int | Sequence[int], axis: Axes = None) -> DeviceArray:
    """A copy with the elements moved along axes; those that leave one end enter at the other."""
    array = array_of(x)
    if axis is None:
        return roll(array.reshape(array.size), shift, 0).reshape(array.shape)
    shifts = [0] * array.ndim
    for places, along in np.broadcast(np.asarray(shift), np.asarray(axis)):
        shifts[normalize_axis_index(along, array.ndim)] += operator.index(places)
    result = empty_like(array)
    moves = [(result, array)]
    for along, (places, extent) in enumerate(zip(shifts, array.shape, strict=True)):
        if cut := places % (extent or 1):
            moves = [
                (part_of(target, along, *new), part_of(source, along, *old))
                for target, source in moves
                for new, old in (((cut, None), (None, -cut)), ((None, cut), (-cut, None)))
            ]
    for target, source in moves:
        target[...] = source
    return result


def pad(
    x: ArrayLike, /, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0
) -> DeviceArray:
    """A copy with a border. `mode` is "constant", "edge", "wrap", "reflect" or "symmetric".

    >>> import gpukern.numpy as xp
    >>> print(xp.pad(xp.arange(3), (2, 1), "wrap"))
    [1 2 0 1 2 0]
    """
    array = array_of(x)
    widths = np.broadcast_to(pad_width, (array.ndim, 2))
    if widths.dtype.kind not in "iu" or (widths < 0).any():
        raise ValueError(f"pad_width must be integers that are not negative, not {pad_width!r}")
    if mode != "constant" and mode not in _SOURCES:
        raise NotImplementedError(
            f"mode {mode!r} is not among 'constant', {', '.join(map(repr, _SOURCES))}; "
            "use np.pad on x.numpy()"
        )
    if mode == "constant":
        values = np.broadcast_to(constant_values, widths.shape).astype(array.dtype)
        return _pad_with_values(array, widths.tolist(), values)
    result = array
    for axis, (before, after) in enumerate(widths.tolist()):
        if before or after:
            if not (extent := array.shape[axis]):
                raise ValueError(f"mode {mode!r} cannot extend axis {axis}, which is empty")
            places = arange(-before, extent + after, device=array.device)
            result = take(result, _SOURCES[mode](places, extent), axis)
    return array.copy() if result is array else result


@fuse
def _mirrored(places: Any, period: int, last: int) -> Any:
    return np.minimum(places % period, last - places % period)


_SOURCES: dict[str, Callable[[Any, int], Any]] = {
    "edge": lambda places, n: np.clip(places, 0, n - 1),
    "wrap": lambda places, n: places % n,
    "reflect": lambda places, n: _mirrored(places, max(2 * n - 2, 1), 2 * n - 2),
    "symmetric": lambda places, n: _mirrored(places, 2 * n, 2 * n - 1),
}
"""For each mode of `pad`, the index that a place before or after an axis of `n` is copied from."""


def _pad_with_values(x: DeviceArray, widths: list[list[int]], values: Any) -> DeviceArray:
    shape = tuple(extent + sum(pair) for extent, pair in zip(x.shape, widths, strict=True))
    result = inside = memory.allocate(x.device, shape, x.dtype, None)
    for axis in reversed(range(x.ndim)):  # The corners take the values of the last axis.
        start, stop = widths[axis][0], widths[axis][0] + x.shape[axis]
        part_of(inside, axis, None, start)[...] = values[axis, 0]
        part_of(inside, axis, stop, None)[...] = values[axis, 1]
        inside = part_of(inside, axis, start, stop)
    inside[...] = x
    return result  # type: ignore[no-any-return]


def _repeat_unevenly(x: DeviceArray, counts: DeviceArray, *, axis: int | None) -> DeviceArray:
    if counts.size and counts.dtype.kind not in "biu":
        raise TypeError(f"repeats must be integers, not {counts.dtype}")
    x, axis = flattened(x, axis)
    counts = broadcast_to(counts, x.shape[axis])
    if counts.size and int(counts.min()) < 0:
        raise ValueError("repeats must not be negative")
    ends = scan.accumulate(np.add, counts, 0, np.dtype(np.int64))
    places = arange(ends[-1] if ends.size else 0, device=x.device)
    return take(x, search.searchsorted(ends, places, "right", None), axis)


def _members(arrays: Sequence[ArrayLike]) -> list[DeviceArray]:
    if not len(arrays):
        raise ValueError("need at least one array to join")
    # Iterating over a vector would copy it to the host.
    return arrays_of(*unstack(arrays) if isinstance(arrays, DeviceArray) else arrays)
