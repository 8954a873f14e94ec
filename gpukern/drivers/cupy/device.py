"""A GPU reached through CuPy: what CUDA and HIP have in common, which is nearly everything."""

from __future__ import annotations

import ctypes
import functools
import sys
import threading
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from types import SimpleNamespace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from gpukern.artifact import Artifact
from gpukern.drivers.cupy.program import CupyProgram, Driver, Mailboxes
from gpukern.errors import DeviceError
from gpukern.locks import compiling
from gpukern.runtime.device import Buffer, Device, Launch, Marker, Producer, Queue

_OUT_OF_MEMORY = 2
_RELAXED_CAPTURE = 2
_CAPTURE_FORBIDS_DEFAULT_STREAM = 906
_LEGACY_STREAM, _PER_THREAD_STREAM = 1, 2
_OLDEST_CUPY = 13

CRASH_REMEDY = (
    "A kernel touched memory that is not its own, and {} cannot go on in this process. "
    "Restart it, with checks=True or with GPUKERN_TARGET=sanitizer to find the line"
)
CAPTURE_REMEDIES = dict.fromkeys(
    (900, 901, 905, 906),
    "A stream is being captured into a graph; do this before or after the capture",
)


def import_cupy(package: str, for_hip: bool) -> Any:
    """Whichever CuPy is installed, if it serves this vendor. `package` is the one to recommend."""
    install = f"pip install {package}"
    try:
        import cupy
    except ImportError as error:
        raise DeviceError(f"CuPy cannot be imported; install it with {install}") from error
    if cupy.cuda.runtime.is_hip != for_hip:
        problem = f"is built for {'CUDA' if for_hip else 'ROCm'}"
    elif int(cupy.__version__.partition(".")[0]) < _OLDEST_CUPY:
        problem = f"is older than version {_OLDEST_CUPY}"
    else:
        return cupy
    raise DeviceError(f"this CuPy {problem}; uninstall it, then {install}")


class CupyDevice(Device):
    """Listing devices creates no context: that waits for the first use."""

    is_gpu = True
    can_capture = True

    remedies: ClassVar[Mapping[int, str]]
    """What a user can do about each of the driver's status codes."""

    def __init__(self, cuda: Any, driver: Driver, ordinal: int, index: int, arch: str) -> None:
        self.cuda = cuda
        self.driver = driver
        self.ordinal = ordinal  # CuPy's number for the device
        self.index, self.arch = index, arch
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

    @functools.cached_property
    @abstractmethod
    def context(self) -> int:
        """Starts the device, and gives what `Driver.set_context` takes to make it current."""

    def prepare(self, function: int) -> None:
        """Sets up a kernel that has just been loaded."""

    @contextmanager
    def active(self, doing: str) -> Iterator[Any]:
        """Makes this CuPy's current device, gives its runtime API, and translates its errors.

        It changes contexts: going back by `setDevice` would make one on a GPU that nobody uses.
        """
        runtime, previous = self.cuda.runtime, ctypes.c_uint64()
        try:
            context = self.context
            self.driver.get_context(ctypes.byref(previous))
            if previous.value == context:
                yield runtime
                return
            # A thread keeps the context that its first call to CuPy would have given it anyway.
            must_leave = previous.value or runtime.getDevice() != self.ordinal
            self.driver.set_context(ctypes.c_uint64(context))
            try:
                yield runtime
            finally:
                if must_leave:
                    self.driver.set_context(previous)
        except (runtime.CUDARuntimeError, self.cuda.driver.CUDADriverError) as error:
            raise self.refusal(doing, error.status, str(error)) from None

    def refusal(self, doing: str, status: int, reason: str) -> Exception:
        text = f"{self.target}:{self.index} ({self.name}) could not {doing}: {reason}"
        if status == _OUT_OF_MEMORY:
            return MemoryError(f"{text}. Free some device arrays, or work in smaller pieces")
        remedy = self.remedies.get(status)
        return DeviceError(f"{text}. {remedy}" if remedy else text)

    @contextmanager
    def outside_capture(self) -> Iterator[None]:
        """Lets this thread allocate or wait without spoiling a graph that is being captured."""
        mode = ctypes.c_int(_RELAXED_CAPTURE)
        self.driver.exchange_capture_mode(ctypes.byref(mode))
        try:
            yield
        finally:
            self.driver.exchange_capture_mode(ctypes.byref(mode))

    def load(self, artifact: Artifact) -> CupyProgram:
        binary = artifact.code.binary
        with self.lock, self.active(f"load {artifact.name}"), self.outside_capture():
            if self._mailboxes is None:
                self._mailboxes = Mailboxes(self.cuda)
            # Code is never unloaded: a graph that captured a launch may replay it at any time.
            if binary not in self._functions:
                module = self.cuda.Module()
                module.load(binary)
                function = module.get_function(artifact.name)
                self.prepare(function.ptr)
                self._functions[binary] = function
            return CupyProgram(self, artifact, self._functions[binary].ptr, self._mailboxes)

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
            if queue.is_capturing():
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
            queue = self._queue_of(stream, stream.ptr)
            if not queue.is_transient:
                self._latest = queue
        return queue

    def create_queue(self) -> Queue:
        # A blocking stream is also ordered against what CuPy does on the default one.
        with self.active("create a stream"):
            stream = self.cuda.Stream()
        return CupyQueue(self, stream.ptr, _Resource(self, stream))

    def adopt_queue(self, stream: Any) -> Queue | None:
        if isinstance(stream, self.cuda.Stream | self.cuda.ExternalStream):
            handle = stream.ptr  # CuPy 13 does not have the protocol
        elif hasattr(stream, "__cuda_stream__"):
            handle = stream.__cuda_stream__()[1]
        elif hasattr(stream, "cuda_stream"):  # PyTorch, before it had the protocol
            handle = stream.cuda_stream
        else:
            return None
        ordinal = getattr(stream, "device_id", getattr(stream, "device_index", -1))
        return self._queue_of(stream, handle) if ordinal in (-1, self.ordinal) else None

    def _queue_of(self, stream: object, handle: int) -> CupyQueue:
        if handle in (0, _LEGACY_STREAM):
            return CupyQueue(self, 0, stream)
        kind = type(stream)
        library = kind.__module__.partition(".")[0]
        # The Stream of CuPy or PyTorch owns its handle. Any other may be destroyed at any time.
        is_owned = (
            kind.__name__ == "Stream"
            and library in ("cupy", "torch")
            and handle != _PER_THREAD_STREAM
        )
        return (CupyQueue if is_owned else _TransientQueue)(self, handle, stream)

    def make_graph(self, launches: Sequence[Launch]) -> Callable[[Queue], None] | None:
        if not self.can_capture:
            return None
        # A wait for the whole device would spoil the capture. The lock keeps other threads from
        # one, and `compiling` keeps the collector from freeing an array, which may end in one.
        with compiling(), self.lock, self.active("make a graph") as runtime:
            stream = _Resource(self, self.cuda.Stream(non_blocking=True))
            stream.held.begin_capture(runtime.streamCaptureModeRelaxed)
            try:
                for program, frame, _ in launches:
                    assert isinstance(program, CupyProgram)
                    program.capture(frame, stream.held.ptr)
            finally:
                graph = _Graph(self, stream.held.end_capture())
        return graph.launch

    def synchronize(self) -> None:
        with self.lock, self.active("synchronise") as runtime:
            runtime.deviceSynchronize()


