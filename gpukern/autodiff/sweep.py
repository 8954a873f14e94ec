"""The reverse sweep: walks a kernel in normal form backwards, and builds its adjoint statements.

The reverse of a region is its replay, and then the reverse of each statement from last to first.
A branch reverses to a branch, a loop to a loop and a barrier to a barrier. Adjoints are SSA values,
which those pass on as results. That of a 16-bit float is a float32.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

from gpukern.analysis.dependence import controls
from gpukern.analysis.induction import induction_steps
from gpukern.autodiff import collectives, rules, tile_rules
from gpukern.autodiff.activity import kind_of
from gpukern.autodiff.addresses import is_plain
from gpukern.autodiff.block_values import WholeAdjoints
from gpukern.autodiff.memories import meeting_scope, space_of
from gpukern.autodiff.replay import Replay, define_as, synchronise, used_by
from gpukern.autodiff.updates import READS, Updates
from gpukern.ir import (
    ONE,
    TRUE,
    ZERO,
    Builder,
    Counter,
    Effect,
    If,
    Loop,
    Op,
    Region,
    Statement,
    Value,
    constant,
    regions_of,
    walk,
    walk_ops,
)
from gpukern.ir.ops import ALL_ACCESSES, COLLECTIVES, EFFECTS, PURE
from gpukern.types import FLOAT32, INT64, Scalar, Space, Tile

Adjoints = dict[Value, Value]
"""By the original kernel's values. One that is absent is zero."""


class _Round(NamedTuple):
    """The reverse of a loop's body, without its replay."""

    statements: list[Statement]
    carried: list[Value]
    initial: list[Value]
    yields: list[Value]


class _Repeated(NamedTuple):
    """The loads of one element in a loop. Two values from before the loop stand in for them."""

    load: Op
    total: Value
    """Its adjoint is the sum of theirs."""
    times: Value
    """Its adjoint counts them, unless it `is_certain` that each round makes one."""
    is_certain: bool


