"""Edits IR statement by statement. Values keep their identity, so no use needs changing."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Container, Iterable
from typing import TypeVar

from gpukern.ir import (
    Attribute,
    Builder,
    Function,
    If,
    Kernel,
    Loop,
    Op,
    Region,
    Statement,
    Value,
    regions_of,
)

Subject = TypeVar("Subject", bound=Function | Kernel)
Replace = Callable[[Statement], Iterable[Statement] | None]
"""Gives what takes a statement's place, or `None` if it stays."""


def edit(subject: Subject, replace: Replace) -> Subject:
    """Works from the inside out."""
    if isinstance(subject, Kernel):
        return dataclasses.replace(subject, function=edit(subject.function, replace))
    return dataclasses.replace(subject, body=_edit_region(subject.body, replace))


def edit_ops(
    subject: Subject, names: Container[str], replace: Callable[[Builder, Op], Statement | None]
) -> Subject:
    """`replace` gives what takes a named op's place, if anything. What it builds goes before."""

    def replace_named(op: Statement) -> list[Statement] | None:
        if not isinstance(op, Op) or op.name not in names:
            return None
        builder = Builder(op.span)
        last = replace(builder, op) or op
        return [*builder.statements, last]

    return edit(subject, replace_named)


def redefined(op: Op, name: str, *operands: Value, attribute: Attribute = None) -> Op:
    """Another op that defines the same results."""
    return Op(name, operands, op.results, attribute, op.span)


def _edit_region(region: Region, replace: Replace) -> Region:
    statements: list[Statement] = []
    for old in region.statements:
        new = old
        if not isinstance(old, Op):
            new = with_regions(old, *(_edit_region(inner, replace) for inner in regions_of(old)))
        statements += [new] if (others := replace(new)) is None else others
    return Region(tuple(statements), region.yields)


def with_regions(statement: Statement, *regions: Region) -> Statement:
    if isinstance(statement, If):
        return dataclasses.replace(statement, then=regions[0], otherwise=regions[1])
    if isinstance(statement, Loop):
        return dataclasses.replace(statement, test=regions[0], body=regions[1])
    return statement
