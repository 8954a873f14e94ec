"""Prints a kernel in a language of the C family. All that is not plain C comes from a dialect."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Protocol

from gpukern.errors import InternalError
from gpukern.ir import Constant, If, Kernel, Loop, Op, Region, Value
from gpukern.lowering import mailbox
from gpukern.lowering.expansions import expand
from gpukern.types import Type


class SourceDialect(Protocol):
    def type(self, type: Type) -> str: ...

    def vector_type(self, op: Op) -> str:
        """The type that a `load_vector` or a `store_vector` moves."""

    def literal(self, constant: Constant) -> str: ...

    def op(self, op: Op, operands: Sequence[str]) -> str | None:
        """An expression for an op, or `None` if it is to be expanded into primitives.

        Operands are names or literals, and may repeat. The printer does the ops of the mailbox.
        """


def identifier(name: str) -> str:
    """A user's name, as far as C can spell it."""
    return re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")


def report_source(dialect: SourceDialect, kernel: Kernel) -> str:
    """The definition of the function that the kernel's failing threads call."""
    printer, function = SourcePrinter(dialect, kernel), mailbox.report_function(kernel, False)
    parameters = ", ".join(map(printer.declaration, function.parameters))
    printer.region(function.body)
    return "\n".join([f"void {function.name}({parameters})", "{", *printer.lines, "}"])


class SourcePrinter:
    """Writes the statements of one function, each value as a variable of its own."""

    def __init__(self, dialect: SourceDialect, kernel: Kernel) -> None:
        self.dialect, self.kernel = dialect, kernel
        self.lines: list[str] = []
        self._names: dict[Value, str] = {}
        self._depth = 1

    def name(self, value: Value) -> str:
        if isinstance(value, Constant):
            return self.dialect.literal(value)
        if value not in self._names:
            # The prefix keeps a user's name clear of keywords, built-ins and macros.
            self._names[value] = f"v{len(self._names)}_{identifier(value.name)}".rstrip("_")
        return self._names[value]

    def declaration(self, value: Value) -> str:
        return f"{self.dialect.type(value.type)} {self.name(value)}".replace("* ", "*")

    def declare(self, value: Value, initial: str = "") -> None:
        declaration = self.declaration(value)
        self.line(f"{declaration} = {initial};" if initial else f"{declaration};")

    def line(self, text: str) -> None:
        # Past some depth, indentation would only make the text grow quadratically.
        self.lines.append("  " * min(self._depth, 20) + text)

    @contextmanager
    def _block(self, head: str) -> Iterator[None]:
        self.line(head + " {")
        self._depth += 1
        yield
        self._depth -= 1
        self.line("}")

    def region(self, region: Region, results: Sequence[Value] = ()) -> None:
        """Prints the statements, and assigns what they yield to the variables `results`."""
        for statement in region.statements:
            match statement:
                case Op("check"):
                    self._check(statement)
                case Op("report"):
                    self._report(statement, statement.operands)
                case Op("failed"):
                    self._define(statement.value, mailbox.has_failed(self.kernel))
                case Op():
                    self._op(statement)
                case If():
                    self._branch(statement)
                case Loop():
                    self._loop(statement)
                case _:
                    raise InternalError("calls should have been inlined")
        if results:
            self._assign(results, region.yields)

    def _assign(self, variables: Sequence[Value], values: Sequence[Value]) -> None:
        """Assigns all at once: a loop may swap its variables."""
        changes = {old: new for old, new in zip(variables, values, strict=True) if old is not new}
        for variable, value in changes.items():
            if value in changes:
                changes[variable] = Value(value.type, value.name)
                self.declare(changes[variable], self.name(value))
        for variable, value in changes.items():
            self.line(f"{self.name(variable)} = {self.name(value)};")

    def _op(self, op: Op) -> None:
        expression = self.dialect.op(op, [self.name(operand) for operand in op.operands])
        if expression is None:
            self._define(op.value, expand(op))
        elif len(op.results) > 1:
            vector = self.name(Value(op.results[0].type, "vector"))
            self.line(f"{self.dialect.vector_type(op)} {vector} = {expression};")
            for lane, result in enumerate(op.results):
                self.declare(result, f"{vector}.s{lane:x}")
        elif op.results:
            self.declare(op.value, expression)
        else:
            self.line(expression + ";")

    def _define(self, value: Value, region: Region) -> None:
        """Prints a region that yields `value`, with no copy if its last statement makes that."""
        if region.statements and region.statements[-1].results == region.yields:
            self._names[region.yields[0]] = self.name(value)
            self.region(region)
        else:
            self.region(region)
            self.declare(value, self.name(region.yields[0]))

    def _report(self, op: Op, values: Sequence[Value]) -> None:
        description = mailbox.describe(self.kernel, op, values)
        self.region(description)
        arguments = mailbox.parameter(self.kernel), *description.yields
        self.line(f"report({', '.join(map(self.name, arguments))});")

    def _check(self, op: Op) -> None:
        condition, *values = op.operands
        with self._block(f"if (!{self.name(condition)})"):
            if op.attribute:
                self._report(op, values)
            self.line("return;")

    def _branch(self, statement: If) -> None:
        for result in statement.results:
            self.declare(result)
        with self._block(f"if ({self.name(statement.condition)})"):
            self.region(statement.then, statement.results)
        if statement.otherwise.statements or statement.results:
            with self._block("else"):
                self.region(statement.otherwise, statement.results)

    def _loop(self, loop: Loop) -> None:
        for variable, initial in zip(loop.carried, loop.initial, strict=True):
            self.declare(variable, self.name(initial))
        with self._block("for (;;)"):
            self.region(loop.test)
            self.line(f"if (!{self.name(loop.test.yields[0])}) break;")
            self.region(loop.body, loop.carried)
        for result, variable in zip(loop.results, loop.carried, strict=True):
            self.declare(result, self.name(variable))
