"""Turns a graph of statements into `if`, `for` and `while`.

Statements are still in the order of their source, so a loop is a range of ranks, and the two arms
of an `if` meet at the first statement that both can reach.
"""

from __future__ import annotations

import heapq
import math
from typing import NamedTuple

from gpukern.decompiler.bytecode import DecompileError
from gpukern.decompiler.expressions import negate
from gpukern.decompiler.layout import Line, indented
from gpukern.decompiler.statements import END, StatementNode

_NESTING = 20
"""Deeper than this, an arm that can leave early does, since Python allows only 100 indents."""


class _JumpTargets(NamedTuple):
    follow: StatementNode | None
    """Where control goes at the end of the block."""
    header: StatementNode | None = None
    """Where `continue` goes."""
    after_loop: StatementNode | None = None
    """Where `break` goes."""
    depth: int = 0

    def jump_to(self, target: StatementNode) -> str | None:
        if target is self.header:
            return "continue"
        if target is self.after_loop:
            return "break"
        return "return" if target is END else None


def structure(entry: StatementNode, first_line: int) -> list[Line]:
    """The body of the function that begins at `first_line`."""
    return _BlockWriter(entry, first_line).block(entry, _JumpTargets(END))


class _BlockWriter:
    def __init__(self, entry: StatementNode, first_line: int) -> None:
        found, pending = {entry}, [entry]
        while pending:
            new = set(pending.pop().successors) - found
            found |= new
            pending += new
        self._ordered = sorted(found, key=lambda each: each.rank)
        self._loop_ends = {
            target: each.rank
            for each in self._ordered
            for target in each.successors
            if target.rank <= each.rank
        }
        self._loop_ends |= {
            each: each.loop.end
            for each in found
            if each.loop and (each in self._loop_ends or each.kind == "for")
        }
        # A loop that ends with another is left from that one's header, and takes in its body.
        for outer in sorted(self._loop_ends, key=lambda each: -each.rank):
            self._loop_ends[outer] = max(
                end
                for inner, end in self._loop_ends.items()
                if outer.rank <= inner.rank <= self._loop_ends[outer]
            )
        self._written: set[StatementNode] = set()
        self._has_lines = _has_true_lines(self._ordered, first_line)

    def block(
        self, start: StatementNode, context: _JumpTargets, is_body: bool = False
    ) -> list[Line]:
        """`is_body` if `start` is the header of the `while True:` that is being written."""
        lines: list[Line] = []
        statement: StatementNode | None = start
        while statement and (is_body or statement is not context.follow):
            if not is_body and (jump := context.jump_to(statement)):
                return [*lines, Line(jump)]
            if not is_body and statement in self._loop_ends:
                statement = self._loop(statement, context, lines)
                continue
            self._write_once(statement)
            if statement.kind == "test":
                statement = self._if(statement, context, lines)
            elif statement.kind == "failed assert":
                return [*lines, Line(f"assert False{statement.lines[0].text}", statement.line)]
            else:
                lines += statement.lines
                statement = statement.successors[0] if statement.successors else None
            is_body = False
        return lines

    def _write_once(self, statement: StatementNode) -> None:
        """Only a return, and the statement before it, may be written at each jump to it."""
        is_last = all(not each.successors for each in statement.successors)
        if statement in self._written and not (is_last and statement.kind != "test"):
            raise DecompileError("its jumps do not form `if`s and loops", statement.line)
        self._written.add(statement)

    def _if(
        self, test: StatementNode, context: _JumpTargets, lines: list[Line]
    ) -> StatementNode | None:
        """Adds to the lines, and gives the statement that comes after them."""
        assert test.condition
        condition, (first, second) = test.condition, test.successors
        if failures := [each for each in test.successors if each.kind == "failed assert"]:
            failure = min(failures, key=lambda each: each.rank)
            holds = negate(condition) if failure is first else condition
            lines.append(Line(f"assert {holds}{failure.lines[0].text}", test.line))
            return second if failure is first else first
        if _arm_order(second, test, context) < _arm_order(first, test, context):
            condition, first, second = negate(condition), second, first
        join, falls_through = _join(first, second, test, context)
        inner = context._replace(follow=join, depth=context.depth + 1)
        if join is None:
            # An arm that does not reach the end of the block needs no `else` after it.
            can_leave = context.follow is None or context.jump_to(context.follow) is not None
            is_guard = context.jump_to(second) and (can_leave or second is not context.follow)
            if is_guard and (condition.text.startswith("not ") or context.depth > _NESTING):
                condition, first, second = negate(condition), second, first
            elif first in falls_through and not (can_leave and context.depth > _NESTING):
                join = context.follow
                inner = inner._replace(follow=join)
        lines += Line(f"if {condition}:", test.line), *indented(self.block(first, inner))
        if join is None:
            return second
        is_elif = second.kind == "test"
        lines += _else(
            self.block(second, inner._replace(depth=context.depth) if is_elif else inner)
        )
        return join

    def _loop(
        self, header: StatementNode, context: _JumpTargets, lines: list[Line]
    ) -> StatementNode | None:
        """Adds to the lines, and gives the statement that comes after them."""
        end = self._loop_ends[header]
        inside = [each for each in header.successors if header.rank <= each.rank <= end]
        exit_to: StatementNode | None = None
        if header.kind == "for":
            (body, exit_to), opening = header.successors, header.lines[0]
        elif header.condition and len(inside) == 1 and not _asserts(header):
            body, is_true = inside[0], inside[0] is header.successors[0]
            exit_to = header.successors[1 if is_true else 0]
            condition = header.condition if is_true else negate(header.condition)
            opening = Line(f"while {condition}:", header.line)
        else:
            body, opening = header, Line("while True:")
        evidence = header.loop and header.loop.evidence
        is_certain = evidence == "test" or (evidence == "jump" and self._has_lines)
        opening = opening._replace(is_guess=not is_certain)
        after = self._after_loop(header, end, exit_to)
        if exit_to:
            self._write_once(header)
        inner = _JumpTargets(header, header, after, context.depth + 1)
        lines += opening, *indented(self.block(body, inner, is_body=exit_to is None))
        if exit_to:
            otherwise = self.block(exit_to, context._replace(follow=after))
            lines += (Line("else:"), *indented(otherwise)) if otherwise else ()
        return after

    def _after_loop(
        self, header: StatementNode, end: float, exit_to: StatementNode | None
    ) -> StatementNode | None:
        """Where `break` goes."""

        def exits_of(statement: StatementNode) -> set[StatementNode]:
            return {
                each
                for each in statement.successors
                if not header.rank <= each.rank <= end
                and (each is exit_to or not (each.is_trivial or each.kind == "failed assert"))
            }

        inside = [each for each in self._ordered if header.rank <= each.rank <= end]
        targets = {target for each in inside[bool(exit_to) :] for target in exits_of(each)}
        # A `while` may go on after its last jump back, with statements that end in `break`.
        while header.kind != "for" and (ahead := [each for each in targets if each.rank > end]):
            first = min(ahead, key=lambda each: each.rank)
            is_before_exit = exit_to is not None and first.rank < exit_to.rank < math.inf
            is_indented = first.kind == "simple" and first.lines and first.column > header.column
            others = [each for each in targets if each is not first]
            if first is exit_to or not (others or is_before_exit or is_indented):
                break
            end = first.rank
            targets = {*others, *exits_of(first)}
        going_on = [each for each in targets if each.successors] or targets
        return max(going_on, key=lambda each: each.rank, default=exit_to)


