"""Reaches the arrays inside arguments and results."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


def mapped(function: Callable[[Any], Any], value: Any, only_tuples: bool = False) -> Any:
    """A value with each leaf replaced. A container in which nothing changes stays itself."""
    kind = type(value)
    is_named = issubclass(kind, tuple) and hasattr(kind, "_make")
    if not (kind is tuple or is_named or (kind in (list, dict) and not only_tuples)):
        return function(value)
    old = list(value.values() if kind is dict else value)
    new = [mapped(function, item, only_tuples) for item in old]
    if all(one is other for one, other in zip(old, new, strict=True)):
        return value
    if kind is dict:
        return dict(zip(value, new, strict=True))
    return kind._make(new) if is_named else kind(new)


def leaves(value: Any) -> list[Any]:
    found: list[Any] = []
    mapped(found.append, value)
    return found
