"""The kernel IR: typed SSA whose control flow is nested, single-exit regions.

Nodes are immutable. A value is defined once, and is in scope from there to the end of its region.
"""

from __future__ import annotations

import enum
import math
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from gpukern.errors import InternalError, Span
from gpukern.ir.matrices import MatrixUnit
from gpukern.ir.messages import Message, Site
from gpukern.structs import dataclass
from gpukern.types import BOOL, INT64, Element, Field, Scalar, Space, Tile, Type


class Value:
    """A value of one thread, or a tile. Two values are equal only if they are the same object."""

    __slots__ = ("name", "type")

    def __init__(self, type: Type, name: str = "") -> None:
        self.type = type
        self.name = name

    @property
    def scalar(self) -> Scalar:
        """The type of a value that is known to be a scalar, or that of a tile's elements."""
        if isinstance(self.type, Scalar):
            return self.type
        if isinstance(self.type, Tile):
            return self.type.element
        raise InternalError(f"expected a scalar, found {self.type}")

    @property
    def tile(self) -> Tile:
        """The type of a value that is known to be a tile."""
        if not isinstance(self.type, Tile):
            raise InternalError(f"expected a tile, found {self.type}")
        return self.type

    @property
    def is_tile(self) -> bool:
        return isinstance(self.type, Tile)

    @property
    def is_integer(self) -> bool:
        return isinstance(self.type, Scalar) and self.type.is_integer

    def __repr__(self) -> str:
        return f"<{self.name or 'value'}: {self.type}>"


class Constant(Value):
    """A Python bool, int or float that its type holds exactly. It needs no definition."""

    __slots__ = ("_hash", "_key", "value")

    def __init__(self, type: Scalar, value: Any) -> None:
        self.type, self.name, self.value = type, "", value
        self._key = (type, (value.hex(), math.copysign(1, value)) if type.is_float else value)
        self._hash = hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Constant) and self._key == other._key

    def __hash__(self) -> int:
        return self._hash

    def __repr__(self) -> str:
        return f"<{self.value}: {self.type}>"


class Parameter(Value):
    """A parameter of a flattened kernel, read from `word` of the frame. It is always in scope.

    The pointer to dynamic shared memory has no word: the entry point supplies it.
    """

    __slots__ = ("word",)

    def __init__(self, type: Type, name: str, word: int | None) -> None:
        super().__init__(type, name)
        self.word = word


TRUE, FALSE = Constant(BOOL, True), Constant(BOOL, False)
ZERO, ONE = Constant(INT64, 0), Constant(INT64, 1)


@dataclass(frozen=True, eq=False)
class Allocation:
    """A C-ordered array that the kernel itself owns: shared, private or captured.

    It is the same memory however often its `allocate` runs. A `shape` of `None` stands for the
    dynamic shared block, seen as one axis. Only a constant has `data`.
    """

    space: Space
    element: Element
    shape: tuple[int, ...] | None
    name: str = ""
    data: bytes | None = None

    @property
    def nbytes(self) -> int:
        return 0 if self.shape is None else math.prod(self.shape) * self.element.itemsize


class Arithmetic(enum.Enum):
    """The attribute of an arithmetic op; `None` is IEEE for floats and wrapping for integers."""

    CONTRACT = "contract"
    FAST = "fast"
    NO_WRAP = "no_wrap"


@dataclass(frozen=True, eq=False)
class Function:
    """A kernel or a helper. It returns what its body yields, and sees no outside values."""

    name: str
    parameters: tuple[Value, ...]
    body: Region
    span: Span
    derivative: Callable[[], Derivative | None] | None = None
    """Gives its own rule, if it has one. That may call the function, and so is made later."""
    confined: frozenset[int] = frozenset()
    """Of a kernel's arrays, by their number, those in which just one block makes atomic updates to
    each element, and no other launch does."""


@dataclass(frozen=True)
class Derivative:
    """The rules, one or both, of a function that only computes numbers from numbers.

    Each takes the function's operands and results first. Then `forward` takes a tangent for each
    float operand, and yields one for each float result; `reverse` does the opposite, with adjoints.
    """

    forward: Function | None
    reverse: Function | None


Attribute = (
    Arithmetic
    | Allocation
    | Field
    | Function
    | MatrixUnit
    | Message
    | Site
    | int
    | tuple[Any, ...]
    | None
)
_Kind = TypeVar("_Kind")


