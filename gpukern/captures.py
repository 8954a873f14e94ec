"""What a kernel and its helpers read from outside.

The front end makes every such read through a `Reader`. Each gives a *capture*, by which a
launch notices a rebinding, and a `Read`, which the disk cache repeats in another process.
"""

from __future__ import annotations

import builtins
import collections
import dataclasses
import enum
import gc
import linecache
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any, Final, NamedTuple

import numpy as np

from gpukern.errors import warn
from gpukern.structs import dataclass

MISSING: Final = object()
"""The value of a global that is not set, so that its name means a builtin."""
STABLE_PACKAGES = frozenset({"gpukern", "numpy", "math", "cmath", "builtins", "ml_dtypes"})
"""Nobody rebinds the names in these, so launches do not watch them."""
SOURCE_ATTRIBUTE = "__gpukern_source__"
PASSED_ATTRIBUTE = "__gpukern_passed__"
"""On a kernel, the arrays from outside that each launch passes in a tuple, its last argument."""
LOOP_METHOD = "__gpukern_loop__"
"""A ufunc's method: given input types, it gives the function, its options and the loop's types."""
UFUNC_ATTRIBUTE = "__gpukern_ufunc__"
"""On a function of `gpukern.numpy`, the NumPy ufunc that it means in a kernel."""
WATCHED_BYTES = 64 << 10
"""A captured array up to this size is compared with its copy at every launch."""
TUPLE_FIELD: Any = type(vars(collections.namedtuple("Named", "field"))["field"])
"""The class of the descriptors by which a named tuple has its fields."""


@dataclass(frozen=True, eq=False)
class GlobalCapture:
    """A global variable, a member of a module or a class, or another item of a dict."""

    namespace: dict[str, Any]
    name: str
    value: object

    def holds(self) -> bool:
        return self.namespace.get(self.name, MISSING) is self.value


@dataclass(frozen=True, eq=False)
class CellCapture:
    """A variable of an enclosing function."""

    cell: CellType
    value: object
    name: str = "a closure variable"

    def holds(self) -> bool:
        try:
            return self.cell.cell_contents is self.value
        except ValueError:
            return False


@dataclass(frozen=True, eq=False)
class AttributeCapture:
    """An attribute of any other object. A property may make its value afresh each time."""

    owner: object
    name: str
    value: object

    def holds(self) -> bool:
        try:
            return _same(getattr(self.owner, self.name), self.value)
        except Exception:  # Translating again reports it, with the line.
            return False


@dataclass(frozen=True, eq=False)
class SizeCapture:
    """The number of items in a dict, so that a new one is noticed."""

    namespace: dict[str, Any]
    size: int
    name: str

    def holds(self) -> bool:
        return len(self.namespace) == self.size


@dataclass(eq=False)
class ContentsCapture:
    """The elements of an array or a record. The code keeps its copy if they are changed."""

    array: Any
    data: bytes
    name: str
    has_warned: bool = False

    def holds(self) -> bool:
        """Always true. Warns once if the array now differs from the copy."""
        if not self.has_warned and self.array.tobytes() != self.data:
            warn(
                f"'{self.name}' has been changed in place, but the compiled code has a copy of its "
                "old values. Pass it as an argument, or rebind the name to a .copy() of it",
                RuntimeWarning,
            )
            self.has_warned = True
        return True


Capture = GlobalCapture | CellCapture | AttributeCapture | SizeCapture | ContentsCapture


class Read(NamedTuple):
    """The method of `Reader` that was called, its two arguments, and its result."""

    how: str
    owner: object
    name: str
    value: Any


_earlier: ContextVar[Sequence[Capture]] = ContextVar("earlier", default=())


@contextmanager
def as_captured(captures: Sequence[Capture]) -> Iterator[None]:
    """Has readers find what these captured, though the names may have been rebound since."""
    token = _earlier.set(captures)
    try:
        yield
    finally:
        _earlier.reset(token)


def _bindings(captures: Sequence[Capture]) -> Iterator[tuple[tuple[int, str], object]]:
    for capture in captures:
        match capture:
            case GlobalCapture(owner, name, value) | AttributeCapture(owner, name, value):
                yield (id(owner), name), value
            case CellCapture(cell, value, name):
                yield (id(cell), name), value


