"""Accesses to several arrays at once, for kernels that also run a user's function.

Such a kernel has that function's options. As library code, its own accesses are still unchecked.
"""

from typing import Any

Element = tuple[Any, ...]
"""A number from each array."""
Arrays = tuple[Any, ...]


def line(arrays: Arrays, outer: int, inner: int) -> Arrays:
    """Views along axis 1, of arrays of two or three axes."""
    return tuple(a[outer] if a.ndim == 2 else a[outer, :, inner] for a in arrays)


def get(arrays: Arrays, index: int) -> Element:
    return tuple(array[index] for array in arrays)


def put(arrays: Arrays, index: int, element: Element) -> None:
    for array, value in zip(arrays, element, strict=True):
        array[index] = value


def like(model: Element, values: Element) -> Element:
    """The values in the types of another element."""
    return tuple(kind.dtype.type(value) for kind, value in zip(model, values, strict=True))
