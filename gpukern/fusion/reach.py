"""Finds the arrays that a function can reach other than through its array arguments.

Any of them might share memory with an argument, and what is done to them is not recorded.
"""

from __future__ import annotations

import dis
import functools
import gc
import itertools
import sys
import weakref
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from contextvars import ContextVar
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    MemberDescriptorType,
    ModuleType,
)
from typing import Any

import numpy as np

_MOST_OBJECTS, _MOST_ITEMS = 1000, 10_000
"""The search is made at every call, so it gives up beyond these."""
_LIBRARIES = sys.stdlib_module_names | {
    *("gpukern", "numpy", "ml_dtypes", "scipy", "pandas", "xarray"),
    *("cupy", "torch", "jax", "jaxlib"),
}
"""Their code is not read: it reaches only the arrays that it is given, or that its objects hold."""
_WITHOUT_STATE = frozenset({"object", "ABC", "Generic", "Protocol"})
_CONSTRUCTORS = frozenset({"__init__", "__new__", "__post_init__"})
_HOLD_NOTHING = frozenset(
    {type(None), bool, int, float, complex, str, bytes, np.ufunc, CodeType}
    | {kind for kind in np.sctypeDict.values() if kind is not np.void}
)
_ANY_ATTRIBUTE = frozenset(
    "getattr getattr_static __getattribute__ vars __dict__ attrgetter methodcaller getmembers "  # noqa: SIM905
    "asdict astuple replace deepcopy dump dumps".split()
)
"""What reads attributes that the code does not name."""
_ANY_OBJECT = frozenset(
    "globals __globals__ eval exec __import__ import_module _getframe currentframe f_globals "  # noqa: SIM905
    "f_locals from_address get_objects get_referrers".split()
)


class AliasSearch:
    """A search of the objects that some roots lead to. No code of the user's is run.

    An attribute of a user's object is followed only if some function on the way could read it, so
    that an array which merely belongs to the same object does not count.
    """

    def __init__(self, roots: Iterable[Any]) -> None:
        self.objects: dict[int, Any] = {}
        self.names: set[str] = {"__wrapped__"}
        """Of the globals, attributes and library functions that the code on the way uses."""
        self.gap: str | None = None
        """Why there may be more objects than these."""
        self._owners: list[tuple[Any, Mapping[str, Any]]] = []
        self._waiting = deque(roots)
        while self._waiting and not self.gap:
            value = self._waiting.popleft()
            if type(value) not in _HOLD_NOTHING and id(value) not in self.objects:
                self.objects[id(value)] = value
                self._visit(value)
                if len(self.objects) > _MOST_OBJECTS:
                    self.gap = f"it reaches over {_MOST_OBJECTS:,} objects"

    def _visit(self, value: Any) -> None:
        kind = type(value)
        if kind is FunctionType:
            self._visit_function(value)
        elif issubclass(kind, ModuleType):
            if not _is_library(vars(value).get("__name__")):
                self._add_owner(value, vars(value))
            elif value is sys and "modules" in self.names:
                self.gap = "it uses sys.modules"
        elif kind.__module__ == "gpukern.jit.capture":
            self.gap = "it may launch a graph"
        elif kind.__name__ == "cython_function_or_method":
            self._add_names({value.__name__})
        elif issubclass(kind, type):
            self._add_classes(value, value, skipped=frozenset())
        else:
            self._visit_instance(value)

    def _visit_function(self, function: FunctionType) -> None:
        self._waiting += function.__defaults__, function.__kwdefaults__, *vars(function).values()
        for cell in function.__closure__ or ():
            with suppress(ValueError):
                self._waiting.append(cell.cell_contents)
        if _is_library(function.__globals__.get("__name__")):
            self._add_names({function.__name__})
            return
        names, imports = _names(function.__code__)
        self._add_names(names)
        self._waiting += map(function.__globals__.get, names)
        if imports:
            package = function.__globals__.get("__package__") or ""
            homes = itertools.accumulate(package.split("."), "{}.{}".format)
            self._waiting += map(sys.modules.get, (*imports, *homes))

    def _visit_instance(self, value: Any) -> None:
        kind = type(value)
        self._add_classes(value, kind, skipped=_CONSTRUCTORS)
        if kind.__dictoffset__:
            with suppress(AttributeError, TypeError):
                self._add_owner(value, object.__getattribute__(value, "__dict__"))
        if _has_library_methods(kind):  # type: ignore[arg-type]
            self._add_names({value.__name__ if kind is BuiltinFunctionType else kind.__name__})
            parts = [*itertools.islice(_parts(value), _MOST_ITEMS + 1)]
            self._waiting += (part for part in parts if type(part) not in _HOLD_NOTHING)
            if len(parts) > _MOST_ITEMS:
                self.gap = f"it reaches a container of over {_MOST_ITEMS:,} items"

    def _add_classes(self, owner: Any, kind: type, skipped: frozenset[str]) -> None:
        for namespace in map(vars, _users_classes(kind)):
            self._add_owner(owner, namespace)
            # Python calls special methods without the code naming them.
            self._waiting += (
                method
                for name, method in namespace.items()
                if name.startswith("__") and callable(method) and name not in skipped
            )

    def _add_owner(self, owner: Any, namespace: Mapping[str, Any]) -> None:
        self._owners.append((owner, namespace))
        self._waiting += _attributes(owner, namespace, self.names)

    def _add_names(self, names: Iterable[str]) -> None:
        if new := {*names} - self.names:
            self.names |= new
            for owner, namespace in self._owners:
                self._waiting += _attributes(owner, namespace, new)
            if new & {"type", "__class__"}:  # An instance then leads to making another.
                self._add_names(_CONSTRUCTORS)
            if ways := new & _ANY_OBJECT:
                self.gap = f"it uses {min(ways)}"
            elif "modules" in new and id(sys) in self.objects:
                self.gap = "it uses sys.modules"