class Reader:
    """Reads from outside for one translation."""

    def __init__(self) -> None:
        self.captures: dict[tuple[int, str], Capture] = {}
        self.reads: dict[tuple[str, int, str, int], Read] = {}
        self._earlier = dict(_bindings(_earlier.get()))

    def in_order(self) -> tuple[Capture, ...]:
        """The captures, with contents last: they matter only where all the others hold."""
        return tuple(sorted(self.captures.values(), key=lambda c: isinstance(c, ContentsCapture)))

    def variable(self, function: FunctionType, name: str) -> Any:
        """A closure variable, a global or a builtin; `MISSING` if it has no value."""
        free = function.__code__.co_freevars
        if name in free and function.__closure__:
            cell = function.__closure__[free.index(name)]
            try:
                value = self._earlier.get((id(cell), name), cell.cell_contents)
            except ValueError:
                return MISSING
            self.captures[id(cell), name] = CellCapture(cell, value, name)
        elif (value := self._global(function.__globals__, name)) is MISSING:
            value = getattr(builtins, name, MISSING)
        return self._record("variable", function, name, value)

    def attribute(self, owner: object, name: str) -> Any:
        holder = vars(owner) if isinstance(owner, ModuleType) else owner
        if (value := self._earlier.get((id(holder), name), MISSING)) is MISSING:
            value = getattr(owner, name)
        if isinstance(owner, ModuleType):
            if not _is_stable(owner.__name__):
                self._global(vars(owner), name)
        elif not (is_value(owner) or isinstance(owner, enum.Enum | enum.EnumType)):
            self.captures[id(owner), name] = AttributeCapture(owner, name, value)
        return self._record("attribute", owner, name, value)

    def part(self, function: FunctionType, name: str) -> Any:
        """A helper's code or defaults, which a reloader such as IPython's replaces in place."""
        value = getattr(function, name)
        if not _is_stable(function.__globals__.get("__name__", "")):
            self.captures[id(function), name] = AttributeCapture(function, name, value)
        return self._record("part", function, name, value)

    def own_attribute(self, function: FunctionType, name: str) -> Any:
        """What has been set on a function; `MISSING` if nothing has."""
        return self._record("own_attribute", function, name, self._global(vars(function), name))

    def keywords(self, owner: object, name: str) -> dict[str, Any]:
        """A copy of a dict that may be changed in place: `partial.keywords` or `__kwdefaults__`."""
        namespace = getattr(owner, name)
        self.captures[id(owner), name] = AttributeCapture(owner, name, namespace)
        items = {}
        if namespace is not None:
            self.captures[id(namespace), ""] = SizeCapture(namespace, len(namespace), name)
            items = {key: self._global(namespace, key) for key in list(namespace)}
        self.reads.setdefault(
            ("keywords", id(owner), name, 0), Read("keywords", owner, name, items)
        )
        return items

    def contents(self, array: Any, name: str) -> bytes:
        """The bytes of an array or a record. Launches watch those of a small one."""
        data: bytes = array.tobytes()
        if len(data) <= WATCHED_BYTES:
            self.captures[id(array), "contents"] = ContentsCapture(array, data, name)
        return data

    def watch(self, arrays: Sequence[Any]) -> None:
        """Captures the contents of arrays as `contents` would, for code from the disk cache."""
        names = {id(read.value): read.name for read in self.reads.values()}
        for array in arrays:
            if array.nbytes <= WATCHED_BYTES:
                self.contents(array, names.get(id(array), "a captured array"))

    def member(self, classes: Sequence[type], name: str) -> Any:
        """What the first of the classes to define a name has, unbound; else `MISSING`."""
        found = (self.own_member(cls, name) for cls in classes)
        return next((member for member in found if member is not MISSING), MISSING)

    def own_member(self, cls: type, name: str) -> Any:
        if _is_stable(cls.__module__):
            return vars(cls).get(name, MISSING)
        # A launch looks into the dict behind the class's read-only proxy, as it does for a global.
        (namespace,) = gc.get_referents(vars(cls))
        return self._record("own_member", cls, name, self._global(namespace, name))

    def field_default(self, cls: Any, name: str) -> tuple[bool, Any]:
        """Whether a field of a dataclass has a factory, and that or else its default."""
        field = cls.__dataclass_fields__[name]
        is_factory = _is_given(field.default_factory)
        default = is_factory, field.default_factory if is_factory else field.default
        self.reads.setdefault(
            ("field_default", id(cls), name, 0), Read("field_default", cls, name, default)
        )
        return default

    def source(self, function: FunctionType, filename: str, lines: Sequence[str] = ()) -> Any:
        """Notes the lines that a function was translated from, or else finds the likeliest."""
        if not lines and filename != function.__code__.co_filename:
            from gpukern.decompiler import decompile

            lines = decompile(function).lines
        return self._record("source", function, filename, lines or next(source_texts(function)))

    def restore_sources(self) -> None:
        for read in self.reads.values():
            if read.how == "source":
                make_quotable(read.name, read.value)

    def _global(self, namespace: dict[str, Any], name: str) -> Any:
        value = self._earlier.get((id(namespace), name), namespace.get(name, MISSING))
        self.captures[id(namespace), name] = GlobalCapture(namespace, name, value)
        return value

    def _record(self, how: str, owner: object, name: str, value: Any) -> Any:
        if isinstance(value, tuple) and type(value).__dictoffset__:
            # An attribute of the instance would hide a member of its class.
            self.captures[id(value), ""] = SizeCapture(vars(value), len(vars(value)), name)
        self.reads.setdefault((how, id(owner), name, id(value)), Read(how, owner, name, value))
        return value


