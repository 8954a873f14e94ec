"""Folds the branches inside expressions, so that only those between statements remain.

Each rule makes a branch an APPLY, which rewrites the value on top of the stack: for `c and d`, the
branch on `c` becomes "append `and d`". Inner branches come later in the code, and go first.
"""

from __future__ import annotations

import collections
from collections.abc import Callable
from typing import NamedTuple

from gpukern.decompiler import expressions
from gpukern.decompiler.bytecode import Instruction, equivalent, reachable
from gpukern.decompiler.expressions import Expression, Precedence, Underflow, both, choice, negate

_BRANCHES = "BRANCH", "AND", "OR"


class _Run(NamedTuple):
    """The values that straight code computes, up to a join, a branch or a statement."""

    values: list[Expression]
    end: Instruction
    is_operand: bool = False
    """Whether it is known to stop within a larger expression or statement."""


def fold(entry: Instruction, across_lines: bool, is_lambda: bool) -> None:
    listing = reachable(entry)
    folder = _Folder(listing, across_lines, is_lambda)
    for instruction in reversed(listing):
        branch: Instruction | None = instruction
        while branch and branch.op in _BRANCHES:
            branch = folder.fold(branch)


class _Folder:
    def __init__(self, listing: list[Instruction], across_lines: bool, is_lambda: bool) -> None:
        self._entries = collections.Counter(to for each in listing for _, to in each.edges())
        self._entries[listing[0]] += 1
        self._across_lines = across_lines
        self._is_lambda = is_lambda

    def fold(self, branch: Instruction) -> Instruction | None:
        """Gives the branch that has taken this one over, if one has."""
        if branch.op != "BRANCH":
            self._value_of_either(branch)
            return None
        true, false = self._run(branch.next), self._run(branch.other)
        return (
            self._short_circuit(branch, true, branch.other, is_true=True)
            or self._short_circuit(branch, false, branch.next, is_true=False)
            or self._choice(branch, true, false)
        )

    def _run(self, instruction: Instruction) -> _Run:
        values: list[Expression] = []
        single = None
        while self._entries[instruction] == 1:
            if len(values) == 1:
                single = _Run(values, instruction, is_operand=True)
            trial = values.copy()
            try:
                if not expressions.run(instruction, trial):
                    if len(values) >= _operands(instruction):
                        return _Run(values, instruction)
                    break
            except Underflow:
                break
            values, instruction = trial, instruction.next
        # Further values come from what follows the expression, which Python copied to each arm.
        return single if single and len(values) > 1 else _Run(values, instruction, is_operand=True)

    def _is_test(self, branch: Instruction, arm: _Run) -> bool:
        """Whether an arm is no more than a further test of the same condition."""
        if len(arm.values) != 1 or arm.end.op not in _BRANCHES or self._entries[arm.end] > 1:
            return False
        return self._across_lines or arm.end.place.lineno == branch.place.lineno

    def _value_of_either(self, branch: Instruction) -> None:
        """`a and b` or `a or b`, whose value is used."""
        arm = self._run(branch.next)
        # In `(a and b) and c`, a false `a` may jump past the test of `b`.
        goes_on = arm.end.op == branch.op and arm.end.other is branch.other
        if len(arm.values) != 1 or not (goes_on or equivalent(arm.end, branch.other)):
            return
        word = branch.op.lower()
        self._entries[branch.other] -= 1
        # Python 3.12 and 3.13 compile `(a and b) and c` otherwise than `a and b and c`.
        _apply(branch, lambda first: both(word, _closed(first), arm.values[0]), arm.end)

    def _short_circuit(
        self, branch: Instruction, arm: _Run, shared: Instruction, is_true: bool
    ) -> Instruction | None:
        """Two tests in a row, which have one outcome in common."""
        second = arm.end
        if not self._is_test(branch, arm) or shared not in (second.next, second.other):
            return None
        (value,) = arm.values
        if second.op == "BRANCH":
            if _falls_through_if_false(second):
                second.next, second.other, value = second.other, second.next, negate(value)
            word = "and" if shared is second.other else "or"
        elif shared is second.next:  # `(a and b) or c`, in which a false `a` jumps straight to `c`
            word = "and" if second.op == "OR" else "or"
        else:
            return None
        self._entries[shared] -= 1
        is_negated = is_true != (word == "and")
        return _apply(branch, lambda c: both(word, negate(c) if is_negated else c, value), second)

    def _choice(self, branch: Instruction, true: _Run, false: _Run) -> Instruction | None:
        """`a if c else b`."""
        if len(true.values) != 1 or len(false.values) != 1:
            return None
        if true.end is false.end:
            self._entries[true.end] -= 1
        elif self._is_test(branch, true) and self._is_test(branch, false):
            return self._tested_choice(branch, true, false)
        elif not ((true.is_operand or self._is_lambda) and equivalent(true.end, false.end)):
            return None
        _apply(branch, _chooser(branch, true.values[0], false.values[0]), true.end)
        return None

    def _tested_choice(self, branch: Instruction, true: _Run, false: _Run) -> Instruction | None:
        """`if (a if c else b):`, which tests `a` and `b` apart."""
        first, second = true.end, false.end
        (yes,), (no,) = true.values, false.values
        if first.op != second.op:
            return None
        if first.op == "BRANCH" and (first.next, first.other) == (second.other, second.next):
            no = negate(no)
        elif (first.next, first.other) != (second.next, second.other):
            return None
        self._entries.subtract((first.next, first.other))
        return _apply(branch, _chooser(branch, yes, no), first)


def _closed(value: Expression) -> Expression:
    return Expression(value.within(Precedence.NOT))


def _operands(instruction: Instruction) -> int:
    """How many values a store is seen to need."""
    if instruction.op == "STORE" and instruction.next.op == "STORE":
        return 2
    return {"STORE_SUBSCR": 3, "STORE_ATTR": 2}.get(instruction.op, 0)


def _falls_through_if_false(branch: Instruction) -> bool:
    """A jump backwards is not the way into the body of an `if`."""
    true, false = ((each.rank <= branch.rank, each.rank) for each in (branch.next, branch.other))
    return false < true


def _chooser(
    branch: Instruction, yes: Expression, no: Expression
) -> Callable[[Expression], Expression]:
    if _falls_through_if_false(branch):
        return lambda condition: choice(negate(condition), no, yes)
    return lambda condition: choice(condition, yes, no)


def _apply(
    branch: Instruction, rewrite: Callable[[Expression], Expression], following: Instruction
) -> Instruction:
    branch.op, branch.argument, branch.next = "APPLY", rewrite, following
    del branch.other
    return following