def _is_library(module: object) -> bool:
    return isinstance(module, str) and module.partition(".")[0] in _LIBRARIES


@functools.lru_cache(maxsize=1024)
def _users_classes(kind: type) -> list[type]:
    return [each for each in kind.__mro__ if not _is_library(each.__module__)]


@functools.lru_cache(maxsize=1024)
def _has_library_methods(kind: type) -> bool:
    """Those are not read, so they may use anything that an instance holds. Ours use no array."""
    libraries = {
        each.__module__.partition(".")[0]
        for each in kind.__mro__
        if _is_library(each.__module__) and each.__name__ not in _WITHOUT_STATE
    }
    return bool(libraries) and "gpukern" not in libraries


@functools.lru_cache(maxsize=4096)
def _names(code: CodeType) -> tuple[frozenset[str], frozenset[str]]:
    """The names that code and the code in it use, and the modules that they import."""
    imports = {each.argval for each in dis.get_instructions(code) if each.opname == "IMPORT_NAME"}
    names = {part for name in code.co_names for part in name.split(".")}
    for constant in code.co_consts:
        if type(constant) is CodeType:
            inner_names, inner_imports = _names(constant)
            names |= inner_names
            imports |= inner_imports
        elif type(constant) is tuple:  # as are the attributes in a `case Point(x=x)`
            names |= {each for each in constant if type(each) is str}
    return frozenset(names), frozenset(imports | {name.partition(".")[0] for name in imports})


def _attributes(owner: Any, namespace: Mapping[str, Any], names: set[str]) -> Iterator[Any]:
    if not names.isdisjoint(_ANY_ATTRIBUTE):
        names = {*namespace} - {"__builtins__", "__loader__", "__spec__"}
    for value in map(namespace.get, names):
        if type(value) is MemberDescriptorType:  # one of the `__slots__`
            with suppress(AttributeError, TypeError):
                yield value.__get__(owner)
        elif value is not None:
            yield value


def _parts(value: Any) -> Iterable[Any]:
    """What a library's object holds. The garbage collector knows, but for a few kinds."""
    kind = type(value)
    if kind is dict:
        return itertools.chain.from_iterable(value.items())
    if kind in (list, tuple, deque, set, frozenset):
        return value  # type: ignore[no-any-return]
    if issubclass(kind, np.ndarray):
        array = np.asarray(value)
        held = array.flat if array.dtype.hasobject else ()
        return itertools.chain(_referents(value), held)
    if kind is np.void and value.dtype.hasobject:
        return value.item()  # type: ignore[no-any-return]
    if kind is np.flatiter or kind is np.void:
        return (value.base,)
    if kind is np.broadcast:
        return value.iters  # type: ignore[no-any-return]
    if kind is np.nditer:
        with suppress(ValueError):  # it is closed
            return value.operands  # type: ignore[no-any-return]
    if kind is ContextVar:
        return (value.get(None), *_referents(value))
    if issubclass(kind, weakref.ref):
        return (weakref.ref.__call__(value),)
    if kind in weakref.ProxyTypes:
        with suppress(ReferenceError):
            return (value.__repr__.__self__,)
    return _referents(value)


def _referents(value: Any) -> list[Any]:
    return [part for part in gc.get_referents(value) if part is not type(value)]
