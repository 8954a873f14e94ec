"""An OpenCL device, for any target whose code an OpenCL driver can load."""

from __future__ import annotations

import contextlib
import copy
import threading
import weakref
from abc import abstractmethod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpukern.artifact import Artifact
from gpukern.cache import keys, store
from gpukern.drivers.opencl.library import FORKED, calling, is_pocl, pyopencl, query
from gpukern.drivers.opencl.memory import MemoryHandle, buffer_of
from gpukern.drivers.opencl.program import OpenCLProgram
from gpukern.drivers.opencl.queue import Backlog, OpenCLQueue, PendingWork
from gpukern.errors import DeviceError
from gpukern.runtime.device import Buffer, Device, Program, Queue, host_bytes

MAX_THREADS = 1024
"""CPU drivers allow more, but a kernel that takes any block is compiled for no more than this."""

_FINE_GRAIN_SYSTEM = 1 << 2  # which PyOpenCL has no name for on macOS
_AMD = 0x1002


class OpenCLDevice(Device):
    """A `pyopencl.Device` in one context. A target says how its code becomes a program."""

    def __init__(self, hardware: Any, index: int, arch: str | None = None) -> None:
        cl = pyopencl()
        self.hardware, self.index = hardware, index
        if arch is not None:
            self.arch = arch
        self.name = hardware.name.strip()
        self.is_gpu = bool(hardware.type & cl.device_type.GPU)
        threads = hardware.max_work_group_size
        if hardware.vendor_id == _AMD:  # whose own driver gives there the size that it prefers
            threads = max(threads, query(hardware, "max_work_group_size_amd", 0))
        self.max_threads_per_block = min(threads, MAX_THREADS)
        if (hardware.vendor_id == _AMD and self.is_gpu) or hardware.address_bits == 32:
            self.max_threads_per_axis = 2**32 - 1
        x, y, z = (min(size, MAX_THREADS) for size in hardware.max_work_item_sizes[:3])
        self.max_block = x, y, z
        self.max_grid = (2**31 - 1, 65535, 65535) if self.is_gpu else (2**31 - 1,) * 3
        self.max_shared_bytes = hardware.local_mem_size
        is_cpu = bool(hardware.type & cl.device_type.CPU) and not self.is_gpu
        sharing = query(hardware, "svm_capabilities", 0)
        self.takes_host_pointers = is_cpu and bool(sharing & _FINE_GRAIN_SYSTEM)
        # Other drivers may keep a private copy of the memory behind CL_MEM_USE_HOST_PTR.
        self._works_in_place = is_cpu and is_pocl(hardware)
        self._by_context = weakref.WeakValueDictionary[int, OpenCLDevice]()
        self._enter(None)

    def _enter(self, context: Any) -> None:
        self._context = context
        self._queue: OpenCLQueue | None = None
        self._queues: weakref.WeakSet[OpenCLQueue] = weakref.WeakSet()
        self._abandoned: list[Any] = []
        self._lock = threading.RLock()
        self.backlog = Backlog()

    @property
    def context(self) -> Any:
        """Made on first use, since listing the devices should not start them."""
        if self._context is None:
            with self._lock, calling(f"starting {self.name}") as cl:
                self._context = self._context or cl.Context([self.hardware])
        return self._context

    def within(self, context: Any) -> OpenCLDevice:
        """This hardware as a device of someone else's context, whose memory ours cannot use."""
        with self._lock:
            if context == self._context:
                return self
            device = self._by_context.get(context.int_ptr)
            if device is None:
                device = self._by_context[context.int_ptr] = copy.copy(self)
                device.name += f" in PyOpenCL context {context.int_ptr:#x}"
                device._enter(context)
            return device

    @abstractmethod
    def build(self, artifact: Artifact) -> Any:
        """The artifact's code as a built program, for which see `compile` and `link`."""

    def compile(self, code: str | bytes, options: str = "", cache: bool = False) -> Any:
        """Builds OpenCL C text or SPIR-V, or with `cache` takes the binary that it gave before."""
        # PoCL has a cache of its own, and would compile a second time to give a binary.
        if not cache or is_pocl(self.hardware) or not store.folder():
            return self._compile(code, options)
        name = keys.key("driver binary", self._driver(), options, code)
        if binary := store.read(name):
            with contextlib.suppress(pyopencl().Error, DeviceError):
                return self.link(binary, options)
        program = self._compile(code, options)
        with contextlib.suppress(pyopencl().Error):
            info = pyopencl().program_info
            binaries = zip(*map(program.get_info, (info.DEVICES, info.BINARIES)), strict=True)
            store.write(name, bytes(dict(binaries)[self.hardware]))
        return program

    def _driver(self) -> object:
        hardware, platform = self.hardware, self.hardware.platform
        versions = platform.version, hardware.version, hardware.driver_version
        host = None if self.is_gpu else keys.processor()
        return platform.name, hardware.name, versions, host

    def _compile(self, code: str | bytes, options: str) -> Any:
        # The layer under `pyopencl.Program` has no cache of its own, adds no options from the
        # environment, and does not warn of the remarks that Intel's compiler leaves on success.
        bindings = pyopencl()._cl
        create = bindings._Program if isinstance(code, str) else bindings._create_program_with_il
        return self._finish(create(self.context, code), options)

    def link(self, binary: bytes, options: str = "") -> Any:
        """Builds a binary in the driver's own format."""
        program = pyopencl()._cl._Program(self.context, [self.hardware], [binary])
        return self._finish(program, options)

    def _finish(self, program: Any, options: str) -> Any:
        cl = pyopencl()
        try:
            program._build(options.encode(), [self.hardware])
        except cl.Error as error:
            log = program.get_build_info(self.hardware, cl.program_build_info.LOG)
            raise DeviceError(f"{self.name} could not build a kernel: {error}\n{log}") from None
        return program

    def max_threads_for(self, artifact: Artifact, reported: int) -> int:
        """The limit on a kernel's block, given what the driver says it is."""
        # NVIDIA's may say 256 of any kernel. It runs more, and refuses a launch that does not fit.
        if self.hardware.platform.name.startswith("NVIDIA"):
            return self.max_threads_per_block
        return min(reported, self.max_threads_per_block)

    def load(self, artifact: Artifact) -> Program:
        with calling(f"building {artifact.name}"):
            return OpenCLProgram(self, artifact, self.build(artifact))

    def allocate(self, nbytes: int) -> Buffer:
        if nbytes > (limit := self.hardware.max_mem_alloc_size):
            raise MemoryError(f"{self.name} cannot allocate {nbytes} bytes; its limit is {limit}")
        with calling(f"allocating {nbytes} bytes") as cl:
            # An atomic on a 16-bit float works on the whole word that holds it.
            words = max(-(-nbytes // 4), 1)
            memory = cl.Buffer(self.context, cl.mem_flags.READ_WRITE, 4 * words)
        return buffer_of(memory, nbytes)

    def borrow(self, memory: NDArray[np.uint8]) -> Buffer | None:
        address, nbytes = memory.ctypes.data, memory.nbytes
        if self.takes_host_pointers:
            return Buffer(address, nbytes, MemoryHandle(None, address, host=memory))
        if not self._works_in_place:
            return None
        # PyOpenCL wants a writable array even for memory that the kernel only reads.
        view = memory if memory.flags.writeable else host_bytes(address, nbytes)
        with calling("sharing a host array") as cl:
            flags = cl.mem_flags.READ_WRITE | cl.mem_flags.USE_HOST_PTR
            shared = cl.Buffer(self.context, flags, 0, view) if nbytes else None
        return Buffer(address, nbytes, MemoryHandle(shared, host=memory))

    def write(self, buffer: Buffer, offset: int, data: NDArray[np.uint8], queue: Queue) -> None:
        self._copy(buffer.handle, offset, data, queue, inwards=True)

    def read(self, buffer: Buffer, offset: int, data: NDArray[np.uint8], queue: Queue) -> None:
        self._copy(buffer.handle, offset, data, queue, inwards=False)

    def _copy(
        self, handle: MemoryHandle, offset: int, data: Any, queue: Queue, inwards: bool
    ) -> None:
        assert isinstance(queue, OpenCLQueue)
        if not data.nbytes:
            return queue.synchronize()
        with calling(f"copying {data.nbytes} bytes") as cl:
            if handle.host is not None:
                queue.synchronize()
                place = handle.host[offset : offset + data.nbytes]
                return np.copyto(place, data) if inwards else np.copyto(data, place)
            place, start = handle.memory, handle.origin + offset
            where = {"dst_offset" if inwards else "src_offset": start}
            if place is None:
                place, where = cl.SVM(host_bytes(start, data.nbytes)), {}
            ends = (place, data) if inwards else (data, place)
            # Intel's driver may return early, and a dropped event waits without releasing the GIL.
            cl.enqueue_copy(queue.commands, *ends, **where).wait()
        return None

    def default_queue(self) -> Queue:
        if self._queue is None:
            with self._lock:
                self._queue = self._queue or self.create_queue()
        return self._queue

    def create_queue(self) -> OpenCLQueue:
        with calling("creating a queue") as cl:
            timed = cl.command_queue_properties.PROFILING_ENABLE
            return self._track(cl.CommandQueue(self.context, self.hardware, timed))

    def adopt_queue(self, stream: object) -> Queue | None:
        cl = pyopencl()
        commands: Any = stream
        if not isinstance(stream, cl.CommandQueue):
            return None
        if commands.context != self.context or commands.device != self.hardware:
            return None
        if commands.properties & cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE:
            raise ValueError("stream is an out-of-order OpenCL queue; pass an in-order one")
        return self._track(commands)

    def _track(self, commands: Any) -> OpenCLQueue:
        queue = OpenCLQueue(commands)
        with self._lock:
            self._queues.add(queue)
            self._mark_abandoned()
        weakref.finalize(queue, self._abandoned.append, commands).atexit = False
        return queue

    def _mark_abandoned(self) -> None:
        """The work on a queue that has been dropped goes on, and must still be waited for."""
        while self._abandoned:
            commands = self._abandoned.pop()
            end = pyopencl().enqueue_marker(commands)
            self.backlog.add(commands.int_ptr, PendingWork(end, lambda: None))

    def synchronize(self) -> None:
        with calling(f"waiting for {self.name}"):
            with self._lock:
                queues = list(self._queues)
                self._mark_abandoned()
            for queue in queues:
                queue.synchronize()
            self.backlog.wait()

    def check(self) -> None:
        if self.backlog.is_busy and not FORKED and (failure := self.backlog.take_failure()):
            raise failure
