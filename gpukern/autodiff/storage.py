"""The tables in which a launch keeps values for its reverse, and the kernel that fills them.

A table is an array of one type. For each *group* of adjacent threads it has a row for each round of
one loop, a column for each value, and there an element for each thread. So neighbouring threads
touch neighbouring elements, and a group walks through memory in order. The values outside
all loops have tables of one row. Each thread numbers the rounds of an inner loop through all the
rounds of the loops around it.

Tiles, and the numbers that a tile kernel's threads have in common, are kept once for each block.
Their tables have a whole tile in each row and column. A number counts as a tile of one element.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Container, Sequence
from dataclasses import field

from gpukern.analysis.dependence import controls
from gpukern.analysis.induction import constant_indices
from gpukern.autodiff.addresses import is_plain
from gpukern.autodiff.block_values import common_values
from gpukern.autodiff.memories import Memories
from gpukern.ir import (
    ONE,
    ZERO,
    Allocation,
    Builder,
    Constant,
    Function,
    If,
    Loop,
    Op,
    Statement,
    Value,
    constant,
    tiles,
)
from gpukern.ir.ops import PURE
from gpukern.passes.counters import Stepper
from gpukern.passes.rewriter import Rewriter
from gpukern.structs import dataclass
from gpukern.types import INT32, INT64, Array, Scalar, Space

GROUP = 64
MOST_ROWS = INT32.limits[1]


@dataclass(eq=False)
class Table:
    loop: Loop | None
    type: Scalar
    shape: tiles.Shape
    """That of its tiles, or none if it has an element for each thread."""
    array: Value
    columns: list[Value] = field(default_factory=list)


class Storage:
    """The tables so far. Asking to `read` a value gives it a column."""

    def __init__(self, memories: Memories) -> None:
        self.memories = memories
        self.tables: dict[tuple[Loop | None, Scalar, tiles.Shape], Table] = {}
        self.common = common_values(memories)
        self.places: dict[Value, tuple[Table, int]] = {}
        self.rows: dict[Loop, Value] = {}
        """In the reverse, the row of the round at hand."""
        self.bases: dict[Loop, Value] = {}
        """The row of the first round, for a loop whose length differs from one time to the next."""
        self.demands = Value(Array(INT32, 1), "demands")
        """For each of `growing`, the rows that it needs, if that is more than it has."""
        block, is_long = memories.setting.threads
        self.axes = [x for x, long in enumerate(is_long) if long or (block and block[x] > 1)]
        if block:
            self.axes.reverse()

    def read(self, value: Value, loop: Loop | None, builder: Builder) -> None:
        """Defines a value of the loop's round at hand, by a load."""
        if value not in self.places:
            shape = tiles.shape_of(value) or ((1,) if value in self.common else ())
            if (key := (loop, value.scalar, shape)) not in self.tables:
                type = Array(value.scalar, 3 + len(shape or self.axes))
                self.tables[key] = Table(*key, Value(type, f"kept{len(self.tables)}"))
            table = self.tables[key]
            self.places[value] = table, len(table.columns)
            table.columns.append(value)
        row = self.row(loop) if loop else ZERO
        place = self.place(builder, value, row)
        if value.is_tile:
            builder.define("tile_load", (*place, constant(value.scalar, 0)), value, None)
        else:
            builder.define("load", place, value, None)

    def write(self, builder: Builder, value: Value, row: Value, kept: Value) -> None:
        """`kept` stands for the value in the recording kernel."""
        place = self.place(builder, value, row)
        if shape := self.places[value][0].shape:
            builder.effect("tile_store", *place, tiles.broadcast(builder, kept, shape))
        else:
            builder.effect("store", *place, kept)

    def place(self, builder: Builder, value: Value, row: Value) -> tuple[Value, ...]:
        table, column = self.places[value]
        if table.shape:
            view = table.array
            for done, index in enumerate((_block_number(builder), row, Constant(INT64, column))):
                type = Array(table.type, len(table.shape) + 2 - done)
                view = builder.op("subarray", view, index, type=type, attribute=0)
            return view, *[ZERO] * len(table.shape)
        rank = len(self.memories.setting.threads.is_long)
        position = [builder.op("global_index", attribute=(axis, rank)) for axis in self.axes]
        last, width = position.pop() if position else ZERO, Constant(INT64, GROUP)
        position += [builder.op("floordiv", last, width)] if self.axes else []
        return table.array, *position, row, Constant(INT64, column), builder.op("mod", last, width)

    def row(self, loop: Loop) -> Value:
        return self.rows.setdefault(loop, Value(INT64, "row"))

    def outer(self, statement: Statement) -> Loop | None:
        parents = reversed(self.memories.parents[statement])
        return next((each for each in parents if isinstance(each, Loop)), None)

    def is_regular(self, loop: Loop) -> bool:
        """Whether an inner loop runs once, and as long, in each round of the one around it."""
        addresses, counter = self.memories.addresses, loop.counter
        if not counter or not is_plain(loop):
            return False
        bounds = counter.start, counter.stop, counter.step
        is_direct = self.memories.parents[loop][-1] is self.outer(loop)
        return is_direct and addresses.is_decided_by(bounds, addresses.in_block | addresses.blocks)

    def first_row(self, loop: Loop, builder: Builder) -> Value:
        """In the reverse."""
        if (outer := self.outer(loop)) is None:
            return ZERO
        if self.is_regular(loop):
            return builder.op("mul", self.row(outer), count_of(builder, loop))
        base = self.bases[loop] = Value(INT64, "first_row")
        if loop.carried[0] in self.common:
            self.common.add(base)
        self.read(base, outer, builder)
        return base

    def fixed_rows(self, loop: Loop | None) -> int | None:
        """The rows of a loop's tables, if they are known before the launch."""
        if loop is None:
            return 1
        indices, outer = constant_indices(loop), self.outer(loop)
        if indices is None or indices[MOST_ROWS:] or (outer and not self.is_regular(loop)):
            return None
        around = self.fixed_rows(outer)
        return around and around * max(len(indices), 1)

    def is_predictable(self) -> bool:
        """Whether the launch's shapes and integers decide how many rows each table needs."""
        dependences = self.memories.dependences
        around = (x for loop in self.growing for x in (*self.memories.parents[loop], loop))
        deciding = (x for each in around if isinstance(each, If | Loop) for x in controls(each))
        behind = dependences.behind(deciding)
        ops = [op for each in behind if (op := dependences.ops.get(each))]
        has_floats = any(isinstance(each.type, Scalar) and each.type.is_float for each in behind)
        is_pure = all(op.name in PURE and op.name not in ("stride", "distance") for op in ops)
        return is_pure and not has_floats

    @property
    def growing(self) -> list[Loop]:
        loops = dict.fromkeys(table.loop for table in self.tables.values())
        return [loop for loop in loops if loop and self.fixed_rows(loop) is None]

    @property
    def arrays(self) -> list[Value]:
        return [table.array for table in self.tables.values()]


