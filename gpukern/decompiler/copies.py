"""Merges the copies that Python's compiler makes of a short way out and of a loop's test.

A barrier that was written once must not come back twice.
"""

from __future__ import annotations

from gpukern.decompiler.bytecode import Instruction, equivalent, reachable
from gpukern.decompiler.loops import LoopBounds

_ENDS_STATEMENT = "STORE", "DELETE", "POP_TOP", "RETURN", "RAISE", "FOR_ITER", "LOOP"
_LONGEST_COPY = 7
"""Python copies four instructions at most, some of which are two of ours."""


def merge(entry: Instruction, by_equality: bool) -> Instruction:
    """Gives the new first instruction.

    Copies keep their place in the source. A tree that was built by hand has no places, and there
    equal statements are taken for copies if `by_equality`.
    """
    start = Instruction("NOP", None, entry.place, -1)
    start.next = entry
    _merge_exits(reachable(start), by_equality)
    for instruction in reversed(reachable(start)):
        if instruction.op == "BRANCH":
            _merge_loop_test(instruction, start)
    return start.next


def _merge_exits(listing: list[Instruction], by_equality: bool) -> None:
    """The few instructions before a return are copied over each jump to them."""
    starts = {
        target
        for each in listing
        for _, target in each.edges()
        if by_equality and (each.op == "BRANCH" or _ends_statement(each))
    }
    kept: dict[object, list[Instruction]] = {}
    replaced: dict[Instruction, Instruction] = {}
    for each in reversed(listing):
        has_columns = each.place.col_offset != each.place.end_col_offset
        if (tail := _tail(each)) and (has_columns or (each in starts and each.op == "LOAD")):
            alike = kept.setdefault((each.place, *(step.op for step in tail)), [])
            if original := next((other for other in alike if equivalent(other, each)), None):
                replaced[each] = original
            else:
                alike.append(each)
    _redirect(listing, replaced)
    end = listing[-1].rank + 1
    for moved in {step for original in replaced.values() for step in _tail(original)}:
        moved.rank += end  # after every statement that leads to it


def _tail(instruction: Instruction) -> list[Instruction]:
    """The instructions from here to a return or a `raise`, if they are few and do not branch."""
    tail = [instruction]
    while edges := tail[-1].edges():
        if len(edges) > 1 or len(tail) == _LONGEST_COPY:
            return []
        tail.append(tail[-1].next)
    return tail


def _merge_loop_test(bottom: Instruction, start: Instruction) -> None:
    """Before Python 3.14, `while c: body` is compiled as `if c: do body while c`."""
    behind = [target for _, target in bottom.edges() if target.rank <= bottom.rank]
    body = max(behind, key=lambda each: each.rank, default=None)
    if body is None or body.op == "FOR_ITER":
        return
    listing = reachable(start)
    above = [each for each in listing if each.rank < body.rank]
    below = [each for each in listing if body.rank <= each.rank <= bottom.rank]
    if bottom not in below:  # it went with the rest of its test
        return
    replaced = {}
    while above and below and not _ends_statement(above[-1]) and equivalent(above[-1], below[-1]):
        replaced[below.pop()] = header = above.pop()
    if not replaced:
        return
    _redirect(listing, replaced)
    around, header.loop = header.loop, LoopBounds(bottom.rank, "test")
    later = (each for each in listing if each.rank > bottom.rank)
    if any(target is header for each in later for _, target in each.edges()):
        outer = Instruction("LOOP", None, header.place, header.rank - 0.5, loop=around)
        outside = [each for each in listing if not header.rank <= each.rank <= bottom.rank]
        _redirect(outside, {header: outer})
        outer.next = header


def _ends_statement(instruction: Instruction) -> bool:
    return instruction.op.startswith(_ENDS_STATEMENT)


def _redirect(listing: list[Instruction], replaced: dict[Instruction, Instruction]) -> None:
    for each in listing:
        for name, target in each.edges():
            setattr(each, name, replaced.get(target, target))
