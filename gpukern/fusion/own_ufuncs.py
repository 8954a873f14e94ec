"""Lets a graph call the scalar function inside a ufunc that `@gk.vectorize` made."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from gpukern.fusion.graph import Loop
from gpukern.fusion.source import type_name
from gpukern.jit.foreign import is_instance


def is_own(function: object) -> bool:
    return is_instance(function, "gpukern.ufunc.wrapper", "Ufunc")


def loop_of(ufunc: Any, kinds: Sequence[Any]) -> Loop | None:
    definition = ufunc._definition
    if definition.options.default_float is not None:  # it would hold for the whole kernel
        return None
    loop = ufunc._resolver.resolve(kinds)
    if loop.in_python:
        return None
    # A Python number travels at its full width, and is made a Python number again.
    operands = (
        f"{kind.__name__}({{{at}}})" if kind in (int, float, complex) else f"{{{at}}}"
        for at, kind in enumerate(loop.kinds[: len(kinds)])
    )
    call = f"{{call}}({', '.join(operands)})"
    calls = [call] if len(loop.outputs) == 1 else [f"{call}[{at}]" for at in range(ufunc.nout)]
    return loop.inputs, [
        ((ufunc.__name__, f"{type_name(dtype)}({code})", definition.function), dtype)
        for code, dtype in zip(calls, loop.outputs, strict=True)
    ]
