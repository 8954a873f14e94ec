"""Keeps only the barriers that separate two accesses which conflict.

The lowering puts a *mark*, a barrier for the time being, before each step that touches memory.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from typing import NamedTuple

from gpukern.ir import Function, If, Loop, Op, Region, Statement
from gpukern.passes.editing import edit


class Touch(NamedTuple):
    memory: Hashable
    writes: bool
    kind: str | None = None
    """Two of one kind need no barrier: atomic additions, or the accesses of the threads' own."""


Touches = frozenset[Touch]


class Mark(NamedTuple):
    touches: tuple[Touch, ...]
    may_wait: bool = True
    """If not, it only says that the accesses have lasted until here, as asynchronous ones do."""


Overlap = Callable[[Hashable, Hashable], bool]


def place_barriers(function: Function, marks: Mapping[Op, Mark], overlap: Overlap) -> Function:
    placer = _Placer(marks, overlap)
    placer.region(function.body, frozenset())

    def keep(statement: Statement) -> list[Statement] | None:
        return [] if placer.is_needed.get(statement) is False else None

    return edit(function, keep)


class _Placer:
    """Follows what has been touched since the last barrier, on any path."""

    def __init__(self, marks: Mapping[Op, Mark], overlap: Overlap) -> None:
        self.marks, self.overlap = marks, overlap
        self.is_needed: dict[Statement, bool] = {}

    def region(self, region: Region, pending: Touches) -> Touches:
        for statement in region.statements:
            match statement:
                case Op("barrier"):
                    pending = self.barrier(statement, pending)
                case If(_, then, otherwise):
                    pending = self.region(then, pending) | self.region(otherwise, pending)
                case Loop():
                    pending = self.loop(statement, pending)
        return pending

    def barrier(self, op: Op, pending: Touches) -> Touches:
        if (mark := self.marks.get(op)) is None:
            return frozenset()
        pairs = ((earlier, later) for earlier in pending for later in mark.touches)
        self.is_needed[op] = mark.may_wait and any(self.conflict(*pair) for pair in pairs)
        return frozenset(mark.touches) if self.is_needed[op] else pending.union(mark.touches)

    def conflict(self, earlier: Touch, later: Touch) -> bool:
        are_alike = earlier.kind is not None and earlier.kind == later.kind
        has_write = earlier.writes or later.writes
        return has_write and not are_alike and self.overlap(earlier.memory, later.memory)

    def loop(self, loop: Loop, pending: Touches) -> Touches:
        """The last round decides, since it starts from all that any round can start from."""
        while True:
            tested = self.region(loop.test, pending)
            following = self.region(loop.body, tested)
            if following <= pending:
                return pending | tested
            pending |= following
