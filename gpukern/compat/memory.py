"""Numba's device arrays, and the functions that make arrays on the device and on the host."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpukern.arrays.array import DeviceArray, absent
from gpukern.arrays.indexing import access_site
from gpukern.compat.signatures import dtype_of
from gpukern.compat.streams import check_stream, in_turn
from gpukern.jit import devices, transfer
from gpukern.jit.foreign import view_of, view_or_array
from gpukern.runtime import tensors
from gpukern.runtime.device import host_bytes
from gpukern.runtime.views import View

Shape = int | Sequence[int]


class DeviceNDArray(DeviceArray):
    """A `gk.DeviceArray` with Numba's methods.

    >>> from gpukern.compat import cuda
    >>> cuda.to_device([[1, 2], [3, 4]])[:, 1].copy_to_host().tolist()
    [2, 4]
    """

    __slots__ = ("stream",)
    __cuda_ndarray__ = True

    # Numba's arrays compare by identity, and programs keep them in sets and test them with `in`.
    __eq__, __ne__ = object.__eq__, object.__ne__
    __hash__ = object.__hash__
    # Numba's have none of these, so NumPy's functions of the same names give host arrays.
    real, imag, swapaxes = map(absent, ("real", "imag", "swapaxes"))
    argmax, argmin, argsort, sort = map(absent, ("argmax", "argmin", "argsort", "sort"))
    cumsum, cumprod, nonzero = map(absent, ("cumsum", "cumprod", "nonzero"))
    dot, trace, diagonal, flatten = map(absent, ("dot", "trace", "diagonal", "flatten"))
    take, repeat, searchsorted = map(absent, ("take", "repeat", "searchsorted"))
    conj, conjugate, mT, to_device = map(absent, ("conj", "conjugate", "mT", "to_device"))
    __array_namespace__ = absent("__array_namespace__")

    def __str__(self) -> str:
        return repr(self)

    def __format__(self, specification: str) -> str:
        return object.__format__(self, specification)

    def __init__(self, shape: Any, strides: Any = None, dtype: Any = None, stream: Any = 0) -> None:
        """Allocates, or takes over a `View` that is given for the shape."""
        check_stream(stream)
        is_view = isinstance(shape, View)
        super().__init__(shape if is_view else device_array(shape, dtype, strides)._view)
        self.stream = stream

    def __bool__(self) -> bool:
        """As for any container."""
        return not self.shape or self.shape[0] > 0

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        """NumPy's own code, which calls a method of the same name or else copies to the host."""
        return function._implementation(*args, **kwargs)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if any(isinstance(each, DeviceNDArray) for each in kwargs.get("out", ())):
            return NotImplemented
        on_host = (each.numpy() if isinstance(each, DeviceNDArray) else each for each in inputs)
        return getattr(ufunc, method)(*on_host, **kwargs)

    @property
    def flags(self) -> dict[str, bool]:
        flags = self._view.as_numpy().flags
        return {"C_CONTIGUOUS": flags.c_contiguous, "F_CONTIGUOUS": flags.f_contiguous}

    @property
    def alloc_size(self) -> int:
        start, end = self._view.span()
        return end - start

    @property
    def T(self) -> DeviceNDArray:
        return self.transpose()

    def is_c_contiguous(self) -> bool:
        return self.flags["C_CONTIGUOUS"]

    def is_f_contiguous(self) -> bool:
        return self.flags["F_CONTIGUOUS"]

    def copy_to_host(self, ary: Any = None, stream: Any = 0) -> Any:
        with in_turn(stream):
            copy = self.numpy()
        if ary is None:
            return copy[()] if self.dtype.names and not self.shape else copy
        target = as_host_array(ary)
        _require_alike(self, target)
        target[...] = copy.reshape(target.shape)
        return ary

    def copy_to_device(self, ary: Any, stream: Any = 0) -> None:
        check_stream(stream)
        source = ary if isinstance(ary, DeviceArray) else as_host_array(ary)
        if source.size:
            _require_alike(self, source)
            self.setitem(..., source.reshape(self.shape), stream)

    def bind(self, stream: Any = 0) -> DeviceNDArray:
        return DeviceNDArray(self._view, stream=stream)

    def transpose(self, axes: Sequence[int] | None = None) -> DeviceNDArray:
        """A copy, as in Numba, unless the axes stay where they are."""
        if axes and tuple(axes) == tuple(range(self.ndim)):
            return self
        turned = self._rearranged(lambda a: a.transpose(axes))
        result = device_array(turned.shape, self.dtype)
        result[...] = turned
        return result

    def reshape(self, *shape: Any, order: Any = "C") -> DeviceNDArray:
        extents = np.empty(self.shape, np.dtype([])).reshape(*shape, order=order).shape
        try:
            return self._rearranged(lambda a: a.reshape(extents, order=order, copy=False))
        except ValueError:
            raise NotImplementedError("operation requires copying") from None

    def ravel(self, order: str = "C", stream: Any = 0) -> DeviceNDArray:
        return self.reshape(self.size, order=order)

    def squeeze(self, axis: Any = None, stream: Any = 0) -> DeviceNDArray:
        return self._rearranged(lambda a: a.squeeze(axis))

    def view(self, dtype: Any) -> DeviceNDArray:  # type: ignore[override]
        return self._rearranged(lambda a: a.view(dtype_of(dtype)))

    def split(self, section: int, stream: Any = 0) -> Iterator[DeviceNDArray]:
        """Views of `section` elements each."""
        if self.ndim != 1:
            raise ValueError("only support 1d array")
        return (self[start : start + section] for start in range(0, self.size, section))

    def getitem(self, key: Any, stream: Any = 0) -> Any:
        with in_turn(stream):
            return self[key]

    def setitem(self, key: Any, value: Any, stream: Any = 0) -> None:
        with in_turn(stream):
            self[key] = value

    def __getitem__(self, key: Any) -> Any:
        self._last_read = access_site(key)
        view, is_element = self._select(key)
        is_field = isinstance(key, str) and not view.shape
        # An element with fields stays on the device, so that `a[i]["x"] = 1` changes the array.
        if (is_element or is_field) and not view.dtype.names:
            return transfer.to_host(view)[()]
        return DeviceNDArray(view)

    def __reduce__(self) -> tuple[Any, ...]:
        return to_device, (self.numpy(),)

    def _scatter(self, key: Any, value: Any) -> None:
        self._select(key)  # It refuses masks and index arrays, as Numba does.

    def _rearranged(self, change: Callable[[NDArray[Any]], NDArray[Any]]) -> DeviceNDArray:
        return DeviceNDArray(transfer.rearranged(self._view, change))


