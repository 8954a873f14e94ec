"""Edits a kernel statement by statement. Values keep their identity, so no use needs changing."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Iterable

from gpukern.ir import If, Loop, Op, Region, Statement, Value, regions_of, walk


def edit(region: Region, replace: Callable[[Statement], Iterable[Statement] | None]) -> Region:
    """Works from the inside out. `replace` gives `None` for a statement that stays."""
    statements: list[Statement] = []
    for old in region.statements:
        new = old
        if isinstance(old, If):
            then, otherwise = edit(old.then, replace), edit(old.otherwise, replace)
            new = dataclasses.replace(old, then=then, otherwise=otherwise)
        elif isinstance(old, Loop):
            test, body = edit(old.test, replace), edit(old.body, replace)
            new = dataclasses.replace(old, test=test, body=body)
        statements += replace(new) or [new]
    return Region(tuple(statements), region.yields)


class Graph:
    """The op that defines each value, and the statements that use it, as operand or as yield."""

    def __init__(self, body: Region) -> None:
        self.definitions: dict[Value, Op] = {}
        self.users: defaultdict[Value, list[Statement]] = defaultdict(list)
        for statement in walk(body):
            if isinstance(statement, Op) and statement.result:
                self.definitions[statement.result] = statement
            yields = (value for region in regions_of(statement) for value in region.yields)
            for value in (*statement.operands, *yields):
                self.users[value].append(statement)

    def defined_by(self, value: Value, name: str) -> Op | None:
        op = self.definitions.get(value)
        return op if op and op.name == name else None
