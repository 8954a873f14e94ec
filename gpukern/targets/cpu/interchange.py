"""Turns a grid-stride loop inside out, so that all threads take each round before any the next.

A gang left to itself would touch a cache line or two, then leap a whole grid ahead. With a barrier
in the loop, each round becomes a sweep through adjacent memory.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple

from gpukern.analysis.dependence import Dependences
from gpukern.analysis.uniformity import VARYING, Group, Pattern, classify
from gpukern.ir import (
    ZERO,
    Arithmetic,
    Constant,
    Effect,
    Kernel,
    Loop,
    Op,
    Parameter,
    Value,
    walk_ops,
)
from gpukern.ir.ops import EFFECTS, PURE
from gpukern.lowering.memory import space_of
from gpukern.passes.dead_code import remove_dead_code
from gpukern.passes.rewriter import Rewriter
from gpukern.types import INT32, INT64, Space

_MAX_PARTS = 32


class _Stride(NamedTuple):
    """`carried[position]` runs through `range(sum(offsets) + threadIdx.x, stop, step)`."""

    position: int
    offsets: Sequence[Value]
    stop: Value
    step: Value


def interchange(kernel: Kernel) -> Kernel:
    """Gives the same kernel if it has no such loop."""
    loops = [each for each in kernel.function.body.statements if isinstance(each, Loop)]
    if not loops or kernel.spins or any(x.space is Space.PRIVATE for x in kernel.allocations):
        return kernel
    finder = _Finder(kernel)
    strides = {loop: found for loop in loops if (found := finder.stride(loop))}
    if not strides:
        return kernel
    function = _Interchanger(strides, finder.dependences).run(kernel.function)
    return dataclasses.replace(kernel, function=remove_dead_code(function))


class _Finder:
    def __init__(self, kernel: Kernel) -> None:
        self.function = kernel.function
        self.dependences = Dependences(kernel.function)
        self.ops = self.dependences.ops

    def stride(self, loop: Loop) -> _Stride | None:
        test = self.ops.get(loop.test.yields[0])
        if test is None or test.name != "lt" or test.operands[0] not in loop.carried:
            return None
        index, stop = test.operands
        position = loop.carried.index(index)
        steps = self.terms(loop.body.yields[position], "add", index)
        offsets = self.terms(loop.initial[position], "add", *self.thread_indices)
        if index.type is not INT32 or offsets is None or steps is None or len(steps) != 1:
            return None
        is_plain = all(
            isinstance(each, Op) and each.name in PURE for each in loop.test.statements
        ) and all(EFFECTS[op.name] is not Effect.BLOCK for op in walk_ops(loop.body))
        if (
            is_plain
            and all(map(self.is_common, (*offsets, stop)))
            and self.spans_grid(steps[0])
            and not self.is_used(loop.results[position])
            and self.streams(loop, index)
        ):
            return _Stride(position, offsets, stop, steps[0])
        return None

    @functools.cached_property
    def thread_indices(self) -> list[Value]:
        return [x for x, op in self.ops.items() if (op.name, op.attribute) == ("thread_index", 0)]

    def parts(self, value: Value, name: str) -> list[Value]:
        """The terms of a sum, or the factors of a product, that cannot have wrapped."""
        found: list[Value] = []
        pending = [value]
        while pending and len(found) + len(pending) < _MAX_PARTS:
            op = self.ops.get(part := pending.pop())
            if op and (op.name, op.attribute) == (name, Arithmetic.NO_WRAP):
                pending += reversed(op.operands)
            else:
                found.append(part)
        return [value] if pending else found

    def terms(self, value: Value, name: str, *wanted: Value) -> list[Value] | None:
        """The other parts of a value, if exactly one is among those wanted."""
        parts = self.parts(value, name)
        others = [part for part in parts if part not in wanted]
        return others if len(others) == len(parts) - 1 else None

    def is_common(self, value: Value) -> bool:
        """Whether a value is arithmetic on what all of a block's threads share."""
        return all(
            isinstance(each, Constant | Parameter)
            or ((op := self.ops.get(each)) and op.name in PURE and op.name != "thread_index")
            for each in self.dependences.behind([value])
        )

    def spans_grid(self, step: Value) -> bool:
        """Whether a step is a positive multiple of the number of blocks."""
        factors = [
            x for x in self.parts(step, "mul") if not (isinstance(x, Constant) and x.value > 0)
        ]
        names = {op.name if (op := self.ops.get(factor)) else None for factor in factors}
        return names - {"block_dim"} == {"grid_dim"}

    def is_used(self, value: Value) -> bool:
        return any(value in inputs for inputs in self.dependences.inputs.values()) or any(
            value in op.operands for op in walk_ops(self.function.body)
        )

    def streams(self, loop: Loop, index: Value) -> bool:
        """Whether the loop walks through global memory in step with its index."""
        group = Group(0, (Pattern(1), VARYING, VARYING), lambda op: True, active_only=True)
        patterns = classify(self.function, group)
        return any(
            op.name in ("load", "store")
            and space_of(op) is Space.GLOBAL
            and patterns[op.operands[1]].step
            and index in self.dependences.behind(op.operands[1:2])
            for op in walk_ops(loop.body)
        )


class _Interchanger(Rewriter):
    def __init__(self, strides: dict[Loop, _Stride], dependences: Dependences) -> None:
        super().__init__()
        self.strides, self.dependences = strides, dependences

    def wide(self, value: Value) -> Value:
        """A common value in 64 bits. It is built anew, as the loop may be what defined it."""
        needed = self.dependences.behind([value])
        rebuilt: dict[Value, Value] = {}
        for old, op in self.dependences.ops.items():
            if old in needed:
                operands = (rebuilt.get(x, x) for x in op.operands)
                rebuilt[old] = self.op(op.name, *operands, type=old.type, attribute=op.attribute)
        return self.cast(rebuilt.get(value, value), INT64)

    def visit_loop(self, loop: Loop) -> Sequence[Value]:
        if loop not in self.strides:
            return super().visit_loop(loop)
        position, offsets, *ends = self.strides[loop]
        stop, step = map(self.wide, ends)

        def with_index(values: Sequence[Value], index: Value) -> list[Value]:
            return [*values[:position], index, *values[position + 1 :]]

        # In the place of each thread's index, the loop carries that of the first.
        def body(carried: Sequence[Value]) -> list[Value]:
            first = carried[position]
            self.effect("barrier")
            thread = self.op("thread_index", type=INT32, attribute=0)
            left = self.op("sub", stop, first)
            left = self.op("minimum", left, Constant(INT64, INT32.limits[1]))

            def take_round() -> list[Value]:
                index = self.op("add", self.cast(first, INT32), thread)
                self.splice(loop.test, loop.carried, with_index(carried, index))
                return with_index(self.splice(loop.body), first)

            has_work = self.op("lt", thread, self.cast(left, INT32))
            following = self.branch(has_work, take_round, lambda: carried)
            return with_index(following, self.op("add", first, step))

        first: Value = ZERO
        for offset in offsets:
            first = self.op("add", first, self.wide(offset))
        return self.loop(
            with_index(self.get_all(loop.initial), first),
            lambda carried: self.op("lt", carried[position], stop),
            body,
            rounds=loop.rounds,
        )
