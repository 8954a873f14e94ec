"""The walk that most passes share: it copies a function, and a subclass changes some of it."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Container, Iterable, Sequence

from gpukern.ir import (
    Builder,
    Call,
    Counter,
    Function,
    If,
    Kernel,
    Loop,
    Op,
    Region,
    Statement,
    Value,
)
from gpukern.passes.editing import Subject

Built = Value | tuple[Value, ...] | None
"""What stands for an op's one result, for its several, or for none."""


class Rewriter(Builder):
    """Each `visit` builds the replacement of a statement, and gives those of its results."""

    def __init__(self) -> None:
        super().__init__()
        self.values: dict[Value, Value] = {}

    def run(self, subject: Subject) -> Subject:
        if isinstance(subject, Kernel):
            return dataclasses.replace(subject, function=self.run(subject.function))
        self.span = subject.span
        return dataclasses.replace(subject, body=self.region(lambda: self.visit_function(subject)))

    def visit_function(self, function: Function) -> Sequence[Value]:
        return self.splice(function.body)

    def get(self, value: Value) -> Value:
        return self.values.get(value, value)

    def get_all(self, values: Sequence[Value]) -> tuple[Value, ...]:
        return tuple(map(self.values.get, values, values))

    def bind(self, old: Iterable[Value], new: Iterable[Value]) -> None:
        self.values.update(zip(old, new, strict=True))

    def splice(
        self, region: Region, old: Iterable[Value] = (), new: Iterable[Value] = ()
    ) -> tuple[Value, ...]:
        """Builds a region here, with `new` standing for `old`, and gives its yields."""
        self.bind(old, new)
        for statement in region.statements:
            self.rewrite(statement)
        return self.get_all(region.yields)

    def rewrite(self, statement: Statement) -> None:
        self.span = statement.span
        if isinstance(statement, Op):
            built = self.visit_op(statement, self.get_all(statement.operands))
            if isinstance(built, Value):
                self.values[statement.results[0]] = built
            elif built:
                self.bind(statement.results, built)
        elif isinstance(statement, If):
            self.bind(statement.results, self.visit_if(statement))
        elif isinstance(statement, Loop):
            self.bind(statement.results, self.visit_loop(statement))
        else:
            self.bind(statement.results, self.visit_call(statement))

    def visit_op(self, op: Op, operands: tuple[Value, ...]) -> Built:
        return self.copy(op, operands)

    def copy(self, op: Op, operands: Sequence[Value]) -> Built:
        match op.results:
            case [old]:
                new = self.op(op.name, *operands, type=old.type, attribute=op.attribute)
                new.name = new.name or old.name
                return new
            case []:
                self.effect(op.name, *operands, attribute=op.attribute)
                return None
        types = [result.type for result in op.results]
        return self.several(op.name, *operands, types=types, attribute=op.attribute)

    def visit_if(self, statement: If) -> Sequence[Value]:
        return self.branch(
            self.get(statement.condition),
            lambda: self.yielded(statement.then, statement.results),
            lambda: self.yielded(statement.otherwise, statement.results),
            is_likely=statement.is_likely,
        )

    def visit_loop(self, loop: Loop) -> Sequence[Value]:
        return self.loop(
            self.entering(loop),
            lambda carried: self.splice(loop.test, loop.carried, carried)[0],
            lambda carried: self.yielded(loop.body, loop.carried),
            self.copy_counter(loop),
            loop.rounds,
        )

    def yielded(self, region: Region, receivers: Sequence[Value]) -> Sequence[Value]:
        """Builds a region, and gives its yields in the form that the new `receivers` will have."""
        return self.splice(region)

    def entering(self, loop: Loop) -> Sequence[Value]:
        """A loop's initial values, in the form that the new loop carries."""
        return self.get_all(loop.initial)

    def copy_counter(self, loop: Loop) -> Counter | None:
        if (old := loop.counter) is None:
            return None
        index = self.values[old.index] = Value(old.index.type, old.index.name)
        start, stop, step = self.get_all((old.start, old.stop, old.step))
        return Counter(index, start, stop, step, old.direction)

    def visit_call(self, call: Call) -> Sequence[Value]:
        return self.splice(call.callee.body, call.callee.parameters, self.get_all(call.operands))


def rewrite_ops(subject: Subject, names: Container[str], replace: Callable[..., Built]) -> Subject:
    """Rewrites only the named ops, each by `replace(rewriter, op, *new_operands)`."""

    class OpRewriter(Rewriter):
        def visit_op(self, op: Op, operands: tuple[Value, ...]) -> Built:
            return replace(self, op, *operands) if op.name in names else self.copy(op, operands)

    return OpRewriter().run(subject)