def as_host_array(value: Any) -> NDArray[Any]:
    """A record becomes an array over its own bytes, so that stores reach its array."""
    if isinstance(value, np.void):
        memory = np.frombuffer(value.data, np.uint8)
        if value.flags.writeable:  # whatever its buffer says
            memory = host_bytes(memory.ctypes.data, memory.size, value)
        return np.ndarray((), value.dtype, memory.data)
    return np.asarray(value)


def _require_alike(first: Any, second: Any) -> None:
    if first.dtype != second.dtype:
        raise TypeError(f"incompatible dtype: {first.dtype} vs. {second.dtype}")
    if [n for n in first.shape if n != 1] != [n for n in second.shape if n != 1]:
        raise ValueError(f"incompatible shape: {first.shape} vs. {second.shape}")


def _shape(shape: Any) -> tuple[int, ...]:
    extents = tuple(shape) if np.ndim(shape) else (shape,)
    if not all(isinstance(extent, int | np.integer) for extent in extents):
        raise TypeError(f"all elements of shape must be integers, not {shape!r}")
    return tuple(np.empty(extents, np.dtype([])).shape)


def to_device(obj: Any, stream: Any = 0, copy: bool = True, to: Any = None) -> Any:
    """A device array with the contents of `obj`. One that is on a device already is not copied."""
    check_stream(stream)
    source = view_or_array(obj)
    if to is not None:
        if copy:
            to.copy_to_device(obj, stream)
        return to
    if isinstance(obj, DeviceArray) or source.device is not None:
        return as_cuda_array(obj)
    result = device_array_like(obj, stream)
    if copy:
        with in_turn(stream):
            transfer.assign(result._view, source)
    return result


