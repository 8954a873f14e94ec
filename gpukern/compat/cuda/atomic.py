"""Numba's atomics. Each returns the element as it was."""

from typing import Any

import numpy as np

from gpukern import language as gk
from gpukern.language import func
from gpukern.language.atomic import add, and_, cas, exch, or_, sub, xor

__all__ = [
    "add",
    "and_",
    "cas",
    "compare_and_swap",
    "dec",
    "exch",
    "inc",
    "max",
    "min",
    "nanmax",
    "nanmin",
    "or_",
    "sub",
    "xor",
]


@func
def _update(ary: Any, idx: Any, val: Any, change: Any) -> Any:
    """Replaces an element with `change(element, val)`."""
    bits = np.uint64 if ary.itemsize == 8 else np.uint32
    val = ary.dtype.type(val)
    seen = gk.atomic.load(ary, idx)
    while True:
        old, new = seen, ary.dtype.type(change(seen, val))
        if new.view(bits) != old.view(bits):
            seen = cas(ary, idx, old, new)
        if seen.view(bits) == old.view(bits):
            return old


@func
def compare_and_swap(ary: Any, old: Any, val: Any) -> Any:
    return cas(ary, 0, old, val)


@func
def inc(ary: Any, idx: Any, val: Any) -> Any:
    """Counts up to `val`, then starts again at zero."""
    return _update(ary, idx, val, _following)


@func
def dec(ary: Any, idx: Any, val: Any) -> Any:
    """Counts down to zero, then starts again at `val`."""
    return _update(ary, idx, val, _preceding)


@func
def max(ary: Any, idx: Any, val: Any) -> Any:  # noqa: A001
    """A NaN in the array stays, and one in `val` is ignored."""
    if ary.dtype.kind == "f":
        return _update(ary, idx, val, _greater)
    return gk.atomic.max(ary, idx, val)


@func
def min(ary: Any, idx: Any, val: Any) -> Any:  # noqa: A001
    if ary.dtype.kind == "f":
        return _update(ary, idx, val, _lesser)
    return gk.atomic.min(ary, idx, val)


@func
def nanmax(ary: Any, idx: Any, val: Any) -> Any:
    """A NaN in the array is replaced, and one in `val` is ignored."""
    return _update(ary, idx, val, np.fmax) if ary.dtype.kind == "f" else max(ary, idx, val)


@func
def nanmin(ary: Any, idx: Any, val: Any) -> Any:
    return _update(ary, idx, val, np.fmin) if ary.dtype.kind == "f" else min(ary, idx, val)


@func
def _following(old: Any, limit: Any) -> Any:
    return old.dtype.type(0 if old >= limit else old + 1)


@func
def _preceding(old: Any, limit: Any) -> Any:
    return limit if old == 0 or old > limit else old.dtype.type(old - 1)


@func
def _greater(old: Any, val: Any) -> Any:
    return val if old < val else old  # noqa: FURB136


@func
def _lesser(old: Any, val: Any) -> Any:
    return val if old > val else old  # noqa: FURB136
