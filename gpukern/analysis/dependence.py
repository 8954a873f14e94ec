"""Def-use chains: what defines each value, what uses it, and what it is computed from."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable

from gpukern.ir import Function, If, Loop, Op, Statement, Value, uses_of, walk
from gpukern.types import Scalar


class Dependences:
    def __init__(self, function: Function) -> None:
        self.body = function.body
        self.inputs: dict[Value, tuple[Value, ...]] = {}
        """Each value's operands, and the conditions that choose between them."""
        self.ops: dict[Value, Op] = {}
        """The op that defines a value, unless that is an `if` or a loop."""
        for statement in walk(function.body):
            match statement:
                case Op(_, operands, results):
                    for result in results:
                        self.inputs[result] = operands
                        self.ops[result] = statement
                case If(condition, then, otherwise, results):
                    for result, *arms in zip(results, then.yields, otherwise.yields, strict=True):
                        self.inputs[result] = (condition, *arms)
                case Loop():
                    self._add_loop(statement)

    def _add_loop(self, loop: Loop) -> None:
        control = controls(loop)
        if loop.counter:
            self.inputs[loop.counter.index] = control[1:]
        rows = zip(loop.carried, loop.initial, loop.body.yields, loop.results, strict=True)
        for carried, first, following, result in rows:
            self.inputs[carried] = (first, following)
            self.inputs[result] = (carried, *control)

    @functools.cached_property
    def users(self) -> dict[Value, list[Statement]]:
        """The statements that take a value as an operand, or whose regions yield it."""
        users = defaultdict(list)
        for statement in walk(self.body):
            for value in uses_of(statement):
                users[value].append(statement)
        return users

    def is_used(self, value: Value) -> bool:
        return bool(self.users.get(value)) or value in self.body.yields

    def defined_by(self, value: Value, name: str) -> Op | None:
        """The op that defines a value, if it has this name."""
        op = self.ops.get(value)
        return op if op and op.name == name else None

    def behind(
        self, values: Iterable[Value], follow: Callable[[Value], bool] | None = None
    ) -> set[Value]:
        """The values and all that they depend on, through those that `follow` accepts."""
        found = set()
        pending = list(values)
        while pending:
            value = pending.pop()
            if value not in found and (follow is None or follow(value)):
                found.add(value)
                pending += self.inputs.get(value, ())
        return found

    def origins(self, arrays: Iterable[Value]) -> set[Value]:
        """The parameters and allocations that these arrays or pointers may refer to."""
        reached = self.behind(arrays, lambda value: not isinstance(value.type, Scalar))
        return {value for value in reached if not self.inputs.get(value)}


def controls(statement: If | Loop) -> tuple[Value, ...]:
    """The values that decide which of a statement's regions run."""
    if isinstance(statement, If):
        return (statement.condition,)
    counter = statement.counter
    bounds = (counter.start, counter.stop, counter.step) if counter else ()
    return (*statement.test.yields, *bounds)
