"""Where each lane of a gang reads or writes."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from gpukern.ir import Arithmetic, Constant, Op, Value
from gpukern.lowering.memory import space_of
from gpukern.lowering.text import Body, Operand, literal
from gpukern.targets.cpu.gang import Gang
from gpukern.types import Space


class Addresses(NamedTuple):
    """Each lane's address: `pointer + unit * offset`. A scalar offset grows by `step` a lane."""

    pointer: Operand
    offset: Operand
    step: int
    unit: int
    lane_xor: Operand | None = None
    """If set, lane `n` touches what lane `n ^ lane_xor` otherwise would."""
    is_padded: bool = False
    """Whether, if lanes are adjacent, even the inactive ones touch only this OS thread's memory."""

    def gap(self, itemsize: int) -> int | None:
        """The elements from one lane's address to the next, if that is a known whole number."""
        if self.pointer.lanes or self.offset.lanes or self.step * self.unit % itemsize:
            return None
        return self.step * self.unit // itemsize

    def at(self, body: Body, offset: Operand) -> Operand:
        # Not `inbounds`: lane 0 may be inactive, and then outside the array.
        instruction = f"getelementptr i{8 * self.unit}, {self.pointer}, {offset}"
        return body.let("ptr", instruction, self.pointer.lanes or offset.lanes)

    def of_all_lanes(self, gang: Gang) -> Operand:
        return self.at(gang.body, gang.spread(self.offset, self.step))

    def moved(self, body: Body, nbytes: int) -> Addresses:
        if not nbytes:
            return self
        return self._replace(pointer=self._replace(unit=1).at(body, literal("i64", nbytes)))

    def by_lane(self, gang: Gang) -> Callable[[Operand], Operand]:
        """A function that emits the address of a lane, given its number."""
        body = gang.body
        if self.pointer.lanes:
            return gang.spill(self.of_all_lanes(gang))
        if self.offset.lanes:
            offset_of = gang.spill(self.offset)
            return lambda lane: self.at(body, offset_of(lane))
        first = self._replace(pointer=self.at(body, self.offset))
        return lambda lane: first.at(body, body.binary("mul", lane, lane.like(self.step)))

    def safe_to_read(self, gang: Gang) -> Addresses:
        """The same, except that each inactive lane has the address of an active one."""
        if not gang.mask:
            return self
        mask, first = gang.mask, gang.first_lane(gang.mask)

        def made_safe(vector: Operand) -> Operand:
            return gang.body.select(mask, vector, gang.spread(gang.spill(vector)(first)))

        pointer = made_safe(self.pointer) if self.pointer.lanes else self.pointer
        return self._replace(pointer=pointer, offset=made_safe(gang.spread(self.offset, self.step)))


def locate(gang: Gang, op: Op) -> Addresses:
    """The addresses of an access. Those in private arrays are moved to each thread's own copy."""
    body, lanes, unit = gang.body, gang.lanes, op.unit
    pointer, offset = map(gang.held, op.operands[:2])
    step = gang.patterns[op.operands[1]].step or 0
    if space_of(op) is not Space.PRIVATE:
        is_padded = pointer in gang.padded
        if not offset.lanes and not pointer.lanes:
            *fixed, moving = _terms(gang, op.operands[1])
            for term in fixed:
                pointer = Addresses(pointer, offset, 0, unit).at(body, gang.held(term))
            offset = gang.held(moving)
        return Addresses(pointer, offset, step, unit, is_padded=is_padded)
    pointer = Addresses(pointer, offset, 0, 1).at(body, gang.private_offset)
    if gang.layout.lanes == 1:
        return Addresses(pointer, offset, 0, unit)
    scale, apart = (lanes, 1) if gang.layout.interleaved else (1, gang.private_stride // unit)
    offset = body.binary("mul", offset, offset.like(scale))
    if offset.lanes:
        return Addresses(
            pointer, body.binary("add", offset, gang.ramp(offset.element, apart)), 0, unit
        )
    return Addresses(pointer, offset, step * scale + apart, unit, is_padded=not step)


def _terms(gang: Gang, offset: Value, depth: int = 4) -> list[Value]:
    """An exact sum as its uniform terms and then the rest, so that LLVM can hoist the former."""
    match gang.ops.get(offset) if depth else None:
        case Op("add", operands, attribute=Arithmetic.NO_WRAP) if all(map(gang.has, operands)):
            moving, fixed = sorted(operands, key=gang.patterns.is_uniform)
            if gang.patterns.is_uniform(fixed):
                return [*_terms(gang, fixed, depth - 1), *_terms(gang, moving, depth - 1)]
        case Op("sub", (moving, Constant(value=n) as fixed), attribute=Arithmetic.NO_WRAP):
            if gang.has(moving) and n > 0:
                return [Constant(fixed.scalar, -n), *_terms(gang, moving, depth - 1)]
    return [offset]
