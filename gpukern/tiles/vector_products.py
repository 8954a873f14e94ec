"""A product with one row or one column reuses no element, so it is better as a reduction."""

from __future__ import annotations

from gpukern.ir import Arithmetic, Builder, Function, Op, Value, tiles
from gpukern.passes.editing import edit_ops, redefined


def expand_vector_products(function: Function) -> Function:
    def replace(builder: Builder, op: Op) -> Op | None:
        left, right, total = op.operands
        if 1 not in total.tile.shape:
            return None
        factors = (builder.cast(each, total.scalar) for each in (left, right))
        return redefined(op, "add", total, as_reduction(builder, *factors))

    return edit_ops(function, {"tile_matmul"}, replace)


def as_reduction(builder: Builder, left: Value, right: Value) -> Value:
    """`left @ right`, in the factors' own type."""
    matrix, vector, axis = (left, right, 1) if right.tile.shape[1] == 1 else (right, left, 0)
    stretched = tiles.broadcast(builder, tiles.transpose(builder, vector), matrix.tile.shape)
    mode = Arithmetic.CONTRACT if matrix.scalar.is_float else None
    terms = builder.op("mul", matrix, stretched, attribute=mode)
    return tiles.reduce(builder, "tile_sum", terms, [axis], keepdims=True)
