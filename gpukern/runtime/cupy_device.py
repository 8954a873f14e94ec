"""A GPU reached through CuPy: what CUDA and HIP have in common, which is nearly everything."""

from __future__ import annotations

import ctypes
import threading
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from gpukern.artifact import Artifact
from gpukern.errors import DeviceError
from gpukern.runtime.cupy_program import CupyProgram, Driver, Mailboxes
from gpukern.runtime.device import Buffer, Device, Marker, Queue

_OUT_OF_MEMORY = 2
_RELAXED_CAPTURE = 2


def import_cupy(extra: str, for_hip: bool) -> Any:
    """CuPy, or a `DeviceError` if the build for this vendor is not the one installed."""
    remedy = f"pip install 'gpukern[{extra}]'"
    try:
        import cupy
    except ImportError as error:
        raise DeviceError(f"CuPy cannot be imported; install it with {remedy}") from error
    if cupy.cuda.runtime.is_hip != for_hip:
        built_for = "CUDA" if for_hip else "ROCm"
        raise DeviceError(f"this CuPy is built for {built_for}; uninstall it, then {remedy}")
    return cupy


class CupyDevice(Device):
    """Listing devices creates no context: that waits for the first use."""

    is_gpu = True

    remedies: ClassVar[Mapping[int, str]]
    """What a user can do about each of the driver's status codes."""

    def __init__(self, cuda: Any, driver: Driver, ordinal: int, index: int) -> None:
        self.cuda = cuda
        self.driver = driver
        self.ordinal = ordinal  # CuPy's number for the device
        self.index = index
        self.properties = properties = cuda.runtime.getDeviceProperties(ordinal)
        self.name = properties["name"].decode()
        self.max_threads_per_block = properties["maxThreadsPerBlock"]
        self.max_block = tuple(properties["maxThreadsDim"])
        self.max_grid = tuple(properties["maxGridSize"])
        self.max_shared_bytes = properties["sharedMemPerBlock"]
        self.lock = threading.RLock()
        self._mailboxes: Mailboxes | None = None
        self._functions: dict[bytes, Any] = {}
        self._latest = CupyQueue(self, 0, None)

    @abstractmethod
    def context(self) -> int:
        """What `Driver.get_context` gives while this device is current."""

    def prepare(self, function: int) -> None:
        """Sets up a kernel that has just been loaded."""

    def is_capturing(self, stream: int) -> bool:
        return False

    @contextmanager
    def active(self, doing: str) -> Iterator[Any]:
        """Makes this CuPy's current device, gives its runtime API, and translates its errors."""
        runtime = self.cuda.runtime
        try:
            previous = runtime.getDevice()
            if previous != self.ordinal:
                runtime.setDevice(self.ordinal)
            try:
                yield runtime
            finally:
                if previous != self.ordinal:
                    runtime.setDevice(previous)
        except (runtime.CUDARuntimeError, self.cuda.driver.CUDADriverError) as error:
            raise self.refusal(doing, error.status, str(error)) from None

    def refusal(self, doing: str, status: int, reason: str) -> Exception:
        text = f"{self.target}:{self.index} ({self.name}) could not {doing}: {reason}"
        if status == _OUT_OF_MEMORY:
            return MemoryError(f"{text}. Free some device arrays, or work in smaller pieces")
        remedy = self.remedies.get(status)
        return DeviceError(f"{text}. {remedy}" if remedy else text)

    @contextmanager
    def _outside_capture(self) -> Iterator[None]:
        """Lets this thread allocate without spoiling a graph that is being captured."""
        mode = ctypes.c_int(_RELAXED_CAPTURE)
        self.driver.exchange_capture_mode(ctypes.byref(mode))
        try:
            yield
        finally:
            self.driver.exchange_capture_mode(ctypes.byref(mode))

    def load(self, artifact: Artifact) -> CupyProgram:
        binary = artifact.code.binary
        with self.lock, self.active(f"load {artifact.name}"), self._outside_capture():
            context = self.context()
            if self._mailboxes is None:
                self._mailboxes = Mailboxes(self.cuda)
            # Code is never unloaded: a graph that captured a launch may replay it at any time.
            if binary not in self._functions:
                module = self.cuda.Module()
                module.load(binary)
                function = module.get_function(artifact.name)
                self.prepare(function.ptr)
                self._functions[binary] = function
            return CupyProgram(
                self, artifact, context, self._functions[binary].ptr, self._mailboxes
            )

    def check(self) -> None:
        mailboxes = self._mailboxes
        if mailboxes is None or not mailboxes.flag.value:
            return
        with self.lock, self.active("collect a kernel's failure") as runtime:
            # Threads that still run would fill an emptied mailbox again, or wait for ever.
            runtime.deviceSynchronize()
            failures = mailboxes.collect()
        if failures:
            first, *others = failures
            for other in others:
                first.add_note(f'Also failed: "{other.filename}", line {other.lineno}: {other!r}')
            raise first

    def allocate(self, nbytes: int) -> Buffer:
        doing = f"allocate {nbytes:,} bytes"
        with self.active(doing):
            try:
                memory = self.cuda.alloc(max(nbytes, 1))
            except (MemoryError, OverflowError):
                raise self.refusal(doing, _OUT_OF_MEMORY, "out of memory") from None
        return Buffer(memory.ptr, nbytes, memory)

    def write(self, buffer: Buffer, offset: int, data: NDArray[np.uint8], queue: Queue) -> None:
        self._copy(buffer.address + offset, data.ctypes.data, data.nbytes, queue, to_host=False)

    def read(self, buffer: Buffer, offset: int, data: NDArray[np.uint8], queue: Queue) -> None:
        self._copy(data.ctypes.data, buffer.address + offset, data.nbytes, queue, to_host=True)

    def _copy(self, target: int, source: int, nbytes: int, queue: Queue, to_host: bool) -> None:
        with self.active("copy memory") as runtime:
            if self.is_capturing(queue.handle):
                raise DeviceError(
                    "host memory cannot be copied while the stream is captured into a graph; "
                    "launch with device arrays alone, and without print"
                )
            direction = runtime.memcpyDeviceToHost if to_host else runtime.memcpyHostToDevice
            if nbytes:
                runtime.memcpyAsync(target, source, nbytes, direction, queue.handle)
            runtime.streamSynchronize(queue.handle)

    def default_queue(self) -> Queue:
        stream = self.cuda.get_current_stream(self.ordinal)
        queue = self._latest
        if queue.owner is not stream:
            queue = self._latest = CupyQueue(self, stream.ptr, stream)
        return queue

    def create_queue(self) -> Queue:
        # A blocking stream is ordered against the default one, on which the pool recycles memory.
        with self.active("create a stream"):
            stream = self.cuda.Stream()
        return CupyQueue(self, stream.ptr, stream)

    def adopt_queue(self, stream: object) -> Queue | None:
        if hasattr(stream, "__cuda_stream__"):
            handle = stream.__cuda_stream__()[1]
        elif hasattr(stream, "cuda_stream"):  # PyTorch, before it had the protocol
            handle = stream.cuda_stream
        else:
            return None
        ordinal = getattr(stream, "device_id", getattr(stream, "device_index", -1))
        return CupyQueue(self, handle, stream) if ordinal in (-1, self.ordinal) else None

    def synchronize(self) -> None:
        with self.active("synchronise") as runtime:
            runtime.deviceSynchronize()


