"""Finds the arrays that a function can reach other than through its array arguments.

Any of them might share memory with an argument, and what is done to them is not recorded.
"""

from __future__ import annotations

import functools
import itertools
import sys
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from types import CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np

_MOST_OBJECTS = 1000
"""The search is made at every call, nearest objects first."""
_LIBRARIES = sys.stdlib_module_names | {"numpy", "gpukern", "ml_dtypes"}
_IMPLICIT_NAMES = ("__call__", "__getitem__", "__setitem__", "__wrapped__")
_BARREN = frozenset({type(None), bool, int, float, complex, str, bytes, np.ufunc})


def reachable(roots: Iterable[Any]) -> Iterator[Any]:
    """The objects that the roots lead to. No code of the user's is run.

    An attribute is followed only if some function on the way has its name, so that an array which
    merely belongs to the same object does not count.
    """
    names: set[str] = set(_IMPLICIT_NAMES)
    owners: list[tuple[Any, Mapping[str, Any]]] = []
    seen: set[int] = set()
    waiting = deque(roots)
    while waiting and len(seen) < _MOST_OBJECTS:
        value = waiting.popleft()
        kind = type(value)
        if kind in _BARREN or id(value) in seen:
            continue
        seen.add(id(value))
        yield value
        if kind is not FunctionType:
            found = [(value, namespace) for namespace in _namespaces(value)]
            owners += found
            waiting += _attributes(found, names)
            waiting += itertools.islice(_parts(value), _MOST_OBJECTS)
        elif not _is_library(value.__globals__.get("__name__")):
            own = _names(value.__code__)
            waiting += map(value.__globals__.get, own)
            waiting += value.__defaults__, value.__kwdefaults__
            for cell in value.__closure__ or ():
                with suppress(ValueError):
                    waiting.append(cell.cell_contents)
            waiting += _attributes(owners, own - names)
            names |= own


def _is_library(module: object) -> bool:
    return isinstance(module, str) and module.partition(".")[0] in _LIBRARIES


def _names(code: CodeType) -> set[str]:
    inner = (_names(each) for each in code.co_consts if type(each) is CodeType)
    return set(code.co_names).union(*inner)


def _namespaces(value: Any) -> list[Mapping[str, Any]]:
    kind = type(value)
    if kind is ModuleType:
        return [] if _is_library(vars(value).get("__name__")) else [vars(value)]
    is_class = issubclass(kind, type)
    classes = (value if is_class else kind).__mro__
    found: list[Mapping[str, Any]] = [vars(c) for c in classes if not _is_library(c.__module__)]
    if kind.__dictoffset__ and not is_class:
        with suppress(AttributeError, TypeError):
            found.append(object.__getattribute__(value, "__dict__"))
    return found


def _attributes(owners: Iterable[tuple[Any, Mapping[str, Any]]], names: set[str]) -> Iterator[Any]:
    for owner, namespace in owners:
        for value in map(namespace.get, names):
            if type(value) is MemberDescriptorType:  # one of the `__slots__`
                with suppress(AttributeError, TypeError):
                    yield value.__get__(owner)
            elif value is not None:
                yield value


def _parts(value: Any) -> Iterable[Any]:
    kind = type(value)
    if issubclass(kind, dict):
        return dict.values(value)
    for sequence in (list, tuple, deque):
        if issubclass(kind, sequence):
            return sequence.__iter__(value)
    if kind is MethodType:
        return value.__func__, value.__self__
    if kind is staticmethod or kind is classmethod:
        return (value.__func__,)
    if kind is property:
        return value.fget, value.fset
    if kind is functools.partial:
        return value.func, value.args, value.keywords
    return ()
