"""The functions of CUDA and HIP that CuPy and gpukern call."""

import ctypes
import functools
import itertools
import struct
import threading
import traceback
from ctypes import c_char_p, c_float, c_int, c_size_t

from tests.standin.kernels import LARGEST_BLOCK, LARGEST_GRID, Kernel
from tests.standin.memory import CAPACITY, Allocation, Memory
from tests.standin.status import Refusal, Status
from tests.standin.streams import Event, Scheduler, Stream

_TO_DEVICE, _TO_HOST, _WITHIN_DEVICE = 1, 2, 3
_UNREGISTERED, _PINNED, _ON_DEVICE = 0, 1, 2
_STATIC_SHARED_BYTES, _MAX_DYNAMIC_SHARED_BYTES = 1, 8
_CAPABILITY = 75, 76
_MOST_SHARED_BYTES, _POINTER_ORDINAL = 97, 9
_PER_THREAD_STREAM, _NON_BLOCKING, _RELAXED_CAPTURE = 2, 1, 2

FUNCTIONS = {}
"""For each C name, the method and its parameters: `i` for 32 bits and `p` for 64."""


def function(names, parameters=""):
    """`*` stands for both `cuda` and `hip`, and `~` for both `cu` and `hip`."""

    def register(method):
        for name in names.split():
            for runtime, driver in ("cuda", "cu"), ("hip", "hip"):
                FUNCTIONS[name.replace("*", runtime).replace("~", driver)] = method, parameters
        return method

    return register


def _store(address, value, type=c_size_t):
    type.from_address(address).value = value


class _PerThread(threading.local):
    ordinal = 0
    has_context = False
    chosen = 0
    """The device that `cudaSetDevice` last named, which is current when no context is."""
    capture_mode = 0
    own_stream = None
    reason = b""


