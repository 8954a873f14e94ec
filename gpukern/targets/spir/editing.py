"""Edits a kernel statement by statement. Values keep their identity, so no use needs changing."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Iterable

from gpukern.ir import If, Loop, Op, Region, Statement, Value, regions_of, walk, walk_ops


def edit(region: Region, replace: Callable[[Statement], Iterable[Statement] | None]) -> Region:
    """Works from the inside out. `replace` gives `None` for a statement that stays."""
    statements: list[Statement] = []
    for old in region.statements:
        new = with_regions(old, *(edit(inner, replace) for inner in regions_of(old)))
        statements += replace(new) or [new]
    return Region(tuple(statements), region.yields)


def with_regions(statement: Statement, *regions: Region) -> Statement:
    if isinstance(statement, If):
        return dataclasses.replace(statement, then=regions[0], otherwise=regions[1])
    if isinstance(statement, Loop):
        return dataclasses.replace(statement, test=regions[0], body=regions[1])
    return statement


def has_barrier(*regions: Region) -> bool:
    return any(op.name == "barrier" for op in walk_ops(*regions))


class Graph:
    """The op that defines each value, and the statements that use it, as operand or as yield."""

    def __init__(self, body: Region) -> None:
        self.definitions: dict[Value, Op] = {}
        self.users: defaultdict[Value, list[Statement]] = defaultdict(list)
        for statement in walk(body):
            if isinstance(statement, Op) and statement.results:
                self.definitions[statement.value] = statement
            yields = (value for region in regions_of(statement) for value in region.yields)
            for value in (*statement.operands, *yields):
                self.users[value].append(statement)

    def defined_by(self, value: Value, name: str) -> Op | None:
        op = self.definitions.get(value)
        return op if op and op.name == name else None
