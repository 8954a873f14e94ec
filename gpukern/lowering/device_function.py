"""Lowers a kernel to the device function that one GPU thread runs, for a target to wrap."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gpukern.errors import InternalError
from gpukern.ir import Allocation, Constant, If, Kernel, Loop, Op, Region, Value
from gpukern.ir.ops import POSITION
from gpukern.lowering import mailbox
from gpukern.lowering.control import emit_if, emit_loop
from gpukern.lowering.memory import memory_rules
from gpukern.lowering.model import DataModel, lower_constant
from gpukern.lowering.scalars import SCALAR_RULES, Rule
from gpukern.lowering.text import Body, Module, Operand, byte_string, pointer_type
from gpukern.signature import Word
from gpukern.types import Space


@dataclass(frozen=True)
class DeviceFunction:
    """A module that holds a kernel's body, and what an entry point needs in order to call it."""

    module: Module
    kernel: Kernel
    model: DataModel

    @property
    def name(self) -> str:
        return f"{self.kernel.name}_body"

    def arguments(self) -> list[Operand]:
        """An operand for each of the kernel's parameters, as an entry point receives it."""
        return [
            Operand(self.model.argument(parameter.type), f"%a{position}")
            for position, parameter in enumerate(self.kernel.parameters)
        ]

    def declaration(self, parameter: Value, argument: Operand) -> str:
        """An entry point's parameter, with what LLVM may assume of the memory behind it."""
        kernel = self.kernel
        marks = ["noalias"] * (parameter in kernel.exclusive)
        marks += ["readonly"] * (parameter in kernel.read_only)
        return " ".join([argument.type, *marks, argument.text])

    def call(self, entry: Body, arguments: Sequence[Operand]) -> None:
        """Ends an entry point: casts its arguments, calls the body and returns."""
        pairs = zip(arguments, self.kernel.parameters, strict=True)
        operands = [
            self.model.from_argument(entry, operand, value.type) for operand, value in pairs
        ]
        entry.call("void", self.name, *operands, convention=self.model.convention, declare=False)
        entry.do("ret void")


def lower(kernel: Kernel, model: DataModel, rules: Mapping[str, Rule]) -> DeviceFunction:
    """`rules` adds to the portable ones, or replaces them.

    It must cover `thread_index`, `block_index`, `block_dim` and `grid_dim` (as i32 or i64),
    `barrier`, and whatever the target's traits say that it has.
    """
    captured = sum(each.nbytes for each in kernel.allocations if each.space is Space.CONSTANT)
    if captured > model.constant_bytes:
        spaces = {**model.spaces, Space.CONSTANT: model.spaces[Space.GLOBAL]}
        model = dataclasses.replace(model, spaces=spaces)
    function = DeviceFunction(Module(), kernel, model)
    _Emitter(function, {**SCALAR_RULES, **memory_rules(model), **rules}).emit()
    return function


def define_global(module: Module, name: str, allocation: Allocation, space: int) -> Operand:
    """A shared or a captured array. An empty one gets a byte, as some back ends insist."""
    if allocation.data is None:
        contents = f"global [{max(allocation.nbytes, 1)} x i8] undef"
    else:
        contents = "constant " + byte_string(allocation.data or b"\0")
    module.globals[name] = f"@{name} = internal addrspace({space}) {contents}, align 16"
    return Operand(pointer_type(space), f"@{name}")


