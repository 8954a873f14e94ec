"""Writes the C header with which a program calls functions of the core."""

from __future__ import annotations

import typing
from collections.abc import Callable, Iterable
from typing import Any

from gpukern.core.subset import Int32, Words


def header(functions: Iterable[Callable[..., Any]]) -> str:
    """Declares each function as `gk_` and its name, and likewise the records that they take."""
    structures, prototypes = {}, []
    for function in functions:
        *parameters, (_, result) = typing.get_type_hints(function, include_extras=True).items()
        for _, kind in parameters:
            if isinstance(kind, type) and (fields := typing.get_type_hints(kind)):
                members = "".join(f"    {_c_type(x)} {name};\n" for name, x in fields.items())
                structures[kind] = f"typedef struct {{\n{members}}} gk_{kind.__name__};"
        listed = ", ".join(f"{_c_type(kind)} {name}" for name, kind in parameters) or "void"
        prototypes.append(f"{_c_type(result)} gk_{function.__name__}({listed});")
    # Hidden, so that two modules in one process never share a function.
    lines = "#pragma once", "#include <stdint.h>", "#pragma GCC visibility push(hidden)"
    return "\n".join([*lines, *structures.values(), *prototypes, "#pragma GCC visibility pop\n"])


def _c_type(kind: Any) -> str:
    if kind in (int, bool):
        return "int64_t"
    return {type(None): "void", Int32: "int32_t", Words: "int64_t *"}.get(kind, "const void *")
