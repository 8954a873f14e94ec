"""A variable, and what it holds on the path that is being translated."""

from __future__ import annotations

from typing import NamedTuple

from gpukern import ir
from gpukern.errors import CompileError, Span
from gpukern.frontend.terms import Term


class Binding(NamedTuple):
    """What a variable holds, where that was assigned, and whether it was on this thread's path."""

    term: Term
    span: Span
    assigned: ir.Value = ir.TRUE


class Variable:
    """A variable in one run of a function. `bit` is its member in the `Scope`'s sets."""

    __slots__ = ("binding", "bit", "early_reads", "name")

    def __init__(self, name: str, bit: int) -> None:
        self.name = name
        self.bit = bit
        self.binding: Binding | None = None
        self.early_reads: list[CompileError] | None = None
        """Not `None` while a later part of an enclosing loop may yet turn out to assign it."""
