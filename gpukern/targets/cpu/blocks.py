"""Writes the function that runs a range of blocks, each through the steps of the schedule."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from gpukern.ir import Op, Value
from gpukern.lowering import mailbox
from gpukern.lowering.control import emit_if, emit_loop, emit_range
from gpukern.lowering.emitter import Rule, emit_region
from gpukern.lowering.memory import memory_rules
from gpukern.lowering.model import DataModel
from gpukern.lowering.scalars import SCALAR_RULES
from gpukern.lowering.text import Operand
from gpukern.targets.cpu.exits import EXIT
from gpukern.targets.cpu.schedule import Branch, Repeat, Schedule, Step, Sweep
from gpukern.targets.cpu.storage import Storage
from gpukern.targets.cpu.sweeps import Sweeper
from gpukern.targets.cpu.vectorize import Vectorizer
from gpukern.types import Space

MODEL = DataModel(dict.fromkeys(Space, 0))


class BlockRunner:
    def __init__(self, vectorizer: Vectorizer, storage: Storage, sizes: Sequence[Operand]) -> None:
        """`sizes` are those of the grid and of a block."""
        self.vectorizer, self.gang, self.body = vectorizer, vectorizer.gang, vectorizer.body
        self.positions = vectorizer.positions
        self.sweeper = Sweeper(vectorizer, storage, sizes[3:])
        for axis in range(3):
            self.positions["grid_dim", axis] = sizes[axis]
            self.positions["block_dim", axis] = sizes[3 + axis]

    def emit(self, schedule: Schedule, first: Operand, end: Operand) -> None:
        """Runs the blocks numbered from `first` up to `end`, a row of the grid at a time."""
        body = self.body
        width, height = self.positions["grid_dim", 0], self.positions["grid_dim", 1]

        def row(state: list[Operand]) -> list[Operand]:
            left, number = (body.binary(opcode, state[0], width) for opcode in ("urem", "udiv"))
            self.positions["block_index", 1] = body.binary("urem", number, height)
            self.positions["block_index", 2] = body.binary("udiv", number, height)
            base = body.binary("sub", state[0], left)
            right = body.intrinsic("umin", body.binary("sub", end, base), width)
            self.row(schedule, left, right)
            return [body.binary("add", base, right)]

        emit_loop(body, [first], lambda state: body.compare("ult", state[0], end), row)
        body.jump(EXIT)
        if failures := self.vectorizer.exits.failures:
            body.start("failure")
            words = body.merge(failures)
            self.report(self.launch_position(words[:6]), words[6:])
            body.jump(EXIT)
        body.start(EXIT)
        body.do("ret void")

    def report(self, position: Sequence[Operand], description: Sequence[Operand]) -> None:
        """Fills the mailbox for the one thread at `position`."""
        rules: dict[str, Rule] = {
            **SCALAR_RULES,
            **memory_rules(MODEL),
            "block_index": lambda body, op: position[op.axis],
            "thread_index": lambda body, op: position[3 + op.axis],
        }
        function = mailbox.report_function(self.vectorizer.kernel, signals_host=False)
        operands = [self.vectorizer.exits.mailbox, *description]
        emit_region(self.body, rules, function.body, function.parameters, operands)

    def launch_position(self, position: Sequence[Operand]) -> list[Operand]:
        """Undoes the turning of axes and merging of blocks, for a failed thread's six indices."""
        body, kernel = self.body, self.vectorizer.kernel
        block, thread = [*position[:3]], [*position[3:6]]
        if kernel.merges_blocks:
            width = self.positions["block_dim", 0]
            block[0], thread[0] = (body.binary(how, thread[0], width) for how in ("udiv", "urem"))
        return [each[axis] for each in (block, thread) for axis in kernel.axes]

    def row(self, schedule: Schedule, left: Operand, right: Operand) -> None:
        """Runs the blocks of one row of the grid, from `left` up to `right`."""

        def visit(index: Operand) -> None:
            self.positions["block_index", 0] = index
            self.steps(schedule.steps)

        if self.gang.layout.merges_blocks:
            self.positions["block_index", 0] = left
            width = self.positions["block_dim", 0]
            first, end = (self.body.binary("mul", edge, width) for edge in (left, right))
            self.sweeper.x_range = first, end
            self.steps(schedule.steps)
        else:
            emit_range(self.body, left, right, 1, visit)

    def steps(self, steps: Sequence[Step]) -> None:
        for step in steps:
            match step:
                case Op("barrier_count"):
                    self.gang.values[step.value] = self.sweeper.count()
                case Op():
                    self.vectorizer.run([step])
                case Sweep():
                    self.sweeper.sweep(step)
                case Branch(condition, then, otherwise):
                    yes, no = (functools.partial(self.steps, arm) for arm in (then, otherwise))
                    emit_if(self.body, self.decide(condition), yes, no)
                case Repeat():
                    self.repeat(step)

    def decide(self, condition: Value | None) -> Operand:
        """A step's condition, which `None` takes from the count that the last sweep made."""
        if condition is not None:
            return self.gang.held(condition)
        count = self.sweeper.count()
        return self.body.compare("ne", count, count.like(0))

    def repeat(self, step: Repeat) -> None:
        loop, held, bind = step.loop, self.gang.held, self.vectorizer.bind

        def test(state: list[Operand]) -> Operand:
            bind((loop.carried[n] for n in step.common), state)
            self.steps(step.test)
            return self.decide(step.condition)

        def advance(state: list[Operand]) -> list[Operand]:
            self.vectorizer.exits.poll(loop)
            self.steps(step.body)
            return [held(loop.body.yields[n]) for n in step.common]

        last = emit_loop(self.body, [held(loop.initial[n]) for n in step.common], test, advance)
        bind((loop.results[n] for n in step.common), last)
