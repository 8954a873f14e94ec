"""Reading and writing a device array through an index."""

from __future__ import annotations

import abc
import operator
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpukern.arrays.arithmetic import Arithmetic, fusion
from gpukern.arrays.descriptors import Descriptor, Part, address_of, describe, part_of, spelling
from gpukern.jit import ordering, transfer
from gpukern.jit.foreign import view_of
from gpukern.runtime import profiling, recording
from gpukern.runtime.device import recorder
from gpukern.runtime.memory import HostMemory
from gpukern.runtime.views import Resident, View, view_of_numpy


class Indexing(Resident, Arithmetic):
    """A basic index gives a view. Masks and index arrays go to `_gather` and `_scatter`."""

    __slots__ = ("_descriptor", "_host", "_last_read")

    def __init__(self, view: View) -> None:
        self._view = view
        self._descriptor: Descriptor | None = None
        self._host: NDArray[Any] | None = None
        self._last_read: object = None

    def _described(self) -> Descriptor:
        self._descriptor = descriptor = describe(self._view.device, *self._view[2:6])
        return descriptor

    @staticmethod
    @abc.abstractmethod
    def _of_view(view: View, descriptor: Descriptor | None = None) -> Any: ...

    @abc.abstractmethod
    def _gather(self, key: Any) -> Any: ...

    @abc.abstractmethod
    def _scatter(self, key: Any, value: Any) -> None: ...

    def _in_host(self) -> NDArray[Any] | None:
        """The same memory as NumPy's array, if that may be used with nothing else done."""
        if recorder.get() or recording.trackers.cell_contents or profiling.active.cell_contents:
            return None
        if self._host is None and type((view := self._view).owner) is HostMemory and view.writable:
            memory = view.owner.buffer.handle
            offset = view.address - address_of(memory)
            self._host = np.ndarray(view.shape, view.dtype, memory, offset, view.strides)
        return self._host

    def __getitem__(self, key: Any) -> Any:
        if type(key) is int:
            self._last_read = access_site(key)
        if part := self._part(key):
            host = self._host if self._host is not None and not part.is_element else self._in_host()
            if not part.is_element:
                view = self._view_of(part)
                view._host = None if host is None else host[part.key]
                return view
            if host is not None:
                return host[key]
        elif not is_basic(key):
            return self._gather(key)
        view, is_element = self._select(key)
        if not is_element:
            return self._of_view(view)
        if (tracker := recording.tracking()) and tracker.has_derivative(view):
            return self._of_view(view) if view.dtype.names else tracker.element(view)
        return transfer.to_host(view)[()]

    def __setitem__(self, key: Any, value: Any) -> None:
        is_own = self._last_read and isinstance(value, Resident) and value._view.shape
        if is_own and value._view.owner is self._view.owner and self._last_read == access_site(key):
            raise TypeError(
                "native code, such as NumPy's shuffle, moves the rows of a DeviceArray as it would "
                "a list's items, which loses some. Shuffle its .numpy(), and assign that to it"
            )
        if part := self._part(key):
            if self._assign_directly(part, value):
                return
        elif not is_basic(key):
            self._scatter(key, value)
            return
        source = None if isinstance(value, np.generic | bytes) else view_of(value)
        target, _ = self._select(key)
        if ordering.may_overlap_itself(target):
            fusion().evaluate(operator.setitem, (self, key, value), {})  # NumPy writes it, in order
            return
        transfer.assign(target, source or view_of_numpy(np.asarray(value, target.dtype)))

    def _part(self, key: Any) -> Part | None:
        """What a basic index picks of an array of numbers, which is remembered."""
        own, spelt = self._descriptor or self._described(), spelling(key)
        return part_of(own, key, spelt) if own.has_numbers and spelt is not None else None

    def _view_of(self, part: Part) -> Any:
        device, address, _, _, dtype, writable, owner, buffer, producer = self._view
        own = part.descriptor
        address += part.offset
        fields = device, address, own.shape, own.strides, dtype, writable, owner, buffer, producer
        return self._of_view(tuple.__new__(View, fields), own)

    def _assign_directly(self, part: Part, value: Any) -> bool:
        """The short ways to assign a Python number, or an array like the part, if one will do."""
        own, source = part.descriptor, value
        is_array = type(value) is type(self)
        if is_array:
            other = value._descriptor or value._described()
            if (
                other.device is not own.device
                or other.shape != own.shape
                or other.dtype != own.dtype
            ):
                return False
        elif type(value) not in (bool, int, float):
            return False
        if (host := self._in_host()) is not None:
            if (
                is_array
                and (source := value._host) is None
                and (source := value._in_host()) is None
            ):
                return False
            host[part.key] = source
            return True
        assert own.device
        # OpenCL's devices may lack the wider floats, which `transfer` copies as bits.
        is_computed = own.device.ordinal >= 0 or own.dtype.kind in "biu" or own.dtype.char == "f"
        if own.device.is_host or not (is_computed and own.has_numbers and self._is_fused):
            return False
        fusion().evaluate(fusion().assign, (self._view_of(part), value), {})
        return True

    def _select(self, key: Any) -> tuple[View, bool]:
        """The view that an index picks, and whether NumPy would give an element instead."""
        if isinstance(key, str):
            return transfer.rearranged(self._view, operator.itemgetter(key)), False
        parts = [*key] if isinstance(key, tuple) else [key]
        if kinds := [type(part).__name__ for part in parts if not is_basic((part,))]:
            raise IndexError(
                f"this array is indexed by integers, slices, None and ..., not {kinds[0]}; "
                "index its .numpy(), or gather in a kernel"
            )
        is_element = len(parts) == len(self._view.shape) and all(map(_is_integer, parts))
        if not any(part is ... for part in parts):
            parts.append(...)  # so that NumPy gives a view, and reads nothing
        return transfer.rearranged(self._view, operator.itemgetter(tuple(parts))), is_element


def is_basic(key: Any) -> bool:
    """Whether an index is a field's name, or only integers, slices, `None` and `...`."""
    return isinstance(key, str) or all(
        part is None or part is ... or isinstance(part, slice) or _is_integer(part)
        for part in (key if isinstance(key, tuple) else (key,))
    )


def _is_integer(part: Any) -> bool:
    return isinstance(part, int | np.integer) and not isinstance(part, bool)


def access_site(key: Any) -> tuple[int, int, int] | None:
    """For a `__getitem__` or `__setitem__` to call: its integer key, and its caller's instruction.

    Only native code reads and writes one item within one instruction. NumPy's `shuffle` does, to
    swap the items of what it takes for a list, and so overwrites a row that it has only viewed.
    """
    if type(key) is not int:
        return None
    caller = sys._getframe(2)
    return key, id(caller), caller.f_lasti
