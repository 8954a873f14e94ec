"""The kernel IR as text, for people and for tests."""

from __future__ import annotations

import enum
from collections.abc import Iterable
from typing import Any

from gpukern.ir.messages import Message, Site
from gpukern.ir.nodes import Allocation, Call, Constant, Function, If, Loop, Op, Region, Value, walk
from gpukern.types import Field


def format_function(function: Function) -> str:
    """The function, followed by every helper that it calls."""
    functions = [function]
    for caller in functions:
        for statement in walk(caller.body):
            if isinstance(statement, Call) and statement.callee not in functions:
                functions.append(statement.callee)
    return "\n".join(_Printer().function(each) for each in functions)


class _Printer:
    def __init__(self) -> None:
        self.names: dict[Value, str] = {}
        self.uses: dict[str, int] = {}
        self.lines: list[str] = []

    def function(self, function: Function) -> str:
        self.lines.append(f"def {function.name}({self.typed(function.parameters)}):")
        self.region(function.body, 1, "return")
        return "\n".join(self.lines) + "\n"

    def name(self, value: Value) -> str:
        if isinstance(value, Constant):
            return repr(value.value)
        if value not in self.names:
            count = self.uses[value.name] = self.uses.get(value.name, -1) + 1
            suffix = count if not value.name else f".{count}" if count else ""
            self.names[value] = f"%{value.name}{suffix}"
        return self.names[value]

    def listed(self, values: Iterable[Value]) -> str:
        return ", ".join(map(self.name, values))

    def typed(self, values: Iterable[Value]) -> str:
        return ", ".join(f"{self.name(value)}: {value.type}" for value in values)

    def line(self, depth: int, text: str) -> None:
        self.lines.append("    " * depth + text.rstrip())

    def region(self, region: Region, depth: int, ending: str = "yield") -> None:
        for statement in region.statements:
            target = f"{self.typed(statement.results)} = " if statement.results else ""
            match statement:
                case Op(name, operands, _, attribute):
                    detail = "" if attribute is None else f"[{_format_attribute(attribute)}]"
                    self.line(depth, f"{target}{name}{detail} {self.listed(operands)}")
                case Call(callee, operands):
                    self.line(depth, f"{target}call {callee.name}({self.listed(operands)})")
                case If(condition, then, otherwise):
                    self.line(depth, f"{target}if {self.name(condition)}:")
                    self.region(then, depth + 1)
                    if otherwise.statements or otherwise.yields:
                        self.line(depth, "else:")
                        self.region(otherwise, depth + 1)
                case Loop():
                    self.loop(statement, depth, target)
        if region.yields:
            self.line(depth, f"{ending} {self.listed(region.yields)}")
        elif not region.statements:
            self.line(depth, "pass")

    def loop(self, loop: Loop, depth: int, target: str) -> None:
        header = "loop"
        if counter := loop.counter:
            bounds = self.listed((counter.start, counter.stop, counter.step))
            header = f"for {self.name(counter.index)} in range({bounds})"
        if loop.carried:
            pairs = zip(loop.carried, loop.initial, strict=True)
            header += " with " + ", ".join(f"{self.name(a)} = {self.name(b)}" for a, b in pairs)
        self.line(depth, f"{target}{header}:")
        if not (counter and isinstance(loop.test.yields[0], Constant)):
            self.region(loop.test, depth + 1, "while")
        self.region(loop.body, depth + 1)


def _format_attribute(attribute: Any) -> str:
    match attribute:
        case enum.Enum():
            return str(attribute.value)
        case Site(exception, _, span):
            return f"{exception.__name__}, line {span.line}"
        case Message(parts):
            return repr("".join(part if isinstance(part, str) else "{}" for part in parts))
        case Allocation(_, element, shape):
            return f"{element} {'dynamic' if shape is None else shape}"
        case Field(name, _, offset):
            return f"{name} at {offset}"
    return str(attribute)