class Sweep(Builder):
    """`winners` is as `normal_form.find_winners` gives it."""

    def __init__(self, updates: Updates, replay: Replay, winners: Mapping[Value, Value]) -> None:
        super().__init__()
        self.updates, self.replay, self.winners = updates, replay, winners
        self.memories, self.activity = updates.memories, updates.activity
        self.adjoints: Adjoints = {}
        self.wholes = WholeAdjoints(self.activity)
        self.totals: dict[Op, _Repeated] = {}
        self.repeated: dict[Loop, dict[Hashable, _Repeated]] = defaultdict(dict)
        self.choices: dict[Value, tuple[Value, Value]] = {}
        """For a choice whose loop notes the winner: the carried operand, and the loop's round."""
        writes = (op for ops in self.memories.writes.values() for op in ops)
        self.orders_memory = any(
            space_of(op) is Space.SHARED
            or (space_of(op) is Space.GLOBAL and updates.is_shadowed(op))
            for op in writes
        )
        self.find_repeated_loads()

    def contribute(self, value: Value, share: Value | None) -> None:
        if share and (value in self.stand_ins or self.activity.is_useful(value)):
            if share.is_tile and not value.is_tile:
                share = self.wholes.from_tile(self, value, share)
            share = self.cast(share, _adjoint_element(value))
            self.adjoints[value] = rules.plus(self, self.adjoints.get(value), share) or share

    def zero(self, value: Value) -> Value:
        return rules.shaped_as(self, constant(_adjoint_element(value), 0), value)

    def backwards(self, region: Region, seeds: Sequence[Value | None]) -> Adjoints:
        """Builds a region's reverse but for its replay. Gives what it adds to outer adjoints."""
        outer, self.adjoints = self.adjoints, {}
        pending, self.updates.pending = self.updates.pending, {}
        for value, seed in zip(region.yields, seeds, strict=True):
            self.contribute(value, seed)
        for statement in reversed(region.statements):
            self.span = statement.span
            seeds = [self.adjoints.pop(each, None) for each in statement.results]
            if isinstance(statement, Op):
                if self.scope(statement):
                    self.updates.flush(self)
                self.reverse_op(statement, seeds)
                continue
            if has_effects := self.has_effects(statement):
                self.updates.flush(self)
            if any(seeds) or has_effects:
                if isinstance(statement, If):
                    self.reverse_if(statement, seeds)
                elif isinstance(statement, Loop):
                    self.reverse_loop(statement, seeds)
        self.updates.flush(self)
        left, self.adjoints, self.updates.pending = self.adjoints, outer, pending
        return left

    def whole(
        self, region: Region, seeds: Sequence[Value | None]
    ) -> tuple[list[Statement], Adjoints]:
        """A region's reverse, with its replay."""
        self.replay.open.append(region)
        with self.nested() as statements:
            left = self.backwards(region, seeds)
        statements[:0] = self.replay.of(region, used_by(statements) | set(left.values()))
        self.replay.open.pop()
        return statements, left

    def has_effects(self, statement: Statement) -> bool:
        ops = walk_ops(*regions_of(statement))
        return any(self.updates.is_shadowed(op) or self.scope(op) or self.meets(op) for op in ops)

    def meets(self, op: Op) -> bool:
        return op.name in COLLECTIVES and any(map(self.activity.is_useful, op.results))

    def scope(self, op: Op) -> Effect | None:
        """The threads whose accesses an op puts in order, if the reverse needs that."""
        is_barrier = op.name == "syncwarp" or EFFECTS[op.name] is Effect.BLOCK
        return EFFECTS[op.name] if is_barrier and self.orders_memory else None

    # Ops

    def reverse_op(self, op: Op, seeds: Sequence[Value | None]) -> None:
        if seeds and seeds[0]:
            seeds = [self.wholes.for_op(self, op, seeds[0]), *seeds[1:]]
        if op.name in ALL_ACCESSES:
            self.reverse_access(op, seeds[0] if seeds else None)
        elif op.name in COLLECTIVES:
            self.reverse_collective(op, seeds[0] if seeds else None)
        elif op.name in tile_rules.DIFFERENTIABLE and seeds[0]:
            wanted = list(map(self.activity.is_useful, op.operands))
            for pair in zip(op.operands, tile_rules.pull(self, op, seeds[0], wanted), strict=True):
                self.contribute(*pair)
        elif not any(seeds) or op.name not in rules.DIFFERENTIABLE:
            return
        elif op.name in rules.COPIES:
            self.contribute(op.operands[-1], seeds[0])
        elif op.results[0] in self.choices:
            self.reverse_choice(op, *filter(None, seeds))
        elif op.name == "mul" and op.operands[0] is op.operands[1]:
            twice = rules.plus(self, seeds[0], seeds[0])
            self.contribute(op.operands[0], twice and rules.times(self, twice, op.operands[0]))
        else:
            if op.name == "apply":
                seeds = [
                    x and self.cast(x, y.scalar) for x, y in zip(seeds, op.results, strict=True)
                ]
            wanted = [rules.is_float(x) and self.activity.is_useful(x) for x in op.operands]
            shares = rules.pull(self, op, op.operands, op.results, seeds, wanted)
            for operand, share in zip(op.operands, shares, strict=True):
                self.contribute(operand, share)

    def reverse_access(self, op: Op, seed: Value | None) -> None:
        if not self.updates.is_shadowed(op):
            return
        if kind_of(op) not in READS:
            self.contribute(op.operands[-1], self.updates.pull(self, op))
        elif seed and (repeated := self.totals.get(op)):
            self.contribute(repeated.total, seed)
            self.contribute(repeated.times, None if repeated.is_certain else constant(FLOAT32, 1))
        elif seed:
            self.updates.add(self, op, seed)

    def reverse_collective(self, op: Op, seed: Value | None) -> None:
        if seed is None:
            synchronise(self, self.scope(op))
            return
        addresses, block = self.memories.addresses, self.memories.setting.threads.block
        assert block
        is_uniform = addresses.is_decided_by(op.operands[1:], self.common_symbols(op))
        self.contribute(op.operands[0], collectives.pull(self, op, seed, block, is_uniform))

    def common_symbols(self, statement: Statement) -> set[int]:
        """Those that the threads of a block share when they run a statement together."""
        addresses = self.memories.addresses
        loops = (each for each in self.memories.parents[statement] if isinstance(each, Loop))
        return {*addresses.blocks, *(addresses.rounds[each.carried[0]] for each in loops)}

    def reverse_choice(self, op: Op, seed: Value) -> None:
        carried, turn = self.choices[op.value]
        [other] = (each for each in op.operands[-2:] if each is not carried)
        self.contribute(carried, seed)
        has_won = self.op("eq", turn, self.winners[carried])
        self.contribute(other, self.op("select", has_won, seed, rules.zero(seed)))

    # Branches

    def reverse_if(self, statement: If, seeds: Sequence[Value | None]) -> None:
        arms = [self.whole(arm, seeds) for arm in regions_of(statement)]
        (then, first), (otherwise, second) = arms
        values = [x for x in {**first, **second} if first.get(x) != second.get(x)]
        results = tuple(Value(_adjoint_type(each)) for each in values)
        self.span = statement.span
        if then or otherwise or values:
            yes, no = (
                Region(tuple(statements), tuple(left.get(x) or self.zero(x) for x in values))
                for statements, left in arms
            )
            self.statements.append(If(statement.condition, yes, no, results, self.span))
        for value, share in (first | dict(zip(values, results, strict=True))).items():
            self.contribute(value, share)

    # Loops

    def find_repeated_loads(self) -> None:
        """The adjoints of a load that each round repeats are summed before they go to memory."""
        memories = self.memories
        for load in walk_ops(memories.function.body):
            if kind_of(load) != "load" or not self.updates.is_shadowed(load):
                continue
            loops = [each for each in memories.parents[load] if isinstance(each, Loop)]
            loop = next((each for each in loops if self.is_repeated(load, each)), None)
            if loop:
                stand_ins = Value(_adjoint_type(load.value), "total"), Value(FLOAT32, "times")
                new = _Repeated(load, *stand_ins, memories.parents[load][-1] is loop)
                self.totals[load] = self.repeated[loop].setdefault(memories.addresses.of[load], new)
        self.stand_ins = {x for each in self.totals.values() for x in (each.total, each.times)}

    def is_repeated(self, load: Op, loop: Loop) -> bool:
        writes = self.memories.writes[self.memories.of(load)]
        if writes and meeting_scope(loop.body):
            return False
        is_written = any(loop in self.memories.parents[op] for op in writes)
        return not is_written and self.address_inside(load, loop) is not None

    def address_inside(self, load: Op, loop: Loop) -> list[Op] | None:
        """The loop's ops that a load's address needs, if they give the same in each round."""
        memories, ops = self.memories, set()
        pending = list(load.operands)
        loops = (x for x in (*memories.parents[load], load) if isinstance(x, Loop))
        inner = [each for each in loops if each is loop or loop in memories.parents[each]]
        moving = {x for each in inner for x in each.carried}
        moving |= {each.counter.index for each in inner if each.counter}
        while pending:
            definer = self.replay.definers.get(value := pending.pop())
            if value in moving:
                return None
            if definer is None or loop not in memories.parents[definer] or definer in ops:
                continue
            if not isinstance(definer, Op) or definer.name in ("stride", "distance"):
                return None
            if definer.has_tile:
                return None
            if definer.name not in (*PURE, "index") and not memories.is_pristine(definer):
                return None
            ops.add(definer)
            pending += definer.operands
        return sorted(ops, key=memories.order.__getitem__)

    def reverse_loop(self, loop: Loop, seeds: Sequence[Value | None]) -> None:
        useful = [at for at, each in enumerate(loop.carried) if self.activity.is_useful(each)]
        entering = {at: Value(_adjoint_type(loop.carried[at]), "adjoint") for at in useful}
        for carried, following in zip(loop.carried, loop.body.yields, strict=True):
            if carried in self.winners:
                self.choices[following] = carried, loop.carried[0]
        self.replay.open.append(loop.body)
        with self.nested() as statements:
            left = self.backwards(loop.body, [*map(entering.get, range(len(loop.carried)))])
            leaving = {at: left.pop(loop.carried[at], self.zero(entering[at])) for at in useful}
            totals = {value: Value(share.type, "total") for value, share in left.items()}
            self.span = loop.span
            sums = [rules.plus(self, totals[x], share) or share for x, share in left.items()]
        # A sum hands every round the same adjoint, so its reverse need not carry that.
        moving = [at for at in useful if leaving[at] is not entering[at]]
        finals = {at: seeds[at] or self.zero(entering[at]) for at in useful}
        for at in useful:
            if at not in moving:
                define_as(self, entering[at], finals[at])
        turn = _Round(
            statements,
            [*(entering[at] for at in moving), *totals.values()],
            [*(finals[at] for at in moving), *map(self.zero, totals)],
            [*(leaving[at] for at in moving), *sums],
        )
        scope = meeting_scope(loop.body)
        in_order = not moving and self.updates.commute(loop, across_threads=bool(scope))
        has_work = statements or moving
        results = iter(self.rounds(loop, turn, in_order) if has_work else turn.initial)
        self.replay.open.pop()
        self.span = loop.span
        for at in useful:
            adjoint = next(results) if at in moving else seeds[at]
            if adjoint and (winner := self.winners.get(loop.carried[at])):
                adjoint = self.op(
                    "select", self.op("lt", winner, ZERO), adjoint, rules.zero(adjoint)
                )
            self.contribute(loop.initial[at], adjoint)
        for value, total in zip(totals, results, strict=True):
            self.contribute(value, total)
        for repeated in self.repeated[loop].values():
            if repeated.total in self.adjoints:
                self.add_total(repeated, loop)

    def add_total(self, repeated: _Repeated, loop: Loop) -> None:
        """If no round made the load, its address may be out of range.

        A total of zero does not show that, and may still have a derivative.
        """
        load, total = repeated.load, self.adjoints.pop(repeated.total)
        count = loop.results[0] if repeated.is_certain else self.adjoints.pop(repeated.times)

        def add() -> None:
            self.statements += self.address_inside(load, loop) or ()
            self.updates.add(self, load, total)
            self.updates.flush(self)

        self.span = load.span
        self.branch(self.op("ne", count, rules.zero(count)), add)

    def rounds(self, loop: Loop, turn: _Round, in_order: bool) -> Sequence[Value]:
        """Builds the reverse loop, which takes the rounds `in_order` or else from last to first."""
        replay, storage, counter = self.replay, self.replay.storage, loop.counter
        inside = {each for statement in walk(loop.body) for each in statement.results}
        steps = induction_steps(loop, self.memories.dependences)
        steps = {x: step for x, step in steps.items() if x.is_integer and step not in inside}
        wanted = used_by(turn.statements) | set(turn.yields)
        again: list[int] = []
        while True:
            replayed = replay.of(loop.body, wanted)
            needed = [
                x for x, each in enumerate(loop.carried) if each in wanted and each not in steps
            ]
            found = [at for at in needed if in_order and replay.is_repeatable(loop, at)]
            if found == again:
                break
            again = found
            wanted.update(loop.body.yields[at] for at in again)
        head, number = Builder(loop.span), loop.carried[0]
        with head.nested() as reads:
            for at in needed:
                if at not in again:
                    storage.read(loop.carried[at], loop, head)
        if loop in storage.rows:
            define_as(
                head, storage.rows[loop], head.op("add", storage.first_row(loop, self), number)
            )
        firsts = dict(zip(loop.carried[1:], loop.initial[1:], strict=True))
        keeps_counter = in_order and is_plain(loop)
        if counter and not keeps_counter:
            firsts[counter.index] = counter.start
        for variable, first in firsts.items():
            if variable in steps and variable in wanted:
                moved = head.op("mul", head.cast(number, variable.scalar), steps[variable])
                define_as(head, variable, head.op("add", first, moved))
        body = Region(
            (*head.statements, *reads, *replayed, *turn.statements),
            (*turn.yields, *(loop.body.yields[at] for at in again)),
        )
        carried = *turn.carried, *(loop.carried[at] for at in again)
        initial = *turn.initial, *(loop.initial[at] for at in again)
        if keeps_counter:
            step = Op("add", (number, ONE), (Value(INT64),), None, loop.span)
            body = Region((*body.statements, step), (*body.yields, step.value))
            carried, initial = (*carried, number), (*initial, ZERO)
        elif in_order:
            counter = Counter(number, ZERO, loop.results[0], ONE)
        else:
            counter, body = self.count_down(loop, body, carried)
        results = tuple(Value(each.type, each.name) for each in carried)
        test = Region((), (TRUE,))
        self.statements.append(Loop(counter, initial, carried, test, body, results, loop.span))
        return results[: len(turn.carried)]

    def count_down(
        self, loop: Loop, body: Region, carried: Sequence[Value]
    ) -> tuple[Counter, Region]:
        """Threads that met in a round meet in its reverse, so those with fewer start later."""
        count, number = loop.results[0], loop.carried[0]
        most = self.most_rounds(loop)
        if most is not count:
            results = tuple(Value(each.type) for each in carried)
            is_mine = Op("lt", (number, count), (Value(TRUE.type),), None, loop.span)
            guarded = If(is_mine.value, body, Region((), tuple(carried)), results, loop.span)
            body = Region((is_mine, guarded), results)
        done, head = Value(INT64), Builder(loop.span)
        define_as(head, number, head.op("sub", self.op("sub", most, ONE), done))
        return Counter(done, ZERO, most, ONE), Region(
            (*head.statements, *body.statements), body.yields
        )

    def most_rounds(self, loop: Loop) -> Value:
        addresses, counter, count = self.memories.addresses, loop.counter, loop.results[0]
        if count in self.replay.storage.common:
            return count
        common = self.common_symbols(loop)
        if counter and is_plain(loop):
            if addresses.is_decided_by(controls(loop), common):
                return count
            # The lanes of `range(lane, n, 32)` stay in step, and so on adjacent elements.
            is_strided = addresses.is_below(counter.start, counter.step)
            if is_strided and addresses.is_decided_by([counter.stop], common):
                before = self.op("floordiv", self.op("sub", counter.stop, ONE), counter.step)
                return self.op("add", before, ONE)
        if scope := meeting_scope(loop.body):
            return self.op("block_max" if scope is Effect.BLOCK else "warp_max", count)
        return count


def _adjoint_element(value: Value) -> Scalar:
    return FLOAT32 if value.scalar.is_half else value.scalar


def _adjoint_type(value: Value) -> Scalar | Tile:
    element = _adjoint_element(value)
    return Tile(element, value.tile.shape) if value.is_tile else element
