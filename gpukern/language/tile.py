"""Tiles: arrays of constant shape that a whole block holds together.

All threads of the block must reach an operation on tiles together, with the same offsets and
numbers. The block is any multiple of 32 threads, and its size does not change the result.

>>> import numpy as np, gpukern as gk
>>> @gk.kernel(target="sanitizer")
... def multiply(a, b, c):
...     gk.tile.store(c, (0, 0), gk.tile.load(a, (0, 0), (4, 4)) @ gk.tile.load(b, (0, 0), (4, 4)))
>>> a, c = np.arange(6.0).reshape(2, 3), np.zeros((2, 2))
>>> multiply[1, 32](a, a.T, c); c.tolist()
[[5.0, 14.0], [14.0, 50.0]]
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Protocol

from gpukern.language.host import KernelArray, Shape, outside_kernel

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import DTypeLike

__all__ = [
    "Tile",
    "arange",
    "atomic_add",
    "from_threads",
    "full",
    "load",
    "store",
    "to_threads",
    "zeros",
]

_Axes = int | tuple[int, ...] | None


class Tile(Protocol):
    """A tile as a kernel sees it, for annotations. It has 1 or 2 axes, each a power of two.

    Operators, ufuncs and reductions are NumPy's, but a tile is a value: `t += x` rebinds the name.
    A reduction of all axes gives a number, which is the same in all threads.
    """

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    ndim: int
    size: int
    T: Tile
    mT: Tile

    def __getitem__(self, key: Any) -> Tile:
        """Adds or drops an axis of 1, as in `t[:, None]`. Elements cannot be indexed."""

    def __matmul__(self, other: Tile) -> Any:
        """The matrix product. 16-bit floats give float32, and int8 gives int32."""

    def astype(self, dtype: DTypeLike) -> Tile: ...
    def clip(self, min: Any = None, max: Any = None) -> Tile: ...  # noqa: A002
    def round(self, decimals: int = 0) -> Tile: ...
    def copy(self) -> Tile: ...
    def dot(self, other: Tile, /) -> Any: ...
    def view(self, dtype: DTypeLike) -> Tile: ...
    def reshape(self, *shape: Any) -> Tile: ...
    def ravel(self) -> Tile: ...
    def flatten(self) -> Tile: ...
    def squeeze(self, axis: _Axes = None) -> Any: ...
    def swapaxes(self, axis1: int, axis2: int) -> Tile: ...
    def transpose(self, *axes: Any) -> Tile: ...
    def sum(self, axis: _Axes = None, dtype: Any = None, *, keepdims: bool = False) -> Any: ...
    def prod(self, axis: _Axes = None, dtype: Any = None, *, keepdims: bool = False) -> Any: ...
    def mean(self, axis: _Axes = None, dtype: Any = None, *, keepdims: bool = False) -> Any: ...
    def var(self, axis: _Axes = None, *, ddof: float = 0, keepdims: bool = False) -> Any: ...
    def std(self, axis: _Axes = None, *, ddof: float = 0, keepdims: bool = False) -> Any: ...
    def min(self, axis: _Axes = None, *, keepdims: bool = False) -> Any: ...
    def max(self, axis: _Axes = None, *, keepdims: bool = False) -> Any: ...
    def argmin(self, axis: int | None = None, *, keepdims: bool = False) -> Any: ...
    def argmax(self, axis: int | None = None, *, keepdims: bool = False) -> Any: ...
    def any(self, axis: _Axes = None, *, keepdims: bool = False) -> Any: ...
    def all(self, axis: _Axes = None, *, keepdims: bool = False) -> Any: ...
    def __array__(self) -> np.ndarray[Any, Any]: ...
    def __len__(self) -> int: ...
    def __neg__(self) -> Tile: ...
    def __pos__(self) -> Tile: ...
    def __abs__(self) -> Tile: ...
    def __invert__(self) -> Tile: ...
    def __add__(self, other: Any) -> Tile: ...
    def __radd__(self, other: Any) -> Tile: ...
    def __sub__(self, other: Any) -> Tile: ...
    def __rsub__(self, other: Any) -> Tile: ...
    def __mul__(self, other: Any) -> Tile: ...
    def __rmul__(self, other: Any) -> Tile: ...
    def __truediv__(self, other: Any) -> Tile: ...
    def __rtruediv__(self, other: Any) -> Tile: ...
    def __floordiv__(self, other: Any) -> Tile: ...
    def __rfloordiv__(self, other: Any) -> Tile: ...
    def __mod__(self, other: Any) -> Tile: ...
    def __rmod__(self, other: Any) -> Tile: ...
    def __pow__(self, other: Any) -> Tile: ...
    def __rpow__(self, other: Any) -> Tile: ...
    def __and__(self, other: Any) -> Tile: ...
    def __rand__(self, other: Any) -> Tile: ...
    def __or__(self, other: Any) -> Tile: ...
    def __ror__(self, other: Any) -> Tile: ...
    def __xor__(self, other: Any) -> Tile: ...
    def __rxor__(self, other: Any) -> Tile: ...
    def __lshift__(self, other: Any) -> Tile: ...
    def __rlshift__(self, other: Any) -> Tile: ...
    def __rshift__(self, other: Any) -> Tile: ...
    def __rrshift__(self, other: Any) -> Tile: ...
    def __lt__(self, other: Any) -> Tile: ...
    def __le__(self, other: Any) -> Tile: ...
    def __gt__(self, other: Any) -> Tile: ...
    def __ge__(self, other: Any) -> Tile: ...


_Offset = int | Tile | tuple[int | Tile, ...]


def load(array: KernelArray, offset: _Offset, shape: Shape, fill: Any = 0) -> Tile:
    """The tile whose first element is `array[offset]`, with `fill` beyond the array's edges.

    The array is any view with as many axes as the tile. A negative offset lies before its start.
    An offset that is a tile holds the indices along its axis: `(rows, 0)` gathers rows.

    >>> import numpy as np, gpukern as gk
    >>> @gk.kernel(target="sanitizer")
    ... def shift(a):
    ...     gk.tile.store(a, 0, gk.tile.load(a, -1, 4, fill=9))
    >>> a = np.arange(3)
    >>> shift[1, 32](a); a
    array([9, 0, 1])
    """
    raise outside_kernel("tile.load")


def store(array: KernelArray, offset: _Offset, t: Tile) -> None:
    """Writes a tile from `array[offset]` on, in the array's dtype, as far as the array reaches."""
    raise outside_kernel("tile.store")