class _Resource:
    """Holds a stream, an event or a graph, and destroys it with its own device current.

    CUDA would otherwise make a context on GPU 0 for a thread that has none.
    """

    def __init__(self, device: CupyDevice, held: Any) -> None:
        self.device = device
        self.held = held

    def __del__(self) -> None:
        if sys is not None and not sys.is_finalizing():
            with suppress(DeviceError), self.device.active("destroy a stream, event or graph"):
                del self.held


class _Graph(_Resource):
    def launch(self, queue: Queue) -> None:
        with self.device.active("launch a graph"):
            self.held.launch(SimpleNamespace(ptr=queue.handle))  # CuPy reads no more of a stream.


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
            marker = CupyMarker(self.device, self.device.cuda.Event())
            runtime.eventRecord(marker.held.ptr, self.handle)
        return marker

    def wait(self, marker: Marker) -> None:
        assert isinstance(marker, CupyMarker)
        with self.device.active("wait for an event") as runtime:
            runtime.streamWaitEvent(self.handle, marker.held.ptr)

    def is_capturing(self) -> bool:
        if not (self.handle and self.device.can_capture):
            return False
        with self.device.active("query a stream") as runtime:
            return bool(runtime.streamIsCapturing(self.handle))

    def precede(self, queue: Queue) -> None:
        if self.is_same(queue):
            return
        if self.is_capturing() or not queue.is_capturing():
            super().precede(queue)
        # A graph cannot wait for work outside it, so the host does.
        elif self.handle or self._is_default_stream_usable():
            with self.device.outside_capture():
                self.synchronize()

    def _is_default_stream_usable(self) -> bool:
        """Not while a blocking stream is captured, whose replays will follow it in any case."""
        with self.device.active("query a stream") as runtime:
            try:
                runtime.streamIsCapturing(0)
            except runtime.CUDARuntimeError as error:
                if error.status == _CAPTURE_FORBIDS_DEFAULT_STREAM:
                    return False
                raise
        return True


class _TransientQueue(CupyQueue):
    is_transient = True

    def remembered(self) -> Producer:
        return self if self.is_capturing() else _PastWork(self.device, self.record())


class _PastWork(Producer):
    """What was enqueued before an event."""

    def __init__(self, device: CupyDevice, end: Marker) -> None:
        self._device, self._end = device, end

    def precede(self, queue: Queue) -> None:
        if queue.is_capturing():
            with self._device.outside_capture():
                self.synchronize()
        else:
            queue.wait(self._end)

    def follow(self, queue: Queue) -> None:
        """There is no later work."""

    def synchronize(self) -> None:
        self._end.synchronize()


class CupyMarker(_Resource, Marker):
    def synchronize(self) -> None:
        with self.device.active("wait for an event"):
            self.held.synchronize()

    def is_reached(self) -> bool:
        with self.device.active("query an event"):
            return bool(self.held.done)

    def seconds_since(self, earlier: Marker) -> float:
        assert isinstance(earlier, CupyMarker)
        with self.device.active("time two events"):
            return float(self.device.cuda.get_elapsed_time(earlier.held, self.held)) / 1000
