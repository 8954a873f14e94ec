"""`DeviceArray`: a strided array in a device's memory."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NoReturn, cast

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gpukern.arrays.arithmetic import Arithmetic
from gpukern.arrays.indexing import Indexing
from gpukern.arrays.mirrors import Mirrors, in_numpy
from gpukern.arrays.nesting import leaves, mapped
from gpukern.jit import devices, ordering, transfer
from gpukern.jit.foreign import export_to, exported_stream
from gpukern.runtime.device import Device
from gpukern.runtime.views import View, view_of_numpy
from gpukern.types import as_dtype, element_of


class DeviceArray(Indexing, Arithmetic):
    """An array on a device, made by `to_device`, `empty`, `zeros` and their like.

    Kernels use it where it is, with no copy. Basic indexing gives views, and operators,
    ufuncs and reductions give new device arrays, as in NumPy.

    >>> import numpy as np, gpukern as gk
    >>> d = gk.to_device(np.arange(6).reshape(2, 3))
    >>> d[:, 1] = -1
    >>> d.T[1:].numpy().tolist()
    [[-1, -1], [2, 5]]
    """

    __slots__ = ("__weakref__",)

    def __init__(self, view: View) -> None:
        if not isinstance(view, View):
            raise TypeError("make a DeviceArray with gk.to_device, gk.empty or gk.zeros")
        self._view = view
        self._last_read = None

    def __repr__(self) -> str:
        return f"<DeviceArray {self.shape} of {self.dtype} on {devices.label(self.device)}>"

    def _repr_html_(self) -> str:
        from gpukern.display.tables import array_html

        return array_html(self, devices.label(self.device))

    @property
    def device(self) -> Device:
        assert self._view.device is not None
        return self._view.device

    @property
    def shape(self) -> tuple[int, ...]:
        return self._view.shape

    @property
    def strides(self) -> tuple[int, ...]:
        """In bytes."""
        return self._view.strides

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._view.dtype

    @property
    def T(self) -> DeviceArray:
        return DeviceArray(self._view._replace(shape=self.shape[::-1], strides=self.strides[::-1]))

    @property
    def real(self) -> DeviceArray:
        return self._viewed(np.real)

    @real.setter
    def real(self, value: Any) -> None:
        self.real[...] = value

    @property
    def imag(self) -> DeviceArray:
        """A view; for a real array, zeros that are read-only, as in NumPy."""
        if self.dtype.kind == "c":
            return self._viewed(np.imag)
        zero = transfer.copy(view_of_numpy(np.zeros((), self.dtype)), self.device, self.dtype)
        return DeviceArray(zero)._viewed(lambda a: np.broadcast_to(a, self.shape))

    @imag.setter
    def imag(self, value: Any) -> None:
        self.imag[...] = value

    def transpose(self, *axes: Any) -> DeviceArray:
        return self._viewed(lambda a: a.transpose(*axes))

    def swapaxes(self, axis1: int, axis2: int) -> DeviceArray:
        return self._viewed(lambda a: a.swapaxes(axis1, axis2))

    def squeeze(self, axis: Any = None) -> DeviceArray:
        return self._viewed(lambda a: a.squeeze(axis))

    def view(self, dtype: DTypeLike | None = None) -> DeviceArray:
        """The same bytes as elements of another type."""
        element = self.dtype if dtype is None else as_dtype(dtype)
        element_of(element)  # refuses what a device cannot hold
        return self._viewed(lambda a: a.view(element))

    def ravel(self, order: Any = "C") -> DeviceArray:
        """The elements along one axis: a view where NumPy gives one, else a copy."""
        if order != "C":
            return cast("DeviceArray", np.ravel(self, order))
        is_view = self._view.as_numpy().flags.c_contiguous
        return (self if is_view else self.copy()).reshape(self.size)

    def numpy(self) -> NDArray[Any]:
        """A copy in host memory, made once earlier work on the array has finished."""
        return transfer.to_host(self._view)

    def item(self) -> Any:
        """The only element, as a Python number."""
        return self.numpy().item()

    def tolist(self) -> Any:
        return self.numpy().tolist()

    def copy(self, order: str = "C") -> DeviceArray:
        """A copy on the same device. `order` is "C", "F", "A" or "K", as in NumPy."""
        return self.astype(self.dtype, order)

    def astype(self, dtype: DTypeLike, order: str = "K", *, copy: bool = True) -> DeviceArray:
        """A copy with another element type, by default with its axes in the same order.

        With `copy=False` it is the array itself, if that has the type and the order already.
        """
        if not copy and as_dtype(dtype) == self.dtype:
            flags = self._view.as_numpy().flags
            is_ordered = {"K": True, "C": flags.c_contiguous, "F": flags.f_contiguous}
            if (is_ordered | {"A": flags.forc}).get(order.upper()):
                return self
        return DeviceArray(transfer.copy(self._view, self.device, as_dtype(dtype), order))

    def fill(self, value: Any) -> None:
        """Sets every element to one value."""
        if isinstance(value, DeviceArray) and value.ndim:
            raise ValueError(f"fill takes one value, not an array of shape {value.shape}")
        element = np.empty((), self.dtype)
        element[()] = value
        transfer.assign(self._view, view_of_numpy(element))

    def reshape(self, *shape: Any, order: str = "C") -> DeviceArray:
        """The elements in another shape: a view where NumPy gives one, else a copy."""
        # An array without bytes finds the missing extent, and raises NumPy's errors.
        extents = np.empty(self.shape, np.dtype([])).reshape(*shape, order=order).shape  # type: ignore[call-overload]
        view = self._view
        if order in ("F", "f") or (order in ("A", "a") and ordering.is_fortran(view)):
            return self.T.reshape(extents[::-1]).T
        try:
            return self._viewed(lambda a: a.reshape(extents, copy=False))
        except ValueError:
            return self.copy().reshape(extents)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.numpy()) if self.ndim == 1 else map(self.__getitem__, range(len(self)))

    def __bool__(self) -> bool:
        return bool(self.numpy())

    def __int__(self) -> int:
        return int(self.numpy())

    def __float__(self) -> float:
        return float(self.numpy())

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if not copy and (mirrors := in_numpy.get()):
            return np.asarray(mirrors.of(self._view).array(), dtype, copy=copy)
        if copy is False:
            raise ValueError("a DeviceArray becomes a NumPy array only by a copy")
        return np.asarray(self.numpy(), dtype)

    def __deepcopy__(self, memo: object = None) -> DeviceArray:
        return self.copy("K")

    __copy__ = __deepcopy__

    def __reduce__(self) -> tuple[Any, ...]:
        """It is unpickled on the receiver's own device of the same target."""
        return _restore, (self.numpy(), self.device.target)

    def __dlpack_device__(self) -> tuple[int, int]:
        from gpukern.runtime.dlpack import DeviceType

        device = self.device
        if device.is_host:
            return DeviceType.CPU.value, 0
        if device.ordinal < 0:
            raise BufferError(f"{devices.label(device)} cannot share memory; use .numpy()")
        kind = DeviceType.CUDA if device.target == "ptx" else DeviceType.ROCM
        return kind.value, device.ordinal

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        from gpukern.runtime.dlpack import DeviceType, export_view

        if dl_device == (DeviceType.CPU, 0) and not self.device.is_host and copy is not False:
            return export_view(view_of_numpy(self.numpy()), DeviceType.CPU, 0, max_version)
        place, ordinal = self.__dlpack_device__()
        if dl_device not in (None, (place, ordinal)):
            raise BufferError(f"{self!r} cannot be exported to DLPack device {dl_device}")
        exported = self.copy("K") if copy else self
        if not self.device.is_host:
            export_to(exported._view, stream)
        return export_view(exported._view, DeviceType(place), ordinal, max_version)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if self.device.ordinal < 0:
            raise AttributeError("only arrays on 'ptx' and 'amdgpu' have __cuda_array_interface__")
        return {
            "version": 3,
            "shape": self.shape,
            "strides": self.strides,
            "typestr": self.dtype.str,
            "descr": self.dtype.descr,
            "data": (self._view.address if self.size else 0, not self._view.writable),
            "stream": exported_stream(self._view),
        }

    def _call_numpy(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """The function gets mirrors where it converts arrays, so its views and writes are known."""
        if in_numpy.get():  # The caller is NumPy's code too, and expects arrays of its own.
            return function(*args, **kwargs)
        token = in_numpy.set(mirrors := Mirrors())
        try:
            result = function(*args, **kwargs)
        finally:
            in_numpy.reset(token)
        mirrors.write_back()
        owners = {id(x._view.owner) for x in leaves((args, kwargs)) if isinstance(x, DeviceArray)}

        def detached(value: Any) -> Any:
            """NumPy's view of a device array becomes a read-only copy, so that no write is lost."""
            part = mirrors.part_for(value)
            if part and id(part.owner) in owners:
                value = value.copy("K")
                value.flags.writeable = False
            return value

        return mapped(detached, result)

    @staticmethod
    def _of_view(view: View) -> DeviceArray:
        return DeviceArray(view)

    def _gather(self, key: Any) -> Any:
        self._select(key)

    def _scatter(self, key: Any, value: Any) -> None:
        self._select(key)

    def _viewed(self, change: Callable[[NDArray[Any]], NDArray[Any]]) -> DeviceArray:
        return DeviceArray(transfer.rearranged(self._view, change))


def absent(name: str) -> Any:
    """A property that explains an attribute which only NumPy's arrays have."""

    def explain(self: DeviceArray) -> NoReturn:
        raise AttributeError(
            f"a {type(self).__name__} has no attribute {name!r}. Use d.numpy().{name}, on a copy "
            "in host memory; d[...] = copy brings changes back"
        )

    return property(explain)


# A `__getattr__` would slow the reading of every attribute, which launches do.
for _name in set(dir(np.ndarray)) - set(dir(DeviceArray)):
    if not _name.startswith("_"):
        setattr(DeviceArray, _name, absent(_name))


def _restore(values: NDArray[Any], target: str) -> DeviceArray:
    return DeviceArray(transfer.copy(view_of_numpy(values), devices.device(target), values.dtype))
