"""The attributes, methods and subscripts of tiles, and the functions that take them."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from gpukern.errors import CompileError, ShapeError
from gpukern.frontend.rules.arithmetic import binary
from gpukern.frontend.rules.array_arguments import as_axes, as_axis, as_flag, listed_or_single
from gpukern.frontend.rules.array_methods import ARRAY_METHODS
from gpukern.frontend.rules.array_operators import broadcasting
from gpukern.frontend.rules.maths import view_number
from gpukern.frontend.rules.tiles.elements import (
    apply_to_tiles,
    as_tile,
    convert_tile,
    term_of,
    tile_element,
)
from gpukern.frontend.rules.tiles.intrinsics import full
from gpukern.frontend.rules.tiles.products import multiply
from gpukern.frontend.rules.tiles.reductions import TILE_REDUCTION_METHODS, norm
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
    known,
)
from gpukern.frontend.terms.conversions import as_element, as_known_int
from gpukern.frontend.terms.emitter import Emitter, Rule
from gpukern.frontend.terms.mistakes import ON_TILES, no_attribute
from gpukern.ir import tiles

_TRUE = Literal(True)
_ALL = Slice((NONE, NONE, NONE))


def subscript(emitter: Emitter, tile: TileValue, key: Term) -> Term:
    """It may only add and drop axes of 1, so the elements stay as they are."""
    keys = key.items if isinstance(key, Tuple) else (key,)
    ellipses = sum(isinstance(x, Static) and x.value is ... for x in keys)
    rest, shape = list(tile.type.shape), []
    skipped = len(rest) - (len(keys) - ellipses - sum(map(is_none, keys)))
    if skipped < 0 or ellipses > 1:
        raise CompileError(f"too many indices for a tile of shape {tile.type.shape}")
    for each in keys:
        if is_none(each):
            shape.append(1)
        elif isinstance(each, Static) and each.value is ...:
            shape, rest = shape + rest[:skipped], rest[skipped:]
        elif isinstance(each, Slice) and all(map(is_none, each.items)):
            shape.append(rest.pop(0))
        elif rest.pop(0) != 1 or type(known(each)) is not int or known(each) not in (0, -1):
            raise CompileError(
                "a tile cannot be indexed or sliced; it takes only : and None, as in t[:, None]",
                hint="Load the part that you need as a tile of its own, or pick it with a mask: "
                "np.where(gk.tile.arange(n) == i, t, 0).sum(axis=-1).",
            )
    return _with_shape(emitter, tile, (*shape, *rest))


def _with_shape(emitter: Emitter, tile: TileValue, shape: tiles.Shape) -> Term:
    """The same elements in a shape of the same size. With no axes, they are one number."""
    value, old = tile.value, tile.type.shape
    if len(shape) > 2:
        hint = "Reduce one axis first, or loop over one."
        raise CompileError(f"a tile has 1 or 2 axes, not {len(shape)}", hint=hint)
    if shape == old:
        return tile
    if tile.type.size != max(old) or tile.type.size != max(shape, default=1):
        raise CompileError(
            f"a tile can only gain or lose an axis of 1, and not go from {old} to {shape}",
            hint="Load it in that shape from a view, or pass it through a shared array.",
        )
    if not shape:
        return term_of(tiles.reduce(emitter, "tile_max", value, range(len(old))))
    return TileValue(tiles.reshape(emitter, tiles.reshape(emitter, value, (max(old),)), shape))


def _reshape(emitter: Emitter, a: TileValue, /, *shape: Term) -> Term:
    items = listed_or_single(shape[0]) if len(shape) == 1 else shape
    given = tuple(int(as_known_int(each, "the shape of a tile")) for each in items)
    rest = a.type.size // max(math.prod(n for n in given if n >= 0), 1)
    new = tuple(rest if n < 0 else n for n in given)
    if math.prod(new) != a.type.size or sum(n < 0 for n in given) > 1:
        raise ShapeError(f"cannot reshape a tile of size {a.type.size} into shape {given}")
    return _with_shape(emitter, a, new)


def _ravel(emitter: Emitter, a: TileValue) -> Term:
    return _with_shape(emitter, a, (a.type.size,))


def _squeeze(emitter: Emitter, a: TileValue, axis: Term = NONE) -> Term:
    shape, axes = a.type.shape, as_axes(axis, a.type.ndim)
    if not is_none(axis) and any(shape[each] != 1 for each in axes):
        raise ShapeError("cannot select an axis to squeeze out which has size not equal to one")
    kept = tuple(n for at, n in enumerate(shape) if n != 1 or at not in axes)
    return _with_shape(emitter, a, kept)


def _swapaxes(emitter: Emitter, a: TileValue, axis1: Term, axis2: Term) -> Term:
    is_same = as_axis(axis1, a.type.ndim) == as_axis(axis2, a.type.ndim)
    return a if is_same else _transpose(emitter, a)


def _outer(emitter: Emitter, a: Term, b: Term) -> Term:
    left, right = (TileValue(as_tile(each, "np.outer()")) for each in (a, b))
    column = _with_shape(emitter, left, (left.type.size, 1))
    return apply_to_tiles(
        emitter, partial(binary, "*", emitter), (column, _ravel(emitter, right)), "np.outer()"
    )


def _view(emitter: Emitter, tile: TileValue, /, dtype: Term) -> Term:
    return apply_to_tiles(emitter, lambda x: view_number(emitter, x, dtype), (tile,), "view()")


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
    "mT": lambda e, a: _swapaxes(e, a, Literal(-2), Literal(-1)),
}
_METHODS: dict[str, Rule] = {
    **TILE_REDUCTION_METHODS,
    **{name: ARRAY_METHODS[name] for name in ("clip", "round")},
    "astype": _astype,
    "copy": lambda _, a: a,
    "dot": partial(multiply, "dot()"),
    "flatten": _ravel,
    "ravel": _ravel,
    "reshape": _reshape,
    "squeeze": _squeeze,
    "swapaxes": _swapaxes,
    "transpose": _transpose,
    "view": _view,
}
_RESPELLINGS = {
    "to": "Convert it with .astype(dtype).",
    "trans": "Write t.T.",
    "unsqueeze": "Add an axis with t[:, None] or t[None, :].",
    **{name: f"Write np.{name}(t)." for name in ("abs", "exp", "log", "sqrt", "tanh")},
    **ON_TILES,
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
    **{getattr(np, name): _METHODS[name] for name in ("ravel", "squeeze", "swapaxes")},
    np.reshape: lambda e, a, shape: _reshape(e, a, shape),  # noqa: PLW0108
    np.outer: _outer,
    np.linalg.norm: norm,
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
