"""Views of the arrays of NumPy, CuPy, PyTorch, PyOpenCL and whatever has an array protocol."""

from __future__ import annotations

import importlib
import sys
from typing import Any

import numpy as np

from gpukern.errors import DeviceError
from gpukern.jit import devices
from gpukern.runtime import recording, tensors
from gpukern.runtime.device import Buffer, Device, Producer, Queue
from gpukern.runtime.usage import Usage, make_ready
from gpukern.runtime.views import Resident, View, c_strides, view_of_numpy
from gpukern.structs import dataclass

_LEGACY_STREAM, _NO_STREAM = 1, -1


def view_of(value: Any) -> View | None:
    """The memory of an array, or `None` if the value is not one. Nothing is copied."""
    if type(value) is np.ndarray:
        return view_of_numpy(value)
    if isinstance(value, Resident):
        return value._view
    if isinstance(value, recording.Recorded):
        return value.cell
    if is_instance(value, "numpy.ma", "MaskedArray"):
        raise TypeError("a kernel would ignore its mask; pass x.filled(...), or x.data and x.mask")
    if isinstance(value, np.ndarray):
        return view_of_numpy(np.asarray(value))
    if is_instance(value, "cupy", "ndarray"):
        return _from_cupy(value)
    if tensors.is_tensor(value):
        return _from_tensor(value)
    if is_instance(value, "pyopencl.array", "Array"):
        return _from_pyopencl(value)
    if is_jax(value):
        return _from_jax(value)
    if isinstance(value, type):
        return None
    if hasattr(value, "__dlpack__") and hasattr(value, "__dlpack_device__"):
        return _from_dlpack(value)
    if (interface := getattr(value, "__cuda_array_interface__", None)) is not None:
        return _from_cuda_interface(value, interface)
    try:
        memory = memoryview(value)
    except TypeError:
        return None
    return view_of_numpy(np.asarray(memory))


def view_or_array(value: Any) -> View:
    """The memory of an array, or else of the array that NumPy makes of the value."""
    view = None if isinstance(value, np.generic) else view_of(value)
    return view or view_of_numpy(np.asarray(value))


def is_instance(value: object, module: str, name: str) -> bool:
    """Whether a value is of a class, without importing a module that the user has not."""
    kind = getattr(sys.modules.get(module), name, None)
    return isinstance(kind, type) and isinstance(value, kind)


def is_jax(value: object) -> bool:
    return is_instance(value, "jax", "Array") or is_instance(value, "jax.core", "Tracer")


@dataclass(frozen=True)
class RawStream:
    """A CUDA or HIP stream of which only the handle is known."""

    handle: int

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle


def export_to(view: View, stream: int | None) -> None:
    """Makes an array on a GPU ready on the stream that a consumer has passed to `__dlpack__`."""
    assert view.device is not None
    recording.announce_export(view)
    if isinstance(view.owner, Usage):
        view.owner.is_exported = True
    if stream != _NO_STREAM:
        consumer = _queue(view.device, stream or 0)
        make_ready(view, consumer, writes=view.writable)
        view.device.default_queue().precede(consumer)


def exported_stream(view: View) -> int | None:
    """Makes an array on a GPU ready on a stream, and gives that for `__cuda_array_interface__`."""
    assert view.device is not None
    queue = view.device.default_queue()
    export_to(view, queue.handle)
    if (stream := _stream_number(view.device, queue)) == 0:
        queue.synchronize()  # The protocol has no name for HIP's default stream.
    return stream or None


def _queue(device: Device, stream: int) -> Queue:
    """The queue for the raw handle of a CUDA or HIP stream."""
    queue = device.adopt_queue(RawStream(stream))
    assert queue is not None
    return queue


def _stream_number(device: Device, queue: Queue) -> int:
    """What the array protocols call a queue."""
    return queue.handle or (_LEGACY_STREAM if device.target == "ptx" else 0)


class _Exporter(Producer):
    """The stream of a DLPack exporter. The protocol can wait for it, but does not show it."""

    def __init__(self, array: Any, device: Device) -> None:
        self._array, self._device = array, device

    def precede(self, queue: Queue) -> None:
        from gpukern.runtime.dlpack import import_view

        import_view(self._array, _stream_number(self._device, queue))

    def follow(self, queue: Queue) -> None:
        """The host waits, so whatever it gives that stream comes later."""
        queue.synchronize()

    def synchronize(self) -> None:
        queue = self._device.default_queue()
        self.precede(queue)
        queue.synchronize()


def _from_cupy(array: Any) -> View:
    """A CuPy array is ready on CuPy's current stream, which is our default one."""
    device = _gpu(_cupy_target(), array.data.device_id)
    view = View(device, array.data.ptr, array.shape, array.strides, array.dtype, True, array)
    return _on_gpu(view, device, None)


