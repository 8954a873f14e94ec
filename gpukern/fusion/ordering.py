"""The memory order that NumPy would give a result.

It shows in more than speed: whether `y.reshape(-1)` is a view of `y` or a copy depends on it.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from gpukern.fusion.graph import Kind, Node, Order, Shape
from gpukern.jit.ordering import dense_strides, normalised, order_of_operands


def order_of_array(shape: Shape, strides: Shape) -> Order:
    return _order_of_strides(shape, strides) if len(shape) > 1 else None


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
def _order_of_strides(shape: Shape, strides: Shape) -> Order:
    steps = tuple(0 if n == 1 else s for n, s in zip(shape, strides, strict=True))
    return order_of_operands(shape, [steps])


@functools.lru_cache(maxsize=1024)
def _merged(shape: Shape, *operands: tuple[Shape, Order]) -> Order:
    strides = []
    for own, order in operands:
        steps = zip(own, dense_strides(own, order, 1), strict=True)
        strides.append((0,) * (len(shape) - len(own)) + tuple(0 if n == 1 else s for n, s in steps))
    return order_of_operands(shape, strides)
