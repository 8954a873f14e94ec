"""What the variables, attributes and containers that a function can reach held at some time.

A checkpoint rewinds them for its second run, so that a method can swap `self.x` and `self.next`.
What the search misses is left as it is, and the comparison of the two runs finds any difference.
"""

from __future__ import annotations

import functools
import sys
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from types import CellType, FunctionType, MemberDescriptorType, MethodType, SimpleNamespace
from typing import Any, NamedTuple, Protocol

from gpukern.captures import STABLE_PACKAGES
from gpukern.jit.objects import is_plain_object

_OBJECTS, _ITEMS = 1_000, 10_000
"""The most objects that are searched, the nearest first, and the size of the largest container."""


class _Holder(Protocol):
    def read(self) -> list[Any]: ...

    def write(self, values: list[Any]) -> None: ...


class _Items(NamedTuple):
    container: list[Any] | deque[Any]

    def read(self) -> list[Any]:
        return list(self.container)

    def write(self, values: list[Any]) -> None:
        self.container.clear()
        self.container.extend(values)


class _Entries(NamedTuple):
    mapping: dict[Any, Any]

    def read(self) -> list[Any]:
        return [*self.mapping, *self.mapping.values()]

    def write(self, values: list[Any]) -> None:
        half = len(values) // 2
        self.mapping.clear()
        for key, value in zip(values[:half], values[half:], strict=True):
            self.mapping[key] = value


class _Global(NamedTuple):
    scope: dict[str, Any]
    name: str

    def read(self) -> list[Any]:
        return [self.scope[self.name]] if self.name in self.scope else []

    def write(self, values: list[Any]) -> None:
        if values:
            [self.scope[self.name]] = values
        else:
            del self.scope[self.name]


class _Slot(NamedTuple):
    """A member of `__slots__`, or the contents of a closure's cell."""

    owner: object
    descriptor: Any

    def read(self) -> list[Any]:
        try:
            return [self.descriptor.__get__(self.owner)]
        except (AttributeError, ValueError):
            return []

    def write(self, values: list[Any]) -> None:
        if values:
            self.descriptor.__set__(self.owner, *values)
        else:
            self.descriptor.__delete__(self.owner)


class Bindings:
    """It keeps references, and copies no object."""

    def __init__(self, roots: Iterable[object]) -> None:
        self._held: list[tuple[_Holder, list[Any]]] = []
        pending, seen = deque(roots), set[int]()
        while pending and len(seen) < _OBJECTS:
            if id(value := pending.popleft()) in seen:
                continue
            held, parts = [(each, each.read()) for each in _holders(value)], _parts(value)
            if held or parts:
                seen.add(id(value))
                self._held += held
                pending.extend([*parts, *(item for _, values in held for item in values)])

    @contextmanager
    def rewound(self) -> Iterator[None]:
        """What the block assigns to them is undone at its end."""
        present = [(holder, holder.read()) for holder, _ in self._held]
        try:
            _restore(self._held)
            yield
        finally:
            _restore(present)


def _restore(held: Iterable[tuple[_Holder, list[Any]]]) -> None:
    for holder, values in held:
        if [*map(id, holder.read())] != [*map(id, values)]:
            holder.write(values)


def _holders(value: Any) -> Iterator[_Holder]:
    kind = type(value)
    if issubclass(kind, list | deque | dict):
        if len(value) <= _ITEMS and kind.__module__ in ("builtins", "collections"):
            yield _Entries(value) if isinstance(value, dict) else _Items(value)
    elif kind is CellType:
        yield _Slot(value, vars(CellType)["cell_contents"])
    elif kind is FunctionType:
        if _is_users((scope := value.__globals__).get("__name__", "")):
            yield from (_Global(scope, name) for name in value.__code__.co_names if name in scope)
    elif kind is SimpleNamespace or (_is_users(kind.__module__) and is_plain_object(value)):
        if kind.__dictoffset__:
            yield _Entries(vars(value))
        for base in kind.__mro__:
            members = vars(base).values() if "__slots__" in vars(base) else ()
            yield from (_Slot(value, x) for x in members if type(x) is MemberDescriptorType)


def _parts(value: Any) -> Collection[object]:
    """What an object refers to for as long as it lives."""
    kind = type(value)
    if issubclass(kind, tuple):
        return value if len(value) <= _ITEMS else ()
    if kind is MethodType:
        return value.__self__, value.__func__
    if kind is functools.partial:
        return value.func, *value.args, *value.keywords.values()
    if kind is not FunctionType:
        return ()
    if _is_users(value.__globals__.get("__name__", "")):
        return *(value.__closure__ or ()), *(value.__defaults__ or ())
    return [value.__wrapped__] if hasattr(value, "__wrapped__") else ()


def _is_users(module: object) -> bool:
    """Python's own objects, such as queues and loggers, may be in use by other threads."""
    package = str(module).partition(".")[0]
    return package not in sys.stdlib_module_names and package not in STABLE_PACKAGES
