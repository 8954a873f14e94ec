"""Finds where a subclass departs from the base class that a kernel would take it for."""

from __future__ import annotations

import enum
import functools
import sys
from collections.abc import Collection
from types import FunctionType, MethodDescriptorType, WrapperDescriptorType

import numpy as np

from gpukern.captures import TUPLE_FIELD


def _special(names: str) -> frozenset[str]:
    return frozenset(f"__{name}__" for name in names.split())


_BINARY = "add sub mul matmul truediv floordiv mod divmod pow lshift rshift and or xor"
_OPERATORS = _special("eq ne lt le gt ge neg pos abs invert bool getattribute") | {
    f"__{side}{name}__" for name in _BINARY.split() for side in ("", "r", "i")
}
_ITEMS = _special("getitem setitem len iter reversed contains")
OF_NUMBERS = (
    _OPERATORS
    | _special("int float complex index round floor ceil trunc array array_ufunc array_function")
    | {"real", "imag", "conjugate", "conj", "is_integer", "bit_count", "bit_length"}
    | {"dtype", "itemsize", "astype", "view", "item"}
)
OF_ARRAYS = (
    _ITEMS
    | _special("getattribute")
    | {"shape", "size", "ndim", "dtype", "strides", "itemsize", "nbytes", "T", "real", "imag"}
    | {"view", "transpose", "fill", "item"}
)
OF_TUPLES = _OPERATORS | _ITEMS | _special("array repr str format")

_PLAIN = frozenset({bool, int, float, complex, str, np.ndarray})
_UNDERSTOOD = (np.memmap, np.recarray, np.record, np.matrix)
"""NumPy's subclasses that index as arrays do. Kernels refuse what a matrix does otherwise."""


def departure(value: object) -> str | None:
    """Says how a number, a string or an array differs from its base, if kernels would miss that."""
    kind = type(value)
    if kind in _PLAIN or value.__class__ is not kind:  # A proxy is read as what it stands for.
        return None
    bases: tuple[type, ...]
    if isinstance(value, np.ndarray | np.void):
        bases = (np.ndarray, np.void, *_UNDERSTOOD)
        names = OF_ARRAYS if value.ndim else OF_ARRAYS | OF_NUMBERS
    elif isinstance(value, str):
        bases, names = (np.str_,), _OPERATORS | _ITEMS
    elif isinstance(value, np.generic):
        bases, names = (np.dtype(kind).type,), OF_NUMBERS
    elif isinstance(value, int | float | complex):
        if isinstance(value, enum.Flag) and vars(kind)["_boundary_"] is not enum.KEEP:
            return f"the class '{kind.__name__}' has a boundary other than enum.KEEP"
        bases, names = (), OF_NUMBERS
    elif isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ())):
        bases, names = (sys.modules["torch"].Tensor,), _ITEMS | {"shape"}
    else:
        return None
    name = _overridden(kind, bases, names)
    return name and f"the class '{kind.__name__}' has its own {name}, which a kernel would ignore"


def way_out(value: object, name: str) -> str:
    """An expression for the plain value of one that has a `departure`."""
    if isinstance(value, np.ndarray | np.generic):
        return f"np.asarray({name})" + ("[()]" if isinstance(value, np.generic) else "")
    for base in (int, float, complex, str):
        if isinstance(value, base):
            return f"{base.__name__}({name})"
    return f"{name}.as_subclass(torch.Tensor)"


def has_own_meaning(kind: type | None) -> bool:
    """Whether a class of tuples changes an operator, or what one of its fields gives."""
    if kind is None:
        return False
    names = OF_TUPLES.union(getattr(kind, "_fields", ()))
    return _overridden(kind, (), names) is not None


def is_dataclass(kind: type) -> bool:
    """Whether a class is a user's dataclass, and not also a tuple, a number or an array."""
    return (
        any("__dataclass_fields__" in vars(each) for each in kind.__mro__)
        and not issubclass(kind, (*_PLAIN, tuple, np.generic, BaseException))
        and kind.__module__.partition(".")[0] != "gpukern"
    )


def is_standard(member: object, name: str) -> bool:
    """Whether a member is what Python itself gives a number, a tuple or an enum by that name."""
    if isinstance(member, WrapperDescriptorType | MethodDescriptorType):
        return member.__name__ == name and member.__objclass__ is not object
    if isinstance(member, classmethod):
        member = member.__func__
    module = member.__globals__.get("__name__") if isinstance(member, FunctionType) else None
    return type(member) is TUPLE_FIELD or module in ("collections", "enum")


@functools.lru_cache(maxsize=256)
def _foreign_classes(kind: type, bases: tuple[type, ...]) -> list[type]:
    """The ancestors of `kind`, itself included, other than the bases and Python's own."""
    known = {each for base in (*bases, *_PLAIN, tuple) for each in base.__mro__}
    return [each for each in kind.__mro__ if each not in known]


def _overridden(kind: type, bases: tuple[type, ...], names: Collection[str]) -> str | None:
    for each in _foreign_classes(kind, bases):
        for name, member in vars(each).items():
            if name in names and not is_standard(member, name):
                return name
    return None
