"""The second level: from the IR that leaves the passes to a target's code.

That IR holds every helper and constant, and no Python object. Source positions are left out of the
key, so the code outlives an edit elsewhere in the file, or the restart of a notebook.
"""

from __future__ import annotations

import dataclasses
import enum
import functools
import struct
from collections.abc import Callable
from typing import Any

import numpy as np

from gpukern.artifact import Code
from gpukern.cache import artifacts, store
from gpukern.cache.keys import UnkeyableError, digest, key
from gpukern.errors import Span
from gpukern.ir import Allocation, Constant, Function, Kernel, Parameter, Site, Value
from gpukern.types import Pointer, Scalar


def cached_code(kernel: Kernel, settings: object, generate: Callable[[], Code]) -> Code:
    """`settings` is all else that decides the code, as parts of a key."""
    try:
        name = key("code", settings, _KeyOfIR(kernel).of(kernel))
    except (UnkeyableError, RecursionError):
        return generate()
    known = store.read(name)
    code = artifacts.find_code(known.decode()) if known else None
    if code is None:
        code = generate()
        store.write(name, artifacts.keep_code(code).encode())
    return code


class _KeyOfIR:
    """Walks every field of every node, so that one added later is in the key from the start."""

    def __init__(self, kernel: Kernel) -> None:
        self._sites = {site: number for number, site in enumerate(kernel.sites)}
        self._numbers: dict[object, int] = {}

    def of(self, node: Any) -> object:
        kind: type = type(node)
        if kind is Value or kind is Parameter or kind is Allocation or kind is Function:
            return self._numbers.get(node) or self._introduce(node)
        if kind is tuple:
            return [self.of(item) for item in node]
        if node is None or kind is str or kind is int or kind is bool:
            return node
        if kind is Span:
            return None
        if kind is Constant:
            return node.type.name, self.of(node.value)
        if kind is Scalar or kind is Pointer or isinstance(node, enum.Enum | np.dtype):
            return kind.__name__, str(node)
        if kind is float:
            return struct.pack("d", node)
        if kind is bytes:
            return (digest(node),)
        if kind is frozenset:  # of parameters, which have their numbers by then
            return sorted(repr(self.of(item)) for item in node)
        if kind is Site:
            return "site", self._sites.get(node), self.of(node.message.types)
        return kind.__name__, [self.of(getattr(node, name)) for name in _fields(kind)]

    def _introduce(self, node: Any) -> object:
        self._numbers[node] = len(self._numbers) + 1
        kind: type = type(node)
        names = ("type", "name", "word") if isinstance(node, Value) else _fields(kind)
        return kind.__name__, [self.of(getattr(node, name, None)) for name in names]


@functools.cache
def _fields(kind: type) -> tuple[str, ...]:
    if not dataclasses.is_dataclass(kind):
        raise UnkeyableError
    return tuple(field.name for field in dataclasses.fields(kind))
