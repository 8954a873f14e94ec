"""Lets a gang read for its inactive lanes too, where the lanes are a constant distance apart.

That is safe if the first and the last lane are active, or if all is on an active lane's page.
"""

from __future__ import annotations

from typing import NamedTuple

from gpukern.ir import Op
from gpukern.lowering.control import emit_if
from gpukern.lowering.memory import alignment_of, element_of, space_of
from gpukern.lowering.model import memory_type
from gpukern.lowering.text import Operand, literal
from gpukern.targets.cpu.gang import Gang
from gpukern.targets.cpu.memory.addresses import Addresses
from gpukern.types import Space

_PAGE_BYTES = 4096  # or a multiple of it
LONGEST_GAP = 16


class Span(NamedTuple):
    """The `length` elements from `start`, which hold `row` of them for each lane."""

    start: Operand
    length: int
    first: int
    """The place of lane 0's row."""
    gap: int
    row: int

    @classmethod
    def of(cls, gang: Gang, addresses: Addresses, gap: int, count: int) -> Span:
        body, last = gang.body, gang.lanes - 1
        lowest = addresses.offset.like(min(addresses.step * last, 0))
        start = addresses.at(body, body.binary("add", addresses.offset, lowest))
        return cls(start, abs(gap) * last + count, max(-gap * last, 0), gap, count)


def can_overread(op: Op) -> bool:
    """LLVM knows the size of a private array or a table, and may count on it."""
    return space_of(op) in (Space.GLOBAL, Space.SHARED)


def readable(gang: Gang, op: Op, span: Span) -> Operand:
    """The start of the span or, in the rare case that it is not safe to read, that of a copy."""
    body, element = gang.body, element_of(op)
    start, copy = span.start, body.alloca(f"[{span.length} x {memory_type(element)}]", 64)
    if gang.may_be_idle:
        start = body.select(gang.reduce("or", gang.active), start, copy)
    address = body.convert("ptrtoint", start, "i64")
    within_page = body.binary("and", address, address.like(_PAGE_BYTES - 1))
    room = address.like(_PAGE_BYTES - span.length * element.itemsize)

    def from_copy() -> list[Operand]:
        copy_rows(gang, op, span, span.start, copy)
        return [copy]

    def across_pages() -> list[Operand]:
        ends = literal("i32", 1 | 1 << (gang.lanes - 1))
        has_ends = body.compare("eq", body.binary("and", gang.bits(gang.active), ends), ends)
        return emit_if(body, has_ends, lambda: [start], from_copy)

    is_on_one_page = body.compare("sle", within_page, room)
    return emit_if(body, is_on_one_page, lambda: [start], across_pages, likely=True)[0]


def copy_rows(gang: Gang, op: Op, span: Span, source: Operand, target: Operand) -> None:
    """Copies the active lanes' rows from one span to another."""
    body, align = gang.body, f"align {alignment_of(op)}"
    row = Operand(memory_type(element_of(op)), "poison", span.row)

    def copy(lane: Operand) -> None:
        distance = body.binary("mul", lane, lane.like(span.gap))
        place = body.binary("add", distance, lane.like(span.first))
        old, new = (
            body.let("ptr", f"getelementptr {row.element}, {each}, {place}")
            for each in (source, target)
        )
        value = body.let(row.element, f"load {row.type}, {old}, {align}", row.lanes)
        body.do(f"store {value}, {new}, {align}")

    gang.each_lane(gang.bits(gang.active), copy)
