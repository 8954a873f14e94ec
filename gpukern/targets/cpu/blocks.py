"""Writes the function that runs a range of blocks: the loops over blocks, steps and gangs."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from gpukern.analysis.uniformity import Patterns
from gpukern.ir import Constant, If, Kernel, Op, Region, Value
from gpukern.ir.ops import PURE
from gpukern.lowering import mailbox
from gpukern.lowering.control import emit_if, emit_loop, emit_range
from gpukern.lowering.memory import memory_rules
from gpukern.lowering.model import DataModel, from_memory, to_memory
from gpukern.lowering.text import Body, Operand, literal
from gpukern.targets.cpu.gang import Gang
from gpukern.targets.cpu.schedule import Branch, Repeat, Schedule, Step, Sweep
from gpukern.targets.cpu.storage import Storage, slot_form
from gpukern.targets.cpu.vectorize import EXIT, Vectorizer
from gpukern.types import Space

MODEL = DataModel(dict.fromkeys(Space, 0))

_ZERO = literal("i64", 0)


class BlockRunner:
    def __init__(
        self, gang: Gang, kernel: Kernel, storage: Storage, box: Operand, sizes: Sequence[Operand]
    ) -> None:
        """`sizes` are those of the grid and of a block."""
        self.gang, self.body, self.layout = gang, gang.body, gang.layout
        self.kernel, self.storage = kernel, storage
        self.vectorizer = Vectorizer(gang, kernel, box, storage.arrays)
        self.positions = self.vectorizer.positions
        self.grid, self.block = sizes[:3], sizes[3:]
        for axis in range(3):
            self.positions["grid_dim", axis] = self.grid[axis]
            self.positions["block_dim", axis] = self.block[axis]
        self.count = self.body.alloca("i32", 4)

    def emit(self, schedule: Schedule, first: Operand, end: Operand) -> None:
        """Runs the blocks numbered from `first` up to `end`, a row of the grid at a time."""
        body, [width, height, _] = self.body, self.grid

        def row(state: list[Operand]) -> list[Operand]:
            left, number = (
                body.binary("urem", state[0], width),
                body.binary("udiv", state[0], width),
            )
            self.positions["block_index", 1] = body.binary("urem", number, height)
            self.positions["block_index", 2] = body.binary("udiv", number, height)
            base = body.binary("sub", state[0], left)
            right = body.intrinsic("umin", body.binary("sub", end, base), width)
            self.blocks(schedule, functools.partial(self.each, "block_index", 0, left, right, 1))
            return [body.binary("add", base, right)]

        emit_loop(body, [first], lambda state: body.compare("ult", state[0], end), row)
        body.jump(EXIT)
        if failures := self.vectorizer.failures:
            body.start("failure")
            words, box = body.merge(failures), self.vectorizer.mailbox
            mailbox.fill(body, MODEL, memory_rules(MODEL), box, words[6:], lambda: words[:6])
            body.jump(EXIT)
        body.start(EXIT)
        body.do("ret void")

    def blocks(self, schedule: Schedule, each_block: Callable[[Callable[[], None]], None]) -> None:
        sweep = schedule.only_sweep
        if sweep and not self.storage.is_per_block and not self.kernel.spins:
            # Nothing ties a thread to its block, so whole rows of threads can run in order.
            self.sweep(sweep, each_block)
        else:
            each_block(lambda: self.steps(schedule.steps))

    def each(
        self,
        name: str,
        axis: int,
        start: Operand,
        stop: Operand,
        step: int,
        run: Callable[[], None],
    ) -> None:
        def visit(index: Operand) -> None:
            self.positions[name, axis] = index
            run()

        if start is _ZERO and stop.text.isdecimal() and 0 < int(stop.text) <= step:
            visit(start)
        else:
            emit_range(self.body, start, stop, step, visit)

    # Steps of one block

    def steps(self, steps: Sequence[Step]) -> None:
        for step in steps:
            match step:
                case Op("barrier_count"):
                    self.gang.values[step.value] = self.body.let("i32", f"load i32, {self.count}")
                case Op():
                    self.vectorizer.run([step])
                case Sweep():
                    self.sweep(step, lambda run: run())
                case Branch(condition, then, otherwise):
                    arms = (functools.partial(self.steps, arm) for arm in (then, otherwise))
                    emit_if(self.body, self.decide(condition), *arms)
                case Repeat():
                    self.repeat(step)

    def decide(self, condition: Value | None) -> Operand:
        if condition is not None:
            return self.gang.held(condition)
        count = self.body.let("i32", f"load i32, {self.count}")
        return self.body.compare("ne", count, count.like(0))

    def repeat(self, step: Repeat) -> None:
        loop, held, bind = step.loop, self.gang.held, self.vectorizer.bind

        def test(state: list[Operand]) -> Operand:
            bind((loop.carried[n] for n in step.common), state)
            self.steps(step.test)
            return self.decide(step.condition)

        def advance(state: list[Operand]) -> list[Operand]:
            self.vectorizer.poll(loop)
            self.steps(step.body)
            return [held(loop.body.yields[n]) for n in step.common]

        last = emit_loop(self.body, [held(loop.initial[n]) for n in step.common], test, advance)
        bind((loop.results[n] for n in step.common), last)

    # Sweeps

    def sweep(self, sweep: Sweep, each_block: Callable[[Callable[[], None]], None]) -> None:
        if sweep.counted:
            self.body.do(f"store i32 0, {self.count}")
        if not self.layout.in_rows:
            each_block(lambda: self.sweep_linearly(sweep))
            return
        width, height, depth = self.block
        lanes, reach = self.layout.lanes, self.reach(sweep, width)

        def row() -> None:
            self.each("thread_index", 0, _ZERO, reach, lanes, lambda: self.gang_in_row(sweep))

        def plane() -> None:
            self.each("thread_index", 1, _ZERO, height, 1, lambda: each_block(row))

        self.each("thread_index", 2, _ZERO, depth, 1, plane)

    def reach(self, sweep: Sweep, width: Operand) -> Operand:
        """How far along x a sweep has work: `if threadIdx.x < k` need not visit the rest."""
        *before, last = sweep.statements or [None]
        ops = {each.result: each for each in before if isinstance(each, Op) and each.name in PURE}
        if len(ops) < len(before) or sweep.stores or sweep.counted:
            return width
        if not isinstance(last, If) or last.otherwise.statements or last.condition not in ops:
            return width
        match ops[last.condition]:
            case Op("lt" | "le" | "eq" as name, (index, bound)) if bound not in ops:
                source, loaded = ops.get(index), dict(sweep.loads)
                if (
                    source
                    and (source.name, source.attribute) == ("thread_index", 0)
                    and bound not in loaded
                ):
                    if isinstance(bound, Constant) and width.text.isdecimal():
                        return width.like(min(bound.value + (name != "lt"), int(width.text)))
                    limit = self.body.resize(self.gang.held(bound), "i64", signed=True)
                    limit = self.body.intrinsic("smin", limit, width)
                    limit = self.body.binary("add", limit, limit.like(name != "lt"))
                    return self.body.intrinsic("smin", limit, width)
        return width

    def gang_in_row(self, sweep: Sweep) -> None:
        body, lanes, [width, height, _] = self.body, self.layout.lanes, self.block
        x, y, z = (self.positions["thread_index", axis] for axis in range(3))
        in_row = body.binary(
            "udiv", body.binary("add", width, width.like(lanes - 1)), width.like(lanes)
        )
        row = body.binary("add", body.binary("mul", z, height), y)
        number = body.binary(
            "add", body.binary("mul", row, in_row), body.binary("udiv", x, x.like(lanes))
        )
        self.run_gang(sweep, number, x, width)

    def sweep_linearly(self, sweep: Sweep) -> None:
        body, gang, [width, height, depth] = self.body, self.gang, self.block
        if self.layout.block:
            threads = width.like(int(width.text) * int(height.text) * int(depth.text))
        else:
            threads = body.binary("mul", body.binary("mul", width, height), depth)

        def visit(first: Operand) -> None:
            rest = gang.spread(body.resize(first, "i32"), 1)
            for axis, size in enumerate(self.block):
                sizes = gang.spread(body.resize(size, "i32"))
                self.positions["thread_index", axis] = body.binary("urem", rest, sizes)
                rest = body.binary("udiv", rest, sizes)
            self.run_gang(sweep, body.binary("udiv", first, first.like(gang.lanes)), first, threads)

        emit_range(body, _ZERO, threads, gang.lanes, visit)

    def run_gang(self, sweep: Sweep, number: Operand, first: Operand, end: Operand) -> None:
        """Runs the block's gang of that number, for its lanes from `first` that come before `end`."""
        body, gang, vectorizer = self.body, self.gang, self.vectorizer
        if self.storage.private_per_gang:
            stride = number.like(gang.private_stride * gang.lanes)
            gang.private_offset = body.binary("mul", number, stride)

        def run() -> list[Operand]:
            for value, slot in sweep.loads:
                form = slot_form(slot, gang.patterns, gang.lanes)
                instruction = f"load {form.type}, {self.slot(slot, form, number)}, align 1"
                held = from_memory(
                    body, body.let(form.element, instruction, form.lanes), value.type
                )
                is_varying = gang.patterns[value].step is None
                step = gang.patterns[slot].step or 0
                gang.values[value] = gang.spread(held, step) if is_varying else held
            vectorizer.run(sweep.statements)
            for value, slot in sweep.stores:
                held = to_memory(body, gang.like(slot, value))
                body.do(f"store {held}, {self.slot(slot, held, number)}, align 1")
            if sweep.counted:
                votes = body.intrinsic(
                    "ctpop", gang.bits(gang.restrict(gang.vector(sweep.counted)))
                )
                total = body.binary("add", body.let("i32", f"load i32, {self.count}"), votes)
                body.do(f"store {total}, {self.count}")
            return []

        if gang.lanes == 1 or (end.text.isdecimal() and int(end.text) % gang.lanes == 0):
            run()
            return
        left = gang.spread(body.resize(body.binary("sub", end, first), "i32"))
        exists = body.compare("slt", gang.ramp("i32"), left)
        region = Region(tuple(sweep.statements))
        vectorizer.unless_all(exists, region, run, lambda: vectorizer.where(exists, region, run))

    def slot(self, slot: Value, form: Operand, number: Operand) -> Operand:
        return self.body.let(
            "ptr", f"getelementptr {form.type}, {self.storage.slots[slot]}, {number}"
        )
