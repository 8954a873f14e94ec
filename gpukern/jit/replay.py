"""Starts a list of recorded launches, again and again, with no Python between them."""

from __future__ import annotations

import functools
import threading
import time
from array import array
from collections.abc import Callable, Sequence
from typing import NamedTuple, cast

from gpukern.core.subset import Int32, Packed, Words, pointer
from gpukern.drivers.native import load_native, python, python_callable
from gpukern.jit.launch import failure_raiser, run_program
from gpukern.jit.layouts import IS_FREE_THREADED
from gpukern.runtime.device import Device, Launch, Marker, NativeEntry, Queue, frame_words
from gpukern.signature import Word

_BATCH = 256
"""After so many launches the interpreter gets a turn, in which it may switch threads."""
_POLL_SECONDS = 1e-4


class _Step(NamedTuple):
    start: Callable[[int, Words, int], Int32]
    """With `context`, the program's `NativeEntry`. It is null if the launch needs Python."""
    context: int
    frame: Words


def start_steps(
    steps: tuple[_Step, ...], first: int, count: int, queue: int, mailbox: Words, started: Words
) -> Int32:
    """Native code: starts steps in a cycle until one gives a status, or a signal's handler raises.

    `started` gets the number of those that gave no status.
    """
    position = first
    for number in range(count):
        started[0] = number
        step = steps[position]
        if python.PyErr_CheckSignals() or not cast(int, step.start):
            return NativeEntry.DECLINED
        mailbox[0] = 0
        step.frame[Word.MAILBOX] = pointer(mailbox)
        status = step.start(step.context, step.frame, queue)
        if status:
            return status
        position = position + 1 if position + 1 < len(steps) else 0
    started[0] = count
    return 0


@functools.cache
def _native_loop() -> Callable[..., int]:
    return python_callable(load_native(start_steps)[start_steps], 6)


class Replay:
    """Each launch goes through the driver's graph, or else its native entry, or else Python."""

    def __init__(self, device: Device, launches: Sequence[Launch]) -> None:
        self._device, self._launches = device, launches
        self._frames = [frame_words(each.frame) for each in launches]
        steps = tuple(map(self._step, launches, self._frames))
        self._steps = Packed(steps) if any(step.start for step in steps) else None
        words = max(each.program.artifact.mailbox_words for each in launches)
        self._mailbox, self._started = array("q", [0] * words), array("q", [0])
        self._lock = threading.RLock()
        prints = any(each.program.artifact.prints for each in launches)
        self._launch_graph = None if prints else device.make_graph(launches)

    def _step(self, launch: Launch, frame: array[int]) -> _Step:
        # Only the GIL keeps two threads from setting a driver's arguments at once.
        is_unguarded = IS_FREE_THREADED and not self._device.is_host
        needs_python = is_unguarded or launch.program.artifact.prints
        entry = None if needs_python else launch.program.native_for(launch.buffers)
        start, context = (entry.start, entry.context) if entry else (0, 0)
        return _Step(pointer(start), context, pointer(frame.buffer_info()[0]))

    def run(self, repeat: int, queue: Queue) -> None:
        # Another library's capture takes launches, but no graph and no question about an event.
        is_captured = queue.is_capturing()
        with self._lock:
            if self._launch_graph and not is_captured:
                for _ in range(repeat):
                    self._device.check()
                    self._launch_graph(queue)
            else:
                is_paced = not (self._device.is_host or is_captured)
                self._run_in_batches(repeat * len(self._launches), queue, is_paced)

    def _run_in_batches(self, total: int, queue: Queue, is_paced: bool) -> None:
        """A paced run stays at most two batches ahead, since a queue would take any number."""
        earlier: Marker | None = None
        for first in range(0, total, _BATCH):
            if is_paced and first:
                latest = queue.record()
                while earlier and not earlier.is_reached():
                    time.sleep(_POLL_SECONDS)  # Ctrl-C would not end a wait in the driver.
                earlier = latest
            position, end = first, min(first + _BATCH, total)
            while position < end:
                position += self._start(position % len(self._launches), end - position, queue)

    def _start(self, first: int, count: int, queue: Queue) -> int:
        """Starts at least one launch and at most `count`, and gives the number."""
        status, started = NativeEntry.DECLINED, 0
        mailbox = self._mailbox.buffer_info()[0]
        if self._steps:
            addresses = queue.handle, mailbox, self._started.buffer_info()[0]
            status = _native_loop()(self._steps.address, first, count, *addresses)
            started = self._started[0]
        if not status:
            return started
        program, frame, buffers = self._launches[(first + started) % len(self._launches)]
        if status == NativeEntry.DECLINED:
            self._device.check()
            run_program(program, self._device, list(frame), dict(buffers), queue, wait=False)
        else:
            failure_raiser(program)(status, mailbox)
        return started + 1
