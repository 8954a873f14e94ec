"""Reduces axes with an associative function that need not commute, by a scan's first phase."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpukern.algorithms import folding
from gpukern.algorithms.combiner import Combiner
from gpukern.algorithms.operands import as_lines, delivered, laid_out, reachable, transposed
from gpukern.arrays import DeviceArray, memory
from gpukern.arrays.memory import Array
from gpukern.jit import devices, ordering, transfer
from gpukern.jit.ordering import Shape
from gpukern.library.lines import Element
from gpukern.runtime import recording
from gpukern.runtime.device import Device
from gpukern.runtime.views import View, view_of_numpy
from gpukern.signature import Options


def reduce(
    combiner: Combiner, views: Sequence[View], axes: Shape, seed: Element, keepdims: bool
) -> list[View]:
    """Combines the seed with the elements along some axes, in C order and in the seed's dtypes."""
    device, shape = views[0].device, views[0].shape
    assert device is not None
    kept = tuple(1 if axis in axes else extent for axis, extent in enumerate(shape))
    if 0 in shape:
        views = [transfer.allocate(device, kept, value.dtype) for value in seed]
        for view, value in zip(views, seed, strict=True):
            transfer.assign(view, view_of_numpy(np.asarray(value)))
    else:
        # A new last axis serves where there is no other, so that the seed still comes in.
        views = [_with_last_axis(view) for view in views]
        views, long = _merged(views, sorted(axis for axis in axes if shape[axis] > 1))
        for axis in reversed(long := long or [len(shape)]):
            views = _reduce_axis(combiner, views, axis, seed, is_seeded=axis == long[0])
    left = [axis for axis in range(len(shape)) if keepdims or axis not in axes]
    return [transposed(view, tuple(left)) for view in views]


def _with_last_axis(view: View) -> View:
    return laid_out(view, (*view.shape, 1), (*view.strides, view.dtype.itemsize))._view


def _merged(views: list[View], axes: list[int]) -> tuple[list[View], list[int]]:
    """Joins each of the axes to the next where all strides allow it, and lists those left."""
    shape, left = list(views[0].shape), axes[:1]
    for axis in axes[1:]:
        if all(x.strides[left[-1]] == x.strides[axis] * shape[axis] for x in views):
            before = left.pop()
            shape[before], shape[axis] = 1, shape[before] * shape[axis]
        left.append(axis)
    return [laid_out(view, tuple(shape), view.strides)._view for view in views], left


def _reduce_axis(
    combiner: Combiner, views: list[View], axis: int, seed: Element, is_seeded: bool
) -> list[View]:
    shape = views[0].shape
    order = ordering.order_of_operands(shape, *[(shape, view.strides) for view in views])
    place, sources = order.index(axis) if order else axis, []
    for view in views:
        source = transposed(view, order) if order else view
        if (lines := as_lines(source, place)) is None:
            lines = as_lines(DeviceArray(source).copy()._view, place)
        sources.append(lines)
    kept = *shape[:axis], 1, *shape[axis + 1 :]
    return [
        laid_out(total._view, kept, ordering.dense_strides(kept, order, total.itemsize))._view
        for total in combiner.reduce(tuple(sources), seed, is_seeded)
    ]


class Reducer:
    """For `ufunc.reduce` and `cuda.reduce`, whose function need have no identity."""

    def __init__(
        self, combine: Any, options: Options, cache: bool, captured: tuple[object, ...] = ()
    ) -> None:
        make = functools.partial(Combiner, combine, options=options, cache=cache, captured=captured)
        self._plain, self._masked = make(folding.call_on_numbers), make(folding.call_where)

    def reduce(
        self,
        array: Array,
        axes: Shape,
        initial: np.generic,
        home: Device | None,
        keepdims: bool,
        where: Array | None = None,
    ) -> Array:
        """Combines `initial` with the elements in C order, in its dtype, on the current device.

        The result is left on `home`, or else on the host.
        """
        if home is None:
            recording.announce_host_result()
        device = devices.device(None)
        view = reachable(memory.view_of(array), device)
        if where is None:
            [total] = reduce(self._plain, [view], axes, (initial,), keepdims)
        else:
            mask = ordering.broadcast(reachable(memory.view_of(where), device), view.shape)
            total, _ = reduce(self._masked, [view, mask], axes, (initial, np.True_), keepdims)
        return delivered(total, home)
