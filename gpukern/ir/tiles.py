"""Builds the ops on tiles that need their result's type. A scalar counts as having no axes."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence

from gpukern.errors import InternalError
from gpukern.ir.builder import Builder
from gpukern.ir.fold import constant
from gpukern.ir.nodes import Arithmetic, Function, Value
from gpukern.ir.ops import accumulator
from gpukern.types import BOOL, FLOAT32, INT32, Tile

Shape = tuple[int, ...]


def shape_of(value: Value) -> Shape:
    return value.type.shape if isinstance(value.type, Tile) else ()


def reshape(builder: Builder, tile: Value, shape: Shape) -> Value:
    """A tile with one axis of 1 more, or one fewer."""
    return builder.op("tile_reshape", tile, type=Tile(tile.scalar, shape))


def broadcast(builder: Builder, value: Value, shape: Shape) -> Value:
    """A scalar or a tile, stretched to a shape as NumPy stretches it."""
    type = Tile(value.scalar, shape)
    if not value.is_tile:
        return builder.op("tile_splat", value, type=type)
    if value.tile.ndim < len(shape):
        value = reshape(builder, value, (1, *value.tile.shape))
    return builder.op("tile_broadcast", value, type=type)


def repeat(builder: Builder, reduced: Value, shape: Shape, axis: int) -> Value:
    """A tile of a shape, with copies along an axis of what a reduction along it has given."""
    if reduced.is_tile:
        reduced = reshape(builder, reduced, (*shape[:axis], 1, *shape[axis + 1 :]))
    return broadcast(builder, reduced, shape)


def transpose(builder: Builder, tile: Value) -> Value:
    if tile.tile.ndim == 1:
        return tile
    return builder.op("tile_transpose", tile, type=Tile(tile.scalar, tile.tile.shape[::-1]))


def arange(builder: Builder, length: int) -> Value:
    return builder.op("tile_arange", type=Tile(INT32, (length,)))


def positions(builder: Builder, shape: Shape, axes: Collection[int]) -> Value:
    """For each element, its place in C order among those that differ only along `axes`."""
    total = None
    for axis in sorted(axes):
        along = tuple(n if at == axis else 1 for at, n in enumerate(shape))
        index = broadcast(builder, reshape(builder, arange(builder, shape[axis]), along), shape)
        if total:
            index = builder.op("add", builder.op("mul", total, constant(INT32, shape[axis])), index)
        total = index
    return total or broadcast(builder, constant(INT32, 0), shape)


def reduce(
    builder: Builder, name: str, tile: Value, axes: Collection[int], keepdims: bool = False
) -> Value:
    """A row of `TILE_REDUCTIONS` along some axes. Bools and 16-bit floats are widened meanwhile."""
    element, shape = tile.scalar, tile.tile.shape
    working = INT32 if element is BOOL else FLOAT32 if element.is_half else element
    value = builder.cast(tile, working)
    for axis in sorted(axes, reverse=True):
        rest = value.tile.shape[:axis] + value.tile.shape[axis + 1 :]
        type = Tile(working, rest) if rest else working
        value = builder.op(name, value, type=type, attribute=axis)
    if element is BOOL:
        value = builder.op("ne", value, constant(INT32, 0))
    value = builder.cast(value, element)
    if not keepdims:
        return value
    kept = tuple(1 if axis in axes else length for axis, length in enumerate(shape))
    return (broadcast if math.prod(kept) == 1 else reshape)(builder, value, kept)


def apply(builder: Builder, function: Function, operands: Sequence[Value]) -> tuple[Value, ...]:
    """An `apply` of a function of numbers, to each element if some operands are tiles."""
    shape = max(map(shape_of, operands), default=())
    types = [Tile(each.scalar, shape) if shape else each.type for each in function.body.yields]
    return builder.several("apply", *operands, types=types, attribute=function)


def matmul(builder: Builder, left: Value, right: Value, mode: Arithmetic | None = None) -> Value:
    """The product of two tiles of rank 2, added to zeros."""
    if (element := accumulator(left.scalar)) is None:
        raise InternalError(f"tile_matmul does not take {left.scalar}")
    zeros = broadcast(builder, constant(element, 0), (left.tile.shape[0], right.tile.shape[1]))
    return builder.op("tile_matmul", left, right, zeros, type=zeros.type, attribute=mode)
