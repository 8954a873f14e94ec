"""Rules that lower one thread's loads, stores and atomics to portable LLVM."""

from __future__ import annotations

from gpukern.errors import InternalError
from gpukern.ir import Op
from gpukern.ir.ops import ATOMICS
from gpukern.lowering.emitter import Rule
from gpukern.lowering.model import DataModel, from_memory, memory_type, to_memory
from gpukern.lowering.scalars import half_type
from gpukern.lowering.text import Body, Operand, pointer_type, vector_type
from gpukern.types import Pointer, Scalar, Space


def space_of(op: Op) -> Space:
    """The address space that an access touches."""
    pointer = op.operands[0].type
    if not isinstance(pointer, Pointer):
        raise InternalError(f"{op.name} should have been flattened")
    return pointer.space


def element_of(op: Op) -> Scalar:
    """The type that an access moves."""
    return (op.results or op.operands)[-1].scalar


def alignment_of(op: Op) -> int:
    return min(op.unit, element_of(op).itemsize)


def address(
    body: Body, op: Op, pointer: Operand, offset: Operand, is_inside: bool = True
) -> Operand:
    """The address that an access touches. Unless it `is_inside` its array, it may be any."""
    opcode = "getelementptr inbounds" if is_inside else "getelementptr"
    return body.let(pointer.element, f"{opcode} i{8 * op.unit}, {pointer}, {offset}")


def load(body: Body, op: Op, pointer: Operand, offset: Operand) -> Operand:
    element = memory_type(element_of(op))
    place = address(body, op, pointer, offset)
    value = body.let(element, f"load {element}, {place}, align {alignment_of(op)}")
    if space_of(op) in (Space.PRIVATE, Space.SHARED):
        # Unwritten memory reads as undef, which could pass a check as one index and act as another.
        value = body.freeze(value)
    return from_memory(body, value, op.value.type)


def store(body: Body, op: Op, pointer: Operand, offset: Operand, value: Operand) -> None:
    place = address(body, op, pointer, offset)
    body.do(f"store {to_memory(body, value)}, {place}, align {alignment_of(op)}")


def load_vector(body: Body, op: Op, pointer: Operand, offset: Operand) -> Operand:
    scalar, count = element_of(op), len(op.results)
    lanes = count if count > 1 else 0
    element, place = memory_type(scalar), address(body, op, pointer, offset)
    instruction = f"load {vector_type(element, lanes)}, {place}, align {count * scalar.itemsize}"
    value = body.let(element, instruction, lanes)
    if space_of(op) is Space.SHARED:
        value = body.freeze(value)  # as in `load`; it also keeps LLVM from splitting the access
    return from_memory(body, value, scalar)


def store_vector(body: Body, op: Op, pointer: Operand, offset: Operand, *values: Operand) -> None:
    items = [to_memory(body, value) for value in values]
    vector = body.pack(items) if len(items) > 1 else items[0]
    place = address(body, op, pointer, offset)
    body.do(f"store {vector}, {place}, align {len(values) * element_of(op).itemsize}")


def advance(body: Body, op: Op, pointer: Operand) -> Operand:
    return body.let(pointer.element, f"getelementptr i8, {pointer}, i64 {op.attribute}")


def atomic(
    body: Body, op: Op, place: Operand, *values: Operand, order: str, suffix: str = ""
) -> Operand | None:
    """An atomic op at an address. `order` is the scope and ordering; `suffix` adds metadata."""
    scalar, kind = element_of(op), op.name.removeprefix("atomic_")
    element, tail = memory_type(scalar), f"{order}, align {scalar.itemsize}{suffix}"
    match kind:
        case "load":
            return body.let(element, f"load atomic {element}, {place} {tail}")
        case "store":
            body.do(f"store atomic {values[0]}, {place} {tail}")
            return None
        case "cas":
            tail = f"{order} {order.rsplit(maxsplit=1)[-1]}, align {scalar.itemsize}{suffix}"
            pair = body.let(
                f"{{{element}, i1}}", f"cmpxchg {place}, {values[0]}, {values[1]} {tail}"
            )
            return body.let(element, f"extractvalue {pair}, 0")
        case "exch":
            kind = "xchg"
        case "add" | "min" | "max" if scalar.is_float:
            kind = "f" + kind
        case "min" | "max" if scalar.kind == "u":
            kind = "u" + kind
    value = body.convert("bitcast", values[0], half_type(scalar)) if scalar.is_half else values[0]
    old = body.let(value.element, f"atomicrmw {kind} {place}, {value} {tail}")
    return body.convert("bitcast", old, element)


def memory_rules(model: DataModel) -> dict[str, Rule]:
    def relaxed(
        body: Body, op: Op, pointer: Operand, offset: Operand, *values: Operand
    ) -> Operand | None:
        place = address(body, op, pointer, offset)
        return atomic(body, op, place, *values, order=model.scope(space_of(op)) + "monotonic")

    def integer_address(body: Body, op: Op, pointer: Operand, offset: Operand) -> Operand:
        return body.convert("ptrtoint", address(body, op, pointer, offset), "i64")

    def signal_host(body: Body, op: Op, pointer: Operand, offset: Operand) -> None:
        type = pointer_type(model.spaces[Space.GLOBAL])
        flag = body.let(type, f"load {type}, {address(body, op, pointer, offset)}, align 8")
        body.do("fence seq_cst")
        body.do(f"store volatile i32 1, {flag}, align 4")

    def fence(body: Body, op: Op) -> None:
        body.do(f"fence {model.scope(Space.GLOBAL)}seq_cst")

    return {
        **dict.fromkeys(ATOMICS, relaxed),
        "load": load,
        "store": store,
        "load_vector": load_vector,
        "store_vector": store_vector,
        "address": integer_address,
        "advance": advance,
        "signal_host": signal_host,
        "fence": fence,
    }
