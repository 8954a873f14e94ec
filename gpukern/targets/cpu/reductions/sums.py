"""One OS thread's partial sums for an array, kept for only the parts of it that are added to.

A sum starts as the identity of addition and takes plain additions. It reaches the array by an
atomic one, as does an addition that finds no sum, so whatever else adds to the array loses nothing.

The array's first elements, as far as `reach`, have their sums in a flat copy. The rest have them in
pages. A table maps a page's number to the slot that holds it, and is never cleared: an entry counts
only if its slot is in use and names that page as its owner. An element may come to have several
sums, which does no harm.

Sums cost time to clear and to scan, so they are earned by the additions made so far. A launch that
adds little, or all over a large array, then loses little by trying.
"""

from __future__ import annotations

from collections.abc import Callable

from gpukern.lowering.control import emit_if, emit_range
from gpukern.lowering.model import memory_type
from gpukern.lowering.text import Operand, literal, literal_vector
from gpukern.structs import dataclass
from gpukern.targets.cpu.gang import Gang
from gpukern.targets.cpu.memory.access import hint
from gpukern.targets.cpu.reductions.strips import STRIP, add_strip, changes, plus
from gpukern.types import Scalar

LONGEST_RUN = STRIP
"""The adjacent elements that one look-up serves. Each page, and the copy, has this many extra."""
MOST_LANES = 32

_PAGE_BITS = 8
_SLOT_ELEMENTS = (1 << _PAGE_BITS) + LONGEST_RUN
_TABLE_ENTRIES = 1 << 18
_MOST_ADDITIONS = 1 << 26  # that are counted
_FREE_REACH, _REACH_PER_ADDITION = 256, 16
# A page takes 256 additions to earn, and more with each that is in use: the more there are, the
# likelier that they are out of the cache, and that none will be added to often.
_PAGE_PRICE, _PRICE_SHIFT = 256, 5


