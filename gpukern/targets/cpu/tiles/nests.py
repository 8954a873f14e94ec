"""The routines that go over a tile once: an expression with its reduction, or a transposition."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from gpukern.ir import WARP_SIZE, ZERO, Arithmetic, Value, constant
from gpukern.ir.ops import MATHS, combiner, neutral
from gpukern.targets.cpu.memory.gathers import WIDEST_PIECE
from gpukern.targets.cpu.processor import Processor
from gpukern.targets.cpu.tiles.expressions import Expression, Term
from gpukern.targets.cpu.tiles.places import COLUMN, ROW, Place, number
from gpukern.targets.cpu.tiles.routines import Grid, Routine
from gpukern.targets.cpu.tiles.streams import Prefetcher, Stream
from gpukern.types import BOOL

Outputs = Sequence[tuple[Term, Place]]


class Reduction(NamedTuple):
    name: str
    """A row of `TILE_REDUCTIONS`."""
    axis: int
    """The nest's."""
    place: Place


def lanes_for(cpu: Processor, columns: int, itemsize: int, registers: int) -> int:
    """As many as fill so many registers. A gang has no more than a warp."""
    return min(columns, registers * cpu.vector_bytes // itemsize, WARP_SIZE)


def nest_lanes(cpu: Processor, expression: Expression) -> int:
    """Four registers a value hide the latency of a sum, or of one function's polynomial.

    But without mask registers, LLVM packs the bools of several into one before it joins them.
    """
    registers = 2 if sum(op.name in MATHS for op in expression.work) > 1 else 4
    logic = (op for op in expression.work if op.name in ("and", "or", "xor"))
    if not cpu.has_masks and any(op.value.scalar is BOOL for op in logic):
        registers = 1
    widest = max(term.tile.scalar.itemsize for term in (*expression.reads, *expression.ops))
    return lanes_for(cpu, expression.root.extents[COLUMN], widest, registers)


def build_nest(
    routine: Routine,
    expression: Expression,
    outputs: Outputs,
    reduction: Reduction | None,
    streams: list[Stream],
) -> None:
    """Stores the `outputs`, and reduces the root. The inner loop is along the reduction's axis."""
    root, element = expression.root, expression.root.tile.scalar
    rows, columns = root.extents
    ranges = {ROW: range(rows), COLUMN: range(0, columns, routine.lanes)}
    inner = reduction.axis if reduction else COLUMN
    outer = 1 - inner
    prefetcher = Prefetcher(routine, streams, ranges[outer], ranges[inner])

    def line(first: Value) -> None:
        fixed = {outer: first}
        invariants = expression.evaluate(routine, fixed)

        def point(second: Value, *totals: Value) -> list[Value]:
            prefetcher.step(first, second)
            indices = {**fixed, inner: second}
            values = expression.evaluate(routine, indices, invariants)
            for term, place in outputs:
                routine.store(routine.grid(place), indices, values[term])
            return [_combine(routine, reduction.name, totals[0], values[root])] if reduction else []

        if not reduction:
            routine.repeat(ranges[inner], point)
            return
        nothing = constant(element, neutral(reduction.name, element))
        [total] = routine.repeat(ranges[inner], point, [nothing])
        if inner == COLUMN and routine.lanes > 1:
            total = routine.op(reduction.name.replace("tile", "warp"), total)
        address = routine.buffer(reduction.place.buffer)
        routine.store(Grid(element, address, {outer: number(element.itemsize)}), fixed, total)

    routine.repeat(ranges[outer], line)


def _combine(routine: Routine, reduction: str, total: Value, term: Value) -> Value:
    name = combiner(reduction)
    may_fuse = name == "add" and total.scalar.is_float
    return routine.op(name, total, term, attribute=Arithmetic.CONTRACT if may_fuse else None)


def build_transposition(routine: Routine, term: Term, source: Place, target: Place) -> None:
    """Each lane reads a few adjacent elements, which the vectoriser transposes in registers."""
    rows, columns = term.extents
    height, itemsize = min(rows, WIDEST_PIECE), source.type.element.itemsize
    old, new = routine.grid(source, term.axes), routine.grid(target)

    def square(grid: Grid, column: Value, row: Value) -> None:
        pointer, first = routine.locate(grid, {ROW: row, COLUMN: column})
        offsets = (routine.op("add", first, number(n * itemsize)) for n in range(height))
        values = [routine.op("load", pointer, x, type=grid.element, attribute=1) for x in offsets]
        for n, value in enumerate(values):
            routine.store(new, {ROW: routine.shift(row, n), COLUMN: column}, value)

    def strip(column: Value) -> None:
        """A source in two parts gets two loops, since each lane's offset differs between them."""
        steps, limit = range(0, rows, height), None
        if old.beyond:
            is_near = routine.op("lt", column, old.limits[COLUMN])
            limit = routine.op("select", is_near, old.limits[ROW], ZERO)
            routine.repeat(steps, partial(square, old._replace(beyond=None), column), stop=limit)
        routine.repeat(steps, partial(square, old.beyond or old, column), start=limit)

    routine.repeat(range(0, columns, routine.lanes), strip)
