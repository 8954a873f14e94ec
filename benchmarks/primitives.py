"""Scan, select and radix sort on a GPU, by gpukern and by CuPy."""

import importlib
import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.workloads.case import WrongResultError

CASES: dict[str, tuple[str, Callable[[Any, Any, Any], Any]]] = {
    # Each has the type of its array, and a function of the namespace, that array and a mask.
    "scan, int32": ("int32", lambda xp, a, mask: xp.cumsum(a, dtype=a.dtype)),
    "scan, float64": ("float64", lambda xp, a, mask: xp.cumsum(a)),
    "select, float32": ("float32", lambda xp, a, mask: a[mask]),
    "sort, uint32": ("uint32", lambda xp, a, mask: xp.sort(a)),
    "sort, float32": ("float32", lambda xp, a, mask: xp.sort(a)),
    "sort, int64": ("int64", lambda xp, a, mask: xp.sort(a)),
    "argsort, float32": ("float32", lambda xp, a, mask: xp.argsort(a)),
}
NAMESPACES = {"gpukern": "gpukern.numpy", "cupy": "cupy"}


def time_of(library: str, name: str, size: int, rounds: int) -> float:
    """The host's time for a call and the wait for it, once its result has been checked.

    Events would miss the wait with which a selection learns its size.
    """
    import cupy

    dtype, function = CASES[name]
    xp = importlib.import_module(NAMESPACES[library])
    rng = np.random.default_rng(0)
    values, mask = _values(rng, np.dtype(dtype), size), rng.random(size) < 0.5
    place = {"device": "ptx"} if library == "gpukern" else {}
    operands = xp.asarray(values, **place), xp.asarray(mask, **place)
    result = cupy.asarray(function(xp, *operands)).get()
    if name.startswith("argsort"):
        is_right = np.array_equal(values[result], np.sort(values))
    else:
        is_right = np.array_equal(result, function(np, values, mask))
    if not is_right:
        raise WrongResultError(f"{name} by {library} is not NumPy's")

    def seconds() -> float:
        cupy.cuda.runtime.deviceSynchronize()
        began = time.perf_counter()
        function(xp, *operands)
        cupy.cuda.runtime.deviceSynchronize()
        return time.perf_counter() - began

    seconds()
    return statistics.median(seconds() for _ in range(rounds))


def _values(rng: np.random.Generator, dtype: np.dtype[Any], size: int) -> Any:
    """Integers use all their bits. Floats are whole, so that sums are exact in any order."""
    if dtype.kind == "f":
        return rng.integers(-(2**23), 2**23, size).astype(dtype)
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, size, dtype)
