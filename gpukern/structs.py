"""Dataclasses that are quick to define and to construct, for the compiler's own data.

The standard decorator compiles up to six methods for each class, which for this package took longer
than a small kernel's whole compilation. Here a method is compiled when it is first used.
"""

from __future__ import annotations

import dataclasses
import functools
import reprlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

__all__ = ["dataclass"]

_FROM_FACTORY = object()

if TYPE_CHECKING:
    from dataclasses import dataclass
else:

    def dataclass(cls: type | None = None, /, **options: bool) -> Any:
        """As `dataclasses.dataclass`, but with no order, `__post_init__` or keyword-only fields.

        A `frozen` class is hashable, and only the type checker refuses a store to one of its
        fields: refusing it at run time would make the constructor several times slower.
        """
        return functools.partial(_define, **options) if cls is None else _define(cls, **options)


def _define(cls: type, frozen: bool = False, eq: bool = True, **options: bool) -> type:
    has_repr = options.pop("repr", True)
    cls.__doc__ = cls.__doc__ or cls.__name__  # or else `dataclasses` would write one, slowly
    cls = dataclasses.dataclass(init=False, repr=False, eq=False, **options)(cls)
    if hasattr(cls, "__post_init__") or any(each.kw_only for each in dataclasses.fields(cls)):
        raise TypeError(f"{cls.__name__} needs the standard dataclass decorator")
    methods: dict[str, object] = {"__init__": _LazyMethod(cls, "__init__", _write_init)}
    if has_repr:
        methods["__repr__"] = _represent
    if eq:
        methods["__eq__"] = _LazyMethod(cls, "__eq__", _write_eq)
        methods["__hash__"] = _LazyMethod(cls, "__hash__", _write_hash) if frozen else None
    for name, method in methods.items():
        if vars(cls).get(name) is None:
            setattr(cls, name, method)
    return cls


class _LazyMethod:
    """Compiles a method at its first use, and puts that in its own place."""

    def __init__(self, cls: type, name: str, write: Callable[[Any], str]) -> None:
        self._cls, self._name, self._write = cls, name, write

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        cls, name = self._cls, self._name
        fields = dataclasses.fields(cls)
        namespace: dict[str, Any] = {f"_field_{each.name}": each for each in fields}
        namespace |= {"__name__": cls.__module__, "_FROM_FACTORY": _FROM_FACTORY}
        exec(f"def {name}{self._write(fields)}", namespace)
        method = namespace[name]
        method.__qualname__ = f"{cls.__qualname__}.{name}"
        setattr(cls, name, method)
        return method.__get__(instance, owner)


def _write_init(fields: tuple[dataclasses.Field[Any], ...]) -> str:
    parameters, stores = ["self"], []
    for each in fields:
        parameter = value = name = each.name
        if each.default_factory is not dataclasses.MISSING:
            parameter = f"{name}=_FROM_FACTORY"
            made = f"_field_{name}.default_factory()"
            value = f"{made} if {name} is _FROM_FACTORY else {name}" if each.init else made
        elif each.default is not dataclasses.MISSING:
            parameter = f"{name}=_field_{name}.default"
            value = name if each.init else f"_field_{name}.default"
        elif not each.init:
            continue
        if each.init:
            parameters.append(parameter)
        stores.append(f"self.{name} = {value}")
    return f"({', '.join(parameters)}): {'; '.join(stores) or 'pass'}"


def _write_eq(fields: tuple[dataclasses.Field[Any], ...]) -> str:
    equal = f"{_compared('self', fields)} == {_compared('other', fields)}"
    return f"(self, other): return {equal} if type(other) is type(self) else NotImplemented"


def _write_hash(fields: tuple[dataclasses.Field[Any], ...]) -> str:
    return f"(self): return hash({_compared('self', fields)})"


def _compared(owner: str, fields: tuple[dataclasses.Field[Any], ...]) -> str:
    return f"({''.join(f'{owner}.{each.name}, ' for each in fields if each.compare)})"


@reprlib.recursive_repr()
def _represent(self: Any) -> str:
    names = (each.name for each in dataclasses.fields(self) if each.repr)
    shown = ", ".join(f"{name}={getattr(self, name)!r}" for name in names)
    return f"{type(self).__qualname__}({shown})"
