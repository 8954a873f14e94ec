"""Turns nested IR into flat code: calls are inlined, and array views become arithmetic."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from gpukern.errors import Span
from gpukern.ir import (
    OPS,
    TRUE,
    Allocation,
    Call,
    Constant,
    Effect,
    Function,
    If,
    Loop,
    Op,
    Region,
    Value,
    ops,
)
from gpukern.runtime.views import c_strides
from gpukern.targets.sanitizer.instructions import (
    Collective,
    Compute,
    CountChanges,
    FlatCode,
    FlatInstruction,
    Intrinsic,
    Jump,
    JumpUnless,
    MemoryAccess,
    Move,
    SpinCheck,
    TileOperation,
)
from gpukern.types import INT64, Array, Field

Registers = tuple[int, ...]

_PLACEHOLDER = Jump(-1)
_SPIN_CHECK_INTERVAL = 1024


def assemble(function: Function) -> FlatCode:
    arrays = sum(isinstance(parameter.type, Array) for parameter in function.parameters)
    assembler = _Assembler(arrays)
    parameters = tuple(assembler.define(parameter) for parameter in function.parameters)
    assembler.region(function.body)
    return FlatCode(
        tuple(assembler.code),
        tuple(assembler.registers),
        parameters,
        assembler.shared_bytes,
        tuple(assembler.allocations),
        frozenset(assembler.ops),
    )


class _Assembler:
    def __init__(self, array_arguments: int) -> None:
        self.array_arguments = array_arguments
        self.code: list[FlatInstruction] = []
        self.registers: list[Any] = []
        self.allocations: list[Allocation] = []
        self.ops: set[str] = set()
        self.locations: dict[Value, Registers] = {}
        self.numbers: dict[Allocation, int] = {}
        self.loops: tuple[tuple[int, int], ...] = ()
        self.calls: tuple[Span, ...] = ()
        self.shared_bytes = self.register()

    def register(self, value: Any = None) -> int:
        self.registers.append(value)
        return len(self.registers) - 1

    def define(self, value: Value) -> Registers:
        count = 2 + 2 * value.type.ndim if isinstance(value.type, Array) else 1
        self.locations[value] = tuple(self.register() for _ in range(count))
        return self.locations[value]

    def define_all(self, values: Iterable[Value]) -> Registers:
        return tuple(register for value in values for register in self.define(value))

    def find(self, *values: Value) -> Registers:
        for value in values:
            if isinstance(value, Constant) and value not in self.locations:
                self.locations[value] = (self.register(value.scalar.dtype.type(value.value)),)
        return tuple(register for value in values for register in self.locations[value])

    def integer(self, number: int) -> int:
        return self.find(Constant(INT64, number))[0]

    def compute(self, function: Callable[..., Any], *operands: int) -> int:
        result = self.register()
        self.code.append(Compute(function, operands, result))
        return result

    def advance(self, start: int, count: int, step: int) -> int:
        return self.compute(lambda start, count, step: start + count * step, start, count, step)

    def reserve(self) -> int:
        """The address of an instruction that jumps forward, and so is filled in later."""
        self.code.append(_PLACEHOLDER)
        return len(self.code) - 1

    def region(self, region: Region) -> Registers:
        for statement in region.statements:
            match statement:
                case Op():
                    self.op(statement)
                case If():
                    self.branch(statement)
                case Loop():
                    self.loop(statement)
                case Call():
                    self.call(statement)
        return self.find(*region.yields)

    def branch(self, branch: If) -> None:
        (condition,) = self.find(branch.condition)
        results = self.define_all(branch.results)
        fork = self.reserve()
        exits = []
        for arm in (branch.then, branch.otherwise):
            self.code.append(Move(results, self.region(arm)))
            exits.append(self.reserve())
        self.code[fork] = JumpUnless(condition, exits[0] + 1)
        self.code[exits[0]] = self.code[exits[1]] = Jump(len(self.code))

    def loop(self, loop: Loop) -> None:
        iterations = self.register()
        carried = (iterations, *self.define_all(loop.carried))
        self.code.append(Move(carried, (self.integer(0), *self.find(*loop.initial))))
        if loop.counter:
            start, stop, step = self.find(loop.counter.start, loop.counter.stop, loop.counter.step)
            length = self.compute(_range_length, start, stop, step)
        head = len(self.code)
        outer, self.loops = self.loops, (*self.loops, (head, iterations))
        may_wait = not loop.counter or loop.test.yields != (TRUE,)
        exits = {}
        if may_wait:
            observed = self.register()
            self.code.append(CountChanges(observed))
        if loop.counter:
            remains = self.compute(np.less, iterations, length)
            exits[self.reserve()] = remains
        if may_wait:
            (goes_on,) = self.region(loop.test)
            exits[self.reserve()] = goes_on
        if loop.counter:
            self.locations[loop.counter.index] = (self.advance(start, iterations, step),)
        yields = self.region(loop.body)
        following = (self.compute(np.add, iterations, self.integer(1)), *yields)
        last = len(self.code)
        for address, condition in exits.items():
            self.code[address] = JumpUnless(condition, last + may_wait + 2)
        if may_wait:
            pairs = dict(zip(carried, following, strict=True))
            self.code.append(_spin_check(self.code[head:], observed, pairs, loop.span))
        self.code += Move(carried, following), Jump(head)
        self.loops = outer
        for result, value in zip(loop.results, loop.carried, strict=True):
            self.locations[result] = self.locations[value]

    def call(self, call: Call) -> None:
        for parameter, operand in zip(call.callee.parameters, call.operands, strict=True):
            self.locations[parameter] = self.find(operand)
        outer = self.numbers, self.calls
        self.numbers, self.calls = {}, (*self.calls, call.span)
        self.region(call.callee.body)
        self.numbers, self.calls = outer
        for result, value in zip(call.results, call.callee.body.yields, strict=True):
            self.locations[result] = self.find(value)

    def op(self, op: Op) -> None:
        self.ops.add(op.name)
        row, operands = OPS[op.name], self.find(*op.operands)
        if op.has_tile:
            result = self.define(op.value)[0] if op.results else self.register()
            self.code.append(TileOperation(op, operands, result, self.loops, self.calls))
        elif op.name == "allocate":
            self.locations[op.value] = self.allocate(op.allocation)
        elif op.name in ops.ARRAYS:
            self.locations[op.value] = self.view(op)
        elif op.name == "select":
            condition, *choices = (self.find(operand) for operand in op.operands)
            pairs = zip(*choices, strict=True)
            self.locations[op.value] = tuple(
                self.compute(np.where, *condition, *two) for two in pairs
            )
        elif op.name in ("cast", "bitcast") and row.reference:
            convert = functools.partial(row.reference, to=op.value.scalar)
            self.locations[op.value] = (self.compute(convert, *operands),)
        elif row.reference:
            self.locations[op.value] = (self.compute(row.reference, *operands),)
        else:
            result = self.define(op.value)[0] if op.results else self.register()
            if op.name in ops.ACCESSES:
                self.code.append(MemoryAccess(op, self.address(op), result))
            elif row.effect in (Effect.WARP, Effect.BLOCK):
                self.code.append(Collective(op, operands, result, self.loops, self.calls))
            else:
                self.code.append(Intrinsic(op, operands, result))

    def unpack(self, array: Value) -> tuple[int, int, list[int], list[int]]:
        number, offset, *axes = self.find(array)
        return number, offset, axes[: len(axes) // 2], axes[len(axes) // 2 :]

    def address(self, op: Op) -> Registers:
        number, offset, _, strides = self.unpack(op.operands[0])
        rest = self.find(*op.operands[1:])
        for index, stride in zip(rest, strides, strict=False):
            offset = self.advance(offset, index, stride)
        return number, offset, *rest[len(strides) :]

    def allocate(self, allocation: Allocation) -> Registers:
        if allocation not in self.numbers:
            self.numbers[allocation] = self.array_arguments + len(self.allocations)
            self.allocations.append(allocation)
        itemsize = allocation.element.itemsize
        start = self.integer(self.numbers[allocation]), self.integer(0)
        if allocation.shape is None:
            extent = self.compute(np.floor_divide, self.shared_bytes, self.integer(itemsize))
            return *start, extent, self.integer(itemsize)
        sizes = (*allocation.shape, *c_strides(allocation.shape, itemsize))
        return *start, *map(self.integer, sizes)

    def view(self, op: Op) -> Registers:
        array = op.operands[0]
        number, offset, extents, strides = self.unpack(array)
        arguments = self.find(*op.operands[1:])
        match op.name:
            case "extent":
                return (extents[op.axis],)
            case "stride":
                return (strides[op.axis],)
            case "subarray":
                del extents[op.axis]
                offset = self.advance(offset, arguments[0], strides.pop(op.axis))
            case "slice":
                start, extents[op.axis], step = arguments
                offset = self.advance(offset, start, strides[op.axis])
                strides[op.axis] = self.compute(np.multiply, strides[op.axis], step)
            case "strided":
                extents.append(arguments[0])
                strides.append(arguments[1])
            case "may_share":
                return self.find(TRUE)
            case "distance":
                result = self.register()
                self.code.append(Intrinsic(op, (number, offset, *arguments[:2]), result))
                return (result,)
            case "permute":
                axes = op.attribute_as(tuple)
                extents = [self.integer(1) if old is None else extents[old] for old in axes]
                strides = [self.integer(0) if old is None else strides[old] for old in axes]
            case "field":
                field = op.attribute_as(Field)
                offset = self.compute(np.add, offset, self.integer(field.offset))
                extents += map(self.integer, field.shape)
                strides += map(self.integer, c_strides(field.shape, field.element.itemsize))
            case "reinterpret":
                old, new = _itemsize(array), _itemsize(op.value)
                if old != new:
                    extents[-1] = self.compute(lambda extent: extent * old // new, extents[-1])
                    strides[-1] = self.integer(new)
        return number, offset, *extents, *strides


def _itemsize(array: Value) -> int:
    assert isinstance(array.type, Array)
    return array.type.element.itemsize


def _range_length(start: Any, stop: Any, step: Any) -> Any:
    """`len(range(start, stop, step))`, unsigned so that the widest range fits."""
    low, high = np.where(step > 0, start, stop), np.where(step > 0, stop, start)
    distance = (high - low - 1).astype(np.uint64)
    return np.where(low < high, distance // np.abs(step).astype(np.uint64) + 1, 0)


def _spin_check(
    body: Sequence[FlatInstruction], observed: int, carried: dict[int, int], span: Span
) -> SpinCheck:
    """The check for a loop. Its state is the carried registers that reach a branch or an effect.

    A mere count of attempts is thus left out, and does not hide that the loop is stuck.
    """
    inputs = defaultdict(list, {target: [source] for target, source in carried.items()})
    pending: list[int] = []
    accesses = set()
    for instruction in body:
        match instruction:
            case Compute(_, operands, result):
                inputs[result] += operands
            case Move(targets, sources):
                for target, source in zip(targets, sources, strict=True):
                    inputs[target].append(source)
            case JumpUnless(condition):
                pending.append(condition)
            case Intrinsic() | Collective() | MemoryAccess():
                pending += instruction.operands
                accesses.add(instruction.op.name)
    matters = set()
    while pending:
        if (register := pending.pop()) not in matters:
            matters.add(register)
            pending += inputs[register]
    state = tuple(pair for pair in carried.items() if pair[0] in matters)
    has_atomics = not accesses.isdisjoint(ops.ATOMICS)
    interval = 1 if has_atomics else _SPIN_CHECK_INTERVAL
    return SpinCheck(observed, state, interval, has_atomics or "load" in accesses, span)
