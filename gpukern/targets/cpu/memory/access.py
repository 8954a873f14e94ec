"""A gang's loads and stores, each in the cheapest form that its addresses allow."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from gpukern.ir import Op
from gpukern.lowering.control import emit_if
from gpukern.lowering.memory import alignment_of, element_of, space_of
from gpukern.lowering.model import from_memory, memory_type, to_memory
from gpukern.lowering.text import Body, Operand, literal
from gpukern.targets.cpu.costs import CACHE_LINE, MAX_GAP
from gpukern.targets.cpu.gang import Gang
from gpukern.targets.cpu.memory import gathers, windows
from gpukern.targets.cpu.memory.addresses import Addresses, locate
from gpukern.targets.cpu.memory.affine import ALWAYS, Affine
from gpukern.targets.cpu.memory.rows import Row
from gpukern.types import Space


def is_adjacent(gang: Gang, op: Op) -> bool:
    """Whether the lanes touch neighbouring elements of one array."""
    pointer, offset = op.operands[:2]
    step = (gang.patterns[offset].step or 0) * op.unit
    is_common = gang.patterns.is_uniform(pointer) and space_of(op) is not Space.PRIVATE
    return is_common and step == element_of(op).itemsize


def _versioned_access(
    gang: Gang, row: Row, affine: Affine | None, access: Callable[[Addresses], list[Operand]]
) -> list[Operand]:
    """Calls `access` to emit a gather or scatter and, for when `affine` holds, a vector access."""
    body, op = gang.body, row.anchor
    addresses = locate(gang, op).moved(body, -row.accesses.index(op) * element_of(op).itemsize)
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


def load(gang: Gang, row: Row, affine: Affine | None) -> list[Operand]:
    """The values of a row's loads. `affine` is the form of its anchor's offset."""
    op = row.anchor

    def access(addresses: Addresses) -> list[Operand]:
        with gang.mask_xor(addresses.lane_xor):
            values = _load(gang, op, addresses, len(row.accesses))
        if not affine:
            return values
        return [gang.swap_lanes(gang.spread(value), addresses.lane_xor) for value in values]

    values = _versioned_access(gang, row, affine, access)
    if space_of(op) is Space.PRIVATE:
        values = list(map(gang.body.freeze, values))  # as in `lowering.memory.load`
    return [from_memory(gang.body, value, op.value.type) for value in values]


def store(gang: Gang, row: Row, affine: Affine | None) -> None:
    def access(addresses: Addresses) -> list[Operand]:
        with gang.mask_xor(addresses.lane_xor):
            _store(gang, row.accesses, addresses)
        return []

    _versioned_access(gang, row, affine, access)


def _one_by_one(gang: Gang, op: Op, addresses: Addresses, count: int) -> list[Addresses]:
    """The addresses of each element of a row, if nothing is gained by taking them together."""
    size = element_of(op).itemsize
    if count == 1 or (gang.lanes >= gathers.WIDEST_PIECE and addresses.gap(size) not in (-1, 0, 1)):
        return []
    return [addresses.moved(gang.body, n * size) for n in range(count)]


def _load(gang: Gang, op: Op, addresses: Addresses, count: int) -> list[Operand]:
    body, scalar = gang.body, element_of(op)
    if elements := _one_by_one(gang, op, addresses, count):
        return [_load(gang, op, each, 1)[0] for each in elements]
    if addresses.gap(scalar.itemsize) == 0:
        element, where = memory_type(scalar), addresses.at(body, addresses.offset)
        return [body.let(element, f"load {element}, {where}, align {alignment_of(op)}")]
    if window := windows.cover(gang, op, addresses, count):
        return windows.load(gang, op, window)
    if _may_abut(gang, op, addresses, count):
        return _load_if_abutting(gang, op, addresses, count)
    return gathers.load(gang, op, addresses, count)


def _may_abut(gang: Gang, op: Op, addresses: Addresses, count: int) -> bool:
    """Whether rows are so costly to gather that a test for their being in order costs little."""
    is_gathered = addresses.offset.lanes and not (addresses.pointer.lanes or gang.has_many_rows)
    is_plain = space_of(op) is Space.GLOBAL and addresses.unit == element_of(op).itemsize
    return bool(is_gathered and is_plain and 3 <= count <= MAX_GAP)


def _load_if_abutting(gang: Gang, op: Op, addresses: Addresses, count: int) -> list[Operand]:
    """Indices from an array often count up, as in a mesh whose nodes are numbered in order."""
    body, first = gang.body, gang.lane(addresses.offset, literal("i32", 0))
    # An idle lane's offset may be poison.
    abut = body.freeze(body.compare("eq", addresses.offset, gang.spread(first, count)))

    def in_order() -> list[Operand]:
        with gang.masked(None):
            return _load(gang, op, addresses._replace(offset=first, step=count), count)

    def anywhere() -> list[Operand]:
        return gathers.load(gang, op, addresses, count)

    is_whole = gang.reduce("and", gang.restrict(abut))
    return emit_if(body, is_whole, in_order, anywhere)


def _store(gang: Gang, stores: Sequence[Op], addresses: Addresses) -> None:
    body, op = gang.body, stores[0]
    if elements := _one_by_one(gang, op, addresses, len(stores)):
        for each, own in zip(stores, elements, strict=True):
            _store(gang, [each], own)
        return
    if addresses.gap(element_of(op).itemsize) == 0:
        source = op.operands[2]
        value = gang.held(source) if gang.patterns.is_uniform(source) else gang.vector(source)
        value = to_memory(body, gang.lane(value, gang.first_lane(gang.mask)))
        body.do(f"store {value}, {addresses.at(body, addresses.offset)}, align {alignment_of(op)}")
        return
    vectors = (to_memory(body, gang.vector(each.operands[2])) for each in stores)
    values = [gang.swap_lanes(vector, addresses.lane_xor) for vector in vectors]
    if window := windows.cover(gang, op, addresses, len(stores)):
        windows.store(gang, op, window, values)
    else:
        gathers.store(gang, op, addresses, values)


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
    # Gangs that share a line with the next need not ask for where they end.
    ends = [last] if last * addresses.unit >= CACHE_LINE // 2 else []
    for line in (*range(0, last, max(CACHE_LINE // addresses.unit, 1)), *ends):
        hint(
            body,
            addresses.at(body, body.binary("add", addresses.offset, addresses.offset.like(line))),
        )


def hint(body: Body, where: Operand, to_write: bool = False) -> None:
    """Prefetches a line into the L2 cache, since rows may all fall in one set of the L1."""
    body.call("void", "llvm.prefetch.p0", where, *(literal("i32", n) for n in (to_write, 2, 1)))
