"""Makes and views arrays that are either NumPy's or `DeviceArray`s, for fusion and for ufuncs."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpukern.arrays.array import DeviceArray
from gpukern.arrays.descriptors import Descriptor
from gpukern.jit import devices, foreign, transfer
from gpukern.jit.ordering import Order, Shape, dense_strides, order_of_operands
from gpukern.runtime.device import Device, host_bytes, recorder
from gpukern.runtime.memory import lender
from gpukern.runtime.recording import Recorded, Tracer, has_derivative, tracing
from gpukern.runtime.views import Resident, View, view_of_numpy
from gpukern.types import DType, is_number

Array = Any
Change = Callable[[NDArray[Any]], NDArray[Any]]
"""A NumPy function that gives a view, and reads no element."""
WEAK = (int, float, complex)
"""Python's numbers, which adapt to the dtype that they meet."""
_POOLED_BYTES = 1 << 20
"""From this size up, faulting in fresh pages costs as much as a kernel takes to fill them."""


def type_of(operand: Any) -> DType | type:
    """What promotion knows of an operand: its dtype, or its class if that is `WEAK`."""
    if type(operand) in WEAK:
        return type(operand)
    dtype: DType = getattr(operand, "dtype", None) or np.asarray(operand).dtype
    return dtype


def without_recorded(operands: Sequence[Any]) -> Sequence[Any]:
    """The operands with each recorded number as a 0-d array, or as a number if that loses nothing.

    The array has the dtype that the number would take among the others. In a JAX operator, each
    JAX array becomes a device array too.
    """
    if tracer := tracing():
        operands = [_stand_in(tracer, each) if foreign.is_jax(each) else each for each in operands]
    if not any(isinstance(each, Recorded) for each in operands):
        return operands
    plain = [each.value if isinstance(each, Recorded) else each for each in operands]
    dtypes = [getattr(each, "dtype", None) for each in plain]
    numeric = [each for each in dtypes if isinstance(each, np.dtype) and is_number(each)]

    def replaced(number: Recorded) -> Any:
        if not has_derivative(number.cell):
            return number.value
        is_weak = numeric and type(number.value) in WEAK
        dtype = np.result_type(*numeric, number.value) if is_weak else number.cell.dtype
        return DeviceArray(number.cell).astype(dtype, copy=False)

    return [replaced(each) if isinstance(each, Recorded) else each for each in operands]


def is_traced(operand: Any) -> bool:
    """Whether it is an array of JAX's that a JAX operator is using."""
    return bool(tracing()) and foreign.is_jax(operand)


def _stand_in(tracer: Tracer, array: Any) -> Any:
    view = tracer.view_of(array)
    if array.weak_type and not view.shape:
        return Recorded(view.dtype.type(0).item(), view)
    return DeviceArray(view)


def order_of(array: Array) -> Order:
    return order_of_operands(array.shape, (array.shape, array.strides))


def view_of(array: Array) -> View:
    return view_of_numpy(array) if issubclass(type(array), np.ndarray) else array._view


def array_of(view: View) -> Array:
    return DeviceArray(view) if view.device else view.as_numpy()


def allocate(device: Device | None, shape: Shape, dtype: DType, order: Order) -> Array:
    """A dense array on a device, or NumPy's own if there is none."""
    if device is not None:
        return DeviceArray(transfer.allocate(device, shape, dtype, order))
    return np.ndarray(shape, dtype, strides=order and dense_strides(shape, order, dtype.itemsize))


def allocator(descriptor: Descriptor) -> Callable[[], Array]:
    """What makes dense arrays of one kind. Large NumPy arrays take their memory from the pool."""
    device, shape, strides = descriptor.device, descriptor.shape, descriptor.strides
    dtype, nbytes = descriptor.dtype, descriptor.above

    def on_device() -> Array:
        if recorder.get():
            return allocate(device, shape, dtype, descriptor.order)
        memory = take()
        buffer = memory.buffer
        fields = device, buffer.address, shape, strides, dtype, True, memory, buffer, None
        return DeviceArray._of_view(tuple.__new__(View, fields), descriptor)

    def in_pool() -> NDArray[Any]:
        memory = take()
        buffer = host_bytes(memory.buffer.address, nbytes, memory)
        return np.ndarray(shape, dtype, buffer, 0, strides)

    if device is not None:
        devices.note_use(device)
        take = lender(device, nbytes)
        return on_device
    if nbytes >= _POOLED_BYTES and (host := devices.devices_of("cpu")):
        take = lender(host[0], nbytes, exact=True)
        return in_pool
    return functools.partial[Array](np.ndarray, shape, dtype, None, 0, strides)


def changed(array: Array, change: Change) -> Array:
    if type(array) is np.ndarray:
        return change(array)
    return DeviceArray(transfer.rearranged(array._view, change))


def snapshot(array: Array) -> Array:
    return array.copy("K")


def is_cupy(value: Any) -> bool:
    return foreign.is_instance(value, "cupy", "ndarray")


def from_cupy(array: Any) -> DeviceArray:
    return DeviceArray(foreign.view_or_array(array))


def as_cupy(value: Any) -> Any:
    return importlib.import_module("cupy").asarray(value) if isinstance(value, Resident) else value
