"""Fits a kernel to OpenCL's drivers, whichever language it is then written in.

The result may hold three ops of this target's own:

| op | meaning |
|---|---|
| `global_id` | `block_index * block_dim + thread_index` along the attribute's axis |
| `latch` | nothing, but in a way that a driver cannot drop |
| `captured` | the operand, a pointer, moved on by the attribute's bytes |
"""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from gpukern.ir import (
    Allocation,
    Arithmetic,
    Constant,
    If,
    Kernel,
    Loop,
    Op,
    Parameter,
    Region,
    Statement,
    Value,
    regions_of,
    walk,
    walk_ops,
)
from gpukern.types import INT64, Pointer, Space

CONSTANT_BYTES = 48 * 1024
"""Every device has 64 KiB of constant memory, and its maths functions may need some."""

_FUSIBLE = (Arithmetic.CONTRACT, Arithmetic.FAST)


@dataclass(frozen=True)
class Tailored:
    """`captured` holds constant arrays too large for constant memory, which OpenCL C 1.2 cannot
    declare anywhere else. If there are any, the last parameter points to them in global memory."""

    kernel: Kernel
    offsets: dict[Parameter, Parameter]
    """The bytes by which the entry point moves each pointer to a buffer."""
    captured: bytes

    @property
    def entry_parameters(self) -> list[Parameter]:
        """In the order in which the device half sets them."""
        parameters = self.kernel.parameters
        slots = len(parameters) - bool(self.captured)
        return [*parameters[:slots], *self.offsets.values(), *parameters[slots:]]


def tailor(kernel: Kernel) -> Tailored:
    places, captured = _lay_out(kernel.allocations)
    base = Parameter(Pointer(Space.CONSTANT), "captured", None)
    parameters = (*kernel.parameters, base) if captured else kernel.parameters
    function = dataclasses.replace(
        kernel.function,
        parameters=parameters,
        body=_Rewriter(kernel, base, places).region(kernel.function.body),
    )
    kernel = dataclasses.replace(
        kernel,
        function=function,
        parameters=parameters,
        allocations=tuple(each for each in kernel.allocations if each not in places),
        read_only=kernel.read_only | {base},
    )
    offsets = {
        pointer: Parameter(INT64, f"{pointer.name}_offset", None)
        for pointer in parameters
        if isinstance(pointer.type, Pointer) and pointer.word is not None
    }
    return Tailored(kernel, offsets, captured)


def _lay_out(allocations: tuple[Allocation, ...]) -> tuple[dict[Allocation, int], bytes]:
    places, data = {}, b""
    for allocation in allocations:
        if allocation.data is not None:
            places[allocation] = len(data)
            data += allocation.data + bytes(-len(allocation.data) % 16)
    return (places, data) if len(data) > CONSTANT_BYTES else ({}, b"")


class _Rewriter:
    def __init__(self, kernel: Kernel, base: Parameter, places: dict[Allocation, int]) -> None:
        self.block, self.base, self.places = kernel.block, base, places
        body = kernel.function.body
        self.definitions = {op.result: op for op in walk_ops(body)}
        self.uses: Counter[Value] = Counter()
        for statement in walk(body):
            self.uses.update(statement.operands)
            for region in regions_of(statement):
                self.uses.update(region.yields)

    def region(self, region: Region) -> Region:
        statements = [new for old in region.statements for new in self.statement(old)]
        return Region(tuple(statements), region.yields)

    def statement(self, statement: Statement) -> Iterator[Statement]:
        match statement:
            case If(then=then, otherwise=otherwise):
                then, otherwise = self.region(then), self.region(otherwise)
                yield dataclasses.replace(statement, then=then, otherwise=otherwise)
            case Loop():
                yield self.loop(statement)
            case Op("allocate", _, result, allocation, span) if allocation in self.places:
                yield Op("captured", (self.base,), result, self.places[allocation], span)
            case Op("add" | "sub") if statement.attribute in _FUSIBLE:
                yield from self.fuse(statement)
            case Op("add") if (axis := self.global_axis(statement)) is not None:
                yield Op("global_id", (), statement.result, axis, statement.span)
            case _:
                yield statement

    def loop(self, loop: Loop) -> Loop:
        test, body = self.region(loop.test), self.region(loop.body)
        if any(op.name == "barrier" for op in walk_ops(test, body)):
            # PoCL miscompiles a barrier loop that ends in a divergent `if` and an empty latch.
            latch = Op("latch", (), None, None, loop.span)
            body = Region((*body.statements, latch), body.yields)
        return dataclasses.replace(loop, test=test, body=body)

    def fuse(self, op: Op) -> Iterator[Op]:
        """A driver can only be told to contract everything or nothing, so that is done here."""
        for position, operand in enumerate(op.operands):
            product = self.definitions.get(operand)
            if not product or product.name != "mul" or product.attribute not in _FUSIBLE:
                continue
            if self.uses[operand] > 1:
                continue
            operands = [*product.operands, op.operands[1 - position]]
            if op.name == "sub":
                subtracted, negated = 0 if position else 2, Value(operand.type)
                yield Op("neg", (operands[subtracted],), negated, None, op.span)
                operands[subtracted] = negated
            yield Op("fma", tuple(operands), op.result, None, op.span)
            return
        yield op

    def global_axis(self, op: Op) -> int | None:
        """Vectorising drivers know that `get_global_id` counts up; they may not see it in a sum."""
        for thread, start in (op.operands, op.operands[::-1]):
            product = self.definitions.get(start)
            if product and product.name == "mul":
                for axis in range(3):
                    if self.is_position(thread, "thread_index", axis) and any(
                        self.is_position(block, "block_index", axis) and self.is_size(size, axis)
                        for block, size in (product.operands, product.operands[::-1])
                    ):
                        return axis
        return None

    def is_position(self, value: Value, name: str, axis: int) -> bool:
        op = self.definitions.get(value)
        return op is not None and op.name == name and op.attribute == axis

    def is_size(self, value: Value, axis: int) -> bool:
        if isinstance(value, Constant):
            return self.block is not None and value.value == self.block[axis]
        return self.is_position(value, "block_dim", axis)
