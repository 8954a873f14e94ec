"""A gang's loads and stores, each in the cheapest form that its addresses allow."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from gpukern.ir import Constant, Loop, Op
from gpukern.lowering.control import emit_if
from gpukern.lowering.memory import alignment_of, element_of, space_of
from gpukern.lowering.model import from_memory, memory_type, to_memory
from gpukern.lowering.text import Body, Operand, literal
from gpukern.targets.cpu.gang import Gang
from gpukern.types import Space

_MAX_GAP = 4  # elements from lane to lane, up to which one wide access beats a gather
_ROUNDS_AHEAD = 6
_CACHE_LINE = 64


class Place(NamedTuple):
    """Lane `n` touches `pointer + unit * offset[n]`; a scalar offset grows by `step` a lane."""

    pointer: Operand
    offset: Operand
    step: int
    unit: int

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
    body, lanes, unit = gang.body, gang.lanes, op.attribute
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


def _window(gang: Gang, place: Place, gap: int | None) -> tuple[Operand, list[int]] | None:
    """The start of a run of memory that holds every lane's element, and each element's lane."""
    lanes = gang.lanes
    if gap in (1, -1):
        lowest = place.offset.like(0 if gap > 0 else place.step * (lanes - 1))
        start = gang.body.binary("add", place.offset, lowest)
        return place.at(gang.body, start), [*range(lanes)][::gap]
    if gap and 1 < gap <= _MAX_GAP and gang.cpu.has_masks:
        owners = [lanes if n % gap else n // gap for n in range(lanes * gap)]
        return place.at(gang.body, place.offset), owners
    return None


def _in_a_run(
    gang: Gang, op: Op, may_be_adjacent: bool, access: Callable[[Place], list[Operand]]
) -> list[Operand]:
    """Makes an access, with a quick way for when varying offsets turn out to be consecutive."""
    body, place = gang.body, locate(gang, op)
    step, rest = divmod(element_of(op).itemsize, place.unit)
    if not (may_be_adjacent and place.offset.lanes) or place.pointer.lanes or rest:
        return access(place)
    firsts = body.binary("sub", place.offset, gang.ramp(place.offset.element, step))
    first = gang.lane(firsts, gang.first_lane(gang.mask))
    apart = gang.reduce("or", gang.restrict(body.compare("ne", firsts, gang.spread(first))))
    run = place._replace(offset=first, step=step)
    return emit_if(body, apart, lambda: access(place), lambda: access(run))


def load(gang: Gang, op: Op, may_be_adjacent: bool) -> Operand:
    [value] = _in_a_run(gang, op, may_be_adjacent, lambda place: [_load(gang, op, place)])
    if space_of(op) is Space.PRIVATE:
        value = gang.body.freeze(value)  # as in `lowering.memory.load`
    return from_memory(gang.body, value, op.value.type)


def store(gang: Gang, op: Op, may_be_adjacent: bool) -> None:
    _in_a_run(gang, op, may_be_adjacent, lambda place: _store(gang, op, place))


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
    is_native = gang.cpu.has_masks and element_of(op).itemsize >= 4
    if gang.mask and not is_native and not place.pointer.lanes:
        # LLVM would branch for each lane. Inactive ones can read what an active one does.
        offsets = gang.spread(place.offset, place.step)
        safe = gang.spread(gang.lane(offsets, gang.first_lane(mask)))
        place, mask = place._replace(offset=body.select(mask, offsets, safe)), mask.like(True)
    return _call_masked(body, op, "gather", zeros, place.addresses(gang), [mask, zeros])


def _store(gang: Gang, op: Op, place: Place) -> list[Operand]:
    body, source = gang.body, op.operands[2]
    gap = place.gap(source.scalar.itemsize)
    if gap == 0:
        value = gang.held(source) if gang.patterns.is_uniform(source) else gang.vector(source)
        value = to_memory(body, gang.lane(value, gang.first_lane(gang.mask)))
        body.do(f"store {value}, {place.at(body, place.offset)}, align {alignment_of(op)}")
        return []
    value = to_memory(body, gang.vector(source))
    if not (window := _window(gang, place, gap)):
        _call_masked(body, op, "scatter", value, place.addresses(gang), [gang.active])
        return []
    where, owners = window
    value = gang.permute(value, owners)
    if gang.mask or len(owners) > gang.lanes:
        _call_masked(body, op, "store", value, where, [gang.permute(gang.active, owners)])
    else:
        body.do(f"store {value}, {where}, align {alignment_of(op)}")
    return []


def _call_masked(
    body: Body, op: Op, kind: str, data: Operand, where: Operand, rest: Sequence[Operand]
) -> Operand:
    """Calls a masked intrinsic on vectors like `data`, which a store writes."""
    name = f"llvm.masked.{kind}.{data.suffix}.{where.suffix}"
    operands = [where, literal("i32", alignment_of(op)), *rest]
    if op.result is None:
        return body.call("void", name, data, *operands)
    return body.call(data.element, name, *operands, lanes=data.lanes)


def address(gang: Gang, op: Op) -> Operand:
    place = locate(gang, op)
    is_uniform = gang.patterns.is_uniform(op.value)
    where = place.at(gang.body, place.offset) if is_uniform else place.addresses(gang)
    return gang.body.convert("ptrtoint", where, "i64")


def prefetch(gang: Gang, loop: Loop) -> None:
    """Asks early for what a grid-stride loop will read, as hardware misses long strides."""
    ops = [each for each in loop.body.statements if isinstance(each, Op)]
    defined = {*loop.carried, *(x for each in loop.body.statements for x in each.results)}
    adds = {op.value: op.operands for op in ops if op.name == "add"}
    for index, following in zip(loop.carried, loop.body.yields, strict=True):
        match adds.get(following):
            case (first, stride) if first is index and stride not in defined:
                is_near = isinstance(stride, Constant) and abs(stride.value) <= gang.lanes
                if is_near or not gang.patterns[index].step or not gang.patterns.is_uniform(stride):
                    continue
                for op in ops:
                    if (
                        op.name == "load"
                        and op.operands[1] is index
                        and op.operands[0] not in defined
                    ):
                        _prefetch(gang, op, gang.held(stride))


def _prefetch(gang: Gang, op: Op, stride: Operand) -> None:
    body, place = gang.body, locate(gang, op)
    if space_of(op) is not Space.GLOBAL or place.gap(element_of(op).itemsize) != 1:
        return
    ahead = body.binary("add", place.offset, body.binary("mul", stride, stride.like(_ROUNDS_AHEAD)))
    for line in range(0, gang.lanes * place.step, max(_CACHE_LINE // place.unit, 1)):
        where = place.at(body, body.binary("add", ahead, ahead.like(line)))
        body.call("void", "llvm.prefetch.p0", where, *(literal("i32", n) for n in (0, 3, 1)))
