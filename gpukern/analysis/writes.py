"""Whether a place in memory may have been written since some point of a walk over flattened IR."""

from __future__ import annotations

from typing import NamedTuple

from gpukern.ir import Attribute, Constant, Effect, Op, Parameter, Value
from gpukern.ir.ops import ATOMICS, EFFECTS
from gpukern.types import Pointer, Space

_FURTHEST = 256
"""How many writes to look back over, so that the time stays linear."""


class Place(NamedTuple):
    """`size` bytes at `pointer + unit * (base + shift)`."""

    pointer: Value
    base: Value | None
    shift: int
    unit: int
    size: int


class Writes:
    """A log of writes. In a `disjoint` launch no written argument overlaps another."""

    def __init__(self, disjoint: bool) -> None:
        self._disjoint = disjoint
        self._log: list[Place | Value | None] = []
        """For each write its place, or only its pointer; or `None`, if it may be anywhere."""
        self._sums: dict[Value, tuple[Value | None, int]] = {}
        self._owners: dict[Value, object] = {}

    @property
    def now(self) -> int:
        return len(self._log)

    def note_definition(
        self, name: str, operands: tuple[Value, ...], result: Value, attribute: Attribute
    ) -> None:
        match name, operands:
            case "allocate", _:
                self._owners[result] = attribute
            case "add", (value, Constant(value=int(shift))) | (Constant(value=int(shift)), value):
                base, earlier = self._split(value)
                self._sums[result] = base, earlier + shift

    def place(self, operands: tuple[Value, ...], unit: int, size: int) -> Place:
        """That of an access with these operands."""
        return Place(operands[0], *self._split(operands[1]), unit, size)

    def note(self, op: Op, operands: tuple[Value, ...], is_repeated: bool = False) -> None:
        """Logs what an op may write. One that `is_repeated` may have other operands each time."""
        if op.name != "store" and op.name not in ATOMICS:
            if EFFECTS[op.name] in (Effect.WRITE, Effect.WARP, Effect.BLOCK):
                self._log.append(None)
        elif is_repeated or op.name != "store":
            self._log.append(operands[0])
        else:
            self._log.append(self.place(operands, op.unit, operands[2].scalar.itemsize))

    def may_have_changed(self, place: Place, since: int) -> bool:
        return self.now - since > _FURTHEST or any(self._meets(place, x) for x in self._log[since:])

    def _split(self, offset: Value) -> tuple[Value | None, int]:
        if isinstance(offset, Constant):
            return None, int(offset.value)
        return self._sums.get(offset, (offset, 0))

    def _meets(self, place: Place, write: Place | Value | None) -> bool:
        if not isinstance(write, Place):
            return write is None or self._may_alias(place.pointer, write)
        if (place.pointer, place.base, place.unit) != (write.pointer, write.base, write.unit):
            return self._may_alias(place.pointer, write.pointer)
        gap = write.shift - place.shift
        return -write.size < gap * place.unit < place.size or abs(gap) >= 2**31  # it may wrap

    def _may_alias(self, left: Value, right: Value) -> bool:
        if left is right or left.type != right.type:
            return left is right
        if left.type == Pointer(Space.GLOBAL):
            return not (self._disjoint and all(isinstance(x, Parameter) for x in (left, right)))
        first, second = self._owners.get(left), self._owners.get(right)
        return first is second or first is None or second is None
