"""Scalar functions that GPUs have and Python lacks. They work in plain Python too.

The functions on bits see a NumPy integer at its own width, and a Python int as 64 bits.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpukern.ir import reference


def fma(x: Any, y: Any, z: Any) -> Any:
    """`x * y + z`, rounded once.

    >>> fma(0.1, 10.0, -1.0)
    5.551115123125783e-17
    """
    return _on_floats(reference.fma, x, y, z)


def rsqrt(x: Any) -> Any:
    """`1 / sqrt(x)`, within 2 ulp.

    >>> rsqrt(np.float32(4))
    np.float32(0.5)
    """
    return _on_floats(reference.rsqrt, x)


def popc(x: Any) -> int:
    """The number of bits that are set.

    >>> popc(np.int8(-1))
    8
    """
    return int(_on_integers(reference.popc, x))


def clz(x: Any) -> int:
    """The number of zero bits above the highest set one.

    >>> clz(np.uint32(1)), clz(1)
    (31, 63)
    """
    return int(_on_integers(reference.clz, x))


def ffs(x: Any) -> int:
    """The place of the lowest set bit, counted from one; 0 if there is none.

    >>> ffs(0b1100), ffs(0)
    (3, 0)
    """
    bits = int(_on_integers(lambda same: same, x))
    return (bits & -bits).bit_length()


def brev(x: Any) -> Any:
    """The bits in reverse order.

    >>> brev(np.uint8(3))
    np.uint8(192)
    """
    return _on_integers(reference.brev, x)


def mulhi(x: Any, y: Any) -> Any:
    """The high half of the product, whose low half is `x * y`.

    >>> mulhi(np.uint32(2**31), np.uint32(6))
    np.uint32(3)
    """
    return _on_integers(reference.mulhi, x, y)


def _on_floats(function: Callable[..., Any], *operands: Any) -> Any:
    dtype = np.result_type(*operands)
    if dtype.kind == "c":
        raise TypeError("expected real numbers, not complex ones")
    if dtype.kind in "biu":
        dtype = np.dtype(np.float64)
    wide = np.promote_types(dtype, np.float32)
    with np.errstate(all="ignore"):
        result = function(*(wide.type(dtype.type(operand)) for operand in operands))
        return _like(operands, np.asarray(result, dtype))


def _on_integers(function: Callable[..., Any], *operands: Any) -> Any:
    dtype = np.result_type(*operands)
    if dtype.kind not in "iu":
        raise TypeError(f"expected integers, not {dtype}")
    return _like(operands, np.asarray(function(*map(dtype.type, operands))))


def _like(operands: tuple[Any, ...], result: np.ndarray[Any, Any]) -> Any:
    """A NumPy scalar if any operand is one, else a Python number."""
    is_strong = any(isinstance(operand, np.generic) for operand in operands)
    return result[()] if is_strong else result.item()
