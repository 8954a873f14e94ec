"""Makes `total + a @ b` one product, whose accumulator starts as `total`."""

from __future__ import annotations

from gpukern.analysis.dependence import Dependences
from gpukern.ir import Constant, Function, Op, Statement, Value, regions_of, walk
from gpukern.passes.dead_code import remove_dead_code
from gpukern.passes.editing import edit, redefined


def fuse_accumulators(function: Function) -> Function:
    """The product moves to the addition, if that is its only use and is in the same region."""
    dependences = Dependences(function)
    regions = function.body, *(x for each in walk(function.body) for x in regions_of(each))
    homes = {statement: region for region in regions for statement in region.statements}

    def starts_at_zero(product: Op) -> bool:
        splat = dependences.defined_by(product.operands[2], "tile_splat")
        return bool(splat and isinstance(start := splat.operands[0], Constant) and not start.value)

    def product_for(addition: Op, term: Value) -> Op | None:
        product = dependences.defined_by(term, "tile_matmul")
        if not product or not starts_at_zero(product) or homes[product] is not homes[addition]:
            return None
        is_only_use = dependences.users[term] == [addition] and term not in function.body.yields
        return product if is_only_use else None

    def fuse(op: Statement) -> list[Statement] | None:
        if isinstance(op, Op) and op.name == "add":
            for total, term in (op.operands, op.operands[::-1]):
                if total.is_tile and (product := product_for(op, term)):
                    factors, mode = product.operands[:2], product.attribute
                    return [redefined(op, "tile_matmul", *factors, total, attribute=mode)]
        return None

    return remove_dead_code(edit(function, fuse))
