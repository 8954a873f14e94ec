"""Walks a kernel, and leaves scalar code that calls routines in place of its ops on tiles."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterable, Sequence

from gpukern.analysis.effects import shared_bytes
from gpukern.errors import LimitError
from gpukern.ir import ZERO, Function, If, Loop, Op, Region, Statement, Value, uses_of, walk
from gpukern.ir.ops import TILE_REDUCTIONS
from gpukern.passes.dead_code import remove_dead_code
from gpukern.passes.editing import redefined
from gpukern.passes.rewriter import Built, Rewriter
from gpukern.passes.runner import run_pass
from gpukern.targets.cpu.codegen import MAX_SHARED_BYTES
from gpukern.targets.cpu.processor import processor
from gpukern.targets.cpu.tiles.accesses import Accesses
from gpukern.targets.cpu.tiles.demand import demand
from gpukern.targets.cpu.tiles.expressions import DEFERRED, Term, tiles_among
from gpukern.targets.cpu.tiles.places import Place, array_of, last_axis
from gpukern.targets.cpu.tiles.planner import Planner, Scope
from gpukern.targets.cpu.tiles.preparation import prepare_tiles
from gpukern.targets.cpu.tiles.threads import elect_leader
from gpukern.tiles.lowering import Context
from gpukern.types import Tile


def lower(function: Function, context: Context) -> Function:
    function = run_pass(prepare_tiles, function)
    lowered = run_pass(call_routines, function, context)
    if (nbytes := shared_bytes(lowered)) > MAX_SHARED_BYTES:
        tiles = tiles_among(value for each in walk(function.body) for value in each.results)
        largest = max((each.tile for each in tiles), key=lambda tile: tile.nbytes)
        raise LimitError(
            f"this kernel's tiles and shared arrays take {nbytes:,} bytes, and a block on `cpu` "
            f"may have {MAX_SHARED_BYTES:,}; the largest is a {largest} of {largest.nbytes:,}",
            function.span,
            "Use smaller tiles.",
        )
    return run_pass(elect_leader, lowered, context.block)


def call_routines(function: Function, context: Context) -> Function:
    return remove_dead_code(_Lowerer(function, context).run(function))


def _scalars(values: Iterable[Value]) -> list[Value]:
    return [each for each in values if not each.is_tile]


def _tiles_used(statement: Statement) -> Sequence[Value]:
    """By the statement, or by any within it."""
    return tiles_among(x for each in walk(Region((statement,))) for x in uses_of(each))


class _Lowerer(Rewriter):
    """Tiles keep their identity, and the planner knows where each is.

    A tile that a loop carries or a branch yields has a *home*, where each region leaves it.
    """

    def __init__(self, function: Function, context: Context) -> None:
        super().__init__()
        self.planner = Planner(self, processor(context.arch))
        self.graph = self.planner.graph
        self.accesses = Accesses(self.planner, function, context)

    def visit_function(self, function: Function) -> Sequence[Value]:
        return self.lower_region(function.body, [], Scope())

    def lower_region(self, region: Region, homes: Sequence[Place], scope: Scope) -> list[Value]:
        """Gives the scalars that the region yields, and leaves its tiles in their homes."""
        planner, tiles = self.planner, tiles_among(region.yields)
        outer, placed = planner.scope, self.graph.placed
        planner.scope, self.graph.placed = scope, dict(placed)
        self.add_hints(region, homes)
        self.accesses.start_region(region)
        last_users = {tile: each for each in region.statements for tile in _tiles_used(each)}
        scope.needed = {*last_users, *tiles}
        for statement in region.statements:
            scope.needed -= {
                tile
                for tile in _tiles_used(statement)
                if last_users[tile] is statement and tile not in tiles
            }
            self.rewrite(statement)
        scope.needed.clear()
        planner.assign(tiles, homes)
        planner.scope, self.graph.placed = outer, placed
        return list(self.get_all(_scalars(region.yields)))

    def add_hints(self, region: Region, homes: Sequence[Place]) -> None:
        """Those of the yields, and of the tiles that are updated to give them."""
        hints = self.planner.hints
        hints.update(zip(tiles_among(region.yields), homes, strict=True))
        for each in reversed(region.statements):
            if isinstance(each, Op) and each.name == "tile_matmul" and each.value in hints:
                hints.setdefault(each.operands[2], hints[each.value])

    def visit_op(self, op: Op, operands: tuple[Value, ...]) -> Built:
        if not op.has_tile:
            return self.copy(op, operands)
        new = dataclasses.replace(op, operands=operands)
        match op.name:
            case name if name in DEFERRED:
                self.graph.defer(new)
            case name if name in TILE_REDUCTIONS:
                return self.reduce(op)
            case "tile_matmul":
                self.planner.multiply(op, demand(self, op.value, self.accesses.dependences))
            case "tile_load":
                self.accesses.load(op, new)
            case "tile_store":
                self.accesses.store(op, new)
            case "tile_atomic_add":
                self.accesses.add(op, new)
            case "tile_from_threads":
                self.accesses.from_threads(op.value, *operands)
            case _:
                return self.accesses.to_threads(*operands)
        return None

    def reduce(self, op: Op) -> Value | None:
        [tile] = op.operands
        if not op.value.is_tile:
            place = self.planner.reduce(op, Value(Tile(tile.scalar, (1,))))
            return self.op("load", array_of(self, place.buffer), ZERO)
        if tile.tile.shape[op.axis] == 1:
            self.graph.defer(redefined(op, "tile_reshape", tile))
        else:
            self.planner.reduce(op, op.value)
        return None

    # Control flow

    def settle_all(self, tiles: Iterable[Value]) -> None:
        """Computes here, and once, what a region would otherwise compute or transpose again."""
        for tile in tiles:
            term = self.graph.source(Term.whole(tile, last_axis(tile.tile)))
            if self.graph.is_worth_keeping(term.tile):
                self.planner.settle(term)
            if term.tile is not tile and term in self.graph.expression(term).crossed():
                self.graph.placed[tile] = self.planner.in_buffer(tile, last_axis(tile.tile))

    def known(self, tiles: Iterable[Value]) -> list[Value]:
        """Those that are defined already."""
        graph = self.graph
        return [x for x in dict.fromkeys(tiles) if x in graph.placed or graph.definition(x)]

    def choose_homes(
        self, results: Sequence[Value], sources: Sequence[Sequence[Value]]
    ) -> list[Place]:
        """For each result its hint, or the place of one of its sources, if that may change."""
        planner, homes = self.planner, []
        busy = planner.busy()
        for result, *tiles in zip(results, *sources, strict=True):
            along = last_axis(result.tile)
            options = planner.hints.get(result), *map(self.graph.placed.get, tiles)
            usable = (x for x in options if x and x.along == along and not x.direct)
            home = next((x for x in usable if x.buffer not in busy), None)
            with planner.holding(*itertools.chain(*sources)):
                homes.append(home or planner.fresh(result.tile, along, busy))
            busy.add(homes[-1].buffer)
        return homes

    def inner_scope(self, homes: Sequence[Place]) -> Scope:
        buffers = self.planner.scope.homes | {home.buffer for home in homes}
        return Scope(pinned=self.planner.busy(), homes=buffers)

    def merged(
        self, results: Sequence[Value], scalars: Sequence[Value], homes: Sequence[Place]
    ) -> list[Value]:
        """What stands for a statement's results, or for what a loop carries."""
        self.graph.placed.update(zip(tiles_among(results), homes, strict=True))
        rest = iter(scalars)
        return [each if each.is_tile else next(rest) for each in results]

    def visit_if(self, statement: If) -> Sequence[Value]:
        planner, used = self.planner, self.known(_tiles_used(statement))
        needed_again = self.graph.reached(planner.needed)
        with planner.holding(*used):
            self.settle_all(tile for tile in used if tile in needed_again)
        arms = statement.then, statement.otherwise
        yields = [tiles_among(arm.yields) for arm in arms]
        homes = self.choose_homes(tiles_among(statement.results), yields)
        scalars = self.branch(
            self.get(statement.condition),
            lambda: self.lower_region(statement.then, homes, self.inner_scope(homes)),
            lambda: self.lower_region(statement.otherwise, homes, self.inner_scope(homes)),
            is_likely=statement.is_likely,
        )
        return self.merged(statement.results, scalars, homes)

    def visit_loop(self, loop: Loop) -> Sequence[Value]:
        planner, initial = self.planner, tiles_among(loop.initial)
        inside = (*loop.test.statements, *loop.body.statements)
        used = self.known(
            [*itertools.chain(*map(_tiles_used, inside)), *tiles_among(loop.body.yields)]
        )
        with planner.holding(*used):
            with planner.holding(*initial):
                self.settle_all(used)
            homes = self.choose_homes(tiles_among(loop.results), [initial])
            planner.assign(initial, homes)
            test_scope, body_scope = self.inner_scope(homes), self.inner_scope(homes)
        test_scope.pinned |= {home.buffer for home in homes}

        def test(carried: Sequence[Value]) -> Value:
            self.bind(loop.carried, self.merged(loop.carried, carried, homes))
            return self.lower_region(loop.test, [], test_scope)[0]

        scalars = self.loop(
            self.get_all(_scalars(loop.initial)),
            test,
            lambda _: self.lower_region(loop.body, homes, body_scope),
            self.copy_counter(loop),
            loop.rounds,
        )
        return self.merged(loop.results, scalars, homes)
