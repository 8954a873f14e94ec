"""Checks that IR is well formed: values in scope, and types as the op table says."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from gpukern.errors import InternalError
from gpukern.ir.builder import FIXED_TYPES
from gpukern.ir.messages import Message, Site
from gpukern.ir.nodes import (
    Call,
    Constant,
    Function,
    If,
    Loop,
    Op,
    Parameter,
    Region,
    Statement,
    Value,
)
from gpukern.ir.ops import OPS
from gpukern.types import BOOL, INT32, INT64, Array, Pointer, Scalar, Type

CLASSES: dict[str, Callable[[Type], bool]] = {
    "V": lambda type: True,
    "A": lambda type: isinstance(type, Array),
    "S": lambda type: isinstance(type, Scalar),
    "E": lambda type: isinstance(type, Scalar),
    "C": lambda type: isinstance(type, Scalar) and not type.is_half,
    "N": lambda type: isinstance(type, Scalar) and not type.is_half and type is not BOOL,
    "I": lambda type: isinstance(type, Scalar) and type.is_integer,
    "L": lambda type: type in (INT32, INT64),
    "B": lambda type: isinstance(type, Scalar) and not type.is_float,
    "F": lambda type: isinstance(type, Scalar) and type.is_float and not type.is_half,
}


def verify(function: Function) -> None:
    """Raises `InternalError` at the first fault in the function or the helpers that it calls."""
    _Verifier({function}).function(function)


class _Verifier:
    def __init__(self, seen: set[Function]) -> None:
        self.seen = seen
        self.defined: set[Value] = set()
        self.scope: dict[Value, None] = {}

    def function(self, function: Function) -> None:
        self.region(function.body, function.parameters)

    def define(self, values: Iterable[Value]) -> None:
        for value in values:
            _require(value not in self.defined, f"{value} is defined twice")
            self.defined.add(value)
            self.scope[value] = None

    def use(self, values: Iterable[Value]) -> None:
        for value in values:
            is_free = isinstance(value, Constant | Parameter)
            _require(is_free or value in self.scope, f"{value} is out of scope")

    def leave(self, depth: int) -> None:
        while len(self.scope) > depth:
            self.scope.popitem()

    def region(self, region: Region, parameters: Iterable[Value] = ()) -> list[Type]:
        depth = len(self.scope)
        self.define(parameters)
        for statement in region.statements:
            try:
                self.use(statement.operands)
                self.statement(statement)
                self.define(statement.results)
            except InternalError as error:
                what = statement.name if isinstance(statement, Op) else type(statement).__name__
                error.add_note(f"in {what} from line {statement.span.line}")
                raise
        self.use(region.yields)
        self.leave(depth)
        return _types(region.yields)

    def statement(self, statement: Statement) -> None:
        results = _types(statement.results)
        match statement:
            case Op(name, attribute=attribute):
                _require(isinstance(attribute, OPS[name].attribute), f"cannot have {attribute!r}")
                _require(
                    _is_well_typed(statement), f"cannot take {statement.operands} to {results}"
                )
            case If(condition, then, otherwise):
                _require(condition.type is BOOL, "a condition must be bool")
                _require(self.region(then) == results == self.region(otherwise), "arms disagree")
            case Loop(counter, initial, carried, test, body):
                depth = len(self.scope)
                self.define(carried)
                _require(self.region(test) == [BOOL], "a test must yield one bool")
                following = self.region(body, [counter.index] if counter else [])
                self.leave(depth)
                _require(_types(initial) == _types(carried) == following == results, "types drift")
                if counter:
                    types = _types([counter.index, counter.start, counter.stop, counter.step])
                    _require(set(types) in ({INT32}, {INT64}), "a counter must be int32 or int64")
            case Call(callee, operands):
                _require(_types(operands) == _types(callee.parameters), "wrong arguments")
                _require(results == _types(callee.body.yields), "wrong results")
                if callee not in self.seen:
                    self.seen.add(callee)
                    _Verifier(self.seen).function(callee)


def _is_well_typed(op: Op) -> bool:
    row = OPS[op.name]
    rule, types = row.operands, _types(op.operands)
    bound: dict[str, object] = {}
    if rule.startswith("@"):
        match types:
            case [Array(element, ndim), *rest] if rest[:ndim] == [INT64] * ndim:
                bound["E"], types = element, rest[ndim:]
            case [Pointer(), offset, *rest] if offset in (INT32, INT64) and op.attribute:
                types = rest
            case _:
                return False
        rule = rule[1:]
    if rule.endswith("*"):
        message = op.attribute.message if isinstance(op.attribute, Site) else op.attribute
        rule = rule[:-1]
        wanted: Sequence[Type] = message.types if isinstance(message, Message) else ()
        if isinstance(op.attribute, Site) and op.attribute.is_placed:
            wanted = *wanted, INT64, INT64
        if isinstance(op.attribute, Function):
            wanted = _types(op.attribute.parameters)
        if types[len(rule) :] != list(wanted):
            return False
        types = types[: len(rule)]
    letters, types = rule + row.results, types + _types(op.results)
    if letters.endswith("+"):
        letters = letters[:-1].ljust(len(types), letters[-2])
    if len(letters) != len(types):
        return False
    if op.name == "bitcast" and op.operands[0].scalar.bits != op.value.scalar.bits:
        return False
    return all(
        type is FIXED_TYPES[letter]
        if letter in FIXED_TYPES
        else letter == "?" or (CLASSES[letter](type) and bound.setdefault(letter, type) == type)
        for letter, type in zip(letters, types, strict=True)
    )


def _types(values: Sequence[Value]) -> list[Type]:
    return [value.type for value in values]


def _require(condition: bool, fault: str) -> None:
    if not condition:
        raise InternalError(f"malformed kernel IR: {fault}")
