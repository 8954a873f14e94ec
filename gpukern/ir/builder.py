"""Builds IR statement by statement, folding constants as it goes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from gpukern.errors import NOWHERE, InternalError, Span
from gpukern.ir.fold import fold
from gpukern.ir.nodes import (
    ZERO,
    Attribute,
    Constant,
    Counter,
    If,
    Loop,
    Op,
    Region,
    Statement,
    Value,
)
from gpukern.ir.ops import ELEMENTWISE, OPS
from gpukern.types import BOOL, INT32, INT64, UINT32, Array, Field, Scalar, Tile, Type

FIXED_TYPES = {"b": BOOL, "i": INT32, "u": UINT32, "l": INT64}


class Builder:
    """Appends to `statements`, and stamps `span` on what it makes."""

    def __init__(self, span: Span = NOWHERE) -> None:
        self.statements: list[Statement] = []
        self.span = span

    def op(
        self, name: str, *operands: Value, type: Type | None = None, attribute: Attribute = None
    ) -> Value:
        """The value of an op. `type` is needed only where the op's row does not give it.

        A scalar op with a tile among its operands gives a tile of that type.
        """
        type = type or _result_type(name, OPS[name].results, operands)
        for operand in operands:
            if isinstance(operand.type, Tile) and isinstance(type, Scalar) and name in ELEMENTWISE:
                type = Tile(type, operand.type.shape)
        folded = fold(name, operands, type)
        return folded or self.define(
            name, operands, self.result_of(name, operands, type), attribute
        )

    def result_of(self, name: str, operands: tuple[Value, ...], type: Type) -> Value:
        """The new value that an op will define."""
        return Value(type)

    def define(
        self, name: str, operands: tuple[Value, ...], result: Value, attribute: Attribute
    ) -> Value:
        self.statements.append(Op(name, operands, (result,), attribute, self.span))
        return result

    def several(
        self, name: str, *operands: Value, types: Sequence[Type], attribute: Attribute = None
    ) -> tuple[Value, ...]:
        """The values of an op that has more than one."""
        results = tuple(map(Value, types))
        self.statements.append(Op(name, operands, results, attribute, self.span))
        return results

    def effect(self, name: str, *operands: Value, attribute: Attribute = None) -> None:
        """Adds an op that has no result."""
        if name == "check" and isinstance(operands[0], Constant) and operands[0].value:
            return
        self.statements.append(Op(name, operands, (), attribute, self.span))

    def cast(self, value: Value, type: Scalar) -> Value:
        return self.op("cast", value, type=type)

    @contextmanager
    def nested(self) -> Iterator[list[Statement]]:
        """Collects what is built inside the `with` in a list of its own."""
        outer, self.statements = self.statements, []
        try:
            yield self.statements
        finally:
            self.statements = outer

    def region(self, build: Callable[[], Sequence[Value] | None]) -> Region:
        """The statements that `build` adds, yielding what it returns."""
        with self.nested() as statements:
            yields = build()
        return Region(tuple(statements), tuple(yields or ()))

    def branch(
        self,
        condition: Value,
        then: Callable[[], Sequence[Value] | None],
        otherwise: Callable[[], Sequence[Value] | None] = tuple,
        *,
        is_likely: bool = False,
    ) -> tuple[Value, ...]:
        """An `if` whose arms the two functions build."""
        if isinstance(condition, Constant):
            return tuple((then if condition.value else otherwise)() or ())
        span = self.span
        arms = self.region(then), self.region(otherwise)
        results = tuple(Value(value.type, value.name) for value in arms[0].yields)
        self.statements.append(If(condition, *arms, results, span, is_likely))
        return results

    def loop(
        self,
        initial: Sequence[Value],
        test: Callable[[tuple[Value, ...]], Value],
        body: Callable[[tuple[Value, ...]], Sequence[Value]],
        counter: Counter | None = None,
        rounds: int | None = None,
    ) -> tuple[Value, ...]:
        """A loop whose regions the two functions build from the carried values."""
        span = self.span
        carried = tuple(Value(value.type, value.name) for value in initial)
        regions = self.region(lambda: [test(carried)]), self.region(lambda: body(carried))
        results = tuple(Value(value.type, value.name) for value in initial)
        loop = Loop(counter, tuple(initial), carried, *regions, results, span, rounds)
        self.statements.append(loop)
        return results


def blank_view(builder: Builder, root: Value, wanted: Array) -> Value:
    """An array that is never read. As a view of `root`, it makes no other array seem written."""
    array, type = root, root.type
    assert isinstance(type, Array)
    while type.ndim > wanted.ndim:
        type = Array(type.element, type.ndim - 1, type.space)
        array = builder.op("subarray", array, ZERO, type=type, attribute=0)
    if type.element != wanted.element:
        type = Array(wanted.element, type.ndim, type.space)
        array = builder.op("field", array, type=type, attribute=Field("", wanted.element, 0))
    if type == wanted:
        return array
    axes = (*range(type.ndim), *[None] * (wanted.ndim - type.ndim))
    return builder.op("permute", array, type=wanted, attribute=axes)


def _result_type(name: str, letter: str, operands: tuple[Value, ...]) -> Type:
    if letter in FIXED_TYPES:
        return FIXED_TYPES[letter]
    if letter == "E":
        array = operands[0].type
        if isinstance(array, Array) and isinstance(array.element, Scalar):
            return array.element
    elif letter and letter in (letters := OPS[name].operands):
        return operands[letters.index(letter)].type
    elif letter == "L":
        return INT64
    raise InternalError(f"the result type of {name} must be given")
