"""Gives an OS thread its own copy of an array that the kernel only adds to, such as a histogram.

Nothing in the launch can read such an array, so plain additions to the copy will do. One atomic
addition for each element that has changed passes them on when the run of blocks ends.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from gpukern.ir import Kernel, Op, Statement, Value, regions_of, walk
from gpukern.lowering import memory
from gpukern.lowering.control import emit_if, emit_range
from gpukern.lowering.memory import element_of
from gpukern.lowering.model import memory_type
from gpukern.lowering.text import Body, Operand, literal
from gpukern.targets.cpu.gang import Gang
from gpukern.types import INT32, Pointer, Space

CAPACITY = 1 << 16
"""The elements at the start of an array that a copy has room for."""
_ELEMENTS_PER_STATEMENT = 16  # beyond which clearing and scanning a copy might not pay
_CLEARED_TOGETHER = 16


def find_tallies(kernel: Kernel) -> dict[Value, Op]:
    """The pointer parameters of those arrays, each with one of the additions to it."""
    statements = list(walk(kernel.function.body))
    ops = [each for each in statements if isinstance(each, Op)]
    additions = list(filter(_is_addition, ops))
    if (
        not additions
        or not kernel.disjoint
        or kernel.spins
        or any(op.name == "fence" for op in ops)
    ):
        return {}
    used = {x for each in statements for region in regions_of(each) for x in region.yields}
    used.update(x for each in statements for x in each.operands[_is_addition(each) :])
    tallies: dict[Value, Op] = {}
    for op in additions:
        pointer, offset, addend = op.operands
        is_plain = offset.type is INT32 and op.attribute == addend.scalar.itemsize
        is_exact = addend.scalar.is_integer or kernel.reassociates
        is_alike = element_of(tallies.setdefault(pointer, op)) is addend.scalar
        if op.value in used or not (is_plain and is_exact and is_alike):
            used.add(pointer)
    return {
        pointer: tallies[pointer]
        for pointer in kernel.parameters
        if pointer in tallies and pointer not in used and pointer.type == Pointer(Space.GLOBAL)
    }


def _is_addition(statement: Statement) -> bool:
    return isinstance(statement, Op) and statement.name == "atomic_add"


def affordable(body: Body, blocks: Operand, cost: int | None) -> Operand:
    """How much of a copy to use for so many blocks, each of which runs `cost` statements."""
    if cost is None:
        return literal("i32", CAPACITY)
    few = body.intrinsic("umin", blocks, blocks.like(CAPACITY))
    elements = body.binary("mul", few, few.like(min(cost * _ELEMENTS_PER_STATEMENT, CAPACITY)))
    return body.resize(body.intrinsic("umin", elements, few.like(CAPACITY)), "i32")


@dataclass
class Tally:
    """The copy is cleared as far as the offsets have reached, and no further than `limit`."""

    gang: Gang
    addition: Op
    copy: Operand
    limit: Operand

    def __post_init__(self) -> None:
        self.body, self.element = self.gang.body, memory_type(element_of(self.addition))
        self._cleared = self.body.alloca("i32", 4)
        self.body.do(f"store i32 0, {self._cleared}")

    def add(
        self, offsets: Operand, to_copy: Callable[[], None], to_array: Callable[[], None]
    ) -> None:
        body, gang, cleared = self.body, self.gang, self.cleared()
        offsets = body.select(gang.active, offsets, offsets.like(0))

        def extend() -> list[Operand]:
            greatest = gang.reduce("umax", offsets)  # a negative offset counts as a huge one
            fits = body.compare("ult", greatest, self.limit)
            emit_if(body, fits, lambda: self.clear(cleared, greatest))
            return [fits]

        is_clear = gang.reduce("and", body.compare("ult", offsets, gang.spread(cleared)))
        [fits] = emit_if(body, is_clear, lambda: [literal("i1", True)], extend, likely=True)
        emit_if(body, fits, to_copy, to_array)

    def cleared(self) -> Operand:
        return self.body.let("i32", f"load i32, {self._cleared}")

    def clear(self, first: Operand, last: Operand) -> None:
        body, zeros = self.body, literal(self.element, 0, _CLEARED_TOGETHER)
        last = body.binary("or", last, last.like(_CLEARED_TOGETHER - 1))
        end = body.binary("add", last, last.like(1))

        def write(offset: Operand) -> None:
            body.do(f"store {zeros}, {self.at(self.copy, offset)}, align 64")

        emit_range(body, first, end, _CLEARED_TOGETHER, write)
        body.do(f"store {end}, {self._cleared}")

    def pass_on(self) -> None:
        body, array = self.body, self.gang.held(self.addition.operands[0])

        def visit(offset: Operand) -> None:
            total = body.let(self.element, f"load {self.element}, {self.at(self.copy, offset)}")

            def add() -> None:
                memory.atomic(body, self.addition, self.at(array, offset), total, order="monotonic")

            unequal = "une" if element_of(self.addition).is_float else "ne"
            emit_if(body, body.compare(unequal, total, total.like(0)), add)

        emit_range(body, literal("i32", 0), self.cleared(), 1, visit)

    def at(self, pointer: Operand, offset: Operand) -> Operand:
        return self.body.let("ptr", f"getelementptr {self.element}, {pointer}, {offset}")
