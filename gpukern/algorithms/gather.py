"""NumPy's advanced indexing, to read and to write."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpukern.algorithms import moves
from gpukern.algorithms.compaction import Selection, fill
from gpukern.algorithms.keys import Key, is_mask, read_key
from gpukern.algorithms.operands import INDEX, allocate, bits_of, reachable, transposed
from gpukern.arrays import DeviceArray
from gpukern.jit import foreign, ordering, transfer
from gpukern.jit.kernel import kernel
from gpukern.jit.ordering import Extent, Shape
from gpukern.language import grid
from gpukern.runtime import recording
from gpukern.runtime.device import Device
from gpukern.runtime.views import View, view_of_numpy


def gather(a: DeviceArray, key: Any) -> DeviceArray:
    """`a[key]`, as a new array."""
    parsed, device = read_key(a._view, key), a.device
    if not parsed.arrays:
        return DeviceArray(parsed.view).copy()
    if _is_one_mask(parsed) and parsed.arrays[0].shape == parsed.view.shape:
        return Selection(DeviceArray(reachable(parsed.arrays[0], device))).take(parsed.view)
    indices = _Indices(parsed, device)
    result = allocate(device, indices.result_shape, a.dtype)
    if result.size and 0 not in parsed.view.shape:
        with indices.checked():
            moves.read(parsed.view, indices.arrays, indices.axes, indices.leading(result._view))
    else:
        indices.check()
    return result


def scatter(a: DeviceArray, key: Any, value: Any) -> None:
    """`a[key] = value`. Of equal indices the last wins, and a bad one leaves `a` unchanged."""
    if not a._view.writable:
        raise ValueError("assignment destination is read-only")
    parsed, device = read_key(a._view, key), a.device
    target = parsed.view
    is_number = isinstance(value, int | float | np.number | np.bool_)
    if is_number and _is_one_mask(parsed) and _fill_by_mask(parsed, np.asarray(value, a.dtype)):
        return
    given = None if isinstance(value, np.generic | bytes) else foreign.view_of(value)
    values = given or view_of_numpy(np.asarray(value, a.dtype))
    if not parsed.arrays:
        transfer.assign(target, values)
        return
    if _is_one_mask(parsed):
        is_alone = not isinstance(key, tuple) or len(key) == 1
        if len(values.shape) > 1 and is_alone and parsed.arrays[0].shape == a.shape == target.shape:
            raise TypeError(
                "NumPy boolean array indexing assignment requires a 0 or 1-dimensional input, "
                f"input has {len(values.shape)} dimensions"
            )
        if _scatter_by_mask(parsed, values):
            return

    indices = _Indices(parsed, device)
    fitted = _fitted(values, indices.result_shape)
    indices.check()
    if 0 in indices.result_shape:
        return
    fitted = _stretched(_apart(target, fitted, a.dtype), indices.result_shape)
    count, rest = math.prod(indices.shape), indices.rest
    rows = _reshaped(indices.leading(fitted), (count, *rest))
    arrays = [
        _reshaped(_stretched(_apart(target, each, each.dtype), indices.shape), (count,))
        for each in indices.arrays
    ]
    moves.write(target, arrays, indices.axes, rows, are_distinct=_is_one_mask(parsed))


def locate(a: DeviceArray, key: Any) -> DeviceArray | None:
    """Where each element of `a[key]` is in the flattened array, for a key of one index array.

    For any other key it gives `None`.
    """
    parsed, device = read_key(a._view, key), a.device
    if parsed.view is not a._view or len(parsed.arrays) != 1 or _is_one_mask(parsed):
        return None
    indices = _Indices(parsed, device)
    indices.check()
    places = allocate(device, indices.result_shape, INDEX)
    rows = DeviceArray(indices.arrays[0]).ravel()
    _locate_rows.forall(places.size)(rows, len(a), math.prod(indices.rest), places.ravel())
    return places


@kernel(checks=False)
def _locate_rows(rows: NDArray[Any], extent: int, width: int, places: NDArray[Any]) -> None:
    number, column = divmod(grid(1), width)
    row = int(rows[number])
    places[grid(1)] = (row + extent if row < 0 else row) * width + column


def _is_one_mask(key: Key) -> bool:
    return len(key.arrays) == 1 and is_mask(key.arrays[0])


def _fill_by_mask(key: Key, number: NDArray[Any]) -> bool:
    """Passes the number to a kernel, if it fits a word, so that it need not be copied there."""
    target, [mask] = key.view, key.arrays
    bits = bits_of(target.dtype)
    if recording.has_derivative(target):
        return False
    if bits.names or 0 in target.shape + mask.shape or ordering.may_overlap_itself(target):
        return False
    fill(target, _apart(target, mask, mask.dtype), number.view(bits).flat[0])
    return True


def _scatter_by_mask(key: Key, values: View) -> bool:
    """Stores without making indices of the mask, if it can."""
    target, [mask] = key.view, key.arrays
    assert target.device is not None
    rest = target.shape[len(mask.shape) :]
    if ordering.may_overlap_itself(target) or not target.size or not mask.size:
        return False
    at = key.place - len(rest) - 1  # the axis of the selected elements, from the end
    if len(values.shape) < -at or values.shape[at] == 1:
        fitted = _fitted(values, (*rest[: key.place], 1, *rest[key.place :]))
        mask = _apart(target, mask, mask.dtype)
        fitted = _apart(target, fitted, target.dtype)
        steps = list(ordering.broadcast_strides(fitted.shape, fitted.strides, len(rest) + 1))
        del steps[key.place]
        spread = fitted._replace(shape=target.shape, strides=(*[0] * len(mask.shape), *steps))
        moves.write_where(target, mask, spread)
        return True
    if rest or len(values.shape) > 1:
        return False
    selection = Selection(DeviceArray(reachable(mask, target.device)))
    if selection.count != values.size:
        raise ValueError(
            f"NumPy boolean array indexing assignment cannot assign {values.size} input values "
            f"to the {selection.count} output values where the mask is true"
        )
    selection.put(target, _apart(target, values, target.dtype))
    return True


class _Indices:
    """A key's arrays as integers on a device, one for each leading axis of its view."""

    def __init__(self, key: Key, device: Device) -> None:
        self._device, self._place = device, key.place
        self._unchecked: list[tuple[View, int, int]] = []
        """The index arrays as they were given, each with the extent and the number of its axis."""
        self.arrays: list[View] = []
        self.axes: Shape = ()
        for array, axis in zip(key.arrays, key.axes, strict=True):
            if is_mask(array):
                found = Selection(DeviceArray(reachable(array, device))).indices()
                self.arrays += [each._view for each in found]
                self.axes += tuple(range(axis, axis + len(found)))
            else:
                self._unchecked.append((array, key.view.shape[len(self.arrays)], axis))
                self.arrays.append(reachable(array, device))
                self.axes += (axis,)
        self.shape = _common_shape([each.shape for each in self.arrays])
        self.rest = rest = key.view.shape[len(self.arrays) :]
        self.result_shape = *rest[: key.place], *self.shape, *rest[key.place :]

    def leading(self, view: View) -> View:
        """An array of the result's shape, with the axes of the indices first."""
        if not self._place:
            return view
        start, stop = self._place, self._place + len(self.shape)
        return transposed(view, (*range(start, stop), *range(start), *range(stop, len(view.shape))))

    def check(self) -> None:
        """As in NumPy, of indices that pick nothing only those with no axes are checked."""
        if 0 in self.shape:
            self._unchecked = [each for each in self._unchecked if not each[0].shape]
        with self.checked():
            for array, extent, axis in self._unchecked:
                if array.device is self._device:
                    moves.check(array, extent, axis)
                else:
                    _check_on_host(array, extent, axis)

    @contextmanager
    def checked(self) -> Iterator[None]:
        """Waits for kernels that check indices, and raises NumPy's error for the first bad one."""
        try:
            yield
            if self._unchecked and not self._device.is_host and not recording.capturing():
                self._device.default_queue().synchronize()
                self._device.check()
        except IndexError:
            if not recording.capturing():
                for each in self._unchecked:
                    _check_on_host(*each)
            raise  # An earlier kernel has failed.


