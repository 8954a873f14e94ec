"""Shows device arrays to NumPy as arrays of its own, and carries its writes and views back."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpukern.jit import ordering, transfer
from gpukern.runtime import recording
from gpukern.runtime.device import host_bytes
from gpukern.runtime.views import Resident, View, view_of_numpy
from gpukern.types import is_number


class Mirror:
    """A device array in host memory, with the same strides: its own memory, or else a copy."""

    def __init__(self, view: View, is_snapshot: bool) -> None:
        transfer.prepare_to_read(view)
        recording.announce_write(view)
        self.view, self.extent = view, ordering.Extent.of(view)
        self.is_snapshot = is_snapshot
        """Whether it is a copy that keeps its values when the array changes. A write ends that."""
        self.is_copy = is_snapshot or not (view.device is None or view.device.is_host)
        self._lent: Callable[[], NDArray[np.uint8] | None] = lambda: None
        """Refers weakly to the base of the arrays that `array` has given."""
        if not self.is_copy:
            self._bytes = view.span_in_host()
            return
        start, end = view.span()
        has_gaps = is_number(view.dtype) and end - start > view.size * view.dtype.itemsize
        self._copied = view if has_gaps else transfer.spanned_bytes(view)
        self._bytes = np.empty(end - start, np.uint8)
        self.refresh()

    @property
    def is_in_use(self) -> bool:
        """Whether an array that `array` gave, or a view of one, is still alive."""
        return self._lent() is not None

    def array(self) -> NDArray[Any]:
        if (base := self._lent()) is None:
            base = host_bytes(self._bytes.ctypes.data, self._bytes.size, self._bytes)
            self._lent = weakref.ref(base)
        array = self.view.over(base)
        array.flags.writeable = self.view.writable
        return array

    def refresh(self) -> None:
        """Overwrites the copy with what the device has."""
        self._copied.over(self._bytes)[...] = transfer.to_host(self._copied)
        self._before = self._contents()

    def is_edited(self) -> bool:
        return self.is_copy and self._contents() != self._before

    def is_stale(self) -> bool:
        return self.is_copy and transfer.to_host(self._copied).tobytes() != self._before

    def write_back(self) -> None:
        if self.is_edited():
            transfer.assign(self.view, view_of_numpy(self.view.over(self._bytes)))
            self._before, self.is_snapshot = self._contents(), False

    def part_for(self, result: NDArray[Any]) -> View | None:
        """The part of the device array that a result is a view of, if it is one."""
        if not np.may_share_memory(result, self._bytes):
            return None
        own, view = view_of_numpy(result), self.view
        address = view.span()[0] + own.address - self._bytes.ctypes.data
        layout = own.shape, own.strides, own.dtype, view.writable and own.writable
        return View(view.device, address, *layout, view.owner, view.buffer, view.producer)

    def _contents(self) -> bytes:
        return self._copied.over(self._bytes).tobytes()


class Mirrors:
    """The mirrors of one call, which are kept in step with the device for as long as it runs."""

    def __init__(self) -> None:
        self._mirrors: list[Mirror] = []
        self.has_been_used = False

    def of(self, view: View, snapshot: bool = False) -> Mirror:
        """A mirror that has the array's present values: an earlier one, if that will do."""
        self.has_been_used = True
        wanted = ordering.identity_of(view), view.writable
        for mirror in reversed(self._mirrors):
            if (ordering.identity_of(mirror.view), mirror.view.writable) != wanted:
                continue
            if not mirror.is_snapshot:
                if mirror.is_copy and not mirror.is_edited():
                    mirror.refresh()
                return mirror
            if snapshot and not mirror.is_stale():
                return mirror
            break
        self._mirrors.append(mirror := Mirror(view, snapshot))
        return mirror

    def part_for(self, result: Any) -> View | None:
        """The device memory that a result is a view of, if it is a plain array and there is any."""
        mirrors = self._mirrors if type(result) is np.ndarray else ()
        parts = (each.part_for(result) for each in mirrors if not each.is_snapshot)
        return next(filter(None, parts), None)

    def write_back(self, arrays: Iterable[Any] | None = None) -> None:
        """Carries writes in host memory to these arrays, or to all, and forgets unused mirrors."""
        if not self._mirrors:
            return
        due = self._mirrors if arrays is None else self._meeting(arrays)
        due = [*due, *(each for each in self._mirrors if not each.is_in_use and each not in due)]
        self._mirrors = [each for each in self._mirrors if each.is_in_use]
        for mirror in filter(Mirror.is_edited, due):
            if mirror.is_stale() or any(_would_differ(mirror, other) for other in self._mirrors):
                self.clear()
                raise ValueError(
                    "a host copy of a device array, as from np.asarray(x) or x.flat, was written "
                    "after the array changed, or beside a copy of an overlapping view. Write to x "
                    "itself, or to np.array(x) if x is to stay as it is"
                )
            mirror.write_back()

    def refresh(self, arrays: Iterable[Any]) -> None:
        """Brings mirrors up to date, after these arrays may have been written on the device."""
        for mirror in self._meeting(arrays) if self._mirrors else ():
            if mirror.is_copy and mirror.is_in_use and not mirror.is_snapshot:
                mirror.refresh()

    def clear(self) -> None:
        self._mirrors = []

    def _meeting(self, arrays: Iterable[Any]) -> list[Mirror]:
        extents = [ordering.Extent.of(x._view) for x in arrays if isinstance(x, Resident)]
        return [each for each in self._mirrors if any(map(each.extent.meets, extents))]


def _would_differ(written: Mirror, other: Mirror) -> bool:
    """Whether a write to one mirror ought to have shown in another."""
    if other is written or not other.is_copy or not written.extent.meets(other.extent):
        return False
    if other.is_snapshot and (not written.is_snapshot or other.is_stale()):
        return False
    return np.shares_memory(written.view.as_numpy(), other.view.as_numpy())  # It reads no element.


in_numpy: ContextVar[Mirrors | None] = ContextVar("in_numpy", default=None)
"""Is set while one of NumPy's functions runs its own code on device arrays."""
