"""Decides which routines compute the deferred tiles, and in which buffers their results lie.

A tile is computed only when something needs it in memory. The nest that does so also stores what it
meets on the way that is needed again, over an operand that is not. A buffer is free when no tile
that is still needed rests on it.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import field

from gpukern.ir import Allocation, Builder, Function, Op, Value
from gpukern.structs import dataclass
from gpukern.targets.cpu.processor import Processor
from gpukern.targets.cpu.tiles.expressions import Expression, Graph, Term
from gpukern.targets.cpu.tiles.nests import (
    Outputs,
    Reduction,
    build_nest,
    build_transposition,
    lanes_for,
    nest_lanes,
)
from gpukern.targets.cpu.tiles.places import COLUMN, DEPTH, ROW, Place, Pool, is_matrix, last_axis
from gpukern.targets.cpu.tiles.products import Product, build_product
from gpukern.targets.cpu.tiles.routines import Routine
from gpukern.targets.cpu.tiles.streams import Stream
from gpukern.types import Tile

_MOST_IN_PRODUCT = 2  # ops that give a product's start, which each of its sums repeats


@dataclass
class Scope:
    """What must be kept, at the current statement of a region."""

    needed: set[Value] = field(default_factory=set)
    """The tiles that later statements of the region use, or that it yields."""
    pinned: set[Allocation] = field(default_factory=set)
    """Buffers that must not change, as code around the region needs them."""
    homes: set[Allocation] = field(default_factory=set)
    """Those in which this region and the ones around it will leave their results."""
    streams: list[Stream] = field(default_factory=list)
    """The region's accesses for which no routine prefetches yet, and may now."""
    has_long_work: bool = False
    """Whether the region has a product or slow arithmetic, during which memory is idle."""


