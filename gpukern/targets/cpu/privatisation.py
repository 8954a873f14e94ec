"""Privatised reductions: each OS thread gets its own copy of an array that is only added to.

Nothing in the launch reads such an array (a histogram, say), so plain additions to the copy will
do. When a chunk of blocks ends, each element that has changed is added atomically to the array.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from gpukern.analysis.dependence import Dependences
from gpukern.ir import Kernel, Op, Statement, Value, walk_ops
from gpukern.lowering import memory
from gpukern.lowering.control import emit_if, emit_range
from gpukern.lowering.memory import element_of
from gpukern.lowering.model import memory_type
from gpukern.lowering.text import Body, Operand, literal
from gpukern.targets.cpu.gang import Gang
from gpukern.types import INT32, Pointer, Scalar, Space

CAPACITY = 1 << 16
"""The elements at the start of an array that a copy has room for."""
_ELEMENTS_PER_STATEMENT = 16  # beyond which clearing and scanning a copy might not pay
_CLEARED_TOGETHER = 16


def find_privatisable(kernel: Kernel) -> dict[Value, Op]:
    """The pointer parameters of the arrays that are only added to, each with one addition."""
    ops = list(walk_ops(kernel.body))
    if kernel.spins or not kernel.disjoint or any(op.name == "fence" for op in ops):
        return {}
    if not any(op.name == "atomic_add" for op in ops):
        return {}
    dependences = Dependences(kernel.function)

    def can_privatise(user: Statement, element: Scalar) -> bool:
        if not isinstance(user, Op) or user.name != "atomic_add" or dependences.is_used(user.value):
            return False
        is_plain = user.operands[1].type is INT32 and user.unit == element.itemsize
        is_exact = element.is_integer or kernel.reassociates
        return is_plain and is_exact and element_of(user) is element

    found: dict[Value, Op] = {}
    for pointer in kernel.parameters:
        match dependences.users.get(pointer) if pointer.type == Pointer(Space.GLOBAL) else None:
            case [Op("atomic_add") as first, *_] as users:
                if all(can_privatise(user, element_of(first)) for user in users):
                    found[pointer] = first
    return found


def usable_elements(body: Body, blocks: Operand, cost: int | None) -> Operand:
    """How much of a copy to use for so many blocks, each of which runs `cost` statements."""
    if cost is None:
        return literal("i32", CAPACITY)
    few = body.intrinsic("umin", blocks, blocks.like(CAPACITY))
    elements = body.binary("mul", few, few.like(min(cost * _ELEMENTS_PER_STATEMENT, CAPACITY)))
    return body.resize(body.intrinsic("umin", elements, few.like(CAPACITY)), "i32")


@dataclass
class PrivatisedArray:
    """An array's copy, which is zeroed lazily as offsets reach further, up to `limit` elements."""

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
        """Emits `to_copy` for when all the offsets are within the limit, and else `to_array`."""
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
        """Zeroes the copy from `first` to at least `last`, and records how far that went."""
        body, zeros = self.body, literal(self.element, 0, _CLEARED_TOGETHER)
        last = body.binary("or", last, last.like(_CLEARED_TOGETHER - 1))
        end = body.binary("add", last, last.like(1))

        def write(offset: Operand) -> None:
            body.do(f"store {zeros}, {self.at(self.copy, offset)}, align 64")

        emit_range(body, first, end, _CLEARED_TOGETHER, write)
        body.do(f"store {end}, {self._cleared}")

    def flush(self) -> None:
        """Adds the copy's nonzero elements to the array."""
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
