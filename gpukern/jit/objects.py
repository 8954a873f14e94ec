"""Which attributes of the objects among a kernel's arguments a launch reads.

Only translating a kernel shows which it uses. So a launch starts with none, and the front end asks
for more (`UnreadAttributes`) until it has enough. What was found is kept in the disk cache, where
it is only a head start: too few names are asked for again.
"""

from __future__ import annotations

import enum
import functools
import inspect
import json
from collections.abc import Iterable
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from gpukern.cache import store
from gpukern.cache.code_objects import dump_code
from gpukern.cache.keys import digest, key
from gpukern.captures import MISSING, STABLE_PACKAGES
from gpukern.types import is_torch_dtype

_FUNCTIONS = FunctionType, BuiltinFunctionType, np.ufunc, functools.partial, type(np.dot)
_CONSTANTS = *_FUNCTIONS, type, ModuleType, str, range, np.dtype
_COMPILED_MEMBERS = FunctionType, classmethod, staticmethod, property, int, float, complex, tuple
"""What the front end takes from a class itself. A number there is a constant, as a global is."""


class Selection:
    """For one kernel, the names that it looks up on instances of each class."""

    def __init__(self, function: FunctionType, cache: bool) -> None:
        self._function = function
        self._cache = cache
        self._names: dict[str, tuple[str, ...]] = {}
        self._unsettled: set[type] = set()

    @property
    def is_settled(self) -> bool:
        """Whether the kernel has been translated with the names that there are now."""
        return not self._unsettled

    def names(self, cls: type) -> tuple[str, ...]:
        name = _name_of(cls)
        if name not in self._names:
            stored = store.read(self._key(cls)) if self._is_stored() else None
            if stored is None:
                self._unsettled.add(cls)
            self._names[name] = tuple(json.loads(stored or "[]"))
        return self._names[name]

    def add(self, cls: type, names: Iterable[str]) -> None:
        self._unsettled.add(cls)
        self._names[_name_of(cls)] = tuple(sorted({*self.names(cls), *names}))

    def settle(self) -> None:
        classes, self._unsettled = self._unsettled, set()
        for cls in list(classes) if self._is_stored() else ():
            store.write(self._key(cls), json.dumps(self.names(cls)).encode())

    def _is_stored(self) -> bool:
        return self._cache and store.folder() is not None

    def _key(self, cls: type) -> str:
        """Editing a method changes it, so that a name which is no longer used is dropped."""
        members = [each for base in cls.__mro__ for each in vars(base).values()]
        functions = [each.fget if isinstance(each, property) else each for each in members]
        codes: list[CodeType] = [
            each.__code__ for each in (self._function, *functions) if type(each) is FunctionType
        ]
        return key("attributes", _name_of(cls), [digest(dump_code(code)) for code in codes])


def _name_of(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"


def stored_attribute(value: object, name: str) -> Any:
    """An attribute that the launch passes, or `MISSING` if it is left to the front end."""
    member = next((vars(c)[name] for c in type(value).__mro__ if name in vars(c)), MISSING)
    if isinstance(member, _COMPILED_MEMBERS) and (
        isinstance(member, property) or name not in own_attributes(value)
    ):
        return MISSING
    try:
        return getattr(value, name)
    except (AttributeError, LookupError):
        return MISSING


def own_attributes(value: object) -> dict[str, Any]:
    return vars(value) if type(value).__dictoffset__ else {}


def is_constant_attribute(value: object) -> bool:
    """Whether an attribute can only be a compile-time value: a string, a dtype, a function."""
    is_member = isinstance(value, enum.Enum) and not isinstance(value, int | float | complex)
    return is_member or isinstance(value, _CONSTANTS) or is_torch_dtype(value)


def annotation_of(cls: type, name: str) -> tuple[object, dict[str, Any]]:
    """The annotation of an attribute, unevaluated, and the globals of the class that has it."""
    for base in cls.__mro__:
        if name in (annotations := inspect.get_annotations(base)):
            return annotations[name], getattr(inspect.getmodule(base), "__dict__", {})
    return None, {}


def has_attributes(value: object) -> bool:
    return bool(type(value).__dictoffset__) or hasattr(type(value), "__slots__")


def is_plain_object(value: object) -> bool:
    """Whether all that a value holds is in its attributes."""
    cls = type(value)
    if hasattr(cls, "__array__") or isinstance(value, (list, dict, set, *_CONSTANTS)):
        return False
    return has_attributes(value) and cls.__module__.partition(".")[0] not in STABLE_PACKAGES
