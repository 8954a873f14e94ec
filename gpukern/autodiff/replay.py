"""Gives the reverse kernel the values that the launch computed.

The reverse of a region starts with a *replay*: those of its statements that the adjoints need. What
a replay cannot compute, or would take long to, is read from `storage`. Shared and local arrays that
a region fills and then only reads are filled again. Replays use the original's values, so a value
may be defined in several, and the whole must be copied once to become well formed.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Hashable, Iterable, Sequence

from gpukern.analysis.dependence import controls
from gpukern.autodiff.addresses import Address, is_plain
from gpukern.autodiff.memories import DYNAMIC, Memories, meeting_scope, space_of
from gpukern.autodiff.storage import Storage, count_of
from gpukern.ir import (
    TRUE,
    Builder,
    Effect,
    Function,
    If,
    Loop,
    Op,
    Region,
    Statement,
    Value,
    regions_of,
    uses_of,
    walk,
    walk_ops,
)
from gpukern.ir.ops import ALL_ACCESSES, COLLECTIVES
from gpukern.passes.outlining import inlined_size
from gpukern.types import Space

_LONGEST_REPEATED_CALL = 300
_Footprint = frozenset[tuple[Address, tuple[Hashable, ...]]]
"""Addresses, each with the branches and loops that lead to it."""


class Replay:
    """`extra_shared` is the static shared memory that the reverse needs for shadows."""

    def __init__(self, memories: Memories, storage: Storage, extra_shared: int) -> None:
        self.memories, self.storage = memories, storage
        self.definers = {x: each for each in memories.order for x in each.results}
        self.open: list[Region] = []
        """The regions whose reverse is being built, from the outside in."""
        self.homes: dict[Hashable, Region] = {}
        """The memories that can be filled again, each with the region that does so."""
        self.refilled: set[Hashable] = set()
        self._deciding = _deciding_numbers_of_tiles(memories)
        self.scope = meeting_scope(memories.function.body)
        self._spare = memories.setting.spare_shared - extra_shared
        self.is_repeatable = functools.cache(self._is_repeatable)
        for memory, stores in list(memories.writes.items()):
            if stores and space_of(stores[0]) is not Space.GLOBAL:
                self._find_home(memory, stores)

    # What is stored

    def _must_keep(self, op: Op, ready: Sequence[Region]) -> bool:
        """`ready` are the regions that have filled their arrays."""
        if op in self._deciding:
            return True
        if op.name not in ALL_ACCESSES:
            return op.name in ("stride", "distance")  # The reverse may be given a copy.
        if op.name == "load" and self.homes.get(self.memories.of(op)) in ready:
            return False
        return not self.memories.is_pristine(op)

    def _can_compute(self, values: Iterable[Value], around: Statement) -> bool:
        """Whether values need none from inside a statement that has to be stored."""
        memories = self.memories

        def is_inside(value: Value) -> bool:
            definer = self.definers.get(value)
            return not definer or around in memories.parents[definer]

        ready = [memories.regions[each] for each in (*memories.parents[around], around)]
        behind = memories.dependences.behind(values, is_inside)
        ops = (memories.dependences.ops.get(each) for each in behind)
        return not any(op and self._must_keep(op, ready) for op in ops)

    def _is_repeatable(self, loop: Loop, position: int) -> bool:
        """Whether running a loop again gives a carried value in each round."""
        return self._can_compute([loop.carried[position], *controls(loop)], loop)

    def _is_kept(self, statement: Statement, result: Value) -> bool:
        """Outside loops a column costs little, so it stands in for any long computation."""
        is_outside = self.storage.outer(statement) is None
        if isinstance(statement, Loop):
            position = statement.results.index(result)
            return is_outside or not self.is_repeatable(statement, position)
        if not isinstance(statement, Op):
            return False
        if is_outside and statement.name == "apply":
            return inlined_size(statement.attribute_as(Function), {}) > _LONGEST_REPEATED_CALL
        return (is_outside and statement.name in COLLECTIVES) or self._must_keep(
            statement, self.open
        )

    # Slices

    def of(self, region: Region, wanted: set[Value]) -> list[Statement]:
        """The innermost open region's replay. What it needs from outside joins `wanted`."""
        return self._slice(region, wanted, region)

    def _slice(self, region: Region, wanted: set[Value], top: Region) -> list[Statement]:
        pieces: list[list[Statement]] = []
        has_barrier = region is not top
        for statement in reversed(region.statements):
            builder = Builder(statement.span)
            needed = self._supply(builder, statement, wanted)
            fills = self._fills(statement, top)
            if needed or fills:
                builder.statements.append(self._part(statement, needed, wanted, top))
            if not has_barrier and any(space_of(op) is Space.SHARED for op in fills):
                synchronise(builder, self.scope)  # after the last store
                has_barrier = True
            elif self._orders_fills(statement, top):
                synchronise(builder, meeting_scope(Region((statement,))))
            wanted.update(x for each in builder.statements for x in each.operands)
            pieces.append(builder.statements)
        return [each for piece in reversed(pieces) for each in piece]

    def _supply(self, builder: Builder, statement: Statement, wanted: set[Value]) -> list[Value]:
        """Defines the wanted results that can do without their statement. Gives the others."""
        needed = []
        for at, result in enumerate(statement.results):
            if result not in wanted:
                continue
            if at == 0 and isinstance(statement, Loop) and is_plain(statement):
                define_as(builder, result, count_of(builder, statement))
            elif self._is_kept(statement, result):
                self.storage.read(result, self.storage.outer(statement), builder)
            else:
                needed.append(result)
        return needed

    def _fills(self, statement: Statement, top: Region) -> list[Op]:
        """The statement's stores to the arrays that the replay of a region must fill."""
        due = [each for each in self.refilled if self.homes[each] is top]
        stores = (op for each in due for op in self.memories.writes[each])
        return [op for op in stores if op is statement or statement in self.memories.parents[op]]

    def _orders_fills(self, statement: Statement, top: Region) -> bool:
        """Whether threads meet in a statement that may run between two stores of a fill."""
        if not self.refilled or not meeting_scope(Region((statement,))):
            return False
        order, regions = self.memories.order, self.memories.regions
        outermost = next(
            x for x in (*self.memories.parents[statement], statement) if regions[x] is top
        )
        if outermost is not statement:
            return bool(self._fills(outermost, top))
        stores = [order[op] for each in top.statements for op in self._fills(each, top)]
        return bool(stores) and min(stores) < order[statement] < max(stores)

    def _part(
        self, statement: Statement, needed: Sequence[Value], wanted: set[Value], top: Region
    ) -> Statement:
        """The part of a statement that gives some of its results, and fills arrays."""
        if isinstance(statement, Op):
            if statement.name == "load" and (memory := self.memories.of(statement)) in self.homes:
                self.refilled.add(memory)
            return statement
        positions = [at for at, each in enumerate(statement.results) if each in needed]

        def sliced(region: Region, positions: Sequence[int]) -> Region:
            wanted.update(yields := [region.yields[at] for at in positions])
            return Region(tuple(self._slice(region, wanted, top)), tuple(yields))

        if isinstance(statement, If):
            then, otherwise = (sliced(arm, positions) for arm in regions_of(statement))
            return If(statement.condition, then, otherwise, tuple(needed), statement.span)
        assert isinstance(statement, Loop)
        outside, wanted = wanted, set[Value]()
        while True:
            test, body = sliced(statement.test, [0]), sliced(statement.body, positions)
            used = [
                x for x, each in enumerate(statement.carried) if each in wanted or x in positions
            ]
            if used == positions:
                break
            positions = used
        outside |= wanted
        results = (x if x in needed else Value(x.type) for x in statement.results)
        initial, carried, given = (
            tuple(row[at] for at in positions)
            for row in (statement.initial, statement.carried, list(results))
        )
        return Loop(statement.counter, initial, carried, test, body, given, statement.span)

    # Arrays that are filled again

    def _find_home(self, memory: Hashable, stores: Sequence[Op]) -> None:
        memories = self.memories
        loads = [op for op in memories.accesses[memory] if op not in stores]
        if not loads or any(op.name not in ("load", "store") for op in (*loads, *stores)):
            return
        paths = [(*memories.parents[op], op) for op in (*stores, *loads)]
        depth = 0
        while len({path[depth] for path in paths}) == 1:
            depth += 1
        homes = {memories.regions[path[depth]] for path in paths}
        tops = [memories.order[path[depth]] for path in paths]
        if len(homes) > 1 or max(tops[: len(stores)]) >= min(tops[len(stores) :]):
            return
        around, is_shared = paths[0][:depth], space_of(stores[0]) is Space.SHARED
        is_fresh = self._fills_alike(stores, around, is_shared)
        if not is_fresh and not (is_shared and self._fills_all_read(stores, loads, around)):
            return
        for path in paths[: len(stores)]:
            for at, each in enumerate(path[depth:], depth):
                inner = (x for y in path[at:-1] if isinstance(y, If | Loop) for x in controls(y))
                if isinstance(each, Loop) and not self._can_compute(
                    [*inner, *path[-1].operands], each
                ):
                    return
        if is_shared and not self._has_room(memory, stores[0]):
            return
        self.homes[memory] = homes.pop()

    def _has_room(self, memory: Hashable, store: Op) -> bool:
        if memory == DYNAMIC:
            return self.memories.setting.may_double_dynamic
        root = self.memories.root(store.operands[0])
        size = self.memories.dependences.ops[root].allocation.nbytes
        if size > self._spare:
            return False
        self._spare -= size
        return True

    def _fills_alike(
        self, stores: Sequence[Op], around: Sequence[Statement], is_shared: bool
    ) -> bool:
        """Whether each fill writes the same elements, so that none is left from an earlier one."""
        loops = [at for at, each in enumerate(around) if isinstance(each, Loop)]
        if not loops:
            return True
        addresses = self.memories.addresses
        own = addresses.in_block | addresses.blocks
        common = set(addresses.blocks)
        for each in around[loops[0] :] if is_shared else ():
            assert isinstance(each, If | Loop)
            is_fixed = isinstance(each, If) and addresses.is_decided_by(controls(each), own)
            if not is_fixed and not addresses.is_decided_by(controls(each), common):
                return False
            if isinstance(each, Loop):
                common.add(addresses.rounds[each.carried[0]])
        home = self.memories.regions[(*self.memories.parents[stores[0]], stores[0])[len(around)]]
        always, sometimes = self._footprints(home, set(stores), own, ())
        return sometimes is not None and sometimes <= always

    def _fills_all_read(
        self, stores: Sequence[Op], loads: Sequence[Op], around: Sequence[Statement]
    ) -> bool:
        """Whether each fill writes all that is then read, as that of a last, short tile does."""
        memories, addresses = self.memories, self.memories.addresses
        common = set(addresses.blocks)
        for each in around:
            assert isinstance(each, If | Loop)
            if not addresses.is_decided_by(controls(each), common):
                return False
            if isinstance(each, Loop):
                common.add(addresses.rounds[each.carried[0]])
        paths = {}
        for store in stores:
            chain = *memories.parents[store][len(around) :], store
            branches = [(x, y) for x, y in itertools.pairwise(chain) if isinstance(x, If)]
            if len(branches) == len(chain) - 1:
                paths[store] = [(x.condition, memories.regions[y] is x.then) for x, y in branches]
        return all(
            any(addresses.covers(store, path, load, common) for store, path in paths.items())
            for load in loads
        )

    def _footprints(
        self, region: Region, stores: set[Op], fixed: frozenset[int], path: tuple[Hashable, ...]
    ) -> tuple[_Footprint, _Footprint | None]:
        """What a thread stores to whenever it runs a region, and what it may, if that is known."""
        addresses = self.memories.addresses
        always: _Footprint = frozenset()
        sometimes: _Footprint = frozenset()
        for each in region.statements:
            if stores.isdisjoint(walk_ops(Region((each,)))):
                continue
            if isinstance(each, Op):
                if not addresses.is_fixed_by(each, fixed):
                    return always, None
                always |= {(addresses.of[each], path)}
                continue
            assert isinstance(each, If | Loop)
            is_fixed = addresses.is_decided_by(controls(each), fixed)
            if isinstance(each, Loop):
                turn = addresses.rounds[each.carried[0]]
                if not is_fixed or not is_plain(each):
                    return always, None
                parts = [self._footprints(each.body, stores, fixed | {turn}, (*path, turn))]
            else:
                parts = [
                    self._footprints(arm, stores, fixed, (*path, arm) if is_fixed else path)
                    for arm in regions_of(each)
                ]
            for sure, unsure in parts:
                if unsure is None:
                    return always, None
                sometimes |= sure | unsure
            join = frozenset.union if is_fixed else frozenset.intersection
            always |= join(*(sure for sure, _ in parts))
        return always, sometimes


def _deciding_numbers_of_tiles(memories: Memories) -> set[Op]:
    """The ops that take from a tile a number that steers the kernel, or gives an address.

    Another kernel may sum a tile in another order, and its replay might then go a different way.
    """
    ops = [x for x in memories.order if isinstance(x, Op) and x.has_tile and x.results]
    if not (ops := [op for op in ops if not op.results[0].is_tile]):
        return set()
    steering: list[Value] = []
    for statement in memories.order:
        if isinstance(statement, If | Loop):
            steering += controls(statement)
        elif isinstance(statement, Op) and statement.name in ALL_ACCESSES:
            steering += (
                x for x in statement.operands if x.is_integer or x is statement.operands[0]
            )
    behind = memories.dependences.behind(steering)
    return {op for op in ops if op.value in behind}


def define_as(builder: Builder, value: Value, same: Value) -> None:
    """Copying the function folds this away."""
    builder.define("select", (TRUE, same, same), value, None)


def synchronise(builder: Builder, scope: Effect | None) -> None:
    if scope:
        builder.effect("barrier" if scope is Effect.BLOCK else "syncwarp")


def used_by(statements: Iterable[Statement]) -> set[Value]:
    return {value for each in walk(Region(tuple(statements))) for value in uses_of(each)}
