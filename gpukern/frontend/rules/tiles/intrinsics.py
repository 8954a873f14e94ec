"""The rules for `gk.tile`: new tiles, loads and stores, and the exchange with threads."""

from __future__ import annotations

import math

import numpy as np

from gpukern import ir
from gpukern.errors import CompileError, ShapeError, UnknownSizeError
from gpukern.frontend.rules.array_arguments import as_numeric, listed_or_single
from gpukern.frontend.rules.atomics import atomic_target
from gpukern.frontend.rules.tiles.elements import as_tile, convert_tile, require_size, tile_element
from gpukern.frontend.rules.tiles.gathers import gather, scatter
from gpukern.frontend.terms import (
    NONE,
    ArrayView,
    Literal,
    Real,
    Static,
    Table,
    Term,
    TileValue,
    describe,
)
from gpukern.frontend.terms.conversions import (
    as_integer,
    as_known_int,
    as_number,
    as_view,
    cast_real,
    clamped,
    convert,
    require_writable,
)
from gpukern.frontend.terms.emitter import Emitter, Rule
from gpukern.frontend.terms.small_arrays import is_array
from gpukern.ir import tiles
from gpukern.language import tile
from gpukern.types import INT32, INT64, Space, Tile

_ZERO, _INT32 = Literal(0), Static(np.int32)
_SHAPE_HINT = (
    "Use a literal, a global, or a parameter annotated with gk.Const. A tile may reach beyond the "
    "array's edge, so take a larger one, or loop over several."
)


def _threads(emitter: Emitter) -> int:
    sizes = [emitter.sizes and emitter.sizes.block_size(axis) for axis in range(3)]
    if not all(sizes):
        problem = "tiles need a kernel whose block is known at compile time"
        hint = "Launch it as kern[grid, 128](...), or compile it with block=128."
        raise UnknownSizeError(problem, hint=hint)
    return math.prod(size.value for size in sizes if size)


def _as_shape(emitter: Emitter, shape: Term) -> tiles.Shape:
    _threads(emitter)  # No version with tiles serves for any block.
    items = listed_or_single(shape)
    if len(items) not in (1, 2):
        hint = "Index the array first, as in gk.tile.load(q[b, h], (i, 0), (M, D))."
        raise CompileError(f"a tile has 1 or 2 axes, not {len(items)}", hint=hint)
    extents = tuple(as_known_int(each, "the shape of a tile", _SHAPE_HINT) for each in items)
    extents = tuple(map(int, extents))
    for extent in extents:
        if extent < 1 or extent.bit_count() != 1:
            above = 1 << max(extent - 1, 0).bit_length()
            hint = f"Take {above}. Beyond an array's edge a load gives `fill`, and a store skips."
            raise CompileError(f"a tile's extents must be powers of two, not {extent}", hint=hint)
    require_size(extents)
    return extents


def full(emitter: Emitter, shape: Term, value: Term, dtype: Term = NONE) -> Term:
    number = as_number(emitter, value, "the value that fills a tile")
    own = emitter.promotion.kind(number).type
    element = tile_element(as_numeric(emitter, dtype, "gk.tile.full()", own))
    is_python_int = isinstance(number, Literal) and isinstance(number.value, int)
    scalar = (convert if is_python_int else cast_real)(emitter, number, element)
    return TileValue(tiles.broadcast(emitter, scalar, _as_shape(emitter, shape)))


def _zeros(emitter: Emitter, shape: Term, dtype: Term) -> Term:
    return full(emitter, shape, Literal(0.0), dtype)


def _arange(emitter: Emitter, n: Term, *, dtype: Term = _INT32) -> Term:
    (length,) = _as_shape(emitter, Literal(as_known_int(n, "the shape of a tile", _SHAPE_HINT)))
    element = tile_element(as_numeric(emitter, dtype, "gk.tile.arange()", INT32))
    return TileValue(convert_tile(emitter, tiles.arange(emitter, length), element))


def _as_array(emitter: Emitter, array: Term, what: str) -> ArrayView:
    if not is_array(array):
        hint = f"Pass the array and the offset apart: {what[:-1]}a, (i, j), ...)."
        raise CompileError(f"{what} needs an array, not {describe(array)}", hint=hint)
    view = as_view(emitter, array) if isinstance(array, ArrayView | Table) else None
    if view is None or view.type.space in (Space.PRIVATE, Space.TEMPORARY):
        hint = "Use a view of an argument or of a shared array, and compute with the tile."
        raise CompileError(f"{what} cannot use an array that each thread has its own of", hint=hint)
    return view