class CupyQueue(Queue):
    """A stream, by its handle. `owner` is the object that keeps it alive."""

    def __init__(self, device: CupyDevice, handle: int, owner: object) -> None:
        self.device = device
        self.handle = handle
        self.owner = owner

    def synchronize(self) -> None:
        with self.device.active("synchronise a stream") as runtime:
            runtime.streamSynchronize(self.handle)

    def record(self) -> Marker:
        with self.device.active("record an event") as runtime:
            event = self.device.cuda.Event()
            runtime.eventRecord(event.ptr, self.handle)
        return CupyMarker(self.device, event)

    def wait(self, marker: Marker) -> None:
        assert isinstance(marker, CupyMarker)
        with self.device.active("wait for an event") as runtime:
            runtime.streamWaitEvent(self.handle, marker.event.ptr)


class CupyMarker(Marker):
    def __init__(self, device: CupyDevice, event: Any) -> None:
        self.device = device
        self.event = event

    def synchronize(self) -> None:
        with self.device.active("wait for an event"):
            self.event.synchronize()

    def is_reached(self) -> bool:
        with self.device.active("query an event"):
            return bool(self.event.done)

    def seconds_since(self, earlier: Marker) -> float:
        assert isinstance(earlier, CupyMarker)
        with self.device.active("time two events"):
            return float(self.device.cuda.get_elapsed_time(earlier.event, self.event)) / 1000