class DataclassField(NamedTuple):
    """What the methods that `@dataclass` writes take from a field, but for its default."""

    name: str
    is_init_var: bool
    has_default: bool
    init: bool
    repr: bool
    compare: bool
    kw_only: bool


def dataclass_fields(cls: Any) -> list[DataclassField]:
    """The fields and the `InitVar`s, in order."""
    return [
        DataclassField(
            field.name,
            field._field_type.name == "_FIELD_INITVAR",
            _is_given(field.default) or _is_given(field.default_factory),
            *map(bool, (field.init, field.repr, field.compare, field.kw_only)),
        )
        for field in cls.__dataclass_fields__.values()
        if field._field_type.name != "_FIELD_CLASSVAR"
    ]


def _is_given(default: object) -> bool:
    """A class that was pickled by value has its own copy of `dataclasses.MISSING`."""
    return type(default) is not type(dataclasses.MISSING)


def is_value(owner: object) -> bool:
    """Whether the attributes of an object follow from what it is, and cannot be changed."""
    if isinstance(owner, np.dtype | np.finfo | np.iinfo | str):
        return True
    module = owner.__module__ if isinstance(owner, type) else type(owner).__module__
    return isinstance(owner, type | np.ufunc) and _is_stable(module)


def has_attributes(value: object) -> bool:
    """Whether a number, a string or a tuple holds more than its value, so that `==` misses some."""
    if not isinstance(value, int | float | complex | str | tuple) or isinstance(value, enum.Enum):
        return False
    kind = type(value)
    slots: Sequence[str] = getattr(kind, "__slots__", ())
    return bool(slots) or bool(kind.__dictoffset__ and vars(value))


def source_texts(function: FunctionType) -> Iterator[Sequence[str]]:
    """What the file held at decoration, when Python last read it, and now."""
    filename = function.__code__.co_filename
    remembered_file, lines = getattr(function, SOURCE_ATTRIBUTE, (None, ()))
    if remembered_file == filename:
        yield lines
    for _ in range(2):
        if lines := linecache.getlines(filename, function.__globals__):
            yield lines
        linecache.checkcache(filename)


def make_quotable(filename: str, lines: Sequence[str]) -> None:
    """Lets errors quote a file that this machine lacks, such as that of a pickled kernel."""
    if not linecache.getlines(filename):
        linecache.cache[filename] = (0, None, list(lines), filename)


def _is_stable(module: str) -> bool:
    return module.partition(".")[0] in STABLE_PACKAGES


def _same(new: Any, old: Any) -> bool:
    if new is old:
        return True
    if type(new) is not type(old) or has_attributes(new) or has_attributes(old):
        return False
    if isinstance(old, tuple):
        new, old = [*tuple.__iter__(new)], [*tuple.__iter__(old)]
        return len(new) == len(old) and all(map(_same, new, old))
    if isinstance(old, float | complex | np.generic):
        # Bits, because NaN differs from itself and the two zeros are equal.
        return np.asarray(new).tobytes() == np.asarray(old).tobytes()
    return isinstance(old, int | str | range | np.dtype | MethodType) and bool(new == old)
