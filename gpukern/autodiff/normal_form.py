"""Brings a prepared kernel into the form that reverse mode takes. Its effects do not change.

Small arrays are numbers, each other array has one root, and equal computations and loads are made
once, so that each has one adjoint. A loop's test has no effects, and its first carried value counts
its rounds.
"""

from __future__ import annotations

import dataclasses
import functools
from collections import ChainMap, Counter
from collections.abc import Hashable, Iterator, MutableMapping, Sequence
from contextlib import contextmanager

from gpukern.analysis.induction import constant_indices
from gpukern.autodiff import rules
from gpukern.autodiff.activity import Activity
from gpukern.autodiff.arrays import promote_small_arrays, resolve_arrays
from gpukern.autodiff.memories import Memories, Setting, space_of
from gpukern.errors import CompileError
from gpukern.ir import (
    FALSE,
    ONE,
    TRUE,
    ZERO,
    Attribute,
    Builder,
    Constant,
    Effect,
    Function,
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
from gpukern.ir.ops import ATOMICS, COMPARISONS, CONVERGED, EFFECTS, PURE, WRITES
from gpukern.passes.dead_code import remove_dead_code
from gpukern.passes.editing import edit, redefined
from gpukern.passes.promote import unroll
from gpukern.passes.rewriter import Built, Rewriter
from gpukern.passes.runner import run_pass
from gpukern.passes.simplify import simplify
from gpukern.types import INT64, Space

_MOST_UNROLLED_ROUNDS, _MOST_UNROLLED_STATEMENTS = 4, 200
_FURTHEST = 512
"""How many writes to look back over for one that changes a load."""


def normalise(function: Function, seeds: Sequence[Value], setting: Setting) -> Function:
    function = run_pass(resolve_arrays, run_pass(promote_small_arrays, function))
    function = run_pass(hoist_constants, run_pass(unroll_short_loops, function), setting)
    function = run_pass(share_loads, run_pass(simplify, function), setting)
    function = run_pass(remove_dead_code, run_pass(simplify, function))
    function = run_pass(load_old_values, function, Activity(function, seeds), setting)
    function = run_pass(order_shared_atomics, function, Activity(function, seeds))
    return run_pass(count_rounds, function)


def unroll_short_loops(function: Function) -> Function:
    def is_short(loop: Loop) -> bool:
        if (indices := constant_indices(loop)) is None or indices[_MOST_UNROLLED_ROUNDS:]:
            return False
        inside = list(walk(loop.body))
        if any(isinstance(each, Op) and each.has_tile for each in inside):
            return False  # The reverse would hold the tiles of all the rounds at once.
        has_loops = any(isinstance(each, Loop) for each in inside)
        return not has_loops and len(indices) * len(inside) <= _MOST_UNROLLED_STATEMENTS

    return unroll(function, {x for x in walk(function.body) if isinstance(x, Loop) and is_short(x)})


def hoist_constants(function: Function, setting: Setting) -> Function:
    """Computes at the start what a thread's position, the sizes and the numbers passed decide.

    Floats and tiles stay where they are. The launch also settles which arrays may overlap.
    """
    return _Hoister(function, setting).run(function)


class _Hoister(Rewriter):
    def __init__(self, function: Function, setting: Setting) -> None:
        super().__init__()
        self.memories = Memories(function, setting)
        self.first = Builder()
        self.early = set(function.parameters)

    def visit_function(self, function: Function) -> Sequence[Value]:
        yields = self.splice(function.body)
        self.statements[:0] = self.first.statements
        return yields

    def visit_op(self, op: Op, operands: tuple[Value, ...]) -> Built:
        if op.name == "may_share":
            first, second = map(self.memories.of_array, op.operands)
            return TRUE if first == second else FALSE
        if op.name == "extent":
            return self.extent(op.operands[0], op.axis)
        is_cheap = op.name in ("cast", "allocate") or not any(map(rules.is_float, op.results))
        is_known = all(each in self.early or isinstance(each, Constant) for each in operands)
        if op.name in PURE and is_known and is_cheap and len(op.results) == 1 and not op.has_tile:
            return self.hoist(op.name, operands, op.value, op.attribute)
        return self.copy(op, operands)

    def hoist(
        self, name: str, operands: Sequence[Value], old: Value, attribute: Attribute
    ) -> Value:
        self.first.span = self.span
        new = self.first.op(name, *operands, type=old.type, attribute=attribute)
        new.name = new.name or old.name
        self.early.add(new)
        return new

    def extent(self, array: Value, axis: int) -> Value:
        """That of a view, in terms of its root's."""
        match self.memories.dependences.ops.get(array):
            case Op("allocate") as made if (shape := made.allocation.shape) is not None:
                return Constant(INT64, shape[axis])
            case Op("subarray", (inner, _), attribute=int(removed)):
                return self.extent(inner, axis + (axis >= removed))
            case Op("slice", (inner, _, length, _), attribute=int(sliced)):
                return self.get(length) if axis == sliced else self.extent(inner, axis)
            case Op("permute", (inner,), attribute=tuple(order)):
                return ONE if order[axis] is None else self.extent(inner, order[axis])
        if (new := self.get(array)) in self.early:
            return self.hoist("extent", [new], Value(INT64), axis)
        return self.op("extent", new, attribute=axis)


def share_loads(function: Function, setting: Setting) -> Function:
    """Drops a load of what the thread has just loaded or stored."""
    return _Sharer(Memories(function, setting)).run(function)


class _Sharer(Rewriter):
    def __init__(self, memories: Memories) -> None:
        super().__init__()
        self.memories = memories
        self.contents: MutableMapping[Hashable, tuple[Value, int]] = {}
        self.log: list[Op] = []

    @contextmanager
    def nested(self) -> Iterator[list[Statement]]:
        outer, self.contents = self.contents, ChainMap({}, self.contents)
        with super().nested() as statements:
            yield statements
        self.contents = outer

    def note(self, op: Op) -> None:
        if op.name == "syncwarp" or EFFECTS[op.name] in (Effect.WRITE, Effect.BLOCK):
            self.log.append(op)

    def may_have_changed(self, load: Op, since: int) -> bool:
        memories = self.memories
        if not memories.writes[memory := memories.of(load)]:
            return False
        return len(self.log) - since > _FURTHEST or any(
            memories.of(op) == memory and memories.may_meet(op, load)
            if op.name in WRITES
            else space_of(load) is not Space.PRIVATE
            for op in self.log[since:]
        )

    def visit_loop(self, loop: Loop) -> Sequence[Value]:
        for op in walk_ops(*regions_of(loop)):
            self.note(op)
        return super().visit_loop(loop)

    def visit_op(self, op: Op, operands: tuple[Value, ...]) -> Built:
        self.note(op)
        if op.name not in ("load", "store"):
            return self.copy(op, operands)
        address = self.memories.addresses.of[op]
        known, since = self.contents.get(address, (None, 0))
        if op.name == "store":
            self.copy(op, operands)
            known = operands[-1]
        elif known is None or self.may_have_changed(op, since):
            known = self.op("load", *operands)
            known.name = op.value.name
        self.contents[address] = known, len(self.log)
        return known if op.results else None


def load_old_values(function: Function, activity: Activity, setting: Setting) -> Function:
    """Loads the float that an atomic update would return, if its element is the thread's own."""
    memories = functools.cache(lambda: Memories(function, setting))

    def replace(op: Statement) -> list[Statement] | None:
        if not isinstance(op, Op) or op.name not in WRITES or not activity.is_observed(op):
            return None
        accesses = memories().accesses[memories().of(op)]
        if not memories().are_own([each for each in accesses if each.name in ATOMICS]):
            raise CompileError(
                f"the old value that gk.{op.name.replace('_', '.')} returns depends on the order "
                "of the threads that may share its element, which reverse mode cannot undo",
                op.span,
                "Use gk.block.cumsum or gk.scan for running sums. If it needs no derivative, "
                "pass it through gk.stop_gradient(x).",
            )
        update = dataclasses.replace(op, results=(Value(op.value.type),))
        return [redefined(op, "load", *op.operands[:-1]), update]

    return edit(function, replace)


def order_shared_atomics(function: Function, activity: Activity) -> Function:
    """Puts barriers around the atomics on active shared memory whose order matters.

    They then happen in the order of the code. The thread whose number stays stores it again, and
    that store is what has a derivative.
    """

    def is_ordered(op: Statement) -> bool:
        if not isinstance(op, Op) or op.name not in ATOMICS or op.name == "atomic_add":
            return False
        return activity.is_shadowed(op) and space_of(op) is Space.SHARED

    def replace(op: Statement) -> list[Statement] | None:
        if not isinstance(op, Op) or not is_ordered(op):
            return None
        builder = Builder(op.span)
        barrier = Op("barrier", (), (), CONVERGED, op.span)
        if op.name == "atomic_load":
            return [barrier, dataclasses.replace(op, name="load"), dataclasses.replace(barrier)]
        *place, value = op.operands
        held = builder.op("hold", value)
        builder.effect("barrier", attribute=CONVERGED)
        builder.statements.append(dataclasses.replace(op, operands=(*place, held)))
        builder.effect("barrier")
        final = builder.op("load", *place)
        stays = builder.op("eq", final, held)
        if op.results:
            stays = builder.op("and", stays, rules.replaces(builder, op.name, op.value, value))
        else:
            stays = builder.op("or", stays, builder.op("ne", final, final))
        builder.effect("barrier")
        kept = builder.op("attach", final, value)
        builder.branch(stays, lambda: builder.effect("store", *place, kept))
        builder.effect("barrier")
        return builder.statements

    return edit(function, replace) if any(map(is_ordered, walk(function.body))) else function


def count_rounds(function: Function) -> Function:
    """Gives each loop a first carried value that counts its rounds, and a test without effects."""

    def replace(loop: Statement) -> list[Statement] | None:
        if not isinstance(loop, Loop):
            return None
        effects = {EFFECTS[op.name] for op in walk_ops(loop.test)}
        has_loops = any(isinstance(each, Loop) for each in walk(loop.test))
        if has_loops or effects - {Effect.PURE, Effect.READ, Effect.CHECK}:
            loop = _with_test_in_body(loop)
        turn = Value(INT64, "round")
        step = Op("add", (turn, ONE), (Value(INT64),), None, loop.span)
        return [_with_carried(loop, ZERO, turn, step.value, [step], first=True)]

    return edit(function, replace)


def _with_test_in_body(loop: Loop) -> Loop:
    builder, going = Builder(loop.span), Value(TRUE.type, "going")
    builder.statements += loop.test.statements
    [holds] = loop.test.yields

    def body() -> Sequence[Value]:
        builder.statements += loop.body.statements
        return loop.body.yields

    following = builder.branch(holds, body, lambda: loop.carried)
    regions = Region((), (going,)), Region(tuple(builder.statements), following)
    return _with_carried(
        dataclasses.replace(loop, test=regions[0], body=regions[1]), TRUE, going, holds
    )


def _with_carried(
    loop: Loop,
    initial: Value,
    carried: Value,
    following: Value,
    statements: Sequence[Statement] = (),
    first: bool = False,
) -> Loop:
    """The loop with one more carried value, which `statements` compute at the end of a round."""

    def joined(others: tuple[Value, ...], new: Value) -> tuple[Value, ...]:
        return (new, *others) if first else (*others, new)

    return dataclasses.replace(
        loop,
        initial=joined(loop.initial, initial),
        carried=joined(loop.carried, carried),
        body=Region((*loop.body.statements, *statements), joined(loop.body.yields, following)),
        results=joined(loop.results, Value(carried.type, carried.name)),
    )


def find_winners(function: Function, activity: Activity) -> tuple[Function, dict[Value, Value]]:
    """Has a loop that keeps one of many floats, as for a maximum, note the round that gave it.

    Only that round gets the adjoint, so the reverse needs neither the order of the rounds nor
    what each one kept. Also gives, for each such carried float, the loop's result with that round.
    """
    users = Counter(each for statement in walk(function.body) for each in _passed_on(statement))
    winners: dict[Value, Value] = {}

    def replace(loop: Statement) -> list[Statement] | None:
        if not isinstance(loop, Loop):
            return None
        before = Builder(loop.span)
        choices = {op.results[0]: op for op in loop.body.statements if _is_choice(op)}
        for carried, following in list(zip(loop.carried, loop.body.yields, strict=True)):
            choice = choices.get(following)
            if not isinstance(choice, Op) or not activity.is_useful(carried):
                continue
            is_alone = users[carried] == users[following] == 1
            if is_alone and choice.operands[-2:].count(carried) == 1:
                builder, nobody = Builder(choice.span), Constant(INT64, -1)
                first = rules.shaped_as(before, nobody, carried)
                best = Value(first.type, "winner")
                options = best, loop.carried[0]
                is_first = rules.takes_first(builder, choice)
                ordered = options if choice.operands[-2] is carried else options[::-1]
                latest = builder.op("select", is_first, *ordered)
                loop = _with_carried(loop, first, best, latest, builder.statements)
                winners[carried] = loop.results[-1]
        return [*before.statements, loop]

    return edit(function, replace), winners


def _passed_on(statement: Statement) -> Sequence[Value]:
    """The values whose derivatives a statement may use."""
    is_discrete = isinstance(statement, Op) and statement.name in COMPARISONS
    return () if is_discrete else uses_of(statement)


def _is_choice(statement: Statement) -> bool:
    return isinstance(statement, Op) and statement.name in rules.CHOICES
