"""The attributes, methods and subscripts of tiles, and the functions that take them."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from gpukern.errors import CompileError
from gpukern.frontend.rules.array_arguments import as_axes, as_axis, as_flag
from gpukern.frontend.rules.array_methods import ARRAY_METHODS
from gpukern.frontend.rules.array_operators import broadcasting
from gpukern.frontend.rules.tiles.elements import as_tile, convert_tile, tile_element
from gpukern.frontend.rules.tiles.intrinsics import full
from gpukern.frontend.rules.tiles.products import multiply
from gpukern.frontend.rules.tiles.reductions import TILE_REDUCTION_METHODS
from gpukern.frontend.terms import (
    NONE,
    Literal,
    Method,
    Slice,
    Static,
    Term,
    TileValue,
    Tuple,
    is_none,
)
from gpukern.frontend.terms.conversions import as_element
from gpukern.frontend.terms.emitter import Emitter, Rule
from gpukern.frontend.terms.mistakes import no_attribute
from gpukern.ir import tiles

_TRUE = Literal(True)
_ALL = Slice((NONE, NONE, NONE))


def subscript(emitter: Emitter, tile: TileValue, key: Term) -> Term:
    """Only `:`, `...` and `None` are allowed, so the elements stay as they are."""
    keys = key.items if isinstance(key, Tuple) else (key,)
    whole = [x for x in keys if isinstance(x, Slice) and all(map(is_none, x.items))]
    ellipses = [x for x in keys if isinstance(x, Static) and x.value is ...]
    if len(whole) + len(ellipses) + sum(map(is_none, keys)) < len(keys):
        raise CompileError(
            "a tile cannot be indexed or sliced; it takes only : and None, as in t[:, None]",
            hint="Load the part that you need as a tile of its own, or pick it with a mask: "
            "np.where(gk.tile.arange(n) == i, t, 0).sum(axis=-1).",
        )
    rest, shape = list(tile.type.shape), []
    if (skipped := len(rest) - len(whole)) < 0 or len(ellipses) > 1:
        raise CompileError(f"too many indices for a tile of shape {tile.type.shape}")
    for each in keys:
        count = 1 if isinstance(each, Slice) else 0 if is_none(each) else skipped
        shape += [1] if is_none(each) else rest[:count]
        del rest[:count]
    if len(shape := shape + rest) > 2:
        hint = "Reduce one axis first, or loop over one."
        raise CompileError(f"a tile has 1 or 2 axes, not {len(shape)}", hint=hint)
    return TileValue(tiles.reshape(emitter, tile.value, tuple(shape)))


def _expand_dims(emitter: Emitter, a: TileValue, axis: Term) -> Term:
    return subscript(emitter, a, Tuple((*[_ALL] * as_axis(axis, a.type.ndim + 1), NONE)))


def _transpose(emitter: Emitter, a: Term, /, *axes: Term) -> Term:
    tile = as_tile(a, "transpose()")
    given, rank = axes[0] if len(axes) == 1 else Tuple(axes), tile.tile.ndim
    if axes and not is_none(given):
        if len(order := as_axes(given, rank)) != rank:
            raise CompileError(f"transpose() needs each of the tile's {rank} axes once")
        if order == sorted(order):
            return a
    return TileValue(tiles.transpose(emitter, tile))


def _astype(emitter: Emitter, tile: TileValue, /, dtype: Term, *, copy: Term = _TRUE) -> Term:
    as_flag(copy, "copy")  # A tile cannot change, so it serves as its own copy.
    element = tile_element(as_element(emitter, dtype, "astype()"))
    return TileValue(convert_tile(emitter, tile.value, element))


def _full_like(emitter: Emitter, a: Term, fill_value: Term, dtype: Term = NONE) -> Term:
    model = TileValue(as_tile(a, "np.full_like()"))
    shape, own = (tile_attribute(emitter, model, name) for name in ("shape", "dtype"))
    return full(emitter, shape, fill_value, own if is_none(dtype) else dtype)


_ATTRIBUTES: dict[str, Callable[[Emitter, TileValue], Term]] = {
    "shape": lambda _, a: Tuple(tuple(map(Literal, a.type.shape))),
    "dtype": lambda _, a: Static(a.type.element.dtype),
    "ndim": lambda _, a: Literal(a.type.ndim),
    "size": lambda _, a: Literal(a.type.size),
    "T": _transpose,
}
_METHODS: dict[str, Rule] = {
    **TILE_REDUCTION_METHODS,
    **{name: ARRAY_METHODS[name] for name in ("clip", "round")},
    "astype": _astype,
    "copy": lambda _, a: a,
    "dot": partial(multiply, "dot()"),
    "transpose": _transpose,
}
_RESPELLINGS = {
    "to": "Convert it with .astype(dtype).",
    "reshape": "Add an axis with t[:, None] or t[None, :], or drop one with a reduction.",
}


def tile_attribute(emitter: Emitter, tile: TileValue, name: str) -> Term:
    if name in _ATTRIBUTES:
        return _ATTRIBUTES[name](emitter, tile)
    if name in _METHODS:
        return Method((tile,), _METHODS[name])
    error = no_attribute(tile, name, [*_ATTRIBUTES, *_METHODS])
    error.hint = _RESPELLINGS.get(name, error.hint)
    raise error


_FUNCTIONS: dict[Any, Rule] = {
    **{getattr(np, name): _METHODS[name] for name in (*TILE_REDUCTION_METHODS, "copy", "dot")},
    **{getattr(np, name): _ATTRIBUTES[name] for name in ("shape", "ndim", "size")},
    np.amin: _METHODS["min"],
    np.amax: _METHODS["max"],
    np.matmul: partial(multiply, "np.matmul()"),
    np.transpose: lambda e, a, axes=NONE: _transpose(e, a, axes),
    np.expand_dims: _expand_dims,
    np.full_like: _full_like,
    np.zeros_like: lambda e, a, dtype=NONE: _full_like(e, a, Literal(0), dtype),
    np.ones_like: lambda e, a, dtype=NONE: _full_like(e, a, Literal(1), dtype),
    len: lambda _, a, /: Literal(a.type.shape[0]),
}
_MODULES_OF_NUMBERS = frozenset({"math", "gpukern.language.scalars", "gpukern.language.random"})


def rule_on_tiles(function: Any, rule: Rule, what: str) -> Rule:
    """The rule of a function that is given a tile. `rule` is its usual one.

    That of a ufunc broadcasts already, and most others refuse a tile as they do any wrong operand.
    """
    if own := next((own for each, own in _FUNCTIONS.items() if each is function), None):
        return own
    is_conversion = isinstance(function, type) and issubclass(function, np.generic)
    is_of_numbers = getattr(function, "__module__", None) in _MODULES_OF_NUMBERS
    if is_conversion or is_of_numbers or any(function is each for each in (abs, pow, divmod)):
        return broadcasting(rule, what)
    return rule
