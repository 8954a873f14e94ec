"""Makes all threads reach every barrier together, and all lanes every warp op.

Where a collective op sits under a condition that threads may disagree on, the condition becomes a
*predicate*: every thread walks the path, other work is done only under the predicate, and the op
gets a neutral operand from the threads that should not be there. A loop runs while any thread is in
it.

On a target whose threads may not end early, a failed check clears the predicate in the same way.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Sequence

from gpukern.analysis.dependence import Dependences
from gpukern.analysis.effects import nested_effects
from gpukern.analysis.uniformity import Group, Patterns, classify, in_warp, whole_block
from gpukern.errors import Triple
from gpukern.ir import (
    TRUE,
    WARP_SIZE,
    Constant,
    Effect,
    Function,
    If,
    Loop,
    Op,
    Region,
    Statement,
    Value,
    constant,
    regions_of,
)
from gpukern.ir.ops import MATRICES, PURE, SHUFFLES, neutral
from gpukern.passes.counters import Stepper
from gpukern.passes.rewriter import Built, Rewriter
from gpukern.passes.shuffles import source_lane
from gpukern.signature import SMALL
from gpukern.structs import dataclass
from gpukern.types import BOOL, INT32, UINT32, Scalar

_Build = Callable[[], Sequence[Value]]
_FIRST = Constant(INT32, 0)


@dataclass(frozen=True)
class Convergence:
    """What a target needs to have converge."""

    block: Triple | None
    warps: Effect | None
    """The threads that must meet at a warp op: the block, the warp, or none in particular."""
    threads_may_end: bool
    unchanging: frozenset[Value] = frozenset()
    """The pointer parameters behind which no memory changes during the launch."""


def converge(function: Function, needs: Convergence) -> Function:
    """Shuffles must have been normalised and, if threads may not end, `index` ops expanded."""
    return _Converger(function, needs).run(function)


class _Converger(Rewriter):
    def __init__(self, function: Function, needs: Convergence) -> None:
        super().__init__()
        self.function, self.needs = function, needs
        self.effects = nested_effects(function.body)
        self.patterns = functools.cache(self.classify)
        self.has_barriers = any(
            self.scope(each) is Effect.BLOCK for each in function.body.statements
        )
        self.path: Value = TRUE  # whether the source has this thread here
        self.alive: Value = TRUE  # whether it has passed every check
        self.witnessed: tuple[Value, Value, Effect] | None = None

    @functools.cached_property
    def dependences(self) -> Dependences:
        return Dependences(self.function)

    def scope(self, statement: Statement) -> Effect | None:
        """The threads that must run the statement together."""
        effects = self.effects[statement]
        if Effect.BLOCK in effects:
            return Effect.BLOCK
        return self.needs.warps if Effect.WARP in effects else None

    def may_fail(self, statement: Statement) -> bool:
        """Whether the statement holds a check that must not end the thread."""
        soft = self.has_barriers and not self.needs.threads_may_end
        return soft and Effect.CHECK in self.effects[statement]

    # Uniformity

    def classify(self, scope: Effect, predicated: bool) -> Patterns:
        # Under a predicate the other threads skip loads and branches, so only arithmetic agrees.
        def reads_constant(op: Op) -> bool:
            origins = self.dependences.origins(op.operands[:1]) if op.name == "load" else None
            return not predicated and origins is not None and origins <= self.needs.unchanging

        if scope is Effect.BLOCK:
            return classify(self.function, whole_block(reads_constant, predicated))
        indices = in_warp(self.needs.block)
        group = Group(WARP_SIZE, indices, reads_constant, within_warp=True, merges_vary=predicated)
        return classify(self.function, group)

    def agree(self, statement: If | Loop, scope: Effect) -> bool:
        predicated = (self.path, self.alive) != (TRUE, TRUE) or self.may_fail(statement)
        return statement not in self.patterns(scope, predicated).divergent

    # Predicates

    def active(self) -> Value:
        return self.op("and", self.alive, self.path)

    def vote(self, condition: Value, scope: Effect) -> Value:
        if scope is Effect.BLOCK:
            return self.op("ne", self.op("barrier_count", condition), Constant(INT32, 0))
        return self.op("ne", self.op("ballot", condition), Constant(UINT32, 0))

    def blanks(self, olds: Iterable[Value]) -> list[Value]:
        """Values of the right types, for threads that will not use them."""
        return [
            constant(old.type, 0) if isinstance(old.type, Scalar) else self.some_pointer(old)
            for old in olds
        ]

    def some_pointer(self, old: Value) -> Value:
        origin = min(self.dependences.origins([old]), key=lambda value: value.name)
        allocate = self.dependences.ops.get(origin)
        if allocate is None:
            return origin
        return self.op("allocate", type=origin.type, attribute=allocate.allocation)

    def choose(self, condition: Value, then: _Build, otherwise: _Build) -> Sequence[Value]:
        """A real `if`, through which `alive` is passed."""
        before, after = self.alive, []

        def arm(build: _Build) -> list[Value]:
            self.alive = before
            results = build()
            after.append(self.alive)
            return [self.alive, *results]

        alive, *results = self.branch(condition, lambda: arm(then), lambda: arm(otherwise))
        self.alive = before if all(each is before for each in after) else alive
        return results

    def under(self, path: Value, build: _Build) -> Sequence[Value]:
        outer, self.path = self.path, path
        results = build()
        self.path = outer
        return results

    def if_any_active(self, scope: Effect, olds: Sequence[Value], build: _Build) -> Sequence[Value]:
        """Skips what no thread should run, as its conditions may then be anything."""
        state = self.path, self.alive, scope
        if (self.path, self.alive) == (TRUE, TRUE) or state == self.witnessed:
            return build()
        outer, self.witnessed = self.witnessed, state
        results = self.choose(self.vote(self.active(), scope), build, lambda: self.blanks(olds))
        self.witnessed = outer
        return results

    def if_active(self, olds: Sequence[Value], build: _Build) -> Sequence[Value]:
        """Builds code that holds no collective op, for the active threads alone."""

        def inside() -> Sequence[Value]:
            self.alive = TRUE
            return self.under(TRUE, build)

        return self.choose(self.active(), inside, lambda: self.blanks(olds))

    # Statements

    def splice(
        self, region: Region, old: Iterable[Value] = (), new: Iterable[Value] = ()
    ) -> tuple[Value, ...]:
        self.bind(old, new)
        waiting: list[Statement] = []
        defined: set[Value] = set()
        for statement in region.statements:
            if self.scope(statement) or self.may_fail(statement):
                self.flush(waiting)
                defined.clear()
                self.rewrite(statement)
            elif (self.path is TRUE and self.alive is TRUE) or (
                isinstance(statement, Op)
                and statement.name in PURE
                and defined.isdisjoint(statement.operands)
            ):
                self.rewrite(statement)
            else:
                waiting.append(statement)
                defined.update(statement.results)
        self.flush(waiting)
        return self.get_all(region.yields)

    def flush(self, waiting: list[Statement]) -> None:
        if waiting:
            olds, alive = tuple(value for each in waiting for value in each.results), self.alive
            region = Region(tuple(waiting), olds)
            self.bind(olds, self.if_active(olds, lambda: self.splice(region)))
            self.alive = alive
            waiting.clear()

    def visit_op(self, op: Op, operands: tuple[Value, ...]) -> Built:
        if self.may_fail(op):
            self.check(op, *operands)
            return None
        if not self.scope(op) or not operands or op.name == "mma":
            return self.copy(op, operands)
        active, value = self.active(), operands[0]
        if op.name in MATRICES:  # a load, for which an idle lane names the array's first row
            return self.copy(op, [value, self.op("select", active, operands[1], _FIRST)])
        if op.name in SHUFFLES:
            return self.shuffle(op, active, *operands)
        if value.type is BOOL:
            return self.copy(op, [self.op("and", active, value)])
        nothing = constant(value.scalar, neutral(op.name, value.scalar))
        return self.copy(op, [self.op("select", active, value, nothing)])

    def check(self, op: Op, condition: Value, *values: Value) -> None:
        fails = self.op("and", self.active(), self.op("not", condition))
        if op.attribute:
            self.branch(fails, lambda: self.effect("report", *values, attribute=op.attribute))
        self.alive = self.op("and", self.alive, self.op("not", fails))

    def shuffle(self, op: Op, active: Value, value: Value, operand: Value) -> Value:
        block = self.needs.block
        if active is TRUE and block is not None and math.prod(block) % WARP_SIZE == 0:
            return self.op(op.name, value, operand)
        if not isinstance(operand, Constant):
            operand = self.op("select", active, operand, Constant(INT32, 0))
        source = self.cast(source_lane(self, op.name, operand, block), UINT32)
        bit = self.op("and", self.op("shr", self.op("ballot", active), source), Constant(UINT32, 1))
        return self.op("select", self.cast(bit, BOOL), self.op(op.name, value, operand), value)

    def visit_if(self, statement: If) -> Sequence[Value]:
        scope, condition = self.scope(statement), self.get(statement.condition)
        if not scope and not self.may_fail(statement):
            return super().visit_if(statement)
        then, otherwise = (functools.partial(self.splice, arm) for arm in regions_of(statement))
        olds = statement.results
        if not scope:
            return self.if_active(olds, lambda: self.choose(condition, then, otherwise))
        if self.agree(statement, scope):
            return self.if_any_active(scope, olds, lambda: self.choose(condition, then, otherwise))
        arms = []
        conditions = condition, self.op("not", condition)
        for taken, arm in zip(conditions, regions_of(statement), strict=True):
            build: _Build = functools.partial(self.splice, arm)
            if scope is Effect.WARP and arm.statements:  # a ballot costs less than what it skips
                build = functools.partial(self.if_any_active, scope, olds, build)
            arms.append(self.under(self.op("and", self.path, taken), build))
        return [self.op("select", condition, *pair) for pair in zip(*arms, strict=True)]

    def visit_loop(self, loop: Loop) -> Sequence[Value]:
        scope = self.scope(loop)
        if not scope:
            if not self.may_fail(loop):
                return super().visit_loop(loop)
            return self.if_active(loop.results, lambda: self.voted_loop(loop, None))
        # Failed threads can sit out a loop of modest length; any other must notice when all have.
        is_modest = loop.rounds is not None and loop.rounds <= SMALL
        if self.agree(loop, scope) and (is_modest or not self.may_fail(loop)):
            return self.if_any_active(scope, loop.results, lambda: self.agreed_loop(loop))
        return self.voted_loop(loop, scope)

    def agreed_loop(self, loop: Loop) -> Sequence[Value]:
        if not self.may_fail(loop):
            return super().visit_loop(loop)

        def test(carried: Sequence[Value]) -> Value:
            self.alive = carried[0]
            return self.splice(loop.test, loop.carried, carried[1:])[0]

        def body(carried: Sequence[Value]) -> list[Value]:
            following = self.splice(loop.body)
            return [self.alive, *following]

        initial = [self.alive, *self.get_all(loop.initial)]
        self.alive, *results = self.loop(initial, test, body, self.copy_counter(loop), loop.rounds)
        return results

    def voted_loop(self, loop: Loop, scope: Effect | None) -> Sequence[Value]:
        """Runs the loop while any thread of the scope, or else this one, is alive and in it."""
        may_fail, path, entering = self.may_fail(loop), self.path, self.alive
        counter = self.copy_counter(loop)
        stepper = counter and Stepper(self, counter)
        counting = stepper.initial if stepper else []

        def test(state: Sequence[Value]) -> Value:
            [holds] = self.splice(loop.test, loop.carried, state[len(counting) :])
            return self.op("and", stepper.has_more(state), holds) if stepper else holds

        def advance(state: Sequence[Value]) -> Sequence[Value]:
            if not (stepper and loop.counter):
                return self.splice(loop.body)
            following = self.splice(loop.body, [loop.counter.index], state[:1])
            return [*stepper.advance(state), *following]

        def body(carried: Sequence[Value]) -> list[Value]:
            _, going, alive, *state = carried
            self.alive = alive if may_fail else entering
            self.path = self.op("and", path, going)
            going = self.op("and", going, test(state))
            self.path = self.op("and", path, going)
            if scope:
                more = self.vote(self.active(), scope)
                self.witnessed = self.path, self.alive, scope
            else:
                more = self.active()
            following = self.choose(more, lambda: advance(state), lambda: state)
            # A thread that has left keeps its values for after the loop.
            kept = [self.op("select", going, *pair) for pair in zip(following, state, strict=True)]
            return [more, going, self.alive, *kept]

        witnessed = self.witnessed
        initial = [TRUE, TRUE, entering, *counting, *self.get_all(loop.initial)]
        _, _, alive, *results = self.loop(
            initial, lambda carried: carried[0], body, rounds=loop.rounds
        )
        self.path, self.alive, self.witnessed = path, alive if may_fail else entering, witnessed
        return results[len(counting) :]
