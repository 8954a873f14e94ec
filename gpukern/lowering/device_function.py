"""Lowers a kernel to the device function that one GPU thread runs, for a target to wrap."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping, Sequence

from gpukern.ir import Allocation, Function, Kernel, Op, Value
from gpukern.lowering import mailbox
from gpukern.lowering.emitter import Rule, emit_region
from gpukern.lowering.memory import memory_rules
from gpukern.lowering.model import DataModel
from gpukern.lowering.scalars import SCALAR_RULES
from gpukern.lowering.text import Body, ModuleText, Operand, byte_string, pointer_type
from gpukern.structs import dataclass
from gpukern.types import Space


@dataclass(frozen=True)
class LoweredKernel:
    """A module that holds a kernel's body, and what an entry point needs in order to call it."""

    module: ModuleText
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


def lower(kernel: Kernel, model: DataModel, rules: Mapping[str, Rule]) -> LoweredKernel:
    """`rules` adds to the portable ones, or replaces them.

    It must cover `thread_index`, `block_index`, `block_dim` and `grid_dim` (as i32 or i64),
    `barrier`, and whatever the target's traits say that it has.
    """
    captured = sum(each.nbytes for each in kernel.allocations if each.space is Space.CONSTANT)
    if captured > model.constant_bytes:
        spaces = {**model.spaces, Space.CONSTANT: model.spaces[Space.GLOBAL]}
        model = dataclasses.replace(model, spaces=spaces)
    function = LoweredKernel(ModuleText(), kernel, model)
    _KernelEmitter(function, rules).emit()
    return function


def define_global(module: ModuleText, name: str, allocation: Allocation, space: int) -> Operand:
    """A shared or a captured array. An empty one gets a byte, as some back ends insist."""
    if allocation.data is None:
        contents = f"global [{max(allocation.nbytes, 1)} x i8] undef"
    else:
        contents = "constant " + byte_string(allocation.data or b"\0")
    module.globals[name] = f"@{name} = internal addrspace({space}) {contents}, align 16"
    return Operand(pointer_type(space), f"@{name}")


class _KernelEmitter:
    """Adds the rules that need to know the whole kernel: those for its arrays and its failures."""

    def __init__(self, function: LoweredKernel, rules: Mapping[str, Rule]) -> None:
        self.module, self.kernel, self.model = function.module, function.kernel, function.model
        self.rules: dict[str, Rule] = {
            **SCALAR_RULES,
            **memory_rules(self.model),
            "allocate": lambda body, op: self.arrays[op.allocation],
            "invoke": lambda body, op, *operands: self.call(
                body, op.attribute_as(Function), operands, "noinline nounwind"
            ),
            "check": self.check,
            "report": lambda body, op, *values: self.report(self.describe(op, op.operands, values)),
            "failed": self.has_failed,
            **rules,
        }
        self.body, self.arguments = self.define(function.name, self.kernel.parameters)
        self.arrays = {
            allocation: self.allocate(allocation, number)
            for number, allocation in enumerate(self.kernel.allocations)
        }
        self.failures: list[tuple[str, Sequence[Operand]]] = []
        self.symbols: dict[Function, str] = {}

    def define(
        self, name: str, parameters: Sequence[Value], result: str = "void", attributes: str = ""
    ) -> tuple[Body, list[Operand]]:
        """Starts a device function, and gives it with the operands of its parameters."""
        model = self.model
        arguments = [Operand(model.register(x.type), f"%p{n}") for n, x in enumerate(parameters)]
        head = f"internal {model.convention} {result} @{name}"
        body = self.module.function(head, [*map(str, arguments)], attributes or model.attributes)
        return body, arguments

    def allocate(self, allocation: Allocation, number: int) -> Operand:
        space = self.model.spaces[allocation.space]
        if allocation.space is Space.PRIVATE:
            return self.body.alloca(f"[{max(allocation.nbytes, 1)} x i8]", 16, space)
        # PoCL gives each work-group its own copy only of arrays named after the kernel.
        return define_global(self.module, f"{self.kernel.name}.array{number}", allocation, space)

    def emit(self) -> None:
        body, kernel = self.body, self.kernel
        emit_region(body, self.rules, kernel.body, kernel.parameters, self.arguments)
        body.jump("end")
        if self.failures:
            body.start("failure")
            self.report(body.merge(self.failures))
            body.jump("end")
        body.start("end")
        body.do("ret void")

    def call(
        self, body: Body, function: Function, operands: Sequence[Operand], attributes: str
    ) -> Operand:
        """Calls a function that has at most one result, and defines it the first time."""
        yields = function.body.yields
        result = self.model.register(yields[0].type) if yields else "void"
        if (name := self.symbols.get(function)) is None:
            name = f"{self.kernel.name}_{function.name}{len(self.symbols) or ''}"
            self.symbols[function] = name
            inner, arguments = self.define(name, function.parameters, result, attributes)
            values = emit_region(inner, self.rules, function.body, function.parameters, arguments)
            inner.do(f"ret {values[0] if values else 'void'}")
        return body.call(result, name, *operands, convention=self.model.convention, declare=False)

    def check(self, body: Body, op: Op, condition: Operand, *values: Operand) -> None:
        passed, failed = body.fresh("passed"), body.fresh("failed")
        body.branch(condition, passed, failed if op.attribute else "end", likely=True)
        if op.attribute:
            body.start(failed)
            description = self.describe(op, op.operands[1:], values)
            if self.model.calls_report:
                self.report(description)
                body.jump("end")
            else:
                self.failures.append((failed, description))
                body.jump("failure")
        body.start(passed)

    def describe(
        self, op: Op, values: Sequence[Value], operands: Sequence[Operand]
    ) -> list[Operand]:
        region = mailbox.describe(self.kernel, op, values)
        return emit_region(self.body, self.rules, region, values, operands)

    def report(self, description: Sequence[Operand]) -> None:
        box = self.arguments[self.kernel.parameters.index(mailbox.parameter(self.kernel))]
        attributes = "cold noinline nounwind" if self.model.calls_report else ""
        self.call(self.body, self.reporter, [box, *description], attributes)

    @functools.cached_property
    def reporter(self) -> Function:
        return mailbox.report_function(self.kernel, self.model.signals_host)

    def has_failed(self, body: Body, op: Op) -> Operand:
        region = mailbox.has_failed(self.kernel)
        return emit_region(body, self.rules, region, self.kernel.parameters, self.arguments)[0]
