"""A gang's atomic ops, which its lanes take in turn."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Container, Sequence

from gpukern.ir import Op, Value
from gpukern.ir.ops import combiner
from gpukern.lowering import memory
from gpukern.lowering.control import emit_loop
from gpukern.lowering.memory import alignment_of, element_of, space_of
from gpukern.lowering.model import memory_type
from gpukern.lowering.scalars import emit_binary
from gpukern.lowering.text import Body, Operand, literal
from gpukern.targets.cpu.gang import Gang
from gpukern.targets.cpu.memory import windows
from gpukern.targets.cpu.memory.access import hint, is_adjacent
from gpukern.targets.cpu.memory.addresses import Addresses, locate
from gpukern.targets.cpu.reductions.strips import plus
from gpukern.types import UINT8, Space


def atomic(
    gang: Gang, op: Op, is_used: bool, unchanging: Container[Value], confined: Container[Value]
) -> Operand | None:
    """Runs the op for each active lane in turn.

    `is_used` says whether its result matters. Nothing writes through the `unchanging` pointers,
    and the `confined` ones are as in `Kernel`.
    """
    body, scalar, addresses = gang.body, element_of(op), locate(gang, op)
    # No other OS thread sees such memory.
    is_exclusive = space_of(op) is Space.SHARED or op.operands[0] in confined
    values = [gang.vector(value) for value in op.operands[2:]]
    if op.name == "atomic_add" and not is_used and addresses.gap(scalar.itemsize) == 0:
        _add_together(gang, op, addresses.at(body, addresses.offset), values[0], is_exclusive)
        return None
    is_sum = op.name == "atomic_add" and not is_used and is_exclusive and gang.lanes > 1
    if is_sum and addresses.gap(scalar.itemsize) in (1, -1):
        _add_as_vector(gang, op, addresses, values[0])
        return None
    reloaded = is_exclusive and _reload_offsets(gang, op, addresses, unchanging)
    address_of = reloaded or addresses.by_lane(gang)
    operands = [
        gang.spill(gang.held(value) if gang.patterns.is_uniform(value) else vector)
        for value, vector in zip(op.operands[2:], values, strict=True)
    ]
    results = Operand(memory_type(scalar), "zeroinitializer", gang.lanes)
    olds = body.alloca(results.type, 64)
    body.do(f"store {results}, {olds}, align 64")

    def update(lane: Operand) -> None:
        old = _update(body, op, address_of(lane), [each(lane) for each in operands], is_exclusive)
        if old is not None and is_used:
            entry = body.let("ptr", f"getelementptr {old.element}, {olds}, {lane}")
            body.do(f"store {old}, {entry}")

    if gang.mask is None and is_exclusive:
        for lane in range(gang.lanes):
            update(literal("i32", lane))
    else:
        if not is_exclusive and gang.lanes > 1:
            # A locked instruction waits for its cache line alone; these arrive together.
            for lane in range(gang.lanes):
                hint(body, address_of(literal("i32", lane)), True)
        gang.each_lane(gang.bits(gang.active), update)
    lanes = gang.lanes if gang.layout.lanes > 1 else 0
    return body.let(results.element, f"load {results._replace(lanes=lanes).type}, {olds}", lanes)


def add_plainly(gang: Gang, op: Op, addend: Operand) -> None:
    """Adds to the element that all lanes of an op share, or a vector to those from there on."""
    body, addresses = gang.body, locate(gang, op)
    where = f"{addresses.at(body, addresses.offset)}, align {alignment_of(op)}"
    old = body.let(addend.element, f"load {addend.type}, {where}", addend.lanes)
    body.do(f"store {plus(body, old, addend)}, {where}")


def _add_as_vector(gang: Gang, op: Op, addresses: Addresses, addends: Operand) -> None:
    """For lanes at adjacent elements, which no other OS thread sees."""
    window = windows.cover(gang, op, addresses, 1)
    assert window
    [old] = windows.load(
        gang, dataclasses.replace(op, name="load", operands=op.operands[:2]), window
    )
    store = dataclasses.replace(op, name="store", results=())
    windows.store(gang, store, window, [plus(gang.body, old, addends)])


def _reload_offsets(
    gang: Gang, op: Op, addresses: Addresses, unchanging: Container[Value]
) -> Callable[[Operand], Operand] | None:
    """Where offsets are bytes that were just loaded, as in a histogram, each lane reads its own.

    Taking them from the vector would have the first lanes wait for its way through the stack.
    """
    source = gang.ops.get(op.operands[1])
    while source and source.name == "cast" and source.value.scalar.itemsize > 1:
        source = gang.ops.get(source.operands[0]) if source.value.scalar.is_integer else None
    if not source or source.name != "load" or source.value.type is not UINT8:
        return None
    if source.operands[0] not in unchanging or not all(map(gang.has, source.operands)):
        return None
    if addresses.pointer.lanes or not is_adjacent(gang, source):
        return None
    body, byte_of = gang.body, locate(gang, source).by_lane(gang)
    return lambda lane: addresses.at(
        body, body.resize(body.let("i8", f"load i8, {byte_of(lane)}"), "i64")
    )


def _update(
    body: Body, op: Op, where: Operand, values: Sequence[Operand], is_exclusive: bool
) -> Operand | None:
    """Emits one lane's update, as plain code on exclusive memory, and gives the old value."""
    if not is_exclusive:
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
            new = emit_binary(body, combiner(op.name), op, old, values[0])
    body.do(f"store {new}, {where}")
    return old


def _add_together(gang: Gang, op: Op, where: Operand, addends: Operand, is_exclusive: bool) -> None:
    """Adds every lane's value to one address with a single update."""
    body = gang.body
    addends = body.select(gang.active, addends, addends.like(-0.0))
    if not element_of(op).is_float:
        _update(body, op, where, [gang.reduce("add", addends)], is_exclusive)
        return

    def total(old: Operand) -> Operand:  # in lane order, so rounded as separate updates could be
        return body.call(old.element, f"llvm.vector.reduce.fadd.{addends.suffix}", old, addends)

    element, size = addends.element, element_of(op).itemsize
    if is_exclusive:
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