def device_array(
    shape: Shape,
    dtype: Any = np.float64,
    strides: Sequence[int] | None = None,
    order: str = "C",
    stream: Any = 0,
) -> DeviceNDArray:
    """A device array whose elements are not set."""
    check_stream(stream)
    if order not in ("C", "F"):
        raise ValueError("order must be either 'C' or 'F'")
    extents, element, device = _shape(shape), dtype_of(dtype), devices.device()
    if strides is None:
        axes = tuple(reversed(range(len(extents)))) if order == "F" else None
        return DeviceNDArray(transfer.allocate(device, extents, element, axes), stream=stream)
    wanted = View(None, 0, extents, tuple(strides), element, True, None)
    start, end = wanted.span()
    memory = transfer.allocate(device, (end - start,), np.dtype(np.uint8))
    placed = memory._replace(address=memory.address - start, shape=extents, strides=wanted.strides)
    return DeviceNDArray(placed._replace(dtype=element), stream=stream)


def device_array_like(ary: Any, stream: Any = 0) -> DeviceNDArray:
    model = view_or_array(ary)
    return device_array(model.shape, model.dtype, None, _order(model), stream)


def _order(model: View) -> str:
    strides = [s for extent, s in zip(model.shape, model.strides, strict=True) if extent > 1 and s]
    return "F" if len(strides) > 1 and strides == sorted(map(abs, strides)) else "C"


def pinned_array(
    shape: Shape, dtype: Any = np.float64, strides: Any = None, order: Any = "C", *_: Any, **__: Any
) -> NDArray[Any]:
    """A NumPy array. Any serves as pinned, mapped or managed memory: kernels take it as it is."""
    array = np.zeros(_shape(shape), dtype_of(dtype), order)
    if strides is None:
        return array
    return np.ndarray(array.shape, array.dtype, array.ravel("K").data, 0, strides)


def pinned_array_like(ary: Any, *_: Any, **__: Any) -> NDArray[Any]:
    model = view_or_array(ary)
    return pinned_array(model.shape, model.dtype, None, _order(model))


@contextlib.contextmanager
def pinned(*arylist: Any) -> Iterator[None]:
    yield


@contextlib.contextmanager
def mapped(*arylist: Any, stream: Any = 0) -> Iterator[Any]:
    """The arrays themselves, which kernels update in place."""
    yield arylist[0] if len(arylist) == 1 else list(arylist)


def is_cuda_array(obj: object) -> bool:
    return isinstance(obj, DeviceArray) or hasattr(obj, "__cuda_array_interface__")


def as_cuda_array(obj: Any, sync: bool = True) -> DeviceNDArray:
    """Another library's device array as one of these, over the same memory.

    Where the device is the CPU itself, a tensor on the CPU counts as one.
    """
    if isinstance(obj, DeviceNDArray):
        return obj
    view = view_of(obj)
    if view is not None and view.device is None and tensors.is_tensor(obj):
        view = _on_current_device(view)
    if view is None or view.device is None:
        raise TypeError("*obj* doesn't implement the cuda array interface.")
    if view.producer is not None:
        view.producer.synchronize()
    return DeviceNDArray(view)


def _on_current_device(view: View) -> View:
    device, (start, end) = devices.device(), view.span()
    buffer = None if device.is_gpu else device.borrow(host_bytes(start, end - start, view.owner))
    if buffer is None:
        raise TypeError(
            f"the tensor is on the CPU, and {devices.label(device)} cannot share its memory; "
            "pass the tensor itself to the kernel, or copy it with cuda.to_device()"
        )
    devices.note_use(device)
    return view._replace(
        device=device, address=buffer.address + view.address - start, buffer=buffer
    )


@dataclass(frozen=True)
class _Exported:
    __cuda_array_interface__: dict[str, Any]
    owner: object


def from_cuda_array_interface(
    desc: dict[str, Any], owner: object = None, sync: bool = True
) -> DeviceNDArray:
    """An array over the GPU memory that `desc` describes, which keeps `owner` alive."""
    return as_cuda_array(_Exported(desc, owner), sync)


@dataclass(frozen=True)
class ArgumentHint:
    """Says which way a host array is copied. Only arrays that a kernel writes come back anyway."""

    value: Any

    def for_launch(self) -> Any:
        return self.value


class In(ArgumentHint):
    def for_launch(self) -> Any:
        return to_device(self.value)


class Out(ArgumentHint):
    pass


class InOut(ArgumentHint):
    pass
