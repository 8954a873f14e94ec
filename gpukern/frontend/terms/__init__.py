"""What an expression stands for while a kernel is translated.

The IR has only real scalars, arrays and tiles. A *term* is anything that Python code can hold, made
of any number of IR values (its *leaves*) and of what is known about it at compile time.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from types import ModuleType
from typing import Any, NamedTuple, cast

import numpy as np

from gpukern import ir
from gpukern.frontend.terms.sizes import Axis, Extent, extent_of
from gpukern.signature import UnreadAttributes
from gpukern.structs import dataclass
from gpukern.types import Array, Complex, Scalar, Space, Tile, is_torch_dtype


@dataclass(frozen=True, slots=True, eq=False)
class Static:
    """A Python object that exists only at compile time: a module, a function, a dtype, a string."""

    value: Any


@dataclass(frozen=True, slots=True, eq=False)
class Literal:
    """A Python number that is known at compile time, and so is exact."""

    value: Any


@dataclass(frozen=True, slots=True, eq=False)
class Real:
    """A NumPy scalar or, if `weak`, a Python bool, int or float that is computed at run time."""

    value: ir.Value
    weak: bool = False

    @property
    def type(self) -> Scalar:
        return self.value.scalar


class IntFlags(Real):
    """A Python int that may be an `enum.IntFlag`, whose `~` depends on its class."""


@dataclass(frozen=True, slots=True, eq=False)
class Pair:
    """A complex number."""

    real: ir.Value
    imag: ir.Value
    weak: bool = False

    @property
    def type(self) -> Complex:
        return Complex(self.real.scalar)


@dataclass(frozen=True, slots=True, eq=False)
class TileValue:
    """A tile. Its rules are in `rules/tiles/`, which is imported only for a kernel that has one."""

    value: ir.Value

    @property
    def type(self) -> Tile:
        return self.value.tile


Root = ir.Value | ir.Allocation


class ReadOnly(NamedTuple):
    """Why a view cannot be stored to, and the way out."""

    reason: str
    hint: str


@dataclass(frozen=True, slots=True, eq=False)
class Memory:
    """An IR array, the extents known at compile time, and the arrays that it may be a view of."""

    value: ir.Value
    shape: tuple[Extent, ...]
    roots: tuple[Root, ...]
    read_only: ReadOnly | None = None

    @property
    def type(self) -> Array:
        return cast(Array, self.value.type)

    def derived(self, value: ir.Value, shape: tuple[Extent, ...]) -> ArrayView:
        """Another view of the same memory."""
        return ArrayView(value, shape, self.roots, self.read_only)


class ArrayView(Memory):
    """An array."""


class Matrix(ArrayView):
    """An `np.matrix`. Its elements are an array's, but its rows and columns keep two axes."""


class RecordView(Memory):
    """An element of a structured array. As in NumPy it is a view, here one with no axes."""


@dataclass(frozen=True, slots=True, eq=False)
class Table:
    """An array captured from outside the kernel. It has no IR value until it is used."""

    allocation: ir.Allocation
    contents: np.ndarray[Any, Any]
    view: type[ArrayView] = ArrayView


Numeric = Scalar | Complex
Index = tuple[ir.Value, ...]


class Source(NamedTuple):
    """A view that an `ArrayExpression` reads, and whether only at each element's own index."""

    view: ArrayView
    is_elementwise: bool


@dataclass(frozen=True, slots=True, eq=False)
class ArrayExpression:
    """A new array that has no memory yet. Only `syntax/deferred.py` lets one be kept."""

    axes: tuple[Axis, ...]
    element: Numeric
    at: Callable[[Index], Number]
    """Gives the element at an index in range, and emits whatever code that takes."""
    sources: tuple[Source, ...] = ()
    start: tuple[list[ir.Statement], int] | None = None
    """The place in the code at which NumPy would compute it, unless that has been done."""
    has_loop: bool = False
    """Whether each element takes a loop."""

    @property
    def shape(self) -> tuple[Extent, ...]:
        return tuple(axis.length for axis in self.axes)


@dataclass(frozen=True, slots=True, eq=False)
class Compound:
    """A term made of others. Each subclass says what its `label` holds."""

    items: tuple[Term, ...]
    label: Any = None


class Fields(NamedTuple):
    """The names of a named tuple, and its class if that is known."""

    names: tuple[str, ...]
    owner: type | None = None
    hidden: tuple[str, ...] = ()
    """The attributes that were set on the instance, which kernels cannot read."""


def fields_of(cls: type, hidden: tuple[str, ...] = ()) -> Fields | None:
    return None if cls is tuple else Fields(tuple(getattr(cls, "_fields", ())), cls, hidden)