def _check_on_host(array: View, extent: int, axis: int) -> None:
    indices = transfer.to_host(array).astype(np.int64, copy=False)
    if (bad := indices[(indices < -extent) | (indices >= extent)]).size:
        message = f"index {bad[0]} is out of bounds for axis {axis} with size {extent}"
        raise IndexError(message) from None


def _common_shape(shapes: Sequence[Shape]) -> Shape:
    try:
        return shapes[0] if len(shapes) == 1 else np.broadcast_shapes(*shapes)
    except ValueError:
        raise IndexError(
            "shape mismatch: indexing arrays could not be broadcast together with shapes "
            + "".join(f"{_spelled(shape)} " for shape in shapes)
        ) from None


def _fitted(values: View, shape: Shape) -> View:
    """The values without any leading axes of extent 1 that the shape lacks, if they fit it."""
    if values.shape == shape:
        return values
    extra = max(len(values.shape) - len(shape), 0)
    pairs = zip(reversed(values.shape), (*reversed(shape), *[1] * extra), strict=False)
    if any(own not in (1, wanted) for own, wanted in pairs):
        raise ValueError(
            f"shape mismatch: value array of shape {_spelled(values.shape)} could not be "
            f"broadcast to indexing result of shape {_spelled(shape)}"
        )
    if not extra:
        return values
    return values._replace(shape=values.shape[extra:], strides=values.strides[extra:])


def _spelled(shape: Shape) -> str:
    return str(shape).replace(" ", "")


def _apart(target: View, view: View, dtype: np.dtype[Any]) -> View:
    """An array, or a copy of it: on the target's device, in a dtype, and clear of the target."""
    assert target.device is not None
    is_there = view.device is target.device and view.dtype == dtype
    if is_there and not Extent.of(target).meets(Extent.of(view)):
        return view
    return transfer.copy(view, target.device, dtype, "C")


def _stretched(view: View, shape: Shape) -> View:
    return view if view.shape == shape else ordering.broadcast(view, shape)


def _reshaped(view: View, shape: Shape) -> View:
    return view if view.shape == shape else DeviceArray(view).reshape(shape)._view
