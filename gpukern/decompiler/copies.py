"""Merges the copies that Python's compiler makes of a short way out and of a loop's test.

A barrier that was written once must not come back twice.
"""

from __future__ import annotations

from gpukern.decompiler.bytecode import Instruction, equivalent, reachable

_ENDS_STATEMENT = "STORE", "DELETE", "POP_TOP", "RETURN", "RAISE", "FOR_ITER", "LOOP"


def merge(entry: Instruction) -> Instruction:
    """Gives the new first instruction."""
    start = Instruction("NOP", None, entry.place, -1)
    start.next = entry
    _merge_exits(reachable(start))
    for instruction in reversed(reachable(start)):
        if instruction.op == "BRANCH":
            _merge_loop_test(instruction, start)
    return start.next


def _merge_exits(listing: list[Instruction]) -> None:
    """The few instructions before a return are copied over each jump to them."""
    kept: dict[object, Instruction] = {}
    replaced: dict[Instruction, Instruction] = {}
    exits = set()
    for each in reversed(listing):
        following = replaced.get(each.next, each.next) if hasattr(each, "next") else None
        has_columns = each.place.col_offset != each.place.end_col_offset
        if (
            hasattr(each, "other")
            or not has_columns
            or not (following is None or following in exits)
        ):
            continue
        exits.add(each)
        original = kept.setdefault((each.op, each.place, following), each)
        if original is not each and equivalent(original, each):
            replaced[each] = original
    _redirect(listing, replaced)
    end = listing[-1].rank + 1
    for original in set(replaced.values()):
        original.rank += end  # after every statement that leads to it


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
    while above and below and _is_in_test(above[-1]) and equivalent(above[-1], below[-1]):
        replaced[below.pop()] = header = above.pop()
    if not replaced:
        return
    _redirect(listing, replaced)
    later = (each for each in listing if each.rank > bottom.rank)
    if any(target is header for each in later for _, target in each.edges()):
        outer = Instruction("LOOP", None, header.place, header.rank - 0.5)
        outside = [each for each in listing if not header.rank <= each.rank <= bottom.rank]
        _redirect(outside, {header: outer})
        outer.next = header


def _is_in_test(instruction: Instruction) -> bool:
    return not instruction.op.startswith(_ENDS_STATEMENT)


def _redirect(listing: list[Instruction], replaced: dict[Instruction, Instruction]) -> None:
    for each in listing:
        for name, target in each.edges():
            setattr(each, name, replaced.get(target, target))
