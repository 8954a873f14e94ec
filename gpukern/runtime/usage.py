"""Orders the work that different queues do on the same memory.

Memory remembers queues, not events: a loop on one queue then records nothing. The event is recorded
when a second queue comes to need it, so it may also cover later work of the first.
"""

from __future__ import annotations

import threading
import weakref
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager

from gpukern.errors import DeviceError
from gpukern.runtime.device import Producer, Queue
from gpukern.runtime.views import View

Permit = set[Hashable]
"""The keys of the queues that may go ahead without waiting. Whoever relies on a permit holds a
reference to it until the work is enqueued, the native launcher included."""

_MOST_USERS = 32
_lock = threading.RLock()


class Usage:
    """The queues whose work on some memory may not have finished."""

    __slots__ = (
        *("__weakref__", "_revoked", "_users", "_writers", "is_exported", "may_read", "may_write"),
    )

    def __init__(self, queue: Queue) -> None:
        """The memory is ready on `queue`."""
        self.is_exported = False
        self._revoked: list[weakref.ref[Permit]] = []
        self._writers: dict[Hashable, Producer] = {queue.key: queue.remembered()}
        self._users = dict(self._writers)
        self.may_read: Permit = set() if queue.is_transient else {queue.key}
        self.may_write = set(self.may_read)

    def precede(self, queue: Queue, writes: bool) -> None:
        """Makes a queue wait for the work that a read or a write conflicts with."""
        for other in list((self._users if writes else self._writers).values()):
            if other.is_same(queue):
                continue
            if other.is_capturing() and not queue.is_capturing():
                raise DeviceError(
                    "an array was last used on a stream that is being captured into a graph, so "
                    "no other stream can wait for it; use the array before or after the capture"
                )
            other.precede(queue)

    def claim(self, queue: Queue, writes: bool) -> Permit:
        """As `precede`, for work that later work must wait for in its turn."""
        key = queue.key
        if key in (self.may_write if writes else self.may_read):
            return self.may_write if writes else self.may_read
        # A write forgets the earlier users, so this bounds the streams that an array keeps alive.
        writes = writes or len(self._users) >= _MOST_USERS
        is_settled = self._revoke(reading=writes)
        self.precede(queue, writes)
        if key in self._users:  # A transient handle may have meant another queue.
            self._users[key].precede(queue)
        if writes and is_settled:
            self._users, self._writers = {}, {}
        self._users[key] = queue
        if writes:
            self._writers[key] = queue
        if is_settled and not queue.is_transient:
            self.may_read.add(key)
            if writes:
                self.may_write.add(key)
        return self.may_write if writes else self.may_read

    def replace(self, queue: Queue, work: Producer) -> None:
        """Keeps the work that was claimed for a transient queue, in the place of the queue."""
        for users in (self._users, self._writers):
            if users.get(queue.key) is queue:
                users[queue.key] = work

    def _revoke(self, reading: bool) -> bool:
        """Withdraws the permit to write, and perhaps to read. Tells whether nobody holds one still.

        A thread that does has yet to enqueue its work, which no event recorded now would cover.
        """
        self._revoked.append(weakref.ref(self.may_write))
        self.may_write = set()
        if reading:
            self._revoked.append(weakref.ref(self.may_read))
            self.may_read = set()
        self._revoked = [permit for permit in self._revoked if permit() is not None]
        return not self._revoked


@contextmanager
def ordered(queue: Queue, accesses: Iterable[tuple[View, bool]]) -> Iterator[None]:
    """For a block that enqueues work on some views, each given with whether it is written.

    That work follows all earlier work with which it conflicts, and later work follows it.
    """
    usages: dict[Usage, bool] = {}
    producers = {}
    for view, writes in accesses:
        if isinstance(view.owner, Usage):
            usages[view.owner] = writes or usages.get(view.owner, False)
        if view.producer is not None:
            producers[view.producer.key] = view.producer
    for producer in producers.values():
        producer.precede(queue)
    permits: list[Permit] = []
    try:
        with _lock:
            permits.extend(usage.claim(queue, writes) for usage, writes in usages.items())
        yield
    finally:
        if usages and queue.is_transient:
            work = queue.remembered()
            with _lock:
                for usage in usages:
                    usage.replace(queue, work)
        permits.clear()
    # Captured work has not run, so outside the graph there is nothing to wait for.
    for producer in producers.values():
        if not producer.is_same(queue) and (producer.is_capturing() or not queue.is_capturing()):
            producer.follow(queue)


def make_ready(view: View, queue: Queue, writes: bool) -> None:
    """Makes a queue wait for earlier work on a view, and keeps no record of what comes next.

    That suits a copy which the host waits for, and another library's work.
    """
    if view.producer is not None:
        view.producer.precede(queue)
    if isinstance(view.owner, Usage):
        view.owner.precede(queue, writes)