class Driver:
    """`modules` gives the optimised LLVM module behind each binary that has been compiled."""

    def __init__(self, vendor, modules):
        self.vendor = vendor
        self.modules = modules
        self.memory = Memory()
        self.schedulers = [Scheduler() for _ in vendor.cards]
        self.contexts = set()
        """The devices on which a context has been made."""
        self._objects = {}
        self._handles = itertools.count(0x1000, 0x10)
        self._thread = _PerThread()
        self._lock = threading.RLock()

    def call(self, name, words):
        """What the C function `name` returns, given the registers and stack slots of a call."""
        try:
            if name not in FUNCTIONS:
                raise Refusal(Status.NOT_SUPPORTED, f"there is no stand-in for {name}")
            method, kinds = FUNCTIONS[name]
            arguments = [word % 2**32 if kind == "i" else word for kind, word in zip(kinds, words)]
            with self._lock:
                return method(self, *arguments) or 0
        except Refusal as refusal:
            status, reason = refusal.status, refusal.reason
        except Exception:
            status, reason = Status.UNKNOWN, traceback.format_exc()
        self._thread.reason = reason.encode()
        return status

    def _create(self, result, value):
        handle = next(self._handles)
        self._objects[handle] = value
        _store(result, handle)

    def _find(self, handle):
        if handle not in self._objects:
            raise Refusal(Status.INVALID_HANDLE, f"{handle:#x} is not a live handle")
        return self._objects[handle]

    # Errors

    @function("*GetErrorName", "i")
    def error_name(self, status):
        return ctypes.cast(_NAMES[status], ctypes.c_void_p).value

    @function("*GetErrorString", "i")
    def error_text(self, status):
        return ctypes.cast(c_char_p(self._thread.reason), ctypes.c_void_p).value

    @function("cuGetErrorName", "ip")
    def store_error_name(self, status, result):
        _store(result, self.error_name(status))

    @function("cuGetErrorString", "ip")
    def store_error_text(self, status, result):
        _store(result, self.error_text(status))

    @function("*GetLastError ~ModuleUnload")
    @function("__hipRegisterFatBinary __hipRegisterFunction __hipUnregisterFatBinary")
    @function("cuInit")
    def succeed(self):
        pass

    # Devices

    @function("*DriverGetVersion cuDriverGetVersion *RuntimeGetVersion", "p")
    def version(self, result):
        _store(result, self.vendor.version, c_int)

    @function("*GetDeviceCount cuDeviceGetCount", "p")
    def count_devices(self, result):
        _store(result, len(self.vendor.cards), c_int)

    @function("*GetDevice cuCtxGetDevice", "p")
    def get_device(self, result):
        _store(result, self._thread.ordinal, c_int)

    @function("*SetDevice", "i")
    def set_device(self, ordinal):
        self._card(ordinal)
        self._thread.ordinal = self._thread.chosen = ordinal
        self._need_context()

    def _need_context(self):
        """Most calls of the runtime make the current device's context, if there is none."""
        self.contexts.add(self._thread.ordinal)
        self._thread.has_context = True

    @function("cuDeviceGet", "pi")
    def get_handle(self, result, ordinal):
        self._card(ordinal)
        _store(result, ordinal, c_int)

    @function("cuDevicePrimaryCtxRetain", "pi")
    def retain_context(self, result, ordinal):
        self._card(ordinal)
        self.contexts.add(ordinal)
        _store(result, ordinal + 1)

    @function("cuCtxGetCurrent", "p")
    def get_context(self, result):
        _store(result, self._thread.ordinal + 1 if self._thread.has_context else 0)

    @function("cuCtxSetCurrent", "p")
    def set_context(self, context):
        self._thread.ordinal = context - 1 if context else self._thread.chosen
        self._thread.has_context = bool(context)

    def _card(self, ordinal):
        if ordinal >= len(self.vendor.cards):
            raise Refusal(Status.INVALID_DEVICE, f"there is no device {ordinal}")
        return self.vendor.cards[ordinal]

    @function("cudaGetDeviceProperties cudaGetDeviceProperties_v2", "pi")
    @function("hipGetDevicePropertiesR0600", "pi")
    def describe(self, result, ordinal):
        """The offsets are those of `cudaDeviceProp` in CUDA 13 and `hipDeviceProp_t` in ROCm 7."""
        card, is_cuda = self._card(ordinal), self.vendor.name == "cuda"
        record = bytearray(1008 if is_cuda else 1472)
        struct.pack_into("256s", record, 0, f"stand-in for {card.arch}".encode())
        struct.pack_into("QQ", record, 288, CAPACITY, self.vendor.shared_bytes)
        struct.pack_into("7i", record, 320, 1024, *LARGEST_BLOCK, *LARGEST_GRID)
        if is_cuda:
            struct.pack_into("2i", record, 360, *card.capability)
            struct.pack_into("Q", record, 672, card.shared_bytes)
            struct.pack_into("Q", record, 696, card.shared_bytes)  # where CUDA 12 has it
        else:
            struct.pack_into("256s", record, 1160, f"{card.arch}{card.features}".encode())
        ctypes.memmove(result, bytes(record), len(record))

    @function("cudaDeviceGetAttribute cuDeviceGetAttribute", "pii")
    def get_device_attribute(self, result, attribute, ordinal):
        """CuPy adds clock rates and the like to the properties. They read as zero, as there."""
        card = self._card(ordinal)
        known = {**dict(zip(_CAPABILITY, card.capability)), _MOST_SHARED_BYTES: card.shared_bytes}
        _store(result, known.get(attribute, 0), c_int)

    # Memory

    @function("*MemGetInfo", "pp")
    def measure_memory(self, free, total):
        self._need_context()
        _store(free, CAPACITY - self.memory.used)
        _store(total, CAPACITY)

    @function("*Malloc", "pp")
    def allocate(self, result, size):
        self._need_context()
        _store(result, self.memory.allocate(size, self._thread.ordinal))

    @function("cuMemAlloc_v2", "pp")
    def allocate_in_context(self, result, size):
        if not (size and self._thread.has_context):
            raise Refusal(Status.INVALID_VALUE, "an allocation needs a size and a current context")
        self.allocate(result, size)

    @function("cuPointerGetAttribute", "pip")
    def locate_pointer(self, result, attribute, address):
        allocation = self.memory.find(address)
        if attribute != _POINTER_ORDINAL or allocation is None:
            raise Refusal(Status.INVALID_VALUE, f"{address:#x} has no attribute {attribute}")
        _store(result, allocation.ordinal or 0, c_int)

    @function("cudaHostAlloc hipHostMalloc", "pp")
    def allocate_pinned(self, result, size):
        _store(result, self.memory.allocate(size, None))

    @function("*PointerGetAttributes", "pp")
    def describe_pointer(self, result, address):
        match self.memory.find(address):
            case None:
                fields = _UNREGISTERED, -1, 0, address
            case Allocation(ordinal=None):
                fields = _PINNED, 0, address, address
            case Allocation(ordinal=ordinal):
                fields = _ON_DEVICE, ordinal, address, 0
        record = struct.pack("iiPP", *fields)
        ctypes.memmove(result, record, len(record))

    @function("*Free cudaFreeHost hipHostFree cuMemFree_v2", "p")
    def free(self, address):
        if address:
            for scheduler in self.schedulers:
                scheduler.drain()
            self.memory.free(address)

    def _require_device_memory(self, address, size):
        if size and not self.memory.find(address, size):
            raise Refusal(Status.INVALID_VALUE, f"{size} bytes at {address:#x} are not allocated")

    @function("*MemcpyAsync", "pppip")
    def copy_later(self, target, source, size, direction, stream):
        """Pageable memory is read at once, or has been written when the call returns."""
        if direction in (_TO_DEVICE, _WITHIN_DEVICE):
            self._require_device_memory(target, size)
        if direction in (_TO_HOST, _WITHIN_DEVICE):
            self._require_device_memory(source, size)
        data = source if self.memory.find(source) else ctypes.string_at(source, size)
        self._enqueue(stream, functools.partial(ctypes.memmove, target, data, size))
        if not self.memory.find(target):
            self.wait_for_stream(stream)

    @function("*Memcpy", "pppi")
    def copy(self, target, source, size, direction):
        self.copy_later(target, source, size, direction, 0)
        self.wait_for_stream(0)

    @function("cuMemcpyHtoD_v2", "ppp")
    def copy_in(self, target, source, size):
        self.copy(target, source, size, _TO_DEVICE)

    @function("cuMemcpyDtoH_v2", "ppp")
    def copy_out(self, target, source, size):
        self.copy(target, source, size, _TO_HOST)

    @function("cuMemcpyHtoDAsync_v2", "pppp")
    def copy_in_later(self, target, source, size, stream):
        self.copy_later(target, source, size, _TO_DEVICE, stream)

    @function("cuMemcpyDtoHAsync_v2", "pppp")
    def copy_out_later(self, target, source, size, stream):
        self.copy_later(target, source, size, _TO_HOST, stream)

    @function("*Memset", "pip")
    def fill(self, target, byte, size):
        self.fill_later(target, byte, size, 0)

    @function("*MemsetAsync", "pipp")
    def fill_later(self, target, byte, size, stream):
        self._require_device_memory(target, size)
        self._enqueue(stream, functools.partial(ctypes.memset, target, byte % 256, size))

    # Streams and events

    def _stream(self, handle):
        """Its device's scheduler, and the stream."""
        self._need_context()
        if handle > _PER_THREAD_STREAM:
            return self._find(handle)
        scheduler = self.schedulers[self._thread.ordinal]
        if handle < _PER_THREAD_STREAM:
            return scheduler, scheduler.default
        self._thread.own_stream = self._thread.own_stream or Stream(is_blocking=True)
        return scheduler, self._thread.own_stream

    def _enqueue(self, handle, work):
        scheduler, stream = self._stream(handle)
        scheduler.enqueue(stream, work)

    @function("*StreamCreateWithFlags *StreamCreateWithPriority", "pi")
    @function("*StreamCreate", "p")
    def create_stream(self, result, flags=0):
        self._need_context()
        stream = Stream(is_blocking=not flags & _NON_BLOCKING)
        self._create(result, (self.schedulers[self._thread.ordinal], stream))

    @function("*EventCreate *EventCreateWithFlags", "p")
    def create_event(self, result):
        self._need_context()
        self._create(result, Event())

    @function("*StreamDestroy *EventDestroy *GraphDestroy *GraphExecDestroy", "p")
    def destroy(self, handle):
        self._need_context()
        self._find(handle)
        del self._objects[handle]

    @function("*DeviceSynchronize cuCtxSynchronize")
    def wait_for_device(self):
        self._need_context()
        self.schedulers[self._thread.ordinal].synchronize_all()

    @function("*StreamSynchronize cuStreamSynchronize", "p")
    def wait_for_stream(self, handle):
        scheduler, stream = self._stream(handle)
        scheduler.synchronize(stream, self._thread.capture_mode == _RELAXED_CAPTURE)

    @function("*StreamQuery", "p")
    def query_stream(self, handle):
        """Delayed work is done by the time of the next query, so that polling ends."""
        was_busy = bool(self._stream(handle)[1].pending)
        self.wait_for_stream(handle)
        return Status.NOT_READY if was_busy else 0

    @function("*EventSynchronize *EventQuery", "p")
    def wait_for_event(self, event):
        self._find(event).reach()

    @function("*StreamWaitEvent", "pp")
    def make_wait(self, handle, event):
        scheduler, stream = self._stream(handle)
        scheduler.wait(stream, self._find(event))

    @function("*EventRecord", "pp")
    def record(self, event, handle):
        scheduler, stream = self._stream(handle)
        scheduler.record(self._find(event), stream)

    @function("*EventElapsedTime", "ppp")
    def elapsed(self, result, start, end):
        _store(result, 1000 * (self._find(end).seconds - self._find(start).seconds), c_float)

    # Graphs

    @function("~ThreadExchangeStreamCaptureMode", "p")
    def exchange_capture_mode(self, address):
        mode = c_int.from_address(address)
        mode.value, self._thread.capture_mode = self._thread.capture_mode, mode.value

    @function("*StreamIsCapturing", "pp")
    def is_capturing(self, handle, result):
        scheduler, stream = self._stream(handle)
        scheduler.check_usable(stream)
        _store(result, stream.graph is not None, c_int)

    @function("*StreamBeginCapture", "pi")
    def begin_capture(self, handle, mode):
        scheduler, stream = self._stream(handle)
        scheduler.begin_capture(stream, mode == _RELAXED_CAPTURE)

    @function("*StreamEndCapture", "pp")
    def end_capture(self, handle, result):
        scheduler, stream = self._stream(handle)
        self._create(result, scheduler.end_capture(stream))

    @function("*GraphInstantiate *GraphInstantiateWithFlags", "pp")
    def instantiate(self, result, graph):
        self._create(result, self._find(graph))

    @function("*GraphLaunch", "pp")
    def replay(self, graph, stream):
        for work in self._find(graph).work:
            self._enqueue(stream, work)

    # Kernels

    @function("~ModuleLoadData", "pp")
    def load(self, result, image):
        ordinal, binary = self._thread.ordinal, self.vendor.image_at(image)
        interface = self.vendor.read(binary, self._card(ordinal).arch)
        if binary not in self.modules:
            raise Refusal(Status.NOT_SUPPORTED, "gpukern did not compile this code in this process")
        kernel = Kernel(interface, self.modules[binary], ordinal, self.vendor.shared_bytes)
        self._create(result, kernel)

    @function("~ModuleGetFunction", "ppp")
    def get_function(self, result, module, name):
        if ctypes.string_at(name).decode() != self._find(module).interface.name:
            raise Refusal(Status.NOT_FOUND, f"there is no kernel {ctypes.string_at(name)}")
        _store(result, module)

    @function("~FuncGetAttribute", "pip")
    def get_attribute(self, result, attribute, handle):
        if attribute != _STATIC_SHARED_BYTES:
            raise Refusal(Status.NOT_SUPPORTED, f"there is no stand-in for attribute {attribute}")
        _store(result, self._find(handle).interface.static_shared_bytes, c_int)

    @function("cuFuncSetAttribute", "pii")
    def set_attribute(self, handle, attribute, value):
        kernel = self._find(handle)
        available = self._card(kernel.ordinal).shared_bytes - kernel.interface.static_shared_bytes
        if attribute != _MAX_DYNAMIC_SHARED_BYTES or value > available:
            raise Refusal(Status.INVALID_VALUE, f"attribute {attribute} cannot be {value}")
        kernel.max_dynamic_bytes = value

    @function("cuLaunchKernel hipModuleLaunchKernel", "piiiiiiipp")
    def launch(self, handle, *words):
        grid, block, (dynamic_bytes, stream, pointers) = words[:3], words[3:6], words[6:]
        kernel = self._find(handle)
        lacks_context = self.vendor.name == "cuda" and not self._thread.has_context
        if lacks_context or kernel.ordinal != self._thread.ordinal:
            raise Refusal(Status.INVALID_HANDLE, "the kernel's device is not the current one")
        self._enqueue(stream, kernel.prepare(grid, block, dynamic_bytes, pointers, self.memory))


_NAMES = {status: c_char_p(status.name.encode()) for status in Status}
