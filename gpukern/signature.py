"""What a kernel is compiled for: its options, its argument types and the layout of a launch.

A launch travels as a *frame*, a list of 64-bit words: the header that `Word` names, the extents of
a `forall`, then each argument in turn.

| argument | words |
|---|---|
| bool or integer | its value, sign-extended if signed (so a uint64 may exceed 2**63) |
| float | its bits; a complex number has two |
| Python float or complex | for each part, its bits as a float64 and then as a float32 |
| array | its address, its extents, then its strides counted in `ArrayArgument.unit` |
| tuple | those of its items |
| object | those of the attributes that are read, in the order of their names |
| constant | none |
"""

from __future__ import annotations

import enum
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import field, replace
from typing import Any, Literal, NamedTuple, Protocol

from gpukern.errors import Triple
from gpukern.structs import dataclass
from gpukern.types import Complex, Element, Scalar

SMALL = 10**9
"""The bound on sizes under which indices are 32 bits wide. The sum of two still fits, with room."""


class Word(enum.IntEnum):
    """The header of a frame. The loaded program fills in the last two."""

    GRID = 0  # x, y and z
    BLOCK = 3  # x, y and z
    SHARED_BYTES = 6
    MAILBOX = 7
    PRINT_LOG = 8


HEADER_WORDS = 9


class DialectLoader(Protocol):
    """Stands for a dialect, so that a cached kernel need not import it. Its `str` is in the key."""

    def load(self) -> Any:
        """Gives the front end's `Dialect`."""


@dataclass(frozen=True)
class Options:
    """The arguments of `@kernel` that change the code."""

    checks: bool = True
    fastmath: bool | Literal["strict"] = False
    default_float: Scalar | None = None
    dialect: DialectLoader | None = None
    """Whose rules type the source, if not gpukern's own."""
    debug: bool = False
    """Asks a dialect for the checks that it otherwise leaves out."""
    wraparound: bool = True
    is_differentiated: bool = False
    """Whether the IR must keep `stop_gradient` and the helpers' own rules, for a derivative."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Pickles of release 0.1 name their dialect. Whoever defines another one replaces it."""
        if state["dialect"] == "python":
            state["dialect"] = None
        vars(self).update(state)


@dataclass(frozen=True)
class ScalarArgument:
    """A number. A Python one is `weak` and has the type bool, int64, float64 or complex128."""

    type: Scalar | Complex
    weak: bool = False
    is_flags: bool = False
    """Whether it is an `enum.IntFlag`, whose `~` is not that of an int."""

    @property
    def words(self) -> int:
        part = self.type.part if isinstance(self.type, Complex) else self.type
        parts = 1 if part is self.type else 2
        return 2 * parts if self.weak and part.is_float else parts


@dataclass(frozen=True)
class ArrayArgument:
    """An array. `aligned` says that its address and strides are multiples of its alignment.

    `unit_axis` is the last axis if its stride is one element, else the first if that one's is,
    else `None`. The stride of an axis with under two elements is never used, so it counts as one
    element there, and as aligned.
    """

    element: Element
    ndim: int
    aligned: bool = True
    unit_axis: int | None = None
    is_matrix: bool = False
    """Whether it is an `np.matrix`, whose rows keep two axes."""

    @property
    def unit(self) -> int:
        """The bytes in which the frame counts strides."""
        return self.element.alignment if self.aligned else 1

    @property
    def words(self) -> int:
        return 1 + 2 * self.ndim


@dataclass(frozen=True)
class TupleArgument:
    """A tuple; `fields` names the items of a named one."""

    items: tuple[Argument, ...]
    fields: tuple[str, ...] | None = None
    owner: type | None = None
    """Its class, unless that is `tuple`."""
    hidden: tuple[str, ...] = ()
    """The attributes that were set on the instance, which kernels cannot read."""


@dataclass(frozen=True)
class ObjectArgument:
    """A dataclass, or the `self` of a method, with the attributes that the kernel looks up.

    `items` are the values of `names`. The `absent` names are not stored on the instance, and each
    `unusable` one comes with the reason why a kernel cannot take it.
    """

    items: tuple[Argument, ...]
    names: tuple[str, ...]
    owner: type
    absent: tuple[str, ...] = ()
    unusable: tuple[tuple[str, str], ...] = ()


def place_of(name: str) -> str:
    """Where an object is among the arguments, as in `self.grid`. A tuple's items share a place."""
    return re.sub(r"\[\d+\]", "[]", name)


class UnreadAttributes(Exception):
    """Asks whoever made a signature for another, in which some objects have these names too."""

    def __init__(self, owner: type, places: frozenset[str], names: set[str]) -> None:
        super().__init__(owner, places, names)
        self.owner = owner
        self.places = places
        self.names = names


@dataclass(frozen=True)
class ConstArgument:
    """`None`, or the value of a `gk.Const` parameter. Its `key` tells 1, 1.0 and True apart."""

    value: object = field(compare=False)
    key: object = None


Argument = ScalarArgument | ArrayArgument | TupleArgument | ObjectArgument | ConstArgument


class SizeGuard(NamedTuple):
    """The range in which a translation has assumed an extent to be, by its word in the frame."""

    word: int
    least: int
    most: int


@dataclass(frozen=True)
class Leaf:
    """A number or an array among the arguments, and its first word in the frame."""

    name: str
    argument: ScalarArgument | ArrayArgument
    word: int


@dataclass(frozen=True)
class Signature:
    """Everything about a launch that always selects different code.

    `block` is `None` for the version that takes any block shape. A `forall` has its rank here and a
    fixed block of shape `(x, y, 1)`: x covers the last axis and y the one before it, and block
    number `blockIdx.y * gridDim.x + blockIdx.x` takes that tile of the shape in C order. Blocks
    past the last tile do nothing.
    """

    names: tuple[str, ...]
    arguments: tuple[Argument, ...]
    block: Triple | None = None
    forall: int | None = None
    fixed: tuple[tuple[int, int], ...] = ()
    """Words for extents and strides, each with the value that it has in every launch."""
    repeated: tuple[tuple[int, int], ...] = ()
    """Words for extents, each with an earlier word that it equals in every launch."""

    def leaves(self) -> list[Leaf]:
        leaves = []
        word = HEADER_WORDS + (self.forall or 0)
        for name, argument in _flatten(self.names, self.arguments):
            leaves.append(Leaf(name, argument, word))
            word += argument.words
        return leaves

    def with_leaves(self, leaves: Iterable[ScalarArgument | ArrayArgument]) -> Signature:
        """The same tuples and objects, around other numbers and arrays."""
        rest = iter(leaves)

        def rebuilt(argument: Argument) -> Argument:
            if isinstance(argument, TupleArgument | ObjectArgument):
                return replace(argument, items=tuple(map(rebuilt, argument.items)))
            return argument if isinstance(argument, ConstArgument) else next(rest)

        return replace(self, arguments=tuple(map(rebuilt, self.arguments)))


def _flatten(
    names: Sequence[str], arguments: Sequence[Argument]
) -> Iterator[tuple[str, ScalarArgument | ArrayArgument]]:
    for name, argument in zip(names, arguments, strict=True):
        if isinstance(argument, TupleArgument):
            inner = [f"{name}[{position}]" for position in range(len(argument.items))]
            yield from _flatten(inner, argument.items)
        elif isinstance(argument, ObjectArgument):
            yield from _flatten([f"{name}.{each}" for each in argument.names], argument.items)
        elif not isinstance(argument, ConstArgument):
            yield name, argument