class Planner:
    def __init__(self, builder: Builder, cpu: Processor) -> None:
        self.builder, self.cpu = builder, cpu
        self.graph, self.pool, self.scope = Graph(), Pool(), Scope()
        self.hints: dict[Value, Place] = {}
        """Where a tile will have to go, so that it had better be computed there."""
        self._held: list[Value] = []
        self._routines: dict[Hashable, Function] = {}

    # Buffers

    @contextmanager
    def holding(self, *tiles: Value) -> Iterator[None]:
        """Counts tiles as needed, which the current statement has yet to use."""
        outer, self._held = self._held, [*self._held, *tiles]
        yield
        self._held = outer

    @contextmanager
    def pinning(self, *places: Place) -> Iterator[None]:
        outer = self.scope.pinned
        self.scope.pinned = outer | {place.buffer for place in places}
        yield
        self.scope.pinned = outer

    @property
    def needed(self) -> list[Value]:
        return [*self.scope.needed, *self._held]

    def busy(self, stops: Iterable[Value] = ()) -> set[Allocation]:
        """The buffers that must not change, given that `stops` are about to get their own."""
        return self.scope.pinned | self.graph.buffers(self.needed, set(stops))

    def fresh(self, type: Tile, along: int, besides: Iterable[Allocation] = ()) -> Place:
        return self.pool.place(type, along, {*self.busy(), *self.scope.homes, *besides})

    def _place_result(
        self, term: Term, busy: set[Allocation], expression: Expression, may_overwrite: bool = True
    ) -> Place:
        """At its hint or over an operand, if either is free. Adds the buffer to `busy`."""
        type, reads = term.tile.tile, expression.reads
        buffers = [place.buffer for place in reads.values()]
        options = [self.hints[term.tile].buffer] if term.tile in self.hints else []
        options += (x.buffer for each, x in reads.items() if each.walked == term.walked)
        for buffer in options:
            place = Place(type, term.along, buffer)
            is_safe = expression.allows_writing(place) if may_overwrite else buffer not in buffers
            if buffer not in busy and is_safe and place.fits:
                break
        else:
            place = self.fresh(type, term.along, [*busy, *buffers])
        busy.add(place.buffer)
        return place

    # Routines

    @contextmanager
    def routine(self, name: str, lanes: int) -> Iterator[Routine]:
        routine = Routine(self.builder, name, lanes)
        yield routine
        routine.finish(self._routines)

    def lanes(self, term: Term, registers: int) -> int:
        return lanes_for(self.cpu, term.extents[COLUMN], term.tile.scalar.itemsize, registers)

    def _transpose(self, term: Term, target: Place) -> None:
        with self.routine("transpose", self.lanes(term, 1)) as routine:
            build_transposition(routine, term, self.graph.placed[term.tile], target)

    def natural_axis(self, tile: Value, preferred: int | None = None) -> int:
        """The axis for the lanes, along which the most of a tile's operands lie."""
        if not is_matrix(tile.tile):
            return last_axis(tile.tile)
        along = 1 if preferred is None else preferred
        expression = self.graph.expression(Term.whole(tile, along))
        matrices = sum(is_matrix(term.tile.tile) for term in expression.reads)
        return 1 - along if 2 * len(expression.crossed()) > matrices else along

    def _prepare(self, root: Term) -> Expression:
        """Computes first what a nest would repeat, and transposes what lies across its lanes.

        No tile names the transposed copies, so the caller must keep them until it has used them.
        """
        with self.holding(root.tile):
            for term in reversed(list(self.graph.expression(root).ops)):
                if term.walked != root.walked and self._is_due(term, root):
                    self.settle(term)
            expression = self.graph.expression(root)
            reads = dict(expression.reads)
            for term in expression.crossed():
                copy = self.fresh(term.tile.tile, term.along, (x.buffer for x in reads.values()))
                self._transpose(term, copy)
                reads[term] = copy
        return expression._replace(reads=reads)

    def _is_due(self, term: Term, root: Term) -> bool:
        graph = self.graph
        return graph.is_worth_keeping(term.tile) and term.tile in graph.reached([root.tile])

    def _outputs(self, expression: Expression, busy: set[Allocation], *asked: Value) -> Outputs:
        """Places the tiles that a nest is `asked` for, and those it meets that are needed again.

        It adds to `busy` all buffers that the nest can no longer write.
        """
        graph, walked = self.graph, expression.root.walked
        met = {term.tile: term for term in expression.ops if term.walked == walked}
        worthy = set(filter(graph.is_worth_keeping, met))
        kept = (worthy & graph.reached(self.needed, worthy)).union(asked)
        busy |= self.busy(kept)
        terms = (term for tile, term in met.items() if tile in kept)
        return [(term, self._place_result(term, busy, expression)) for term in terms]

    def _run_nest(
        self,
        expression: Expression,
        outputs: Outputs,
        target: Place | None = None,
        reduction: Reduction | None = None,
    ) -> None:
        """The root also goes to the `target`, which does not become its place."""
        streams = self.scope.streams if expression.is_slow or not self.scope.has_long_work else []
        written = [*outputs, (expression.root, target)] if target else outputs
        name = "reduce" if reduction else "compute"
        with self.routine(name, nest_lanes(self.cpu, expression)) as routine:
            build_nest(routine, expression, written, reduction, streams)
        self.graph.placed.update((term.tile, place) for term, place in outputs)

    # What the lowering asks for

    def settle(self, term: Term) -> None:
        """Puts in memory the tile of which a term is a view, if possible as it is walked."""
        tile, _ = source = self.graph.source(term)
        if tile not in self.graph.placed:
            expression = self._prepare(Term.whole(tile, self.natural_axis(tile, source.along)))
            self._run_nest(expression, self._outputs(expression, set(), tile))

    def write(self, tile: Value, target: Place) -> None:
        """Computes or copies a tile. The caller has seen to it that the target may change."""
        root = Term.whole(tile, target.along)
        with self.pinning(target):
            if self.natural_axis(tile, target.along) != target.along:
                self.settle(root)
            source = self.graph.source(root)
            if source in self.graph.expression(root).crossed():
                self._transpose(source, target)
            else:
                expression = self._prepare(root)
                self._run_nest(expression, self._outputs(expression, set()), target)

    def in_buffer(self, tile: Value, along: int) -> Place:
        """A place of the tile's own, or a copy that lasts until another buffer is asked for."""
        place = self.graph.placed.get(tile)
        if place is None or place.direct or place.along != along:
            with self.holding(tile):
                place = self.fresh(tile.tile, along)
            self.write(tile, place)
        return place

    def reduce(self, op: Op, result: Value) -> Place:
        """`result` has rank 1, even where the op gives a number."""
        [tile] = op.operands
        root = Term.whole(tile, self.natural_axis(tile))
        expression = self._prepare(root)
        busy: set[Allocation] = set()
        outputs = self._outputs(expression, busy)
        place = self._place_result(Term.whole(result, 0), busy, expression, may_overwrite=False)
        axis = ROW if root.axes[op.axis] == ROW else COLUMN
        self._run_nest(expression, outputs, reduction=Reduction(op.name, axis, place))
        self.graph.placed[result] = place
        return place

    def multiply(self, op: Op, demand: Sequence[Value] | None) -> None:
        """Of factors that have the result's type, and a result with several columns."""
        left, right, start, result = *op.operands, op.value
        terms = [Term.whole(tile, 1) for tile in (left, right, start)]
        with self.holding(left, right, start):
            self.settle(terms[0])
            self.settle(terms[1])
            first = self.graph.expression(terms[2])
            if first.is_slow or len(first.work) > _MOST_IN_PRODUCT:
                self.settle(terms[2])
            first = self._prepare(terms[2])
            with self.pinning(*first.reads.values()):
                across = Term(left, (ROW, DEPTH if left.tile.shape[1] > 1 else None))
                factors = self.graph.expression(across), self._prepare(terms[1])
        busy = self.busy() | {x.buffer for each in factors for x in each.reads.values()}
        place = self._place_result(Term.whole(result, 1), busy, first)
        product = Product(*factors, first, place, demand)
        with self.routine("multiply", self.lanes(terms[2], 1)) as routine:
            build_product(routine, self.cpu, product, self.scope.streams)
        self.graph.placed[result] = place

    def assign(self, tiles: Sequence[Value], homes: Sequence[Place]) -> None:
        """Puts each tile in its home as if all at once, though some may rest on those homes."""
        graph = self.graph
        waiting = {
            x: tile for tile, x in zip(tiles, homes, strict=True) if graph.placed.get(tile) != x
        }

        def is_free(home: Place) -> bool:
            others = (tile for each, tile in waiting.items() if each is not home)
            expression = graph.expression(Term.whole(waiting[home], home.along))
            return home.buffer not in graph.buffers(others) and expression.allows_writing(home)

        def is_in_the_way(home: Place) -> bool:
            return not graph.buffers([waiting[home]]).isdisjoint(x.buffer for x in waiting)

        def move(tile: Value, target: Place) -> None:
            with self.holding(*waiting.values()):
                self.write(tile, target)

        with self.pinning(*homes):
            while waiting:
                if home := next(filter(is_free, waiting), None):
                    move(waiting.pop(home), home)
                    continue
                home = next(filter(is_in_the_way, waiting))
                with self.holding(*waiting.values()):
                    aside = self.fresh(home.type, home.along)
                move(waiting.pop(home), aside)
                waiting[home] = copy = Value(home.type)
                graph.placed[copy] = aside
