"""A gang's atomic ops, which its lanes take in turn."""

from __future__ import annotations

from collections.abc import Sequence

from gpukern.ir import Op
from gpukern.lowering import memory
from gpukern.lowering.control import emit_loop
from gpukern.lowering.memory import element_of, space_of
from gpukern.lowering.model import memory_type
from gpukern.lowering.scalars import combine
from gpukern.lowering.text import Body, Operand, literal
from gpukern.targets.cpu.access import Place, hint, locate
from gpukern.targets.cpu.gang import Gang
from gpukern.targets.cpu.tallies import Tally
from gpukern.types import Space


def atomic(gang: Gang, op: Op, is_used: bool) -> Operand | None:
    """Runs the op for each active lane in turn. `is_used` says whether its result matters."""
    return _in_turn(gang, op, locate(gang, op), is_used, space_of(op) is Space.SHARED)


def add_to_tally(gang: Gang, op: Op, tally: Tally) -> None:
    place = locate(gang, op)

    def add(is_own: bool) -> None:
        pointer = tally.copy if is_own else place.pointer
        _in_turn(gang, op, place._replace(pointer=pointer), False, is_own)

    tally.add(gang.vector(op.operands[1]), lambda: add(True), lambda: add(False))


def _in_turn(gang: Gang, op: Op, place: Place, is_used: bool, is_own: bool) -> Operand | None:
    """`is_own` says that no other OS thread touches the memory."""
    body, scalar = gang.body, element_of(op)
    values = [gang.vector(value) for value in op.operands[2:]]
    if op.name == "atomic_add" and not is_used and place.gap(scalar.itemsize) == 0:
        _add_together(gang, op, place.at(body, place.offset), values[0], is_own)
        return None
    pointers = _stash(body, place.pointer) if place.pointer.lanes else place.pointer
    offsets = _stash(body, gang.spread(place.offset, place.step))
    operands = [
        gang.held(value) if gang.patterns.is_uniform(value) else _stash(body, vector)
        for value, vector in zip(op.operands[2:], values, strict=True)
    ]
    results = Operand(memory_type(scalar), "zeroinitializer", gang.lanes)
    olds = _stash(body, results)

    def update(lane: Operand) -> None:
        own = place._replace(pointer=_fetch(body, pointers, lane))
        where = own.at(body, _fetch(body, offsets, lane))
        old = _update(
            body, op, where, [_fetch(body, operand, lane) for operand in operands], is_own
        )
        if old is not None and is_used:
            body.do(f"store {old}, {_entry(body, olds, lane)}")

    def update_first(state: list[Operand]) -> list[Operand]:
        [left] = state
        update(body.intrinsic("cttz", left, literal("i1", True)))
        return [body.binary("and", left, body.binary("sub", left, left.like(1)))]

    if gang.mask is None and is_own:
        for lane in range(gang.lanes):
            update(literal("i32", lane))
    else:
        if not is_own and not place.pointer.lanes and gang.lanes > 1:
            # A locked instruction waits for its cache line alone; these arrive together.
            for lane in range(gang.lanes):
                hint(body, place.at(body, _fetch(body, offsets, literal("i32", lane))), True)
        left = gang.bits(gang.active)
        emit_loop(
            body, [left], lambda state: body.compare("ne", state[0], left.like(0)), update_first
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
    # Volatile, or LLVM would take the lane from the register, which costs more than a load.
    instruction = f"load volatile {stashed.element}, {_entry(body, stashed, lane)}"
    return body.let(stashed.element, instruction)


def _update(
    body: Body, op: Op, where: Operand, values: Sequence[Operand], is_own: bool
) -> Operand | None:
    if not is_own:
        return memory.atomic(body, op, where, *values, order="seq_cst")
    element = memory_type(element_of(op))
    old = body.let(element, f"load {element}, {where}")
    match op.name:
        case "atomic_load":
            return old
        case "atomic_store" | "atomic_exch":
            new = values[0]
        case "atomic_cas":
            new = body.select(body.compare("eq", old, values[0]), values[1], old)
        case _:
            new = combine(body, op, old, values[0])
    body.do(f"store {new}, {where}")
    return old


def _add_together(gang: Gang, op: Op, where: Operand, addends: Operand, is_own: bool) -> None:
    """Adds every lane's value to one address with a single update."""
    body = gang.body
    addends = body.select(gang.active, addends, addends.like(-0.0))
    if not element_of(op).is_float:
        _update(body, op, where, [gang.reduce("add", addends)], is_own)
        return

    def total(old: Operand) -> Operand:  # in lane order, so rounded as separate updates could be
        return body.call(old.element, f"llvm.vector.reduce.fadd.{addends.suffix}", old, addends)

    element, size = addends.element, element_of(op).itemsize
    if is_own:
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
