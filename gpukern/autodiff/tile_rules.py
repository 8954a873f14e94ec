"""The derivatives of the ops that only tiles have, for both modes. Memory is left to each mode.

The derivative of a tile is a tile of the same shape, so a derived kernel is a tile kernel too.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from gpukern.autodiff import rules
from gpukern.autodiff.rules import Seeds
from gpukern.ir import Builder, Constant, Function, Op, Value, tiles
from gpukern.ir.ops import TILE_REDUCTIONS
from gpukern.passes.rewriter import rewrite_ops
from gpukern.types import Tile


def _unbroadcast(builder: Builder, op: Op, seed: Value) -> Value:
    pairs = zip(op.operands[0].tile.shape, seed.tile.shape, strict=True)
    stretched = [axis for axis, (old, new) in enumerate(pairs) if old != new]
    return tiles.reduce(builder, "tile_sum", seed, stretched, keepdims=True)


def _unsum(builder: Builder, op: Op, seed: Value) -> Value:
    return tiles.repeat(builder, seed, op.operands[0].tile.shape, op.axis)


LINEAR: dict[str, Callable[[Builder, Op, Value], Value]] = {
    "tile_splat": lambda builder, op, seed: seed,  # which is summed, as for any number in a tile op
    "tile_broadcast": _unbroadcast,
    "tile_reshape": lambda builder, op, seed: tiles.reshape(
        builder, seed, op.operands[0].tile.shape
    ),
    "tile_transpose": lambda builder, op, seed: tiles.transpose(builder, seed),
    "tile_sum": _unsum,
    "tile_from_threads": lambda builder, op, seed: builder.op(
        "tile_to_threads", seed, type=seed.scalar
    ),
    "tile_to_threads": lambda builder, op, seed: builder.op(
        "tile_from_threads", seed, type=Tile(seed.scalar, op.operands[0].tile.shape)
    ),
}
"""The ops that are their own tangent, each with what gives its operand's adjoint."""

PRODUCTS = frozenset({"tile_matmul", "tile_scale"})

DIFFERENTIABLE = frozenset({*LINEAR, *PRODUCTS, *TILE_REDUCTIONS})
"""The ops that `push` and `pull` take."""


def push(builder: Builder, op: Op, operands: Sequence[Value], tangents: Seeds) -> Value | None:
    """The tangent of the result. `operands` stand for the op's own."""

    def again(*given: Value, name: str = op.name) -> Value:
        return builder.op(name, *given, type=op.value.type, attribute=op.attribute)

    if op.name not in PRODUCTS:
        if (tangent := tangents[0]) is None or op.name in LINEAR:
            return tangent and again(tangent)
        return again(_weighted(builder, op, operands[0], tangent), name="tile_sum")
    pairs = (tangents[0], operands[1]), (operands[0], tangents[1])
    total = tangents[2] if op.name == "tile_matmul" else None
    for left, right in pairs:
        if left and right and op.name == "tile_matmul":
            total = again(left, right, total or rules.zeros(builder, op.value))
        elif left and right:
            total = rules.plus(builder, total, again(left, right))
    return total


def pull(builder: Builder, op: Op, seed: Value, wanted: Sequence[bool]) -> Seeds:
    """What to add to the adjoint of each operand that is `wanted`."""
    if op.name in LINEAR:
        return [LINEAR[op.name](builder, op, seed)]
    if op.name in TILE_REDUCTIONS:
        return [_weighted(builder, op, op.operands[0], _unsum(builder, op, seed))]
    mode = op.attribute if op.name == "tile_matmul" else op.attribute_as(tuple)[1]

    def share(position: int) -> Value:
        other = tiles.transpose(builder, op.operands[1 - position])
        factors = (other, seed) if position else (seed, other)
        type = Tile(seed.scalar, op.operands[position].tile.shape)
        return builder.op("tile_scale", *factors, type=type, attribute=(position, mode))

    return [
        (share(position) if position < 2 else seed) if is_wanted else None
        for position, is_wanted in enumerate(wanted)
    ]


def _weighted(builder: Builder, reduction: Op, tile: Value, seed: Value) -> Value:
    """Each element of a derivative, times the reduction's partial derivative by that element.

    An extreme is found again, since a stored one might differ in its last bit from every element.
    """
    axis, kind = reduction.axis, reduction.name.removeprefix("tile_")
    if kind == "prod":
        return builder.op("scale", seed, rules.product_of_others(builder, axis, tile))
    is_chosen = rules.is_chosen(builder, axis, tile, rules.across(builder, axis, kind, tile))
    return builder.op("select", is_chosen, seed, rules.zero(seed))


def separate_fills(function: Function) -> Function:
    """Makes a `select` of a load's fill that is not a constant, and so may have a derivative."""

    def load(builder: Builder, op: Op, array: Value, *operands: Value) -> Value:
        *offsets, fill = operands
        if isinstance(fill, Constant) or not rules.is_float(fill):
            return builder.op(op.name, array, *operands, type=op.value.type)
        tile = builder.op(op.name, array, *offsets, rules.zero(fill), type=op.value.type)
        for axis, offset in enumerate(offsets):
            steps = builder.cast(tiles.positions(builder, tile.tile.shape, [axis]), offset.scalar)
            index = builder.op("add", steps, offset)
            tile = builder.op("select", is_in_range(builder, array, axis, index), tile, fill)
        return tile

    return rewrite_ops(function, ("tile_load",), load)


def is_in_range(builder: Builder, array: Value, axis: int, index: Value) -> Value:
    is_below = builder.op("lt", index, builder.op("extent", array, attribute=axis))
    return builder.op("and", builder.op("le", rules.zero(index), index), is_below)
