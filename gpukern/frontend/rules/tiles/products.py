"""The matrix product of tiles."""

from __future__ import annotations

from gpukern import ir
from gpukern.errors import ShapeError
from gpukern.frontend.rules.tiles.elements import (
    as_tile,
    convert_tile,
    require_size,
    term_of,
    tile_element,
)
from gpukern.frontend.terms import Term
from gpukern.frontend.terms.emitter import Emitter
from gpukern.frontend.terms.small_arrays import promoted
from gpukern.ir import tiles
from gpukern.ir.ops import accumulator
from gpukern.types import BOOL, INT32, UINT32


def multiply(what: str, emitter: Emitter, x1: Term, x2: Term, /) -> Term:
    """As in NumPy a vector is a row on the left and a column on the right, and its axis goes."""
    left, right = as_tile(x1, what), as_tile(x2, what)
    (*rows, width), (depth, *columns) = left.tile.shape, right.tile.shape
    if width != depth:
        raise ShapeError(
            f"{what} cannot multiply tiles of shapes {left.tile.shape} and {right.tile.shape}: "
            f"{width} is not {depth}",
            hint="Load them with one inner extent, or transpose one with .T.",
        )
    require_size(shape := (*rows, *columns))
    common = factor = tile_element(promoted(emitter, left.scalar, right.scalar))
    if accumulator(factor) is None:
        factor = UINT32 if factor.kind == "u" else INT32
    left, right = (convert_tile(emitter, each, factor) for each in (left, right))
    left = left if rows else tiles.reshape(emitter, left, (1, width))
    right = right if columns else tiles.reshape(emitter, right, (depth, 1))
    mode = ir.Arithmetic.FAST if emitter.options.fastmath is True and factor.is_float else None
    product = tiles.matmul(emitter, left, right, mode)
    if shape:
        product = tiles.reshape(emitter, product, shape)
    else:
        product = tiles.reduce(emitter, "tile_sum", product, (0, 1))
    return term_of(convert_tile(emitter, product, BOOL) if common is BOOL else product)
