"""Finds room for a block's shared arrays, private arrays and slots, mostly in scratch memory."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import field

from gpukern.analysis.uniformity import Patterns
from gpukern.ir import Allocation, Kernel, Value
from gpukern.lowering.device_function import define_global
from gpukern.lowering.model import memory_type
from gpukern.lowering.text import Body, Operand
from gpukern.structs import dataclass
from gpukern.targets.cpu.layout import Layout
from gpukern.targets.cpu.reductions.privatisation import find_privatisable
from gpukern.targets.cpu.reductions.sums import Room
from gpukern.targets.cpu.schedule import Schedule
from gpukern.types import Scalar, Space

_MAX_STACK_BYTES = 16 * 1024  # the caller's thread may have a small stack


def slot_form(slot: Value, patterns: Patterns, lanes: int) -> Operand:
    """An operand of the type in which a gang keeps this value."""
    element = memory_type(slot.type) if isinstance(slot.type, Scalar) else "ptr"
    return Operand(element, "poison", lanes if patterns[slot].step is None else 0)


def _padded(nbytes: int, to: int = 64) -> int:
    return -(-max(nbytes, 1) // to) * to


@dataclass
class Storage:
    """Each piece of scratch is a `noalias` parameter, so that LLVM knows they are apart."""

    pieces: list[tuple[Operand, int]] = field(default_factory=list)
    """Each parameter, and its offset in the scratch buffer."""
    scratch_bytes: int = 0
    arrays: dict[Allocation, Operand] = field(default_factory=dict)
    slots: dict[Value, Operand] = field(default_factory=dict)
    sums: dict[Value, tuple[Room, Operand]] = field(default_factory=dict)
    """The piece for the sums of each privatised array, by the array's pointer."""
    private_per_gang: bool = False
    """Whether private arrays must last from one sweep to the next."""
    private_stride: int = 0
    private_piece: Operand | None = None

    def reserve(self, nbytes: int, margin: int = 0) -> Operand:
        """Adds a piece of scratch memory, and gives the parameter that points to it."""
        piece = Operand("ptr", f"%scratch{len(self.pieces)}")
        self.pieces.append((piece, self.scratch_bytes + margin))
        self.scratch_bytes += _padded(nbytes) + 2 * margin
        return piece

    def open(self, body: Body, kernel: Kernel, layout: Layout) -> None:
        """Gives the private and captured arrays their addresses, at the top of the function."""
        offset = 0
        for number, allocation in enumerate(kernel.allocations):
            size = _padded(allocation.nbytes, 16) * (layout.lanes if layout.interleaved else 1)
            if allocation.space is Space.CONSTANT:
                self.arrays[allocation] = define_global(
                    body.module, f"array{number}", allocation, 0
                )
            elif allocation.space is Space.PRIVATE and self.private_piece:
                instruction = f"getelementptr i8, {self.private_piece}, i64 {offset}"
                self.arrays[allocation] = body.let("ptr", instruction)
                offset += size
            elif allocation.space is Space.PRIVATE:  # where LLVM can turn it into registers
                self.arrays[allocation] = body.alloca(f"[{size} x i8]", 64)


def plan_storage(kernel: Kernel, layout: Layout, schedule: Schedule, patterns: Patterns) -> Storage:
    def of(space: Space) -> Sequence[Allocation]:
        return [each for each in kernel.allocations if each.space is space]

    storage = Storage()
    for allocation in of(Space.SHARED):
        # A masked store may write back what the inactive lanes find beyond either end.
        storage.arrays[allocation] = storage.reserve(allocation.nbytes, _padded(8 * layout.lanes))
    for slot in schedule.slots:
        itemsize = slot.type.itemsize if isinstance(slot.type, Scalar) else 8
        lanes = slot_form(slot, patterns, layout.lanes).lanes or 1
        storage.slots[slot] = storage.reserve(itemsize * lanes * layout.gangs)
    for pointer, room in find_privatisable(kernel).items():
        storage.sums[pointer] = room, storage.reserve(room.nbytes)
    storage.private_stride = sum(_padded(each.nbytes, 16) for each in of(Space.PRIVATE))
    if gang_bytes := storage.private_stride * layout.lanes:
        storage.private_per_gang = schedule.only_sweep is None
        if storage.private_per_gang or not layout.interleaved or gang_bytes > _MAX_STACK_BYTES:
            gangs = layout.gangs if storage.private_per_gang else 1
            storage.private_piece = storage.reserve(gang_bytes * gangs)
    return storage
