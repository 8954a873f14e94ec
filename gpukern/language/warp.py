"""Exchanges among the 32 lanes of a warp.

The lanes that reach a call in the same branch and the same iteration take part in it. A shuffle
from any other lane gives the caller's own value.

>>> import numpy as np, gpukern as gk
>>> @gk.kernel
... def neighbours(a, out):
...     t = gk.threadIdx.x
...     out[t] = gk.warp.shuffle_down(a[t], 1), gk.warp.sum(a[t]), gk.warp.ballot(a[t] > 1)
>>> out = np.zeros((3, 3), int)
>>> neighbours[1, 3](np.array([1, 2, 3]), out); out.tolist()
[[2, 6, 6], [3, 6, 6], [3, 6, 6]]
"""

from typing import TypeVar

from gpukern.language.host import outside_kernel

T = TypeVar("T")


def shuffle(value: T, lane: int) -> T:
    """The `value` of lane number `lane`: a number, or a tuple of numbers."""
    raise outside_kernel("warp.shuffle")


def shuffle_up(value: T, delta: int) -> T:
    """The `value` of lane `gk.laneid - delta`."""
    raise outside_kernel("warp.shuffle_up")


def shuffle_down(value: T, delta: int) -> T:
    """The `value` of lane `gk.laneid + delta`."""
    raise outside_kernel("warp.shuffle_down")


def shuffle_xor(value: T, mask: int) -> T:
    """The `value` of lane `gk.laneid ^ mask`."""
    raise outside_kernel("warp.shuffle_xor")


def ballot(predicate: object) -> int:
    """A non-negative int whose bit `n` is set if `predicate` is true in lane `n`."""
    raise outside_kernel("warp.ballot")


def any(predicate: object) -> bool:  # noqa: A001
    """Whether `predicate` is true in any lane that takes part."""
    raise outside_kernel("warp.any")


def all(predicate: object) -> bool:  # noqa: A001
    """Whether `predicate` is true in every lane that takes part."""
    raise outside_kernel("warp.all")


def sum(value: T) -> T:  # noqa: A001
    """The sum over the lanes. Bools and integers widen to 64 bits, as in `np.sum`."""
    raise outside_kernel("warp.sum")


def prod(value: T) -> T:
    """The product over the lanes. Bools and integers widen to 64 bits, as in `np.prod`."""
    raise outside_kernel("warp.prod")


def min(value: T) -> T:  # noqa: A001
    """The least value among the lanes, or NaN if any has one."""
    raise outside_kernel("warp.min")


def max(value: T) -> T:  # noqa: A001
    """The greatest value among the lanes, or NaN if any has one."""
    raise outside_kernel("warp.max")
