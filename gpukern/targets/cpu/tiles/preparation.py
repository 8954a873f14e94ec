"""Rewrites ops on tiles in the forms that suit a processor's vectors."""

from __future__ import annotations

from collections.abc import Sequence

from gpukern.ir import Arithmetic, Function, Op, Value, constant, tiles
from gpukern.passes.dead_code import remove_dead_code
from gpukern.passes.rewriter import Built, Rewriter
from gpukern.types import INT32, INT64


def prepare_tiles(function: Function) -> Function:
    return remove_dead_code(_Preparer().run(function))


class _Preparer(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self.narrow: dict[Value, Value] = {}
        """The int32 tile from which an int64 one was cast."""

    def visit_op(self, op: Op, operands: tuple[Value, ...]) -> Built:
        if op.name == "tile_matmul":
            return self.product(*operands)
        if op.name in ("lt", "le") and (narrowed := self.comparison(op.name, operands)):
            return narrowed
        built = self.copy(op, operands)
        is_widening = op.name == "cast" and (operands[0].scalar, op.value.scalar) == (INT32, INT64)
        if is_widening and isinstance(built, Value) and built.is_tile:
            self.narrow[built] = operands[0]
        return built

    def product(self, left: Value, right: Value, start: Value) -> Value:
        """Factors take the result's type. A product with a vector is a plain reduction."""
        left, right = (self.cast(factor, start.scalar) for factor in (left, right))
        rows, columns = start.tile.shape
        if rows > 1 and columns > 1:
            return self.op("tile_matmul", left, right, start, type=start.type)
        matrix, vector, axis = (left, right, 1) if columns == 1 else (right, left, 0)
        stretched = tiles.broadcast(self, tiles.transpose(self, vector), matrix.tile.shape)
        mode = Arithmetic.CONTRACT if start.scalar.is_float else None
        terms = self.op("mul", matrix, stretched, attribute=mode)
        return self.op("add", start, tiles.reduce(self, "tile_sum", terms, [axis], keepdims=True))

    def comparison(self, name: str, operands: Sequence[Value]) -> Value | None:
        """Compares indices with an extent in 32 bits, as in `gk.tile.arange(N) < a.shape[0]`.

        If the number does not fit, every index is on the same side of it as zero.
        """
        tile, bound = sorted(operands, key=lambda each: not each.is_tile)
        if tile not in self.narrow or bound.is_tile:
            return None
        low, high = (constant(INT64, limit) for limit in INT32.limits)
        clamped = self.op("minimum", self.op("maximum", bound, low), high)
        mask = self.op("neg", self.cast(self.op("eq", clamped, bound), INT32))
        narrow = {tile: self.op("and", self.narrow[tile], mask), bound: self.cast(clamped, INT32)}
        return self.op(name, *(narrow[each] for each in operands))