def _offsets(emitter: Emitter, view: ArrayView, offset: Term, rank: int) -> list[ir.Value]:
    """An int64 or a tile of indices for each axis. With only tiles, the ranks need not agree."""
    items = listed_or_single(offset)
    if len(items) == len(view.shape) in (1, 2) and all(isinstance(x, TileValue) for x in items):
        rank = len(items)
    if len(view.shape) != rank:
        hint = "Take a view with as many axes, as in a[row], q[b, h] or v[None, :]."
        raise CompileError(f"a {rank}-d tile does not fit {describe(view)}", hint=hint)
    if len(items) != rank:
        hint = "Give the index of the tile's first element, as in (i, 0)."
        raise CompileError(f"a {rank}-d tile needs {rank} offsets, not {len(items)}", hint=hint)
    return [x.value if isinstance(x, TileValue) else _start(emitter, x) for x in items]


def _start(emitter: Emitter, offset: Term) -> ir.Value:
    number = as_integer(emitter, offset, "the offset of a tile")
    return clamped(emitter, number, INT64.limits[1] // 2)


def _load(emitter: Emitter, array: Term, offset: Term, shape: Term, fill: Term = _ZERO) -> Term:
    view = _as_array(emitter, array, "gk.tile.load()")
    type = Tile(tile_element(view.type.element), _as_shape(emitter, shape))
    offsets = _offsets(emitter, view, offset, type.ndim)
    beyond = cast_real(emitter, as_number(emitter, fill, "the fill of a tile"), type.element)
    if any(each.is_tile for each in offsets):
        return TileValue(gather(emitter, view, offsets, beyond, type))
    return TileValue(emitter.op("tile_load", view.value, *offsets, beyond, type=type))


def _write(name: str, emitter: Emitter, array: Term, offset: Term, t: Term) -> Term:
    what = f"gk.tile.{name}()"
    view, value = _as_array(emitter, array, what), as_tile(t, what)
    require_writable(view)
    element = tile_element(view.type.element)
    if name == "atomic_add":
        atomic_target("add", emitter, view, what)
    offsets = _offsets(emitter, view, offset, value.tile.ndim)
    value = convert_tile(emitter, value, element)
    if any(each.is_tile for each in offsets):
        scatter(name, emitter, view, offsets, value)
    else:
        emitter.effect(f"tile_{name}", view.value, *offsets, value)
    return NONE


def _block_shape(emitter: Emitter, what: str) -> tiles.Shape:
    """That of a tile with an element for each thread."""
    if (threads := _threads(emitter)).bit_count() != 1:
        raise CompileError(
            f"{what} needs a block that is a power of two, as a tile's length is, not {threads}",
            hint="Launch with such a block, or pass the values through a shared array.",
        )
    return (threads,)


def _from_threads(emitter: Emitter, value: Term) -> Term:
    number = as_number(emitter, value, what := "gk.tile.from_threads()")
    type = Tile(tile_element(emitter.promotion.kind(number).type), _block_shape(emitter, what))
    own = cast_real(emitter, number, type.element)
    return TileValue(emitter.op("tile_from_threads", own, type=type))


def _to_threads(emitter: Emitter, t: Term) -> Term:
    value = as_tile(t, what := "gk.tile.to_threads()")
    if value.tile.shape != (shape := _block_shape(emitter, what)):
        raise ShapeError(
            f"{what} needs a tile of shape {shape}, as long as the block, not {describe(t)}",
            hint="Launch with a block of its length, or store it to a shared array.",
        )
    return Real(emitter.op("tile_to_threads", value, type=value.scalar))


TILE_INTRINSICS: dict[object, Rule] = {
    tile.zeros: _zeros,
    tile.full: full,
    tile.arange: _arange,
    tile.load: _load,
    tile.store: lambda e, array, offset, t: _write("store", e, array, offset, t),
    tile.atomic_add: lambda e, array, offset, t: _write("atomic_add", e, array, offset, t),
    tile.from_threads: _from_threads,
    tile.to_threads: _to_threads,
}
