"""A gang's loads and stores, each in the cheapest form that its addresses allow."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from gpukern.ir import Op
from gpukern.lowering.control import emit_if
from gpukern.lowering.memory import alignment_of, element_of, space_of
from gpukern.lowering.model import from_memory, memory_type, to_memory
from gpukern.lowering.text import Body, Operand, literal
from gpukern.targets.cpu.costs import MAX_GAP
from gpukern.targets.cpu.gang import Gang
from gpukern.targets.cpu.runs import ALWAYS, Run
from gpukern.types import Space

_CACHE_LINE = 64


class Place(NamedTuple):
    """Lane `n` touches `pointer + unit * offset[n]`; a scalar offset grows by `step` a lane."""

    pointer: Operand
    offset: Operand
    step: int
    unit: int
    twist: Operand | None = None
    """If set, lane `n` touches what lane `n ^ twist` otherwise would."""

    def gap(self, itemsize: int) -> int | None:
        """The elements from one lane's address to the next, if that is a known whole number."""
        if self.pointer.lanes or self.offset.lanes or self.step * self.unit % itemsize:
            return None
        return self.step * self.unit // itemsize

    def at(self, body: Body, offset: Operand) -> Operand:
        # Not `inbounds`: lane 0 may be inactive, and then outside the array.
        instruction = f"getelementptr i{8 * self.unit}, {self.pointer}, {offset}"
        return body.let("ptr", instruction, self.pointer.lanes or offset.lanes)

    def addresses(self, gang: Gang) -> Operand:
        return self.at(gang.body, gang.spread(self.offset, self.step))


