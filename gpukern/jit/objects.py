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
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

import numpy as np

from gpukern.cache import store
from gpukern.cache.code_objects import dump_code
from gpukern.cache.keys import digest, key
from gpukern.captures import LOOP_METHOD, MISSING, STABLE_PACKAGES
from gpukern.signature import UnreadAttributes
from gpukern.types import is_torch_dtype

_FUNCTIONS = FunctionType, BuiltinFunctionType, np.ufunc, functools.partial, type(np.dot)
_CONSTANTS = *_FUNCTIONS, type, ModuleType, str, range, np.dtype
_COMPILED_MEMBERS = FunctionType, classmethod, staticmethod, property, int, float, complex, tuple
"""What the front end takes from a class itself. A number there is a constant, as a global is."""


class Selection:
    """For one kernel, the names that it looks up on an object of some class at some place."""

    def __init__(self, function: FunctionType, cache: bool) -> None:
        self._function = function
        self._cache = cache
        self._names: dict[tuple[str, str], tuple[str, ...]] = {}
        self._unsettled: set[tuple[type, str]] = set()

    @property
    def is_settled(self) -> bool:
        """Whether the kernel has been translated with the names that there are now."""
        return not self._unsettled

    def names(self, cls: type, place: str) -> tuple[str, ...]:
        entry = _name_of(cls), place
        if entry not in self._names:
            stored = store.read(self._key(cls, place)) if self._is_stored() else None
            if stored is None:
                self._unsettled.add((cls, place))
            self._names[entry] = tuple(json.loads(stored or "[]"))
        return self._names[entry]

    def add(self, unread: UnreadAttributes) -> None:
        cls = unread.owner
        for place in unread.places:
            self._unsettled.add((cls, place))
            names = {*self.names(cls, place), *unread.names}
            self._names[_name_of(cls), place] = tuple(sorted(names))

    def settle(self) -> None:
        found, self._unsettled = self._unsettled, set()
        for cls, place in list(found) if self._is_stored() else ():
            store.write(self._key(cls, place), json.dumps(self.names(cls, place)).encode())

    def _is_stored(self) -> bool:
        return self._cache and store.folder() is not None

    def _key(self, cls: type, place: str) -> str:
        """Editing a method changes it, so that a name which is no longer used is dropped."""
        members = [each for base in cls.__mro__ for each in vars(base).values()]
        functions = [each.fget if isinstance(each, property) else each for each in members]
        codes = [
            digest(dump_code(each.__code__))
            for each in (self._function, *functions)
            if type(each) is FunctionType
        ]
        return key("attributes", _name_of(cls), place, codes)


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
        if isinstance(member, functools.cached_property):  # from the user's own code
            raise
        return MISSING


def own_attributes(value: object) -> dict[str, Any]:
    return vars(value) if type(value).__dictoffset__ else {}


def is_constant_attribute(value: object) -> bool:
    """Whether an attribute can only be a compile-time value: a string, a dtype, a function."""
    is_member = isinstance(value, enum.Enum) and not isinstance(value, int | float | complex)
    is_ufunc = hasattr(type(value), LOOP_METHOD)
    return is_member or is_ufunc or isinstance(value, _CONSTANTS) or is_torch_dtype(value)


def annotation_of(cls: type, name: str) -> tuple[object, dict[str, Any]]:
    """The annotation of an attribute, unevaluated, and the globals of the class that has it."""
    for base in cls.__mro__:
        if name in (annotations := inspect.get_annotations(base)):
            return annotations[name], getattr(inspect.getmodule(base), "__dict__", {})
    return None, {}


def is_kernel(value: object) -> bool:
    return hasattr(type(value), "forall")


def has_kernels(cls: type) -> bool:
    return any(is_kernel(member) for base in cls.__mro__ for member in vars(base).values())


def is_plain_object(value: object) -> bool:
    """Whether all that a value holds is in its attributes."""
    cls = type(value)
    if hasattr(cls, "__array__") or isinstance(value, (list, dict, set, *_CONSTANTS)):
        return False
    has_attributes = bool(cls.__dictoffset__) or hasattr(cls, "__slots__")
    return has_attributes and cls.__module__.partition(".")[0] not in STABLE_PACKAGES