def _has_true_lines(ordered: list[StatementNode], first_line: int) -> bool:
    """Whether each `if` and each loop's test begins a line, as it does in any text."""
    latest = first_line
    for each in ordered:
        line = each.line or 0
        if each.kind == "test" and line <= latest and not _asserts(each):
            return False
        if each.lines or each.kind == "test":
            latest = max(latest, line)
    return latest > first_line


def _asserts(test: StatementNode) -> bool:
    return any(each.kind == "failed assert" and each.line == test.line for each in test.successors)


def _arm_order(target: StatementNode, test: StatementNode, context: _JumpTargets) -> float:
    """Orders the arms of an `if`. One that is only a jump comes last."""
    is_jump = target.rank <= test.rank or target is context.follow or context.jump_to(target)
    return math.inf if is_jump else target.rank


def _join(
    first: StatementNode, second: StatementNode, test: StatementNode, context: _JumpTargets
) -> tuple[StatementNode | None, set[StatementNode]]:
    """Where two arms meet before the end of their block; or else which of them reach that end."""
    reached_from: dict[StatementNode, set[StatementNode]] = {}
    queue: list[tuple[float, int, StatementNode]] = []
    falls_through: set[StatementNode] = set()

    def reach(target: StatementNode, arms: set[StatementNode]) -> None:
        if target is context.follow:
            falls_through.update(arms)
        elif _arm_order(target, test, context) < math.inf:
            if target not in reached_from:
                heapq.heappush(queue, (target.rank, len(reached_from), target))
            reached_from.setdefault(target, set()).update(arms)

    reach(first, {first})
    reach(second, {second})
    # Once the first arm has been followed to its ends, the second cannot meet it.
    while any(first in reached_from[each] for *_, each in queue):
        *_, statement = heapq.heappop(queue)
        arms = reached_from[statement]
        if len(arms) == 2 or first is second:
            can_leave = context.follow is None or context.jump_to(context.follow)
            if can_leave or not falls_through:
                return statement, set()
        for target in statement.successors:
            if target.rank > statement.rank or target is context.follow:
                reach(target, arms)
    return None, falls_through


def _else(lines: list[Line]) -> list[Line]:
    if not lines:
        return []
    outermost = [line.text for line in lines if not line.depth]
    if outermost[0].startswith("if ") and all(
        each.startswith(("elif ", "else:")) for each in outermost[1:]
    ):
        return [lines[0]._replace(text=f"el{lines[0].text}"), *lines[1:]]
    return [Line("else:"), *indented(lines)]
