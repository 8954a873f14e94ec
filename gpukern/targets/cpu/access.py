"""A gang's loads, stores and atomics, each in the cheapest form that its addresses allow."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from gpukern.ir import Op
from gpukern.lowering import memory
from gpukern.lowering.control import emit_loop
from gpukern.lowering.memory import alignment_of, element_of, space_of
from gpukern.lowering.model import from_memory, memory_type, to_memory
from gpukern.lowering.scalars import extreme
from gpukern.lowering.text import Body, Operand, literal
from gpukern.targets.cpu.gang import Gang
from gpukern.types import Space

_MAX_GAP = 4  # elements from lane to lane, up to which one wide access beats a gather


class _Place(NamedTuple):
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


def _locate(gang: Gang, op: Op) -> _Place:
    body, lanes, unit = gang.body, gang.lanes, op.attribute
    pointer, offset = map(gang.held, op.operands[:2])
    step = gang.patterns[op.operands[1]].step or 0
    if space_of(op) is not Space.PRIVATE:
        return _Place(pointer, offset, step, unit)
    pointer = _Place(pointer, offset, 0, 1).at(body, gang.private_offset)
    scale, apart = (lanes, 1) if gang.layout.interleaved else (1, gang.private_stride // unit)
    offset = body.binary("mul", offset, offset.like(scale))
    if offset.lanes:
        return _Place(
            pointer, body.binary("add", offset, gang.ramp(offset.element, apart)), 0, unit
        )
    return _Place(pointer, offset, step * scale + apart, unit)


def _window(gang: Gang, place: _Place, gap: int | None) -> tuple[Operand, list[int]] | None:
    """The start of a run of memory that holds every lane's element, and each element's lane."""
    lanes = gang.lanes
    if gap in (1, -1):
        lowest = place.offset.like(0 if gap > 0 else place.step * (lanes - 1))
        return place.at(gang.body, gang.body.binary("add", place.offset, lowest)), [*range(lanes)][
            ::gap
        ]
    if gap and 1 < gap <= _MAX_GAP and gang.cpu.has_masks:
        owners = [lanes if n % gap else n // gap for n in range(lanes * gap)]
        return place.at(gang.body, place.offset), owners
    return None


def load(gang: Gang, op: Op) -> Operand:
    body, scalar, place = gang.body, element_of(op), _locate(gang, op)
    element, gap = memory_type(scalar), place.gap(scalar.itemsize)
    if gap == 0:
        where = place.at(body, place.offset)
        value = body.let(element, f"load {element}, {where}, align {alignment_of(op)}")
    elif window := _window(gang, place, gap):
        where, owners = window
        zeros = Operand(element, "zeroinitializer", len(owners))
        if gang.mask or len(owners) > gang.lanes:
            mask = gang.permute(gang.active, owners)
            value = _call_masked(body, op, "load", zeros, where, [mask, zeros])
        else:
            instruction = f"load {zeros.type}, {where}, align {alignment_of(op)}"
            value = body.let(element, instruction, gang.lanes)
        value = gang.permute(value, [owners.index(lane) for lane in range(gang.lanes)])
    else:
        value = _gather(gang, op, place)
    if space_of(op) is Space.PRIVATE:
        value = body.freeze(value)  # as in `lowering.memory.load`
    return from_memory(body, value, scalar)


def _gather(gang: Gang, op: Op, place: _Place) -> Operand:
    body, mask = gang.body, gang.active
    zeros = Operand(memory_type(element_of(op)), "zeroinitializer", gang.lanes)
    is_native = gang.cpu.has_masks and element_of(op).itemsize >= 4
    if gang.mask and not is_native and not place.pointer.lanes:
        # LLVM would branch for each lane. Inactive ones can read what an active one does.
        offsets = gang.spread(place.offset, place.step)
        safe = gang.spread(gang.lane(offsets, gang.first_lane(mask)))
        place, mask = place._replace(offset=body.select(mask, offsets, safe)), mask.like(True)
    return _call_masked(body, op, "gather", zeros, place.addresses(gang), [mask, zeros])


def store(gang: Gang, op: Op) -> None:
    body, source, place = gang.body, op.operands[2], _locate(gang, op)
    gap = place.gap(source.scalar.itemsize)
    if gap == 0 and gang.patterns.is_uniform(source):
        value, where = to_memory(body, gang.held(source)), place.at(body, place.offset)
        body.do(f"store {value}, {where}, align {alignment_of(op)}")
        return
    value = to_memory(body, gang.vector(source))
    if gap == 0:
        value, where = gang.lane(value, gang.first_lane(gang.mask)), place.at(body, place.offset)
    elif window := _window(gang, place, gap):
        where, owners = window
        value = gang.permute(value, owners)
        if gang.mask or len(owners) > gang.lanes:
            _call_masked(body, op, "store", value, where, [gang.permute(gang.active, owners)])
            return
    else:
        _call_masked(body, op, "scatter", value, place.addresses(gang), [gang.active])
        return
    body.do(f"store {value}, {where}, align {alignment_of(op)}")


def _call_masked(
    body: Body, op: Op, kind: str, data: Operand, where: Operand, rest: Sequence[Operand]
) -> Operand:
    """Calls a masked intrinsic on vectors like `data`, which is stored unless the op has a result."""
    name = f"llvm.masked.{kind}.{data.suffix}.{where.suffix}"
    operands = [where, literal("i32", alignment_of(op)), *rest]
    if op.result is None:
        return body.call("void", name, data, *operands)
    return body.call(data.element, name, *operands, lanes=data.lanes)


def atomic(gang: Gang, op: Op, is_used: bool) -> Operand | None:
    """Runs the op for each active lane in turn. `is_used` says whether its result matters."""
    body, place, scalar = gang.body, _locate(gang, op), element_of(op)
    values = [gang.vector(value) for value in op.operands[2:]]
    if op.name == "atomic_add" and not is_used and place.gap(scalar.itemsize) == 0:
        return _add_together(gang, op, place.at(body, place.offset), values[0])
    pointers = _stash(body, place.pointer) if place.pointer.lanes else place.pointer
    offsets = _stash(body, gang.spread(place.offset, place.step))
    operands = [
        gang.held(value) if gang.patterns.is_uniform(value) else _stash(body, vector)
        for value, vector in zip(op.operands[2:], values, strict=True)
    ]
    results = Operand(memory_type(scalar), "zeroinitializer", gang.lanes)
    olds = _stash(body, results)

    def each(state: list[Operand]) -> list[Operand]:
        [left] = state
        lane = body.intrinsic("cttz", left, literal("i1", True))
        own = place._replace(pointer=_fetch(body, pointers, lane))
        where = own.at(body, _fetch(body, offsets, lane))
        old = _update(body, op, where, [_fetch(body, operand, lane) for operand in operands])
        if old is not None and is_used:
            body.do(f"store {old}, {_entry(body, olds, lane)}")
        return [body.binary("and", left, body.binary("sub", left, left.like(1)))]

    emit_loop(
        body,
        [gang.bits(gang.active)],
        lambda state: body.compare("ne", state[0], state[0].like(0)),
        each,
    )
    return body.let(results.element, f"load {results.type}, ptr {olds.text}, align 64", gang.lanes)


def _stash(body: Body, vector: Operand) -> Operand:
    """Puts a vector on the stack. The result has the vector's type and the memory's name."""
    space = body.alloca(vector.type, 64)
    body.do(f"store {vector}, {space}, align 64")
    return vector._replace(text=space.text)


def _entry(body: Body, stashed: Operand, lane: Operand) -> Operand:
    return body.let("ptr", f"getelementptr {stashed.element}, ptr {stashed.text}, {lane}")


def _fetch(body: Body, stashed: Operand, lane: Operand) -> Operand:
    if not stashed.lanes:
        return stashed
    return body.let(stashed.element, f"load {stashed.element}, {_entry(body, stashed, lane)}")


def _update(body: Body, op: Op, where: Operand, values: Sequence[Operand]) -> Operand | None:
    if space_of(op) is not Space.SHARED:
        return memory.atomic(body, op, where, *values, order="seq_cst")
    # One OS thread runs the whole block, so nothing can come between a load and a store.
    scalar, kind = element_of(op), op.name.removeprefix("atomic_")
    old = body.let(memory_type(scalar), f"load {memory_type(scalar)}, {where}")
    match kind:
        case "load":
            return old
        case "store" | "exch":
            new = values[0]
        case "cas":
            new = body.select(body.compare("eq", old, values[0]), values[1], old)
        case "min" | "max":
            new = extreme(body, scalar, kind == "min", old, values[0])
        case _:
            new = body.binary("fadd" if scalar.is_float else kind, old, values[0])
    body.do(f"store {new}, {where}")
    return old


def _add_together(gang: Gang, op: Op, where: Operand, addends: Operand) -> None:
    """Adds every lane's value to one address with a single update."""
    body = gang.body
    addends = body.select(gang.active, addends, addends.like(-0.0))
    if not element_of(op).is_float:
        _update(body, op, where, [gang.reduce("add", addends)])
        return

    def total(old: Operand) -> Operand:  # in lane order, so rounded as separate updates could be
        return body.call(old.element, f"llvm.vector.reduce.fadd.{addends.suffix}", old, addends)

    element, size = addends.element, element_of(op).itemsize
    if space_of(op) is Space.SHARED:
        body.do(f"store {total(body.let(element, f'load {element}, {where}'))}, {where}")
        return
    bits = f"i{8 * size}"

    def attempt(state: list[Operand]) -> list[Operand]:
        new = body.convert("bitcast", total(body.convert("bitcast", state[1], element)), bits)
        pair = body.let(f"{{{bits}, i1}}", f"cmpxchg {where}, {state[1]}, {new} seq_cst seq_cst")
        found = body.let(bits, f"extractvalue {pair}, 0")
        return [body.compare("ne", found, state[1]), found]

    first = body.let(bits, f"load atomic {bits}, {where} monotonic, align {size}")
    emit_loop(body, [literal("i1", True), first], lambda state: state[0], attempt)


def address(gang: Gang, op: Op) -> Operand:
    place = _locate(gang, op)
    is_uniform = gang.patterns.is_uniform(op.value)
    where = place.at(gang.body, place.offset) if is_uniform else place.addresses(gang)
    return gang.body.convert("ptrtoint", where, "i64")
