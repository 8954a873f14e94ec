"""Numba's streams and events.

All work goes to the device's one default queue, in the order in which it was given. That is an
order which CUDA's rules allow for any program, its implicit waits for the default stream included.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from gpukern.jit import streams


class Stream:
    """
    >>> from gpukern.compat import cuda
    >>> stream = cuda.stream()
    >>> with stream.auto_synchronize():
    ...     host = cuda.to_device([1, 2], stream).copy_to_host(stream=stream)
    >>> host.tolist()
    [1, 2]
    """

    def synchronize(self) -> None:
        streams.synchronize()

    @contextlib.contextmanager
    def auto_synchronize(self) -> Iterator[Stream]:
        yield self
        self.synchronize()

    def add_callback(self, callback: Callable[[Stream, int, Any], object], arg: Any = None) -> None:
        """Waits for the work so far, then calls `callback(stream, 0, arg)`."""
        self.synchronize()
        callback(self, 0, arg)

    def async_done(self) -> Any:
        """An awaitable that gives the stream once its work so far has finished."""
        import asyncio

        future = asyncio.get_running_loop().create_future()
        self.add_callback(lambda *_: future.set_result(self))
        return future


class Event:
    """
    >>> from gpukern.compat import cuda
    >>> start, end = cuda.event(), cuda.event()
    >>> start.record(); end.record()
    >>> start.elapsed_time(end) >= 0
    True
    """

    def __init__(self, timing: bool = True) -> None:
        self._event = streams.Event()
        self._is_recorded = False

    def record(self, stream: Any = 0) -> None:
        check_stream(stream)
        self._event.record()
        self._is_recorded = True

    def query(self) -> bool:
        return not self._is_recorded or self._event.done

    def synchronize(self) -> None:
        if self._is_recorded:
            self._event.synchronize()

    def wait(self, stream: Any = 0) -> None:
        """Later work follows the event already, since there is one queue."""
        check_stream(stream)

    def elapsed_time(self, evtend: Event) -> float:
        """In milliseconds."""
        return 1000 * evtend._event.seconds_since(self._event)


def check_stream(stream: object) -> None:
    if not (isinstance(stream, Stream) or streams.is_default(stream)):
        raise TypeError(f"stream must be 0 or the result of cuda.stream(), not {stream!r}")


def default_stream() -> Stream:
    return _DEFAULT


_DEFAULT = Stream()
