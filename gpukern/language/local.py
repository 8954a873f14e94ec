"""Memory that belongs to one thread."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gpukern.language.host import KernelArray, Shape, outside_kernel

if TYPE_CHECKING:
    from numpy.typing import DTypeLike


def array(shape: Shape, dtype: DTypeLike) -> KernelArray:
    """An uninitialised array of constant shape, one for each thread.

    >>> import numpy as np, gpukern as gk
    >>> @gk.kernel
    ... def mirror(a):
    ...     row, copy = a[gk.grid(1)], gk.local.array(3, a.dtype)
    ...     copy[:] = row
    ...     row[:] = copy[::-1]
    >>> a = np.arange(6).reshape(2, 3)
    >>> mirror.forall(2)(a); a.tolist()
    [[2, 1, 0], [5, 4, 3]]
    """
    raise outside_kernel("local.array")