def _from_tensor(tensor: Any) -> View:
    view = tensors.view_of_tensor(tensor)
    if tensor.is_cpu:
        return view
    device = _gpu("amdgpu" if sys.modules["torch"].version.hip else "ptx", tensor.get_device())
    return _on_gpu(view, device, _queue(device, tensors.stream_reader(device.ordinal)()))


def _from_pyopencl(array: Any) -> View:
    spir = importlib.import_module("gpukern.targets.spir.device")
    device, buffer, queue = spir.adopt_array(array)
    for event in array.events:
        event.wait()
    address = buffer.address + array.offset
    shape, strides = (tuple(map(int, sizes)) for sizes in (array.shape, array.strides))
    return View(device, address, shape, strides, array.dtype, True, array, buffer, queue)


def _from_jax(array: Any) -> View:
    """A read-only view: JAX's arrays are immutable, though its capsules do not say so."""
    if tracer := recording.tracing():
        return tracer.view_of(array)
    if is_instance(array, "jax.core", "Tracer"):
        raise TypeError(
            "a JAX tracer has no memory; under jax.jit, jax.grad or jax.vmap, launch from a "
            "function that is decorated with @gk.jax.op, and make its results with gk.empty, "
            "gk.zeros or their _like forms"
        )
    # JAX takes any number for a stream's handle, even DLPack's -1.
    return _from_dlpack(array, stream=None)._replace(writable=False)


def _from_dlpack(exporter: Any, stream: int | None = _NO_STREAM) -> View:
    """Imports without waiting: the queue on which the array is used will wait for itself."""
    from gpukern.runtime.dlpack import DeviceType, import_view

    try:
        place, ordinal = exporter.__dlpack_device__()
        if place not in list(DeviceType):
            raise TypeError(f"it is on DLPack device type {int(place)}, which no target reaches")
        if place in (DeviceType.CPU, DeviceType.CUDA_HOST, DeviceType.ROCM_HOST):
            return import_view(exporter)
        view = import_view(exporter, stream)
    except BufferError as error:
        raise TypeError(f"it cannot be exported through DLPack: {error}") from error
    device = _gpu("amdgpu" if place == DeviceType.ROCM else "ptx", ordinal)
    return _on_gpu(view, device, _Exporter(exporter, device))


def _from_cuda_interface(owner: object, interface: dict[str, Any]) -> View:
    if interface.get("mask") is not None:
        raise TypeError("a kernel would ignore its mask; pass the data and the mask apart")
    if (stream := interface.get("stream")) == 0:
        raise ValueError("its __cuda_array_interface__ has stream 0, which the protocol forbids")
    dtype = np.dtype(interface["typestr"])
    if dtype.kind == "V" and "descr" in interface:
        dtype = np.lib.format.descr_to_dtype(interface["descr"])
    address, read_only = interface["data"]
    shape = tuple(map(int, interface["shape"]))
    strides = tuple(map(int, interface.get("strides") or c_strides(shape, dtype.itemsize)))
    device = _gpu_holding(address)
    view = View(device, address or 0, shape, strides, dtype, not read_only, owner)
    return _on_gpu(view, device, None if stream is None else _queue(device, stream))


def _on_gpu(view: View, device: Device, producer: Producer | None) -> View:
    """Completes a view of another library's GPU memory. `producer` last worked on it."""
    start, end = view.span()
    buffer = Buffer(start, end - start, view.owner)
    return view._replace(device=device, buffer=buffer, producer=producer)


def _cupy_target() -> str:
    """Whether CuPy's memory, and any other CUDA array's, is on `ptx` or on `amdgpu`."""
    cupy = sys.modules.get("cupy")
    if cupy is None:
        return "amdgpu" if not devices.devices_of("ptx") and devices.devices_of("amdgpu") else "ptx"
    return "amdgpu" if cupy.cuda.runtime.is_hip else "ptx"


def _gpu(target: str, ordinal: int) -> Device:
    for device in devices.required_devices(target):
        if device.ordinal == ordinal:
            return device
    raise DeviceError(f"an array is on GPU {ordinal}, which target {target!r} cannot use")


def _gpu_holding(address: int) -> Device:
    """The device to which a raw GPU address belongs."""
    target = _cupy_target()
    found = devices.required_devices(target)
    runtime = sys.modules["cupy"].cuda.runtime
    if runtime.getDeviceCount() == 1:
        return found[0]
    return _gpu(
        target, runtime.pointerGetAttributes(address).device if address else runtime.getDevice()
    )
