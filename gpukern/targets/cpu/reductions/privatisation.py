"""Privatised reductions: each OS thread keeps its own sums for an array that is only added to.

Nothing in the launch reads such an array (a histogram or a mesh, say), so the additions may be
grouped in any way, and reach it as late as the end of the thread's last chunk of blocks.
"""

from __future__ import annotations

from gpukern.analysis.dependence import Dependences
from gpukern.ir import Kernel, Loop, Op, Statement, Value, walk, walk_ops
from gpukern.lowering.control import emit_if
from gpukern.lowering.memory import element_of
from gpukern.lowering.text import Operand
from gpukern.targets.cpu.memory.rows import split_offset
from gpukern.targets.cpu.reductions.runs import add_alone, add_to_run, end_run
from gpukern.targets.cpu.reductions.strips import changes
from gpukern.targets.cpu.reductions.sums import LONGEST_RUN, Room, Sums, i32
from gpukern.targets.cpu.reductions.totals import totals
from gpukern.types import INT32, Pointer, Scalar, Space

# The most that one OS thread keeps for an array, and for all of a kernel's. It touches only as much
# as it needs.
_BYTES_FOR_ONE = 32 << 20
_BYTES_FOR_ALL = 48 << 20


def find_privatisable(kernel: Kernel) -> dict[Value, Room]:
    """The pointer parameters of the arrays that are only added to, and the room for their sums."""
    ops = list(walk_ops(kernel.body))
    if kernel.spins or not kernel.disjoint or any(op.name == "fence" for op in ops):
        return {}
    if not any(op.name == "atomic_add" for op in ops):
        return {}
    dependences = Dependences(kernel.function)

    def can_privatise(user: Statement, element: Scalar) -> bool:
        if not isinstance(user, Op) or user.name != "atomic_add" or dependences.is_used(user.value):
            return False
        is_plain = user.operands[1].type is INT32 and user.unit == element.itemsize
        return is_plain and element_of(user) is element

    found: dict[Value, Scalar] = {}
    for pointer in kernel.parameters:
        is_common = pointer.type == Pointer(Space.GLOBAL) and pointer not in kernel.confined
        match dependences.users.get(pointer) if is_common else None:
            case [Op("atomic_add") as first, *_] as users:
                if all(can_privatise(user, element_of(first)) for user in users):
                    found[pointer] = element_of(first)
    share = min(_BYTES_FOR_ONE, _BYTES_FOR_ALL // max(len(found), 1))
    return {pointer: Room.within(share, element) for pointer, element in found.items()}


def add_privatised(sums: Sums, op: Op, dependences: Dependences) -> None:
    gang, (_, offset, addend) = sums.gang, op.operands
    addends = gang.vector(addend)
    if gang.layout.lanes == 1 or gang.patterns.is_uniform(offset):
        add_adjacent(sums, gang.lane(gang.held(offset), i32(0)), totals(gang, [addends]))
    elif gang.patterns[offset].step == 1:
        _add_by_lane(sums, gang.held(offset), addends)
    elif _is_alone(op, dependences):
        add_alone(sums, gang.vector(offset), addends)
    else:
        # With no branch since the last addition, the same lanes of the same gang make this one.
        base, distance = split_offset(offset, dependences.ops)
        follows = sums.next_in_run == (gang.body.label, gang.lanes, gang.mask, base, distance)
        add_to_run(sums, gang.vector(offset), addends, follows)
        sums.next_in_run = gang.body.label, gang.lanes, gang.mask, base, distance + 1


def _add_by_lane(sums: Sums, first: Operand, addends: Operand) -> None:
    """For lanes at adjacent elements. An idle one adds the identity, which reaches no element."""
    body, gang = sums.body, sums.gang
    addends = body.select(gang.active, addends, addends.like(-0.0))
    for start in range(0, gang.lanes, LONGEST_RUN):
        part = gang.permute(addends, [*range(start, min(start + LONGEST_RUN, gang.lanes))])
        add_adjacent(sums, body.binary("add", first, i32(start)), part)


def _is_alone(addition: Op, dependences: Dependences) -> bool:
    """Whether it is the array's only addition, and no loop walks it along the array."""
    pointer, offset, _ = addition.operands
    if len(dependences.users[pointer]) > 1:
        return False
    terms = dependences.behind([offset], lambda value: not dependences.defined_by(value, "load"))
    loops = (each for each in walk(dependences.body) if isinstance(each, Loop))
    return all(terms.isdisjoint(loop.carried) for loop in loops)


def add_adjacent(sums: Sums, offset: Operand, addends: Operand) -> None:
    """Adds to an element or, given a vector of up to `LONGEST_RUN`, to those from there on."""
    body, gang = sums.body, sums.gang

    def beyond() -> None:
        if not addends.lanes:
            sums.call(_add_beyond_reach, offset, addends)
            return
        sources = range(LONGEST_RUN)
        strip = gang.shuffle(addends, addends.like(-0.0), [min(x, addends.lanes) for x in sources])
        sums.call(_add_strip_beyond_reach, offset, strip)

    is_near = body.compare("ult", offset, sums.get(Room.reach))
    emit_if(body, is_near, lambda: sums.accumulate(sums.sum(offset), addends), beyond, likely=True)


def _add_strip_beyond_reach(sums: Sums, offset: Operand, strip: Operand) -> None:
    body, gang = sums.body, sums.gang
    changed = gang.bits(changes(body, strip))

    def one_by_one() -> None:
        addend = gang.spill(strip)
        gang.each_lane(
            changed,
            lambda x: sums.call(_add_beyond_reach, body.binary("add", offset, x), addend(x)),
        )

    def to_page() -> None:
        is_found, index = sums.find(offset)
        emit_if(body, is_found, lambda: sums.accumulate(sums.sum(index), strip), one_by_one)

    sums.earn(body.intrinsic("ctpop", changed))
    emit_if(body, sums.extend(offset), lambda: sums.accumulate(sums.sum(offset), strip), to_page)


def _add_beyond_reach(sums: Sums, offset: Operand, addend: Operand) -> None:
    body = sums.body

    def add(index: Operand) -> None:
        sums.accumulate(sums.sum(index), addend)

    def to_array() -> None:
        sums.add_to_array(offset, addend)

    def without_page() -> None:
        sums.make_room()
        emit_if(body, sums.can_claim(), lambda: add(sums.claim(offset)), to_array)

    def to_page() -> None:
        is_found, index = sums.find(offset)
        emit_if(body, is_found, lambda: add(index), without_page)

    sums.earn(i32(1))
    emit_if(body, sums.extend(offset), lambda: add(offset), to_page)


def finish_sums(sums: Sums) -> None:
    """Adds to the array all that the OS thread has kept."""
    if sums.has_called(end_run):
        sums.call(end_run)
    sums.flush()
