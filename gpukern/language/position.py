"""Where a thread is in its launch. All of these are Python ints."""

from dataclasses import dataclass
from typing import Any, Literal, NoReturn, cast, overload

from gpukern.language.host import outside_kernel


@dataclass(frozen=True, repr=False)
class Dim3:
    """Three numbers that describe a launch. `x` is the one that varies fastest."""

    name: str

    @property
    def x(self) -> int:
        raise outside_kernel(f"{self.name}.x")

    @property
    def y(self) -> int:
        raise outside_kernel(f"{self.name}.y")

    @property
    def z(self) -> int:
        raise outside_kernel(f"{self.name}.z")

    def __repr__(self) -> str:
        return f"gk.{self.name}"


class LaneId:
    """Stands for `gk.laneid` until a kernel reads it."""

    def _refuse(self, *_: object) -> NoReturn:
        raise outside_kernel("laneid")

    __index__ = __bool__ = __add__ = __radd__ = __lt__ = __gt__ = __mod__ = __and__ = _refuse

    def __repr__(self) -> str:
        return "gk.laneid"


threadIdx = Dim3("threadIdx")
"""The thread's index in its block."""
blockIdx = Dim3("blockIdx")
"""The block's index in the grid."""
blockDim = Dim3("blockDim")
"""The number of threads along each axis of a block."""
gridDim = Dim3("gridDim")
"""The number of blocks along each axis of the grid."""
laneid = cast(int, LaneId())
"""The thread's place in its warp: its linear index in the block, modulo 32."""
warpsize = 32
"""The number of lanes in a warp, which is the same on every target."""


@overload
def grid(ndim: Literal[1]) -> int: ...
@overload
def grid(ndim: Literal[2]) -> tuple[int, int]: ...
@overload
def grid(ndim: Literal[3]) -> tuple[int, int, int]: ...
@overload
def grid(ndim: int) -> Any: ...
def grid(ndim: int) -> Any:
    """The thread's index in the whole launch: an int if `ndim` is 1, else a tuple.

    Under `kern[grid, block]` the items are x, y and z, each `blockIdx * blockDim + threadIdx`.
    Under `kern.forall(shape)` item `k` ranges over `shape[k]`.

    >>> import numpy as np, gpukern as gk
    >>> @gk.kernel
    ... def number(a):
    ...     i, j = gk.grid(2)
    ...     a[i, j] = 10 * i + j
    >>> a = np.zeros((2, 3), int)
    >>> number.forall(a.shape)(a); a.tolist()
    [[0, 1, 2], [10, 11, 12]]
    """
    raise outside_kernel("grid")


@overload
def gridsize(ndim: Literal[1]) -> int: ...
@overload
def gridsize(ndim: Literal[2]) -> tuple[int, int]: ...
@overload
def gridsize(ndim: Literal[3]) -> tuple[int, int, int]: ...
@overload
def gridsize(ndim: int) -> Any: ...
def gridsize(ndim: int) -> Any:
    """The number of threads along each axis of `grid(ndim)`.

    >>> import numpy as np, gpukern as gk
    >>> @gk.kernel
    ... def double(a):
    ...     for i in range(gk.grid(1), a.size, gk.gridsize(1)):
    ...         a[i] *= 2
    >>> a = np.arange(5)
    >>> double[1, 2](a); a
    array([0, 2, 4, 6, 8])
    """
    raise outside_kernel("gridsize")
