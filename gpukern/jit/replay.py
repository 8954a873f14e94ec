"""Starts a list of recorded launches, again and again, with no Python between them."""

from __future__ import annotations

import functools
import threading
import time
from array import array
from collections.abc import Callable, Sequence
from typing import NamedTuple, cast

from gpukern.core.pool import system
from gpukern.core.subset import LARGEST, Int32, Packed, Struct, Words, pointer
from gpukern.drivers.native import load_native, python_callable
from gpukern.jit.launch import failure_raiser, run_program
from gpukern.jit.layouts import IS_FREE_THREADED
from gpukern.runtime.device import Device, Launch, Marker, NativeEntry, Queue, frame_words
from gpukern.signature import Word

_SLICE_NANOSECONDS = 50_000_000
"""After so long the interpreter gets a turn, in which it handles signals."""
_BATCH = 256
"""A queue would take any number of launches, so it is kept at most two batches ahead."""
_POLL_SECONDS = 1e-4


class _Step(NamedTuple):
    start: Callable[[int, Words, int], Int32]
    """With `context`, the program's `NativeEntry`. It is null if the launch needs Python."""
    context: int
    frame: Words


class _Table(NamedTuple):
    steps: tuple[_Step, ...]
    series: Callable[[object, object, Words], Int32]
    mailbox: Words
    started: Words
    """Gets the number of steps that gave no status."""


class _Slice(Struct):
    table: _Table
    first: int
    count: int


def start_slice(table: _Table, first: int, count: int, queue: int) -> Int32:
    """Native code: starts steps in a cycle, until one gives a status or the time is up."""
    table.mailbox[0] = 0
    work = _Slice(table, first, count)
    if cast(int, table.series):
        return table.series(_start_steps, work, table.mailbox)
    return _start_steps(work, queue)


def _start_steps(work: _Slice, queue: int) -> Int32:
    table = work.table
    position = work.first
    began = system.nanoseconds()
    table.started[0] = 0
    while table.started[0] < work.count:
        step = table.steps[position]
        if not cast(int, step.start):
            return NativeEntry.DECLINED
        step.frame[Word.MAILBOX] = pointer(table.mailbox)
        status = step.start(step.context, step.frame, queue)
        if status:
            return status
        table.started[0] += 1
        position = position + 1 if position + 1 < len(table.steps) else 0
        if abs(system.nanoseconds() - began) > _SLICE_NANOSECONDS:
            break
    return 0


@functools.cache
def _native_loop() -> Callable[..., int]:
    return python_callable(load_native(start_slice)[start_slice], 4)


class Replay:
    """Each launch goes through the driver's graph, or else its native entry, or else Python."""

    def __init__(self, device: Device, launches: Sequence[Launch]) -> None:
        self._device, self._launches = device, launches
        self._lock = threading.RLock()
        self._frames = [frame_words(each.frame) for each in launches]
        words = max(each.program.artifact.mailbox_words for each in launches)
        self._mailbox, self._started = array("q", [0] * words), array("q", [0])
        self._table = self._make_table()
        prints = any(each.program.artifact.prints for each in launches)
        self._launch_graph = None if prints else device.make_graph(launches)

    def _make_table(self) -> Packed | None:
        if IS_FREE_THREADED and not self._device.is_host:
            return None  # Only the GIL keeps two threads from setting a driver's arguments at once.
        entries = [
            None if program.artifact.prints else program.native_for(buffers)
            for program, _, buffers in self._launches
        ]
        if (some := next(filter(None, entries), None)) is None:
            return None
        steps = tuple(
            _Step(pointer(entry.start if entry else 0), entry.context if entry else 0, _at(frame))
            for entry, frame in zip(entries, self._frames, strict=True)
        )
        return Packed(_Table(steps, pointer(some.series), _at(self._mailbox), _at(self._started)))

    def run(self, repeat: int, queue: Queue) -> None:
        # Another library's capture takes launches, but no graph and no question about an event.
        is_captured, total = queue.is_capturing(), repeat * len(self._launches)
        with self._lock:
            if self._device.is_host or is_captured:
                self._start_range(0, total, queue)
            elif self._launch_graph:
                for _ in range(repeat):
                    self._device.check()
                    self._launch_graph(queue)
            else:
                self._start_in_batches(total, queue)

    def _start_in_batches(self, total: int, queue: Queue) -> None:
        earlier: Marker | None = None
        for first in range(0, total, _BATCH):
            latest = queue.record() if first else None
            while earlier and not earlier.is_reached():
                time.sleep(_POLL_SECONDS)  # Ctrl-C would not end a wait in the driver.
            earlier = latest
            self._start_range(first, min(first + _BATCH, total), queue)

    def _start_range(self, position: int, end: int, queue: Queue) -> None:
        """Starts launches by their numbers, which run on from one repetition to the next."""
        length = len(self._launches)
        while position < end:
            status = NativeEntry.DECLINED
            if self._table:
                count = min(end - position, LARGEST)
                status = _native_loop()(self._table.address, position % length, count, queue.handle)
                position += self._started[0]
            if status:
                self._finish(self._launches[position % length], status, queue)
                position += 1

    def _finish(self, launch: Launch, status: int, queue: Queue) -> None:
        """Starts a launch that native code has declined, or raises its failure."""
        program, frame, buffers = launch
        if status == NativeEntry.DECLINED:
            self._device.check()
            run_program(program, self._device, list(frame), dict(buffers), queue, wait=False)
        else:
            failure_raiser(program)(status, self._mailbox.buffer_info()[0])


def _at(words: array[int]) -> Words:
    return cast(Words, words.buffer_info()[0])
