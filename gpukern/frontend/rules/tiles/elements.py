"""A rule for numbers, applied to each element of tiles.

The rule runs once, on numbers that stand for the elements, and what it emits is then lifted. So
tiles have the promotion, the checks and the errors of numbers.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Sequence

from gpukern import ir
from gpukern.errors import CompileError
from gpukern.frontend import limits
from gpukern.frontend.rules.elementwise import broadcast, has_axes
from gpukern.frontend.rules.wrapping import recent_bounds
from gpukern.frontend.terms import Number, Real, Term, TileValue, Tuple, describe
from gpukern.frontend.terms.conversions import as_number, cast_real
from gpukern.frontend.terms.emitter import Emitter, Unreachable
from gpukern.frontend.terms.sizes import constant_axis
from gpukern.frontend.terms.small_arrays import is_array
from gpukern.passes.lifting import lift
from gpukern.types import Element, Scalar


def term_of(value: ir.Value) -> Real | TileValue:
    return TileValue(value) if value.is_tile else Real(value)


def as_tile(term: Term, what: str) -> ir.Value:
    if isinstance(term, TileValue):
        return term.value
    hint = "Make one with gk.tile.full(shape, value, dtype) or gk.tile.from_threads(value)."
    if has_axes(term):
        hint = "Load one with gk.tile.load(array, offset, shape)."
    raise CompileError(f"{what} needs a tile, not {describe(term)}", hint=hint)


def tile_element(element: Element) -> Scalar:
    if isinstance(element, Scalar):
        return element
    hint = "Keep a tile for each part or field, loaded from a.real, a.imag or a['name']."
    raise CompileError(f"a tile holds real numbers or bools, not {element}", hint=hint)


def require_size(shape: Sequence[int]) -> None:
    if math.prod(shape) > limits.TILE_ELEMENTS:
        raise CompileError(
            f"a tile of shape {tuple(shape)} has more than {limits.TILE_ELEMENTS} elements",
            hint="Loop over smaller tiles, or give them to more blocks.",
        )


def convert_tile(emitter: Emitter, value: ir.Value, to: Scalar) -> ir.Value:
    """A tile or a scalar, converted as `astype` converts."""
    if not value.is_tile:
        return cast_real(emitter, Real(value), to)
    element = ir.Value(value.scalar)
    region = emitter.region(lambda: [cast_real(emitter, Real(element), to)])
    return lift(emitter, region, {element: value}, "astype()")[0]


def apply_to_tiles(
    emitter: Emitter, rule: Callable[..., Term], operands: Sequence[Term], what: str
) -> Term:
    """`rule(*numbers)` at each index of the tiles among the operands. It may give a tuple."""
    given: dict[ir.Value, ir.Value] = {}

    def stand_in(term: Term) -> Term:
        if isinstance(term, TileValue):
            given[element := ir.Value(term.type.element)] = term.value
            return Real(element)
        if has_axes(term):
            hint = (
                "Load it with gk.tile.load(array, offset, shape). In place of np.arange and "
                "np.zeros, use gk.tile.arange and gk.tile.zeros."
            )
            raise CompileError(f"{what} cannot combine a tile with {describe(term)}", hint=hint)
        return as_number(emitter, term, what) if is_array(term) else term

    def as_element(term: Term) -> ir.Value:
        number: Number = as_number(emitter, term, what)
        return cast_real(emitter, number, tile_element(emitter.promotion.kind(number).type))

    numbers = list(map(stand_in, operands))
    shapes = [list(map(constant_axis, each.tile.shape)) for each in given.values()]
    require_size([axis.length for axis in broadcast(emitter, shapes) if type(axis.length) is int])
    if any(each.is_integer for each in given):
        bounds = recent_bounds(emitter)
        emitter.bounds = {x: bounds[tile] for x, tile in given.items() if tile in bounds}
    result, yields = None, []
    with emitter.nested() as statements, contextlib.suppress(Unreachable):
        result = rule(*numbers)
        yields = list(map(as_element, result.items if isinstance(result, Tuple) else [result]))
    region = ir.Region(tuple(statements), tuple(yields))
    lifted = lift(emitter, region, given, what, emitter.options.is_differentiated)
    if result is None:  # It always raises, and so does the lifted code.
        raise Unreachable
    return Tuple(tuple(map(TileValue, lifted))) if isinstance(result, Tuple) else TileValue(*lifted)
