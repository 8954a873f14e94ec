"""Reductions over the threads of a block. Each is a barrier, and every thread gets a result.

>>> import numpy as np, gpukern as gk
>>> @gk.kernel
... def summarise(a, out):
...     t = gk.threadIdx.x
...     out[t] = gk.block.cumsum(a[t]), gk.block.sum(a[t]), gk.block.max(a[t])
>>> out = np.zeros((3, 3), int)
>>> summarise[1, 3](np.array([1, 5, 3]), out); out.tolist()
[[1, 9, 5], [6, 9, 5], [9, 9, 5]]
"""

from typing import TypeVar

from gpukern.language.host import outside_kernel

T = TypeVar("T")


def sum(value: T) -> T:  # noqa: A001
    """The sum over the block. Bools and integers widen to 64 bits, as in `np.sum`."""
    raise outside_kernel("block.sum")


def prod(value: T) -> T:
    """The product over the block. Bools and integers widen to 64 bits, as in `np.prod`."""
    raise outside_kernel("block.prod")


def min(value: T) -> T:  # noqa: A001
    """The least value in the block, or NaN if any thread has one."""
    raise outside_kernel("block.min")


def max(value: T) -> T:  # noqa: A001
    """The greatest value in the block, or NaN if any thread has one."""
    raise outside_kernel("block.max")


def cumsum(value: T) -> T:
    """The sum over this thread and those before it, counting with x fastest."""
    raise outside_kernel("block.cumsum")
