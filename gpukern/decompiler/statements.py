"""Groups instructions into statements, each of which begins and ends with an empty stack."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from gpukern.decompiler import expressions
from gpukern.decompiler.bytecode import DecompileError, Instruction
from gpukern.decompiler.expressions import ASSERTION_ERROR, Expression, Precedence, Underflow, take
from gpukern.decompiler.layout import Line
from gpukern.decompiler.loops import LoopBounds


@dataclass(eq=False)
class StatementNode:
    rank: float
    kind: Literal["simple", "test", "for", "exit", "failed assert"] = "simple"
    lines: Sequence[Line] = ()
    """What it writes. A failed assert has its message here, with the comma."""
    successors: list[StatementNode] = field(default_factory=list, repr=False)
    """Of a test, where it goes if true and if false; of a `for`, its body and its way out."""
    condition: Expression | None = None
    line: int | None = None
    column: int = 0
    loop: LoopBounds | None = None
    is_trivial: bool = False
    """Whether it only returns a constant, and so may be written any number of times."""


END = StatementNode(math.inf, "exit", [Line("return")], is_trivial=True)
"""Both `return None` and the end of the function."""


def group(entry: Instruction) -> StatementNode:
    statements: dict[Instruction, StatementNode] = {}
    pending: list[Instruction] = []
    iterables: dict[Instruction, Expression] = {}

    def starting_at(instruction: Instruction) -> StatementNode:
        while instruction.op == "POP_TOP":  # the iterator of a loop that is being left
            instruction = instruction.next
        returns_constant = instruction.op == "CONSTANT" and instruction.next.op == "RETURN_VALUE"
        if returns_constant and instruction.argument is None:
            return END
        if instruction not in statements:
            statements[instruction] = StatementNode(instruction.rank, is_trivial=returns_constant)
            pending.append(instruction)
        return statements[instruction]

    first = starting_at(entry)
    while pending:
        start = pending.pop()
        reader = _StatementReader(statements[start], iterables)
        statements[start].successors = [*map(starting_at, reader.read(start))]
    return first


@dataclass(eq=False)
class _Unpacking:
    """The target of an assignment that unpacks. Its items are filled in as they are stored."""

    items: list[object]
    starred: int | None = None

    def __str__(self) -> str:
        texts = [f"({each})" if isinstance(each, _Unpacking) else str(each) for each in self.items]
        if self.starred is not None:
            texts[self.starred] = f"*{texts[self.starred]}"
        return ", ".join(texts) + ("," if len(texts) == 1 else "") or "()"


class _StatementReader:
    """Reads one statement."""

    def __init__(self, statement: StatementNode, iterables: dict[Instruction, Expression]) -> None:
        self._statement = statement
        self._iterables = iterables
        """By FOR_ITER, what the statement before it left to iterate over."""
        self._stack: list[Expression] = []
        self._targets: dict[Expression, list[object]] = {}
        self._slots: dict[Expression, tuple[_Unpacking, int]] = {}

    def read(self, start: Instruction) -> list[Instruction]:
        """Fills in the statement, and gives the instructions that follow it."""
        statement, instruction = self._statement, start
        statement.line, statement.column = start.place.lineno, start.place.col_offset or 0
        statement.loop = start.loop
        if start.op == "LOOP":
            return [start.next]
        if start.op == "FOR_ITER":
            self._stack.append(Expression("the next item"))
            instruction = start.next
        try:
            while (following := self._step(instruction)) is None:
                instruction = instruction.next
        except Underflow:
            raise _unknown(instruction) from None
        if start.op != "FOR_ITER":
            return following
        ((target,),) = self._targets.values()
        statement.kind = "for"
        statement.lines = [Line(f"for {target} in {self._iterables[start]}:", statement.line)]
        return [*following, start.other]

    def _step(self, instruction: Instruction) -> list[Instruction] | None:
        """Gives the instructions that follow, if this one ends the statement."""
        statement, stack, place = self._statement, self._stack, instruction.place
        if place.lineno and statement.line:
            here = place.lineno, place.col_offset or 0
            statement.line, statement.column = min((statement.line, statement.column), here)
        match instruction.op:
            case "SWAP" if len(stack) == 1:  # with a loop's iterator, which a `return` pops
                return self._step(instruction.next.next)
            case "CALL" if (
                stack[-2:-1] == [ASSERTION_ERROR] and instruction.next.op == "RAISE_VARARGS"
            ):
                return self._end("failed assert", f", {stack[-1]}")
            case "RAISE_VARARGS" if stack == [ASSERTION_ERROR]:
                return self._end("failed assert", "")
            case "RAISE_VARARGS":
                raised = take(stack, instruction.argument)
                return self._end("exit", f"raise {' from '.join(map(str, raised))}".rstrip())
            case "RETURN_VALUE":
                return self._end("exit", f"return {take(stack, 1)[0]}")
            case "BRANCH" if len(stack) == 1 and not self._targets:
                statement.kind, statement.condition = "test", stack.pop()
                return [instruction.next, instruction.other]
            case "GET_ITER" if len(stack) == 1 and instruction.next.op == "FOR_ITER":
                self._iterables[instruction.next] = stack.pop()
                return [instruction.next]
            case "POP_TOP" if len(stack) == 1 and not self._targets:
                self._end("simple", stack.pop().text)
                return [instruction.next]
            case "DELETE" | "DELETE_ATTR" | "DELETE_SUBSCR":
                self._end("simple", f"del {self._target(instruction)}")
                return [instruction.next]
            case "STORE" | "STORE_ATTR" | "STORE_SUBSCR":
                self._assign(self._target(instruction))
            case "POP_TOP":  # Python drops the first of two stores to one name, as in `_, _ = x`
                self._assign(self._overwritten(instruction))
            case "UNPACK_SEQUENCE":
                self._unpack(_Unpacking([None] * instruction.argument))
            case "UNPACK_EX":
                after, before = divmod(instruction.argument, 256)
                self._unpack(_Unpacking([None] * (before + 1 + after), starred=before))
            case _ if not expressions.run(instruction, stack):
                raise _unknown(instruction)
        if stack:
            return None
        self._write_assignment()
        return [instruction.next]

    def _end(
        self, kind: Literal["simple", "exit", "failed assert"], text: str
    ) -> list[Instruction]:
        self._statement.kind, self._statement.lines = kind, [Line(text, self._statement.line)]
        return []

    def _target(self, instruction: Instruction) -> object:
        if instruction.op.endswith("ATTR"):
            return expressions.attribute(take(self._stack, 1)[0], instruction.argument)
        if instruction.op.endswith("SUBSCR"):
            return expressions.subscript(*take(self._stack, 2))
        return instruction.argument[1]

    def _overwritten(self, pop: Instruction) -> object:
        store = pop
        while store.op == "POP_TOP":
            store = store.next
        if store.op != "STORE":
            raise _unknown(pop)
        return store.argument[1]

    def _assign(self, target: object) -> None:
        (value,) = take(self._stack, 1)
        if value in self._slots:
            pattern, at = self._slots[value]
            pattern.items[at] = target
        else:
            self._targets.setdefault(value, []).append(target)

    def _unpack(self, pattern: _Unpacking) -> None:
        self._assign(pattern)
        for at in reversed(range(len(pattern.items))):
            self._stack.append(Expression("an item"))
            self._slots[self._stack[-1]] = pattern, at

    def _write_assignment(self) -> None:
        values = sorted(self._targets, key=lambda each: each.serial)
        first = values[0]
        if first.definition:
            self._statement.lines = first.definition
        elif first.precedence == Precedence.STATEMENT:
            self._end("simple", first.text)
        elif len(values) == 1:
            self._end("simple", " = ".join(map(str, [*self._targets[first], first])))
        else:
            targets = _Unpacking([self._targets[each][0] for each in values])
            self._end("simple", f"{targets} = {', '.join(map(str, values))}")


def _unknown(instruction: Instruction) -> DecompileError:
    return DecompileError(
        "it has syntax from outside the kernel language", instruction.place.lineno
    )
