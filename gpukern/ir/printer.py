"""The kernel IR as text, for people and for tests, whose parser reads it back.

A constant is written bare where its type follows from its place, and otherwise as `int32(5)`.
"""

from __future__ import annotations

import enum
from collections.abc import Iterable, Sequence
from typing import Any

from gpukern.ir.messages import Message, Site
from gpukern.ir.nodes import (
    TRUE,
    Allocation,
    Call,
    Constant,
    Function,
    If,
    Loop,
    Op,
    Region,
    Value,
    parameters_of,
    with_callees,
)
from gpukern.types import BOOL, Field, Scalar, Tile, Type


def format_function(function: Function) -> str:
    """The function, followed by every helper that it calls."""
    return "\n".join(_Printer().function(each) for each in with_callees(function))


def implied_type(operands: Sequence[Value], results: Sequence[Value]) -> Type | None:
    """The type of an op's bare constants: that of its last variable number, or of its result."""
    variables = [x for x in operands if not isinstance(x, Constant)]
    numbers = [x for x in variables if isinstance(x.type, Scalar | Tile)]
    types = (x.scalar if x.is_tile else x.type for x in (*reversed(numbers), *results))
    return next((type for type in types if type is not BOOL), None)


class _Printer:
    def __init__(self) -> None:
        self.names: dict[Value, str] = {}
        self.uses: dict[str, int] = {}
        self.lines: list[str] = []

    def function(self, function: Function) -> str:
        parameters = dict.fromkeys((*function.parameters, *parameters_of(function)))
        self.lines.append(f"def {function.name}({self.typed(parameters)}):")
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

    def spelled(self, values: Iterable[Value], implied: Type | None = None) -> str:
        """Lists values, with the type of each constant that is neither bool nor `implied`."""
        return ", ".join(
            f"{x.type}({x.value!r})"
            if isinstance(x, Constant) and x.type not in (BOOL, implied)
            else self.name(x)
            for x in values
        )

    def typed(self, values: Iterable[Value]) -> str:
        return ", ".join(f"{self.name(value)}: {value.type}" for value in values)

    def line(self, depth: int, text: str) -> None:
        self.lines.append("    " * depth + text.rstrip())

    def region(self, region: Region, depth: int, ending: str = "yield") -> None:
        for statement in region.statements:
            target = f"{self.typed(statement.results)} = " if statement.results else ""
            match statement:
                case Op(name, operands, results, attribute):
                    detail = "" if attribute is None else f"[{_format_attribute(attribute)}]"
                    shown = self.spelled(operands, implied_type(operands, results))
                    self.line(depth, f"{target}{name}{detail} {shown}")
                case Call(callee, operands):
                    self.line(depth, f"{target}call {callee.name}({self.spelled(operands)})")
                case If(condition, then, otherwise):
                    keyword = "if[likely]" if statement.is_likely else "if"
                    self.line(depth, f"{target}{keyword} {self.name(condition)}:")
                    self.region(then, depth + 1)
                    if otherwise.statements or otherwise.yields:
                        self.line(depth, "else:")
                        self.region(otherwise, depth + 1)
                case Loop():
                    self.loop(statement, depth, target)
        if region.yields:
            show = self.spelled if ending == "return" else self.listed
            self.line(depth, f"{ending} {show(region.yields)}")
        elif not region.statements:
            self.line(depth, "pass")

    def loop(self, loop: Loop, depth: int, target: str) -> None:
        counter = loop.counter
        facts = [] if loop.rounds is None else [f"rounds <= {loop.rounds}"]
        if counter and counter.direction:
            facts.append("up" if counter.direction > 0 else "down")
        header = "for" if counter else "loop"
        if facts:
            header += f"[{', '.join(facts)}]"
        if counter:
            bounds = self.listed((counter.start, counter.stop, counter.step))
            header += f" {self.typed([counter.index])} in range({bounds})"
        if loop.carried:
            pairs = zip(loop.carried, loop.initial, strict=True)
            header += " with " + ", ".join(f"{self.name(a)} = {self.name(b)}" for a, b in pairs)
        self.line(depth, f"{target}{header}:")
        if not counter or loop.test.statements or loop.test.yields[0] != TRUE:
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
        case Function(name):
            return name
        case Field(name, _, offset):
            return f"{name} at {offset}"
    return str(attribute)
