"""Leaves only the products that suit the micro-kernel: of one type, and giving a matrix."""

from __future__ import annotations

from gpukern.ir import Arithmetic, Function, Op, Value, tiles
from gpukern.passes.rewriter import Rewriter, rewrite_ops


def normalise_products(function: Function) -> Function:
    return rewrite_ops(function, {"tile_matmul"}, _normalised)


def _normalised(builder: Rewriter, op: Op, left: Value, right: Value, start: Value) -> Value:
    """A product with a vector uses each element of the matrix once, so it is a plain reduction."""
    left, right = (builder.cast(factor, start.scalar) for factor in (left, right))
    rows, columns = start.tile.shape
    if rows > 1 and columns > 1:
        return builder.op("tile_matmul", left, right, start, type=start.type)
    matrix, vector, axis = (left, right, 1) if columns == 1 else (right, left, 0)
    stretched = tiles.broadcast(builder, tiles.transpose(builder, vector), matrix.tile.shape)
    mode = Arithmetic.CONTRACT if start.scalar.is_float else None
    terms = builder.op("mul", matrix, stretched, attribute=mode)
    return builder.op("add", start, tiles.reduce(builder, "tile_sum", terms, [axis], keepdims=True))
