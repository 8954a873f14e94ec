"""Asks for the tile that an access will touch next, while a routine computes on this one.

A load is a short burst over many rows, which the processor's own prefetcher does not follow. But an
access mostly moves on by a constant distance, from round to round of a loop or from block to block.
So it keeps its last address and step, as a hardware stride prefetcher does. A wrong guess, as the
first ones are, costs only time.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from gpukern.ir import ZERO, Allocation, Value
from gpukern.targets.cpu.costs import CACHE_LINE
from gpukern.targets.cpu.tiles.places import Memory, address_of, number
from gpukern.targets.cpu.tiles.routines import Routine
from gpukern.types import INT64

HISTORY_WORDS = 2
_MOST_AT_ONCE = 8  # lines of one stream


class Stream(NamedTuple):
    memory: Memory
    """Where the access was this time."""
    rows: int
    row_bytes: int
    history: Allocation


class Prefetcher:
    """Spreads the streams' cache lines evenly over the rounds of two nested loops."""

    def __init__(
        self, routine: Routine, streams: Sequence[Stream], outer: range, inner: range
    ) -> None:
        self.routine, self.outer, self.inner = routine, outer, inner
        self.targets = [(stream, self._predict(stream)) for stream in streams]

    def _predict(self, stream: Stream) -> Value:
        """The smaller of the last two steps, since the other may be the jump to a loop's start."""
        routine, op = self.routine, self.routine.op
        history = routine.pointer(routine.take(address_of(routine.caller, stream.history)))
        now = routine.take(stream.memory.address)
        last, older = (op("load", history, number(n), type=INT64, attribute=8) for n in (0, 1))
        newer = op("sub", now, last)
        for word, value in enumerate((now, newer)):
            routine.effect("store", history, number(word), value, attribute=8)
        step = op("select", op("lt", op("abs", older), op("abs", newer)), older, newer)
        return routine.pointer(op("add", now, step))

    def step(self, first: Value, second: Value) -> None:
        """Builds the prefetches for the round that has these two indices."""
        if not self.targets:
            return
        op = self.routine.op
        pairs = (first, self.outer), (second, self.inner)
        major, minor = (op("udiv", index, number(each.step)) for index, each in pairs)
        turn = op("add", op("mul", major, number(len(self.inner))), minor)
        for stream, pointer in self.targets:
            self._request(stream, pointer, turn)

    def _request(self, stream: Stream, pointer: Value, turn: Value) -> None:
        routine, op = self.routine, self.routine.op
        # A row that does not start a line ends on one more.
        lines = -(-stream.row_bytes // CACHE_LINE) + (stream.rows > 1)
        turns = len(self.outer) * len(self.inner)
        count = min(-(-lines * stream.rows // turns), _MOST_AT_ONCE)
        for n in range(count):
            line = op("add", op("mul", turn, number(count)), number(n))
            row: Value = ZERO
            if stream.rows > 1:
                line = op("minimum", line, number(lines * stream.rows - 1))
                row, line = (op(name, line, number(lines)) for name in ("udiv", "urem"))
            above = op("mul", row, routine.take(stream.memory.pitch))
            offset = op("add", above, op("mul", line, number(CACHE_LINE)))
            routine.effect("prefetch", pointer, op("add", offset, routine.lane), attribute=1)
