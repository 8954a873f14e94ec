"""The memory order that NumPy would give a result.

It shows in more than speed: whether `y.reshape(-1)` is a view of `y` or a copy depends on it.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from gpukern.fusion.graph import Kind, Node
from gpukern.jit.ordering import (
    Order,
    Shape,
    broadcast_strides,
    dense_strides,
    normalised,
    order_of_operands,
)


@functools.lru_cache(maxsize=1024)
def order_of_array(shape: Shape, strides: Shape) -> Order:
    return order_of_operands(shape, [broadcast_strides(shape, strides, len(shape))])


def order_of_result(kind: Kind, detail: Any, shape: Shape, operands: Sequence[Node]) -> Order:
    first = operands[0]
    if kind is Kind.AXES:
        moved = [detail[axis] for axis in first.order or range(len(detail))]
        return normalised(shape, [axis for axis in moved if axis is not None])
    if not any(operand.order for operand in operands):
        return None
    if kind is Kind.PARTIAL:
        return normalised(shape, [0, *(axis + 1 for axis in first.order or ())])
    return _merged(shape, *((operand.shape, operand.order) for operand in operands))


@functools.lru_cache(maxsize=1024)
def _merged(shape: Shape, *operands: tuple[Shape, Order]) -> Order:
    dense = [(own, dense_strides(own, order, 1)) for own, order in operands]
    return order_of_operands(shape, [broadcast_strides(*each, len(shape)) for each in dense])
