"""Takes the exits out of small loops that only read, so that a GPU can overlap their rounds.

Such a loop first runs in a form in which a round that would fail a check, or wrap an index that it
has loaded, is only skipped and noted. Tests of the counter itself are made once, beforehand. If
anything was noted, the loop runs again as it was written, and wraps or raises as it should.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

from gpukern.analysis.alignment import Addresses
from gpukern.analysis.dependence import Dependences
from gpukern.ir import (
    FALSE,
    TRUE,
    Constant,
    Counter,
    Function,
    If,
    Loop,
    Op,
    Region,
    Statement,
    Value,
    constant,
    walk,
    walk_ops,
)
from gpukern.ir.ops import PURE
from gpukern.passes.editing import edit
from gpukern.passes.indices import is_in_range, wrap_index
from gpukern.passes.rewriter import Rewriter
from gpukern.types import INT32, INT64, Scalar

_CHECKS = ("check", "index")
_MOST_STATEMENTS = 100
_FEW_ROUNDS = 1 << 16
_GREATEST = Constant(INT64, INT32.limits[1])


def defer_checks(function: Function) -> Function:
    if not any(map(_only_reads, walk(function.body))):
        return function
    dependences, addresses = Dependences(function), Addresses(function)

    def replace(loop: Statement) -> list[Statement] | None:
        if not isinstance(loop, Loop) or not loop.counter or not _only_reads(loop):
            return None
        builder = _Optimist(loop, loop.counter, dependences)
        return builder.build() if builder.is_useful(addresses) else None

    return edit(function, replace)


def _only_reads(loop: Statement) -> bool:
    if not isinstance(loop, Loop) or not loop.counter or loop.test.yields[0] != TRUE:
        return False
    inside = list(walk(loop.body))
    values = (*loop.carried, *(x for each in inside if isinstance(each, If) for x in each.results))
    return (
        loop.counter.index.type is INT32
        and len(inside) <= _MOST_STATEMENTS
        and all(isinstance(value.type, Scalar) for value in values)
        and not any(isinstance(each, Loop) for each in inside)
        and all(op.name in PURE or op.name in ("load", *_CHECKS) for op in walk_ops(loop.body))
    )


def _has_check(statement: Statement) -> bool:
    return any(op.name in _CHECKS for op in walk_ops(Region((statement,))))


class _Optimist(Rewriter):
    def __init__(self, loop: Loop, counter: Counter, dependences: Dependences) -> None:
        super().__init__()
        self.original, self.counter, self.dependences = loop, counter, dependences
        self.inner = {x for each in walk(Region((loop,))) for x in each.results}
        self.inner |= {counter.index, *loop.carried}
        self.hoisted: dict[Statement, Value | None] = {}
        """The tests of the counter, each with the bound that it needs besides zero."""
        for op in walk_ops(loop.body) if counter.direction > 0 else ():
            self.find_bound(op)

    def source(self, value: Value) -> Value:
        """Behind the casts that keep any number from 0 to the greatest int32."""
        while (op := self.dependences.ops.get(value)) and op.name in ("cast", "widen"):
            if not all(x.scalar.is_integer and x.scalar.bits >= 32 for x in (value, *op.operands)):
                break
            value = op.operands[0]
        return value

    def find_bound(self, op: Op) -> None:
        test = self.dependences.defined_by(op.operands[0], "lt") if op.name == "check" else op
        if test and test.name in ("index", "lt"):
            tested, bound = map(self.source, test.operands)
            if tested is self.counter.index and bound not in self.inner:
                if op.name != "lt":
                    self.hoisted[op] = bound
                elif isinstance(bound, Constant) and bound.value == 0:
                    self.hoisted[op] = None

    def is_useful(self, addresses: Addresses) -> bool:
        """A loop that has failed runs on to its end, so an array's length must bound its rounds."""
        rounds, statements = self.original.rounds, self.original.body.statements
        if not any(map(_has_check, statements)):
            return bool(self.hoisted)
        if rounds is not None and rounds <= _FEW_ROUNDS:
            return True
        for each in statements:
            if isinstance(each, Op) and each.name == "load":
                if addresses.step(each, self.counter.index):
                    return True
            elif _has_check(each):
                return self.hoisted.get(each) is not None
        return False

    def build(self) -> list[Statement]:
        loop = self.original
        self.span = loop.span
        is_done, *state = self.branch(self.may_try(), self.attempt, lambda: [FALSE, *loop.initial])
        arms = Region((), tuple(state)), self.region(lambda: self.visit_loop(loop))
        return [*self.statements, If(is_done, *arms, loop.results, loop.span)]

    def may_try(self) -> Value:
        tests = [self.op("le", Constant(INT32, 0), self.counter.start)] if self.hoisted else []
        for bound in dict.fromkeys(filter(None, self.hoisted.values())):
            stop, limit = self.cast(self.counter.stop, INT64), self.cast(bound, INT64)
            tests += self.op("le", stop, limit), self.op("le", limit, _GREATEST)
        return functools.reduce(functools.partial(self.op, "and"), tests) if tests else TRUE

    def attempt(self) -> Sequence[Value]:
        """Gives whether no round was skipped, and then the loop's results."""
        loop = self.original

        def body(carried: Sequence[Value]) -> list[Value]:
            self.bind(loop.carried, carried[1:])
            passed, *state = self.until_failure(loop.body.statements, loop.body, carried[1:])
            return [self.op("and", carried[0], passed), *state]

        initial = [TRUE, *loop.initial]
        return self.loop(initial, lambda _: TRUE, body, self.copy_counter(loop), loop.rounds)

    def until_failure(
        self, statements: Sequence[Statement], region: Region, otherwise: Sequence[Value]
    ) -> Sequence[Value]:
        """Builds the rest of a region. Gives whether all passed, and its yields or `otherwise`."""
        for position, statement in enumerate(statements):
            if (passes := self.passes(statement)) is not TRUE:
                rest = statements[position + 1 :], region, otherwise
                then = functools.partial(self.until_failure, *rest)
                return self.branch(passes, then, lambda: [FALSE, *otherwise])
        return [TRUE, *self.get_all(region.yields)]

    def passes(self, statement: Statement) -> Value:
        """Builds a statement without its checks, and gives whether they would have passed."""
        self.span = statement.span
        match statement:
            case Op("lt") if statement in self.hoisted:
                self.values[statement.value] = FALSE
            case Op("check", (condition, *_)):
                return TRUE if statement in self.hoisted else self.get(condition)
            case Op("index"):
                return self.index(statement, *self.get_all(statement.operands))
            case If(condition, then, otherwise, results) if _has_check(statement):
                blanks = [constant(result.scalar, 0) for result in results]
                arms = (
                    functools.partial(self.until_failure, arm.statements, arm, blanks)
                    for arm in (then, otherwise)
                )
                passed, *values = self.branch(self.get(condition), *arms)
                self.bind(results, values)
                return passed
            case _:
                self.rewrite(statement)
        return TRUE

    def index(self, op: Op, written: Value, extent: Value) -> Value:
        """An index that is computed, as `-1 - k` is, may well be negative in every round."""
        source = self.dependences.ops.get(self.source(op.operands[0]))
        is_plain = op in self.hoisted or (source is not None and source.name == "load")
        if written.scalar.bits > extent.scalar.bits:
            extent = self.cast(extent, INT64)
        index = self.cast(written, extent.scalar) if is_plain else wrap_index(self, written, extent)
        self.values[op.value] = self.cast(index, op.value.scalar)
        return TRUE if op in self.hoisted else is_in_range(self, index, extent, extent.scalar)
