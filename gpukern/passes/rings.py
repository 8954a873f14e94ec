"""Unrolls a loop that takes turns among a few buffers, so that `k % 3` becomes a constant."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence

from gpukern.analysis.dependence import Dependences
from gpukern.ir import (
    TRUE,
    Arithmetic,
    Constant,
    Counter,
    Kernel,
    Loop,
    Op,
    Statement,
    Value,
    walk,
    walk_ops,
)
from gpukern.passes.editing import edit
from gpukern.passes.rewriter import Built, Rewriter
from gpukern.signature import SMALL
from gpukern.types import INT32

_LONGEST_RING = 4
_MOST_STATEMENTS = 300


def unroll_rings(kernel: Kernel) -> Kernel:
    if not any(op.name == "urem" for op in walk_ops(kernel.body)):
        return kernel
    dependences = Dependences(kernel.function)

    def replace(loop: Statement) -> list[Statement] | None:
        if not isinstance(loop, Loop) or not (counter := loop.counter) or not _is_plain(loop):
            return None
        turns = {
            op: turn for op in walk_ops(loop.body) if (turn := _turn(op, counter, dependences))
        }
        lengths = {length for _, length in turns.values()}
        if len(lengths) != 1 or max(lengths) * len([*walk(loop.body)]) > _MOST_STATEMENTS:
            return None
        return _Unroller(turns).unroll(loop, counter, *lengths)

    return edit(kernel, replace)


def _is_plain(loop: Loop) -> bool:
    """Whether it counts up by one from a constant, and ends far from where an int32 wraps."""
    match loop:
        case Loop(Counter(start=Constant(value=start) as first, step=Constant(value=1))):
            is_short = loop.rounds is not None and start + loop.rounds <= 2 * SMALL
            return first.type is INT32 and is_short and loop.test.yields[0] == TRUE
    return False


def _turn(op: Op, counter: Counter, dependences: Dependences) -> tuple[int, int] | None:
    """For `(index + shift) % length`, the shift and the length."""
    match op:
        case Op("urem", (value, Constant(value=length))) if 2 <= length <= _LONGEST_RING:
            match dependences.ops.get(value):
                case Op("add", (counter.index, Constant(value=shift)), _, Arithmetic.NO_WRAP):
                    return shift, length
            return (0, length) if value is counter.index else None
    return None


class _Unroller(Rewriter):
    def __init__(self, turns: dict[Op, tuple[int, int]]) -> None:
        super().__init__()
        self.turns = turns
        self.phase = 0
        """The index of the round being built, modulo the ring's length."""

    def visit_op(self, op: Op, operands: tuple[Value, ...]) -> Built:
        if op not in self.turns:
            return self.copy(op, operands)
        shift, length = self.turns[op]
        return Constant(op.value.scalar, (self.phase + shift) % length)

    def unroll(self, loop: Loop, counter: Counter, length: int) -> list[Statement]:
        """Each round but the first of a group tests for itself whether it is past the end."""
        start = counter.start
        assert isinstance(start, Constant)
        first, self.span = Value(INT32, counter.index.name), loop.span

        def rounds(number: int, state: Sequence[Value]) -> Sequence[Value]:
            if number == length:
                return state
            index = self.op("add", first, Constant(INT32, number), attribute=Arithmetic.NO_WRAP)

            def one() -> Sequence[Value]:
                self.phase = start.value + number
                following = self.splice(loop.body, (counter.index, *loop.carried), (index, *state))
                return rounds(number + 1, following)

            is_inside = self.op("lt", index, counter.stop) if number else TRUE
            return self.branch(is_inside, one, lambda: state)

        groups = Counter(first, start, counter.stop, Constant(INT32, length), direction=1)
        self.loop(loop.initial, lambda _: TRUE, functools.partial(rounds, 0), groups)
        [unrolled] = self.statements
        return [dataclasses.replace(unrolled, results=loop.results)]
