"""The stand-in's streams, events and graphs.

A delayed stream runs nothing until something waits for it, and then only as much as it must. So
work that lacks a wait runs in the wrong order every time.
"""

import itertools
import time
from collections import deque
from dataclasses import dataclass, field

from tests.standin.status import Refusal, Status


@dataclass(eq=False)
class Graph:
    origin: "Stream"
    is_relaxed: bool
    work: list = field(default_factory=list)
    unjoined: set = field(default_factory=set)


@dataclass(eq=False)
class Stream:
    is_blocking: bool
    """Whether it is ordered against the default stream."""
    pending: deque = field(default_factory=deque)
    """Each piece of work, with the number that says when it was enqueued."""
    graph: Graph | None = None

    def run_until(self, number=float("inf")):
        while self.pending and self.pending[0][0] <= number:
            self.pending.popleft()[1]()


@dataclass(eq=False)
class Event:
    stream: Stream | None = None
    number: int = 0
    graph: Graph | None = None
    seconds: float = 0

    def reach(self):
        if self.graph:
            raise Refusal(Status.CAPTURED_EVENT, "the event was recorded in a capture")
        if self.stream:
            self.stream.run_until(self.number)


class Scheduler:
    """The streams of one device."""

    def __init__(self):
        self.default = Stream(is_blocking=True)
        self.delays_all = False
        """Whether blocking streams, the default one among them, are delayed like the others."""
        self.events_recorded = 0
        self._busy = set()
        self._capturing = set()
        self._numbers = itertools.count(1)

    def enqueue(self, stream, work):
        """Gives the number of the work."""
        self.check_usable(stream)
        if stream.graph:
            stream.graph.work.append(work)
            stream.graph.unjoined.add(stream)
            return 0
        number = next(self._numbers)
        self._busy = {stream, *(each for each in self._busy if each.pending)}
        earlier = [
            each
            for each in self._busy - {stream}
            if each.is_blocking and stream.is_blocking and self.default in (each, stream)
        ]

        def run():
            for each in earlier:
                each.run_until(number)
            work()

        stream.pending.append((number, run))
        if stream.is_blocking and not self.delays_all:
            stream.run_until()
        return number

    def check_usable(self, stream):
        if stream is self.default and any(each.is_blocking for each in self._capturing):
            raise Refusal(Status.CAPTURE_IMPLICIT, "a blocking stream is being captured")

    def record(self, event, stream):
        def stamp():
            event.seconds = time.perf_counter()

        self.events_recorded += 1
        event.stream, event.graph = stream, stream.graph
        event.number = self.enqueue(stream, stamp)

    def wait(self, stream, event):
        if event.graph is None and stream.graph is None:
            self.enqueue(stream, Event(event.stream, event.number).reach)
        elif stream is self.default:
            raise Refusal(Status.CAPTURE_IMPLICIT, "the default stream cannot join a capture")
        elif stream.graph is None:
            stream.graph = event.graph
            stream.graph.unjoined.add(stream)
            self._capturing.add(stream)
        elif stream.graph is event.graph:
            stream.graph.unjoined.discard(event.stream)
        else:
            raise Refusal(Status.CAPTURE_ISOLATION, "a capture cannot wait for work outside it")

    def synchronize(self, stream, is_relaxed=True):
        is_strict = any(not each.graph.is_relaxed for each in self._capturing) and not is_relaxed
        if stream.graph or is_strict:
            raise Refusal(Status.CAPTURE_UNSUPPORTED, "a stream is being captured")
        self.enqueue(stream, lambda: None)
        stream.run_until()

    def synchronize_all(self):
        if self._capturing:
            raise Refusal(Status.CAPTURE_UNSUPPORTED, "a stream is being captured")
        self.drain()

    def drain(self):
        """The stream with the latest work goes first."""
        while busy := [each for each in self._busy if each.pending]:
            max(busy, key=lambda each: each.pending[-1][0]).run_until()

    def begin_capture(self, stream, is_relaxed):
        stream.graph = Graph(stream, is_relaxed)
        self._capturing.add(stream)

    def end_capture(self, stream):
        graph = stream.graph
        for each in [each for each in self._capturing if each.graph is graph]:
            self._capturing.remove(each)
            each.graph = None
        if graph.unjoined - {stream}:
            raise Refusal(Status.CAPTURE_UNJOINED, "a stream joined the capture and never left")
        return graph
