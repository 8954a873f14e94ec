"""Lowers the ops by which tiles meet arrays and threads."""

from __future__ import annotations

import dataclasses
import enum
import functools
from collections.abc import Callable, Iterator

from gpukern.analysis.dependence import Dependences
from gpukern.analysis.effects import written_origins
from gpukern.ir import TRUE, ZERO, Counter, Function, Op, Region, Value, walk_ops
from gpukern.ir.ops import MATHS
from gpukern.passes.positions import rank_in_block
from gpukern.targets.cpu.costs import CACHE_LINE
from gpukern.targets.cpu.layout import widest_gang
from gpukern.targets.cpu.tiles.expressions import Term
from gpukern.targets.cpu.tiles.places import (
    Place,
    array_of,
    is_matrix,
    last_axis,
    number,
    padded_length,
)
from gpukern.targets.cpu.tiles.planner import Planner
from gpukern.targets.cpu.tiles.routines import Routine
from gpukern.targets.cpu.tiles.streams import Stream, build_tracker
from gpukern.targets.cpu.tiles.windows import Window, build_load, build_store, likely_unit_axis
from gpukern.tiles.lowering import Context
from gpukern.types import INT64, Space

_ALIASED_BYTES = 8 * CACHE_LINE  # rows at multiples of this share an eighth of the cache's sets
_Copier = Callable[[Routine, Window, Place], None]


class _Use(enum.IntEnum):
    """What is done with a loaded tile. The greatest of its uses decides where it lies."""

    ONCE = enum.auto()
    """A pass over it, which can take each vector from the array or from a copy of its edge."""
    FACTOR = enum.auto()
    """A product along its rows, which takes it whole from one or the other."""
    PACKED = enum.auto()
    """Any other product, or a loop or a branch, which needs it in a buffer."""


def _tile_of(access: Op) -> Value:
    return (access.results or access.operands)[-1]


