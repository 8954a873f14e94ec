"""Expands `tile_scale`, the product of an adjoint with a factor, into a `tile_matmul`.

A factor that is not finite spoils a whole row or column of the original product. If none of those
results is used, their adjoints are all zero, and clearing the factor there keeps NaN from the rest.
With a 16-bit factor the adjoint is rounded to that type too, so that matrix units can take both.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from gpukern.analysis.dependence import Dependences
from gpukern.autodiff.rules import zero
from gpukern.ir import Constant, Function, Op, Region, Statement, Value, tiles, walk_ops
from gpukern.passes.dead_code import remove_dead_code
from gpukern.passes.rewriter import Built, Rewriter
from gpukern.types import FLOAT16, FLOAT32, INT32, Scalar

_MOVES = frozenset({"tile_transpose", "tile_reshape", "tile_broadcast", "cast", "stop_gradient"})
_FRACTION_BITS, _BIAS, _NOT_FINITE = 23, 127, 255  # of a float32
_LARGEST_HALF = 14
"""The exponent to which a float16 adjoint's largest element is brought."""


class _Narrowed(NamedTuple):
    tile: Value
    unit: Value | None
    """What the product must be multiplied by."""


def expand_tile_products(function: Function) -> Function:
    return remove_dead_code(_Expander(function).run(function))


class _Expander(Rewriter):
    """An adjoint is made ready where it is defined: once for both products, and outside loops."""

    def __init__(self, function: Function) -> None:
        super().__init__()
        self.dependences = Dependences(function)
        self.types: dict[Value, dict[Scalar, None]] = {}
        """For each adjoint, the types of the factors that it meets."""
        for op in walk_ops(function.body):
            if op.name == "tile_scale":
                adjoint, factor = _roles(op)
                self.types.setdefault(adjoint, {})[factor.scalar] = None
        self.narrowed: dict[tuple[Value, Scalar], _Narrowed] = {}
        self.used: dict[tuple[Value, int], Value] = {}
        """Whether an adjoint has any element but zero, along an axis."""

    def rewrite(self, statement: Statement) -> None:
        super().rewrite(statement)
        self.make_ready(statement.results)

    def yielded(self, region: Region, receivers: Sequence[Value]) -> Sequence[Value]:
        self.make_ready([each for each in receivers if each in self.values])  # what a loop carries
        return self.splice(region)

    def make_ready(self, values: Sequence[Value]) -> None:
        for old in filter(self.types.__contains__, values):
            adjoint = self.get(old)
            sizes = self.op("abs", adjoint)
            for axis in range(2):
                totals = tiles.reduce(self, "tile_sum", sizes, [axis])
                self.used[old, axis] = self.op("ne", totals, zero(totals))
            for type in self.types[old]:
                self.narrowed[old, type] = self.narrow(adjoint, sizes, type)

    def narrow(self, adjoint: Value, sizes: Value, type: Scalar) -> _Narrowed:
        """A power of two brings the adjoint into the short range of a float16."""
        if type is not FLOAT16:
            return _Narrowed(self.cast(adjoint, type), None)

        def compute(name: str, *operands: Value | int) -> Value:
            values = (x if isinstance(x, Value) else Constant(INT32, x) for x in operands)
            return self.op(name, *values)

        def power_of_two(biased: Value) -> Value:
            return self.op("bitcast", compute("shl", biased, _FRACTION_BITS), type=FLOAT32)

        largest = self.op("bitcast", tiles.reduce(self, "tile_max", sizes, range(2)), type=INT32)
        exponent = compute("and", compute("shr", largest, _FRACTION_BITS), _NOT_FINITE)
        unit = compute("maximum", compute("sub", exponent, _LARGEST_HALF), 1)
        unit = compute("select", compute("eq", exponent, _NOT_FINITE), _BIAS, unit)
        scaled = self.op("mul", adjoint, power_of_two(compute("sub", 2 * _BIAS, unit)))
        return _Narrowed(self.cast(scaled, type), power_of_two(unit))

    def visit_op(self, op: Op, operands: tuple[Value, ...]) -> Built:
        if op.name == "tile_transpose":
            return self.transposed(op.operands[0])
        if op.name != "tile_scale":
            return self.copy(op, operands)
        (adjoint, factor), (position, mode) = _roles(op), op.attribute_as(tuple)
        tile, unit = self.narrowed[adjoint, factor.scalar]
        other = self.get(factor)
        if not self.is_as_loaded(factor):
            other = self.cleared(factor, self.used[adjoint, position], 1 - position)
        product = tiles.matmul(self, *((other, tile) if position else (tile, other)), mode)
        return self.op("mul", product, unit) if unit else product

    def transposed(self, old: Value) -> Value:
        inner = self.dependences.defined_by(old, "tile_transpose")
        return self.get(inner.operands[0]) if inner else tiles.transpose(self, self.get(old))

    def is_as_loaded(self, factor: Value) -> bool:
        """Such a factor is the caller's data, and goes to the matrix units untouched."""
        while (op := self.dependences.ops.get(factor)) and op.name in _MOVES:
            factor = op.operands[0]
        if not op or op.name != "tile_load":
            return False
        return isinstance(fill := op.operands[-1], Constant) and math.isfinite(fill.value)

    def cleared(self, factor: Value, is_used: Value, axis: int) -> Value:
        """A transposition stays next to the product, where a lowering gets it for nothing."""
        if inner := self.dependences.defined_by(factor, "tile_transpose"):
            return tiles.transpose(self, self.cleared(inner.operands[0], is_used, 1 - axis))
        mask = tiles.repeat(self, is_used, factor.tile.shape, axis)
        return self.op("select", mask, self.get(factor), zero(factor))


def _roles(product: Op) -> tuple[Value, Value]:
    """The adjoint, and the other factor."""
    position = product.attribute_as(tuple)[0]
    return product.operands[position], product.operands[1 - position]
