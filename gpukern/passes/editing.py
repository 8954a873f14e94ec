"""Edits IR statement by statement. Values keep their identity, so no use needs changing."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable
from typing import TypeVar

from gpukern.ir import Function, If, Kernel, Loop, Region, Statement, regions_of

Subject = TypeVar("Subject", bound=Function | Kernel)
Replace = Callable[[Statement], Iterable[Statement] | None]
"""Gives what takes a statement's place, or `None` if it stays."""


def edit(subject: Subject, replace: Replace) -> Subject:
    """Works from the inside out."""
    if isinstance(subject, Kernel):
        return dataclasses.replace(subject, function=edit(subject.function, replace))
    return dataclasses.replace(subject, body=_edit_region(subject.body, replace))


def _edit_region(region: Region, replace: Replace) -> Region:
    statements: list[Statement] = []
    for old in region.statements:
        new = with_regions(old, *(_edit_region(inner, replace) for inner in regions_of(old)))
        statements += replace(new) or [new]
    return Region(tuple(statements), region.yields)


def with_regions(statement: Statement, *regions: Region) -> Statement:
    if isinstance(statement, If):
        return dataclasses.replace(statement, then=regions[0], otherwise=regions[1])
    if isinstance(statement, Loop):
        return dataclasses.replace(statement, test=regions[0], body=regions[1])
    return statement