class Tuple(Compound):
    """The label of a named one, or of any other subclass's, is its `Fields`."""


OUTSIDE = 0
"""The origin of every object that is an argument or is captured."""


class Members(NamedTuple):
    """The class of an instance, the names of its attributes, and which objects it may be."""

    owner: type
    names: tuple[str, ...]
    origins: frozenset[int] = frozenset()
    """As `syntax/heap.py` explains. A frozen instance that the kernel made has none."""
    places: frozenset[str] = frozenset()
    """The arguments that it may be."""
    looked_up: frozenset[str] = frozenset()
    """The names that the launch has looked for in all of those."""
    sources: tuple[tuple[Any, object], ...] = ()
    """For each of the paths that have met, the cell that it was opened from, and that path."""

    def require_read(self, names: Iterable[str]) -> None:
        if self.places and (unread := set(names) - self.looked_up):
            raise UnreadAttributes(self.owner, self.places, unread)


class Instance(Compound):
    """An object whose attributes cannot be assigned. The label is its `Members`."""


class Reference(Compound):
    """An instance of a dataclass that can be changed. It has no items; the label is its `Cell`."""


class List(Compound):
    """A list, which a kernel can read but never change."""


class Range(Compound):
    """Start, stop and step, as Python ints. A label is the type that its numbers have instead."""


class Slice(Compound):
    """Start, stop and step, each of which may be `None`."""


class Lazy(Compound):
    """An iterator: the label, a function such as `zip` or `gk.static`, applied to the items."""


class Generator(Lazy):
    """A generator expression that has not run. The label is its `Comprehension`."""


class Method(Compound):
    """A function, the label, whose first argument is the one item."""


class Super(Compound):
    """`super(label, item)`."""


class Text(Compound):
    """An f-string. For each item the label has a conversion and a format specification."""


class Keywords(Compound):
    """`**kwargs`, which can only be passed on. The label has the names."""


class Closure(Compound):
    """A function defined in a kernel. The items are its defaults; the label is a `Callee`."""


@dataclass(frozen=True, slots=True, eq=False)
class Conflict:
    """What a variable holds when its paths disagree. It is an error only if it is read."""

    problem: str
    hint: str


Number = Literal | Real | Pair
Term = Static | Number | Memory | Table | ArrayExpression | TileValue | Compound | Conflict

NONE = Static(None)
UNSET = Conflict("is not set on every path", "Give it a value where the instance is made.")
_SPACES = {
    Space.GLOBAL: "",
    Space.SHARED: "shared ",
    Space.CONSTANT: "captured ",
    Space.PRIVATE: "local ",
    Space.TEMPORARY: "",
}


def real(value: ir.Value, weak: bool = False) -> Literal | Real:
    if weak and isinstance(value, ir.Constant):
        return Literal(value.value)
    return Real(value, weak)


def python(value: ir.Value) -> Literal | Real:
    """A bool, an int64 or a float of the default type, as a Python number."""
    return real(value, weak=True)


def pair(re: ir.Value, im: ir.Value, weak: bool = False) -> Literal | Pair:
    if weak and isinstance(re, ir.Constant) and isinstance(im, ir.Constant):
        return Literal(complex(re.value, im.value))
    return Pair(re, im, weak)


def number_of(values: Sequence[ir.Value], weak: bool = False) -> Number:
    """A real number from one value, or a complex one from two."""
    return real(values[0], weak) if len(values) == 1 else pair(values[0], values[1], weak)


def is_none(term: Term) -> bool:
    return isinstance(term, Static) and term.value is None


def has_tile(terms: Iterable[Term]) -> bool:
    return any(isinstance(term, TileValue) for term in terms)


def is_flags(term: Term) -> bool:
    return (
        isinstance(term.value, enum.Flag) if isinstance(term, Literal) else type(term) is IntFlags
    )


def known(term: Term) -> Any:
    """The value of a real number that is known at compile time, or `None`."""
    match term:
        case Literal(value) | Real(ir.Constant(value=value)):
            return value
    return None


def parts(term: Term) -> Iterator[Term]:
    """A term and everything inside it."""
    yield term
    if isinstance(term, Compound):
        for item in term.items:
            yield from parts(item)


def is_numeric(term: Term) -> bool:
    """Whether a term is a number, or tuples of numbers."""
    return all(isinstance(part, Number | Tuple) for part in parts(term))


def leaves(term: Term) -> list[ir.Value]:
    match term:
        case Real(value) | Memory(value) | TileValue(value):
            return [value]
        case Pair(re, im):
            return [re, im]
        case Compound(items):
            return [leaf for item in items for leaf in leaves(item)]
    return []


