"""Prints a kernel in a language of the C family. All that is not plain C comes from a dialect."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Protocol

from gpukern.errors import InternalError
from gpukern.ir import Constant, If, Kernel, Loop, Op, Region, Value
from gpukern.targets.spir.names import identifier
from gpukern.types import Type


class Dialect(Protocol):
    def type(self, type: Type) -> str: ...

    def literal(self, constant: Constant) -> str: ...

    def op(self, op: Op, operands: Sequence[str]) -> str:
        """An expression for any op but `check`. Operands are names or literals, and may repeat."""


class Printer:
    """Writes the statements of one function, each value as a variable of its own."""

    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect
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

    def declare(self, value: Value, initial: str = "") -> None:
        declaration = f"{self.dialect.type(value.type)} {self.name(value)}".replace("* ", "*")
        self.line(f"{declaration} = {initial};" if initial else f"{declaration};")

    def line(self, text: str) -> None:
        # Past some depth, indentation would only make the text grow quadratically.
        self.lines.append("  " * min(self._depth, 20) + text)

    def body(self, kernel: Kernel) -> None:
        self._region(kernel.function.body)

    @contextmanager
    def _block(self, head: str) -> Iterator[None]:
        self.line(head + " {")
        self._depth += 1
        yield
        self._depth -= 1
        self.line("}")

    def _region(self, region: Region, results: Sequence[Value] = ()) -> None:
        for statement in region.statements:
            match statement:
                case Op("check"):
                    self._check(statement)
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
        if op.results:
            self.declare(op.value, expression)
        else:
            self.line(expression + ";")

    def _check(self, op: Op) -> None:
        condition, *values = op.operands
        with self._block(f"if (!{self.name(condition)})"):
            if op.attribute:
                self._op(Op("report", tuple(values), (), op.attribute, op.span))
            self.line("return;")

    def _branch(self, statement: If) -> None:
        for result in statement.results:
            self.declare(result)
        with self._block(f"if ({self.name(statement.condition)})"):
            self._region(statement.then, statement.results)
        if statement.otherwise.statements or statement.results:
            with self._block("else"):
                self._region(statement.otherwise, statement.results)

    def _loop(self, loop: Loop) -> None:
        for variable, initial in zip(loop.carried, loop.initial, strict=True):
            self.declare(variable, self.name(initial))
        with self._block("for (;;)"):
            self._region(loop.test)
            self.line(f"if (!{self.name(loop.test.yields[0])}) break;")
            self._region(loop.body, loop.carried)
        for result, variable in zip(loop.results, loop.carried, strict=True):
            self.declare(result, self.name(variable))