@dataclass(frozen=True)
class Room:
    """Where the parts of an array's sums lie in a piece of scratch memory, in bytes."""

    element: Scalar
    most_reach: int
    slots: int

    reach = 0
    used = 4  # how many slots are in use
    additions = 8  # since the slots were last emptied
    skips = 12  # the runs that are yet to go without looking for pages
    length = 16  # this and the next two are the pending run
    starts = 64
    rows = starts + 4 * MOST_LANES
    table = rows + 8 * MOST_LANES * LONGEST_RUN
    owners = table + 4 * _TABLE_ENTRIES

    @classmethod
    def within(cls, nbytes: int, element: Scalar) -> Room:
        """Gives about half of the bytes to the flat copy, and half to pages."""
        half = max(nbytes // element.itemsize // 2 // (MOST_LANES << _PAGE_BITS), 3) * MOST_LANES
        return cls(element, half << _PAGE_BITS, half)

    @property
    def sums(self) -> int:
        """The flat copy, then the slots, then the spare sums. Their *indices* count elements."""
        return self.owners + 4 * self.slots

    @property
    def first_slot(self) -> int:
        return self.most_reach + LONGEST_RUN

    @property
    def spare(self) -> int:
        """The index of a run of sums for each lane, which stand for no element."""
        return self.first_slot + self.slots * _SLOT_ELEMENTS

    @property
    def nbytes(self) -> int:
        return self.sums + (self.spare + (MOST_LANES + 1) * LONGEST_RUN) * self.element.itemsize


def i32(number: int) -> Operand:
    return literal("i32", number)


class Sums:
    """Emits operations on the sums at `memory`, which are for the array at `array`."""

    def __init__(self, gang: Gang, room: Room, memory: Operand, array: Operand) -> None:
        self.gang, self.body, self.room = gang, gang.body, room
        self.memory, self.array = memory, array
        self.element = memory_type(room.element)
        self.next_in_run: object = None
        """What the addition written last says of one that would continue its run."""

    # Scratch memory

    def part(self, offset: int) -> Operand:
        return self.at("i8", self.memory, i32(offset))

    def at(self, element: str, pointer: Operand, index: Operand) -> Operand:
        return self.body.let("ptr", f"getelementptr {element}, {pointer}, {index}", index.lanes)

    def load(self, element: str, where: Operand, lanes: int = 0) -> Operand:
        type = Operand(element, "", lanes).type
        return self.body.let(element, f"load {type}, {where}, align 4", lanes)

    def store(self, value: Operand, where: Operand) -> None:
        self.body.do(f"store {value}, {where}, align 4")

    def get(self, offset: int) -> Operand:
        return self.load("i32", self.part(offset))

    def set(self, offset: int, value: Operand) -> None:
        self.store(value, self.part(offset))

    def call(self, write: Callable[..., None], *operands: Operand) -> None:
        """Calls a function, which `write(sums, *operands)` defines once for each element type."""

        def define(gang: Gang, memory: Operand, array: Operand, *rest: Operand) -> None:
            write(Sums(gang, self.room, memory, array), *rest)

        self.gang.call(self._symbol(write), define, self.memory, self.array, *operands)

    def has_called(self, write: Callable[..., None]) -> bool:
        return self._symbol(write) in self.body.module.globals

    def _symbol(self, write: Callable[..., None]) -> str:
        return f"sums.{write.__name__.strip('_')}.{self.element}"

    # Sums

    def reset(self) -> None:
        for offset in (Room.reach, Room.used, Room.additions, Room.skips, Room.length):
            self.set(offset, i32(0))
        self.clear(i32(0), LONGEST_RUN)

    def sum(self, index: Operand) -> Operand:
        return self.at(self.element, self.part(self.room.sums), self.body.resize(index, "i64"))

    def clear(self, index: Operand, count: int) -> None:
        # Negative zero, since adding the other one would change an element that is -0.0.
        self.store(literal(self.element, -0.0, count), self.sum(index))

    def accumulate(self, where: Operand, addend: Operand) -> None:
        self.store(plus(self.body, self.load(self.element, where, addend.lanes), addend), where)

    def earn(self, additions: Operand) -> None:
        total = self.body.binary("add", self.get(Room.additions), additions)
        self.set(Room.additions, self.body.intrinsic("umin", total, i32(_MOST_ADDITIONS)))

    def reaches(self, offsets: Operand) -> Operand:
        """Whether the flat copy has every one of these elements."""
        reach = self.gang.spread(self.get(Room.reach))
        return self.gang.reduce("and", self.body.compare("ult", offsets, reach))

    def extend(self, offset: Operand) -> Operand:
        """Makes the flat copy reach an element, if that is earned. Gives whether it does."""
        body, reach = self.body, self.get(Room.reach)
        earned = body.binary("mul", self.get(Room.additions), i32(_REACH_PER_ADDITION))
        earned = body.binary("add", earned, i32(_FREE_REACH))
        limit = body.intrinsic("umin", earned, i32(self.room.most_reach))
        fits = body.compare("ult", offset, body.intrinsic("umax", limit, reach))

        def clear() -> None:
            end = body.binary("add", body.binary("or", offset, i32(STRIP - 1)), i32(1))
            emit_range(
                body, reach, end, STRIP, lambda x: self.clear(self._add(x, LONGEST_RUN), STRIP)
            )
            self.set(Room.reach, body.intrinsic("umax", reach, end))

        emit_if(body, fits, clear)  # a negative offset counts as a huge one
        return fits

    # Pages

    def find(self, offset: Operand) -> tuple[Operand, Operand]:
        """Whether an element has a sum in a page, and the index of that. Takes a vector too."""
        body, page, used = self.body, self._page_of(offset), self.get(Room.used)
        slot = self._read(self._entry(page))
        is_used = body.compare("ult", slot, self.gang.spread(used) if offset.lanes else used)
        owner = self._read(self._owner(body.select(is_used, slot, slot.like(0))))
        is_found = body.binary("and", is_used, body.compare("eq", owner, page))
        return is_found, self._index(slot, offset)

    def can_claim(self) -> Operand:
        body, used = self.body, self.get(Room.used)
        average = self._add(body.binary("lshr", used, i32(_PRICE_SHIFT)), _PAGE_PRICE)
        price = body.binary("mul", self._add(used, 1), average)
        return body.compare("uge", self.get(Room.additions), price)

    def make_room(self) -> None:
        """Sees that each lane can claim a slot. It ends the life of every index from `find`."""
        has_room = self.body.compare("ule", self.get(Room.used), i32(self.room.slots - MOST_LANES))
        emit_if(self.body, has_room, tuple, lambda: self.call(Sums._flush_pages), likely=True)

    def claim(self, offset: Operand) -> Operand:
        """Gives a slot to an element's page, and gives the index of the element's sum."""
        page, slot = self._page_of(offset), self.get(Room.used)
        self.set(Room.used, self._add(slot, 1))
        self.store(slot, self._entry(page))
        self.store(page, self._owner(slot))
        self.clear(self._index(slot, i32(0)), _SLOT_ELEMENTS)
        return self._index(slot, offset)

    def _add(self, value: Operand, number: int) -> Operand:
        return self.body.binary("add", value, value.like(number))

    def _page_of(self, offset: Operand) -> Operand:
        return self.body.binary("ashr", offset, offset.like(_PAGE_BITS))

    def _entry(self, page: Operand) -> Operand:
        number = self.body.binary("and", page, page.like(_TABLE_ENTRIES - 1))
        return self.at("i32", self.part(Room.table), number)

    def _owner(self, slot: Operand) -> Operand:
        return self.at("i32", self.part(Room.owners), slot)

    def _index(self, slot: Operand, offset: Operand) -> Operand:
        within = self.body.binary("and", offset, offset.like((1 << _PAGE_BITS) - 1))
        first = self._add(
            self.body.binary("mul", slot, slot.like(_SLOT_ELEMENTS)), self.room.first_slot
        )
        return self.body.binary("add", first, within)

    def _read(self, where: Operand) -> Operand:
        if not where.lanes:
            return self.load("i32", where)
        zeros, everywhere = literal("i32", 0, where.lanes), literal("i1", True, where.lanes)
        name = f"llvm.masked.gather.{zeros.suffix}.{where.suffix}"
        return self.body.call("i32", name, where, i32(4), everywhere, zeros, lanes=where.lanes)

    # The array

    def add_to_array(self, offset: Operand, addend: Operand) -> None:
        operation = "fadd" if self.room.element.is_float else "add"
        where = self.at(self.element, self.array, offset)
        self.body.do(f"atomicrmw {operation} {where}, {addend} monotonic")

    def flush(self) -> None:
        """Adds every sum to the array. They must be reset before they are used again."""
        self.call(Sums._flush_pages)
        self.commit(i32(0), i32(0), self._add(self.get(Room.reach), LONGEST_RUN))

    def _flush_pages(self) -> None:
        body, used = self.body, self.get(Room.used)

        def origin(slot: Operand) -> tuple[Operand, Operand]:
            offset = body.binary("shl", self.load("i32", self._owner(slot)), i32(_PAGE_BITS))
            return offset, self._index(slot, i32(0))

        def visit(slot: Operand) -> None:
            offset, index = origin(body.intrinsic("umin", self._add(slot, 1), self._add(used, -1)))
            first = self.at(self.element, self.array, offset)

            def prefetch(start: Operand) -> None:
                strip = self.load(self.element, self.sum(body.binary("add", index, start)), STRIP)
                is_changed = self.gang.reduce("or", changes(body, strip))
                hint(
                    body, self.at(self.element, first, body.select(is_changed, start, i32(0))), True
                )

            emit_range(body, i32(0), i32(_SLOT_ELEMENTS), STRIP, prefetch)
            self.commit(*origin(slot), i32(_SLOT_ELEMENTS))

        emit_range(body, i32(0), used, 1, visit)
        self.set(Room.used, i32(0))
        self.set(Room.additions, i32(0))

    def commit(self, offset: Operand, index: Operand, count: Operand) -> None:
        """Adds `count` sums from `index` to the array's elements from `offset`."""
        self.call(Sums._commit, offset, index, count)

    def _commit(self, offset: Operand, index: Operand, count: Operand) -> None:
        body, gang = self.body, self.gang
        target, source = self.at(self.element, self.array, offset), self.sum(index)
        # A strip starts at a multiple of eight bytes, so perhaps one element early.
        excess = body.binary("and", body.convert("ptrtoint", target, "i32"), i32(7))
        first = body.binary("sdiv", excess, i32(-self.room.element.itemsize))

        def visit(start: Operand) -> None:
            strip = self.load(self.element, self.at(self.element, source, start), STRIP)
            numbers = body.binary(
                "add", gang.splat(start, STRIP), literal_vector("i32", range(STRIP))
            )
            is_inside = body.compare("ult", numbers, gang.splat(count, STRIP))
            addends = body.select(is_inside, strip, strip.like(-0.0))
            add_strip(gang, self.at(self.element, target, start), addends)

        emit_range(body, first, count, STRIP, visit)
