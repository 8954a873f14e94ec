"""The memory order that NumPy would give a result.

It shows in more than speed: whether `y.reshape(-1)` is a view of `y` or a copy depends on it.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from gpukern.fusion.graph import Kind, Node, Order, Shape


def order_of_array(shape: Shape, strides: Shape) -> Order:
    return _order_of_strides(shape, strides) if len(shape) > 1 else None


def order_of_result(kind: Kind, detail: Any, shape: Shape, operands: Sequence[Node]) -> Order:
    first = operands[0]
    if kind is Kind.AXES:
        moved = [detail[axis] for axis in first.order or range(len(detail))]
        return _plain(shape, [axis for axis in moved if axis is not None])
    if not any(operand.order for operand in operands):
        return None
    if kind is Kind.PARTIAL:
        return _plain(shape, [0, *(axis + 1 for axis in first.order or ())])
    return _merged(shape, *((operand.shape, operand.order) for operand in operands))


def dense_strides(shape: Shape, order: Order, itemsize: int) -> Shape:
    strides, size = [0] * len(shape), itemsize
    for axis in reversed(order or range(len(shape))):
        strides[axis] = size
        size *= shape[axis]
    return tuple(strides)


@functools.lru_cache(maxsize=1024)
def _order_of_strides(shape: Shape, strides: Shape) -> Order:
    return _sorted(shape, [tuple(0 if n == 1 else s for n, s in zip(shape, strides, strict=True))])


@functools.lru_cache(maxsize=1024)
def _merged(shape: Shape, *operands: tuple[Shape, Order]) -> Order:
    strides = []
    for own, order in operands:
        steps = zip(own, dense_strides(own, order, 1), strict=True)
        strides.append((0,) * (len(shape) - len(own)) + tuple(0 if n == 1 else s for n, s in steps))
    return _sorted(shape, strides)


def _sorted(shape: Shape, strides: Sequence[Shape]) -> Order:
    """As NumPy's iterator sorts: two axes leave C order if all operands that have both agree."""
    densest_first: list[int] = []
    for axis in reversed(range(len(shape))):
        place = len(densest_first)
        for at, other in reversed([*enumerate(densest_first)]):
            votes = [abs(s[axis]) < abs(s[other]) for s in strides if s[axis] and s[other]]
            if not all(votes):
                break
            place = at if votes else place
        densest_first.insert(place, axis)
    return _plain(shape, densest_first[::-1])


def _plain(shape: Shape, axes: Sequence[int]) -> Order:
    """One spelling for each order, whatever becomes of the axes of extent 1."""
    long = [axis for axis in axes if shape[axis] != 1]
    if long == sorted(long):
        return None
    return (*long, *(axis for axis, extent in enumerate(shape) if extent == 1))