@dataclass(frozen=True, slots=True, eq=False)
class Op:
    """One row of `ir.ops.OPS` applied to operands. The row gives the type of `attribute`."""

    name: str
    operands: tuple[Value, ...]
    results: tuple[Value, ...]
    attribute: Attribute
    span: Span

    @property
    def value(self) -> Value:
        """The result of an op that is known to have just one."""
        if len(self.results) != 1:
            raise InternalError(f"{self.name} has {len(self.results)} results")
        return self.results[0]

    @property
    def has_tile(self) -> bool:
        """Whether it takes or gives a tile, and so is an operation of the whole block."""
        return any(isinstance(value.type, Tile) for value in (*self.operands, *self.results))

    def attribute_as(self, kind: type[_Kind]) -> _Kind:
        if not isinstance(self.attribute, kind):
            raise InternalError(f"the attribute of {self.name} is no {kind.__name__}")
        return self.attribute

    @property
    def axis(self) -> int:
        return self.attribute_as(int)

    @property
    def unit(self) -> int:
        """The bytes in which a flattened access counts its offset."""
        return self.attribute_as(int)

    @property
    def allocation(self) -> Allocation:
        return self.attribute_as(Allocation)

    @property
    def site(self) -> Site:
        return self.attribute_as(Site)


@dataclass(frozen=True, slots=True, eq=False)
class Region:
    statements: tuple[Statement, ...] = ()
    yields: tuple[Value, ...] = ()


@dataclass(frozen=True, slots=True, eq=False)
class If:
    """Runs one of two regions; `results` are what that one yields."""

    condition: Value
    then: Region
    otherwise: Region
    results: tuple[Value, ...]
    span: Span
    is_likely: bool = False
    """Whether the condition nearly always holds: a hint for code generation."""

    @property
    def operands(self) -> tuple[Value, ...]:
        return (self.condition,)


@dataclass(frozen=True, slots=True, eq=False)
class Counter:
    """`index` takes the values of `range(start, stop, step)`, and `step` is not zero.

    All four are int64, or else int32 once a pass has narrowed them.
    """

    index: Value
    start: Value
    stop: Value
    step: Value
    direction: int = 0
    """The sign of the step, once it is known that stepping past the end cannot wrap."""


@dataclass(frozen=True, slots=True, eq=False)
class Loop:
    """A `for` if it has a counter, else a `while`.

    `carried` start as `initial`. Each round, if the counter has a value left, `test` runs and
    yields whether to keep going; if so, `body` runs and yields the next `carried`. `results` are
    `carried` as the loop ends. Both regions see `carried`; only `body` sees the counter's index,
    and it does not see what `test` defines. The test of a `for` is pure.
    """

    counter: Counter | None
    initial: tuple[Value, ...]
    carried: tuple[Value, ...]
    test: Region
    body: Region
    results: tuple[Value, ...]
    span: Span
    rounds: int | None = None
    """A bound on the rounds, where range analysis has found one."""

    @property
    def operands(self) -> tuple[Value, ...]:
        if self.counter is None:
            return self.initial
        return self.counter.start, self.counter.stop, self.counter.step, *self.initial


@dataclass(frozen=True, slots=True, eq=False)
class Call:
    """A call of a helper. Each call has its own copy of the helper's shared and private arrays."""

    callee: Function
    operands: tuple[Value, ...]
    results: tuple[Value, ...]
    span: Span


Statement = Op | If | Loop | Call


def regions_of(statement: Statement) -> tuple[Region, ...]:
    if isinstance(statement, If):
        return statement.then, statement.otherwise
    if isinstance(statement, Loop):
        return statement.test, statement.body
    return ()


def uses_of(statement: Statement) -> tuple[Value, ...]:
    """A statement's operands, and what its regions yield."""
    if isinstance(statement, Op):
        return statement.operands
    return *statement.operands, *(x for region in regions_of(statement) for x in region.yields)


def walk(*regions: Region) -> Iterator[Statement]:
    """Every statement in the regions, each before those nested in it. Calls are not entered."""
    pending = [statement for region in regions for statement in region.statements][::-1]
    while pending:
        statement = pending.pop()
        yield statement
        if not isinstance(statement, Op):
            for region in reversed(regions_of(statement)):
                pending += region.statements[::-1]


def walk_ops(*regions: Region) -> Iterator[Op]:
    return (statement for statement in walk(*regions) if isinstance(statement, Op))


def parameters_of(function: Function) -> list[Parameter]:
    """The words of the frame that a flattened function reads."""
    used = dict.fromkeys(value for each in walk(function.body) for value in uses_of(each))
    return [value for value in used if isinstance(value, Parameter)]


def with_callees(function: Function) -> list[Function]:
    """The function, and then each that it calls or invokes, directly or not."""
    functions = [function]
    for caller in functions:
        for each in walk(caller.body):
            callee = each.callee if isinstance(each, Call) else getattr(each, "attribute", None)
            if isinstance(callee, Function) and callee not in functions:
                functions.append(callee)
    return functions
