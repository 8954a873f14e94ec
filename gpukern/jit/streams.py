"""Streams, events and synchronisation, on any device."""

from __future__ import annotations

import atexit
import sys
import traceback

from gpukern.errors import DeviceError, KernelError
from gpukern.jit import devices
from gpukern.runtime import recording
from gpukern.runtime.device import Device, Marker, Queue
from gpukern.runtime.memory import reclaim

_FOREIGN_STREAMS = ("Stream", "ExternalStream", "CommandQueue")


class Stream:
    """An ordered queue of work on a device. Work on different streams may overlap.

    Where two streams use one device array, and either writes to it, the later work waits.

    >>> import numpy as np, gpukern as gk
    >>> @gk.kernel
    ... def count(out):
    ...     out[gk.grid(1)] = gk.grid(1)
    >>> stream, out = gk.Stream(), gk.empty(4, np.int32)
    >>> count[1, 4, stream](out)
    >>> stream.synchronize()
    >>> out.numpy().tolist()
    [0, 1, 2, 3]
    """

    __slots__ = ("__weakref__", "_device", "_handle", "_queue")

    def __init__(self, device: str | Device | None = None) -> None:
        self._device = devices.device(device)
        self._queue = self._device.create_queue()
        self._handle = self._queue.handle

    def __repr__(self) -> str:
        return f"<gpukern stream on {devices.label(self._device)}>"

    @property
    def device(self) -> Device:
        return self._device

    def synchronize(self) -> None:
        """Waits for the work enqueued so far, and raises the error of a kernel that failed."""
        announce_wait()
        self._queue.synchronize()
        self._device.check()

    def record(self) -> Event:
        """A new event that is reached when the work enqueued so far has finished."""
        return Event().record(self)

    def wait(self, event: Event) -> None:
        """Makes later work wait for an event. For that of another device, the host waits."""
        device, marker = event._recorded()
        # A graph may be replayed on any stream, so for a recording the host waits too.
        if device is self._device and not recording.capturing():
            self._queue.wait(marker)
        else:
            event.synchronize()


class Event:
    """A point in a stream, to wait for or to time from.

    >>> import gpukern as gk
    >>> start = gk.Event().record()
    >>> end = gk.Event().record()
    >>> end.seconds_since(start) >= 0
    True
    """

    __slots__ = ("_point",)

    def __init__(self) -> None:
        self._point: tuple[Device, Marker] | None = None

    def record(self, stream: object = None) -> Event:
        """Marks the present end of a stream, or of the current device's default one."""
        recording.leave("an event", "Record it before or after graph.launch().")
        device = stream.device if isinstance(stream, Stream) else devices.device()
        self._point = device, queue_of(stream, device).record()
        return self

    @property
    def done(self) -> bool:
        """Whether the work before the event has finished."""
        return self._recorded()[1].is_reached()

    def synchronize(self) -> None:
        """Waits for the event, and raises the error of a kernel that failed."""
        device, marker = self._recorded()
        marker.synchronize()
        device.check()

    def seconds_since(self, earlier: Event) -> float:
        """The time between two events, by the device's own clock. It waits for both."""
        (device, marker), (other, start) = self._recorded(), earlier._recorded()
        if device is not other:
            raise ValueError(
                f"the events are on two devices, {devices.label(other)} and {devices.label(device)}"
            )
        earlier.synchronize()
        self.synchronize()
        return marker.seconds_since(start)

    def _recorded(self) -> tuple[Device, Marker]:
        if self._point is None:
            raise ValueError("the event has not been recorded; call event.record() first")
        return self._point


def synchronize(device: str | Device | None = None) -> None:
    """Waits for all work on a device, or on every device, and raises a failed kernel's error.

    >>> import gpukern as gk
    >>> gk.synchronize()
    """
    announce_wait()
    chosen = devices.used_devices() if device is None else [devices.device(device)]
    for each in chosen:
        reclaim(each)
    try:
        for each in chosen:
            each.check()
    except KernelError as error:
        raise error.with_traceback(None) from None


def announce_wait() -> None:
    remedy = "A graph's work runs in order without it; wait after graph.launch()."
    recording.leave("waiting for a device or a stream", remedy)


def is_default(stream: object) -> bool:
    return stream is None or (type(stream) is int and stream == 0)


def queue_of(stream: object, device: Device) -> Queue:
    """The queue that a user's stream means on a device."""
    if is_default(stream):
        return device.default_queue()
    if isinstance(stream, Stream):
        if stream.device is device:
            return stream._queue
        place = f"is on {devices.label(stream.device)}"
    elif queue := device.adopt_queue(stream):
        return queue
    elif hasattr(stream, "__cuda_stream__") or type(stream).__name__ in _FOREIGN_STREAMS:
        place = "belongs to another device"
    else:
        raise TypeError(f"stream must be a gk.Stream, 0 or None, not {stream!r}")
    if devices.override():
        return device.default_queue()
    raise ValueError(f"the stream {place}, but the work is for {devices.label(device)}")


@atexit.register
def _finish_launches() -> None:
    """Reports what has failed unseen. A CPU driver's threads must also not outlive their memory."""
    for device in devices.used_devices():
        try:
            device.synchronize()
            device.check()
        except (KernelError, DeviceError) as error:
            print("gpukern: a kernel failed, and nothing waited for it:", file=sys.stderr)
            traceback.print_exception(error.with_traceback(None), chain=False)
