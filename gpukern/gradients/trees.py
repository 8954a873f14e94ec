"""Reaches the numbers and arrays inside tuples, lists, dicts and dataclasses."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Iterable
from typing import Any

from gpukern.jit.objects import own_attributes


def mapped(function: Callable[[Any], Any], tree: Any) -> Any:
    """A copy of the containers with each leaf replaced. No constructor of the user's runs."""
    if (items := _items(tree)) is None:
        return function(tree)
    new = {key: mapped(function, item) for key, item in items.items()}
    if isinstance(tree, tuple):
        return tuple.__new__(type(tree), new.values())
    result = copy.copy(tree)
    store = type(tree).__setitem__ if isinstance(tree, list | dict) else object.__setattr__
    for key, item in new.items():
        store(result, key, item)
    return result


def leaves(tree: Any) -> list[Any]:
    if (items := _items(tree)) is None:
        return [tree]
    return [leaf for item in items.values() for leaf in leaves(item)]


def rebuilt(tree: Any, new_leaves: Iterable[Any]) -> Any:
    remaining = iter(new_leaves)
    return mapped(lambda _: next(remaining), tree)


def matching(tree: Any, other: Any, name: str) -> list[tuple[str, Any]]:
    """What `other` has in the place of each leaf of `tree`, and how that is written from `name`."""
    if (items := _items(tree)) is None:
        return [(name, other)]
    given = _items(other)
    if given is None or given.keys() != items.keys():
        raise TypeError(
            f"{name} must be a {type(tree).__name__} with the same {len(items)} items as the "
            f"value that it goes with, and is {other!r}"
        )
    form = "{}.{}" if dataclasses.is_dataclass(tree) else "{}[{!r}]"
    return [
        found
        for key, item in items.items()
        for found in matching(item, given[key], form.format(name, key))
    ]


def extras(tree: Any) -> list[tuple[Any, str, Any]]:
    """The attributes of its dataclasses that are not fields, each as its owner, name and value.

    `mapped` carries them over unchanged, though they may have been computed from the fields.
    """
    if (items := _items(tree)) is None:
        return []
    attributes = own_attributes(tree) if dataclasses.is_dataclass(tree) else {}
    own = [(tree, name, value) for name, value in attributes.items() if name not in items]
    return own + [found for item in items.values() for found in extras(item)]


def without_extras(copied: Any) -> Any:
    for owner, name, _ in extras(copied):
        object.__delattr__(owner, name)
    return copied


def _items(tree: Any) -> dict[Any, Any] | None:
    if isinstance(tree, tuple | list):
        return dict(enumerate(tree))
    if isinstance(tree, dict):
        return tree
    if dataclasses.is_dataclass(type(tree)) and not isinstance(tree, type):
        names = (field.name for field in dataclasses.fields(tree))
        return {name: getattr(tree, name) for name in names if hasattr(tree, name)}
    return None
