"""Replaces each tile with the registers of one thread, or with a buffer in shared memory.

`planning.py` first chooses the layouts. The code is then built with a mark wherever a barrier might
be needed and with the buffers' places left open, which `arena.py` and `barriers.py` settle.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeVar

from gpukern.analysis.dependence import Dependences
from gpukern.analysis.effects import shared_bytes
from gpukern.analysis.induction import defined_in
from gpukern.errors import LimitError
from gpukern.ir import (
    TRUE,
    Allocation,
    Function,
    If,
    Loop,
    Op,
    Region,
    Statement,
    Value,
    walk,
)
from gpukern.ir.ops import TILE_REDUCTIONS, accumulator, combiner
from gpukern.passes.rewriter import Built, Rewriter
from gpukern.passes.runner import run_pass
from gpukern.tiles.gpu import accesses, prefetching, products, reductions, shared_memory, slicing
from gpukern.tiles.gpu.arena import Arena, Buffer, lay_out
from gpukern.tiles.gpu.barriers import Touch, place_barriers
from gpukern.tiles.gpu.code import InRegisters, Registers, ThreadCode, integer
from gpukern.tiles.gpu.footprints import Footprints
from gpukern.tiles.gpu.layouts import Layout, same_index
from gpukern.tiles.gpu.machine import Machine
from gpukern.tiles.gpu.planning import (
    VIEWS,
    Plan,
    access_layout,
    make_plan,
    source_map,
    thread_layout,
)
from gpukern.tiles.gpu.prefetching import Pipeline
from gpukern.tiles.gpu.shared_memory import InShared
from gpukern.tiles.gpu.swizzles import WORD_BYTES, choose_swizzle
from gpukern.tiles.gpu.windows import Windows
from gpukern.tiles.lowering import Context
from gpukern.tiles.vector_products import expand_vector_products
from gpukern.types import INT32, UINT64, Space, Tile

_Staged = TypeVar("_Staged", InRegisters, InShared)

_THREAD_REGISTERS = 256
_BLOCK_REGISTERS = 64 * 1024


class _Budget(NamedTuple):
    """How freely the code uses shared memory."""

    stages: int
    """The rounds of a loop whose loads may be there at once."""
    is_frugal: bool = False
    """Whether nothing goes there, or stays there, only for speed."""
    slice_bytes: int | None = None
    """If given, no factor stays there, and each product passes its own through so many bytes."""


def lower_to_threads(function: Function, context: Context, machine: Machine) -> Function:
    """Takes the fastest form whose buffers fit beside the kernel's own shared arrays."""
    function = run_pass(expand_vector_products, function)
    dependences = Dependences(function)
    plan = make_plan(function, dependences, Windows(function, dependences, context), machine)
    footprints = Footprints(function, dependences, context.disjoint)
    own = shared_bytes(function) + context.scratch_bytes
    room = machine.shared_bytes - own
    stages = (3, 2, 1) if machine.copies_async else (1,)
    for budget in (*map(_Budget, stages), _Budget(1, True), _Budget(1, True, room)):
        lowerer = _Lowerer(machine, plan, footprints, budget)
        lowered = lowerer.run(function)
        arena = lay_out(lowered.body, lowerer.marks, room)
        # A third stage is worth less than room for a second block.
        if arena.nbytes <= max(room // 2 if budget.stages > 2 else room, 0):
            lowered = place_barriers(lowered, lowerer.marks, arena.overlap)
            return _with_arena(lowered, lowerer.arena, arena)
    beside = f", beside {own:,} for its shared arrays" if own else ""
    raise LimitError(
        f"this kernel's tiles need {arena.nbytes:,} bytes of shared memory at once{beside}; "
        f"the target's limit is {machine.shared_bytes:,}",
        function.span,
        "Use smaller tiles, or smaller shared arrays.",
    )


def _with_arena(function: Function, array: Value, arena: Arena) -> Function:
    """Defines the values that the code has used for the arena and for its buffers' starts."""
    if not arena.places:
        return function
    allocation = Allocation(Space.SHARED, UINT64, (arena.nbytes // UINT64.itemsize,), array.name)
    definitions = [Op("allocate", (), (array,), allocation, function.span)]
    for buffer, place in arena.places.items():
        start = integer(place.start // buffer.element.itemsize)
        # The IR has no op for a copy. This one folds to the constant.
        definitions.append(Op("select", (TRUE, start, start), (buffer.start,), None, function.span))
    body = Region((*definitions, *function.body.statements), function.body.yields)
    return dataclasses.replace(function, body=body)


def _has_tiles(statement: Statement) -> bool:
    inside = walk(Region((statement,)))
    return any(value.is_tile for each in inside for value in (*each.operands, *each.results))


class _Lowerer(ThreadCode):
    def __init__(
        self, machine: Machine, plan: Plan, footprints: Footprints, budget: _Budget
    ) -> None:
        super().__init__(machine)
        self.plan, self.footprints, self.budget = plan, footprints, budget
        may_copy = machine.copies_async and budget.slice_bytes is None
        self.copied = prefetching.copyable_loads(plan, machine) if may_copy else set()
        self.tiles: dict[Value, InRegisters | InShared] = {}

    # Where tiles are

    def registers(self, value: Value, layout: Layout) -> Registers:
        """A tile in a layout, to which it is converted at most once in a region."""
        self.require_room(value.tile, layout)
        return self.once((value, layout.threads), lambda: self.fetch(value, layout))

    def fetch(self, value: Value, layout: Layout) -> Registers:
        if op := self.plan.deferred.get(value):
            return self.compute(op, layout)
        if isinstance(tile := self.tiles[value], InShared):
            return shared_memory.read_all(self, tile, layout)
        return shared_memory.convert(self, tile, layout)

    def in_registers(self, value: Value) -> InRegisters:
        """A tile in the layout that costs least."""
        if isinstance(tile := self.tiles.get(value), InRegisters):
            return tile
        return InRegisters(home := self.plan.homes[value], self.registers(value, home))

    def in_shared(self, value: Value) -> InShared:
        if view := self.plan.rearranged_by(value):
            source = self.in_shared(view.operands[0])
            return dataclasses.replace(source, swizzle=source.swizzle.after(source_map(view)))
        if isinstance(tile := self.tiles.get(value), InShared):
            return tile
        return self.once((value, Space.SHARED), lambda: self.share(value))

    def share(self, value: Value) -> InShared:
        """A 16-bit float that is slow to widen is widened here, and not at each of its uses."""
        (layout, registers), type = self.in_registers(value), value.scalar
        if type.is_half and not (self.machine.converts_halves or self.budget.is_frugal):
            type = accumulator(type) or type
            registers = {element: self.cast(x, type) for element, x in registers.items()}
        swizzle = choose_swizzle(layout, self.plan.readings(value), type, self.machine)
        tile = InShared(Buffer(type, swizzle.length), swizzle)
        shared_memory.write(self, tile, layout, registers)
        return tile

    def require_room(self, tile: Tile, layout: Layout) -> None:
        threads = self.machine.threads
        needed = -(-tile.element.itemsize // WORD_BYTES) << len(layout.registers)
        if needed > (limit := min(_THREAD_REGISTERS, _BLOCK_REGISTERS // threads)):
            raise LimitError(
                f"a {tile} takes {needed:,} registers in each thread of a block of {threads}; "
                f"the limit is {limit}",
                self.span,
                "Use smaller tiles, or a block of 256." if threads < 256 else "Use smaller tiles.",
            )

    # Control flow

    def rewrite(self, statement: Statement) -> None:
        self.span = statement.span
        if _has_tiles(statement):
            super().rewrite(statement)
            return
        if touches := self.footprints.of(statement):
            self.touch(*touches)
        # Threads may part inside it, so it gets no marks of its own.
        copier = Rewriter()
        copier.values, copier.statements = self.values, self.statements
        copier.rewrite(statement)
        if touches and not isinstance(statement, Op):  # They may follow a barrier inside it.
            self.touch(*touches, may_wait=False)

    def spread(self, values: Iterable[Value], receivers: Iterable[Value]) -> list[Value]:
        parts: list[Value] = []
        for value, receiver in zip(values, receivers, strict=True):
            if home := self.plan.homes.get(receiver):
                parts += map(self.registers(value, home).__getitem__, home.elements)
            else:
                parts.append(self.get(value))
        return parts

    def bind(self, old: Iterable[Value], new: Iterable[Value]) -> None:
        """`new` holds each tile in parts, as `spread` gives it."""
        rest = iter(new)
        for value in old:
            if home := self.plan.homes.get(value):
                self.tiles[value] = InRegisters(home, {each: next(rest) for each in home.elements})
            else:
                self.values[value] = next(rest)

    def yielded(self, region: Region, receivers: Sequence[Value]) -> Sequence[Value]:
        self.splice(region)
        parts = self.spread(region.yields, receivers)
        self.finish_copies()
        return parts

    def visit_function(self, function: Function) -> Sequence[Value]:
        return self.yielded(function.body, function.body.yields)

    def visit_if(self, statement: If) -> Sequence[Value]:
        self.finish_copies()
        return super().visit_if(statement)

    def visit_loop(self, loop: Loop) -> Sequence[Value]:
        counter, pipeline = self.copy_counter(loop), self.pipeline(loop)
        if not self.budget.is_frugal:
            self.share_invariants(loop)
        initial = self.spread(loop.initial, loop.carried)
        self.span = loop.span
        if pipeline:
            initial.append(pipeline.start())
        else:
            self.finish_copies()

        def test(carried: Sequence[Value]) -> Value:
            [is_going] = self.splice(loop.test, loop.carried, carried)
            self.finish_copies()
            return is_going

        def body(carried: Sequence[Value]) -> Sequence[Value]:
            if pipeline is None:
                return self.yielded(loop.body, loop.carried)
            tiles, following = pipeline.advance(carried[-1])
            self.tiles.update(tiles)
            return *self.yielded(loop.body, loop.carried), following

        return self.loop(initial, test, body, counter, loop.rounds)

    def share_invariants(self, loop: Loop) -> None:
        """A factor that is computed before a loop goes to shared memory only once."""
        inside, changing = set(walk(loop.test, loop.body)), defined_in(loop)
        for value, readers in self.plan.readers.items():
            if value not in changing and not inside.isdisjoint(readers):
                self.in_shared(value)

    def pipeline(self, loop: Loop) -> Pipeline | None:
        if self.budget.stages == 1:
            return None
        prefetch = prefetching.find_prefetch(loop, self.copied, self.footprints)
        return prefetch and Pipeline(self, self.plan, loop, prefetch, self.budget.stages)

    # Ops

    def visit_op(self, op: Op, operands: tuple[Value, ...]) -> Built:
        plan = self.plan
        match op.name:
            case "tile_store" | "tile_atomic_add":
                self.store(op, operands[:-1])
            case "tile_to_threads":
                return self.registers(op.operands[0], thread_layout(self.machine))[0]
            case "tile_from_threads":
                self.tiles[op.value] = InRegisters(thread_layout(self.machine), {0: operands[0]})
            case "tile_load":
                if op.value not in self.tiles:  # It has not been fetched ahead.
                    self.tiles[op.value] = self.load(op, operands)
            case "tile_matmul":
                self.tiles[op.value] = self.multiply(op)
            case name if name in TILE_REDUCTIONS:
                tile = self.in_registers(op.operands[0])
                layout, registers = reductions.reduce(self, combiner(name), tile, op.axis)
                if not op.value.is_tile:
                    return registers[0]
                self.tiles[op.value] = InRegisters(
                    layout.mapped(same_index, op.value.tile.shape), registers
                )
            case _ if op.value not in plan.deferred:
                self.require_room(op.value.tile, home := plan.homes[op.value])
                self.tiles[op.value] = InRegisters(home, self.compute(op, home))
        return None

    def compute(self, op: Op, layout: Layout) -> Registers:
        """A view, a new tile or an elementwise op."""
        elements = layout.elements
        if op.name in VIEWS:
            source, index_map = op.operands[0], source_map(op)
            registers = self.registers(source, layout.mapped(index_map, source.tile.shape))
            return {each: registers[index_map(each)] for each in elements}
        if op.name == "tile_splat":
            return dict.fromkeys(elements, self.get(op.operands[0]))
        if op.name == "tile_arange":
            first = self.linear(layout.threads)
            return {x: self.cast(self.op("add", first, integer(x)), INT32) for x in elements}
        operands = [
            self.registers(x, layout) if x.is_tile else dict.fromkeys(elements, self.get(x))
            for x in op.operands
        ]
        apply = functools.partial(self.op, op.name, type=op.value.scalar, attribute=op.attribute)
        return {element: apply(*(each[element] for each in operands)) for element in elements}

    def access_layout(self, op: Op, tile: Tile, given: Layout) -> Layout:
        """The given one, unless it would waste most of what the memory moves."""
        window = self.plan.windows[op]
        if window.axis is None or not self.machine.has_vectors or self.budget.is_frugal:
            return given
        is_good = given.fills_sectors(window.axis, tile.element.itemsize)
        return given if is_good else access_layout(tile, window, self.machine)

    def load(self, op: Op, operands: Sequence[Value]) -> InRegisters | InShared:
        touches = self.footprints.of(op)
        if op in self.copied:
            copy = prefetching.plan_copy(op, self.plan, self.machine, stages=1)
            touches.append(Touch(copy.tile.buffer, writes=True))
            self.touch(*touches)
            accesses.copy(self, operands[:-1], *copy)
            self.commit_copies(*touches)
            return copy.tile
        layout = self.access_layout(op, op.value.tile, self.plan.homes[op.value])
        self.require_room(op.value.tile, layout)
        self.touch(*touches)
        return InRegisters(layout, accesses.load(self, operands, self.plan.windows[op], layout))

    def store(self, op: Op, corner: Sequence[Value]) -> None:
        value = op.operands[-1]
        layout = self.access_layout(op, value.tile, self.in_registers(value).layout)
        tile = InRegisters(layout, self.registers(value, layout))
        self.touch(*self.footprints.of(op))
        accesses.store(self, corner, self.plan.windows[op], tile, op.name == "tile_atomic_add")

    def multiply(self, op: Op) -> InRegisters:
        product = self.plan.products[op]
        total = self.registers(op.operands[2], product.result)
        operands = (op.operands[0], product.left), (op.operands[1], product.right)

        def factors(staged: Callable[[Value], _Staged]) -> list[_Staged | Registers]:
            return [
                staged(value) if self.plan.is_shared(value, op) else self.registers(value, layout)
                for value, layout in operands
            ]

        if (room := self.budget.slice_bytes) is None:
            left, right = factors(self.in_shared)
            total = products.multiply(self, product, left, right, total)
        else:
            total = slicing.multiply(self, product, factors(self.in_registers), total, room)
        return InRegisters(product.result, total)
