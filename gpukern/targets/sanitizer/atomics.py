"""Applies an atomic for many threads at once, as if they took turns in order."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

_UPDATES: dict[str, Callable[..., Any]] = {
    "atomic_add": operator.add,
    "atomic_min": min,
    "atomic_max": max,
    "atomic_and": operator.and_,
    "atomic_or": operator.or_,
    "atomic_xor": operator.xor,
    "atomic_exch": lambda _, new: new,
    "atomic_store": lambda _, new: new,
    "atomic_cas": lambda old, expected, new: new if old == expected else old,
}


def apply_in_order(
    name: str, offsets: NDArray[np.int64], current: NDArray[Any], *operands: NDArray[Any]
) -> tuple[NDArray[Any], NDArray[Any]]:
    """What each thread finds at its offset, and what is left there after all of them."""
    dtype = current.dtype
    if name == "atomic_cas":
        current, *bits = (array.view(f"u{dtype.itemsize}") for array in (current, *operands))
        operands = tuple(bits)
        if not (current == operands[0]).any():
            return current.view(dtype), current.view(dtype)
    update, addresses = _UPDATES[name], offsets.tolist()
    cells = dict(zip(addresses, current, strict=True))
    found = []
    for address, *arguments in zip(addresses, *operands, strict=True):
        found.append(old := cells[address])
        cells[address] = update(old, *arguments)
    left = [cells[address] for address in addresses]
    return np.array(found, current.dtype).view(dtype), np.array(left, current.dtype).view(dtype)
