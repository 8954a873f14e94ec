"""Functions of `gpukern.numpy` that are more than one primitive, beside NumPy's."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

import gpukern as gk
import gpukern.numpy as xp

Calls = tuple[Callable[[], object], Callable[[], object]]


def _case(
    function: Callable[[Any, Any], object], shape: tuple[int, ...], dtype: str, quick: bool
) -> Calls:
    """The elements are small whole numbers, whose sums of products are exact in any order."""
    extents = [min(extent, 32) for extent in shape] if quick else shape
    a = np.random.default_rng(0).integers(-50, 50, extents).astype(dtype)
    return functools.partial(function, xp, gk.to_device(a)), functools.partial(function, np, a)


_FUNCTIONS: dict[str, tuple[Callable[[Any, Any], object], tuple[int, ...], str]] = {
    "@, 8² float64": (lambda xp, a: a @ a, (8, 8), "f8"),
    "@, 512² float32": (lambda xp, a: a @ a, (512, 512), "f4"),
    "@, 384² int32": (lambda xp, a: a @ a, (384, 384), "i4"),
    "argmax, 2²²": (lambda xp, a: xp.argmax(a), (2**22,), "f4"),
    "argmax of columns, 2048²": (lambda xp, a: xp.argmax(a, axis=0), (2048, 2048), "f4"),
    "argmin of rows of 8": (lambda xp, a: xp.argmin(a, axis=1), (2**19, 8), "f4"),
    "concat of two, 2²²": (lambda xp, a: xp.concat([a, a]), (2**22,), "f4"),
    "roll, 2048²": (lambda xp, a: xp.roll(a, 1, axis=1), (2048, 2048), "f4"),
}
CASES: dict[str, Callable[[bool], Calls]] = {
    name: functools.partial(_case, *arguments) for name, arguments in _FUNCTIONS.items()
}
