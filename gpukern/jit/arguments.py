"""Matches a call to a kernel's parameters, and turns its values into types and frame words."""

from __future__ import annotations

import ctypes
import enum
import inspect
import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from gpukern.errors import CompileError, Span
from gpukern.jit.foreign import view_of
from gpukern.language import Const
from gpukern.runtime.views import View
from gpukern.signature import Argument, ArrayArgument, ConstArgument, ScalarArgument, TupleArgument
from gpukern.types import BOOL, COMPLEX128, FLOAT64, INT64, Complex, Element, Record, element_of

NONE = ConstArgument(None)

_WEAK_BOOL, _WEAK_INT, _WEAK_FLOAT, _WEAK_COMPLEX = (
    ScalarArgument(type_, weak=True) for type_ in (BOOL, INT64, FLOAT64, COMPLEX128)
)


class Parameters:
    """The parameter list of a kernel."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._kernel = function.__name__
        self._signature = inspect.signature(function, follow_wrapped=False)
        parameters = self._signature.parameters.values()
        self.names = tuple(self._signature.parameters)
        self.is_const = tuple(_is_const(item.annotation, function) for item in parameters)
        self._code = function.__code__
        self._is_variadic = any(
            item.kind in (item.VAR_POSITIONAL, item.VAR_KEYWORD) for item in parameters
        )
        self._all_positional = all(item.kind <= item.POSITIONAL_OR_KEYWORD for item in parameters)

    def call(self, args: Sequence[object], kwargs: Mapping[str, object]) -> Call:
        if self._is_variadic:
            place = Span(self._code.co_filename, self._code.co_firstlineno, function=self._kernel)
            raise CompileError(
                "a kernel cannot have *args or **kwargs", place, "Take a tuple instead."
            )
        return Call(self._kernel, self, self.bind(args, kwargs))

    def bind(self, args: Sequence[object], kwargs: Mapping[str, object]) -> Sequence[object]:
        """A value for each parameter, in order."""
        if self._all_positional and not kwargs and len(args) == len(self.names):
            return args
        try:
            bound = self._signature.bind(*args, **kwargs)
        except TypeError as error:
            given = len(args) + len(kwargs)
            raise TypeError(
                f"{self._kernel}({', '.join(self.names)}) was given {given} "
                f"argument{'' if given == 1 else 's'}: {error}"
            ) from None
        bound.apply_defaults()
        return tuple(bound.arguments.values())


class Call:
    """The values of one launch. Until its frame is made, an array may move to another device."""

    def __init__(self, kernel: str, parameters: Parameters, values: Sequence[object]) -> None:
        self.kernel = kernel
        self.names = parameters.names
        self.kinds: list[type] = []
        self.views: list[View] = []
        self.view_names: list[str] = []
        self._parts: list[int | list[int]] = []
        """For each leaf, its words or its position among the views."""
        self.arguments = tuple(
            self._read(name, value, is_const)
            for name, value, is_const in zip(
                parameters.names, values, parameters.is_const, strict=True
            )
        )

    def extend_frame(self, frame: list[int]) -> list[int]:
        """Appends the arguments to a frame, and gives the first word of each view."""
        first_words = []
        for part in self._parts:
            if isinstance(part, int):
                first_words.append(len(frame))
                frame += _array_words(self.views[part])
            else:
                frame += part
        return first_words

    def describe(self, name: str) -> str:
        return f"argument '{name}' of {self.kernel}"

    def _read(self, name: str, value: Any, is_const: bool = False) -> Argument:
        self.kinds.append(type(value))
        if isinstance(value, tuple) and not is_const:
            items = (self._read(f"{name}[{at}]", item) for at, item in enumerate(value))
            return TupleArgument(tuple(items), getattr(value, "_fields", None))
        try:
            if value is None:
                return NONE
            return (
                ConstArgument(value, constant_key(value)) if is_const else self._leaf(name, value)
            )
        except (TypeError, ValueError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"{self.describe(name)}: {error}") from error.__cause__

    def _leaf(self, name: str, value: Any) -> Argument:
        if isinstance(value, int | float | complex | np.generic):
            argument, words = _scalar(value)
            self._parts.append(words)
            return argument
        view = view_of(value)
        if view is None:
            raise TypeError(f"a kernel cannot take {_kind_of(value)}; {_remedy(value)}")
        self._parts.append(len(self.views))
        self.views.append(view)
        self.view_names.append(name)
        return array_argument(view)


def array_argument(view: View) -> ArrayArgument:
    element = element_of(view.dtype)
    strides = _used_strides(view, element)
    unit_axis = None
    if strides and strides[-1] == element.itemsize:
        unit_axis = len(strides) - 1
    elif strides and strides[0] == element.itemsize:
        unit_axis = 0
    return ArrayArgument(element, len(strides), _is_aligned(view, strides, element), unit_axis)


def constant_key(value: Any) -> object:
    """What makes a compile-time value the same as another. Equality would join 0, 0.0 and -0.0."""
    if isinstance(value, tuple):
        return type(value), *map(constant_key, value)
    if isinstance(value, float | complex | np.generic):
        return type(value), np.asarray(value).tobytes()
    if value is None or isinstance(value, int | str | range | np.dtype | enum.Enum):
        return type(value), value
    if callable(value):
        return type(value), id(value)  # The signature keeps the value alive.
    raise TypeError(
        f"a gk.Const is a number, a dtype, a function or a tuple of them, not {_kind_of(value)}"
    )


def _used_strides(view: View, element: Element) -> list[int]:
    size = element.itemsize
    return [s if extent > 1 else size for extent, s in zip(view.shape, view.strides, strict=True)]


def _is_aligned(view: View, strides: list[int], element: Element) -> bool:
    bits = view.address
    for stride in strides:
        bits |= stride
    return not bits % element.alignment


def _array_words(view: View) -> Iterator[int]:
    element = element_of(view.dtype)
    strides = _used_strides(view, element)
    unit = element.alignment if _is_aligned(view, strides, element) else 1
    yield view.address
    yield from view.shape
    for stride in strides:
        yield stride // unit


def _scalar(value: Any) -> tuple[ScalarArgument, list[int]]:
    # np.float64 and np.complex128 are also Python numbers, but are not weak.
    if isinstance(value, np.generic):
        element = element_of(value.dtype)
        if isinstance(element, Record):
            raise TypeError("a kernel cannot take one record; pass np.asarray(x), a 0-d array")
        if isinstance(element, Complex):
            return ScalarArgument(element), [_bits(value.real), _bits(value.imag)]
        return ScalarArgument(element), [_bits(value) if element.is_float else int(value)]
    if isinstance(value, bool):
        return _WEAK_BOOL, [int(value)]
    if isinstance(value, int):
        if not -(2**63) <= value < 2**63:
            remedy = "; pass np.uint64(x)" if 0 < value < 2**64 else ""
            raise ValueError(f"a Python int must fit in int64, and {value} does not{remedy}")
        return _WEAK_INT, [int(value)]
    if isinstance(value, float):
        return _WEAK_FLOAT, _weak_words(value)
    return _WEAK_COMPLEX, _weak_words(value.real) + _weak_words(value.imag)


def _bits(value: np.generic) -> int:
    return int.from_bytes(value.tobytes(), "little")


def _weak_words(value: float) -> list[int]:
    # ctypes rounds a float that is too large to infinity, as NumPy does, where struct would raise.
    return list(struct.unpack("<QI", struct.pack("<d", value) + bytes(ctypes.c_float(value))))


def _kind_of(value: object) -> str:
    return f"a value of type {type(value).__name__}"


def _remedy(value: object) -> str:
    if isinstance(value, list | range) or hasattr(type(value), "__array__"):
        return "make an array of it with np.asarray(x)"
    if callable(value) or isinstance(value, np.dtype | str):
        return "annotate the parameter with gk.Const to make it a compile-time value"
    return "it takes arrays, numbers, None and tuples of these"


def _is_const(annotation: object, function: Callable[..., Any]) -> bool:
    if not isinstance(annotation, str):
        return annotation is Const or getattr(annotation, "__origin__", None) is Const
    # A postponed annotation may name what is local to a function, or imported only for type checks.
    path = annotation.strip("'\" ").partition("[")[0].split(".")
    found = getattr(function, "__globals__", {}).get(path[0])
    for name in path[1:]:
        found = getattr(found, name, None)
    return found is Const or (found is None and path[-1] == "Const")
