"""Reductions with a user's function, for `ufunc.reduce` and `cuda.reduce`, as fused kernels."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpukern.arrays.memory import Array
from gpukern.fusion import elementwise, prelude, reductions
from gpukern.fusion.graph import Kind, Operation
from gpukern.fusion.plans import Planner
from gpukern.fusion.storage import storage_of
from gpukern.fusion.trace import Trace
from gpukern.jit import devices
from gpukern.jit.ordering import Shape, order_of_operands
from gpukern.runtime.device import Device
from gpukern.signature import Options


class Reducer:
    """The function must be associative. It need not commute, nor have an identity."""

    def __init__(
        self, combine: Any, options: Options, cache: bool, captured: tuple[object, ...] = ()
    ) -> None:
        self._combine = combine
        self._planner = Planner(options, cache, captured)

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

        The array is not empty. The result is left on `home`, or else on the host.
        """
        trace, dtype = Trace(self._planner, devices.AUTO), initial.dtype
        trace.home = home
        yes = elementwise.cast(trace, True, elementwise.BOOL)
        total = elementwise.cast(trace, trace.load(storage_of(array)), dtype)
        mask = yes
        if where is not None:
            mask = trace.load(storage_of(where))
            mask = elementwise.broadcast(trace, mask, total.shape, total.order)
        for axis in sorted((axis for axis in axes if array.shape[axis] != 1), reverse=True):
            total = reductions.fold(trace, self._combine, total, (axis,), mask)
            if where is not None:
                mask = reductions.fold(trace, np.maximum, mask, (axis,))
        last = Operation("reduce", prelude.fold_in, constants=(self._combine, dtype.type), item=0)
        start = elementwise.cast(trace, initial, dtype)
        total = trace.node(Kind.MAP, last, dtype, total.shape, start, yes, total, mask)
        operands = [(each.shape, each.strides) for each in (array, where) if each is not None]
        total = trace.arranged(total, total.shape, order_of_operands(total.shape, *operands))
        result = trace.defer(total if keepdims else reductions.without(trace, total, axes))
        trace.finish()
        return result.array