def locate(gang: Gang, op: Op) -> Place:
    body, lanes, unit = gang.body, gang.lanes, op.unit
    pointer, offset = map(gang.held, op.operands[:2])
    step = gang.patterns[op.operands[1]].step or 0
    if space_of(op) is not Space.PRIVATE:
        return Place(pointer, offset, step, unit)
    pointer = Place(pointer, offset, 0, 1).at(body, gang.private_offset)
    scale, apart = (lanes, 1) if gang.layout.interleaved else (1, gang.private_stride // unit)
    offset = body.binary("mul", offset, offset.like(scale))
    if offset.lanes:
        return Place(pointer, body.binary("add", offset, gang.ramp(offset.element, apart)), 0, unit)
    return Place(pointer, offset, step * scale + apart, unit)


def is_adjacent(gang: Gang, op: Op) -> bool:
    """Whether the lanes touch neighbouring elements of one array."""
    pointer, offset = op.operands[:2]
    step = (gang.patterns[offset].step or 0) * op.unit
    is_common = gang.patterns.is_uniform(pointer) and space_of(op) is not Space.PRIVATE
    return is_common and step == element_of(op).itemsize


def _window(gang: Gang, place: Place, gap: int | None) -> tuple[Operand, list[int]] | None:
    """The start of a run of memory that holds every lane's element, and each element's lane."""
    lanes = gang.lanes
    if gap in (1, -1):
        lowest = place.offset.like(0 if gap > 0 else place.step * (lanes - 1))
        start = gang.body.binary("add", place.offset, lowest)
        return place.at(gang.body, start), [*range(lanes)][::gap]
    if gap and 1 < gap <= MAX_GAP and gang.cpu.has_masks:
        owners = [lanes if n % gap else n // gap for n in range(lanes * gap)]
        return place.at(gang.body, place.offset), owners
    return None


def _at_best_place(
    gang: Gang, op: Op, run: Run | None, access: Callable[[Place], list[Operand]]
) -> list[Operand]:
    """Makes an access, with a quick way for the gangs in which its offset is `run`."""
    body, place = gang.body, locate(gang, op)
    if run is None or place.pointer.lanes or space_of(op) is Space.PRIVATE:
        return access(place)
    regular = place._replace(offset=run.first, step=run.step, twist=run.twist)
    gap = regular.gap(element_of(op).itemsize)
    if gap is None or (gap != 1 and (run.twist or not 0 <= gap <= MAX_GAP)):
        return access(place)

    def by_active_lanes() -> list[Operand]:
        # Lanes that are masked off may break the run, and dense rows join up across their ends.
        firsts = body.binary("sub", place.offset, gang.ramp(place.offset.element, run.step))
        first = gang.lane(firsts, gang.first_lane(gang.mask))
        alike = body.compare("eq", firsts, gang.spread(first))
        return [gang.reduce("and", body.select(gang.active, alike, alike.like(True))), first]

    holds = run.holds
    if not run.twist:
        holds, first = emit_if(body, holds, lambda: [ALWAYS, run.first], by_active_lanes, True)
        regular = regular._replace(offset=first)
    return emit_if(body, holds, lambda: access(regular), lambda: access(place), likely=True)


def load(gang: Gang, op: Op, run: Run | None) -> Operand:
    def access(place: Place) -> list[Operand]:
        with gang.twisted(place.twist):
            value = _load(gang, op, place)
        return [gang.twist(gang.spread(value), place.twist) if run else value]

    [value] = _at_best_place(gang, op, run, access)
    if space_of(op) is Space.PRIVATE:
        value = gang.body.freeze(value)  # as in `lowering.memory.load`
    return from_memory(gang.body, value, op.value.type)


def store(gang: Gang, op: Op, run: Run | None) -> None:
    def access(place: Place) -> list[Operand]:
        with gang.twisted(place.twist):
            _store(gang, op, place)
        return []

    _at_best_place(gang, op, run, access)


def _load(gang: Gang, op: Op, place: Place) -> Operand:
    body, scalar = gang.body, element_of(op)
    element, gap = memory_type(scalar), place.gap(scalar.itemsize)
    if gap == 0:
        where = place.at(body, place.offset)
        return body.let(element, f"load {element}, {where}, align {alignment_of(op)}")
    if not (window := _window(gang, place, gap)):
        return _gather(gang, op, place)
    where, owners = window
    zeros = Operand(element, "zeroinitializer", len(owners))
    if gang.mask or len(owners) > gang.lanes:
        mask = gang.permute(gang.active, owners)
        value = _call_masked(body, op, "load", zeros, where, [mask, zeros])
    else:
        instruction = f"load {zeros.type}, {where}, align {alignment_of(op)}"
        value = body.let(element, instruction, gang.lanes)
    return gang.permute(value, [owners.index(lane) for lane in range(gang.lanes)])


def _gather(gang: Gang, op: Op, place: Place) -> Operand:
    body, mask = gang.body, gang.active
    zeros = Operand(memory_type(element_of(op)), "zeroinitializer", gang.lanes)
    if not gang.mask and place.gap(element_of(op).itemsize) is not None:
        # At constant distances, a load for each lane takes half as long as a gather instruction.
        first = place._replace(pointer=place.at(body, place.offset))
        for lane in range(gang.lanes):
            where = first.at(body, literal("i32", lane * place.step))
            one = body.let(
                zeros.element, f"load {zeros.element}, {where}, align {alignment_of(op)}"
            )
            zeros = body.let(zeros.element, f"insertelement {zeros}, {one}, i32 {lane}", gang.lanes)
        return zeros
    is_native = gang.cpu.has_masks and element_of(op).itemsize >= 4
    if gang.mask and not is_native and not place.pointer.lanes:
        # LLVM would branch for each lane. Inactive ones can read what an active one does.
        offsets = gang.spread(place.offset, place.step)
        safe = gang.spread(gang.lane(offsets, gang.first_lane(mask)))
        place, mask = place._replace(offset=body.select(mask, offsets, safe)), mask.like(True)
    return _call_masked(body, op, "gather", zeros, place.addresses(gang), [mask, zeros])


def _store(gang: Gang, op: Op, place: Place) -> None:
    body, source = gang.body, op.operands[2]
    gap = place.gap(source.scalar.itemsize)
    if gap == 0:
        value = gang.held(source) if gang.patterns.is_uniform(source) else gang.vector(source)
        value = to_memory(body, gang.lane(value, gang.first_lane(gang.mask)))
        body.do(f"store {value}, {place.at(body, place.offset)}, align {alignment_of(op)}")
        return
    value = gang.twist(to_memory(body, gang.vector(source)), place.twist)
    if not (window := _window(gang, place, gap)):
        _call_masked(body, op, "scatter", value, place.addresses(gang), [gang.active])
        return
    where, owners = window
    value = gang.permute(value, owners)
    if gang.mask or len(owners) > gang.lanes:
        _call_masked(body, op, "store", value, where, [gang.permute(gang.active, owners)])
    else:
        body.do(f"store {value}, {where}, align {alignment_of(op)}")


def _call_masked(
    body: Body, op: Op, kind: str, data: Operand, where: Operand, rest: Sequence[Operand]
) -> Operand:
    """Calls a masked intrinsic on vectors like `data`, which a store writes."""
    name = f"llvm.masked.{kind}.{data.suffix}.{where.suffix}"
    operands = [where, literal("i32", alignment_of(op)), *rest]
    if not op.results:
        return body.call("void", name, data, *operands)
    return body.call(data.element, name, *operands, lanes=data.lanes)


def address(gang: Gang, op: Op) -> Operand:
    place = locate(gang, op)
    is_uniform = gang.patterns.is_uniform(op.value)
    where = place.at(gang.body, place.offset) if is_uniform else place.addresses(gang)
    return gang.body.convert("ptrtoint", where, "i64")


def prefetch(gang: Gang, op: Op) -> None:
    body, place = gang.body, locate(gang, op)
    if place.pointer.lanes or place.offset.lanes or not 0 < place.step * place.unit <= _CACHE_LINE:
        return
    last = (gang.lanes - 1) * place.step
    for line in (*range(0, last, max(_CACHE_LINE // place.unit, 1)), last):
        hint(body, place.at(body, body.binary("add", place.offset, place.offset.like(line))))


def hint(body: Body, where: Operand, to_write: bool = False) -> None:
    """Asks for a cache line, into the second level: rows may share one set of the first."""
    body.call("void", "llvm.prefetch.p0", where, *(literal("i32", n) for n in (to_write, 2, 1)))
