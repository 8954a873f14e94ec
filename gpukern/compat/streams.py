"""Numba's streams and events, over gpukern's own.

Launches go to their stream. Copies and ufuncs go to the default one, in their stream's turn.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from gpukern.jit import devices, streams
from gpukern.jit.foreign import RawStream
from gpukern.runtime.device import Device, Queue

_WITH_HANDLES = "ptx", "amdgpu"
_in_use: weakref.WeakValueDictionary[int, streams.Stream] = weakref.WeakValueDictionary()


class Stream:
    """It has one of gpukern's streams on each device where it is used.

    >>> from gpukern.compat import cuda
    >>> stream = cuda.stream()
    >>> with stream.auto_synchronize():
    ...     host = cuda.to_device([1, 2], stream).copy_to_host(stream=stream)
    >>> host.tolist()
    [1, 2]
    """

    @functools.cached_property
    def _streams(self) -> dict[Device, streams.Stream]:
        return {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Stream, ()

    def on(self, device: Device) -> object:
        """What gpukern takes for this stream, for work on a device."""
        if device not in self._streams:
            made = self._streams.setdefault(device, streams.Stream(device))
            _in_use[id(made)] = made
        return self._streams[device]

    @property
    def handle(self) -> ctypes.c_void_p:
        """CUDA's or HIP's, for another library. It is null on other devices."""
        return ctypes.c_void_p(int(self))

    def __int__(self) -> int:
        device = devices.device()
        return _queue(self, device).handle if device.target in _WITH_HANDLES else 0

    def synchronize(self) -> None:
        streams.announce_wait()
        for each in list(self._streams.values()):
            each.synchronize()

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


class _ExternalStream(Stream):
    """A CUDA or HIP stream that is known by its handle. Other devices use their default one."""

    def __init__(self, handle: int) -> None:
        self._handle = handle

    def __reduce__(self) -> tuple[Any, ...]:
        if self._handle:
            raise TypeError("an external stream means nothing in another process")
        return default_stream, ()

    def on(self, device: Device) -> object:
        return RawStream(self._handle) if self._handle and device.target in _WITH_HANDLES else None

    def __int__(self) -> int:
        return self._handle

    def synchronize(self) -> None:
        if self._handle:
            _queue(self, devices.device()).synchronize()
        streams.synchronize()


def external_stream(ptr: int) -> Stream:
    """A stream that another library made, and must keep for as long as this one is used."""
    if not isinstance(ptr, int) or ptr < 0:
        raise TypeError(f"ptr for external stream must be an int that is a handle, not {ptr!r}")
    return _ExternalStream(ptr)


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
        device = devices.device()
        chosen = stream_on(stream, device)
        if chosen is None:  # As in CUDA, the default stream follows all others.
            for each in list(_in_use.values()):
                if each.device is device:
                    device.default_queue().wait(streams.queue_of(each, device).record())
        self._event.record(chosen)
        self._is_recorded = True

    def query(self) -> bool:
        return not self._is_recorded or self._event.done

    def synchronize(self) -> None:
        if self._is_recorded:
            self._event.synchronize()

    def wait(self, stream: Any = 0) -> None:
        """Makes later work on a stream wait for the event."""
        chosen = stream_on(stream, devices.device())
        if self._is_recorded and isinstance(chosen, streams.Stream):
            chosen.wait(self._event)
        else:
            self.synchronize()

    def elapsed_time(self, evtend: Event) -> float:
        """In milliseconds."""
        return 1000 * evtend._event.seconds_since(self._event)


def check_stream(stream: object) -> None:
    if not (isinstance(stream, Stream) or streams.is_default(stream)):
        raise TypeError(f"stream must be 0 or the result of cuda.stream(), not {stream!r}")


def stream_on(stream: object, device: Device) -> object:
    """What gpukern takes for a user's stream: `None` for the default one."""
    check_stream(stream)
    return stream.on(device) if isinstance(stream, Stream) else None


def _queue(stream: object, device: Device) -> Queue:
    return streams.queue_of(stream_on(stream, device), device)


@contextlib.contextmanager
def in_turn(stream: object) -> Iterator[None]:
    """Orders the default stream's work within it as if it had been given to `stream`."""
    device = devices.device()
    if stream_on(stream, device) is None:
        yield
        return
    queue, default = _queue(stream, device), device.default_queue()
    default.wait(queue.record())
    yield
    queue.wait(default.record())


def default_stream() -> Stream:
    return _DEFAULT


_DEFAULT = _ExternalStream(0)
