"""Memory that the threads of one block share."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gpukern.language.host import KernelArray, Shape, outside_kernel

if TYPE_CHECKING:
    from numpy.typing import DTypeLike


def array(shape: Shape, dtype: DTypeLike) -> KernelArray:
    """An uninitialised array of constant shape, one for each block.

    A shape of 0 gives the dynamic block, whose size in bytes is the fourth item of
    `kern[grid, block, stream, shared_bytes]`.

    >>> import numpy as np, gpukern as gk
    >>> @gk.kernel
    ... def rotate(a):
    ...     tile = gk.shared.array(4, a.dtype)
    ...     t = gk.threadIdx.x
    ...     tile[t] = a[t]
    ...     gk.syncthreads()
    ...     a[t] = tile[t - 1]
    >>> a = np.arange(4)
    >>> rotate[1, 4](a); a
    array([3, 0, 1, 2])
    """
    raise outside_kernel("shared.array")
