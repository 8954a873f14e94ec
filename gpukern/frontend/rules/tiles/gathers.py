"""Loads and stores of tiles at indices that other tiles hold: gathers and scatters.

The tiles pass through shared arrays, and the threads share out the elements in an ordinary loop.
So the lowerings and the derivatives need nothing of their own for them.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

from gpukern import ir
from gpukern.errors import CompileError, ShapeError
from gpukern.frontend.rules.intrinsics import note_allocation
from gpukern.frontend.terms import ArrayView, Index, TileValue, describe
from gpukern.frontend.terms.conversions import allocate, extent
from gpukern.frontend.terms.emitter import Emitter
from gpukern.ir import tiles
from gpukern.passes.positions import rank_in_block
from gpukern.types import INT64, Space, Tile

_Reader = Callable[[Index], ir.Value]
_BEFORE = ir.constant(INT64, -1)


def gather(
    emitter: Emitter, view: ArrayView, offsets: Sequence[ir.Value], fill: ir.Value, type: Tile
) -> ir.Value:
    """Each offset is an int64, at which the tile starts along that axis, or a tile of indices."""
    buffer = _shared(emitter, type)

    def move(at: Index, index: Index, is_inside: ir.Value) -> None:
        (element,) = emitter.branch(
            is_inside, lambda: [emitter.op("load", view.value, *index)], lambda: [fill]
        )
        emitter.effect("store", buffer, *at, element)

    _for_each_element(emitter, view, offsets, fill, type.shape, move)
    zero = ir.constant(type.element, 0)
    return emitter.op("tile_load", buffer, *[ir.ZERO] * type.ndim, zero, type=type)


def scatter(
    name: str, emitter: Emitter, view: ArrayView, offsets: Sequence[ir.Value], tile: ir.Value
) -> None:
    """`store` or `atomic_add`, with offsets as for `gather`."""
    element_at = _staged(emitter, tile)

    def move(at: Index, index: Index, is_inside: ir.Value) -> None:
        def write() -> None:
            emit = emitter.effect if name == "store" else emitter.op
            emit(name, view.value, *index, element_at(at))

        emitter.branch(is_inside, write)

    _for_each_element(emitter, view, offsets, ir.constant(tile.scalar, 0), tile.tile.shape, move)


def _for_each_element(
    emitter: Emitter,
    view: ArrayView,
    offsets: Sequence[ir.Value],
    fill: ir.Value,
    shape: tiles.Shape,
    move: Callable[[Index, Index, ir.Value], None],
) -> None:
    """Calls `move` with a place in the tile, its index in the array, and whether that exists."""
    op = emitter.op
    readers = [
        _indices(emitter, each, axis, len(offsets), shape) for axis, each in enumerate(offsets)
    ]
    # This load lies before the array and reads nothing. As a tile op, it has the array, the plain
    # offsets and the fill shown to be the same in all threads.
    starts = [_BEFORE if each.is_tile else each for each in offsets]
    op("tile_load", view.value, *starts, fill, type=Tile(fill.scalar, (1,) * len(starts)))
    block = emitter.sizes and emitter.sizes.block
    assert block  # There is no tile without one.
    size, threads = (ir.constant(INT64, math.prod(each)) for each in (shape, block))
    counter = ir.Counter(ir.Value(INT64), rank_in_block(emitter, block), size, threads)

    def visit(_: object) -> tuple[()]:
        at: Index = (counter.index,)
        if len(shape) == 2:
            at = tuple(emitter.against(x, counter.index, shape[1]) for x in ("floordiv", "mod"))
        index = tuple(read(at) for read in readers)
        tests = [op("le", ir.ZERO, each) for each in index]
        tests += [op("lt", each, extent(emitter, view, axis)) for axis, each in enumerate(index)]
        move(at, index, functools.reduce(functools.partial(op, "and"), tests))
        return ()

    emitter.effect("barrier")
    emitter.loop((), lambda _: ir.TRUE, visit, counter)
    emitter.effect("barrier")


def _indices(
    emitter: Emitter, offset: ir.Value, axis: int, rank: int, shape: tiles.Shape
) -> _Reader:
    """The index along one of an array's `rank` axes, for each place in the tile."""
    if not offset.is_tile:
        return lambda at: emitter.op("add", offset, at[axis])
    given, what = offset.tile.shape, describe(TileValue(offset))
    if not offset.scalar.is_integer:
        hint = "To leave elements out, give them the index -1: np.where(mask, indices, -1)."
        raise CompileError(f"indices must be integers, not {what}", hint=hint)
    is_along = rank == len(shape)
    if len(given) < len(shape):
        given = (*given, 1) if is_along and not axis else (1, *given)
    fits = len(given) == len(shape) and all(m in (1, n) for m, n in zip(given, shape, strict=True))
    if not fits or (is_along and given[axis] != shape[axis]):
        raise ShapeError(
            f"{what} cannot be the indices on axis {axis} for a tile of shape {shape}",
            hint="Give an index for each row, for each column, or for each element.",
        )
    element_at = _staged(emitter, tiles.reshape(emitter, offset, given))
    return lambda at: emitter.cast(element_at(at), INT64)


def _shared(emitter: Emitter, type: Tile) -> ir.Value:
    allocation = ir.Allocation(Space.SHARED, type.element, type.shape)
    return allocate(emitter, note_allocation(emitter, allocation)).value


def _staged(emitter: Emitter, tile: ir.Value) -> _Reader:
    """Puts a tile where any thread can read it. Its axes of 1 are stretched."""
    buffer = _shared(emitter, tile.tile)
    emitter.effect("tile_store", buffer, *[ir.ZERO] * tile.tile.ndim, tile)

    def read(at: Index) -> ir.Value:
        index = (ir.ZERO if n == 1 else k for k, n in zip(at, tile.tile.shape, strict=True))
        return emitter.op("load", buffer, *index)

    return read
