"""Describes Python objects for a key. Objects with equal descriptions translate alike.

Only kinds that are listed here have a description. An instance of a user's class has none: the
front end may compare, test or print it, and its methods could then read anything.
"""

from __future__ import annotations

import abc
import enum
import functools
import inspect
import sys
from collections.abc import Mapping
from types import (
    CodeType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import numpy as np

from gpukern.cache.code_objects import dump_code
from gpukern.cache.keys import UnkeyableError, digest
from gpukern.captures import MISSING, STABLE_PACKAGES, TUPLE_FIELD, dataclass_fields
from gpukern.types import is_torch_dtype

_PLAIN = frozenset({type(None), type(...), type(NotImplemented), bool, str, bytes})


class Objects:
    """Numbers each object that has an identity as it is first met, so that `is` is keyed too."""

    def __init__(self, copies: Mapping[int, Any] | None = None) -> None:
        """`copies` are, by the ids of arrays, the contents that went into the code."""
        self.numbered: list[object] = []
        self.arrays: list[Any] = []
        """The arrays and records whose contents have been described."""
        self._numbers: dict[int, int] = {}
        self._copies = copies or {}

    def number(self, value: object) -> int | None:
        return self._numbers.get(id(value))

    def describe(self, value: Any) -> object:
        kind = type(value)
        if kind in _PLAIN:
            return value
        if value is MISSING:
            return ("missing",)
        if kind is int:
            return "int", hex(value)  # `repr` refuses very long ones
        if kind in (float, complex):
            return kind.__name__, np.asarray(value).tobytes()
        if kind in (range, slice):
            return kind.__name__, self.describe((value.start, value.stop, value.step))
        if isinstance(value, tuple):
            hidden = sorted(vars(value)) if kind.__dictoffset__ else []
            items = map(self.describe, tuple.__iter__(value))
            return "tuple", kind is tuple or self.describe(kind), hidden, *items
        if kind is dict:  # of keyword arguments
            return "dict", self.describe(tuple(value.items()))
        if isinstance(value, np.dtype):
            return "dtype", _dtype(value)
        if is_torch_dtype(value):
            return "dtype", str(value)
        if kind is np.finfo or kind is np.iinfo:
            return kind.__name__, _dtype(value.dtype)
        if isinstance(value, np.ndarray | np.generic):
            if isinstance(value, np.ndarray | np.void):
                self.arrays.append(value)
            contents = self._copies.get(id(value), value).tobytes()
            return _stable_name(kind, True), _dtype(value.dtype), value.shape, digest(contents)
        if isinstance(value, CodeType):
            return "code", digest(dump_code(value))
        if id(value) in self._numbers:
            return "again", self._numbers[id(value)]
        self._numbers[id(value)] = len(self.numbered)
        self.numbered.append(value)
        return _stable_name(value) or self._describe_own(value)

    def _describe_own(self, value: Any) -> object:
        kind = type(value)
        if isinstance(value, enum.Enum):
            return "member", self.describe(kind), value._name_, self.describe(value._value_)
        if kind is functools.partial:
            return "partial", self.describe((value.func, value.args))
        if kind is classmethod or kind is staticmethod:
            return kind.__name__, self.describe(value.__func__)
        if kind is TUPLE_FIELD:
            return "field", value.__reduce__()[1][0]
        if value is tuple.__new__ or (kind is type(tuple.__add__) and value.__objclass__ is tuple):
            return "of tuple", value.__name__
        if value is SimpleNamespace.__getattribute__:
            return "of namespace", value.__name__
        if kind is MemberDescriptorType:
            return "slot", value.__name__
        if kind is MethodType:
            return "method", self.describe((value.__func__, value.__self__))
        if kind is property:
            return "property", self.describe((value.fget, value.fset))
        if kind.__module__ == "gpukern.language.position":
            return "position", repr(value)
        if kind is FunctionType:
            module = value.__globals__.get("__name__", "")
            # Kernels know these by identity, which their code does not settle.
            if not module.startswith(("gpukern.language.", "numpy.")):
                code = self.describe(value.__code__)
                return "function", module, value.__name__, value.__qualname__, code
        elif kind is ModuleType:
            return "module", value.__name__, self._own_dtype(value)
        elif kind is type or kind is abc.ABCMeta or kind is enum.EnumType:
            names = value.__module__, value.__name__, value.__qualname__
            contents = self.describe((value.__bases__, _class_contents(value)))
            return "class", names, contents, self._own_dtype(value)
        raise UnkeyableError

    def _own_dtype(self, value: object) -> object:
        """What `np.dtype(value)` would take."""
        dtype = inspect.getattr_static(value, "dtype", None)
        return self.describe(dtype) if isinstance(dtype, np.dtype) else None


def _class_contents(cls: Any) -> object:
    """What the front end takes from a class without recording it."""
    if isinstance(cls, enum.EnumType):
        own = (base for base in cls.__mro__ if base.__module__ not in ("enum", "builtins"))
        special = (x for base in own for name, x in vars(base).items() if name.endswith("__"))
        if any(
            callable(x) and getattr(x, "__module__", None) not in ("enum", None) for x in special
        ):
            raise UnkeyableError  # Its own operators would run while the kernel compiles.
        members: Mapping[str, enum.Enum] = cls.__members__
        return tuple((name, member._value_) for name, member in members.items())
    if issubclass(cls, tuple):
        return getattr(cls, "_fields", None), tuple(sorted(vars(cls)))
    if hasattr(cls, "__dataclass_fields__"):
        is_frozen, is_own = cls.__dataclass_params__.frozen, "__dataclass_params__" in vars(cls)
        fields = tuple(map(tuple, dataclass_fields(cls)))
        return fields, is_frozen, is_own, bool(cls.__dictoffset__), inspect.isabstract(cls)
    return None


def _stable_name(value: object, required: bool = False) -> str | None:
    """The name of a function or class of a package whose version is in every key."""
    module = name = None
    # A module or an instance of the user's class is not asked: its `__getattr__` may raise.
    has_stable_type = type(value).__module__.partition(".")[0] in (*STABLE_PACKAGES, "enum")
    if has_stable_type and not isinstance(value, ModuleType):
        module = "numpy" if isinstance(value, np.ufunc) else getattr(value, "__module__", None)
        name = getattr(value, "__name__", None)
    if isinstance(module, str) and isinstance(name, str):
        is_stable = module == "enum" or module.partition(".")[0] in STABLE_PACKAGES
        is_helper = isinstance(value, FunctionType) and not module.startswith(
            ("gpukern.language.", "numpy", "enum")
        )
        if is_stable and not is_helper and getattr(sys.modules.get(module), name, None) is value:
            return f"{module}.{name}"
    if required:
        raise UnkeyableError
    return None


def _dtype(dtype: np.dtype[Any]) -> object:
    if dtype.metadata is not None or dtype.hasobject:
        raise UnkeyableError
    fields = [(name, _dtype(of[0]), of[1:]) for name, of in (dtype.fields or {}).items()]
    inner = dtype.subdtype and (_dtype(dtype.base), dtype.shape)
    return dtype.type.__name__, dtype.str, dtype.isalignedstruct, fields, inner
