"""Asks for the tile that an access will touch next, while routines compute on this one.

An access is a short burst, often over many rows, which the processor's own prefetcher does not
follow. But it mostly moves on by a constant distance, from round to round of a loop or from block
to block. So it keeps its last address and step in scratch memory, as a hardware stride prefetcher
does. A wrong guess, as the first ones are, costs only time.
"""

from __future__ import annotations

import enum
import functools
from typing import NamedTuple

from gpukern.ir import Allocation, Value
from gpukern.targets.cpu.costs import CACHE_LINE
from gpukern.targets.cpu.tiles.places import Memory, new_buffer, number
from gpukern.targets.cpu.tiles.routines import Routine
from gpukern.types import INT64, Tile

_MOST_AT_ONCE = 12  # lines of one stream


class _Word(enum.IntEnum):
    """Those of an access's history."""

    LAST = 0
    STEP = 1
    NEXT = 2
    PITCH = 3


class Stream(NamedTuple):
    rows: int
    row_bytes: int
    history: Allocation

    @classmethod
    def of(cls, type: Tile, along: int) -> Stream:
        length, history = type.shape[along], new_buffer(INT64, len(_Word), "history")
        return cls(type.size // length, length * type.element.itemsize, history)

    def share(self, turns: int) -> tuple[int, int]:
        """The rows that each of so many turns asks for, and into how many pieces a row is cut."""
        pieces = min(turns // self.rows, self.row_bytes // CACHE_LINE)
        return -(-self.rows // turns), 1 << max(pieces.bit_length() - 1, 0)

    def fits(self, turns: int) -> bool:
        """Whether a routine is long enough to ask for it without stalling."""
        rows, pieces = self.share(turns)
        return rows * max(self.row_bytes // pieces // CACHE_LINE, 1) <= _MOST_AT_ONCE


def _history(routine: Routine, stream: Stream) -> Value:
    return routine.pointer(routine.buffer(stream.history))


def _read(routine: Routine, history: Value, word: _Word) -> Value:
    return routine.op("load", history, number(word.value), type=INT64, attribute=8)


def build_tracker(routine: Routine, stream: Stream, memory: Memory) -> None:
    """It expects the smaller of the last two steps, as the other may be back to a loop's start."""
    op, history, now = routine.op, _history(routine, stream), routine.take(memory.address)
    older, newer = (
        _read(routine, history, _Word.STEP),
        op("sub", now, _read(routine, history, _Word.LAST)),
    )
    step = op("select", op("lt", op("abs", older), op("abs", newer)), older, newer)
    values = now, newer, op("add", now, step), routine.take(memory.pitch)
    for word, value in zip(_Word, values, strict=True):
        routine.effect("store", history, number(word.value), value, attribute=8)


class Prefetcher:
    """Spreads the streams' cache lines over the *turns* of two nested loops."""

    def __init__(self, routine: Routine, waiting: list[Stream], outer: range, inner: range) -> None:
        """It takes from `waiting` those that it has time for."""
        self.routine, self.outer, self.inner = routine, outer, inner
        self.turns = len(outer) * len(inner)
        self.targets: dict[Stream, Memory] = {}
        for stream in [each for each in waiting if each.fits(self.turns)]:
            waiting.remove(stream)
            words = (
                _read(routine, _history(routine, stream), x) for x in (_Word.NEXT, _Word.PITCH)
            )
            self.targets[stream] = Memory(*words)

    def step(self, first: Value, second: Value) -> None:
        """Builds the prefetches for the turn that has these two indices."""
        op = self.routine.op
        for stream in self.targets:
            pairs = (first, self.outer), (second, self.inner)
            major, minor = (op("udiv", index, number(each.step)) for index, each in pairs)
            turn = op("add", op("mul", major, number(len(self.inner))), minor)
            rows, pieces = stream.share(self.turns)
            is_due = op("lt", turn, number(-(-stream.rows // rows) * pieces))
            self.routine.branch(is_due, functools.partial(self._request, stream, turn))

    def _request(self, stream: Stream, turn: Value) -> None:
        routine, op, (address, pitch) = self.routine, self.routine.op, self.targets[stream]
        rows, pieces = stream.share(self.turns)
        length = stream.row_bytes // pieces
        group, piece = (op(name, turn, number(pieces)) for name in ("udiv", "urem"))
        address = op("add", address, op("mul", piece, number(length)))
        # A row that does not start a line ends on one more.
        offsets = [*range(0, length, CACHE_LINE), *([length - 1] if stream.rows > 1 else [])]
        for n in range(rows):
            row = op("add", op("mul", group, number(rows)), number(n))
            pointer = routine.pointer(op("add", address, op("mul", row, pitch)))
            for offset in offsets:
                routine.effect(
                    "prefetch", pointer, op("add", number(offset), routine.lane), attribute=1
                )
