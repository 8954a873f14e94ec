"""A gang's loads and stores, each in the cheapest form that its addresses allow."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from gpukern.ir import Op
from gpukern.lowering.control import emit_if
from gpukern.lowering.memory import alignment_of, element_of, space_of
from gpukern.lowering.model import from_memory, memory_type, to_memory
from gpukern.lowering.text import Body, Operand, literal
from gpukern.targets.cpu.affine import ALWAYS, Affine
from gpukern.targets.cpu.costs import CACHE_LINE, MAX_GAP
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


def locate(gang: Gang, op: Op) -> Addresses:
    """The addresses of an access. Those in private arrays are moved to each thread's own copy."""
    body, lanes, unit = gang.body, gang.lanes, op.unit
    pointer, offset = map(gang.held, op.operands[:2])
    step = gang.patterns[op.operands[1]].step or 0
    if space_of(op) is not Space.PRIVATE:
        return Addresses(pointer, offset, step, unit)
    pointer = Addresses(pointer, offset, 0, 1).at(body, gang.private_offset)
    scale, apart = (lanes, 1) if gang.layout.interleaved else (1, gang.private_stride // unit)
    offset = body.binary("mul", offset, offset.like(scale))
    if offset.lanes:
        return Addresses(
            pointer, body.binary("add", offset, gang.ramp(offset.element, apart)), 0, unit
        )
    return Addresses(pointer, offset, step * scale + apart, unit)


def is_adjacent(gang: Gang, op: Op) -> bool:
    """Whether the lanes touch neighbouring elements of one array."""
    pointer, offset = op.operands[:2]
    step = (gang.patterns[offset].step or 0) * op.unit
    is_common = gang.patterns.is_uniform(pointer) and space_of(op) is not Space.PRIVATE
    return is_common and step == element_of(op).itemsize


def _window(gang: Gang, addresses: Addresses, gap: int | None) -> tuple[Operand, list[int]] | None:
    """Covers all lanes' elements with one vector access, if they are `gap` apart and that is near.

    Gives its address and, for each of its elements, the lane that it belongs to (`lanes` for none).
    """
    lanes = gang.lanes
    if gap in (1, -1):
        lowest = addresses.offset.like(0 if gap > 0 else addresses.step * (lanes - 1))
        start = gang.body.binary("add", addresses.offset, lowest)
        return addresses.at(gang.body, start), [*range(lanes)][::gap]
    if gap and 1 < gap <= MAX_GAP and gang.cpu.has_masks:
        owners = [lanes if n % gap else n // gap for n in range(lanes * gap)]
        return addresses.at(gang.body, addresses.offset), owners
    return None


def _versioned_access(
    gang: Gang, op: Op, affine: Affine | None, access: Callable[[Addresses], list[Operand]]
) -> list[Operand]:
    """Calls `access` to emit a gather or scatter and, for when `affine` holds, a vector access."""
    body, addresses = gang.body, locate(gang, op)
    if affine is None or addresses.pointer.lanes or space_of(op) is Space.PRIVATE:
        return access(addresses)
    regular = addresses._replace(offset=affine.first, step=affine.step, lane_xor=affine.lane_xor)
    gap = regular.gap(element_of(op).itemsize)
    if gap is None or (gap != 1 and (affine.lane_xor or not 0 <= gap <= MAX_GAP)):
        return access(addresses)

    def by_active_lanes() -> list[Operand]:
        # Lanes that are masked off may not fit the form, and dense rows join up across their ends.
        firsts = body.binary(
            "sub", addresses.offset, gang.ramp(addresses.offset.element, affine.step)
        )
        first = gang.lane(firsts, gang.first_lane(gang.mask))
        alike = body.compare("eq", firsts, gang.spread(first))
        return [gang.reduce("and", body.select(gang.active, alike, alike.like(True))), first]

    holds = affine.holds
    if not affine.lane_xor:
        holds, first = emit_if(body, holds, lambda: [ALWAYS, affine.first], by_active_lanes, True)
        regular = regular._replace(offset=first)
    return emit_if(body, holds, lambda: access(regular), lambda: access(addresses), likely=True)


def load(gang: Gang, op: Op, affine: Affine | None) -> Operand:
    def access(addresses: Addresses) -> list[Operand]:
        with gang.mask_xor(addresses.lane_xor):
            value = _load(gang, op, addresses)
        return [gang.swap_lanes(gang.spread(value), addresses.lane_xor) if affine else value]

    [value] = _versioned_access(gang, op, affine, access)
    if space_of(op) is Space.PRIVATE:
        value = gang.body.freeze(value)  # as in `lowering.memory.load`
    return from_memory(gang.body, value, op.value.type)


def store(gang: Gang, op: Op, affine: Affine | None) -> None:
    def access(addresses: Addresses) -> list[Operand]:
        with gang.mask_xor(addresses.lane_xor):
            _store(gang, op, addresses)
        return []

    _versioned_access(gang, op, affine, access)


def _load(gang: Gang, op: Op, addresses: Addresses) -> Operand:
    body, scalar = gang.body, element_of(op)
    element, gap = memory_type(scalar), addresses.gap(scalar.itemsize)
    if gap == 0:
        where = addresses.at(body, addresses.offset)
        return body.let(element, f"load {element}, {where}, align {alignment_of(op)}")
    if not (window := _window(gang, addresses, gap)):
        return _gather(gang, op, addresses)
    where, owners = window
    zeros = Operand(element, "zeroinitializer", len(owners))
    if gang.mask or len(owners) > gang.lanes:
        mask = gang.permute(gang.active, owners)
        value = _call_masked(body, op, "load", zeros, where, [mask, zeros])
    else:
        instruction = f"load {zeros.type}, {where}, align {alignment_of(op)}"
        value = body.let(element, instruction, gang.lanes)
    return gang.permute(value, [owners.index(lane) for lane in range(gang.lanes)])


def _gather(gang: Gang, op: Op, addresses: Addresses) -> Operand:
    body, mask = gang.body, gang.active
    zeros = Operand(memory_type(element_of(op)), "zeroinitializer", gang.lanes)
    if not gang.mask and addresses.gap(element_of(op).itemsize) is not None:
        # At constant distances, a load for each lane takes half as long as a gather instruction.
        first = addresses._replace(pointer=addresses.at(body, addresses.offset))
        for lane in range(gang.lanes):
            where = first.at(body, literal("i32", lane * addresses.step))
            one = body.let(
                zeros.element, f"load {zeros.element}, {where}, align {alignment_of(op)}"
            )
            zeros = body.let(zeros.element, f"insertelement {zeros}, {one}, i32 {lane}", gang.lanes)
        return zeros
    is_native = gang.cpu.has_masks and element_of(op).itemsize >= 4
    if gang.mask and not is_native and not addresses.pointer.lanes:
        # LLVM would branch for each lane. Inactive ones can read what an active one does.
        offsets = gang.spread(addresses.offset, addresses.step)
        safe = gang.spread(gang.lane(offsets, gang.first_lane(mask)))
        addresses, mask = (
            addresses._replace(offset=body.select(mask, offsets, safe)),
            mask.like(True),
        )
    return _call_masked(body, op, "gather", zeros, addresses.of_all_lanes(gang), [mask, zeros])


def _store(gang: Gang, op: Op, addresses: Addresses) -> None:
    body, source = gang.body, op.operands[2]
    gap = addresses.gap(source.scalar.itemsize)
    if gap == 0:
        value = gang.held(source) if gang.patterns.is_uniform(source) else gang.vector(source)
        value = to_memory(body, gang.lane(value, gang.first_lane(gang.mask)))
        body.do(f"store {value}, {addresses.at(body, addresses.offset)}, align {alignment_of(op)}")
        return
    value = gang.swap_lanes(to_memory(body, gang.vector(source)), addresses.lane_xor)
    if not (window := _window(gang, addresses, gap)):
        _call_masked(body, op, "scatter", value, addresses.of_all_lanes(gang), [gang.active])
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
    """The op `address`: an access's address as an integer."""
    addresses = locate(gang, op)
    is_uniform = gang.patterns.is_uniform(op.value)
    where = (
        addresses.at(gang.body, addresses.offset) if is_uniform else addresses.of_all_lanes(gang)
    )
    return gang.body.convert("ptrtoint", where, "i64")


def prefetch(gang: Gang, op: Op) -> None:
    """Prefetches each cache line that the lanes span, if they are at most a line apart."""
    body, addresses = gang.body, locate(gang, op)
    if (
        addresses.pointer.lanes
        or addresses.offset.lanes
        or not 0 < addresses.step * addresses.unit <= CACHE_LINE
    ):
        return
    last = (gang.lanes - 1) * addresses.step
    for line in (*range(0, last, max(CACHE_LINE // addresses.unit, 1)), last):
        hint(
            body,
            addresses.at(body, body.binary("add", addresses.offset, addresses.offset.like(line))),
        )


def hint(body: Body, where: Operand, to_write: bool = False) -> None:
    """Prefetches a line into the L2 cache, since rows may all fall in one set of the L1."""
    body.call("void", "llvm.prefetch.p0", where, *(literal("i32", n) for n in (to_write, 2, 1)))
