"""Reductions of tiles, with the types that those of arrays have. One of all axes is a number."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

from gpukern import ir
from gpukern.errors import CompileError
from gpukern.frontend.rules import elementwise
from gpukern.frontend.rules.arithmetic import binary
from gpukern.frontend.rules.array_arguments import as_axes, as_flag
from gpukern.frontend.rules.reductions import total_type, working_kind
from gpukern.frontend.rules.tiles.elements import as_tile, convert_tile, term_of, tile_element
from gpukern.frontend.terms import NONE, Literal, Term, Tuple, is_none, known, leaves
from gpukern.frontend.terms.conversions import as_real, cast_real
from gpukern.frontend.terms.emitter import Emitter, Rule
from gpukern.ir import tiles
from gpukern.types import BOOL, INT32, INT64

_ZERO, _FALSE = Literal(0), Literal(False)


def _read(name: str, a: Term, axis: Term, keepdims: Term) -> tuple[ir.Value, list[int], bool]:
    tile = as_tile(a, f"{name}()")
    return tile, as_axes(axis, tile.tile.ndim), as_flag(keepdims, "keepdims")


def _count(tile: ir.Value, axes: Sequence[int]) -> int:
    return math.prod(tile.tile.shape[axis] for axis in axes)


def _arithmetic(symbol: str, emitter: Emitter, left: ir.Value, right: Term) -> ir.Value:
    rule = partial(binary, symbol, emitter)
    return leaves(elementwise.apply(emitter, rule, (term_of(left), right), f"'{symbol}'"))[0]


def _total(
    name: str,
    emitter: Emitter,
    a: Term,
    axis: Term = NONE,
    dtype: Term = NONE,
    *,
    keepdims: Term = _FALSE,
) -> Term:
    """`sum`, `prod` or `mean`."""
    tile, axes, keeps = _read(name, a, axis, keepdims)
    element = tile_element(total_type(name, emitter, tile.scalar, dtype))
    terms = convert_tile(emitter, tile, working_kind(element).part)
    total = tiles.reduce(emitter, "tile_prod" if name == "prod" else "tile_sum", terms, axes, keeps)
    if name == "mean":
        total = _arithmetic("/", emitter, total, Literal(_count(tile, axes)))
    return term_of(convert_tile(emitter, total, element))


def _spread(
    name: str,
    emitter: Emitter,
    a: Term,
    axis: Term = NONE,
    *,
    ddof: Term = _ZERO,
    keepdims: Term = _FALSE,
) -> Term:
    """`var` or `std`. As in NumPy, a first pass finds the mean."""
    tile, axes, keeps = _read(name, a, axis, keepdims)
    element = tile_element(total_type("mean", emitter, tile.scalar))
    tile = convert_tile(emitter, tile, working := working_kind(element).part)
    is_partial = Literal(len(axes) < tile.tile.ndim)
    mean = _total("mean", emitter, term_of(tile), axis, keepdims=is_partial)
    deviation = _arithmetic("-", emitter, tile, mean)
    squares = emitter.compute("mul", deviation, deviation)
    freedom = binary("-", emitter, Literal(_count(tile, axes)), as_real(emitter, ddof, "ddof"))
    divisor = emitter.against("maximum", cast_real(emitter, freedom, working), 0)
    spread = emitter.compute(
        "div", tiles.reduce(emitter, "tile_sum", squares, axes, keeps), divisor
    )
    if name == "std":
        spread = emitter.compute("sqrt", spread)
    return term_of(convert_tile(emitter, spread, element))


def norm(
    emitter: Emitter,
    x: Term,
    ord: Term = NONE,  # noqa: A002
    axis: Term = NONE,
    keepdims: Term = _FALSE,
) -> Term:
    """The root of the sum of squares."""
    tile, axes, keeps = _read("np.linalg.norm", x, axis, keepdims)
    if not is_none(ord) and (known(ord), len(axes)) != (2, 1):
        hint = "Write it with a reduction, as in abs(t).sum(axis=1) or abs(t).max(axis=1)."
        raise CompileError("np.linalg.norm() of a tile has only its default order", hint=hint)
    element = tile.scalar if tile.scalar.is_float else emitter.promotion.default_float
    tile = convert_tile(emitter, tile, working_kind(element).part)
    total = tiles.reduce(emitter, "tile_sum", emitter.compute("mul", tile, tile), axes, keeps)
    return term_of(convert_tile(emitter, emitter.compute("sqrt", total), element))


def _extreme(
    name: str, emitter: Emitter, a: Term, axis: Term = NONE, *, keepdims: Term = _FALSE
) -> Term:
    return term_of(tiles.reduce(emitter, f"tile_{name}", *_read(name, a, axis, keepdims)))


def _position(
    name: str, emitter: Emitter, a: Term, axis: Term = NONE, *, keepdims: Term = _FALSE
) -> Term:
    """`argmin` or `argmax`: that of the first extreme, or of the first NaN."""
    if isinstance(axis, Tuple):
        raise CompileError(f"{name}() takes one axis, not a tuple")
    tile, axes, keeps = _read(name, a, axis, keepdims)
    tile, shape = emitter.stop_gradient(emitter.widen(tile)), tile.tile.shape
    extreme = tiles.reduce(emitter, name.replace("arg", "tile_"), tile, axes, keepdims=True)
    is_best = emitter.op("eq", tile, tiles.broadcast(emitter, extreme, shape))
    if tile.scalar.is_float:
        is_best = emitter.op("or", is_best, emitter.op("ne", tile, tile))
    beyond = ir.constant(INT32, _count(tile, axes))
    candidates = emitter.op("select", is_best, tiles.positions(emitter, shape, axes), beyond)
    return term_of(emitter.cast(tiles.reduce(emitter, "tile_min", candidates, axes, keeps), INT64))


def _vote(
    name: str, emitter: Emitter, a: Term, axis: Term = NONE, *, keepdims: Term = _FALSE
) -> Term:
    """`any` or `all`."""
    tile, axes, keeps = _read(name, a, axis, keepdims)
    row = "tile_max" if name == "any" else "tile_min"
    return term_of(tiles.reduce(emitter, row, convert_tile(emitter, tile, BOOL), axes, keeps))


TILE_REDUCTION_METHODS: dict[str, Rule] = {
    **{name: partial(_total, name) for name in ("sum", "prod", "mean")},
    **{name: partial(_spread, name) for name in ("var", "std")},
    **{name: partial(_extreme, name) for name in ("min", "max")},
    **{name: partial(_position, name) for name in ("argmin", "argmax")},
    **{name: partial(_vote, name) for name in ("any", "all")},
}
