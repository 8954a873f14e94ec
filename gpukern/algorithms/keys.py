"""Reads an index with masks and index arrays, by NumPy's rules for advanced indexing."""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

import numpy as np

from gpukern.algorithms.operands import transposed
from gpukern.arrays import DeviceArray
from gpukern.jit import foreign, transfer
from gpukern.runtime.views import View, view_of_numpy

_NOT_AN_INDEX = (
    "only integers, slices (`:`), ellipsis (`...`), numpy.newaxis (`None`) and integer or boolean "
    "arrays are valid indices"
)


class Key(NamedTuple):
    """An index, as arrays for the leading axes of a view."""

    view: View
    """What the integers and slices leave of the array, with the arrays' axes moved to the front."""
    arrays: tuple[View, ...]
    """Masks and index arrays, wherever they are. A mask has at least one axis."""
    axes: tuple[int, ...]
    """The first axis of the original that each array indexes, for messages."""
    place: int
    """How many of the view's other axes come before the arrays' shape, in the result."""


def read_key(a: View, key: Any) -> Key:
    if type(key) is DeviceArray and a.shape:  # The commonest keys leave the array as it is.
        own = key._view
        if own.dtype.kind in "iu" or (is_mask(own) and own.shape == a.shape):
            return Key(a, (own,), (0,), 0)
    parts = [_read_part(part) for part in (key if isinstance(key, tuple) else (key,))]
    indexed = sum(map(_axes_taken, parts))
    if sum(part is ... for part in parts) > 1:
        raise IndexError("an index can only have a single ellipsis ('...')")
    if indexed > len(a.shape):
        raise IndexError(
            f"too many indices for array: array is {len(a.shape)}-dimensional, "
            f"but {indexed} were indexed"
        )

    basic: list[Any] = []
    moved: list[int] = []
    arrays, axes = [], []
    axis = kept = 0  # in the array, and in its view
    for part in parts:
        taken = len(a.shape) - indexed if part is ... else _axes_taken(part)
        if isinstance(part, View):
            if is_mask(part):
                _check_mask(part, a, axis)
            # A mask with no axes indexes a new one.
            basic += [slice(None)] * taken or [None]
            arrays.append(part if taken else part._replace(shape=(1,), strides=(1,)))
            axes.append(axis)
            moved += range(kept, kept + max(taken, 1))
        else:
            basic += [slice(None)] * taken if part is ... else [part]
        axis, kept = axis + taken, sum(type(each) is not int for each in basic)

    view = a
    if any(each != slice(None) for each in basic):
        view = transfer.rearranged(a, operator.itemgetter((*basic, ...)))
    if moved and moved[-1] >= len(moved):
        view = transposed(view, (*moved, *(n for n in range(len(view.shape)) if n not in moved)))
    # Beside an array, an integer counts as one too.
    advanced = [at for at, part in enumerate(parts) if isinstance(part, View | int)]
    are_adjacent = bool(moved) and advanced[-1] - advanced[0] < len(advanced)
    return Key(view, tuple(arrays), tuple(axes), moved[0] if are_adjacent else 0)


def is_mask(array: View) -> bool:
    return array.dtype.kind == "b"


def _read_part(part: Any) -> Any:
    """`None`, `...`, a slice, a Python int, or the view of an array of integers or bools."""
    if isinstance(part, DeviceArray):
        view = part._view
    elif part is None or part is ... or isinstance(part, slice):
        return part
    elif isinstance(part, int | np.integer) and not isinstance(part, bool):
        return int(part)
    elif isinstance(part, np.ndarray):
        view = view_of_numpy(np.asarray(part, part.dtype.newbyteorder("=")))
    elif isinstance(part, np.generic | bytes) or (found := foreign.view_of(part)) is None:
        if hasattr(part, "__index__") and not isinstance(part, bool | np.bool_):
            return operator.index(part)
        array = np.asarray(part)
        if array.size and array.dtype.kind not in "biu":
            raise IndexError(_NOT_AN_INDEX)
        view = view_of_numpy(array if array.size else array.astype(np.intp))
    else:
        view = found
    if view.dtype.kind not in "biu":
        raise IndexError("arrays used as indices must be of integer (or boolean) type")
    if view.device is None and not view.shape and not is_mask(view):
        return int(view.as_numpy())
    return view


def _axes_taken(part: Any) -> int:
    if isinstance(part, View) and is_mask(part):
        return len(part.shape)
    return int(part is not None and part is not ...)


def _check_mask(mask: View, a: View, first: int) -> None:
    for axis, extent in enumerate(mask.shape, first):
        if extent and extent != a.shape[axis]:
            raise IndexError(
                f"boolean index did not match indexed array along axis {axis}; size of axis is "
                f"{a.shape[axis]} but size of corresponding boolean axis is {extent}"
            )
