"""Writes the loops that take a block's gangs through one sweep."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Sequence

from gpukern.ir import Constant, Op, Region, Value
from gpukern.ir.ops import PURE
from gpukern.lowering.control import emit_range
from gpukern.lowering.model import from_memory, to_memory
from gpukern.lowering.text import Operand, literal
from gpukern.targets.cpu.schedule import Sweep
from gpukern.targets.cpu.storage import Storage, slot_form
from gpukern.targets.cpu.vectorize import Vectorizer

_ZERO = literal("i64", 0)


class Sweeper:
    def __init__(self, vectorizer: Vectorizer, storage: Storage, block: Sequence[Operand]) -> None:
        self.vectorizer, self.storage, self.block = vectorizer, storage, block
        self.gang, self.body, self.layout = vectorizer.gang, vectorizer.body, vectorizer.gang.layout
        self.positions = vectorizer.positions
        self.x_range: tuple[Operand, Operand] | None = None
        """The range of x, where that runs on across blocks."""
        self._count = self.body.alloca("i32", 4)

    def count(self) -> Operand:
        """The threads in which the last sweep's `counted` held."""
        return self.body.let("i32", f"load i32, {self._count}")

    def sweep(self, sweep: Sweep) -> None:
        gang = self.gang
        outer, gang.values = gang.values, dict(gang.values)
        if sweep.counted:
            self.body.do(f"store i32 0, {self._count}")
        if self.layout.in_rows:
            self.by_rows(sweep)
        else:
            self.by_linear_index(sweep)
        gang.values, gang.lanes = outer, self.layout.lanes

    def by_rows(self, sweep: Sweep) -> None:
        """Loops over z, y and x, with each gang lying along x."""
        body, gang, [width, height, depth] = self.body, self.gang, self.block
        sizes = self.layout.block or (None,) * 3
        reach, known = (self.x_range[1], None) if self.x_range else self.x_limit(sweep)
        first, end = self.x_range or (_ZERO, width)
        if known is not None and sweep.can_regroup_threads:
            # A narrow vector needs no mask, and the processor forwards its stores to later loads.
            gang.lanes = min(gang.lanes, 1 << (max(known, 1) - 1).bit_length())

        def along(axis: int, stop: Operand, size: int | None, run: Callable[[], None]) -> None:
            def visit(index: Operand) -> None:
                self.positions["thread_index", axis] = index
                run()

            start, step = (first, gang.lanes) if axis == 0 else (_ZERO, 1)
            if size is not None and size <= step:
                visit(start)
            else:
                emit_range(body, start, stop, step, visit)

        def one_gang() -> None:
            x, y, z = (self.positions["thread_index", axis] for axis in range(3))
            lanes = x.like(gang.lanes)
            in_row = body.binary("udiv", body.binary("add", width, x.like(gang.lanes - 1)), lanes)
            above = body.binary("mul", body.binary("add", body.binary("mul", z, height), y), in_row)
            number = body.binary("add", above, body.binary("udiv", x, lanes))
            self.run(rest, number, x, end, sizes[0])

        def row() -> None:
            self.vectorizer.run(common)
            along(0, reach, known, one_gang)

        common, rest = self.split_off_common(sweep)
        along(2, depth, sizes[2], lambda: along(1, height, sizes[1], row))

    def split_off_common(self, sweep: Sweep) -> tuple[list[Op], Sweep]:
        """The arithmetic that all of a row's gangs share, and the rest. LLVM moves no division."""
        common: dict[Value, Op] = {}
        for each in sweep.statements:
            if not isinstance(each, Op) or each.name not in PURE or len(each.results) != 1:
                continue
            is_x = (each.name, each.attribute) == ("thread_index", 0)
            if not is_x and all(x in common or self.gang.has(x) for x in each.operands):
                common[each.value] = each
        rest = [each for each in sweep.statements if common.keys().isdisjoint(each.results)]
        return list(common.values()), dataclasses.replace(sweep, statements=rest)

    def x_limit(self, sweep: Sweep) -> tuple[Operand, int | None]:
        """How far along x the sweep has work, and that as a number if it is constant."""
        body, width = self.body, self.block[0]
        size = self.layout.block[0] if self.layout.block else None
        if sweep.bound is None:
            return width, size
        bound, extra = sweep.bound
        if isinstance(bound, Constant) and size is not None:
            size = min(bound.value + extra, size)
            return width.like(size), size
        limit = body.intrinsic("smin", body.resize(self.gang.held(bound), "i64", True), width)
        return body.intrinsic("smin", body.binary("add", limit, limit.like(extra)), width), None

    def by_linear_index(self, sweep: Sweep) -> None:
        """Loops over the threads' linear index, so that a gang may span several short rows."""
        body, gang, [width, height, depth] = self.body, self.gang, self.block
        threads = body.binary("mul", body.binary("mul", width, height), depth)
        size = math.prod(self.layout.block) if self.layout.block else None

        def visit(first: Operand) -> None:
            rest = gang.spread(body.resize(first, "i32"), 1)
            for axis, extent in enumerate(self.block):
                extents = gang.spread(body.resize(extent, "i32"))
                self.positions["thread_index", axis] = body.binary("urem", rest, extents)
                rest = body.binary("udiv", rest, extents)
            self.run(
                sweep, body.binary("udiv", first, first.like(gang.lanes)), first, threads, size
            )

        emit_range(body, _ZERO, threads, gang.lanes, visit)

    def run(
        self, sweep: Sweep, number: Operand, first: Operand, end: Operand, size: int | None
    ) -> None:
        """Emits the sweep for gang `number`, whose threads are those from `first` and before `end`.

        `size` is the length of a row, if known; when the lanes divide it, no gang needs a mask.
        """
        body, gang, vectorizer = self.body, self.gang, self.vectorizer
        if self.storage.private_per_gang:
            stride = number.like(gang.private_stride * gang.lanes)
            gang.private_offset = body.binary("mul", number, stride)

        def whole() -> list[Operand]:
            for value, slot in sweep.loads:
                gang.values[value] = self.load(value, slot, number)
            vectorizer.run(sweep.statements)
            for value, slot in sweep.stores:
                held = to_memory(body, gang.like(slot, value))
                body.do(f"store {held}, {self.slot_address(slot, held, number)}, align 1")
            if sweep.counted:
                votes = gang.bits(gang.restrict(gang.vector(sweep.counted)))
                total = body.binary("add", self.count(), body.intrinsic("ctpop", votes))
                body.do(f"store {total}, {self._count}")
            return []

        if gang.lanes == 1 or (size is not None and size % gang.lanes == 0):
            whole()
            return
        left = body.intrinsic("smin", body.binary("sub", end, first), end.like(gang.lanes))
        vectorizer.for_partial_gang(
            body.resize(left, "i32"), Region(tuple(sweep.statements)), whole
        )

    def load(self, value: Value, slot: Value, number: Operand) -> Operand:
        """Reads gang `number`'s value from a slot."""
        body, gang = self.body, self.gang
        form = slot_form(slot, gang.patterns, gang.lanes)
        instruction = f"load {form.type}, {self.slot_address(slot, form, number)}, align 1"
        held = from_memory(body, body.let(form.element, instruction, form.lanes), value.type)
        if gang.patterns[value].step is None:
            return gang.spread(held, gang.patterns[slot].step or 0)
        return held

    def slot_address(self, slot: Value, form: Operand, number: Operand) -> Operand:
        instruction = f"getelementptr {form.type}, {self.storage.slots[slot]}, {number}"
        return self.body.let("ptr", instruction)