class Accesses:
    """Each method takes the op as it was, and as it is with the new function's operands."""

    def __init__(self, planner: Planner, function: Function, context: Context) -> None:
        self.planner, self.builder = planner, planner.builder
        self.dependences = Dependences(function)
        self.arguments = context.arguments(function)
        written = written_origins(function, self.dependences)
        if not context.disjoint and not written.isdisjoint(self.arguments):
            written |= self.arguments.keys()
        self.changing = set(map(self._owner, written))
        """The parameters and allocations whose memory may change."""
        self.streams = {
            op: Stream.of(_tile_of(op).tile, self._along(op))
            for op in walk_ops(function.body)
            if op.name in ("tile_load", "tile_store") and self._moves(op)
        }

    def _owner(self, origin: Value) -> object:
        if (op := self.dependences.ops.get(origin)) is None:
            return origin
        # All dynamic shared arrays are one memory.
        return Space.SHARED if op.allocation.shape is None else op.allocation

    def _along(self, access: Op) -> int:
        type = _tile_of(access).tile
        guess = likely_unit_axis(access.operands[0], self.dependences.ops, self.arguments)
        return guess if guess is not None and is_matrix(type) else last_axis(type)

    def _moves(self, access: Op) -> bool:
        """Whether it goes on through an argument, from block to block or round a loop."""
        ops, sources = self.dependences.ops, self.dependences.behind(access.operands[:-1])
        return not sources.isdisjoint(self.arguments) and any(
            ops[x].name == "block_index" if x in ops else bool(self.dependences.inputs.get(x))
            for x in sources
        )

    def _window(self, old: Op, new: Op) -> Window:
        window = Window(self.builder, new, _tile_of(new).tile, self._along(old))
        if old in self.streams:
            with self.planner.routine("track", 1) as routine:
                build_tracker(routine, self.streams[old], window.memory)
        return window

    def start_region(self, region: Region) -> None:
        """A store's next tile is wanted from here on, and a load's once it has had this one."""
        stores = (x for x in region.statements if isinstance(x, Op) and x.name == "tile_store")
        self.planner.scope.streams += filter(None, map(self.streams.get, stores))
        self.planner.scope.has_long_work = any(
            op.name == "tile_matmul" or (op.has_tile and op.name in MATHS)
            for op in walk_ops(region)
        )

    def _copy(self, name: str, window: Window, place: Place, build: _Copier) -> None:
        def call(lanes: int) -> None:
            with self.planner.routine(name, lanes) as routine:
                build(routine, window, place)

        def copy() -> None:
            lanes = self.planner.lanes(Term.whole(Value(window.type), window.along), 2)
            self.builder.branch(window.is_dense, lambda: call(lanes), lambda: call(1))

        self.builder.branch(window.has_rest(place.direct) if place.direct else TRUE, copy)

    def _fresh(self, window: Window, is_direct: bool) -> Place:
        place = self.planner.fresh(window.type, window.along)
        is_direct = is_direct and window.type.size > 1
        return dataclasses.replace(place, direct=window.direct_part()) if is_direct else place

    def _needs_packing(self, window: Window) -> Value:
        """A product reads its factors many times. So their rows must not evict each other."""
        op = self.builder.op
        is_aliased = op("eq", op("and", window.memory.pitch, number(_ALIASED_BYTES - 1)), ZERO)
        return op("or", is_aliased, window.has_rest(window.direct_part()))

    def _uses(self, tile: Value, along: int) -> Iterator[_Use]:
        """Those of a tile and its transposes, whose adjacent elements lie along an axis."""
        for user in self.dependences.users[tile]:
            if not isinstance(user, Op):
                yield _Use.PACKED
            elif user.name == "tile_transpose":
                yield from self._uses(user.value, 1 - along)
            elif user.name == "tile_matmul" and along == 1 and tile in user.operands[:2]:
                yield _Use.FACTOR
            elif user.name == "tile_matmul" and tile is user.operands[0]:
                yield _Use.PACKED
            else:
                yield _Use.ONCE

    def load(self, old: Op, new: Op) -> None:
        """A tile stays in an array that cannot change, as far as its uses allow."""
        tile, window = old.value, self._window(old, new)
        owners = map(self._owner, self.dependences.origins(old.operands[:1]))
        may_stay = self.changing.isdisjoint(owners)
        use = max(self._uses(tile, window.along)) if may_stay else _Use.PACKED
        place = self._fresh(window, is_direct=use is _Use.ONCE)
        is_copied = self._needs_packing(window) if use is _Use.FACTOR else TRUE
        build = functools.partial(build_load, fill=new.operands[-1])
        self.builder.branch(is_copied, lambda: self._copy("load", window, place, build))
        if use is _Use.FACTOR:
            place = dataclasses.replace(place, direct=window.whole(place, is_copied))
        self.planner.graph.placed[tile] = place
        if old in self.streams:
            self.planner.scope.streams.append(self.streams[old])

    def store(self, old: Op, new: Op) -> None:
        planner, tile, window = self.planner, new.operands[-1], self._window(old, new)
        place = planner.graph.placed.get(tile)
        if not place or place.direct or place.along != window.along:
            with planner.holding(tile):
                place = self._fresh(window, is_direct=True)
            planner.write(tile, place)
        self._copy("store", window, place, build_store)

    def add(self, old: Op, new: Op) -> None:
        """The first gang of threads adds the elements, as the target privatises their additions."""
        builder, op, tile = self.builder, self.builder.op, new.operands[-1]
        window = self._window(old, new)
        place = self.planner.in_buffer(tile, window.along)
        columns = tile.tile.shape[window.along]
        lanes = min(columns, widest_gang(self.planner.cpu))
        buffer, lane = array_of(builder, place.buffer), rank_in_block(builder)

        def each(start: Value, stop: Value, step: int, body: Callable[[Value], object]) -> None:
            def visit(_: object) -> list[Value]:
                body(counter.index)
                return []

            counter = Counter(Value(INT64), start, stop, number(step))
            builder.loop([], lambda _: TRUE, visit, counter)

        def add_element(row: Value, column: Value) -> None:
            above = op("mul", row, number(padded_length(tile.tile, window.along)))
            addend = op("load", buffer, op("add", above, column))
            within = [row, column] if window.along else [column, row]
            indices = (op("add", x.start, n) for x, n in zip(window.reaches, within, strict=False))
            op("atomic_add", window.array, *indices, addend)

        def add_gang(row: Value, first: Value) -> None:
            column, reach = op("add", first, lane), window.columns
            is_inside = op("and", op("le", reach.low, column), op("lt", column, reach.high))
            builder.branch(is_inside, lambda: add_element(row, column))

        def add_row(row: Value) -> None:
            each(ZERO, number(columns), lanes, functools.partial(add_gang, row))

        builder.effect("barrier")
        rows = window.rows
        builder.branch(op("lt", lane, number(lanes)), lambda: each(rows.low, rows.high, 1, add_row))
        builder.effect("barrier")

    def from_threads(self, tile: Value, own: Value) -> None:
        builder = self.builder
        place = self.planner.graph.placed[tile] = self.planner.fresh(tile.tile, 0)
        builder.effect("barrier")  # since others may still read what the buffer last held
        builder.effect("store", array_of(builder, place.buffer), rank_in_block(builder), own)

    def to_threads(self, tile: Value) -> Value:
        builder, place = self.builder, self.planner.in_buffer(tile, 0)
        return builder.op("load", array_of(builder, place.buffer), rank_in_block(builder))
