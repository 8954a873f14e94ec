"""NumPy's order of numbers, as the order of signed integers.

Sorts and searches move a number's bits and never compute with it. So they keep the payload of a
NaN and the sign of a zero, and need no float64 on the device.
"""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpukern.arrays import DeviceArray
from gpukern.jit import transfer
from gpukern.language import func
from gpukern.runtime import recording
from gpukern.types import DType, Record, element_of

Array = NDArray[Any]
"""An array as a kernel sees it."""


class Order(NamedTuple):
    """Maps the bits of a real number, read as a signed integer, to its *key*."""

    flip: Any
    """The bits to invert: the top one for unsigned numbers, and all of them to descend."""
    infinity: Any
    """The bits of infinity, or `None` for integers."""

    @func
    def key(self, bits: Any) -> Any:
        """An int32 or int64. Both zeros have one key, and all NaNs have the key after infinity."""
        key = self.flip.dtype.type(bits)
        if self.infinity is not None:
            magnitude = key & np.iinfo(bits.dtype).max
            # Without a conditional, of which LLVM would make a branch that is mispredicted.
            sign = (key & (magnitude - self.infinity - 1)) >> (8 * key.itemsize - 1)
            key = (min(magnitude, self.infinity + 1) ^ sign) - sign
        return key ^ self.flip

    @func
    def is_reversible(self, low: Any, high: Any) -> Any:
        """Whether only one pattern of bits has each key in a range."""
        if self.infinity is None:
            return True
        zero, nan = self.flip, (self.infinity + 1) ^ self.flip
        return not (low <= zero <= high or low <= nan <= high)

    @func
    def bits(self, key: Any, dtype: Any) -> Any:
        """The reverse of `key`."""
        key ^= self.flip
        if self.infinity is not None and key < 0:
            key = -key | np.iinfo(dtype).min
        return dtype.type(key)

    @func
    def keys(self, bits: Array, i: Any) -> Any:
        """The key of an element of `signed_bits`, or for a complex number its two keys."""
        if bits.ndim == 1:
            return self.key(bits[i])
        real, imaginary = self.key(bits[i, 0]), self.key(bits[i, 1])
        # After all other numbers come x+NaNj, and then NaN+yj.
        if self._is_nan(bits[i, 0]):
            return (self.infinity + 2) ^ self.flip, imaginary
        return (imaginary, real) if self._is_nan(bits[i, 1]) else (real, imaginary)

    @func
    def has_nan(self, bits: Array, i: Any) -> Any:
        if bits.ndim == 1:
            return self._is_nan(bits[i])
        return self._is_nan(bits[i, 0]) | self._is_nan(bits[i, 1])

    @func
    def _is_nan(self, bits: Any) -> Any:
        return self.infinity is not None and bits & np.iinfo(bits.dtype).max > self.infinity


class Items(NamedTuple):
    """The bits that a sort moves, and where in its row each came from, if that is wanted."""

    bits: Any
    positions: Any
    """An array or `None`; or, for items that have not moved yet, the position of the first."""

    @func
    def part(self, start: int, end: int | None = None) -> Items:
        if self.positions is None:
            return Items(self.bits[start:end], None)
        if isinstance(self.positions, int):
            return Items(self.bits[start:end], self.positions + start)
        return Items(self.bits[start:end], self.positions[start:end])

    @func
    def set(self, place: Any, source: Items, i: int) -> None:
        self.bits[place] = source.bits[i]
        if self.positions is not None:
            has_moved = not isinstance(source.positions, int)
            self.positions[place] = source.positions[i] if has_moved else source.positions + i


@func
def distance(key: Any, low: Any) -> Any:
    """`key - low` for `key >= low`, which may need every bit of an unsigned integer."""
    return (key - low).view(np.uint32 if key.itemsize == 4 else np.uint64)


@functools.cache
def signed_type(dtype: DType) -> DType:
    """The signed integer as wide as a real number, or as a part of a complex one."""
    return np.dtype(f"i{dtype.itemsize // 2 if dtype.kind == 'c' else dtype.itemsize}")


def index_type(length: int) -> DType:
    """What holds the positions in a row, and the counts of its elements."""
    return np.dtype(np.int32 if length < 2**31 else np.int64)


@functools.cache
def order_of(dtype: DType, descending: bool = False) -> Order:
    """For a complex type, the order of its parts."""
    if isinstance(element_of(dtype), Record):
        raise TypeError(f"a device cannot order records of {dtype}; use one field as the key")
    if dtype.kind == "c":
        dtype = np.finfo(dtype).dtype
    bits = signed_type(dtype)
    key = np.promote_types(bits, np.int32).type
    flip = (np.iinfo(bits).min if dtype.kind == "u" else 0) ^ -descending
    if dtype.kind in "biu":
        return Order(key(flip), None)
    return Order(key(flip), key(np.array(np.inf, dtype).view(bits)))


def signed_bits(a: DeviceArray) -> DeviceArray:
    """A view as signed integers. Complex numbers get a last axis for their two parts.

    Of an array that has a derivative it is a copy, which has none.
    """
    view = transfer.detached(a._view) if recording.has_derivative(a._view) else a._view
    bits = signed_type(a.dtype)
    if view.dtype.kind == "c":
        view = view._replace(shape=(*view.shape, 2), strides=(*view.strides, bits.itemsize))
    return DeviceArray(view._replace(dtype=bits))
