"""Atomic updates of one element of a global or shared array.

They work on integers and floats of 32 and 64 bits, and `add` and `sub` on 16-bit floats too. The
value is converted as a store converts it. Each returns what the element held before. They order no
other access to memory: `gk.threadfence()` does that.

>>> import numpy as np, gpukern as gk
>>> @gk.kernel
... def histogram(data, counts):
...     gk.atomic.add(counts, data[gk.grid(1)], 1)
>>> counts = np.zeros(3, np.int32)
>>> histogram.forall(4)(np.array([2, 0, 2, 2]), counts); counts.tolist()
[1, 0, 3]
"""

from typing import Any

from gpukern.language.host import Index, KernelArray, outside_kernel


def add(array: KernelArray, index: Index, value: Any) -> Any:
    """Adds `value` to `array[index]`."""
    raise outside_kernel("atomic.add")


def sub(array: KernelArray, index: Index, value: Any) -> Any:
    """Subtracts `value` from `array[index]`."""
    raise outside_kernel("atomic.sub")


def min(array: KernelArray, index: Index, value: Any) -> Any:  # noqa: A001
    """Sets `array[index]` to Python's `min(array[index], value)`."""
    raise outside_kernel("atomic.min")


def max(array: KernelArray, index: Index, value: Any) -> Any:  # noqa: A001
    """Sets `array[index]` to Python's `max(array[index], value)`."""
    raise outside_kernel("atomic.max")


def and_(array: KernelArray, index: Index, value: Any) -> Any:
    """Does `array[index] &= value`, on integers."""
    raise outside_kernel("atomic.and_")


def or_(array: KernelArray, index: Index, value: Any) -> Any:
    """Does `array[index] |= value`, on integers."""
    raise outside_kernel("atomic.or_")


def xor(array: KernelArray, index: Index, value: Any) -> Any:
    """Does `array[index] ^= value`, on integers."""
    raise outside_kernel("atomic.xor")


def exch(array: KernelArray, index: Index, value: Any) -> Any:
    """Sets `array[index]` to `value`."""
    raise outside_kernel("atomic.exch")


def cas(array: KernelArray, index: Index, old: Any, new: Any) -> Any:
    """Sets `array[index]` to `new` if it has the same bits as `old`."""
    raise outside_kernel("atomic.cas")


def load(array: KernelArray, index: Index) -> Any:
    """Reads `array[index]` from memory, so that a loop sees another thread change it."""
    raise outside_kernel("atomic.load")


def store(array: KernelArray, index: Index, value: Any) -> None:
    """Writes `array[index]` whole, for `load` in another thread to read."""
    raise outside_kernel("atomic.store")
