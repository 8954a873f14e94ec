"""Scans, masks and index arrays, beside NumPy's."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

import gpukern as gk

Calls = tuple[Callable[[], object], Callable[[], object]]


def _size(quick: bool) -> int:
    return 2**15 if quick else 2**23


def _values(size: int, dtype: DTypeLike) -> NDArray[Any]:
    """Small whole numbers about zero, whose sums are exact in any order."""
    return np.random.default_rng(0).integers(-9, 10, size).astype(dtype)


def _mask(size: int, density: float) -> NDArray[np.bool]:
    return np.random.default_rng(1).random(size) < density


def _indices(size: int) -> NDArray[np.int64]:
    return np.random.default_rng(2).integers(size, size=size)


def cumsum(dtype: DTypeLike, columns: int, axis: int, quick: bool) -> Calls:
    a = _values(_size(quick), dtype).reshape(-1, columns).squeeze()
    d = gk.to_device(a)
    return lambda: d.cumsum(axis), lambda: np.cumsum(a, axis)


def running_maximum(quick: bool) -> Calls:
    a = _values(_size(quick), np.float32)
    return functools.partial(gk.scan, max, gk.to_device(a), -np.inf), lambda: np.maximum.accumulate(
        a
    )


def select(density: float, quick: bool) -> Calls:
    return _reading(_values(_size(quick), np.float32), _mask(_size(quick), density))


def find(quick: bool) -> Calls:
    mask = _mask(_size(quick), 0.5)
    d = gk.to_device(mask)
    return d.nonzero, mask.nonzero


def assign_selected(quick: bool) -> Calls:
    a, mask = _values(_size(quick), np.float32), _mask(_size(quick), 0.5)
    return _writing(a, mask, -a[mask])


def fill_selected(quick: bool) -> Calls:
    return _writing(_values(_size(quick), np.float32), _mask(_size(quick), 0.5), 0.0)


def take(quick: bool) -> Calls:
    return _reading(_values(_size(quick), np.float32), _indices(_size(quick)))


def put(quick: bool) -> Calls:
    a = _values(_size(quick), np.float32)
    return _writing(a, _indices(a.size), -a)


def _reading(a: NDArray[Any], key: NDArray[Any]) -> Calls:
    d, device_key = gk.to_device(a), gk.to_device(key)
    return lambda: d[device_key], lambda: a[key]


def _writing(a: NDArray[Any], key: NDArray[Any], values: Any) -> Calls:
    d, device_key = gk.to_device(a), gk.to_device(key)
    device_values = gk.to_device(values) if np.ndim(values) else values

    def ours() -> object:
        d[device_key] = device_values
        return d

    def numpys() -> object:
        a[key] = values
        return a

    return ours, numpys


CASES: dict[str, Callable[[bool], Calls]] = {
    "cumsum float32": functools.partial(cumsum, np.float32, 1, 0),
    "cumsum float64": functools.partial(cumsum, np.float64, 1, 0),
    "cumsum int64": functools.partial(cumsum, np.int64, 1, 0),
    "cumsum of rows of 8": functools.partial(cumsum, np.float32, 8, 1),
    "cumsum of 2,048 columns": functools.partial(cumsum, np.float32, 2048, 0),
    "gk.scan(max)": running_maximum,
    "a[mask], half": functools.partial(select, 0.5),
    "a[mask], 1 in 100": functools.partial(select, 0.01),
    "nonzero": find,
    "a[mask] = values": assign_selected,
    "a[mask] = 0": fill_selected,
    "a[indices]": take,
    "a[indices] = values": put,
}
