"""Rewrites ops on tiles in the forms that suit a processor's vectors."""

from __future__ import annotations

from collections.abc import Sequence

from gpukern.analysis.dependence import Dependences
from gpukern.analysis.induction import defined_in
from gpukern.ir import (
    Builder,
    Function,
    Loop,
    Op,
    Statement,
    Value,
    constant,
    tiles,
)
from gpukern.passes.dead_code import remove_dead_code
from gpukern.passes.rewriter import Built, Rewriter
from gpukern.tiles.vector_products import as_reduction
from gpukern.types import INT32, INT64, Scalar


def prepare_tiles(function: Function) -> Function:
    return remove_dead_code(_Preparer(function).run(function))


class _Preparer(Rewriter):
    def __init__(self, function: Function) -> None:
        super().__init__()
        self.dependences = Dependences(function)
        self.narrow: dict[Value, Value] = {}
        """The int32 tile from which an int64 one was cast."""
        self.loops: list[tuple[list[Statement], set[Value]]] = []
        """For each open loop, the statements that come before it, and what it defines."""

    def visit_loop(self, loop: Loop) -> Sequence[Value]:
        self.loops.append((self.statements, defined_in(loop)))
        results = super().visit_loop(loop)
        self.loops.pop()
        return results

    def visit_op(self, op: Op, operands: tuple[Value, ...]) -> Built:
        if op.name == "tile_matmul":
            return self.product(op)
        if op.name in ("lt", "le") and (narrowed := self.comparison(op.name, operands)):
            return narrowed
        built = self.copy(op, operands)
        is_widening = op.name == "cast" and (operands[0].scalar, op.value.scalar) == (INT32, INT64)
        if is_widening and isinstance(built, Value) and built.is_tile:
            self.narrow[built] = operands[0]
        return built

    def unturned(self, tile: Value) -> tuple[Value, bool]:
        """The old tile of which this may be the transpose, and whether it is."""
        op = self.dependences.defined_by(tile, "tile_transpose")
        return (op.operands[0], True) if op else (tile, False)

    def is_invariant(self, tile: Value) -> bool:
        return bool(self.loops) and self.unturned(tile)[0] not in self.loops[-1][1]

    def factor(self, tile: Value, element: Scalar, is_turned: bool) -> Value:
        """Builds an old tile in another type, and maybe transposed, before all loops that allow."""
        source, was_turned = self.unturned(tile)
        lists = (before for before, inner in self.loops if source not in inner)
        builder = Builder(self.span)
        builder.statements = next(lists, self.statements)
        converted = builder.cast(self.get(source), element)
        return tiles.transpose(builder, converted) if is_turned != was_turned else converted

    def product(self, op: Op) -> Value:
        """The micro-kernel takes factors of the result's type, and goes along the right one's rows.

        So `q @ k.T` in a loop over `k` becomes `(k @ q.T).T`, which transposes only `q`, once.
        """
        left, right, old_start = op.operands
        start, element = self.get(old_start), op.value.scalar
        is_turned = (
            self.unturned(right)[1]
            and self.is_invariant(left)
            and not self.is_invariant(right)
            and self.dependences.defined_by(old_start, "tile_splat") is not None
        )
        left, right = (self.factor(each, element, is_turned) for each in (left, right))
        if is_turned:
            return tiles.transpose(self, self.multiply(right, left, tiles.transpose(self, start)))
        return self.multiply(left, right, start)

    def multiply(self, left: Value, right: Value, start: Value) -> Value:
        if 1 in start.tile.shape:
            return self.op("add", start, as_reduction(self, left, right))
        return self.op("tile_matmul", left, right, start, type=start.type)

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