def atomic_add(array: KernelArray, offset: _Offset, t: Tile) -> None:
    """As `store`, but adds each element atomically, so that the tiles of blocks may overlap.

    >>> import numpy as np, gpukern as gk
    >>> @gk.kernel(target="sanitizer")
    ... def count(a):
    ...     gk.tile.atomic_add(a, gk.blockIdx.x, gk.tile.full(2, 1, a.dtype))
    >>> a = np.zeros(4, np.int32)
    >>> count[3, 32](a); a.tolist()
    [1, 2, 2, 1]
    """
    raise outside_kernel("tile.atomic_add")


def zeros(shape: Shape, dtype: DTypeLike) -> Tile:
    """A tile of zeros."""
    raise outside_kernel("tile.zeros")


def full(shape: Shape, value: Any, dtype: DTypeLike | None = None) -> Tile:
    """A tile of one number, which may be computed at run time. It has its type by default."""
    raise outside_kernel("tile.full")


def arange(n: int, *, dtype: DTypeLike = "int32") -> Tile:
    """The tile `0, 1, ..., n - 1`, from which indices and masks are made."""
    raise outside_kernel("tile.arange")


def from_threads(value: Any) -> Tile:
    """A tile as long as the block, with each thread's value, counting with x fastest.

    >>> import numpy as np, gpukern as gk
    >>> @gk.kernel(target="sanitizer")
    ... def centre(a):
    ...     t = gk.tile.from_threads(a[gk.threadIdx.x])
    ...     a[gk.threadIdx.x] = gk.tile.to_threads(t - t.mean())
    >>> a = np.arange(32.0)
    >>> centre[1, 32](a); a[:3].tolist()
    [-15.5, -14.5, -13.5]
    """
    raise outside_kernel("tile.from_threads")


def to_threads(t: Tile) -> Any:
    """This thread's element of a tile that is as long as the block."""
    raise outside_kernel("tile.to_threads")