def _block_number(builder: Builder) -> Value:
    number: Value = ZERO
    for axis in (2, 1, 0):
        before = builder.op("mul", number, builder.op("grid_dim", attribute=axis))
        number = builder.op("add", before, builder.op("block_index", attribute=axis))
    return number


def count_of(builder: Builder, loop: Loop, counter_values: Sequence[Value] = ()) -> Value:
    """The rounds of a loop that its counter alone ends."""
    assert loop.counter
    start, stop, step = counter_values or loop.operands[:3]
    if step == ONE:
        return builder.op("sub", builder.op("maximum", stop, start), start)
    counter = dataclasses.replace(loop.counter, start=start, stop=stop, step=step, direction=0)
    return builder.cast(Stepper(builder, counter).initial[1], INT64)


def record(function: Function, storage: Storage, strict: Container[Value]) -> Function:
    """The kernel that also fills the tables, which are further parameters, and then `demands`.

    Rounds for which a table has no room all use its last row. The `strict` values are computed
    without contraction.
    """
    more = storage.arrays + [storage.demands] * bool(storage.growing)
    recording = _Recorder(storage, strict).run(function)
    name, parameters = f"{function.name}_record", (*function.parameters, *more)
    return dataclasses.replace(recording, name=name, parameters=parameters)


