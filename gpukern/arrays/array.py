"""`DeviceArray`: a strided array in a device's memory."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gpukern.arrays.arithmetic import Arithmetic
from gpukern.arrays.descriptors import Descriptor
from gpukern.arrays.indexing import Indexing
from gpukern.arrays.mirrors import Mirrors, in_numpy
from gpukern.arrays.nesting import leaves, mapped
from gpukern.arrays.printing import guarded, text_of
from gpukern.errors import PerformanceWarning, warn
from gpukern.jit import devices, ordering, transfer
from gpukern.jit.foreign import export_to, exported_stream, view_or_array
from gpukern.runtime import recording
from gpukern.runtime.device import Device
from gpukern.runtime.views import View, view_of_numpy
from gpukern.types import as_dtype, element_of

_API_VERSIONS = "2021.12", "2022.12", "2023.12", "2024.12"
_warned: set[str] = set()


def namespace() -> ModuleType:
    """`gpukern.numpy`. The import points up, as the standard has an array give its namespace."""
    import gpukern.numpy

    return gpukern.numpy


def _method(name: str) -> Callable[..., Any]:
    def method(self: DeviceArray, /, *args: Any, **kwargs: Any) -> Any:
        if in_numpy.get():  # `np.cumsum(d)` calls this, and gives a host array.
            return getattr(np.asarray(self), name)(*args, **kwargs)
        return getattr(namespace(), name)(self, *args, **kwargs)

    method.__name__ = name
    method.__doc__ = f"As `gpukern.numpy.{name}`. The result stays on the device."
    return method


class DeviceArray(Indexing, Arithmetic):
    """An array on a device, made by `to_device`, `empty`, `zeros` and their like.

    Kernels use it where it is, with no copy. Basic indexing gives views. Masks, index arrays,
    operators, methods and the functions of `gpukern.numpy` give new device arrays, as in NumPy.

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
        super().__init__(view)

    def __repr__(self) -> str:
        return f"<DeviceArray {self.shape} of {self.dtype} on {devices.label(self.device)}>"

    def __str__(self) -> str:
        return text_of(self._view)

    def __format__(self, specification: str) -> str:
        if not self.shape:
            return guarded(format(self._inspected(), specification), self._view)
        return super().__format__(specification)

    def _repr_html_(self) -> str:
        from gpukern.display.tables import array_html

        with recording.untracked(self._view):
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
    def mT(self) -> DeviceArray:
        """A view in which the last two axes have changed places."""
        if self.ndim < 2:
            raise ValueError(f"a matrix transpose needs two axes, and the shape is {self.shape}")
        return self.swapaxes(-1, -2)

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
        if order == "C" and self.strides == (self.dtype.itemsize,):
            return DeviceArray(self._view)
        array = self._turned_to(order)
        is_view = array._view.as_numpy().flags.c_contiguous
        return (array if is_view else array.copy()).reshape(self.size)

    def flatten(self, order: Any = "C") -> DeviceArray:
        """A copy of the elements along one axis."""
        return self._turned_to(order).copy().reshape(self.size)

    def conj(self) -> DeviceArray:
        """The complex conjugates; for a real array, the array itself, as in NumPy."""
        return np.conjugate(self) if self.dtype.kind == "c" else self  # type: ignore[return-value]

    conjugate = conj

    def sort(self, axis: int = -1, kind: str | None = None, *, stable: bool | None = None) -> None:
        """Sorts in place. The sort is always stable, and NaNs come last."""
        self[...] = namespace().sort(self, operator.index(axis))

    argmax, argmin, argsort = map(_method, ("argmax", "argmin", "argsort"))
    cumsum, cumprod, nonzero = map(_method, ("cumsum", "cumprod", "nonzero"))
    dot, trace, diagonal = map(_method, ("dot", "trace", "diagonal"))
    take, repeat, searchsorted = map(_method, ("take", "repeat", "searchsorted"))

    def to_device(self, device: str | Device, /, *, stream: None = None) -> DeviceArray:
        """The array itself if it is on that device, or else a copy there."""
        if stream is not None:
            raise ValueError("to_device takes no stream; work on an array is ordered without one")
        place = devices.device(device)
        if place is self.device:
            return self
        return DeviceArray(transfer.copy(self._view, place, self.dtype))

    def numpy(self) -> NDArray[Any]:
        """A copy in host memory, made once earlier work on the array has finished."""
        if not self._view.shape and (host := self._in_host()) is not None:
            return host.copy()
        return transfer.to_host(self._view)

    def get(self) -> NDArray[Any]:
        """CuPy's name for `numpy`."""
        return self.numpy()

    def item(self) -> Any:
        """The only element, as a Python number."""
        return self.numpy().item()

    def tolist(self) -> Any:
        return self.numpy().tolist()

    def copy(self, order: str = "C") -> DeviceArray:
        """A copy on the same device. `order` is "C", "F", "A" or "K", as in NumPy."""
        return self.astype(self.dtype, order)

    def astype(
        self, dtype: DTypeLike, order: str = "K", casting: Any = "unsafe", *, copy: bool = True
    ) -> DeviceArray:
        """A copy with another element type, by default with its axes in the same order.

        With `copy=False` it is the array itself, if that has the type and the order already.
        """
        if casting != "unsafe" and not np.can_cast(self.dtype, as_dtype(dtype), casting):
            raise TypeError(
                f"cannot cast {self.dtype} to {as_dtype(dtype)} according to the rule {casting!r}"
            )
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
        if isinstance(value, DeviceArray | recording.Recorded):
            transfer.assign(self._view, view_or_array(value))
            return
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
        if self.ndim == 1 and not recording.has_derivative(self._view):
            return iter(self.numpy())
        return map(self.__getitem__, range(len(self)))

    def __bool__(self) -> bool:
        return bool(self._inspected())

    def __int__(self) -> int:
        return int(self._inspected())

    def __float__(self) -> float:
        return float(self.numpy())

    def __complex__(self) -> complex:
        return complex(self.numpy())

    def __round__(self, ndigits: int | None = None) -> Any:
        """Of a 0-d array, which stands where NumPy has a scalar. The result is on the host."""
        if self.shape:
            raise TypeError(f"round takes one number, not the shape {self.shape}; use .round()")
        number: Any = self.numpy()[()]
        return round(number, ndigits)

    def __index__(self) -> int:
        if self.shape or self.dtype.kind not in "iu":
            raise TypeError("only integer scalar arrays can be converted to a scalar index")
        return int(self)

    def __matmul__(self, other: Any) -> Any:
        if type(self) is type(other) is DeviceArray and len(self.shape + other.shape) > 2:
            return namespace().matmul(self, other)  # There is nothing to fuse, so no need to trace.
        return Arithmetic.__matmul__(self, other)

    def __array_namespace__(self, /, *, api_version: str | None = None) -> ModuleType:
        if api_version not in (None, *_API_VERSIONS):
            raise ValueError(f"api_version must be one of {_API_VERSIONS}, not {api_version!r}")
        return namespace()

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
        if mirrors.has_been_used:
            prefix = "linalg." if "linalg" in (function.__module__ or "") else ""
            warn_of_host_call(prefix + function.__name__, self.device, is_fused=False)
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
    def _of_view(view: View, descriptor: Descriptor | None = None) -> DeviceArray:
        array = object.__new__(DeviceArray)  # Its `__init__` would double the time.
        array._view, array._descriptor, array._host, array._last_read = view, descriptor, None, None
        return array

    def _inspected(self) -> NDArray[Any]:
        return transfer.inspected(self._view) if recording.tracking() else self.numpy()

    def _gather(self, key: Any) -> Any:
        return namespace().indexing.gather(self, key)

    def _scatter(self, key: Any, value: Any) -> None:
        namespace().indexing.scatter(self, key, value)

    def _turned_to(self, order: Any) -> DeviceArray:
        """A view whose C order is what NumPy's `order` means for this array."""
        if order in ("K", "k"):
            axes = ordering.order_of_operands(self.shape, (self.shape, self.strides))
        else:
            axes = ordering.order_of_copy(self._view, order or "C")
        return self.transpose(axes) if axes else self

    def _viewed(self, change: Callable[[NDArray[Any]], NDArray[Any]]) -> DeviceArray:
        return DeviceArray(transfer.rearranged(self._view, change))


def warn_of_host_call(name: str, device: Device, is_fused: bool) -> None:
    """Warns, once for each function, that NumPy has had a GPU's arrays copied to the host."""
    if not device.is_gpu or name in _warned:
        return
    module, _, short = name.rpartition(".")
    if is_fused:
        remedy = "nothing on the device does this with these arguments"
    elif short in (namespace().linalg if module else namespace()).__all__:
        remedy = f"xp.{name} stays on the device, after `import gpukern.numpy as xp`"
    else:
        return
    _warned.add(name)
    warn(f"NumPy's {name} runs on a copy in host memory; {remedy}", PerformanceWarning)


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
