"""Python objects from outside a kernel as terms, and the record of where they were found."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from gpukern import ir
from gpukern.captures import MISSING, Reader, dataclass_fields
from gpukern.errors import CompileError
from gpukern.frontend import limits
from gpukern.frontend.terms import (
    OUTSIDE,
    ArrayView,
    Conflict,
    Instance,
    Literal,
    Matrix,
    Members,
    Pair,
    Range,
    Real,
    Slice,
    Static,
    Table,
    Term,
    Tuple,
    fields_of,
    leaves,
)
from gpukern.frontend.terms.mistakes import no_attribute, refuse_captured, undefined
from gpukern.language.subclasses import departure, way_out
from gpukern.types import FLOAT64, Complex, Element, Record, Space, element_of


class Outside:
    """Reads globals, closure cells and attributes for one translation."""

    def __init__(self, stand_in: Callable[[Any], Any] = lambda value: value) -> None:
        self._stand_in = stand_in
        self.reader = Reader()
        self.passed: dict[int, Term] = {}
        """By their ids, objects from outside that the launch passes, and their parameters."""
        self._lifted: dict[int, tuple[object, Term]] = {}

    def look_up(self, function: FunctionType, name: str, nearby: Iterable[str]) -> Term:
        """A name that is not a local variable of the function."""
        value, free = self.reader.variable(function, name), function.__code__.co_freevars
        if value is not MISSING:
            return self.lift(value, name)
        if name in free:
            problem = f"'{name}' has not been assigned yet in the enclosing function"
            raise CompileError(problem, hint="Assign it before the first launch.")
        raise undefined(name, [*nearby, *free, *function.__globals__])

    def attribute(self, owner: Any, name: str) -> Term:
        try:
            value = self.reader.attribute(owner, name)
        except NotImplementedError as error:  # a name that its module knows and refuses
            raise CompileError(str(error)) from None
        except AttributeError:
            raise no_attribute(Static(owner), name, _names_in(owner)) from None
        except Exception as error:
            raise CompileError(f"reading '{name}' raised {error!r}") from None
        return self.lift(value, name)

    def contents(self, value: Any) -> Instance:
        """The attributes of a dataclass. One that kernels cannot use is an error only if read."""
        cls, items = type(value), {}
        names = [field.name for field in dataclass_fields(cls) if not field.is_init_var]
        for name in dict.fromkeys([*names, *(vars(value) if cls.__dictoffset__ else ())]):
            try:
                items[name] = self.attribute(value, name)
            except CompileError as error:
                items[name] = Conflict(f"cannot be used: {error.message}", error.hint)
        return Instance(tuple(items.values()), Members(cls, tuple(items), frozenset({OUTSIDE})))

    def default(self, function: FunctionType, name: str) -> Term | None:
        """The value that a parameter has now when a call leaves it out."""
        code = function.__code__
        positional = code.co_varnames[: code.co_argcount]
        if name in positional:
            given = self.reader.part(function, "__defaults__") or ()
            defaults = dict(zip(reversed(positional), reversed(given), strict=False))
        else:
            defaults = self.reader.keywords(function, "__kwdefaults__")
        return self.lift(defaults[name], name) if name in defaults else None

    def copies(self) -> dict[int, Any]:
        """By the id of each captured array, the contents that it had when it was read."""
        lifted = self._lifted.items()
        return {number: term.contents for number, (_, term) in lifted if isinstance(term, Table)}

    def lift(self, value: Any, name: str) -> Term:
        if id(value) in self.passed:
            return self.passed[id(value)]
        value = self._stand_in(value)
        if problem := departure(value):
            if isinstance(value, int | float | complex | np.number):
                return Static(value)  # It has attributes, and `float` takes it, but no operator.
            hint = f"Use {way_out(value, name)}, made outside the kernel."
            if isinstance(value, np.ma.MaskedArray):
                hint = f"Use {name}.filled(...), made outside the kernel, or {name}.data and .mask."
            raise CompileError(f"'{name}' cannot be used: {problem}", hint=hint)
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
            kind, given = type(value), enumerate(tuple.__iter__(value))
            items = tuple(self.lift(item, f"{name}[{at}]") for at, item in given)
            return Tuple(items, fields_of(kind, tuple(vars(value)) if kind.__dictoffset__ else ()))
        element = _element(value, name)
        if value.nbytes > limits.ARRAY_BYTES:
            raise CompileError(
                f"'{name}' cannot be copied into the kernel: it has over 2 GiB",
                hint="Pass it as an argument.",
            )
        data = self.reader.contents(value, name)
        allocation = ir.Allocation(Space.CONSTANT, element, value.shape, name, data)
        view = Matrix if isinstance(value, np.matrix) else ArrayView
        return Table(allocation, np.ndarray(value.shape, value.dtype, data), view)


def _names_in(owner: object) -> list[str]:
    try:
        return dir(owner)
    except Exception:  # Its `__getattr__` may raise anything when asked for `__dict__`.
        return []


def scalar_constant(value: Any, element: Element) -> Real | Pair:
    """A NumPy scalar of the given type."""
    assert not isinstance(element, Record)
    if isinstance(element, Complex):
        return Pair(ir.constant(element.part, value.real), ir.constant(element.part, value.imag))
    return Real(ir.constant(element, value))


def table_entry(table: Table, index: tuple[int, ...]) -> Real | Pair:
    """An element of a captured array of numbers, as a constant."""
    number = scalar_constant(table.contents[index], table.allocation.element)
    for leaf in leaves(number):
        if leaf.type is FLOAT64:  # A warning about it names the table.
            leaf.name = table.allocation.name
    return number


def _element(value: Any, name: str) -> Element:
    try:
        return element_of(value.dtype)
    except (TypeError, ValueError) as error:
        raise CompileError(f"'{name}' cannot be used: {error}") from None
