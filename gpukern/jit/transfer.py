"""Moves elements between views: to a device, from it and within it."""

from __future__ import annotations

import ctypes
import math
import operator
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np
from numpy.exceptions import ComplexWarning
from numpy.typing import NDArray

from gpukern.errors import DeviceError, KernelError, warn
from gpukern.jit import devices, ordering
from gpukern.jit.kernel import kernel
from gpukern.jit.ordering import Extent, Order, Shape
from gpukern.language import grid
from gpukern.runtime import profiling, recording
from gpukern.runtime.device import Device
from gpukern.runtime.memory import HostMemory, lender
from gpukern.runtime.staging import download, write
from gpukern.runtime.usage import make_ready
from gpukern.runtime.views import Resident, View, view_of_numpy
from gpukern.types import element_of

_SMALL_BYTES = 1 << 20
"""Moving this much for nothing is cheaper than compiling a kernel to avoid it."""


def allocate(device: Device, shape: Shape, dtype: np.dtype[Any], order: Order = None) -> View:
    element_of(dtype)
    devices.note_use(device)
    nbytes, recorder = math.prod(shape) * dtype.itemsize, recording.active()
    memory = recorder.allocate(device, nbytes) if recorder else lender(device, nbytes)()
    strides = ordering.dense_strides(shape, order, dtype.itemsize)
    buffer, producer = memory.buffer, memory if type(memory) is recording.Placeholder else None
    return View(device, buffer.address, shape, strides, dtype, True, memory, buffer, producer)


def spanned_bytes(view: View) -> View:
    """The bytes from the lowest of a view to its highest, as an array."""
    start, end = view.span()
    return view._replace(address=start, shape=(end - start,), strides=(1,), dtype=np.dtype("u1"))


def rearranged(view: View, change: Callable[[NDArray[Any]], NDArray[Any]]) -> View:
    """Another view of the same memory, which NumPy works out. `change` must not read or copy."""
    result = view_of_numpy(change(view.over(view.span_in_host())))
    address = result.address if result.size else view.address
    layout = result.shape, result.strides, result.dtype, view.writable and result.writable
    return View(view.device, address, *layout, view.owner, view.buffer, view.producer)


def to_host(view: View) -> NDArray[Any]:
    """A new NumPy array with the elements of a view."""
    order = "F" if ordering.is_fortran(view) else "C"
    device = view.device
    prepare_to_read(view)
    if device is None or device.is_host:
        with _timed(profiling.TO_HOST, view):
            return np.array(view.as_numpy(), order=order)  # type: ignore[call-overload,no-any-return]
    start, end = view.span()
    if end - start > 4 * view.size * view.dtype.itemsize + _SMALL_BYTES:
        view = copy(view, device, view.dtype)
    spanned = spanned_bytes(view)
    memory = np.empty(spanned.shape, np.uint8)
    with _checked(device):
        if view.size:
            queue = device.default_queue()
            make_ready(view, queue, writes=False)
            download(spanned, view_of_numpy(memory), queue)
    return np.asarray(view.over(memory), order=order)  # type: ignore[call-overload,no-any-return]


def prepare_to_read(view: View) -> None:
    """Raises if a capture leaves a device array without values for the host to read."""
    if view.device is None:
        return
    recording.leave(
        "reading a device array's values on the host",
        "Do that after graph.launch(), or stay on the device, as gpukern.numpy's functions do: "
        "write xp.dot for np.dot, xp.sqrt for math.sqrt, xp.maximum for max, xp.where for an if, "
        "and d[i, ...] for the element d[i].",
        [view],
    )
    if isinstance(view.owner, recording.Lease) and not view.owner.is_set:
        raise DeviceError(
            "the array has no values yet: it was made inside gk.capture(), whose work is recorded "
            "and not run. Call graph.launch() first, or make the array before the capture"
        )


def copy(source: View, device: Device, dtype: np.dtype[Any], order: str = "A") -> View:
    result = allocate(device, source.shape, dtype, ordering.order_of_copy(source, order))
    assign(result, source)
    return result


def detached(view: View) -> View:
    """A copy of a device array that has no derivative."""
    assert view.device is not None
    if tracer := recording.tracing():
        return tracer.detached(view)
    result = allocate(view.device, view.shape, view.dtype, ordering.order_of_copy(view, "K"))
    with recording.untracked(view):
        assign(result, view)
    return result


def inspected(view: View) -> NDArray[Any]:
    """As `to_host`, to print the values or to branch on them, which needs no derivative."""
    with recording.untracked(view):
        return to_host(view)


def assign(target: View, source: View) -> None:
    """`target[...] = source` as NumPy does it, with broadcasting, casts and overlap."""
    device = target.device
    assert device is not None
    if not target.writable:
        raise ValueError("assignment destination is read-only")
    source = _without_leading_ones(source, len(target.shape))
    extents = zip(reversed(source.shape), reversed(target.shape), strict=False)
    if len(source.shape) > len(target.shape) or any(own not in (1, to) for own, to in extents):
        raise ValueError(
            f"could not broadcast an array of shape {source.shape} to shape {target.shape}"
        )
    if not target.size:
        return
    if (tracker := recording.tracking()) and tracker.assign(target, source):
        return
    is_recorded = recording.active() is not None
    if recording.capturing():
        source = _recordable(source, target)
    elif isinstance(target.owner, recording.Lease):
        target.owner.is_set = True
    if recording.trackers.cell_contents:
        recording.announce_to_other_threads([(target, True), (source, False)])
    if source.device is device and (is_recorded or not device.is_host):
        if Extent.of(target).meets(Extent.of(source)):
            source = copy(source, device, source.dtype)
        with nullcontext() if is_recorded else _checked(device):
            _launch_copy(target, ordering.broadcast(source, target.shape))
        return
    recording.require_memory((target, source))
    is_reachable = source.device is None or source.device.is_host
    values = source.as_numpy() if is_reachable else to_host(source)
    if device.is_host:
        with _timed(profiling.TO_DEVICE, target):
            target.as_numpy()[...] = values
    elif _can_write_whole(target, values.size):
        _write(target, values)
    else:
        staged = allocate(device, values.shape, target.dtype)
        _write(staged, values)
        assign(target, staged)