class _Recorder(Rewriter):
    def __init__(self, storage: Storage, strict: Container[Value]) -> None:
        super().__init__()
        self.storage, self.strict = storage, strict
        self.used: dict[Loop, Value] = {}
        """A local variable with the rows that the thread has needed so far."""
        self.rows: dict[Loop | None, Value] = {None: ZERO}
        self.capacities: dict[Loop, Value] = {}

    def visit_function(self, function: Function) -> Sequence[Value]:
        storage, growing = self.storage, self.storage.growing
        for loop in dict.fromkeys([*growing, *storage.bases]):
            variable = Allocation(Space.PRIVATE, INT64, (), "rows")
            type = Array(INT64, 0, Space.PRIVATE)
            self.used[loop] = self.op("allocate", type=type, attribute=variable)
            self.effect("store", self.used[loop], ZERO)
        for table in storage.tables.values():
            if table.loop and table.loop in growing:
                axis = 1 if table.shape else len(storage.axes)
                self.capacities[table.loop] = self.op("extent", table.array, attribute=axis)
        yields = self.splice(function.body)
        for number, loop in enumerate(growing):
            self.span, used = loop.span, self.op("load", self.used[loop])
            report = functools.partial(self.report, number, used)
            self.branch(self.op("lt", self.capacities[loop], used), report)
        return yields

    def report(self, number: int, rows: Value) -> None:
        rows = self.cast(self.op("minimum", rows, Constant(INT64, MOST_ROWS)), INT32)
        self.op("atomic_max", self.storage.demands, Constant(INT64, number), rows)

    def keep(self, values: Sequence[Value]) -> None:
        for value in values:
            if value in self.storage.places:
                loop = self.storage.places[value][0].loop
                row = self.rows[loop]
                if loop and loop in self.capacities:
                    row = self.op("minimum", row, self.op("sub", self.capacities[loop], ONE))
                self.storage.write(self, value, row, self.get(value))

    def rewrite(self, statement: Statement) -> None:
        if isinstance(statement, Op) and any(each in self.strict for each in statement.results):
            statement = dataclasses.replace(statement, attribute=None)
        super().rewrite(statement)
        self.span = statement.span
        if isinstance(statement, Op) and statement.name in ("atomic_min", "atomic_max"):
            # The old value has no derivative, and keeping it must not ask for one.
            self.values[statement.value] = self.op("stop_gradient", self.get(statement.value))
        self.keep(statement.results)

    def visit_loop(self, loop: Loop) -> Sequence[Value]:
        storage = self.storage
        if loop not in storage.rows:
            return super().visit_loop(loop)
        first: Value = ZERO
        if loop in storage.bases:
            first = self.op("load", self.used[loop])
            if storage.bases[loop] in storage.common:  # They are equal, but a tile op must see so.
                first = self.op("block_max", first)
            self.values[storage.bases[loop]] = first
            self.keep([storage.bases[loop]])
        elif outer := storage.outer(loop):
            count = count_of(self, loop, self.get_all(loop.operands[:3]))
            first = self.op("mul", self.rows[outer], count)

        def body(carried: Sequence[Value]) -> Sequence[Value]:
            self.span, self.rows[loop] = loop.span, self.op("add", first, carried[0])
            self.keep(loop.carried)
            return self.splice(loop.body)

        results = self.loop(
            self.entering(loop),
            lambda carried: self.splice(loop.test, loop.carried, carried)[0],
            body,
            self.copy_counter(loop),
        )
        if loop in self.used:
            self.effect("store", self.used[loop], self.op("add", first, results[0]))
        return results