def run_time_leaves(*terms: Term) -> tuple[ir.Value, ...]:
    return tuple(leaf for leaf in leaves(Tuple(terms)) if not isinstance(leaf, ir.Constant))


def has_items(term: Term) -> bool:
    """Whether a term is a tuple, a captured array or an array with axes."""
    if isinstance(term, ArrayView):
        return bool(term.shape)
    return isinstance(term, Tuple | Table | ArrayExpression)


def map_leaves(
    term: Term,
    change: Callable[[ir.Value], ir.Value],
    reroot: Callable[[Memory, ir.Value], tuple[Root, ...]] = lambda old, _: old.roots,
) -> Term:
    """The same term over other IR values. `change` sees the leaves in order."""
    match term:
        case IntFlags(value):
            return IntFlags(change(value), weak=True)
        case Real(value, weak):
            return real(change(value), weak)
        case Pair(re, im, weak):
            return pair(change(re), change(im), weak)
        case Memory(value, shape):
            changed = change(value)
            return type(term)(changed, shape, reroot(term, changed), term.read_only)
        case TileValue(value):
            return TileValue(change(value))
        case Compound(items, label):
            return type(term)(tuple(map_leaves(item, change, reroot) for item in items), label)
    return term


def form(term: Term) -> object:
    """All that is known of a term at compile time. It is hashable; equal forms compile alike."""
    match term:
        case Real(value, weak):
            return _leaf_form(value), weak, type(term)
        case Literal(value):
            return type(value), value if isinstance(value, int) else repr(value)
        case Pair(re, im, weak):
            return _leaf_form(re), _leaf_form(im), weak
        case Memory(value, shape):
            return type(term), value.type, shape, term.read_only
        case Compound(items, label):
            return type(term), label, tuple(map(form, items))
        case Static(str() | np.dtype() as value):
            return type(value), value
        case Static(value):
            return _Identity(value)
        case Table(allocation):
            return allocation
        case ArrayExpression():
            return _Identity(term)
        case TileValue():
            return term.type
    return Conflict


def _leaf_form(value: ir.Value) -> Hashable:
    return value if isinstance(value, ir.Constant) else (value.type, extent_of(value))


class _Identity:
    """Compares by identity, and keeps the object alive so that its `id` is not reused."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and self.value is other.value

    def __hash__(self) -> int:
        return id(self.value)


def describe(term: Term) -> str:
    """A term as an error message names it: "a float32", "a tuple of 2 items"."""
    match term:
        case Literal(value):
            return f"a Python {type(value).__name__}"
        case Real(weak=True):
            return "a Python " + {"b": "bool", "i": "int", "f": "float"}[term.type.kind]
        case Pair(weak=True):
            return "a Python complex"
        case Real() | Pair():
            return _with_article(str(term.type))
        case RecordView():
            return "a record"
        case Memory():
            array = term.type
            return f"a {array.ndim}-d {_SPACES[array.space]}array of {array.element}"
        case ArrayExpression(axes, element):
            return f"a {len(axes)}-d array of {element}"
        case TileValue():
            return f"a {term.type.shape} tile of {term.type.element}"
        case Table(allocation, contents):
            return f"a {contents.ndim}-d captured array of {allocation.element}"
        case Tuple(label=Fields(owner=type() as cls)):
            return _with_article(cls.__name__)
        case Instance(label=label) | Reference(label=label):
            return _with_article(label.owner.__name__)
        case Tuple(items):
            return "a tuple of 1 item" if len(items) == 1 else f"a tuple of {len(items)} items"
        case Static(value):
            return _describe_object(value)
        case Generator():
            return "a generator"
        case Lazy(label=label):
            return f"the iterator {label.__name__}(...)"
    names: dict[type, str] = {Text: "a string", Keywords: "a dict", Closure: "a function"}
    return names.get(type(term)) or _with_article(type(term).__name__.lower())


def _describe_object(value: object) -> str:
    match value:
        case None:
            return "None"
        case str():
            return "a string"
        case np.dtype():
            return f"the dtype {value}"
        case ModuleType():
            return f"the module '{value.__name__}'"
        case type():
            return f"the class '{value.__name__}'"
    if is_torch_dtype(value):
        return f"the dtype {value}"
    if callable(value) and (name := name_of(value)):
        return f"the function '{name}'"
    if type(value).__module__.startswith("gpukern.language"):
        return repr(value)
    return _with_article(type(value).__name__)


def name_of(value: object) -> str:
    """The `__name__` of an object, if it has one. Its `__getattr__` is never run."""
    try:
        return str(object.__getattribute__(value, "__name__"))
    except AttributeError:
        return ""


def _with_article(noun: str) -> str:
    return f"{'an' if noun[0] in 'aeioAEIO' else 'a'} {noun}"
