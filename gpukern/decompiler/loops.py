"""Finds where loops end, from the jumps of a listing, before those become edges of a graph.

One thread runs a loop inside another just as it runs one loop with a `continue`, and the last
statements before a `break` just as it runs those after the loop. Barriers and warp calls tell them
apart, so this notes how certain the bytecode is about each loop.
"""

from __future__ import annotations

import itertools
import sys
from typing import TYPE_CHECKING, Literal, NamedTuple

if TYPE_CHECKING:
    from gpukern.decompiler.bytecode import Instruction


class LoopBounds(NamedTuple):
    """The rank of a loop's last jump back, and what shows that the loop ends there.

    The "test" of a `for`, or the repeated one of a `while`, always does. A "jump" does in code with
    true line numbers, where each `while True:` leaves a NOP.
    """

    end: float
    evidence: Literal["test", "jump"] | None


def mark(listing: list[Instruction]) -> None:
    """Gives each loop's header its bounds, and a loop that begins with another a header."""
    jumps = [each for each in listing if hasattr(each, "other")]
    written = {each: each.other for each in jumps}
    _mark_outer_loops(listing, jumps)
    continued: set[Instruction] = set()
    for previous, jump in itertools.pairwise(listing):
        if jump.op == "FOR_ITER":
            jump.loop = LoopBounds(jump.other.rank - 1, "test")
        if not hasattr(jump, "other") or jump.other.rank > jump.rank:
            continue
        header = next(each for each in listing[int(jump.other.rank) :] if each.op != "NOP")
        if _is_continue(jump, previous) and jump.other is written[jump]:
            continued.add(jump.other)
        if header.op == "FOR_ITER":
            continue
        if sys.version_info < (3, 14):
            # The end of a body goes past the point to which `continue` goes.
            header.loop = LoopBounds(jump.rank, None if jump.other in continued else "jump")
        else:
            header.loop = _bounds_by_exits(jump, listing)


def _mark_outer_loops(listing: list[Instruction], jumps: list[Instruction]) -> None:
    """The NOP of `while True:` is all that parts it from a loop that begins its body."""
    last_jump = {each.other: each.rank for each in jumps}
    inner, inner_end = listing[-1], 0.0
    for each in reversed(listing):
        end = last_jump.get(each, 0.0)
        if each.op != "NOP":
            inner_end = 0.0
        elif 0 < inner_end < end:
            each.op = "LOOP"
            # A `continue` goes to the NOP of its own loop, as does the end of the loop around that.
            for jump in jumps:
                if jump.other is each and each.rank < jump.rank < inner_end:
                    jump.other = inner
        if end > max(each.rank, inner_end):
            inner, inner_end = each, end


def _is_continue(jump: Instruction, previous: Instruction) -> bool:
    """Other jumps borrow the position of their loop, or of the instruction before them."""
    start, end = jump.place.col_offset, jump.place.end_col_offset
    return jump.place != previous.place and (end or 0) - (start or 0) == len("continue")


def _bounds_by_exits(jump: Instruction, listing: list[Instruction]) -> LoopBounds:
    """Python 3.14 repeats no test, and may leave statements of a loop after its last jump back."""
    start = jump.other
    exits = [
        each
        for each in listing[int(start.rank) : int(jump.rank)]
        if each.op.startswith("JUMP_IF") and each.other.rank > jump.rank
    ]
    if own := [each for each in exits if each.place.lineno == start.place.lineno]:
        return LoopBounds(min(each.other.rank for each in own) - 1, "jump")
    are_breaks = all(each.other.op == "NOP" for each in exits)
    return LoopBounds(jump.rank, "jump" if are_breaks else None)
