"""Lowers the ops by which tiles meet arrays and threads."""

from __future__ import annotations

import functools
from collections.abc import Callable

from gpukern.analysis.dependence import Dependences
from gpukern.analysis.effects import written_origins
from gpukern.ir import TRUE, ZERO, Counter, Function, Op, Value
from gpukern.targets.cpu.layout import widest_gang
from gpukern.targets.cpu.tiles.expressions import Term
from gpukern.targets.cpu.tiles.places import (
    Place,
    array_of,
    is_matrix,
    last_axis,
    new_buffer,
    number,
    padded_length,
)
from gpukern.targets.cpu.tiles.planner import Planner
from gpukern.targets.cpu.tiles.routines import Routine
from gpukern.targets.cpu.tiles.streams import HISTORY_WORDS, Stream
from gpukern.targets.cpu.tiles.threads import rank
from gpukern.targets.cpu.tiles.windows import Window, build_load, build_store, likely_unit_axis
from gpukern.tiles.lowering import Context
from gpukern.types import INT64, Space, Tile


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

    def _owner(self, origin: Value) -> object:
        if (op := self.dependences.ops.get(origin)) is None:
            return origin
        # All dynamic shared arrays are one memory.
        return Space.SHARED if op.allocation.shape is None else op.allocation

    def _window(self, old: Op, new: Op, type: Tile) -> Window:
        guess = likely_unit_axis(old.operands[0], self.dependences.ops, self.arguments)
        along = guess if guess is not None and is_matrix(type) else last_axis(type)
        return Window(self.builder, new, type, along)

    def _copy(self, name: str, window: Window, build: Callable[[Routine], None]) -> None:
        def call(lanes: int) -> None:
            with self.planner.routine(name, lanes) as routine:
                build(routine)

        lanes = self.planner.lanes(Term.whole(Value(window.type), window.along), 2)
        self.builder.branch(window.is_dense, lambda: call(lanes), lambda: call(1))

    def _unless_plain(self, window: Window, copy: Callable[[], None]) -> None:
        self.builder.branch(window.is_plain, tuple, copy)

    def load(self, old: Op, new: Op) -> None:
        """A tile stays in an array that cannot change, unless a product or a loop takes it."""
        planner, tile = self.planner, old.value
        window = self._window(old, new, tile.tile)
        place = planner.fresh(tile.tile, window.along)
        build = functools.partial(build_load, window=window, place=place, fill=new.operands[-1])
        origins = self.dependences.origins(old.operands[:1])
        may_change = not self.changing.isdisjoint(map(self._owner, origins))
        users = self.dependences.users[tile]
        if may_change or any(not isinstance(x, Op) or x.name == "tile_matmul" for x in users):
            self._copy("load", window, build)
        else:
            self._unless_plain(window, lambda: self._copy("load", window, build))
            place = window.in_place_of(place)
        planner.graph.placed[tile] = place
        row_bytes = tile.tile.shape[window.along] * tile.scalar.itemsize
        history = new_buffer(INT64, HISTORY_WORDS, "history")
        planner.scope.streams.append(
            Stream(window.memory, tile.tile.nbytes // row_bytes, row_bytes, history)
        )

    def store(self, old: Op, new: Op) -> None:
        planner, tile = self.planner, new.operands[-1]
        window = self._window(old, new, tile.tile)

        def copy(place: Place) -> None:
            self._copy("store", window, functools.partial(build_store, window=window, place=place))

        if (place := planner.graph.placed.get(tile)) and place.along == window.along:
            copy(place)
            return
        with planner.holding(tile):
            buffer = planner.fresh(tile.tile, window.along)
        planner.write(tile, window.in_place_of(buffer))
        self._unless_plain(window, lambda: copy(buffer))

    def add(self, old: Op, new: Op) -> None:
        """The first gang of threads adds the elements, as the target privatises their additions."""
        builder, op, tile = self.builder, self.builder.op, new.operands[-1]
        window = self._window(old, new, tile.tile)
        place = self.planner.in_buffer(tile, window.along)
        columns = tile.tile.shape[window.along]
        lanes = min(columns, widest_gang(self.planner.cpu))
        buffer, lane = array_of(builder, place.buffer), rank(builder)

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
        builder.effect("store", array_of(builder, place.buffer), rank(builder), own)

    def to_threads(self, tile: Value) -> Value:
        builder, place = self.builder, self.planner.in_buffer(tile, 0)
        return builder.op("load", array_of(builder, place.buffer), rank(builder))
