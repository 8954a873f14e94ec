"""Lets a thread out of a loop that waits on what a failed thread will never write."""

from __future__ import annotations

from collections.abc import Sequence

from gpukern.analysis.dependence import Dependences, controls
from gpukern.analysis.effects import written_origins
from gpukern.ir import OPS, Constant, Effect, Function, Loop, Op, Value, walk
from gpukern.passes.rewriter import Rewriter
from gpukern.types import UINT32, Pointer, Space

_PERIOD = 1024  # rounds between looks at the mailbox, which is slow to read
_LONG = 1 << 32


def poll_mailbox(function: Function) -> Function:
    loops = [
        statement
        for statement in walk(function.body)
        if isinstance(statement, Loop) and (statement.rounds is None or statement.rounds > _LONG)
    ]
    if not loops:
        return function
    dependences = Dependences(function)
    written = written_origins(function, dependences)

    def may_depend_on_other_threads(op: Op) -> bool:
        if op.name != "load":
            return OPS[op.name].effect not in (Effect.PURE, Effect.CHECK)
        if op.operands[0].type == Pointer(Space.PRIVATE):
            return False
        return not written.isdisjoint(dependences.origins(op.operands[:1]))

    def waits(loop: Loop) -> bool:
        deciding = (dependences.ops.get(value) for value in dependences.behind(controls(loop)))
        return any(op is not None and may_depend_on_other_threads(op) for op in deciding)

    waiting = set(filter(waits, loops))
    return _Poller(waiting).run(function) if waiting else function


class _Poller(Rewriter):
    def __init__(self, waiting: set[Loop]) -> None:
        super().__init__()
        self.waiting = waiting

    def visit_loop(self, loop: Loop) -> Sequence[Value]:
        if loop not in self.waiting:
            return super().visit_loop(loop)

        def body(carried: Sequence[Value]) -> list[Value]:
            count = self.op("add", carried[0], Constant(UINT32, 1))
            phase = self.op("and", count, Constant(UINT32, _PERIOD - 1))
            self.branch(
                self.op("eq", phase, Constant(UINT32, 0)),
                lambda: self.effect("check", self.op("not", self.op("failed"))),
            )
            return [count, *self.splice(loop.body)]

        return self.loop(
            [Constant(UINT32, 0), *self.get_all(loop.initial)],
            lambda carried: self.splice(loop.test, loop.carried, carried[1:])[0],
            body,
            self.copy_counter(loop),
            loop.rounds,
        )[1:]