class _Emitter:
    def __init__(self, function: DeviceFunction, rules: Mapping[str, Rule]) -> None:
        self.module, self.kernel, self.model = function.module, function.kernel, function.model
        self.rules = rules
        self.values: dict[Value, Operand] = {
            parameter: Operand(self.model.register(parameter.type), f"%p{position}")
            for position, parameter in enumerate(self.kernel.parameters)
        }
        self.body = self.define(function.name, list(self.values.values()))
        self.arrays = {
            allocation: self.allocate(allocation, number)
            for number, allocation in enumerate(self.kernel.allocations)
        }
        self.failures: list[tuple[str, Sequence[Operand]]] = []

    def define(self, name: str, parameters: Sequence[Operand], attributes: str = "") -> Body:
        head = f"internal {self.model.convention} void @{name}"
        return self.module.function(
            head, [*map(str, parameters)], attributes or self.model.attributes
        )

    def allocate(self, allocation: Allocation, number: int) -> Operand:
        space = self.model.spaces[allocation.space]
        if allocation.space is Space.PRIVATE:
            return self.body.alloca(f"[{max(allocation.nbytes, 1)} x i8]", 16, space)
        # PoCL gives each work-group its own copy only of arrays named after the kernel.
        return define_global(self.module, f"{self.kernel.name}.array{number}", allocation, space)

    def emit(self) -> None:
        body = self.body
        self.region(self.kernel.function.body)
        body.jump("end")
        if self.failures:
            body.start("failure")
            self.report(body.merge(self.failures))
            body.jump("end")
        body.start("end")
        body.do("ret void")

    def operands(self, values: Sequence[Value]) -> list[Operand]:
        return [
            lower_constant(value) if isinstance(value, Constant) else self.values[value]
            for value in values
        ]

    def region(self, region: Region) -> list[Operand]:
        for statement in region.statements:
            match statement:
                case Op():
                    results = self.op(statement, self.operands(statement.operands))
                case If():
                    results = self.branch(statement)
                case Loop():
                    results = self.loop(statement)
                case _:
                    raise InternalError("calls should have been inlined")
            self.values.update(zip(statement.results, results, strict=True))
        return self.operands(region.yields)

    def branch(self, statement: If) -> list[Operand]:
        [condition] = self.operands([statement.condition])
        then, otherwise = statement.then, statement.otherwise
        return emit_if(
            self.body, condition, lambda: self.region(then), lambda: self.region(otherwise)
        )

    def loop(self, loop: Loop) -> list[Operand]:
        def test(state: list[Operand]) -> Operand:
            self.values.update(zip(loop.carried, state, strict=True))
            return self.region(loop.test)[0]

        initial = self.operands(loop.initial)
        return emit_loop(self.body, initial, test, lambda state: self.region(loop.body))

    def op(self, op: Op, operands: list[Operand]) -> list[Operand]:
        match op.name:
            case "allocate":
                return [self.arrays[op.allocation]]
            case "check":
                self.check(op, *operands)
                return []
            case "report":
                self.report(mailbox.describe(self.body, self.kernel, op, operands))
                return []
            case "failed":
                return [mailbox.has_failed(self.body, self.rules, self.mailbox)]
        result = self.rules[op.name](self.body, op, *operands)
        if result is None or not op.results:
            return []
        if op.name in POSITION:
            result = self.body.resize(result, self.model.register(op.value.type))
        return [result]

    def check(self, op: Op, condition: Operand, *values: Operand) -> None:
        body = self.body
        passed, failed = body.fresh("passed"), body.fresh("failed")
        body.branch(condition, passed, failed if op.attribute else "end", likely=True)
        if op.attribute:
            body.start(failed)
            description = mailbox.describe(body, self.kernel, op, values)
            if self.model.calls_report:
                self.report(description)
                body.jump("end")
            else:
                self.failures.append((failed, description))
                body.jump("failure")
        body.start(passed)

    @property
    def mailbox(self) -> Operand:
        parameters = self.kernel.parameters
        return next(self.values[each] for each in parameters if each.word == Word.MAILBOX)

    def report(self, description: Sequence[Operand]) -> None:
        operands, name = [self.mailbox, *description], f"{self.kernel.name}_report"
        if len(self.module.functions) == 1:
            box, *words = (Operand(each.element, f"%p{n}") for n, each in enumerate(operands))
            attributes = "cold noinline nounwind" if self.model.calls_report else ""
            body, rules = self.define(name, [box, *words], attributes), self.rules
            mailbox.fill(
                body, self.model, rules, box, words, lambda: mailbox.own_position(body, rules)
            )
            body.do("ret void")
        self.body.call("void", name, *operands, convention=self.model.convention, declare=False)