def _recordable(source: View, target: View) -> View:
    """A source on the target's device. Host values are cast by NumPy, and kept as they are now."""
    assert target.device is not None
    if source.device is None:
        values = np.empty_like(source.as_numpy(), target.dtype)
        values[...] = source.as_numpy()
        return recording.constant(view_of_numpy(values), target.device)
    if source.device is not target.device:
        places = f"from {devices.label(source.device)} to {devices.label(target.device)}"
        recording.leave(f"a copy {places}", "A graph has one device; copy between its launches.")
    return source


def _timed(direction: str, view: View) -> AbstractContextManager[None]:
    """For a copy that NumPy makes, to or from a device that works in host memory."""
    if view.device is None:
        return nullcontext()
    nbytes = view.size * view.dtype.itemsize
    return profiling.timed(profiling.COPY, direction, view.device, nbytes=nbytes)


def clear(view: View) -> None:
    """Zeroes a whole new array, the gaps in its records too."""
    nbytes = view.size * view.dtype.itemsize
    if type(view.owner) is HostMemory and not (
        recording.capturing() or profiling.active.cell_contents
    ):
        if tracker := recording.tracking():
            tracker.note_use(view, True)
        ctypes.memset(view.address, 0, nbytes)
        return
    word = np.dtype(f"u{math.gcd(nbytes, 4)}")
    words = view._replace(shape=(nbytes // word.itemsize,), strides=(word.itemsize,), dtype=word)
    assign(words, view_of_numpy(np.zeros((), word)))


def _can_write_whole(target: View, given: int) -> bool:
    is_worth_it = given == target.size or target.size * target.dtype.itemsize <= _SMALL_BYTES
    return is_worth_it and target.is_dense() and not _has_gaps(target.dtype)


def _has_gaps(dtype: np.dtype[Any]) -> bool:
    """A gap in a record may hold a field of the array from which this one was selected."""
    fields = [dtype[name] for name in dtype.names or ()]
    return bool(fields) and (
        sum(field.itemsize for field in fields) != dtype.itemsize
        or any(_has_gaps(field.base) for field in fields)
    )


def _write(target: View, values: NDArray[Any]) -> None:
    """Overwrites the whole span of a dense view."""
    assert target.device is not None
    assert target.buffer is not None
    start, end = target.span()
    if (values.dtype, values.shape, values.strides) == (target.dtype, target.shape, target.strides):
        memory = view_of_numpy(values).span_in_host()
    else:
        memory = np.empty(end - start, np.uint8)
        target.over(memory)[...] = values
    with _checked(target.device):
        queue = target.device.default_queue()
        make_ready(target, queue, writes=True)
        write(target.device, target.buffer, start - target.buffer.address, memory, queue)
        queue.synchronize()


@contextmanager
def _checked(device: Device) -> Iterator[None]:
    """For a copy, which raises the failure of an earlier kernel."""
    try:
        yield
        device.check()
    except KernelError as error:
        raise error.with_traceback(None) from None


def _without_leading_ones(view: View, ndim: int) -> View:
    while len(view.shape) > ndim and view.shape[0] == 1:
        view = view._replace(shape=view.shape[1:], strides=view.strides[1:])
    return view


def _launch_copy(target: View, source: View) -> None:
    if target.dtype.names is not None or source.dtype.names is not None:
        if target.dtype.names is None or target.dtype != source.dtype:
            raise TypeError(f"a device cannot cast {source.dtype} to {target.dtype}")
        for name in target.dtype.names:
            select = operator.itemgetter(name)
            _launch_copy(rearranged(target, select), rearranged(source, select))
        return
    if target.dtype == source.dtype:
        if not recording.tracking():
            target, source = _as_bits(target), _as_bits(source)
    elif source.dtype.kind == "c" and target.dtype.kind not in "cb":
        warn("casting complex values to real discards the imaginary part", ComplexWarning)
        source = source._replace(dtype=np.dtype(f"f{source.dtype.itemsize // 2}"))
    shape, strides = ordering.merged_axes(target.shape, [target, source])
    pairs = zip((target, source), strides, strict=True)
    arrays = (Resident(view._replace(shape=shape, strides=steps)) for view, steps in pairs)
    _copy_elements.forall(shape)(*arrays)


def _as_bits(view: View) -> View:
    """Types of one size then share a kernel, which needs no float64 and keeps a NaN's payload."""
    size = view.dtype.itemsize
    if size <= 8 and view.dtype.kind != "c":
        return view._replace(dtype=np.dtype(f"u{size}"))
    part = size // 2
    return view._replace(
        shape=(*view.shape, 2), strides=(*view.strides, part), dtype=np.dtype(f"u{part}")
    )


@kernel(checks=False)
def _copy_elements(target: NDArray[Any], source: NDArray[Any]) -> None:
    index = grid(target.ndim)
    target[index] = source[index]
