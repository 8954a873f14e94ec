"""Lets a graph call the scalar function inside a ufunc that `@gk.vectorize` made."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from gpukern.fusion.graph import Operation, Resolution
from gpukern.jit.foreign import is_instance


def is_own(function: object) -> bool:
    return is_instance(function, "gpukern.ufunc.wrapper", "Ufunc")


def loop_of(ufunc: Any, kinds: Sequence[Any]) -> Resolution | None:
    definition = ufunc._definition
    if definition.options.default_float is not None:  # it would hold for the whole kernel
        return None
    loop = ufunc._resolver.resolve(kinds)
    if loop.in_python:
        return None
    # A Python number travels at its full width, and is made a Python number again.
    inputs = loop.kinds[: len(kinds)]
    casts = tuple(kind if kind in (int, float, complex) else None for kind in inputs)
    operation = Operation(ufunc.__name__, definition.function, casts, can_fail=True)
    return loop.inputs, operation.for_outputs(loop.outputs)
