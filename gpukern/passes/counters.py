"""Gives counting `while` loops a counter and, for code generation, takes all counters away."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from gpukern.analysis.dependence import Dependences
from gpukern.analysis.induction import changing_values, induction_steps
from gpukern.ir import (
    ONE,
    TRUE,
    ZERO,
    Arithmetic,
    Builder,
    Constant,
    Counter,
    Function,
    Loop,
    Op,
    Region,
    Statement,
    Value,
    walk,
)
from gpukern.ir.ops import PURE
from gpukern.passes.editing import Subject, edit
from gpukern.types import INT32, INT64, UINT64


def add_counters(function: Function) -> Function:
    """Turns `while i < stop: ...; i += step` into `for i in range(i, stop, step)`."""
    if not any(isinstance(each, Loop) and not each.counter for each in walk(function.body)):
        return function
    dependences = Dependences(function)

    def replace(loop: Statement) -> list[Statement] | None:
        if not isinstance(loop, Loop) or not (counter := _find_counter(loop, dependences)):
            return None
        position = loop.carried.index(counter.index)

        def others(values: tuple[Value, ...]) -> tuple[Value, ...]:
            return values[:position] + values[position + 1 :]

        bounds = dependences.behind([counter.stop, counter.step], lambda x: x in dependences.ops)
        inside = (*loop.test.statements, *loop.body.statements)
        hoisted = [each for each in inside if not bounds.isdisjoint(each.results)]
        rest = tuple(each for each in loop.body.statements if each not in hoisted)
        counted = dataclasses.replace(
            loop,
            counter=counter,
            initial=others(loop.initial),
            carried=others(loop.carried),
            test=Region((), (TRUE,)),
            body=Region(rest, others(loop.body.yields)),
            results=others(loop.results),
        )
        return [*hoisted, counted]

    return edit(function, replace)


def _find_counter(loop: Loop, dependences: Dependences) -> Counter | None:
    test = dependences.defined_by(loop.test.yields[0], "lt")
    is_pure = all(isinstance(each, Op) and each.name in PURE for each in loop.test.statements)
    if loop.counter or not test or not is_pure or test.operands[0].type not in (INT32, INT64):
        return None
    index, stop = test.operands
    step = induction_steps(loop, dependences).get(index)
    if step is None or stop in changing_values(loop) or not _is_positive(step, dependences):
        return None
    position = loop.carried.index(index)
    addition = dependences.ops[loop.body.yields[position]]
    cannot_wrap = addition.attribute is Arithmetic.NO_WRAP or step == Constant(step.scalar, 1)
    if not cannot_wrap or dependences.is_used(loop.results[position]):
        return None
    return Counter(index, loop.initial[position], stop, step, direction=1)


def _is_positive(value: Value, dependences: Dependences) -> bool:
    """Whether a value is an exact product of positive constants and the launch's sizes."""

    def is_factor(part: Value) -> bool:
        if isinstance(part, Constant):
            return bool(part.value > 0)
        match dependences.ops.get(part):
            case Op("grid_dim" | "block_dim") | Op("mul", attribute=Arithmetic.NO_WRAP):
                return True
        return False

    return all(map(is_factor, dependences.behind([value])))


class Stepper:
    """Builds what a counter does, out of carried values: its *state*.

    That is the index and, unless comparing it with the end will do, the number of rounds left.
    """

    def __init__(self, builder: Builder, counter: Counter) -> None:
        self.builder, self.counter = builder, counter
        self.initial = [counter.start] if counter.direction else [counter.start, self._length()]

    def has_more(self, state: Sequence[Value]) -> Value:
        if self.counter.direction > 0:
            return self.builder.op("lt", state[0], self.counter.stop)
        if self.counter.direction < 0:
            return self.builder.op("lt", self.counter.stop, state[0])
        return self.builder.op("ne", state[1], Constant(UINT64, 0))

    def advance(self, state: Sequence[Value]) -> list[Value]:
        op, step = self.builder.op, self.counter.step
        if not self.counter.direction:
            return [op("add", state[0], step), op("sub", state[1], Constant(UINT64, 1))]
        attribute = Arithmetic.NO_WRAP if step.type is INT32 else None
        return [op("add", state[0], step, attribute=attribute)]

    def _length(self) -> Value:
        """`len(range(start, stop, step))`, in uint64 so that it cannot overflow."""
        op, cast, counter = self.builder.op, self.builder.cast, self.counter
        is_up = op("lt", ZERO, counter.step)
        low = op("select", is_up, counter.start, counter.stop)
        high = op("select", is_up, counter.stop, counter.start)
        gaps = cast(op("sub", op("sub", high, low), ONE), UINT64)
        stride = cast(op("abs", counter.step), UINT64)
        length = op("add", op("floordiv", gaps, stride), Constant(UINT64, 1))
        return op("select", op("lt", low, high), length, Constant(UINT64, 0))


def expand_counters(subject: Subject) -> Subject:
    """Turns every `for` into a `while`."""

    def replace(loop: Statement) -> list[Statement] | None:
        if not isinstance(loop, Loop) or not loop.counter:
            return None
        builder = Builder(loop.span)
        stepper = Stepper(builder, loop.counter)
        state = [loop.counter.index, *(Value(each.type) for each in stepper.initial[1:])]

        def test() -> list[Value]:
            builder.statements += loop.test.statements
            return [builder.op("and", stepper.has_more(state), loop.test.yields[0])]

        def body() -> list[Value]:
            builder.statements += loop.body.statements
            return [*stepper.advance(state), *loop.body.yields]

        uncounted = dataclasses.replace(
            loop,
            counter=None,
            initial=(*stepper.initial, *loop.initial),
            carried=(*state, *loop.carried),
            test=builder.region(test),
            body=builder.region(body),
            results=(*(Value(each.type) for each in state), *loop.results),
        )
        return [*builder.statements, uncounted]

    return edit(subject, replace)
