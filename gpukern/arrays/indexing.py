"""Reading and writing a device array through an index."""

from __future__ import annotations

import abc
import operator
import sys
from typing import Any

import numpy as np

from gpukern.arrays.arithmetic import fusion
from gpukern.jit import ordering, transfer
from gpukern.jit.foreign import view_of
from gpukern.runtime.views import Resident, View, view_of_numpy


class Indexing(Resident):
    """A basic index gives a view. Masks and index arrays go to `_gather` and `_scatter`."""

    __slots__ = ("_last_read",)
    _last_read: object

    @staticmethod
    @abc.abstractmethod
    def _of_view(view: View) -> Any: ...

    @abc.abstractmethod
    def _gather(self, key: Any) -> Any: ...

    @abc.abstractmethod
    def _scatter(self, key: Any, value: Any) -> None: ...

    def __getitem__(self, key: Any) -> Any:
        if not is_basic(key):
            return self._gather(key)
        self._last_read = access_site(key)
        view, is_element = self._select(key)
        return transfer.to_host(view)[()] if is_element else self._of_view(view)

    def __setitem__(self, key: Any, value: Any) -> None:
        if not is_basic(key):
            self._scatter(key, value)
            return
        source = None if isinstance(value, np.generic | bytes) else view_of(value)
        is_own_row = source and source.shape and source.owner is self._view.owner
        if is_own_row and self._last_read and self._last_read == access_site(key):
            raise TypeError(
                "native code, such as NumPy's shuffle, moves the rows of a DeviceArray as it would "
                "a list's items, which loses some. Shuffle its .numpy(), and assign that to it"
            )
        target, _ = self._select(key)
        if ordering.may_overlap_itself(target):
            fusion().evaluate(operator.setitem, (self, key, value), {})  # NumPy writes it, in order
            return
        transfer.assign(target, source or view_of_numpy(np.asarray(value, target.dtype)))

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
