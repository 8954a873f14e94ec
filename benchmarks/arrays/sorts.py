"""Sorts and searches, beside NumPy's."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

import gpukern as gk
from gpukern.algorithms import search, sort

Calls = tuple[Callable[[], object], Callable[[], object]]


def _keys(dtype: DTypeLike, kind: str, quick: bool) -> NDArray[Any]:
    """Normal floats or integers of the whole range; 16 of those; or the integers under 1,000."""
    random, size = np.random.default_rng(0), 2**12 if quick else 2**23
    keys: NDArray[Any]
    if np.dtype(dtype).kind == "f":
        keys = random.standard_normal(size).astype(dtype)
    else:
        keys = np.frombuffer(random.bytes(size * np.dtype(dtype).itemsize), dtype)
    if kind == "16 values":
        return keys[random.integers(16, size=size)]
    return keys if kind == "random" else random.integers(1000, size=size).astype(dtype)


def plain(dtype: DTypeLike, kind: str, quick: bool) -> Calls:
    a = _keys(dtype, kind, quick)
    d = gk.to_device(a)
    return lambda: sort.sort(d), lambda: np.sort(a)


def argsort(dtype: DTypeLike, kind: str, quick: bool) -> Calls:
    a = _keys(dtype, kind, quick)
    d = gk.to_device(a)
    return lambda: sort.argsort(d), lambda: np.argsort(a, kind="stable")


def sort_by_key(dtype: DTypeLike, kind: str, quick: bool) -> Calls:
    keys = _keys(dtype, kind, quick)
    return _by_key(keys, np.arange(keys.size, dtype=np.float32))


def unique_counts(dtype: DTypeLike, kind: str, quick: bool) -> Calls:
    a = _keys(dtype, kind, quick)
    d = gk.to_device(a)
    return lambda: search.unique(d, counts=True), lambda: tuple(np.unique_counts(a))


def cells(size: int, quick: bool) -> Calls:
    """Particles sorted by the cells of a neighbour grid, with about eight in each."""
    random, size = np.random.default_rng(0), size // 10 if quick else size
    positions = random.random((size, 3), np.float32)
    return _by_key(random.integers(size // 8, size=size, dtype=np.int32), positions)


def _by_key(keys: NDArray[Any], values: NDArray[Any]) -> Calls:
    def with_numpy() -> object:
        order = np.argsort(keys, kind="stable")
        return keys.take(order), values.take(order, axis=0)

    return functools.partial(gk.sort_by_key, gk.to_device(keys), gk.to_device(values)), with_numpy


def rows(length: int, is_plain: bool, quick: bool) -> Calls:
    a = _keys(np.float32, "random", quick).reshape(-1, min(length, 2**10) if quick else length)
    d = gk.to_device(a)
    if is_plain:
        return lambda: sort.sort(d), lambda: np.sort(a)
    return lambda: sort.argsort(d), lambda: np.argsort(a, kind="stable")


def searchsorted(quick: bool) -> Calls:
    v = _keys(np.float32, "random", quick)[::8].copy()
    a = np.sort(v)
    on_device = gk.to_device(a), gk.to_device(v)
    return lambda: search.searchsorted(*on_device), lambda: np.searchsorted(a, v)


def bincount(is_weighted: bool, quick: bool) -> Calls:
    a = _keys(np.int64, "1,000 values", quick)
    weights = a / 4 if is_weighted else None
    on_device = gk.to_device(a), None if weights is None else gk.to_device(weights)
    return lambda: search.bincount(*on_device), lambda: np.bincount(a, weights)


_SORTS = {
    "sort": plain,
    "argsort": argsort,
    "sort_by_key": sort_by_key,
    "unique_counts": unique_counts,
}
CASES: dict[str, Callable[[bool], Calls]] = {
    **{
        f"{name}, {dtype}, {kind}": functools.partial(case, dtype, kind)
        for name, case in _SORTS.items()
        for dtype in ("float32", "float64", "int32", "int64")
        for kind in ("random", "16 values", "1,000 values")
    },
    **{f"sort_by_key, {n:,} particles": functools.partial(cells, n) for n in (10**3, 10**4, 10**5)},
    **{
        f"{name}, rows of {length:,}": functools.partial(rows, length, name == "sort")
        for name in ("sort", "argsort")
        for length in (8, 32, 64, 128, 256, 4096, 2**21)
    },
    "searchsorted": searchsorted,
    "bincount": functools.partial(bincount, False),
    "bincount, weights": functools.partial(bincount, True),
}
