"""Python objects from outside a kernel as terms, and the record of where they were found."""

from __future__ import annotations

import builtins
import enum
from collections.abc import Iterable
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from gpukern import ir
from gpukern.errors import CompileError
from gpukern.frontend import limits
from gpukern.frontend.captures import (
    MISSING,
    AttributeCapture,
    Capture,
    CellCapture,
    GlobalCapture,
)
from gpukern.frontend.mistakes import no_attribute, refuse_captured, undefined
from gpukern.frontend.values import (
    Fields,
    Literal,
    Pair,
    Range,
    Real,
    Slice,
    Static,
    Table,
    Term,
    Tuple,
)
from gpukern.types import Complex, Element, Record, Space, element_of

_SETTLED_PACKAGES = frozenset({"gpukern", "numpy", "math", "cmath", "builtins", "ml_dtypes"})


class Outside:
    """Reads globals, closure cells and attributes for one translation."""

    def __init__(self) -> None:
        self.captures: dict[tuple[int, str], Capture] = {}
        self._lifted: dict[int, tuple[object, Term]] = {}

    def look_up(self, function: FunctionType, name: str, nearby: Iterable[str]) -> Term:
        """A name that is not a local variable of the function."""
        free = function.__code__.co_freevars
        if name in free and function.__closure__:
            cell = function.__closure__[free.index(name)]
            try:
                value = cell.cell_contents
            except ValueError:
                problem = f"'{name}' has not been assigned yet in the enclosing function"
                raise CompileError(problem, hint="Assign it before the first launch.") from None
            self.captures[id(cell), name] = CellCapture(cell, value, name)
            return self.lift(value, name)
        namespace = function.__globals__
        value = namespace.get(name, MISSING)
        self.captures[id(namespace), name] = GlobalCapture(namespace, name, value)
        if value is MISSING:
            value = getattr(builtins, name, MISSING)
        if value is MISSING:
            raise undefined(name, [*nearby, *free, *namespace])
        return self.lift(value, name)

    def attribute(self, owner: Any, name: str) -> Term:
        try:
            value = getattr(owner, name)
        except AttributeError:
            raise no_attribute(Static(owner), name, dir(owner)) from None
        except Exception as error:
            raise CompileError(f"reading '{name}' raised {error!r}") from None
        if isinstance(owner, ModuleType):
            if owner.__name__.partition(".")[0] not in _SETTLED_PACKAGES:
                namespace = vars(owner)
                capture = GlobalCapture(namespace, name, namespace.get(name, MISSING))
                self.captures[id(namespace), name] = capture
        elif not _is_immutable(owner):
            self.captures[id(owner), name] = AttributeCapture(owner, name, value)
        return self.lift(value, name)

    def watch(self, function: FunctionType, name: str) -> Any:
        """A helper's code or defaults, which a reloader such as IPython's replaces in place."""
        value = getattr(function, name)
        if function.__globals__.get("__name__", "").partition(".")[0] not in _SETTLED_PACKAGES:
            self.captures[id(function), name] = AttributeCapture(function, name, value)
        return value

    def lift(self, value: Any, name: str) -> Term:
        if isinstance(value, tuple | np.ndarray | np.void):
            if id(value) not in self._lifted:
                self._lifted[id(value)] = value, self._lift_collection(value, name)
            return self._lifted[id(value)][1]
        if isinstance(value, np.generic) and not isinstance(value, str):
            return scalar_constant(value, _element(value, name))
        if isinstance(value, int | float | complex):
            return Literal(value)
        if isinstance(value, range | slice):
            bounds = tuple(self.lift(each, name) for each in (value.start, value.stop, value.step))
            return Range(bounds) if isinstance(value, range) else Slice(bounds)
        if not callable(value) and not isinstance(value, ModuleType):
            refuse_captured(value, name)
        return Static(value)

    def _lift_collection(self, value: Any, name: str) -> Term:
        if isinstance(value, tuple):
            names = getattr(value, "_fields", None)
            items = tuple(self.lift(item, f"{name}[{at}]") for at, item in enumerate(value))
            return Tuple(items, names and Fields(tuple(names), type(value)))
        element = _element(value, name)
        if value.nbytes > limits.ARRAY_BYTES or type(value).__module__.startswith("numpy.ma."):
            raise CompileError(
                f"'{name}' cannot be copied into the kernel: it has a mask, or over 2 GiB",
                hint="Pass a plain array as an argument.",
            )
        data = value.tobytes()
        allocation = ir.Allocation(Space.CONSTANT, element, value.shape, name, data)
        return Table(allocation, np.ndarray(value.shape, value.dtype, data))


def scalar_constant(value: Any, element: Element) -> Real | Pair:
    """A NumPy scalar of the given type."""
    assert not isinstance(element, Record)
    if isinstance(element, Complex):
        return Pair(ir.constant(element.part, value.real), ir.constant(element.part, value.imag))
    return Real(ir.constant(element, value))


def _element(value: Any, name: str) -> Element:
    try:
        return element_of(value.dtype)
    except (TypeError, ValueError) as error:
        raise CompileError(f"'{name}' cannot be used: {error}") from None


def _is_immutable(owner: object) -> bool:
    if isinstance(owner, np.dtype | np.finfo | np.iinfo | enum.Enum | enum.EnumType | str):
        return True
    module = owner.__module__ if isinstance(owner, type) else type(owner).__module__
    return isinstance(owner, type | np.ufunc) and module.partition(".")[0] in _SETTLED_PACKAGES
