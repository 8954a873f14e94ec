"""All that is known of an array but its address, as one object that a loop meets again and again.

What has been worked out for a descriptor, such as a slice or a kernel, is found again by identity.
"""

from __future__ import annotations

import ctypes
import functools
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from gpukern.jit.layouts import WARN_ON_WRITE, WRITEABLE, Offset
from gpukern.jit.ordering import Shape, may_overlap_itself, order_of_operands
from gpukern.runtime.device import Device
from gpukern.runtime.views import View
from gpukern.types import DType, is_number

INTEGERS = frozenset({int, *(np.dtype(code).type for code in np.typecodes["AllInteger"])})
_BOUNDS = INTEGERS | {type(None)}
_BESIDE_SLICES = _BOUNDS | {type(...)}
_KEPT = 8192

_word_at = ctypes.c_size_t.from_address
_DATA = int(Offset.ARRAY_DATA)


class Descriptor:
    """`describe` makes one. `device` is `None` for a NumPy array."""

    def __init__(
        self, device: Device | None, shape: Shape, strides: Shape, dtype: DType, writable: bool
    ) -> None:
        self.device, self.shape, self.strides, self.dtype = device, shape, strides, dtype
        self.writable = writable
        self.size = math.prod(shape)
        self.below, self.above = View(device, 0, shape, strides, dtype, writable, None).span()
        """What to add to the address for the lowest byte, and for the one past the highest."""
        self.order = order_of_operands(shape, (shape, strides)) if len(shape) > 1 else None
        self.has_numbers = self.size > 0 and is_number(dtype)
        self.overlaps_itself = may_overlap_itself(self)


describe = functools.lru_cache(maxsize=_KEPT)(Descriptor)


def address_of(array: NDArray[Any]) -> int:
    """As NumPy's own `PyArray_DATA` reads it, which is ten times as quick as any attribute."""
    return _word_at(id(array) + _DATA).value


def descriptor_of(array: NDArray[Any]) -> Descriptor:
    writable = array.flags.num & (WRITEABLE | WARN_ON_WRITE) == WRITEABLE
    return describe(None, array.shape, array.strides, array.dtype, writable)


class Part(NamedTuple):
    """What a basic index picks of an array."""

    offset: int
    descriptor: Descriptor
    is_element: bool
    """Whether NumPy would give a scalar, and not a view."""
    key: tuple[Any, ...]
    """The index, such that NumPy always gives a view."""


_parts: dict[tuple[Descriptor, object], Part] = {}


def spelling(key: Any) -> object:
    """A basic index in a form that can be looked up, as a slice cannot be before Python 3.12.

    It is `None` for any other index. Looking it up raises `TypeError` if a bound is an array.
    """
    if type(key) is slice:
        return ((key.start, key.stop, key.step),)
    if type(key) is not tuple:
        key = (key,)
    elif len(key) == 2:
        a, b = key
        if type(a) is slice and type(b) is slice:  # A stencil has little else, and this is quicker.
            return slice, a.start, a.stop, a.step, b.start, b.stop, b.step
    spelt: tuple[Any, ...] = ()
    for each in key:
        if type(each) is slice:
            spelt += ((each.start, each.stop, each.step),)
        elif type(each) in _BESIDE_SLICES:
            spelt += (each,)
        else:
            return None
    return spelt


def part_of(whole: Descriptor, key: Any, spelt: object) -> Part | None:
    """The part that an index picks, or `None` if a slice has more than integers as its bounds."""
    try:
        return _parts[whole, spelt]
    except (KeyError, TypeError):
        pass
    key = key if type(key) is tuple else (key,)
    slices = (each for each in key if type(each) is slice)
    if not all(_BOUNDS.issuperset(map(type, (s.start, s.stop, s.step))) for s in slices):
        return None
    is_element = len(key) == len(whole.shape) and INTEGERS.issuperset(map(type, key))
    key = key if ... in key else (*key, ...)
    probe = _probe(whole)
    view = probe[key]
    offset = address_of(view) - address_of(probe) if view.size else 0
    own = describe(whole.device, view.shape, view.strides, whole.dtype, whole.writable)
    if len(_parts) >= _KEPT:
        _parts.clear()
    return _parts.setdefault((whole, spelt), Part(offset, own, is_element, key))


@functools.lru_cache(maxsize=64)
def _probe(whole: Descriptor) -> NDArray[Any]:
    """An array for NumPy to index. No element is read, so none need exist."""
    return as_strided(np.empty(1, np.uint8), whole.shape, whole.strides)
